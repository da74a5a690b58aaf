//! Runs a net on the device under test.

use ppe::Result;
use ppe::ops::{
    Add, Attention, Batch, BinaryCrossEntropy, CrossEntropy, EmbeddedTokens, FeedForward, FirstRows,
    FoldedReadout, FourierSums, Gelu, LayerNorm, LearnedRow, Linear, Means, PointMask, Set, SquaredError,
    TokenSums, Var, Weights,
};
use ppe::tape::{Program, Tape};

use super::compare::assert_matches_reference;
use super::net::Role;
use super::{Attend, Matrix, Net, Node, Run, Tensor, device};

/// The size of every group; a batch holds some of its runs.
const GROUP: usize = 4;

/// How the tape ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Inference,
    /// Backward from the result, with the run's upstream gradient.
    Upstream,
    /// Backward from the mean loss.
    Loss,
    /// The same, then an optimiser step.
    Learn,
}

/// Compares one batch with the reference, and returns each run's tensors.
pub fn check(net: &Net, mode: Mode, runs: &[Run]) -> Vec<Vec<Tensor>> {
    Runner::new(net, mode).check(runs)
}

/// A batch that carries the runs' points, or whose sets fit those points if it is made over them.
pub fn batch(mut batch: Batch, net: &Net, runs: &[Run]) -> Batch {
    let embeds = net.reads_points();
    let mut first = 0;
    for run in runs {
        let sets = run.sets.iter().zip(&run.labels).zip(&run.set_weights).map(|((rows, &label), &weight)| {
            let points = first + rows.start + 1..first + rows.end;
            if embeds { Set::of_points(points) } else { Set::of_rows(rows.len()) }.label(label).weight(weight)
        });
        batch.push_run(run.index, run.step, sets);
        first += run.points.len();
    }
    batch
}

/// The tensors of a recorded net.
struct Handles {
    nodes: Vec<Var>,
    upstream: Option<Var>,
    gradients: Vec<(&'static str, Var)>,
}

pub struct Runner<'a> {
    net: &'a Net,
    mode: Mode,
    handles: Handles,
    pub weights: Weights,
    pub program: Program,
}

impl<'a> Runner<'a> {
    pub fn new(net: &'a Net, mode: Mode) -> Self {
        Self::on(&device(), net, mode)
    }

    pub fn on(device: &ppe::Device, net: &'a Net, mode: Mode) -> Self {
        let make = || -> Result<Self> {
            let (tape, handles) = record(net, mode)?;
            let weights = if mode == Mode::Learn { Weights::trainable } else { Weights::frozen };
            let weights = weights(device, &net.parameters, GROUP)?;
            Ok(Self { net, mode, handles, program: tape.compile(&weights)?, weights })
        };
        make().unwrap_or_else(|error| panic!("{}: {error}", net.name))
    }

    pub fn write_weights(&self, runs: &[Run]) {
        for run in runs {
            let values: Vec<f32> = run.weights.iter().map(|&weight| weight as f32).collect();
            self.weights.write(run.index, &values).unwrap();
        }
    }

    /// [`Self::run`], then [`Self::compare`].
    pub fn check(&mut self, runs: &[Run]) -> Vec<Vec<Tensor>> {
        let found = self.run(runs);
        self.compare(runs, &found);
        found
    }

    pub fn compare(&self, runs: &[Run], found: &[Vec<Tensor>]) {
        assert_matches_reference(self.net, self.mode, runs, found);
    }

    /// Writes the runs' weights, then takes a [`Self::step`].
    pub fn run(&mut self, runs: &[Run]) -> Vec<Vec<Tensor>> {
        self.write_weights(runs);
        self.step(runs)
    }

    /// For each run: the result, the inputs' gradients, then the parameters'.
    pub fn step(&mut self, runs: &[Run]) -> Vec<Vec<Tensor>> {
        let mut batch = batch(Batch::new(), self.net, runs);
        batch.points_mut().extend(runs.iter().flat_map(|run| &run.points));
        self.step_on(&batch, runs)
    }

    pub fn step_on(&mut self, batch: &Batch, runs: &[Run]) -> Vec<Vec<Tensor>> {
        self.try_step(batch, runs).unwrap_or_else(|error| panic!("{}: {error}", self.net.name))
    }

