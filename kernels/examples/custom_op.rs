//! An op of your own, with a parameter of its own: softmax pooling with a learned sharpness. It trains
//! between the library's ops, at two learning rates as one group, on the GPU if there is one.
//!
//! ```sh
//! cargo run --release --package ppe-kernels --example custom_op
//! ```

use ppe_kernels::ops::custom::{CudaBody, CustomOp, Signature, View, ViewMut};
use ppe_kernels::ops::{
    Batch, CrossEntropy, Embed, Linear, Param, Parameters, Point, Rows, Set, Step, Var, Weights,
};
use ppe_kernels::tape::Tape;
use ppe_kernels::{Device, Error, Result};

/// Each column's mean over a set's tokens, weighted by `softmax(sharpness x)`. A sharpness of 0 gives
/// the mean, and a large one the maximum. An empty set gives zeros.
pub struct SoftPool {
    pub x: Var,
    /// One row, with a value for each column of `x`.
    pub sharpness: Param,
}

/// The softmax of one column.
fn softmax(x: View, col: usize, sharpness: f32) -> impl Iterator<Item = (usize, f32)> {
    let scores = (0..x.rows).map(move |row| sharpness * x[[row, col]]);
    let top = scores.clone().fold(f32::MIN, f32::max);
    let total: f32 = scores.clone().map(|score| (score - top).exp()).sum();
    scores.map(move |score| (score - top).exp() / total).enumerate()
}

/// The same on a GPU. One block has one set, and each thread takes whole columns.
const SOFT_POOL: &str = r"
template <class Use> __device__ void softmax(View x, int col, float sharpness, Use use) {
    float top = -3.4e38f, total = 0;
    for (int row = 0; row < x.rows; row++) top = fmaxf(top, sharpness * x(row, col));
    for (int row = 0; row < x.rows; row++) total += expf(sharpness * x(row, col) - top);
    for (int row = 0; row < x.rows; row++) use(row, expf(sharpness * x(row, col) - top) / total);
}

__device__ void forward(const View* operands, ViewMut y) {
    const View x = operands[0], sharpness = operands[1];
    for (int col = threadIdx.x; col < x.cols; col += blockDim.x) {
        softmax(x, col, sharpness(0, col), [&](int row, float weight) { y(0, col) += weight * x(row, col); });
    }
}

__device__ void backward(const View* operands, View y, View dy, const ViewMut* gradients) {
    const View x = operands[0], sharpness = operands[1];
    for (int col = threadIdx.x; col < x.cols; col += blockDim.x) {
        softmax(x, col, sharpness(0, col), [&](int row, float weight) {
            const float share = weight * dy(0, col), excess = x(row, col) - y(0, col);
            gradients[0](row, col) = share * (1 + sharpness(0, col) * excess);
            gradients[1](0, col) += share * excess * x(row, col);
        });
    }
}";

impl CustomOp for SoftPool {
    fn signature(&self) -> Result<Signature> {
        let Self { x, sharpness } = *self;
        if (x.rows(), sharpness.rows(), sharpness.cols()) != (Rows::Tokens, 1, x.cols()) {
            return Err(Error::input("it takes tokens, and one sharpness for each of their columns"));
        }
        Ok(Signature { inputs: vec![x], params: vec![sharpness], rows: Rows::Sets, cols: x.cols() })
    }

    fn forward(&self, operands: &[View], mut y: ViewMut) {
        let (x, sharpness) = (operands[0], operands[1]);
        for col in 0..x.cols {
            for (row, weight) in softmax(x, col, sharpness[[0, col]]) {
                y[[0, col]] += weight * x[[row, col]];
            }
        }
    }

    fn backward(&self, operands: &[View], y: View, dy: View, gradients: &mut [ViewMut]) {
        let (x, sharpness) = (operands[0], operands[1]);
        for col in 0..x.cols {
            for (row, weight) in softmax(x, col, sharpness[[0, col]]) {
                let (share, excess) = (weight * dy[[0, col]], x[[row, col]] - y[[0, col]]);
                gradients[0][[row, col]] = share * (1.0 + sharpness[[0, col]] * excess);
                gradients[1][[0, col]] += share * excess * x[[row, col]];
            }
        }
    }

    fn cuda(&self) -> Option<CudaBody> {
        // SAFETY: every index is within its view, given the shapes that `signature` has checked.
        Some(unsafe { CudaBody::new(SOFT_POOL) })
    }
}

const WIDTH: usize = 32;
const RATES: [f32; 2] = [3e-3, 3e-2];

fn main() -> Result<()> {
    let mut parameters = Parameters::new();
    let embed = Embed::new(&mut parameters, WIDTH, 16, 1)?;
    let (sharpness, head) = (parameters.table(1, WIDTH)?, parameters.affine(32, WIDTH)?);

    let mut tape = Tape::training(&parameters);
    let x = tape.apply(embed)?;
    let pooled = tape.apply(SoftPool { x, sharpness })?;
    let logits = tape.apply(Linear::new(pooled, head).full_precision())?;
    let loss = tape.apply(CrossEntropy { logits, classes: 2 })?;
    tape.minimise(loss)?;

    let (weights, mut random) = (Weights::trainable(&Device::auto(), &parameters, RATES.len())?, Random(1));
    let mut initial = vec![0.0; parameters.len()];
    for &param in parameters.all().iter().filter(|&&param| param != sharpness) {
        let bound = if param == embed.frequencies() { 2.0 } else { 0.2 };
        initial[param.range()].fill_with(|| random.below(2.0 * bound) - bound);
    }
    (0..RATES.len()).try_for_each(|run| weights.write(run, &initial))?;

    let (mut program, mut batch, mut losses) = (tape.compile(&weights)?, Batch::new(), Vec::new());
    for number in 1..=100 {
        batch.clear();
        let sets: Vec<_> = (0..16).map(|index| diagram(index % 2, &mut random, batch.points_mut())).collect();
        for (run, rate) in RATES.into_iter().enumerate() {
            batch.push_run(run, Step { number, rate, ..Step::default() }, sets.iter().copied());
        }
        program.load(&batch)?;
        program.run()?;
        if number % 25 == 0 {
            losses = weights.take_progress()?.iter().filter_map(|run| run.mean_loss()).collect();
            println!("step {number}: losses {losses:.3?} at learning rates {RATES:?}");
        }
    }
    let sharpest = weights.read(1)?[sharpness.range()].iter().fold(0.0, |most, value| value.abs().max(most));
    println!("the sharpness started at 0, and has reached {sharpest:.2}");
    assert!(losses.iter().any(|&loss| loss < 0.1) && sharpest > 0.1, "the model has not learnt");
    Ok(())
}

/// Short-lived noise, and in class 1 one long-lived point among it.
fn diagram(label: u32, random: &mut Random, points: &mut Vec<Point>) -> Set {
    let start = points.len();
    for place in 0..5 + random.below(15.0) as usize {
        let birth = random.below(0.4);
        let death = birth + random.below(0.1) + if place == 0 && label == 1 { 0.5 } else { 0.0 };
        points.push(Point { birth, death, channel: 0 });
    }
    Set::of_points(start..points.len()).label(label)
}

/// A linear congruential generator, so that the example needs no other crate.
struct Random(u32);

impl Random {
    fn below(&mut self, bound: f32) -> f32 {
        self.0 = self.0.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (self.0 >> 8) as f32 / (1 << 24) as f32 * bound
    }
}
