//! Text tables: CSV in its dialects, GUDHI's .pers, and the output of `np.savetxt` and R.

use csv::ByteRecord;

use super::Reader;
use super::cell::{self, Numbers, quoted};
use super::collector::Collector;
use super::columns::{Columns, Role, described, plain, spelled};
use super::guess::Profile;
use super::layout::{Layout, lacks_birth_or_death};
use super::rows::{TextFile, is_comment, separator_name};
use super::table::{Table, birth_and_death};
use crate::{Error, Result};

/// `usual` settles the meaning of unnamed columns that could be read in two ways.
pub(super) fn read(
    file: &TextFile,
    reader: &Reader,
    usual: Option<&[Role]>,
    into: &mut Collector,
) -> Result<()> {
    let layout = Layout::of(file, &reader.columns)?;
    if layout.width == 0 {
        into.note("no points: an empty diagram");
        return into.diagram(None).map(drop);
    }
    let (roles, columns) = roles(file, &layout, reader, usual, into)?;
    into.note(format!("a table separated by {}, with {columns}", separator_name(layout.separator)));
    into.notes.extend(layout.notes.iter().cloned());
    let is_left_out = |(name, role): (&String, &Role)| *role == Role::Skip && !name.is_empty();
    if !roles.contains(&Role::Id) && layout.names.iter().flatten().zip(&roles).any(is_left_out) {
        into.note("there is no id column, so all rows are one diagram");
    }

    let numbers = Numbers::new(reader.decimal_comma || layout.separator == b';');
    let mut table = Table::new(&roles, layout.names.as_deref().unwrap_or_default(), None, numbers, into)?;
    let starts_with_text = matches!(roles[0], Role::Id | Role::Tag(_) | Role::Filtration)
        || layout.names.as_ref().is_some_and(|names| is_left_out((&names[0], &roles[0])));
    let may_lack_dimensions = !roles.contains(&Role::Dim) && !reader.columns.are_in_order();
    let width = layout.width;
    file.for_each_row(layout.separator, layout.skip, |row| {
        // An id or a colour may start with #.
        if is_comment(&row[0]) && !(starts_with_text && row.len() == width) {
            return if may_lack_dimensions { check_starts_no_dimension(row, &roles) } else { Ok(()) };
        }
        if row.len() != width {
            check_ragged(row, &roles)?;
        }
        if table.has_ids() && repeats_header(row, &layout) {
            return Ok(());
        }
        table.add(row, (None, None), into)
    })?;
    if table.numbers.finish()? {
        into.note("commas in numbers are decimal marks");
    }
    Ok(())
}

/// The columns' roles, and those in words.
fn roles(
    file: &TextFile,
    layout: &Layout,
    reader: &Reader,
    usual: Option<&[Role]>,
    into: &mut Collector,
) -> Result<(Vec<Role>, String)> {
    if let Some(names) = &layout.names {
        let mut roles = reader.columns.roles(names)?;
        if !reader.columns.are_in_order() {
            birth_and_death(&roles).map_err(|_| lacks_birth_or_death(names))?;
        }
        check_values(names, &layout.sample, &reader.columns, &mut roles)?;
        let columns = described(names, &roles);
        return Ok((roles, columns));
    }
    reader.columns.check_needs_no_header()?;
    let trailing = (0..layout.width)
        .rev()
        .take_while(|&at| layout.sample.iter().all(|row| row.get(at).is_none_or(String::is_empty)));
    if let Some(roles) = reader
        .columns
        .in_order(layout.width - trailing.count())
        .or_else(|_| reader.columns.in_order(layout.width))?
    {
        let columns = format!("columns {}", spelled(&roles));
        return Ok((roles, columns));
    }
    if layout.has_index {
        check_index(
            &layout.sample,
            "give a word for each column, as in --columns id,birth,death, or _ in place of id",
        )?;
    }
    let mut profile = Profile::new(layout.width);
    file.for_each_row(layout.separator, layout.skip, |row| {
        if is_comment(&row[0]) {
            return Ok(());
        }
        if row.len() != layout.width {
            check_ragged(row, &vec![Role::Birth; layout.width])?;
        }
        let mut fault = None;
        profile.add(row.iter().enumerate().map(|(column, text)| {
            let value = str::from_utf8(text).ok().and_then(cell::number).or_else(|| cell::dimension(text).map(f64::from));
            fault = fault.or((value.is_none() && !(layout.has_index && column == 0)).then_some(text));
            value.unwrap_or(f64::NAN)
        }));
        fault.map_or(Ok(()), |text| {
            Err(Error::input(format!("{} is not a number", quoted(text)))
                .help("correct it; if its column holds ids or labels, name the columns, as in --columns id,label,dim,birth,death"))
        })
    })?;
    let roles = profile.roles(layout.has_index, usual)?;
    into.guessed = Some(roles.clone());
    let columns = format!("unnamed columns taken as {} (--columns changes that)", spelled(&roles));
    Ok((roles, columns))
}

