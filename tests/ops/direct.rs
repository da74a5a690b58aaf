//! The direct calls, and tapes that are bound to a caller's buffers. On a GPU every buffer is an
//! allocation of its own with no spare rows, so the emulator catches any access past one.

use std::f64::consts::TAU;
use std::sync::Arc;

use ppe::device::cuda::cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use ppe::device::cuda::cudarc::driver::{CudaContext, CudaSlice, CudaStream, result};
use ppe::ops::Precision::{self, Full, Half};
use ppe::ops::{Add, Batch, Embed, Gelu, Linear, Parameters, Rows, Set, Step, Weights};
use ppe::tape::{Buffers, Part, Tape, WeightMap};
use ppe::{Device, Result};
use ppe_kernels::direct::{
    AttentionPlan, EmbedGradients, FourierEmbed, RawBuffer, Readable, SetAttention, Writable, bf16,
};

use crate::attention::Case;
use crate::harness::{EDGE_LENGTHS, Matrix, Mode, assert_close, check, device};

/// The device under test, on a stream of the test's own.
struct Caller {
    device: Device,
    stream: Option<Arc<CudaStream>>,
}

enum Buffer {
    Host(Vec<f32>),
    Full(CudaSlice<f32>),
    Half(CudaSlice<u16>),
    /// cudarc cannot allocate nothing.
    Empty(RawBuffer),
}

impl Caller {
    fn new() -> Self {
        let stream = device().is_cuda().then(|| CudaContext::new(0).unwrap().new_stream().unwrap());
        Self {
            device: stream.as_ref().map_or_else(Device::cpu, |own| Device::on_stream(own).unwrap()),
            stream,
        }
    }

    fn holding(&self, values: &[f32], precision: Precision) -> Buffer {
        let bits: Vec<u16> = values.iter().map(|&value| bf16::from_f32(value).to_bits()).collect();
        match (&self.stream, precision) {
            (None, _) => Buffer::Host(values.into()),
            // SAFETY: it has no values.
            _ if values.is_empty() => Buffer::Empty(unsafe { RawBuffer::new(0, 0, precision, Some(0)) }),
            (Some(stream), Full) => Buffer::Full(stream.clone_htod(values).unwrap()),
            (Some(stream), Half) => Buffer::Half(stream.clone_htod(&bits).unwrap()),
        }
    }

    fn stale(&self, len: usize, precision: Precision) -> Buffer {
        self.holding(&vec![f32::NAN; len], precision)
    }
}

impl Buffer {
    fn read(&self) -> &dyn Readable {
        match self {
            Self::Host(own) => own,
            Self::Full(own) => own,
            Self::Half(own) => own,
            Self::Empty(own) => own,
        }
    }

    fn write(&mut self) -> &mut dyn Writable {
        match self {
            Self::Host(own) => own,
            Self::Full(own) => own,
            Self::Half(own) => own,
            Self::Empty(own) => own,
        }
    }

    fn values(&self) -> Vec<f32> {
        match self {
            Self::Host(own) => own.clone(),
            Self::Empty(_) => Vec::new(),
            Self::Full(own) => own.stream().clone_dtoh(own).unwrap(),
            Self::Half(own) => own
                .stream()
                .clone_dtoh(own)
                .unwrap()
                .into_iter()
                .map(|bits| bf16::from_bits(bits).to_f32())
                .collect(),
        }
    }
}

fn wave(len: usize, pace: f32) -> Vec<f32> {
    (0..len).map(|place| bf16::from_f32((pace * (place * place % 1009) as f32).sin()).to_f32()).collect()
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, words: &str) {
    let message = result.err().expect("it must be refused").to_string();
    assert!(message.contains(words), "{message}");
}

/// The buffers of a step of attention.
struct Attending {
    inputs: Vec<Buffer>,
    mask: Option<Buffer>,
    y: Buffer,
    log_sums: Buffer,
    dy: Buffer,
    gradients: Vec<Buffer>,
}

impl Attending {
    fn new(caller: &Caller, inputs: &[Vec<f32>], mask: Option<Vec<f32>>, dy: &[f32], size: usize) -> Self {
        Self {
            inputs: inputs.iter().map(|input| caller.holding(input, Half)).collect(),
            mask: mask.map(|mask| caller.holding(&mask, Full)),
            y: caller.stale(dy.len(), Half),
            log_sums: caller.stale(dy.len() / size, Full),
            dy: caller.holding(dy, Half),
            gradients: inputs.iter().map(|input| caller.stale(input.len(), Half)).collect(),
        }
    }

