//! Multi-head attention within each set, with key weights and dropout.

mod cpu;
mod cuda;

use super::dropout::Site;
use super::work::{Pass, stage};
use super::{Op, Precision, Recording, Rows, Var};
use crate::{Error, Result};

/// The head sizes that the kernels have. Pad any other with zeros, and set [`Attention::scale`].
pub const HEAD_SIZES: [usize; 8] = [8, 16, 24, 32, 48, 64, 96, 128];

/// `dropout(softmax(scale q kᵀ + ln weights)) v` for each head of each set, in half precision.
///
/// A query without a live key gives zeros.
///
/// ```
/// use ppe_kernels::ops::{Attention, Batch, Parameters, Precision, Rows, Set, Step, Weights};
/// use ppe_kernels::tape::Tape;
/// use ppe_kernels::Device;
///
/// let parameters = Parameters::new();
/// let mut tape = Tape::inference(&parameters);
/// let qkv = tape.input(Rows::Tokens, 3 * 32, Precision::Half)?;
/// let mask = tape.input(Rows::Tokens, 1, Precision::Full)?;
/// let y = tape.apply(Attention::within(qkv, 2).scale(0.25).weights(mask).dropout(false))?;
/// tape.output(y)?;
/// let mut program = tape.compile(&Weights::frozen(&Device::cpu(), &parameters, 1)?)?;
/// let mut batch = Batch::new();
/// batch.push_run(0, Step::default(), [Set::of_rows(2)]);
/// program.load(&batch)?;
/// program.write(qkv, &[[1.0; 96], [f32::NAN; 96]].concat())?;
/// program.write(mask, &[1.0, 0.0])?;
/// program.run()?;
/// let rows = program.read(y)?;
/// assert!((rows[0] - 1.0).abs() < 1e-6 && rows[32] == 0.0);
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Attention {
    inputs: Inputs,
    /// How many of the three lie in the tensor of the keys.
    parts: usize,
    heads: usize,
    scale: Option<f32>,
    weights: Option<Var>,
    dropout: bool,
}

impl Attention {
    /// Every token attends to its set. `qkv` holds the queries, the keys and the values side by
    /// side, each head after head. The result has a row for each token.
    pub fn within(qkv: Var, heads: usize) -> Self {
        Self { inputs: [qkv; 3], parts: 3, heads, scale: None, weights: None, dropout: false }
    }

    /// As [`Self::within`], with the queries, the keys and the values in a tensor each.
    pub fn apart(inputs: [Var; 3], heads: usize) -> Self {
        Self { inputs, parts: 1, ..Self::within(inputs[0], heads) }
    }

    /// One query for each set attends to that set. `kv` holds the tokens' keys and values side by
    /// side. The result has a row for each set.
    ///
    /// ```
    /// use ppe_kernels::ops::{Attention, Parameters, Precision, Rows};
    /// use ppe_kernels::tape::Tape;
    ///
    /// let mut tape = Tape::inference(&Parameters::new());
    /// let queries = tape.input(Rows::Sets, 32, Precision::Half)?;
    /// let kv = tape.input(Rows::Tokens, 2 * 32, Precision::Half)?;
    /// assert_eq!(tape.apply(Attention::readout(queries, kv, 2))?.rows(), Rows::Sets);
    /// # Ok::<(), ppe_kernels::Error>(())
    /// ```
    pub fn readout(queries: Var, kv: Var, heads: usize) -> Self {
        Self { inputs: [queries, kv, kv], parts: 2, ..Self::within(kv, heads) }
    }

    /// Sets the positive factor of the scores. The default is one over the root of the head size.
    #[must_use]
    pub fn scale(self, scale: f32) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// Weights each key by one column in full precision, which gets no gradient. Weight k stands
    /// for k equal tokens. A token whose weight is not above 0 is masked: its row is never read, so
    /// it may hold NaN, and its result and gradients are zeros. A padded batch is sets of one
    /// length with such weights.
    #[must_use]
    pub fn weights(self, weights: Var) -> Self {
        Self { weights: Some(weights), ..self }
    }

    /// Whether to drop probabilities, at one site.
    #[must_use]
    pub fn dropout(self, dropout: bool) -> Self {
        Self { dropout, ..self }
    }
}

