//! Each point's contribution to a model's output.

mod division;
#[cfg(feature = "plot")]
mod plot;
mod table;

use std::ops::ControlFlow;

use division::{Division, Point};

use super::{Matrix, Model};
use crate::diagram::{Omission, Prepared};
use crate::seed::Seed;
use crate::task::{Task, largest};
use crate::{Diagrams, Error, ErrorKind, Result};

const EVALUATIONS: std::ops::RangeInclusive<usize> = 2..=1 << 16;
/// The points of one call to the model: enough to fill a GPU, or to keep the cores busy for a moment.
const GPU_ROUND_POINTS: usize = 1 << 20;
const CPU_ROUND_POINTS: usize = 1 << 13;

/// Divides a model's output for each diagram among the diagram's points.
///
/// The scores are Owen values, a form of Shapley's, over nested halves of the diagram. They come
/// from running the whole model on parts of the diagram, and add up to its output less that for the
/// empty diagram. Points that can stand in for each other share the credit.
///
/// ```
/// use ppe::model::Explainer;
///
/// let model = ppe::Model::load("tests/fixtures/model.v1.safetensors", ppe::Device::auto())?;
/// let diagrams = ppe::Diagrams::single([(0, 0.0, 0.3), (1, 0.1, 0.9)])?;
/// let explanations = Explainer::new().run(&model, &diagrams)?;
/// let one = &explanations.each()[0];
/// let sum: f64 = one.points.iter().map(|point| point.score).sum();
/// assert!((one.baseline + sum - one.value).abs() < 1e-9);
/// # Ok::<(), ppe::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Explainer {
    output: Option<String>,
    rows: Option<Vec<usize>>,
    evaluations: usize,
    seed: u64,
}

/// The explanations of some diagrams.
#[derive(Clone, Debug, PartialEq)]
pub struct Explanations<'a> {
    diagrams: &'a Diagrams,
    each: Vec<Explanation>,
    of_classes: bool,
}

/// How one diagram's points move one output of a model from `baseline` to `value`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Explanation {
    /// The diagram's row.
    pub row: usize,
    /// The class whose probability is explained, or the target.
    pub output: String,
    /// That output for the diagram.
    pub value: f64,
    /// That output for the diagram without its points, but with its covariates.
    pub baseline: f64,
    /// One for each of the diagram's points, in their order.
    pub points: Vec<Contribution>,
}

/// What one point does to an output.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Contribution {
    /// What it adds, as a probability or in the target's units; 0 if it is dropped.
    pub score: f64,
    /// Its place in the diagram from 1, shared on a tie: by score for a class, and by absolute score
    /// for a target. Absent if it is dropped.
    pub rank: Option<usize>,
    /// The number of points that were scored as one and divide that score evenly: its copies, and
    /// neighbours that the evaluations did not suffice to tell from it. 0 if it is dropped.
    pub shared: usize,
    /// Why the model does not see it, if so.
    pub dropped: Option<Omission>,
}

impl Default for Explainer {
    fn default() -> Self {
        Self::new()
    }
}

impl Explainer {
    /// The default of [`Self::evaluations`].
    pub const DEFAULT_EVALUATIONS: usize = 512;

    /// Explains every diagram's likeliest class or label, or its first target.
    pub fn new() -> Self {
        Self { output: None, rows: None, evaluations: Self::DEFAULT_EVALUATIONS, seed: 0 }
    }

    /// Explains this class or target in every diagram.
    pub fn output(self, name: impl Into<String>) -> Self {
        Self { output: Some(name.into()), ..self }
    }

    /// Explains only these diagrams, in this order.
    pub fn rows(self, rows: impl IntoIterator<Item = usize>) -> Self {
        Self { rows: Some(rows.into_iter().collect()), ..self }
    }

    /// The most parts of one diagram that the model is run on. With 8 for each point, every point
    /// gets a score of its own; with fewer, those that matter most do.
    pub fn evaluations(self, evaluations: usize) -> Self {
        Self { evaluations, ..self }
    }

