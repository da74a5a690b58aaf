//! Ops that an outsider writes: their values, their gradients, their groups and their misuse.

#[expect(dead_code, reason = "only its op is used")]
#[path = "../../kernels/examples/custom_op.rs"]
mod example;

use example::SoftPool;
use ppe::ops::custom::{CudaBody, CustomOp, Signature, View, ViewMut};
use ppe::ops::{
    Batch, CrossEntropy, Extent, Linear, Param, Parameters, Precision, Rows, Set, Step, Var, Weights,
};
use ppe::tape::Tape;
use ppe::{Device, Result};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use crate::harness::device;

/// `(a * b) matrixᵀ + shift`, where `shift` has one row for each set. On a GPU, the products go
/// through shared memory.
struct Mix {
    a: Var,
    b: Var,
    shift: Var,
    matrix: Param,
}

const MIX: &str = r"
__device__ void forward(const View* in, ViewMut y) {
    float* product = (float*)shared_memory();
    for (int r = 0; r < y.rows; r++) {
        if (threadIdx.x < in[0].cols) product[threadIdx.x] = in[0](r, threadIdx.x) * in[1](r, threadIdx.x);
        __syncthreads();
        if (const int o = blockDim.x - 1 - threadIdx.x; o < y.cols) {
            y(r, o) = in[2](0, o);
            for (int c = 0; c < in[0].cols; c++) y(r, o) += product[c] * in[3](o, c);
        }
        __syncthreads();
    }
}

__device__ void backward(const View* in, View, View dy, const ViewMut* d) {
    const int c = threadIdx.x;
    for (int r = 0; r < dy.rows && c < in[0].cols; r++) {
        for (int o = 0; o < dy.cols; o++) {
            d[0](r, c) += dy(r, o) * in[3](o, c) * in[1](r, c);
            d[1](r, c) += dy(r, o) * in[3](o, c) * in[0](r, c);
            d[3](o, c) += dy(r, o) * in[0](r, c) * in[1](r, c);
            if (c == 0) d[2](0, o) += dy(r, o);
        }
    }
}";

impl CustomOp for Mix {
    fn signature(&self) -> Result<Signature> {
        let Self { a, b, shift, matrix } = *self;
        Ok(Signature {
            inputs: vec![a, b, shift],
            params: vec![matrix],
            rows: Rows::Tokens,
            cols: matrix.rows(),
        })
    }

    fn forward(&self, x: &[View], mut y: ViewMut) {
        for (r, o) in (0..y.rows).flat_map(|r| (0..x[2].cols).map(move |o| (r, o))) {
            y[[r, o]] =
                (0..x[0].cols).fold(x[2][[0, o]], |sum, c| sum + x[0][[r, c]] * x[1][[r, c]] * x[3][[o, c]]);
        }
    }

    fn backward(&self, x: &[View], _: View, dy: View, d: &mut [ViewMut]) {
        for (r, o) in (0..dy.rows).flat_map(|r| (0..dy.cols).map(move |o| (r, o))) {
            d[2][[0, o]] += dy[[r, o]];
            for c in 0..x[0].cols {
                d[0][[r, c]] += dy[[r, o]] * x[3][[o, c]] * x[1][[r, c]];
                d[1][[r, c]] += dy[[r, o]] * x[3][[o, c]] * x[0][[r, c]];
                d[3][[o, c]] += dy[[r, o]] * x[0][[r, c]] * x[1][[r, c]];
            }
        }
    }

    fn cuda(&self) -> Option<CudaBody> {
        // SAFETY: the tests give it matching shapes of at most 64 columns.
        Some(unsafe { CudaBody::new(MIX).block(64, 64 * 4) })
    }
}

/// Multiples of 1/32 within 1, which half precision holds exactly.
fn noise(len: usize, seed: usize) -> Vec<f32> {
    let mut random = Pcg64Mcg::seed_from_u64(seed as u64);
    (0..len).map(|_| random.random_range(-32..=32) as f32 / 32.0).collect()
}

const COLS: usize = 5;
const OUTPUTS: usize = 3;

