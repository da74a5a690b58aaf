//! Matrices of unnamed columns, read together so that all of a file's get the same meaning.

use super::Reader;
use super::cell::whole_dimension;
use super::collector::Collector;
use super::columns::{Role, Tag, spelled};
use super::guess::Profile;
use super::node::{View, is_null, number_text};
use super::records::NULL_DEATH;
use super::table::{birth_and_death, not_a_dimension};
use crate::{Error, Result};

pub(super) const DIM_FIRST: [Role; 3] = [Role::Dim, Role::Birth, Role::Death];
pub(super) const DIM_LAST: [Role; 3] = [Role::Birth, Role::Death, Role::Dim];

/// Where some points go, as far as the tree around them says.
#[derive(Clone, Copy, Default)]
pub(super) struct Place<'a> {
    /// `None` for a whole file of one matrix, which may have an id column.
    pub diagram: Option<usize>,
    pub filtration: Option<&'a str>,
    pub dim: Option<u16>,
    /// In a rectangular batch, points on the diagonal are padding.
    pub padded: bool,
}

pub(super) fn read(
    matrices: &[(View, Place)],
    reader: &Reader,
    usual: Option<&[Role]>,
    into: &mut Collector,
) -> Result<()> {
    let mut known: Vec<Vec<Role>> = Vec::new();
    for &(matrix, place) in matrices {
        let width = matrix.rows().next().map_or(0, <[f64]>::len);
        let roles = match (is_gudhi(matrix), known.iter().position(|roles| roles.len() == width)) {
            _ if width == 0 => &DIM_FIRST[..],
            (true, _) => &DIM_FIRST[..],
            (_, Some(at)) => &known[at],
            (_, None) => {
                known.push(roles(matrices, width, reader, usual, into)?);
                &known[known.len() - 1]
            }
        };
        add(matrix, Place { padded: place.padded && !reader.clouds, ..place }, roles, into)?;
    }
    if matrices.iter().any(|(matrix, _)| is_gudhi(*matrix)) {
        into.note("points are GUDHI's (dimension, (birth, death))");
    }
    Ok(())
}

fn is_gudhi(matrix: View) -> bool {
    matches!(matrix, View::Grid { is_gudhi: true, .. })
}

fn roles(
    matrices: &[(View, Place)],
    width: usize,
    reader: &Reader,
    usual: Option<&[Role]>,
    into: &mut Collector,
) -> Result<Vec<Role>> {
    if let Some(roles) = reader.columns.in_order(width)? {
        into.note(format!("columns {}", spelled(&roles)));
        return Ok(roles);
    }
    if reader.clouds {
        return super::cloud::unnamed_columns(width);
    }
    let alike = || {
        matrices
            .iter()
            .filter(|(matrix, _)| !is_gudhi(*matrix) && matrix.matrix().is_some_and(|shape| shape.1 == width))
    };
    let mut profile = Profile::new(width);
    for (matrix, place) in alike() {
        let is_filler = |row: &[f64]| place.padded && row.iter().all(|&value| value == row[0]);
        matrix.rows().filter(|row| !is_filler(row)).for_each(|row| profile.add(row.iter().copied()));
    }
    // giotto-tda gives every diagram of a batch the same, ascending, last column.
    fn last<'a>(matrix: View<'a>) -> impl Iterator<Item = Option<&'a f64>> {
        matrix.rows().map(<[f64]>::last)
    }
    let is_giotto = alike().next().is_some_and(|(first, _)| {
        last(*first).is_sorted()
            && alike().all(|(matrix, place)| place.padded && last(*matrix).eq(last(*first)))
    });
    let roles = profile.roles(false, if is_giotto { Some(&DIM_LAST) } else { usual })?;
    into.note(format!("columns taken as {} (--columns changes that)", spelled(&roles)));
    into.guessed = Some(roles.clone());
    Ok(roles)
}

pub(super) fn add(matrix: View, place: Place, roles: &[Role], into: &mut Collector) -> Result<()> {
    if let (View::Grid { values, .. }, [Role::Birth, Role::Death], Some(diagram)) =
        (matrix, roles, place.diagram)
        && let points @ [_, ..] = values.as_chunks().0
        && into.are_plain(points, place.padded)
    {
        let channel = into.channel(place.filtration, place.dim)?;
        return into.points(diagram, channel, points);
    }
    let column = |role| roles.iter().position(|&other| other == role);
    let ((birth, death), dim, id) =
        (birth_and_death(roles)?, column(Role::Dim), column(Role::Id).filter(|_| place.diagram.is_none()));
    let (filtration, tags) = (column(Role::Filtration), Tag::ALL.map(|tag| column(Role::Tag(tag))));
    let variables = into.variables.columns(roles, &[])?;
    let only =
        if place.diagram.is_none() && id.is_none() { Some(into.diagram(None)?) } else { place.diagram };
    let mut latest_channel = None;
    let mut add_row = |row: &[f64]| {
        let diagram = only.map_or_else(|| into.diagram(id.map(|id| number_text(row[id])).as_deref()), Ok)?;
        let (birth, mut death) = (row[birth], row[death]);
        if (birth.is_nan() && death.is_nan()) || (place.padded && birth == death) {
            into.padding += 1;
            return Ok(());
        }
        for (tag, column) in Tag::ALL.into_iter().zip(tags) {
            column.map_or(Ok(()), |column| into.tag(diagram, tag, &number_text(row[column])))?;
        }
        for &(variable, column) in &variables {
            into.variables.set(variable, diagram, row[column])?;
        }
        if is_null(death) {
            into.note(NULL_DEATH);
            death = f64::INFINITY;
        }
        let dim = dim
            .map(|dim| whole_dimension(row[dim]).ok_or_else(|| not_a_dimension(&row[dim].to_string())))
            .transpose()?;
        let filtration = filtration.map(|column| number_text(row[column]));
        let channel = match latest_channel {
            Some((of_dim, channel)) if of_dim == dim && filtration.is_none() => channel,
            _ => into.channel(filtration.as_deref().or(place.filtration), dim.or(place.dim))?,
        };
        latest_channel = Some((dim, channel));
        into.spelled_point(diagram, channel, birth, death)
    };
    let at = |error: Error, row: usize| {
        let diagram = place.diagram.map(|diagram| format!("diagram {diagram}, ")).unwrap_or_default();
        let dim = place.dim.map(|dim| format!("dimension {dim}, ")).unwrap_or_default();
        error.at(format_args!("{diagram}{dim}row {row} (counting from 0)"))
    };
    matrix.rows().enumerate().try_for_each(|(number, row)| add_row(row).map_err(|error| at(error, number)))
}
