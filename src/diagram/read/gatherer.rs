//! Diagrams that another language holds in memory, taken array by array.

use super::cell::whole_dimension;
use super::collector::Collector;
use super::columns::Role;
use super::guess::HIGHEST_LIKELY_DIMENSION;
use super::keys::{name_and_dimension, position};
use super::matrices::{self, DIM_FIRST, DIM_LAST, Place};
use super::node::View;
use crate::{Diagrams, Error, Result};

/// Builds a data set from arrays, with the readers' rules for padding, infinite deaths and channel
/// names. Unlike a reader it guesses nothing from the values, so a diagram reads alike in any batch.
///
/// ```
/// use ppe::diagram::{Gatherer, Part, Rows};
///
/// let mut gatherer = Gatherer::default();
/// gatherer.begin_diagram()?;
/// gatherer.add(Part::default().under_key("H1")?, Rows::Pairs, &[0.4, 0.9])?;
/// assert_eq!(gatherer.finish()?, ppe::Diagrams::single([(1, 0.4, 0.9)])?);
/// # Ok::<(), ppe::Error>(())
/// ```
#[derive(Default)]
pub struct Gatherer {
    into: Collector,
    diagram: Option<usize>,
}

/// What each row of an array holds.
///
/// ```
/// assert_eq!(ppe::diagram::Rows::DimensionFirst.width(), 3);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rows {
    /// A birth and a death.
    Pairs,
    /// A dimension, a birth and a death, as GUDHI gives them.
    DimensionFirst,
    /// A birth, a death and a dimension, as giotto-tda gives them. Points on the diagonal are padding.
    DimensionLast,
}

impl Rows {
    /// The number of values in a row.
    ///
    /// ```
    /// assert_eq!(ppe::diagram::Rows::Pairs.width(), 2);
    /// ```
    pub fn width(self) -> usize {
        self.roles().len()
    }

    /// Whether `values` can be rows of this kind: a last column of dimensions holds only small whole
    /// numbers, which a point cloud or another order of the columns would not.
    ///
    /// ```
    /// assert!(!ppe::diagram::Rows::DimensionLast.suit(&[1.0, 0.4, 0.9]));
    /// ```
    pub fn suit(self, values: &[f64]) -> bool {
        let is_dimension = |dim: f64| dim <= HIGHEST_LIKELY_DIMENSION && whole_dimension(dim).is_some();
        let fits = |&[birth, death, dim]: &[f64; 3]| is_dimension(dim) || birth.is_nan() && death.is_nan();
        values.len().is_multiple_of(self.width())
            && (self != Self::DimensionLast || values.as_chunks().0.iter().all(fits))
    }

    /// Where the births, the deaths and any dimensions are among a table's columns, by the names that
    /// the readers know. Absent if no name is that of a birth or a death, so that only their order can tell.
    ///
    /// ```
    /// use ppe::diagram::Rows;
    ///
    /// assert_eq!(Rows::places(&["dim", "Birth", "Death"])?, Some(vec![1, 2, 0]));
    /// assert_eq!(Rows::places(&["0", "1"])?, None);
    /// assert!(Rows::places(&["birth", "lifetime"]).is_err());
    /// # Ok::<(), ppe::Error>(())
    /// ```
    pub fn places(names: &[impl AsRef<str>]) -> Result<Option<Vec<usize>>> {
        let place = |role| names.iter().position(|name| Role::named(name.as_ref()) == Some(role));
        match (place(Role::Birth), place(Role::Death), place(Role::Dim)) {
            (None, None, _) => Ok(None),
            (Some(birth), Some(death), None) if names.len() == 2 => Ok(Some(vec![birth, death])),
            (Some(birth), Some(death), Some(dim)) if names.len() == 3 => Ok(Some(vec![birth, death, dim])),
            _ => {
                let names: Vec<&str> = names.iter().map(AsRef::as_ref).collect();
                Err(Error::input(format!("a table of points has the columns {names:?}"))
                    .help("give it only the columns birth, death and perhaps dim, in any order"))
            }
        }
    }

