//! The emulator's PTX mode: it runs instructions as the manual says, and finds planted races.

use crate::emulator::{isolate, ptx_mode, run_tests};
use crate::probe::Probe;

#[test]
#[ignore = "needs NVRTC"]
fn the_real_wrappers_pass_their_tests() {
    run_tests(&["wrappers::"], &ptx_mode());
}

/// Two blocks of two warps run `body`, in which `FIX` is the first text and then the second. With the
/// first it must pass; with the second it must fail, and the emulator must print the message.
macro_rules! races {
    ($($name:ident: $body:expr, $right:expr, $wrong:expr => $message:expr;)*) => {$(
        #[test]
        #[ignore = "needs NVRTC"]
        fn $name() {
            let printed = isolate(&ptx_mode(), || {
                let run = |fix: &str| {
                    let body = format!("unsigned* own = out + 64 * blockIdx.x; {}", $body.replace("FIX", fix));
                    let mut probe = Probe::new(&body, &[0; 256], 128).threads(64);
                    probe.launch.grid = [2, 1, 1];
                    probe.run()
                };
                // The second launch runs the threads in the opposite order.
                run($right).and_then(|_| run($right)).unwrap();
                let error = run($wrong).unwrap_err().to_string();
                assert!(error.contains("CUDA error 719"), "{error}");
            });
            if let Some(printed) = printed {
                assert!([": race in ", "probe.entry.cu:6", $message].iter().all(|part| printed.contains(part)), "{printed}");
            }
        }
    )*};
}

races! {
    a_missing_block_barrier: "shared[i] = i; FIX; own[i] = shared[i ^ 32];",
        "sync_block()", "sync_warp()" => "a block barrier is missing";
    a_missing_warp_barrier: "shared[i] = i; FIX; own[i] = shared[i ^ 1];",
        "sync_warp()", "" => "a warp barrier is missing";
    a_shuffle_is_no_barrier: "shared[i] = i; FIX; own[i] = shared[i ^ 1];",
        "sync_warp()", "own[i] = shuffle_xor(i, 1)" => "a warp barrier is missing";
    a_write_before_the_reads_are_over:
        "shared[i] = i; sync_block(); own[i] = shared[in[i]]; FIX; if (i == 63) shared[0] = 1;",
        "sync_block()", "sync_warp()" => "the read of thread";
    a_missing_barrier_in_global_memory: "own[i] = i; FIX; shared[i] = own[i ^ 32];",
        "sync_block()", "" => "race in global memory";
    halves_of_one_word: "((bf16*)own)[FIX] = i;", "i", "i / 2" => "the write of thread";
    a_race_across_blocks: "own[i] = i; sync_block(); shared[i] = FIX[i];",
        "own", "out" => "they are in different blocks";
    a_missing_wait_for_a_copy:
        "cp_async_16(shared + 4 * i, in + 4 * i, true); cp_async_commit(); FIX; sync_block(); own[i] = shared[4 * i];",
        "cp_async_wait<0>()", "cp_async_wait<1>()" => "the copy has not been waited for";
    a_barrier_before_the_wait_for_a_copy:
        "cp_async_16(shared + 4 * i, in + 4 * i, true); cp_async_commit(); FIX; own[i] = shared[4 * (i ^ 1)];",
        "cp_async_wait<0>(); sync_block()", "sync_block(); cp_async_wait<0>()" => "race in shared memory";
    a_constant_that_is_written: "own[i] = 1; sync_block(); shared[i] = __ldg(FIX + i);",
        "in", "own" => "the memory is not constant";
    atomics_before_their_counter_is_cleared: "if (i == 0) *shared = 0; FIX; atomicAdd(shared, i);",
        "sync_block()", "sync_warp()" => "a block barrier is missing";
    a_read_of_what_another_block_adds_to: "atomicAdd(FIX, 1); sync_block(); shared[i] = *FIX;",
        "own", "out" => "they are in different blocks";
}

#[test]
#[ignore = "needs NVRTC"]
fn an_unknown_instruction_is_named_with_its_place() {
    let printed = isolate(&ptx_mode(), || {
        let error = Probe::try_new("out[i] = __match_any_sync(~0u, in[i]);", &[0; 32], 32).err().unwrap();
        assert!(error.to_string().contains("CUDA error 801"), "{error}");
    });
    let message = "probe.entry.cu:6: the instruction match.any.sync.b32 is not emulated";
    assert!(printed.is_none_or(|printed| printed.contains(message)));
}

/// What a lane must give, from its number and all the lanes' inputs.
type Expected = fn(usize, &[u32; 32]) -> u32;

/// Each expression of `x`, this lane's input, must give what its function of the lane and all inputs does.
fn check(input: [u32; 32], cases: &[(&str, Expected)]) {
    let stores = cases.iter().enumerate().map(|(case, (code, _))| format!("out[{case} * 32 + i] = {code};"));
    let body = format!("const unsigned x = in[i], y = in[31 - i]; {}", stores.collect::<String>());
    let found = Probe::new(&body, &input, 32 * cases.len()).run().unwrap();
    for ((code, expected), found) in cases.iter().zip(found.chunks(32)) {
        assert_eq!(found, std::array::from_fn::<_, 32, _>(|lane| expected(lane, &input)), "{code}");
    }
}

