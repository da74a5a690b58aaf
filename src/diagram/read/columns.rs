//! What a table's columns mean: by their names, or as the user says.

use std::fmt;
use std::str::FromStr;

use super::cell::{listing, plain};
use crate::{Error, Flag, Result, flag, message};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Role {
    Birth,
    Death,
    Dim,
    Id,
    Label,
    Group,
    Split,
    Filtration,
    ChannelName,
    Origin,
    Target,
    Covariate,
    Weight,
    /// Left out, by the user or as part of a known layout.
    Skip,
    /// Left out only if its values do not tell samples apart.
    Spare,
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
        Role::Label,
        "label",
        "labels classlabel",
        "class classes classname classid labelid target targets category y",
    ),
    (Role::Group, "group", "groups groupid", "patient patientid subject subjectid"),
    (Role::Split, "split", "splits", "fold folds foldid set subset partition"),
    // No plain name has an underscore, so only these very headers fit: "Sample Weight" may be a specimen's mass.
    (Role::Weight, "sample_weight", "sample_weights", ""),
    (Role::Filtration, "filtration", "filtrations filtrationname filtrationtype", "channel"),
    (Role::ChannelName, "channel_name", "channelname", ""),
    (Role::Origin, "origin", "", ""),
];

pub(super) const SEVERAL_LABELS: &str =
    "if a diagram has several labels of 0 or 1, call each a target, as in target=NAME,target=NAME";

impl fmt::Display for Role {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Target => "target",
            Self::Covariate => "covariate",
            _ => NAMES.iter().find(|entry| entry.0 == *self).map_or("_", |entry| entry.1),
        })
    }
}

impl Role {
    /// The role that a column or key of this name has when it stands alone.
    pub fn named(name: &str) -> Option<Self> {
        let word = plain(name);
        let by_word = || {
            NAMES
                .iter()
                .map(|entry| entry.0)
                .find(|role| role.rank(if *role == Self::Weight { name.trim() } else { &word }).is_some())
        };
        Self::marked(name).map(|(role, _)| role).or_else(by_word)
    }

    /// Splits a header such as `covariate:age`, which needs no option.
    pub fn marked(header: &str) -> Option<(Self, &str)> {
        let (word, name) = header.split_once(':')?;
        Some((Self::variable(word)?, name))
    }

    fn variable(word: &str) -> Option<Self> {
        let word = plain(word);
        [Self::Target, Self::Covariate]
            .into_iter()
            .find(|role| word.trim_end_matches('s') == role.to_string())
    }

    pub fn is_category(self) -> bool {
        matches!(self, Self::Label | Self::Group | Self::Split)
    }

    pub fn is_variable(self) -> bool {
        matches!(self, Self::Target | Self::Covariate)
    }

    pub fn is_number(self) -> bool {
        self.is_variable() || self == Self::Weight
    }

    /// Whether it says something of a whole diagram, besides its id.
    pub fn is_fact(self) -> bool {
        self.is_category() || self.is_number()
    }

    /// How well a [`plain`] name fits: 0 is best.
    pub fn rank(self, name: &str) -> Option<u8> {
        let &(_, word, others, weak) = NAMES.iter().find(|entry| entry.0 == self)?;
        let listed = |names: &str| names.split_whitespace().any(|other| other == name);
        (word == name || listed(others)).then_some(0).or(listed(weak).then_some(1))
    }
}

/// The meaning of a table's columns, where the file does not settle it.
///
/// Either one word for each column, such as `dim,birth,death,_`, or pairs such as
/// `id=patient,label=diagnosis` for some columns of a header. The words are `birth`, `death`, `dim`,
/// `label`, `group`, `split`, `weight`, `filtration`, and for any number of columns `id`, `target`, `covariate`
/// and `_`, which leaves one out. Point clouds have `x` and `y` for the first two.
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
    pub(super) in_order: Vec<Role>,
    pub(super) by_name: Vec<(Role, String)>,
    /// Whether the points are those of planar clouds, with x and y for the birth and the death.
    pub(super) of_clouds: bool,
}

