use super::{Backward, Forward};
use crate::ops::cpu::{Block, Left, Scratch, Stage, Tile, TileDropout, multiply};
use crate::ops::dropout::Site;
use crate::ops::norm::NormGradient;
use crate::ops::plan::TILE_ROWS;
use crate::ops::work::Target;
use crate::ops::{Affine, Param};

/// Takes the gradient of a product back through `weight` and the norm before it. A norm takes a
/// tile of scratch.
pub(crate) fn propagate(
    tile: &Tile,
    d_product: Block,
    weight: Param,
    norm: Option<NormGradient>,
    dx: Target,
    mut scratch: Scratch,
) {
    let (d_product, weight) = (Left::Plain(d_product), tile.weights.of(weight));
    if let Some(norm) = norm {
        let d_operand = scratch.take(tile.rows(), weight.cols());
        multiply(d_operand, d_product, weight, None);
        norm.propagate(tile, d_operand, dx);
    } else {
        let target = tile.of(dx.var);
        multiply(target, d_product, weight, dx.accumulate.then_some(target));
    }
}

/// `y = dropout(x weightᵀ + bias) + residual`. Dropout takes a row of scratch, and with a residual a tile more.
pub(crate) fn dropped_product(
    tile: &Tile,
    y: Block,
    x: Block,
    affine: Affine,
    site: Option<Site>,
    residual: Option<Block>,
    mut scratch: Scratch,
) {
    let dropout = TileDropout::new(tile, site, y.cols(), &mut scratch);
    if dropout.is_none() {
        return tile.weights.affine(y, x, affine, residual);
    }
    let product = if residual.is_some() { scratch.take(y.rows(), y.cols()) } else { y };
    tile.weights.affine(product, x, affine, None);
    TileDropout::apply(dropout, y, product, residual);
}

impl Stage for Forward {
    fn compute(&self, tile: &Tile) {
        let (x, y, mut scratch) = (tile.of(self.x), tile.of(self.y), tile.scratch);
        let operand = if let Some(norm) = self.norm {
            let operand = scratch.take(x.rows(), x.cols());
            norm.normalise(tile, operand);
            operand
        } else {
            self.operand.map(|var| tile.of(var)).inspect(|saved| saved.set_sum(x, None)).unwrap_or(x)
        };
        let residual = self.residual.map(|var| tile.of(var));
        dropped_product(tile, y, operand, self.affine, self.site, residual, scratch);
    }

    fn scratch_len(&self) -> usize {
        self.norm.map_or(0, |_| TILE_ROWS * self.x.cols)
            + self.residual.map_or(1, |_| TILE_ROWS + 1) * self.y.cols
    }
}

impl Stage for Backward {
    fn compute(&self, tile: &Tile) {
        let (dy, mut scratch) = (tile.of(self.dy), tile.scratch);
        let dropout = TileDropout::new(tile, self.site, dy.cols(), &mut scratch);
        let saved = self.d_product.map(|var| tile.of(var));
        let d_product = saved.inspect(|&saved| TileDropout::apply(dropout, saved, dy, None)).unwrap_or(dy);
        propagate(tile, d_product, self.weight, self.norm, self.dx, scratch);
    }

    fn scratch_len(&self) -> usize {
        self.norm.map_or(0, |_| TILE_ROWS * self.weight.cols) + self.dy.cols
    }
}
