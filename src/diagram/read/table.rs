//! Rows with known roles, from text, records or an array, as points of diagrams.

use super::cell::{self, Cell, Numbers, plain};
use super::collector::{Collector, Destination};
use super::columns::{Role, birth_and_death, naming};
use super::options::{Met, Reader};
use super::owners::{RowOwners, required};
use super::visits::{ColumnSample, SAMPLED_DIAGRAMS};
use crate::{Error, Result, flag, message};

/// So many diagrams of one point each are no chance.
pub(super) const FEWEST_LONE_POINTS: usize = 8;

pub(super) struct PointTable<'a> {
    birth: usize,
    death: usize,
    dim: Option<usize>,
    filtration: Option<usize>,
    channel_name: Option<usize>,
    origin: Option<usize>,
    to: Destination<'a>,
    pub owners: RowOwners,
    /// Each spare column's fact, its place in a row, and its first values.
    spare: Vec<(usize, usize, ColumnSample)>,
    /// Some dimensions that rows have had, each with its channel, by their lowest bits.
    latest: [Option<(Option<u16>, u16)>; 4],
    first_diagram: usize,
    rows: usize,
    /// The column that was taken for the id unasked, and its name.
    guessed_id: Option<(usize, &'a str)>,
    pub numbers: Numbers,
}

impl<'a> PointTable<'a> {
    /// The rows belong to the diagram in `to` if there is one, else to their ids, else to one new diagram.
    pub fn new(
        roles: &[Role],
        names: &'a [String],
        mut to: Destination<'a>,
        reader: &Reader,
        into: &mut Collector,
    ) -> Result<Self> {
        let column = |role| roles.iter().position(|&other| other == role);
        let (birth, death) = birth_and_death(roles, names)?;
        // Inside one diagram, an id is one more column that must not divide it.
        let inner = |&role: &Role| if role == Role::Id && to.diagram.is_some() { Role::Spare } else { role };
        let owners = RowOwners::new(&roles.iter().map(inner).collect::<Vec<_>>(), names, "columns", into)?;
        let first_diagram = to.diagram.unwrap_or(into.len());
        if to.diagram.is_none() && !owners.has_ids() {
            to.diagram = Some(into.new_diagram()?);
        }
        let may_guess = to.diagram.is_none() && !reader.columns.are_in_order() && reader.labels.is_none();
        let id = column(Role::Id).filter(|_| may_guess).and_then(|id| Some((id, names.get(id)?.as_str())));
        Ok(Self {
            birth,
            death,
            dim: column(Role::Dim),
            filtration: column(Role::Filtration),
            channel_name: column(Role::ChannelName),
            origin: column(Role::Origin),
            to,
            spare: owners
                .spare(into)
                .map(|(place, column)| (place, column, ColumnSample::default()))
                .collect(),
            owners,
            latest: [None; 4],
            first_diagram,
            rows: 0,
            guessed_id: id.filter(|(_, name)| reader.columns.given(name).is_none()),
            numbers: Numbers::default(),
        })
    }

    #[inline]
    pub fn add<'b>(&mut self, at: impl Fn(usize) -> Cell<'b>, into: &mut Collector) -> Result<()> {
        let diagram = self.owners.find(&at, self.to.diagram, &mut self.numbers, into)?;
        self.add_to(diagram, at, into)
    }

    /// For a row whose diagram is known, with its facts.
    #[inline]
    pub fn add_to<'b>(
        &mut self,
        diagram: usize,
        at: impl Fn(usize) -> Cell<'b>,
        into: &mut Collector,
    ) -> Result<()> {
        if self.rows == 0 {
            self.guessed_id.take_if(|id| at(id.0).is_exact());
            into.origin = self
                .origin
                .map(|column| at(column).text())
                .transpose()?
                .flatten()
                .map(String::from)
                .or(into.origin.take());
        }
        self.rows += 1;
        let mut number =
            |role, column| self.numbers.read(at(column)).ok_or_else(|| not_a_number(role, at(column)));
        let (birth, mut death) = (number(Role::Birth, self.birth)?, number(Role::Death, self.death)?);
        // A row with an id and no point stands for an empty diagram.
        let is_point = !(birth.is_nan() && death.is_nan());
        let mut dim = self.dim.and_then(|column| at(column).dimension());
        if let (Some(column), None, true) = (self.dim, dim, is_point) {
            // DIPHA gives an essential point of dimension k the dimension -k-1.
            let own = at(column)
                .number()
                .filter(|_| birth != death)
                .and_then(|own| Cell::Number(-own - 1.0).dimension());
            (dim, death) = (Some(own.ok_or_else(|| not_a_dimension(at(column)))?), f64::INFINITY);
            into.log.note("a negative dimension -k-1 marks an essential point of dimension k, as in DIPHA");
        }
        if let (Some(column), Some(dim)) = (self.channel_name, dim) {
            name_channel(dim.into(), at(column), into)?;
        }
        if !is_point {
            into.log.padding +=
                usize::from(!at(self.birth).is_null() && !at(self.birth).bytes().trim_ascii().is_empty());
            return Ok(());
        }
        if death.is_nan() && at(self.death).is_null() {
            into.log.note(
                "a null death was read as infinite, since that is how pandas and strict JSON write infinity",
            );
            death = f64::INFINITY;
        }
        let slot = usize::from(dim.unwrap_or(0)) % self.latest.len();
        let channel = match (self.latest[slot], self.filtration) {
            (Some((of_dim, channel)), None) if of_dim == dim => channel,
            (_, column) => {
                let filtration = column.map(|column| required(Role::Filtration, at(column))).transpose()?;
                into.channel(filtration.as_deref().or(self.to.filtration), dim.or(self.to.dim))?
            }
        };
        self.latest[slot] = Some((dim, channel));
        let point = [birth, into.spelled_point(diagram, channel, birth, death)?];
        if let Some(own) = diagram.checked_sub(self.first_diagram).filter(|&own| own < SAMPLED_DIAGRAMS) {
            self.spare
                .iter_mut()
                .for_each(|(_, column, sample)| sample.add(own, channel, point, at(*column)));
        }
        Ok(())
    }

    pub fn finish(self, into: &mut Collector) -> Result<()> {
        for (place, _, sample) in self.spare {
            match &mut into.facts.0[place].division {
                Some(division) => division.add(sample.division()),
                none => *none = sample.division_by_gaps(),
            }
        }
        let has_answers =
            into.facts.all(Role::Label).any(|own| own.words.len() > 1) || into.facts.has(Role::Target);
        match self.guessed_id {
            Some((_, name))
                if self.rows >= FEWEST_LONE_POINTS
                    && self.rows == into.len() - self.first_diagram
                    && !has_answers =>
            {
                let [diagrams, points] = ["id", "_"].map(|role| naming(format!("{role}={name}")));
                Err(Error::input(format!(
                    "no value of column {name:?} comes twice, so it may number the points"
                ))
                .help(message!(
                    "pass {} if it does, or {} if each row is a diagram",
                    points,
                    diagrams
                )))
            }
            _ => Ok(()),
        }
    }
}

