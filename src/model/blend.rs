//! Mixes and calibrates the network and the ridge head, by two weights that held-out predictions choose.

use serde::{Deserialize, Serialize};

use super::Matrix;
use crate::task::{Task, logistic_loss, sigmoid};

/// A probability counts as at least this, so that its logarithm is finite.
const LEAST_PROBABILITY: f32 = 1e-30;
/// How far, as a standard deviation, each weight is expected to lie from its first guess. This
/// keeps them finite when every held-out row is right, and sensible when there are few.
const CLASS_SPREADS: [f64; 2] = [1.0, 5.0];
/// A label's log odds are the difference of two classes' scores, so the head counts twice in them.
const LABEL_SPREADS: [f64; 2] = [1.0, 2.0 * CLASS_SPREADS[1]];
const VALUE_SPREADS: [f64; 2] = [1.0, 1.0];
/// A guess at the head's weight among classes: a share of 1 is worth this many logits.
const HEAD_LOGITS: f64 = 5.0;

/// One for each class or target. Its score is `base + weights · [network - blind, unit × head]`.
///
/// `network` is the members' mean log probability, mean log odds or mean value. [`Task::predict`] turns
/// the scores into a prediction.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Term {
    /// The score when nothing is known.
    pub base: f64,
    /// What the network says then.
    pub blind: f64,
    pub unit: f64,
    pub weights: [f64; 2],
    /// The least and the greatest score.
    pub bounds: [Option<f64>; 2],
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Blend {
    pub of_classes: bool,
    pub terms: Vec<Term>,
}

/// What the network and the head give for the same rows.
#[derive(Clone, Copy)]
pub(crate) struct Parts<'a> {
    /// As [`Blend::network_value`] gives them.
    pub network: Option<&'a Matrix>,
    pub head: Option<&'a Matrix>,
}

/// A loss, its gradient, and its second derivatives.
type Quadratic = (f64, [f64; 2], [[f64; 2]; 2]);

/// One target of one held-out row.
struct Cell {
    inputs: [f64; 2],
    answer: f64,
    weight: f64,
}

impl Parts<'_> {
    fn inputs(self, term: &Term, row: usize, column: usize) -> [f64; 2] {
        let at = |matrix: Option<&Matrix>| matrix.map(|matrix| matrix.row(row)[column]);
        term.inputs(at(self.network), at(self.head))
    }

    /// The parts that are there weigh alike.
    fn first_guess(self, head_scale: f64) -> [f64; 2] {
        let [network, head] = [self.network, self.head].map(|own| f64::from(own.is_some()));
        [network, head_scale * head].map(|weight| weight / (network + head))
    }
}

impl Term {
    pub fn limits(&self) -> [f64; 2] {
        [self.bounds[0].unwrap_or(f32::MIN.into()), self.bounds[1].unwrap_or(f32::MAX.into())]
    }

    fn inputs(&self, network: Option<f32>, head: Option<f32>) -> [f64; 2] {
        [
            network.map_or(0.0, |own| f64::from(own) - self.blind),
            head.map_or(0.0, |own| self.unit * f64::from(own)),
        ]
    }

    fn fit_value(&mut self, cells: &[Cell], guess: [f64; 2]) {
        let loss = |weights: [f64; 2]| {
            let mut total = Quadratic::default();
            for &Cell { inputs, answer, weight } in cells {
                let inputs = inputs.map(|own| own / self.unit);
                let error = dot(weights, inputs) - (answer - self.base) / self.unit;
                total.0 += weight * error * error / 2.0;
                add(&mut total.1, weight * error, inputs);
                (0..2).for_each(|i| add(&mut total.2[i], weight * inputs[i], inputs));
            }
            total
        };
        self.weights = minimise(loss, guess, VALUE_SPREADS);
    }

