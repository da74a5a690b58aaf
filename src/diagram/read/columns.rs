//! What a table's columns mean: by their names, or as the user says.

use std::fmt;
use std::str::FromStr;

use super::variables::Kind;
use crate::diagram::Categories;
use crate::{Diagrams, Error, Result};

/// What is known about a whole diagram, besides its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tag {
    Label,
    Group,
    Split,
}

impl Tag {
    pub const ALL: [Self; 3] = [Self::Label, Self::Group, Self::Split];

    pub fn of(self, diagrams: &Diagrams) -> Option<&Categories> {
        match self {
            Self::Label => diagrams.labels(),
            Self::Group => diagrams.groups(),
            Self::Split => diagrams.splits(),
        }
    }

    pub fn attach<'a>(self, diagrams: Diagrams, values: impl Iterator<Item = &'a str>) -> Result<Diagrams> {
        match self {
            Self::Label => diagrams.with_labels(values),
            Self::Group => diagrams.with_groups(values),
            Self::Split => diagrams.with_splits(values),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Birth,
    Death,
    Dim,
    Id,
    Tag(Tag),
    Variable(Kind),
    Filtration,
    ChannelName,
    Origin,
    Skip,
}

/// Each role's own word, its other names, and names that count only if no column has a better one.
const NAMES: [(Role, &str, &str, &str); 11] = [
    (Role::Birth, "birth", "births birthtime birthvalue birthradius", "b born start appear appearance"),
    (
        Role::Death,
        "death",
        "deaths deathtime deathvalue deathradius",
        "d died dies end disappear disappearance",
    ),
    (
        Role::Dim,
        "dim",
        "dims dimension dimensions homologydimension homologydim homdim homologydegree homologicaldimension",
        "degree deg homdeg homdegree homdimension homology homologygroup hdim h q channel channels",
    ),
    (
        Role::Id,
        "id",
        "ids diagramid dgmid sampleid",
        "diagram dgm sample samplename file filename files path name names graph image molecule cloud",
    ),
    (
        Role::Tag(Tag::Label),
        "label",
        "labels classlabel",
        "class classes classname classid labelid target targets category y",
    ),
    (Role::Tag(Tag::Group), "group", "groups groupid", "patient patientid subject subjectid"),
    (Role::Tag(Tag::Split), "split", "splits", "fold folds foldid set subset partition"),
    (Role::Filtration, "filtration", "filtrations filtrationname filtrationtype", "channel"),
    (Role::ChannelName, "channel_name", "channelname", ""),
    (Role::Origin, "origin", "", ""),
    (Role::Skip, "_", "", ""),
];

impl fmt::Display for Role {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Self::Variable(kind) = self {
            return formatter.write_str(kind.word());
        }
        formatter.write_str(NAMES.iter().find(|entry| entry.0 == *self).map_or("_", |entry| entry.1))
    }
}

impl Role {
    /// The role that a column or key of this name has when it stands alone.
    pub fn named(name: &str) -> Option<Self> {
        if let Some((kind, _)) = Kind::marked(name) {
            return Some(Self::Variable(kind));
        }
        let name = plain(name);
        NAMES.iter().map(|entry| entry.0).find(|&role| role.rank(&name).is_some())
    }

    /// Whether it says something of a whole diagram, besides its id.
    pub fn is_fact(self) -> bool {
        matches!(self, Self::Tag(_) | Self::Variable(_))
    }

    /// How well a [`plain`] name fits: 0 is best.
    fn rank(self, name: &str) -> Option<u8> {
        let &(_, word, others, weak) = NAMES.iter().find(|entry| entry.0 == self)?;
        let listed = |names: &str| names.split_whitespace().any(|other| other == name);
        (word == name || listed(others)).then_some(0).or(listed(weak).then_some(1))
    }
}

/// A name without its case, its punctuation and a unit in brackets.
pub(super) fn plain(name: &str) -> String {
    let name = name.split(['(', '[']).find(|part| !part.trim().is_empty()).unwrap_or_default();
    name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// The meaning of a table's columns, where the file does not settle it.
///
/// Either one word for each column, such as `dim,birth,death,_`, or pairs such as
/// `id=patient,label=diagnosis` for some columns of a header. The words are `birth`, `death`, `dim`,
/// `id`, `label`, `group`, `split`, `filtration`, and for any number of columns `target`, `covariate`
/// and `_`, which leaves one out. Point clouds have
/// `x` and `y` for the first two.
///
/// ```
/// use ppe::diagram::{Columns, Reader};
///
/// # let scratch = tempfile::tempdir()?;
/// # let folder = scratch.path();
/// let file = folder.join("points.txt");
/// std::fs::write(&file, "0.9 0.4 1\n")?;
/// let columns: Columns = "death,birth,dim".parse()?;
/// assert_eq!(Reader::new().columns(columns).read(&[file])?.diagrams.points(), [[0.4, 0.9]]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Columns {
    in_order: Vec<Role>,
    by_name: Vec<(Role, String)>,
    /// Whether x and y were assumed, so that a z beside them would be lost.
    assumes_plane: bool,
}

