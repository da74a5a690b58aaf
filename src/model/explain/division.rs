//! Divides a diagram's output among its points: Owen values over a balanced tree of regions.
//!
//! The root holds the output of all points less that of none. A region's share goes to its halves
//! by what each adds, with and without the other, in each of the region's contexts: the choices of
//! other regions that are present. Points that can stand in for each other therefore share the
//! credit, where leaving out one at a time would give them none. The regions that move the output
//! most are divided first, and those that the budget does not reach share theirs evenly.

use std::cmp::Ordering;
use std::ops::Range;

use rand::Rng;
use rand_pcg::Pcg64Mcg;

use crate::seed::Seed;

/// A large diagram spends its budget on depth, but keeps this many contexts for each region.
const LEAST_CONTEXTS: usize = 4;
/// A context in which a region adds nothing may hide halves that cancel, so it keeps some chance.
const LEAST_CHANCE: f64 = 0.1;

/// `(channel, birth, death)`.
pub(super) type Point = (u16, f64, f64);

/// Equal points, which nothing can tell apart.
struct Site {
    point: Point,
    /// Their places in the diagram.
    copies: Vec<usize>,
}

/// Neighbouring sites, and their share of the output.
struct Region {
    sites: Range<usize>,
    share: f64,
    /// What it adds, in absolute value, averaged over `contexts`.
    influence: f64,
    contexts: Vec<Context>,
}

#[derive(Clone)]
struct Context {
    present: Vec<Range<usize>>,
    weight: f64,
    /// The output without the region and with it.
    without: f64,
    with: f64,
}

/// One diagram's division under way. The caller alternates [`Self::ask`] and [`Self::answer`], so
/// that the questions of many diagrams make one batch.
pub(super) struct Division {
    sites: Vec<Site>,
    open: Vec<Region>,
    single: Vec<Region>,
    asked: Option<Region>,
    most_contexts: usize,
    evaluations_left: usize,
    random: Pcg64Mcg,
}

impl Division {
    /// `points` come with their places. `none` and `all` are the outputs for none and all of them.
    pub fn new(
        mut points: Vec<(usize, Point)>,
        [none, all]: [f64; 2],
        evaluations: usize,
        seed: Seed,
    ) -> Self {
        points.sort_unstable_by(|a, b| by_birth(&a.1, &b.1));
        let site = |equal: &[(usize, Point)]| Site {
            point: equal[0].1,
            copies: equal.iter().map(|&(place, _)| place).collect(),
        };
        let sites: Vec<_> = points.chunk_by(|a, b| a.1 == b.1).map(site).collect();
        let contexts = vec![Context { present: Vec::new(), weight: 1.0, without: none, with: all }];
        let root = Region::new(0..sites.len(), contexts);
        let mut division = Self {
            most_contexts: (evaluations / (2 * sites.len().max(1))).max(LEAST_CONTEXTS),
            sites,
            open: Vec::new(),
            single: Vec::new(),
            asked: None,
            evaluations_left: evaluations,
            random: seed.generator(),
        };
        division.keep(root);
        division
    }

    /// About the most points in one round of questions about a diagram of `points`.
    pub fn round_points(points: usize, evaluations: usize) -> usize {
        (2 * LEAST_CONTEXTS * points).max(evaluations).min(2 * points * points)
    }

    /// Gives `question` each part of the diagram whose output is needed next; none once it is done.
    pub fn ask(&mut self, mut question: impl FnMut(&mut dyn Iterator<Item = Point>)) {
        let by_influence = |&a: &usize, &b: &usize| self.open[a].influence.total_cmp(&self.open[b].influence);
        let next = (0..self.open.len()).max_by(by_influence);
        let affordable = |&next: &usize| {
            2 * self.open[next].contexts.len().min(self.most_contexts) <= self.evaluations_left
        };
        let Some(next) = next.filter(affordable) else { return };
        let mut region = self.open.swap_remove(next);
        thin(&mut region.contexts, self.most_contexts, self.random.random());
        self.evaluations_left -= 2 * region.contexts.len();
        arrange(&mut self.sites[region.sites.clone()]);
        for (context, half) in
            region.contexts.iter().flat_map(|context| region.halves().map(|half| (context, half)))
        {
            let sites = context.present.iter().cloned().chain([half]).flat_map(|range| &self.sites[range]);
            question(&mut sites.flat_map(|site| site.copies.iter().map(|_| site.point)));
        }
        self.asked = Some(region);
    }

