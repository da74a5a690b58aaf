//! The files that some paths stand for, and what their places say about them.

use std::fs;
use std::path::{self, Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use super::cell::tidy;
use super::collector::OrderedSet;
use super::columns::{Tag, listing};
use super::keys::is_split;
use super::ripser;
use super::rows::TextFile;
use crate::{Error, Result};

/// Files that lie beside data, and hold none.
const OTHER_ENDINGS: [&str; 19] = [
    "md",
    "rst",
    "pdf",
    "html",
    "png",
    "jpg",
    "jpeg",
    "svg",
    "py",
    "ipynb",
    "r",
    "jl",
    "sh",
    "log",
    "toml",
    "yaml",
    "yml",
    "ini",
    "safetensors",
];
const OTHER_NAMES: [&str; 5] = ["readme", "license", "licence", "thumbs", "makefile"];

pub(super) struct Member {
    pub path: PathBuf,
    /// The folders below the one that all the files share.
    pub folders: Vec<String>,
    /// The file's name, without its ending unless another file differs only in that.
    pub stem: String,
    /// Beside `control`, a folder called `test` is a class.
    folders_are_classes: bool,
}

impl Member {
    pub fn id(&self) -> String {
        let parts = self.folders.iter().chain([&self.stem]).filter(|part| !part.is_empty());
        parts.map(String::as_str).collect::<Vec<_>>().join("/")
    }

    /// The label and the split that the folders stand for.
    pub fn tag(&self, tag: Tag) -> Option<&str> {
        let mut folders = self.folders.iter().map(String::as_str);
        let is_split = |folder: &str| !self.folders_are_classes && is_split(folder);
        match tag {
            Tag::Label => folders.find(|folder| !is_split(folder)),
            Tag::Split => folders.find(|folder| is_split(folder)),
            Tag::Group => None,
        }
    }
}

/// Files in the order given, and those of a folder sorted by path. `labels` is no data.
pub(super) fn members(
    paths: &[&Path],
    labels: Option<&Path>,
    notes: &mut Vec<String>,
) -> Result<Vec<Member>> {
    let labels = labels.and_then(|labels| fs::canonicalize(labels).ok());
    let (mut files, mut others, mut roots) = (Vec::new(), Vec::new(), Vec::new());
    for &path in paths {
        let absolute = path::absolute(path).map_err(|cause| Error::io("read", path, cause))?;
        if !path.is_dir() {
            roots.push(absolute.parent().unwrap_or(&absolute).to_owned());
            files.push((path.to_owned(), absolute));
            continue;
        }
        let walk = WalkDir::new(path).follow_links(true).sort_by_file_name().min_depth(1);
        for entry in walk.into_iter().filter_entry(|entry| !is_hidden(entry)) {
            let entry = entry.map_err(|cause| Error::io("read", path, cause))?;
            if !entry.file_type().is_file() {
                continue;
            }
            if is_other(entry.path()) {
                others.push(entry.path().display().to_string());
            } else {
                files.push((
                    entry.path().to_owned(),
                    absolute.join(entry.path().strip_prefix(path).unwrap_or(entry.path())),
                ));
            }
        }
        roots.push(absolute);
    }
    files.retain(|(path, _)| {
        labels.as_ref().is_none_or(|labels| {
            path.file_name() != labels.file_name() || fs::canonicalize(path).ok().as_ref() != Some(labels)
        })
    });
    if files.is_empty() {
        let names: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
        return Err(Error::input(format!("there are no data files in [{}]", listing(&names)))
            .help("give files of diagrams, or a folder with one folder of files for each class"));
    }
    if !others.is_empty() {
        notes.push(format!("left out {}", listing(&others)));
    }

    let shares =
        |count: usize| roots.iter().all(|root| root.iter().take(count).eq(roots[0].iter().take(count)));
    let shared = (0..=roots[0].iter().count()).rev().find(|&count| shares(count)).unwrap_or(0);
    let member = |(path, absolute): &(PathBuf, PathBuf), whole_name: bool| {
        let folders = absolute.parent().unwrap_or(absolute).iter().skip(shared);
        // The 0.5 of `noise_0.5` is no ending.
        let has_ending = path
            .extension()
            .is_some_and(|end| !end.to_string_lossy().starts_with(|first: char| first.is_ascii_digit()));
        let is_gzip = path.extension().is_some_and(|end| end == "gz");
        let unpacked = if is_gzip { path.with_extension("") } else { path.clone() };
        let stem = if has_ending && !whole_name { unpacked.file_stem() } else { path.file_name() };
        Member {
            path: path.clone(),
            folders: folders.map(|folder| tidy(&folder.to_string_lossy()).into_owned()).collect(),
            stem: stem.unwrap_or_default().to_string_lossy().into_owned(),
            folders_are_classes: false,
        }
    };
    let mut twice = None;
    for whole_names in [false, true] {
        let mut members: Vec<_> = files.iter().map(|file| member(file, whole_names)).collect();
        let mut ids = OrderedSet::default();
        twice = members.iter().find(|member| !ids.insert(member.id())).map(|member| member.path.clone());
        if twice.is_none() {
            let are_classes = labels.is_none()
                && members.iter().all(|member| member.folders.len() == 1)
                && members.iter().any(|member| !is_split(&member.folders[0]));
            members.iter_mut().for_each(|member| member.folders_are_classes = are_classes);
            return Ok(members);
        }
    }
    Err(Error::input(format!("{} is given twice", twice.unwrap_or_default().display()))
        .help("give each file once"))
}

fn is_hidden(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    name.starts_with('.')
        || name.starts_with("~$")
        || name.ends_with('~')
        || name == "__MACOSX"
        || name == "__pycache__"
}

fn is_other(path: &Path) -> bool {
    let among = |part: Option<&std::ffi::OsStr>, list: &[&str]| {
        part.is_some_and(|part| list.iter().any(|word| part.eq_ignore_ascii_case(word)))
    };
    let is_ripser_log = || {
        among(path.extension(), &["log"])
            && TextFile::open(path, None).is_ok_and(|file| ripser::is_output(&file.head))
    };
    (among(path.extension(), &OTHER_ENDINGS) || among(path.file_stem(), &OTHER_NAMES)) && !is_ripser_log()
}
