//! Gathers points in any order, from any format, into a data set.

use std::iter::repeat_n;

use super::cell::{Cell, Numbers, OrderedSet};
use super::columns::{Role, naming};
use super::facts::Facts;
use super::node::NumberRows;
use super::options::{Met, ReadLog, Reader};
use super::threads::{Threads, spread};
use crate::diagram::set::{check_diagram_count, check_point_count};
use crate::{Diagrams, Error, Result, flag, message};

const LARGEST_INTEGERS: [f64; 4] = [i32::MAX as f64, u32::MAX as f64, i64::MAX as f64, u64::MAX as f64];

/// A channel before all are known: a filtration's number, and a dimension.
type ChannelKey = (Option<usize>, Option<u16>);

/// Where some points go, as far as the structure around them says.
#[derive(Clone, Copy, Default)]
pub(super) struct Destination<'a> {
    /// `None` for a whole table, which may have an id column.
    pub diagram: Option<usize>,
    pub filtration: Option<&'a str>,
    pub dim: Option<u16>,
}

/// Diagrams whose facts are not yet attached, since other files may add to them.
pub(super) struct Draft {
    pub diagrams: Diagrams,
    pub facts: Facts,
    pub log: ReadLog,
    /// Whether any point came with its dimension or its channel's name.
    pub has_channels: bool,
}

#[derive(Default)]
pub(super) struct Collector {
    /// The user's spelling of an infinite death.
    essential: Option<f64>,
    pub threads: Threads,
    points: Vec<[f64; 2]>,
    /// Indices into `channel_keys`.
    channels: Vec<u16>,
    /// Each point's diagram, once a point has come out of order. Until then `sizes` say as much.
    owners: Vec<u32>,
    latest_owner: usize,
    sizes: Vec<u32>,
    filtrations: OrderedSet<String>,
    channel_keys: OrderedSet<ChannelKey>,
    /// The channels of arrays that hold no points.
    empty_keys: OrderedSet<ChannelKey>,
    dies_at_minus_one: bool,
    pub ids: OrderedSet<String>,
    pub facts: Facts,
    pub channel_names: Vec<Option<String>>,
    pub origin: Option<String>,
    pub log: ReadLog,
}

impl Collector {
    pub fn new(reader: &Reader) -> Self {
        let mut collector =
            Self { essential: reader.essential, threads: Threads::new(reader.in_memory), ..Self::default() };
        collector.log.is_quiet = reader.in_memory;
        collector.log.meet(Met::Points);
        collector
    }

    pub fn len(&self) -> usize {
        self.sizes.len()
    }

    pub fn reserve(&mut self, points: usize) {
        self.points.reserve(points);
        self.channels.reserve(points);
    }

    pub fn new_diagram(&mut self) -> Result<usize> {
        check_diagram_count(self.len() + 1)?;
        self.sizes.push(0);
        Ok(self.len() - 1)
    }

    /// The diagram called `id`, which is added if it is new.
    pub fn diagram(&mut self, id: &str) -> Result<usize> {
        let add = |this: &mut Self| this.new_diagram().and_then(|new| this.name(new, id).map(|()| new));
        self.ids.get_index_of(id).map_or_else(|| add(self), Ok)
    }

    /// Gives a diagram its id, and takes away those of the diagrams after it.
    pub fn name(&mut self, diagram: usize, id: &str) -> Result<()> {
        self.ids.truncate(diagram);
        if self.ids.len() < diagram {
            return Err(some_lack_ids());
        }
        if !self.ids.insert(id.to_owned()) {
            return Err(Error::input(format!("two diagrams have the id {id:?}")).help("give each its own id"));
        }
        Ok(())
    }

    /// Gives a diagram its value of the fact at `place`.
    pub fn fact(&mut self, place: usize, diagram: usize, cell: Cell, numbers: &mut Numbers) -> Result<()> {
        self.facts.0[place].read(diagram, cell, numbers).map_err(|error| match self.ids.get_index(diagram) {
            Some(id) => error.at(format_args!("diagram {id:?}")),
            None => error.at(format_args!("diagram {diagram} (there are no ids)")),
        })
    }

    /// Gives a diagram a word that a key or a path stands for.
    pub fn word(&mut self, role: Role, name: &str, diagram: usize, word: &str) -> Result<()> {
        let place = self.facts.place(role, name, "columns");
        self.facts.0[place].set(diagram, Cell::Text(word))
    }

