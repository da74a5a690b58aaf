//! What a user chooses: a recipe, and any settings that replace its own.

mod by_size;
mod declare;
mod doubts;
mod settings;
mod table;
mod toml_file;

use std::io::Write;
use std::path::Path;
use std::str::FromStr;

pub(crate) use declare::SearchLimit;
use serde::{Deserialize, Serialize};
#[cfg(feature = "cli")]
pub(crate) use table::SettingFlags;
pub use table::{Config, Settings};
pub(crate) use table::{GroupSettings, KEYS};
pub(crate) use toml_file::{parse_toml, read_toml};

use crate::model::Architecture;
use crate::model::rivals::{Method, Xpert};
use crate::names::by_name;
use crate::{Diagrams, Error, Result, flag, message, output};

/// A complete choice of settings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Recipe {
    /// A ridge head and three small networks, blended and calibrated. It does not depend on the data's units,
    /// and fits its schedule to the data's size.
    #[default]
    Default,
    /// The paper's: raw coordinates, no essential points, 50 epochs of warm-up in at most 300.
    Paper,
}

by_name!(Recipe);

/// Which epoch is kept when several have the best validation score.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Ties {
    /// The first.
    First,
    /// The one with the least validation loss. Ties are the rule when there are few diagrams.
    Loss,
}

impl Config {
    /// The paper's recipe, unchanged.
    pub fn paper() -> Self {
        Self { recipe: Recipe::Paper, ..Self::default() }
    }

    /// Reads a TOML file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        read_toml(path.as_ref(), "give a TOML file with lines such as `epochs = 50`")
    }

    /// Writes a TOML file that [`Self::load`] reads back.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let text = self.to_toml()?;
        output::write(path.as_ref(), |out| out.write_all(text.as_bytes()))
    }

    /// The text of such a file.
    pub fn to_toml(&self) -> Result<String> {
        toml::to_string(self)
            .map_err(|cause| Error::input(format!("the settings cannot be written as TOML: {cause}")))
    }

    /// Every setting, checked. Of `data`, only its size, its number of channels and the kind of its
    /// answers matter.
    pub fn settings(&self, data: &Diagrams) -> Result<Settings> {
        self.check_keys()?;
        let paper = self.recipe == Recipe::Paper;
        let of_recipe = if paper { Architecture::default() } else { Architecture::new(32, 4, 1) };
        let usual = self.method.and_then(Architecture::of_rival).unwrap_or(of_recipe);
        let xpert = if self.orbit == Some(true) { Xpert::for_orbits() } else { Xpert::default() };
        // A comparison's number of members must not turn the head into a network.
        let own = Self { members: if self.is_head_alone() { Some(0) } else { self.members }, ..self.clone() };
        let settings = table::complete(&own, data, paper, usual, xpert)?;
        settings.check().map(|()| settings)
    }

    /// Whether it asks for a ridge head and no network.
    pub(crate) fn is_head_alone(&self) -> bool {
        self.method == Some(Method::Ridge) || self.members == Some(0)
    }

    /// Refuses keys that its method would not read.
    fn check_keys(&self) -> Result<()> {
        let (method, given) = (self.method.unwrap_or_default(), serde_json::json!(self));
        let mut foreign = KEYS.iter().filter(|key| !key.methods.is_empty() && !key.methods.contains(&method));
        if let Some(key) = foreign.find(|key| !given[key.name].is_null()) {
            let owners: Vec<_> = key.methods.iter().map(Method::to_string).collect();
            return Err(Error::input(format!("the method {method} has no setting `{}`", key.name))
                .help(message!("leave it out, or set {} to {}", flag("method"), owners.join(" or "))));
        }
        if self.feed_forward.is_some() && self.feed_forward_ratio.is_some() {
            return Err(
                Error::input("both `feed_forward` and `feed_forward_ratio` are set").help("leave one out")
            );
        }
        if self.orbit == Some(true) && self.head_dropout.is_some() {
            return Err(Error::input("xPerT's orbit variant has a linear head, so no `head_dropout`")
                .help("leave it out, or leave out `orbit`"));
        }
        Ok(())
    }
}

impl FromStr for Config {
    type Err = Error;

    /// Parses the text of a TOML file.
    fn from_str(text: &str) -> Result<Self> {
        let help = "write one setting to a line, such as `epochs = 50` or `recipe = \"paper\"`";
        parse_toml(text).map_err(|error| error.help(help))
    }
}
