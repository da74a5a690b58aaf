//! Memory limits, and the streams, graphs and kernels of a GPU.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use bytemuck::{cast_slice, cast_slice_mut};
use ppe::device::Bytes;
use ppe::device::cuda::cudarc::driver::{CudaContext, sys};
use ppe::device::cuda::{Function, Launch, Memory, Source, Staging, Stream};
use ppe::{Device, DeviceChoice, ErrorKind};

use crate::emulator::on_any_gpu;

const WORDS: usize = 64;

/// `sums[i] = factor * sums[i] + terms[i]`, so the result depends on the order of the launches. The terms
/// pass through the end of the shared memory.
const ACCUMULATE: &str = r#"
    #include "ptx.cuh"
    struct Arguments { unsigned* sums; const unsigned* terms; unsigned factor, shared_words; };
    extern "C" __global__ void accumulate(const Arguments a) {
        unsigned* last = (unsigned*)shared_memory() + a.shared_words - 32;
        unsigned i = blockIdx.x * 32 + threadIdx.x;
        last[31 - threadIdx.x] = a.terms[i ^ 31];
        sync_block();
        a.sums[i] = a.factor * a.sums[i] + last[threadIdx.x];
    }
"#;

pub fn accumulate_source() -> Source {
    Source { name: "accumulate".into(), text: ACCUMULATE.into() }
}

struct Accumulator {
    device: Device,
    stream: Stream,
    function: Function,
    sums: Memory,
    terms: Memory,
}

impl Accumulator {
    /// Sums of zero, and the terms 0, 1, 2, ...
    fn new() -> Self {
        let device = Device::cuda(0).unwrap();
        let gpu = device.gpu().unwrap();
        let (stream, function) = (gpu.stream().unwrap(), gpu.load(&[accumulate_source()]).unwrap().remove(0));
        let [sums, terms] = [(); 2].map(|()| Memory::new(&device, 4 * WORDS).unwrap());
        stream.zero(&sums, 0, sums.len()).unwrap();
        stream.upload(&terms, 0, cast_slice(&times(1))).unwrap();
        Self { device, stream, function, sums, terms }
    }

    /// Takes all the shared memory of a block, which is more than a kernel gets unasked.
    fn step(&self, factor: u64) -> Launch {
        let shared_bytes = self.device.gpu().unwrap().card().shared_bytes_per_block as u32;
        Launch {
            function: self.function.clone(),
            grid: [WORDS as u32 / 32, 1, 1],
            threads: 32,
            shared_bytes,
            arguments: vec![
                self.sums.address(),
                self.terms.address(),
                factor | u64::from(shared_bytes / 4) << 32,
            ],
        }
    }

    fn sums(&self) -> Vec<u32> {
        let mut sums = vec![0; WORDS];
        self.stream.download(&self.sums, 0, cast_slice_mut(&mut sums)).unwrap();
        sums
    }
}

fn times(factor: u32) -> Vec<u32> {
    (0..WORDS as u32).map(|i| i.wrapping_mul(factor)).collect()
}

#[test]
fn device_names_parse_and_print() {
    for name in ["auto", "cpu", "cuda:0", "cuda:3"] {
        assert_eq!(name.parse::<DeviceChoice>().unwrap().to_string(), name);
    }
    assert_eq!("cuda".parse::<DeviceChoice>().unwrap(), DeviceChoice::Cuda(0));
    for name in ["", "gpu", "cuda:", "cuda:-1", "cuda:x", "cpu:0"] {
        let error = name.parse::<DeviceChoice>().unwrap_err();
        assert_eq!(
            error.to_string(),
            format!("{name:?} is not a device\nhelp: use auto, cpu, cuda or cuda:N")
        );
    }
}

#[test]
fn sizes_print_in_binary_units() {
    let printed = [0, 1023, 1024, 3 << 29, 1 << 50].map(|bytes| Bytes(bytes).to_string());
    assert_eq!(printed, ["0 bytes", "1023 bytes", "1.0 KiB", "1.5 GiB", "1024.0 TiB"]);
}

#[test]
fn clones_share_one_memory_limit() {
    let device = Device::cpu().with_max_memory(1000);
    let held = device.clone().reserve(600).unwrap();
    assert_eq!(device.available_memory().unwrap(), 400);
    for bytes in [401, usize::MAX] {
        assert_eq!(device.reserve(bytes).unwrap_err().kind(), ErrorKind::OutOfMemory);
    }
    drop(device.reserve(400).unwrap());
    drop(held);
    assert_eq!((device.available_memory().unwrap(), device.peak_memory()), (1000, 1000));
}

