//! The products with the projection, one head at a time for a tile of sets.

use std::ops::Range;

use crate::ops::Var;
use crate::ops::cpu::{Block, LANES, Left, Tile, multiply};
use crate::ops::folded_readout::{FoldedReadout, KeysOrValues};
use crate::ops::norm::BAND_ROWS;

/// Where one head lies.
pub(super) struct HeadColumns {
    pub number: usize,
    /// In a query or a result.
    pub cols: Range<usize>,
    /// In a wide row.
    wide: Range<usize>,
    /// In the projection's outputs.
    pub outputs: Range<usize>,
}

pub(super) fn heads(op: FoldedReadout, part: KeysOrValues) -> impl Iterator<Item = HeadColumns> {
    let (size, width) = (op.queries.cols / op.heads, op.tokens.cols);
    (0..op.heads).map(move |number| {
        let nth = |index: usize, len: usize| index * len..(index + 1) * len;
        HeadColumns {
            number,
            cols: nth(number, size),
            wide: nth(number, width),
            outputs: nth(part as usize * op.heads + number, size),
        }
    })
}

pub(super) fn fold(op: FoldedReadout, tile: &Tile, part: KeysOrValues, x: Var, wide: Var) {
    let (x, wide, weight) = (tile.of(x), tile.of(wide), tile.weights.of(op.projection.weight));
    for head in heads(op, part) {
        multiply(
            wide.sub_cols(head.wide),
            Left::Plain(x.sub_cols(head.cols)),
            weight.sub_rows(head.outputs),
            None,
        );
    }
}

pub(super) fn unfold(
    op: FoldedReadout,
    tile: &Tile,
    part: KeysOrValues,
    wide: Var,
    totals: Option<Var>,
    y: Var,
) {
    let (wide, y, totals) = (tile.of(wide), tile.of(y), totals.map(|var| tile.of(var)));
    let (products, bias) =
        ({ tile.scratch }.take(y.rows(), LANES), tile.weights.of(op.projection.bias).row(0));
    for HeadColumns { number, cols, wide: own, outputs } in heads(op, part) {
        // A head need not fill its vectors, whose other lanes are then thrown away.
        for first in (outputs.start / LANES * LANES..outputs.end).step_by(LANES) {
            let weight = tile.weights.transposed(op.projection.weight, first);
            multiply(products, Left::Plain(wide.sub_cols(own.clone())), weight, None);
            let (start, end) = (outputs.start.max(first), outputs.end.min(first + LANES));
            for row in 0..y.rows() {
                let total = totals.map_or(0.0, |totals| totals.row(row)[number].get());
                let terms = products.row(row)[start - first..].iter().zip(&bias[start..end]);
                for (y, (product, bias)) in y.row(row)[cols.start + start - outputs.start..].iter().zip(terms)
                {
                    y.set(product.get() + total * bias.get());
                }
            }
        }
    }
}

/// Each band's term of the gradient, with the tile's rows that make it.
fn bands<'a>(tile: &'a Tile, var: Var) -> impl Iterator<Item = (Block<'a>, Range<usize>)> {
    let bands = tile.bands(var);
    (0..bands.rows()).map(move |band| {
        (bands.sub_rows(band..band + 1), band * BAND_ROWS..tile.rows().min((band + 1) * BAND_ROWS))
    })
}

/// `factors` holds, for the keys and for the values, what stood on either side of the matrix.
pub(super) fn weight_gradient(op: FoldedReadout, tile: &Tile, factors: [(Var, Var); 2], var: Var) {
    for (band, rows) in bands(tile, var) {
        let sums = Block::new(band.cells(), op.projection.weight.rows, op.tokens.cols);
        for (part, (narrow, wide)) in [KeysOrValues::Keys, KeysOrValues::Values].into_iter().zip(factors) {
            let [narrow, wide] = [narrow, wide].map(|var| tile.of(var).sub_rows(rows.clone()));
            for head in heads(op, part) {
                let left = Left::Transposed(narrow.sub_cols(head.cols));
                multiply(sums.sub_rows(head.outputs), left, wide.sub_cols(head.wide), None);
            }
        }
    }
}

pub(super) fn bias_gradient(op: FoldedReadout, tile: &Tile, dy: Var, totals: Var, var: Var) {
    let (dy, totals) = (tile.of(dy), tile.of(totals));
    for (band, rows) in bands(tile, var) {
        band.fill(0.0);
        for head in heads(op, KeysOrValues::Values) {
            for row in rows.clone() {
                let total = totals.row(row)[head.number].get();
                let pairs = band.row(0)[head.outputs.clone()].iter().zip(&dy.row(row)[head.cols.clone()]);
                pairs.for_each(|(sum, dy)| sum.set(sum.get() + total * dy.get()));
            }
        }
    }
}