/// Corrects or refuses the roles that names suggest, where the values speak against them.
pub(super) fn check_values(
    names: &[String],
    sample: &[Vec<String>],
    columns: &Columns,
    roles: &mut [Role],
) -> Result<()> {
    if columns.are_in_order() {
        return Ok(());
    }
    if names[0].is_empty() && !roles.contains(&Role::Id) {
        check_index(
            sample,
            "pass --columns id= if it holds ids, or give a word for each column with _ for this one",
        )?;
    }
    for (at, name) in names.iter().enumerate() {
        let words = || values(sample, at).filter(|cell| cell::number(cell).is_none());
        let is_dimension = |cell: &String| cell::dimension(cell.as_bytes()).is_some();
        if roles[at] == Role::Dim && plain(name).starts_with("channel") && !words().all(is_dimension) {
            roles[at] = Role::Filtration;
        }
        if roles[at] != Role::Skip || columns.is_given(name) {
            continue;
        }
        // Under any name, H0 and H1 are dimensions.
        let dimensions = words().filter(|cell| is_dimension(cell)).count();
        if !roles.contains(&Role::Dim) && dimensions > 0 && dimensions == values(sample, at).count() {
            roles[at] = Role::Dim;
        }
        // pandas and R number the columns that repeat a name.
        if plain(name).trim_end_matches(|letter: char| letter.is_ascii_digit()) == "birth" {
            return Err(Error::input(format!(
                "column {name:?} holds births too, so diagrams may stand side by side"
            ))
            .help(format!(
                "put them one below another, with an id or dim column; or pass --columns '_={name}'"
            )));
        }
    }
    Ok(())
}

fn values(sample: &[Vec<String>], column: usize) -> impl Iterator<Item = &String> {
    sample.iter().filter_map(move |row| row.get(column)).filter(|cell| !cell.is_empty())
}

/// A row index never repeats at once. The keys of `pd.concat` do.
fn check_index(sample: &[Vec<String>], help: &str) -> Result<()> {
    let index = || values(sample, 0);
    if index().zip(index().skip(1)).any(|(one, next)| one == next) && index().any(|cell| cell != "0") {
        return Err(Error::input(
            "the first column has no name, and its values repeat, so it may be an index or the diagrams' ids",
        )
        .help(help));
    }
    Ok(())
}

/// Below a comment such as `# dim 1`, the points would join those of the dimension above.
#[cold]
fn check_starts_no_dimension(comment: &ByteRecord, roles: &[Role]) -> Result<()> {
    let words = comment.iter().map(String::from_utf8_lossy).collect::<Vec<_>>().join(" ");
    let words = words.replace(['#', '%', '/', ':', '='], " ");
    match cell::dimension_suffix(words.trim()) {
        Some(("", dim)) => Err(Error::input(format!("a comment starts dimension {dim}, but no column gives the dimensions"))
            .help(format!(
                "add a column of dimensions, or save files such as a_H0.txt and a_H1.txt; --columns {} reads one channel",
                spelled(roles)
            ))),
        _ => Ok(()),
    }
}

/// A row may lack, or add, only cells that hold nothing.
#[cold]
fn check_ragged(row: &ByteRecord, roles: &[Role]) -> Result<()> {
    let extra = row.iter().skip(roles.len()).find(|cell| !cell.trim_ascii().is_empty());
    if extra.is_none_or(is_comment) && roles.iter().skip(row.len()).all(|&role| role == Role::Skip) {
        return Ok(());
    }
    let fault = if row.len() < roles.len() { "a value is missing: " } else { "" };
    Err(Error::input(format!(
        "{fault}the row has {} cell(s), but the table has {} columns",
        row.len(),
        roles.len()
    ))
    .help("give every row the same columns, and put quotes around a cell that holds the separator"))
}

/// Files joined with `cat` repeat their header.
#[inline]
fn repeats_header(row: &ByteRecord, layout: &Layout) -> bool {
    layout
        .names
        .as_ref()
        .is_some_and(|names| names.iter().zip(row).all(|(name, cell)| name.as_bytes() == cell))
}