    fn step(&mut self, plan: &mut AttentionPlan) -> Result<()> {
        let qkv: Vec<_> = self.inputs.iter().map(Buffer::read).collect();
        let mask = self.mask.as_ref().map(Buffer::read);
        plan.forward(&qkv, mask, self.y.write(), Some(self.log_sums.write()))?;
        let mut gradients: Vec<_> = self.gradients.iter_mut().map(Buffer::write).collect();
        plan.backward(&qkv, mask, [&self.y, &self.log_sums, &self.dy].map(Buffer::read), &mut gradients)
    }

    fn results(&self) -> Vec<Vec<f32>> {
        [&self.y].into_iter().chain(&self.gradients).map(Buffer::values).collect()
    }
}

/// The tape's attention is checked against the reference. A head depends on no other, so a direct
/// call on the first few, of any total width, must give their bits.
#[test]
fn attention_gives_the_bits_of_the_tape() -> Result<()> {
    let caller = Caller::new();
    let masked = Case { weights: true, dropout: true, ..Case::within(8) };
    for (case, heads, joined) in [(masked, 3, false), (Case::within(16), 2, false), (masked, 4, true)] {
        let (net, inner, own) = (case.net(), case.heads * case.size, heads * case.size);
        let attention = SetAttention::new(heads, case.size).masked(case.weights).dropout(case.dropout);
        let mut plan = attention.joined(joined).backward(true).plan(&caller.device, &[3, 70])?;
        for lengths in [&EDGE_LENGTHS[..], &[5, 0, 66]] {
            let mut run = net.draw(0, lengths);
            run.step.number = 1;
            case.poison(&mut run);
            let found = check(&net, Mode::Upstream, std::slice::from_ref(&run)).remove(0);
            let rows: Vec<_> = (0..run.height(Rows::Tokens)).collect();
            let part = |matrix: &Matrix, part: usize| {
                matrix.select(&rows, part * inner..part * inner + own).to_f32()
            };
            let parts = |matrix: &Matrix| match joined {
                true => vec![matrix.to_f32()],
                false => (0..3).map(|index| part(matrix, index)).collect(),
            };
            let (inputs, mask) = (parts(run.input(0)), case.weights.then(|| run.input(1).to_f32()));
            let mut buffers = Attending::new(&caller, &inputs, mask, &part(&run.upstream, 0), case.size);
            plan.set_lengths(lengths)?;
            plan.set_dropout(if case.dropout { run.step.dropout } else { 0.0 }, run.step.seed)?;
            buffers.step(&mut plan)?;
            let expected = [vec![part(&found[0].matrix, 0)], parts(&found[1].matrix)].concat();
            assert!(buffers.results() == expected, "{heads} heads of {case:?} on {lengths:?}");
        }
    }
    Ok(())
}

#[test]
fn attention_takes_no_sets_and_empty_ones() -> Result<()> {
    let caller = Caller::new();
    for lengths in [&[][..], &[0, 0]] {
        let mut plan = SetAttention::new(2, 16).backward(true).plan(&caller.device, lengths)?;
        Attending::new(&caller, &[vec![], vec![], vec![]], None, &[], 16).step(&mut plan)?;
        assert_refused(
            Attending::new(&caller, &[0.1, 0.2, 0.3].map(|pace| wave(32, pace)), None, &[0.0; 32], 16)
                .step(&mut plan),
            "must have 0",
        );
    }
    Ok(())
}

/// The result, then the gradients of the points, the frequencies, the weight and the bias.
fn plain_embedding(
    points: &[f32],
    frequencies: &[f32],
    weight: &[f32],
    bias: &[f32],
    dy: &[f32],
) -> [Matrix; 5] {
    let (m, width) = (frequencies.len() / 2, bias.len());
    let [x, f, w, dy] = [(2, points), (m, frequencies), (2 * m, weight), (width, dy)]
        .map(|(cols, values)| Matrix::from_f32(cols, values));
    let phases = x.times(&f).map(|turns| TAU * turns);
    let features =
        Matrix::from_fn(
            x.rows,
            2 * m,
            |i, j| if j < m { phases[(i, j)].cos() } else { phases[(i, j - m)].sin() },
        );
    let (y, d_features) = (features.times(&w.transposed()), dy.times(&w));
    let slopes = Matrix::from_fn(x.rows, m, |i, j| {
        TAU * (features[(i, j)] * d_features[(i, m + j)] - features[(i, m + j)] * d_features[(i, j)])
    });
    [
        Matrix::from_fn(x.rows, width, |i, j| y[(i, j)] + f64::from(bias[j])),
        slopes.times(&f.transposed()),
        x.transposed().times(&slopes),
        dy.transposed().times(&features),
        Matrix::from_fn(1, x.rows, |_, _| 1.0).times(&dy),
    ]
}

