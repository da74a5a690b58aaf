//! A model on a caller's own context, stream and buffers.

use std::sync::Arc;

use ppe::device::cuda::cudarc::driver::{CudaContext, CudaSlice, CudaStream, result};
use ppe::model::GpuDiagrams;
use ppe::study::Method;
use ppe::{Device, Diagrams, ErrorKind, Model, Trainer};
use rand::SeedableRng;
use rand_pcg::Pcg64Mcg;

use crate::emulator::on_any_gpu;
use crate::multilabel::assays;
use crate::support::{assert_close, assert_refused, measured, toy};
use crate::workspace::{allocations, points, trained};

struct Uploaded(CudaSlice<[f64; 2]>, CudaSlice<u16>, CudaSlice<usize>);

impl Uploaded {
    fn new(stream: &Arc<CudaStream>, points: &[[f64; 2]], channels: &[u16], offsets: &[usize]) -> Self {
        Self(
            stream.clone_htod(points).unwrap(),
            stream.clone_htod(channels).unwrap(),
            stream.clone_htod(offsets).unwrap(),
        )
    }

    fn of(stream: &Arc<CudaStream>, data: &Diagrams) -> Self {
        Self::new(stream, data.points(), data.channels(), data.offsets())
    }

    fn view(&self) -> GpuDiagrams<'_> {
        GpuDiagrams {
            points: self.0.as_view(),
            channels: self.1.as_view(),
            offsets: self.2.as_view(),
            covariates: None,
        }
    }
}

#[test]
fn device_buffers_give_what_the_host_path_gives() {
    on_any_gpu(|| {
        let context = CudaContext::new(0).unwrap();
        // Only cudarc's events order these three.
        let [before, stream, after] = [(); 3].map(|()| context.new_stream().unwrap());
        let (device, mut random) = (Device::in_context(&context).unwrap(), Pcg64Mcg::seed_from_u64(0));
        let data = Diagrams::from_diagrams(
            [5, 0, 140, 1].map(|count| points(&mut random, count).collect::<Vec<_>>()),
        )
        .unwrap();
        // Under a cap the host sorts the points, so it rounds otherwise.
        for (settings, tolerance) in [
            ("members = 3\ncalibrate = true\nridge = false", 1e-6),
            ("members = 3", 1e-6),
            ("coordinates = 'raw'\nmax_points = 60", 0.03),
        ] {
            let model = trained(&device, &toy(12, 3), settings);
            let mut workspace = model.gpu_workspace(&stream).unwrap();
            for data in [data.subset(&[3]).unwrap(), data.clone()] {
                let (source, rows) = (Uploaded::of(&before, &data), data.len());
                let input = Uploaded(source.0.clone(), source.1.clone(), source.2.clone());
                let mut vectors = before.alloc_zeros(rows * model.encoding_width()).unwrap();
                let mut values = before.alloc_zeros(rows * 3).unwrap();
                workspace.encode(&input.view(), &mut vectors).unwrap();
                workspace.predict(&input.view(), &mut values).unwrap();
                assert_close(
                    &after.clone_dtoh(&values).unwrap(),
                    model.predict(&data).unwrap().values().values(),
                    tolerance,
                );
                assert_close(
                    &after.clone_dtoh(&vectors).unwrap(),
                    model.encode(&data).unwrap().values(),
                    tolerance,
                );
                assert_eq!(allocations(|| workspace.encode(&input.view(), &mut vectors).unwrap()), 0);
            }
        }
        assert!(context.is_event_tracking());
    });
}

#[test]
fn the_head_and_the_caps_go_through_the_host_and_refuse_nothing() {
    on_any_gpu(|| {
        let context = CudaContext::new(0).unwrap();
        let (stream, mut random) = (context.new_stream().unwrap(), Pcg64Mcg::seed_from_u64(0));
        let data =
            Diagrams::from_diagrams([2, 5, 0, 140].map(|count| Vec::from_iter(points(&mut random, count))))
                .unwrap();
        let (input, data) = (
            Uploaded::new(&stream, data.points(), data.channels(), &data.offsets()[1..]),
            data.subset(&[1, 2, 3]).unwrap(),
        );
        for settings in
            ["calibrate = true", "attended_points = 16", "max_points = 3", "members = 0\ncalibrate = true"]
        {
            let model = trained(&Device::in_context(&context).unwrap(), &toy(12, 3), settings);
            let (mut workspace, mut values) =
                (model.gpu_workspace(&stream).unwrap(), stream.alloc_zeros(9).unwrap());
            workspace.predict(&input.view(), &mut values).unwrap();
            assert_eq!(stream.clone_dtoh(&values).unwrap(), model.predict(&data).unwrap().values().values());
            if model.members() > 0 {
                let mut vectors = stream.alloc_zeros(3 * model.encoding_width()).unwrap();
                workspace.encode(&input.view(), &mut vectors).unwrap();
                assert_eq!(stream.clone_dtoh(&vectors).unwrap(), model.encode(&data).unwrap().values());
            }
        }
    });
}

