//! The meaning of columns that have no names, from their values.

use super::columns::{Role, spelled};
use crate::{Error, Result};

/// Whole numbers above this are not taken for homology dimensions unless the column is named.
pub(super) const HIGHEST_LIKELY_DIMENSION: f64 = 9.0;
/// Fewer rows that count up from 0 may as well be one point in each dimension.
const SHORTEST_INDEX: usize = 4;

/// What is known of all the values in each column.
pub(super) struct Profile {
    columns: Vec<Column>,
    rows: usize,
}

#[derive(Clone)]
struct Column {
    first: f64,
    empty: bool,
    whole: bool,
    small: bool,
    constant: bool,
    counts_rows: bool,
}

impl Profile {
    pub fn new(width: usize) -> Self {
        let column =
            Column { first: 0.0, empty: true, whole: true, small: true, constant: true, counts_rows: true };
        Self { columns: vec![column; width], rows: 0 }
    }

    /// NaN stands for an empty cell. It says nothing here, and is refused later with its place.
    pub fn add(&mut self, row: impl IntoIterator<Item = f64>) {
        for (column, value) in self.columns.iter_mut().zip(row).filter(|(_, value)| !value.is_nan()) {
            if column.empty {
                (column.first, column.empty) = (value, false);
            }
            column.whole &= value.fract() == 0.0;
            column.small &= (0.0..=HIGHEST_LIKELY_DIMENSION).contains(&value);
            column.constant &= value == column.first;
            column.counts_rows &=
                value == column.first + self.rows as f64 && matches!(column.first, 0.0 | 1.0);
        }
        self.rows += 1;
    }

    /// The one reading that fits. `usual` settles a tie between two.
    pub fn roles(&self, has_index: bool, usual: Option<&[Role]>) -> Result<Vec<Role>> {
        use Role::{Birth, Death, Dim, Skip};
        let width = self.columns.len();
        let mut used: Vec<_> = (usize::from(has_index)..width).collect();
        if used.iter().filter(|&&at| !self.columns[at].empty).count() >= 2 {
            used.retain(|&at| !self.columns[at].empty);
        }
        let counts = |at: usize| {
            self.columns[at].counts_rows && self.rows >= if used.len() == 4 { 2 } else { SHORTEST_INDEX }
        };
        let is_dim = |column: &Column| column.whole && column.small;
        let is_index = |at: usize| match (&used[..], usual) {
            // A short count may be an index or one point in each dimension, as in the other files.
            ([_, _, _], Some(usual)) if usual.len() == width && is_dim(&self.columns[at]) => {
                self.columns[at].counts_rows && usual[at] == Skip
            }
            // Whole births may count up, beside a last column of dimensions.
            ([_, _, last], _) if is_dim(&self.columns[at]) && is_dim(&self.columns[*last]) => false,
            _ => counts(at),
        };
        if !has_index && used.len() > 2 && is_index(used[0]) {
            used.remove(0);
        }
        let placed = |reading: &[Role]| {
            let mut roles = vec![Skip; width];
            used.iter().zip(reading).for_each(|(&at, &role)| roles[at] = role);
            roles
        };
        let is_field = |column: &Column| column.constant && column.whole && is_prime(column.first);
        let columns: Vec<_> = used.iter().map(|&at| &self.columns[at]).collect();
        let reading: &[Role] = match columns[..] {
            [_, _] => &[Birth, Death],
            // Components, all born at 0. The other reading would have only whole deaths.
            [first, middle, last]
                if first.constant && first.first == 0.0 && !middle.whole && is_dim(last) =>
            {
                &[Birth, Death, Dim]
            }
            [first, _, last] if is_dim(first) && is_dim(last) => {
                let readings = [placed(&[Dim, Birth, Death]), placed(&[Birth, Death, Dim])];
                if let Some(usual) = usual.filter(|usual| readings.iter().any(|reading| reading == usual)) {
                    return Ok(usual.to_vec());
                }
                let [first, last] = readings.map(|reading| spelled(&reading));
                return Err(Error::input(
                    "the columns have no names, and either the first or the last could be the dimension",
                )
                .help(format!("pass --columns {first} or --columns {last}")));
            }
            [first, _, _] if is_dim(first) => &[Dim, Birth, Death],
            [_, _, last] if is_dim(last) => &[Birth, Death, Dim],
            // GUDHI's C++ interface starts each line with the field of coefficients.
            [field, dim, _, _] if is_field(field) && is_dim(dim) => &[Skip, Dim, Birth, Death],
            // CubicalRipser adds the voxels at which each feature is born and dies.
            [dim, _, _, ref voxels @ ..]
                if is_dim(dim)
                    && matches!(voxels.len(), 4 | 6 | 8)
                    && voxels.iter().all(|column| column.whole) =>
            {
                &[Dim, Birth, Death]
            }
            _ if width > 4 && matches!(self.rows, 2 | 3) && columns.iter().any(|column| !column.whole) => {
                return Err(Error::input(format!(
                    "it has {} rows of {width} values, so its points may be its columns",
                    self.rows
                ))
                .help("transpose it; if the points are its rows, name the columns with --columns"));
            }
            [_, _, ..] if columns.iter().all(|column| !column.whole) => {
                return Err(Error::input(format!(
                    "none of its {width} columns holds homology dimensions: this looks like a point cloud, not a diagram"
                ))
                .help("compute its persistence first, with GUDHI, Ripser or `ppe diagrams clouds`; if it is a diagram, name the columns with --columns"));
            }
            _ => {
                let example = if width == 4 { "id,dim,birth,death" } else { "id,birth,death" };
                return Err(Error::input(format!("it has {width} unnamed column(s), which fit no known layout of dimension, birth and death"))
                    .help(format!("put one point in each row, and give a word for each column, as in --columns {example}")));
            }
        };
        Ok(placed(reading))
    }
}

fn is_prime(value: f64) -> bool {
    let number = value as u16;
    f64::from(number) == value
        && number >= 2
        && (2..=number.isqrt()).all(|divisor| !number.is_multiple_of(divisor))
}
