//! The answers that a data set holds.

use super::{Scale, Task};
use crate::diagram::Variables;
use crate::{Diagrams, Error, Result, flag, message};

/// The name of the target that numeric labels make.
const LABEL_TARGET: &str = "label";
/// Predictions are f32, so they cannot resolve a spread far below this share of a target's size.
const LEAST_RELATIVE_SPREAD: f64 = 1e-5;

/// The right answer for each diagram.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq)]
pub enum Truth {
    /// A class.
    Classes {
        /// The classes that can be predicted.
        names: Vec<String>,
        /// Each diagram's index into `names`.
        codes: Vec<u32>,
    },
    /// One value for each target, or NaN.
    Values(Variables),
    /// 0, 1 or NaN for each of several labels.
    Labels(Variables),
}

impl Truth {
    /// What `task` learns from `data`: its labels, or for other tasks its targets if it has any
    /// and otherwise its labels as numbers. Refuses answers from which nothing can be learnt.
    pub fn of(data: &Diagrams, task: Task) -> Result<Self> {
        if data.is_empty() {
            return Err(Error::input("the data has no diagrams").help("train on at least two diagrams"));
        }
        let rows = Vec::from_iter(0..data.len());
        if !task.has_classes() {
            let targets = Self::values_of(data)?;
            let (scales, truth) = (Scale::fit(&targets, &rows, None), Self::of_targets(targets, task, data)?);
            truth.check_measured(data, &rows)?;
            for (name, Scale { origin, unit }) in truth.names().iter().zip(scales) {
                if unit == 0.0 {
                    return Err(Error::input(format!("the target {name:?} is {origin} for every diagram"))
                        .help("train on targets that vary"));
                }
                if unit < LEAST_RELATIVE_SPREAD * origin.abs() {
                    let fault = format!(
                        "the target {name:?} is {origin:e} ± {unit:.1e}, but predictions have seven digits"
                    );
                    return Err(Error::input(fault).help("subtract its mean"));
                }
            }
            return Ok(truth);
        }
        let labels = data.labels().ok_or_else(no_labels)?;
        let (names, codes) = (labels.names(), labels.codes());
        if codes.iter().all(|&code| code == codes[0]) {
            return Err(Error::input(format!("every diagram has the class {:?}", names[codes[0] as usize]))
                .help("train on diagrams of at least two classes"));
        }
        if task == Task::Binary && names.len() != 2 {
            return Err(Error::input(format!("the task is binary, but there are {} classes", names.len()))
                .help(message!(
                    "use {}, with {} to score each class against the rest",
                    Task::Classes.flag(),
                    flag("metric").with("roc_auc")
                )));
        }
        let truth = Self::Classes { names: names.into(), codes: codes.into() };
        truth.check_measured(data, &rows).map(|()| truth)
    }

    /// `targets` are those of `data`.
    pub(crate) fn of_targets(targets: Variables, task: Task, data: &Diagrams) -> Result<Self> {
        if task != Task::Multilabel {
            return Ok(Self::Values(targets));
        }
        let Some(place) = first_amount(&targets) else { return Ok(Self::Labels(targets)) };
        let (names, value) = (targets.names(), targets.values()[place]);
        let (id, name) = (data.id(place / names.len()), &names[place % names.len()]);
        Err(Error::input(format!("diagram {id}: the label {name:?} is {value}")).help(message!(
            "give 0, 1, or nothing where it was not measured; for amounts, use {}",
            Task::Regression.flag()
        )))
    }

    /// Says so if nothing could be learnt from `rows`, at all or of one target.
    fn unmeasured(&self, data: &Diagrams, rows: &[usize]) -> Option<String> {
        let counted = rows.iter().copied().filter(|&row| data.counts(row));
        let Some(first) = counted.clone().next() else {
            return Some("every training diagram has a sample weight of zero".into());
        };
        if let Some(class) = self.class(first)
            && data.weights().is_some()
            && counted.clone().all(|row| self.class(row) == Some(class))
        {
            let name = &self.names()[class as usize];
            return Some(format!(
                "every training diagram with a sample weight above 0 has the class {name:?}"
            ));
        }
        let targets = self.targets()?;
        let is_empty = |&column: &usize| targets.measured(column, counted.clone()).next().is_none();
        let name = &targets.names()[(0..targets.names().len()).find(is_empty)?];
        let weighted = data.weights().map_or("", |_| " with a weight above 0");
        Some(format!("the target {name:?} is missing for every training diagram{weighted}"))
    }

