//! Dimensions and filtrations in the names of files, so that several files make one diagram.

use super::cell::{OrderedMap, OrderedSet, plain};
use super::collector::Draft;
use super::folder::DataFile;
use super::guess::HIGHEST_LIKELY_DIMENSION;
use super::keys::is_split;
use super::nested::{MOST_LIKELY_DIMENSIONS, two_readings};
use super::options::{Parts, Reader};
use super::spare::HANDFUL;
use crate::Result;

/// A file whose path has lost the part that gives its channel.
pub(super) struct ChannelFile {
    pub file: DataFile,
    pub filtration: Option<String>,
    pub dim: Option<u16>,
}

/// What stands before a number in a name, from the best sign of a dimension to none.
#[derive(Clone, Copy, PartialEq)]
enum Sign {
    /// `a_H1`, `dim1_a`
    Certain,
    /// `a_ph1`, `pd1`, and a folder `H1` where that may be a class
    Likely,
    /// `a_1`
    Alone,
    /// `s1`, `slice_1`
    None,
}

/// Each file's channel, if the paths give one. `parts` is the user's word, unless it was about the files' arrays.
pub(super) fn find(
    files: &[DataFile],
    drafts: &[Draft],
    parts: Option<Parts>,
    reader: &Reader,
) -> Result<Option<Vec<ChannelFile>>> {
    if parts == Some(Parts::Diagrams) || drafts.iter().any(|draft| draft.diagrams.channel_names().is_some()) {
        return Ok(None);
    }
    let is_asked = parts.is_some();
    for (sign, from_end) in [Sign::Certain, Sign::Likely, Sign::Alone, Sign::None]
        .into_iter()
        .flat_map(|sign| [(sign, true), (sign, false)])
    {
        let cut = |file| {
            let mut all =
                numbers(file, is_asked, reader).into_iter().filter(|own| own.0 == sign).map(|own| own.1);
            if from_end { all.next_back() } else { all.next() }
        };
        if let Some(cuts) = files.iter().map(cut).collect::<Option<Vec<_>>>()
            && are_dimensions(&cuts, drafts, sign, is_asked)?
        {
            return Ok(Some(cuts));
        }
    }
    // Names such as `a_rips` and `a_alpha`, or else `a/rips` and `a/alpha`.
    let named = |split: fn(&str) -> Option<(&str, &str)>| {
        let cut = |file: &DataFile| {
            let (stem, name) = split(&file.stem)?;
            Some(ChannelFile {
                file: with_stem(file.clone(), stem),
                filtration: Some(name.into()),
                dim: None,
            })
        };
        let cuts: Vec<_> = files.iter().map(cut).collect::<Option<_>>().filter(|_| is_asked)?;
        let samples = cuts.iter().map(|cut| cut.file.id()).collect::<OrderedSet<_>>().len();
        let names = cuts.iter().map(|cut| &cut.filtration).collect::<OrderedSet<_>>().len();
        (samples < files.len() && (names < files.len() || samples == 1)).then_some(cuts)
    };
    Ok(named(|stem| stem.rsplit_once(['_', '-', '.'])).or_else(|| named(|stem| Some(("", stem)))))
}

