//! A model's parts on one split: the rows that each member leaves out, the ridge head, and their blend.

use std::sync::Arc;

use rand::seq::SliceRandom;
use rayon::prelude::*;

use super::calibration::{Calibration, group};
use super::progress::cancelled;
use super::starting_model::StartingModel;
use super::{Outcome, Run, Split, Status, Strata, Trainer, host_memory, mean};
use crate::config::Settings;
use crate::diagram::Channels;
use crate::model::{Blend, Examples, HeldOutErrors, Matrix, Member, Parts, Ridge, Source};
use crate::seed::Seed;
use crate::task::{Scaling, Task, Truth};
use crate::{Diagrams, Result};

/// A lone member leaves out one of this many parts.
const LONE_PARTS: usize = 6;
/// Fewer held-out rows than this leave a blend near its first guess.
const FEW_JUDGES: usize = 20;

/// What the models of all seeds on one split share.
pub(crate) struct Ensemble<'a> {
    data: &'a Diagrams,
    truth: &'a Truth,
    pub settings: Settings,
    pub split: Arc<Split>,
    /// Absent if the members are simply averaged.
    calibration: Option<Calibration<'a>>,
    /// Whether the rows that give the validation score tell how new diagrams would fare.
    can_judge: bool,
    member_splits: Vec<Arc<Split>>,
    seed: Seed,
    /// The model whose map the head takes.
    start: Option<&'a crate::Model>,
}

/// One part's outputs, as the blend takes them.
pub(crate) struct Outputs {
    /// The training rows that it has a held-out prediction for, in ascending order.
    rows: Vec<usize>,
    held_out: Matrix,
    validation: Matrix,
    test: Matrix,
    /// Of a head's landmarks.
    pub novelties: Vec<f32>,
}

/// What a model, or one part of it alone, comes to.
#[derive(Clone)]
pub(crate) struct Combined {
    /// Absent if the members are simply averaged.
    pub blend: Option<Blend>,
    pub test: Matrix,
    pub validation: Option<f64>,
    /// The rows that a blend has that score on, and its predictions for them.
    pub judged: Option<(Vec<usize>, Matrix)>,
    /// Those of a blend's held-out predictions, if they can be trusted.
    pub errors: Option<HeldOutErrors>,
}