    fn try_step(&mut self, batch: &Batch, runs: &[Run]) -> Result<Vec<Vec<Tensor>>> {
        let Self { net, handles, program, .. } = self;
        program.load(batch)?;
        for (id, &var) in handles.nodes.iter().enumerate().filter(|(id, _)| runs[0].inputs[*id].is_some()) {
            let values = runs.iter().flat_map(|run| &run.inputs[id]).flat_map(Matrix::to_f32);
            program.write(var, &values.collect::<Vec<f32>>())?;
        }
        if let Some(var) = handles.upstream {
            program.write(var, &runs.iter().flat_map(|run| run.upstream.to_f32()).collect::<Vec<f32>>())?;
        }
        program.run()?;

        let mut read = |var: Var| -> Result<Vec<Matrix>> {
            let values = program.read(var)?;
            let mut rest = values.as_slice();
            let own =
                |run: &Run| rest.split_off(..run.height(var.rows()) * var.cols()).expect("too few rows");
            let matrices = runs.iter().map(own).map(|own| Matrix::from_f32(var.cols(), own)).collect();
            assert!(rest.is_empty(), "{}: an output has too many rows", net.name);
            Ok(matrices)
        };
        let y = handles.nodes[net.result()];
        let mut found: Vec<_> =
            read(y)?.into_iter().map(|own| vec![Tensor::new("result", Some(y.rows()), own)]).collect();
        for &(name, var) in &handles.gradients {
            for (tensors, own) in found.iter_mut().zip(read(var)?) {
                tensors.push(Tensor::gradient(name, Some(var.rows()), own));
            }
        }
        for (tensors, run) in found.iter_mut().zip(runs).filter(|_| self.mode != Mode::Inference) {
            let mut flat = program.gradient(run.index)?;
            for named in &net.named {
                let own = &mut flat[named.param.range()];
                tensors.push(Tensor::gradient(&named.name, None, Matrix::from_f32(named.param.cols(), own)));
                own.fill(0.0);
            }
            let diverged =
                tensors.iter().flat_map(|tensor| &tensor.matrix.values).any(|value| !value.is_finite());
            let stray = flat.iter().position(|&value| value != 0.0).filter(|_| !diverged);
            assert_eq!(stray, None, "{}: run {} has a gradient between parameters", net.name, run.index);
        }
        Ok(found)
    }
}

impl Net {
    pub fn tape(&self, mode: Mode) -> Tape {
        record(self, mode).unwrap().0
    }
}

fn record(net: &Net, mode: Mode) -> Result<(Tape, Handles)> {
    let mut tape = if mode == Mode::Inference { Tape::inference } else { Tape::training }(&net.parameters);
    let mut nodes = Vec::new();
    let folds =
        net.nodes.iter().any(|node| matches!(node, Node::Attention { options, .. } if options.folded));
    for (node, &(rows, cols)) in net.nodes.iter().zip(&net.shapes) {
        let var = match *node {
            Node::Input { precision, .. } => tape.input(rows, cols, precision),
            Node::Attention { tokens, heads, options } if options.folded => {
                fold(&mut tape, net, &nodes, tokens, heads, options)
            }
            Node::FirstRows(x) => match net.nodes[x] {
                Node::Embed { embed, .. } if folds => tape.apply(embed.cls()),
                _ => apply(&mut tape, node, &nodes),
            },
            _ => apply(&mut tape, node, &nodes),
        }?;
        assert_eq!((var.rows(), var.cols(), var.precision()), (rows, cols, net.precision(nodes.len())));
        nodes.push(var);
    }
    let y = tape.output(nodes[net.result()])?;
    let mut handles = Handles { nodes, upstream: None, gradients: Vec::new() };
    match mode {
        Mode::Inference => return Ok((tape, handles)),
        Mode::Upstream => handles.upstream = Some(tape.backward_from(y)?),
        Mode::Loss => tape.backward(y)?,
        Mode::Learn => tape.minimise(y)?,
    }
    for (node, &var) in net.nodes.iter().zip(&handles.nodes) {
        if let Node::Input { name, role: Role::Values, .. } = *node {
            handles.gradients.push((name, tape.gradient(var)?));
        }
    }
    Ok((tape, handles))
}

