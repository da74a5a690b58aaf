//! Builds a page in which all text is escaped.

use std::fmt::Display;

/// Markup under construction.
#[derive(Default)]
pub(super) struct Html(String);

/// A table's cell.
pub(super) struct Cell {
    text: String,
    class: &'static str,
    /// From 0 to 1.
    shade: f64,
}

impl Cell {
    /// A user's text, whose spaces matter.
    pub fn name(text: impl Display) -> Self {
        Self { text: text.to_string(), class: "name", shade: 0.0 }
    }

    pub fn number(text: impl Display) -> Self {
        Self { class: "number", ..Self::name(text) }
    }

    pub fn shaded(self, shade: f64) -> Self {
        Self { shade, ..self }
    }
}

impl Html {
    /// Adds markup that holds no unescaped text of a user's.
    pub fn raw(&mut self, markup: &str) {
        self.0 += markup;
    }

    /// `tag` may have attributes.
    pub fn element(&mut self, tag: &'static str, text: impl Display) {
        let name = tag.split(' ').next().unwrap_or(tag);
        self.0 += &format!("<{tag}>{}</{name}>\n", escaped(&text.to_string()));
    }

    /// Each heading is aligned as the cell under it.
    pub fn table(
        &mut self,
        headings: impl IntoIterator<Item = impl Display>,
        rows: impl IntoIterator<Item = Vec<Cell>>,
    ) {
        let mut rows = rows.into_iter().peekable();
        let Some(first) = rows.peek() else { return };
        self.0 += "<div class=\"scrolls\"><table>\n<tr>";
        for (heading, cell) in headings.into_iter().zip(first) {
            self.0 += &format!("<th class=\"{}\">{}</th>", cell.class, escaped(&heading.to_string()));
        }
        for row in rows {
            self.0 += "</tr>\n<tr>";
            for Cell { text, class, shade } in row {
                let style = format!(" style=\"background:rgba(86,180,233,{shade:.2})\"");
                let style = if shade > 0.0 { &style } else { "" };
                self.0 += &format!("<td class=\"{class}\"{style}>{}</td>", escaped(&text));
            }
        }
        self.0 += "</tr>\n</table></div>\n";
    }

    /// Names, each with its value.
    pub fn facts(
        &mut self,
        class: &'static str,
        facts: impl IntoIterator<Item = (impl Display, impl Display)>,
    ) {
        self.0 += &format!("<dl class=\"{class}\">\n");
        for (name, value) in facts {
            let [name, value] = [name.to_string(), value.to_string()].map(|text| escaped(&text));
            self.0 += &format!("<div><dt>{name}</dt><dd>{value}</dd></div>\n");
        }
        self.0 += "</dl>\n";
    }

    pub fn figure(&mut self, svg: &str, caption: impl Display) {
        self.0 += &format!("<figure>\n{svg}");
        self.element("figcaption", caption);
        self.0 += "</figure>\n";
    }

    pub fn finish(self) -> String {
        self.0
    }
}

fn escaped(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for letter in text.chars() {
        match letter {
            '&' => escaped += "&amp;",
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '"' => escaped += "&quot;",
            _ if letter.is_control() && letter != '\n' => escaped.extend(letter.escape_default()),
            _ => escaped.push(letter),
        }
    }
    escaped
}