    /// Also shifts the base, under a standard normal prior: a rare label's log odds are mostly below its share's.
    fn fit_label(&mut self, cells: &[Cell], guess: [f64; 2]) {
        let mut shift = 0.0_f64;
        // At the best shift for these weights.
        let mut loss = |weights: [f64; 2]| {
            let score = |cell: &Cell, shift: f64| self.base + shift + dot(weights, cell.inputs);
            let derivatives = |cell: &Cell, shift: f64| {
                let chance = sigmoid(score(cell, shift));
                [chance - cell.answer, chance * (1.0 - chance)].map(|own| cell.weight * own)
            };
            for _ in 0..50 {
                let mut sum = [shift, 1.0];
                cells.iter().for_each(|cell| add(&mut sum, 1.0, derivatives(cell, shift)));
                shift -= (sum[0] / sum[1]).clamp(-1.0, 1.0);
                if (sum[0] / sum[1]).abs() < 1e-4 {
                    break;
                }
            }
            let (mut total, mut mixed, mut own) =
                ((shift * shift / 2.0, [0.0; 2], [[0.0; 2]; 2]), [0.0; 2], 1.0);
            for cell in cells {
                let [slope, curvature] = derivatives(cell, shift);
                total.0 += cell.weight * logistic_loss(score(cell, shift), cell.answer);
                add(&mut total.1, slope, cell.inputs);
                (0..2).for_each(|i| add(&mut total.2[i], curvature * cell.inputs[i], cell.inputs));
                add(&mut mixed, curvature, cell.inputs);
                own += curvature;
            }
            (0..2).for_each(|i| add(&mut total.2[i], -mixed[i] / own, mixed));
            total
        };
        let weights = minimise(&mut loss, guess, LABEL_SPREADS);
        loss(weights);
        (self.weights, self.base) = (weights, self.base + shift);
    }
}

impl Blend {
    /// What is averaged over the members, of one value that a member predicts.
    pub fn network_value(task: Task, predicted: f32) -> f32 {
        match task {
            Task::Regression => predicted,
            Task::Multilabel => {
                (predicted.max(LEAST_PROBABILITY) / (1.0 - predicted).max(f32::EPSILON / 2.0)).ln()
            }
            _ => predicted.max(LEAST_PROBABILITY).ln(),
        }
    }

    /// All classes share the weights of least log loss. `held_out` comes from fits that saw neither its rows
    /// nor their groups, and `answers` has each row's class and weight.
    pub fn of_classes(mut terms: Vec<Term>, held_out: Parts, answers: &[(usize, f64)]) -> Self {
        let mut scores = Vec::new();
        let loss = |weights: [f64; 2]| {
            let mut total = Quadratic::default();
            for (row, &(class, weight)) in answers.iter().enumerate() {
                scores.clear();
                scores.extend(terms.iter().enumerate().map(|(column, term)| {
                    let inputs = held_out.inputs(term, row, column);
                    (term.base + dot(weights, inputs), inputs)
                }));
                let top = scores.iter().fold(f64::MIN, |top, own| top.max(own.0));
                let (right, of_right) = scores[class];
                let (mut sum, mut first, mut second) = (0.0, [0.0; 2], [[0.0; 2]; 2]);
                for &(score, inputs) in &scores {
                    let share = (score - top).exp();
                    sum += share;
                    add(&mut first, share, inputs);
                    (0..2).for_each(|i| add(&mut second[i], share * inputs[i], inputs));
                }
                let mean = first.map(|own| own / sum);
                total.0 += weight * (sum.ln() + top - right);
                add(&mut total.1, weight, [mean[0] - of_right[0], mean[1] - of_right[1]]);
                for i in 0..2 {
                    add(&mut total.2[i], weight / sum, second[i]);
                    add(&mut total.2[i], -weight * mean[i], mean);
                }
            }
            total
        };
        let weights = minimise(loss, held_out.first_guess(HEAD_LOGITS), CLASS_SPREADS);
        terms.iter_mut().for_each(|term| term.weights = weights);
        Self { of_classes: true, terms }
    }

