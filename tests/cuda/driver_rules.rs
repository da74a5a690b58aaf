//! The emulated driver holds its callers to the real one's rules, and plays the card that it is told to.

use std::{ptr, thread};

use ppe::device::cuda::cudarc::driver::CudaContext;
use ppe::device::cuda::cudarc::driver::sys::{self, CUresult::*, CUstreamCaptureMode::*};
use ppe::device::cuda::{Capability, Launch, Memory, Source, Staging, Stream};
use ppe::{Device, ErrorKind};

use crate::emulator::{folder, isolate};
use crate::probe::Probe;

#[test]
fn variables_choose_the_card() {
    let variables = [
        ("PPE_EMULATOR_CAPABILITY", "8.9"),
        ("PPE_EMULATOR_DEVICES", "2"),
        ("PPE_EMULATOR_MULTIPROCESSORS", "7"),
        ("PPE_EMULATOR_MEMORY_MB", "3"),
        ("PPE_EMULATOR_DRIVER", "12.4"),
        ("PPE_EMULATOR_NVRTC", "12.1"),
    ];
    isolate(&variables, || {
        assert!(Device::cuda(2).is_err());
        let device = Device::cuda(1).unwrap();
        let gpu = device.gpu().unwrap();
        assert!(gpu.name().contains("emulated"));
        assert_eq!((gpu.capability(), gpu.multiprocessors()), (Capability(89), 7));
        assert_eq!(gpu.nvrtc().version().to_string(), "12.1");

        let first = Memory::new(&device, 2 << 20).unwrap();
        assert_eq!(Memory::new(&device, 2 << 20).unwrap_err().kind(), ErrorKind::OutOfMemory);
        drop(first);
        Memory::new(&device, 2 << 20).unwrap();
    });
}

/// Opening the GPU with that variable set must fail with that message.
macro_rules! unusable {
    ($($name:ident: $variable:literal = $value:literal => $message:literal;)*) => {$(
        #[test]
        fn $name() {
            isolate(&[($variable, $value), ("PPE_NVRTC", folder().to_str().unwrap())], || {
                let error = Device::cuda(0).unwrap_err().to_string();
                assert!(error.contains($message), "{error}");
            });
        }
    )*};
}

unusable! {
    no_card: "PPE_EMULATOR_DEVICES" = "0" => "sees no GPU";
    old_card: "PPE_EMULATOR_CAPABILITY" = "7.5" => "sm_75) is too old";
    old_driver: "PPE_EMULATOR_DRIVER" = "11.8" => "supports CUDA 11.8";
    driver_behind_nvrtc: "PPE_EMULATOR_DRIVER" = "12.9" => "newer than the driver";
}

#[test]
fn the_two_libraries_work_apart() {
    let [driver, nvrtc] = ["driver-only", "nvrtc-only"].map(|half| folder().join(half).display().to_string());
    isolate(&[("LD_LIBRARY_PATH", &driver), ("PPE_NVRTC", &nvrtc)], || {
        assert_eq!(Probe::new("out[0] = in[0];", &[5], 1).run().unwrap(), [5]);
    });
}

#[test]
fn a_compiler_error_carries_its_log() {
    isolate(&[], || {
        let text = "extern \"C\" __global__ void broken(const int p) { no_such_function(); }".into();
        let loaded = Device::cuda(0).unwrap().gpu().unwrap().load(&[Source { name: "broken".into(), text }]);
        assert!(loaded.unwrap_err().to_string().contains("no_such_function"));
    });
}

#[test]
fn launches_past_a_limit_are_refused() {
    isolate(&[], || {
        let probe = Probe::new("out[0] = 1;", &[], 1);
        let fitting = Launch { threads: 128, shared_bytes: 99 << 10, ..probe.launch.clone() };
        let excessive = [
            Launch { threads: 160, ..fitting.clone() },
            Launch { shared_bytes: (99 << 10) + 1, ..fitting.clone() },
            Launch { grid: [1, 65536, 1], ..fitting.clone() },
        ];
        for launch in excessive {
            // SAFETY: the kernel writes one word of a live buffer.
            assert!(unsafe { probe.stream.launch(&launch) }.is_err(), "{launch:?}");
        }
        assert_eq!(Probe { launch: fitting, ..probe }.run().unwrap(), [1]);
    });
}

