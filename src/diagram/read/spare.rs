//! Spare columns, keys and folder levels: none that tells samples apart is dropped.

use std::cmp::Reverse;
use std::hash::Hash;

use super::cell::{OrderedMap, OrderedSet, listing};
use super::columns::Role;
use super::facts::{Fact, Facts};
use super::options::ReadLog;
use crate::diagram::Categories;
use crate::{Diagrams, Error, Result, flag, message};

/// So few values are sites or scanners, not subjects.
pub(super) const HANDFUL: usize = 5;
/// Up to so many are sites too, if each has more than [`MOST_OF_A_SUBJECT`] diagrams and several answers.
pub(super) const MOST_SITES: usize = 10;
const MOST_OF_A_SUBJECT: usize = 50;

/// Makes the groups of a column whose values each gather a few diagrams, or refuses it.
/// `named_as_amounts` is whether the labels' column has a name such as `target`.
pub(super) fn settle(
    diagrams: Diagrams,
    facts: &Facts,
    named_as_amounts: bool,
    log: &mut ReadLog,
) -> Result<Diagrams> {
    let spare = facts.all(Role::Spare);
    let varying =
        || spare.clone().filter_map(|fact| Some((fact, fact.division.filter(|own| own.is_found())?)));
    if let Some((fact, _)) = varying().find(|own| own.1.tells_samples_apart(varying().count())) {
        return Err(divides_diagrams(fact, &log.id_columns));
    }
    let mut candidates = Vec::new();
    for fact in spare.clone().filter(|fact| fact.division.is_none() && gathers_a_few(fact, &diagrams)) {
        let word = |row| fact.word(row).map_or_else(|| format!("only {}", diagrams.id(row)), str::to_owned);
        let column = Categories::new((0..diagrams.len()).map(word));
        let values = fact.words.len();
        let may_be_sites = values <= MOST_SITES && diagrams.len() > MOST_OF_A_SUBJECT * values;
        if may_be_sites && !gives_answers(&column, &diagrams) {
            continue;
        }
        let is_folder_of_targets =
            diagrams.targets().is_some() && facts.all(Role::Label).any(|own| own.name == fact.name);
        match diagrams.labels().map(|labels| is_label(&column, labels, named_as_amounts)) {
            Some(Some(true)) if !is_folder_of_targets => {}
            verdict => candidates.push((fact, column, verdict.is_none_or(|own| own == Some(false)))),
        }
    }
    candidates.sort_by_key(|(_, column, _)| Reverse(column.names().len()));
    let unsettled =
        |groups: &Categories| candidates.iter().find(|own| !is_settled(&own.1, groups, &diagrams));
    let (chosen, refused) = match diagrams.groups() {
        Some(groups) => (None, unsettled(groups)),
        None => {
            match candidates.iter().find(|(_, column, is_clear)| *is_clear && unsettled(column).is_none()) {
                None => (None, candidates.first()),
                chosen => (chosen, None),
            }
        }
    };
    if let Some((fact, column, _)) = refused {
        let (name, count) = (&fact.name, column.names().len());
        let names: Vec<_> = candidates.iter().map(|own| &own.0.name).collect();
        return Err(Error::input(format!("{name:?} has {count} values that each gather a few diagrams, as subjects do, and no groups keep them together"))
            .help(message!(
                "pass {} to keep each in one fold, or {} to leave it out; settle each of {}",
                flag(fact.option).with(format!("group={name}")),
                flag(fact.option).with(format!("_={name}")),
                listing(&names)
            )));
    }
    let is_used = |fact: &Fact| {
        chosen.is_some_and(|own| own.0.name == fact.name)
            || facts.all(Role::Label).any(|own| own.name == fact.name)
    };
    let unused: Vec<_> =
        spare.filter(|fact| !fact.name.is_empty() && !is_used(fact)).map(|fact| &fact.name).collect();
    if !unused.is_empty() {
        log.note(format!(
            "left out {}, which no option names and which cannot give the groups",
            listing(&unused)
        ));
    }
    let Some((fact, column, _)) = chosen else { return Ok(diagrams) };
    let (name, dismissal) = (&fact.name, flag(fact.option).with(format!("_={}", fact.name)));
    log.note(message!(
        "{name:?} gives the groups, since each of its values gathers a few diagrams; {} leaves it out",
        dismissal
    ));
    diagrams.with_groups(column.iter())
}

