//! A model's parts on one split: the rows that each member leaves out, the ridge head, and their blend.

use std::sync::Arc;

use rand::seq::SliceRandom;
use rayon::prelude::*;

use super::starting_model::StartingModel;
use super::{Outcome, Run, Split, Status, Strata, Trainer, mean};
use crate::config::Settings;
use crate::diagram::Channels;
use crate::model::{Blend, Examples, Matrix, Member, Parts, Ridge, Source, Term};
use crate::seed::Seed;
use crate::task::{Scale, Scaling, Truth};
use crate::{Device, Diagrams, Error, ErrorKind, Result};

/// A lone member leaves out one of this many parts.
const LONE_PARTS: usize = 6;

/// What the models of all seeds on one split share.
pub(crate) struct Ensemble<'a> {
    data: &'a Diagrams,
    truth: &'a Truth,
    pub settings: Settings,
    pub split: Arc<Split>,
    member_splits: Vec<Arc<Split>>,
    seed: Seed,
    /// The model whose channels and map the head takes.
    start: Option<&'a crate::Model>,
}

/// One part's outputs, as the blend takes them.
pub(crate) struct Outputs {
    /// The training rows that it has a held-out prediction for, in ascending order.
    rows: Vec<usize>,
    held_out: Matrix,
    validation: Matrix,
    test: Matrix,
}

/// What a model, or one part of it alone, comes to.
pub(crate) struct Combined {
    /// Absent if the members are simply averaged.
    pub blend: Option<Blend>,
    pub test: Matrix,
    pub validation: Option<f64>,
    /// The rows that a blend has that score on, and its predictions for them.
    pub judged: Option<(Vec<usize>, Matrix)>,
}

impl Trainer<'_> {
    /// Fits the head of each ensemble that has one, as many at a time as fit in memory, and holds on
    /// to what `keep` takes of it. Its observer hears of each round.
    pub(crate) fn fit_ridges<T: Send>(
        &mut self,
        ensembles: &[Ensemble],
        keep: fn(Ridge) -> T,
    ) -> Result<Vec<Option<(T, Outputs)>>> {
        let Some(first) = ensembles.iter().find(|own| own.settings.ridge) else {
            return Ok(ensembles.iter().map(|_| None).collect());
        };
        let host = Some(&self.devices[0]).filter(|own| !own.is_cuda()).cloned().unwrap_or_else(Device::cpu);
        let fitting = host.available_memory()? / 2 / Ridge::fitting_bytes(first.split.train().len());
        let mut heads = Vec::new();
        for round in ensembles.chunks(fitting.clamp(1, rayon::current_num_threads())) {
            let (ridge_heads, metric) = (Some((heads.len(), ensembles.len())), first.settings.metric);
            if (self.observer)(&Status { ridge_heads, metric, fraction: 1.0, ..Status::default() }).is_break()
            {
                return Err(Error::new(ErrorKind::Cancelled, "training was cancelled"));
            }
            // A search may choose a control, which has no head, for some folds only.
            let fit = |own: &Ensemble| match own.settings.ridge {
                true => own.fit_ridge().map(|(ridge, outputs)| Some((keep(ridge), outputs))),
                false => Ok(None),
            };
            heads.extend(round.par_iter().map(fit).collect::<Result<Vec<_>>>()?);
        }
        Ok(heads)
    }
}

impl<'a> Ensemble<'a> {
    pub fn new(
        data: &'a Diagrams,
        truth: &'a Truth,
        settings: Settings,
        split: Arc<Split>,
        seed: Seed,
    ) -> Self {
        let mut member_splits = vec![Arc::clone(&split); settings.members];
        if settings.calibrate && settings.members > 0 {
            let count = if settings.members == 1 { LONE_PARTS } else { settings.members };
            // The test rows' targets must have no say in the shares.
            let strata = Strata::among(truth, data.groups(), Some(split.train()));
            let parts = strata.deal(split.train().into(), count, seed.named("held out"));
            member_splits
                .iter_mut()
                .zip(parts)
                .for_each(|(own, part)| *own = Arc::new(split.leaving_out(part)));
        }
        Self { data, truth, settings, split, member_splits, seed, start: None }
    }

    pub(super) fn start_from(&mut self, start: &StartingModel<'a>) {
        if self.settings.calibrate {
            start.leave_out_unseen(&self.split, &mut self.member_splits);
        }
        self.start = Some(start.model);
    }

    /// The members of the model that `seed` stands for.
    pub fn runs(&self, seed: Seed) -> impl Iterator<Item = Run> {
        self.member_splits.iter().enumerate().map(move |(member, split)| {
            Run::new(self.settings.of_member(member), Arc::clone(split), seed.numbered(member).0)
        })
    }

    /// Names the targets that its training takes as wild.
    pub fn warnings(&self) -> Vec<String> {
        if self.settings.calibrate {
            self.truth.wild_warnings(self.data, self.split.train())
        } else {
            Vec::new()
        }
    }

