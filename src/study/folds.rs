//! Which diagrams each fold tests: drawn at random, or as the data says.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::config::Settings;
use crate::diagram::Categories;
use crate::names::by_name;
use crate::seed::Seed;
use crate::task::{Task, Truth};
use crate::train::{Split, Strata, check_covariates, group_warning};
use crate::{Diagrams, Error, Message, Result, flag, message};

const USUAL_FOLDS: usize = 10;
const MAX_FOLDS: usize = 1000;
/// As in scikit-learn's `PredefinedSplit`, diagrams of this fold are never tested.
const NEVER_TESTED: &str = "-1";

/// How diagrams are put into folds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Scheme {
    /// At random, with each class, each label, or each quantile of the first target spread evenly.
    Stratified,
    /// As evenly as can be done without cutting one of the data's groups.
    Grouped,
    /// One fold for each value of the data's splits.
    Given,
    /// One fold, from splits that are named `train`, `test` and perhaps `valid`.
    Fixed,
}

/// A choice of folds. What is left open is taken from the data: its splits if it has any and no
/// count is asked for, or else its groups, or else stratified folds; and ten of them.
///
/// ```
/// use ppe::study::Folds;
/// use ppe::{Config, Diagrams};
///
/// let data = Diagrams::from_diagrams((0..24).map(|row| [(0, 0.0, f64::from(1 + row % 2))]))?
///     .with_labels((0..24).map(|row| row % 2))?;
/// let partition = Folds::random(4).partition(&data, &Config::default().settings(&data)?, 0)?;
/// assert_eq!(partition.names, ["0", "1", "2", "3"]);
/// # Ok::<(), ppe::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Folds {
    /// How they are made.
    pub scheme: Option<Scheme>,
    /// How many there are.
    pub count: Option<usize>,
}

/// The folds of one data set. No diagram is tested twice.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Partition {
    /// How they were made.
    pub scheme: Scheme,
    /// Each fold's name: its number, or its value in the data's splits.
    pub names: Vec<String>,
    /// Each fold's rows.
    pub splits: Vec<Arc<Split>>,
    /// What the data holds that these folds do not honour.
    pub warnings: Vec<Message>,
}

impl Folds {
    /// This many random folds, which keep the data's groups whole if it has any.
    pub fn random(count: usize) -> Self {
        Self { scheme: None, count: Some(count) }
    }

    /// Makes the folds. Of `settings`, only the task and the share for validation matter.
    pub fn partition(&self, data: &Diagrams, settings: &Settings, seed: u64) -> Result<Partition> {
        check_covariates(data, &Truth::of(data, settings.task)?, settings)?;
        self.make(data, settings.task, settings.validation, Seed(seed))
    }

    fn make(&self, data: &Diagrams, task: Task, validation: f64, seed: Seed) -> Result<Partition> {
        let scheme = self.scheme.unwrap_or(match (data.splits(), data.groups()) {
            (Some(splits), _) if self.count.is_none() && Split::is_named_in(splits) => Scheme::Fixed,
            (Some(_), _) if self.count.is_none() => Scheme::Given,
            (_, Some(_)) => Scheme::Grouped,
            _ => Scheme::Stratified,
        });
        let groups = data.groups().filter(|_| scheme != Scheme::Stratified);
        let truth = Truth::of(data, task)?;
        let strata = Strata::new(&truth, groups);
        let validation_seed = |fold: usize| seed.named("validation").numbered(fold);
        let holding_out = |tests: Vec<Vec<usize>>| -> Result<Vec<Split>> {
            let split = |(fold, test)| Split::holding_out(&strata, test, validation, validation_seed(fold));
            tests.into_iter().enumerate().map(split).collect()
        };
        let random = |units: usize, unit: &str| -> Result<_> {
            let count = self.random_count(units, unit)?;
            let tests = strata.deal((0..data.len()).collect(), count, seed.named("folds"));
            Ok(((0..count).map(|fold| fold.to_string()).collect(), holding_out(tests)?))
        };
        let (names, splits): (Vec<String>, _) = match scheme {
            Scheme::Stratified => random(data.len(), "diagrams")?,
            Scheme::Grouped => random(rows_by_value(column(groups, "groups", scheme)?).count(), "groups")?,
            Scheme::Given => {
                let (names, tests) = given_folds(column(data.splits(), "splits", scheme)?)?;
                (names, holding_out(tests)?)
            }
            Scheme::Fixed => {
                let splits = column(data.splits(), "splits", scheme)?;
                let split = Split::named(splits, &strata, validation, validation_seed(0))?;
                if split.test().is_empty() {
                    return Err(Error::input("the data's `splits` have no `test` rows")
                        .help(message!("name some, or pass {} for random folds", flag("folds").with("N"))));
                }
                (vec!["test".into()], vec![split])
            }
        };
        if let Some(count) = self.count.filter(|&count| count != splits.len()) {
            let made = splits.len();
            return Err(Error::input(format!(
                "{count} folds were asked for, but the data's `splits` make {made}"
            ))
            .help(message!("leave out {} or {}", flag("folds"), flag("scheme"))));
        }
        for (name, split) in names.iter().zip(&splits) {
            truth
                .check_measured(data, split.train())
                .map_err(|error| error.at(format!("fold {}", name.escape_debug())))?;
        }
        let splits: Vec<_> = splits.into_iter().map(|split| Arc::new(split.weighed(data))).collect();
        Ok(Partition { scheme, names, warnings: warnings(data, scheme, &splits), splits })
    }

