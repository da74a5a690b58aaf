//! From points to tokens, or straight to the sum of a diagram's tokens.

use super::builder::Builder;
use super::layout::{Axis, Start};
use super::{Architecture, Body, Encoder};
use crate::Result;
use crate::ops::{Affine, Embed, FourierSums, Gelu, Linear, Param, PointTokens, TokenSums, Var};
use crate::tape::Tape;

/// The deviation of the first CLS, query and channel vectors.
pub(super) const TOKEN_DEVIATION: f32 = 0.02;

/// An encoder whose tokens a body reads.
#[derive(Clone, Copy, Debug)]
pub(super) enum Tokens {
    Fourier(Embed),
    Raw(PointTokens),
    /// `kinds` has the second layer's bias, so that CLS does not get it.
    Mlp {
        first: PointTokens,
        second: Affine,
        kinds: PointTokens,
    },
}

/// An encoder of which a body needs only the sum over each diagram.
#[derive(Clone, Copy, Debug)]
pub(super) enum Sums {
    /// The bias and the channel vectors are the matrix's columns that meet the counts.
    Fourier {
        frequencies: Param,
        features: FourierSums,
        project: Affine,
    },
    Of(Tokens),
}

/// Records a product whose bias stays zeros.
pub(super) fn without_bias(x: Var, affine: Affine) -> Linear {
    Linear::new(x, affine).frozen_bias(0..affine.weight.rows()).full_precision()
}

impl Tokens {
    pub fn new(builder: &mut Builder, channels: usize) -> Result<Self> {
        let Architecture { width, frequencies, encoder, .. } = builder.architecture;
        let channels = builder.embedded(channels);
        let (tokens, table, inputs) = match encoder {
            Encoder::Fourier => {
                let embed = Embed::new(&mut builder.parameters, width, frequencies, channels)?;
                builder.fourier(embed.frequencies(), embed.weight());
                (Self::Fourier(embed), embed.table(), 2 * frequencies)
            }
            Encoder::Raw => {
                let points = builder.points("project", channels)?;
                (Self::Raw(points), points.table(), 2)
            }
            Encoder::Mlp => {
                let first = builder.first_layer()?;
                let second = builder.parameters.affine(width, width)?;
                let axes = [Axis::plain(width).times(width), Axis::plain(width)];
                builder.layout.add("project.weight", second.weight, 0, &axes, Start::fan_in(width));
                let kinds = PointTokens::new(&mut builder.parameters, width, channels)?.without_coordinates();
                (Self::Mlp { first, second, kinds }, kinds.table(), width)
            }
        };
        builder.column("project.bias", table, Embed::BIAS_COLUMN, Start::fan_in(inputs));
        if builder.architecture.body == Body::Transformer {
            builder.column("cls", table, Embed::CLS_COLUMN, Start::Normal(TOKEN_DEVIATION));
        }
        builder.channel_vectors(table, Embed::FIRST_CHANNEL_COLUMN, channels);
        Ok(tokens)
    }

    pub fn frequencies(&self) -> Option<Param> {
        match self {
            Self::Fourier(embed) => Some(embed.frequencies()),
            _ => None,
        }
    }

    /// Each set's first row is CLS, or zeros if the body has none. `learned` is said of the frequencies.
    pub fn record(&self, tape: &mut Tape, learned: bool) -> Result<Var> {
        match *self {
            Self::Fourier(embed) => tape.apply(embed.learned(learned)),
            Self::Raw(points) => tape.apply(points),
            Self::Mlp { first, second, kinds } => {
                let (hidden, kinds) = (hidden(tape, first)?, tape.apply(kinds)?);
                tape.apply(without_bias(hidden, second).residual(kinds))
            }
        }
    }
}

pub(super) fn hidden(tape: &mut Tape, first: PointTokens) -> Result<Var> {
    let raised = tape.apply(first)?;
    tape.apply(Gelu::of(raised))
}