fn are_dimensions(cuts: &[ChannelFile], drafts: &[Draft], sign: Sign, is_asked: bool) -> Result<bool> {
    let dims = || cuts.iter().filter_map(|cut| cut.dim);
    let (least, most) = (dims().min().unwrap_or(0), dims().max().unwrap_or(0));
    let files = || dims().zip(drafts).filter(|(_, draft)| !draft.diagrams.points().is_empty());
    let has_others = |(dim, draft): (u16, &Draft)| {
        draft.has_channels && draft.diagrams.channels().iter().any(|&own| own != dim)
    };
    if least == most || most > HIGHEST_LIKELY_DIMENSION || files().any(has_others) {
        return Ok(false);
    }
    let mut samples = OrderedMap::default();
    cuts.iter().for_each(|cut| *samples.entry(cut.file.id()).or_insert(false) |= cut.dim == Some(least));
    let (are_paired, are_few) = (samples.len() < cuts.len(), usize::from(most) < MOST_LIKELY_DIMENSIONS);
    if sign == Sign::Certain && (least == 0 || are_few)
        || are_paired && (is_asked || cuts[0].file.is_by_perseus())
    {
        return Ok(true);
    }
    // In a folder for each class, 0.txt and 1.txt are samples.
    let are_numbered =
        samples.len() <= HANDFUL && cuts[0].file.path.file_stem().is_some_and(|stem| stem.len() == 1);
    let may_be = sign == Sign::Likely || sign == Sign::Alone && least == 0 && !are_numbered;
    if !(may_be && are_paired && are_few && samples.values().all(|&has_least| has_least)) {
        return Ok(false);
    }
    // In a Rips or alpha complex, only the classes of dimension 0 are all born at 0.
    let is_born_at_zero = |draft: &Draft| draft.diagrams.points().iter().all(|point| point[0] == 0.0);
    if files().all(|(dim, draft)| is_born_at_zero(draft) == (dim == 0)) && least == 0 {
        return Ok(true);
    }
    if files().all(|(_, draft)| is_born_at_zero(draft)) {
        return Ok(false);
    }
    let error = two_readings(cuts.len(), "files, whose paths differ in a small number,");
    Err(error.at(cuts[0].file.path.parent().unwrap_or(&cuts[0].file.path).display()))
}

/// Each number in the file's path, cut out with the word before it.
fn numbers(file: &DataFile, is_asked: bool, reader: &Reader) -> Vec<(Sign, ChannelFile)> {
    let is_gap = |letter: char| !letter.is_alphanumeric();
    let has_class = reader.labels.is_some() || file.folders.iter().filter(|name| !is_split(name)).count() > 1;
    let mut found = Vec::new();
    for (level, name) in file.folders.iter().chain([&file.stem]).enumerate() {
        for (at, _) in name.match_indices(|letter: char| letter.is_ascii_digit()) {
            let after = name[at..].trim_start_matches(|letter: char| letter.is_ascii_digit());
            let (before, dim) = (&name[..at], name[at..name.len() - after.len()].parse().ok());
            // `a_1d`, `a_1dim`
            let (unit, after) =
                after.split_at(after.len() - after.trim_start_matches(char::is_alphabetic).len());
            if before.ends_with(char::is_numeric)
                || !["", "d", "dim", "th"].contains(&&*plain(unit))
                || dim.is_none()
            {
                continue;
            }
            let word_end = before.trim_end_matches(is_gap);
            // `leftH1`, `leftDim1`
            let glued = ["H", "Dim"].into_iter().find_map(|word| word_end.strip_suffix(word));
            let start = glued
                .filter(|start| start.ends_with(char::is_lowercase))
                .unwrap_or(word_end.trim_end_matches(char::is_alphabetic));
            let is_folder = level < file.folders.len();
            let (sign, before) = match plain(&before[start.len()..]).as_str() {
                _ if !unit.is_empty() => (Sign::Likely, before),
                "h" if is_folder && !has_class => (Sign::Likely, start),
                "h" | "dim" | "dimension" | "degree" => (Sign::Certain, start),
                "ph" | "pd" | "dgm" | "dgms" | "deg" | "hom" | "homology" | "betti" => (Sign::Likely, start),
                "d" | "b" | "pers" | "bars" | "barcode" | "order"
                    if !is_folder && !start.is_empty() && before == word_end =>
                {
                    (Sign::Likely, start)
                }
                "sample" | "slice" | "scan" | "image" | "img" | "frame" | "run" | "trial" => {
                    (Sign::None, before)
                }
                _ => (
                    if before.ends_with(char::is_alphabetic) || is_folder { Sign::None } else { Sign::Alone },
                    before,
                ),
            };
            let rest = [before.trim_end_matches(is_gap), after].concat();
            let (mut cut, rest) = (file.clone(), rest.trim_start_matches(is_gap));
            if !is_folder {
                cut = with_stem(cut, rest);
            } else if rest.is_empty() && (is_asked || sign != Sign::None) {
                cut.folders.remove(level);
            } else {
                continue;
            }
            found.push((sign, ChannelFile { file: cut, filtration: None, dim }));
        }
    }
    found
}

/// With nothing left of its name, a file is known by its folder.
fn with_stem(mut file: DataFile, stem: &str) -> DataFile {
    file.stem = if stem.is_empty() { file.folders.pop().unwrap_or_else(|| "0".into()) } else { stem.into() };
    file
}
