//! Attention within each set, on a caller's buffers.

use crate::ops::{Attention, Batch, HEAD_SIZES, Parameters, Precision, Rows, Set, Step, Var, Weights};
use crate::tape::{Buffers, Part, Program, Readable, Tape, Writable};
use crate::{Device, Error, Result};

/// `dropout(softmax(scale q kᵀ + ln mask)) v` for each head of each set.
///
/// The sets' tokens are packed end to end, and `q`, `k`, `v` and the result are each
/// `[tokens, heads, size]`: f32 on the CPU and bf16 on a GPU. A padded batch is sets of one length
/// with a [mask](Self::masked).
///
/// ```
/// use ppe_kernels::Device;
/// use ppe_kernels::direct::SetAttention;
///
/// let mut attention = SetAttention::new(2, 16).plan(&Device::cpu(), &[3, 0, 1])?;
/// let (q, k, v) = (vec![0.1; 4 * 32], vec![0.2; 4 * 32], vec![0.3; 4 * 32]);
/// let mut y = vec![0.0; 4 * 32];
/// attention.forward(&[&q, &k, &v], None, &mut y, None)?;
/// assert!((y[0] - 0.3).abs() < 1e-6);
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SetAttention {
    heads: usize,
    size: usize,
    scale: Option<f32>,
    joined: bool,
    masked: bool,
    dropout: bool,
    backward: bool,
}

impl SetAttention {
    /// `size` is one of [`HEAD_SIZES`]. Pad any other with zeros, and set the [scale](Self::scale).
    pub fn new(heads: usize, size: usize) -> Self {
        Self { heads, size, scale: None, joined: false, masked: false, dropout: false, backward: false }
    }

    /// Sets the positive factor of the scores. The default is one over the root of the head size.
    #[must_use]
    pub fn scale(self, scale: f32) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// Whether `q`, `k` and `v` come as one buffer, `[tokens, 3, heads, size]`, as their gradients then do.
    #[must_use]
    pub fn joined(self, joined: bool) -> Self {
        Self { joined, ..self }
    }

    /// Whether calls take a mask: one f32 weight for each token. Weight k stands for k equal keys. A
    /// token whose weight is not above 0 is never read, and its result and gradients are zeros.
    #[must_use]
    pub fn masked(self, masked: bool) -> Self {
        Self { masked, ..self }
    }

    /// Whether it can drop probabilities: see [`AttentionPlan::set_dropout`].
    #[must_use]
    pub fn dropout(self, dropout: bool) -> Self {
        Self { dropout, ..self }
    }

    /// Whether it has a backward pass. The forward pass then saves `log_sums` for it.
    #[must_use]
    pub fn backward(self, backward: bool) -> Self {
        Self { backward, ..self }
    }

    /// Compiles it for sets of these lengths.
    pub fn plan(self, device: &Device, lengths: &[usize]) -> Result<AttentionPlan> {
        let Self { heads, size, .. } = self;
        if !HEAD_SIZES.contains(&size) {
            return Err(Error::input(format!("the head size is {size}; the kernels have {HEAD_SIZES:?}"))
                .help("pad each head with zeros to the next of these, and set the scale"));
        }
        let parameters = Parameters::new();
        let mut tape =
            if self.backward || self.dropout { Tape::training } else { Tape::inference }(&parameters);
        let (count, parts) = if self.joined { (1, 3) } else { (3, 1) };
        let mut input = |cols, precision| tape.input(Rows::Tokens, cols, precision);
        let inputs = (0..count).map(|_| input(heads.saturating_mul(parts * size), Precision::Half));
        let inputs = inputs
            .collect::<Result<Vec<_>>>()
            .map_err(|error| error.at(format!("{heads} heads of {size}")))?;
        let mask = self.masked.then(|| input(1, Precision::Full)).transpose()?;
        let op = match inputs[..] {
            [q, k, v] => Attention::apart([q, k, v], heads),
            _ => Attention::within(inputs[0], heads),
        };
        let op = self.scale.into_iter().fold(mask.into_iter().fold(op, Attention::weights), Attention::scale);
        let (y, log_sums) = op.dropout(self.dropout).record_any_width(tape.recording())?;
        let log_sums = log_sums.filter(|_| self.backward).map(|var| tape.output(var)).transpose()?;
        tape.output(y)?;
        tape.pause();
        let dy = self.backward.then(|| tape.backward_from(y)).transpose()?;
        let gradients = inputs.iter().filter(|_| self.backward).map(|&input| tape.gradient(input));
        let gradients = gradients.collect::<Result<Vec<_>>>()?;

        let mut program = tape.compile(&Weights::frozen(device, &parameters, 1)?)?;
        program.bind(
            inputs
                .iter()
                .chain(&gradients)
                .copied()
                .chain([mask, Some(y), log_sums, dy].into_iter().flatten()),
        )?;
        let (step, can_drop) = (Step::default(), self.dropout);
        let mut plan = AttentionPlan {
            program,
            inputs,
            mask,
            y,
            log_sums,
            dy,
            gradients,
            can_drop,
            step,
            lengths: Vec::new(),
            is_loaded: false,
        };
        plan.set_lengths(lengths).map(|()| plan)
    }
}

