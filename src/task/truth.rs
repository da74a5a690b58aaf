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
    /// One value for each target.
    Values(Variables),
}

impl Truth {
    /// What `task` learns from `data`: its labels, or for a regression its targets if it has any
    /// and otherwise its labels as numbers. Refuses answers from which nothing can be learnt.
    pub fn of(data: &Diagrams, task: Task) -> Result<Self> {
        if data.is_empty() {
            return Err(Error::input("the data has no diagrams").help("train on at least two diagrams"));
        }
        if task == Task::Regression {
            let targets = Self::values_of(data)?;
            let scales = Scale::fit(&targets, &Vec::from_iter(0..targets.rows()));
            for (name, Scale { origin, unit }) in targets.names().iter().zip(scales) {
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
            return Ok(Self::Values(targets));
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
        Ok(Self::Classes { names: names.into(), codes: codes.into() })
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
            Self::Values(targets) => targets.names(),
        }
    }

    /// The number of diagrams.
    pub fn rows(&self) -> usize {
        match self {
            Self::Classes { codes, .. } => codes.len(),
            Self::Values(targets) => targets.rows(),
        }
    }

    /// The class of the diagram in `row`, as an index into [`Self::names`]. Absent in a regression.
    pub fn class(&self, row: usize) -> Option<u32> {
        self.codes().get(row).copied()
    }

    /// Each diagram's class. Empty in a regression.
    pub(crate) fn codes(&self) -> &[u32] {
        if let Self::Classes { codes, .. } = self { codes } else { &[] }
    }

    /// The targets of a regression.
    pub fn targets(&self) -> Option<&Variables> {
        match self {
            Self::Classes { .. } => None,
            Self::Values(targets) => Some(targets),
        }
    }

    /// How many of `rows` each class has. Empty in a regression.
    pub(crate) fn class_sizes(&self, rows: impl Iterator<Item = usize>) -> Vec<usize> {
        let Self::Classes { names, codes } = self else { return Vec::new() };
        let mut sizes = vec![0; names.len()];
        rows.for_each(|row| sizes[codes[row] as usize] += 1);
        sizes
    }

    /// The equally good predictions that ignore the diagram: the targets' means over `known` rows,
    /// or each of the commonest classes. Those are counted on all rows, since taking out a small
    /// fold tips the others towards the classes that it lacks.
    pub(crate) fn blind_guesses(&self, known: &[usize]) -> Vec<Vec<f32>> {
        if let Self::Values(targets) = self {
            return vec![Scale::fit(targets, known).iter().map(|scale| scale.origin as f32).collect()];
        }
        let sizes = self.class_sizes(0..self.rows());
        let (classes, most) = (0..sizes.len(), sizes.iter().max());
        let certain = |class: usize| classes.clone().map(|own| f32::from(own == class)).collect();
        classes.clone().filter(|&class| Some(&sizes[class]) == most).map(certain).collect()
    }
}

fn no_labels() -> Error {
    Error::input("the data has no labels")
        .help(message!("read the diagrams with {}, put the files in one folder for each class, or add a `label` column or a `labels` array; a regression needs `targets`", flag("labels").with("FILE")))
}
