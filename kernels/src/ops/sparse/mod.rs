//! Tokens that the host has made: rows of a few numbers, each with a place in the plane.
//!
//! They travel as a batch's [`Point`]s, so they can stay on a device as those do. A set is its
//! entries, then one record for each token. An entry has its value in `birth` and its column in
//! `channel`. A token's record has its position, and in `channel` how far before the set's first
//! token its entries start. Counting backward keeps any record, however wrong, within the points.

mod cpu;
mod cuda;

use super::batch::saturated;
use super::work::stage;
use super::{COLUMN_MULTIPLE, Op, Point, Precision, Recording, Rows, Set, Var};
use crate::{Error, Result};

/// Bounds a row, so that sizes cannot overflow.
const MAX_COLUMNS: usize = 1 << 20;
/// The slowest wave of [`Positions`] has about this many units to the radian.
const LONGEST_PERIOD: f64 = 1e4;

/// Writes the sets that [`SparseRows`] and [`Positions`] read.
///
/// ```
/// let (mut writer, mut batch) = (ppe_kernels::ops::SparseWriter::default(), ppe_kernels::ops::Batch::new());
/// writer.token(None);
/// writer.entry(0, 1.0);
/// writer.token(Some([3.0, 1.0]));
/// writer.entry(7, 2.0);
/// let set = writer.finish(batch.points_mut());
/// batch.push_run(0, Default::default(), [set]);
/// ```
#[derive(Clone, Debug, Default)]
pub struct SparseWriter {
    /// Until the set is finished, `channel` counts the entries before the token's.
    tokens: Vec<Point>,
    entries: Vec<Point>,
}

impl SparseWriter {
    /// Starts the set's next token.
    pub fn token(&mut self, position: Option<[f32; 2]>) {
        let [birth, death] = position.unwrap_or([f32::NAN; 2]);
        self.tokens.push(Point { birth, death, channel: self.entries.len() as u32 });
    }

    /// Sets one column of the last token.
    pub fn entry(&mut self, column: u32, value: f32) {
        self.entries.push(Point { birth: value, death: 0.0, channel: column });
    }

    /// Appends the set to `points`, and starts an empty one.
    pub fn finish(&mut self, points: &mut Vec<Point>) -> Set {
        let count = self.entries.len() as u32;
        points.append(&mut self.entries);
        let first = points.len();
        points.extend(self.tokens.drain(..).map(|token| Point { channel: count - token.channel, ..token }));
        Set { first_point: saturated(first), ..Set::of_rows(points.len() - first) }
    }
}

impl Set {
    /// The same set, among points that have this many more before them.
    #[must_use]
    pub fn shifted(self, points: usize) -> Self {
        Self { first_point: self.first_point.saturating_add(saturated(points)), ..self }
    }
}

/// The entries of each token from a [`SparseWriter`] as a row, in half precision.
///
/// ```
/// use ppe_kernels::ops::{Parameters, Precision, SparseRows};
/// use ppe_kernels::tape::Tape;
///
/// let rows = Tape::inference(&Parameters::new()).apply(SparseRows { columns: 64 })?;
/// assert_eq!((rows.cols(), rows.precision()), (64, Precision::Half));
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct SparseRows {
    /// A multiple of [`COLUMN_MULTIPLE`]. Entries past it are left out.
    pub columns: usize,
}

/// `[sin xw, cos xw, sin yw, cos yw]` for each token's position `(x, y)`, in full precision, where
/// `w` has the `width / 4` values `10000^(-4j / width)`. A token without a position gets zeros.
///
/// ```
/// use ppe_kernels::ops::{Parameters, Positions, Rows};
/// use ppe_kernels::tape::Tape;
///
/// let waves = Tape::inference(&Parameters::new()).apply(Positions { width: 32 })?;
/// assert_eq!((waves.rows(), waves.cols()), (Rows::Tokens, 32));
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Positions {
    /// A multiple of [`COLUMN_MULTIPLE`].
    pub width: usize,
}

struct Scatter {
    y: Var,
}

struct Waves {
    /// For each column: its turns per unit of x, those per unit of y, and its turns at the origin.
    turns: [Vec<f32>; 3],
    y: Var,
}

/// The tensor of either op.
fn token_tensor(recording: &mut Recording, cols: usize, precision: Precision) -> Result<Var> {
    if !(1..=MAX_COLUMNS).contains(&cols) || !cols.is_multiple_of(COLUMN_MULTIPLE) {
        return Err(Error::input(format!("a token has {cols} columns"))
            .help(format!("use a multiple of {COLUMN_MULTIPLE} up to {MAX_COLUMNS}")));
    }
    recording.check(|batch| {
        let points = batch.point_count();
        match batch.sets.iter().position(|set| set.first_point as usize + set.rows() > points) {
            Some(set) => {
                Err(Error::input(format!("set {set} is not a range of the batch's {points} points"))
                    .help("make the sets with a SparseWriter"))
            }
            None => Ok(()),
        }
    });
    let y = recording.tensor(Rows::Tokens, cols, precision);
    Ok(recording.constant(y))
}

impl Op for SparseRows {
    fn record(self, recording: &mut Recording) -> Result<Var> {
        let y = token_tensor(recording, self.columns, Precision::Half)?;
        recording.stage(Scatter { y });
        Ok(y)
    }
}

impl Op for Positions {
    fn record(self, recording: &mut Recording) -> Result<Var> {
        let (width, quarter) = (self.width, self.width / 4);
        let y = token_tensor(recording, width, Precision::Full)?;
        let rate = |col: usize| {
            (LONGEST_PERIOD.powf(-((col % quarter) as f64) / quarter as f64) / std::f64::consts::TAU) as f32
        };
        let along =
            |axis| (0..width).map(move |col| if col / (2 * quarter) == axis { rate(col) } else { 0.0 });
        let at_origin = (0..width).map(|col| [0.0, 0.25][col / quarter % 2]);
        recording.stage(Waves { turns: [along(0).collect(), along(1).collect(), at_origin.collect()], y });
        Ok(y)
    }
}

stage!(Scatter: y);
stage!(Waves: y);
