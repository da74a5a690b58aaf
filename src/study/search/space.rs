//! The settings that a search varies, and random draws from them.

use std::collections::BTreeMap;
use std::path::Path;
use std::str::FromStr;

use rand::Rng;
use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use crate::config::Recipe;
use crate::config::{SearchLimit, Settings, parse_toml, read_toml};
use crate::model::rivals::Method;
use crate::seed::Seed;
use crate::{Config, Diagrams, Error, Result};

/// The paper's, for every method.
const TRAINING: &str = "
rate = { low = 1e-5, high = 3e-3, log = true }
decay = { low = 1e-6, high = 1e-2, log = true }
dropout = { low = 0, high = 0.5 }";
/// Around the default recipe, at about its cost.
const AROUND_DEFAULT: &str = "
rate = { low = 1e-3, high = 1e-2, log = true }
decay = { low = 1e-3, high = 0.3, log = true }
dropout = { low = 0, high = 0.6 }
width = [32, 64]
frequency_scale = { low = 0.7, high = 9, log = true }";
const PPE_SHAPE: &str = "
width = [64, 128, 192, 256]
heads = [2, 4, 8]
layers = [2, 3, 4, 5]
frequencies = [64, 128, 256, 384]
frequency_scale = { low = 1, high = 30, log = true }
channel_embedding = [true, false]";
const RIVAL_SHAPE: &str = "
width = [64, 96, 128, 192, 256]
heads = [2, 4, 8]
layers = [2, 3, 4, 5, 6]
head_dropout = { low = 0, high = 0.5 }";
const XPERT_SHAPE: &str = "
grid = [40, 50]
patch = [2, 4, 5, 8, 10]
feed_forward_ratio = [2, 3, 4]";
const PERSFORMER_SHAPE: &str = "
feed_forward = [128, 256, 384, 512, 768, 1024]
pooling = ['attention', 'attention_sum']";
const SYNTAX: &str = "write `width = [64, 128]` or `rate = { low = 1e-5, high = 3e-3, log = true }`";
const MAX_CHOICES: usize = 1000;
/// After this many draws in a row that are invalid or not new, the space is taken to be used up.
const PATIENCE: usize = 1000;

/// For some keys of a [`Config`], the values to draw from: a list, or a range.
///
/// ```
/// let space: ppe::study::Space = "width = [64, 128]\nrate = { low = 1e-4, high = 1e-2, log = true }".parse()?;
/// assert_eq!(space.keys().collect::<Vec<_>>(), ["rate", "width"]);
/// # Ok::<(), ppe::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Space(BTreeMap<String, Distribution>);

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
enum Distribution {
    Choices(Vec<Value>),
    Range(Range),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Range {
    low: f64,
    high: f64,
    #[serde(default)]
    log: bool,
    /// Follows from the setting, not from how the bounds are written.
    #[serde(skip)]
    whole: bool,
}

/// One configuration to try.
pub(super) struct TrialConfig {
    pub values: Table,
    pub config: Config,
    pub settings: Settings,
}

impl TrialConfig {
    pub fn new(base: &Config, values: Table, data: &Diagrams) -> Result<Self> {
        let config = with_values(base, &values)?;
        Ok(Self { settings: config.settings(data)?, config, values })
    }
}

impl Space {
    /// The paper's whole space for PPE.
    pub fn paper() -> Self {
        Self::paper_for(&Config::default())
    }

    /// The paper's space for the method of `config`.
    pub fn paper_for(config: &Config) -> Self {
        let text = match config.method.unwrap_or_default() {
            Method::Ppe | Method::Ridge => [TRAINING, PPE_SHAPE].concat(),
            Method::Xpert => [TRAINING, RIVAL_SHAPE, XPERT_SHAPE].concat(),
            Method::Persformer => [TRAINING, RIVAL_SHAPE, PERSFORMER_SHAPE].concat(),
        };
        let whole: Self = text.parse().expect("the paper's spaces are well formed");
        whole.without(|key| match key {
            "feed_forward_ratio" => config.feed_forward.is_some(),
            "head_dropout" => config.orbit == Some(true),
            _ => false,
        })
    }

