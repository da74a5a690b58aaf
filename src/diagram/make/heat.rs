//! The heat kernel signature of a graph, without eigenvectors.
//!
//! The normalised Laplacian is similar, by a diagonal matrix, to I - P, where P averages over a
//! node's neighbours. So the signature is the diagonal of exp(t(P - I)). P's spectrum lies in
//! [-1, 1], where a Chebyshev series of about 9√t terms gives that function to full precision, and
//! each sparse product with P yields two terms. One set of products serves every time.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f64x8};
use rayon::prelude::*;

/// The series ends where all its later terms together weigh less than this.
const TAIL: f64 = 1e-16;
/// The nodes whose heat spreads in one pass over the graph, as vectors of eight.
const VECTORS: usize = 2;
const SOURCES: usize = 8 * VECTORS;
/// About this many visits to a neighbour make a thread's task worth its cost.
const TASK_VISITS: usize = 1 << 17;

/// A value for each source.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Lanes([[f64; 8]; VECTORS]);

/// The heat kernel at some diffusion times.
pub(super) struct HeatKernel {
    /// For each time, its Chebyshev coefficients.
    series: Vec<Vec<f64>>,
}

impl HeatKernel {
    pub fn new(times: &[f64]) -> Self {
        Self { series: times.iter().map(|&time| chebyshev_series(time)).collect() }
    }

    /// For each time t and node, the sum of exp(-t λ) ψ(node)² over the normalised Laplacian's
    /// eigenpairs. `edges` are distinct, and none is a loop.
    pub fn signatures(&self, nodes: usize, edges: &[[u32; 2]]) -> Vec<Vec<f64>> {
        let (walk, times) = (Walk::new(nodes, edges), self.series.len());
        let products = self.series.iter().map(Vec::len).max().unwrap_or(0) / 2;
        let blocks_per_task = TASK_VISITS / (products * walk.neighbours.len()).max(1);

        let mut by_node = vec![0.0; nodes * times];
        by_node
            .par_chunks_mut(SOURCES * times)
            .enumerate()
            .with_min_len(blocks_per_task.max(1))
            .for_each_init(
                || (vec![Lanes::default(); 2 * nodes], vec![Lanes::default(); 2 * products + 1]),
                |(scratch, moments), (block, heights)| {
                    let first = block * SOURCES;
                    dispatch!(Level::new(), simd => walk.moments(simd, first, scratch, moments));
                    for (source, heights) in heights.chunks_mut(times).enumerate() {
                        for (height, series) in heights.iter_mut().zip(&self.series) {
                            let terms = series.iter().zip(&*moments).rev();
                            let sum: f64 =
                                terms.map(|(weight, moment)| weight * moment.0.as_flattened()[source]).sum();
                            *height = sum / walk.degree(first + source);
                        }
                    }
                },
            );
        (0..times).map(|time| by_node.iter().skip(time).step_by(times).copied().collect()).collect()
    }
}

/// Spreads values over a graph for a time t: exp(t(P - I)) times the values.
pub(super) struct Diffusion {
    series: Vec<f64>,
}

impl Diffusion {
    pub fn new(time: f64) -> Self {
        Self { series: chebyshev_series(time) }
    }

    /// Each node's mean of `values` over the random walks that start there.
    pub fn spread(&self, values: impl IntoIterator<Item = f64>, edges: &[[u32; 2]]) -> Vec<f64> {
        let mut current: Vec<_> = values.into_iter().collect();
        let (walk, mut other) = (Walk::new(current.len(), edges), vec![0.0; current.len()]);
        let mut sums = other.clone();
        for (k, weight) in self.series.iter().enumerate() {
            let gain = if k == 0 { 1.0 } else { 2.0 };
            for (node, span) in walk.starts.windows(2).enumerate() {
                let around = walk.neighbours[span[0]..span[1]].iter().map(|&near| current[near as usize]);
                sums[node] += weight * current[node];
                other[node] = gain * around.sum::<f64>() / walk.degree(node) - other[node];
            }
            std::mem::swap(&mut current, &mut other);
        }
        sums
    }
}