    fn key(&mut self, filtration: Option<&str>, dim: Option<u16>) -> ChannelKey {
        let known = &mut self.filtrations;
        (
            filtration
                .map(|name| known.get_index_of(name).unwrap_or_else(|| known.insert_full(name.into()).0)),
            dim,
        )
    }

    /// What [`Self::points`] takes for a dimension of a named filtration. Either may be unknown.
    #[inline]
    pub fn channel(&mut self, filtration: Option<&str>, dim: Option<u16>) -> Result<u16> {
        let key = self.key(filtration, dim);
        let known = self.channel_keys.get_index_of(&key);
        u16::try_from(known.unwrap_or_else(|| self.channel_keys.insert_full(key).0)).map_err(|_| {
            Error::input("there are more than 65536 channels").help(message!(
                "if a column does not name filtrations, leave it out with {}",
                naming("_=NAME")
            ))
        })
    }

    /// A name that comes with no points is still known, so a model does not miss its channel.
    pub fn empty_channel(&mut self, to: Destination) {
        if to.filtration.is_some() || to.dim.is_some() {
            let key = self.key(to.filtration, to.dim);
            self.empty_keys.insert(key);
        }
    }

    /// Adds a point whose death may be a stand-in for infinity.
    #[inline]
    pub fn spelled_point(&mut self, diagram: usize, channel: u16, birth: f64, mut death: f64) -> Result<f64> {
        if self.essential.is_some_and(|mark| mark == death || (mark.is_nan() && death.is_nan())) {
            death = f64::INFINITY;
        } else if is_largest_of_a_type(death) {
            self.log.note("a death that is the largest number of its type was read as infinite");
            death *= f64::INFINITY;
        }
        if !birth.is_finite() || death.is_nan() {
            return Err(bad_point(birth));
        }
        self.dies_at_minus_one |= death == -1.0;
        self.points(diagram, channel, &[[birth, death]]).map(|()| death)
    }

    /// Whether no point is faulty or spelled, so that [`Self::points`] may take them as they are.
    pub fn are_plain(&self, points: &[[f64; 2]]) -> bool {
        // Without a branch for each point, this is vectorised.
        let is_plain = |&[birth, death]: &[f64; 2]| {
            birth.is_finite() & (death != -1.0) & ((death.abs() < LARGEST_INTEGERS[0]) | death.is_infinite())
        };
        self.essential.is_none() && points.iter().fold(true, |all, point| all & is_plain(point))
    }

    /// Adds one or more points to one channel.
    #[inline]
    pub fn points(&mut self, diagram: usize, channel: u16, points: &[[f64; 2]]) -> Result<()> {
        self.place(diagram, channel, points.len()).map(|()| self.points.extend_from_slice(points))
    }

    /// Adds arrays of [plain](Self::are_plain) pairs. `of` gives each one's rows, and where they go.
    pub fn arrays<'a, T: Sync>(
        &mut self,
        arrays: &[T],
        of: impl Fn(&T) -> (&'a NumberRows<'a>, Destination<'a>) + Sync,
    ) -> Result<()> {
        for (array, to) in arrays.iter().map(&of) {
            let (channel, diagram) =
                (self.channel(to.filtration, to.dim)?, to.diagram.map_or_else(|| self.new_diagram(), Ok)?);
            self.place(diagram, channel, array.rows)?;
        }
        let count = self.channels.len() - self.points.len();
        self.points.reserve(count);
        let (parts, mut room) = (self.threads.parts(count), &mut self.points.spare_capacity_mut()[..count]);
        let tasks = arrays.chunks(arrays.len().div_ceil(parts).max(1)).map(|own| {
            (own, room.split_off_mut(..own.iter().map(|own| of(own).0.rows).sum()).unwrap_or_default())
        });
        spread(tasks, |(arrays, mut room)| {
            for array in arrays {
                let values = of(array).0.values();
                let (points, own) = (values.as_chunks().0, room.split_off_mut(..values.len() / 2));
                own.into_iter().flatten().zip(points).for_each(|(slot, &point)| _ = slot.write(point));
            }
            assert!(room.is_empty());
        });
        assert!(room.is_empty());
        // SAFETY: all of the room has been written.
        unsafe { self.points.set_len(self.channels.len()) };
        Ok(())
    }

