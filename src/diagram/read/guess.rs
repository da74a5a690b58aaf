//! The meaning of columns that have no names, from their values.

use super::columns::{Role, naming, not_planar, spelled};
use super::options::Reader;
use crate::{Error, Result, flag, message};

/// Whole numbers above this are not taken for homology dimensions unless the column is named.
pub(super) const HIGHEST_LIKELY_DIMENSION: u16 = 9;
/// Fewer rows that count up from 0 may as well be one point in each dimension.
const SHORTEST_INDEX: usize = 4;
pub(super) const DIM_FIRST: [Role; 3] = [Role::Dim, Role::Birth, Role::Death];
pub(super) const SHAPES: &str = "a diagram has shape (n, 2), or (n, 3) with the dimension first or last; \
    a batch has shape (diagrams, n, 2), (diagrams, n, 3) or (diagrams, dimensions, n, 2)";

/// What is known of all the values in each column, over one or more arrays.
#[derive(Default)]
pub(super) struct Profile {
    columns: Vec<ColumnProfile>,
    rows: usize,
    /// Whether the first column exceeds the second in some row, and the second the third.
    falls: [bool; 2],
    /// Whether in some row the third column is not the second less the first.
    lacks_lifetimes: bool,
    /// The caller's findings: the first column is a row index; each array's last column ascends from
    /// 0, as in giotto-tda's; each array would also do as a row of births above a row of deaths.
    pub has_index: bool,
    pub is_like_giotto: bool,
    pub may_be_transposed: bool,
    /// The rows of the first array, for a message.
    pub height: Option<usize>,
}

#[derive(Clone, Copy)]
struct ColumnProfile {
    first: f64,
    least: f64,
    most: f64,
    is_whole: bool,
    counts_rows: bool,
}

impl Profile {
    pub fn new(width: usize) -> Self {
        let (least, most) = (f64::INFINITY, f64::NEG_INFINITY);
        let column = ColumnProfile { first: f64::NAN, least, most, is_whole: true, counts_rows: true };
        Self { columns: vec![column; width], ..Self::default() }
    }

    /// NaN stands for an empty cell. It says nothing here, and is refused later with its place.
    #[inline]
    pub fn add(&mut self, row: &[f64]) {
        for (column, &value) in self.columns.iter_mut().zip(row).filter(|(_, value)| !value.is_nan()) {
            column.first = if column.first.is_nan() { value } else { column.first };
            column.least = if value < column.least { value } else { column.least };
            column.most = if value > column.most { value } else { column.most };
            column.is_whole = column.is_whole && value as i64 as f64 == value;
            column.counts_rows &= value == column.first + self.rows as f64;
        }
        if let [first, second, third, ..] = row[usize::from(self.has_index)..] {
            self.falls = [self.falls[0] | (first > second), self.falls[1] | (second > third)];
            self.lacks_lifetimes |= (second - first - third).abs() > 1e-4 * second.abs().min(third.abs());
        }
        self.rows += 1;
    }

