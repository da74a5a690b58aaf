//! What the user may say about the input, and the record of how it was read.

use std::path::PathBuf;

use encoding_rs::Encoding;

use super::cell::{OrderedMap, OrderedSet, listing, plain};
use super::columns::{Columns, Role};
use crate::{Error, Message, Result, flag, message};

/// Reads text tables, Ripser's output, .npy, .npz and JSON, telling each by its contents.
///
/// What could be read in two ways is refused, and so is an option that the input has no use for.
/// Messages name the options of the command line, which have the names of this type's methods.
///
/// ```
/// use ppe::diagram::Reader;
///
/// # let scratch = tempfile::tempdir()?;
/// # let folder = scratch.path();
/// let (points, labels) = (folder.join("points.csv"), folder.join("labels.csv"));
/// std::fs::write(&points, "patient;from;to\na;0,125;-1\nb;0,25;0,5\n")?;
/// std::fs::write(&labels, "name;diagnosis\na;ill\nb;well\n")?;
///
/// let reader = Reader::new()
///     .columns("id,birth,death".parse()?)
///     .labels(&labels)
///     .label_columns("id=name,label=diagnosis".parse()?)
///     .essential(-1.0)
///     .decimal_comma(true)
///     .encoding("windows-1252")?;
/// assert!(reader.files(&[&points])?.contains(&points));
/// let diagrams = reader.read(&[&points])?.diagrams;
/// assert_eq!(diagrams.points(), [[0.125, f64::INFINITY], [0.25, 0.5]]);
/// assert_eq!(diagrams.labels().unwrap().get(1), "well");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Reader {
    pub(super) columns: Columns,
    pub(super) labels: Option<PathBuf>,
    pub(super) label_columns: Columns,
    pub(super) parts: Option<Parts>,
    pub(super) channels: Vec<String>,
    pub(super) keep_diagonal: Option<bool>,
    pub(super) essential: Option<f64>,
    pub(super) decimal_mark: Option<u8>,
    pub(super) encoding: Option<&'static Encoding>,
    pub(super) allows_unused: bool,
    /// Whether the input is a caller's X: a list of diagrams, or of batches by the names of their channels.
    pub(super) in_memory: bool,
    /// The roles of unnamed columns that could be read in two ways, as the file's ending or its neighbours have them.
    pub(super) usual: Option<Vec<Role>>,
}

/// What the arrays of a list, the keys of an object, or files with like names are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parts {
    /// Each is a diagram.
    Diagrams,
    /// They are the homology dimensions, or the named filtrations, of one sample.
    Channels,
}

impl Reader {
    /// A reader that tells everything from the files.
    pub fn new() -> Self {
        Self::default()
    }

    /// Says what the data's columns, keys or folder levels mean.
    #[must_use]
    pub fn columns(self, columns: Columns) -> Self {
        Self { columns, ..self }
    }

    /// Takes labels, groups, splits, targets and covariates from a table, joined by id.
    #[must_use]
    pub fn labels(self, path: impl Into<PathBuf>) -> Self {
        Self { labels: Some(path.into()), ..self }
    }

    /// Says what the columns of the file of [`labels`](Self::labels) mean.
    #[must_use]
    pub fn label_columns(self, label_columns: Columns) -> Self {
        Self { label_columns, ..self }
    }

    /// Says what several arrays, keys or files are.
    #[must_use]
    pub fn parts(self, parts: Parts) -> Self {
        Self { parts: Some(parts), ..self }
    }

    /// Reads only these dimensions (`1`, `H1`), filtrations (`rips`) or channels (`rips H1`).
    #[must_use]
    pub fn channels(self, channels: impl IntoIterator<Item = impl ToString>) -> Self {
        Self { channels: channels.into_iter().map(|channel| channel.to_string()).collect(), ..self }
    }

    /// Keeps or drops all points whose birth equals their death, in place of the rules for padding.
    #[must_use]
    pub fn keep_diagonal(self, keep: bool) -> Self {
        Self { keep_diagonal: Some(keep), ..self }
    }

    /// Reads this death as infinite. NaN stands for a missing one.
    #[must_use]
    pub fn essential(self, death: f64) -> Self {
        Self { essential: Some(death), ..self }
    }

    /// Says that the comma in `1,234` is a decimal mark.
    #[must_use]
    pub fn decimal_comma(self, is_decimal: bool) -> Self {
        Self { decimal_mark: is_decimal.then_some(b',').or(self.decimal_mark), ..self }
    }