impl FromStr for Columns {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let refuse = |fault: String| {
            Error::input(fault).help(
                "give a word for each column, as in dim,birth,death,_ or name some, as in id=patient,label=kind; \
                 the words are birth, death, dim, id, label, group, split, target, covariate, filtration, and _ to leave one out",
            )
        };
        // Without an x, y is the label.
        let has_x =
            text.split(',').any(|entry| entry.split('=').next().is_some_and(|word| plain(word) == "x"));
        let role = |word: &str| match word.trim() {
            "x" | "X" => Ok(Role::Birth),
            "y" | "Y" if has_x => Ok(Role::Death),
            "_" | "-" | "" | "skip" | "ignore" => Ok(Role::Skip),
            word => Kind::called(word)
                .map(Role::Variable)
                .or_else(|| Role::named(word))
                .ok_or_else(|| refuse(format!("{word:?} is no kind of column"))),
        };
        let mut columns = Self::default();
        for entry in text.split(',') {
            match entry.split_once('=') {
                Some((word, name)) => columns.by_name.push((role(word)?, name.trim().to_owned())),
                None => columns.in_order.push(role(entry)?),
            }
        }
        if !columns.in_order.is_empty() && !columns.by_name.is_empty() {
            return Err(refuse(format!("{text:?} mixes the two ways to name columns")));
        }
        let roles: Vec<_> =
            columns.in_order.iter().chain(columns.by_name.iter().map(|pair| &pair.0)).collect();
        match (1..roles.len()).find(|&at| {
            !matches!(roles[at], Role::Skip | Role::Variable(_)) && roles[..at].contains(&roles[at])
        }) {
            Some(at) => Err(refuse(format!("two columns are called {}", roles[at]))),
            None => Ok(columns),
        }
    }
}

impl Columns {
    /// For clouds: the columns called x and y hold the points, unless others were named.
    pub(super) fn or_x_and_y(&self) -> Self {
        let mut columns = self.clone();
        if !self.are_in_order() && self.by_name.iter().all(|pair| pair.0 != Role::Birth) {
            columns.by_name.extend([(Role::Birth, "x".into()), (Role::Death, "y".into())]);
            columns.assumes_plane = !self.is_given("z");
        }
        columns
    }

    /// The roles of `width` columns, if the user gave them in order.
    pub(super) fn in_order(&self, width: usize) -> Result<Option<Vec<Role>>> {
        match self.in_order.len() {
            0 => Ok(None),
            given if given == width => Ok(Some(self.in_order.clone())),
            given => Err(Error::input(format!("{given} columns were named, but the table has {width}"))
                .help("give a word for every column, a row index included; _ leaves one out")),
        }
    }

    pub(super) fn are_in_order(&self) -> bool {
        !self.in_order.is_empty()
    }

    /// Fails if columns were named by a header that the table does not have.
    pub(super) fn check_needs_no_header(&self) -> Result<()> {
        self.by_name.first().map_or(Ok(()), |(_, name)| {
            Err(Error::input(format!("there is no header with a column {name:?}"))
                .help("give a word for every column instead, as in --columns id,dim,birth,death"))
        })
    }

    pub(super) fn is_given(&self, name: &str) -> bool {
        self.by_name.iter().any(|(_, given)| plain(given) == plain(name))
    }

    /// The role of one column or key, by the user's word or else by its name.
    pub(super) fn role(&self, name: &str) -> Option<Role> {
        let given = self.by_name.iter().find(|(_, given)| plain(given) == plain(name));
        given.map(|pair| pair.0).or_else(|| Role::named(name))
    }

    /// Whether `names` are the header of a table of points.
    pub(super) fn is_header(&self, names: &[impl AsRef<str>]) -> bool {
        let has = |role| names.iter().any(|name| self.role(name.as_ref()) == Some(role));
        has(Role::Birth) && has(Role::Death)
    }

