//! A method of a comparison, and the names by which users ask for one.

use std::path::Path;

use toml::{Table, Value};

use crate::config::{parse_toml, read_toml};
use crate::study::Space;
use crate::study::search::with_values;
use crate::{Config, Error, Result, flag, message};

/// A word is a value of the first of these settings that takes it.
const NAMING_KEYS: [&str; 3] = ["method", "encoder", "body"];
const SYNTAX: &str = "name a method, encoder or body, a setting such as layers=2, or a FILE.toml of settings; \
    join several with +, and add :N for a search of N trials";

/// A named configuration, for a [`Comparison`](super::Comparison).
///
/// ```
/// use ppe::Config;
/// use ppe::study::Method;
///
/// let method = Method::parse("layers=2+coordinates=raw:10", &Config::default())?;
/// assert_eq!((method.config.layers, method.trials), (Some(2), Some(10)));
/// assert_eq!(Method::parse("ppe", &Config::paper())?.name, Method::new("ppe", Config::paper()).name);
/// # Ok::<(), ppe::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Method {
    /// Its name in the table.
    pub name: String,
    /// Its seed, task and metric must be the comparison's.
    pub config: Config,
    /// The budget of its [search](crate::study::Search). If absent, it is not tuned.
    pub trials: Option<usize>,
    /// What that search varies, if not the method's usual space.
    pub space: Option<Space>,
}

impl Method {
    /// PPE, each control of its encoder and its body, and its two rivals.
    pub const ALL: [&str; 10] =
        ["ppe", "mlp", "raw", "deepsets", "query", "mean", "sum", "mean-sum", "xpert", "persformer"];

    /// `config`, untuned.
    pub fn new(name: impl Into<String>, config: Config) -> Self {
        Self { name: name.into(), config, trials: None, space: None }
    }

    /// What `+` joins in a method's `name`. The sign in a number such as `1e+3` joins nothing.
    #[doc(hidden)]
    pub fn parts(name: &str) -> Vec<&str> {
        let (mut parts, mut start) = (Vec::new(), 0);
        for (place, _) in name.match_indices('+') {
            let value = name[start..place].split_once('=').map(|(_, value)| value.trim_start());
            let is_sign = value.is_some_and(|value| format!("{value}+1").parse::<f64>().is_ok());
            if !is_sign {
                parts.push(&name[start..place]);
                start = place + 1;
            }
        }
        parts.push(&name[start..]);
        parts
    }

    /// Changes `base` as `text` says: by one of [`Self::ALL`], by `key=value` or by the settings in
    /// a `FILE.toml`, or by several of those joined with `+`. An ending of `:N` sets the trials.
    pub fn parse(text: &str, base: &Config) -> Result<Self> {
        let budget =
            text.rsplit_once(':').and_then(|(name, trials)| Some((name, Some(trials.parse().ok()?))));
        let (name, trials) = budget.unwrap_or((text, None));
        let config = check_words(name, base).and_then(|()| {
            Self::parts(name).into_iter().try_fold(base.clone(), |config, part| changed(&config, part))
        });
        Ok(Self {
            trials,
            ..Self::new(name, config.map_err(|error| error.at(format_args!("method {name:?}")))?)
        })
    }
}

fn setting(key: &str, word: &str) -> Table {
    Table::from_iter([(key.to_owned(), Value::from(word))])
}

/// Refuses two words for one setting, of which the last would win under the name of both.
fn check_words(name: &str, base: &Config) -> Result<()> {
    for key in NAMING_KEYS {
        let mut words =
            Method::parts(name).into_iter().filter(|word| with_values(base, &setting(key, word)).is_ok());
        if let (Some(first), Some(second)) = (words.next(), words.next()) {
            return Err(Error::input(format!("{first} and {second} both name the {key}"))
                .help("part two methods with a comma; the mean beside the sum is mean-sum"));
        }
    }
    Ok(())
}

fn changed(config: &Config, part: &str) -> Result<Config> {
    let values = match part.split_once('=') {
        _ if part.ends_with(".toml") => read_toml::<Written>(Path::new(part), SYNTAX)?.0,
        // A word needs no quotes.
        Some((key, value)) => parse_toml(part).unwrap_or_else(|_| setting(key, value)),
        None if part == "ppe" && config.method.is_none() => Table::new(),
        None => {
            let named = NAMING_KEYS.iter().find_map(|key| with_values(config, &setting(key, part)).ok());
            let known = Method::ALL.join(", ");
            let help = format!("{SYNTAX}; the baselines are in Python's `ppe.compare`");
            return named.ok_or_else(|| Error::input(format!("{part:?} is not one of {known}")).help(help));
        }
    };
    if values.get("seed").is_some_and(|seed| seed.as_integer() != i64::try_from(config.seed).ok()) {
        return Err(Error::input("its seed differs from the comparison's")
            .help(message!("set the seed with {}", flag("seed"))));
    }
    with_values(config, &values).map_err(|error| error.help(SYNTAX))
}

/// The keys that a file sets.
struct Written(Table);

impl std::str::FromStr for Written {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse_toml(text).map(Self)
    }
}
