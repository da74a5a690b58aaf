//! A tiny f64 autograd, written for plainness. `reference.rs` checks it by finite differences.

use std::f64::consts::{FRAC_1_SQRT_2, TAU};
use std::ops::Range;

use half::bf16;

use super::matrix::{Matrix, dot, softmax};

/// What happens to the operands of products, and to tensors that a GPU stores in half precision.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arithmetic {
    Exact,
    /// Rounds to the bf16 numbers, stretched by this factor. Every stretch has the same precision,
    /// and makes other roundings.
    Bf16(f64),
}

impl Arithmetic {
    pub fn round(self, matrix: &Matrix) -> Matrix {
        let Self::Bf16(stretch) = self else { return matrix.clone() };
        let nearest = |value: f64| bf16::from_f64(value).to_f64();
        // What bf16 holds exactly, such as an input in half precision, has no error at any stretch.
        matrix.map(|value| if nearest(value) == value { value } else { nearest(value / stretch) * stretch })
    }
}

#[derive(Clone, Copy)]
pub struct Value(usize);

/// From the gradient of a result to those of its operands.
type Rule = Box<dyn FnOnce(&Matrix) -> Vec<(Value, Matrix)>>;

/// One head of one set. Masked tokens are in neither list.
pub struct Head {
    pub queries: Vec<usize>,
    pub keys: Vec<usize>,
    pub cols: Range<usize>,
    pub log_weights: Vec<f64>,
    /// `[queries, keys]`.
    pub dropout: Matrix,
}

pub struct Graph {
    arithmetic: Arithmetic,
    values: Vec<Matrix>,
    rules: Vec<Rule>,
    gradients: Vec<Matrix>,
}

impl Graph {
    pub fn new(arithmetic: Arithmetic) -> Self {
        Self { arithmetic, values: Vec::new(), rules: Vec::new(), gradients: Vec::new() }
    }

    pub fn value(&self, x: Value) -> &Matrix {
        &self.values[x.0]
    }

    pub fn gradient(&self, x: Value) -> &Matrix {
        &self.gradients[x.0]
    }

    pub fn backward(&mut self, y: Value, dy: Matrix) {
        self.gradients = self.values.iter().map(|value| Matrix::zeros(value.rows, value.cols)).collect();
        self.gradients[y.0] = dy;
        while let Some(rule) = self.rules.pop() {
            for (x, dx) in rule(&self.gradients[self.rules.len()]) {
                self.gradients[x.0] = self.gradients[x.0].zip(&dx, |a, b| a + b);
            }
        }
    }

    fn push(&mut self, y: Matrix, rule: impl FnOnce(&Matrix) -> Vec<(Value, Matrix)> + 'static) -> Value {
        self.values.push(y);
        self.rules.push(Box::new(rule));
        Value(self.values.len() - 1)
    }

    pub fn leaf(&mut self, value: Matrix) -> Value {
        self.push(value, |_| Vec::new())
    }

    /// `x` and its gradient, as stored in half precision.
    pub fn stored(&mut self, x: Value) -> Value {
        let arithmetic = self.arithmetic;
        self.push(arithmetic.round(self.value(x)), move |dy| vec![(x, arithmetic.round(dy))])
    }

    pub fn add(&mut self, a: Value, b: Value) -> Value {
        self.push(self.value(a).zip(self.value(b), |a, b| a + b), move |dy| {
            vec![(a, dy.clone()), (b, dy.clone())]
        })
    }

    pub fn scaled(&mut self, x: Value, factors: Matrix) -> Value {
        let y = self.value(x).zip(&factors, |x, factor| x * factor);
        self.push(y, move |dy| vec![(x, dy.zip(&factors, |dy, factor| dy * factor))])
    }

    pub fn select(&mut self, x: Value, rows: Vec<usize>, cols: Range<usize>) -> Value {
        let mut dx = self.value(x).map(|_| 0.0);
        self.push(self.value(x).select(&rows, cols.clone()), move |dy| {
            dx.place(&rows, cols, dy);
            vec![(x, dx)]
        })
    }

    /// `left x right`, which is never rounded.
    pub fn mixed(&mut self, left: Matrix, x: Value, right: Matrix) -> Value {
        self.push(left.times(self.value(x)).times(&right), move |dy| {
            vec![(x, left.transposed().times(dy).times(&right.transposed()))]
        })
    }

