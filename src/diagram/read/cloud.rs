//! Planar point clouds. They are read as diagrams are, with x and y in the place of birth and death.

use std::path::Path;

use super::collector::Collector;
use super::columns::{Role, Tag};
use super::file::Contents;
use super::layout::Layout;
use super::node::{Entry, Grid, Node};
use super::variables::Kind;
use super::{Parts, Reader, Reading, labels, nested, text};
use crate::diagram::make::alpha;
use crate::{Diagrams, Error, Result};

const COLUMNS: &str =
    "give each point a finite x and y; name their columns as in --columns x=NAME,y=NAME or --columns id,x,y";

/// Point clouds in the plane, with their ids, labels, groups and splits.
///
/// ```
/// use ppe::diagram::Reader;
///
/// let clouds = Reader::new().read_clouds(&["tests/fixtures/diagrams/planar.npy"])?;
/// assert_eq!(clouds.diagrams(|| ())?.len(), clouds.count());
/// # Ok::<(), ppe::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Clouds {
    points: Diagrams,
    /// How they were read, and any doubt. Show them to the user.
    pub notes: Vec<String>,
}

impl Clouds {
    /// The number of clouds.
    pub fn count(&self) -> usize {
        self.points.len()
    }

    /// Each cloud's [`alpha_persistence`](crate::diagram::alpha_persistence), on all cores.
    /// `progress` is called as each is done.
    pub fn diagrams(&self, progress: impl Fn() + Sync) -> Result<Diagrams> {
        let clouds = &self.points;
        let diagram = |row: usize| {
            alpha::alpha_persistence(clouds.diagram(row).points)
                .map_err(|error| error.at(format_args!("cloud {}", clouds.id(row))))
        };
        let mut diagrams = alpha::diagrams(clouds.len(), &diagram, &progress)?;
        if let Some(ids) = clouds.ids() {
            diagrams = diagrams.with_ids(ids)?;
        }
        for kind in Kind::ALL {
            if let Some(variables) = kind.of(clouds) {
                diagrams = kind.attach(diagrams, variables.clone())?;
            }
        }
        for tag in Tag::ALL {
            if let Some(column) = tag.of(clouds) {
                diagrams = tag.attach(diagrams, column.iter())?;
            }
        }
        Ok(diagrams)
    }
}

impl Reader {
    /// Reads planar point clouds from the same kinds of files and folders as [`read`](Self::read).
    /// The words `x` and `y` name their [`columns`](Self::columns).
    ///
    /// ```
    /// use ppe::diagram::Reader;
    ///
    /// # let scratch = tempfile::tempdir()?;
    /// # let folder = scratch.path();
    /// let file = folder.join("clouds.csv");
    /// std::fs::write(&file, "id,x,y\na,0,0\na,1,0\nb,0,0\nb,0,2\n")?;
    /// assert_eq!(Reader::new().read_clouds(&[file])?.count(), 2);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn read_clouds(&self, paths: &[impl AsRef<Path>]) -> Result<Clouds> {
        let reader = Self { clouds: true, parts: Some(Parts::Diagrams), essential: None, ..self.clone() };
        let mut reading = reader.points(paths)?;
        if let Some(labels) = &self.labels {
            reading = labels::join(reading, labels, &reader)?;
        }
        let Reading { diagrams: points, mut notes, padding, .. } = reading;
        if points.points().is_empty() {
            let path = paths.first().map(|path| path.as_ref().display().to_string()).unwrap_or_default();
            return Err(Error::input("there are no points").at(path).help(COLUMNS));
        }
        notes.retain(|note| !note.starts_with("no homology dimension"));
        notes.extend((padding > 0).then(|| format!("dropped {padding} row(s) of NaN as padding")));
        let end_in_zeros = points.iter().filter(|cloud| cloud.points.ends_with(&[[0.0; 2]; 2])).count();
        notes.extend((end_in_zeros > 0).then(|| {
            format!("{end_in_zeros} cloud(s) end in rows of zeros, which count as a point at the origin; pad with NaN instead")
        }));
        Ok(Clouds { points, notes })
    }
}

/// The clouds of one file.
pub(super) fn read(contents: Contents, reader: &Reader) -> Result<Reading> {
    let with_names = Reader { columns: reader.columns.or_x_and_y(), ..reader.clone() };
    let mut into = Collector::new(reader);
    let outcome = match contents {
        Contents::Native(_) => Err(Error::input("it is ppe's own data file, which needs no further step")
            .help("give it to `ppe train` or `ppe inspect`")),
        Contents::Tree(format, mut root) => {
            into.note(format);
            if let Node::Map(entries) = &mut root {
                let mut kept = std::mem::take(entries).into_vec();
                unpack(&mut kept)?;
                name_classes(&mut kept, &mut into);
                *entries = kept.into();
            }
            nested::read(&root, if names_coordinates(&root) { &with_names } else { reader }, None, &mut into)
        }
        Contents::Text(file) => Layout::of(&file, &with_names.columns).and_then(|layout| {
            if layout.names.is_some() || layout.width == 0 || reader.columns != Default::default() {
                return text::read(&file, &with_names, None, &mut into);
            }
            let is_filled = |&column: &usize| {
                layout.sample.iter().any(|row| row.get(column).is_some_and(|cell| !cell.is_empty()))
            };
            let width = (0..layout.width).rfind(is_filled).map_or(0, |last| last + 1);
            unnamed_columns(width.saturating_sub(usize::from(layout.has_index)))?;
            let columns = if layout.has_index { "_,x,y" } else { "x,y" }.parse()?;
            text::read(&file, &Reader { columns, ..reader.clone() }, None, &mut into)
        }),
    };
    let mut reading = outcome.and_then(|()| into.finish()).map_err(reworded_error)?;
    for note in &mut reading.notes {
        // Clouds have no channels to choose.
        note.truncate(note.find("; --parts").unwrap_or(note.len()));
        *note = reworded(note).replace("x from \"x\"", "x").replace("y from \"y\"", "y");
    }
    Ok(reading)
}

