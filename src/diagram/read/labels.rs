//! Labels, groups, splits, targets and covariates from a file of their own, joined to the diagrams by id.

use std::borrow::Cow;
use std::path::Path;

use super::collector::OrderedMap;
use super::columns::{Columns, Role, Tag, described, listing, spelled};
use super::file::{self, Contents};
use super::node::{Entry, Node};
use super::rows::{BLANKS, SEPARATORS, TextFile, is_comment};
use super::variables::{Gathered, Kind};
use super::{Reader, Reading, case, cell};
use crate::{Diagrams, Error, Result};

/// A row's place in the file, and its cells.
type Row = (usize, Vec<Option<String>>);

pub(super) fn join(reading: Reading, path: &Path, reader: &Reader) -> Result<Reading> {
    let Reading { mut diagrams, mut notes, .. } = reading;
    diagrams = file::open(path, reader, |contents| {
        let is_exact = |file: &TextFile| {
            file.head.split([',', ';', '\t', '\r', '\n']).any(|text| cell::is_exact(text.as_bytes()))
        };
        let keeps_case = matches!(&contents, Contents::Text(file) if is_exact(file));
        let has_semicolons = matches!(&contents, Contents::Text(file) if file.head.contains(';'));
        let mut rows = match contents {
            Contents::Text(file) => text_rows(&file, &reader.label_columns)?,
            Contents::Tree(_, root) => tree_rows(&root).ok_or_else(not_labels)?,
            Contents::Native(_) => return Err(not_labels()),
        };
        let (roles, headers, columns) = take_header(&mut rows, &reader.label_columns, &diagrams)?;
        let id = roles.iter().position(|&role| role == Role::Id);
        let partners = match id {
            Some(id) => by_id(&rows, id, &diagrams)?,
            None => in_order(&rows, &diagrams)?,
        };
        let how = if id.is_some() { "joined by id" } else { "taken in order" };
        notes.push(format!("{} has {columns}, {how}", path.display()));
        for (column, &role) in roles.iter().enumerate() {
            let Role::Tag(tag) = role else { continue };
            let value = |row: usize| rows[partners[row]].1.get(column)?.as_deref();
            if let Some(row) = (0..diagrams.len()).find(|&row| value(row).is_none()) {
                return Err(Error::input(format!("the {role} of {:?} is missing", diagrams.id(row)))
                    .help("fill it in, or leave the column out with --label-columns _=NAME"));
            }
            if tag.of(&diagrams).is_some() {
                notes.push(format!("its {role}s replace those of the data"));
            }
            diagrams = tag.attach(diagrams, (0..partners.len()).filter_map(value))?;
            if !keeps_case {
                let on_case;
                (diagrams, on_case) = case::unify(diagrams, &[tag])?;
                notes.extend(on_case);
            }
        }
        let decimal_comma = reader.decimal_comma || has_semicolons;
        let (mut gathered, mut numbers) = (Gathered::default(), cell::Numbers::new(decimal_comma));
        for (variable, column) in gathered.columns(&roles, &headers)? {
            for (diagram, (number, cells)) in partners.iter().map(|&row| &rows[row]).enumerate() {
                let cell = cells.get(column).and_then(Option::as_deref).unwrap_or_default().as_bytes();
                let read = gathered.read(variable, diagram, cell, numbers.read(cell));
                read.map_err(|error| error.at(format_args!("row {number}")))?;
            }
        }
        numbers.finish()?;
        for kind in Kind::ALL.into_iter().filter(|&kind| roles.contains(&Role::Variable(kind))) {
            notes.extend(
                kind.of(&diagrams).map(|_| format!("its {}s replace those of the data", kind.word())),
            );
        }
        gathered.attach(diagrams)
    })?;
    Ok(Reading { diagrams, notes, ..reading })
}

fn not_labels() -> Error {
    Error::input("it is not a list or table of labels")
        .help("give a table with the columns id and label, and group or split if you have them")
}

