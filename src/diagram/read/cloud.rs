//! Planar point clouds. They are read as diagrams are, with x and y in the place of birth and death.

use std::path::Path;

use super::columns::naming;
use super::facts::Facts;
use super::options::{Parts, ReadLog, Reader};
use super::reading::Reading;
use crate::diagram::make::alpha;
use crate::{Diagrams, Error, Message, Result, flag, message};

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
    /// How they were read. Show them to the user.
    pub notes: Vec<Message>,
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
        let diagrams = alpha::diagrams(clouds.len(), &diagram, &progress)?;
        let diagrams = clouds.ids().into_iter().try_fold(diagrams, Diagrams::with_ids)?;
        Facts::of(clouds).attach(diagrams, &mut ReadLog::default())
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
        let options = [
            ("parts", self.parts == Some(Parts::Channels)),
            ("channels", !self.channels.is_empty()),
            ("diagonal", self.keep_diagonal.is_some()),
            ("essential", self.essential.is_some()),
        ];
        if let Some((option, _)) = options.into_iter().find(|option| option.1) {
            return Err(Error::input(message!("{} does not apply to point clouds", flag(option)))
                .help("leave it out"));
        }
        // No y stands for infinity, not even -1.
        let mut reader =
            Self { parts: Some(Parts::Diagrams), essential: Some(f64::INFINITY), ..self.clone() };
        reader.columns.of_clouds = true;
        let Reading { diagrams: points, notes, .. } = reader.read(paths).map_err(reworded_error)?;
        let refuse = |fault: &str, help| Err(Error::input(fault).at(paths[0].as_ref().display()).help(help));
        if points.points().is_empty() {
            return refuse("there are no points", advice());
        }
        if points.iter().any(|cloud| cloud.points.ends_with(&[[0.0; 2]; 2])) {
            return refuse(
                "a cloud ends in rows of zeros, which may be padding",
                "pad with NaN, or give the origin only once".into(),
            );
        }
        let reword = |note: Message| {
            if note.contains("birth") || note.contains("diagram") { reworded(&note).into() } else { note }
        };
        Ok(Clouds { points, notes: notes.into_iter().map(reword).collect() })
    }
}

fn advice() -> Message {
    message!(
        "give each point a finite x and y; name their columns as in {} or {}",
        naming("x=NAME,y=NAME"),
        naming("id,x,y")
    )
}

/// The readers speak of diagrams.
fn reworded(text: &str) -> String {
    let words = [
        ("births and deaths", "x and y"),
        ("birth", "x"),
        ("death", "y"),
        ("diagram ", "cloud "),
        ("of diagrams", "of clouds"),
    ];
    // Text in quotes is the user's own.
    let parts = text.split('"').enumerate().map(|(index, part)| match index % 2 {
        0 => words.iter().fold(part.to_owned(), |part, (from, to)| part.replace(from, to)),
        _ => part.to_owned(),
    });
    parts.collect::<Vec<_>>().join("\"")
}

fn reworded_error(error: Error) -> Error {
    match error.to_string().split_once("\nhelp: ") {
        Some((fault, help))
            if [fault, help].iter().any(|text| text.contains("birth") || text.contains("death")) =>
        {
            Error::new(error.kind(), reworded(fault)).help(advice())
        }
        _ => error,
    }
}
