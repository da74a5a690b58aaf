//! Each rival's defaults and search space, and which method has which settings.

use crate::config::Settings;
use crate::model::rivals::Method::{self, Persformer, Ppe, Xpert};
use crate::model::rivals::{Rate, Rival};
use crate::model::{Architecture, Encoder};
use crate::{Config, Diagrams, Error, Result, flag, message};

/// The keys that only some methods have.
const OWNED_KEYS: [(&[Method], &[&str]); 4] = [
    (
        &[Ppe],
        &[
            "encoder",
            "body",
            "frequencies",
            "frequency_scale",
            "frequency_octaves",
            "frequency_rate",
            "channel_embedding",
            "summary",
            "member_ratio",
        ],
    ),
    (&[Xpert], &["grid", "patch", "feed_forward_ratio", "orbit", "attention_dropout", "drop_path"]),
    (&[Persformer], &["pooling", "second_skip"]),
    (&[Xpert, Persformer], &["head_dropout"]),
];

const SHARED_SPACE: &str = "width = [64, 96, 128, 192, 256]\nheads = [2, 4, 8]\nlayers = [2, 3, 4, 5, 6]";
const HEAD_SPACE: &str = "head_dropout = { low = 0, high = 0.5 }";
const GRID_SPACE: &str = "grid = [40, 50]\npatch = [2, 4, 5, 8, 10]";
const RATIO_SPACE: &str = "feed_forward_ratio = [2, 3, 4]";
const PERSFORMER_SPACE: &str =
    "feed_forward = [128, 256, 384, 512, 768, 1024]\npooling = ['attention', 'attention_sum']";

/// The paper's space for the shape of the rival that `config` names, as TOML.
pub(crate) fn search_space(config: &Config) -> Option<String> {
    let own = match config.method.unwrap_or_default() {
        Ppe => return None,
        Xpert => vec![
            Some(GRID_SPACE),
            config.feed_forward.is_none().then_some(RATIO_SPACE),
            (config.orbit != Some(true)).then_some(HEAD_SPACE),
        ],
        Persformer => vec![Some(PERSFORMER_SPACE), Some(HEAD_SPACE)],
    };
    Some(own.into_iter().flatten().chain([SHARED_SPACE]).collect::<Vec<_>>().join("\n"))
}

impl Method {
    /// Its default shape, unless it is PPE, whose shape depends on the recipe.
    ///
    /// ```
    /// assert_eq!(ppe::rivals::Method::Xpert.rival_architecture().unwrap().width, 192);
    /// ```
    pub fn rival_architecture(self) -> Option<Architecture> {
        let (sizes, feed_forward, rival) = match self {
            Ppe => return None,
            Xpert => (Architecture::new(192, 8, 5), None, Rival::Xpert(Default::default())),
            Persformer => (Architecture::new(32, 4, 2), Some(32), Rival::Persformer(Default::default())),
        };
        Some(Architecture { feed_forward, encoder: Encoder::Raw, rival: Some(rival), ..sizes })
    }
}

/// Refuses keys of another method than that of `config`, and gives its settings if that is a rival.
pub(crate) fn settings(config: &Config, data: &Diagrams) -> Result<Option<Settings>> {
    check_keys(config)?;
    let Some(usual) = config.method.and_then(Method::rival_architecture) else { return Ok(None) };
    let (rival, dropout, rate) = match usual.method() {
        Xpert if config.orbit == Some(true) => {
            (xpert(config, crate::model::rivals::Xpert::for_orbits()), 0.0, 1e-4)
        }
        Xpert => (xpert(config, crate::model::rivals::Xpert::default()), 0.5, 1e-3),
        _ => (persformer(config), 0.1, 1e-3),
    };
    let completed = Config {
        width: config.width.or(Some(usual.width)),
        heads: config.heads.or(Some(usual.heads)),
        layers: config.layers.or(Some(usual.layers)),
        feed_forward: config.feed_forward.or(usual.feed_forward),
        encoder: Some(usual.encoder),
        dropout: config.dropout.or(Some(dropout)),
        rate: config.rate.or(Some(rate)),
        members: config.members.or(Some(1)),
        member_ratio: Some(1.0),
        ..config.clone()
    };
    let mut settings = completed.recipe_settings(data)?;
    settings.architecture.rival = Some(rival);
    settings.check().map(|()| Some(settings))
}

fn xpert(config: &Config, usual: crate::model::rivals::Xpert) -> Rival {
    Rival::Xpert(crate::model::rivals::Xpert {
        grid: config.grid.unwrap_or(usual.grid),
        patch: config.patch.unwrap_or(usual.patch),
        feed_forward_ratio: config.feed_forward_ratio.unwrap_or(usual.feed_forward_ratio),
        attention_dropout: config.attention_dropout.map_or(usual.attention_dropout, Rate),
        drop_path: config.drop_path.map_or(usual.drop_path, Rate),
        head_dropout: config.head_dropout.map_or(usual.head_dropout, Rate),
        ..usual
    })
}

fn persformer(config: &Config) -> Rival {
    let usual = crate::model::rivals::Persformer::default();
    Rival::Persformer(crate::model::rivals::Persformer {
        pooling: config.pooling.unwrap_or(usual.pooling),
        second_skip: config.second_skip.unwrap_or(usual.second_skip),
        head_dropout: config.head_dropout.map_or(usual.head_dropout, Rate),
    })
}

fn check_keys(config: &Config) -> Result<()> {
    let (method, given) = (config.method.unwrap_or_default(), serde_json::json!(config));
    for (owners, keys) in OWNED_KEYS.into_iter().filter(|(owners, _)| !owners.contains(&method)) {
        if let Some(key) = keys.iter().find(|&&key| !given[key].is_null()) {
            let owners: Vec<_> = owners.iter().map(Method::to_string).collect();
            return Err(Error::input(format!("the method {method} has no setting `{key}`")).help(message!(
                "leave it out, or set {} to {}",
                flag("method"),
                owners.join(" or ")
            )));
        }
    }
    if config.feed_forward.is_some() && config.feed_forward_ratio.is_some() {
        return Err(
            Error::input("both `feed_forward` and `feed_forward_ratio` are set").help("leave one out")
        );
    }
    if config.orbit == Some(true) && config.head_dropout.is_some() {
        return Err(Error::input("xPerT's orbit variant has a linear head, so no `head_dropout`")
            .help("leave it out, or leave out `orbit`"));
    }
    Ok(())
}
