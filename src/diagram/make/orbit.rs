//! The ORBIT benchmark: orbits of the linked twist map, classed by its rate.

use rand::Rng;
use rand_pcg::Pcg64;

use super::{alpha, alpha_persistence};
use crate::diagram::Diagrams;
use crate::diagram::set::Points;
use crate::{Error, Result};

const MAX_POINTS: usize = 1_000_000;
const MAX_TOTAL_POINTS: usize = 200_000_000;
/// Whether a shorter-lived point exists depends on rounding.
const SHORTEST_LIFETIME: f64 = 1e-9;

/// A set of orbits. The default is ORBIT5K.
///
/// ```
/// use ppe::diagram::Orbits;
///
/// let orbits = Orbits::new(2, 50, 0)?.with_noise(0.1)?;
/// assert_eq!((orbits.count(), orbits.diagrams(|| ())?.len()), (10, 10));
/// # Ok::<(), ppe::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Orbits {
    per_class: usize,
    points: usize,
    seed: u64,
    noise: f64,
}

impl Default for Orbits {
    fn default() -> Self {
        Self { per_class: 1000, points: 1000, seed: 0, noise: 0.0 }
    }
}

impl Orbits {
    /// The map's rate in classes 0 to 4.
    pub const RATES: [f64; 5] = [2.5, 3.5, 4.0, 4.1, 4.3];

    /// `per_class` orbits for each rate, of `points` points each.
    pub fn new(per_class: usize, points: usize, seed: u64) -> Result<Self> {
        let total = per_class.saturating_mul(Self::RATES.len()).saturating_mul(points);
        if per_class == 0 || !(2..=MAX_POINTS).contains(&points) || total > MAX_TOTAL_POINTS {
            return Err(Error::input(format!("cannot make {per_class} orbits per class with {points} points each")).help(
                format!("ask for at least one orbit, of 2 to {MAX_POINTS} points, and at most {MAX_TOTAL_POINTS} points in all"),
            ));
        }
        Ok(Self { per_class, points, seed, noise: 0.0 })
    }

    /// Replaces this share of each diagram's points by uniform draws from the diagram's bounding
    /// box. They keep their channels. A larger share replaces the same points and more.
    pub fn with_noise(self, share: f64) -> Result<Self> {
        if !(0.0..=1.0).contains(&share) {
            return Err(
                Error::input(format!("the noise is {share}")).help("give a share of the points, from 0 to 1")
            );
        }
        Ok(Self { noise: share, ..self })
    }

    /// The number of orbits.
    pub fn count(&self) -> usize {
        self.per_class * Self::RATES.len()
    }

    /// Each orbit's [`alpha_persistence`], class after class, on all cores. `progress` is called
    /// as each is done.
    pub fn diagrams(&self, progress: impl Fn() + Sync) -> Result<Diagrams> {
        let mut diagrams = alpha::diagrams(self.count(), &|row| self.diagram(row), &progress)?;
        if self.noise > 0.0 {
            diagrams = diagrams.with_origin(format!("{}, with noise {}", alpha::ORIGIN, self.noise));
        }
        diagrams.with_labels((0..self.count()).map(|row| row / self.per_class))
    }

    fn diagram(&self, row: usize) -> Result<Points> {
        let mut generator = numpy_generator([row as u32, self.seed as u32, (self.seed >> 32) as u32, 0]);
        let mut points = alpha_persistence(&self.cloud(Self::RATES[row / self.per_class], &mut generator))?;
        if self.noise > 0.0 {
            replace_by_noise(&mut points, self.noise, &mut generator);
        }
        Ok(points)
    }

    fn cloud(&self, rate: f64, generator: &mut Pcg64) -> Vec<[f64; 2]> {
        let (mut x, mut y): (f64, f64) = (generator.random(), generator.random());
        let step = |_| {
            x = (x + rate * y * (1.0 - y)).fract();
            y = (y + rate * x * (1.0 - x)).fract();
            [x, y]
        };
        (0..self.points).map(step).collect()
    }
}

/// The points are put in an order that no rounding can change, so that another program can draw the same noise.
fn replace_by_noise(points: &mut Points, share: f64, generator: &mut Pcg64) {
    points.retain(|(_, birth, death)| death - birth >= SHORTEST_LIFETIME);
    let place = |&(_, birth, death): &(u16, f64, f64)| birth + std::f64::consts::PI * death;
    points.sort_unstable_by(|a, b| a.0.cmp(&b.0).then(place(a).total_cmp(&place(b))));
    let (mut low, mut high) = ([f64::INFINITY; 2], [f64::NEG_INFINITY; 2]);
    for &(_, birth, death) in &*points {
        (low, high) = ([low[0].min(birth), low[1].min(death)], [high[0].max(birth), high[1].max(death)]);
    }
    let replaced = (share * points.len() as f64).round_ties_even() as usize;
    let mut draws: Vec<_> = points.iter_mut().map(|point| (generator.random::<[f64; 3]>(), point)).collect();
    draws.sort_by(|(a, _), (b, _)| a[0].total_cmp(&b[0]));
    for ([_, x, y], (_, birth, death)) in draws.into_iter().take(replaced) {
        (*birth, *death) = (low[0] + x * (high[0] - low[0]), low[1] + y * (high[1] - low[1]));
    }
}

/// The generator that `numpy.random.default_rng(entropy)` gives.
///
/// The map is chaotic, so other programs can only be compared with this one if they start from the
/// same bits. This follows NumPy's SeedSequence, whose output is fixed across versions.
fn numpy_generator(entropy: [u32; 4]) -> Pcg64 {
    let fold = |value: u32| value ^ (value >> 16);
    let hasher = |mut constant: u32, multiplier: u32| {
        move |value: u32| {
            let masked = value ^ constant;
            constant = constant.wrapping_mul(multiplier);
            fold(masked.wrapping_mul(constant))
        }
    };
    let mut hash = hasher(0x43b0_d7e5, 0x931e_8875);
    let mut pool = entropy.map(&mut hash);
    for source in 0..4 {
        for target in (0..4).filter(|&target| target != source) {
            let hashed = hash(pool[source]).wrapping_mul(0x4973_f715);
            pool[target] = fold(pool[target].wrapping_mul(0xca01_f9dd).wrapping_sub(hashed));
        }
    }
    let mut hash = hasher(0x8b51_f9dd, 0x58f3_8ded);
    let [state, stream] = [(); 2].map(|()| {
        let [a, b, c, d] = pool.map(&mut hash).map(u128::from);
        b << 96 | a << 64 | d << 32 | c
    });
    Pcg64::new(state, stream)
}
