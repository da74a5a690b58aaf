//! What training needs of a data set's labels.

use super::Settings;
use crate::diagram::{Categories, EssentialPoints, capped_sizes};
use crate::{Diagrams, Error, Result};

/// The labels of `data`, in which at least two classes occur.
pub(crate) fn class_labels(data: &Diagrams) -> Result<&Categories> {
    if data.is_empty() {
        return Err(
            Error::input("the data has no diagrams").help("train on diagrams of at least two classes")
        );
    }
    let labels = data.labels().ok_or_else(|| {
        Error::input("the data has no labels")
            .help("give it a `labels` array with one class for each diagram")
    })?;
    let first = labels.codes()[0];
    if labels.codes().iter().all(|&code| code == first) {
        return Err(Error::input(format!(
            "every diagram has the class {:?}",
            labels.names()[first as usize]
        ))
        .help("train on diagrams of at least two classes"));
    }
    Ok(labels)
}

/// What may make a score on `data` mean less than it seems to.
pub(crate) fn data_warnings(data: &Diagrams, labels: &Categories, settings: &Settings) -> Vec<String> {
    let mut warnings = Vec::new();
    if settings.essential_points == EssentialPoints::Drop
        && let count @ 1.. = data.points().iter().filter(|[_, death]| death.is_infinite()).count()
    {
        warnings.push(format!(
            "{count} points with an infinite death are left out, as in the paper; the default recipe keeps them"
        ));
    }
    let all = data.points().len();
    if let cut @ 1.. = all - capped_sizes(data, settings.max_points).sum::<usize>() {
        warnings.push(format!("{cut} of {all} points are left out by --max-points: the shortest-lived"));
    }
    if 2 * labels.names().len() > data.len() {
        let (classes, count) = (labels.names().len(), data.len());
        warnings.push(format!(
            "{count} diagrams have {classes} classes; each distinct label is taken as a class"
        ));
    }
    for (name, column) in [("groups", data.groups()), ("splits", data.splits())] {
        if column.is_some() {
            warnings.push(format!(
                "the data's `{name}` are not used: diagrams are split at random within each class"
            ));
        }
    }
    warnings
}
