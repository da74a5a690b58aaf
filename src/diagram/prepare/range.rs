//! The range of a stream of values, leaving out wild ones.

/// One value in this many, at each end, lies outside the bulk.
const TAIL_SHARE: usize = 100;
/// A value is wild if it lies more than this many widths of the bulk outside it. The factor is
/// irrational so that whole-number data never falls on the fence, where rounding would decide.
const FENCE: f64 = std::f64::consts::PI;
/// Values closer than this, relative to their size, differ by rounding alone.
const ROUNDING: f64 = 1e-13;

/// For each of `channels`, the least and greatest of its values that is not wild. `values` gives
/// each finite value with its channel, and is called twice.
pub(super) fn robust_ranges(
    channels: usize,
    mut values: impl FnMut(&mut RangeFinders),
) -> Vec<Option<(f64, f64)>> {
    let mut finders = RangeFinders { counts: vec![0; channels], finders: Vec::new() };
    values(&mut finders);
    finders.finders = finders.counts.iter().copied().map(RangeFinder::new).collect();
    values(&mut finders);
    finders.finders.into_iter().map(|finder| finder.tails().range()).collect()
}

/// Counts the values in the first pass, and ranks them in the second.
pub(super) struct RangeFinders {
    counts: Vec<usize>,
    finders: Vec<RangeFinder>,
}

impl RangeFinders {
    #[inline]
    pub fn add(&mut self, channel: usize, value: f64) {
        match self.finders.get_mut(channel) {
            Some(finder) => finder.add(value),
            None => self.counts[channel] += 1,
        }
    }
}

/// Finds the exact robust range in one pass, holding only the two tails.
struct RangeFinder {
    low: Tail,
    /// Holds negated values.
    high: Tail,
}

impl RangeFinder {
    /// A finder for `count` values, all finite.
    fn new(count: usize) -> Self {
        // Two at least, since a wild point has two wild coordinates.
        let outside = (count / TAIL_SHARE).max(2).min(count.saturating_sub(1) / 4);
        Self { low: Tail::new(outside + 1), high: Tail::new(outside + 1) }
    }

    #[inline]
    fn add(&mut self, value: f64) {
        self.low.add(value);
        self.high.add(-value);
    }

    fn tails(self) -> Tails {
        Tails { low: self.low.finish(), high: self.high.finish().into_iter().map(|value| -value).collect() }
    }
}

/// The values at either end that settle a robust range, with the innermost last.
pub(super) struct Tails {
    low: Vec<f64>,
    high: Vec<f64>,
}

impl Tails {
    /// `values` are all finite.
    pub fn of(values: &[f64]) -> Self {
        let mut finder = RangeFinder::new(values.len());
        values.iter().for_each(|&value| finder.add(value));
        finder.tails()
    }

    /// Those of the same values after a map that keeps their order.
    pub fn mapped(&self, map: impl Fn(f64) -> f64) -> Self {
        let [low, high] = [&self.low, &self.high].map(|tail| tail.iter().map(|&value| map(value)).collect());
        Self { low, high }
    }

    /// The least and greatest value that is not wild; they are equal for constant values.
    pub fn range(&self) -> Option<(f64, f64)> {
        let (bulk_low, bulk_high) = (*self.low.last()?, *self.high.last()?);
        let tails = self.low.iter().chain(&self.high).copied();
        if !nearly_equal(bulk_low, bulk_high) {
            let reach = FENCE * (bulk_high - bulk_low);
            let tame = tails.filter(|value| (bulk_low - reach..=bulk_high + reach).contains(value));
            return Some(
                tame.fold((bulk_low, bulk_high), |(low, high), value| (low.min(value), high.max(value))),
            );
        }
        // The bulk is one value, so the few others set the scale.
        let others: Vec<_> = tails.filter(|&value| !nearly_equal(value, bulk_low)).collect();
        let (low, high) = Self::of(&others).range().unwrap_or((bulk_low, bulk_low));
        Some((low.min(bulk_low), high.max(bulk_low)))
    }
}

#[inline]
pub(super) fn nearly_equal(a: f64, b: f64) -> bool {
    (a - b).abs() <= ROUNDING * a.abs().max(b.abs())
}

/// The `size` least values of a stream.
struct Tail {
    size: usize,
    values: Vec<f64>,
    bound: f64,
}

impl Tail {
    fn new(size: usize) -> Self {
        Self { size, values: Vec::new(), bound: f64::INFINITY }
    }

    #[inline]
    fn add(&mut self, value: f64) {
        if value < self.bound {
            self.values.push(value);
            if self.values.len() == 2 * self.size {
                self.trim();
            }
        }
    }

    fn trim(&mut self) {
        if self.values.len() >= self.size {
            self.bound = *self.values.select_nth_unstable_by(self.size - 1, f64::total_cmp).1;
            self.values.truncate(self.size);
        }
    }

    /// The values, with the greatest last.
    fn finish(mut self) -> Vec<f64> {
        self.trim();
        self.values
    }
}
