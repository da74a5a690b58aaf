//! Every setting, declared once.
//!
//! An entry is `name: Type = value`, where the value applies unless the user gives one, and may use
//! the entries above it. After it come, in this order and each if need be:
//!
//! - `range(LOW, HIGH)`: the values that [`Settings::check`] allows;
//! - `only(METHODS)`: the methods that have it;
//! - `search(LIMIT)`: why a search cannot choose it;
//! - `flag(VALUE_NAME, HELP)`: its option on the command line.
//!
//! Its section says who reads it. `network` makes up the [`Architecture`]. Runs that differ in a
//! `per_group` setting never share a tape. The code that builds a tape cannot see `per_run` settings.
//!
//! A new setting is false, null or left out of the JSON whenever its value means what was done
//! before it existed. Checkpoints are keyed on that JSON, so those of earlier releases still match.

use serde::{Deserialize, Serialize};

use super::declare::{Ranged, SearchLimit, SettingKey, given, settings};
use super::{Recipe, Ties, by_size};
use crate::diagram::{Coordinates, EssentialPoints};
use crate::model::rivals::{Method, Persformer, PersformerPooling, Rival, Xpert};
use crate::model::{Architecture, Body, Encoder, check_range};
use crate::task::{ClassWeights, Metric, Task};
use crate::{Diagrams, Result};

/// A summary's weights grow with the channels. Past this many they would be most of the work.
const MAX_SUMMARISED_CHANNELS: usize = 128;

