//! Gathers points in any order, from any format, into a data set.

use std::iter::repeat_n;

use foldhash::fast::RandomState;

use super::columns::{Role, Tag};
use super::variables::Gathered;
use super::{Reader, Reading, case};
use crate::diagram::set::{check_diagram_count, check_point_count};
use crate::{Diagrams, Error, Result};

pub(super) type OrderedSet<T> = indexmap::IndexSet<T, RandomState>;
pub(super) type OrderedMap<K, V> = indexmap::IndexMap<K, V, RandomState>;

const LARGEST_INTEGERS: [f64; 4] = [i32::MAX as f64, u32::MAX as f64, i64::MAX as f64, u64::MAX as f64];

/// A channel before all are known: a filtration's number, and a dimension.
type ChannelKey = (Option<usize>, Option<u16>);

#[derive(Default)]
pub(super) struct Collector {
    /// The user's spelling of an infinite death.
    essential: Option<f64>,
    points: Vec<[f64; 2]>,
    /// Indices into `channel_keys`.
    channels: Vec<u16>,
    /// Each point's diagram, once a point has come out of order. Until then `sizes` say as much.
    owners: Vec<u32>,
    latest_owner: usize,
    sizes: Vec<u32>,
    ids: OrderedSet<String>,
    /// The diagram after the one that was last found by its id.
    next: usize,
    tags: [Tags; 3],
    filtrations: OrderedSet<String>,
    channel_keys: OrderedSet<ChannelKey>,
    respelled: Option<f64>,
    pub variables: Gathered,
    pub channel_names: Vec<Option<String>>,
    pub origin: Option<String>,
    /// Whether labels, groups and splits keep their letter case.
    pub exact_tags: bool,
    pub padding: usize,
    pub notes: OrderedSet<String>,
    /// The roles of unnamed columns, if they were told from their values.
    pub guessed: Option<Vec<Role>>,
}

#[derive(Default)]
struct Tags {
    values: OrderedSet<String>,
    of_diagram: Vec<Option<u32>>,
}

impl Collector {
    pub fn new(reader: &Reader) -> Self {
        Self { essential: reader.essential, ..Self::default() }
    }

    pub fn note(&mut self, note: impl Into<String>) {
        self.notes.insert(note.into());
    }

    pub fn len(&self) -> usize {
        self.sizes.len()
    }

    /// The diagram called `id`, which is added if it is new; with no id, always a new one.
    pub fn diagram(&mut self, id: Option<&str>) -> Result<usize> {
        // A table sorted by another column goes through its ids again and again in one order.
        // Trying the next id first spares the hash table's cache misses.
        let find = |id: &str| match self.ids.get_index(self.next) {
            Some(next) if next == id => Some(self.next),
            _ => self.ids.get_index_of(id),
        };
        if let Some(known) = id.and_then(find) {
            self.next = known + 1;
            return Ok(known);
        }
        if self.ids.len() != if id.is_some() { self.len() } else { 0 } {
            return Err(Error::input("some diagrams have an id and some have none")
                .help("give an id to all or to none"));
        }
        check_diagram_count(self.len() + 1)?;
        self.ids.extend(id.map(str::to_owned));
        self.sizes.push(0);
        Ok(self.len() - 1)
    }

    /// Like [`Self::diagram`], where an id may come only once.
    pub fn new_diagram(&mut self, id: Option<&str>) -> Result<usize> {
        match id.filter(|&id| self.ids.contains(id)) {
            Some(id) => {
                Err(Error::input(format!("two diagrams have the id {id:?}")).help("give each its own id"))
            }
            None => self.diagram(id),
        }
    }

