//! One cell of a table: a number, a dimension or text, however it is spelled.

use std::borrow::Cow;

use unicode_normalization::{UnicodeNormalization, is_nfc};

use super::columns::plain;
use crate::{Error, Result, spreadsheet};

/// A cell for an error message: in quotes, and cut if it is long.
pub(super) fn quoted(cell: &[u8]) -> String {
    const SHOWN: usize = 60;
    let text = String::from_utf8_lossy(&cell[..cell.len().min(SHOWN)]);
    format!("{text:?}{}", if cell.len() > SHOWN { "..." } else { "" })
}

/// A number with a decimal point or comma. A cell that says "no value" is NaN.
pub(super) fn number(cell: &str) -> Option<f64> {
    let cell = cell.trim().trim_start_matches('\'');
    if let Ok(number) = fast_float2::parse(cell) {
        return Some(number);
    }
    let cell = cell.to_lowercase().replace('−', "-");
    let sign = if cell.starts_with('-') { -1.0 } else { 1.0 };
    match cell.strip_prefix(['-', '+']).unwrap_or(&cell) {
        "" | "na" | "n/a" | "#n/a" | "<na>" | "none" | "null" | "missing" | "nothing" => Some(f64::NAN),
        "∞" | "infty" | "\\infty" | "infinite" | "1.#inf" | "np.inf" | "inf32" => {
            Some(sign * f64::INFINITY)
        }
        _ if cell.starts_with(',') || cell.ends_with(',') => None,
        _ => fast_float2::parse(cell.replacen(',', ".", 1)).ok(),
    }
}

pub(super) fn is_number(cell: &str) -> bool {
    number(cell).is_some_and(|number| !number.is_nan())
}

/// Reads a table's numbers, and checks that no point or comma in them could separate thousands.
#[derive(Default)]
pub(super) struct Numbers {
    point: Mark,
    comma: Mark,
    expects_commas: bool,
}

#[derive(Default)]
struct Mark {
    example: Option<String>,
    /// Whether it stood somewhere that a separator of thousands cannot.
    is_decimal: bool,
}

impl Mark {
    fn see(&mut self, mark: u8, cell: &[u8]) {
        let digits = cell.strip_prefix(b"-").unwrap_or(cell);
        if let Some(whole) = digits.iter().position(|&byte| byte == mark) {
            self.is_decimal |= !(1..=3).contains(&whole) || digits[0] == b'0' || digits.len() != whole + 4;
            self.example.get_or_insert_with(|| String::from_utf8_lossy(cell).into_owned());
        }
    }
}

impl Numbers {
    pub fn new(expects_commas: bool) -> Self {
        Self { expects_commas, ..Self::default() }
    }

    #[inline]
    pub fn read(&mut self, cell: &[u8]) -> Option<f64> {
        let cell = cell.trim_ascii();
        if !self.point.is_decimal {
            self.point.see(b'.', cell);
        }
        fast_float2::parse(cell).ok().or_else(|| {
            self.comma.see(b',', cell);
            number(str::from_utf8(cell).ok()?)
        })
    }

    /// Whether there were decimal commas.
    pub fn finish(&self) -> Result<bool> {
        match (&self.comma.example, &self.point.example) {
            (Some(comma), Some(point)) if !(self.comma.is_decimal && self.point.is_decimal) => {
                Err(Error::input(format!("its numbers have both commas ({comma}) and points ({point}), so one may separate thousands"))
                    .help("use one decimal mark, and no separator of thousands"))
            }
            (Some(comma), None) if !(self.comma.is_decimal || self.expects_commas) => {
                Err(Error::input(format!("the comma in {comma} could be a decimal mark or separate thousands"))
                    .help("pass --decimal-comma, or save the file without separators of thousands"))
            }
            (comma, _) => Ok(comma.is_some()),
        }
    }
}