fn text_rows(file: &TextFile, columns: &Columns) -> Result<Vec<Row>> {
    let filled = |row: &Vec<String>| row.iter().filter(|cell| !cell.is_empty()).count();
    let is_header = |row: &Vec<String>| row.iter().any(|name| columns.role(name).is_some_and(Role::is_fact));
    // The separator is the first that splits the last row. Blanks must split all rows alike, or be part of a label.
    let splits = |&separator: &u8| {
        let rows: Vec<_> =
            file.head_rows(separator).into_iter().filter(|row| !is_comment(row[0].as_bytes())).collect();
        let width = rows.last().map_or(0, Vec::len);
        let alike = rows.iter().filter(|row| row.len() == width).count();
        width > 1
            && if separator == BLANKS {
                alike == rows.len()
            } else {
                2 * alike > rows.len() || rows.iter().any(is_header)
            }
    };
    let separator = SEPARATORS.into_iter().find(splits).unwrap_or(b',');
    let head = file.head_rows(separator);
    let width = head.last().map_or(0, filled);
    let starts = |row: &Vec<String>| is_header(row) && row.len() > 1 && filled(row) > 1;
    let header = head.iter().take(10).position(|row| starts(row) && Role::named(&row[0]).is_some());
    let skip = header.or_else(|| {
        // pandas and R leave the corner above their index empty.
        let has_corner = |row: &Vec<String>| row[0].is_empty() && filled(row) + 1 == width;
        head.iter().position(|row| {
            (filled(row) >= width.min(2) || has_corner(row)) && !is_comment(row[0].as_bytes())
        })
    });
    let mut rows = Vec::new();
    file.for_each_row(separator, skip.unwrap_or(0), |row| {
        if rows.is_empty()
            || !is_comment(&row[0])
            || (width > 1 && row.len() >= width && !row[0].starts_with(b"# "))
        {
            // An id may be the word NA, and a label may not.
            let read =
                |(column, text)| if column == 0 && width > 1 { cell::text(text) } else { cell::tag(text) };
            let cells = row.iter().enumerate().map(|cell| Ok(read(cell)?.map(Cow::into_owned)));
            rows.push((rows.len() + 1, cells.collect::<Result<_>>()?));
        }
        Ok(())
    })?;
    Ok(rows)
}

/// A list of labels, an object from id to label, one list for each column, or a list of records.
fn tree_rows(root: &Node) -> Option<Vec<Row>> {
    let table: Vec<Vec<Cow<str>>> = match (root, root.texts()) {
        (_, Some(labels)) => {
            [vec!["label".into()]].into_iter().chain(labels.into_iter().map(|label| vec![label])).collect()
        }
        (Node::Map(entries), _) if entries.iter().all(|entry| entry.1.is_scalar()) => {
            let rows =
                entries.iter().map(|(id, label)| vec![Cow::from(&**id), label.text().unwrap_or_default()]);
            [vec!["id".into(), "label".into()]].into_iter().chain(rows).collect()
        }
        (Node::Map(entries), _) => {
            let columns: Vec<_> = entries.iter().map(|entry| entry.1.texts()).collect::<Option<_>>()?;
            let count = columns.iter().map(Vec::len).max()?;
            let rows = (0..count).map(|row| {
                columns.iter().map(|column| column.get(row).cloned().unwrap_or_default()).collect()
            });
            [entries.iter().map(|entry| Cow::from(&*entry.0)).collect()].into_iter().chain(rows).collect()
        }
        (Node::List(records), _) => {
            let Node::Map(first) = records.first()? else { return None };
            let header = Some(first.iter().map(|entry| Cow::from(&*entry.0)).collect());
            [header]
                .into_iter()
                .chain(records.iter().map(|record| cells(record, first)))
                .collect::<Option<_>>()?
        }
        _ => return None,
    };
    let cell = |cell: Cow<str>| {
        Some(cell::tidy(&cell).into_owned()).filter(|cell| !matches!(cell.as_str(), "" | "NaN"))
    };
    Some((1..).zip(table).map(|(number, row)| (number, row.into_iter().map(cell).collect())).collect())
}

