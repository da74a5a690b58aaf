//! xPerT on the tape.

use super::Xpert;
use super::patches::{Patches, TokenColumns};
use crate::model::Architecture;
use crate::model::builder::{Builder, Covariates};
use crate::model::layout::{Axis, Start};
use crate::model::transformer::Layer;
use crate::ops::{
    Add, Affine, Attention, COLUMN_MULTIPLE, DropPath, Dropout, FeedForward, FirstRows, Gelu, LayerNorm,
    Linear, Param, Positions, SparseRows, Var,
};
use crate::tape::Tape;
use crate::{Error, Result};

/// Of the first weights of every product, and of CLS.
const DEVIATION: f32 = 0.02;

#[derive(Clone, Debug)]
pub(crate) struct XpertNetwork {
    shape: Xpert,
    pub patches: Patches,
    architecture: Architecture,
    /// Its bias stays zero: each kind of token has one among the columns.
    embed: Affine,
    layers: Vec<Layer>,
    norm: Param,
    /// The orbit variant has none.
    hidden: Option<Affine>,
    head: Affine,
}

impl XpertNetwork {
    pub fn new(shape: Xpert, builder: &mut Builder, channels: usize, outputs: usize) -> Result<Self> {
        if shape.orbit && channels < 2 {
            return Err(Error::input(
                "xPerT's orbit variant needs two channels, H0 and H1, but the data has one",
            )
            .help("leave out `orbit`"));
        }
        let (architecture, patches) = (builder.architecture, Patches::new(shape, channels));
        let width = architecture.width;
        let network = Self {
            shape,
            patches,
            architecture,
            embed: embed(builder, &patches)?,
            layers: (0..architecture.layers)
                .map(|index| Layer::new(builder, index))
                .collect::<Result<_>>()?,
            norm: builder.norm("norm")?,
            hidden: (!shape.orbit).then(|| builder.linear("hidden", width, width)).transpose()?,
            head: builder.linear("head", outputs, width)?,
        };
        builder.layout.revise(start_of);
        Ok(network)
    }

    pub fn logits(&self, tape: &mut Tape, covariates: Covariates, dropout: bool) -> Result<Var> {
        let cls = self.cls(tape, covariates, dropout)?;
        let Some(hidden) = self.hidden else {
            return tape.apply(Linear::new(cls, self.head).norm(self.norm).full_precision());
        };
        let x = tape.apply(Linear::new(cls, hidden).norm(self.norm))?;
        let x = tape.apply(Gelu::of(x))?;
        let x = tape.apply(Dropout { x, rate: self.shape.head_dropout as f32 })?;
        tape.apply(Linear::new(x, self.head).full_precision())
    }

    pub fn encoding(&self, tape: &mut Tape, covariates: Covariates, dropout: bool) -> Result<Var> {
        let x = self.cls(tape, covariates, dropout)?;
        tape.apply(LayerNorm { x, table: self.norm })
    }

    /// Each layer maps z to u + block(u), where u is z plus the positions. `x` enters it as u.
    fn cls(&self, tape: &mut Tape, covariates: Covariates, dropout: bool) -> Result<Var> {
        let unbiased = |x, affine: Affine| Linear::new(x, affine).frozen_bias(0..affine.weight.rows());
        let rows = tape.apply(SparseRows { columns: self.embed.weight.cols() })?;
        let positions = tape.apply(Positions { width: self.embed.weight.rows() })?;
        let mut x = tape.apply(unbiased(rows, self.embed).residual(positions))?;
        let (heads, last) = (self.architecture.heads, self.layers.len() - 1);
        for (index, layer) in self.layers.iter().enumerate() {
            let normed = |x, affine| unbiased(x, affine).norm(layer.attention_norm);
            let cls = layer.readout_query.map(|_| tape.apply(FirstRows(x))).transpose()?;
            let tokens = tape.apply(normed(x, layer.projection))?;
            let mut queries = None;
            if let Some((cls, query)) = cls.zip(layer.readout_query) {
                x = covariates.add_to(tape, cls)?;
                queries = Some(tape.apply(normed(x, query))?);
            }
            let attention = queries
                .map_or(Attention::within(tokens, heads), |own| Attention::readout(own, tokens, heads))
                .scale(self.architecture.score_scale());
            let attended = tape.apply(attention.dropout(self.shape.attention_dropout > 0.0))?;

            let (skipped, Layer { feed_forward_norm: norm, up, down, .. }) = (x, *layer);
            let rate = (self.shape.drop_path * index as f64 / last.max(1) as f64) as f32;
            let after = tape.apply(Linear::new(attended, layer.out).dropout(dropout).residual(x))?;
            x = tape.apply(DropPath { before: x, after, rate })?;
            let after = tape.apply(FeedForward { x, norm, up, down, dropout })?;
            x = tape.apply(DropPath { before: x, after, rate })?;
            x = tape.apply(Add(skipped, x))?;
            if queries.is_none() {
                x = tape.apply(Add(positions, x))?;
            }
        }
        Ok(x)
    }
}

fn embed(builder: &mut Builder, patches: &Patches) -> Result<Affine> {
    let (width, columns) = (builder.architecture.width, patches.columns().next_multiple_of(COLUMN_MULTIPLE));
    let (embed, start) = (builder.parameters.affine(width, columns)?, Start::Normal(DEVIATION));
    let (layout, column) = (&mut builder.layout, Axis::plain(width).times(columns));
    layout.add("cls", embed.weight, Patches::CLS_COLUMN, &[column], start);
    for (name, kind) in [("patch", Some(patches.square())), ("strip", patches.strip())] {
        let Some(TokenColumns { bias, counts }) = kind else { continue };
        layout.add(format!("{name}.weight"), embed.weight, bias + 1, &[column, Axis::plain(counts)], start);
        layout.add(format!("{name}.bias"), embed.weight, bias, &[column], start);
    }
    Ok(embed)
}

/// xPerT's first values in place of PyTorch's. Absent for a tensor that it does not have.
fn start_of(name: &str, usual: Start) -> Option<Start> {
    match name.split('.').collect::<Vec<_>>()[..] {
        [.., "query" | "value", "bias"] => None,
        [.., "norm" | "norm1" | "norm2", _] => Some(usual),
        [.., "bias"] => Some(Start::Constant(0.0)),
        ["layers", index, "out" | "down", _] => {
            Some(Start::Normal(DEVIATION / (2.0 * (index.parse::<f32>().ok()? + 1.0)).sqrt()))
        }
        _ => Some(Start::Normal(DEVIATION)),
    }
}
