//! Seeded random data for one run of a net.

use std::ops::Range;

use ppe::ops::{Point, Precision, Rows, Step};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;

use super::net::Role;
use super::{Arithmetic, Matrix, Net, Node};

/// Set lengths on both sides of every tile height, and one of several tiles.
pub const EDGE_LENGTHS: [usize; 13] = [17, 0, 1, 15, 65, 16, 63, 0, 64, 33, 261, 2, 0];

/// Everything that one run of a group works on. All values are exact in their device's precision.
#[derive(Clone)]
pub struct Run {
    pub index: usize,
    pub step: Step,
    /// Each set's token rows.
    pub sets: Vec<Range<usize>>,
    pub labels: Vec<u32>,
    pub set_weights: Vec<f32>,
    /// One for each token row. An embedding skips that of each set's first row, which is CLS.
    pub points: Vec<Point>,
    pub weights: Vec<f64>,
    /// By node.
    pub inputs: Vec<Option<Matrix>>,
    /// The gradient of the net's result.
    pub upstream: Matrix,
}

impl Run {
    pub fn height(&self, rows: Rows) -> usize {
        match rows {
            Rows::Tokens => self.sets.last().map_or(0, |set| set.end),
            Rows::Sets => self.sets.len(),
        }
    }

    pub fn input(&mut self, node: usize) -> &mut Matrix {
        self.inputs[node].as_mut().expect("the node is an input")
    }
}

impl Net {
    /// Run number `index`, with sets of these lengths. Where a set needs a first row, 0 becomes 1.
    pub fn draw(&self, index: usize, lengths: &[usize]) -> Run {
        let rng = &mut Pcg64::seed_from_u64((index + 100 * lengths.iter().sum::<usize>()) as u64);
        let needs_first =
            self.reads_points() || self.nodes.iter().any(|node| matches!(node, Node::FirstRows(_)));
        let mut end = 0;
        let sets = lengths.iter().map(|&length| {
            let start = end;
            end += length.max(needs_first.into());
            start..end
        });
        let classes = self.nodes.iter().find_map(|node| match node {
            Node::CrossEntropy { classes, .. } => Some(*classes as u32),
            _ => None,
        });
        let mut run = Run {
            index,
            step: Step {
                seed: rng.random(),
                number: rng.random_range(1..1000),
                dropout: [0.25, 0.1, 0.0, 0.5][index % 4],
                smoothing: [0.1, 0.0, 0.3][index % 3],
                ..Step::default()
            },
            sets: sets.collect(),
            labels: lengths.iter().map(|_| rng.random_range(0..classes.unwrap_or(1))).collect(),
            set_weights: lengths.iter().map(|_| rng.random_range(0.5..2.0)).collect(),
            points: Vec::new(),
            weights: self.draw_weights(rng),
            inputs: Vec::new(),
            upstream: Matrix::zeros(0, 0),
        };
        for _ in 0..end {
            let [birth, death] = [(); 2].map(|()| rng.random_range(-1.0..1.0));
            run.points.push(Point { birth, death, channel: rng.random_range(0..5) });
        }
        for (node, &(rows, cols)) in self.nodes.iter().zip(&self.shapes) {
            run.inputs.push(match *node {
                Node::Input { role: Role::KeyWeights, .. } => Some(Matrix::from_fn(end, 1, |_, _| {
                    [0.0, 0.25, 1.0, 1.0, 2.0, 7.0][rng.random_range(0..6)]
                })),
                Node::Input { precision, .. } => Some(uneven(rng, run.height(rows), cols, precision)),
                _ => None,
            });
        }
        let (rows, cols) = self.shapes[self.result()];
        run.upstream = uneven(rng, run.height(rows), cols, self.precision(self.result()));
        run
    }

    /// Runs 0, 1 and 3 of a group of four: the edge lengths, a few short sets, and a single row.
    pub fn draw_group(&self) -> Vec<Run> {
        vec![self.draw(0, &EDGE_LENGTHS), self.draw(1, &[5, 32, 0, 31, 3]), self.draw(3, &[1])]
    }

    fn draw_weights(&self, rng: &mut Pcg64) -> Vec<f64> {
        let mut weights = vec![0.0; self.parameters.len()];
        for named in &self.named {
            for (i, weight) in weights[named.param.range()].iter_mut().enumerate() {
                let middle = if i < named.param.cols() { named.middle } else { 0.0 };
                *weight = f64::from((middle + named.reach * rng.random_range(-1.0..1.0)) as f32);
            }
        }
        weights
    }

    /// How a GPU stores a node's result.
    pub fn precision(&self, node: usize) -> Precision {
        match &self.nodes[node] {
            Node::Input { precision, .. } => *precision,
            Node::Linear { options, .. } if !options.full_precision && options.residual.is_none() => {
                Precision::Half
            }
            Node::Attention { .. } | Node::Gelu { full_precision: false, .. } => Precision::Half,
            Node::Add(a, _) => self.precision(*a),
            Node::Dropout { x, .. } | Node::DropPath { after: x, .. } => self.precision(*x),
            _ => Precision::Full,
        }
    }
}

/// Each row has a mean and a spread of its own, so that one row's statistics do not fit another.
fn uneven(rng: &mut Pcg64, rows: usize, cols: usize, precision: Precision) -> Matrix {
    let mut matrix = Matrix::zeros(rows, cols);
    for row in 0..rows {
        let (mean, reach) = (rng.random_range(-0.5..0.5), rng.random_range(1.0..2.5));
        matrix.row_mut(row).fill_with(|| f64::from(mean + reach * rng.random_range(-1.0..1.0_f32)));
    }
    if precision == Precision::Half { Arithmetic::Bf16(1.0).round(&matrix) } else { matrix }
}
