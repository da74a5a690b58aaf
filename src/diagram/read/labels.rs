//! Labels, groups, splits, targets and covariates from a file of their own, joined to the diagrams by id.

use std::path::Path;

use csv::ByteRecord;

use super::cell::{Cell, Numbers, OrderedMap, is_number, listing, tidy};
use super::collector::{Collector, Draft};
use super::columns::{Columns, Role, SEVERAL_LABELS, described};
use super::contents::{self, Contents};
use super::node::Node;
use super::options::{Reader, check_names_seen};
use super::owners::RowOwners;
use super::records::Records;
use super::rows::{BLANKS, SEPARATORS, TextFile, is_comment};
use crate::{Diagrams, Error, Result, flag, message};

pub(super) const OPTION: &str = "label-columns";

pub(super) fn join(draft: &mut Draft, path: &Path, reader: &Reader) -> Result<()> {
    contents::open(path, reader, |contents, log| {
        let (columns, lines);
        columns = &reader.label_columns;
        let (records, has_semicolons) = match &contents {
            Contents::Text(file) => {
                lines = text_rows(file, columns)?;
                (text_records(&lines, columns, &draft.diagrams), file.head.contains(';'))
            }
            Contents::Tree(root) => (tree_records(root, columns), false),
            Contents::Native(..) => (Records { names: Vec::new(), columns: Vec::new() }, false),
        };
        let (roles, mut table, mut numbers) =
            (roles(&records, columns, draft)?, Collector::default(), Numbers::default());
        records.names.iter().for_each(|name| table.log.see(columns, name));
        check_names_seen(columns, &table.log)?;
        let mut owners = RowOwners::new(&roles, &records.names, OPTION, &mut table)?;
        for row in 0..records.columns.iter().map(Vec::len).max().unwrap_or(0) {
            let fixed = (!owners.has_ids()).then(|| table.new_diagram()).transpose()?;
            let found = owners.find(|column| records.cell(row, column), fixed, &mut numbers, &mut table);
            found.map_err(|error| error.at(format_args!("row {}", row + 1)))?;
        }
        numbers.check(reader.decimal_mark, has_semicolons)?;
        let partners = if owners.has_ids() {
            by_id(&table, &draft.diagrams)
        } else {
            in_order(&table, &draft.diagrams)
        }?;

        let how = if owners.has_ids() { "joined by id" } else { "taken in order" };
        draft.log.add(&log);
        draft.log.note(format!(
            "{} has {}, {how}; they replace any in the data",
            path.display(),
            described(&records.names, &roles)
        ));
        draft.facts.0.retain(|key, _| key.0 == Role::Spare || !table.facts.has(key.0));
        for (key, mut fact) in table.facts.0 {
            fact.values =
                partners.iter().map(|&row| fact.values.get(row).copied().unwrap_or(f64::NAN)).collect();
            draft.facts.0.insert(key, fact);
        }
        Ok(())
    })
}

/// The rows from the header on, or from the first label if there is none.
fn text_rows(file: &TextFile, columns: &Columns) -> Result<Vec<ByteRecord>> {
    let filled = |row: &Vec<String>| row.iter().filter(|cell| !cell.is_empty()).count();
    let is_header = |row: &Vec<String>| row.iter().any(|name| columns.role(name).is_some_and(Role::is_fact));
    // An id may start with #, and a comment has a space after it.
    let is_remark = |first: &[u8], has_width: bool| {
        is_comment(first) && (!has_width || first.len() == 1 || first.contains(&b' '))
    };
    // The separator is the first that splits the last row. Blanks must split all rows alike, or be part of a label.
    let splits = |&separator: &u8| {
        let mut rows = file.head_rows(separator);
        rows.retain(|row| !is_remark(row[0].as_bytes(), row.len() > 1));
        let width = rows.last().map_or(0, Vec::len);
        let alike = rows.iter().filter(|row| row.len() == width).count();
        width > 1
            && (alike == rows.len()
                || separator != BLANKS && (2 * alike > rows.len() || rows.iter().any(is_header)))
    };
    let separator = SEPARATORS.into_iter().find(splits).unwrap_or(b',');
    let head = file.head_rows(separator);
    let width = head.last().map_or(0, filled);
    let header = head.iter().take(10).position(|row| {
        is_header(row) && filled(row) > 1 && row[0].len() > 1 && Role::named(&row[0]).is_some()
    });
    // pandas and R leave the corner above their index empty.
    let is_start = |row: &Vec<String>| {
        (filled(row) >= width.min(2) || row[0].is_empty() && filled(row) + 1 == width)
            && !is_remark(row[0].as_bytes(), width > 1 && row.len() >= width)
    };
    let mut rows = Vec::new();
    file.for_each_row(separator, header.or(head.iter().position(is_start)).unwrap_or(0), |row| {
        if rows.is_empty() || !is_remark(&row[0], width > 1 && row.len() >= width) {
            rows.push(row.clone());
        }
        Ok(())
    })?;
    Ok(rows)
}

