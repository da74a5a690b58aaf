//! The work for each token. A row is a token, and a lane is a head.

use fearless_simd::prelude::*;

use super::sets::{dot, heads};
use crate::ops::Var;
use crate::ops::cpu::{Block, Left, Scratch, Tile, load, multiply, store, vectorised};
use crate::ops::folded_readout::{FoldedReadout, KeysOrValues, Saved};
use crate::ops::pieces::Pieces;
use crate::ops::work::Target;

/// One set's row of a tensor of the sets, cut into `rows`.
fn of_set<'a>(tile: &'a Tile, var: Var, index: usize, rows: usize) -> Block<'a> {
    // SAFETY: a chain over the tokens only reads this tensor of the sets.
    Block::new(unsafe { tile.run.tensor(var) }.row(index), rows, var.cols / rows)
}

/// `y = x vectorsᵀ + addend`, with zeros for the vectors that `y` has spare lanes for.
fn dots(y: Block, x: Block, vectors: Block, addend: Option<Block>, mut scratch: Scratch) {
    let (padded, transposed) = (scratch.take(y.cols(), x.cols()), scratch.take(x.cols(), y.cols()));
    padded.sub_rows(0..vectors.rows()).set_sum(vectors, None);
    padded.sub_rows(vectors.rows()..y.cols()).fill(0.0);
    transposed.set_transpose(padded);
    multiply(y, Left::Plain(x), transposed, addend);
}

pub(super) fn score(op: FoldedReadout, tile: &Tile, queries: Var, scores: Var) {
    for share in tile.set_rows() {
        let [scores, x] = [scores, op.tokens].map(|var| tile.of(var).sub_rows(share.rows.clone()));
        dots(scores, x, of_set(tile, queries, share.index, op.heads), None, tile.scratch);
    }
}

pub(super) fn mix(op: FoldedReadout, tile: &Tile, shares: Var, pieces: Pieces) {
    for piece in pieces.starting_in(tile) {
        let first = tile.run.first_token(piece.set);
        let [shares, x] = [shares, op.tokens].map(|var| {
            // SAFETY: this stage only reads them, and is alone in its chain.
            unsafe { tile.run.tensor(var) }.sub_rows(first + piece.places.start..first + piece.places.end)
        });
        let sums = Block::new(piece.sum.cells(), op.heads, x.cols());
        multiply(sums, Left::Transposed(shares.sub_cols(0..op.heads)), x, None);
    }
}

pub(super) fn differentiate(
    tile: &Tile,
    saved: Saved,
    [dy, d_mixed, d_totals]: [Var; 3],
    d_scores: Var,
    dx: Target,
) {
    let (Saved { queries, softmax, y }, op, mut scratch) = (saved, saved.softmax.op, tile.scratch);
    let overlaps = scratch.take(1, op.lanes());
    overlaps.fill(0.0);
    for share in tile.set_rows() {
        let [y, dy, d_totals] = [y, dy, d_totals].map(|var| of_set(tile, var, share.index, 1));
        for head in heads(op, KeysOrValues::Values) {
            overlaps.row(0)[head.number].set(dot(&dy.row(0)[head.cols.clone()], &y.row(0)[head.cols]));
        }
        let [queries, d_mixed] = [queries, d_mixed].map(|var| of_set(tile, var, share.index, op.heads));
        let [x, probabilities, kept, d_scores, own] =
            [op.tokens, softmax.probabilities, softmax.kept, d_scores, dx.var]
                .map(|var| tile.of(var).sub_rows(share.rows.clone()));
        dots(d_scores, x, d_mixed, Some(d_totals.repeated(x.rows())), scratch);
        vectorised!(|simd| for (vector, overlap) in overlaps.lanes(0).iter().enumerate() {
            for row in 0..x.rows() {
                let (slope, level) = (
                    &d_scores.lanes(row)[vector],
                    load(simd, &probabilities.lanes(row)[vector]) * load(simd, overlap),
                );
                store(
                    slope,
                    load(simd, slope).mul_sub(load(simd, &kept.lanes(row)[vector]), level) * op.scale,
                );
            }
        });
        multiply(own, Left::Plain(kept.sub_cols(0..op.heads)), d_mixed, dx.accumulate.then_some(own));
        multiply(own, Left::Plain(d_scores.sub_cols(0..op.heads)), queries, Some(own));
    }
}