/// The roles of `width` columns that have no names.
pub(super) fn unnamed_columns(width: usize) -> Result<Vec<Role>> {
    match width {
        2 => Ok(vec![Role::Birth, Role::Death]),
        3 => Err(not_planar("the points have 3 coordinates")),
        _ => Err(Error::input(format!("the points have {width} coordinate(s), not 2")).help(
            "put one point in each row, in an array of shape (clouds, points, 2), or give a word for each column, as in --columns id,label,x,y",
        )),
    }
}

pub(super) fn not_planar(fault: &str) -> Error {
    Error::input(format!("{fault}, and ppe computes the persistence of planar clouds only")).help(
        "compute it with GUDHI, and give ppe the file that this writes:\n  \
         import gudhi, json\n  \
         trees = (gudhi.AlphaComplex(points=cloud).create_simplex_tree() for cloud in clouds)\n  \
         dgms = [[(dim, (b**0.5, d**0.5)) for dim, (b, d) in tree.persistence()] for tree in trees]\n  \
         json.dump({\"diagrams\": dgms, \"labels\": [str(label) for label in labels]}, open(\"diagrams.json\", \"w\"))\n\
         If the third column is no coordinate, give a word for each, as in --columns id,x,y or --columns x,y,_",
    )
}

/// Whether there is a column called x. Beside a whole array of clouds, y holds their labels.
fn names_coordinates(node: &Node) -> bool {
    let is_column = |node: &Node| match node {
        Node::List(items) => items.iter().all(Node::is_scalar),
        Node::Grid(_) => false,
        _ => true,
    };
    match node {
        Node::List(items) => items.iter().any(names_coordinates),
        Node::Map(entries) => entries.iter().any(|(key, node)| {
            // pandas may list a table's names under `columns`.
            ((key.eq_ignore_ascii_case("x") || &**key == "columns") && is_column(node))
                || names_coordinates(node)
        }),
        _ => false,
    }
}

fn numbers(node: &Node) -> Option<Vec<usize>> {
    node.texts()?.iter().map(|text| text.parse().ok()).collect()
}

fn place(entries: &[Entry], key: &str) -> Option<usize> {
    entries.iter().position(|entry| &*entry.0 == key)
}

/// Splits `points` that are packed end to end at their `offsets`.
fn unpack(entries: &mut Vec<Entry>) -> Result<()> {
    let Some((points, offsets)) = place(entries, "points").zip(place(entries, "offsets")) else {
        return Ok(());
    };
    let Node::Grid(grid) = &entries[points].1 else { return Ok(()) };
    let &[rows, width] = &grid.shape[..] else { return Ok(()) };
    let bounds = numbers(&entries[offsets].1)
        .filter(|bounds| bounds.is_sorted() && (bounds.first(), bounds.last()) == (Some(&0), Some(&rows)))
        .ok_or_else(|| {
            Error::input(format!("`offsets` does not rise from 0 to the {rows} points"))
                .help("cloud i is points[offsets[i]:offsets[i + 1]]")
        })?;
    let cloud = |span: &[usize]| {
        let values = grid.values[span[0] * width..span[1] * width].to_vec();
        Node::Grid(Grid { shape: vec![span[1] - span[0], width], values, is_gudhi: false }.into())
    };
    entries[points].1 = Node::List(bounds.windows(2).map(cloud).collect());
    entries.remove(offsets);
    Ok(())
}

/// Replaces `labels` by the `class_names` that they count.
fn name_classes(entries: &mut Vec<Entry>, into: &mut Collector) {
    let Some((labels, names)) = place(entries, "labels").zip(place(entries, "class_names")) else { return };
    let named = numbers(&entries[labels].1).zip(entries[names].1.texts()).and_then(|(codes, names)| {
        codes.iter().map(|&code| Some(Node::Text(names.get(code)?.as_ref().into()))).collect::<Option<_>>()
    });
    if let Some(named) = named {
        entries[labels].1 = Node::List(named);
        entries.remove(names);
        into.note("`class_names` names the labels");
    }
}

/// The readers speak of diagrams.
fn reworded(text: &str) -> String {
    let words = [("births and deaths", "x and y"), ("birth", "x"), ("death", "y"), ("diagram", "cloud")];
    // Text in quotes is the user's own.
    let parts = text.split('"').enumerate().map(|(index, part)| match index % 2 {
        0 => words.iter().fold(part.to_owned(), |part, (from, to)| part.replace(from, to)),
        _ => part.to_owned(),
    });
    parts.collect::<Vec<_>>().join("\"")
}

fn reworded_error(error: Error) -> Error {
    let text = error.to_string();
    let (message, help) = text.split_once("\nhelp: ").unwrap_or((&text, COLUMNS));
    let is_about_pairs = [message, help].iter().any(|text| text.contains("birth") || text.contains("death"));
    Error::new(error.kind(), reworded(message)).help(if is_about_pairs { COLUMNS } else { help })
}
