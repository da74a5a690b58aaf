//! What one step works on: for each run that takes part, its sets and its settings.

use std::ops::Range;
use std::sync::Arc;

use crate::device::cuda::{Memory, Stream};
use crate::device::{Device, Reservation};
use crate::{Error, Result};

/// A point of a diagram, after the coordinate map.
#[derive(Clone, Copy, Debug, Default, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Point {
    /// The first coordinate.
    pub birth: f32,
    /// The second coordinate.
    pub death: f32,
    /// The model's number for the point's channel.
    pub channel: u32,
}

/// Points that stay on a device for many batches. Clones share them.
///
/// ```
/// use ppe_kernels::ops::{Batch, Point, Points, Set, Step};
/// use ppe_kernels::Device;
///
/// let points = Points::new(&Device::cpu(), vec![Point { birth: 0.1, death: 0.6, channel: 0 }; 5])?;
/// let mut batch = Batch::over(&points);
/// batch.push_run(0, Step::default(), [Set::of_points(0..2), Set::of_points(2..5)]);
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
#[derive(Clone)]
pub struct Points {
    len: usize,
    pub(crate) store: Arc<PointStore>,
}

pub(crate) enum PointStore {
    Host { points: Vec<Point>, _held: Reservation },
    Gpu(Memory),
}

fn countable(len: usize) -> Result<usize> {
    if u32::try_from(len).is_ok() {
        return Ok(len);
    }
    Err(Error::input(format!("{len} points are more than the limit of {}", u32::MAX))
        .help("use fewer diagrams, or fewer points of each"))
}

impl Points {
    /// Moves `points` to `device`.
    pub fn new(device: &Device, points: Vec<Point>) -> Result<Self> {
        let (len, bytes) = (countable(points.len())?, size_of_val(points.as_slice()));
        let store = match device.gpu() {
            None => PointStore::Host { points, _held: device.reserve(bytes)? },
            Some(gpu) => {
                PointStore::Gpu(Memory::holding(device, &gpu.stream()?, bytemuck::cast_slice(&points))?)
            }
        };
        Ok(Self { len, store: Arc::new(store) })
    }

    /// Room for `len` points on a GPU, which [`Self::write`] fills, or a kernel of yours through [`Self::address`].
    pub fn uninitialised(device: &Device, len: usize) -> Result<Self> {
        Ok(Self {
            len: countable(len)?,
            store: Arc::new(PointStore::Gpu(Memory::new(device, len.saturating_mul(size_of::<Point>()))?)),
        })
    }

    /// Replaces those on a GPU from place `first` on. No queued step may still read them.
    ///
    /// ```
    /// use ppe_kernels::ops::{Point, Points};
    /// use ppe_kernels::Device;
    ///
    /// # if Device::cuda(0).is_err() { return Ok(()); }
    /// let (device, part) = (Device::cuda(0)?, [Point::default(); 2]);
    /// let (points, stream) = (Points::uninitialised(&device, 5)?, device.gpu().unwrap().stream()?);
    /// points.write(&stream, 3, &part)?;
    /// assert!(points.write(&stream, 4, &part).is_err());
    /// # Ok::<(), ppe_kernels::Error>(())
    /// ```
    pub fn write(&self, stream: &Stream, first: usize, points: &[Point]) -> Result<()> {
        let PointStore::Gpu(memory) = &*self.store else {
            return Err(Error::input("points on the CPU cannot be changed"));
        };
        stream.upload(memory, first.saturating_mul(size_of::<Point>()), bytemuck::cast_slice(points))
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.len
    }

    /// Where they lie, if that is on a GPU.
    pub fn address(&self) -> Option<u64> {
        match &*self.store {
            PointStore::Host { .. } => None,
            PointStore::Gpu(memory) => Some(memory.address()),
        }
    }

    pub(crate) fn are_on(&self, device: &Device) -> bool {
        match &*self.store {
            PointStore::Host { .. } => !device.is_cuda(),
            PointStore::Gpu(memory) => memory.is_on(device),
        }
    }
}

/// One set of a batch: a range of token rows, and what a loss needs to know of it.
///
/// ```
/// use ppe_kernels::ops::Set;
///
/// let rare = Set::of_points(0..7).label(1).weight(3.0);
/// // Its CLS token is one more row.
/// assert_eq!(rare, Set::of_rows(8).label(1).weight(3.0));
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Set {
    pub(crate) rows: u32,
    pub(crate) first_point: u32,
    /// The points after those of its tokens, which only a summary reads.
    pub(crate) further_points: u32,
    pub(crate) label: u32,
    pub(crate) weight: f32,
}

/// A count that is too large stays so, and its batch is refused.
#[inline]
pub(crate) fn saturated(count: usize) -> u32 {
    u32::try_from(count).unwrap_or(u32::MAX)
}

impl Set {
    /// A set of `rows` tokens, for tapes that start from an input.
    #[inline]
    pub fn of_rows(rows: usize) -> Self {
        Self { rows: saturated(rows), first_point: 0, further_points: 0, label: 0, weight: 1.0 }
    }

    /// A diagram for [`Embed`](super::Embed): a CLS token, then these of the batch's points.
    #[inline]
    pub fn of_points(points: Range<usize>) -> Self {
        Self { first_point: saturated(points.start), ..Self::of_rows(points.len().saturating_add(1)) }
    }