    /// Decides which parts are drawn, where there are too many to try them all.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Explains `diagrams`, on the model's device.
    pub fn run<'a>(&self, model: &Model, diagrams: &'a Diagrams) -> Result<Explanations<'a>> {
        self.run_with_progress(model, diagrams, |_| ControlFlow::Continue(()))
    }

    /// As [`Self::run`]. `progress` gets the fraction done after each call to the model, and may cancel.
    ///
    /// ```
    /// use ppe::model::Explainer;
    /// use ppe::{Device, Diagrams, Model};
    ///
    /// let model = Model::load("tests/fixtures/model.v1.safetensors", Device::cpu())?;
    /// let diagrams = Diagrams::single([(0, 0.0, 0.3), (1, 0.4, 0.9)])?;
    /// let explainer = Explainer::new().output(&model.classes()[0]).rows([0]).evaluations(64).seed(1);
    /// let explanations = explainer.run_with_progress(&model, &diagrams, |share| {
    ///     println!("{:.0}% done", 100.0 * share);
    ///     std::ops::ControlFlow::Continue(())
    /// })?;
    /// assert_eq!(explanations.each()[0].output, model.classes()[0]);
    /// # Ok::<(), ppe::Error>(())
    /// ```
    pub fn run_with_progress<'a>(
        &self,
        model: &Model,
        diagrams: &'a Diagrams,
        mut progress: impl FnMut(f64) -> ControlFlow<()>,
    ) -> Result<Explanations<'a>> {
        if !EVALUATIONS.contains(&self.evaluations) {
            return Err(Error::input(format!(
                "cannot explain a diagram in {} evaluations",
                self.evaluations
            ))
            .help(format!("use from {} to {}", EVALUATIONS.start(), EVALUATIONS.end())));
        }
        let rows = self.rows.clone().unwrap_or_else(|| (0..diagrams.len()).collect());
        diagrams.check_rows(&rows)?;
        let column = self.output.as_deref().map(|name| column_of(model, name)).transpose()?;
        let job = Explaining { explainer: self, model, diagrams, members: model.prepare(diagrams)?, column };
        job.members[0].check([])?;

        let size = |&row: &usize| job.members[0].point_count(row);
        let work = |rows: &[usize]| rows.iter().map(|row| size(row) + 1).sum::<usize>() as f64;
        let room = if model.device().is_cuda() { GPU_ROUND_POINTS } else { CPU_ROUND_POINTS };
        let (mut each, mut done, total) = (Vec::new(), 0.0, work(&rows));
        while each.len() < rows.len() {
            let (left, mut taken) = (&rows[each.len()..], 0);
            let fits = |row: &&usize| {
                taken += Division::round_points(size(row), self.evaluations) + 1;
                taken <= room
            };
            let batch = &left[..left.iter().take_while(fits).count().max(1)];
            let share = work(batch) / total;
            each.extend(job.explain(batch, &mut |fraction| progress(done + share * fraction))?);
            done += share;
        }
        Ok(Explanations { diagrams, each, of_classes: job.of_classes() })
    }
}

impl Explanations<'_> {
    /// One for each diagram that was asked for.
    pub fn each(&self) -> &[Explanation] {
        &self.each
    }
}

fn column_of(model: &Model, name: &str) -> Result<usize> {
    let names = model.description.outputs();
    names.iter().position(|own| own == name).ok_or_else(|| {
        Error::input(format!("the model has no output {name:?}")).help(format!("use one of {names:?}"))
    })
}

struct Explaining<'a> {
    explainer: &'a Explainer,
    model: &'a Model,
    diagrams: &'a Diagrams,
    members: Vec<Prepared<'a>>,
    column: Option<usize>,
}

/// Parts of diagrams, packed for one call to the model.
#[derive(Default)]
struct Questions {
    /// The diagram that each is part of.
    rows: Vec<usize>,
    points: Vec<[f64; 2]>,
    channels: Vec<u16>,
    ends: Vec<usize>,
}

impl Questions {
    fn push(&mut self, row: usize, points: impl Iterator<Item = Point>) {
        points.for_each(|(channel, birth, death)| {
            self.points.push([birth, death]);
            self.channels.push(channel);
        });
        self.rows.push(row);
        self.ends.push(self.points.len());
    }
}