    /// The cosine and the sine of each frequency in turn, for each point. Other values are zeros.
    pub fn waves(&mut self, frequencies: Value, points: Vec<Option<[f64; 2]>>, cols: usize) -> Value {
        let mut df = self.value(frequencies).map(|_| 0.0);
        let mut y = Matrix::zeros(points.len(), cols);
        let points: Vec<_> = points.iter().enumerate().filter_map(|(row, x)| Some((row, (*x)?))).collect();
        for (&(row, x), j) in points.iter().flat_map(|point| (0..df.rows).map(move |j| (point, j))) {
            (y[(row, 2 * j + 1)], y[(row, 2 * j)]) =
                (TAU * dot(self.value(frequencies).row(j), &x)).sin_cos();
        }
        self.push(y.clone(), move |dy| {
            for (row, x) in points {
                for j in 0..df.rows {
                    let (cos, sin) = ((row, 2 * j), (row, 2 * j + 1));
                    let slope = TAU * (y[cos] * dy[sin] - y[sin] * dy[cos]);
                    df.row_mut(j).iter_mut().zip(x).for_each(|(df, x)| *df += slope * x);
                }
            }
            vec![(frequencies, df)]
        })
    }

    /// `x weightᵀ`.
    pub fn product(&mut self, x: Value, weight: Value) -> Value {
        let arithmetic = self.arithmetic;
        let [left, right] = [x, weight].map(|operand| arithmetic.round(self.value(operand)));
        self.push(left.times(&right.transposed()), move |dy| {
            let dy = arithmetic.round(dy);
            vec![(x, dy.times(&right)), (weight, dy.transposed().times(&left))]
        })
    }

    /// Adds a row to every row. Its gradient is the product of ones and `dy`.
    pub fn biased(&mut self, x: Value, bias: Value, frozen: Range<usize>) -> Value {
        let (arithmetic, input, shift) = (self.arithmetic, self.value(x), self.value(bias));
        let y = Matrix::from_fn(input.rows, input.cols, |row, col| input[(row, col)] + shift[(0, col)]);
        self.push(y, move |dy| {
            let mut sums = Matrix::from_fn(1, dy.rows, |_, _| 1.0).times(&arithmetic.round(dy));
            sums.values[frozen].fill(0.0);
            vec![(x, dy.clone()), (bias, sums)]
        })
    }

    pub fn norm(&mut self, x: Value, table: Value) -> Value {
        let (mut unit, gains) = (self.value(x).clone(), self.value(table).clone());
        let (rows, cols, width) = (unit.rows, unit.cols, unit.cols as f64);
        let mut deviations = Vec::new();
        for row in 0..rows {
            let row = unit.row_mut(row);
            let mean = row.iter().sum::<f64>() / width;
            let deviation = (row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / width + 1e-5).sqrt();
            row.iter_mut().for_each(|x| *x = (*x - mean) / deviation);
            deviations.push(deviation);
        }
        let y = Matrix::from_fn(rows, cols, |row, col| unit[(row, col)] * gains[(0, col)] + gains[(1, col)]);
        self.push(y, move |dy| {
            let mut dx = Matrix::from_fn(rows, cols, |row, col| dy[(row, col)] * gains[(0, col)]);
            let mut d_table = Matrix::zeros(2, cols);
            for row in 0..rows {
                let mean = dx.row(row).iter().sum::<f64>() / width;
                let along = dot(dx.row(row), unit.row(row)) / width;
                for col in 0..cols {
                    dx[(row, col)] = (dx[(row, col)] - mean - along * unit[(row, col)]) / deviations[row];
                    d_table[(0, col)] += dy[(row, col)] * unit[(row, col)];
                    d_table[(1, col)] += dy[(row, col)];
                }
            }
            vec![(x, dx), (table, d_table)]
        })
    }