    /// Whether `config` is searched around the default recipe, whose runs are short.
    pub(super) fn is_short_for(config: &Config) -> bool {
        config.recipe == Recipe::Default && config.method.unwrap_or_default() == Method::Ppe
    }

    pub(super) fn usual_for(config: &Config) -> Self {
        match Self::is_short_for(config) {
            true => AROUND_DEFAULT.parse().expect("the default space is well formed"),
            false => Self::paper_for(config),
        }
    }

    /// Reads a TOML file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        read_toml(path.as_ref(), SYNTAX)
    }

    /// The settings that it varies, in alphabetical order.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// The part that `config` leaves open, and the keys that it sets.
    pub(super) fn left_open_by(&self, config: &Config) -> Result<(Self, Vec<String>)> {
        let given = table_of(config)?;
        let (set, open): (BTreeMap<_, _>, _) =
            self.0.clone().into_iter().partition(|(key, _)| given.contains_key(key));
        Ok((Self(open), set.into_keys().collect()))
    }

    pub(super) fn without(mut self, is_unwanted: impl Fn(&str) -> bool) -> Self {
        self.0.retain(|key, _| !is_unwanted(key));
        self
    }

    /// Adds distinct, valid draws to `found` until it has `count`, or the space has no more.
    pub(super) fn draw(
        &self,
        base: &Config,
        data: &Diagrams,
        count: usize,
        found: &mut Vec<TrialConfig>,
    ) -> Result<()> {
        let (mut misses, mut fault) = (0, None);
        for attempt in 0.. {
            if found.len() == count || misses == PATIENCE {
                break;
            }
            misses += 1;
            match TrialConfig::new(base, self.values(base, attempt), data) {
                Ok(new) if found.iter().all(|known| known.settings != new.settings) => {
                    found.push(new);
                    misses = 0;
                }
                Ok(_) => {}
                Err(error) => fault = fault.or(Some(error)),
            }
        }
        fault.filter(|_| found.is_empty()).map_or(Ok(()), |error| Err(error.at("the search space")))
    }

    /// Refuses a value that is valid in no company, which redrawing would pass over in silence.
    pub(super) fn check(&self, base: &Config, data: &Diagrams) -> Result<()> {
        for (key, distribution) in &self.0 {
            for value in distribution.extremes() {
                let attempt = |attempt| {
                    let mut values = self.values(base, attempt);
                    values.insert(key.clone(), value.clone());
                    TrialConfig::new(base, values, data).map(drop)
                };
                if !(1..PATIENCE).any(|number| attempt(number).is_ok()) {
                    attempt(0).map_err(|error| error.at("the search space"))?;
                }
            }
        }
        Ok(())
    }

    /// Each key has its own stream, so that adding one changes the draws of no other.
    fn values(&self, base: &Config, attempt: usize) -> Table {
        let seed = Seed(base.seed).named("search").numbered(attempt);
        self.0.iter().map(|(key, distribution)| (key.clone(), distribution.draw(seed.named(key)))).collect()
    }
}

impl Distribution {
    fn new(key: &str, written: Value) -> Result<Self> {
        let refusal = |fault: &str| Error::input(fault).help(SYNTAX);
        if ["recipe", "seed"].contains(&key) || SearchLimit::Fixed.applies_to(key) {
            return Err(Error::input("it must be the same in all trials")
                .help("set it outside the space, for the whole search"));
        }
        let accepts =
            |value: Value| with_values(&Config::default(), &Table::from_iter([(key.to_owned(), value)]));
        let distribution = match written {
            Value::Array(choices) if !(1..=MAX_CHOICES).contains(&choices.len()) => {
                return Err(refusal(&format!("it lists {} values, not 1 to {MAX_CHOICES}", choices.len())));
            }
            Value::Array(choices) => Self::Choices(choices),
            Value::Table(range) => {
                let range: Range = range.try_into().map_err(|cause| refusal(cause.message()))?;
                let (Range { low, high, log, .. }, whole) = (range, accepts(Value::Float(0.5)).is_err());
                if !(low <= high && (high - low).is_finite()) || (log && low <= 0.0) {
                    let scale = if log { " on a log scale" } else { "" };
                    return Err(refusal(&format!("{low} to {high} is not a range{scale}")));
                }
                Self::Range(Range { whole: whole && low.fract() == 0.0 && high.fract() == 0.0, ..range })
            }
            only => Self::Choices(vec![only]),
        };
        distribution.extremes().into_iter().try_for_each(|value| accepts(value).map(drop))?;
        Ok(distribution)
    }

