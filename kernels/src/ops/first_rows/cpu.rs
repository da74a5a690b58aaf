use super::{Backward, Forward};
use crate::ops::Var;
use crate::ops::cpu::{Block, Stage, Tile};

/// For each set that starts in the tile: its first row of `tokens`, and its row of `sets`.
fn pairs<'a>(tile: &'a Tile, tokens: Var, sets: Var) -> impl Iterator<Item = (Block<'a>, Block<'a>)> {
    // SAFETY: a set starts in one tile, and only that tile touches its row.
    let (tokens, sets) = (tile.of(tokens), unsafe { tile.run.tensor(sets) });
    let top = tile.plan.row_in_run as usize;
    tile.sets()
        .filter_map(move |(index, set)| Some((tile.run.first_token(set).checked_sub(top)?, index)))
        .take_while(|&(row, _)| row < tile.rows())
        .map(move |(row, index)| (tokens.sub_rows(row..row + 1), sets.sub_rows(index..index + 1)))
}

impl Stage for Forward {
    fn compute(&self, tile: &Tile) {
        pairs(tile, self.x, self.y).for_each(|(x, y)| y.set_sum(x, None));
    }
}

impl Stage for Backward {
    fn compute(&self, tile: &Tile) {
        if !self.dx.accumulate {
            tile.of(self.dx.var).fill(0.0);
        }
        pairs(tile, self.dx.var, self.dy).for_each(|(dx, dy)| dx.set_sum(dx, Some(dy)));
    }
}