/// The roles of named columns. Where the `sample` of their first rows speaks against a name, the values decide.
pub(super) fn named_roles(
    names: &[String],
    sample: &[Vec<String>],
    reader: &Reader,
    into: &mut Collector,
) -> Result<Vec<Role>> {
    let mut roles = reader.columns.roles(names)?;
    into.log.meet(Met::Table);
    names.iter().for_each(|name| into.log.see(&reader.columns, name));
    let unnamed =
        |(_, name): &(usize, &String)| !reader.columns.are_in_order() && reader.columns.given(name).is_none();
    for (at, name) in names.iter().enumerate().filter(unnamed) {
        let values = |skip| {
            sample.iter().skip(skip).filter_map(move |row| row.get(at)).filter(|cell| !cell.is_empty())
        };
        let is_word = |cell: &String| cell::number(cell).is_none();
        let is_dimension = |cell: &String| Cell::Text(cell).dimension().is_some();
        match roles[at] {
            Role::Dim
                if plain(name).starts_with("channel")
                    && values(0).any(|cell| is_word(cell) && !is_dimension(cell)) =>
            {
                roles[at] = Role::Filtration;
            }
            // `ppe convert` fills this column in the first row alone. Another tool's is data.
            Role::Origin if values(1).next().is_some() || !roles.contains(&Role::Id) => {
                roles[at] = Role::Spare
            }
            // Under any name, H0 and H1 are dimensions.
            Role::Spare
                if !roles.contains(&Role::Dim)
                    && values(0).next().is_some()
                    && values(0).all(|cell| is_word(cell) && is_dimension(cell)) =>
            {
                roles[at] = Role::Dim;
            }
            // pandas and R number the columns that repeat a name.
            Role::Spare if plain(name).trim_end_matches(char::is_numeric) == "birth" => {
                return Err(Error::input(format!(
                    "column {name:?} holds births too, so diagrams may stand side by side"
                ))
                .help(message!(
                    "put them one below another, with an id or dim column; or pass {}",
                    naming(format!("_={name}"))
                )));
            }
            _ => {}
        }
    }
    let ids = names.iter().zip(&roles).filter(|own| *own.1 == Role::Id);
    into.log.id_columns = ids.map(|(name, _)| format!("id={name},")).collect();
    Ok(roles)
}

fn name_channel(number: usize, cell: Cell, into: &mut Collector) -> Result<()> {
    let name = required(Role::ChannelName, cell)?;
    into.channel_names.resize(into.channel_names.len().max(number + 1), None);
    let known = into.channel_names[number].get_or_insert_with(|| name.to_string());
    if *known == name {
        return Ok(());
    }
    Err(Error::input(format!("channel {number} has two names, {known:?} and {name:?}"))
        .help(message!("if the column names filtrations, pass {}", naming("filtration=channel_name"))))
}

#[cold]
fn not_a_number(role: Role, cell: Cell) -> Error {
    Error::input(format!("the {role} {} is not a number", cell.quoted())).help(message!(
        "correct it; if this column is not the {role}s, name the columns with {}",
        flag("columns")
    ))
}

#[cold]
pub(super) fn not_a_dimension(cell: Cell) -> Error {
    Error::input(format!("the dimension {} is not a whole number from 0 to 65535", cell.quoted())).help(
        message!(
            "correct it, or name the columns with {}; a column of names is a `filtration`",
            flag("columns")
        ),
    )
}