    /// The roles of the columns called `names`.
    pub(super) fn roles(&self, names: &[String]) -> Result<Vec<Role>> {
        if let Some(roles) = self.in_order(names.len())? {
            return Ok(roles);
        }
        let plain_names: Vec<_> = names.iter().map(|name| plain(name)).collect();
        if self.assumes_plane && plain_names.iter().any(|name| name == "z") {
            return Err(super::cloud::not_planar("there is a column z"));
        }
        let mut roles: Vec<_> =
            names.iter().map(|name| Kind::marked(name).map(|(kind, _)| Role::Variable(kind))).collect();
        for (role, name) in &self.by_name {
            let exact = names.iter().position(|other| other == name);
            let column = exact.or_else(|| plain_names.iter().position(|other| *other == plain(name)));
            let missing =
                || Error::input(format!("there is no column {name:?}; the header has {}", listing(names)));
            roles[column.ok_or_else(missing)?] = Some(*role);
        }
        for (role, ..) in NAMES {
            if roles.contains(&Some(role)) {
                continue;
            }
            let rank = |column: usize| {
                let name = names[column].to_lowercase();
                // `mol_id` is an id, unless the name has a role of its own, as `patient_id` has.
                let is_id = ["_id", " id", ".id"].iter().any(|end| name.ends_with(end))
                    || names[column].ends_with("Id");
                let is_id = role == Role::Id && is_id && Role::named(&name).is_none();
                roles[column].is_none().then(|| role.rank(&plain_names[column]).or(is_id.then_some(1)))?
            };
            let Some(best) = (0..names.len()).filter_map(rank).min() else { continue };
            match (0..names.len()).filter(|&column| rank(column) == Some(best)).collect::<Vec<_>>()[..] {
                [first, second, ..] => {
                    let (first, second) = (&names[first], &names[second]);
                    return Err(Error::input(format!(
                        "both column {first:?} and column {second:?} could be the {role}"
                    ))
                    .help(format!("choose one, as in --columns '{role}={first}'")));
                }
                [column] => roles[column] = Some(role),
                [] => {}
            }
        }
        // With nothing finer than the patient, each patient is one diagram.
        if !roles.contains(&Some(Role::Id)) && self.by_name.iter().all(|pair| pair.0 != Role::Tag(Tag::Group))
        {
            let group = Role::Tag(Tag::Group);
            let person = (0..names.len())
                .find(|&at| roles[at] == Some(group) && group.rank(&plain_names[at]) == Some(1));
            if let Some(column) = person {
                roles[column] = Some(Role::Id);
            }
        }
        Ok(roles.into_iter().map(|role| role.unwrap_or(Role::Skip)).collect())
    }
}

/// Roles as `--columns` takes them.
pub(super) fn spelled(roles: &[Role]) -> String {
    roles.iter().map(Role::to_string).collect::<Vec<_>>().join(",")
}

/// Each column's name and role, for a note.
pub(super) fn described(names: &[String], roles: &[Role]) -> String {
    let columns = || names.iter().zip(roles);
    let used = columns().filter(|(_, role)| **role != Role::Skip).map(|(name, role)| {
        if let (Role::Variable(_), Some((_, name))) = (role, Kind::marked(name)) {
            format!("{role} {name:?}")
        } else if plain(name) == plain(&role.to_string()) {
            role.to_string()
        } else {
            format!("{role} from {name:?}")
        }
    });
    let used = used.collect::<Vec<_>>().join(", ");
    let unused: Vec<_> = columns().filter(|(_, role)| **role == Role::Skip).map(|(name, _)| name).collect();
    let named: Vec<_> = unused.iter().filter(|name| !name.is_empty()).collect();
    match (named.is_empty(), unused.is_empty()) {
        (_, true) => format!("columns {used}"),
        (true, _) => format!("columns {used}; left out a column with no name"),
        _ => format!(
            "columns {used}; left out {} (--columns id=NAME, label=NAME, covariate=NAME or filtration=NAME uses one)",
            listing(&named)
        ),
    }
}

/// The first few of `names`, quoted.
pub(super) fn listing(names: &[impl AsRef<str>]) -> String {
    const SHOWN: usize = 8;
    let shown: Vec<_> =
        names.iter().take(SHOWN).map(|name| super::cell::quoted(name.as_ref().as_bytes())).collect();
    let more = if names.len() > SHOWN { format!(" and {} more", names.len() - SHOWN) } else { String::new() };
    shown.join(", ") + &more
}