settings! {
    // `usual` is the shape that the method or the recipe brings, and `xpert` that of xPerT's variant.
    given (config: &Config, data: &Diagrams, paper: bool, usual: Architecture, xpert: Xpert);

    network {
        /// The network. A rival brings its own sizes, rate and dropout, and one member.
        method: Method = Method::Ppe, search(Fixed),
            flag("METHOD", "ppe; ridge for its ridge head alone, in seconds; or the networks xpert or persformer, which have their own default sizes and rate [default: ppe]");
        /// See [`Architecture::encoder`].
        encoder: Encoder = usual.encoder, only(Ppe),
            flag("ENCODER", "What turns a point into a token: fourier, mlp or raw [default: fourier]");
        /// See [`Architecture::body`].
        body: Body = usual.body, only(Ppe),
            flag("BODY", "What turns the tokens into one vector: transformer, deepsets, query, mean, sum or mean-sum. The last three are the fastest [default: transformer]");
        /// See [`Architecture::width`].
        width: usize = usual.width,
            flag("N", "The model's width: a multiple of 32 up to 512 [default: 32; the paper's: 128]");
        /// See [`Architecture::layers`].
        layers: usize = usual.layers, flag("N", "Transformer layers [default: 1; the paper's: 3]");
        /// See [`Architecture::heads`].
        heads: usize = usual.heads, flag("N", "Attention heads; they divide the width [default: 4; the paper's: 4]");
        /// See [`Architecture::feed_forward`].
        feed_forward: Option<usize> = usual.feed_forward;
        /// See [`Architecture::frequencies`].
        frequencies: usize = if paper { 128 } else { 32 }, only(Ppe);
        /// See [`Architecture::channel_embedding`].
        channel_embedding: bool = true, only(Ppe),
            flag("on|off", "Whether each channel has a learned vector [default: on]", clap::builder::BoolishValueParser::new());
        /// See [`Architecture::summary`].
        summary: usize = match (encoder, body) {
            (Encoder::Fourier, Body::Transformer) if !paper && data.channel_span() <= MAX_SUMMARISED_CHANNELS => 32,
            _ => 0,
        }, only(Ppe);
        /// See [`Architecture::attended_points`].
        attended_points: usize = if method == Method::Ppe && summary > 0 { 16 } else { 0 }, only(Ppe),
            flag("N", "Attention reads each channel's N longest-lived points, or all if N is 0. The summary and the ridge head read all [default: 16; the paper's: 0]");
        /// xPerT: the cells along each side of the grid.
        grid: usize = xpert.grid, only(Xpert);
        /// xPerT: the cells along each side of a patch. It divides the grid.
        patch: usize = xpert.patch, only(Xpert);
        /// xPerT: the feed-forward width over the width.
        feed_forward_ratio: usize = xpert.feed_forward_ratio, only(Xpert);
        /// xPerT: whether it is the variant for point clouds.
        orbit: bool = xpert.orbit, only(Xpert);
        /// xPerT: the share of attention's probabilities that is dropped.
        attention_dropout: f64 = xpert.attention_dropout, only(Xpert);
        /// xPerT: the chance that a diagram skips a branch of the last layer.
        drop_path: f64 = xpert.drop_path, only(Xpert);
        /// xPerT and Persformer: the share of the head's hidden values that is dropped.
        head_dropout: f64 = if method == Method::Xpert { xpert.head_dropout } else { Persformer::default().head_dropout },
            only(Xpert, Persformer);
        /// Persformer: what the head reads.
        pooling: PersformerPooling = Persformer::default().pooling, only(Persformer);
        /// Persformer: whether each layer's input is added to its result once more.
        second_skip: bool = Persformer::default().second_skip, only(Persformer);
    }

    architecture = Architecture {
        encoder, body, width, heads, layers, feed_forward, frequencies, channel_embedding, summary, attended_points,
        channels_apart: !paper && channel_embedding && body.is_pooled(),
        rival: match method {
            Method::Ppe | Method::Ridge => None,
            Method::Xpert => Some(Rival::Xpert(Xpert {
                grid, patch, feed_forward_ratio, orbit, attention_dropout, drop_path, head_dropout,
            })),
            Method::Persformer => Some(Rival::Persformer(Persformer { pooling, second_skip, head_dropout })),
        },
    };

    per_group {
        /// What is predicted. Unless it is given, it follows from the metric, or else from [`Task::of`].
        task: Task = Task::settle(data, None, config.metric)?.0, search(Fixed),
            flag("TASK", "What to predict: classes, binary, multilabel or regression [default: by the data]");
        /// Whether the network reads the data's covariates, if it has any.
        covariates: bool = true;
        /// What becomes of points that never die.
        essential_points: EssentialPoints = if paper { EssentialPoints::Drop } else { EssentialPoints::Keep }, search(Fixed);
        /// The most finite points that a diagram keeps in each channel: the longest-lived. All if absent.
        max_points: Option<usize> = None, range(1.0, 1e9),
            flag("N", "Keep each channel's N longest-lived points, here and at prediction [default: all]");
        /// The frequencies are learned at this many times the rate, and the decay divided by it. With
        /// 0 they stay as drawn.
        frequency_rate: f64 = 0.0, range(0.0, 1e6), only(Ppe),
            flag("C", "Learn the Fourier frequencies, at C times the rate and 1/C times the weight decay [default: 0, which keeps them as drawn]");
    }

    per_run {
        /// The score that chooses the epoch.
        metric: Metric = Task::settle(data, Some(task), None)?.1, search(Fixed),
            flag("METRIC", "The score that chooses the epoch: accuracy, balanced_accuracy, f1, roc_auc, average_precision, rmse, mae or r2 [default: by the task]");
        /// How much each class counts in the loss.
        class_weights: ClassWeights = ClassWeights::None,
            flag("WEIGHTS", "none, or balanced to make all classes count alike in the loss [default: none]");
        /// The coordinate map.
        coordinates: Coordinates = if paper { Coordinates::Raw } else { Coordinates::Power };
        /// The standard deviation of the Fourier frequencies, in turns per unit of the mapped coordinates.
        frequency_scale: f64 = if paper { 10.0 } else { 2.2 }, range(1e-30, 1e30), only(Ppe);
        /// The frequencies' own standard deviations are spread evenly over this many octaves around that.
        frequency_octaves: f64 = if paper { 0.0 } else { 4.0 }, range(0.0, 20.0), only(Ppe);
        /// The share of values that each dropout site zeroes.
        dropout: f64 = match method {
            Method::Xpert => if orbit { 0.0 } else { 0.5 },
            // Heavy dropout shifts the size of the outputs, which classes forgive and values do not.
            Method::Ppe if !paper && task != Task::Regression => 0.2,
            _ => 0.1,
        }, range(0.0, 0.99);
        /// The highest learning rate.
        rate: f64 = match method {
            Method::Ppe => if paper { 5e-4 } else if width > 32 { 2e-3 } else { 4e-3 },
            _ => if orbit { 1e-4 } else { 1e-3 },
        }, range(0.0, 1e30), flag("RATE", "The highest learning rate. Over a width of 32 the default is halved [default: 0.004; the paper's: 0.0005]");
        /// AdamW's weight decay.
        decay: f64 = if paper { 1e-4 } else { 1e-2 }, range(0.0, 1e30);
        /// The largest norm of the gradient.
        clip: f64 = 1.0, range(1e-30, f64::INFINITY);
        /// The label smoothing. It pulls towards a half, which would drown a rare one of several labels.
        smoothing: f64 = if paper || task == Task::Multilabel { 0.0 } else { 0.1 }, range(0.0, 1.0);
        /// The diagrams in a step. An epoch's last step may have fewer.
        batch: usize = by_size::batch(data, max_points.or((attended_points > 0).then_some(attended_points)), paper), range(1.0, 1e9),
            flag("N", "Diagrams in each step [default: 16 to 128, by the recipe and the data's size]");
        /// The most epochs; the learning rate reaches zero at their end.
        epochs: usize = if paper { 300 } else { by_size::epochs(data, batch) }, range(1.0, 1e6),
            flag("N", "The most epochs [default: by the recipe and the data's size]");
        /// The epochs over which the learning rate rises. A shortened schedule keeps the paper's share.
        warmup: f64 = if paper { (epochs as f64 / 6.0).min(50.0) } else { epochs as f64 / 10.0 };
        /// A run stops after this many epochs without a better one. Warm-up epochs do not count.
        patience: usize = if paper { 20 } else { (epochs / 3).max(10) }, range(1.0, 1e9);
        /// Which of several best epochs is kept.
        ties: Ties = if paper { Ties::First } else { Ties::Loss };
        /// The share of the diagrams that choose the epoch and are not trained on. With 0, the last
        /// epoch is kept.
        validation: f64 = if paper { 0.1 } else { 0.0 }, range(0.0, 0.5), search(Fixed),
            flag("SHARE", "The share of the training diagrams that is held out to choose the epoch and give a validation score [default: 0; the paper's: 0.1]");
        /// The runs, each with its own seed, that make up one model.
        members: usize = match method {
            Method::Ridge => 0,
            Method::Ppe if !paper => 3,
            _ => 1,
        }, range(0.0, 1000.0), search(Fixed), flag("N", "The networks in one model [default: 3; the paper's: 1]");
        /// Whether each member leaves out a share of the training rows, whose predictions calibrate the
        /// model and give it a validation score. Otherwise the members are simply averaged.
        #[serde(default)]
        calibrate: bool = !paper || members == 0 || config.ridge == Some(true), search(Fixed),
            flag("on|off", "Whether held-out predictions calibrate the model and give a validation score [default: on; the paper's: off]", clap::builder::BoolishValueParser::new());
        /// Whether the model has a ridge head, which is blended with its members.
        #[serde(default)]
        ridge: bool = members == 0
            || (!paper && calibrate && (method, encoder, body) == (Method::Ppe, Encoder::Fourier, Body::Transformer)),
            search(Fixed),
            flag("on|off", "Whether a ridge head is blended with the network; off gives the smallest and quickest model [default: on; off with another method, encoder or body, and in the paper's]", clap::builder::BoolishValueParser::new());
        /// The ratio between the frequency scales of neighbouring members: see [`Settings::of_member`].
        member_ratio: f64 = if paper || method != Method::Ppe { 1.0 } else { 2.0 },
            range(1.0, 10.0), only(Ppe), search(LaterMembers);
        /// The dropout of every second member, in place of `dropout`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        member_dropout: Option<f64> = None, range(0.0, 0.99), search(LaterMembers);
    }
}

impl SearchLimit {
    pub fn applies_to(self, name: &str) -> bool {
        KEYS.iter().any(|key| key.name == name && key.search == Some(self))
    }
}

#[cfg(test)]
mod tests {
    use super::KEYS;

    /// scikit-learn and editors read an estimator's parameters from its annotations, so those are written out.
    #[test]
    fn the_manual_and_pythons_estimators_have_every_setting() {
        let manual = concat!(include_str!("../../docs/training.md"), include_str!("../../docs/methods.md"));
        let python = include_str!("../../python/ppe/_parameters.py").replace("use_covariates", "covariates");
        for name in KEYS.iter().map(|key| key.name) {
            assert!(manual.contains(&format!("`{name}`")), "the manual lacks {name}");
            // Each estimator has its own task.
            assert!(name == "task" || python.contains(&format!("\n    {name}: ")), "Python lacks {name}");
        }
    }
}
