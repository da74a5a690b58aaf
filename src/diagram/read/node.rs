//! The contents of a JSON or NumPy file, as one kind of tree.

use std::borrow::Cow;

/// JSON's `null` in a [`Grid`]: a NaN that no program writes.
pub(super) const NULL: f64 = f64::from_bits(0x7ff8_0000_6e75_6c6c);

pub(super) type Entry = (Box<str>, Node);

pub(super) enum Node {
    Number(f64),
    Text(Box<str>),
    List(Box<[Node]>),
    Map(Box<[Entry]>),
    Grid(Box<Grid>),
}

/// Numbers along two or more axes, in row-major order.
pub(super) struct Grid {
    pub shape: Vec<usize>,
    pub values: Vec<f64>,
    /// Whether the rows were GUDHI's `[dim, [birth, death]]`.
    pub is_gudhi: bool,
}

/// A borrowed [`Node`], or a part of a [`Grid`].
#[derive(Clone, Copy)]
pub(super) enum View<'a> {
    Scalar(&'a Node),
    List(&'a [Node]),
    Map(&'a [Entry]),
    Grid { shape: &'a [usize], values: &'a [f64], is_gudhi: bool },
}

pub(super) fn is_null(value: f64) -> bool {
    value.to_bits() == NULL.to_bits()
}

impl Node {
    /// Integers that an f64 would round stay text: they can only be ids.
    pub fn integer(value: i128) -> Self {
        if value.unsigned_abs() <= 1 << 53 {
            Self::Number(value as f64)
        } else {
            Self::Text(value.to_string().into())
        }
    }

    pub fn view(&self) -> View<'_> {
        match self {
            Self::Number(_) | Self::Text(_) => View::Scalar(self),
            Self::List(items) => View::List(items),
            Self::Map(entries) => View::Map(entries),
            Self::Grid(grid) => {
                View::Grid { shape: &grid.shape, values: &grid.values, is_gudhi: grid.is_gudhi }
            }
        }
    }

    /// A number or a string as a table's cell would hold it. Null is empty.
    pub fn text(&self) -> Option<Cow<'_, str>> {
        match self {
            Self::Number(number) => Some(number_text(*number).into()),
            Self::Text(text) => Some(text.as_ref().into()),
            _ => None,
        }
    }

    pub fn is_scalar(&self) -> bool {
        matches!(self, Self::Number(_) | Self::Text(_))
    }

    /// The values of a flat list, or of a grid with one column, as text.
    pub fn texts(&self) -> Option<Vec<Cow<'_, str>>> {
        match self {
            Self::List(items) => items.iter().map(Self::text).collect(),
            Self::Grid(grid) if grid.shape[1..] == [1] => {
                Some(grid.values.iter().map(|&value| number_text(value).into()).collect())
            }
            _ => None,
        }
    }
}

pub(super) fn number_text(number: f64) -> String {
    match number {
        _ if is_null(number) => String::new(),
        _ if number.abs() >= 1e16 => format!("{number:e}"),
        // Adding zero turns -0 into 0, which is the same class.
        _ => (number + 0.0).to_string(),
    }
}

impl<'a> View<'a> {
    /// The number of items in a list, or of slices along a grid's first axis.
    pub fn len(self) -> usize {
        match self {
            Self::List(items) => items.len(),
            Self::Grid { shape, .. } if shape.len() > 2 => shape[0],
            _ => 0,
        }
    }

    pub fn items(self) -> impl Iterator<Item = View<'a>> + Clone {
        (0..self.len()).map(move |index| match self {
            Self::Grid { shape, values, is_gudhi } => {
                let size = values.len() / shape[0];
                Self::Grid { shape: &shape[1..], values: &values[index * size..][..size], is_gudhi }
            }
            Self::List(items) => items[index].view(),
            _ => self,
        })
    }

    /// The rows and columns of a grid with two axes. An empty list has none of either.
    pub fn matrix(self) -> Option<(usize, usize)> {
        match self {
            Self::Grid { shape: &[rows, width], .. } => Some((rows, width)),
            Self::List([]) => Some((0, 0)),
            _ => None,
        }
    }

    /// Whether this is a list of `[birth, death]`, which says nothing of its dimension.
    pub fn is_pairs(self) -> bool {
        self.matrix().is_some_and(|(rows, width)| rows == 0 || width == 2)
    }

    /// The rows of a [`Self::matrix`].
    pub fn rows(self) -> std::slice::ChunksExact<'a, f64> {
        match self {
            Self::Grid { shape: &[_, width], values, .. } if width > 0 => values.chunks_exact(width),
            _ => [].chunks_exact(1),
        }
    }
}