    /// Each target has the weights of least squared error, and each label those of least log loss.
    /// `answer` gives that of a row and a column, which may be NaN, and `weights` has each row's.
    pub fn of_targets(
        task: Task,
        mut terms: Vec<Term>,
        held_out: Parts,
        answer: impl Fn(usize, usize) -> f64,
        weights: &[f64],
    ) -> Self {
        for (column, term) in terms.iter_mut().enumerate().filter(|(_, term)| term.unit > 0.0) {
            let cell = |(row, &weight)| Cell {
                inputs: held_out.inputs(term, row, column),
                answer: answer(row, column),
                weight,
            };
            let cells =
                Vec::from_iter(weights.iter().enumerate().map(cell).filter(|own| !own.answer.is_nan()));
            match task {
                Task::Multilabel => term.fit_label(&cells, held_out.first_guess(2.0 * HEAD_LOGITS)),
                _ => term.fit_value(&cells, held_out.first_guess(1.0)),
            }
        }
        Self { of_classes: false, terms }
    }

    /// The prediction for each row of `parts`.
    pub fn predict(&self, task: Task, parts: Parts) -> Matrix {
        let mut values = parts.network.or(parts.head).map_or_else(Vec::new, |own| own.values().into());
        for (row, own) in values.chunks_exact_mut(self.terms.len()).enumerate() {
            self.apply(task, parts.network.is_some(), parts.head.map(|head| head.row(row)), own);
        }
        Matrix::new(values, self.terms.len())
    }

    /// Replaces `values` with one diagram's prediction. They hold the network's, if there is one.
    pub fn apply(&self, task: Task, has_network: bool, head: Option<&[f32]>, values: &mut [f32]) {
        for (column, (term, value)) in self.terms.iter().zip(&mut *values).enumerate() {
            let inputs = term.inputs(has_network.then_some(*value), head.map(|head| head[column]));
            let [least, most] = term.limits();
            let score = term.base + dot(term.weights, inputs);
            *value = score.max(least).min(most) as f32;
        }
        task.predict(values);
    }
}

fn dot(a: [f64; 2], b: [f64; 2]) -> f64 {
    a[0] * b[0] + a[1] * b[1]
}

fn add(sum: &mut [f64; 2], factor: f64, term: [f64; 2]) {
    *sum = [sum[0] + factor * term[0], sum[1] + factor * term[1]];
}

/// The weights, neither negative, that minimise a convex `loss` under a normal prior around `guess`.
fn minimise(mut loss: impl FnMut([f64; 2]) -> Quadratic, guess: [f64; 2], spreads: [f64; 2]) -> [f64; 2] {
    let mut posterior = |weights: [f64; 2]| {
        let (mut value, mut slope, mut curvature) = loss(weights);
        for i in 0..2 {
            let (offset, precision) = (weights[i] - guess[i], spreads[i].powi(-2));
            value += precision * offset * offset / 2.0;
            slope[i] += precision * offset;
            curvature[i][i] += precision;
        }
        (value, slope, curvature)
    };
    // Newton's method, in which each step minimises the quadratic over the allowed quadrant.
    let (mut weights, mut here) = (guess, posterior(guess));
    for _ in 0..50 {
        let (value, slope, [[aa, ab], [_, bb]]) = here;
        let linear = [slope[0] - dot([aa, ab], weights), slope[1] - dot([ab, bb], weights)];
        let free = [ab * linear[1] - bb * linear[0], ab * linear[0] - aa * linear[1]]
            .map(|own| own / (aa * bb - ab * ab));
        let height = |[a, b]: [f64; 2]| dot(linear, [a, b]) + (aa * a * a + bb * b * b) / 2.0 + ab * a * b;
        let corners = [free, [-linear[0] / aa, 0.0], [0.0, -linear[1] / bb]].into_iter();
        let allowed = corners.filter(|own| own.iter().all(|&weight| weight >= 0.0));
        let goal = allowed.fold([0.0; 2], |best, own| if height(own) < height(best) { own } else { best });
        let step = |halvings| {
            let next = [0, 1].map(|i| weights[i] + (goal[i] - weights[i]) * 0.5_f64.powi(halvings));
            Some((next, posterior(next))).filter(|(_, there)| there.0 < value - 1e-9)
        };
        match (0..12).filter(|_| height(weights) - height(goal) > 1e-8).find_map(step) {
            Some(next) => (weights, here) = next,
            None => break,
        }
    }
    weights
}