    fn extremes(&self) -> Vec<Value> {
        match self {
            Self::Choices(choices) => choices.clone(),
            Self::Range(range) => vec![range.value(range.low), range.value(range.high)],
        }
    }

    fn draw(&self, seed: Seed) -> Value {
        let mut random = seed.generator();
        match self {
            Self::Choices(choices) => choices[random.random_range(0..choices.len())].clone(),
            Self::Range(range) => range.at(random.random()),
        }
    }
}

impl Range {
    /// The value that lies `share` of the way along.
    fn at(&self, share: f64) -> Value {
        let (low, end) = (self.low, self.high + f64::from(self.whole));
        let number = if self.log { low * (end / low).powf(share) } else { low + share * (end - low) };
        // Four digits are easy to read, and hide the last bits, in which systems' `powf` differ.
        let short =
            if self.whole { number.floor() } else { format!("{number:.3e}").parse().unwrap_or(number) };
        self.value(short.clamp(self.low, self.high))
    }

    fn value(&self, number: f64) -> Value {
        if self.whole { Value::Integer(number as i64) } else { Value::Float(number) }
    }
}

impl FromStr for Space {
    type Err = Error;

    /// Parses the text of a TOML file.
    fn from_str(text: &str) -> Result<Self> {
        let written: Table = parse_toml(text).map_err(|error| error.help(SYNTAX))?;
        if written.is_empty() {
            return Err(Error::input("the search space has no settings").help(SYNTAX));
        }
        let distribution = |(key, value): (String, Value)| match Distribution::new(&key, value) {
            Ok(distribution) => Ok((key, distribution)),
            Err(error) => Err(error.at(format_args!("`{}`", key.escape_debug()))),
        };
        written.into_iter().map(distribution).collect::<Result<_>>().map(Self)
    }
}

/// Without the seed, which may not fit a table's integers.
fn table_of(config: &Config) -> Result<Table> {
    Table::try_from(Config { seed: 0, ..config.clone() }).map_err(|cause| Error::input(cause.to_string()))
}

pub(in crate::study) fn with_values(base: &Config, values: &Table) -> Result<Config> {
    let mut table = table_of(base)?;
    table.extend(values.clone());
    let config: Config = table.try_into().map_err(|cause| Error::input(cause.message()).help(SYNTAX))?;
    Ok(Config { seed: base.seed, ..config })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn draws(space: &Space, key: &str) -> Vec<f64> {
        let number =
            |value: &Value| value.as_float().or(value.as_integer().map(|whole| whole as f64)).unwrap();
        (0..2000).map(|attempt| number(&space.values(&Config::default(), attempt)[key])).collect()
    }

    fn share_below(values: &[f64], bound: f64) -> f64 {
        values.iter().filter(|&&value| value < bound).count() as f64 / values.len() as f64
    }

    #[test]
    fn the_papers_space_is_drawn_evenly_on_each_scale() {
        let middles = [
            ("rate", 1e-5, 1.732e-4, 3e-3),
            ("decay", 1e-6, 1e-4, 1e-2),
            ("dropout", 0.0, 0.25, 0.5),
            ("frequency_scale", 1.0, 5.477, 30.0),
            ("width", 64.0, 160.0, 256.0),
            ("layers", 2.0, 3.5, 5.0),
            ("frequencies", 64.0, 200.0, 384.0),
        ];
        for (key, low, middle, high) in middles {
            let values = draws(&Space::paper(), key);
            assert!(values.iter().all(|value| (low..=high).contains(value)), "{key}");
            assert!((share_below(&values, middle) - 0.5).abs() < 0.04, "{key}");
        }
    }

    #[test]
    fn a_range_of_whole_numbers_gives_its_ends_a_full_share() {
        let values = draws(&"layers = { low = 2, high = 5 }".parse().unwrap(), "layers");
        for (bound, share) in [(2.0, 0.0), (3.0, 0.25), (5.0, 0.75), (6.0, 1.0)] {
            assert!((share_below(&values, bound) - share).abs() < 0.04, "{bound}");
        }
    }
}