impl FromStr for Columns {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let refuse = |fault: String| {
            Error::input(fault).help(
                "give a word for each column, as in dim,birth,death,_ or name some, as in id=patient,label=kind; \
                 the words are birth, death, dim, id, label, group, split, target, covariate, weight, filtration, and _ to leave one out",
            )
        };
        // Without an x, y is the label.
        let has_x =
            text.split(',').any(|entry| entry.split('=').next().is_some_and(|word| plain(word) == "x"));
        let (mut columns, mut seen) = (Self::default(), Vec::new());
        for entry in text.split(',') {
            let (word, name) = entry.split_once('=').map_or((entry, None), |(word, name)| (word, Some(name)));
            let role = match word.trim() {
                "x" | "X" => Role::Birth,
                "y" | "Y" if has_x => Role::Death,
                "weight" | "weights" => Role::Weight,
                "_" | "-" | "" | "skip" | "ignore" => Role::Skip,
                word => Role::variable(word)
                    .or_else(|| Role::named(word))
                    .ok_or_else(|| refuse(format!("{word:?} is no kind of column")))?,
            };
            if seen.contains(&role) && !role.is_variable() && !matches!(role, Role::Id | Role::Skip) {
                let refusal = refuse(format!("two columns are called {role}"));
                return Err(if role == Role::Label { refusal.help(SEVERAL_LABELS) } else { refusal });
            }
            seen.push(role);
            match name {
                Some(name) => columns.by_name.push((role, name.trim().to_owned())),
                None => columns.in_order.push(role),
            }
        }
        if columns.are_in_order() && !columns.by_name.is_empty() {
            return Err(refuse(format!("{text:?} mixes the two ways to name columns")));
        }
        Ok(columns)
    }
}

impl Columns {
    pub(super) fn are_in_order(&self) -> bool {
        !self.in_order.is_empty()
    }

    /// The roles of `width` columns, which the user gave in order.
    pub(super) fn ordered(&self, width: usize) -> Result<Vec<Role>> {
        match self.in_order.len() {
            given if given == width => Ok(self.in_order.clone()),
            given => Err(Error::input(format!("{given} columns were named, but the table has {width}"))
                .help("give a word for every column, a row index included; _ leaves one out")),
        }
    }

    /// The role that the user gave to a name.
    pub(super) fn given(&self, name: &str) -> Option<Role> {
        self.by_name.iter().find(|(_, given)| plain(given) == plain(name)).map(|pair| pair.0)
    }

    /// The role of one column, by the user's word or else by its name.
    pub(super) fn role(&self, name: &str) -> Option<Role> {
        self.given(name).or_else(|| self.coordinate(name)).or_else(|| Role::named(name))
    }

    fn coordinate(&self, name: &str) -> Option<Role> {
        let applies = self.of_clouds && self.by_name.iter().all(|pair| pair.0 != Role::Birth);
        let place = ["x", "y"].iter().position(|axis| applies && plain(name) == *axis)?;
        Some([Role::Birth, Role::Death][place])
    }