#[cfg(test)]
mod tests {
    use rand::Rng;

    use super::*;
    use crate::seed::Seed;

    fn terms(count: usize) -> Vec<Term> {
        vec![Term { base: 0.0, blind: 0.0, unit: 1.0, weights: [0.0; 2], bounds: [None; 2] }; count]
    }

    /// Two random inputs for each of `columns`, and their sum under `weights`.
    fn inputs(columns: usize, weights: [f32; 2]) -> [Matrix; 3] {
        let mut random = Seed(2).generator();
        let [a, b] = [(); 2]
            .map(|()| Vec::from_iter((0..20_000 * columns).map(|_| random.random_range(-1.0..1.0_f32))));
        let sum = a.iter().zip(&b).map(|(a, b)| weights[0] * a + weights[1] * b).collect();
        [a, b, sum].map(|values| Matrix::new(values, columns))
    }

    #[test]
    fn the_weights_that_drew_the_classes_are_found_and_none_is_negative() {
        for (drawn, expected) in
            [([0.7, 3.0], [0.7, 3.0]), ([-0.1, 1.0], [0.0, 1.0]), ([-1.0, -1.0], [0.0, 0.0])]
        {
            let ([network, head, scores], mut random) = (inputs(3, drawn), Seed(4).generator());
            let draw = |scores: &[f32]| {
                let noisy: Vec<_> =
                    scores.iter().map(|score| score - (-random.random::<f32>().ln()).ln()).collect();
                (crate::task::largest(&noisy), 1.0)
            };
            let answers: Vec<_> = scores.iter().map(draw).collect();
            let held_out = Parts { network: Some(&network), head: Some(&head) };
            let found = Blend::of_classes(terms(3), held_out, &answers).terms[0].weights;
            assert!((0..2).all(|i| found[i] >= 0.0 && (found[i] - expected[i]).abs() < 0.08), "{found:?}");
        }
    }

    fn of_targets(task: Task, [network, head, _]: &[Matrix; 3], answers: &[f64]) -> Blend {
        let (held_out, columns) = (Parts { network: Some(network), head: Some(head) }, head.columns());
        let answer = |row, column| if row % 7 == column { f64::NAN } else { answers[row * columns + column] };
        Blend::of_targets(task, terms(columns), held_out, answer, &vec![1.0; head.rows()])
    }

    #[test]
    fn values_get_their_least_squares_weights() {
        let parts = inputs(2, [0.25, 0.5]);
        let answers = Vec::from_iter(parts[2].values().iter().map(|&own| f64::from(own)));
        let mut values = [1.0, -1.0];
        of_targets(Task::Regression, &parts, &answers).apply(
            Task::Regression,
            true,
            Some(&[2.0, 0.0]),
            &mut values,
        );
        approx::assert_abs_diff_eq!(&values[..], &[1.25, -0.25][..], epsilon = 1e-3);
    }

    #[test]
    fn the_weights_and_the_base_that_drew_a_label_are_found() {
        let (parts, mut random) = (inputs(1, [0.7, 3.0]), Seed(4).generator());
        let draw = |&score: &f32| f64::from(random.random_bool(sigmoid(f64::from(score) - 2.0)));
        let blend = of_targets(Task::Multilabel, &parts, &Vec::from_iter(parts[2].values().iter().map(draw)));
        let Term { base, weights: [a, b], .. } = blend.terms[0];
        approx::assert_abs_diff_eq!(&[base, a, b][..], &[-2.0, 0.7, 3.0][..], epsilon = 0.12);
    }
}