    /// Present if its groups leave nothing to calibrate a classifier on.
    pub fn calibration_warning(&self) -> Option<&'static str> {
        let applies =
            self.settings.calibrate && self.data.groups().is_some() && self.truth.targets().is_none();
        (applies && !self.calibrating_classes().contains(&true)).then_some(
            "no two classes each lie in several groups, so the probabilities are not calibrated, and rows \
            that are held out cannot judge the model",
        )
    }

    fn group(&self, row: usize) -> usize {
        self.data.groups().map_or(row, |own| own.codes()[row] as usize)
    }

    /// Whether each class's rows have a say in the blend. A class of one group is unknown to whatever
    /// left that group out, so its rows would count against any model. One class alone tells nothing.
    fn calibrating_classes(&self) -> Vec<bool> {
        let classes = self.truth.names().len();
        let (mut first_groups, mut recurs) = (vec![None; classes], vec![false; classes]);
        for &row in self.split.train() {
            let (class, group) = (self.truth.class(row).unwrap_or(0) as usize, self.group(row));
            recurs[class] |= *first_groups[class].get_or_insert(group) != group;
        }
        if recurs.iter().filter(|&&own| own).count() < 2 { vec![false; classes] } else { recurs }
    }

    fn fit_ridge(&self) -> Result<(Ridge, Outputs)> {
        let Self { data, settings, split, .. } = self;
        let (truth, covariates) = (self.truth.tamed(split.train()), settings.covariates_of(data));
        let (channels, preparation) = match self.start {
            Some(model) => (model.channels().clone(), model.preparation(0).clone()),
            None => {
                let channels = Channels::of(data, settings.essential_points)?;
                settings.preparation(&channels, data, &split.mapped()).map(|map| (channels, map))?
            }
        };
        let (prepared, scaling) =
            (preparation.apply(&channels, data)?, Scaling::fit(covariates, &truth, split.train()));
        let places = Vec::from_iter(0..scaling.covariates.len());
        let source = Source { prepared: &prepared, covariates, places: &places };

        let mut rows = split.train().to_vec();
        rows.shuffle(&mut self.seed.named("landmarks").generator());
        // Where every group's answers are a surprise, they would only choose the largest penalty.
        let are_useless = self.calibration_warning().is_some();
        let groups: Vec<_> =
            rows.iter().map(|&row| if are_useless { row } else { self.group(row) }).collect();
        let answers = deviations(&truth, split.train(), &rows);
        let examples = Examples { source, rows: &rows, answers: &answers, weights: None, groups: &groups };
        let (ridge, held_out) = Ridge::fit(Member { preparation: preparation.clone(), scaling }, &examples)?;
        let [validation, test] =
            [split.validation(), split.test()].map(|rows| ridge.predict_all(source, rows).values);
        let (rows, held_out) = in_order(rows.into_iter().zip(held_out.values.iter()), answers.columns());
        Ok((ridge, Outputs { rows, held_out, validation, test }))
    }

    /// The model of one seed's `members` and the head, of which either may be left out. Absent if
    /// there are members, and divergence has left none.
    pub fn combine(&self, members: &[Outcome], head: Option<&Outputs>) -> Option<Combined> {
        let Self { truth, settings, split, .. } = self;
        if !settings.calibrate {
            let test = Matrix::mean(members.iter().filter_map(|member| member.test_predictions.as_ref()))?;
            let validation = mean(members.iter().filter_map(Outcome::validation_score));
            return Some(Combined { blend: None, test, validation, judged: None });
        }
        let network = if members.is_empty() { None } else { Some(self.network_outputs(members)?) };
        let (network, columns) = (network.as_ref(), truth.names().len());
        let rows = &network.or(head)?.rows;
        let of_head = head.map(|head| {
            let pairs = head.rows.iter().copied().zip(head.held_out.iter());
            in_order(pairs.filter(|(row, _)| rows.binary_search(row).is_ok()), columns).1
        });
        let held_out = Parts { network: network.map(|own| &own.held_out), head: of_head.as_ref() };
        let blend = self.fit_blend(held_out, rows);

        let on = |rows: fn(&Outputs) -> &Matrix| {
            blend.predict(Parts { network: network.map(rows), head: head.map(rows) })
        };
        let (rows, values) = match split.validation() {
            [] => (rows.clone(), blend.predict(held_out)),
            rows => (rows.into(), on(|own| &own.validation)),
        };
        // With a single group, nothing can be held out.
        let is_unseen = split.mapped().iter().any(|&row| self.group(row) != self.group(split.train()[0]));
        let can_judge = !split.validation().is_empty() || self.calibration_warning().is_none();
        let validation =
            settings.metric.score(truth, &rows, values.values()).filter(|_| is_unseen && can_judge);
        Some(Combined {
            test: on(|own| &own.test),
            validation,
            blend: Some(blend),
            judged: Some((rows, values)),
        })
    }

    fn network_outputs(&self, members: &[Outcome]) -> Option<Outputs> {
        let (of_classes, columns) = (self.truth.targets().is_none(), self.truth.names().len());
        let blendable = |predicted: &Matrix| {
            Matrix::new(
                predicted.values().iter().map(|&own| Blend::network_value(of_classes, own)).collect(),
                columns,
            )
        };
        let (mut held_out, mut validations, mut tests) = (Vec::new(), Vec::new(), Vec::new());
        for (member, split) in members.iter().zip(&self.member_splits) {
            let (Some([own, validation]), Some(test)) =
                (&member.unseen_predictions, &member.test_predictions)
            else {
                continue;
            };
            held_out.push((split.held_out(), blendable(own)));
            validations.push(blendable(validation));
            tests.push(blendable(test));
        }
        let (rows, held_out) =
            in_order(held_out.iter().flat_map(|(rows, own)| rows.iter().copied().zip(own.iter())), columns);
        Some(Outputs {
            rows,
            held_out,
            validation: Matrix::mean(validations.iter())?,
            test: Matrix::mean(tests.iter())?,
        })
    }

    fn fit_blend(&self, held_out: Parts, rows: &[usize]) -> Blend {
        let (train, truth) = (self.split.train(), self.truth.tamed(self.split.train()));
        let term = |base, blind, unit, bounds| Term { base, blind, unit, weights: [0.0; 2], bounds };
        match &*truth {
            Truth::Classes { names, codes } => {
                let weights = self.settings.class_weights.of(&truth, train);
                let answer = |&row: &usize| {
                    (codes[row] as usize, weights.get(codes[row] as usize).map_or(1.0, |&own| f64::from(own)))
                };
                // A class that training lacks is as good as impossible.
                let mut sizes = vec![1e-3; names.len()];
                train.iter().map(answer).for_each(|(class, weight)| sizes[class] += weight);
                let (total, smoothing) = (sizes.iter().sum::<f64>(), self.settings.smoothing);
                let smoothed = |share: f64| (1.0 - smoothing) * share + smoothing / names.len() as f64;
                let terms = sizes
                    .iter()
                    .map(|size| term((size / total).ln(), smoothed(size / total).ln(), 1.0, [None; 2]));
                let has_say = self.calibrating_classes();
                let heard =
                    |(class, weight): (usize, f64)| (class, if has_say[class] { weight } else { 0.0 });
                Blend::of_classes(
                    terms.collect(),
                    held_out,
                    &Vec::from_iter(rows.iter().map(answer).map(heard)),
                )
            }
            Truth::Values(targets) => {
                let of_target = |(column, Scale { origin, unit }): (usize, Scale)| {
                    let values = || train.iter().map(|&row| targets.row(row)[column]);
                    let (least, most) =
                        (values().fold(f64::MAX, f64::min), values().fold(f64::MIN, f64::max));
                    // A target of one sign keeps it.
                    let bounds = [(least >= 0.0).then_some(least / 2.0), (most <= 0.0).then_some(most / 2.0)];
                    term(origin, origin, unit, bounds)
                };
                let terms = Scale::fit(targets, train).into_iter().enumerate().map(of_target);
                Blend::of_values(terms.collect(), held_out, &deviations(&truth, train, rows))
            }
        }
    }
}