    /// Takes the outputs for the last questions, in their order.
    pub fn answer(&mut self, outputs: &mut impl Iterator<Item = f64>) {
        let Some(region) = self.asked.take() else { return };
        let (halves, mut contexts) = (region.halves(), [Vec::new(), Vec::new()]);
        for context in &region.contexts {
            let alone = [(); 2].map(|()| outputs.next().unwrap_or(context.without));
            let weight = context.weight / 2.0;
            for (own, other) in [(0, 1), (1, 0)] {
                let mut second = Context { weight, without: alone[other], ..context.clone() };
                second.present.push(halves[other].clone());
                contexts[own].extend([Context { weight, with: alone[own], ..context.clone() }, second]);
            }
        }
        let halves: Vec<_> =
            halves.into_iter().zip(contexts).map(|(sites, own)| Region::new(sites, own)).collect();
        // Thinning leaves the sum a little off. The difference goes where the influence is, so that
        // a point without any stays at zero.
        let missing = region.share - halves[0].share - halves[1].share;
        let influence = halves[0].influence + halves[1].influence;
        for mut half in halves {
            half.share += missing * if influence > 0.0 { half.influence / influence } else { 0.5 };
            self.keep(half);
        }
    }

    /// Each point's place, its share, and the number of points that were given that share together.
    pub fn shares(&self) -> impl Iterator<Item = (usize, f64, usize)> {
        self.open.iter().chain(&self.single).flat_map(|region| {
            let places = || self.sites[region.sites.clone()].iter().flat_map(|site| &site.copies);
            let count = places().count();
            places().map(move |&place| (place, region.share / count as f64, count))
        })
    }

    fn keep(&mut self, region: Region) {
        match region.sites.len() {
            0 | 1 => self.single.push(Region { contexts: Vec::new(), ..region }),
            _ => self.open.push(region),
        }
    }
}

impl Region {
    fn new(sites: Range<usize>, contexts: Vec<Context>) -> Self {
        let gains = || contexts.iter().map(|context| context.weight * (context.with - context.without));
        Self { sites, share: gains().sum(), influence: gains().map(f64::abs).sum(), contexts }
    }

    /// Equal halves make a point as likely to be added first as any other. Otherwise what the model
    /// says of one stray point alone, which it never saw in training, would weigh on that point.
    fn halves(&self) -> [Range<usize>; 2] {
        let middle = self.sites.start + self.sites.len() / 2;
        [self.sites.start..middle, middle..self.sites.end]
    }
}

fn by_birth(a: &Point, b: &Point) -> Ordering {
    a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)).then(a.2.total_cmp(&b.2))
}

/// Sorts by channel, then along the axis on which the middle site's channel is wider.
fn arrange(sites: &mut [Site]) {
    sites.sort_unstable_by(|a, b| by_birth(&a.point, &b.point));
    let channel = sites[sites.len() / 2].point.0;
    let width = |axis: fn(Point) -> f64| {
        let own = sites.iter().filter(|site| site.point.0 == channel);
        let values = own.map(|site| axis(site.point) / 2.0).filter(|value| value.is_finite());
        values.clone().fold(f64::MIN, f64::max) - values.fold(f64::MAX, f64::min)
    };
    if width(|point| point.2) > width(|point| point.1) {
        sites.sort_by(|a, b| a.point.0.cmp(&b.point.0).then(a.point.2.total_cmp(&b.point.2)));
    }
}

