//! What lets a model know a held-out answer: a covariate that is the target, a shared group, an equal diagram.

use std::collections::HashMap;
use std::sync::Arc;

use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_128;

use super::Split;
use crate::config::Settings;
use crate::diagram::Variables;
use crate::task::{Task, Truth};
use crate::{Diagrams, Error, Message, Result, flag, message};

/// Values are compared without this many of their last bits, which leaves about nine digits:
/// isomorphic graphs give diagrams that differ by rounding.
const NOISE_BITS: u32 = 22;
/// Equal diagrams that make up over one in this many rows are a common diagram, and not copies of one sample.
const ROWS_PER_COPY: usize = 20;

/// Refuses a covariate that is a target under another name.
pub(crate) fn check_covariates(data: &Diagrams, truth: &Truth, settings: &Settings) -> Result<()> {
    let Some((covariates, targets)) = settings.covariates_of(data).zip(truth.targets()) else {
        return Ok(());
    };
    for (column, covariate) in covariates.names().iter().enumerate() {
        let is_repeated = |&place: &usize| {
            targets.measured(place, 0..data.len()).all(|(row, value)| covariates.row(row)[column] == value)
        };
        if let Some(target) =
            (0..targets.names().len()).find(is_repeated).map(|place| &targets.names()[place])
        {
            let fault = format!(
                "the covariate {covariate:?} equals the target {target:?}, so it gives the answer away"
            );
            return Err(
                Error::input(fault).help(message!("leave it out, or pass {}", flag("ignore-covariates")))
            );
        }
    }
    Ok(())
}

/// Says so if `splits` cut one of the data's groups, and then what `remedy` avoids that.
pub(crate) fn group_warning(data: &Diagrams, splits: &[Arc<Split>], remedy: Message) -> Option<Message> {
    let groups = data.groups()?.codes();
    let parts =
        [("test", Split::tests_seen as fn(&Split, &[u32]) -> usize), ("validation", Split::validations_seen)];
    parts.into_iter().find_map(|(part, seen)| {
        let leaked: usize = splits.iter().map(|split| seen(split, groups)).sum();
        (leaked > 0).then(|| {
            message!(
                "{leaked} {part} diagrams share one of the data's `groups` with diagrams that were learnt from, \
                 which may flatter the score; {}",
                &remedy
            )
        })
    })
}

/// Equal diagrams cap a score if their answers differ, and flatter it if they cross a split.
pub(crate) fn duplicate_warnings(
    data: &Diagrams,
    covariates: Option<&Variables>,
    truth: &Truth,
    splits: &[Arc<Split>],
) -> Vec<Message> {
    let firsts = first_equal_rows(data, covariates);
    let differ = |one: usize, other: usize| match truth.targets() {
        // A gap agrees with any value.
        Some(targets) => targets.row(one).iter().zip(targets.row(other)).any(|(a, b)| (a - b).abs() > 0.0),
        None => truth.class(one) != truth.class(other),
    };
    let mut conflicts = (0..data.len()).filter(|&row| differ(row, firsts[row] as usize)).peekable();
    let mut warnings = Vec::new();
    if let Some(&example) = conflicts.peek() {
        let mut disputed = vec![false; data.len()];
        conflicts.for_each(|row| disputed[firsts[row] as usize] = true);
        let count = firsts.iter().filter(|&&first| disputed[first as usize]).count();
        let answers = if truth.task() == Task::Regression { "targets" } else { "labels" };
        let [one, other] = [firsts[example] as usize, example].map(|row| data.id(row));
        warnings.push(message!(
            "{count} diagrams are equal to others with different {answers}, such as {one:?} and {other:?}, so no model can get all of them right"
        ));
    }
    if let seen @ 1.. = splits.iter().map(|split| split.tests_seen(&firsts)).sum::<usize>() {
        let tested: usize = splits.iter().map(|split| split.test().len()).sum();
        warnings.push(message!(
            "{seen} of {tested} test diagrams are equal to one that was learnt from; if they are copies of one sample, give them one group"
        ));
    }
    warnings
}

/// Groups that keep together the copies of a diagram among `rows`, such as oversampling makes. Absent if there are none.
pub(super) fn copies(data: &Diagrams, covariates: Option<&Variables>, rows: &[usize]) -> Option<Vec<u32>> {
    let (firsts, mut sizes) = (first_equal_rows(data, covariates), vec![0; data.len()]);
    rows.iter().for_each(|&row| sizes[firsts[row] as usize] += 1);
    let are_copies = |size: &usize| (2..=rows.len() / ROWS_PER_COPY).contains(size);
    let group = |(row, &first): (u32, &u32)| if are_copies(&sizes[first as usize]) { first } else { row };
    sizes.iter().any(are_copies).then(|| (0..).zip(&firsts).map(group).collect())
}

/// For each diagram, the first that has the same points, in any order, and the same covariates.
fn first_equal_rows(data: &Diagrams, covariates: Option<&Variables>) -> Vec<u32> {
    // Adding zero turns -0 into 0.
    let rounded = |value: f64| ((value + 0.0).to_bits() + (1 << (NOISE_BITS - 1))) >> NOISE_BITS;
    let hash = |words: [u64; 3]| xxh3_128(bytemuck::cast_slice(&words));
    let fingerprint = |row: usize| {
        let points = data.diagram(row).iter();
        let points =
            points.map(|(channel, birth, death)| hash([channel.into(), rounded(birth), rounded(death)]));
        let own = covariates.map_or(&[][..], |covariates| covariates.row(row));
        let own = (0..).zip(own).map(|(column, value)| hash([u64::MAX, column, (value + 0.0).to_bits()]));
        points.chain(own).fold(0, u128::wrapping_add)
    };
    let fingerprints: Vec<_> = (0..data.len()).into_par_iter().map(fingerprint).collect();
    let mut firsts = HashMap::new();
    (0..).zip(fingerprints).map(|(row, fingerprint)| *firsts.entry(fingerprint).or_insert(row)).collect()
}