#[test]
fn the_embedding_and_its_four_gradients_match_plain_arithmetic() -> Result<()> {
    let caller = Caller::new();
    let share = if caller.device.is_cuda() { 0.01 } else { 2e-5 };
    for (m, width, fixed) in [(5, 32, false), (80, 160, false), (5, 32, true)] {
        let mut plan =
            FourierEmbed::new(m, width).backward(true).fixed_features(fixed).plan(&caller.device, 131)?;
        for n in [131, 1, 0] {
            let values = [(2 * n, 0.7), (2 * m, 1.3), (width * 2 * m, 0.3), (width, 2.0), (n * width, 0.9)]
                .map(|(len, pace)| wave(len, pace));
            let expected = plain_embedding(&values[0], &values[1], &values[2], &values[3], &values[4]);
            let [points, frequencies, weight, bias, dy] = values.map(|own| caller.holding(&own, Full));
            let mut found = expected.each_ref().map(|own| caller.stale(own.values.len(), Full));
            let [y, d_points, d_frequencies, d_weight, d_bias] = found.each_mut().map(Buffer::write);
            plan.set_points(n)?;
            plan.set_weights(frequencies.read(), weight.read(), Some(bias.read()))?;
            let (d_points, d_frequencies) = (!fixed).then_some((d_points, d_frequencies)).unzip();
            let gradients = EmbedGradients {
                points: d_points,
                frequencies: d_frequencies,
                weight: Some(d_weight),
                bias: Some(d_bias),
            };
            plan.backward(points.read(), dy.read(), gradients)?;
            plan.forward(points.read(), y)?;
            for (index, (found, expected)) in found.iter().zip(&expected).enumerate() {
                if !(fixed && [1, 2].contains(&index)) {
                    let what = format!("tensor {index} of {n} points, {m} frequencies");
                    assert_close(&what, &Matrix::from_f32(expected.cols, &found.values()), expected, share);
                }
            }
        }
    }
    Ok(())
}

#[test]
fn points_that_are_embedded_twice_get_both_gradients() -> Result<()> {
    let mut parameters = Parameters::new();
    let embed = Embed::new(&mut parameters, 32, 16, 0)?;
    let weights = Weights::frozen(&device(), &parameters, 1)?;
    weights.write(0, &wave(parameters.len(), 0.4))?;
    let gradient = |twice: bool| -> Result<Matrix> {
        let mut tape = Tape::training(&parameters);
        let x = tape.input(Rows::Tokens, 2, Full)?;
        let first = tape.apply(embed.of(x))?;
        let second = if twice { tape.apply(embed.of(x))? } else { first };
        let y = tape.apply(Add(first, second))?;
        let (dy, dx) = (tape.backward_from(y)?, tape.gradient(x)?);
        let (mut program, mut batch) = (tape.compile(&weights)?, Batch::new());
        batch.push_run(0, Step::default(), [Set::of_rows(20)]);
        program.load(&batch)?;
        program.write(x, &wave(40, 0.7))?;
        program.write(dy, &wave(20 * 32, 0.9))?;
        program.run()?;
        Ok(Matrix::from_f32(2, &program.read(dx)?))
    };
    assert_close("the points' gradient", &gradient(true)?, &gradient(false)?, 1e-5);
    Ok(())
}