    /// Whether `names` are the header of a table of points.
    pub(super) fn is_header(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> bool {
        let roles: Vec<_> = names.into_iter().filter_map(|name| self.role(name.as_ref())).collect();
        roles.contains(&Role::Birth) && roles.contains(&Role::Death)
    }

    /// The roles of the columns called `names`.
    pub(super) fn roles(&self, names: &[String]) -> Result<Vec<Role>> {
        if self.are_in_order() {
            return self.ordered(names.len());
        }
        let words: Vec<_> = names.iter().map(|name| plain(name)).collect();
        if self.coordinate("x").is_some() && words.contains(&"z".into()) && self.given("z").is_none() {
            return Err(not_planar("there is a column z"));
        }
        let obvious = |name: &String| Role::marked(name).map(|marked| marked.0).or(self.coordinate(name));
        let mut roles: Vec<_> = names.iter().map(|name| obvious(name).unwrap_or(Role::Spare)).collect();
        for (role, name) in &self.by_name {
            let exact = names.iter().position(|other| other == name);
            if let Some(column) = exact.or_else(|| words.iter().position(|word| *word == plain(name))) {
                roles[column] = *role;
            }
        }
        for (role, ..) in NAMES {
            if roles.contains(&role) {
                continue;
            }
            let rank = |column: usize| {
                let name = &names[column];
                // `mol_id` is an id, unless the name has a role of its own, as `patient_id` has.
                let ends_in_id = ["_id", " id", ".id"].iter().any(|end| name.to_lowercase().ends_with(end));
                let is_id =
                    role == Role::Id && (ends_in_id || name.ends_with("Id")) && Role::named(name).is_none();
                let word = if role == Role::Weight { name.trim() } else { &words[column] };
                role.rank(word).or(is_id.then_some(1)).filter(|_| roles[column] == Role::Spare)
            };
            let Some(best) = (0..names.len()).filter_map(rank).min() else { continue };
            match (0..names.len()).filter(|&column| rank(column) == Some(best)).collect::<Vec<_>>()[..] {
                [first, second, ..] => {
                    let (first, second) = (&names[first], &names[second]);
                    return Err(Error::input(format!(
                        "both column {first:?} and column {second:?} could be the {role}"
                    ))
                    .help(message!("choose one, as in {}", naming(format!("{role}={first}")))));
                }
                [column] => roles[column] = role,
                [] => {}
            }
        }
        // With nothing finer than the patient, each patient is one diagram.
        if let Some(group) = roles.iter().position(|&role| role == Role::Group)
            && !roles.contains(&Role::Id)
            && Role::Group.rank(&words[group]) == Some(1)
            && self.given(&names[group]).is_none()
        {
            roles[group] = Role::Id;
        }
        Ok(roles)
    }
}

/// The option that names columns, with this value.
pub(super) fn naming(value: impl fmt::Display) -> Flag {
    flag("columns").with(value)
}

/// Roles as [`Columns`] spells them.
pub(super) fn spelled(roles: &[Role]) -> String {
    roles.iter().map(Role::to_string).collect::<Vec<_>>().join(",")
}

/// The columns in use, for a note.
pub(super) fn described(names: &[String], roles: &[Role]) -> String {
    let used = names.iter().zip(roles).filter(|(_, role)| !matches!(role, Role::Skip | Role::Spare));
    let words = used.map(|(name, role)| match Role::marked(name) {
        Some((_, name)) => format!("{role} {name:?}"),
        None if plain(name) == plain(&role.to_string()) => role.to_string(),
        None => format!("{role} from {name:?}"),
    });
    let words: Vec<_> = words.collect();
    format!("columns {}", if names.is_empty() { spelled(roles) } else { words.join(", ") })
}

/// The places of the births and the deaths.
pub(super) fn birth_and_death(roles: &[Role], names: &[String]) -> Result<(usize, usize)> {
    let column = |role| roles.iter().position(|&other| other == role);
    column(Role::Birth).zip(column(Role::Death)).ok_or_else(|| {
        if names.iter().all(|name| ["x", "y", "z", ""].contains(&plain(name).as_str())) && !names.is_empty() {
            return Error::input(format!(
                "its columns are {}: this looks like a point cloud, not a diagram",
                listing(names)
            ))
            .help(message!(
                "compute its persistence first, as with `ppe diagrams clouds`; if it is a diagram, pass {}",
                naming("birth=x,death=y")
            ));
        }
        let found = if names.is_empty() { spelled(roles) } else { listing(names) };
        Error::input(format!("its columns do not name both a birth and a death: they are {found}")).help(
            message!(
                "name them, as in {}; a file of labels goes after {}",
                naming("birth=NAME,death=NAME"),
                flag("labels")
            ),
        )
    })
}

pub(super) fn not_planar(fault: &str) -> Error {
    Error::input(format!("{fault}, and ppe computes the persistence of planar clouds only")).help(message!(
        "compute it with GUDHI, and give ppe the file that this writes:\n  \
         import gudhi, json\n  \
         trees = (gudhi.AlphaComplex(points=cloud).create_simplex_tree() for cloud in clouds)\n  \
         dgms = [[(dim, (b**0.5, d**0.5)) for dim, (b, d) in tree.persistence()] for tree in trees]\n  \
         json.dump({{\"diagrams\": dgms, \"labels\": [str(label) for label in labels]}}, open(\"diagrams.json\", \"w\"))\n\
         If the third column is no coordinate, give a word for each, as in {} or {}",
        naming("id,x,y"),
        naming("x,y,_")
    ))
}
