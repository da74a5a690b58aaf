//! The contents of a JSON or NumPy file, or a caller's X, as one kind of tree.

use std::borrow::Cow;
use std::ops::Range;

use super::cell::Cell;

/// Lists, objects and arrays in which [`Reader::read_node`](crate::diagram::Reader::read_node) finds diagrams.
#[doc(hidden)]
pub enum Node<'a> {
    /// A number.
    Number(f64),
    /// A string.
    Text(Box<str>),
    /// A list.
    List(Vec<Node<'a>>),
    /// An object, in the order of its keys.
    Map(Vec<(Box<str>, Node<'a>)>),
    /// Rows of numbers.
    Array(NumberRows<'a>),
}

/// Numbers in row-major order. A caller's array is read where it lies.
#[doc(hidden)]
pub enum Floats<'a> {
    /// The tree's own.
    Owned(Vec<f64>),
    /// Borrowed, in double precision.
    Double(&'a [f64]),
    /// Borrowed, in single precision.
    Single(&'a [f32]),
}

/// An array with two axes.
pub struct NumberRows<'a> {
    floats: Floats<'a>,
    pub(super) rows: usize,
    pub(super) width: usize,
    /// The columns' names, if it is a data frame.
    pub(super) names: Box<[String]>,
    /// Whether the rows were GUDHI's `(dim, (birth, death))`.
    pub(super) is_gudhi: bool,
    /// Whether it is part of an array with more axes.
    pub(super) is_stacked: bool,
}

impl Floats<'_> {
    fn part(&self, range: Range<usize>) -> Self {
        match self {
            Self::Owned(values) => Self::Owned(values[range].to_vec()),
            Self::Double(values) => Self::Double(&values[range]),
            Self::Single(values) => Self::Single(&values[range]),
        }
    }

    fn len(&self) -> usize {
        match self {
            Self::Owned(values) => values.len(),
            Self::Double(values) => values.len(),
            Self::Single(values) => values.len(),
        }
    }
}

impl NumberRows<'_> {
    pub(super) fn values(&self) -> Cow<'_, [f64]> {
        match &self.floats {
            Floats::Owned(values) => values.into(),
            Floats::Double(values) => (*values).into(),
            Floats::Single(values) => values.iter().copied().map(f64::from).collect(),
        }
    }
}

impl<'a> Node<'a> {
    /// Whole rows of `width` numbers. GUDHI's are a dimension, a birth and a death.
    pub fn rows(floats: Floats<'a>, width: usize, is_gudhi: bool) -> Self {
        let rows = floats.len().checked_div(width).unwrap_or(0);
        Self::Array(NumberRows { floats, rows, width, names: Box::default(), is_gudhi, is_stacked: false })
    }

    /// An array of two or more axes.
    pub fn array(floats: Floats<'a>, shape: &[usize]) -> Self {
        match *shape {
            [count, ref inner @ ..] if count > 0 && inner.len() >= 2 => {
                let size = floats.len() / count;
                let part = |index: usize| {
                    Self::array(floats.part(index * size..(index + 1) * size), inner).stacked()
                };
                Self::List((0..count).map(part).collect())
            }
            [_, _, _, ..] => Self::rows(floats, 0, false).stacked(),
            _ => Self::rows(floats, shape.last().copied().unwrap_or(0), false),
        }
    }

    /// An array with a name for each of its columns.
    #[must_use]
    pub fn named(mut self, names: Vec<String>) -> Self {
        if let Self::Array(array) = &mut self
            && names.len() == array.width
        {
            array.names = names.into();
        }
        self
    }

    fn stacked(mut self) -> Self {
        if let Self::Array(array) = &mut self {
            array.is_stacked = true;
        }
        self
    }

    /// Integers that an f64 would round stay text: they can only be ids.
    pub fn integer(value: i128) -> Self {
        if value.unsigned_abs() <= 1 << 53 {
            Self::Number(value as f64)
        } else {
            Self::Text(value.to_string().into())
        }
    }

    /// A number or a string.
    pub(super) fn cell(&self) -> Option<Cell<'_>> {
        match self {
            Self::Number(number) => Some(Cell::Number(*number)),
            Self::Text(text) => Some(Cell::Text(text)),
            _ => None,
        }
    }

    /// The values of a flat list, or of an array with one column.
    pub(super) fn cells(&self) -> Option<Vec<Cell<'_>>> {
        match self {
            Self::List(items) => items.iter().map(Self::cell).collect(),
            Self::Array(array) if array.width == 1 => {
                Some(array.values().iter().copied().map(Cell::Number).collect())
            }
            _ => None,
        }
    }

    pub(super) fn items(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { &[] }
    }

    pub(super) fn entries(&self) -> Option<&[(Box<str>, Self)]> {
        if let Self::Map(entries) = self { Some(entries) } else { None }
    }

    pub(super) fn get(&self, key: &str) -> Option<&Self> {
        self.entries()?.iter().find(|entry| *entry.0 == *key).map(|entry| &entry.1)
    }

    pub(super) fn as_array(&self) -> Option<&NumberRows<'a>> {
        if let Self::Array(array) = self { Some(array) } else { None }
    }

    /// Whether this is an array or a list with nothing in it.
    pub(super) fn is_empty(&self) -> bool {
        matches!(self, Self::List(items) if items.is_empty())
            || self.as_array().is_some_and(|array| array.rows == 0)
    }

    /// Whether it holds only numbers and strings, and no rows of them.
    pub(super) fn is_flat(&self) -> bool {
        match self {
            Self::List(items) => !items.is_empty() && items.iter().all(|item| item.cell().is_some()),
            Self::Map(entries) => entries.iter().all(|entry| entry.1.cell().is_some()),
            Self::Array(array) => array.width == 1,
            _ => true,
        }
    }
}
