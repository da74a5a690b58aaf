//! What follows from a training's settings: their checks, each member's own, and the schedule.

use std::f64::consts::PI;

use super::{GroupSettings, Settings};
use crate::diagram::{Channels, Coordinates, Preparation, Variables};
use crate::model::check_range;
use crate::task::{ClassWeights, Metric, Task};
use crate::{Diagrams, Error, Result, flag, message};

impl Settings {
    /// Refuses values that cannot be trained with.
    pub fn check(&self) -> Result<()> {
        self.architecture.check()?;
        let Self { task, metric, .. } = *self;
        if !metric.suits(task) {
            let suited: Vec<_> = Metric::all_for(task).iter().map(Metric::to_string).collect();
            return Err(Error::input(format!("the metric {metric} cannot score the task {task}"))
                .help(format!("use one of {}", suited.join(", "))));
        }
        if task == Task::Regression && self.class_weights != ClassWeights::None {
            return Err(
                Error::input("a regression has no classes to weigh").help("leave out the class weights")
            );
        }
        if task == Task::Multilabel && self.class_weights != ClassWeights::None && !self.calibrate {
            return Err(Error::input("several labels are balanced by their calibration, which is off")
                .help(message!("turn {} on, or leave out the class weights", flag("calibrate"))));
        }
        if self.frequency_rate > 0.0 && self.architecture.ignores("frequencies") {
            return Err(Error::input(format!(
                "the encoder {} has no frequencies to learn",
                self.architecture.encoder
            ))
            .help("leave out the frequency rate, or use the encoder fourier"));
        }
        if self.members == 0 && !self.ridge {
            return Err(Error::input(
                "a model without members and without a ridge head has nothing to predict with",
            )
            .help(message!("set {} to 1 or more, or leave the head on", flag("members"))));
        }
        if self.ridge && !self.calibrate {
            return Err(Error::input("the ridge head cannot be blended without held-out predictions")
                .help(message!("leave out {} or {}", flag("calibrate"), flag("ridge"))));
        }
        self.check_ranges()?;
        check_range("warmup", self.warmup, 0.0..=self.epochs as f64)
    }

    /// The settings of a model's member number `member`, counting from 0. The first has these. The
    /// next two lie one ratio finer and one coarser, and so on round. The finer ones take
    /// [`Coordinates::Blend`] in place of [`Coordinates::Power`], and the odd ones any
    /// [`Self::member_dropout`].
    #[must_use]
    pub fn of_member(&self, member: usize) -> Self {
        let factor = self.member_ratio.powi([0, 1, -1][member % 3]);
        let blends = factor > 1.0 && self.coordinates == Coordinates::Power;
        Self {
            frequency_scale: self.frequency_scale * factor,
            dropout: self.member_dropout.filter(|_| member % 2 == 1).unwrap_or(self.dropout),
            coordinates: if blends { Coordinates::Blend } else { self.coordinates },
            ..*self
        }
    }

    /// The learning rate of step `step`, counting from 0, when an epoch has `steps_per_epoch`: a
    /// linear rise over the warm-up, then half a cosine down to zero.
    pub fn rate_at(&self, step: usize, steps_per_epoch: usize) -> f64 {
        let [warmup, end] = [self.warmup, self.epochs as f64].map(|epochs| epochs * steps_per_epoch as f64);
        let step = step as f64;
        if step < warmup {
            return self.rate * ((step + 1.0) / warmup).min(1.0);
        }
        self.rate * (1.0 + (PI * ((step - warmup) / (end - warmup)).min(1.0)).cos()) / 2.0
    }

    /// The covariates that a run with these settings reads.
    pub(crate) fn covariates_of<'a>(&self, data: &'a Diagrams) -> Option<&'a Variables> {
        self.of_group().covariates_of(data)
    }

    /// The coordinate maps and the cap, fitted on `rows`.
    pub(crate) fn preparation(
        &self,
        channels: &Channels,
        data: &Diagrams,
        rows: &[usize],
    ) -> Result<Preparation> {
        Preparation::fit_capped(self.coordinates, self.max_points, channels, data, rows)
    }
}

impl GroupSettings {
    pub fn covariates_of<'a>(&self, data: &'a Diagrams) -> Option<&'a Variables> {
        data.covariates().filter(|_| self.covariates)
    }
}
