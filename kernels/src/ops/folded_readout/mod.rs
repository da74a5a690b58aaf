//! Attention from one query for each set, without a key or a value for each token.
//!
//! A score is `q · (W_k x) = (W_kᵀ q) · x`, and a head's result is `W_v Σ p x + b_v Σ p`. So both
//! matrices meet each set once, and a token costs two dot products for each head.

mod cpu;

use super::attention::expect_scale;
use super::cpu::LANES;
use super::dropout::Site;
use super::pieces::Pieces;
use super::work::{Pass, Stage, Target};
use super::{Affine, Op, Precision, Recording, Rows, Var, cuda};
use crate::{Error, Result};

/// [`Attention::readout`](super::Attention::readout) of the keys and values that `projection`
/// would make of `tokens`, to rounding and with the same dropout. The keys' bias has no effect.
///
/// It has no kernels, and needs a tape that is [for the CPU](crate::tape::Tape::for_device).
///
/// ```
/// use ppe_kernels::ops::FoldedReadout;
/// use ppe_kernels::ops::{Parameters, Precision, Rows};
/// use ppe_kernels::tape::Tape;
/// use ppe_kernels::Device;
///
/// let mut parameters = Parameters::new();
/// let projection = parameters.affine(64, 32)?;
/// let mut tape = Tape::inference(&parameters).for_device(&Device::cpu());
/// let queries = tape.input(Rows::Sets, 32, Precision::Half)?;
/// let tokens = tape.input(Rows::Tokens, 32, Precision::Full)?;
/// let (heads, scale, dropout, without_first) = (2, 0.25, false, false);
/// let readout = FoldedReadout { queries, tokens, projection, heads, scale, dropout, without_first };
/// assert_eq!(tape.apply(readout)?.rows(), Rows::Sets);
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct FoldedReadout {
    /// One row for each set, head after head, in half precision.
    pub queries: Var,
    /// In full precision.
    pub tokens: Var,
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
enum Action {
    /// From the heads of `x` back through a matrix.
    Fold { part: KeysOrValues, x: Var, wide: Var },
    /// From `wide` through a matrix to the heads of `y`, plus the bias times the `totals`.
    Unfold { part: KeysOrValues, wide: Var, totals: Option<Var>, y: Var },
    /// Each token's dot products with its set's wide queries.
    Scores { queries: Var, scores: Var },
    /// For each head, the sum of the tokens times their `shares`.
    Mix { shares: Var, pieces: Pieces },
    /// The gradients of the scores and of the tokens.
    Tokens { saved: Saved, dy: Var, d_mixed: Var, d_scores: Var, dx: Target },
    /// The bands of the projection's gradient.
    Projection { saved: Saved, dy: Var, d_queries: Var, weight: Var, bias: Var },
}

/// What the forward pass leaves.
#[derive(Clone, Copy)]
struct Saved {
    /// Wide, as is `mixed`.
    queries: Var,
    softmax: Softmax,
    mixed: Var,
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

impl FoldedReadout {
    fn check(self, recording: &Recording) -> Result<()> {
        let Self { queries, tokens, projection, heads, scale, .. } = self;
        if !recording.for_cpu {
            return Err(Error::input("a folded readout needs a tape that is for the CPU")
                .help("call Tape::for_device first, or use Attention::readout"));
        }
        recording.expect_own("the readout", [queries, tokens])?;
        recording.expect_affine("the readout's projection", projection, tokens.cols)?;
        tokens.expect("the readout's input", Rows::Tokens, tokens.cols, Precision::Full)?;
        queries.expect("the readout's query", Rows::Sets, projection.weight.rows / 2, Precision::Half)?;
        if !queries.cols.is_multiple_of(heads) {
            return Err(Error::input(format!(
                "{heads} heads do not divide a query of {} values",
                queries.cols
            )));
        }
        expect_scale(scale)
    }

    fn lanes(self) -> usize {
        self.heads.next_multiple_of(LANES)
    }

    fn fold(self, recording: &mut Recording, part: KeysOrValues, x: Var) -> Var {
        let wide = recording.tensor(Rows::Sets, self.heads * self.tokens.cols, Precision::Full);
        recording.stage(ReadoutStage(self, Action::Fold { part, x, wide }));
        wide
    }

    fn unfold(self, recording: &mut Recording, part: KeysOrValues, wide: Var, totals: Option<Var>) -> Var {
        let y = recording.like(self.queries);
        recording.stage(ReadoutStage(self, Action::Unfold { part, wide, totals, y }));
        y
    }

    fn mix(self, recording: &mut Recording, shares: Var) -> Var {
        Pieces::record(recording, self.heads * self.tokens.cols, |pieces| {
            ReadoutStage(self, Action::Mix { shares, pieces })
        })
    }
}

impl Op for FoldedReadout {
    fn record(self, recording: &mut Recording) -> Result<Var> {
        self.check(recording)?;
        let queries = self.fold(recording, KeysOrValues::Keys, self.queries);
        let [probabilities, totals] =
            [Rows::Tokens, Rows::Sets].map(|rows| recording.tensor(rows, self.lanes(), Precision::Full));
        recording.stage(ReadoutStage(self, Action::Scores { queries, scores: probabilities }));
        let site = recording.site(self.dropout);
        let kept = site.map_or(probabilities, |_| recording.like(probabilities));
        let softmax = Softmax { op: self, site, probabilities, kept, totals };
        recording.pass(softmax);
        let mixed = self.mix(recording, kept);
        let y = self.unfold(recording, KeysOrValues::Values, mixed, Some(totals));
        let saved = Saved { queries, softmax, mixed, y };

        Ok(recording.rule(y, move |recording, dy| {
            let d_mixed = self.fold(recording, KeysOrValues::Values, dy);
            let (d_scores, dx) = (recording.like(probabilities), recording.target(self.tokens));
            recording.stage(ReadoutStage(self, Action::Tokens { saved, dy, d_mixed, d_scores, dx }));
            let d_queries = self.mix(recording, d_scores);
            let [weight, bias] = [self.projection.weight, self.projection.bias]
                .map(|param| recording.bands(Rows::Sets, param));
            recording.stage(ReadoutStage(self, Action::Projection { saved, dy, d_queries, weight, bias }));
            let gradient = self.unfold(recording, KeysOrValues::Keys, d_queries, None);
            recording.hand_over(self.queries, gradient);
        }))
    }
}

impl Stage for ReadoutStage {
    fn rows(&self) -> Rows {
        match self.1 {
            Action::Fold { .. } | Action::Unfold { .. } | Action::Projection { .. } => Rows::Sets,
            Action::Scores { .. } | Action::Mix { .. } | Action::Tokens { .. } => Rows::Tokens,
        }
    }

    fn tensors(&self) -> Vec<Var> {
        let FoldedReadout { tokens, queries, .. } = self.0;
        match self.1 {
            Action::Fold { x, wide, .. } => vec![x, wide],
            Action::Unfold { wide, totals, y, .. } => [wide, y].into_iter().chain(totals).collect(),
            Action::Scores { queries, scores } => vec![tokens, queries, scores],
            Action::Mix { shares, pieces } => vec![tokens, shares, pieces.later, pieces.y],
            Action::Tokens { saved: Saved { queries, softmax, y, .. }, dy, d_mixed, d_scores, dx } => {
                vec![tokens, queries, softmax.probabilities, softmax.kept, y, dy, d_mixed, d_scores, dx.var]
            }
            Action::Projection { saved, dy, d_queries, weight, bias } => {
                vec![queries, saved.mixed, saved.softmax.totals, dy, d_queries, weight, bias]
            }
        }
    }
}

impl Pass for Softmax {
    fn tensors(&self) -> Vec<Var> {
        vec![self.probabilities, self.kept, self.totals]
    }
}

impl cuda::Stage for ReadoutStage {
    fn lower(&self, _: &cuda::Context) -> cuda::Functor {
        unreachable!("a tape for the CPU is never lowered")
    }
}

impl cuda::Pass for Softmax {
    fn lower(&self, _: &mut cuda::Context) -> Result<Vec<cuda::Call>> {
        unreachable!("a tape for the CPU is never lowered")
    }
}
