//! What to time, written as `WORK[:SHAPE[:BATCH[:RUNS]]]`.

use std::{fmt, str::FromStr};

use crate::model::{Architecture, Body, Encoder};
use crate::{Error, Result};

/// Bounds the diagrams of one step, over all its runs.
pub(super) const MAX_DIAGRAMS: usize = 1 << 20;
/// Width, heads and layers.
const SHAPES: [(&str, [usize; 3]); 3] =
    [("small", [64, 8, 2]), ("base", [128, 4, 3]), ("large", [256, 4, 5])];
/// The options of a shape that take a number.
const SIZES: [(&str, Size); 3] = [
    ("frequencies", |shape| &mut shape.frequencies),
    ("summary", |shape| &mut shape.summary),
    ("attended", |shape| &mut shape.attended_points),
];

type Size = fn(&mut Architecture) -> &mut usize;

/// A kind of work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// A whole training step: lay out and upload its plan, then forward, backward and optimiser.
    Train,
    /// The same for an encoding pass, on points that are on the device.
    Encode,
    /// `Model::encode`, from diagrams to vectors in host memory.
    Model,
    /// The gradient clip and AdamW.
    Optimiser,
    /// One op alone, as training runs it.
    Op(OpKind, Direction),
}

/// An op of the network.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpKind {
    /// From points to tokens.
    Embed,
    /// The norm and the product that give queries, keys and values.
    Linear,
    /// Attention within each set.
    Attention,
    /// The feed-forward block.
    FeedForward,
}

/// Which passes of an op are timed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// Forward, saving what the backward pass needs.
    Forward,
    /// Both, less the time of the forward pass: the tape fuses one into the other.
    Backward,
    /// Forward, then backward.
    Both,
}

impl Work {
    /// Every kind.
    pub fn all() -> impl Iterator<Item = Self> {
        let ops = [OpKind::Embed, OpKind::Linear, OpKind::Attention, OpKind::FeedForward]
            .into_iter()
            .flat_map(|part| {
                [Direction::Forward, Direction::Backward, Direction::Both].map(|way| Self::Op(part, way))
            });
        [Self::Train, Self::Encode, Self::Model, Self::Optimiser].into_iter().chain(ops)
    }
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Train => "train",
            Self::Encode => "encode",
            Self::Model => "model",
            Self::Optimiser => "optimiser",
            Self::Op(OpKind::Embed, _) => "embed",
            Self::Op(OpKind::Linear, _) => "linear",
            Self::Op(OpKind::Attention, _) => "attention",
            Self::Op(OpKind::FeedForward, _) => "feed-forward",
        })?;
        f.write_str(match self {
            Self::Op(_, Direction::Forward) => ".forward",
            Self::Op(_, Direction::Backward) => ".backward",
            _ => "",
        })
    }
}

/// One thing to time, such as `train:base:64:50`, `train:base+mlp+sum` or `attention.forward:128x8x1:16`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Case {
    /// What is done.
    pub work: Work,
    /// The network, or the one that the op belongs to.
    pub architecture: Architecture,
    /// Whether training learns the frequencies.
    pub learned_frequencies: bool,
    /// The diagrams of each run in one step.
    pub batch: usize,
    /// The runs of the group.
    pub runs: usize,
    /// The rate at every dropout site. Encoding has none.
    pub dropout: f32,
}

impl Case {
    /// One run of the base shape, with the paper's dropout.
    pub fn new(work: Work, batch: usize) -> Self {
        Self {
            work,
            architecture: Architecture::default(),
            learned_frequencies: false,
            batch,
            runs: 1,
            dropout: 0.1,
        }
    }

    /// Refuses what cannot be run.
    pub fn check(&self) -> Result<()> {
        let Self { work, batch, runs, dropout, .. } = *self;
        if !(0.0..1.0).contains(&dropout) {
            return Err(
                Error::input(format!("the dropout rate is {dropout}")).help("use at least 0 and below 1")
            );
        }
        if !(1..=MAX_DIAGRAMS).contains(&batch.saturating_mul(runs)) {
            return Err(Error::input(format!("a step has {runs} runs of {batch} diagrams"))
                .help(format!("use from 1 to {MAX_DIAGRAMS} diagrams in all")));
        }
        if work == Work::Model && runs > 1 {
            return Err(Error::input(format!("the model case has {runs} runs")).help("leave RUNS out"));
        }
        let Architecture { encoder, body, summary, attended_points, .. } = self.architecture;
        if self.learned_frequencies && encoder != Encoder::Fourier {
            return Err(Error::input(format!("the encoder {encoder} has no frequencies to learn"))
                .help("leave +learned out"));
        }
        let is_plain = (encoder, body, summary, attended_points) == Default::default();
        if matches!(work, Work::Op(..)) && (!is_plain || self.learned_frequencies) {
            return Err(Error::input(format!("{work} is an op of the plain Transformer"))
                .help("give the shape without options, or time train, encode or model"));
        }
        self.architecture.check()
    }
}