/// `dy · SoftPool(Mix(x, x, shift))` for one run, and the pooled values. `all` is x, the shifts, the
/// matrix and the sharpness.
fn reference(lengths: &[usize], all: &[Vec<f64>], dy: &[f32]) -> (f64, Vec<f64>) {
    let (mut pooled, mut rows) = (Vec::new(), all[0].chunks(COLS));
    for (set, &length) in lengths.iter().enumerate() {
        let rows: Vec<_> = rows.by_ref().take(length).collect();
        for o in 0..OUTPUTS {
            let mix = |row: &&[f64]| {
                all[1][set * OUTPUTS + o]
                    + (0..COLS).map(|c| row[c].powi(2) * all[2][o * COLS + c]).sum::<f64>()
            };
            let weights = rows.iter().map(mix).map(|value| (all[3][o] * value).exp());
            let total: f64 = weights.clone().sum();
            pooled
                .push(weights.zip(rows.iter().map(mix)).map(|(weight, value)| weight / total * value).sum());
        }
    }
    (pooled.iter().zip(dy).map(|(y, &dy)| y * f64::from(dy)).sum(), pooled)
}

fn assert_near(what: &str, found: &[f32], wanted: &[f64], tolerance: f64) {
    assert_eq!(found.len(), wanted.len(), "{what}");
    for (at, (&found, wanted)) in found.iter().zip(wanted).enumerate() {
        assert!(
            (f64::from(found) - wanted).abs() <= tolerance * (1.0 + wanted.abs()),
            "{what}[{at}]: {found}, not {wanted}"
        );
    }
}

#[test]
fn values_and_gradients_match_finite_differences() -> Result<()> {
    // Empty sets, a set across tiles, more than a tile of sets, and a run that is left out.
    let runs = [(0, vec![3, 0, 70, 1]), (2, (0..67).map(|set| set % 3).collect()), (3, vec![0])];
    for precision in [Precision::Full, Precision::Half] {
        let mut parameters = Parameters::new();
        let (matrix, sharpness) = (parameters.table(OUTPUTS, COLS)?, parameters.table(1, OUTPUTS)?);
        let mut tape = Tape::training(&parameters);
        let (x, shift) =
            (tape.input(Rows::Tokens, COLS, precision)?, tape.input(Rows::Sets, OUTPUTS, Precision::Full)?);
        let mixed = tape.apply(Mix { a: x, b: x, shift, matrix })?;
        let y = tape.apply(SoftPool { x: mixed, sharpness })?;
        tape.output(y)?;
        let (dy, dx, d_shift) = (tape.backward_from(y)?, tape.gradient(x)?, tape.gradient(shift)?);

        let (weights, mut batch) = (Weights::trainable(&device(), &parameters, 4)?, Batch::new());
        let given = runs.each_ref().map(|(run, lengths)| {
            batch.push_run(*run, Step::default(), lengths.iter().copied().map(Set::of_rows));
            let sets = lengths.len() * OUTPUTS;
            let lens = [lengths.iter().sum::<usize>() * COLS, sets, OUTPUTS * COLS, OUTPUTS, sets];
            std::array::from_fn::<_, 5, _>(|part| noise(lens[part], 5 * run + part))
        });
        for ((run, _), own) in runs.iter().zip(&given) {
            let mut flat = vec![0.0; parameters.len()];
            flat[matrix.range()].copy_from_slice(&own[2]);
            flat[sharpness.range()].copy_from_slice(&own[3]);
            weights.write(*run, &flat)?;
        }
        let mut program = tape.compile(&weights)?;
        program.load(&batch)?;
        for (var, part) in [(x, 0), (shift, 1), (dy, 4)] {
            program.write(var, &given.iter().flat_map(|own| own[part].clone()).collect::<Vec<_>>())?;
        }
        // The second step must not add to what the first has left.
        (0..2).try_for_each(|_| program.run())?;

        let mut wanted: [Vec<f64>; 3] = Default::default();
        for ((run, lengths), own) in runs.iter().zip(&given) {
            let all: Vec<Vec<f64>> =
                own[..4].iter().map(|part| part.iter().map(|&v| v.into()).collect()).collect();
            let slopes = |part: usize| {
                let moved = |at: usize, by: f64| {
                    let mut all = all.clone();
                    all[part][at] += by;
                    reference(lengths, &all, &own[4]).0
                };
                (0..all[part].len()).map(|at| (moved(at, 1e-5) - moved(at, -1e-5)) / 2e-5).collect::<Vec<_>>()
            };
            let mut flat = vec![0.0; parameters.len()];
            flat[matrix.range()].copy_from_slice(&slopes(2));
            flat[sharpness.range()].copy_from_slice(&slopes(3));
            assert_near("the parameters' gradient", &program.gradient(*run)?, &flat, 1e-4);
            let own = [reference(lengths, &all, &own[4]).1, slopes(0), slopes(1)];
            wanted.iter_mut().zip(own).for_each(|(all, own)| all.extend(own));
        }
        let is_rounded = precision == Precision::Half && device().is_cuda();
        assert_near("y", &program.read(y)?, &wanted[0], 1e-5);
        assert_near("dx", &program.read(dx)?, &wanted[1], if is_rounded { 1e-2 } else { 1e-5 });
        assert_near("the shift's gradient", &program.read(d_shift)?, &wanted[2], 1e-5);
    }
    Ok(())
}

