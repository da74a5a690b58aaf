//! One cell of a table: a number, a dimension or text, however it is spelled.

use std::borrow::Cow;

use foldhash::fast::RandomState;
use unicode_normalization::UnicodeNormalization;

use crate::{Error, Result, flag, message, spreadsheet};

pub(super) type OrderedSet<T> = indexmap::IndexSet<T, RandomState>;
pub(super) type OrderedMap<K, V> = indexmap::IndexMap<K, V, RandomState>;

/// JSON's `null`: a NaN that no program writes.
pub(super) const NULL: f64 = f64::from_bits(0x7ff8_0000_6e75_6c6c);

#[derive(Clone, Copy)]
pub(super) enum Cell<'a> {
    /// From a text file, where quotes and words such as NA have a meaning.
    Raw(&'a [u8]),
    /// A string of JSON, NumPy or Python.
    Text(&'a str),
    Number(f64),
}

impl<'a> Cell<'a> {
    /// Equal for equal cells of one column.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Raw(bytes) => bytes,
            Self::Text(text) => text.as_bytes(),
            Self::Number(number) => bytemuck::bytes_of(number),
        }
    }

    /// An id or a name. `None` if the cell is empty.
    pub fn text(self) -> Result<Option<Cow<'a, str>>> {
        let cell = match self {
            Self::Number(number) if number.is_nan() => return Ok(None),
            Self::Number(number) if number.abs() >= 1e16 => return Ok(Some(format!("{number:e}").into())),
            // Adding zero turns -0 into 0, which is the same class.
            Self::Number(number) => return Ok(Some((number + 0.0).to_string().into())),
            Self::Text(text) => return Ok(Some(tidy(text)).filter(|text| !text.is_empty())),
            Self::Raw(bytes) => str::from_utf8(bytes).map_err(|_| not_utf8(bytes))?.trim(),
        };
        if let Some(rest) = cell.strip_prefix('\'')
            && let Some(exact) = rest.strip_suffix('\'').or(spreadsheet::is_formula(rest).then_some(rest))
        {
            return Ok(Some(exact.into()));
        }
        // `np.savetxt` writes the class 1 as 1.000000000000000000e+00.
        let is_savetxt =
            cell.len() >= 24 && cell.contains('e') && cell.trim_start_matches('-').find('.') == Some(1);
        is_savetxt.then(|| cell.parse().ok()).flatten().map_or(Self::Text(cell), Self::Number).text()
    }

    /// A label, group or split. `None` also for the words that R and pandas write for no value.
    pub fn category(self) -> Result<Option<Cow<'a, str>>> {
        match (self, self.bytes().trim_ascii()) {
            (Self::Raw(_), b"NA" | b"nan" | b"<NA>" | b"#N/A" | b"N/A") | (_, b"NaN") => Ok(None),
            _ => self.text(),
        }
    }

    /// Whether single quotes keep the text as it is.
    pub fn is_exact(self) -> bool {
        matches!(self, Self::Raw(bytes) if matches!(bytes.trim_ascii(), [b'\'', .., b'\'']))
    }

    pub fn is_null(self) -> bool {
        matches!(self, Self::Number(number) if number.to_bits() == NULL.to_bits())
    }

    pub fn number(self) -> Option<f64> {
        match self {
            Self::Number(number) => Some(number),
            _ => number(str::from_utf8(self.bytes()).ok()?),
        }
    }

    /// 1 or 0, for the words that R, Python and spreadsheets write for true and false.
    pub fn truth_value(self) -> Option<f64> {
        let word = self.bytes().trim_ascii();
        [&b"false"[..], b"true"].iter().position(|own| word.eq_ignore_ascii_case(own)).map(|own| own as f64)
    }

    /// A homology dimension: `1`, `1.0`, `H1` or `dim 1`.
    #[inline]
    pub fn dimension(self) -> Option<u16> {
        if let Self::Raw(&[digit @ b'0'..=b'9']) = self {
            return Some((digit - b'0').into());
        }
        match self.number() {
            Some(value) => Some(value as u16).filter(|&dim| f64::from(dim) == value),
            None => dimension_suffix(str::from_utf8(self.bytes()).ok()?.trim())
                .and_then(|(rest, dim)| rest.is_empty().then_some(dim)),
        }
    }

    pub fn quoted(self) -> String {
        if let Self::Number(number) = self { number.to_string() } else { quoted(self.bytes()) }
    }
}

