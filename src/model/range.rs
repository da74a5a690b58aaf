//! The check of one setting's value.

use std::ops::RangeInclusive;

use crate::{Error, Result};

/// Refuses a value of the setting `key` outside its `range`.
pub(crate) fn check_range(key: &str, value: f64, range: RangeInclusive<f64>) -> Result<()> {
    if range.contains(&value) {
        return Ok(());
    }
    let [value, low, high] = [value, *range.start(), *range.end()]
        .map(|number| format!("{number:?}").trim_end_matches(".0").to_owned());
    Err(Error::input(format!("the setting `{key}` is {value}"))
        .help(format!("use a value from {low} to {high}")))
}
