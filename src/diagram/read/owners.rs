//! Which diagram each row of a table belongs to, and what the row says about it.

use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_128;

use super::cell::{Cell, Numbers};
use super::collector::Collector;
use super::columns::Role;
use crate::{Error, Result};

/// After this many rows that each change the key, the table is taken to be shuffled.
const MIXED_AFTER: usize = 64;

#[derive(Default)]
pub(super) struct RowOwners {
    ids: Vec<usize>,
    /// Each fact's place, and its column.
    facts: Vec<(usize, usize)>,
    /// The ids and facts of this row and of the one before. Most rows repeat them, and need no look-up.
    key: Vec<u8>,
    previous: Vec<u8>,
    /// For how many rows the key has never been that of the row before.
    changes: usize,
    /// The diagrams of keys that came back after others, or are likely to. In a shuffled table, this is a
    /// row's only look-up.
    returning: HashMap<u128, u32>,
    diagram: usize,
}

impl RowOwners {
    /// `option` is the one that names the table's columns.
    pub fn new(roles: &[Role], names: &[String], option: &'static str, into: &mut Collector) -> Result<Self> {
        let ids: Vec<_> = (0..roles.len()).filter(|&column| roles[column] == Role::Id).collect();
        let mut facts: Vec<(usize, usize)> = Vec::new();
        for (column, &role) in roles.iter().enumerate() {
            let name = names.get(column).map_or("", String::as_str);
            let role = match role {
                // A patient who is part of the id is the group too.
                Role::Id
                    if ids.len() > 1
                        && Role::named(name) == Some(Role::Group)
                        && !roles.contains(&Role::Group) =>
                {
                    Role::Group
                }
                Role::Id if ids.len() > 1 => Role::Spare,
                _ if role == Role::Spare || role.is_fact() => role,
                _ => continue,
            };
            let number = || roles[..column].iter().filter(|&&other| other == role).count().to_string();
            let name = if name.is_empty() && role.is_variable() { number() } else { name.into() };
            let place = into.facts.place(role, &name, option);
            if facts.iter().all(|known| known.0 != place) {
                facts.push((place, column));
            } else if role.is_variable() {
                return Err(
                    Error::input(format!("two {role}s are named {name:?}")).help("give each its own name")
                );
            }
        }
        Ok(Self { ids, facts, ..Self::default() })
    }

    pub fn has_ids(&self) -> bool {
        !self.ids.is_empty()
    }

    /// The spare facts, each with its column.
    pub fn spare<'a>(&'a self, into: &'a Collector) -> impl Iterator<Item = (usize, usize)> + 'a {
        self.facts.iter().copied().filter(|fact| into.facts.0[fact.0].role == Role::Spare)
    }

    /// The row's diagram: `fixed`, or else that of its id.
    #[inline]
    pub fn find<'a>(
        &mut self,
        at: impl Fn(usize) -> Cell<'a>,
        fixed: Option<usize>,
        numbers: &mut Numbers,
        into: &mut Collector,
    ) -> Result<usize> {
        if let (Some(diagram), true) = (fixed, self.facts.is_empty()) {
            return Ok(diagram);
        }
        self.key.clear();
        self.append_key(&at);
        if self.key == self.previous && fixed.is_none_or(|diagram| diagram == self.diagram) {
            self.changes = 0;
            return Ok(self.diagram);
        }
        self.changes += 1;
        std::mem::swap(&mut self.key, &mut self.previous);
        let hash = xxh3_128(&self.previous);
        if let Some(&diagram) = self.returning.get(&hash) {
            self.diagram = diagram as usize;
            return Ok(self.diagram);
        }
        let (count, before) = (into.len(), self.diagram);
        self.diagram = fixed.map_or_else(|| into.diagram(&self.id(&at)?), Ok)?;
        let has_returned = self.diagram < count && self.diagram != before;
        if fixed.is_none() && (has_returned || self.changes >= MIXED_AFTER) {
            self.returning.insert(hash, self.diagram as u32);
        }
        self.facts
            .iter()
            .try_for_each(|&(place, column)| into.fact(place, self.diagram, at(column), numbers))?;
        self.facts.retain(|fact| into.facts.0[fact.0].division.is_none());
        Ok(self.diagram)
    }

    /// Replaces `found` with the diagram of each of `rows` whose key is known, or with nothing if the table
    /// has been in order. In a large table each look-up misses the cache, and here they wait side by side.
    pub fn look_ahead<'a>(
        &mut self,
        rows: impl Iterator<Item = impl Fn(usize) -> Cell<'a>>,
        found: &mut Vec<Option<u32>>,
    ) {
        found.clear();
        if self.returning.is_empty() {
            return;
        }
        self.key.clear();
        let mut bounds = vec![0];
        for at in rows {
            self.append_key(at);
            bounds.push(self.key.len());
        }
        let hashes: Vec<_> = bounds.windows(2).map(|own| xxh3_128(&self.key[own[0]..own[1]])).collect();
        found.extend(hashes.iter().map(|hash| self.returning.get(hash).copied()));
    }

    #[inline]
    fn append_key<'a>(&mut self, at: impl Fn(usize) -> Cell<'a>) {
        for cell in self.ids.iter().chain(self.facts.iter().map(|fact| &fact.1)).map(|&column| at(column)) {
            self.key.extend_from_slice(cell.bytes());
            self.key.extend_from_slice(&(cell.bytes().len() as u32).to_le_bytes());
        }
    }

    /// Several columns make one id, with slashes between their values.
    fn id<'a>(&self, at: impl Fn(usize) -> Cell<'a>) -> Result<String> {
        let parts = self.ids.iter().map(|&column| required(Role::Id, at(column)));
        let escape = |part: std::borrow::Cow<str>| {
            if self.ids.len() > 1 { part.replace('/', "%2F") } else { part.into() }
        };
        Ok(parts.map(|part| part.map(escape)).collect::<Result<Vec<_>>>()?.join("/"))
    }
}

pub(super) fn required(role: Role, cell: Cell<'_>) -> Result<std::borrow::Cow<'_, str>> {
    cell.text()?.ok_or_else(|| {
        Error::input(format!("the {role} is empty")).help(format!("give every row its {role}"))
    })
}