/// A whole number that can be a channel.
pub(super) fn whole_dimension(value: f64) -> Option<u16> {
    Some(value as u16).filter(|&dim| f64::from(dim) == value)
}

/// A homology dimension: `1`, `1.0`, `H1` or `dim 1`.
#[inline]
pub(super) fn dimension(cell: &[u8]) -> Option<u16> {
    if let &[digit @ b'0'..=b'9'] = cell {
        return Some((digit - b'0').into());
    }
    let cell = str::from_utf8(cell).ok()?;
    match number(cell) {
        Some(value) => whole_dimension(value),
        None => dimension_suffix(cell.trim()).filter(|(rest, _)| rest.is_empty()).map(|(_, dim)| dim),
    }
}

/// Splits a name such as `rips_H1` or `dim1` into what comes before the dimension, and the dimension.
pub(super) fn dimension_suffix(name: &str) -> Option<(&str, u16)> {
    const GAPS: [char; 5] = ['_', '-', '.', ' ', '/'];
    let before = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
    let dim = name[before.len()..].parse().ok()?;
    let before = before.trim_end_matches(GAPS);
    let (rest, word) = before.rsplit_once(GAPS).unwrap_or(("", before));
    ["h", "dim", "dimension", "degree"].contains(&plain(word).as_str()).then_some((rest, dim))
}

pub(super) fn not_utf8(text: &[u8]) -> Error {
    Error::input(format!("{} is not UTF-8 text", quoted(text)))
        .help("name the file's encoding, as in --encoding windows-1252, or save it as UTF-8")
}

/// Without spaces around it, and with accents composed: macOS writes them apart from their letters.
pub(super) fn tidy(text: &str) -> Cow<'_, str> {
    let text = text.trim();
    if text.is_ascii() || is_nfc(text) { text.into() } else { text.nfc().collect() }
}

/// Whether the cell is in single quotes, which keep its text as it is.
pub(super) fn is_exact(cell: &[u8]) -> bool {
    matches!(cell.trim_ascii(), [b'\'', .., b'\''])
}

/// An id, a label or a name. `None` if the cell is empty.
pub(super) fn text(cell: &[u8]) -> Result<Option<Cow<'_, str>>> {
    let cell = str::from_utf8(cell).map_err(|_| not_utf8(cell))?.trim();
    if let Some(exact) = cell.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')) {
        return Ok(Some(exact.into()));
    }
    if let Some(guarded) = cell.strip_prefix('\'').filter(|rest| spreadsheet::is_formula(rest)) {
        return Ok(Some(guarded.into()));
    }
    // `np.savetxt` writes the class 1 as 1.000000000000000000e+00.
    let is_savetxt = cell.len() >= 24
        && cell
            .split_once('e')
            .is_some_and(|(digits, _)| digits.trim_start_matches('-').find('.') == Some(1));
    Ok(match is_savetxt.then(|| cell.parse::<f64>()) {
        Some(Ok(value)) => Some(value.to_string().into()),
        _ => (!cell.is_empty()).then(|| tidy(cell)),
    })
}

/// A label, group or split. `None` also for the words that R and pandas write for no value.
pub(super) fn tag(cell: &[u8]) -> Result<Option<Cow<'_, str>>> {
    match cell.trim_ascii() {
        b"NA" | b"NaN" | b"nan" | b"<NA>" | b"#N/A" | b"N/A" => Ok(None),
        _ => text(cell),
    }
}

/// A CSV cell from which [`text`] and [`tag`] give back exactly `value`.
pub(super) fn exact(value: &str) -> Cow<'_, str> {
    let guarded = spreadsheet::guarded(value);
    match tag(guarded.as_bytes()) {
        Ok(Some(read)) if read == value => spreadsheet::cell(value),
        _ => in_single_quotes(value),
    }
}

pub(super) fn in_single_quotes(value: &str) -> Cow<'_, str> {
    spreadsheet::cell(&format!("'{value}'")).into_owned().into()
}