/// Trains these runs as one group, and returns the weights of the last.
fn train(runs: &[usize]) -> Result<Vec<f32>> {
    let mut parameters = Parameters::new();
    let (layer, sharpness) = (parameters.affine(32, 32)?, parameters.table(1, 32)?);
    let mut tape = Tape::training(&parameters);
    let (x, shift) =
        (tape.input(Rows::Tokens, 32, Precision::Full)?, tape.input(Rows::Sets, 32, Precision::Full)?);
    let a = tape.apply(Linear::new(x, layer))?;
    let mixed = tape.apply(Mix { a, b: x, shift, matrix: layer.weight })?;
    let logits = tape.apply(SoftPool { x: mixed, sharpness })?;
    let loss = tape.apply(CrossEntropy { logits, classes: 2 })?;
    tape.minimise(loss)?;

    let weights = Weights::trainable(&device(), &parameters, runs.len())?;
    let initial = |run| noise(parameters.len(), run);
    runs.iter().enumerate().try_for_each(|(place, &run)| weights.write(place, &initial(run)))?;
    let mut program = tape.compile(&weights)?;
    for number in 1..=3 {
        let (mut batch, mut tokens, mut shifts) = (Batch::new(), Vec::new(), Vec::new());
        for (place, &run) in runs.iter().enumerate() {
            let lengths = [2 + run, 0, 40 * number as usize];
            let sets = lengths.map(|rows| Set::of_rows(rows).label(rows as u32 % 2));
            batch.push_run(place, Step { number, rate: 0.01 * (1 + run) as f32, ..Step::default() }, sets);
            tokens.extend(noise(32 * lengths.iter().sum::<usize>(), run));
            shifts.extend(noise(32 * sets.len(), run));
        }
        program.load(&batch)?;
        program.write(x, &tokens)?;
        program.write(shift, &shifts)?;
        program.run()?;
    }
    let (before, after) = (initial(runs[runs.len() - 1]), weights.read(runs.len() - 1)?);
    let moved = |param: Param| before[param.range()] != after[param.range()];
    assert!(
        parameters.all().iter().all(|&param| moved(param)) && after.iter().all(|value| value.is_finite())
    );
    Ok(after)
}

#[test]
fn a_run_has_the_same_bits_in_a_group() -> Result<()> {
    assert_eq!(train(&[1])?, train(&[0, 2, 1])?);
    Ok(())
}

/// Does nothing on the CPU.
struct Blank(Signature, Option<CudaBody>);

impl CustomOp for Blank {
    fn signature(&self) -> Result<Signature> {
        Ok(self.0.clone())
    }

    fn forward(&self, _: &[View], _: ViewMut) {}

    fn backward(&self, _: &[View], _: View, _: View, _: &mut [ViewMut]) {}

    fn cuda(&self) -> Option<CudaBody> {
        self.1.clone()
    }
}