/// The values that `record` has under the keys of `first`.
fn cells<'a>(record: &'a Node, first: &[Entry]) -> Option<Vec<Cow<'a, str>>> {
    let Node::Map(entries) = record else { return None };
    let value = |key: &Entry| entries.iter().find(|entry| entry.0 == key.0)?.1.text();
    Some(first.iter().map(|key| value(key).unwrap_or_default()).collect())
}

/// Removes the header, if there is one. Returns the columns' roles, their names, and both in words.
fn take_header(
    rows: &mut Vec<Row>,
    columns: &Columns,
    diagrams: &Diagrams,
) -> Result<(Vec<Role>, Vec<String>, String)> {
    const LABEL: Role = Role::Tag(Tag::Label);
    let width =
        rows.iter().filter_map(|row| row.1.iter().rposition(Option::is_some)).max().ok_or_else(not_labels)?
            + 1;
    let name = |column: usize| {
        rows[0].1.get(column).cloned().flatten().unwrap_or_default().trim_start_matches(['#', ' ']).to_owned()
    };
    let mut names: Vec<_> = (0..width).map(name).collect();
    if rows[0].1.len() + 1 == width && rows[1..].iter().all(|row| row.1.len() == width) {
        names.rotate_right(1);
    }
    // A header's cells occur nowhere below it. So it is one, unless the diagrams need the row.
    let recurs = |column: usize| {
        rows[1..]
            .iter()
            .any(|row| row.1.get(column).is_some_and(|cell| cell.as_ref() == Some(&names[column])))
    };
    let is_known = names.iter().any(|name| {
        name.len() > 1 && matches!(columns.role(name), Some(Role::Id | Role::Tag(_) | Role::Variable(_)))
    });
    let is_spare =
        rows.len() == diagrams.len() + 1 && !(0..diagrams.len()).any(|row| diagrams.id(row) == names[0]);
    let is_header = names[0].is_empty()
        || !(0..width).any(recurs) && (is_known || is_spare && (width > 1 || !cell::is_number(&names[0])));

    let mut roles = if is_header {
        rows.remove(0);
        columns
            .roles(&names)
            .map_err(|error| error.help("name the columns, as in --label-columns id=NAME,label=NAME"))?
    } else {
        columns.in_order(width)?.unwrap_or(vec![Role::Skip; width])
    };
    if !columns.are_in_order() {
        // What is not named is the id if it comes first, and the label if it is all that is left.
        if !roles.contains(&Role::Id) && width > 1 && roles[0] == Role::Skip {
            let counts_from = |first: usize| {
                is_header
                    && names[0].is_empty()
                    && (first..).zip(&*rows).all(|(row, cells)| cells.1[0] == Some(row.to_string()))
            };
            let has_ids = diagrams.ids().is_some();
            // R's row numbers, from 1, only say that the rows are in order.
            if counts_from(0) && has_ids && roles[1] == Role::Skip && width > 2 {
                roles[1] = Role::Id;
            } else if has_ids || !counts_from(1) {
                roles[0] = Role::Id;
            }
        }
        // A file that adds groups or splits to labelled data must name a column to replace the labels.
        let only_adds = diagrams.labels().is_some() && roles.iter().any(|role| matches!(role, Role::Tag(_)));
        let spare: Vec<_> = (0..width)
            .filter(|_| !only_adds)
            .filter(|&at| {
                !(roles[at] == Role::Id || roles[at].is_fact())
                    && (at > 0 || width == 1 || !names[0].is_empty())
            })
            .collect();
        if let ([column], false) =
            (&spare[..], roles.contains(&LABEL) || roles.contains(&Role::Variable(Kind::Target)))
        {
            roles[*column] = LABEL;
        }
    }
    roles.iter_mut().filter(|role| **role != Role::Id && !role.is_fact()).for_each(|role| *role = Role::Skip);
    if !roles.iter().any(|role| role.is_fact()) {
        return Err(Error::input(format!(
            "it is not clear which column holds the labels; the first row is {}",
            listing(&names)
        ))
        .help(
            "name the columns, as in --label-columns id=NAME,label=NAME or --label-columns id,label,group",
        ));
    }
    let columns = if is_header {
        described(&names, &roles)
            .replace("--columns id=NAME, label=NAME, covariate=NAME or filtration=NAME", "--label-columns")
    } else {
        format!("columns {}", spelled(&roles))
    };
    Ok((roles, if is_header { names } else { Vec::new() }, columns))
}

