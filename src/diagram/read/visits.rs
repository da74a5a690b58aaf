//! Whether a spare column that varies within a diagram divides it into samples, as a visit does.

use xxhash_rust::xxh3::xxh3_64;

use super::cell::{Cell, OrderedSet, plain};

/// Only the rows of a table's first diagrams are looked at.
pub(super) const SAMPLED_DIAGRAMS: usize = 2000;
const SAMPLED_ROWS: usize = 1 << 20;
const FEW_VALUES: usize = 12;
/// The kinds of points in extended persistence.
const EXTENDED: [&str; 6] = ["ord", "ordinary", "rel", "relative", "ext", "extended"];

/// One column's values beside their points.
#[derive(Default)]
pub(super) struct ColumnSample {
    rows: Vec<SampledRow>,
    /// The blocks that have an empty cell.
    gaps: OrderedSet<Block>,
    has_words: bool,
    /// Whether some value is neither its point's lifetime nor its midpoint.
    is_independent: bool,
}

/// The diagram, the channel, and whether the point is essential.
type Block = (usize, u16, bool);

struct SampledRow {
    block: Block,
    value: u64,
    is_under: bool,
    repeats_previous: bool,
}

/// Counts over the blocks of rows that hold several values. Those of several files add up.
#[derive(Clone, Copy, Default)]
pub(super) struct Division {
    blocks: usize,
    rows: usize,
    values: usize,
    rows_in_runs: usize,
}

impl ColumnSample {
    pub fn add(&mut self, diagram: usize, channel: u16, [birth, death]: [f64; 2], cell: Cell) {
        let block = (diagram, channel, death.is_infinite());
        let value = match cell.number() {
            _ if self.rows.len() == SAMPLED_ROWS => return,
            Some(number) if number.is_nan() => {
                self.gaps.insert(block);
                return;
            }
            Some(number) => {
                let is_near = |own: f64| (number.abs() - own.abs()).abs() <= 0.051 + 1e-4 * own.abs();
                let is_derived = is_near(death - birth) || is_near(birth.midpoint(death));
                self.is_independent |= death.is_finite() && !is_derived;
                number.to_bits()
            }
            None => {
                let word = plain(&String::from_utf8_lossy(cell.bytes()));
                let kind = word.trim_end_matches(char::is_numeric).replace("plus", "").replace("minus", "");
                self.is_independent |= !EXTENDED.contains(&kind.as_str());
                self.has_words = true;
                xxh3_64(cell.bytes())
            }
        };
        self.rows.push(SampledRow { block, value, is_under: death < birth, repeats_previous: false });
    }

    /// For a column with one value in each diagram. If that comes twice beside an empty cell, it is
    /// not just given once for all rows, and the empty cells may be another visit.
    pub fn division_by_gaps(self) -> Option<Division> {
        let mut seen = OrderedSet::default();
        let mut beside_gaps = self.rows.iter().filter(|row| self.gaps.contains(&row.block));
        (self.is_independent && beside_gaps.any(|row| !seen.insert(row.block))).then_some(Division::CERTAIN)
    }

    /// For a column that is known to vary within some diagram.
    pub fn division(mut self) -> Division {
        let (rows, mut division) = (&mut self.rows, Division::default());
        rows.sort_by_key(|row| row.block.0);
        let mut varies = false;
        for at in 1..rows.len() {
            let is_same_diagram = rows[at - 1].block.0 == rows[at].block.0;
            rows[at].repeats_previous = is_same_diagram && rows[at - 1].value == rows[at].value;
            varies |= is_same_diagram && !rows[at].repeats_previous;
        }
        // What belongs to single points would have varied in the first diagrams too.
        let is_cut =
            rows.len() == SAMPLED_ROWS || rows.last().is_some_and(|row| row.block.0 + 1 == SAMPLED_DIAGRAMS);
        if !varies && is_cut && rows.len() > SAMPLED_DIAGRAMS {
            return Division::CERTAIN;
        }
        let values: OrderedSet<_> = rows.iter().map(|row| row.value).collect();
        let sides: OrderedSet<_> = rows.iter().map(|row| (row.value, row.is_under)).collect();
        // GUDHI's type, however it is written, tells the side of the diagonal.
        let tells_side = sides.len() == values.len() && sides.iter().any(|side| side.1 != sides[0].1);
        if !self.is_independent || tells_side {
            return division;
        }
        let are_few = values.len() <= FEW_VALUES.min(rows.len() / 2);
        let are_few_words = self.has_words && are_few;
        rows.sort_by_key(|row| row.block);
        let is_index = rows.windows(2).all(|pair| {
            pair[0].block != pair[1].block || f64::from_bits(pair[0].value) < f64::from_bits(pair[1].value)
        });
        rows.sort_unstable_by_key(|row| (row.block, row.value));
        for block in rows.chunk_by(|one, next| one.block == next.block) {
            let values = block.chunk_by(|one, next| one.value == next.value).count();
            let rows_in_runs = block.iter().filter(|row| row.repeats_previous || are_few_words).count();
            if values > 1 {
                // Visits of one point each repeat only from diagram to diagram.
                let values = if are_few && !is_index { 1 } else { values };
                division.add(Division { blocks: 1, rows: block.len(), values, rows_in_runs });
            }
        }
        division
    }
}

impl Division {
    const CERTAIN: Self = Self { blocks: 1, rows: 1, values: 1, rows_in_runs: 1 };

    pub fn add(&mut self, other: Self) {
        self.blocks += other.blocks;
        self.rows += other.rows;
        self.values += other.values;
        self.rows_in_runs += other.rows_in_runs;
    }

    /// Whether any block holds several values.
    pub fn is_found(self) -> bool {
        self.rows > 0
    }

    /// The rows of a visit follow one another; if they are shuffled, its few values still repeat.
    /// An index does neither. The positions of voxels may repeat, but fill at least four `columns`.
    pub fn tells_samples_apart(self, columns: usize) -> bool {
        let few_repeat = 2 * self.values <= self.rows && self.values <= FEW_VALUES * self.blocks;
        self.is_found() && (3 * self.rows_in_runs >= self.rows || few_repeat && columns < 4)
    }
}
