//! One of several processes that do one job at the same time, in one checkpoint folder.
//!
//! All of them cut each stage into the same portions. A portion is trained under a lock, which ends
//! with its process, so none is trained twice and a dead shard holds nobody up.

use std::fmt;
use std::str::FromStr;
use std::thread;
use std::time::Duration;

use serde_json::json;

use super::checkpoint::{Folder, Key};
use super::pending::{PendingRun, portions, work_of};
use super::progress::Remaining;
use super::scheduler::{Goal, Scheduler};
use crate::{Error, Result};

const MAX_SHARDS: usize = 10_000;
/// With more than one, a shard that is early can relieve one that is late.
const PORTIONS_FOR_EACH_SHARD: usize = 2;
const POLL: Duration = Duration::from_millis(200);

/// Number `I` of `N` processes: see [`Search::run_shard`](crate::study::Search::run_shard).
///
/// They may be counted from 0 or from 1, since shard `N` is shard 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    index: usize,
    count: usize,
}

impl Shard {
    /// Shard `index` of `count`.
    pub fn new(index: usize, count: usize) -> Result<Self> {
        if index <= count && (1..=MAX_SHARDS).contains(&count) {
            return Ok(Self { index, count });
        }
        Err(Error::input(format!("there is no shard {index} of {count}"))
            .help(format!("number N shards from 0 to N - 1 or from 1 to N, with N up to {MAX_SHARDS}")))
    }

    pub(super) fn count(self) -> usize {
        self.count
    }

    /// The name of the lock whose file shows that shard `index` has started.
    fn mark(self, index: usize) -> String {
        format!("shard-{}-of-{}", index % self.count, self.count)
    }
}

impl FromStr for Shard {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbers =
            text.split_once('/').and_then(|(index, count)| index.parse().ok().zip(count.parse().ok()));
        let (index, count) = numbers
            .ok_or_else(|| Error::input(format!("{text:?} is not a shard")).help("write I/N, such as 3/8"))?;
        Self::new(index, count)
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

/// How much a shard needs the other shards' part of a stage.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Need {
    /// Most of the job comes after it, so the part of a shard that has not started is taken over.
    Urgent,
    /// It waits for the shards that have started, and leaves the rest to the last of them.
    Patient,
    /// Nothing comes after it.
    None,
}

impl Scheduler<'_, '_> {
    /// Trains this shard's part of `goals`, then helps the others with theirs. Returns whether all
    /// have been reached. A scheduler that is no shard does nothing, and says that it can go on.
    pub fn share(&mut self, goals: &[Goal], need: Need) -> Result<bool> {
        let Some(shard) = self.shard else { return Ok(true) };
        drop(self.shared_folder()?.try_hold(&shard.mark(shard.index))?);
        // The dealing may not depend on how far the runs have got, which each shard sees differently.
        let (pending, _) = self.distinct(goals);
        let mut left = vec![Remaining { runs: 1, ..Remaining::default() }; pending.len()];
        let mut open = deal(portions(pending, shard.count * PORTIONS_FOR_EACH_SHARD), shard.count);
        let turn = |owner: usize| (owner + shard.count - shard.index) % shard.count;
        // The others start with their largest portions, so help starts with their smallest.
        open.sort_by_key(|&(owner, _)| turn(owner));
        let own = open.partition_point(|&(owner, _)| turn(owner) == 0);
        open[own..].reverse();

        for (_, portion) in &mut open[..own] {
            self.find_reached(portion);
            portion.iter().for_each(|run| left[run.place] = run.left);
        }
        self.progress.begin_stage(left);
        loop {
            let (mut later, mut is_awaited) = (Vec::new(), false);
            for (owner, mut portion) in open {
                let is_allowed = need == Need::Urgent || self.shared_folder()?.was_held(&shard.mark(owner));
                match self.try_portion(&mut portion, is_allowed)? {
                    Some(true) => continue,
                    Some(false) => {}
                    None => is_awaited = true,
                }
                later.push((owner, portion));
            }
            if later.is_empty() || !is_awaited || need == Need::None {
                return Ok(later.is_empty());
            }
            open = later;
            thread::sleep(POLL);
            self.progress.tell_while_waiting(self.observer);
            self.progress.check()?;
        }
    }

    /// Whether the portion is done now; absent if another shard is at it.
    fn try_portion(&mut self, portion: &mut [PendingRun], may_train: bool) -> Result<Option<bool>> {
        let name = Key::of(&portion.iter().map(|own| json!([own.key.to_string(), own.pause])).collect());
        // Holding a portion without training it would turn its owner away.
        let held = may_train.then(|| self.shared_folder()?.try_hold(&name.to_string())).transpose()?;
        if let Some(None) = held {
            return Ok(None);
        }
        let reached = self.find_reached(portion);
        let to_do: Vec<_> = portion.iter().copied().filter(|own| !reached.contains_key(&own.place)).collect();
        if !to_do.is_empty() {
            if !may_train {
                return Ok(Some(false));
            }
            self.train(to_do)?;
            self.store.publish()?;
        }
        self.progress.revise(portion.iter().map(|own| (own.place, Remaining::default())), 0.0);
        Ok(Some(true))
    }

    fn shared_folder(&self) -> Result<&Folder> {
        let unshared = || Error::input("a shard has no folder to share").help("give the trainer checkpoints");
        self.store.folder().ok_or_else(unshared)
    }
}

/// Gives each portion, the largest first, to the shard that has least.
fn deal(portions: Vec<Vec<PendingRun<'_>>>, shards: usize) -> Vec<(usize, Vec<PendingRun<'_>>)> {
    let mut loads = vec![0.0_f64; shards];
    let dealt = portions.into_iter().map(|portion| {
        let owner = (0..shards).min_by(|&a, &b| loads[a].total_cmp(&loads[b])).unwrap_or(0);
        loads[owner] += work_of(&portion);
        (owner, portion)
    });
    dealt.collect()
}
