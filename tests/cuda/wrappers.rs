//! Each wrapper of `kernels/cuda/ptx.cuh`, lane by lane, against values computed here. The same expectations
//! hold a real card and the emulator, so passing on both shows that they agree.
//!
//! The fragment layouts are given twice, as the PTX manual's formulas and as CuTe's layouts.

use half::bf16;
use rand::{Rng, SeedableRng, seq::SliceRandom};
use rand_pcg::Pcg64;

use crate::emulator::on_any_gpu;
use crate::probe::Probe;

const LANES: usize = 32;

/// Row and column of element `i` of a lane's fragment: "Matrix Fragments for mma.m16n8k16" in the PTX
/// manual. The accumulator, and the first factor of m16n8k8, are its first four elements.
fn first_factor(lane: usize, i: usize) -> (usize, usize) {
    (lane / 4 + 8 * (i / 2 % 2), 2 * (lane % 4) + i % 2 + 8 * (i / 4))
}

/// As above; the second factor of m16n8k8 is its first two elements.
fn second_factor(lane: usize, i: usize) -> (usize, usize) {
    (2 * (lane % 4) + i % 2 + 8 * (i / 2), lane / 4)
}

/// The block, row and column that ldmatrix gives to element `i` of a lane.
fn loaded(lane: usize, i: usize, transposed: bool) -> (usize, usize, usize) {
    let (row, column) = (lane / 4, 2 * (lane % 4) + i % 2);
    if transposed { (i / 2, column, row) } else { (i / 2, row, column) }
}

/// Evaluates a CuTe layout, given as (extent, stride) from the fastest mode to the slowest.
fn cute(modes: &[(usize, usize)], mut index: usize) -> usize {
    let mut offset = 0;
    for (extent, stride) in modes {
        offset += index % extent * stride;
        index /= extent;
    }
    offset
}

#[test]
fn the_manuals_layouts_are_cutes() {
    for (lane, i) in (0..LANES).flat_map(|lane| (0..8).map(move |i| (lane, i))) {
        let index = lane + LANES * i;
        // MMA_Traits<SM80_16x8x16_F32BF16BF16F32_TN>; the layouts of 16x8x8 lack only the last mode.
        let (m, k) = first_factor(lane, i);
        assert_eq!(cute(&[(4, 32), (8, 1), (2, 16), (2, 8), (2, 128)], index), m + 16 * k);
        if i < 4 {
            let (k, n) = second_factor(lane, i);
            assert_eq!(cute(&[(4, 16), (8, 1), (2, 8), (2, 64)], index), n + 8 * k);
        }
        // Copy_Traits<SM75_U32x4_LDSM_N> and <SM75_U16x8_LDSM_T>, in bits. Lane l supplies those from 128 l.
        let bit = |(block, row, column)| 128 * (8 * block + row) + 16 * column;
        let index = lane + LANES * 16 * i;
        assert_eq!(cute(&[(32, 32), (32, 1), (4, 1024)], index), bit(loaded(lane, i, false)));
        let transposed = [(4, 256), (8, 16), (16, 1), (2, 128), (4, 1024)];
        assert_eq!(cute(&transposed, index), bit(loaded(lane, i, true)));
    }
}

/// Elements `0..count` of every lane, lane after lane.
fn per_lane<T>(count: usize, element: impl Fn(usize, usize) -> T) -> Vec<T> {
    (0..LANES * count).map(|index| element(index / count, index % count)).collect()
}

fn words(halves: &[u16]) -> Vec<u32> {
    halves.chunks(2).map(|pair| u32::from(pair[0]) | u32::from(pair[1]) << 16).collect()
}