/// A [`SetAttention`] for some sets' lengths. It keeps nothing between calls, so one serves every layer.
pub struct AttentionPlan {
    program: Program,
    inputs: Vec<Var>,
    mask: Option<Var>,
    y: Var,
    log_sums: Option<Var>,
    dy: Option<Var>,
    gradients: Vec<Var>,
    can_drop: bool,
    step: Step,
    lengths: Vec<usize>,
    /// False after a change that failed.
    is_loaded: bool,
}

impl AttentionPlan {
    /// Plans for other sets. On a GPU that queues one upload, and waits only if the plan must grow.
    pub fn set_lengths(&mut self, lengths: &[usize]) -> Result<()> {
        self.set(lengths, self.step)
    }

    /// Makes the next calls drop this share of the probabilities. The same seed drops the same ones, so
    /// a backward pass needs the seed of its forward pass. On a GPU this queues one upload.
    pub fn set_dropout(&mut self, rate: f32, seed: u64) -> Result<()> {
        let lengths = self.lengths.clone();
        self.set_lengths_and_dropout(&lengths, rate, seed)
    }

    /// Both, in one upload.
    pub fn set_lengths_and_dropout(&mut self, lengths: &[usize], rate: f32, seed: u64) -> Result<()> {
        if rate != 0.0 && !self.can_drop {
            return Err(
                Error::input("the attention was planned without dropout").help("plan it with dropout(true)")
            );
        }
        self.set(lengths, Step { dropout: rate, seed, ..Step::default() })
    }

    fn set(&mut self, lengths: &[usize], step: Step) -> Result<()> {
        if self.is_loaded && self.lengths == lengths && self.step == step {
            return Ok(());
        }
        self.is_loaded = false;
        let mut batch = Batch::new();
        // A batch must have a set.
        let sets = if lengths.is_empty() { &[0] } else { lengths };
        batch.push_run(0, step, sets.iter().map(|&rows| Set::of_rows(rows)));
        self.program.load(&batch)?;
        (self.lengths, self.step, self.is_loaded) = (lengths.into(), step, true);
        Ok(())
    }

    /// Overwrites `y` from `qkv`, which is three buffers, or one if they are joined. With a backward
    /// pass it also overwrites `log_sums`, `[tokens, heads]` in f32.
    pub fn forward(
        &mut self,
        qkv: &[&dyn Readable],
        mask: Option<&dyn Readable>,
        y: &mut dyn Writable,
        log_sums: Option<&mut dyn Writable>,
    ) -> Result<()> {
        let mut buffers = self.operands(qkv, mask)?.write("y", self.y, y);
        if let Some((var, log_sums)) = paired("log_sums", "backward", self.log_sums, log_sums)? {
            buffers = buffers.write("log_sums", var, log_sums);
        }
        self.program.run_on(Part::Forward, buffers)
    }

    /// Overwrites `gradients`, which are shaped as `qkv`. It takes the buffers of the forward pass, and
    /// the gradient `dy` of its result.
    pub fn backward(
        &mut self,
        qkv: &[&dyn Readable],
        mask: Option<&dyn Readable>,
        [y, log_sums, dy]: [&dyn Readable; 3],
        gradients: &mut [&mut dyn Writable],
    ) -> Result<()> {
        let (saved, of_dy) = self.log_sums.zip(self.dy).ok_or_else(|| {
            Error::input("the attention was planned without a backward pass")
                .help("plan it with backward(true)")
        })?;
        let mut buffers = self
            .operands(qkv, mask)?
            .read("y", self.y, y)
            .read("log_sums", saved, log_sums)
            .read("dy", of_dy, dy);
        let names = self.names(["dq", "dk", "dv", "d_qkv"], gradients.len())?;
        for ((name, &var), gradient) in names.zip(&self.gradients).zip(gradients) {
            buffers = buffers.write(name, var, *gradient);
        }
        self.program.run_on(Part::Backward, buffers)
    }

    fn operands<'a>(&self, qkv: &[&'a dyn Readable], mask: Option<&'a dyn Readable>) -> Result<Buffers<'a>> {
        let inputs = self
            .names(["q", "k", "v", "qkv"], qkv.len())?
            .zip(self.inputs.iter().copied().zip(qkv.iter().copied()));
        let mask = paired("mask", "masked", self.mask, mask)?.map(|pair| ("mask", pair));
        Ok(inputs
            .chain(mask)
            .fold(Buffers::new(), |buffers, (name, (var, buffer))| buffers.read(name, var, buffer)))
    }

    /// The first three, or the last if they are joined.
    fn names(
        &self,
        names: [&'static str; 4],
        given: usize,
    ) -> Result<impl Iterator<Item = &'static str> + use<>> {
        let own = if self.inputs.len() == 3 { 0..3 } else { 3..4 };
        if given != own.len() {
            return Err(Error::input(format!("{given} buffers were given for {}", names[own].join(", ")))
                .help("give three, or one if the attention was planned with joined(true)"));
        }
        Ok(own.map(move |index| names[index]))
    }
}

/// A buffer with its tensor. Both are there if the plan's `option` is set, and neither otherwise.
fn paired<T>(name: &str, option: &str, var: Option<Var>, buffer: Option<T>) -> Result<Option<(Var, T)>> {
    if var.is_some() != buffer.is_some() {
        let (planned, fault) = if var.is_some() { (true, "is missing") } else { (false, "was given") };
        return Err(Error::input(format!(
            "`{name}` {fault}, and the attention was planned with {option}({planned})"
        )));
    }
    Ok(var.zip(buffer))
}
