//! Which rows on the diagonal only fill a batch to one length. The container makes no difference,
//! except that an array with three or more axes cannot be ragged.

use super::cell::OrderedMap;
use super::node::NumberRows;
use crate::{Error, Result, flag, message};

#[derive(Clone, Copy)]
pub(super) enum Padding {
    None,
    Diagonal,
    /// The rows at this value that end an array.
    Trailing(f64),
}

impl Padding {
    /// The rows that are no padding, with their numbers.
    #[inline]
    pub fn points(
        self,
        values: &[f64],
        width: usize,
        (birth, death): (usize, usize),
    ) -> impl Iterator<Item = (usize, &[f64])> {
        let rows = values.chunks_exact(width);
        let is_filler =
            |row: &&[f64]| matches!(self, Self::Trailing(value) if [row[birth], row[death]] == [value; 2]);
        let end = rows.len() - rows.clone().rev().take_while(is_filler).count();
        rows.take(end)
            .enumerate()
            .filter(move |(_, row)| !matches!(self, Self::Diagonal) || row[birth] != row[death])
    }
}

/// What the rows on the diagonal are like, over a whole batch.
#[derive(Default)]
struct Findings {
    /// Each value, with its number of rows, how many of those end an array, and whether it ends a dimension twice over.
    values: OrderedMap<u64, (usize, usize, bool)>,
    /// The value of the rows that end each dimension, if they all have one.
    by_dimension: OrderedMap<u64, Option<f64>>,
    /// Whether some rows do not end a dimension, or the dimensions do not ascend.
    is_scattered: bool,
    /// Whether two equal rows on the diagonal follow one another.
    has_run: bool,
    has_nan: bool,
}

/// The padding of a batch's `arrays`, whose births, deaths and dimensions are in these columns.
/// `any` tells whether a test holds for any of them.
pub(super) fn find<'a>(
    arrays: impl ExactSizeIterator<Item = &'a NumberRows<'a>> + Clone,
    (birth, death): (usize, usize),
    dim: Option<usize>,
    any: impl Fn(&(dyn Fn(&NumberRows) -> bool + Sync)) -> bool,
) -> Result<Padding> {
    let Some(first) = arrays.clone().next().filter(|first| !first.is_gudhi) else { return Ok(Padding::None) };
    let is_stacked = arrays.clone().all(|array| array.is_stacked);
    let is_rectangular = is_stacked || arrays.clone().all(|array| array.rows == first.rows);
    let is_batch = is_stacked || (is_rectangular && arrays.len() > 1);
    let may_be_giotto = dim.is_some_and(|dim| is_batch || dim + 1 == first.width);
    let has_diagonal = |own: &NumberRows| {
        own.values().chunks_exact(own.width).fold(false, |any, row| any | (row[birth] == row[death]))
    };
    if !(is_rectangular || may_be_giotto) || !any(&has_diagonal) {
        return Ok(Padding::None);
    }
    let mut found = Findings::default();
    arrays.for_each(|array| found.add(array, birth, death, dim));
    let values = || found.values.iter().map(|(&bits, &counts)| (f64::from_bits(bits), counts));
    let repeated = || values().filter(|own| own.1.2).map(|own| own.0);
    let is_giotto = repeated().next().is_some() || found.by_dimension.values().all(Option::is_some);
    let is_customary = |value: f64| value == 0.0 || value == -1.0 || value.is_infinite();
    let fills = |&(value, (all, trailing, _)): &(f64, (usize, usize, bool))| match (
        is_customary(value),
        found.values.len(),
    ) {
        (true, 1) => trailing == all && (is_batch || all > 1) || is_batch && found.has_run,
        (true, _) => trailing > 1,
        (false, 1) => trailing == all && all > 1,
        (false, _) => false,
    };
    match values().find(fills).filter(|_| is_rectangular).map(|own| own.0) {
        // Where NaN fills the batch, nothing else does.
        _ if found.has_nan => Ok(Padding::None),
        _ if may_be_giotto && !found.is_scattered && is_giotto => Ok(Padding::Diagonal),
        Some(_) if found.values.len() == 1 => Ok(Padding::Diagonal),
        filler if is_stacked && repeated().any(|value| Some(value) != filler) => {
            let [drop, keep] = ["drop", "keep"].map(|choice| flag("diagonal").with(choice));
            Err(Error::input("some diagrams of a stacked array end in equal rows on the diagonal, which may be padding or points")
                .help(message!("pad with NaN; or pass {} to drop all points on the diagonal, or {} to keep them", drop, keep)))
        }
        filler => Ok(filler.map_or(Padding::None, Padding::Trailing)),
    }
}

impl Findings {
    /// Goes through the rows from the last to the first.
    fn add(&mut self, array: &NumberRows, birth: usize, death: usize, dim: Option<usize>) {
        let (values, dimension) = (array.values(), |row: &[f64]| dim.map_or(0.0, |dim| row[dim]));
        let (mut next, mut ends_array, mut ends_dimension) = (None::<&[f64]>, true, true);
        for row in values.chunks_exact(array.width).rev() {
            let (value, is_diagonal) = (row[birth] + 0.0, row[birth] == row[death]);
            let is_last = next.is_none_or(|next| dimension(next) != dimension(row));
            let is_same = next.is_none_or(|next| next[birth] == value && next[death] == value);
            ends_array &= is_diagonal && is_same;
            ends_dimension = is_diagonal && (is_last || is_same && ends_dimension);
            self.has_run |= is_diagonal && is_same && next.is_some();
            self.has_nan |= value.is_nan();
            self.is_scattered |=
                is_diagonal != ends_dimension || next.is_some_and(|next| dimension(next) < dimension(row));
            if is_diagonal {
                let own = self.values.entry(value.to_bits()).or_default();
                *own = (own.0 + 1, own.1 + usize::from(ends_array), own.2 || ends_dimension && !is_last);
            }
            if is_diagonal && is_last {
                self.by_dimension
                    .entry(dimension(row).to_bits())
                    .or_insert(Some(value))
                    .take_if(|own| *own != value);
            }
            next = Some(row);
        }
    }
}
