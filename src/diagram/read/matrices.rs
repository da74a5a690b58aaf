//! Arrays of points, read together so that all of a batch get the same meaning.

use super::cell::Cell;
use super::collector::{Collector, Destination};
use super::columns::{Role, birth_and_death, described};
use super::guess::{self, DIM_FIRST, Profile};
use super::node::NumberRows;
use super::options::{Met, Reader};
use super::padding::{self, Padding};
use super::table::{PointTable, named_roles, not_a_dimension};
use crate::{Error, Result};

const PROFILED_ARRAYS: usize = 1000;

/// An array that holds points.
pub(super) struct Placed<'a> {
    pub array: &'a NumberRows<'a>,
    pub to: Destination<'a>,
    /// Arrays with the same number are padded alike.
    pub batch: usize,
}

pub(super) fn read(arrays: &[Placed], reader: &Reader, into: &mut Collector) -> Result<()> {
    let (mut points, mut runs) = (Vec::new(), Vec::new());
    into.reserve(arrays.iter().map(|own| own.array.rows).sum());
    let form = |own: &Placed| (own.array.width, own.array.is_gudhi);
    for alike in arrays.chunk_by(|one, next| form(one) == form(next) && one.array.names == next.array.names) {
        let roles = roles(alike, reader, into)?;
        let (birth, death) =
            birth_and_death(&roles, &alike[0].array.names).map_err(|error| at(error, alike[0].to, None))?;
        let dim = roles.iter().position(|&role| role == Role::Dim);
        let has_points_only =
            roles.iter().all(|role| matches!(role, Role::Birth | Role::Death | Role::Dim | Role::Skip));
        for batch in alike.chunk_by(|one, next| one.batch == next.batch) {
            let rows = batch.iter().map(|own| own.array.rows).sum();
            let any = |test: &(dyn Fn(&NumberRows) -> bool + Sync)| {
                into.threads.any(batch, rows, |own| test(own.array))
            };
            // An array on its own is a table, not a batch.
            let padding = match reader.keep_diagonal {
                _ if batch[0].to.diagram.is_none() || reader.columns.of_clouds => Padding::None,
                Some(keep) => {
                    if keep {
                        Padding::None
                    } else {
                        Padding::Diagonal
                    }
                }
                None => padding::find(batch.iter().map(|own| own.array), (birth, death), dim, any)?,
            };
            if matches!((&roles[..], padding), ([Role::Birth, Role::Death], Padding::None))
                && batch[0].to.diagram.is_some()
                && !any(&|array| !into.are_plain(array.values().as_chunks().0))
            {
                into.arrays(batch, |own| (own.array, own.to))?;
                continue;
            }
            for &Placed { array, to, .. } in batch {
                let values = array.values();
                // Plain points are copied in runs of one dimension. All else goes row by row.
                points.clear();
                runs.clear();
                for (_, row) in padding.points(&values, array.width, (birth, death)) {
                    let own = dim.map_or(0.0, |dim| row[dim]);
                    match runs.last_mut() {
                        Some((of_run, length)) if *of_run == own => *length += 1,
                        _ => runs.push((own, 1)),
                    }
                    points.push([row[birth], row[death]]);
                }
                let mut plain = &points[..];
                into.log.padding += array.rows - plain.len();
                let has_dims = runs.iter().all(|run| Cell::Number(run.0).dimension().is_some());
                let Some(diagram) =
                    to.diagram.filter(|_| has_points_only && has_dims && into.are_plain(plain))
                else {
                    add_rows(
                        array,
                        to,
                        &roles,
                        padding.points(&values, array.width, (birth, death)),
                        reader,
                        into,
                    )?;
                    continue;
                };
                for &(own, length) in &runs {
                    let channel = into.channel(to.filtration, dim.map(|_| own as u16).or(to.dim))?;
                    into.points(diagram, channel, plain.split_off(..length).unwrap_or_default())?;
                }
            }
        }
    }
    Ok(())
}

fn roles(alike: &[Placed], reader: &Reader, into: &mut Collector) -> Result<Vec<Role>> {
    let (first, columns) = (alike[0].array, &reader.columns);
    let roles = match first.width {
        _ if first.is_gudhi => DIM_FIRST.to_vec(),
        // pandas numbers the columns that have no names.
        _ if first.names.iter().enumerate().any(|(at, name)| *name != at.to_string()) => {
            named_roles(&first.names, &[], reader, into).map_err(|error| at(error, alike[0].to, None))?
        }
        width if columns.are_in_order() => {
            into.log.meet(Met::Table);
            columns.ordered(width)?
        }
        2 => vec![Role::Birth, Role::Death],
        _ => {
            // The first arrays mostly decide, and a later dimension that does not fit is refused with its row.
            let first_arrays = profile(&alike[..alike.len().min(PROFILED_ARRAYS)]).roles(reader);
            let roles = first_arrays.or_else(|_| profile(alike).roles(reader));
            let roles = roles.map_err(|error| at(error, alike[0].to, None))?;
            into.log.guessed.insert(roles).clone()
        }
    };
    if !into.log.is_quiet {
        into.log.note(format!("arrays with {}", described(&first.names, &roles)));
    }
    Ok(roles)
}

fn profile(alike: &[Placed]) -> Profile {
    let width = alike[0].array.width;
    let mut profile = Profile::new(width);
    profile.height = Some(alike[0].array.rows);
    (profile.is_like_giotto, profile.may_be_transposed) = (alike[0].to.diagram.is_some(), true);
    for Placed { array, to, .. } in alike {
        let values = array.values();
        let is_filler = |row: &&[f64]| to.diagram.is_some() && row.iter().all(|&own| own == row[0].round());
        values.chunks_exact(width).filter(|row| !is_filler(row)).for_each(|row| profile.add(row));
        let last = || values.chunks_exact(width).map(|row| row[width - 1]).filter(|value| !value.is_nan());
        profile.is_like_giotto =
            profile.is_like_giotto && last().is_sorted() && last().next().is_none_or(|dim| dim == 0.0);
        profile.may_be_transposed &=
            guess::may_be_transposed(&values, width) && !(array.is_stacked && profile.is_like_giotto);
    }
    profile
}

fn add_rows<'a>(
    array: &NumberRows,
    to: Destination,
    roles: &[Role],
    rows: impl Iterator<Item = (usize, &'a [f64])>,
    reader: &Reader,
    into: &mut Collector,
) -> Result<()> {
    let mut table = PointTable::new(roles, &array.names, to, reader, into)?;
    for (number, row) in rows {
        // Only DIPHA's dimensions are negative.
        let added = match array.is_gudhi && row[0] < 0.0 {
            true => Err(not_a_dimension(Cell::Number(row[0]))),
            false => table.add(|column| Cell::Number(row[column]), into),
        };
        added.map_err(|error| at(error, to, Some(number)))?;
    }
    table.finish(into)
}

#[cold]
fn at(error: Error, to: Destination, row: Option<usize>) -> Error {
    let places = [("diagram", to.diagram), ("dimension", to.dim.map(usize::from)), ("row", row)];
    let places: Vec<_> =
        places.iter().filter_map(|(name, number)| Some(format!("{name} {}", (*number)?))).collect();
    if places.is_empty() { error } else { error.at(format_args!("{} (counting from 0)", places.join(", "))) }
}
