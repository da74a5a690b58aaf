//! The fused Fourier embedding, on a caller's buffers.

use crate::ops::{Batch, COLUMN_MULTIPLE, Embed, Parameters, Precision, Rows, Set, Step, Var, Weights};
use crate::tape::{Buffers, Part, Program, Readable, Tape, WeightMap, Writable};
use crate::{Device, Error, Result};

/// Points are planned as sets of this many. A program reckons with attention within each set when it
/// decides whether threads are worth waking, and for short ones that adds little.
const SET_ROWS: usize = 32;

/// `weight [cos 2π x·frequencies, sin 2π x·frequencies] + bias` for each point `x`. The features never
/// reach memory.
///
/// All buffers are f32: `points` is `[n, 2]`, `frequencies` `[2, m]`, `weight` `[width, 2m]` with the
/// cosines first, `bias` `[width]`, and the result `[n, width]`.
///
/// ```
/// use ppe_kernels::Device;
/// use ppe_kernels::direct::FourierEmbed;
///
/// let mut embed = FourierEmbed::new(1, 32).plan(&Device::cpu(), 2)?;
/// let (points, mut y) = ([0.0, 0.0, 0.25, 0.25], [0.0; 2 * 32]);
/// embed.set_weights(&[1.0, 1.0], &[0.5; 32 * 2], None)?;
/// embed.forward(&points, &mut y)?;
/// assert!((y[0] - 0.5).abs() < 1e-5 && (y[32] + 0.5).abs() < 1e-5);
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FourierEmbed {
    frequencies: usize,
    width: usize,
    backward: bool,
    fixed_features: bool,
}

/// The buffers that [`EmbedPlan::backward`] overwrites, each shaped as what it is the gradient of.
#[derive(Default)]
#[allow(missing_docs, reason = "each is named after its tensor")]
pub struct EmbedGradients<'a> {
    pub points: Option<&'a mut dyn Writable>,
    pub frequencies: Option<&'a mut dyn Writable>,
    pub weight: Option<&'a mut dyn Writable>,
    pub bias: Option<&'a mut dyn Writable>,
}

impl FourierEmbed {
    /// For any number of frequencies. `width` is a multiple of 32: pad any other with rows of zeros.
    pub fn new(frequencies: usize, width: usize) -> Self {
        Self { frequencies, width, backward: false, fixed_features: false }
    }

    /// Whether it has a backward pass.
    #[must_use]
    pub fn backward(self, backward: bool) -> Self {
        Self { backward, ..self }
    }

    /// Whether the backward pass leaves out the points and the frequencies, which halves its work.
    #[must_use]
    pub fn fixed_features(self, fixed_features: bool) -> Self {
        Self { fixed_features, ..self }
    }

    /// Compiles it for this many points. Its weights are zeros at first.
    pub fn plan(self, device: &Device, points: usize) -> Result<EmbedPlan> {
        let Self { frequencies: count, width, .. } = self;
        if count == 0 || width == 0 || !width.is_multiple_of(COLUMN_MULTIPLE) {
            return Err(Error::input(format!(
                "the embedding has {count} frequencies and a width of {width}"
            ))
            .help(format!(
                "use at least one frequency, and pad the width to a multiple of {COLUMN_MULTIPLE}"
            )));
        }
        let mut parameters = Parameters::new();
        let embed = Embed::new(&mut parameters, width, count, 0)?;
        let mut tape =
            if self.backward { Tape::training } else { Tape::inference }(&parameters).for_device(device);
        let (x, is_learned) =
            (tape.input(Rows::Tokens, 2, Precision::Full)?, self.backward && !self.fixed_features);
        if !is_learned {
            tape.recording().constant(x);
        }
        let y = tape.apply(embed.of(x).learned(is_learned))?;
        tape.output(y)?;
        tape.pause();
        let dy = self.backward.then(|| tape.backward_from(y)).transpose()?;
        let dx = is_learned.then(|| tape.gradient(x)).transpose()?;
        let weights = Weights::frozen(device, &parameters, 1)?;
        let mut program = tape.compile(&weights)?;
        program.bind([Some(x), Some(y), dy, dx].into_iter().flatten())?;

        // The op keeps a frequency's two numbers side by side, and likewise its cosine and its sine.
        let pairs = |first: usize| {
            (0..2).flat_map(move |half| (0..count).map(move |j| (first + 2 * j + half) as u32))
        };
        let (weight, table) = (embed.weight(), embed.table());
        let places = vec![
            pairs(embed.frequencies().offset).collect(),
            weight.range().step_by(weight.cols).flat_map(pairs).collect(),
            table.range().skip(Embed::BIAS_COLUMN).step_by(table.cols).map(|place| place as u32).collect(),
        ];
        let mut plan =
            EmbedPlan { program, map: WeightMap::new(&weights, places)?, x, y, dy, dx, points: None };
        plan.set_points(points).map(|()| plan)
    }
}

