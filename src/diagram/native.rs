//! The native data file: a ragged .npz.

use std::io::{self, BufRead, Write};
use std::path::Path;

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::archive::Archive;
use super::npy::{Array, write_array};
use super::set::{check_diagram_count, check_point_count};
use super::{Diagrams, Variables};
use crate::{Error, Result, output};

/// Version 2 adds `sample_weight`, which a reader of version 1 would pass over.
const FORMAT_VERSION: u64 = 2;
const LAYOUT: &str = "make one with `ppe diagrams`, or np.savez(path, points=(N, 2), channels=(N,), offsets=(diagrams + 1,), labels=..)";

impl Diagrams {
    /// Reads the native .npz, as written by [`save`](Self::save) or by NumPy.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let archive = Archive::open(path, "a .npz file", LAYOUT)?;
        Self::from_archive(archive.names(), archive).map_err(|error| error.at(path.display()))
    }

    /// Reads only the members that `names` lists.
    pub(super) fn from_archive(names: Vec<String>, archive: Archive) -> Result<Self> {
        archive.check_total_size()?;
        Npz { names, archive }.diagrams()
    }

    /// Writes the native .npz. The same data always gives the same bytes.
    ///
    /// ```
    /// use ppe::Diagrams;
    ///
    /// # let scratch = tempfile::tempdir()?;
    /// # let folder = scratch.path();
    /// let diagrams = Diagrams::single([(0, 0.0, 0.3)])?.with_labels(["short"])?;
    /// diagrams.save(folder.join("data.npz"))?;
    /// assert_eq!(Diagrams::load(folder.join("data.npz"))?, diagrams);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        output::write(path.as_ref(), |out| self.write_npz(out, CompressionMethod::Stored))
    }

    /// As [`Self::save`], but deflated, as by `np.savez_compressed`. That is slower to write and to read, and
    /// saves most where values repeat, as in the diagrams of images and graphs.
    pub fn save_compressed(&self, path: impl AsRef<Path>) -> Result<()> {
        output::write(path.as_ref(), |out| self.write_npz(out, CompressionMethod::Deflated))
    }

    /// What writes the format that the ending of `path` names.
    #[cfg(feature = "readers")]
    #[doc(hidden)]
    pub fn writer_for(path: &Path, compress: bool) -> Result<fn(&Self, std::path::PathBuf) -> Result<()>> {
        match path.extension().map(|ending| ending.to_ascii_lowercase()) {
            Some(ending) if ending == "npz" => Ok(if compress { Self::save_compressed } else { Self::save }),
            Some(ending) if ending == "csv" && compress => {
                Err(Error::input(format!("{}: only a .npz file can be compressed", path.display()))
                    .help(crate::message!("end the name in .npz, or leave out {}", crate::flag("compress"))))
            }
            Some(ending) if ending == "csv" => Ok(Self::save_csv),
            _ => Err(Error::input(format!("{}: the ending names no format", path.display()))
                .help("end the name in .npz or .csv")),
        }
    }

    fn write_npz(&self, out: &mut dyn Write, method: CompressionMethod) -> io::Result<()> {
        let mut zip = ZipWriter::new_stream(FailOnce(Some(out)));
        let options = SimpleFileOptions::default().compression_method(method).large_file(true);
        let mut add = |name: &str, write: &dyn Fn(&mut dyn Write) -> io::Result<()>| {
            zip.start_file(format!("{name}.npy"), options)?;
            write(&mut zip)
        };

        let (points, channels, offsets) = (self.points(), self.channels(), self.offsets());
        let version = if self.weights().is_some() { FORMAT_VERSION } else { 1 };
        add("format_version", &|out| write_array(out, "<i8", &[], [version as i64]))?;
        add("points", &|out| write_array(out, "<f8", &[points.len(), 2], points.as_flattened()))?;
        add("channels", &|out| match self.channel_span() {
            ..=256 => {
                write_array(out, "|u1", &[channels.len()], channels.iter().map(|&channel| channel as u8))
            }
            _ => write_array(out, "<u2", &[channels.len()], channels),
        })?;
        add("offsets", &|out| {
            write_array(out, "<i8", &[offsets.len()], offsets.iter().map(|&offset| offset as i64))
        })?;
        for (name, column) in
            [("labels", self.labels()), ("groups", self.groups()), ("splits", self.splits())]
        {
            if let Some(column) = column {
                add(name, &|out| write_list(out, &column.iter().collect::<Vec<_>>()))?;
            }
        }
        for (word, variables) in [("target", self.targets()), ("covariate", self.covariates())] {
            if let Some(own) = variables {
                let names: Vec<_> = own.names().iter().map(String::as_str).collect();
                add(&format!("{word}s"), &|out| {
                    write_array(out, "<f8", &[own.rows(), names.len()], own.values())
                })?;
                add(&format!("{word}_names"), &|out| write_strings(out, &[names.len()], &names))?;
            }
        }
        if let Some(weights) = self.weights() {
            add("sample_weight", &|out| write_array(out, "<f8", &[weights.len()], weights))?;
        }
        for (name, list) in [("ids", self.ids()), ("channel_names", self.channel_names())] {
            if let Some(list) = list {
                add(name, &|out| write_list(out, &list.iter().map(String::as_str).collect::<Vec<_>>()))?;
            }
        }
        if let Some(origin) = self.origin() {
            add("origin", &|out| write_strings(out, &[], &[origin]))?;
        }
        zip.finish()?;
        Ok(())
    }
}

