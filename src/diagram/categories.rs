//! A column of repeated values: class labels, groups or splits.

use std::collections::HashMap;
use std::fmt::{Display, Write};

/// One value per diagram, held as a number into a sorted list of names.
///
/// Names are text, whatever they were made from. They sort as numbers if all of them are numbers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Categories {
    names: Vec<String>,
    codes: Vec<u32>,
}

impl Categories {
    /// Numbers the distinct `values`.
    pub fn new(values: impl IntoIterator<Item = impl Display>) -> Self {
        let mut arrivals = HashMap::<String, u32>::new();
        let mut codes = Vec::new();
        let mut text = String::new();
        for value in values {
            text.clear();
            // Writing to a string cannot fail.
            let _ = write!(text, "{value}");
            if !arrivals.contains_key(&text) {
                arrivals.insert(text.clone(), arrivals.len() as u32);
            }
            codes.push(arrivals[&text]);
        }

        let mut sorted: Vec<_> =
            arrivals.into_iter().map(|(name, arrival)| (name.parse::<f64>().ok(), name, arrival)).collect();
        sorted.sort_unstable_by(|a, b| a.1.cmp(&b.1));
        if sorted.iter().all(|(number, ..)| number.is_some()) {
            sorted.sort_by(|a, b| a.0.unwrap_or_default().total_cmp(&b.0.unwrap_or_default()));
        }
        let mut ranks = vec![0; sorted.len()];
        for (rank, &(.., arrival)) in sorted.iter().enumerate() {
            ranks[arrival as usize] = rank as u32;
        }
        codes.iter_mut().for_each(|code| *code = ranks[*code as usize]);
        Self { names: sorted.into_iter().map(|(_, name, _)| name).collect(), codes }
    }

    /// Absent if a code has no name.
    pub(crate) fn from_codes(names: Vec<String>, codes: Vec<u32>) -> Option<Self> {
        codes.iter().all(|&code| (code as usize) < names.len()).then_some(Self { names, codes })
    }

    /// The distinct values, in order.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// Each diagram's index into [`names`](Self::names).
    pub fn codes(&self) -> &[u32] {
        &self.codes
    }

    /// The value of the diagram in `row`.
    ///
    /// # Panics
    /// If there is no such row, as a slice does.
    pub fn get(&self, row: usize) -> &str {
        &self.names[self.codes[row] as usize]
    }

    /// Each diagram's value.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> + Clone {
        self.codes.iter().map(|&code| self.names[code as usize].as_str())
    }

    /// Keeps every name, so that codes mean the same in the part as in the whole.
    pub(super) fn subset(&self, rows: &[usize]) -> Self {
        Self { names: self.names.clone(), codes: rows.iter().map(|&row| self.codes[row]).collect() }
    }
}