    pub(crate) fn check_measured(&self, data: &Diagrams, rows: &[usize]) -> Result<()> {
        let help = match self {
            Self::Classes { .. } => "give training diagrams of two classes a `sample_weight` above 0",
            _ => {
                "each target needs training diagrams that have its value and a weight above 0; \
                leave out a column that has too few, or divide the diagrams otherwise"
            }
        };
        self.unmeasured(data, rows).map_or(Ok(()), |fault| Err(Error::input(fault).help(help)))
    }

    /// The kind of its answers. Two classes are [`Task::Classes`] too.
    pub(crate) fn task(&self) -> Task {
        match self {
            Self::Classes { .. } => Task::Classes,
            Self::Values(_) => Task::Regression,
            Self::Labels(_) => Task::Multilabel,
        }
    }

    /// The targets of `data`, or else its labels as numbers.
    pub(crate) fn values_of(data: &Diagrams) -> Result<Variables> {
        if let Some(targets) = data.targets() {
            return Ok(targets.clone());
        }
        let number = |(row, label): (usize, &str)| {
            label.trim().parse().ok().filter(|number: &f64| number.is_finite()).ok_or_else(|| {
                Error::input(format!("diagram {}: the label {label:?} is not a finite number", data.id(row)))
                    .help(message!(
                        "a regression needs a number for each diagram; for classes, use {}",
                        Task::Classes.flag()
                    ))
            })
        };
        let values = data.labels().ok_or_else(no_labels)?.iter().enumerate().map(number);
        Variables::new([LABEL_TARGET], values.collect::<Result<_>>()?)
    }

    /// The classes or the targets: one for each column of a prediction.
    pub fn names(&self) -> &[String] {
        match self {
            Self::Classes { names, .. } => names,
            Self::Values(targets) | Self::Labels(targets) => targets.names(),
        }
    }

    /// The number of diagrams.
    pub fn rows(&self) -> usize {
        match self {
            Self::Classes { codes, .. } => codes.len(),
            Self::Values(targets) | Self::Labels(targets) => targets.rows(),
        }
    }

    /// The class of the diagram in `row`, as an index into [`Self::names`]. Absent if it has targets.
    pub fn class(&self, row: usize) -> Option<u32> {
        self.codes().get(row).copied()
    }

    /// Each diagram's class. Empty if it has targets.
    pub(crate) fn codes(&self) -> &[u32] {
        if let Self::Classes { codes, .. } = self { codes } else { &[] }
    }

    /// The targets of a regression, or the several labels.
    pub fn targets(&self) -> Option<&Variables> {
        match self {
            Self::Classes { .. } => None,
            Self::Values(targets) | Self::Labels(targets) => Some(targets),
        }
    }

    /// The total `weight` of each class's `rows`. Empty if it has targets.
    pub(crate) fn class_sizes(
        &self,
        rows: impl Iterator<Item = usize>,
        weight: impl Fn(usize) -> f64,
    ) -> Vec<f64> {
        let Self::Classes { names, codes } = self else { return Vec::new() };
        let mut sizes = vec![0.0; names.len()];
        rows.for_each(|row| sizes[codes[row] as usize] += weight(row));
        sizes
    }

    /// The equally good predictions that ignore the diagram: the targets' means over `known` rows,
    /// or each of the commonest classes. Those are counted on all rows, since taking out a small
    /// fold tips the others towards the classes that it lacks.
    pub(crate) fn blind_guesses(&self, known: &[usize]) -> Vec<Vec<f32>> {
        if let Some(targets) = self.targets() {
            return vec![Scale::fit(targets, known, None).iter().map(|scale| scale.origin as f32).collect()];
        }
        let sizes = self.class_sizes(0..self.rows(), |_| 1.0);
        let (classes, most) = (0..sizes.len(), sizes.iter().copied().fold(0.0, f64::max));
        let certain = |class: usize| classes.clone().map(|own| f32::from(own == class)).collect();
        classes.clone().filter(|&class| sizes[class] == most).map(certain).collect()
    }
}

/// The place of the first value that is not 0, 1 or a gap.
pub(super) fn first_amount(targets: &Variables) -> Option<usize> {
    targets.values().iter().position(|&value| value != 0.0 && value != 1.0 && !value.is_nan())
}

fn no_labels() -> Error {
    Error::input("the data has no labels")
        .help(message!("read the diagrams with {}, put the files in one folder for each class, or add a `label` column or a `labels` array; a regression needs `targets`", flag("labels").with("FILE")))
}
