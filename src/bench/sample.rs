//! The data that workloads draw their batches from.

use rand::SeedableRng;
use rand::seq::index;
use rand_pcg::Pcg64Mcg;

use super::case::default_shape;
use super::{Case, Work, first_weights};
use crate::diagram::{Channels, Coordinates, EssentialPoints, Orbits, Preparation};
use crate::model::{Architecture, Description, Member, Network, append_points};
use crate::ops::{Extent, Point, Set};
use crate::{Device, Diagrams, Error, Model, Result};

/// The typical batch is the median of this many.
const DRAWS: usize = 101;
/// Diagrams with more tokens than this on average get ORBIT5K's batch size.
const LONG_SET: usize = 256;
/// Twice the largest chunk of a large card.
const TUNED_CALL_TOKENS: usize = 1 << 21;

/// Diagrams, and their points as a network takes them.
pub struct Sample {
    pub(super) diagrams: Diagrams,
    pub(super) channels: Channels,
    pub(super) points: Vec<Point>,
    bounds: Vec<usize>,
    /// Each diagram's tokens: its points and CLS.
    pub(super) lengths: Vec<usize>,
    /// Each diagram's points in each channel.
    channel_sizes: Vec<usize>,
}

impl Sample {
    /// Prepares `diagrams`. They need no labels.
    pub fn new(diagrams: Diagrams) -> Result<Self> {
        if diagrams.is_empty() {
            return Err(Error::input("there are no diagrams to time"));
        }
        let rows: Vec<usize> = (0..diagrams.len()).collect();
        let channels = Channels::of(&diagrams, EssentialPoints::Keep)?;
        let preparation = Preparation::fit(Coordinates::Raw, &channels, &diagrams, &rows)?;
        let prepared = preparation.apply(&channels, &diagrams)?;
        let (mut points, mut bounds) = (Vec::with_capacity(diagrams.points().len()), vec![0]);
        append_points(&prepared, &diagrams, 0..diagrams.len(), &mut points, &mut bounds);
        let lengths = bounds.windows(2).map(|pair| 1 + pair[1] - pair[0]).collect();
        let mut channel_sizes = vec![0; diagrams.len() * channels.len()];
        for (pair, sizes) in bounds.windows(2).zip(channel_sizes.chunks_mut(channels.len())) {
            points[pair[0]..pair[1]].iter().for_each(|point| sizes[point.channel as usize] += 1);
        }
        Ok(Self { diagrams, channels, points, bounds, lengths, channel_sizes })
    }

    /// 4,000 orbits with about 30 points in a diagram, the size of a molecule's.
    pub fn short_orbits() -> Result<Self> {
        Self::new(Orbits::new(800, 21, 0)?.diagrams(|| ())?)
    }

    /// 100 orbits like those of ORBIT5K, with about 1,900 points in a diagram.
    pub fn long_orbits() -> Result<Self> {
        Self::new(Orbits::new(20, 1000, 0)?.diagrams(|| ())?)
    }

    /// The paper's batch size for such diagrams, or less where a step would take `device` seconds.
    pub fn usual_batch(&self, device: &Device) -> usize {
        match (self.has_long_sets(), device.is_cuda()) {
            (false, _) => 64,
            (true, true) => 16,
            (true, false) => 2,
        }
    }

    /// The paper's ten folds of five seeds, or one fold where that would be slow.
    pub fn usual_runs(&self, device: &Device) -> usize {
        if device.is_cuda() && !self.has_long_sets() { 50 } else { 5 }
    }

    fn has_long_sets(&self) -> bool {
        self.mean_tokens() > LONG_SET + 1
    }

    fn mean_tokens(&self) -> usize {
        1 + self.points.len() / self.lengths.len()
    }

    /// What [`tune`](super::tune) is usually given: jobs of either recipe, and calls of several chunks.
    pub fn tuning_cases(&self, device: &Device) -> Vec<Case> {
        let (batch, runs) = (self.usual_batch(device), self.usual_runs(device));
        let many = Case::new(Work::Model, (TUNED_CALL_TOKENS / self.mean_tokens()).max(1));
        let of_default = |case| Case { architecture: default_shape(), ..case };
        vec![
            Case::new(Work::Train, batch),
            Case { runs, ..Case::new(Work::Train, batch) },
            of_default(Case { runs: 6 * runs, ..Case::new(Work::Train, batch) }),
            Case::new(Work::Encode, 16 * batch),
            many,
            of_default(many),
        ]
    }