#[test]
fn a_callers_graph_records_both_calls() -> Result<()> {
    let caller = Caller::new();
    let Some(stream) = &caller.stream else {
        eprintln!("skipped: graphs need PPE_TEST_DEVICE=cuda");
        return Ok(());
    };
    // SAFETY: every buffer of this context is used on one stream.
    unsafe { stream.context().disable_event_tracking() };
    let mut attention = SetAttention::new(2, 16).backward(true).plan(&caller.device, &[3, 70])?;
    let mut embed = FourierEmbed::new(5, 32).backward(true).plan(&caller.device, 73)?;
    let [points, frequencies, weight, dy] =
        [146, 10, 320, 73 * 32].map(|len| caller.holding(&wave(len, 0.7), Full));
    let inputs = [0.1, 0.2, 0.3].map(|pace| wave(73 * 32, pace));
    let fresh = || {
        (
            Attending::new(&caller, &inputs, None, &inputs[0], 16),
            [73 * 32, 146, 320].map(|len| caller.stale(len, Full)),
        )
    };
    let mut step = |(buffers, outputs): &mut (Attending, [Buffer; 3])| {
        let [y, d_points, d_weight] = outputs.each_mut().map(Buffer::write);
        buffers.step(&mut attention)?;
        embed.set_weights(frequencies.read(), weight.read(), None)?;
        embed.forward(points.read(), y)?;
        embed.backward(
            points.read(),
            dy.read(),
            EmbedGradients { points: Some(d_points), weight: Some(d_weight), ..Default::default() },
        )
    };
    let results = |(buffers, outputs): &(Attending, [Buffer; 3])| {
        [buffers.results(), outputs.iter().map(Buffer::values).collect()].concat()
    };

    let (mut recorded, mut plain) = (fresh(), fresh());
    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL).unwrap();
    step(&mut recorded)?;
    let mut late = SetAttention::new(2, 16).backward(true).plan(&caller.device, &[3, 70])?;
    assert_refused(late.set_lengths(&[70, 3]), "while the stream records");
    let graph = stream
        .end_capture(CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH)
        .unwrap()
        .unwrap();
    assert!(results(&recorded).concat().iter().all(|value| value.is_nan()), "recording runs nothing");
    graph.launch().unwrap();
    step(&mut plain)?;
    assert!(results(&recorded) == results(&plain));
    Ok(())
}

#[test]
fn calls_on_cudarcs_buffers_leave_the_threads_context() -> Result<()> {
    let caller = Caller::new();
    if caller.stream.is_none() {
        eprintln!("skipped: contexts need PPE_TEST_DEVICE=cuda");
        return Ok(());
    }
    let mut embed = FourierEmbed::new(5, 32).backward(true).plan(&caller.device, 73)?;
    let [points, frequencies, weight, dy] =
        [146, 10, 320, 73 * 32].map(|len| caller.holding(&wave(len, 0.7), Full));
    let mut outputs = [73 * 32, 146, 320].map(|len| caller.stale(len, Full));
    let [y, d_points, d_weight] = outputs.each_mut().map(Buffer::write);
    let other = CudaContext::new_non_primary(0, 0).unwrap();
    embed.set_weights(frequencies.read(), weight.read(), None)?;
    embed.forward(points.read(), y)?;
    let gradients = EmbedGradients { points: Some(d_points), weight: Some(d_weight), ..Default::default() };
    embed.backward(points.read(), dy.read(), gradients)?;
    assert_eq!(result::ctx::get_current().unwrap(), Some(other.cu_ctx()));
    Ok(())
}

/// Two runs, a pause, and tensors that the weights' gradients read.
#[test]
fn a_bound_tape_gives_the_bits_of_one_that_is_not() -> Result<()> {
    let (caller, mut parameters) = (Caller::new(), Parameters::new());
    let (first, second) = (parameters.affine(32, 32)?, parameters.affine(32, 32)?);
    let (weights, len) = (Weights::frozen(&caller.device, &parameters, 2)?, parameters.len());
    let map = WeightMap::new(&weights, vec![(0..len as u32).rev().collect()])?;
    map.write(&[("weights", Some(caller.holding(&wave(2 * len, 0.4), Full).read()))])?;
    assert_eq!(weights.read(1)?[0], wave(2 * len, 0.4)[2 * len - 1]);
    let record = |pauses: bool| -> Result<_> {
        let mut tape = Tape::training(&parameters);
        let x = tape.input(Rows::Tokens, 32, Half)?;
        let hidden =
            tape.apply(Linear::new(x, first).full_precision()).and_then(|own| tape.apply(Gelu::of(own)))?;
        let y = tape.apply(Linear::new(hidden, second)).and_then(|y| tape.output(y))?;
        if pauses {
            tape.pause();
        }
        let (dy, dx) = (tape.backward_from(y)?, tape.gradient(x)?);
        Ok((tape.compile(&weights)?, [x, y, dy, dx]))
    };
    let mut batch = Batch::new();
    batch.push_run(0, Step::default(), [Set::of_rows(64)]);
    batch.push_run(1, Step::default(), [Set::of_rows(3), Set::of_rows(4)]);
    let (given, upstream) = (wave(71 * 32, 0.7), wave(71 * 32, 0.9));
    let (mut plain, [x, y, dy, dx]) = record(false)?;
    plain.load(&batch)?;
    plain.write(x, &given)?;
    plain.write(dy, &upstream)?;
    plain.run()?;

    let (mut bound, _) = record(true)?;
    bound.bind([x, y, dy, dx])?;
    bound.load(&batch)?;
    let [given, upstream] = [given, upstream].map(|values| caller.holding(&values, Half));
    let ([mut result, mut gradient], mut flat) =
        ([(); 2].map(|()| caller.stale(71 * 32, Half)), caller.stale(2 * len, Full));
    let backward = |gradient| {
        Buffers::new().read("x", x, given.read()).read("dy", dy, upstream.read()).write("dx", dx, gradient)
    };
    let mut unused = caller.stale(71 * 32, Half);
    assert_refused(bound.run_on(Part::Backward, backward(unused.write())), "needs the forward part");
    assert_refused(bound.run(), "has no buffer");
    assert_refused(bound.write(x, &[]), "is bound");
    assert_refused(bound.run_on(Part::Forward, Buffers::new().read("y", y, given.read())), "`y` is written");
    assert_refused(plain.run_on(Part::Whole, Buffers::new().read("x", x, given.read())), "`x` is not bound");
    bound.run_on(Part::Forward, Buffers::new().read("x", x, given.read()).write("y", y, result.write()))?;
    assert_refused(map.read_gradients(&mut bound, &mut [("flat", Some(flat.write()))]), "has not been run");
    bound.run_on(Part::Backward, backward(gradient.write()))?;
    map.read_gradients(&mut bound, &mut [("flat", Some(flat.write()))])?;

    assert!(result.values() == plain.read(y)? && gradient.values() == plain.read(dx)?);
    let expected = [plain.gradient(1)?, plain.gradient(0)?].concat();
    assert!(flat.values().into_iter().rev().eq(expected));
    Ok(())
}

