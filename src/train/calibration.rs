//! What a split's training answers settle before anything is trained: the head's aims and the blend's terms.

use std::borrow::Cow;

use super::leaks::copies;
use crate::Diagrams;
use crate::config::Settings;
use crate::model::{Blend, Matrix, Parts, Term};
use crate::task::{ClassWeights, Scale, Task, Truth, Weighting};

/// The weight of a class that training lacks, which is as good as impossible.
const ABSENT_CLASS: f64 = 1e-3;

pub(super) struct Calibration<'a> {
    /// The truth, but for wild targets.
    pub aim: Cow<'a, Truth>,
    pub weighting: Weighting<'a>,
    /// Each class's share of the training rows, or each target's mean and deviation.
    scales: Vec<Scale>,
    /// Without their weights.
    terms: Vec<Term>,
    is_balanced: bool,
    /// Whether each class's rows have a say in the blend. A class of one group is unknown to whatever
    /// left that group out, so its rows would count against any model. One class alone tells nothing.
    has_say: Vec<bool>,
    /// What is left out together: the data's groups, or else the copies of a diagram.
    pub groups: Option<Cow<'a, [u32]>>,
    /// Whether the data's groups leave no class a say.
    pub groups_are_classes: bool,
}

impl<'a> Calibration<'a> {
    pub fn new(data: &'a Diagrams, truth: &'a Truth, settings: &Settings, train: &[usize]) -> Self {
        let (aim, weighting) =
            (truth.tamed(train), Weighting::new(data, truth, settings.class_weights, train));
        let (scales, terms) = match aim.targets() {
            None => {
                let sizes = truth.class_sizes(train.iter().copied(), |row| weighting.of_sample(row));
                let share = |size: &f64| Scale { origin: size / train.len() as f64, unit: 1.0 };
                let weighted = truth.class_sizes(train.iter().copied(), |row| weighting.of(row));
                (sizes.iter().map(share).collect(), class_terms(&weighted, settings.smoothing))
            }
            Some(targets) => {
                let scales = Scale::fit(targets, train, data.weights());
                let term = |(column, &scale): (usize, &Scale)| match truth.task() {
                    Task::Multilabel => label_term(scale, train.len(), settings.smoothing),
                    _ => value_term(scale, targets.measured(column, train.iter().copied()).map(|own| own.1)),
                };
                let terms = scales.iter().enumerate().map(term).collect();
                (scales, terms)
            }
        };
        let are_classes = |own: &[u32]| {
            truth.task().has_classes() && !recurring_classes(Some(own), truth, train).contains(&true)
        };
        let groups = match data.groups() {
            Some(own) => Some(own.codes().into()),
            None => copies(data, settings.covariates_of(data), train)
                .filter(|own| !are_classes(own))
                .map(Cow::from),
        };
        let has_say = recurring_classes(groups.as_deref(), truth, train);
        let groups_are_classes = groups.as_deref().is_some_and(are_classes);
        let is_balanced = settings.class_weights == ClassWeights::Balanced;
        Self { aim, weighting, scales, terms, is_balanced, has_say, groups, groups_are_classes }
    }

    pub fn group(&self, row: usize) -> usize {
        self.groups.as_ref().map_or(row, |own| own[row] as usize)
    }

    /// How far the answers of `rows` lie from their mean: each class as 0 or 1, and each target in
    /// standard deviations.
    pub fn deviations(&self, rows: &[usize]) -> Matrix {
        let answer = |row: usize, column: usize| match self.aim.targets() {
            Some(targets) => targets.row(row)[column],
            None => f64::from(self.aim.class(row) == Some(column as u32)),
        };
        let of_row =
            |&row| self.scales.iter().enumerate().map(move |(column, own)| own.apply(answer(row, column)));
        Matrix::new(rows.iter().flat_map(of_row).collect(), self.scales.len())
    }

    /// The blend that best predicts `rows` from their `held_out` outputs.
    pub fn blend(&self, held_out: Parts, rows: &[usize]) -> Blend {
        let (task, terms) = (self.aim.task(), self.terms.clone());
        let Some(targets) = self.aim.targets() else {
            let answer = |&row: &usize| {
                let class = self.aim.codes()[row] as usize;
                (class, if self.has_say[class] { self.weighting.of(row) } else { 0.0 })
            };
            return Blend::of_classes(terms, held_out, &Vec::from_iter(rows.iter().map(answer)));
        };
        let weights = Vec::from_iter(rows.iter().map(|&row| self.weighting.of(row)));
        let answer = |place: usize, column: usize| targets.row(rows[place])[column];
        let mut blend = Blend::of_targets(task, terms, held_out, answer, &weights);
        // By Bayes' rule, this takes each label's share out of its log odds.
        for (term, prior) in blend.terms.iter_mut().zip(&self.terms).filter(|_| self.is_balanced) {
            term.base -= prior.base;
        }
        blend
    }
}

fn term(base: f64, blind: f64, unit: f64) -> Term {
    Term { base, blind, unit, weights: [0.0; 2], bounds: [None; 2] }
}

fn class_terms(sizes: &[f64], smoothing: f64) -> Vec<Term> {
    let total: f64 = sizes.iter().map(|size| size + ABSENT_CLASS).sum();
    let smoothed = |share: f64| (1.0 - smoothing) * share + smoothing / sizes.len() as f64;
    let shares = sizes.iter().map(|size| (size + ABSENT_CLASS) / total);
    shares.map(|share| term(share.ln(), smoothed(share).ln(), 1.0)).collect()
}

fn label_term(Scale { origin, unit }: Scale, rows: usize, smoothing: f64) -> Term {
    let both = class_terms(&[1.0 - origin, origin].map(|share| share * rows as f64), smoothing);
    term(both[1].base - both[0].base, both[1].blind - both[0].blind, unit)
}

fn value_term(Scale { origin, unit }: Scale, values: impl Iterator<Item = f64> + Clone) -> Term {
    // A target of one sign keeps it.
    let least = values.clone().reduce(f64::min).filter(|&least| least >= 0.0);
    let most = values.reduce(f64::max).filter(|&most| most <= 0.0);
    Term { bounds: [least, most].map(|end| Some(end? / 2.0)), ..term(origin, origin, unit) }
}

pub(super) fn group(data: &Diagrams, row: usize) -> usize {
    data.groups().map_or(row, |own| own.codes()[row] as usize)
}

fn recurring_classes(groups: Option<&[u32]>, truth: &Truth, train: &[usize]) -> Vec<bool> {
    let classes = truth.names().len();
    let (mut first_groups, mut recurs) = (vec![None; classes], vec![false; classes]);
    for &row in train {
        let (class, group) =
            (truth.class(row).unwrap_or(0) as usize, groups.map_or(row, |own| own[row] as usize));
        recurs[class] |= *first_groups[class].get_or_insert(group) != group;
    }
    if recurs.iter().filter(|&&own| own).count() < 2 { vec![false; classes] } else { recurs }
}