/// For each diagram, its row.
fn by_id(rows: &[Row], column: usize, diagrams: &Diagrams) -> Result<Vec<usize>> {
    let mut places: OrderedMap<String, Vec<usize>> = OrderedMap::default();
    (0..diagrams.len()).for_each(|diagram| {
        places.entry(cell::tidy(&diagrams.id(diagram)).into_owned()).or_default().push(diagram)
    });
    let (mut partners, mut strangers) = (vec![None::<usize>; diagrams.len()], Vec::new());
    for (row, (number, cells)) in rows.iter().enumerate() {
        let id = cells.get(column).and_then(Option::as_deref);
        let id = id.ok_or_else(|| {
            Error::input(format!("row {number} of the table has no id")).help("give every row its id")
        })?;
        let Some(found) = places
            .get(&*cell::tidy(id))
            .or_else(|| places.get(as_file(id, |id| places.contains_key(id))?.as_str()))
        else {
            strangers.push(id);
            continue;
        };
        for &diagram in found {
            let earlier = partners[diagram].replace(row).map(|earlier| &rows[earlier].1);
            if earlier.is_some_and(|earlier| earlier != cells) {
                return Err(Error::input(format!("the id {id:?} has two rows that differ"))
                    .help("keep one row for each id"));
            }
        }
    }
    let unlabelled: Vec<_> = (0..diagrams.len())
        .filter(|&diagram| partners[diagram].is_none())
        .map(|diagram| diagrams.id(diagram))
        .collect();
    let faults = [
        (!unlabelled.is_empty())
            .then(|| format!("it has no row for the diagram(s) {}", listing(&unlabelled))),
        (!strangers.is_empty()).then(|| format!("there is no diagram for its id(s) {}", listing(&strangers))),
    ];
    if faults.iter().all(Option::is_none) {
        return Ok(partners.into_iter().flatten().collect());
    }
    Err(Error::input(faults.into_iter().flatten().collect::<Vec<_>>().join(", and ")).help(
        "the ids must match as text (`ppe inspect` shows the data's); in a long table, an empty diagram needs a row with its id and no birth or death",
    ))
}

/// A file's path, such as `data/ring/a.pers`, as the id that the file has.
fn as_file(path: &str, is_id: impl Fn(&str) -> bool) -> Option<String> {
    let path = path.replace('\\', "/");
    let has_ending =
        |(_, ending): &(&str, &str)| ending.starts_with(char::is_alphabetic) && !ending.contains('/');
    let stem = path.rsplit_once('.').filter(has_ending).map_or(path.as_str(), |(stem, _)| stem);
    let mut tails = [stem].into_iter().chain(stem.match_indices('/').map(|(at, _)| &stem[at + 1..]));
    tails.find(|tail| is_id(tail)).map(str::to_owned)
}

fn in_order(rows: &[Row], diagrams: &Diagrams) -> Result<Vec<usize>> {
    if diagrams.ids().is_some_and(|ids| ids.iter().enumerate().any(|(row, id)| *id != row.to_string())) {
        return Err(Error::input(format!(
            "it has no id column, but the diagrams have ids, such as {:?}",
            diagrams.id(0)
        ))
        .help("add a column of ids, or name it with --label-columns id=NAME"));
    }
    if rows.len() != diagrams.len() {
        return Err(Error::input(format!("it has {} labels for {} diagrams", rows.len(), diagrams.len()))
            .help("give one for each diagram"));
    }
    Ok((0..rows.len()).collect())
}