/// The coefficients of exp(t(x - 1)) on [-1, 1]: Bessel's I_k(t), doubled for k > 0, over exp(t).
fn chebyshev_series(time: f64) -> Vec<f64> {
    // The ratios I_k / I_(k-1) follow a recurrence that is stable downwards, from any start that
    // is far enough past the terms that matter.
    let mut series = vec![1.0; 30 + (14.0 * time.sqrt()) as usize];
    let mut ratio = 0.0;
    for (k, slot) in series.iter_mut().enumerate().skip(1).rev() {
        ratio = time / (2.0 * k as f64 + time * ratio);
        *slot = ratio;
    }
    let mut term = 2.0;
    for slot in &mut series[1..] {
        term *= *slot;
        *slot = term;
    }
    // At x = 1 the function and every polynomial are 1.
    let total: f64 = series.iter().rev().sum();
    let mut tail = 0.0;
    while series
        .pop_if(|term| {
            tail += *term;
            tail < TAIL * total
        })
        .is_some()
    {}
    series.into_iter().map(|term| term / total).collect()
}

/// The random walk on a graph. An isolated node is its own neighbour, and so keeps its heat.
struct Walk {
    /// Node `i` has `neighbours[starts[i]..starts[i + 1]]`.
    starts: Vec<usize>,
    neighbours: Vec<u32>,
}

impl Walk {
    fn new(nodes: usize, edges: &[[u32; 2]]) -> Self {
        let mut degrees = vec![0; nodes];
        edges.as_flattened().iter().for_each(|&node| degrees[node as usize] += 1);
        let (mut starts, mut neighbours) =
            (Vec::with_capacity(nodes + 1), Vec::with_capacity(2 * edges.len()));
        for (node, degree) in (0..).zip(degrees) {
            starts.push(neighbours.len());
            neighbours.extend(std::iter::repeat_n(node, usize::max(degree, 1)));
        }
        let mut free = starts.clone();
        starts.push(neighbours.len());
        for (from, to) in edges.iter().flat_map(|&[a, b]| [(a as usize, b), (b as usize, a)]) {
            neighbours[free[from]] = to;
            free[from] += 1;
        }
        Self { starts, neighbours }
    }

    fn degree(&self, node: usize) -> f64 {
        (self.starts[node + 1] - self.starts[node]) as f64
    }

    /// Sets `moments[k]` to T_k(P)'s diagonal entries at the sources from `first` on, times their
    /// degrees. `scratch` has two places for each node.
    ///
    /// P is symmetric under the inner product that weighs nodes by degree. With x_k = T_k(P) e,
    /// moment 2k is therefore 2<x_k, x_k> less moment 0, and 2k - 1 is 2<x_k, x_(k-1)> less moment 1.
    #[inline(always)]
    fn moments<S: Simd>(&self, simd: S, first: usize, scratch: &mut [Lanes], moments: &mut [Lanes]) {
        scratch.fill(Lanes::default());
        moments.fill(Lanes::default());
        let nodes = scratch.len() / 2;
        let (mut current, mut other) = scratch.split_at_mut(nodes);
        for (source, node) in (first..nodes).take(SOURCES).enumerate() {
            current[node].0.as_flattened_mut()[source] = 1.0;
            moments[0].0.as_flattened_mut()[source] = self.degree(node);
        }
        let zeros = [f64x8::splat(simd, 0.0); VECTORS];
        for k in 1..=moments.len() / 2 {
            // x_1 = P x_0, and after it x_k = 2 P x_(k-1) - x_(k-2).
            let gain = if k == 1 { 1.0 } else { 2.0 };
            let (mut mixed, mut squares) = (zeros, zeros);
            for ((span, own), next) in self.starts.windows(2).zip(&*current).zip(&mut *other) {
                let mut sums = zeros;
                for &neighbour in &self.neighbours[span[0]..span[1]] {
                    for (sum, values) in sums.iter_mut().zip(&current[neighbour as usize].0) {
                        *sum += f64x8::load_array(simd, *values);
                    }
                }
                let degree = (span[1] - span[0]) as f64;
                for vector in 0..VECTORS {
                    let value = sums[vector] * (gain / degree) - f64x8::load_array(simd, next.0[vector]);
                    next.0[vector] = value.to_array();
                    mixed[vector] += value * degree * f64x8::load_array(simd, own.0[vector]);
                    squares[vector] += value * degree * value;
                }
            }
            for vector in 0..VECTORS {
                // Moment 1 is still zero when k is 1.
                let odd = mixed[vector] * gain - f64x8::load_array(simd, moments[1].0[vector]);
                let even = squares[vector] * 2.0 - f64x8::load_array(simd, moments[0].0[vector]);
                moments[2 * k - 1].0[vector] = odd.to_array();
                moments[2 * k].0[vector] = even.to_array();
            }
            std::mem::swap(&mut current, &mut other);
        }
    }
}
