//! Rows of text cells, with known roles, as points of diagrams.

use csv::ByteRecord;

use super::cell::{self, Numbers, quoted};
use super::collector::Collector;
use super::columns::{Role, Tag, spelled};
use crate::{Error, Result};

pub(super) struct Table {
    birth: usize,
    death: usize,
    dim: Option<usize>,
    id: Option<usize>,
    filtration: Option<usize>,
    channel_name: Option<usize>,
    origin: Option<usize>,
    tags: Vec<(Tag, usize)>,
    /// Each target's or covariate's number, and its column.
    variables: Vec<(usize, usize)>,
    /// The diagram of the row before, or of all rows if there is no id column.
    diagram: usize,
    /// The id and tags of the row before. Most rows repeat them, and need no look-up.
    previous: Option<Vec<Vec<u8>>>,
    about_diagram: Vec<usize>,
    pub numbers: Numbers,
}

impl Table {
    /// The rows belong to `diagram` if one is given, else to their ids, else to one new diagram.
    pub fn new(
        roles: &[Role],
        headers: &[String],
        diagram: Option<usize>,
        numbers: Numbers,
        into: &mut Collector,
    ) -> Result<Self> {
        let column = |role| roles.iter().position(|&other| other == role);
        let (birth, death) = birth_and_death(roles)?;
        let id = column(Role::Id).filter(|_| diagram.is_none());
        let tags: Vec<_> =
            Tag::ALL.into_iter().filter_map(|tag| Some((tag, column(Role::Tag(tag))?))).collect();
        let variables = into.variables.columns(roles, headers)?;
        let facts = tags.iter().map(|tag| tag.1).chain(variables.iter().map(|variable| variable.1));
        Ok(Self {
            birth,
            death,
            dim: column(Role::Dim),
            id,
            filtration: column(Role::Filtration),
            channel_name: column(Role::ChannelName),
            origin: column(Role::Origin).filter(|_| column(Role::ChannelName).is_some() || id.is_some()),
            diagram: match (diagram, id) {
                (None, None) => into.diagram(None)?,
                _ => diagram.unwrap_or_default(),
            },
            previous: None,
            about_diagram: id.into_iter().chain(facts).collect(),
            tags,
            variables,
            numbers,
        })
    }

    pub fn has_ids(&self) -> bool {
        self.id.is_some()
    }

    /// `channel` is the filtration and dimension of rows that give none.
    #[inline]
    pub fn add(
        &mut self,
        row: &ByteRecord,
        channel: (Option<&str>, Option<u16>),
        into: &mut Collector,
    ) -> Result<()> {
        let at = |column: usize| row.get(column).unwrap_or_default();
        let repeats = |previous: &Vec<Vec<u8>>| {
            previous.iter().zip(&self.about_diagram).all(|(cell, &column)| cell == at(column))
        };
        if !self.previous.as_ref().is_some_and(repeats) {
            self.change_diagram(row, into)?;
        }
        let mut number = |role: Role, column: usize| {
            self.numbers.read(at(column)).ok_or_else(|| not_a_number(role, at(column)))
        };
        let (birth, death) = (number(Role::Birth, self.birth)?, number(Role::Death, self.death)?);
        // A row with an id and no point stands for an empty diagram.
        let is_point = !(birth.is_nan() && death.is_nan());
        let dim = match self.dim.map(|column| cell::dimension(at(column)).ok_or(column)).transpose() {
            Err(column) if is_point => return Err(not_a_dimension(&quoted(at(column)))),
            dim => dim.unwrap_or_default().or(channel.1),
        };
        if let (Some(column), Some(dim)) = (self.channel_name, dim) {
            name_channel(dim.into(), at(column), into)?;
        }
        if !is_point {
            into.padding += usize::from(!at(self.birth).trim_ascii().is_empty());
            return Ok(());
        }
        let filtration = self.filtration.map(|column| required(Role::Filtration, at(column))).transpose()?;
        let channel = into.channel(filtration.as_deref().or(channel.0), dim)?;
        into.spelled_point(self.diagram, channel, birth, death)
    }

    fn change_diagram(&mut self, row: &ByteRecord, into: &mut Collector) -> Result<()> {
        let at = |column: usize| row.get(column).unwrap_or_default();
        if let Some(column) = self.id {
            self.diagram = into.diagram(Some(&required(Role::Id, at(column))?))?;
        }
        for &(tag, column) in &self.tags {
            if let Some(value) = cell::tag(at(column))? {
                into.exact_tags |= cell::is_exact(at(column));
                into.tag(self.diagram, tag, &value)?;
            }
        }
        for &(variable, column) in &self.variables {
            into.variables.read(variable, self.diagram, at(column), self.numbers.read(at(column)))?;
        }
        // `ppe convert` fills this column in the first row alone. Another tool's `origin` is data.
        if let Some(origin) = self.origin.map(|column| cell::text(at(column))).transpose()?.flatten() {
            into.origin = self.previous.is_none().then(|| origin.into_owned());
        }
        let previous = self.previous.get_or_insert_with(|| vec![Vec::new(); self.about_diagram.len()]);
        previous.iter_mut().zip(&self.about_diagram).for_each(|(cell, &column)| at(column).clone_into(cell));
        Ok(())
    }
}

pub(super) fn birth_and_death(roles: &[Role]) -> Result<(usize, usize)> {
    let column = |role| {
        roles.iter().position(|&other| other == role).ok_or_else(|| {
            Error::input(format!("none of the columns ({}) is the {role}", spelled(roles)))
                .help("name a birth and a death column with --columns")
        })
    };
    Ok((column(Role::Birth)?, column(Role::Death)?))
}

fn required(role: Role, cell: &[u8]) -> Result<std::borrow::Cow<'_, str>> {
    cell::text(cell)?.ok_or_else(|| {
        Error::input(format!("the {role} is empty")).help(format!("give every row its {role}"))
    })
}

fn name_channel(number: usize, cell: &[u8], into: &mut Collector) -> Result<()> {
    let name = required(Role::ChannelName, cell)?;
    if into.channel_names.len() <= number {
        into.channel_names.resize(number + 1, None);
    }
    let known = into.channel_names[number].get_or_insert_with(|| name.to_string());
    if *known == name {
        return Ok(());
    }
    Err(Error::input(format!("channel {number} has two names, {known:?} and {name:?}"))
        .help("if the column names filtrations, pass --columns filtration=channel_name"))
}

#[cold]
fn not_a_number(role: Role, cell: &[u8]) -> Error {
    Error::input(format!("the {role} {} is not a number", quoted(cell)))
        .help(format!("correct it; if this column is not the {role}s, name the columns with --columns"))
}

#[cold]
pub(super) fn not_a_dimension(value: &str) -> Error {
    Error::input(format!("the dimension {value} is not a whole number from 0 to 65535"))
        .help("correct it, or name the columns with --columns; a column of names is a `filtration`")
}