#[test]
fn a_graph_keeps_its_arguments_and_sees_each_upload() {
    isolate(&[], || {
        let mut probe = Probe::new("if (i == 0) out[0] += in[0];", &[0], 1);
        probe.stream.zero(&probe.output, 0, 4).unwrap();
        // SAFETY: both buffers outlive the replays.
        let graph = unsafe { probe.stream.capture(std::slice::from_ref(&probe.launch)) }.unwrap();
        probe.launch.arguments.fill(0);
        let mut staging = Staging::new(&Device::cuda(0).unwrap(), 4).unwrap();
        for step in 1..=2000u32 {
            staging.send(&probe.stream, &probe.input, &step.to_ne_bytes()).unwrap();
            probe.stream.replay(&graph).unwrap();
        }
        assert_eq!(probe.read().unwrap(), [2000 * 2001 / 2]);
    });
}

#[test]
fn a_freed_buffer_lasts_for_earlier_work_only() {
    isolate(&[], || {
        let mut probe = Probe::new("out[0] = in[0];", &[5], 1);
        probe.start().unwrap();
        probe.input = Memory::new(&Device::cuda(0).unwrap(), 4).unwrap();
        assert_eq!(probe.read().unwrap(), [5]);
        assert!(probe.run().unwrap_err().to_string().contains("illegal memory access"));
    });
}

#[test]
fn threads_share_the_device() {
    isolate(&[], || {
        let sum_over_warp = |value: u32| {
            let body = "float x = in[0]; for (int bit = 1; bit < 32; bit *= 2) x += shuffle_xor(x, bit); out[i] = x;";
            for _ in 0..100 {
                assert_eq!(Probe::new(body, &[value], 128).threads(128).run().unwrap(), [32 * value; 128]);
            }
        };
        thread::scope(|scope| (1..=4).for_each(|value| drop(scope.spawn(move || sum_over_warp(value)))));
    });
}

/// The device layer cannot make these mistakes, so they are made through the raw bindings.
#[test]
fn raw_calls_out_of_turn_are_refused() {
    isolate(&[], || {
        let device = Device::cuda(0).unwrap();
        let memory = Memory::new(&device, 4).unwrap();
        let _makes_itself_current = CudaContext::new(0).unwrap();
        // SAFETY: the emulator checks every handle and range, and the outputs outlive the calls.
        unsafe {
            let allocate = || sys::cuMemAlloc_v2(&mut 0, 4);
            assert_eq!(thread::spawn(allocate).join().unwrap(), CUDA_ERROR_INVALID_CONTEXT);

            let (mut stream, mut graph) = (ptr::null_mut(), ptr::null_mut());
            assert_eq!(sys::cuStreamCreate(&mut stream, 0), CUDA_SUCCESS);
            let clear = |bytes, stream| sys::cuMemsetD8Async(memory.address(), 0, bytes, stream);
            assert_eq!(clear(5, stream), CUDA_ERROR_INVALID_VALUE);

            let forbidden: [(&dyn Fn() -> sys::CUresult, _); 3] = [
                (&allocate, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED),
                (&|| sys::cuStreamSynchronize(stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED),
                (&|| clear(4, ptr::null_mut()), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT),
            ];
            for (call, error) in forbidden {
                assert_eq!(
                    sys::cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL),
                    CUDA_SUCCESS
                );
                assert_eq!(call(), error);
                assert_eq!(
                    sys::cuStreamEndCapture(stream, &mut graph),
                    CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
                );
            }

            assert_eq!(sys::cuStreamDestroy_v2(stream), CUDA_SUCCESS);
            assert_eq!(clear(4, stream), CUDA_ERROR_INVALID_HANDLE);
        }
    });
}

#[test]
fn which_calls_of_another_thread_spoil_a_capture() {
    isolate(&[], || {
        let context = CudaContext::new(0).unwrap();
        let stream = context.new_stream().unwrap();
        // SAFETY: the output outlives the call.
        let allocate = || unsafe { sys::cuMemAlloc_v2(&mut 0, 4) } == CUDA_SUCCESS;
        let wait_for_the_device = || context.synchronize().is_ok();
        let cases: [(_, &(dyn Fn() -> bool + Sync), _); 4] = [
            (CU_STREAM_CAPTURE_MODE_GLOBAL, &allocate, false),
            (CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, &allocate, true),
            (CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, &wait_for_the_device, false),
            (CU_STREAM_CAPTURE_MODE_RELAXED, &wait_for_the_device, false),
        ];
        for (mode, call, is_allowed) in cases {
            stream.begin_capture(mode).unwrap();
            let other_thread = || context.bind_to_thread().is_ok() && call();
            assert_eq!(thread::scope(|scope| scope.spawn(other_thread).join().unwrap()), is_allowed);
            // SAFETY: the output outlives the call.
            let ended = unsafe { sys::cuStreamEndCapture(stream.cu_stream(), &mut ptr::null_mut()) };
            assert_eq!(ended == CUDA_SUCCESS, is_allowed, "{mode:?}");
        }
    });
}

