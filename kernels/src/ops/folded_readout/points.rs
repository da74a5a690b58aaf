//! A folded readout of an embedding's tokens, which a GPU makes from the points as it reads them.

use super::{FoldedReadout, cuda};
use crate::ops::norm::Standardised;
use crate::ops::{Embed, LayerNorm, Op, Param, Recording, Var};
use crate::{Error, Result};

/// As the tokens of a [`FoldedReadout`]: the result of `embed`, after the norm with this table if
/// there is one. [`Embed::cls`] gives the rows that a query may be made from.
///
/// Up to about 128 fixed frequencies at a width of 32, or 96 at one of 64, neither the tokens nor their
/// gradient reach a GPU's memory.
///
/// ```
/// use ppe_kernels::ops::{Embed, EmbeddedTokens, FoldedReadout, Linear, Parameters};
/// use ppe_kernels::tape::Tape;
///
/// let mut parameters = Parameters::new();
/// let (embed, norm) = (Embed::new(&mut parameters, 32, 16, 2)?, parameters.norm(32)?);
/// let (query, projection) = (parameters.affine(32, 32)?, parameters.affine(64, 32)?);
/// let mut tape = Tape::inference(&parameters);
/// let cls = tape.apply(embed.cls())?;
/// let queries = tape.apply(Linear::new(cls, query).norm(norm))?;
/// let tokens = EmbeddedTokens { embed, norm: Some(norm) };
/// let (heads, scale, dropout, without_first) = (2, 0.25, false, false);
/// tape.apply(FoldedReadout { queries, tokens, projection, heads, scale, dropout, without_first })?;
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct EmbeddedTokens {
    /// Of the batch's points.
    pub embed: Embed,
    /// From [`Parameters::norm`](crate::ops::Parameters::norm).
    pub norm: Option<Param>,
}

impl Op for FoldedReadout<EmbeddedTokens> {
    fn record(self, recording: &mut Recording) -> Result<Var> {
        let source = self.tokens;
        if source.embed.points.is_some() {
            return Err(Error::input("a readout's embedding reads the batch's points, not a tensor")
                .help("apply the embedding first, and give its result as the tokens"));
        }
        let stored = |recording: &mut Recording| {
            let x = source.embed.record(recording)?;
            let norm = source
                .norm
                .map(|table| Standardised::record(recording, LayerNorm { x, table }))
                .transpose()?;
            Ok::<_, Error>((self.reading(norm.map_or(x, |norm| norm.rows)), norm))
        };
        if recording.for_cpu || !cuda::fits(source) {
            let (op, norm) = stored(recording)?;
            return op.record_from(recording, None, norm, |_| (), |_| ());
        }
        // The CPU's body makes the tokens first, and plays their rules last.
        let first_rule = recording.rules.len();
        let (making, made) = recording.aside(stored);
        let (rules, (op, norm)) = (recording.rules.split_off(first_rule), made?);
        op.record_from(
            recording,
            Some(source),
            norm,
            |recording| recording.work.extend(making),
            |recording| recording.play(rules),
        )
    }
}