    fn roles(self) -> &'static [Role] {
        match self {
            Self::Pairs => &[Role::Birth, Role::Death],
            Self::DimensionFirst => &DIM_FIRST,
            Self::DimensionLast => &DIM_LAST,
        }
    }
}

/// Where in a diagram an array lies. The default is the whole diagram.
///
/// ```
/// use ppe::diagram::{Gatherer, Part, Rows};
///
/// let mut gatherer = Gatherer::default();
/// gatherer.begin_diagram()?;
/// let part = Part::default().under_key("rips")?.at_index(1)?.padded();
/// gatherer.add(part, Rows::Pairs, &[0.4, 0.9, 0.0, 0.0])?;
/// let diagrams = gatherer.finish()?;
/// assert_eq!((diagrams.channel_names(), diagrams.points().len()), (Some(&["rips H1".into()][..]), 1));
/// # Ok::<(), ppe::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Part<'a> {
    filtration: Option<&'a str>,
    dim: Option<u16>,
    padded: bool,
}

impl<'a> Part<'a> {
    /// The entry of a map. Its key is a dimension (`1`, `H1`), a filtration's name, or both (`rips_H1`).
    pub fn under_key(self, key: &'a str) -> Result<Self> {
        if let Some(index) = position(key) {
            return self.at_index(index);
        }
        let (filtration, dim) = match name_and_dimension(key) {
            // A file's `x` or `data` only says where its points are. Here every key is a name.
            (_, None) => (Some(key), None),
            both => both,
        };
        if let (Some(outer), Some(inner)) = (self.filtration, filtration) {
            return Err(Error::input(format!("the filtration `{outer}` holds another, `{inner}`"))
                .help("give each filtration one name"));
        }
        Ok(Self { filtration: self.filtration.or(filtration), dim: dim.or(self.dim), ..self })
    }

    /// The item of a list, whose index is its dimension unless a key has given one.
    pub fn at_index(self, index: usize) -> Result<Self> {
        let dim = u16::try_from(index).map_err(|_| {
            Error::input(format!("the dimension {index} is not from 0 to 65535"))
                .help("give one flat list of diagrams")
        })?;
        Ok(Self { dim: self.dim.or(Some(dim)), ..self })
    }

    /// A slice of a rectangular batch, in which points on the diagonal are padding.
    #[must_use]
    pub fn padded(self) -> Self {
        Self { padded: true, ..self }
    }
}

impl Gatherer {
    /// Starts the next diagram, which is empty so far.
    pub fn begin_diagram(&mut self) -> Result<()> {
        self.diagram = Some(self.into.diagram(None)?);
        Ok(())
    }

    /// Adds `values`, row after row, to the latest diagram.
    pub fn add(&mut self, part: Part, rows: Rows, values: &[f64]) -> Result<()> {
        let Part { filtration, dim, padded } = part;
        if self.diagram.is_none() || !values.len().is_multiple_of(rows.width()) {
            return Err(Error::input(format!("{} values are no rows of a diagram", values.len()))
                .help("begin a diagram, then give it whole rows"));
        }
        // A name that comes with no points is still known, so a model does not miss its channel.
        if values.is_empty() && filtration.is_some() && rows == Rows::Pairs {
            self.into.channel(filtration, dim)?;
        }
        let padded = padded || rows == Rows::DimensionLast;
        let shape = [values.len() / rows.width(), rows.width()];
        let matrix = View::Grid { shape: &shape, values, is_gudhi: false };
        let place = Place { diagram: self.diagram, filtration, dim, padded };
        matrices::add(matrix, place, rows.roles(), &mut self.into)
    }

    /// The data set.
    pub fn finish(self) -> Result<Diagrams> {
        self.into.finish().map(|reading| reading.diagrams)
    }
}