#[test]
fn wrong_operands_are_refused_by_name() -> Result<()> {
    let mut parameters = Parameters::new();
    let sharpness = parameters.table(1, 4)?;
    let mut tape = Tape::training(&parameters);
    let x = tape.input(Rows::Tokens, 3, Precision::Full)?;
    let (late, foreign) =
        (parameters.table(1, 3)?, Tape::training(&parameters).input(Rows::Sets, 7, Precision::Full)?);
    let sound = Signature { inputs: vec![x], params: vec![], rows: Rows::Sets, cols: 1 };
    for (signature, message) in [
        (Signature { inputs: vec![], ..sound.clone() }, "Blank: it has 0 inputs and parameters"),
        (Signature { inputs: vec![x; 17], ..sound.clone() }, "Blank: it has 17 inputs and parameters"),
        (Signature { cols: 0, ..sound.clone() }, "Blank: its output has 0 columns"),
        (Signature { cols: usize::MAX, ..sound.clone() }, "must have from 1 to 1048576"),
        (
            Signature { inputs: vec![foreign], ..sound.clone() },
            "Blank: it was given a tensor of another tape",
        ),
        (
            Signature { params: vec![sharpness, late], ..sound },
            "Blank: its parameter 1 is not one of the tape's",
        ),
    ] {
        let error = tape.apply(Blank(signature, None)).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
    let error = tape.apply(SoftPool { x, sharpness }).unwrap_err().to_string();
    assert!(error.starts_with("SoftPool: it takes tokens"), "{error}");
    Ok(())
}

fn blank_tape(body: Option<CudaBody>) -> Result<(Tape, Var)> {
    let mut parameters = Parameters::new();
    let params = vec![parameters.table(1, 1)?];
    let mut tape = Tape::inference(&parameters);
    let y = tape.apply(Blank(Signature { inputs: vec![], params, rows: Rows::Tokens, cols: 2 }, body))?;
    tape.output(y).map(|y| (tape, y))
}

fn run_blank(device: &Device, body: Option<CudaBody>) -> Result<Vec<f32>> {
    let (mut parameters, mut batch, (tape, y)) = (Parameters::new(), Batch::new(), blank_tape(body)?);
    parameters.table(1, 1)?;
    let mut program = tape.compile(&Weights::frozen(device, &parameters, 1)?)?;
    batch.push_run(0, Step::default(), [Set::of_rows(2)]);
    program.load(&batch)?;
    program.run()?;
    program.read(y)
}

#[test]
fn a_missing_or_unfit_cuda_body_is_refused_only_on_a_gpu() -> Result<()> {
    // SAFETY: the function touches nothing.
    let body = |threads, bytes| Some(unsafe { CudaBody::new(BLANK).block(threads, bytes) });
    const BLANK: &str = "__device__ void forward(const View*, ViewMut) {}";
    assert_eq!(run_blank(&device(), body(32, 0))?, [0.0; 4]);
    for (body, message) in [
        (None, "Blank: it has no CUDA body"),
        (body(48, 0), "Blank: its block has 48 threads"),
        (body(2048, 0), "Blank: its block has 2048 threads"),
        (body(32, 1 << 20), "Blank: its block has 1048576 bytes of shared memory"),
    ] {
        let error =
            blank_tape(body.clone())?.0.kernels(82, &Extent::of_draws(&[2], 1, 1)).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
        assert_eq!(run_blank(&Device::cpu(), body.clone())?, [0.0; 4]);
        assert_eq!(run_blank(&device(), body).is_err(), device().is_cuda());
    }
    if device().is_cuda() {
        // SAFETY: it does not compile.
        let body =
            unsafe { CudaBody::new("\n__device__ void forward(const View*, ViewMut y) { y(0, 0) = typo; }") };
        let error = run_blank(&device(), Some(body)).unwrap_err().to_string();
        assert!(
            error.contains("typo") && (error.contains("Blank(2)") || error.contains("Blank:2")),
            "{error}"
        );
    }
    Ok(())
}

#[test]
fn a_gpu_refuses_only_the_op_whose_two_bodies_differ() -> Result<()> {
    let body = |value| {
        // SAFETY: each thread writes within the view.
        Some(unsafe {
            CudaBody::new(format!(
                "__device__ void forward(const View*, ViewMut y) {{ if (threadIdx.x < y.rows) y(threadIdx.x, 0) = {value}; }}"
            ))
        })
    };
    match run_blank(&device(), body(1)) {
        Ok(values) => assert!(!device().is_cuda() && values == [0.0; 4]),
        Err(error) => assert!(error.to_string().contains("CUDA and CPU bodies may differ"), "{error}"),
    }
    assert_eq!(run_blank(&device(), body(0))?, [0.0; 4]);
    Ok(())
}
