//! From a caller's points on the GPU to those that the embedding reads, without leaving it.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};

use super::{gpu_of, load};
use crate::device::cuda::{Launch, Memory, Stream};
use crate::diagram::{Channels, Preparation, Variables};
use crate::model::Architecture;
use crate::ops::{Batch, Point, Points, Set, Step};
use crate::{Device, Error, Model, Result};

pub(super) const SOURCE: &str = include_str!("map_points.cu");
/// As in `map_points.cu`.
const THREADS: u32 = 128;
/// Kernels number their blocks with signed 32-bit integers, and the points with unsigned ones.
const MAX_COUNT: usize = i32::MAX as usize;

/// What `map_points.cu` says of a diagram.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Size {
    first: u32,
    kept: u32,
    fault: u32,
    /// The point at fault.
    place: u32,
}

pub(super) struct Input {
    /// For each distinct preparation. Each call sets the launch's first six fields.
    maps: Vec<(Launch, [Memory; 2])>,
    /// For each member, its place among those.
    map_of: Vec<usize>,
    /// For each map, room for every point of the call.
    points: Points,
    device_sizes: Memory,
    /// For each map, one for each diagram, with `first` counted from the start of `points`.
    sizes: Vec<Size>,
}

/// The kernel for one preparation, and the tables that it reads.
pub(super) fn map_launch(
    device: &Device,
    stream: &Stream,
    preparation: &Preparation,
    channels: &Channels,
    architecture: &Architecture,
) -> Result<(Launch, [Memory; 2])> {
    let flat = preparation.flat(channels)?;
    let tables = [
        Memory::holding(device, stream, cast_slice(&flat.maps))?,
        Memory::holding(device, stream, cast_slice(&flat.quantiles))?,
    ];
    let [finite, essential] =
        [flat.max_points, None].map(|cap| architecture.token_cap(cap).unwrap_or(usize::MAX));
    let rules = [flat.maps.len(), flat.keeps_diagonal.into(), finite, essential];
    let fields = [
        &[0; 6][..],
        &tables.each_ref().map(Memory::address),
        &rules.map(|rule| rule as u64),
        &[flat.limit.to_bits()],
    ];
    let launch = load(gpu_of(device)?, "ppe_MapPoints", SOURCE, THREADS, fields.concat())?;
    Ok((Launch { shared_bytes: 4 * THREADS, ..launch }, tables))
}

impl Input {
    pub fn new(model: &Model, stream: &Stream) -> Result<Self> {
        let (device, mut maps, mut map_of) = (model.device(), Vec::new(), Vec::new());
        for (member, own) in model.description.inputs().take(model.members().max(1)).enumerate() {
            map_of.push(map_of.get(model.first_alike(member)).copied().unwrap_or(maps.len()));
            if map_of[member] < maps.len() {
                continue;
            }
            maps.push(map_launch(
                device,
                stream,
                &own.preparation,
                model.channels(),
                model.network().architecture(),
            )?);
        }
        let (points, device_sizes) = (Points::uninitialised(device, 1)?, Memory::new(device, 0)?);
        Ok(Self { maps, map_of, points, device_sizes, sizes: Vec::new() })
    }