#[test]
fn the_default_stream_keeps_order_with_blocking_streams_alone() {
    isolate(&[], || {
        let device = Device::cuda(0).unwrap();
        let (gpu, memory) = (device.gpu().unwrap(), Memory::new(&device, 1).unwrap());
        let (_bound, mut handle) = (gpu.bind().unwrap(), ptr::null_mut());
        // SAFETY: both handles are this context's, and are never destroyed.
        let [blocking, default] = unsafe {
            assert_eq!(sys::cuStreamCreate(&mut handle, 0), CUDA_SUCCESS);
            [handle, ptr::null_mut()].map(|handle| Stream::from_raw(gpu, handle))
        };
        let apart = gpu.stream().unwrap();
        for (first, second, seen) in
            [(&blocking, &default, 0), (&default, &blocking, 0), (&apart, &default, 9)]
        {
            let mut byte = [9];
            first.upload(&memory, 0, &byte).unwrap();
            first.zero(&memory, 0, 1).unwrap();
            second.download(&memory, 0, &mut byte).unwrap();
            assert_eq!(byte, [seen]);
        }
    });
}

#[test]
fn a_thread_keeps_the_context_that_it_had() {
    isolate(&[("PPE_EMULATOR_DEVICES", "2")], || {
        let current = || ppe::device::cuda::cudarc::driver::result::ctx::get_current().unwrap();
        let use_first_gpu = || {
            let (before, probe) = (current(), Probe::new("out[0] = in[0];", &[5], 1));
            assert_eq!((probe.run().unwrap(), current()), (vec![5], before));
            drop(probe);
            assert_eq!(current(), before);
        };
        use_first_gpu();
        assert_eq!(current(), None);
        let second = CudaContext::new(1).unwrap();
        use_first_gpu();
        assert_eq!(current(), Some(second.cu_ctx()));
    });
}

/// The emulator has only the calls of a driver for CUDA 12.0, and cudarc panics on a missing one.
#[test]
fn the_exported_cudarc_suits_the_oldest_driver() {
    isolate(&[("PPE_EMULATOR_DRIVER", "12.0")], || {
        let stream = CudaContext::new_non_primary(0, 0).unwrap().default_stream();
        let timed = Some(sys::CUevent_flags::CU_EVENT_DEFAULT);
        let [start, end] = [(); 2].map(|()| stream.record_event(timed).unwrap());
        assert!(start.elapsed_ms(&end).unwrap() >= 0.0);
    });
}

#[test]
fn modules_are_checked() {
    isolate(&[], || {
        let device = Device::cuda(0).unwrap();
        let _bound = device.gpu().unwrap().bind().unwrap();
        let text = "extern \"C\" __global__ void idle(const int p) {}".into();
        let source = Source { name: "idle".into(), text };
        let cubin =
            |target| device.gpu().unwrap().nvrtc().compile(&source, Capability(target)).unwrap().cubin;
        assert!(!cubin(86).starts_with(b"\x7fELF"), "a real driver must not take it for a cubin");

        let (mut module, mut function, mut stream) = (ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
        // SAFETY: the emulator checks every handle, and the kernel touches no memory.
        unsafe {
            let mut load = |image: &[u8]| sys::cuModuleLoadData(&mut module, image.as_ptr().cast());
            assert_eq!(load(b"\x7fELF\x02\x01\x01\0"), CUDA_ERROR_INVALID_IMAGE);
            assert_eq!(load(&cubin(89)), CUDA_ERROR_NO_BINARY_FOR_GPU);
            assert_eq!(load(&cubin(80)), CUDA_SUCCESS);
            assert_eq!(
                sys::cuModuleGetFunction(&mut function, module, c"busy".as_ptr()),
                CUDA_ERROR_NOT_FOUND
            );
            assert_eq!(sys::cuModuleGetFunction(&mut function, module, c"idle".as_ptr()), CUDA_SUCCESS);
            assert_eq!(sys::cuStreamCreate(&mut stream, 1), CUDA_SUCCESS);

            let launch = |blocks, shared_bytes| {
                let mut parameters = [ptr::from_ref(&0i32).cast_mut().cast()];
                let (parameters, extra) = (parameters.as_mut_ptr(), ptr::null_mut());
                sys::cuLaunchKernel(function, blocks, 1, 1, 32, 1, 1, shared_bytes, stream, parameters, extra)
            };
            assert_eq!(launch(1, 48 << 10), CUDA_SUCCESS);
            assert_eq!(launch(1, (48 << 10) + 1), CUDA_ERROR_INVALID_VALUE);
            assert_eq!(launch(0, 0), CUDA_ERROR_INVALID_VALUE);
        }
    });
}