impl Explaining<'_> {
    /// Whether the outputs are probabilities, as those of several labels are too.
    fn of_classes(&self) -> bool {
        self.model.task() != Task::Regression
    }

    fn explain(
        &self,
        rows: &[usize],
        progress: &mut dyn FnMut(f64) -> ControlFlow<()>,
    ) -> Result<Vec<Explanation>> {
        let mut questions = Questions::default();
        for &row in rows {
            questions.push(row, std::iter::empty());
            let is_seen = |&point: &Point| self.members.iter().any(|member| member.sees(point));
            questions.push(row, self.diagrams.diagram(row).iter().filter(is_seen));
        }
        let ends = self.answers(questions)?;
        let start = |(place, &row)| self.start(row, ends.row(2 * place), ends.row(2 * place + 1));
        let mut started: Vec<_> = rows.iter().enumerate().map(start).collect();

        let (mut asked, most) = (0, rows.len() * self.explainer.evaluations);
        loop {
            let (mut questions, mut columns) = (Questions::default(), Vec::new());
            for (explanation, column, division) in &mut started {
                division.ask(|part| questions.push(explanation.row, part));
                columns.resize(questions.rows.len(), *column);
            }
            asked = if columns.is_empty() { most } else { asked + columns.len() };
            let answers = self.answers(questions)?;
            if progress(asked as f64 / most as f64).is_break() {
                return Err(Error::new(ErrorKind::Cancelled, "the explanation was cancelled"));
            }
            if columns.is_empty() {
                return Ok(started
                    .into_iter()
                    .map(|(explanation, _, division)| self.finish(explanation, &division))
                    .collect());
            }
            let mut outputs = answers.iter().zip(columns).map(|(outputs, column)| f64::from(outputs[column]));
            started.iter_mut().for_each(|(.., division)| division.answer(&mut outputs));
        }
    }

    fn answers(&self, Questions { rows, points, channels, mut ends }: Questions) -> Result<Matrix> {
        ends.insert(0, 0);
        let parts = self.diagrams.subset(&rows)?.with_points(points, channels, ends);
        Ok(self.model.predict(&parts)?.values().clone())
    }

    /// `none` and `all` are the model's outputs for none and all of the diagram's points.
    fn start(&self, row: usize, none: &[f32], all: &[f32]) -> (Explanation, usize, Division) {
        let diagram = self.diagrams.diagram(row);
        let mut dropped = self.members[0].omissions(row);
        for member in &self.members[1..] {
            dropped.iter_mut().zip(member.omissions(row)).for_each(|(by_all, own)| *by_all = by_all.and(own));
        }
        let column = self.column.unwrap_or_else(|| if self.of_classes() { largest(all) } else { 0 });
        let [baseline, value] = [none, all].map(|outputs| f64::from(outputs[column]));
        // Points that a cap cuts stay out of every part, or they would take the room of absent ones.
        let kept = diagram.iter().enumerate().filter(|&(place, _)| dropped[place].is_none()).collect();
        let seed = Seed(self.explainer.seed).named("explain");
        let division = Division::new(kept, [baseline, value], self.explainer.evaluations, seed);
        let points =
            dropped.into_iter().map(|dropped| Contribution { dropped, ..Contribution::default() }).collect();
        let output = self.model.description.outputs()[column].clone();
        (Explanation { row, output, value, baseline, points }, column, division)
    }

    fn finish(&self, mut explanation: Explanation, division: &Division) -> Explanation {
        let standing = |score: f64| if self.of_classes() { score } else { score.abs() };
        let mut standings: Vec<_> = division.shares().map(|(_, score, _)| standing(score)).collect();
        standings.sort_unstable_by(|a, b| b.total_cmp(a));
        for (place, score, shared) in division.shares() {
            let rank = Some(1 + standings.partition_point(|&other| other > standing(score)));
            explanation.points[place] = Contribution { score, rank, shared, dropped: None };
        }
        explanation
    }
}
