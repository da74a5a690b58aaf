//! Where a text table starts, what separates its cells, and what its columns are called.

use super::cell::{self, is_number, quoted};
use super::columns::{Columns, Role, listing, plain};
use super::rows::{BLANKS, SEPARATORS, TextFile, is_comment, split};
use crate::{Error, Result};

type Row = Vec<String>;

pub(super) struct Layout {
    pub separator: u8,
    /// The rows above the data: titles, comments and the header.
    pub skip: usize,
    pub width: usize,
    /// A header that names at least the births and deaths.
    pub names: Option<Row>,
    /// Whether the first column is known to be a row index.
    pub has_index: bool,
    /// The first rows of data.
    pub sample: Vec<Row>,
    pub notes: Vec<String>,
}

impl Layout {
    pub fn of(file: &TextFile, columns: &Columns) -> Result<Self> {
        let tables = SEPARATORS.map(|separator| (separator, file.head_rows(separator)));
        let header_in = |rows: &[Row]| rows.iter().position(|row| !comment(row) && columns.is_header(row));
        let numbers_in = |rows: &[Row]| -> usize {
            rows.iter()
                .filter(|row| is_data(row))
                .map(|row| row.iter().filter(|cell| is_number(cell)).count())
                .sum()
        };
        // A title may hold the words birth and death, so blanks win by their numbers or not at all.
        let score = |(separator, rows): &(u8, Vec<Row>)| {
            let header = header_in(rows)
                .filter(|&at| at + 1 == rows.len() || rows[at + 1..].iter().any(|row| row.len() > 1));
            (header.is_some() && *separator != BLANKS, numbers_in(rows), header.is_some())
        };
        let (separator, rows) = tables.into_iter().rev().max_by_key(score).unwrap_or_default();

        // Numbers above a header are not data.
        let below = header_in(&rows).unwrap_or(0);
        let first_data = (below..rows.len()).find(|&at| is_data(&rows[at])).unwrap_or(rows.len());
        let mut layout = Self {
            separator,
            skip: 0,
            width: 0,
            names: None,
            has_index: false,
            sample: Vec::new(),
            notes: Vec::new(),
        };
        let data_width = rows.get(first_data).map(|row| before_comment(row).len());
        let header = (0..first_data)
            .rev()
            .find_map(|at| Some((at, header_names(&rows[at], separator, data_width, columns)?)));
        let titles = match header {
            Some((at, names)) => {
                (layout.skip, layout.names) = (at + 1, Some(names));
                at
            }
            None => layout.skip_unnamed(&rows, first_data, columns)?,
        };
        if let Some(title) = rows[..titles].iter().find(|row| !comment(row)) {
            layout.notes.push(format!(
                "left out the text above the table, from {}",
                quoted(title.join(" ").trim().as_bytes())
            ));
        }
        layout.sample = rows[layout.skip..].iter().filter(|row| !comment(row)).cloned().collect();
        layout.settle_width();
        Ok(layout)
    }

    /// Finds the data in a table whose header, if any, does not name its births and deaths.
    /// Returns the number of rows above that header.
    fn skip_unnamed(&mut self, rows: &[Row], first_data: usize, columns: &Columns) -> Result<usize> {
        // A damaged first row must not pass for a title.
        let width = rows.get(first_data).map(Vec::len);
        let damaged =
            |row: &Row| Some(row.len()) == width && row.iter().any(|cell| is_number(cell)) && !comment(row);
        let has_no_words = |row: &Row| row.iter().all(|cell| cell::number(cell).is_some());
        let start = rows[..first_data].iter().position(|row| {
            is_number(&row[0]) || damaged(row) && (self.separator != BLANKS || has_no_words(row))
        });
        self.skip = start.unwrap_or(first_data);
        if let Some((row, below)) = rows[self.skip..].split_first()
            && self.is_pandas_header(row, below)
        {
            self.skip += 1;
            return Ok(self.skip - 1);
        }
        let Some(at) = rows[..self.skip].iter().rposition(|row| !comment(row)) else { return Ok(0) };
        let names = &rows[at];
        let filled: Vec<_> = names.iter().filter(|name| !name.is_empty()).collect();
        let width = rows.get(self.skip).map(|row| row.len());
        let fits = width.is_none_or(|width| (names.len()..=names.len() + 1).contains(&width));
        if fits && filled.iter().all(|name| is_placeholder(name)) {
            self.has_index = names[0].is_empty() || width == Some(names.len() + 1);
            return Ok(at);
        }
        let names_a_column = |name: &&String| {
            name.len() == 1 || !matches!(columns.role(name), None | Some(Role::Id | Role::Tag(_)))
        };
        let is_header =
            fits && filled.len() > 1 && (self.separator != BLANKS || filled.iter().any(names_a_column));
        match (is_header, width) {
            (true, _) if columns.are_in_order() => Ok(at + usize::from(filled.len() + 1 < names.len())),
            (true, _) if filled.iter().all(|name| ["x", "y", "z"].contains(&plain(name).as_str())) => {
                Err(Error::input(format!("its columns are {}: this looks like a point cloud, not a diagram", listing(&filled)))
                    .help("compute its persistence first, as with `ppe diagrams clouds`; if it is a diagram, pass --columns birth=x,death=y"))
            }
            (true, _) => {
                columns.roles(names)?;
                Err(lacks_birth_or_death(&filled))
            }
            (false, None) => Err(Error::input(format!("it holds no table of births and deaths; it starts with {}", quoted(rows[0].join(" ").as_bytes())))
                .help("give a table with one point in each row, Ripser's output, .npy, .npz or JSON")),
            (false, _) => Ok(at + 1),
        }
    }

