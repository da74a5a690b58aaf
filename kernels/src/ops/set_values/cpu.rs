use super::Forward;
use crate::ops::cpu::{Stage, Tile};

impl Stage for Forward {
    fn compute(&self, tile: &Tile) {
        let (y, plan) = (tile.of(self.y), tile.run.plan);
        let sets = plan.values.chunks_exact(plan.values_per_set).skip(tile.plan.first_set as usize);
        y.fill(0.0);
        for (row, values) in (0..y.rows()).zip(sets) {
            y.row(row).iter().zip(&values[self.columns.clone()]).for_each(|(cell, &value)| cell.set(value));
        }
    }
}