    pub fn tag(&mut self, diagram: usize, tag: Tag, value: &str) -> Result<()> {
        let tags = &mut self.tags[tag as usize];
        if tags.of_diagram.len() <= diagram {
            tags.of_diagram.resize(diagram + 1, None);
        }
        let Some(known) = tags.of_diagram[diagram].map(|known| &tags.values[known as usize]) else {
            let code = tags
                .values
                .get_index_of(value)
                .unwrap_or_else(|| tags.values.insert_full(value.to_owned()).0);
            tags.of_diagram[diagram] = Some(code as u32);
            return Ok(());
        };
        if known == value || case::are_one(known, value) {
            return Ok(());
        }
        let (role, both) = (Role::Tag(tag), format!("{known:?} and {value:?}"));
        Err(match self.ids.get_index(diagram) {
            Some(id) => Error::input(format!("diagram {id:?} has two {role}s, {both}")).help(format!(
                "give each diagram one {role} and its own id; --columns _=NAME leaves a column out"
            )),
            None => Error::input(format!(
                "there is no id column, so this is one diagram, but it has two {role}s, {both}"
            ))
            .help("name the column that tells the diagrams apart, as in --columns id=NAME"),
        })
    }

    /// What [`Self::point`] takes for a dimension of a named filtration. Either may be unknown.
    #[inline]
    pub fn channel(&mut self, filtration: Option<&str>, dim: Option<u16>) -> Result<u16> {
        let filtration = filtration.map(|name| {
            self.filtrations
                .get_index_of(name)
                .unwrap_or_else(|| self.filtrations.insert_full(name.to_owned()).0)
        });
        u16::try_from(self.channel_keys.insert_full((filtration, dim)).0).map_err(|_| {
            Error::input("there are more than 65536 channels")
                .help("if a column does not name filtrations, leave it out with --columns _=NAME")
        })
    }

    /// Adds a point whose death may be a stand-in for infinity.
    #[inline]
    pub fn spelled_point(&mut self, diagram: usize, channel: u16, birth: f64, mut death: f64) -> Result<()> {
        if self.essential.is_some_and(|mark| mark == death || (mark.is_nan() && death.is_nan())) {
            death = f64::INFINITY;
        } else if is_largest_of_a_type(death) {
            self.respelled = Some(death);
            death *= f64::INFINITY;
        }
        if !birth.is_finite() || death.is_nan() {
            return Err(bad_point(birth));
        }
        self.point(diagram, channel, birth, death)
    }

    #[inline]
    pub fn point(&mut self, diagram: usize, channel: u16, birth: f64, death: f64) -> Result<()> {
        self.assign(diagram, 1)?;
        self.points.push([birth, death]);
        self.channels.push(channel);
        Ok(())
    }

    /// Gives the next `count` points to `diagram`.
    #[inline]
    fn assign(&mut self, diagram: usize, count: usize) -> Result<()> {
        check_point_count(self.sizes[diagram] as usize + count)?;
        if diagram < self.latest_owner && self.owners.is_empty() {
            let owners = (0..).zip(&self.sizes).flat_map(|(owner, &size)| repeat_n(owner, size as usize));
            self.owners = owners.collect();
        }
        if !self.owners.is_empty() {
            self.owners.extend(repeat_n(diagram as u32, count));
        }
        self.sizes[diagram] += count as u32;
        self.latest_owner = diagram;
        Ok(())
    }

    /// Whether no point is padding, faulty or spelled, so that [`Self::points`] may take them as they are.
    pub fn are_plain(&self, points: &[[f64; 2]], padded: bool) -> bool {
        // Without a branch for each point, this is vectorised.
        let is_plain = |&[birth, death]: &[f64; 2]| {
            birth.is_finite()
                & ((death.abs() < LARGEST_INTEGERS[0]) | death.is_infinite())
                & !(padded & (birth == death))
        };
        self.essential.is_none() && points.iter().fold(true, |all, point| all & is_plain(point))
    }

    /// Adds one or more points to one channel.
    pub fn points(&mut self, diagram: usize, channel: u16, points: &[[f64; 2]]) -> Result<()> {
        self.assign(diagram, points.len())?;
        self.points.extend_from_slice(points);
        self.channels.resize(self.points.len(), channel);
        Ok(())
    }

