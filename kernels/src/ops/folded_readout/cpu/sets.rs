//! The products with the projection, one head at a time for a tile of sets.

use std::cell::Cell;
use std::ops::Range;

use fearless_simd::prelude::*;

use crate::ops::cpu::{LANES, Left, Tile, load, multiply, splat, vectorised};
use crate::ops::folded_readout::{FoldedReadout, KeysOrValues};
use crate::ops::norm::cpu::stretch;
use crate::ops::{Param, Var};

/// Where one head lies.
pub(super) struct HeadColumns {
    pub number: usize,
    /// In a query or a result.
    pub cols: Range<usize>,
    /// In a wide row.
    wide: Range<usize>,
    /// In the projection's outputs.
    outputs: Range<usize>,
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

pub(super) fn dot(a: &[Cell<f32>], b: &[Cell<f32>]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a.get() * b.get()).sum()
}

pub(super) fn fold(
    op: FoldedReadout,
    tile: &Tile,
    (part, norm): (KeysOrValues, Option<Param>),
    x: Var,
    d_totals: Option<Var>,
    wide: Var,
) {
    let (x, wide, d_totals) = (tile.of(x), tile.of(wide), d_totals.map(|var| tile.of(var)));
    let [weight, bias] = [op.projection.weight, op.projection.bias].map(|param| tile.weights.of(param));
    let table = norm.map(|table| tile.weights.of(table));
    d_totals.inspect(|d_totals| d_totals.fill(0.0));
    for head in heads(op, part) {
        let (x, wide) = (x.sub_cols(head.cols), wide.sub_cols(head.wide));
        multiply(wide, Left::Plain(x), weight.sub_rows(head.outputs.clone()), None);
        if let Some(d_totals) = d_totals {
            let (bias, shifts) = (&bias.row(0)[head.outputs], table.map_or(&[][..], |table| table.lanes(1)));
            vectorised!(|simd| for row in 0..x.rows() {
                let mut sum = splat(simd, 0.0);
                for (wide, shift) in wide.lanes(row).iter().zip(shifts) {
                    sum = load(simd, wide).mul_add(load(simd, shift), sum);
                }
                d_totals.row(row)[head.number].set(sum.reduce_sum() + dot(x.row(row), bias));
            });
        }
        table.inspect(|&table| stretch(wide, wide, table, |_| 0.0));
    }
}

pub(super) fn unfold(
    op: FoldedReadout,
    tile: &Tile,
    (part, norm): (KeysOrValues, Option<Param>),
    wide: Var,
    totals: Option<Var>,
    y: Var,
) {
    let (wide, y, totals) = (tile.of(wide), tile.of(y), totals.map(|var| tile.of(var)));
    let (mut scratch, bias) = (tile.scratch, tile.weights.of(op.projection.bias).row(0));
    let [products, stretched] = [LANES, op.tokens.cols].map(|cols| scratch.take(y.rows(), cols));
    for HeadColumns { number, cols, wide: own, outputs } in heads(op, part) {
        let total = |row: usize| totals.map_or(0.0, |totals| totals.row(row)[number].get());
        let mut operand = wide.sub_cols(own);
        if let Some(table) = norm {
            stretch(stretched, operand, tile.weights.of(table), total);
            operand = stretched;
        }
        // A head need not fill its vectors, whose other lanes are then thrown away.
        for first in (outputs.start / LANES * LANES..outputs.end).step_by(LANES) {
            let weight = tile.weights.transposed(op.projection.weight, first);
            multiply(products, Left::Plain(operand), weight, None);
            let (start, end) = (outputs.start.max(first), outputs.end.min(first + LANES));
            for row in 0..y.rows() {
                let total = total(row);
                let terms = products.row(row)[start - first..].iter().zip(&bias[start..end]);
                for (y, (product, bias)) in y.row(row)[cols.start + start - outputs.start..].iter().zip(terms)
                {
                    y.set(product.get() + total * bias.get());
                }
            }
        }
    }
}