    /// Training alone and in a group, encoding on the device and through a model, and one diagram.
    pub fn usual_cases(&self, device: &Device) -> Vec<Case> {
        let (batch, runs) = (self.usual_batch(device), self.usual_runs(device));
        vec![
            Case::new(Work::Train, batch),
            Case { runs, ..Case::new(Work::Train, batch) },
            Case::new(Work::Encode, 4 * batch),
            Case::new(Work::Model, 4 * batch),
            Case::new(Work::Model, 1),
        ]
    }

    /// The diagrams of `case`, run after run: of many seeded draws, the one with the median sum of
    /// squared lengths. A run repeats a diagram only when it has taken all the others.
    pub fn typical_rows(&self, case: &Case) -> Result<Vec<usize>> {
        case.check()?;
        let count = self.lengths.len();
        let draw = |seed: usize| {
            let (mut random, mut rows) = (Pcg64Mcg::seed_from_u64(seed as u64), Vec::new());
            for _ in 0..case.runs {
                rows.extend((0..count).cycle().take(case.batch / count * count));
                rows.extend(index::sample(&mut random, count, case.batch % count));
            }
            rows
        };
        let mut seeds: Vec<usize> = (0..DRAWS).collect();
        seeds.sort_by_cached_key(|&seed| {
            draw(seed).into_iter().map(|row| (self.lengths[row] as u128).pow(2)).sum::<u128>()
        });
        Ok(draw(seeds[DRAWS / 2]))
    }

    /// The points and CLS tokens of [`Self::typical_rows`].
    pub fn typical_tokens(&self, case: &Case) -> Result<usize> {
        Ok(self.typical_rows(case)?.into_iter().map(|row| self.lengths[row]).sum())
    }

    pub(super) fn network(&self, architecture: &Architecture) -> Result<Network> {
        let classes = self.diagrams.labels().map_or(0, |labels| labels.names().len());
        Network::new(architecture, self.channels.len(), classes.max(2))
    }

    /// An untrained model, which is as fast as a trained one.
    pub(super) fn model(&self, device: &Device, architecture: &Architecture) -> Result<Model> {
        let network = self.network(architecture)?;
        // The default recipe's map is much of the host's work.
        let coordinates = if architecture.summary > 0 { Coordinates::Power } else { Coordinates::Raw };
        let rows: Vec<usize> = (0..self.diagrams.len()).collect();
        let preparation = Preparation::fit(coordinates, &self.channels, &self.diagrams, &rows)?;
        let description = Description {
            architecture: *architecture,
            channels: self.channels.clone(),
            classes: (0..network.outputs()).map(|class| class.to_string()).collect(),
            targets: Vec::new(),
            multilabel: false,
            covariates: Vec::new(),
            origin: None,
            range: None,
            ridge: None,
            blend: None,
            errors: None,
            novelty: None,
            members: vec![Member { preparation, scaling: Default::default() }],
            training: serde_json::Value::Null,
        };
        Model::new(description, &[first_weights(&network)], device)
    }

    /// What the network of `case` makes of the points, and the labelled sets of `rows` among those.
    pub(super) fn sets(&self, case: &Case, rows: &[usize]) -> Result<(Vec<Point>, Vec<Set>)> {
        let (mut points, mut sets) = (self.points.clone(), Vec::new());
        self.network(&case.architecture)?.tokenise(&mut points, &self.bounds, &mut sets);
        let label = |row: usize| self.diagrams.labels().map_or(0, |labels| labels.codes()[row]);
        Ok((points, rows.iter().map(|&row| sets[row].label(label(row))).collect()))
    }

    /// The most tokens that the network of `case` makes of each diagram.
    pub(super) fn tokens(&self, case: &Case) -> Vec<usize> {
        let cap = case.architecture.token_cap(None).unwrap_or(usize::MAX);
        let attended = |sizes: &[usize]| sizes.iter().map(|&size| size.min(cap)).sum();
        let sizes = self.channel_sizes.chunks(self.channels.len());
        sizes.map(|sizes| case.architecture.most_tokens(attended(sizes))).collect()
    }

    /// The room that training reserves for any batch of this size, not only the typical one.
    pub(super) fn extent(&self, case: &Case) -> Extent {
        let tokens = self.tokens(case);
        Extent::of_draws(&tokens.repeat(case.batch.div_ceil(tokens.len())), case.batch, case.runs)
    }
}