    /// Says where the next `count` points go.
    #[inline]
    fn place(&mut self, diagram: usize, channel: u16, count: usize) -> Result<()> {
        if diagram < self.latest_owner && self.owners.is_empty() {
            let owners = (0..).zip(&self.sizes).flat_map(|(owner, &size)| repeat_n(owner, size as usize));
            self.owners = owners.collect();
        }
        if self.owners.is_empty() {
            check_point_count(self.sizes[diagram] as usize + count)?;
            self.sizes[diagram] += count as u32;
            self.latest_owner = diagram;
        } else {
            self.owners.extend(repeat_n(diagram as u32, count));
        }
        self.channels.extend(repeat_n(channel, count));
        Ok(())
    }

    pub fn finish(mut self) -> Result<Draft> {
        if !self.ids.is_empty() && self.ids.len() < self.len() {
            return Err(some_lack_ids());
        }
        let may_be_essential = |&[birth, death]: &[f64; 2]| birth >= 0.0 && (death >= birth || death == -1.0);
        if self.dies_at_minus_one && self.essential.is_none() && self.points.iter().all(may_be_essential) {
            let [never, real] = ["-1", "inf"].map(|death| flag("essential").with(death));
            return Err(Error::input("the only points under the diagonal die at -1, which may mean never")
                .help(message!("pass {} if it does, or {} to keep them as they are", never, real)));
        }
        self.check_bare_points()?;
        let has_channels = self.channel_keys.iter().chain(&self.empty_keys).any(|key| *key != (None, None));
        let names = self.number_channels()?;
        if !self.owners.is_empty() {
            self.sizes.fill(0);
            self.owners.iter().for_each(|&owner| self.sizes[owner as usize] += 1);
            check_point_count(self.sizes.iter().max().map_or(0, |&size| size as usize))?;
        }
        let mut offsets = Vec::with_capacity(self.len() + 1);
        offsets.push(0);
        self.sizes.iter().for_each(|&size| offsets.push(offsets[offsets.len() - 1] + size as usize));
        if !self.owners.is_empty() {
            let parts = self.threads.parts(self.owners.len());
            self.points = by_owner(self.points, &self.owners, &offsets, parts);
            self.channels = by_owner(self.channels, &self.owners, &offsets, parts);
        }
        // Each point was checked as it came.
        let mut diagrams = Diagrams::new().with_points(self.points, self.channels, offsets);
        if !self.ids.is_empty() {
            diagrams = diagrams.with_owned_ids(self.ids.into_iter().collect())?;
        }
        if !names.is_empty() {
            diagrams = diagrams.with_channel_names(names)?;
        }
        diagrams = self.origin.into_iter().fold(diagrams, Diagrams::with_origin);
        Ok(Draft { diagrams, facts: self.facts, log: self.log, has_channels })
    }

    /// Beside higher dimensions, points that have none pass for H0 only if they are born at 0.
    fn check_bare_points(&self) -> Result<()> {
        let has_higher = || self.channel_keys.iter().any(|key| key.0.is_none() && key.1 > Some(0));
        let Some(bare) = self.channel_keys.get_index_of(&(None, None)).filter(|_| has_higher()) else {
            return Ok(());
        };
        let mut points = self.channels.iter().zip(&self.points);
        let Some(at) = points.position(|(&own, point)| usize::from(own) == bare && point[0] != 0.0) else {
            return Ok(());
        };
        let mut in_order = (0..).zip(&self.sizes).flat_map(|(owner, &size)| repeat_n(owner, size as usize));
        let row = self.owners.get(at).copied().or_else(|| in_order.nth(at)).unwrap_or(0) as usize;
        let name = self.ids.get_index(row).map_or(format!("{row} (counting from 0)"), |id| format!("{id:?}"));
        Err(Error::input(format!("diagram {name} has points with no dimension, but other points have one"))
            .help("add a column of dimensions, or give a list with an array for each; [pairs] is H0 alone"))
    }