#[test]
fn the_cpu_reports_its_free_memory() {
    assert!((1 << 20..1 << 50).contains(&Device::cpu().available_memory().unwrap()));
}

#[test]
fn a_missing_gpu_is_never_replaced_by_the_cpu() {
    assert_eq!(DeviceChoice::Cuda(usize::MAX).open().unwrap_err().kind(), ErrorKind::Device);
}

#[test]
fn an_index_past_the_last_gpu_is_named() {
    on_any_gpu(|| {
        assert!(Device::cuda(99).unwrap_err().to_string().starts_with("there is no GPU cuda:99"));
    });
}

#[test]
fn copies_keep_to_their_spans() {
    on_any_gpu(|| {
        let device = Device::cuda(0).unwrap();
        let stream = device.gpu().unwrap().stream().unwrap();
        let [first, second, empty] = [8, 8, 0].map(|bytes| Memory::new(&device, bytes).unwrap());
        stream.upload(&first, 0, &[1, 2, 3, 4, 5, 6, 7, 8]).unwrap();
        stream.upload(&second, 0, &[9; 8]).unwrap();
        stream.upload(&first, 3, &[40]).unwrap();
        stream.copy(&second, 2, &first, 1, 4).unwrap();
        stream.zero(&second, 3, 1).unwrap();
        let mut bytes = [0; 7];
        stream.download(&second, 1, &mut bytes).unwrap();
        assert_eq!(bytes, [9, 2, 0, 40, 5, 9, 9]);

        stream.upload(&empty, 0, &[]).unwrap();
        stream.download(&empty, 0, &mut []).unwrap();
        stream.copy(&empty, 0, &first, 8, 0).unwrap();
        stream.zero(&empty, 0, 0).unwrap();
        for overrun in [
            stream.upload(&first, 8, &[0]),
            stream.download(&first, 2, &mut bytes),
            stream.copy(&first, 0, &second, 1, 8),
            stream.zero(&first, usize::MAX, 2),
        ] {
            assert_eq!(overrun.unwrap_err().kind(), ErrorKind::Input);
        }
    });
}

#[test]
fn a_refused_allocation_holds_nothing() {
    on_any_gpu(|| {
        for (limit, bytes, cause) in
            [(1 << 20, 2 << 20, "limit of 1.0 MiB"), (usize::MAX, 1 << 40, "1.0 TiB on cuda:0")]
        {
            let device = Device::cuda(0).unwrap().with_max_memory(limit);
            let error = Memory::new(&device, bytes).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::OutOfMemory);
            assert!(error.to_string().contains(cause), "{error}");
            let _fits = Memory::new(&device, 1 << 20).unwrap();
            assert_eq!(device.peak_memory(), 1 << 20);
        }
    });
}

#[test]
fn kernels_load_in_the_order_asked_and_errors_keep_the_log() {
    on_any_gpu(|| {
        let device = Device::cuda(0).unwrap();
        let renamed = |name: &str| Source { name: name.into(), text: ACCUMULATE.replace("accumulate", name) };
        let names = ["first", "second", "first"];
        let functions = device.gpu().unwrap().load(&names.map(renamed)).unwrap();
        assert_eq!(functions.iter().map(Function::name).collect::<Vec<_>>(), names);

        let broken =
            Source { text: ACCUMULATE.replace("sync_block", "never_declared"), ..accumulate_source() };
        let error = device.gpu().unwrap().load(&[renamed("first"), broken]).unwrap_err().to_string();
        assert!(error.contains("cannot compile accumulate") && error.contains("never_declared"), "{error}");
    });
}

#[test]
fn a_rayon_worker_runs_no_other_job_while_its_kernels_load() {
    on_any_gpu(|| {
        let (device, other_job_ran) = (Device::cuda(0).unwrap(), AtomicBool::new(false));
        let source = Source { name: "unshared".into(), text: ACCUMULATE.replace("accumulate", "unshared") };
        rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap().scope(|scope| {
            scope.spawn(|_| other_job_ran.store(true, SeqCst));
            device.gpu().unwrap().load(&[source]).unwrap();
            assert!(!other_job_ran.load(SeqCst));
        });
    });
}

