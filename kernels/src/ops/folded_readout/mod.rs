//! Attention from one query for each set, without a key or a value for each token.
//!
//! A score is `q · (W_k x) = (W_kᵀ q) · x`, and a head's result is `W_v Σ p x + b_v Σ p`. So both
//! matrices meet each set once, and a token costs two dot products for each head. So do the gain and
//! the shift of a norm before them, and the tokens are then only standardised.

mod cpu;
mod cuda;
mod points;

pub use points::EmbeddedTokens;

use super::attention::expect_scale;
use super::cpu::LANES;
use super::dropout::Site;
use super::gradient::{GradientJob, HeadProducts};
use super::norm::Standardised;
use super::pieces::Pieces;
use super::work::{Pass, Stage, Target};
use super::{Affine, COLUMN_MULTIPLE, LayerNorm, MAX_NORM_WIDTH, Op, Param, Precision, Recording, Rows, Var};
use crate::{Error, Result};

/// [`Attention::readout`](super::Attention::readout) of the keys and values that `projection`
/// would make of `tokens`, to rounding and with the same dropout. The keys' bias has no effect.
///
/// Unless the tape is [for the CPU](crate::tape::Tape::for_device), a head's size is a multiple of 8,
/// a query's is one of 32, and the tokens have at most [`MAX_NORM_WIDTH`] columns.
///
/// ```
/// use ppe_kernels::ops::FoldedReadout;
/// use ppe_kernels::ops::{Parameters, Precision, Rows};
/// use ppe_kernels::tape::Tape;
///
/// let mut parameters = Parameters::new();
/// let projection = parameters.affine(64, 32)?;
/// let mut tape = Tape::inference(&parameters);
/// let queries = tape.input(Rows::Sets, 32, Precision::Half)?;
/// let tokens = tape.input(Rows::Tokens, 32, Precision::Full)?;
/// let (heads, scale, dropout, without_first) = (2, 0.25, false, false);
/// let readout = FoldedReadout { queries, tokens, projection, heads, scale, dropout, without_first };
/// assert_eq!(tape.apply(readout)?.rows(), Rows::Sets);
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct FoldedReadout<T = Var> {
    /// One row for each set, head after head, in half precision.
    pub queries: Var,
    /// A tensor in either precision, [`EmbeddedTokens`], or a [`LayerNorm`] that has not been applied, which
    /// costs less than its result would.
    pub tokens: T,
    /// From a token to its key and its value, side by side.
    pub projection: Affine,
    /// The number of heads.
    pub heads: usize,
    /// The positive factor of the scores.
    pub scale: f32,
    /// Whether to drop probabilities, at one site.
    pub dropout: bool,
    /// Whether to leave out each set's first row, which is CLS after an embedding.
    pub without_first: bool,
}

/// Which half of the projection.
#[derive(Clone, Copy)]
enum KeysOrValues {
    Keys = 0,
    Values = 1,
}

/// A *wide* tensor has a row for each set, with a token's width for each head. Scores, probabilities and
/// totals have a column for each head, padded to whole vectors.
#[derive(Clone, Copy)]
#[expect(clippy::large_enum_variant, reason = "a tape has a few, each in a box of its own")]
enum Action {
    /// From the heads of `x` back through a matrix and a `norm`'s gain. The values' `x` is a gradient, and
    /// also gives that of the totals.
    Fold { part: KeysOrValues, norm: Option<Param>, x: Var, d_totals: Option<Var>, wide: Var },
    /// From `wide` through a `norm`'s gain and a matrix to the heads of `y`. The `totals` multiply the shift
    /// and the bias.
    Unfold { part: KeysOrValues, norm: Option<Param>, wide: Var, totals: Option<Var>, y: Var },
    /// Each token's dot products with its set's wide queries.
    Scores { queries: Var, scores: Var },
    /// For each head, the sum of the tokens times their `shares`.
    Mix { shares: Var, pieces: Pieces },
    /// The gradients of the scores and of the tokens.
    Tokens { saved: Saved, dy: Var, d_mixed: Var, d_totals: Var, d_scores: Var, dx: Target },
}

/// What the forward pass leaves.
#[derive(Clone, Copy)]
struct Saved {
    /// Wide.
    queries: Var,
    softmax: Softmax,
    y: Var,
}