    /// Its number of tokens.
    #[inline]
    pub fn rows(self) -> usize {
        self.rows as usize
    }

    /// Leaves at most the first `points` of a set of points as tokens. A [`Summary`](super::Summary)
    /// still reads them all.
    #[must_use]
    pub fn with_tokens(self, points: usize) -> Self {
        let rows = self.rows.min(saturated(points).saturating_add(1));
        Self { rows, further_points: self.further_points + (self.rows - rows), ..self }
    }

    /// Sets its class. The default is 0.
    #[must_use]
    #[inline]
    pub fn label(self, label: u32) -> Self {
        Self { label, ..self }
    }

    /// Sets its weight in the run's mean loss. The default is 1.
    #[must_use]
    #[inline]
    pub fn weight(self, weight: f32) -> Self {
        Self { weight, ..self }
    }
}

/// One run's settings for one step. The default suits a tape that neither drops nor learns.
///
/// ```
/// use ppe_kernels::ops::{Batch, Set, Step};
///
/// let mut batch = Batch::new();
/// for (run, rate) in [1e-3, 1e-2].into_iter().enumerate() {
///     batch.push_run(run, Step { rate, dropout: 0.1, seed: 7, ..Step::default() }, [Set::of_rows(4)]);
/// }
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    /// With `number`, decides the dropout masks.
    pub seed: u64,
    /// Counts the run's optimiser steps from 1.
    pub number: u32,
    /// The share of values that each dropout site zeroes, in `0..1`.
    pub dropout: f32,
    /// That share for attention's probabilities, if it differs.
    pub attention_dropout: Option<f32>,
    /// The learning rate.
    pub rate: f32,
    /// AdamW's weight decay.
    pub decay: f32,
    /// The largest norm of the run's whole gradient.
    pub clip: f32,
    /// The label smoothing of [`CrossEntropy`](super::CrossEntropy), in `0..=1`.
    pub smoothing: f32,
}

impl Default for Step {
    fn default() -> Self {
        Self {
            seed: 0,
            number: 1,
            dropout: 0.0,
            attention_dropout: None,
            rate: 0.0,
            decay: 0.0,
            clip: f32::INFINITY,
            smoothing: 0.0,
        }
    }
}

/// The sets of one step, run after run. A run that is left out costs nothing.
///
/// ```
/// use ppe_kernels::ops::{Batch, Point, Points, Set, Step};
/// use ppe_kernels::Device;
///
/// let mut batch = Batch::new();
/// batch.points_mut().extend([Point { birth: 0.1, death: 0.6, channel: 0 }; 3]);
/// batch.values_mut().extend([61.0, 48.0]);
/// batch.push_run(0, Step::default(), [Set::of_points(0..1), Set::of_points(1..3)]);
///
/// let resident = Points::new(&Device::cpu(), batch.points_mut().clone())?;
/// batch.clear();
/// assert!(batch.is_empty() && Batch::over(&resident).is_empty());
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Batch {
    pub(crate) runs: Vec<(usize, Step, Range<usize>)>,
    pub(crate) sets: Vec<Set>,
    pub(crate) resident: Option<Points>,
    pub(crate) carried: Vec<Point>,
    pub(crate) values: Vec<f32>,
    /// Keeps the host's work for a step off the thread pool, where handing over work allocates now and then.
    pub on_calling_thread: bool,
}

impl Batch {
    /// An empty batch that carries its own points, if it needs any: see [`Self::points_mut`].
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty batch whose sets refer to points that are already on the device.
    pub fn over(points: &Points) -> Self {
        Self { resident: Some(points.clone()), ..Self::default() }
    }

    /// Makes its sets refer to `points`, as [`Self::over`] does.
    pub fn use_points(&mut self, points: &Points) {
        self.resident = Some(points.clone());
    }

    /// The points that travel with a batch made by [`Self::new`].
    pub fn points_mut(&mut self) -> &mut Vec<Point> {
        &mut self.carried
    }

    /// The numbers that [`SetValues`](super::SetValues) reads: set after set, as many for each.
    pub fn values_mut(&mut self) -> &mut Vec<f32> {
        &mut self.values
    }

    /// Adds the sets of run number `run`. Runs are added in ascending order.
    pub fn push_run(&mut self, run: usize, step: Step, sets: impl IntoIterator<Item = Set>) {
        let first = self.sets.len();
        self.sets.extend(sets);
        if self.sets.len() > first {
            self.runs.push((run, step, first..self.sets.len()));
        }
    }

    /// Whether it has no sets.
    pub fn is_empty(&self) -> bool {
        self.sets.is_empty()
    }

    /// Forgets the runs, their values and the carried points, and keeps the memory.
    pub fn clear(&mut self) {
        self.runs.clear();
        self.sets.clear();
        self.carried.clear();
        self.values.clear();
    }

    pub(crate) fn values_per_set(&self) -> usize {
        self.values.len() / self.sets.len().max(1)
    }

    pub(crate) fn point_count(&self) -> usize {
        self.resident.as_ref().map_or(self.carried.len(), |points| points.len)
    }
}
