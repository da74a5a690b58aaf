//! Kernels with one mistake each, which the emulator must expose.

use crate::emulator::isolate;
use crate::probe::Probe;

/// What unwritten memory holds: NaN as f32, and as two bf16.
const POISON: u32 = u32::MAX;

/// Each thread reads what the thread `distance` further on has written, with `barrier` in between.
fn exchange(distance: u32, barrier: &str) -> bool {
    let body =
        format!("shared[i] = i; {barrier}; out[i] = i + {distance} < 64 ? shared[i + {distance}] : 0;");
    let found = Probe::new(&body, &[], 64).threads(64).run().unwrap();
    !found.contains(&POISON)
}

#[test]
fn a_missing_barrier_shows_in_forward_order() {
    isolate(&[("PPE_EMULATOR_ORDER", "forward")], || {
        assert!(exchange(32, "sync_block()"));
        assert!(!exchange(32, "sync_warp()"));
        assert!(!exchange(1, ""));
    });
}

#[test]
fn reverse_order_hides_that_race_and_shows_its_mirror_image() {
    isolate(&[("PPE_EMULATOR_ORDER", "reverse")], || {
        assert!(exchange(32, "sync_warp()"));
        let mirrored = Probe::new("shared[i] = i; sync_warp(); out[i] = shared[i % 32];", &[], 64);
        assert_eq!(mirrored.threads(64).run().unwrap()[32..], [POISON; 32]);
    });
}

#[test]
fn alternate_order_turns_round_at_each_launch() {
    isolate(&[("PPE_EMULATOR_ORDER", "alternate")], || {
        assert_eq!([(); 2].map(|()| exchange(32, "sync_warp()")), [false, true]);
        let mut last_block = Probe::new("out[0] = blockIdx.x;", &[], 1);
        last_block.launch.grid = [5, 1, 1];
        assert_eq!([(); 2].map(|()| last_block.run().unwrap()[0]), [4, 0]);
    });
}

#[test]
fn a_copy_arrives_only_at_its_wait() {
    isolate(&[], || {
        let after = |steps: &str| {
            let body = format!(
                "shared[4 * i] = 1; cp_async_16(shared + 4 * i, in, true); {steps}; sync_block(); out[i] = shared[4 * i];"
            );
            Probe::new(&body, &[7; 4], 32).run().unwrap()
        };
        assert_eq!(after("cp_async_commit(); cp_async_wait<0>()"), [7; 32]);
        for steps in ["cp_async_commit()", "cp_async_wait<0>()", "cp_async_commit(); cp_async_wait<1>()"] {
            assert_eq!(after(steps), [POISON; 32], "{steps}");
        }
    });
}

#[test]
fn unwritten_memory_reads_as_nan() {
    isolate(&[], || {
        assert_eq!(Probe::new("if (i < 8) out[i] = 0;", &[], 9).run().unwrap()[7..], [0, POISON]);
        // Not even what the block before has left.
        let mut probe = Probe::new("out[32 * blockIdx.x + i] = shared[i]; shared[i] = 0;", &[], 64);
        probe.launch.grid = [2, 1, 1];
        assert_eq!(probe.run().unwrap(), [POISON; 64]);
    });
}

/// Two warps run `body`, with 64 words of input and 63 of output. It must end in that CUDA error, and the
/// emulator must print the message.
macro_rules! faults {
    ($($name:ident: $body:expr => $code:expr, $message:expr;)*) => {$(
        #[test]
        fn $name() {
            let printed = isolate(&[], || {
                let probe = Probe::new($body, &[0; 64], 63).threads(64);
                let error = probe.run().unwrap_err().to_string();
                assert!(error.contains(&format!("CUDA error {}", $code)), "{error}");
                assert!(probe.stream.synchronize().is_err(), "a fault is permanent");
            });
            if let Some(printed) = printed {
                assert!(printed.contains("kernel probe: ") && printed.contains($message), "{printed}");
            }
        }
    )*};
}

faults! {
    write_just_past_the_end: "out[i] = 0;" => 700, "write to byte 252 of a buffer of 252 bytes";
    write_far_past_the_end: "out[5000] = 0;" => 700, "byte 20000 of a buffer of 252 bytes";
    write_before_the_start: "out[-1] = 0;" => 700, "write to byte -4 of a buffer";
    read_past_the_end: "out[0] = in[i + 1];" => 700, "thread 63: access to byte 256 of a buffer of 256 bytes";
    null_pointer: "out[0] = *(unsigned*)(size_t)in[0];" => 700, "address 0, which is in no live buffer";
    past_shared_memory: "shared[256] = 0;" => 700, "byte 1024 of shared memory of 1024 bytes";
    before_shared_memory: "shared[-1] = 0;" => 700, "byte -4 of shared memory";
    misaligned_load: "*(uint4*)out = *(const uint4*)(in + 2);" => 716, "line 6: misaligned access";
    misaligned_store: "*(float2*)(shared + 1) = make_float2(0, 0);" => 716, "not a multiple of 8";
    misaligned_constant: "out[0] = load_constant((const uint4*)(in + 1)).x;" => 716, "not a multiple of 16";
    misaligned_ldmatrix: "unsigned d[4]; ldmatrix_x4(d, shared + 2);" => 716, "ldmatrix on line 6: misaligned";
    ldmatrix_outside_shared: "unsigned d[2]; ldmatrix_x2(d, in);" => 700, "ldmatrix on line 6: access to";
    misaligned_copy_source: "cp_async_16(shared, in + 2, true);" => 716, "cp_async_16 on line 6: misaligned";
    misaligned_copy_target: "cp_async_16(shared + 2, in, false);" => 716, "cp_async_16 on line 6: misaligned";
    copy_past_the_end: "cp_async_16(shared, in + 64, true);" => 700, "byte 256 of a buffer of 256 bytes";
    shuffle_in_half_a_warp: "if (i % 32 < 16) shuffle_xor(0, 1);" => 715, "lane 16 has returned";
    product_in_two_branches: "float d[4] = {}; if (i % 2) mma_k8(d, 0, 0, 0);\nelse mma_k8(d, 1, 1, 1);"
        => 715, "lane 0 waits at mma_k8 on line 7, but lane 1 waits at mma_k8 on line 6";
    barrier_in_half_a_warp: "if (i % 2) sync_block(); sync_warp();" => 715, "warp 0 diverged";
    barrier_in_one_warp: "if (i < 32) sync_block();\nsync_block();" => 719, "deadlock";
}