    /// Says that the point in `1.234` is a decimal mark.
    #[must_use]
    pub fn decimal_point(self, is_decimal: bool) -> Self {
        Self { decimal_mark: is_decimal.then_some(b'.').or(self.decimal_mark), ..self }
    }

    /// Names the encoding, such as `windows-1252`, of text that has no byte-order mark and is not UTF-8.
    pub fn encoding(self, name: &str) -> Result<Self> {
        let encoding = Encoding::for_label_no_replacement(name.as_bytes()).ok_or_else(|| {
            Error::input(format!("{name:?} is no known encoding"))
                .help("use a name such as windows-1252, utf-16le or shift_jis")
        })?;
        Ok(Self { encoding: Some(encoding), ..self })
    }

    /// Accepts input that has no use for some option, as when one reader serves several data sets.
    #[must_use]
    pub fn allow_unused_options(self, allows_unused: bool) -> Self {
        Self { allows_unused, ..self }
    }

    /// Fails if an option had nothing to act on.
    pub(super) fn check_all_used(&self, log: &ReadLog) -> Result<()> {
        check_names_seen(&self.columns, log)?;
        let decimal = if self.decimal_mark == Some(b',') { "decimal-comma" } else { "decimal-point" };
        let lacks_labels = self.labels.is_none() && self.label_columns != Columns::default();
        let options = [
            (self.columns.are_in_order(), Met::Table, "columns", "no columns to name in order"),
            (
                self.parts == Some(Parts::Channels),
                Met::Parts,
                "parts",
                "no arrays, keys or files that could be channels",
            ),
            (self.essential.is_some(), Met::Points, "essential", "no deaths that stand for others"),
            (self.decimal_mark.is_some(), Met::Text, decimal, "no text"),
            (self.encoding.is_some(), Met::Text, "encoding", "no text"),
        ];
        let unused = options.into_iter().find(|own| own.0 && !log.has_met(own.1)).map(|own| (own.2, own.3));
        match unused.or(lacks_labels.then_some(("label-columns", "no file of labels"))) {
            Some((option, lack)) => {
                Err(Error::input(message!("{} does not apply: the input has {lack}", flag(option)))
                    .help("leave it out"))
            }
            None => Ok(()),
        }
    }
}

pub(super) fn check_names_seen(columns: &Columns, log: &ReadLog) -> Result<()> {
    let is_seen = |name: &String| log.names.iter().any(|seen| plain(seen) == plain(name));
    let Some((_, name)) = columns.by_name.iter().find(|(_, name)| !is_seen(name)) else { return Ok(()) };
    let known = listing(&log.names.iter().collect::<Vec<_>>());
    Err(Error::input(format!("there is no column {name:?} among [{known}]")).help(
        "correct the name; where there is no header, give a word for every column, as in id,dim,birth,death",
    ))
}

/// What an option acts on.
#[derive(Clone, Copy)]
pub(super) enum Met {
    Table,
    Parts,
    Points,
    Text,
}

/// How some input was read.
#[derive(Default)]
pub(super) struct ReadLog {
    /// Spares the time for notes that nobody will see.
    pub is_quiet: bool,
    pub notes: OrderedMap<String, Message>,
    pub padding: usize,
    met: [bool; 4],
    /// The columns, keys and folder levels, if the user has named any.
    names: OrderedSet<String>,
    /// The roles of unnamed columns, if they were told from their values.
    pub guessed: Option<Vec<Role>>,
    pub keys_are_ids: bool,
    /// The columns of the id, as the start of a list of columns: `id=patient,`.
    pub id_columns: String,
}

impl ReadLog {
    pub fn note(&mut self, note: impl AsRef<str> + Into<Message>) {
        if !self.is_quiet && !self.notes.contains_key(note.as_ref()) {
            self.notes.insert(note.as_ref().to_owned(), note.into());
        }
    }

    pub fn meet(&mut self, what: Met) {
        self.met[what as usize] = true;
    }

    pub fn has_met(&self, what: Met) -> bool {
        self.met[what as usize]
    }

    pub fn see(&mut self, columns: &Columns, name: &str) {
        if !columns.by_name.is_empty() {
            self.names.insert(name.to_owned());
        }
    }

    /// Adds all but the notes of another file.
    pub fn add(&mut self, other: &Self) {
        self.padding += other.padding;
        self.id_columns = other.id_columns.clone().max(std::mem::take(&mut self.id_columns));
        self.met = std::array::from_fn(|at| self.met[at] | other.met[at]);
        self.names.extend(other.names.iter().cloned());
    }
}
