//! The DATA argument, which every command reads in the same way.

use std::fmt;
use std::path::{Path, PathBuf};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use ppe::diagram::{Clouds, Columns, Parts, Reader, Reading};
use ppe::{Diagrams, Message, Result};

use super::console;
use super::options::check_output;

const HEADING: &str = "Reading DATA";

#[derive(Clone, Debug, clap::Args)]
#[group(requires = "data")]
pub struct Data {
    /// Diagrams: CSV or other tables, Ripser's output, .npy, .npz or JSON; or a folder per class
    #[arg(id = "data", value_name = "DATA", required = true)]
    paths: Vec<PathBuf>,
    /// A table of ids with their labels, groups, splits, targets, covariates or weights
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    labels: Option<PathBuf>,
    /// The columns in order (id,dim,birth,death,_), or some by name (id=patient,label=kind,covariate=age)
    #[arg(long, value_name = "LIST", help_heading = HEADING)]
    columns: Option<Columns>,
    /// The same, for the file of labels
    #[arg(long, value_name = "LIST", requires = "labels", help_heading = HEADING)]
    label_columns: Option<Columns>,
    /// Whether several arrays, keys or files with like names are diagrams, or the channels of one
    #[arg(long, help_heading = HEADING, value_parser = PossibleValuesParser::new(["diagrams", "channels"])
        .map(|word| if word == "diagrams" { Parts::Diagrams } else { Parts::Channels }))]
    parts: Option<Parts>,
    /// Read only these dimensions, filtrations or channels, such as 0,1 or rips
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = HEADING)]
    channels: Vec<String>,
    /// What becomes of points on the diagonal, in place of the rules for padding
    #[arg(long, help_heading = HEADING, value_parser = PossibleValuesParser::new(["keep", "drop"]).map(|word| word == "keep"))]
    diagonal: Option<bool>,
    /// A death that stands for infinity, such as -1, or nan for a missing one
    #[arg(long, value_name = "DEATH", allow_negative_numbers = true, help_heading = HEADING)]
    essential: Option<f64>,
    /// Read 1,234 as 1.234
    #[arg(long, help_heading = HEADING)]
    decimal_comma: bool,
    /// Read 1.234 as 1.234, where the point could separate thousands
    #[arg(long, conflicts_with = "decimal_comma", help_heading = HEADING)]
    decimal_point: bool,
    /// The encoding of text that is not UTF-8, such as windows-1252
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    encoding: Option<String>,
    /// Whether the options were given for other paths, so that these need not use them all.
    #[arg(skip)]
    shares_options: bool,
}

impl Data {
    /// Fails now if `output` could not be written, or would replace the data or the `other` input.
    pub fn check_output(&self, output: &Path, other: Option<&Path>) -> Result<()> {
        let files = if output.is_file() { self.reader()?.files(&self.paths)? } else { Vec::new() };
        check_output(output, files.iter().map(PathBuf::as_path).chain(other))
    }

    /// The first of several paths, and the others.
    pub fn split_first(&self) -> Option<(&Path, Self)> {
        let (first, others) = self.paths.split_first().filter(|(_, others)| !others.is_empty())?;
        Some((first, Self { paths: others.into(), ..self.clone() }))
    }

    /// Other paths, read in the same way but without the file of labels.
    pub fn at(&self, paths: &[PathBuf]) -> Self {
        Self { paths: paths.into(), labels: None, shares_options: true, ..self.clone() }
    }

    /// The first path's name, without its ending.
    pub fn name(&self) -> String {
        self.paths
            .first()
            .and_then(|path| path.file_stem())
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    }

    pub fn read(&self) -> Result<Reading> {
        self.reader()?.read(&self.paths)
    }

    fn reader(&self) -> Result<Reader> {
        let mut reader = Reader::new()
            .columns(self.columns.clone().unwrap_or_default())
            .label_columns(self.label_columns.clone().unwrap_or_default())
            .channels(&self.channels)
            .allow_unused_options(self.shares_options)
            .decimal_comma(self.decimal_comma)
            .decimal_point(self.decimal_point);
        reader = self.diagonal.into_iter().fold(reader, Reader::keep_diagonal);
        reader = self.labels.iter().fold(reader, Reader::labels);
        reader = self.parts.into_iter().fold(reader, Reader::parts);
        reader = self.essential.into_iter().fold(reader, Reader::essential);
        self.encoding.as_deref().into_iter().try_fold(reader, Reader::encoding)
    }

    /// Also prints how the input was read.
    pub fn load(&self) -> Result<Diagrams> {
        self.load_for(1)
    }

    /// As [`Self::load`], for a model whose training data had this many channels.
    pub fn load_for(&self, channels: usize) -> Result<Diagrams> {
        let reading = self.read()?;
        show(&reading.notes);
        if reading.is_bare && channels > 1 {
            return Err(Reading::refusal_of_bare(reading.diagrams.len()).at(self));
        }
        Ok(reading.diagrams)
    }

    /// As [`Self::load`], for point clouds.
    pub fn load_clouds(&self) -> Result<Clouds> {
        self.reader()?.read_clouds(&self.paths).inspect(|clouds| show(&clouds.notes))
    }
}

fn show(notes: &[Message]) {
    notes.iter().for_each(|note| console::note(format_args!("read: {note}")));
}

impl fmt::Display for Data {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.paths[..] {
            [] => Ok(()),
            [path] => write!(formatter, "{}", path.display()),
            [first, rest @ ..] => write!(formatter, "{} and {} more", first.display(), rest.len()),
        }
    }
}