    /// pandas calls unnamed columns 0, 1, and so on. Unlike its floats, these have no decimal point.
    fn is_pandas_header(&mut self, row: &Row, below: &[Row]) -> bool {
        let has_index = row[0].is_empty();
        let end = row.iter().rposition(|name| !name.is_empty()).unwrap_or(0);
        let names = &row[usize::from(has_index)..=end];
        // Beside an empty corner, a spreadsheet's 0.0 is a name too.
        let is_name = |(number, name): (usize, &String)| {
            *name == number.to_string() || has_index && cell::number(name) == Some(number as f64)
        };
        if names.len() < 2 || !names.iter().enumerate().all(is_name) {
            return false;
        }
        let is_float = |cell: Option<&String>| cell.is_some_and(|cell| cell.parse::<i64>().is_err());
        let float_columns = (0..=end).filter(|&at| below.iter().all(|row| is_float(row.get(at)))).count();
        let is_header = has_index || (!below.is_empty() && float_columns >= 2 && self.separator != BLANKS);
        self.has_index = has_index;
        if self.separator != BLANKS {
            let reading = if is_header {
                "pandas' column names, not as a point"
            } else {
                "a point; if it is pandas' column names, delete it"
            };
            self.notes.push(format!("the first row ({}) was read as {reading}", names.join(",")));
        }
        is_header
    }

    fn settle_width(&mut self) {
        let first = self.sample.first().map(|row| before_comment(row));
        self.width = first.map_or(0, <[String]>::len);
        let Some(names) = &mut self.names else { return };
        // R's `write.table` gives the column of row names no name.
        let is_shifted = |row: &Row| row.len() == names.len() + 1 && !row[names.len()].is_empty();
        let mut starts: Vec<_> = self.sample.iter().map(|row| &row[0]).collect();
        starts.sort_unstable();
        if !starts.is_empty()
            && self.sample.iter().all(is_shifted)
            && starts.windows(2).all(|pair| pair[0] != pair[1])
        {
            names.insert(0, String::new());
        }
        while names.len() > self.width && names.last().is_some_and(String::is_empty) {
            names.pop();
        }
        self.width = names.len();
    }
}

pub(super) fn lacks_birth_or_death(names: &[impl AsRef<str>]) -> Error {
    Error::input(format!(
        "its header does not name both a birth and a death column: it has {}",
        listing(names)
    ))
    .help("name them, as in --columns birth=NAME,death=NAME; a file of labels goes after --labels")
}

fn comment(row: &[String]) -> bool {
    is_comment(row[0].as_bytes())
}

fn before_comment(row: &[String]) -> &[String] {
    let end = row.iter().skip(1).position(|cell| cell == "#" || cell.starts_with("# "));
    &row[..end.map_or(row.len(), |end| end + 1)]
}

/// Two numbers make a point, unless they are part of a sentence.
fn is_data(row: &[String]) -> bool {
    let numbers = || row.iter().map(|cell| is_number(cell));
    !comment(row) && numbers().zip(numbers().skip(1)).any(|pair| pair == (true, true))
}

/// The names in `row`, if it is a header. `np.savetxt` writes it as a comment, with any separator.
fn header_names(row: &Row, separator: u8, data_width: Option<usize>, columns: &Columns) -> Option<Row> {
    let fits = |names: &Row| data_width.is_none_or(|width| (names.len()..=names.len() + 1).contains(&width));
    if !comment(row) && columns.is_header(row) && (separator != BLANKS || fits(row)) {
        return Some(row.clone());
    }
    let line = row.join(&char::from(separator).to_string());
    let line = line.trim_start_matches(['#', '%', '/', ' ']);
    let line = line.split_once(':').map_or(line, |(_, names)| names);
    let splits = SEPARATORS.into_iter().filter_map(|separator| split(line, separator).pop());
    splits.filter(|names| data_width.is_none_or(|width| width == names.len())).find(|names| {
        // "# birth and death" is a remark.
        (columns.is_header(names) || names_other_columns(names))
            && !names.iter().any(|name| ["and", "vs", "to"].contains(&plain(name).as_str()))
    })
}

/// Whether a comment names columns that must not pass for births and deaths, as `# birth lifetime` does.
fn names_other_columns(names: &[String]) -> bool {
    let is_known = |name: &String| {
        Role::named(name).is_some()
            || ["lifetime", "persistence", "life", "length"].contains(&plain(name).as_str())
    };
    names.len() > 1
        && names.iter().all(is_known)
        && names.iter().any(|name| ["birth", "death"].contains(&plain(name).as_str()))
}

/// The names that R, Julia, MATLAB and spreadsheets give to unnamed columns.
fn is_placeholder(name: &str) -> bool {
    let name = plain(name);
    let word = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
    word.len() < name.len() && ["v", "x", "var", "col", "column", "unnamed"].contains(&word)
}