struct ReadoutStage(FoldedReadout, Action);

/// Turns each set's scores into probabilities, where they lie.
#[derive(Clone, Copy)]
struct Softmax {
    op: FoldedReadout,
    site: Option<Site>,
    probabilities: Var,
    /// The probabilities after dropout; the same tensor without it.
    kept: Var,
    /// Each set's sums of `kept`.
    totals: Var,
}

/// All of the forward work on the tokens, as a GPU does it.
#[derive(Clone, Copy)]
struct Forward {
    /// What the tokens are made from, unless they are in memory.
    source: Option<EmbeddedTokens>,
    /// Present if the tokens are standardised rows.
    norm: Option<Standardised>,
    /// Wide, as is `mixed`.
    queries: Var,
    softmax: Softmax,
    mixed: Var,
    /// `[sets, heads]`: log2 of the softmax's denominator, saved in place of the probabilities.
    log_sums: Option<Var>,
}

/// The same for the backward work.
#[derive(Clone, Copy)]
struct Backward {
    forward: Forward,
    d_mixed: Var,
    d_totals: Var,
    d_queries: Var,
    dx: Target,
}

impl<T> FoldedReadout<T> {
    /// The same readout of other tokens.
    pub fn reading<U>(self, tokens: U) -> FoldedReadout<U> {
        let Self { queries, projection, heads, scale, dropout, without_first, .. } = self;
        FoldedReadout { queries, tokens, projection, heads, scale, dropout, without_first }
    }
}

impl FoldedReadout {
    fn check(self, recording: &Recording) -> Result<()> {
        let Self { queries, tokens, projection, heads, scale, .. } = self;
        recording.expect_own("the readout", [queries, tokens])?;
        recording.expect_affine("the readout's projection", projection, tokens.cols)?;
        tokens.expect("the readout's input", Rows::Tokens, tokens.cols, tokens.precision)?;
        queries.expect("the readout's query", Rows::Sets, projection.weight.rows / 2, Precision::Half)?;
        if !queries.cols.is_multiple_of(heads) {
            return Err(Error::input(format!(
                "{heads} heads do not divide a query of {} values",
                queries.cols
            )));
        }
        let size = queries.cols / heads;
        let is_whole = size.is_multiple_of(8) && queries.cols.is_multiple_of(COLUMN_MULTIPLE);
        if !recording.for_cpu && (!is_whole || tokens.cols > MAX_NORM_WIDTH) {
            return Err(Error::input(format!(
                "a GPU has no readout for {heads} heads of {size} values and tokens of {}",
                tokens.cols
            ))
            .help(format!("pad each head to a multiple of 8 and the query to one of {COLUMN_MULTIPLE}, and use a width up to {MAX_NORM_WIDTH}")));
        }
        expect_scale(scale)
    }

    fn lanes(self) -> usize {
        self.heads.next_multiple_of(LANES)
    }

    fn wide(self, recording: &mut Recording) -> Var {
        recording.tensor(Rows::Sets, self.heads * self.tokens.cols, Precision::Half)
    }

    fn fold(self, recording: &mut Recording, norm: Option<Param>, x: Var, d_totals: Option<Var>) -> Var {
        let part = if d_totals.is_some() { KeysOrValues::Values } else { KeysOrValues::Keys };
        let wide = self.wide(recording);
        recording.stage(ReadoutStage(self, Action::Fold { part, norm, x, d_totals, wide }));
        wide
    }

    fn unfold(self, recording: &mut Recording, norm: Option<Param>, wide: Var, totals: Option<Var>) -> Var {
        let part = if totals.is_some() { KeysOrValues::Values } else { KeysOrValues::Keys };
        let y = recording.like(self.queries);
        recording.stage(ReadoutStage(self, Action::Unfold { part, norm, wide, totals, y }));
        y
    }

    fn mix(self, recording: &mut Recording, shares: Var, wide: Var) {
        Pieces::record(recording, wide, |pieces| ReadoutStage(self, Action::Mix { shares, pieces }));
    }