/// Text for a message: in quotes, and cut if it is long.
pub(super) fn quoted(text: impl AsRef<[u8]>) -> String {
    const SHOWN: usize = 60;
    let text = text.as_ref();
    let shown = String::from_utf8_lossy(&text[..text.len().min(SHOWN)]);
    format!("{shown:?}{}", if text.len() > SHOWN { "..." } else { "" })
}

/// The first few of `names`, quoted.
pub(super) fn listing(names: &[impl AsRef<str>]) -> String {
    const SHOWN: usize = 8;
    let shown: Vec<_> = names.iter().take(SHOWN).map(|name| quoted(name.as_ref())).collect();
    let more = if names.len() > SHOWN { format!(" and {} more", names.len() - SHOWN) } else { String::new() };
    shown.join(", ") + &more
}

/// A name without its case, its punctuation and a unit in brackets.
pub(super) fn plain(name: &str) -> String {
    let name = name.split(['(', '[']).find(|part| !part.trim().is_empty()).unwrap_or_default();
    name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Text that looks the same is the same: any space is a plain one, and accents are composed.
pub(super) fn tidy(text: &str) -> Cow<'_, str> {
    if text.is_ascii() {
        return text.trim().into();
    }
    let visible = text.nfc().filter(|letter| !['\u{200b}', '\u{2060}', '\u{feff}'].contains(letter));
    let spaced: String = visible.map(|letter| if letter.is_whitespace() { ' ' } else { letter }).collect();
    spaced.trim().to_owned().into()
}

pub(super) fn not_utf8(text: &[u8]) -> Error {
    let option = flag("encoding").with("windows-1252");
    Error::input(format!("{} is not UTF-8 text", quoted(text)))
        .help(message!("name the file's encoding, as in {}, or save it as UTF-8", option))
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
    point: DecimalMark,
    comma: DecimalMark,
    /// Whether there is a number such as 950, with no mark.
    has_hundreds: bool,
}

#[derive(Default)]
struct DecimalMark {
    example: Option<String>,
    /// Whether it stood somewhere that a separator of thousands cannot.
    is_certain: bool,
}

impl DecimalMark {
    fn see(&mut self, mark: u8, cell: &[u8]) {
        let digits = cell.strip_prefix(b"-").unwrap_or(cell);
        if let Some(whole) = digits.iter().position(|&byte| byte == mark) {
            self.is_certain |= !(1..=3).contains(&whole) || digits[0] == b'0' || digits.len() != whole + 4;
            self.example.get_or_insert_with(|| String::from_utf8_lossy(cell).into_owned());
        }
    }
}

impl Numbers {
    #[inline]
    pub fn read(&mut self, cell: Cell) -> Option<f64> {
        let Cell::Raw(text) = cell else { return cell.number() };
        let text = text.trim_ascii();
        if !self.point.is_certain {
            self.point.see(b'.', text);
            self.has_hundreds |= text.len() == 3 && text.iter().all(u8::is_ascii_digit);
        }
        fast_float2::parse(text).ok().or_else(|| {
            self.comma.see(b',', text);
            cell.number()
        })
    }

    /// `mark` is the user's decimal mark. Semicolons go with decimal commas.
    pub fn check(&self, mark: Option<u8>, has_semicolons: bool) -> Result<()> {
        let expected = mark.or(has_semicolons.then_some(b','));
        let (number, option) = match (&self.comma.example, &self.point.example) {
            (Some(comma), Some(point)) if !(self.comma.is_certain && self.point.is_certain) => {
                return Err(Error::input(format!("its numbers have both commas ({comma}) and points ({point}), so one may separate thousands"))
                    .help("use one decimal mark, and no separator of thousands"));
            }
            (Some(comma), None) if !self.comma.is_certain && expected != Some(b',') => {
                (comma, "decimal-comma")
            }
            (None, Some(point))
                if !self.point.is_certain && expected.map_or(self.has_hundreds, |mark| mark == b',') =>
            {
                (point, "decimal-point")
            }
            _ => return Ok(()),
        };
        Err(Error::input(format!("the mark in {number} could be a decimal mark or separate thousands"))
            .help(message!("pass {}, or save the file without separators of thousands", flag(option))))
    }
}
