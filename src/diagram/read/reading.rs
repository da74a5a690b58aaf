//! The steps from some input to a data set, which are the same for files and for a caller's arrays.

use std::path::{Path, PathBuf};

use super::cell::plain;
use super::collector::{Collector, Draft};
use super::columns::Role;
use super::node::Node;
use super::options::{Met, ReadLog, Reader};
use super::{file, folder, labels, merge, nested, select, spare};
use crate::{Diagrams, Error, Message, Result};

/// Diagrams, and how they were read.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reading {
    /// In the order of the input.
    pub diagrams: Diagrams,
    /// The layout that was found, and what was left out. Show them to the user.
    pub notes: Vec<Message>,
    /// A sign that the input is not diagrams at all. It is the last of the notes too.
    pub warning: Option<Message>,
    /// The rows that were dropped as padding.
    pub padding: usize,
    /// Whether there are points, and none came with its dimension or its channel's name.
    pub is_bare: bool,
}

impl Reading {
    /// The refusal of `count` [bare](Self::is_bare) diagrams by a model of several channels.
    #[doc(hidden)]
    pub fn refusal_of_bare(count: usize) -> Error {
        Error::input(format!("the input is {count} array(s) of shape (n, 2), but the model was fitted to several channels")).help(
            "give each point its dimension, or each diagram an array for each channel; in Python, if X is one diagram, give [X]",
        )
    }
}

impl Reader {
    /// The files that [`read`](Self::read) would open.
    pub fn files(&self, paths: &[impl AsRef<Path>]) -> Result<Vec<PathBuf>> {
        let paths: Vec<_> = paths.iter().map(AsRef::as_ref).collect();
        let files = folder::list(&paths, self.labels.as_deref(), &mut ReadLog::default())?;
        Ok(files.into_iter().map(|file| file.path).chain(self.labels.clone()).collect())
    }

    /// Reads files and folders as one data set.
    ///
    /// With several files, a file's path is its diagram's id, and its folder the label.
    pub fn read(&self, paths: &[impl AsRef<Path>]) -> Result<Reading> {
        let paths: Vec<_> = paths.iter().map(AsRef::as_ref).collect();
        let mut draft = match paths[..] {
            [path] if !path.is_dir() => file::read(path, self),
            _ => merge::read(&paths, self),
        }?;
        let mut place = paths[0].display().to_string();
        if let Some(labels) = &self.labels {
            labels::join(&mut draft, labels, self)?;
            place += &format!(" with {}", labels.display());
        }
        self.finish(draft).map_err(|error| error.at(place))
    }

    /// Reads what a program holds in memory, by the rules for a JSON or NumPy file.
    ///
    /// Unless [`parts`](Self::parts) says otherwise, a list is one of diagrams, and the keys of an
    /// object of lists name their channels. The reading has no notes.
    #[doc(hidden)]
    pub fn read_node(&self, root: &Node) -> Result<Reading> {
        let reader = Self { in_memory: true, ..self.clone() };
        let mut into = Collector::new(&reader);
        nested::read(root, &reader, &mut into)?;
        reader.finish(into.finish()?)
    }

    fn finish(&self, Draft { mut diagrams, facts, mut log, has_channels }: Draft) -> Result<Reading> {
        if !diagrams.points().is_empty() && !self.allows_unused {
            self.check_all_used(&log)?;
        }
        diagrams = facts.attach(diagrams, &mut log)?;
        let may_be_amounts = facts.all(Role::Label).any(|own| {
            let is_given =
                [&self.columns, &self.label_columns].iter().any(|columns| columns.given(&own.name).is_some());
            // In a file of labels, a sole column such as `age` says no more than `y` does.
            let is_unknown =
                own.option == labels::OPTION && !own.name.is_empty() && Role::named(&own.name).is_none();
            (is_unknown || ["target", "targets", "y"].contains(&plain(&own.name).as_str())) && !is_given
        });
        diagrams = spare::settle(diagrams, &facts, may_be_amounts, &mut log)?;
        if may_be_amounts {
            diagrams = diagrams.with_labels_that_may_be_amounts()?;
        }
        diagrams = select::apply(diagrams, has_channels, self)?;
        let (padding, is_bare) = (log.padding, !has_channels && !diagrams.points().is_empty());
        let is_read_as_diagrams = log.has_met(Met::Points) && !self.columns.of_clouds;
        if is_bare && is_read_as_diagrams {
            log.note("no homology dimension is given, so all points are in channel 0");
        }
        if padding > 0 && !log.is_quiet {
            log.note(format!("dropped {padding} row(s) of padding"));
        }
        let warning = (is_bare && is_read_as_diagrams).then(|| cloud_warning(diagrams.points())).flatten();
        Ok(Reading {
            notes: log.notes.into_values().chain(warning.clone()).collect(),
            diagrams,
            warning,
            padding,
            is_bare,
        })
    }
}

fn cloud_warning(points: &[[f64; 2]]) -> Option<Message> {
    // Fewer points split evenly by chance, and more tell nothing new.
    const FEWEST: usize = 8;
    const MOST: usize = 1 << 14;
    let sample = || points.iter().step_by(points.len().div_ceil(MOST).max(1));
    let percent = 100 * sample().filter(|[birth, death]| death < birth).count() / sample().len().max(1);
    (points.len() >= FEWEST && (25..=75).contains(&percent) && points.iter().all(|[_, death]| death.is_finite())).then(|| {
        format!("{percent}% of the points lie under the diagonal, so these may be point clouds, not diagrams; if so, compute their diagrams with `ppe diagrams clouds`").into()
    })
}