    fn random_count(&self, units: usize, unit: &str) -> Result<usize> {
        let (count, most) = (self.count.unwrap_or(USUAL_FOLDS.min(units).max(2)), units.min(MAX_FOLDS));
        if (2..=most).contains(&count) {
            return Ok(count);
        }
        Err(Error::input(format!("cannot make {count} folds of {units} {unit}")).help(match most {
            ..2 => message!("pass {} to ignore the groups", flag("scheme").with(Scheme::Stratified)),
            _ => message!("set {} to a number from 2 to {most}", flag("folds")),
        }))
    }
}

/// One split for each fold, whatever groups or splits the data has. Every diagram is a test row of
/// exactly one, and each class is spread over the folds as evenly as its size allows. Of a fold's
/// other rows, the share `validation` chooses the epoch.
///
/// ```
/// use ppe::Diagrams;
///
/// let data = Diagrams::from_diagrams((0..24).map(|row| [(0, 0.0, f64::from(1 + row % 2))]))?
///     .with_labels((0..24).map(|row| row % 2))?;
/// let splits = ppe::study::stratified_folds(&data, 3, 0.25, 0)?;
/// assert_eq!([splits[0].train(), splits[0].validation(), splits[0].test()].map(<[_]>::len), [12, 4, 8]);
/// # Ok::<(), ppe::Error>(())
/// ```
pub fn stratified_folds(data: &Diagrams, folds: usize, validation: f64, seed: u64) -> Result<Vec<Split>> {
    let folds = Folds { scheme: Some(Scheme::Stratified), count: Some(folds) };
    let partition = folds.make(data, Task::of(data)?, validation, Seed(seed))?;
    Ok(partition.splits.into_iter().map(Arc::unwrap_or_clone).collect())
}

fn column<'a>(column: Option<&'a Categories>, name: &str, scheme: Scheme) -> Result<&'a Categories> {
    column.ok_or_else(|| {
        Error::input(format!("{scheme} folds need `{name}`, and the data has none")).help(message!(
            "give it `{name}` with one value for each diagram, or leave out {}",
            flag("scheme")
        ))
    })
}

/// Each value that occurs, with its rows.
fn rows_by_value(column: &Categories) -> impl Iterator<Item = (&String, Vec<usize>)> {
    let mut rows = vec![Vec::new(); column.names().len()];
    column.codes().iter().enumerate().for_each(|(row, &code)| rows[code as usize].push(row));
    column.names().iter().zip(rows).filter(|(_, rows)| !rows.is_empty())
}

fn given_folds(splits: &Categories) -> Result<(Vec<String>, Vec<Vec<usize>>)> {
    let tested = rows_by_value(splits).filter(|(name, _)| *name != NEVER_TESTED);
    let (names, tests): (Vec<_>, Vec<_>) = tested.map(|(name, rows)| (name.clone(), rows)).unzip();
    let fault = match &tests[..] {
        [] => "no diagram to test".to_owned(),
        [only] if only.len() == splits.codes().len() => format!("the value {:?} for every diagram", names[0]),
        _ if tests.len() > MAX_FOLDS => format!("{} folds, and the limit is {MAX_FOLDS}", tests.len()),
        _ => return Ok((names, tests)),
    };
    Err(Error::input(format!("the data's `splits` have {fault}")).help(message!(
        "give each diagram the number of its fold, or pass {} for random folds",
        flag("folds").with("N")
    )))
}

fn warnings(data: &Diagrams, scheme: Scheme, splits: &[Arc<Split>]) -> Vec<Message> {
    let mut warnings = Vec::new();
    if data.splits().is_some() && matches!(scheme, Scheme::Stratified | Scheme::Grouped) {
        warnings.push(message!(
            "the data's `splits` are not used: the folds are {scheme}; leave out {} and {} to use them",
            flag("folds"),
            flag("scheme")
        ));
    }
    let remedy = message!("{} keeps groups whole", flag("scheme").with(Scheme::Grouped));
    warnings.extend(group_warning(data, splits, remedy));
    warnings
}

by_name!(Scheme);