    pub fn finish(mut self) -> Result<Reading> {
        let has_dimensions = self.channel_keys.iter().any(|key| key.1.is_some());
        if !has_dimensions && self.filtrations.is_empty() && !self.points.is_empty() {
            self.note("no homology dimension is given, so all points are in channel 0");
        }
        if let Some(death) = self.respelled {
            self.note(format!(
                "the death {death:e} is the largest number of its type, and was read as infinite"
            ));
        }
        let names = self.number_channels();
        let ends = self.sizes.iter().scan(0, |end, &size| {
            *end += size as usize;
            Some(*end)
        });
        let offsets: Vec<_> = [0].into_iter().chain(ends).collect();
        if !self.owners.is_empty() {
            self.points = by_owner(self.points, &self.owners, &offsets);
            self.channels = by_owner(self.channels, &self.owners, &offsets);
        }
        drop(self.owners);
        let mut diagrams = Diagrams::from_packed(self.points, self.channels, offsets)?;
        if !self.ids.is_empty() {
            diagrams = diagrams.with_owned_ids(self.ids.into_iter().collect())?;
        }
        for (tag, tags) in Tag::ALL.into_iter().zip(&self.tags).filter(|(_, tags)| !tags.values.is_empty()) {
            let value = |row: usize| Some(tags.values[(*tags.of_diagram.get(row)?)? as usize].as_str());
            if let Some(row) = (0..diagrams.len()).find(|&row| value(row).is_none()) {
                let role = Role::Tag(tag);
                return Err(Error::input(format!(
                    "diagram {:?} has no {role}, but others have",
                    diagrams.id(row)
                ))
                .help(format!("give it a {role}, or leave the column out with --columns _=NAME")));
            }
            let rows = 0..diagrams.len();
            diagrams = tag.attach(diagrams, rows.filter_map(value))?;
        }
        diagrams = self.variables.attach(diagrams)?;
        if let Some(names) = names {
            diagrams = diagrams.with_channel_names(names)?;
        }
        if let Some(origin) = self.origin {
            diagrams = diagrams.with_origin(origin);
        }
        let (diagrams, on_case) = case::unify(diagrams, if self.exact_tags { &[] } else { &Tag::ALL })?;
        let notes = self.notes.into_iter().chain(on_case).collect();
        Ok(Reading { diagrams, notes, padding: self.padding, has_dimensions, guessed: self.guessed })
    }

    /// Dimension k is channel k. Named filtrations are sorted, so the order of rows does not matter.
    fn number_channels(&mut self) -> Option<Vec<String>> {
        let (numbers, names): (Vec<u16>, _) = if self.filtrations.is_empty() {
            let named = self.channel_names.iter().enumerate();
            let names = named.map(|(number, name)| name.clone().unwrap_or_else(|| number.to_string()));
            let numbers = self.channel_keys.iter().map(|key| key.1.unwrap_or(0)).collect();
            (numbers, Some(names.collect::<Vec<_>>()).filter(|names| !names.is_empty()))
        } else {
            let keys =
                self.channel_keys.iter().map(|&(name, dim)| (name.map(|name| &self.filtrations[name]), dim));
            let keys: Vec<_> = keys.collect();
            let mut sorted = keys.clone();
            sorted.sort_unstable();
            let names = sorted.iter().map(|key| match key {
                (Some(name), Some(dim)) => format!("{name} H{dim}"),
                (Some(name), None) => name.to_string(),
                (None, dim) => format!("H{}", dim.unwrap_or(0)),
            });
            let numbers = keys.iter().map(|key| sorted.partition_point(|other| other < key) as u16);
            (numbers.collect(), Some(names.collect()))
        };
        if numbers.iter().enumerate().any(|(index, &number)| index != usize::from(number)) {
            self.channels.iter_mut().for_each(|channel| *channel = numbers[usize::from(*channel)]);
        }
        names
    }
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
        return Error::input("the death is missing (empty or NaN)")
            .help("fill it in or remove the point; if such points never die, pass --essential nan");
    }
    let found = if birth.is_nan() { "missing (empty or NaN)".into() } else { birth.to_string() };
    Error::input(format!("the birth is {found}"))
        .help("give the point a finite birth or remove it; if this column is not the births, name the columns with --columns")
}

/// A stable counting sort.
fn by_owner<T: Copy + Default>(values: Vec<T>, owners: &[u32], offsets: &[usize]) -> Vec<T> {
    let (mut sorted, mut next) = (vec![T::default(); values.len()], offsets.to_vec());
    for (value, &owner) in values.into_iter().zip(owners) {
        sorted[next[owner as usize]] = value;
        next[owner as usize] += 1;
    }
    sorted
}
