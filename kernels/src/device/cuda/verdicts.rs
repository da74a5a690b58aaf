//! Which checks one card has passed or failed, with one driver and one compiler.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Mutex;

use super::cache::{Cache, key_of};
use crate::sync::lock;
use crate::{ErrorKind, Result};

pub(in crate::device) struct Verdicts {
    /// Has an empty entry for each pass. A failure is not kept there, as its cause may be mended.
    passes: Cache,
    known: Mutex<HashMap<u128, Result<()>>>,
}

impl Verdicts {
    /// `setup` is all that the verdicts depend on, beside their own cases.
    pub(super) fn new(cache: &Cache, setup: impl Hash) -> Self {
        Self { passes: cache.within(&format!("{:032x}.checks", key_of(setup))), known: Mutex::default() }
    }

    /// The known verdict on `case`, or else that of `check`. No lock is held meanwhile.
    pub fn reach(&self, case: impl Hash, again: bool, check: impl FnOnce() -> Result<()>) -> Result<()> {
        let key = key_of(case);
        let known = lock(&self.known).get(&key).cloned();
        let verdict = match known.or_else(|| self.passes.read(key).map(|_| Ok(()))) {
            Some(verdict) if !again => verdict,
            _ => match check() {
                Ok(()) => {
                    self.passes.write(key, &[]);
                    Ok(())
                }
                // A card that has failed once must earn its other passes again.
                Err(error) if error.kind() == ErrorKind::Device => {
                    self.passes.clear();
                    Err(error)
                }
                no_verdict => return no_verdict,
            },
        };
        lock(&self.known).insert(key, verdict.clone());
        verdict
    }
}