/// A [`FourierEmbed`] for a number of points, with a copy of the weights in the kernels' layout.
pub struct EmbedPlan {
    program: Program,
    map: WeightMap,
    x: Var,
    y: Var,
    dy: Option<Var>,
    dx: Option<Var>,
    /// Absent after a change that failed.
    points: Option<usize>,
}

impl EmbedPlan {
    /// Plans for another number of points. On a GPU that queues one upload, and waits only if the plan
    /// must grow.
    pub fn set_points(&mut self, points: usize) -> Result<()> {
        if self.points.take() != Some(points) {
            // Past the limit of a batch, one set is enough to be refused.
            let size = if points > crate::ops::plan::MAX_ROWS { points } else { SET_ROWS };
            let sets = (0..points.max(1)).step_by(size).map(|first| Set::of_rows((points - first).min(size)));
            let mut batch = Batch::new();
            batch.push_run(0, Step::default(), sets);
            self.program.load(&batch)?;
        }
        self.points = Some(points);
        Ok(())
    }

    /// Copies the weights for the next calls. Like those, on a GPU it only launches kernels.
    pub fn set_weights(
        &mut self,
        frequencies: &dyn Readable,
        weight: &dyn Readable,
        bias: Option<&dyn Readable>,
    ) -> Result<()> {
        self.map.write(&[("frequencies", Some(frequencies)), ("weight", Some(weight)), ("bias", bias)])
    }

    /// Overwrites `y`.
    pub fn forward(&mut self, points: &dyn Readable, y: &mut dyn Writable) -> Result<()> {
        self.program
            .run_on(Part::Forward, Buffers::new().read("points", self.x, points).write("y", self.y, y))
    }

    /// Overwrites `gradients`, given the gradient `dy` of the result. It needs no forward pass before it.
    /// The gradient of the points must be there, unless the features are [fixed](FourierEmbed::fixed_features).
    pub fn backward(
        &mut self,
        points: &dyn Readable,
        dy: &dyn Readable,
        gradients: EmbedGradients,
    ) -> Result<()> {
        let EmbedGradients { points: d_points, frequencies, weight, bias } = gradients;
        let of_dy = self.dy.ok_or_else(|| {
            Error::input("the embedding was planned without a backward pass")
                .help("plan it with backward(true)")
        })?;
        let buffers = Buffers::new().read("points", self.x, points).read("dy", of_dy, dy);
        let buffers = match (self.dx, d_points) {
            (Some(dx), Some(d_points)) => buffers.write("the gradient of points", dx, d_points),
            (None, None) if frequencies.is_none() => buffers,
            (None, _) => {
                return Err(Error::input("fixed features give the points and the frequencies no gradient"));
            }
            (Some(_), None) => {
                return Err(Error::input("the gradient of the points has no buffer")
                    .help("give one, or plan with fixed_features(true)"));
            }
        };
        self.program.run_on(Part::Backward, buffers)?;
        let names = ["the gradient of frequencies", "the gradient of weight", "the gradient of bias"];
        self.map.read_gradients(
            &mut self.program,
            &mut [(names[0], frequencies), (names[1], weight), (names[2], bias)],
        )
    }
}
