//! What is known of whole diagrams: labels, groups, splits, targets, covariates, weights and spare columns.

use super::case;
use super::cell::{Cell, Numbers, OrderedMap, OrderedSet};
use super::columns::Role;
use super::options::ReadLog;
use super::visits::Division;
use crate::diagram::{Categories, Variables};
use crate::{Diagrams, Error, Result, flag, message};

#[derive(Clone)]
pub(super) struct Fact {
    pub role: Role,
    /// Its column, key or folder level.
    pub name: String,
    /// The option that names its columns.
    pub option: &'static str,
    /// Whether its words keep their letter case.
    pub is_exact: bool,
    /// For a spare column that has several values in some diagram.
    pub division: Option<Division>,
    pub words: OrderedSet<String>,
    /// Each diagram's number, or its place in `words`. NaN until it is known.
    pub values: Vec<f64>,
}

impl Fact {
    pub fn get(&self, row: usize) -> Option<Cell<'_>> {
        let value = *self.values.get(row).filter(|value| !value.is_nan())?;
        Some(if self.role.is_number() {
            Cell::Number(value)
        } else {
            Cell::Text(&self.words[value as usize])
        })
    }

    pub fn word(&self, row: usize) -> Option<&str> {
        if let Cell::Text(word) = self.get(row)? { Some(word) } else { None }
    }

    /// An empty cell is no value, so a long table need give each only once.
    pub fn read(&mut self, row: usize, cell: Cell, numbers: &mut Numbers) -> Result<()> {
        if self.role == Role::Spare {
            let lossy = || Some(String::from_utf8_lossy(cell.bytes()).into_owned().into());
            return cell
                .category()
                .unwrap_or_else(|_| lossy())
                .map_or(Ok(()), |word| self.set(row, Cell::Text(&word)));
        }
        if self.role.is_category() {
            self.is_exact |= cell.is_exact();
            return cell.category()?.map_or(Ok(()), |word| self.set(row, Cell::Text(&word)));
        }
        let value = numbers.read(cell).or(cell.truth_value()).ok_or_else(|| {
            Error::input(format!(
                "the {} {:?} is {}, which is not a number",
                self.role,
                self.name,
                cell.quoted()
            ))
            .help(
                "correct it, or write its categories as columns of 0 and 1; a column of classes is a `label`",
            )
        })?;
        self.set(row, Cell::Number(value))
    }

    /// Takes a word or a number as it is.
    pub fn set(&mut self, row: usize, cell: Cell) -> Result<()> {
        self.values.resize(self.values.len().max(row + 1), f64::NAN);
        let (role, name) = (self.role, &self.name);
        let fault = match (self.get(row), cell) {
            (None, Cell::Text(word)) => {
                let place =
                    self.words.get_index_of(word).unwrap_or_else(|| self.words.insert_full(word.into()).0);
                self.values[row] = place as f64;
                return Ok(());
            }
            (None, Cell::Number(value)) => {
                self.values[row] = value;
                return Ok(());
            }
            (Some(Cell::Text(known)), Cell::Text(word)) if !case::are_one(known, word) => {
                format!("it has two {role}s, {known:?} and {word:?}")
            }
            (Some(Cell::Number(known)), Cell::Number(value)) if known != value && !value.is_nan() => {
                format!("the {role} {name:?} is both {known} and {value}")
            }
            _ => return Ok(()),
        };
        if role == Role::Spare {
            self.division.get_or_insert_default();
            return Ok(());
        }
        Err(Error::input(fault).help(message!(
            "give each diagram one {role}; name the column that tells the diagrams apart, as in {}, or leave this one out with {}",
            flag(self.option).with("id=NAME"),
            flag(self.option).with(format!("_={name}"))
        )))
    }

    fn missing(&self, diagrams: &Diagrams, row: usize) -> Error {
        let (role, name) = (self.role, &self.name);
        let what =
            if role.is_variable() { format!("value of the {role} {name:?}") } else { role.to_string() };
        Error::input(format!("diagram {:?} has no {what}", diagrams.id(row))).help(message!(
            "fill it in, or leave the column out with {}",
            flag(self.option).with(format!("_={name}"))
        ))
    }
}

/// There is one label, group, split and weight, and any number of the others.
#[derive(Default)]
pub(super) struct Facts(pub OrderedMap<(Role, String), Fact>);

impl Facts {
    /// The place of a fact, which is added if it is new.
    pub fn place(&mut self, role: Role, name: &str, option: &'static str) -> usize {
        let name = Role::marked(name).map_or(name, |marked| marked.1);
        let is_single = role.is_category() || role == Role::Weight;
        let entry = self.0.entry((role, if is_single { String::new() } else { name.into() }));
        let place = entry.index();
        let (name, words) = (name.into(), OrderedSet::default());
        entry.or_insert(Fact {
            role,
            name,
            option,
            is_exact: false,
            division: None,
            words,
            values: Vec::new(),
        });
        place
    }