#[test]
fn wrong_shapes_and_buffers_are_refused() -> Result<()> {
    let caller = Caller::new();
    let (on, attention) = (&caller.device, SetAttention::new(2, 16));
    assert_refused(SetAttention::new(2, 20).plan(on, &[1]), "the head size is 20");
    assert_refused(SetAttention::new(0, 16).plan(on, &[1]), "0 heads");
    assert_refused(SetAttention::new(usize::MAX, 16).plan(on, &[1]), "columns");
    assert_refused(attention.scale(f32::NAN).plan(on, &[1]), "scale is NaN");
    assert_refused(attention.plan(on, &[usize::MAX, 2]), "rows");
    assert_refused(FourierEmbed::new(4, 48).plan(on, 1), "a width of 48");
    assert_refused(FourierEmbed::new(usize::MAX, 32).plan(on, 1), "weights");
    assert_refused(FourierEmbed::new(4, 32).plan(on, usize::MAX), "rows");

    let mut plan = attention.plan(on, &[3, 70])?;
    let [x, short, mut y] = [73 * 32, 72 * 32, 73 * 32].map(|len| caller.holding(&wave(len, 0.1), Half));
    let (x, short) = (x.read(), short.read());
    assert_refused(plan.forward(&[x, short, x], None, y.write(), None), "`k` has 2304");
    assert_refused(plan.forward(&[x], None, y.write(), None), "1 buffers were given for q, k, v");
    assert_refused(plan.forward(&[x; 3], Some(x), y.write(), None), "masked(false)");
    assert_refused(plan.backward(&[x; 3], None, [x; 3], &mut []), "without a backward pass");
    assert_refused(plan.set_dropout(0.5, 1), "without dropout");
    if let Some(stream) = &caller.stream {
        let wide = stream.alloc_zeros::<u16>(73 * 32 + 1).unwrap();
        assert_refused(plan.forward(&[x, x, &wide.slice(1..)], None, y.write(), None), "16 bytes");
        assert_refused(plan.forward(&[x, x, &wave(73 * 32, 0.1)], None, y.write(), None), "on the host");
        assert_refused(
            plan.forward(&[x, x, caller.stale(73 * 32, Full).read()], None, y.write(), None),
            "2336 f32",
        );
        assert_refused(
            attention.plan(&Device::cpu(), &[73])?.forward(&[x; 3], None, y.write(), None),
            "on_stream",
        );
    }
    plan.forward(&[x; 3], None, y.write(), None)?;

    let mut dropping = attention.dropout(true).plan(on, &[3, 70])?;
    assert_refused(dropping.set_dropout(1.0, 1), "below 1");
    dropping.set_dropout(0.0, 1)?;
    let before = y.values();
    dropping.forward(&[x; 3], None, y.write(), None)?;
    assert_close(
        "without dropping",
        &Matrix::from_f32(32, &y.values()),
        &Matrix::from_f32(32, &before),
        1e-2,
    );
    Ok(())
}