/// Keeps at most `most` contexts, each with a chance that grows with what the region adds in it,
/// and divides their weights by that chance. `offset` is uniform in [0, 1).
fn thin(contexts: &mut Vec<Context>, most: usize, offset: f64) {
    if contexts.len() <= most {
        return;
    }
    let gain = |context: &Context| (context.with - context.without).abs();
    let mean = contexts.iter().map(gain).sum::<f64>() / contexts.len() as f64;
    let size = |context: &Context| {
        context.weight * if mean > 0.0 { gain(context) / mean + LEAST_CHANCE } else { 1.0 }
    };
    // In their own order, idle and telling contexts alternate, and even steps could hit only one kind.
    contexts.sort_by(|a, b| size(b).total_cmp(&size(a)));
    // The largest are certain, and the others share the places that are left.
    let sizes: Vec<_> = contexts.iter().map(size).collect();
    let (mut rest, mut certain) = (sizes.iter().sum::<f64>(), 0);
    while certain + 1 < most && sizes[certain] * (most - certain) as f64 > rest {
        (rest, certain) = (rest - sizes[certain], certain + 1);
    }
    let (scale, mut reached) = ((most - certain) as f64 / rest, offset);
    contexts.retain_mut(|context| {
        let (chance, before) = ((size(context) * scale).min(1.0), reached);
        reached += chance;
        context.weight /= chance;
        reached.floor() > before.floor()
    });
    contexts.truncate(most);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cloud(count: usize) -> Vec<Point> {
        let mut random = Seed(count as u64).generator();
        (0..count).map(|place| (place as u16 % 2, random.random(), random.random())).collect()
    }

    /// The shares in the order of `points`, and the evaluations that they took.
    fn divide(
        points: &[Point],
        evaluations: usize,
        seed: u64,
        game: impl Fn(&[Point]) -> f64,
    ) -> (Vec<f64>, usize) {
        let placed = points.iter().copied().enumerate().collect();
        let mut division = Division::new(placed, [game(&[]), game(points)], evaluations, Seed(seed));
        let (mut shares, mut used) = (vec![f64::NAN; points.len()], 0);
        loop {
            let mut outputs = Vec::new();
            division.ask(|part| outputs.push(game(&part.collect::<Vec<_>>())));
            if outputs.is_empty() {
                division.shares().for_each(|(place, share, _)| shares[place] = share);
                return (shares, used);
            }
            used += outputs.len();
            division.answer(&mut outputs.into_iter());
        }
    }

    fn any_of(planted: &[Point]) -> impl Fn(&[Point]) -> f64 {
        move |part| f64::from(part.iter().any(|point| planted.contains(point)))
    }

    #[test]
    fn a_sum_over_points_gives_each_its_term() {
        let (points, term) = (cloud(16), |point: &Point| point.2 - point.1);
        let (shares, _) = divide(&points, 512, 0, |part| 3.0 + part.iter().map(term).sum::<f64>());
        assert!(points.iter().zip(shares).all(|(point, share)| (share - term(point)).abs() < 1e-12));
    }

    #[test]
    fn points_that_replace_or_need_each_other_share_evenly() {
        let points = cloud(16);
        let both = |part: &[Point]| f64::from(part.contains(&points[0]) && part.contains(&points[1]));
        let mut wanted = [0.0; 16];
        wanted[..2].fill(0.5);
        assert_eq!(divide(&points, 512, 0, both).0, wanted);
        assert_eq!(divide(&points, 512, 0, any_of(&points[..2])).0, wanted);
    }

    #[test]
    fn scattered_redundant_points_rank_first_within_the_budget() {
        for (count, planted) in [(30, 1), (30, 10), (300, 8), (2000, 1), (2000, 5)] {
            let points = cloud(count);
            for seed in 0..20 {
                let (shares, used) = divide(&points, 512, seed, any_of(&points[..planted]));
                let least = shares[..planted].iter().copied().fold(f64::MAX, f64::min);
                assert!(shares[planted..].iter().all(|&share| share < least), "{planted} of {count}");
                assert!(used <= 512 && (shares.iter().sum::<f64>() - 1.0).abs() < 1e-12);
            }
        }
    }

    #[test]
    fn sampled_contexts_come_close_to_all_of_them() {
        let points = cloud(60);
        let game = |part: &[Point]| {
            let mean = part.iter().map(|point| (5.0 * point.1).sin()).sum::<f64>() / (part.len() + 5) as f64;
            (3.0 * mean).tanh()
        };
        let exact = divide(&points, 1 << 16, 0, game).0;
        assert_eq!(exact, divide(&points, 1 << 16, 1, game).0);
        let sampled = divide(&points, 512, 0, game).0;
        let error: f64 = exact.iter().zip(&sampled).map(|(a, b)| (a - b).abs()).sum();
        let size: f64 = exact.iter().map(|share| share.abs()).sum();
        assert!(error > 0.0 && error < 0.25 * size, "{error} of {size}");
    }
}