impl FromStr for Case {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut fields = text.splitn(4, ':');
        let name = fields.next().unwrap_or_default();
        let work = Work::all().find(|work| work.to_string() == name).ok_or_else(|| {
            let names: Vec<_> = Work::all().map(|work| work.to_string()).collect();
            Error::input(format!("{name:?} is not a kind of work")).help(format!("use {}", names.join(", ")))
        })?;
        let mut options = fields.next().unwrap_or("base").split('+');
        let (mut architecture, mut learned_frequencies) =
            (parse_shape(options.next().unwrap_or_default())?, false);
        for option in options {
            match (option.parse(), option.parse()) {
                _ if architecture.rival.is_some() => {
                    return Err(Error::input(format!("+{option} is an option of PPE")).help("leave it out"));
                }
                (Ok(encoder), _) => architecture.encoder = encoder,
                (_, Ok(body)) => architecture.body = body,
                _ if option == "learned" => learned_frequencies = true,
                _ => {
                    let (size, value) = parse_size(option).ok_or_else(|| {
                        Error::input(format!("{option:?} is not an option of a shape")).help(
                            "use an encoder, a body, learned, frequencies=N, summary=N or attended=N, \
                             such as base+mlp+mean-sum",
                        )
                    })?;
                    *size(&mut architecture) = value;
                }
            }
        }
        let mut count = |default: usize| {
            fields.next().map_or(Ok(default), |field| {
                field.parse().map_err(|_| {
                    Error::input(format!("{field:?} is not a whole number"))
                        .help("write a case as WORK[:SHAPE[:BATCH[:RUNS]]]")
                })
            })
        };
        let (batch, runs) = (count(64)?, count(1)?);
        let case = Self { architecture, learned_frequencies, runs, ..Self::new(work, batch) };
        case.check().map(|()| case)
    }
}

fn parse_size(option: &str) -> Option<(Size, usize)> {
    let (name, value) = option.split_once('=')?;
    Some((SIZES.iter().find(|(own, _)| *own == name)?.1, value.parse().ok()?))
}

/// The default recipe's network.
pub(super) fn default_shape() -> Architecture {
    Architecture { frequencies: 32, summary: 32, attended_points: 16, ..Architecture::new(32, 4, 1) }
}

fn parse_shape(text: &str) -> Result<Architecture> {
    if text == "default" {
        return Ok(default_shape());
    }
    if let Some(architecture) = text.parse().ok().and_then(Architecture::of_rival) {
        return Ok(architecture);
    }
    let named = SHAPES.iter().find(|(name, _)| *name == text).map(|(_, sizes)| *sizes);
    let spelled =
        || text.split('x').map(|size| size.parse().ok()).collect::<Option<Vec<_>>>()?.try_into().ok();
    let [width, heads, layers] = named.or_else(spelled).ok_or_else(|| {
        Error::input(format!("{text:?} is not a shape"))
            .help("use default, small, base, large, xpert, persformer or WIDTHxHEADSxLAYERS, such as 192x8x3")
    })?;
    Ok(Architecture::new(width, heads, layers))
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Architecture { width, heads, layers, encoder, body, .. } = self.architecture;
        if let Some(rival) = self.architecture.rival {
            return write!(f, "{}:{}:{}:{}", self.work, rival.method(), self.batch, self.runs);
        }
        let shape = match SHAPES.iter().find(|(_, sizes)| *sizes == [width, heads, layers]) {
            Some((name, _)) => name.to_string(),
            None if self.architecture == default_shape() => "default".into(),
            None => format!("{width}x{heads}x{layers}"),
        };
        write!(f, "{}:{shape}", self.work)?;
        let (mut own, mut plain) = (self.architecture, parse_shape(&shape).map_err(|_| fmt::Error)?);
        for (name, size) in SIZES {
            if size(&mut own) != size(&mut plain) {
                write!(f, "+{name}={}", size(&mut own))?;
            }
        }
        if encoder != Encoder::default() {
            write!(f, "+{encoder}")?;
        }
        if self.learned_frequencies {
            f.write_str("+learned")?;
        }
        if body != Body::default() {
            write!(f, "+{body}")?;
        }
        write!(f, ":{}:{}", self.batch, self.runs)
    }
}