    pub fn all(&self, role: Role) -> impl Iterator<Item = &Fact> + Clone {
        self.0.values().filter(move |fact| fact.role == role)
    }

    pub fn has(&self, role: Role) -> bool {
        self.all(role).next().is_some()
    }

    /// Whether some diagram has a label, group or split, as `role` says.
    pub fn has_words(&self, role: Role) -> bool {
        role.is_category() && self.all(role).any(|fact| !fact.words.is_empty())
    }

    /// The place for the values of another file's fact.
    pub fn merged_place(&mut self, other: &Fact) -> usize {
        let name = if other.role.is_variable() {
            format!("{}:{}", other.role, other.name)
        } else {
            other.name.clone()
        };
        let place = self.place(other.role, &name, other.option);
        self.0[place].is_exact |= other.is_exact;
        other.division.into_iter().for_each(|own| self.0[place].division.get_or_insert_default().add(own));
        place
    }

    /// All that `diagrams` know.
    pub fn of(diagrams: &Diagrams) -> Self {
        let mut facts = Self::default();
        for (role, column) in categories(diagrams) {
            let place = facts.place(role, &role.to_string(), "columns");
            let fact = &mut facts.0[place];
            (fact.words, fact.is_exact) = (column.names().iter().cloned().collect(), case::has_twins(column));
            fact.values =
                column.iter().filter_map(|word| Some(fact.words.get_index_of(word)? as f64)).collect();
        }
        for (role, own) in variables(diagrams) {
            for (column, name) in own.names().iter().enumerate() {
                let place = facts.place(role, &format!("{role}:{name}"), "columns");
                facts.0[place].values = (0..own.rows()).map(|row| own.row(row)[column]).collect();
            }
        }
        if let Some(weights) = diagrams.weights() {
            let place = facts.place(Role::Weight, &Role::Weight.to_string(), "columns");
            facts.0[place].values = weights.into();
        }
        facts
    }

    /// Gives `diagrams` each kind of fact that there is, in place of its own.
    pub fn attach(&self, mut diagrams: Diagrams, log: &mut ReadLog) -> Result<Diagrams> {
        let rows = 0..diagrams.len();
        // A column of labels with nothing in it goes with diagrams whose labels are to be predicted.
        for fact in self.0.values().filter(|fact| fact.role.is_category() && !fact.words.is_empty()) {
            let words = rows.clone().map(|row| fact.word(row).ok_or_else(|| fact.missing(&diagrams, row)));
            let column = Categories::new(words.collect::<Result<Vec<_>>>()?);
            let names = column.names();
            let usual = if fact.is_exact { names.iter().collect() } else { case::usual_spellings(&column) };
            if let Some((odd, usual)) = names.iter().zip(&usual).find(|(name, usual)| name != *usual) {
                let role = fact.role;
                log.note(format!("{role}s that differ only in case or a final .0 are one, so {odd:?} is {usual:?}; in a table, 'single quotes' keep them apart"));
            }
            let words = column.codes().iter().map(|&code| usual[code as usize]);
            diagrams = match fact.role {
                Role::Label => diagrams.with_labels(words),
                Role::Group => diagrams.with_groups(words),
                _ => diagrams.with_splits(words),
            }?;
        }
        for role in [Role::Target, Role::Covariate, Role::Weight].into_iter().filter(|&role| self.has(role)) {
            let value = |fact: &Fact, row| {
                let gap = (role == Role::Target).then_some(f64::NAN);
                fact.get(row).and_then(Cell::number).or(gap).ok_or_else(|| fact.missing(&diagrams, row))
            };
            let values = rows.clone().flat_map(|row| self.all(role).map(move |fact| value(fact, row)));
            let values = values.collect::<Result<Vec<_>>>()?;
            if let gaps @ 1.. = values.iter().filter(|value| value.is_nan()).count() {
                log.note(format!(
                    "{gaps} of the targets' {} values are missing, and are not learnt or scored",
                    values.len()
                ));
            }
            let named = |values| {
                Variables::new(self.all(role).map(|fact| &fact.name), values)
                    .map_err(|error| error.at(format_args!("the {role}s")))
            };
            diagrams = match role {
                Role::Target => diagrams.with_targets(named(values)?),
                Role::Covariate => diagrams.with_covariates(named(values)?),
                _ => diagrams.with_weights(values),
            }?;
        }
        Ok(diagrams)
    }
}

pub(super) fn categories(diagrams: &Diagrams) -> impl Iterator<Item = (Role, &Categories)> {
    let all = [
        (Role::Label, diagrams.labels()),
        (Role::Group, diagrams.groups()),
        (Role::Split, diagrams.splits()),
    ];
    all.into_iter().filter_map(|(role, column)| Some((role, column?)))
}

pub(super) fn variables(diagrams: &Diagrams) -> impl Iterator<Item = (Role, &Variables)> {
    let all = [(Role::Target, diagrams.targets()), (Role::Covariate, diagrams.covariates())];
    all.into_iter().filter_map(|(role, own)| Some((role, own?)))
}