    /// Maps the points for every member, and waits for the diagrams' sizes.
    ///
    /// # Safety
    /// `buffers` are the addresses of `count` points, of as many channels, and of `diagrams + 1`
    /// offsets, which stay unchanged until this returns. `stream` is the same in every call.
    pub unsafe fn map(
        &mut self,
        model: &Model,
        stream: &Stream,
        [points, channels, offsets]: [u64; 3],
        (count, diagrams): (usize, usize),
    ) -> Result<()> {
        let (device, most) = (model.device(), MAX_COUNT / self.maps.len());
        if count.max(diagrams) > most {
            return Err(Error::input(format!(
                "{count} points in {diagrams} diagrams pass the limit of {most}"
            ))
            .help("make several calls"));
        }
        // Twice the room keeps growing rare.
        if self.points.count() < self.maps.len() * count {
            self.points =
                Points::uninitialised(device, (self.maps.len() * count).max(2 * self.points.count()))?;
        }
        self.sizes.resize(self.maps.len() * diagrams, Size::default());
        if self.device_sizes.len() < size_of_val(&self.sizes[..]) {
            self.device_sizes = Memory::new(device, self.sizes.capacity() * size_of::<Size>())?;
        }
        for (map, (launch, _)) in self.maps.iter_mut().enumerate() {
            let mapped =
                self.points.address().unwrap_or_default() + (map * count * size_of::<Point>()) as u64;
            let sizes = self.device_sizes.address() + (map * diagrams * size_of::<Size>()) as u64;
            launch.arguments[..6].copy_from_slice(&[points, channels, offsets, count as u64, mapped, sizes]);
            launch.grid[0] = diagrams as u32;
            // SAFETY: the caller answers for the inputs, the kernel checks the offsets against `count`,
            // and both outputs have just been given room.
            unsafe { stream.launch(launch) }?;
        }
        stream.download(&self.device_sizes, 0, cast_slice_mut(&mut self.sizes))?;
        for (place, size) in self.sizes.iter_mut().enumerate() {
            size.check(count).map_err(|error| error.at(format_args!("diagram {}", place % diagrams)))?;
            size.first += (place / diagrams * count) as u32;
        }
        Ok(())
    }

    /// Whether a cap has to choose among the points of a diagram of the last call.
    pub fn is_over_cap(&self) -> bool {
        self.sizes.iter().any(|size| size.fault != 0)
    }

    /// Fills `batch` with a chunk from the start of `rows`, and returns its number of diagrams.
    pub fn fill(
        &self,
        model: &Model,
        batch: &mut Batch,
        rows: Range<usize>,
        (covariates, places): (Option<&Variables>, &[usize]),
    ) -> usize {
        let (members, most, mut tokens) = (&model.description.members, model.gpu_chunk_tokens(), 0);
        let fits = |&row: &usize| {
            tokens += (0..members.len()).map(|member| self.set(member, row).rows()).sum::<usize>();
            Some(tokens) <= most
        };
        let rows = rows.start..rows.start + rows.take_while(fits).count().max(1);
        batch.clear();
        batch.use_points(&self.points);
        for (member, own) in members.iter().enumerate() {
            batch.push_run(member, Step::default(), rows.clone().map(|row| self.set(member, row)));
            own.append_covariates(covariates, places, rows.clone(), batch.values_mut());
        }
        rows.len()
    }

    /// A diagram of the last call, as `member` sees it.
    fn set(&self, member: usize, row: usize) -> Set {
        let Size { first, kept, .. } =
            self.sizes[self.map_of[member] * (self.sizes.len() / self.maps.len()) + row];
        Set::of_points(first as usize..(first + kept) as usize)
    }
}

impl Size {
    /// The faults are numbered as the kernel's `Fate`.
    fn check(self, points: usize) -> Result<()> {
        let (Self { kept, fault, place, .. }, limit) = (self, Preparation::MAX_POINTS);
        let (message, help) = match fault {
            0 if kept as usize <= limit => return Ok(()),
            0 => (
                format!("it gives the model {kept} points, and the limit is {limit}"),
                "keep its longest-lived points",
            ),
            2 => (
                format!(
                    "point {place} (counting from 0) has a birth that is not finite, or a death that is NaN"
                ),
                "remove the point; a feature that never dies has death inf",
            ),
            3 => (
                format!("the model never saw the channel of point {place} (counting from 0)"),
                "number the channels as in the training data",
            ),
            4 => (
                format!("its offsets fall, or lie past the {points} points"),
                "diagram i is points offsets[i]..offsets[i + 1]",
            ),
            _ => return Ok(()),
        };
        Err(Error::input(message).help(help))
    }
}
