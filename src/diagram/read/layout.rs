//! Where a text table starts, what separates its cells, and what its columns are called.

use super::cell::{self, is_number, plain, quoted};
use super::columns::{Columns, Role, naming};
use super::rows::{BLANKS, SEPARATORS, TextFile, is_comment, split};
use crate::{Error, Result, message};

type Line = Vec<String>;

#[derive(Default)]
pub(super) struct TableLayout {
    pub separator: u8,
    /// The rows above the data: titles, comments and the header.
    pub skip: usize,
    pub width: usize,
    /// Empty if there is no header, or one that only numbers the columns.
    pub names: Line,
    /// Whether the first of unnamed columns is known to be a row index.
    pub has_index: bool,
    /// The first rows of data.
    pub sample: Vec<Line>,
    /// The first line that was passed over.
    pub title: Option<String>,
}

impl TableLayout {
    pub fn of(file: &TextFile, columns: &Columns) -> Result<Self> {
        let tables = SEPARATORS.map(|separator| (separator, head_rows(file, separator, columns)));
        let header_in = |rows: &[Line]| rows.iter().position(|row| !comment(row) && columns.is_header(row));
        // A title may hold the words birth and death, so blanks win by their numbers or not at all.
        let score = |(separator, rows): &(u8, Vec<Line>)| {
            let header = header_in(rows)
                .filter(|&at| at + 1 == rows.len() || rows[at + 1..].iter().any(|row| row.len() > 1));
            let numbers = rows.iter().filter(|row| is_data(row)).flatten().filter(|cell| is_number(cell));
            (header.is_some() && *separator != BLANKS, numbers.count(), header.is_some())
        };
        let looks_like_data =
            |row: &&Line| row[0].len() > 1 && !row[0].contains(' ') && row.len() > 2 && is_data(&row[1..]);
        let mut all_comments = tables.iter().filter(|(_, rows)| rows.iter().all(|row| comment(row)));
        if let Some(row) = all_comments.find_map(|(_, rows)| rows.first().filter(looks_like_data)) {
            return Err(Error::input(format!(
                "every row starts as a comment does, the first with {}",
                quoted(&row[0])
            ))
            .help(message!(
                "if these are ids, give a word for each column, as in {}",
                naming("id,dim,birth,death")
            )));
        }
        let (separator, rows) = tables.into_iter().rev().max_by_key(score).unwrap_or_default();

        // Numbers above a header are not data.
        let first_data =
            (header_in(&rows).unwrap_or(0)..rows.len()).find(|&at| is_data(&rows[at])).unwrap_or(rows.len());
        let data_width = rows.get(first_data).map(|row| before_comment(row).len());
        let header = (0..first_data)
            .rev()
            .find_map(|at| Some((at, header_names(&rows[at], separator, data_width, columns)?)));
        let mut layout = Self { separator, ..Self::default() };
        let titles = match header {
            Some((at, names)) => {
                (layout.skip, layout.names) = (at + 1, names);
                at
            }
            None => layout.skip_unnamed(&rows, first_data, columns)?,
        };
        layout.title = rows[..titles].iter().find(|row| !comment(row)).map(|row| row.join(" ").trim().into());
        layout.sample = rows[layout.skip..].iter().filter(|row| !comment(row)).cloned().collect();
        layout.settle_width();
        Ok(layout)
    }

    /// Finds the data in a table whose header, if any, does not name its births and deaths.
    /// Returns the number of rows above that header.
    fn skip_unnamed(&mut self, rows: &[Line], first_data: usize, columns: &Columns) -> Result<usize> {
        // A damaged first row must not pass for a title.
        let width = rows.get(first_data).map(Vec::len);
        let damaged =
            |row: &Line| Some(row.len()) == width && row.iter().any(|cell| is_number(cell)) && !comment(row);
        let has_no_words = |row: &Line| row.iter().all(|cell| cell::number(cell).is_some());
        let is_start = |row: &Line| {
            is_number(&row[0]) || damaged(row) && (self.separator != BLANKS || has_no_words(row))
        };
        self.skip = rows[..first_data].iter().position(is_start).unwrap_or(first_data);
        if let Some((row, below)) = rows[self.skip..].split_first()
            && self.is_pandas_header(row, below, columns)?
        {
            (self.skip, self.has_index) = (self.skip + 1, row[0].is_empty());
            return Ok(self.skip - 1);
        }
        let Some(at) = rows[..self.skip].iter().rposition(|row| !comment(row)) else { return Ok(0) };
        let (names, width) = (&rows[at], rows.get(self.skip).map(Vec::len));
        let filled = || names.iter().filter(|name| !name.is_empty());
        let names_a_column = |name: &String| {
            name.len() == 1 || columns.role(name).is_some_and(|role| role != Role::Id && !role.is_category())
        };
        if fits(names, width) && filled().all(|name| is_placeholder(name)) {
            self.has_index = names[0].is_empty() || width == Some(names.len() + 1);
        } else if fits(names, width)
            && filled().count() > 1
            && (self.separator != BLANKS || filled().any(names_a_column))
        {
            self.names = if columns.are_in_order() { Line::new() } else { names.clone() };
        } else if width.is_some() {
            return Ok(at + 1);
        } else {
            return Err(Error::input(format!(
                "it holds no table of births and deaths; it starts with {}",
                quoted(rows[0].join(" "))
            ))
            .help("give a table with one point in each row, Ripser's output, .npy, .npz or JSON"));
        }
        Ok(at)
    }