/// The table, with no names if it has no header.
fn text_records<'a>(rows: &'a [ByteRecord], columns: &Columns, diagrams: &Diagrams) -> Records<'a> {
    let is_filled = |cell: &[u8]| !cell.trim_ascii().is_empty();
    let width = rows
        .iter()
        .filter_map(|row| (0..row.len()).rfind(|&at| is_filled(&row[at])))
        .max()
        .map_or(0, |last| last + 1);
    let column = |at: usize| rows.iter().map(|row| Cell::Raw(row.get(at).unwrap_or_default())).collect();
    let mut records =
        Records { names: vec![String::new(); width], columns: (0..width).map(column).collect() };
    let mut names = records.texts(0);
    if width > 0 && rows[0].len() + 1 == width && rows[1..].iter().all(|row| row.len() == width) {
        names.rotate_right(1);
    }
    // A header's cells occur nowhere below it. So it is one, unless the diagrams need the row.
    let recurs = |cells: &Vec<Cell>| {
        cells[1..].iter().any(|cell| cell.bytes().trim_ascii() == cells[0].bytes().trim_ascii())
    };
    let is_known = |name: &String| {
        name.len() > 1 && columns.role(name).is_some_and(|role| role == Role::Id || role.is_fact())
    };
    let is_header = names.first().is_some_and(|first| {
        let is_spare =
            rows.len() == diagrams.len() + 1 && !(0..diagrams.len()).any(|row| diagrams.id(row) == **first);
        first.is_empty()
            || !records.columns.iter().any(recurs)
                && (names.iter().any(is_known) || is_spare && (width > 1 || !is_number(first)))
    });
    records.columns.iter_mut().for_each(|cells| drop(cells.drain(..usize::from(is_header))));
    names.iter_mut().for_each(|name| *name = name.trim_start_matches(['#', ' ']).into());
    Records { names: if is_header { names } else { Vec::new() }, ..records }
}

/// A list of labels, an object from id to label, one list for each column, or a list of records.
fn tree_records<'a>(root: &'a Node, columns: &Columns) -> Records<'a> {
    let entries = root.entries().unwrap_or_default();
    let columns = match root.cells() {
        Some(labels) => vec![labels],
        None if root.is_flat() => {
            vec![
                entries.iter().map(|entry| Cell::Text(&entry.0)).collect(),
                entries.iter().filter_map(|entry| entry.1.cell()).collect(),
            ]
        }
        None => {
            let are_lists = !entries.is_empty() && entries.iter().all(|entry| entry.1.cells().is_some());
            return Records::of(root, |names| {
                are_lists || names.iter().any(|name| columns.role(name).is_some())
            });
        }
    };
    Records { names: Vec::new(), columns }
}

/// What is not named is the id if it comes first, and the label if it is all that is left and the data has none.
/// If several columns are left and all hold only 0, 1 and gaps, they are several labels, as is one such with gaps.
fn roles(records: &Records, columns: &Columns, draft: &Draft) -> Result<Vec<Role>> {
    let (names, width, diagrams) = (&records.names, records.columns.len(), &draft.diagrams);
    let advice = || {
        message!(
            "name the columns, as in {} or {}; {}",
            flag(OPTION).with("id=NAME,label=NAME"),
            flag(OPTION).with("id,label,group"),
            SEVERAL_LABELS
        )
    };
    let mut roles = match names.is_empty() {
        _ if columns.are_in_order() => columns.ordered(width)?,
        true => vec![Role::Spare; width],
        false => columns.roles(names).map_err(|error| error.help(advice()))?,
    };
    let is_other = |role: Role| !role.is_fact() && !matches!(role, Role::Id | Role::Skip);
    roles.iter_mut().filter(|role| is_other(**role)).for_each(|role| *role = Role::Spare);
    let has_corner = names.first().is_some_and(String::is_empty);
    if !roles.contains(&Role::Id) && width > 1 && roles[0] == Role::Spare {
        let counts_from = |first| {
            has_corner
                && (first..).zip(&records.columns[0]).all(|(row, cell)| cell.number() == Some(f64::from(row)))
        };
        // R's row numbers, from 1, only say that the rows are in order.
        if counts_from(0) && diagrams.ids().is_some() && width > 2 && roles[1] == Role::Spare {
            roles[1] = Role::Id;
        } else if diagrams.ids().is_some() || !counts_from(1) {
            roles[0] = Role::Id;
        }
    }
    let has_answers = diagrams.labels().is_some()
        || diagrams.targets().is_some()
        || draft.facts.has_words(Role::Label)
        || draft.facts.has(Role::Target);
    let is_spare = |&at: &usize| roles[at] == Role::Spare && !(at == 0 && width > 1 && has_corner);
    let spare: Vec<_> = (0..width).filter(is_spare).collect();
    let is_flag = |cell: &Cell| {
        cell.number().or(cell.truth_value()).is_some_and(|own| own == 0.0 || own == 1.0 || own.is_nan())
    };
    let are_flags = || spare.iter().all(|&column| records.columns[column].iter().all(is_flag));
    let has_some_gaps = |cells: &Vec<Cell>| {
        (1..cells.len()).contains(&cells.iter().filter(|cell| cell.number().is_some_and(f64::is_nan)).count())
    };
    let may_be_several = !names.is_empty()
        && !has_answers
        && (spare.len() > 1 || spare.iter().any(|&column| has_some_gaps(&records.columns[column])));
    match spare[..] {
        _ if roles.iter().any(|role| matches!(role, Role::Label | Role::Target)) => {}
        _ if may_be_several && are_flags() => spare.iter().for_each(|&column| roles[column] = Role::Target),
        [column] if names.is_empty() || !has_answers => roles[column] = Role::Label,
        _ => {}
    }
    if roles.iter().any(|role| role.is_fact()) {
        return Ok(roles);
    }
    let is_mostly_flags = |&column: &usize| {
        2 * records.columns[column].iter().filter(|cell| is_flag(cell)).count()
            > records.columns[column].len()
    };
    let stray =
        |&column: &usize| Some((records.columns[column].iter().position(|cell| !is_flag(cell))?, column));
    if may_be_several
        && 2 * spare.iter().filter(|column| is_mostly_flags(column)).count() > spare.len()
        && let Some((row, column)) = spare.iter().find_map(stray)
    {
        let (name, cell) = (&names[column], records.cell(row, column).quoted());
        return Err(Error::input(format!("row {}: the label {name:?} is {cell}", row + 1))
            .help(message!("give 0, 1, or nothing where it was not measured, or {}", advice())));
    }
    let first = if names.is_empty() {
        (0..width).map(|at| records.cell(0, at).quoted()).collect::<Vec<_>>().join(", ")
    } else {
        listing(names)
    };
    let own = if has_answers { "the data has labels of its own, and " } else { "" };
    Err(Error::input(format!(
        "{own}it is not clear which column holds the labels; the first row is [{first}]"
    ))
    .help(advice()))
}

