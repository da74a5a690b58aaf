//! Tables in a tree: each orientation of pandas' `to_json`, and a .npz with one array for each column.

use std::borrow::Cow;

use csv::ByteRecord;

use super::cell::{self, Numbers};
use super::collector::{Collector, OrderedSet};
use super::columns::{Columns, Role, described};
use super::node::{Entry, Node, View, number_text};
use super::table::Table;
use crate::{Error, Result};

pub(super) const NULL_DEATH: &str =
    "a null death was read as infinite, since that is how pandas and strict JSON write infinity";

pub(super) struct Records<'a> {
    names: Vec<String>,
    rows: Rows<'a>,
}

enum Rows<'a> {
    Objects(Vec<&'a [Entry]>),
    Columns(Vec<Vec<&'a Node>>),
    Lists(&'a [Node]),
    Grid(View<'a>),
}

impl<'a> Records<'a> {
    /// `None` unless `view` is a table with named births and deaths.
    pub fn of(view: View<'a>, columns: &Columns) -> Option<Self> {
        let is_header =
            |entries: &[Entry]| columns.is_header(&entries.iter().map(|entry| &entry.0).collect::<Vec<_>>());
        let object = |node: &'a Node| if let Node::Map(entries) = node { Some(&entries[..]) } else { None };
        let is_birth = |entry: &&Entry| columns.role(&entry.0) == Some(Role::Birth);
        let is_record = |node: &'a Node| {
            object(node).is_some_and(|entries| {
                is_header(entries) && entries.iter().find(is_birth).is_some_and(|entry| entry.1.is_scalar())
            })
        };
        let objects = |rows: Vec<&'a [Entry]>| {
            let names: OrderedSet<_> = rows.iter().copied().flatten().map(|entry| &entry.0).collect();
            Self { names: names.iter().map(ToString::to_string).collect(), rows: Rows::Objects(rows) }
        };
        let entries = match view {
            View::List(items) if items.iter().take(2).any(is_record) => {
                return items.iter().map(object).collect::<Option<_>>().map(objects);
            }
            View::Map(entries) => entries,
            _ => return None,
        };
        if is_record(&entries.first()?.1) {
            return entries.iter().map(|entry| object(&entry.1)).collect::<Option<_>>().map(objects);
        }
        if is_header(entries) {
            let values = |node: &'a Node| match node {
                Node::List(items) => items.iter().collect(),
                Node::Map(entries) => entries.iter().map(|entry| &entry.1).collect(),
                _ => vec![node],
            };
            if entries.iter().find(is_birth)?.1.is_scalar() {
                return Some(objects(vec![entries]));
            }
            let names = entries.iter().map(|entry| entry.0.to_string()).collect();
            return Some(Self {
                names,
                rows: Rows::Columns(entries.iter().map(|entry| values(&entry.1)).collect()),
            });
        }
        let entry = |key: &str| entries.iter().find(|entry| *entry.0 == *key).map(|entry| &entry.1);
        let names: Vec<_> = entry("columns")?.texts()?.into_iter().map(Cow::into_owned).collect();
        let rows = match entry("data")? {
            Node::List(rows) => Rows::Lists(rows),
            grid => Rows::Grid(grid.view()),
        };
        columns.is_header(&names).then_some(Self { names, rows })
    }

    /// See [`Table`] for `diagram` and `channel`.
    pub fn read(
        &self,
        columns: &Columns,
        diagram: Option<usize>,
        channel: (Option<&str>, Option<u16>),
        into: &mut Collector,
    ) -> Result<()> {
        let mut roles = columns.roles(&self.names)?;
        let count = self.len(&roles)?;
        let sample = (0..count.min(100)).map(|row| {
            (0..roles.len()).map(|column| self.cell(row, column).unwrap_or_default().into_owned()).collect()
        });
        super::text::check_values(&self.names, &sample.collect::<Vec<_>>(), columns, &mut roles)?;
        into.note(format!("a table with {}", described(&self.names, &roles)));
        let mut table = Table::new(&roles, &self.names, diagram, Numbers::new(true), into)?;
        let (birth, _) = super::table::birth_and_death(&roles)?;
        let mut record = ByteRecord::new();
        let mut add = |row: usize| {
            record.clear();
            for (column, role) in roles.iter().enumerate() {
                match (role, self.cell(row, column)) {
                    (Role::Skip, _) => record.push_field(b""),
                    (Role::Death, Some(null))
                        if null.is_empty()
                            && self.cell(row, birth).is_some_and(|birth| cell::is_number(&birth)) =>
                    {
                        into.note(NULL_DEATH);
                        record.push_field(b"inf");
                    }
                    (Role::Birth | Role::Death, None) => {
                        return Err(Error::input(format!("the {role} is missing, or is not a number"))
                            .help("give each record one birth and one death"));
                    }
                    (_, text) => record.push_field(text.unwrap_or_default().as_bytes()),
                }
            }
            table.add(&record, channel, into)
        };
        (0..count).try_for_each(|row| {
            add(row).map_err(|error| error.at(format_args!("record {row} (counting from 0)")))
        })
    }

    fn len(&self, roles: &[Role]) -> Result<usize> {
        let columns = match &self.rows {
            Rows::Objects(rows) => return Ok(rows.len()),
            Rows::Lists(rows) => return Ok(rows.len()),
            Rows::Grid(grid) => return Ok(grid.rows().len()),
            Rows::Columns(columns) => columns,
        };
        let count = columns[super::table::birth_and_death(roles)?.0].len();
        // One id, label or dimension may stand for all the rows.
        let fits =
            |at: usize| columns[at].len() == count || (columns[at].len() == 1 && roles[at] != Role::Death);
        match (0..roles.len()).find(|&at| roles[at] != Role::Skip && !fits(at)) {
            Some(at) => Err(Error::input(format!(
                "`{}` has {} entries for {count} births",
                self.names[at],
                columns[at].len()
            ))
            .help("give one entry for each point")),
            None => Ok(count),
        }
    }

    fn cell(&self, row: usize, column: usize) -> Option<Cow<'a, str>> {
        match &self.rows {
            Rows::Objects(rows) => rows[row].iter().find(|entry| *entry.0 == self.names[column])?.1.text(),
            Rows::Columns(columns) => columns[column].get(row).or(columns[column].first())?.text(),
            Rows::Lists(rows) => {
                if let Node::List(cells) = &rows[row] {
                    cells.get(column)?.text()
                } else {
                    None
                }
            }
            Rows::Grid(grid) => Some(number_text(*grid.rows().nth(row)?.get(column)?).into()),
        }
    }
}
