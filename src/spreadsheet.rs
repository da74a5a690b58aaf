//! CSV cells that a spreadsheet opens as text.

use std::borrow::Cow;

/// Whether a spreadsheet would run `text`. A number such as the class -1 is no formula.
pub fn is_formula(text: &str) -> bool {
    (text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']))
        && !text.parse::<f64>().is_ok_and(f64::is_finite)
}

/// `text`, after a `'` if it is a formula.
pub fn guarded(text: &str) -> Cow<'_, str> {
    if is_formula(text) { format!("'{text}").into() } else { text.into() }
}

/// `text` as a cell: guarded, and quoted if need be.
pub fn cell(text: &str) -> Cow<'_, str> {
    let text = guarded(text);
    // Some locales split cells at semicolons or tabs.
    if text.contains([',', ';', '"', '\t', '\r', '\n']) {
        format!("\"{}\"", text.replace('"', "\"\"")).into()
    } else {
        text
    }
}

/// `value` as a cell, which is empty for a gap.
pub fn number(value: f64) -> String {
    if value.is_nan() { String::new() } else { format!("{value:?}") }
}