fn divides_diagrams(fact: &Fact, id_columns: &str) -> Error {
    let (name, option) = (&fact.name, |value: String| flag(fact.option).with(value));
    let title = if name.is_empty() { "the column with no name".into() } else { format!("column {name:?}") };
    Error::input(format!("{title} divides the rows of a diagram, so they may be those of several samples"))
        .help(message!(
            "pass {} if each part is a diagram, {} if the parts are channels of one, or {} to leave it out",
            option(format!("{id_columns}id={name}")),
            option(format!("filtration={name}")),
            option(format!("_={name}"))
        ))
}

/// Whether there are over a handful of values, and more of them are shared than chance would have it.
fn gathers_a_few(fact: &Fact, diagrams: &Diagrams) -> bool {
    let (values, known) = (fact.words.len(), fact.values.iter().filter(|value| !value.is_nan()).count());
    let is_size = |row| fact.word(row).is_some_and(|word| word.parse() == Ok(diagrams.diagram(row).len()));
    let are_shared = known > values && 20 * (known - values) >= diagrams.len();
    values > HANDFUL && are_shared && !(0..diagrams.len()).all(is_size)
}

/// Whether `column` is the label under another name. With amounts that may be classes, nothing tells.
fn is_label(column: &Categories, labels: &Categories, named_as_amounts: bool) -> Option<bool> {
    if !determines(labels, column.codes()) {
        return Some(false);
    }
    let Ok(numbers) = labels.names().iter().map(|name| name.parse()).collect::<Result<Vec<f64>, _>>() else {
        return Some(true);
    };
    let are_whole = numbers.iter().all(|number| number.fract() == 0.0);
    let count_up = numbers.windows(2).all(|pair| pair[1] == pair[0] + 1.0) && numbers[0] <= 1.0;
    let are_few = numbers.len() <= MOST_SITES;
    let are_classes = count_up || are_few && !named_as_amounts;
    if column == labels || are_whole && are_classes {
        return Some(true);
    }
    (!are_whole || !determines(column, labels.codes())).then_some(false)
}

/// Whether folds that keep `groups` whole leave nothing to be learnt from `column`.
/// A subject's age or a slice's number crosses the groups, but tells less than they do.
fn is_settled(column: &Categories, groups: &Categories, diagrams: &Diagrams) -> bool {
    let count = groups.names().len();
    let are_subjects = count > HANDFUL && (count >= column.names().len() || gives_answers(groups, diagrams));
    // An age is the same throughout a group, and most groups have a first slice.
    let pairs: OrderedSet<_> = column.codes().iter().zip(groups.codes()).collect();
    let mut groups_of_value = vec![0; column.names().len()];
    pairs.iter().for_each(|pair| groups_of_value[*pair.0 as usize] += 1);
    let describes_groups = pairs.len() == count || groups_of_value.iter().any(|&own| 2 * own > count);
    determines(column, groups.codes()) || are_subjects && describes_groups && !gives_answers(column, diagrams)
}

fn gives_answers(column: &Categories, diagrams: &Diagrams) -> bool {
    match (diagrams.targets(), diagrams.labels()) {
        (Some(targets), _) => {
            determines(column, (0..targets.rows()).map(|row| targets.row(row)[0].to_bits()))
        }
        (None, labels) => {
            labels.is_some_and(|labels| labels.names().len() > 1 && determines(column, labels.codes()))
        }
    }
}

/// Whether rows with the same value in `column` have the same of `values`.
fn determines<T: Copy + Eq + Hash>(column: &Categories, values: impl IntoIterator<Item = T>) -> bool {
    let mut first = OrderedMap::default();
    column.codes().iter().zip(values).all(|(code, value)| *first.entry(code).or_insert(value) == value)
}
