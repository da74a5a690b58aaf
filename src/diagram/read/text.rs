//! Text tables: CSV in its dialects, GUDHI's .pers, and the output of `np.savetxt` and R.

use csv::ByteRecord;

use super::Reader;
use super::cell::{self, Numbers, quoted};
use super::collector::Collector;
use super::columns::{Role, described, plain, spelled};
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
    let starts_with_text = matches!(roles[0], Role::Id | Role::Tag(_) | Role::Filtration);
    let width = layout.width;
    file.for_each_row(layout.separator, layout.skip, |row| {
        // An id may start with #.
        if is_comment(&row[0]) && !(starts_with_text && row.len() == width) {
            return Ok(());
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
            check_values(names, &layout.sample, &mut roles)?;
        }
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
pub(super) fn check_values(names: &[String], sample: &[Vec<String>], roles: &mut [Role]) -> Result<()> {
    let values = |at: usize| sample.iter().filter_map(move |row| row.get(at)).filter(|cell| !cell.is_empty());
    let has_ids = roles.contains(&Role::Id);
    for (at, role) in roles.iter_mut().enumerate() {
        let is_name =
            |cell: &String| cell::dimension(cell.as_bytes()).is_none() && cell::number(cell).is_none();
        if *role == Role::Dim && plain(&names[at]).starts_with("channel") && values(at).any(is_name) {
            *role = Role::Filtration;
        }
        // A row index never repeats at once. The keys of `pd.concat` do.
        let repeats = || values(at).zip(values(at).skip(1)).any(|(one, next)| one == next);
        if at == 0 && names[0].is_empty() && !has_ids && repeats() && values(0).any(|cell| cell != "0") {
            return Err(Error::input("the first column has no name, and its values repeat, so it may be an index or the diagrams' ids")
                .help("pass --columns id= if it holds ids, or give a word for each column with _ for this one"));
        }
    }
    Ok(())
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