    /// Dimension k is channel k. Named filtrations are sorted, so the order of rows does not matter.
    fn number_channels(&mut self) -> Result<Vec<String>> {
        let (numbers, names): (Vec<u16>, _) = if self.filtrations.is_empty() {
            let named = self.channel_names.iter().enumerate();
            let names = named.map(|(number, name)| name.clone().unwrap_or_else(|| number.to_string()));
            (self.channel_keys.iter().map(|key| key.1.unwrap_or(0)).collect(), names.collect())
        } else {
            let all = || self.channel_keys.union(&self.empty_keys);
            // GUDHI's empty list is no channel beside the dimensions of its filtration.
            let is_real = |key: &&ChannelKey| {
                key.1.is_some()
                    || self.channel_keys.contains(*key)
                    || all().all(|own| own.0 != key.0 || own == *key)
            };
            let named = |&(name, dim): &ChannelKey| (name.map(|name| &self.filtrations[name]), dim);
            let mut sorted: Vec<_> = all().filter(is_real).map(named).collect();
            sorted.sort_unstable();
            u16::try_from(sorted.len() - 1)
                .map_err(|_| Error::input("there are more than 65536 channels"))?;
            let names = sorted.iter().map(|key| match key {
                (Some(name), Some(dim)) => format!("{name} H{dim}"),
                (Some(name), None) => name.to_string(),
                (None, dim) => format!("H{}", dim.unwrap_or(0)),
            });
            let number = |key| sorted.partition_point(|other| *other < named(key)) as u16;
            (self.channel_keys.iter().map(number).collect(), names.collect())
        };
        if numbers.iter().enumerate().any(|(index, &number)| index != usize::from(number)) {
            self.channels.iter_mut().for_each(|channel| *channel = numbers[usize::from(*channel)]);
        }
        Ok(names)
    }
}

fn some_lack_ids() -> Error {
    Error::input("some diagrams have an id and some have none").help("give an id to all or to none")
}

/// Programs without an infinity write the largest f64, f32 or integer, often cut to six digits.
#[inline]
fn is_largest_of_a_type(death: f64) -> bool {
    let size = death.abs();
    size >= LARGEST_INTEGERS[0]
        && ((1.79e308..=f64::MAX).contains(&size)
            || (3.4e38..3.403e38).contains(&size)
            || LARGEST_INTEGERS.contains(&size))
}

#[cold]
fn bad_point(birth: f64) -> Error {
    if birth.is_finite() {
        let option = flag("essential").with("nan");
        return Error::input("the death is missing (empty or NaN)")
            .help(message!("fill it in or remove the point; if such points never die, pass {}", option));
    }
    let found = if birth.is_nan() { "missing (empty or NaN)".into() } else { birth.to_string() };
    Error::input(format!("the birth is {found}")).help(message!(
        "give the point a finite birth or remove it; if this column is not the births, pass {}",
        flag("columns")
    ))
}

/// A stable counting sort. Each of `parts` tasks goes through all the values, and moves those of its own diagrams.
fn by_owner<T: Copy + Default + Send + Sync>(
    values: Vec<T>,
    owners: &[u32],
    offsets: &[usize],
    parts: usize,
) -> Vec<T> {
    const BLOCK: usize = 1 << 10;
    let (mut sorted, count) = (vec![T::default(); values.len()], offsets.len() - 1);
    let mut rest = &mut sorted[..];
    let tasks = (0..parts).map(|part| {
        let (first, end) = (count * part / parts, count * (part + 1) / parts);
        (first..end, rest.split_off_mut(..offsets[end] - offsets[first]).unwrap_or_default())
    });
    spread(tasks, |(diagrams, sorted)| {
        let mut next: Vec<_> =
            offsets[diagrams.clone()].iter().map(|own| own - offsets[diagrams.start]).collect();
        for (values, owners) in values.chunks(BLOCK).zip(owners.chunks(BLOCK)) {
            // Short loops without branches let the processor wait for many cache misses at once.
            let (mut rows, mut places, mut found) = ([0; BLOCK], [0; BLOCK], 0);
            for (row, &owner) in owners.iter().enumerate() {
                rows[found] = row;
                found += usize::from((owner as usize).wrapping_sub(diagrams.start) < diagrams.len());
            }
            for (place, &row) in places.iter_mut().zip(&rows[..found]) {
                let next = &mut next[owners[row] as usize - diagrams.start];
                *place = std::mem::replace(next, *next + 1);
            }
            places.iter().zip(&rows[..found]).for_each(|(&place, &row)| sorted[place] = values[row]);
        }
    });
    sorted
}
