//! Reads diagrams as other programs write them.

mod case;
mod cell;
mod cloud;
mod collector;
mod columns;
mod doubts;
mod file;
mod folder;
mod foreign;
mod gatherer;
mod guess;
mod json;
mod keys;
mod labels;
mod layout;
mod long;
mod matrices;
mod merge;
mod nested;
mod node;
mod numpy;
mod records;
mod ripser;
mod rows;
mod table;
mod text;
mod variables;

use std::path::{Path, PathBuf};

pub use cloud::Clouds;
pub use columns::Columns;
use encoding_rs::Encoding;
pub use gatherer::{Gatherer, Part, Rows};

use crate::{Diagrams, Error, Result};

/// Reads text tables, Ripser's output, .npy, .npz and JSON, telling each by its contents.
///
/// What could be read in two ways is refused, or noted in the [`Reading`]. Messages name the
/// options of the command line, which have the names of this type's methods.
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
    columns: Columns,
    labels: Option<PathBuf>,
    label_columns: Columns,
    parts: Option<Parts>,
    essential: Option<f64>,
    decimal_comma: bool,
    encoding: Option<&'static Encoding>,
    /// Whether the points are x and y.
    clouds: bool,
}

/// What the arrays of a list, or the keys of an object, are.
///
/// ```
/// use ppe::diagram::{Parts, Reader};
///
/// # let scratch = tempfile::tempdir()?;
/// # let folder = scratch.path();
/// let file = folder.join("two.json");
/// std::fs::write(&file, "[[[0.0, 0.3]], [[0.4, 0.9]]]")?;
/// assert_eq!(Reader::new().parts(Parts::Channels).read(&[&file])?.diagrams.channels(), [0, 1]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parts {
    /// Each is a diagram.
    Diagrams,
    /// They are the homology dimensions, or the named filtrations, of one sample.
    Channels,
}

/// Diagrams, and how they were read.
///
/// ```
/// use ppe::diagram::Reader;
///
/// let reading = Reader::new().read(&["tests/fixtures/readers/long.csv"])?;
/// println!("{} diagrams; {:?}", reading.diagrams.len(), reading.notes);
/// assert_eq!(reading.padding, 1);
/// # Ok::<(), ppe::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Reading {
    /// In the order of the input.
    pub diagrams: Diagrams,
    /// The layout that was found, each choice that was made, and any doubt. Show them to the user.
    pub notes: Vec<String>,
    /// The rows that were dropped as the padding of a rectangular batch.
    pub padding: usize,
    has_dimensions: bool,
    guessed: Option<Vec<columns::Role>>,
}

impl From<Diagrams> for Reading {
    fn from(diagrams: Diagrams) -> Self {
        Self { diagrams, notes: Vec::new(), padding: 0, has_dimensions: true, guessed: None }
    }
}

impl Reader {
    /// A reader that tells everything from the files.
    pub fn new() -> Self {
        Self::default()
    }

    /// Says what the data's columns, or keys, mean.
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

    /// Says what a file's several arrays are.
    ///
    /// ```
    /// use ppe::diagram::{Parts, Reader};
    ///
    /// # let scratch = tempfile::tempdir()?;
    /// # let folder = scratch.path();
    /// let file = folder.join("two.json");
    /// std::fs::write(&file, "[[[0.0, 0.3]], [[0.4, 0.9]]]")?;
    /// assert_eq!(Reader::new().parts(Parts::Diagrams).read(&[&file])?.diagrams.len(), 2);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[must_use]
    pub fn parts(self, parts: Parts) -> Self {
        Self { parts: Some(parts), ..self }
    }

    /// Reads this death as infinite. NaN stands for a missing one.
    #[must_use]
    pub fn essential(self, death: f64) -> Self {
        Self { essential: Some(death), ..self }
    }

    /// Says that the comma in `1,234` is a decimal mark.
    #[must_use]
    pub fn decimal_comma(self, decimal_comma: bool) -> Self {
        Self { decimal_comma, ..self }
    }

    /// Names the encoding, such as `windows-1252`, of text that has no byte-order mark and is not UTF-8.
    pub fn encoding(self, name: &str) -> Result<Self> {
        let unknown = || {
            Error::input(format!("{name:?} is no known encoding"))
                .help("use a name such as windows-1252, utf-16le or shift_jis")
        };
        Ok(Self {
            encoding: Some(Encoding::for_label_no_replacement(name.as_bytes()).ok_or_else(unknown)?),
            ..self
        })
    }

    /// The files that [`read`](Self::read) would open.
    pub fn files(&self, paths: &[impl AsRef<Path>]) -> Result<Vec<PathBuf>> {
        let paths: Vec<_> = paths.iter().map(AsRef::as_ref).collect();
        let members = folder::members(&paths, self.labels.as_deref(), &mut Vec::new())?;
        Ok(members.into_iter().map(|member| member.path).chain(self.labels.clone()).collect())
    }

    /// Reads files and folders as one data set.
    ///
    /// With several files, a file's path is its diagram's id, and its folder the label.
    pub fn read(&self, paths: &[impl AsRef<Path>]) -> Result<Reading> {
        let mut reading = self.points(paths)?;
        // ppe's own file has no notes, and leaves nothing in doubt.
        let was_interpreted = !reading.notes.is_empty();
        if reading.padding > 0 {
            reading.notes.push(format!(
                "dropped {} row(s) of padding, whose birth equals their death or is NaN",
                reading.padding
            ));
        }
        if let Some(labels) = &self.labels {
            reading = labels::join(reading, labels, self)?;
        }
        if was_interpreted {
            reading.notes.extend(doubts::about(&reading));
        }
        Ok(reading)
    }

    fn points(&self, paths: &[impl AsRef<Path>]) -> Result<Reading> {
        let paths: Vec<_> = paths.iter().map(AsRef::as_ref).collect();
        match paths[..] {
            [path] if !path.is_dir() => file::read(path, self, None),
            _ => merge::read(&paths, self),
        }
    }
}
