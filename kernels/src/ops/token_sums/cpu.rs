use std::ops::Range;

use super::{Backward, Forward};
use crate::ops::Point;
use crate::ops::cpu::{Stage, Tile};

/// Each run of neighbouring `points` in one of the `channels`: that channel, and the run's places.
fn by_channel(points: &[Point], channels: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
    let runs = points.chunk_by(|a, b| a.channel == b.channel).scan(0, |end, alike| {
        *end += alike.len();
        Some((alike[0].channel as usize, *end - alike.len()..*end))
    });
    runs.filter(move |&(channel, _)| channel < channels)
}

impl Stage for Forward {
    fn compute(&self, tile: &Tile) {
        // SAFETY: this stage only reads `x`, and is alone in its chain.
        let x = unsafe { tile.run.tensor(self.x) };
        for piece in self.pieces.starting_in(tile) {
            let first = tile.run.first_token(piece.set);
            let rows = x.sub_rows(first + piece.places.start.max(self.skipped)..first + piece.places.end);
            piece.sum.fill(0.0);
            let counts = &piece.sum.row(0)[x.cols() * self.channels.unwrap_or(1)..];
            counts.first().inspect(|count| count.set(rows.rows() as f32));
            let Some(channels) = self.channels else {
                piece.sum.sub_cols(0..x.cols()).add_rows(rows);
                continue;
            };
            for (channel, own) in by_channel(tile.run.points_at(piece.set, piece.places), channels) {
                counts[1 + channel].set(counts[1 + channel].get() + own.len() as f32);
                piece.sum.sub_cols(channel * x.cols()..(channel + 1) * x.cols()).add_rows(rows.sub_rows(own));
            }
        }
    }
}

impl Stage for Backward {
    fn compute(&self, tile: &Tile) {
        // SAFETY: a chain over the tokens only reads this tensor of the sets.
        let (dx, dy) = (tile.of(self.dx.var), unsafe { tile.run.tensor(self.dy) });
        for share in tile.set_rows() {
            let first = share.rows.start + self.skipped.saturating_sub(share.places.start);
            let (summed, dy) =
                (dx.sub_rows(first..share.rows.end), dy.sub_rows(share.index..share.index + 1));
            if !self.dx.accumulate {
                // A point may be in none of the channels.
                let end = if self.channels.is_some() { share.rows.end } else { first };
                dx.sub_rows(share.rows.start..end).fill(0.0);
            }
            let pass_back = |(channel, rows): (usize, Range<usize>)| {
                let (own, gradient) = (summed.sub_rows(rows), dy.sub_cols(channel * dx.cols()..dy.cols()));
                own.set_sum(gradient.repeated(own.rows()), self.dx.accumulate.then_some(own));
            };
            match self.channels {
                None => pass_back((0, 0..summed.rows())),
                Some(all) => by_channel(tile.run.points_at(share.set, share.places), all).for_each(pass_back),
            }
        }
    }
}