fn scrambled() -> [u32; 32] {
    std::array::from_fn(|lane| (lane as u32 + 1).wrapping_mul(0x9e37_79b9))
}

#[test]
#[ignore = "needs NVRTC"]
fn warp_instructions_that_no_wrapper_has() {
    const TRANSPOSE: &str = r#"[&] {
        unsigned d;
        asm("movmatrix.sync.aligned.m8n8.trans.b16 %0,%1;" : "=r"(d) : "r"(x));
        return d;
    }()"#;
    isolate(&ptx_mode(), || {
        check(
            scrambled(),
            &[
                ("__shfl_sync(~0u, x, 11, 8)", |i, x| x[i / 8 * 8 + 3]),
                ("__shfl_up_sync(~0u, x, 3, 16)", |i, x| x[if i % 16 < 3 { i } else { i - 3 }]),
                ("__shfl_down_sync(~0u, x, 5)", |i, x| x[if i + 5 < 32 { i + 5 } else { i }]),
                ("__ballot_sync(~0u, x >> 31)", |_, x| (0..32).map(|i| x[i] >> 31 << i).sum()),
                ("__any_sync(~0u, x == in[7]) + 2 * __any_sync(~0u, x == 0)", |_, _| 1),
                ("__all_sync(~0u, x != in[7]) + 2 * __all_sync(~0u, x != 0)", |_, _| 2),
                ("__reduce_add_sync(~0u, x >> 5)", |_, x| x.iter().map(|x| x >> 5).sum()),
                ("__reduce_max_sync(~0u, x)", |_, x| *x.iter().max().unwrap()),
                ("__reduce_min_sync(~0u, (int)x)", |_, x| *x.iter().min_by_key(|&&x| x as i32).unwrap()),
                (TRANSPOSE, |i, x| {
                    let element = |row: usize, column: usize| x[4 * row + column / 2] >> (column % 2 * 16);
                    element(i % 4 * 2, i / 4) & 0xffff | element(i % 4 * 2 + 1, i / 4) << 16
                }),
            ],
        );
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn arithmetic_at_its_edges() {
    isolate(&ptx_mode(), || {
        let mut input = scrambled();
        input[..4].copy_from_slice(&[0x8000_0000, 1, u32::MAX, f32::NAN.to_bits()]);
        check(
            input,
            &[
                ("(int)x >> i", |i, x| (x[i] as i32 >> i) as u32),
                ("(int)x / (int)(y >> 9 | 1)", |i, x| (x[i] as i32 / (x[31 - i] >> 9 | 1) as i32) as u32),
                ("(int)x % 1000", |i, x| (x[i] as i32 % 1000) as u32),
                ("__umulhi(x, y)", |i, x| ((u64::from(x[i]) * u64::from(x[31 - i])) >> 32) as u32),
                ("min((int)x, (int)y)", |i, x| (x[i] as i32).min(x[31 - i] as i32) as u32),
                ("(signed char)(x >> 9)", |i, x| (x[i] >> 9) as i8 as u32),
                ("__byte_perm(x, y, 0x1740)", |i, x| {
                    let [x, y] = [x[i], x[31 - i]].map(u32::to_le_bytes);
                    u32::from_le_bytes([x[0], y[0], y[3], x[1]])
                }),
                ("__funnelshift_l(x, x, i)", |i, x| x[i].rotate_left(i as u32)),
                ("__popc(x) + 64 * __clz(x >> 7)", |i, x| {
                    x[i].count_ones() + 64 * (x[i] >> 7).leading_zeros()
                }),
                ("__ffs(x)", |i, x| x[i].trailing_zeros() + 1),
                ("(int)__uint_as_float(x)", |i, x| f32::from_bits(x[i]) as i32 as u32),
                ("__float2int_rd((int)x * 0x1p-20f)", |i, x| {
                    (x[i] as i32 as f32 / 1048576.0).floor() as i32 as u32
                }),
                ("__uint2float_rz(x | 1 << 31)", |i, x| (x[i] | 1 << 31) & !0xff),
                ("pow(2.0, (double)i) + 0.5", |i, _| 1 << i),
            ],
        );
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn atomics_do_not_race_with_each_other() {
    isolate(&ptx_mode(), || {
        let body = "if (i < 5) out[i] = 0;
            sync_block();
            atomicAdd(out, i), atomicMax(out + 1, i), atomicMin((int*)out + 2, -i), atomicAdd((float*)out + 3, 0.5f);
            for (unsigned seen = 0, old; (old = atomicCAS(out + 4, seen, seen + 2)) != seen;) seen = old;";
        let found = Probe::new(body, &[], 5).threads(64).run().unwrap();
        assert_eq!(found, [2016, 63, -63_i32 as u32, 32_f32.to_bits(), 128]);
    });
}