#[test]
fn the_default_stream_serves_and_the_thread_keeps_its_context() {
    on_any_gpu(|| {
        let (context, data) = (CudaContext::new(0).unwrap(), toy(12, 3));
        let (stream, model) =
            (context.default_stream(), trained(&Device::in_context(&context).unwrap(), &data, ""));
        let (input, mut values) = (Uploaded::of(&stream, &data), stream.alloc_zeros(3 * data.len()).unwrap());
        let (expected, other) = (model.predict(&data).unwrap(), CudaContext::new_non_primary(0, 0).unwrap());
        model.gpu_workspace(&stream).unwrap().predict(&input.view(), &mut values).unwrap();
        assert_eq!(result::ctx::get_current().unwrap(), Some(other.cu_ctx()));
        assert_close(&stream.clone_dtoh(&values).unwrap(), expected.values().values(), 1e-6);
    });
}

#[test]
fn several_labels_get_a_probability_each() {
    on_any_gpu(|| {
        let (context, data) = (CudaContext::new(0).unwrap(), assays(24, 1));
        let stream = context.new_stream().unwrap();
        let settings = "members = 3\ncalibrate = true\nridge = false";
        let model = trained(&Device::in_context(&context).unwrap(), &data, settings);
        let (input, mut values) = (Uploaded::of(&stream, &data), stream.alloc_zeros(3 * data.len()).unwrap());
        model.gpu_workspace(&stream).unwrap().predict(&input.view(), &mut values).unwrap();
        assert_close(
            &stream.clone_dtoh(&values).unwrap(),
            model.predict(&data).unwrap().values().values(),
            1e-5,
        );
    });
}

#[test]
fn a_regression_runs_in_a_context_that_is_not_the_primary_one() {
    on_any_gpu(|| {
        let (context, data) = (CudaContext::new_non_primary(0, 0).unwrap(), measured(6, 0));
        let stream = context.new_stream().unwrap();
        let model = trained(
            &Device::in_context(&context).unwrap(),
            &measured(12, 0),
            "members = 2\ncalibrate = true\nridge = false",
        );
        let (mut workspace, input) = (model.gpu_workspace(&stream).unwrap(), Uploaded::of(&stream, &data));
        let mut values = stream.alloc_zeros(12).unwrap();
        assert_refused(
            workspace.predict(&input.view(), &mut values),
            ErrorKind::Input,
            "needs the covariates",
        );
        workspace
            .predict(&GpuDiagrams { covariates: data.covariates(), ..input.view() }, &mut values)
            .unwrap();
        assert_close(
            &stream.clone_dtoh(&values).unwrap(),
            model.predict(&data).unwrap().values().values(),
            0.01,
        );

        let foreign = CudaContext::new(0).unwrap().new_stream().unwrap();
        assert_refused(model.gpu_workspace(&foreign), ErrorKind::Input, "another CUDA context");
        let result = workspace.predict(&Uploaded::of(&foreign, &data).view(), &mut values);
        assert_refused(result, ErrorKind::Input, "another CUDA context");
    });
}

#[test]
fn every_network_has_a_gpu_workspace() {
    on_any_gpu(|| {
        let context = CudaContext::new(0).unwrap();
        let (stream, device) = (context.new_stream().unwrap(), Device::in_context(&context).unwrap());
        let base = "width = 32\nheads = 2\nlayers = 1\nepochs = 1\nmembers = 1".parse().unwrap();
        for name in Method::ALL {
            let config = Method::parse(name, &base).unwrap().config;
            let file =
                Trainer::new(Device::cpu()).fit(&toy(12, 3), &config).unwrap().model.to_bytes().unwrap();
            let model = Model::from_bytes(&file, device.clone()).unwrap();
            assert!(model.gpu_workspace(&stream).is_ok(), "{name}");
        }
    });
}

#[test]
fn bad_buffers_are_refused_with_their_place() {
    on_any_gpu(|| {
        let context = CudaContext::new(0).unwrap();
        let stream = context.new_stream().unwrap();
        let model = trained(&Device::in_context(&context).unwrap(), &toy(12, 3), "max_points = 2");
        let (mut workspace, mut values) =
            (model.gpu_workspace(&stream).unwrap(), stream.alloc_zeros(6).unwrap());
        let mut refuses = |last: [f64; 2], channels: &[u16], offsets: &[usize], words: &str| {
            let input = Uploaded::new(&stream, &[[0.0, 0.5], [0.1, 0.5], last], channels, offsets);
            assert_refused(workspace.predict(&input.view(), &mut values), ErrorKind::Input, words);
        };
        let (point, channels, offsets) = ([0.0, 1.0], &[0, 0, 0], &[0, 1, 3]);
        refuses([f64::INFINITY; 2], channels, offsets, "diagram 1: point 1 (counting from 0) has a birth");
        refuses([0.0, f64::NAN], channels, offsets, "diagram 1: point 1 (counting from 0) has a birth");
        refuses(point, &[0, 65535, 0], offsets, "diagram 1: the model never saw the channel of point 0");
        refuses(point, channels, &[0, 2, 1], "diagram 1: its offsets fall");
        refuses(point, channels, &[0, 1, usize::MAX], "lie past the 3 points");
        refuses(point, &[0, 0], offsets, "`channels` has 2 entries, and must have 3");
        refuses(point, channels, &[0, 3], "the output has 6 entries, and must have 3");

        assert_refused(model.gpu_workspace(&context.per_thread_stream()), ErrorKind::Input, "per-thread");
        let on_cpu = trained(&Device::cpu(), &toy(12, 3), "");
        assert_refused(on_cpu.gpu_workspace(&stream), ErrorKind::Input, "on the CPU");
    });
}