/// For each diagram, its row.
fn by_id(table: &Collector, diagrams: &Diagrams) -> Result<Vec<usize>> {
    let ids: Vec<_> = (0..diagrams.len()).map(|diagram| tidy(&diagrams.id(diagram)).into_owned()).collect();
    let mut rows: OrderedMap<&str, Option<usize>> = ids.iter().map(|id| (id.as_str(), None)).collect();
    let mut strangers = Vec::new();
    for (row, id) in table.ids.iter().enumerate() {
        // A file's path, such as `data/ring/a.pers`, stands for the id that the file has.
        let path = tidy(id).replace('\\', "/");
        let has_ending =
            |(_, ending): &(&str, &str)| ending.starts_with(char::is_alphabetic) && !ending.contains('/');
        let stem = path.rsplit_once('.').filter(has_ending).map_or(path.as_str(), |(stem, _)| stem);
        let tails = stem.match_indices('/').map(|(at, _)| &stem[at + 1..]);
        match [&*tidy(id), stem].into_iter().chain(tails).find_map(|name| rows.get_index_of(name)) {
            Some(place) if rows[place].replace(row).is_some() => {
                return Err(Error::input(format!("the diagram of {id:?} has two rows"))
                    .help("keep one row for each id"));
            }
            Some(_) => {}
            None => strangers.push(id),
        }
    }
    let unlabelled: Vec<_> = rows.iter().filter(|(_, row)| row.is_none()).map(|(id, _)| id).collect();
    let faults = [
        (!unlabelled.is_empty())
            .then(|| format!("it has no row for the diagram(s) {}", listing(&unlabelled))),
        (!strangers.is_empty()).then(|| format!("there is no diagram for its id(s) {}", listing(&strangers))),
    ];
    if faults.iter().all(Option::is_none) {
        return Ok(ids.iter().filter_map(|id| rows[id.as_str()]).collect());
    }
    Err(Error::input(faults.into_iter().flatten().collect::<Vec<_>>().join(", and ")).help(
        "the ids must match as text (`ppe inspect` shows the data's); in a long table, an empty diagram needs a row with its id and no birth or death",
    ))
}

fn in_order(table: &Collector, diagrams: &Diagrams) -> Result<Vec<usize>> {
    if diagrams.ids().is_some_and(|ids| ids.iter().enumerate().any(|(row, id)| *id != row.to_string())) {
        return Err(Error::input(format!(
            "it has no id column, but the diagrams have ids, such as {:?}",
            diagrams.id(0)
        ))
        .help(message!("add a column of ids, or name it with {}", flag(OPTION).with("id=NAME"))));
    }
    if table.len() != diagrams.len() {
        return Err(Error::input(format!("it has {} labels for {} diagrams", table.len(), diagrams.len()))
            .help("give one for each diagram"));
    }
    Ok((0..table.len()).collect())
}