impl Trainer<'_> {
    /// Fits the head of each ensemble that has one, as many at a time as fit in memory, and holds on
    /// to what `keep` takes of it. Its observer hears of each round.
    pub(crate) fn fit_ridges<T: Send>(
        &mut self,
        ensembles: &[Ensemble],
        channels: &Channels,
        keep: fn(Ridge) -> T,
    ) -> Result<Vec<Option<(T, Outputs)>>> {
        let Some(first) = ensembles.iter().find(|own| own.settings.ridge) else {
            return Ok(ensembles.iter().map(|_| None).collect());
        };
        let fitting = host_memory(&self.devices[0])? / 2 / Ridge::fitting_bytes(first.split.train().len());
        let mut heads = Vec::new();
        for round in ensembles.chunks(fitting.clamp(1, rayon::current_num_threads())) {
            let (ridge_heads, metric) = (Some((heads.len(), ensembles.len())), first.settings.metric);
            if (self.observer)(&Status { ridge_heads, metric, fraction: 1.0, ..Status::default() }).is_break()
            {
                return Err(cancelled());
            }
            // A search may choose a control, which has no head, for some folds only.
            let fit = |own: &Ensemble| match own.calibration.as_ref().filter(|_| own.settings.ridge) {
                Some(calibration) => {
                    own.fit_ridge(calibration, channels).map(|(ridge, outputs)| Some((keep(ridge), outputs)))
                }
                None => Ok(None),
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
        let calibration = settings.calibrate.then(|| Calibration::new(data, truth, &settings, split.train()));
        if let Some(calibration) = calibration.as_ref().filter(|_| settings.members > 0) {
            let count = if settings.members == 1 { LONE_PARTS } else { settings.members };
            // The answers of test rows, and of rows of no weight, must have no say in the shares.
            let rows = Vec::from_iter(split.train().iter().copied().filter(|&row| data.counts(row)));
            let strata = Strata::among(truth, calibration.groups.as_deref(), Some(&rows));
            let parts = strata.deal(rows, count, seed.named("held out"));
            member_splits
                .iter_mut()
                .zip(parts)
                .for_each(|(own, part)| *own = Arc::new(split.leaving_out(part)));
        }
        // With a single group, nothing can be held out.
        let is_unseen = split.mapped().iter().any(|&row| group(data, row) != group(data, split.train()[0]));
        let is_known =
            !split.validation().is_empty() || calibration.as_ref().is_none_or(|own| !own.groups_are_classes);
        Self {
            data,
            truth,
            settings,
            split,
            calibration,
            can_judge: is_unseen && is_known,
            member_splits,
            seed,
            start: None,
        }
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

    /// Names the targets that its training takes as wild, and says if nothing can calibrate it.
    pub fn warnings(&self) -> Vec<String> {
        let Some(calibration) = &self.calibration else { return Vec::new() };
        let mut warnings = self.truth.wild_warnings(self.data, self.split.train());
        warnings.extend(calibration.groups_are_classes.then(|| {
            "no two classes each lie in several groups, so the probabilities are not calibrated, and rows \
            that are held out cannot judge the model"
                .into()
        }));
        warnings.extend(self.lone_targets().into_iter().filter(|_| self.can_judge).map(|column| {
            let (name, unit) = (&self.truth.names()[column], self.data.groups().map_or("diagram", |_| "group"));
            format!("{name:?} is measured in only one training {unit}, so its conformal intervals or sets rule nothing out")
        }));
        warnings
    }

    /// The targets that one group alone teaches. Leaving it out says nothing of them, since their mean is its own.
    fn lone_targets(&self) -> Vec<usize> {
        let Some((targets, calibration)) = self.truth.targets().zip(self.calibration.as_ref()) else {
            return Vec::new();
        };
        let is_lone = |&column: &usize| {
            let teaches = |&&row: &&usize| self.data.counts(row) && !targets.row(row)[column].is_nan();
            let mut groups = self.split.train().iter().filter(teaches).map(|&row| calibration.group(row));
            groups.next().is_none_or(|first| groups.all(|own| own == first))
        };
        (0..targets.names().len()).filter(is_lone).collect()
    }

    fn fit_ridge(&self, calibration: &Calibration, channels: &Channels) -> Result<(Ridge, Outputs)> {
        let Self { data, settings, split, .. } = self;
        let covariates = settings.covariates_of(data);
        let preparation = match self.start {
            Some(model) => model.preparation(0).clone(),
            None => settings.preparation(channels, data, &split.mapped())?,
        };
        let (prepared, scaling) = (
            preparation.apply(channels, data)?,
            Scaling::fit(None, &calibration.aim, split.train(), data.weights()),
        );
        let places = Vec::from_iter(0..covariates.map_or(0, |own| own.names().len()));
        let source = Source { prepared: &prepared, covariates, places: &places };

        let mut rows = split.train().to_vec();
        rows.shuffle(&mut self.seed.named("landmarks").generator());
        // Where every group's answers are a surprise, they would only choose the largest penalty.
        let groups: Vec<_> = rows
            .iter()
            .map(|&row| if calibration.groups_are_classes { row } else { calibration.group(row) })
            .collect();
        let answers = calibration.deviations(&rows);
        let weight = |&row: &usize| calibration.weighting.of_sample(row) as f32;
        let weights = data.weights().map(|_| Vec::from_iter(rows.iter().map(weight)));
        let examples =
            Examples { source, rows: &rows, answers: &answers, weights: weights.as_deref(), groups: &groups };
        let (ridge, own) = Ridge::fit(Member { preparation: preparation.clone(), scaling }, &examples)?;
        let [validation, test] =
            [split.validation(), split.test()].map(|rows| ridge.predict_all(source, rows).values);
        let (rows, held_out) = self.in_order(rows.into_iter().zip(own.values.iter()));
        Ok((ridge, Outputs { rows, held_out, validation, test, novelties: own.novelties }))
    }

    /// The model of one seed's `members` and the head, and its network alone if it has both. Absent if
    /// there are members, and divergence has left none.
    pub fn combine(
        &self,
        members: &[Outcome],
        head: Option<&Outputs>,
    ) -> Option<(Combined, Option<Combined>)> {
        if self.calibration.is_none() {
            let test = Matrix::mean(members.iter().filter_map(|member| member.test_predictions.as_ref()))?;
            let validation = mean(members.iter().filter_map(Outcome::validation_score));
            return Some((Combined { blend: None, test, validation, judged: None, errors: None }, None));
        }
        let network = if members.is_empty() { None } else { Some(self.network_outputs(members)?) };
        Some((self.blend(network.as_ref(), head)?, head.and_then(|_| self.blend(network.as_ref(), None))))
    }

    /// The head as a model by itself.
    pub fn head_alone(&self, head: Option<&Outputs>) -> Option<Combined> {
        self.blend(None, head)
    }

    fn blend(&self, network: Option<&Outputs>, head: Option<&Outputs>) -> Option<Combined> {
        let (rows, task) = (&network.or(head)?.rows, self.truth.task());
        // The members leave out all the training rows between them, unless there is one or one diverged.
        let fewer = head.filter(|head| head.rows != *rows).map(|head| {
            let pairs = head.rows.iter().copied().zip(head.held_out.iter());
            self.in_order(pairs.filter(|(row, _)| rows.binary_search(row).is_ok())).1
        });
        let of_head = fewer.as_ref().or(head.map(|own| &own.held_out));
        let held_out = Parts { network: network.map(|own| &own.held_out), head: of_head };
        let calibration = self.calibration.as_ref()?;
        let mut blend = calibration.blend(held_out, rows);
        // A starting model may have learnt nearly every row. The head then says how much there is to predict.
        let are_few = |head: &&Outputs| rows.len() < head.rows.len().min(FEW_JUDGES);
        if let Some(head) = head.filter(|_| self.start.is_some()).filter(are_few) {
            let alone = Parts { network: None, head: Some(&head.held_out) };
            let [guessed, fitted] =
                [&[][..], &head.rows[..]].map(|rows| calibration.blend(alone, rows).terms);
            for ((term, guessed), fitted) in blend.terms.iter_mut().zip(guessed).zip(fitted) {
                if fitted.weights[1] < guessed.weights[1] {
                    term.weights = term.weights.map(|own| own * fitted.weights[1] / guessed.weights[1]);
                }
            }
        }

        let on = |rows: fn(&Outputs) -> &Matrix| {
            blend.predict(task, Parts { network: network.map(rows), head: head.map(rows) })
        };
        let predicted = blend.predict(task, held_out);
        let by_class = self.settings.task == Task::Binary;
        let errors = self
            .can_judge
            .then(|| HeldOutErrors::new(self.truth, rows, &predicted, by_class, &self.lone_targets()));
        let (rows, values) = match self.split.validation() {
            [] => (rows.clone(), predicted),
            rows => (rows.into(), on(|own| &own.validation)),
        };
        let validation =
            self.settings.metric.score(self.truth, &rows, values.values()).filter(|_| self.can_judge);
        Some(Combined {
            test: on(|own| &own.test),
            validation,
            blend: Some(blend),
            judged: Some((rows, values)),
            errors,
        })
    }

    fn network_outputs(&self, members: &[Outcome]) -> Option<Outputs> {
        let (task, columns) = (self.truth.task(), self.truth.names().len());
        let blendable = |predicted: &Matrix| {
            Matrix::new(
                predicted.values().iter().map(|&own| Blend::network_value(task, own)).collect(),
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
            self.in_order(held_out.iter().flat_map(|(rows, own)| rows.iter().copied().zip(own.iter())));
        Some(Outputs {
            rows,
            held_out,
            validation: Matrix::mean(validations.iter())?,
            test: Matrix::mean(tests.iter())?,
            novelties: Vec::new(),
        })
    }

    /// Held-out rows and their values, in ascending order of the rows. Those of no weight are left out.
    fn in_order<'b>(&self, pairs: impl Iterator<Item = (usize, &'b [f32])>) -> (Vec<usize>, Matrix) {
        let mut pairs = Vec::from_iter(pairs.filter(|&(row, _)| self.data.counts(row)));
        pairs.sort_unstable_by_key(|&(row, _)| row);
        let values = pairs.iter().flat_map(|&(_, own)| own).copied().collect();
        (pairs.into_iter().map(|(row, _)| row).collect(), Matrix::new(values, self.truth.names().len()))
    }
}