/// Discards all writes after one has failed. An abandoned `ZipWriter` tries to finish its archive,
/// and would print to standard error if that failed too.
struct FailOnce<'a>(Option<&'a mut dyn Write>);

impl Write for FailOnce<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some(out) = self.0.take() {
            out.write_all(bytes)?;
            self.0 = Some(out);
        }
        Ok(bytes.len())
    }

    /// The owner of the file flushes it.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes integers if that loses nothing ("007" must stay text), and strings otherwise.
fn write_list(out: &mut dyn Write, texts: &[&str]) -> io::Result<()> {
    let integer = |text: &&str| text.parse::<i64>().ok().filter(|number| number.to_string() == *text);
    match texts.iter().map(integer).collect::<Option<Vec<_>>>() {
        Some(integers) => write_array(out, "<i8", &[texts.len()], integers),
        None => write_strings(out, &[texts.len()], texts),
    }
}

fn write_strings(out: &mut dyn Write, shape: &[usize], texts: &[&str]) -> io::Result<()> {
    let longest = texts.iter().map(|text| text.chars().count()).fold(1, usize::max);
    write_array(out, &format!("<U{longest}"), shape, texts.iter().copied())
}

struct Npz {
    archive: Archive,
    names: Vec<String>,
}

impl Npz {
    fn diagrams(&mut self) -> Result<Diagrams> {
        // The version comes first: a newer file may have other arrays.
        let version =
            self.optional("format_version", |array| array.whole_numbers::<u64>("a whole number"))?;
        let version = version.unwrap_or(vec![1]);
        if !matches!(version[..], [1..=FORMAT_VERSION]) {
            return Err(Error::input(format!(
                "its format version is {version:?}, but this ppe reads versions 1 to {FORMAT_VERSION}"
            ))
            .help("update ppe"));
        }
        let offsets: Vec<usize> = self.required("offsets", |array| {
            check_diagram_count(array.len().saturating_sub(1))?;
            array.whole_numbers("a whole number from 0")
        })?;
        // An oversized diagram is refused before any of its points is unpacked.
        offsets.windows(2).try_for_each(|pair| check_point_count(pair[1].saturating_sub(pair[0])))?;
        let check_listed =
            |points: usize| check_point_count(points.saturating_sub(offsets.last().copied().unwrap_or(0)));
        let channels = self.required("channels", |array| {
            check_listed(array.len())?;
            array.whole_numbers("a whole number from 0 to 65535")
        })?;
        let points =
            self.required("points", |array| check_listed(array.len() / 2).and_then(|()| array.pairs()))?;
        let mut diagrams = Diagrams::from_packed(points, channels, offsets)?;

        type Attach = fn(Diagrams, Vec<String>) -> Result<Diagrams>;
        let lists: [(&str, Attach); 6] = [
            ("labels", Diagrams::with_labels),
            ("ids", Diagrams::with_ids),
            ("groups", Diagrams::with_groups),
            ("splits", Diagrams::with_splits),
            ("channel_names", Diagrams::with_channel_names),
            ("origin", |diagrams, lines| Ok(diagrams.with_origin(lines.join("\n")))),
        ];
        for (name, attach) in lists {
            let texts = |array: Array<&mut dyn BufRead>| {
                check_diagram_count(array.len()).and_then(|()| array.texts())
            };
            if let Some(texts) = self.optional(name, texts)? {
                diagrams = attach(diagrams, texts)?;
            }
        }
        if let Some(targets) = self.variables("target")? {
            diagrams = diagrams.with_targets(targets)?;
        }
        if let Some(covariates) = self.variables("covariate")? {
            diagrams = diagrams.with_covariates(covariates)?;
        }
        if version != [1]
            && let Some((_, weights)) = self.optional("sample_weight", |array| array.table())?
        {
            diagrams = diagrams.with_weights(weights)?;
        }
        Ok(diagrams)
    }

    /// The array `{word}s`. Without `{word}_names`, its columns are numbered from 0.
    fn variables(&mut self, word: &str) -> Result<Option<Variables>> {
        let names = self.optional(&format!("{word}_names"), |array| array.texts())?;
        self.optional(&format!("{word}s"), |array| {
            let (columns, values) = array.table()?;
            match names {
                None => Variables::new(0..columns, values),
                Some(names) if names.len() == columns => Variables::new(names, values),
                Some(names) => Err(Error::input(format!(
                    "it has {columns} columns, but `{word}_names` has {} names",
                    names.len()
                ))
                .help("give one name for each column")),
            }
        })
    }

    fn required<T>(
        &mut self,
        name: &str,
        read: impl FnOnce(Array<&mut dyn BufRead>) -> Result<T>,
    ) -> Result<T> {
        self.optional(name, read)?.ok_or_else(|| {
            let found: Vec<_> = self.names.iter().take(8).map(|name| name.trim_end_matches(".npy")).collect();
            Error::input(format!("there is no array `{name}`; the file has {found:?}")).help(LAYOUT)
        })
    }

    fn optional<T>(
        &mut self,
        name: &str,
        read: impl FnOnce(Array<&mut dyn BufRead>) -> Result<T>,
    ) -> Result<Option<T>> {
        let member = format!("{name}.npy");
        if !self.names.contains(&member) {
            return Ok(None);
        }
        let values =
            self.archive.member(&member).and_then(|(size, mut data)| read(Array::new(size, &mut data as _)?));
        values.map(Some).map_err(|error| error.at(format!("array `{name}`")))
    }
}