impl Sums {
    pub fn new(builder: &mut Builder, channels: usize) -> Result<Self> {
        let Architecture { width, frequencies: count, encoder: Encoder::Fourier, .. } = builder.architecture
        else {
            return Tokens::new(builder, channels).map(Self::Of);
        };
        let (frequencies, channels) = (builder.parameters.table(count, 2)?, builder.embedded(channels));
        let features = FourierSums::new(frequencies, channels);
        let project = builder.parameters.affine(width, features.cols())?;
        builder.fourier(frequencies, project.weight);
        builder.column("project.bias", project.weight, features.count_column(), Start::fan_in(2 * count));
        builder.channel_vectors(project.weight, features.count_column() + 1, channels);
        Ok(Self::Fourier { frequencies, features, project })
    }

    pub fn frequencies(&self) -> Option<Param> {
        match self {
            Self::Fourier { frequencies, .. } => Some(*frequencies),
            Self::Of(tokens) => tokens.frequencies(),
        }
    }

    /// An encoder's last product comes after the sum, so it is taken once for each diagram.
    pub fn record(&self, tape: &mut Tape, learned: bool) -> Result<Var> {
        let sum = |tape: &mut Tape, x: Var| tape.apply(TokenSums::of(x).without_first());
        match *self {
            Self::Fourier { features, project, .. } => {
                let features = tape.apply(features.learned(learned))?;
                tape.apply(without_bias(features, project))
            }
            Self::Of(Tokens::Mlp { first, second, kinds }) => {
                let (hidden, kinds) = (hidden(tape, first)?, tape.apply(kinds)?);
                let (hidden, kinds) = (sum(tape, hidden)?, sum(tape, kinds)?);
                tape.apply(without_bias(hidden, second).residual(kinds))
            }
            Self::Of(tokens) => tokens.record(tape, learned).and_then(|x| sum(tape, x)),
        }
    }
}

impl Builder {
    /// How many of the channels have a vector.
    fn embedded(&self, channels: usize) -> usize {
        if self.architecture.channel_embedding { channels } else { 0 }
    }

    /// Names one column of `param` as a vector.
    pub(super) fn column(&mut self, name: &str, param: Param, column: usize, start: Start) {
        self.layout.add(
            name,
            param,
            column,
            &[Axis::plain(self.architecture.width).times(param.cols())],
            start,
        );
    }

    fn channel_vectors(&mut self, param: Param, first: usize, channels: usize) {
        if channels > 0 {
            let axes = [Axis::plain(channels), Axis::plain(param.rows()).times(param.cols())];
            self.layout.add("channel.weight", param, first, &axes, Start::Normal(TOKEN_DEVIATION));
        }
    }

    pub(super) fn name_frequencies(&mut self, name: &str, table: Param) {
        let axes = [Axis::plain(2), Axis::plain(table.rows()).times(2)];
        self.layout.add(name, table, 0, &axes, Start::Normal(1.0));
    }

    /// An affine map of the coordinates, as `point`.
    pub(super) fn first_layer(&mut self) -> Result<PointTokens> {
        let first = self.points("point", 0)?.without_cls();
        self.column("point.bias", first.table(), Embed::BIAS_COLUMN, Start::fan_in(2));
        Ok(first)
    }

    fn fourier(&mut self, frequencies: Param, weight: Param) {
        let count = frequencies.rows();
        self.name_frequencies("frequencies", frequencies);
        let axes = [Axis::plain(weight.rows()).times(weight.cols()), Axis::interleaved_halves(count)];
        self.layout.add("project.weight", weight, 0, &axes, Start::fan_in(2 * count));
    }

    /// A linear map of the coordinates, as `NAME.weight`.
    fn points(&mut self, name: &str, channels: usize) -> Result<PointTokens> {
        let points = PointTokens::new(&mut self.parameters, self.architecture.width, channels)?;
        let table = points.table();
        let axes = [Axis::plain(table.rows()).times(table.cols()), Axis::plain(2)];
        self.layout.add(format!("{name}.weight"), table, points.birth_column(), &axes, Start::fan_in(2));
        Ok(points)
    }
}