/// The tensors of the queries, the keys and the values. Those that share one lie in it in that order.
type Inputs = [Var; 3];

#[derive(Clone, Copy)]
struct Forward {
    inputs: Inputs,
    weights: Option<Var>,
    heads: usize,
    head_size: usize,
    scale: f32,
    site: Option<Site>,
    /// `[queries, heads]`: log2 of the softmax's denominator; +∞ for a query that gives zeros.
    log_sums: Option<Var>,
    y: Var,
}

/// `overlaps[query, head]` = the dot product of that head of `y` and of `dy`. It is a stage so
/// that the CPU fuses it with the one that makes `dy`; a GPU leaves it to [`Backward`]. A masked query's may be NaN.
struct Overlap {
    y: Var,
    dy: Var,
    overlaps: Var,
}

/// Overwrites `gradients`.
struct Backward {
    forward: Forward,
    dy: Var,
    overlaps: Var,
    gradients: Inputs,
}

pub(super) fn expect_scale(scale: f32) -> Result<()> {
    if !(1e-6..=1e6).contains(&scale) {
        return Err(Error::input(format!("attention's scale is {scale}; it must be from 1e-6 to 1e6")));
    }
    Ok(())
}

impl Attention {
    /// Gives the result, of any width, and the logarithms of the denominators if they are saved.
    pub(crate) fn record_any_width(self, recording: &mut Recording) -> Result<(Var, Option<Var>)> {
        let Self { inputs: inputs @ [queries, keys, values], parts, heads, weights, .. } = self;
        recording.expect_own("attention", inputs.into_iter().chain(weights))?;
        let (inner, rows) = (keys.cols / parts, if parts == 2 { Rows::Sets } else { Rows::Tokens });
        let head_size = inner.checked_div(heads).unwrap_or(0);
        if !HEAD_SIZES.contains(&head_size) || parts * heads * head_size != keys.cols {
            return Err(Error::input(format!(
                "{} columns are not {parts} parts of {heads} heads with a size in {HEAD_SIZES:?}",
                keys.cols
            ))
            .help("pad each head with zeros to the next of these sizes"));
        }
        for input in [keys, values] {
            input.expect("attention's input", Rows::Tokens, keys.cols, Precision::Half)?;
        }
        if parts < 3 {
            queries.expect("attention's query", rows, inner, Precision::Half)?;
        }
        weights.map(|w| w.expect("attention's weight", Rows::Tokens, 1, Precision::Full)).transpose()?;
        let scale = self.scale.unwrap_or((head_size as f32).sqrt().recip());
        expect_scale(scale)?;
        let y = recording.tensor(rows, inner, Precision::Half);
        let (site, log_sums) = (recording.site(self.dropout), recording.saved(rows, heads, Precision::Full));
        let forward = Forward { inputs, weights, heads, head_size, scale, site, log_sums, y };
        recording.pass(forward);

        recording.rule(y, move |recording, dy| {
            let overlaps = recording.tensor(rows, heads, Precision::Full);
            recording.stage(Overlap { y, dy, overlaps });
            let distinct: Vec<_> = inputs[..4 - parts].iter().map(|&x| (x, recording.like(x))).collect();
            let gradients = [0, 1, 2].map(|part: usize| distinct[part.min(3 - parts)].1);
            recording.pass(Backward { forward, dy, overlaps, gradients });
            distinct.into_iter().for_each(|(x, gradient)| recording.hand_over(x, gradient));
        });
        Ok((y, log_sums))
    }
}

impl Op for Attention {
    fn record(self, recording: &mut Recording) -> Result<Var> {
        let (y, _) = self.record_any_width(recording)?;
        y.expect_slabs("attention's result").map(|()| y)
    }
}

impl Forward {
    fn is_readout(&self) -> bool {
        self.y.rows == Rows::Sets
    }
}

impl Pass for Forward {
    fn tensors(&self) -> Vec<Var> {
        self.inputs.into_iter().chain([self.y]).chain(self.weights).chain(self.log_sums).collect()
    }
}

stage!(Overlap: y, dy, overlaps);

impl Pass for Backward {
    fn tensors(&self) -> Vec<Var> {
        [&self.forward.tensors()[..], &[self.dy, self.overlaps], &self.gradients].concat()
    }
}