    /// The one reading that fits.
    pub fn roles(&self, reader: &Reader) -> Result<Vec<Role>> {
        use Role::{Birth, Death, Dim, Skip};
        let (width, usual) =
            (self.columns.len(), reader.usual.as_ref().filter(|own| own.len() == self.columns.len()));
        let mut used: Vec<_> = (usize::from(self.has_index)..width).collect();
        if used.iter().filter(|&&at| !self.columns[at].first.is_nan()).count() >= 2 {
            used.retain(|&at| !self.columns[at].first.is_nan());
        }
        let highest = f64::from(HIGHEST_LIKELY_DIMENSION);
        let is_dim = |column: ColumnProfile| column.is_whole && column.least >= 0.0 && column.most <= highest;
        // DIPHA's dimensions may be negative.
        let is_first_dim = |column: ColumnProfile| {
            column.is_whole && column.least >= -1.0 - highest && column.most <= highest
        };
        let column = |at: usize| self.columns[used[at]];
        let is_index = match used.len() {
            _ if self.has_index || reader.columns.of_clouds => false,
            0..=2 => false,
            _ if !column(0).counts_rows || !matches!(column(0).first, 0.0 | 1.0) => false,
            // A short count may be an index or one point in each dimension, as in the other files.
            3 if usual.is_some() && is_dim(column(0)) => usual.is_some_and(|usual| usual[used[0]] == Skip),
            // Whole births may count up, beside a last column of dimensions.
            3 if is_dim(column(0)) && is_dim(column(2)) => false,
            count => self.rows >= if count == 4 { 2 } else { SHORTEST_INDEX },
        };
        let used = &used[usize::from(is_index)..];
        let placed = |reading: &[Role]| {
            let mut roles = vec![Skip; width];
            used.iter().zip(reading).for_each(|(&at, &role)| roles[at] = role);
            roles
        };
        let is_field = |column: ColumnProfile| column.least == column.most && is_prime(column.first);
        let columns: Vec<_> = used.iter().map(|&at| self.columns[at]).collect();
        let refuse = |fault: &str, help| {
            Err(Error::input(format!(
                "the unnamed columns of an array of shape ({}, {width}) {fault}",
                self.height.unwrap_or(self.rows)
            ))
            .help(help))
        };
        let reading: &[Role] = match columns[..] {
            [_, _] => &[Birth, Death],
            [_, _, _] if reader.columns.of_clouds => return Err(not_planar("the points have 3 coordinates")),
            _ if reader.columns.of_clouds => {
                return Err(Error::input(format!("the points have {} coordinate(s), not 2", columns.len()))
                    .help(message!(
                        "put one point in each row, or give a word for each column, as in {}",
                        naming("id,label,x,y")
                    )));
            }
            _ if self.may_be_transposed && usual.is_none()
                || width > 4 && matches!(self.rows, 2 | 3) && !is_first_dim(columns[0]) =>
            {
                return refuse(
                    "may be its points",
                    message!(
                        "transpose it, or name the columns, as in {}; {SHAPES}",
                        naming("dim,birth,death")
                    ),
                );
            }
            [_, _, last]
                if !self.lacks_lifetimes
                    && self.rows >= SHORTEST_INDEX
                    && last.least < last.most
                    && width == 3
                    && usual.is_none() =>
            {
                let [lifetime, dim] = ["birth,death,_", "dim,birth,death"].map(naming);
                return refuse(
                    "may be births, deaths and lifetimes",
                    message!("pass {} if so, or else name them, as in {}", lifetime, dim),
                );
            }
            [_, _, _] if self.rows == 0 => &[Birth, Death, Dim],
            [first, _, last] if is_first_dim(first) && is_dim(last) => {
                let readings = [placed(&DIM_FIRST), placed(&[Birth, Death, Dim])];
                // Components all born at 0, or giotto-tda's order, which the other reading would put under the diagonal.
                let is_last = self.falls == [false, true]
                    && (self.is_like_giotto || first.most == 0.0 && last.most == 0.0);
                if let Some(roles) =
                    usual.filter(|usual| readings.contains(usual)).or(is_last.then_some(&readings[1]))
                {
                    return Ok(roles.clone());
                }
                let [first, last] = readings.map(|reading| naming(spelled(&reading)));
                return refuse(
                    "have two readings: the first or the last could be the dimension",
                    message!("pass {} or {}", first, last),
                );
            }
            [first, _, _] if is_first_dim(first) => &DIM_FIRST,
            [_, _, last] if is_dim(last) => &[Birth, Death, Dim],
            // GUDHI's C++ interface starts each line with the field of coefficients.
            [field, dim, _, _] if is_field(field) && is_dim(dim) => &[Skip, Dim, Birth, Death],
            // CubicalRipser adds the voxels at which each feature is born and dies.
            [dim, _, _, ref voxels @ ..]
                if is_dim(dim)
                    && matches!(voxels.len(), 4 | 6 | 8)
                    && voxels.iter().all(|own| own.is_whole) =>
            {
                &DIM_FIRST
            }
            [_, _, ..] if columns.iter().all(|column| !column.is_whole) => {
                return refuse(
                    "hold no homology dimensions: this looks like a point cloud, not a diagram",
                    message!(
                        "compute its persistence first, with GUDHI, Ripser or `ppe diagrams clouds`, or name the columns with {}; {SHAPES}",
                        flag("columns")
                    ),
                );
            }
            _ => {
                let example = naming(if width == 4 { "id,dim,birth,death" } else { "id,birth,death" });
                return refuse(
                    "fit no known layout",
                    message!("give a word for each column, as in {}; {SHAPES}", example),
                );
            }
        };
        Ok(placed(reading))
    }
}

/// Whether the values are two rows that would also do as births above their deaths.
pub(super) fn may_be_transposed(values: &[f64], width: usize) -> bool {
    width > 2
        && values.len() == 2 * width
        && (0..width).all(|at| values[at].is_finite() && values[at] < values[width + at])
}

fn is_prime(value: f64) -> bool {
    let number = value as u16;
    f64::from(number) == value
        && number >= 2
        && (2..=number.isqrt()).all(|divisor| !number.is_multiple_of(divisor))
}
