//! Tables in a tree: each orientation of pandas' `to_json`, and one list or array for each column.

use super::cell::{Cell, OrderedSet};
use super::collector::{Collector, Destination};
use super::columns::{Columns, Role, described};
use super::node::Node;
use super::options::Reader;
use super::table::{PointTable, named_roles};
use crate::{Error, Result};

pub(super) struct Records<'a> {
    pub names: Vec<String>,
    /// A column of one cell stands for all rows.
    pub columns: Vec<Vec<Cell<'a>>>,
}

/// Whether `node` is a table with named births and deaths.
pub(super) fn holds_points(node: &Node, columns: &Columns) -> bool {
    let is_column = |node: &Node| node.is_flat() || node.is_empty();
    let has_header = |node: &Node, is_column: &dyn Fn(&Node) -> bool| {
        let names = node.entries().unwrap_or_default().iter().filter(|entry| is_column(&entry.1));
        names.clone().nth(1).is_some() && columns.is_header(names.map(|entry| &entry.0))
    };
    let is_record = |node: &Node| has_header(node, &|value| value.cell().is_some());
    node.items().iter().take(2).any(is_record)
        || node.entries().is_some_and(|entries| entries.first().is_some_and(|entry| is_record(&entry.1)))
        || has_header(node, &is_column)
        || listed_names(node).is_some_and(|names| columns.is_header(names))
}

/// The header of pandas' `split` orientation.
fn listed_names(node: &Node) -> Option<Vec<String>> {
    let names = node.get("data").and(node.get("columns"))?.cells()?;
    names.into_iter().map(|name| Some(name.text().ok()??.into_owned())).collect()
}

impl<'a> Records<'a> {
    /// `is_header` tells the names of columns from those of rows.
    pub fn of(node: &'a Node, is_header: impl Fn(&[&str]) -> bool) -> Self {
        let cell = |node: Option<&'a Node>| {
            node.map_or(Cell::Number(f64::NAN), |node| node.cell().unwrap_or(Cell::Text("[...]")))
        };
        if let (Some(names), Some(data)) = (listed_names(node), node.get("data")) {
            let column = |at: usize| match data.as_array() {
                Some(array) => array
                    .values()
                    .iter()
                    .skip(at)
                    .step_by(array.width.max(1))
                    .copied()
                    .map(Cell::Number)
                    .collect(),
                None => data.items().iter().map(|row| cell(row.items().get(at))).collect(),
            };
            return Self { columns: (0..names.len()).map(column).collect(), names };
        }
        let values = |node: &'a Node<'a>| {
            node.items().iter().chain(node.entries().into_iter().flatten().map(|entry| &entry.1))
        };
        let keys = |node: &'a Node<'a>| node.entries().into_iter().flatten().map(|entry| &*entry.0);
        let mut names: Vec<_> = keys(node).collect();
        let columns = if is_header(&names) {
            let column = |node: &'a Node<'a>| match node.cell() {
                Some(only) => vec![only],
                None => node.cells().unwrap_or_else(|| values(node).map(|value| cell(Some(value))).collect()),
            };
            values(node).map(column).collect()
        } else {
            names = values(node).flat_map(keys).collect::<OrderedSet<_>>().into_iter().collect();
            names.iter().map(|name| values(node).map(|row| cell(row.get(name))).collect()).collect()
        };
        Self { names: names.into_iter().map(String::from).collect(), columns }
    }

    pub fn cell(&self, row: usize, column: usize) -> Cell<'a> {
        let cells = &self.columns[column];
        cells.get(if cells.len() == 1 { 0 } else { row }).copied().unwrap_or(Cell::Number(f64::NAN))
    }

    pub fn texts(&self, row: usize) -> Vec<String> {
        (0..self.names.len())
            .map(|column| self.cell(row, column).text().ok().flatten().unwrap_or_default().into())
            .collect()
    }
}

pub(super) fn read(node: &Node, to: Destination, reader: &Reader, into: &mut Collector) -> Result<()> {
    let records = Records::of(node, |names| reader.columns.is_header(names));
    let Records { names, columns } = &records;
    let birth = names.iter().position(|name| reader.columns.role(name) == Some(Role::Birth));
    let count = birth.map_or(0, |birth| columns[birth].len());
    let mut roles = named_roles(
        names,
        &(0..count.min(100)).map(|row| records.texts(row)).collect::<Vec<_>>(),
        reader,
        into,
    )?;
    for ((name, cells), role) in names.iter().zip(columns).zip(&mut roles) {
        match (*role, cells.len()) {
            (_, length) if length == count || (length == 1 && *role != Role::Death) => {}
            (Role::Skip | Role::Spare, _) => *role = Role::Skip,
            (_, length) => {
                return Err(Error::input(format!("`{name}` has {length} entries for {count} births"))
                    .help("give one entry for each point"));
            }
        }
    }
    into.log.note(format!("a table with {}", described(names, &roles)));
    let mut table = PointTable::new(&roles, names, to, reader, into)?;
    for row in 0..count {
        let added = table.add(|column| records.cell(row, column), into);
        added.map_err(|error| error.at(format_args!("record {row} (counting from 0)")))?;
    }
    table.finish(into)
}
