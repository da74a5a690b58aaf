use fearless_simd::prelude::*;

use super::{Scatter, Waves};
use crate::ops::cpu::math::cos_sin;
use crate::ops::cpu::{LANES, Stage, Tile, Vector, store, vectorised};

impl Stage for Scatter {
    fn compute(&self, tile: &Tile) {
        let (y, points) = (tile.of(self.y), tile.run.points);
        y.fill(0.0);
        for (row, (set, place)) in tile.tokens().enumerate() {
            let first = set.first_point as usize;
            let start = |place: usize| match place < set.rows as usize {
                true => first.saturating_sub(points[first + place].channel as usize),
                false => first,
            };
            for entry in points.get(start(place)..start(place + 1)).unwrap_or_default() {
                if let Some(cell) = y.row(row).get(entry.channel as usize) {
                    cell.set(entry.birth);
                }
            }
        }
    }
}

impl Stage for Waves {
    fn compute(&self, tile: &Tile) {
        let y = tile.of(self.y);
        let [per_x, per_y, at_origin] = self.turns.each_ref().map(|turns| turns.as_chunks::<LANES>().0);
        for (row, (set, place)) in tile.tokens().enumerate() {
            let token = tile.run.points[set.first_point as usize + place];
            if token.birth.is_nan() {
                y.sub_rows(row..row + 1).fill(0.0);
                continue;
            }
            vectorised!(|simd| for (vector, y) in y.lanes(row).iter().enumerate() {
                let turns = Vector::load_array(simd, per_x[vector]) * token.birth
                    + Vector::load_array(simd, per_y[vector]) * token.death;
                store(y, cos_sin(turns + Vector::load_array(simd, at_origin[vector])).1);
            });
        }
    }
}
