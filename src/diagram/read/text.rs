//! Text tables: CSV in its dialects, GUDHI's .pers, and the output of `np.savetxt` and R.

use csv::ByteRecord;

use super::cell::{self, Cell, quoted};
use super::collector::{Collector, Destination};
use super::columns::{Role, described, naming, spelled};
use super::guess::{self, Profile};
use super::layout::{TableLayout, starts_with_text};
use super::options::{Met, Reader};
use super::rows::{TextFile, is_comment, separator_name};
use super::table::{PointTable, named_roles};
use crate::{Error, Result, message};

pub(super) fn read(file: &TextFile, reader: &Reader, into: &mut Collector) -> Result<()> {
    let layout = TableLayout::of(file, &reader.columns)?;
    let TableLayout { separator, width, ref names, .. } = layout;
    into.log.meet(Met::Table);
    if width == 0 {
        into.log.note("no points: an empty diagram");
        return into.new_diagram().map(drop);
    }
    let roles = match names.is_empty() {
        false => named_roles(names, &layout.sample, reader, into)?,
        true => unnamed_roles(file, &layout, reader, into)?,
    };
    into.log.note(format!(
        "a table separated by {}, with {}",
        separator_name(separator),
        described(names, &roles)
    ));
    if let Some(title) = &layout.title {
        into.log.note(format!("left out the text above the table, from {}", quoted(title)));
    }

    let mut table = PointTable::new(&roles, names, Destination::default(), reader, into)?;
    let may_start_with_hash = starts_with_text(&roles)
        && (roles[0] != Role::Spare || names.first().is_some_and(|name| !name.is_empty()));
    let may_lack_dimensions = !roles.contains(&Role::Dim) && !reader.columns.are_in_order();
    let may_repeat_header = roles.contains(&Role::Id) && !names.is_empty();
    let mut owners = Vec::new();
    file.for_each_in_batches(separator, layout.skip, |rows, at| {
        if at == 0 {
            table.owners.look_ahead(rows.iter().map(cells), &mut owners);
        }
        let row = &rows[at];
        if is_comment(&row[0]) && !(may_start_with_hash && row.len() == width) {
            return if may_lack_dimensions { check_starts_no_dimension(row, &roles) } else { Ok(()) };
        }
        if row.len() != width {
            check_ragged(row, &roles)?;
        }
        // Files joined with `cat` repeat their header.
        if may_repeat_header && names.iter().zip(row).all(|(name, cell)| name.as_bytes() == cell) {
            return Ok(());
        }
        match owners.get(at) {
            Some(&Some(diagram)) => table.add_to(diagram as usize, cells(row), into),
            _ => table.add(cells(row), into),
        }
    })?;
    table.numbers.check(reader.decimal_mark, separator == b';')?;
    table.finish(into)
}

#[inline]
fn cells<'a>(row: &'a ByteRecord) -> impl Fn(usize) -> Cell<'a> {
    |column| Cell::Raw(row.get(column).unwrap_or_default())
}

fn unnamed_roles(
    file: &TextFile,
    layout: &TableLayout,
    reader: &Reader,
    into: &mut Collector,
) -> Result<Vec<Role>> {
    let TableLayout { width, has_index, ref sample, .. } = *layout;
    if reader.columns.are_in_order() {
        let is_filled =
            |&at: &usize| sample.iter().any(|row| row.get(at).is_some_and(|cell| !cell.is_empty()));
        let filled = (0..width).rfind(is_filled).map_or(0, |last| last + 1);
        return reader.columns.ordered(filled).or_else(|_| reader.columns.ordered(width));
    }
    let (mut profile, mut values, mut first_rows) = (Profile::new(width), Vec::new(), Vec::new());
    profile.has_index = has_index;
    file.for_each_row(layout.separator, layout.skip, |row| {
        if is_comment(&row[0]) {
            return Ok(());
        }
        if row.len() != width {
            check_ragged(row, &vec![Role::Birth; width])?;
        }
        values.clear();
        for (column, cell) in row.iter().take(width).map(Cell::Raw).enumerate() {
            let value = cell.number().or_else(|| cell.dimension().map(f64::from));
            values.push(value.or((has_index && column == 0).then_some(f64::NAN)).ok_or_else(|| {
                Error::input(format!("{} is not a number", cell.quoted())).help(message!(
                    "correct it; if its column holds ids or labels, name the columns, as in {}",
                    naming("id,label,dim,birth,death")
                ))
            })?);
        }
        first_rows.extend(values.iter().take(3 * width - first_rows.len()));
        profile.add(&values);
        Ok(())
    })?;
    // A dimension that is written as a digit, before a point above the diagonal, is no birth or death.
    let is_point = |row: &Vec<String>| {
        matches!(&row[..], [dim, birth, death] | [birth, death, dim]
        if dim.len() == 1 && cell::number(birth) < cell::number(death))
    };
    profile.may_be_transposed =
        !has_index && guess::may_be_transposed(&first_rows, width) && !sample.iter().all(is_point);
    let mut roles = into.log.guessed.insert(profile.roles(reader)?).clone();
    if has_index {
        into.log.see(&reader.columns, "");
        roles[0] = reader.columns.given("").unwrap_or(Role::Spare);
    }
    Ok(roles)
}

/// Below a comment such as `# dim 1`, the points would join those of the dimension above.
#[cold]
fn check_starts_no_dimension(comment: &ByteRecord, roles: &[Role]) -> Result<()> {
    let words = comment.iter().map(String::from_utf8_lossy).collect::<Vec<_>>().join(" ");
    match cell::dimension_suffix(words.replace(['#', '%', '/', ':', '='], " ").trim()) {
        Some(("", dim)) => Err(Error::input(format!(
            "a comment starts dimension {dim}, but no column gives the dimensions"
        ))
        .help(message!(
            "add a column of dimensions, or save files such as a_H0.txt and a_H1.txt; {} reads one channel",
            naming(spelled(roles))
        ))),
        _ => Ok(()),
    }
}

/// A row may lack, or add, only cells that hold nothing.
#[cold]
fn check_ragged(row: &ByteRecord, roles: &[Role]) -> Result<()> {
    let extra = row.iter().skip(roles.len()).find(|cell| !cell.trim_ascii().is_empty());
    if extra.is_none_or(is_comment)
        && roles.iter().skip(row.len()).all(|role| matches!(role, Role::Skip | Role::Spare))
    {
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
