//! Targets so far from all others that they are likely mistyped, and would outweigh the rest.

use std::borrow::Cow;

use super::Truth;
use crate::Diagrams;
use crate::diagram::Variables;

/// A value is wild if it lies this many times the others' range beyond them.
const RANGES: f64 = 3.0;
/// At each end, one value in this many may be wild, and at most `MOST`. More are part of the data.
const ONE_IN: usize = 50;
const MOST: usize = 10;
const LEAST_ROWS: usize = 10;

/// A wild value, and the one that training uses in its place.
struct Wild {
    row: usize,
    column: usize,
    tamed: f64,
}

fn find(targets: &Variables, rows: &[usize]) -> Vec<Wild> {
    let mut found = Vec::new();
    for column in 0..targets.names().len() {
        let measured = targets.measured(column, rows.iter().copied());
        let mut values: Vec<_> = measured.clone().map(|(_, value)| value).collect();
        let (count, spare) = (values.len(), (values.len() / ONE_IN).clamp(1, MOST));
        if count < LEAST_ROWS {
            continue;
        }
        let low = *values.select_nth_unstable_by(spare, f64::total_cmp).1;
        let high = *values.select_nth_unstable_by(count - 1 - spare, f64::total_cmp).1;
        for (row, value) in measured.filter(|_| low < high) {
            let tamed = value.clamp(low, high);
            if (value - tamed).abs() > RANGES * (high - low) {
                found.push(Wild { row, column, tamed });
            }
        }
    }
    found
}

impl Truth {
    /// With each target that is wild among `rows` moved to the edge of the others.
    pub(crate) fn tamed(&self, rows: &[usize]) -> Cow<'_, Self> {
        let mut tamed = Cow::Borrowed(self);
        for Wild { row, column, tamed: value } in self.targets().iter().flat_map(|own| find(own, rows)) {
            if let Self::Values(targets) = tamed.to_mut() {
                targets.row_mut(row)[column] = value;
            }
        }
        tamed
    }

    /// Names each value that [`Self::tamed`] moves.
    pub(crate) fn wild_warnings(&self, data: &Diagrams, rows: &[usize]) -> Vec<String> {
        let Some(targets) = self.targets() else { return Vec::new() };
        let warning = |Wild { row, column, .. }| {
            let (id, name, value) = (data.id(row), &targets.names()[column], targets.row(row)[column]);
            format!(
                "diagram {id}: the target {name:?} is {value}, far from all the others, so training takes it as their \
                nearest edge; correct it, or learn the logarithm if such values are real"
            )
        };
        find(targets, rows).into_iter().map(warning).collect()
    }

    /// Names each value that is wild among all rows, and is scored but not in `train`.
    pub(crate) fn wild_score_warnings(&self, data: &Diagrams, train: &[usize]) -> Vec<String> {
        let Some(targets) = self.targets() else { return Vec::new() };
        let warning = |Wild { row, column, .. }| {
            let (id, name, value) = (data.id(row), &targets.names()[column], targets.row(row)[column]);
            format!(
                "diagram {id}: the target {name:?} is {value}, far from all the others, and dominates its score"
            )
        };
        let found = find(targets, &Vec::from_iter(0..targets.rows()));
        found.into_iter().filter(|own| !train.contains(&own.row)).map(warning).collect()
    }
}