/// `call` multiplies `a` and `b`, whose inner dimension is `depth`, into `d`.
fn check_product(depth: usize, call: &str) {
    // Small integers, so that every order of summation gives the same bits.
    let mut rng = Pcg64::seed_from_u64(1);
    let [a, b, c] =
        [(); 3].map(|()| [[(); 16]; 16].map(|row| row.map(|()| rng.random_range(-99..=99) as f32)));
    let fragment = |matrix: [[f32; 16]; 16], count, layout: fn(usize, usize) -> (usize, usize)| {
        per_lane(count, |lane, i| matrix[layout(lane, i).0][layout(lane, i).1])
    };
    let pack =
        |values: Vec<f32>| words(&values.iter().map(|&x| bf16::from_f32(x).to_bits()).collect::<Vec<_>>());
    let input = [
        pack(fragment(a, 8, first_factor)),
        pack(fragment(b, 4, second_factor)),
        fragment(c, 4, first_factor).into_iter().map(f32::to_bits).collect(),
    ];
    let body = format!(
        "const unsigned *a = in + 4 * i, *b = in + 128 + 2 * i;
        float d[4];
        for (int j = 0; j < 4; j++) d[j] = __uint_as_float(in[192 + 4 * i + j]);
        {call};
        for (int j = 0; j < 4; j++) out[4 * i + j] = __float_as_uint(d[j]);"
    );
    let expected = per_lane(4, |lane, i| {
        let (m, n) = first_factor(lane, i);
        c[m][n] + (0..depth).map(|k| a[m][k] * b[k][n]).sum::<f32>()
    });
    let found = Probe::new(&body, &input.concat(), 4 * LANES).run().unwrap();
    assert_eq!(bytemuck::cast_slice::<_, f32>(&found), expected, "{call}");
}

#[test]
fn mma() {
    on_any_gpu(|| {
        check_product(16, "mma_k16(d, a[0], a[1], a[2], a[3], b[0], b[1])");
        check_product(8, "mma_k8(d, a[0], a[1], b[0])");
    });
}

#[test]
fn ldmatrix() {
    on_any_gpu(|| {
        let mut rows: Vec<u32> = (0..32).collect();
        rows.shuffle(&mut Pcg64::seed_from_u64(2));
        for (blocks, suffix) in [(2, ""), (2, "_trans"), (4, ""), (4, "_trans")] {
            let body = format!(
                "for (int j = i; j < 256; j += 32) ((bf16*)shared)[j] = j;
                sync_warp();
                unsigned d[{blocks}];
                ldmatrix_x{blocks}{suffix}(d, shared + 4 * in[i]);
                for (int j = 0; j < {blocks}; j++) out[{blocks} * i + j] = d[j];"
            );
            let expected = per_lane(2 * blocks, |lane, i| {
                let (block, row, column) = loaded(lane, i, !suffix.is_empty());
                8 * rows[8 * block + row] as u16 + column as u16
            });
            assert_eq!(Probe::new(&body, &rows, blocks * LANES).run().unwrap(), words(&expected), "{body}");
        }
    });
}

#[test]
fn shuffle_xor() {
    on_any_gpu(|| {
        let body = "for (int bits = 0; bits < 32; bits++) out[32 * i + bits] = shuffle_xor(i, bits);";
        let expected = per_lane(32, |lane, bits| (lane ^ bits) as u32);
        assert_eq!(Probe::new(body, &[], 32 * LANES).run().unwrap(), expected);
    });
}

#[test]
fn pack_bf16() {
    on_any_gpu(|| {
        let mut rng = Pcg64::seed_from_u64(3);
        let special = [0.0, -0.0, f32::INFINITY, f32::MIN, 1e-39, -1e-45, f32::NAN, f32::from_bits(!0)];
        let near_ties = [0x8000, 0x7fff, 0x8001, 0x1000].into_iter().cycle().take(2 * LANES - special.len());
        let near_ties = near_ties.map(|low| f32::from_bits(rng.random_range(0x3000..0x4800) << 16 | low));
        let values: Vec<f32> = near_ties.chain(special).collect();
        let round = |&x: &f32| if x.is_nan() { 0x7fff } else { bf16::from_f32(x).to_bits() };
        let body = "out[i] = pack_bf16(__uint_as_float(in[2 * i]), __uint_as_float(in[2 * i + 1]));";
        let found = Probe::new(body, bytemuck::cast_slice(&values), LANES).run().unwrap();
        assert_eq!(found, words(&values.iter().map(round).collect::<Vec<_>>()));
    });
}

#[test]
fn cp_async_and_load_constant() {
    on_any_gpu(|| {
        // Odd lanes copy nothing at first. Each lane reads what its mirror image copied.
        let body = "uint4 *tile = (uint4*)shared, *to = (uint4*)out;
            const uint4* from = (const uint4*)in;
            cp_async_16(tile + i, from + i, i % 2 == 0);
            cp_async_commit();
            cp_async_16(tile + 32 + i, from + i, true);
            cp_async_commit();
            cp_async_wait<1>();
            sync_warp();
            to[31 - i] = tile[31 - i];
            cp_async_wait<0>();
            sync_warp();
            to[63 - i] = tile[63 - i];
            prefetch_l2(from + i);
            to[uniform(64) + i] = load_constant(from + i);";
        let input = per_lane(4, |lane, i| (1 + 4 * lane + i) as u32);
        let masked = per_lane(4, |lane, i| if lane % 2 == 0 { input[4 * lane + i] } else { 0 });
        let found = Probe::new(body, &input, 3 * input.len()).run().unwrap();
        assert_eq!(found, [masked, input.clone(), input].concat());
    });
}