    /// pandas calls unnamed columns 0, 1, and so on. Unlike its floats, these have no decimal point.
    fn is_pandas_header(&self, row: &Line, below: &[Line], columns: &Columns) -> Result<bool> {
        const FEWEST_ROWS: usize = 4;
        let (has_index, end) =
            (row[0].is_empty(), row.iter().rposition(|name| !name.is_empty()).unwrap_or(0));
        let names = &row[usize::from(has_index)..=end];
        // Beside an empty corner, a spreadsheet's 0.0 is a name too.
        let is_name = |(number, name): (usize, &String)| {
            *name == number.to_string() || has_index && cell::number(name) == Some(number as f64)
        };
        if names.len() < 2 || !names.iter().enumerate().all(is_name) || !has_index && self.separator == BLANKS
        {
            return Ok(false);
        }
        let is_integer = |cell: &String| cell.parse::<i64>().is_ok();
        if !has_index
            && !columns.are_in_order()
            && below.len() >= FEWEST_ROWS
            && below.iter().flatten().all(is_integer)
        {
            return Err(Error::input(format!(
                "the first row ({}) may be a point, or pandas' names for the columns",
                names.join(",")
            ))
            .help(message!(
                "delete it if it is names; to read it, give a word for each column, as in {}",
                naming("birth,death")
            )));
        }
        let are_floats =
            |&at: &usize| below.iter().all(|row| row.get(at).is_some_and(|cell| !is_integer(cell)));
        Ok(has_index || !below.is_empty() && (0..=end).filter(are_floats).count() >= 2)
    }

    fn settle_width(&mut self) {
        let (names, sample) = (&mut self.names, &self.sample);
        let width = sample.first().map_or(0, |row| before_comment(row).len());
        // R's `write.table` gives the column of row names no name.
        let is_shifted = |row: &Line| row.len() == names.len() + 1 && !row[names.len()].is_empty();
        let starts: cell::OrderedSet<_> = sample.iter().map(|row| &row[0]).collect();
        if !names.is_empty() && width > 0 && sample.iter().all(is_shifted) && starts.len() == sample.len() {
            names.insert(0, String::new());
        }
        while names.len() > width && names.last().is_some_and(String::is_empty) {
            names.pop();
        }
        self.width = if names.is_empty() { width } else { names.len() };
    }
}

/// If the user says that rows start with text, an id such as `#1` starts no comment.
fn head_rows(file: &TextFile, separator: u8, columns: &Columns) -> Vec<Line> {
    let (mut rows, roles) = (file.head_rows(separator), &columns.in_order);
    for row in rows
        .iter_mut()
        .filter(|row| starts_with_text(roles) && row.len() == roles.len() && is_data(&row[1..]))
    {
        row[0].retain(|letter| !"#%/".contains(letter));
    }
    rows
}

pub(super) fn starts_with_text(roles: &[Role]) -> bool {
    roles
        .first()
        .is_some_and(|&role| role.is_category() || matches!(role, Role::Id | Role::Filtration | Role::Spare))
}

fn comment(row: &[String]) -> bool {
    row.first().is_some_and(|cell| is_comment(cell.as_bytes()))
}

fn before_comment(row: &[String]) -> &[String] {
    let end = row.iter().skip(1).position(|cell| cell == "#" || cell.starts_with("# "));
    &row[..end.map_or(row.len(), |end| end + 1)]
}

/// Two numbers make a point, unless they are part of a sentence.
fn is_data(row: &[String]) -> bool {
    !comment(row) && row.windows(2).any(|pair| is_number(&pair[0]) && is_number(&pair[1]))
}

/// Whether these can be the names of rows of some `width`, which may start with an index.
fn fits(names: &[String], width: Option<usize>) -> bool {
    width.is_none_or(|width| (names.len()..=names.len() + 1).contains(&width))
}

/// The names in `row`, if it is a header. `np.savetxt` writes it as a comment, with any separator.
fn header_names(row: &Line, separator: u8, data_width: Option<usize>, columns: &Columns) -> Option<Line> {
    if !comment(row) && columns.is_header(row) && (separator != BLANKS || fits(row, data_width)) {
        return Some(row.clone());
    }
    let line = row.join(&char::from(separator).to_string());
    let line = line.trim_start_matches(['#', '%', '/', ' ']);
    let line = line.split_once(':').map_or(line, |(_, names)| names);
    let splits = SEPARATORS.into_iter().filter_map(|separator| split(line, separator).pop());
    splits.filter(|names| data_width.is_none_or(|width| width == names.len())).find(|names| {
        let has = |words: &[&str]| names.iter().any(|name| words.contains(&plain(name).as_str()));
        // "# birth and death" is a remark, and "# birth lifetime" must not pass for births and deaths.
        let has_lifetime = names.len() <= 3
            && has(&["birth", "death"])
            && has(&["lifetime", "persistence", "life", "length"]);
        (columns.is_header(names) || has_lifetime) && !has(&["and", "vs", "to"])
    })
}

/// The names that R, Julia, MATLAB and spreadsheets give to unnamed columns.
fn is_placeholder(name: &str) -> bool {
    let name = plain(name);
    let word = name.trim_end_matches(char::is_numeric);
    word.len() < name.len() && ["v", "x", "var", "col", "column", "unnamed"].contains(&word)
}
