//! The real NVRTC, which needs no GPU.

use std::thread;

use ppe::device::cuda::{Capability, Nvrtc, Source};

use crate::device::accumulate_source;

#[test]
#[ignore = "needs NVRTC"]
fn a_source_becomes_a_cubin_for_every_known_target() {
    let nvrtc = Nvrtc::find().unwrap();
    let known: Vec<_> =
        Capability::TARGETS.into_iter().filter(|target| nvrtc.targets().contains(target)).collect();
    assert!(known.contains(&Capability(90)), "{nvrtc} knows only {known:?}");
    for target in known {
        let compiled = nvrtc.compile(&accumulate_source(), target).unwrap();
        assert!(compiled.cubin.starts_with(b"\x7fELF"));
        let resources = compiled.resources().expect(&compiled.log);
        assert!((4..64).contains(&resources.registers), "{resources:?}");
        assert_eq!(
            (resources.stack_bytes, resources.spill_store_bytes, resources.spill_load_bytes),
            (0, 0, 0)
        );
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn threads_compiling_at_once_get_the_same_code_and_report() {
    let nvrtc = Nvrtc::find().unwrap();
    let compile = || {
        let compiled = nvrtc.compile(&accumulate_source(), Capability(90)).unwrap();
        (compiled.resources().unwrap(), compiled.cubin)
    };
    let together =
        thread::scope(|scope| [(); 16].map(|()| scope.spawn(compile)).map(|one| one.join().unwrap()));
    let alone = compile();
    assert!(together.iter().all(|compiled| *compiled == alone));
}

#[test]
#[ignore = "needs NVRTC"]
fn spills_are_reported() {
    // 100 live values, where 1024 threads leave 64 registers each.
    let text = r#"
        struct Arguments { volatile float* values; };
        extern "C" __global__ void __launch_bounds__(1024) reverse(const Arguments a) {
            float held[100];
            #pragma unroll
            for (int i = 0; i < 100; i++) held[i] = a.values[i];
            #pragma unroll
            for (int i = 0; i < 100; i++) a.values[i] = held[99 - i];
        }
    "#;
    let source = Source { name: "reverse".into(), text: text.into() };
    let resources = Nvrtc::find().unwrap().compile(&source, Capability(86)).unwrap().resources().unwrap();
    assert!(resources.spill_store_bytes > 0 && resources.spill_load_bytes > 0, "{resources:?}");
}

#[test]
#[ignore = "needs NVRTC"]
fn a_compile_error_keeps_the_log() {
    let source =
        Source { name: "broken".into(), text: "__global__ void broken() { never_declared(); }".into() };
    let error = Nvrtc::find().unwrap().compile(&source, Capability(86)).unwrap_err().to_string();
    assert!(error.contains("cannot compile broken for sm_86") && error.contains("never_declared"), "{error}");
}