/// How far the answers of `rows` lie from their mean over `train`: each class as 0 or 1, and each
/// target in standard deviations.
fn deviations(truth: &Truth, train: &[usize], rows: &[usize]) -> Matrix {
    let mut values = Vec::new();
    match truth {
        Truth::Classes { codes, .. } => {
            let sizes = truth.class_sizes(train.iter().copied());
            let shares = Vec::from_iter(sizes.iter().map(|&size| size as f32 / train.len() as f32));
            for &row in rows {
                values
                    .extend((0..).zip(&shares).map(|(class, share)| f32::from(class == codes[row]) - share));
            }
        }
        Truth::Values(targets) => {
            let scales = Scale::fit(targets, train);
            for &row in rows {
                values.extend(scales.iter().zip(targets.row(row)).map(|(scale, &own)| scale.apply(own)));
            }
        }
    }
    Matrix::new(values, truth.names().len())
}

/// Rows and their values, in ascending order of the rows.
fn in_order<'a>(pairs: impl Iterator<Item = (usize, &'a [f32])>, columns: usize) -> (Vec<usize>, Matrix) {
    let mut pairs = Vec::from_iter(pairs);
    pairs.sort_unstable_by_key(|&(row, _)| row);
    let values = pairs.iter().flat_map(|&(_, own)| own).copied().collect();
    (pairs.into_iter().map(|(row, _)| row).collect(), Matrix::new(values, columns))
}
