//! The files that some paths stand for.

use std::fs;
use std::path::{self, Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use super::cell::{OrderedSet, listing, tidy};
use super::options::ReadLog;
use super::rows::TextFile;
use super::{contents, ripser};
use crate::{Error, Result};

/// Files that lie beside data, and hold none.
const OTHER_ENDINGS: &str =
    "md rst pdf html png jpg jpeg svg py ipynb r jl sh log toml yaml yml ini safetensors";
const OTHER_NAMES: [&str; 5] = ["readme", "license", "licence", "thumbs", "makefile"];

#[derive(Clone)]
pub(super) struct DataFile {
    pub path: PathBuf,
    /// The folders below the one that all the files share.
    pub folders: Vec<String>,
    /// The file's name, without its ending unless another file differs only in that.
    pub stem: String,
}

impl DataFile {
    pub fn id(&self) -> String {
        let parts = self.folders.iter().chain([&self.stem]).filter(|part| !part.is_empty());
        parts.map(String::as_str).collect::<Vec<_>>().join("/")
    }

    /// Perseus writes `NAME_0.txt`, `NAME_1.txt` and so on, beside `NAME_betti.txt`.
    pub fn is_by_perseus(&self) -> bool {
        let path = self.path.to_string_lossy();
        path.rsplit_once('_').is_some_and(|(name, _)| Path::new(&format!("{name}_betti.txt")).is_file())
    }
}

/// Files in the order given, and those of a folder sorted by path. `labels` is no data.
pub(super) fn list(paths: &[&Path], labels: Option<&Path>, log: &mut ReadLog) -> Result<Vec<DataFile>> {
    let labels = labels.and_then(|labels| fs::canonicalize(labels).ok());
    let is_labels = |path: &Path| {
        labels.as_ref().is_some_and(|own| {
            path.file_name() == own.file_name() && fs::canonicalize(path).is_ok_and(|path| path == *own)
        })
    };
    let (mut files, mut others, mut roots) = (Vec::new(), Vec::new(), Vec::new());
    for &path in paths {
        let absolute = |own: &Path| path::absolute(own).map_err(|cause| Error::io("read", own, cause));
        roots.push(absolute(path)?.ancestors().nth(usize::from(!path.is_dir())).unwrap_or(path).to_owned());
        let (mut found, is_folder) = (vec![path.to_owned()], path.is_dir());
        if is_folder {
            let walk = WalkDir::new(path).follow_links(true).sort_by_file_name().min_depth(1).into_iter();
            let entries: Result<Vec<_>, _> = walk.filter_entry(|entry| !is_hidden(entry)).collect();
            let entries = entries.map_err(|cause| Error::io("read", path, cause))?.into_iter();
            found = entries.filter(|entry| entry.file_type().is_file()).map(DirEntry::into_path).collect();
        }
        for own in found.into_iter().filter(|own| !is_labels(own)) {
            match is_betti(&own) || is_folder && is_other(&own) {
                true => others.push(own.display().to_string()),
                false => files.push((own.clone(), absolute(&own)?)),
            }
        }
    }
    if files.is_empty() {
        let names: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
        return Err(Error::input(format!("there are no data files in [{}]", listing(&names)))
            .help("give files of diagrams, or a folder with one folder of files for each class"));
    }
    if !others.is_empty() {
        log.note(format!("left out {}", listing(&others)));
    }

    let shared = roots
        .iter()
        .map(|root| root.iter().zip(&roots[0]).take_while(|(own, first)| own == first).count())
        .min();
    let named = |(path, absolute): &(PathBuf, PathBuf), is_whole: bool| {
        let folders = absolute.parent().unwrap_or(absolute).iter().skip(shared.unwrap_or(0));
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        // The 0.5 of `noise_0.5` is no ending.
        let cut = name
            .trim_end_matches(".gz")
            .rsplit_once('.')
            .filter(|(_, end)| !end.starts_with(char::is_numeric));
        let stem = if is_whole { &name } else { cut.map_or(name.trim_end_matches(".gz"), |(stem, _)| stem) };
        let folders = folders.map(|folder| tidy(&folder.to_string_lossy()).into_owned()).collect();
        DataFile { path: path.clone(), folders, stem: stem.into() }
    };
    let mut twice = PathBuf::new();
    for is_whole in [false, true] {
        let (all, mut ids): (Vec<_>, _) =
            (files.iter().map(|file| named(file, is_whole)).collect(), OrderedSet::default());
        match all.iter().find(|file| !ids.insert(file.id())) {
            Some(file) => twice = file.path.clone(),
            None => return Ok(all),
        }
    }
    Err(Error::input(format!("{} is given twice", twice.display())).help("give each file once"))
}

fn is_hidden(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    name.starts_with('.')
        || name.starts_with("~$")
        || name.ends_with('~')
        || ["__MACOSX", "__pycache__"].contains(&&*name)
}

fn is_betti(path: &Path) -> bool {
    path.to_string_lossy()
        .strip_suffix("_betti.txt")
        .is_some_and(|name| Path::new(&format!("{name}_0.txt")).is_file())
}

fn is_other(path: &Path) -> bool {
    let (ending, stem) = (contents::ending(path), path.file_stem().unwrap_or_default());
    let is_ripser_log =
        || ending == "log" && TextFile::open(path, None).is_ok_and(|file| ripser::is_output(&file.head));
    (OTHER_ENDINGS.split(' ').any(|own| own == ending)
        || OTHER_NAMES.iter().any(|name| stem.eq_ignore_ascii_case(name)))
        && !is_ripser_log()
}
