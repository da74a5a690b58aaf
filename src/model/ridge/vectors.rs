//! Vectors without labels whose Euclidean distances can be used as they are.
//!
//! Each value of the head's views becomes its rank among reference diagrams, and the views weigh alike.

use rand::seq::SliceRandom;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::coder::{Column, PARTS, Ranks};
use super::views::{Features, Views};
use crate::diagram::Prepared;
use crate::seed::Seed;

/// The ranks are fitted on this many random diagrams, and on one more for each channel that those lack.
const SAMPLE_ROWS: usize = 1024;
/// Each view keeps this many values: those that vary most.
const VIEW_COLUMNS: usize = 1024;
const VIEW_NAMES: [&str; 3] = ["sum", "count", "statistic"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RankVectors {
    views: Views,
    columns: Vec<RankColumn>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct RankColumn {
    view: usize,
    place: usize,
    ranks: Ranks,
    /// The rank's mean over the reference, and what its difference from that is multiplied by.
    mean: f32,
    factor: f32,
}

impl RankVectors {
    /// There are no columns if the `count` diagrams do not differ.
    pub fn fit(prepared: &Prepared, count: usize, seed: Seed) -> Self {
        let mut rows = Vec::from_iter(0..count);
        rows.shuffle(&mut seed.named("ranks").generator());
        let (mut sample, mut seen, mut room) = (Vec::new(), Vec::new(), Vec::new());
        for row in rows {
            let mut is_taken = sample.len() < SAMPLE_ROWS;
            prepared.for_each(row, &mut room, |_, channel| {
                seen.resize(seen.len().max(channel as usize + 1), false);
                is_taken |= !std::mem::replace(&mut seen[channel as usize], true);
            });
            sample.extend(is_taken.then_some(row));
        }
        let (views, size) = (Views::fit(prepared, &sample), sample.len());
        let values = |features: &mut Features, &row: &usize| views.read(prepared, row, features).clone();
        let values: Vec<_> = sample.par_iter().map_init(Features::default, values).collect();
        let rows = Vec::from_iter(values.iter().map(|[a, b, c]| [&a[..], b, c, &[]]));
        let column = |&Column { part: view, place, .. }: &Column| {
            let ranks = Ranks::fit(rows.iter().map(|row| row[view][place]).collect());
            let all = || rows.iter().map(|row| ranks.extended(row[view][place]));
            let mean = all().sum::<f32>() / size as f32;
            let variance = all().map(|rank| (rank - mean).powi(2)).sum::<f32>() / size as f32;
            (RankColumn { view, place, ranks, mean, factor: 0.0 }, variance)
        };
        let mut columns = Vec::new();
        for view in Column::fit(&rows).chunk_by(|a, b| a.part == b.part) {
            let mut kept = view.to_vec();
            Column::keep_widest(&mut kept, VIEW_COLUMNS, [1.0; PARTS]);
            let (own, variances): (Vec<_>, Vec<_>) = kept.par_iter().map(column).unzip();
            // The reference's vectors have a mean squared length of 1.
            let factor = (VIEW_NAMES.len() as f32 * variances.iter().sum::<f32>()).max(1e-6).sqrt().recip();
            columns.extend(own.into_iter().map(|own| RankColumn { factor, ..own }));
        }
        Self { views, columns }
    }

    pub fn frequencies(&self) -> &[[f32; 2]] {
        &self.views.frequencies
    }

    pub fn width(&self) -> usize {
        self.columns.len()
    }

    /// Fills `out` with one row for each diagram.
    pub fn encode(&self, prepared: &Prepared, out: &mut [f32]) {
        out.par_chunks_mut(self.width()).enumerate().for_each_init(
            Features::default,
            |features, (row, out)| {
                let values = self.views.read(prepared, row, features);
                for (out, own) in out.iter_mut().zip(&self.columns) {
                    *out = (own.ranks.extended(values[own.view][own.place]) - own.mean) * own.factor;
                }
            },
        );
    }

    /// Each column's channel, its view, and its place among that channel's values in that view.
    pub fn names(&self, channels: &[String]) -> Vec<String> {
        let owners = self.views.owners();
        let name = |&RankColumn { view, place, .. }: &RankColumn| {
            let owner = owners[view][place];
            let first = owners[view].partition_point(|&other| other < owner);
            format!("{} {} {}", channels[self.views.channel(owner)], VIEW_NAMES[view], place - first)
        };
        self.columns.iter().map(name).collect()
    }
}