/// A readout that makes no use of the keys and values in node `product`.
fn fold(
    tape: &mut Tape,
    net: &Net,
    vars: &[Var],
    product: usize,
    heads: usize,
    attend: Attend,
) -> Result<Var> {
    let Node::Linear { x, affine: projection, ref options } = net.nodes[product] else {
        panic!("not a product")
    };
    let (queries, dropout, without_first) =
        (vars[attend.queries.unwrap()], attend.dropout, attend.weights.is_some());
    let scale = attend.scale.unwrap_or(((queries.cols() / heads) as f32).sqrt().recip());
    let op = FoldedReadout { queries, tokens: vars[x], projection, heads, scale, dropout, without_first };
    match (&net.nodes[x], options.norm) {
        (&Node::Embed { embed, learned, .. }, norm) => {
            tape.apply(op.reading(EmbeddedTokens { embed: embed.learned(learned), norm }))
        }
        (_, Some(table)) => tape.apply(op.reading(LayerNorm { x: vars[x], table })),
        (_, None) => tape.apply(op),
    }
}

fn apply(tape: &mut Tape, node: &Node, vars: &[Var]) -> Result<Var> {
    match node.clone() {
        Node::Input { .. } => unreachable!("an input is not an op"),
        Node::Embed { embed, learned, .. } => tape.apply(embed.learned(learned)),
        Node::PointTokens { op, cls, coordinates, .. } => {
            let op = if cls { op } else { op.without_cls() };
            tape.apply(if coordinates { op } else { op.without_coordinates() })
        }
        Node::PointMask => tape.apply(PointMask),
        Node::FourierSums { frequencies, channels, apart, learned } => {
            let op = FourierSums::new(frequencies, channels).learned(learned);
            tape.apply(if apart { op.apart() } else { op })
        }
        Node::Summary { op, dropout } => tape.apply(op.dropout(dropout)),
        Node::TokenSums { x, skips_first, counted } => {
            let op = TokenSums::of(vars[x]);
            let op = if skips_first { op.without_first() } else { op };
            tape.apply(if counted { op.with_count() } else { op })
        }
        Node::Means { x, with_sums } => {
            let op = Means::of(vars[x]);
            tape.apply(if with_sums { op.with_sums() } else { op })
        }
        Node::ChannelSums { x, channels } => tape.apply(TokenSums::of(vars[x]).apart(channels)),
        Node::ChannelMeans { x, channels, cols } => tape.apply(Means::of(vars[x]).apart(channels, cols)),
        Node::Gelu { x, dropout, full_precision } => {
            let op = Gelu::of(vars[x]).dropout(dropout);
            tape.apply(if full_precision { op.full_precision() } else { op })
        }
        Node::LearnedRow(table) => tape.apply(LearnedRow(table)),
        Node::Linear { x, affine, options } => {
            let mut op =
                Linear::new(vars[x], affine).frozen_bias(options.frozen_bias).dropout(options.dropout);
            op = options.norm.into_iter().fold(op, Linear::norm);
            op = options.residual.map(|id| vars[id]).into_iter().fold(op, Linear::residual);
            tape.apply(if options.full_precision { op.full_precision() } else { op })
        }
        Node::FeedForward { x, norm, up, down, dropout } => {
            tape.apply(FeedForward { x: vars[x], norm, up, down, dropout })
        }
        Node::LayerNorm { x, table } => tape.apply(LayerNorm { x: vars[x], table }),
        Node::Attention { tokens, heads, options } => {
            let mut op = match options.queries {
                Some(queries) => Attention::readout(vars[queries], vars[tokens], heads),
                None => Attention::within(vars[tokens], heads),
            };
            op = options.scale.into_iter().fold(op, Attention::scale);
            op = options.weights.map(|id| vars[id]).into_iter().fold(op, Attention::weights);
            tape.apply(op.dropout(options.dropout))
        }
        Node::FirstRows(x) => tape.apply(FirstRows(vars[x])),
        Node::Add(a, b) => tape.apply(Add(vars[a], vars[b])),
        Node::Dropout { x, rate } => tape.apply(ppe::ops::Dropout { x: vars[x], rate }),
        Node::DropPath { before, after, rate } => {
            tape.apply(ppe::ops::DropPath { before: vars[before], after: vars[after], rate })
        }
        Node::CrossEntropy { logits, classes } => tape.apply(CrossEntropy { logits: vars[logits], classes }),
        Node::BinaryCrossEntropy { logits, targets } => {
            tape.apply(BinaryCrossEntropy { logits: vars[logits], targets: vars[targets] })
        }
        Node::SquaredError { predictions, targets } => {
            tape.apply(SquaredError { predictions: vars[predictions], targets: vars[targets] })
        }
    }
}