    /// With a `source`, the CPU starts its work on the tokens with `make_tokens`, and ends it with
    /// `pull_back`.
    fn record_from(
        self,
        recording: &mut Recording,
        source: Option<EmbeddedTokens>,
        norm: Option<Standardised>,
        make_tokens: impl FnOnce(&mut Recording),
        pull_back: impl FnOnce(&mut Recording) + Send + 'static,
    ) -> Result<Var> {
        self.check(recording)?;
        let table = norm.map(|norm| norm.table);
        let queries = self.fold(recording, table, self.queries, None);
        let [probabilities, totals] =
            [Rows::Tokens, Rows::Sets].map(|rows| recording.tensor(rows, self.lanes(), Precision::Full));
        let site = recording.site(self.dropout);
        let kept = site.map_or(probabilities, |_| recording.like(probabilities));
        let (softmax, mixed) =
            (Softmax { op: self, site, probabilities, kept, totals }, self.wide(recording));
        let log_sums = (recording.training && !recording.for_cpu)
            .then(|| recording.tensor(Rows::Sets, self.heads, Precision::Full));
        let forward = Forward { source, norm, queries, softmax, mixed, log_sums };
        recording.substitute(forward, |recording| {
            make_tokens(recording);
            recording.stage(ReadoutStage(self, Action::Scores { queries, scores: probabilities }));
            recording.pass(softmax);
            self.mix(recording, kept, mixed);
        });
        let y = self.unfold(recording, table, mixed, Some(totals));
        let saved = Saved { queries, softmax, y };

        Ok(recording.rule(y, move |recording, dy| {
            let d_totals = recording.like(totals);
            let d_mixed = self.fold(recording, table, dy, Some(d_totals));
            let (d_queries, dx) = (self.wide(recording), recording.target(self.tokens));
            recording.substitute(Backward { forward, d_mixed, d_totals, d_queries, dx }, |recording| {
                let d_scores = recording.like(probabilities);
                recording
                    .stage(ReadoutStage(self, Action::Tokens { saved, dy, d_mixed, d_totals, d_scores, dx }));
                self.mix(recording, d_scores, d_queries);
                pull_back(recording);
            });
            let Self { heads, projection, .. } = self;
            let factors = [(self.queries, d_queries), (dy, mixed)];
            recording.jobs.push(GradientJob::Heads(HeadProducts {
                factors,
                heads,
                totals,
                projection,
                norm: table,
            }));
            let gradient = self.unfold(recording, table, d_queries, None);
            recording.hand_over(self.queries, gradient);
        }))
    }
}

impl Op for FoldedReadout {
    fn record(self, recording: &mut Recording) -> Result<Var> {
        self.record_from(recording, None, None, |_| (), |_| ())
    }
}

impl Op for FoldedReadout<LayerNorm> {
    fn record(self, recording: &mut Recording) -> Result<Var> {
        // A readout that is refused must leave no stage behind.
        self.reading(self.tokens.x).check(recording)?;
        let norm = Standardised::record(recording, self.tokens)?;
        self.reading(norm.rows).record_from(recording, None, Some(norm), |_| (), |_| ())
    }
}

impl Stage for ReadoutStage {
    fn rows(&self) -> Rows {
        match self.1 {
            Action::Fold { .. } | Action::Unfold { .. } => Rows::Sets,
            Action::Scores { .. } | Action::Mix { .. } | Action::Tokens { .. } => Rows::Tokens,
        }
    }

    fn tensors(&self) -> Vec<Var> {
        let tokens = self.0.tokens;
        match self.1 {
            Action::Fold { x, d_totals, wide, .. } => [x, wide].into_iter().chain(d_totals).collect(),
            Action::Unfold { wide, totals, y, .. } => [wide, y].into_iter().chain(totals).collect(),
            Action::Scores { queries, scores } => vec![tokens, queries, scores],
            Action::Mix { shares, pieces } => vec![tokens, shares, pieces.later, pieces.y],
            Action::Tokens { saved: Saved { queries, softmax, y }, dy, d_mixed, d_totals, d_scores, dx } => {
                let Softmax { probabilities, kept, .. } = softmax;
                vec![tokens, queries, probabilities, kept, y, dy, d_mixed, d_totals, d_scores, dx.var]
            }
        }
    }
}

impl Pass for Softmax {
    fn tensors(&self) -> Vec<Var> {
        vec![self.probabilities, self.kept, self.totals]
    }
}
