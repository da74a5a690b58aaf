//! Columns of targets and covariates, of which a table may have any number.

use super::cell::{self, quoted};
use super::collector::OrderedMap;
use super::columns::{Role, plain};
use crate::diagram::Variables;
use crate::{Diagrams, Error, Result};

/// What a column of numbers is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Target,
    Covariate,
}

impl Kind {
    pub const ALL: [Self; 2] = [Self::Target, Self::Covariate];

    pub fn word(self) -> &'static str {
        match self {
            Self::Target => "target",
            Self::Covariate => "covariate",
        }
    }

    /// From the user's word for a column.
    pub fn called(word: &str) -> Option<Self> {
        let word = plain(word);
        Self::ALL.into_iter().find(|kind| word.trim_end_matches('s') == kind.word())
    }

    /// Splits a header such as `covariate:age`, which needs no option.
    pub fn marked(header: &str) -> Option<(Self, &str)> {
        let (word, name) = header.split_once(':')?;
        Some((Self::called(word)?, name))
    }

    pub fn of(self, diagrams: &Diagrams) -> Option<&Variables> {
        match self {
            Self::Target => diagrams.targets(),
            Self::Covariate => diagrams.covariates(),
        }
    }

    pub fn attach(self, diagrams: Diagrams, variables: Variables) -> Result<Diagrams> {
        match self {
            Self::Target => diagrams.with_targets(variables),
            Self::Covariate => diagrams.with_covariates(variables),
        }
    }
}

/// Each variable's value for each diagram, with NaN until it is known.
#[derive(Default)]
pub(super) struct Gathered(OrderedMap<(Kind, String), Vec<f64>>);

impl Gathered {
    /// The number under which a variable's values are given.
    pub fn variable(&mut self, kind: Kind, name: &str) -> usize {
        let entry = self.0.entry((kind, name.to_owned()));
        let number = entry.index();
        entry.or_default();
        number
    }

    /// Each of a table's variables with its column. Without `headers` they are numbered from 0.
    pub fn columns(&mut self, roles: &[Role], headers: &[String]) -> Result<Vec<(usize, usize)>> {
        let mut found = Vec::new();
        for kind in Kind::ALL {
            let columns = (0..roles.len()).filter(|&column| roles[column] == Role::Variable(kind));
            for (place, column) in columns.enumerate() {
                let name = match headers.get(column).filter(|header| !header.is_empty()) {
                    Some(header) => Kind::marked(header).map_or(header.as_str(), |(_, name)| name).to_owned(),
                    None => place.to_string(),
                };
                let variable = self.variable(kind, &name);
                if found.iter().any(|&(known, _)| known == variable) {
                    return Err(Error::input(format!("two {}s are named {name:?}", kind.word()))
                        .help("give each its own name"));
                }
                found.push((variable, column));
            }
        }
        Ok(found)
    }

    /// Takes the `number` that `cell` was read as, if it is one.
    pub fn read(&mut self, variable: usize, diagram: usize, cell: &[u8], number: Option<f64>) -> Result<()> {
        let Some(value) = number else {
            let help =
                "correct it, or write its categories as columns of 0 and 1; a column of classes is a `label`";
            return Err(Error::input(format!(
                "{} is {}, which is not a number",
                self.title(variable),
                quoted(cell)
            ))
            .help(help));
        };
        self.set(variable, diagram, value)
    }

    /// Takes the value of a key in a JSON object or a .npz file.
    pub fn read_key(&mut self, kind: Kind, key: &str, diagram: usize, text: &str) -> Result<()> {
        let variable = self.variable(kind, Kind::marked(key).map_or(key, |(_, name)| name));
        self.read(variable, diagram, text.as_bytes(), cell::number(text))
    }

    /// NaN is no value, so a long table need give each only once.
    pub fn set(&mut self, variable: usize, diagram: usize, value: f64) -> Result<()> {
        let values = &mut self.0[variable];
        values.resize(values.len().max(diagram + 1), f64::NAN);
        match values[diagram] {
            known if known.is_nan() => values[diagram] = value,
            known if known == value || value.is_nan() => {}
            known => {
                return Err(Error::input(format!(
                    "{} is both {known} and {value} for one diagram",
                    self.title(variable)
                ))
                .help("give each diagram one value, and its own id"));
            }
        }
        Ok(())
    }

    /// Takes all that is known of `row` in `source` for `diagram`.
    pub fn copy(&mut self, source: &Diagrams, row: usize, diagram: usize) -> Result<()> {
        for (kind, own) in Kind::ALL.into_iter().filter_map(|kind| Some((kind, kind.of(source)?))) {
            for (name, &value) in own.names().iter().zip(own.row(row)) {
                let variable = self.variable(kind, name);
                self.set(variable, diagram, value)?;
            }
        }
        Ok(())
    }

    /// Gives `diagrams` each kind that was gathered, in place of its own.
    pub fn attach(&self, mut diagrams: Diagrams) -> Result<Diagrams> {
        for kind in Kind::ALL {
            let own: Vec<_> = self.0.iter().filter(|((of, _), _)| *of == kind).collect();
            if own.is_empty() {
                continue;
            }
            let value = |row: usize, name: &String, column: &[f64]| {
                column.get(row).copied().filter(|value| !value.is_nan()).ok_or_else(|| {
                    Error::input(format!(
                        "diagram {:?} has no value of the {} {name:?}",
                        diagrams.id(row),
                        kind.word()
                    ))
                    .help("fill it in, or leave out the diagram or the column")
                })
            };
            let values = (0..diagrams.len())
                .flat_map(|row| own.iter().map(move |&((_, name), column)| value(row, name, column)));
            let variables =
                Variables::new(own.iter().map(|((_, name), _)| name), values.collect::<Result<_>>()?);
            diagrams = kind.attach(
                diagrams,
                variables.map_err(|error| error.at(format_args!("the {}s", kind.word())))?,
            )?;
        }
        Ok(diagrams)
    }

    fn title(&self, variable: usize) -> String {
        let names = self.0.keys().skip(variable).take(1);
        names.map(|(kind, name)| format!("the {} {name:?}", kind.word())).collect()
    }
}