#[test]
fn a_graph_runs_only_when_replayed_and_on_any_thread() {
    on_any_gpu(|| {
        let work = Accumulator::new();
        let nothing = Launch { grid: [0, 1, 1], ..work.step(7) };
        // SAFETY: each thread touches one word of two buffers that outlive the graph.
        let graph = unsafe { work.stream.capture(&[work.step(2), nothing, work.step(3)]) }.unwrap();
        assert_eq!(work.sums(), times(0));
        let replay_twice = move || {
            work.stream.replay(&graph).unwrap();
            work.stream.replay(&graph).unwrap();
            work.sums()
        };
        assert_eq!(thread::spawn(replay_twice).join().unwrap(), times(28));
    });
}

#[test]
fn a_failed_capture_leaves_the_stream_usable() {
    on_any_gpu(|| {
        let work = Accumulator::new();
        // SAFETY: the driver refuses a block of 2048 threads; the other launches stay inside their buffers.
        unsafe {
            let error =
                work.stream.capture(&[work.step(1), Launch { threads: 2048, ..work.step(1) }]).unwrap_err();
            assert!(error.to_string().starts_with("cannot launch accumulate"), "{error}");
            work.stream.launch(&work.step(1)).unwrap();
        }
        assert_eq!(work.sums(), times(1));
    });
}

#[test]
fn threads_capture_while_others_allocate() {
    on_any_gpu(|| {
        let capture_often = || {
            for _ in 0..10 {
                let work = Accumulator::new();
                // SAFETY: each thread touches one word of two buffers that outlive the graph.
                let graph = unsafe { work.stream.capture(&vec![work.step(1); 20]) }.unwrap();
                work.stream.replay(&graph).unwrap();
                assert_eq!(work.sums(), times(20));
            }
        };
        for thread in [(); 4].map(|()| thread::spawn(capture_often)) {
            thread.join().unwrap();
        }
    });
}

#[test]
fn graphs_are_made_while_another_library_waits_for_the_device() {
    on_any_gpu(|| {
        let (work, context) = (Accumulator::new(), CudaContext::new(0).unwrap());
        let launches = vec![work.step(1); 500];
        thread::scope(|scope| {
            // SAFETY: the graphs are never replayed.
            let maker = scope
                .spawn(|| (0..200).for_each(|_| drop(unsafe { work.stream.capture(&launches) }.unwrap())));
            while !maker.is_finished() {
                context.synchronize().unwrap();
            }
        });
    });
}

/// PyTorch captures in the global mode, and its garbage collector may free our buffers at any time.
#[test]
fn a_callers_capture_takes_launches_and_outlasts_our_other_calls() {
    on_any_gpu(|| {
        let (work, callers) = (Accumulator::new(), CudaContext::new(0).unwrap().new_stream().unwrap());
        let stream = Stream::borrowed(work.device.gpu().unwrap(), &callers).unwrap();
        callers.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL).unwrap();
        assert!(stream.is_capturing().unwrap() && !work.stream.is_capturing().unwrap());
        drop(Accumulator::new());
        thread::spawn(|| drop(Accumulator::new())).join().unwrap();
        // SAFETY: each thread touches one word of two buffers that outlive the graph.
        unsafe { stream.launch(&work.step(2)) }.unwrap();
        let flags = sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
        let graph = callers.end_capture(flags).unwrap().unwrap();
        assert_eq!(work.sums(), times(0));
        graph.launch().and_then(|()| graph.launch()).and_then(|()| callers.synchronize()).unwrap();
        assert_eq!(work.sums(), times(3));
    });
}

#[test]
fn staged_uploads_arrive_in_order_when_the_ring_wraps() {
    on_any_gpu(|| {
        let work = Accumulator::new();
        let mut staging = Staging::new(&work.device, 4 * WORDS).unwrap();
        assert_eq!(
            staging.send(&work.stream, &work.terms, &[0; 4 * WORDS + 1]).unwrap_err().kind(),
            ErrorKind::Input
        );
        let mut expected = 0u32;
        for term in 1..100 {
            staging.send(&work.stream, &work.terms, cast_slice(&times(term))).unwrap();
            // SAFETY: each thread touches one word of two live buffers.
            unsafe { work.stream.launch(&work.step(3)) }.unwrap();
            expected = expected.wrapping_mul(3).wrapping_add(term);
        }
        drop(staging);
        assert_eq!(work.sums(), times(expected));
    });
}

#[test]
fn profiling_runs_a_warm_up_and_times_each_launch() {
    on_any_gpu(|| {
        let work = Accumulator::new();
        // SAFETY: each thread touches one word of two live buffers.
        let means = unsafe { work.stream.time_each(&[work.step(1), work.step(1)], 3) }.unwrap();
        assert!(means.len() == 2 && means.iter().all(|&mean| mean >= 0.0), "{means:?}");
        assert_eq!(work.sums(), times(8));
    });
}