#[test]
fn add_rounded() {
    on_any_gpu(|| {
        let values = [0.5, 1.5, -2.5, 7.4, 3e9, -3e9, f32::NAN, f32::INFINITY];
        let body = "if (i < 8) out[i] = 5;
            sync_warp();
            if (i < 24) add_rounded((int*)out + i % 8, __uint_as_float(in[i % 8]));";
        let expected =
            values.map(|value| (value.round_ties_even() as i32).wrapping_mul(3).wrapping_add(5) as u32);
        assert_eq!(Probe::new(body, &values.map(f32::to_bits), 8).run().unwrap(), expected);
    });
}

#[test]
fn barriers_count_only_live_warps() {
    on_any_gpu(|| {
        let body = "const int block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
            if (i >= 96) return;
            shared[i] = 96 * block + i;
            sync_block();
            out[96 * block + 95 - i] = shared[95 - i];";
        let mut probe = Probe::new(body, &[], 24 * 96).threads(128);
        probe.launch.grid = [2, 3, 4];
        assert_eq!(probe.run().unwrap(), (0..24 * 96).collect::<Vec<_>>());
    });
}

#[test]
fn approximations() {
    on_any_gpu(|| {
        const INFINITY: f32 = f32::INFINITY;
        // Name, exact function, range, and two results that are exact: subnormals are flushed to zero.
        type Case = (&'static str, fn(f64) -> f64, (f32, f32), [(f32, f32); 2]);
        let cases: [Case; 7] = [
            ("exp2", f64::exp2, (-20.0, 20.0), [(-130.0, 0.0), (-INFINITY, 0.0)]),
            ("log2", f64::log2, (0.01, 100.0), [(1e-40, -INFINITY), (0.0, -INFINITY)]),
            ("reciprocal", f64::recip, (-50.0, 99.0), [(1e-38, INFINITY), (2e38, 0.0)]),
            ("rsqrt", |x| x.sqrt().recip(), (0.01, 100.0), [(1e-40, INFINITY), (INFINITY, 0.0)]),
            ("sqrt", f64::sqrt, (0.01, 100.0), [(1e-40, 0.0), (INFINITY, INFINITY)]),
            ("sin", f64::sin, (-3.1, 3.1), [(1e-40, 0.0), (0.0, 0.0)]),
            ("cos", f64::cos, (-3.1, 3.1), [(1e-40, 1.0), (0.0, 1.0)]),
        ];
        for (name, exact, (low, high), edges) in cases {
            let mut input: Vec<f32> = (0..30).map(|i| low + (high - low) * i as f32 / 29.0).collect();
            input.extend(edges.map(|(x, _)| x));
            let body = format!("out[i] = __float_as_uint(fast_{name}(__uint_as_float(in[i])));");
            let found = Probe::new(&body, bytemuck::cast_slice(&input), LANES).run().unwrap();
            let found: &[f32] = bytemuck::cast_slice(&found);
            for (&x, &y) in input.iter().zip(found).take(30) {
                let expected = exact(x.into());
                let scale = if ["log2", "sin", "cos"].contains(&name) {
                    expected.abs().max(1.0)
                } else {
                    expected.abs()
                };
                assert!((f64::from(y) - expected).abs() <= 1e-6 * scale, "{name}({x}) = {y}, not {expected}");
            }
            assert_eq!(found[30..], edges.map(|(_, y)| y), "{name}");
        }
    });
}

/// The emulator has its own body for these too.
#[test]
fn fmaxf_and_fminf_ignore_nan() {
    on_any_gpu(|| {
        let body = "const float a = __uint_as_float(in[i % 4]), b = __uint_as_float(in[(i + 1) % 4]);
            if (i < 8) out[i] = __float_as_uint(i < 4 ? fmaxf(a, b) : fminf(a, b));";
        let found = Probe::new(body, &[1.0, 3.0, f32::NAN, 2.0].map(f32::to_bits), 8).run().unwrap();
        assert_eq!(found, [3.0, 3.0, 2.0, 2.0, 1.0, 3.0, 2.0, 1.0].map(f32::to_bits));
    });
}
