//! Tables for the terminal.

/// One line for each row, with no line end after the last. The first `names` columns are flush left,
/// and the others flush right. A row may end early.
pub(crate) fn aligned(rows: &[Vec<String>], names: usize) -> String {
    let width = |column| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell: &String| cell.chars().count()).max()
    };
    let widths: Vec<_> = (0..).map_while(width).collect();
    let pad = |(column, cell): (usize, &String)| match widths[column] {
        width if column < names => format!("{cell:<width$}"),
        width => format!("{cell:>width$}"),
    };
    let line = |row: &Vec<String>| Vec::from_iter(row.iter().enumerate().map(pad)).join("  ");
    Vec::from_iter(rows.iter().map(line)).join("\n")
}