    /// `factors * gelu(x)`. Its slope is stored in half precision.
    pub fn gelu(&mut self, x: Value, factors: &Matrix) -> Value {
        let cumulative = |x: f64| 0.5 * (1.0 + libm::erf(x * FRAC_1_SQRT_2));
        let density = |x: f64| (-0.5 * x * x).exp() / TAU.sqrt();
        let slope = self.value(x).zip(factors, |x, factor| factor * (cumulative(x) + x * density(x)));
        let slope = self.arithmetic.round(&slope);
        let y = self.value(x).zip(factors, |x, factor| factor * x * cumulative(x));
        self.push(y, move |dy| vec![(x, dy.zip(&slope, |dy, slope| dy * slope))])
    }

    /// Rows that are in no head are not read, and get zeros.
    pub fn attention(&mut self, qkv: [Value; 3], scale: f64, heads: Vec<Head>) -> Value {
        let arithmetic = self.arithmetic;
        let mut gradients = qkv.map(|x| self.value(x).map(|_| 0.0));
        let mut y = gradients[0].clone();
        let mut saved = Vec::new();
        for head in heads {
            let [q, k, v] = [(qkv[0], &head.queries), (qkv[1], &head.keys), (qkv[2], &head.keys)]
                .map(|(x, rows)| self.value(x).select(rows, head.cols.clone()));
            let mut p = q.times(&k.transposed());
            for row in 0..p.rows {
                let scores: Vec<f64> =
                    p.row(row).iter().zip(&head.log_weights).map(|(s, w)| scale * s + w).collect();
                p.row_mut(row).copy_from_slice(&softmax(&scores));
            }
            let kept = arithmetic.round(&p.zip(&head.dropout, |p, factor| p * factor));
            let result = arithmetic.round(&kept.times(&v));
            y.place(&head.queries, head.cols.clone(), &result);
            saved.push((head, [q, k, v, p, kept, result]));
        }
        self.push(y, move |dy| {
            for (Head { queries, keys, cols, dropout, .. }, [q, k, v, p, kept, result]) in saved {
                let dy = dy.select(&queries, cols.clone());
                let dp = dy.times(&v.transposed()).zip(&dropout, |dp, factor| dp * factor);
                let overlaps: Vec<f64> = (0..dy.rows).map(|row| dot(dy.row(row), result.row(row))).collect();
                let ds =
                    Matrix::from_fn(p.rows, p.cols, |i, j| scale * p[(i, j)] * (dp[(i, j)] - overlaps[i]));
                let ds = arithmetic.round(&ds);
                gradients[0].place(&queries, cols.clone(), &ds.times(&k));
                gradients[1].place(&keys, cols.clone(), &ds.transposed().times(&q));
                gradients[2].place(&keys, cols, &kept.transposed().times(&dy));
            }
            qkv.into_iter().zip(gradients).collect()
        })
    }

    /// Each row's cross-entropy against a distribution.
    pub fn cross_entropy(&mut self, logits: Value, wanted: Matrix) -> Value {
        let p: Vec<Vec<f64>> = (0..wanted.rows).map(|row| softmax(self.value(logits).row(row))).collect();
        let y = Matrix::from_fn(wanted.rows, 1, |row, _| {
            -wanted.row(row).iter().zip(&p[row]).map(|(wanted, p)| wanted * p.ln()).sum::<f64>()
        });
        self.push(y, move |dy| {
            let slope = |row: usize, col: usize| dy[(row, 0)] * (p[row][col] - wanted[(row, col)]);
            vec![(logits, Matrix::from_fn(wanted.rows, wanted.cols, slope))]
        })
    }

    /// Each row's mean squared difference from `targets`.
    /// The mean over columns of `loss`, which gives a value and its derivative. A target of NaN adds nothing.
    pub fn column_losses(
        &mut self,
        x: Value,
        targets: &Matrix,
        loss: impl Fn(f64, f64) -> [f64; 2],
    ) -> Value {
        let share = |own: f64, target: f64| if target.is_nan() { 0.0 } else { own / targets.cols as f64 };
        let [terms, slopes] =
            [0, 1].map(|part| self.value(x).zip(targets, |x, target| share(loss(x, target)[part], target)));
        let y = Matrix::from_fn(terms.rows, 1, |row, _| terms.row(row).iter().sum());
        self.push(y, move |dy| {
            let slope = |row, col| dy[(row, 0)] * slopes[(row, col)];
            vec![(x, Matrix::from_fn(slopes.rows, slopes.cols, slope))]
        })
    }
}
