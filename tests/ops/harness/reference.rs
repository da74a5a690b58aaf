//! What each op means, in terms of the f64 autograd.

use std::collections::HashMap;
use std::ops::Range;

use ppe::ops::dropout::{Mask, Site};
use ppe::ops::{Affine, Embed, Param, Precision, Rows, Summary};

use super::autograd::{Graph, Head, Value};
use super::net::{Id, Role};
use super::{Arithmetic, Attend, Matrix, Mode, Net, Node, Run, Tensor};

/// The tensors that [`Runner::run`](super::Runner::run) gives for this run, in the same order.
pub fn evaluate(net: &Net, run: &Run, mode: Mode, arithmetic: Arithmetic) -> Vec<Tensor> {
    let mut graph = Graph::new(arithmetic);
    let mut leaf = |param: Param| {
        let values = run.weights[param.range()].to_vec();
        graph.leaf(Matrix { rows: param.rows(), cols: param.cols(), values })
    };
    let params = net.parameters.all().iter().map(|&param| (param, leaf(param))).collect();
    let mut pass = Pass { net, run, mode, graph, params, values: Vec::new(), sites: 0 };
    let mut leaves = Vec::new();
    for id in 0..net.nodes.len() {
        let value = pass.node(id);
        leaves.push(value);
        let stored = if net.precision(id) == Precision::Half { pass.graph.stored(value) } else { value };
        pass.values.push(stored);
    }

    let Pass { mut graph, params, values, .. } = pass;
    let y = values[net.result()];
    let mut tensors = vec![Tensor::new("result", Some(net.shapes[net.result()].0), graph.value(y).clone())];
    match mode {
        Mode::Inference => return tensors,
        Mode::Upstream => graph.backward(y, run.upstream.clone()),
        Mode::Loss | Mode::Learn => graph.backward(y, run.upstream.map(|_| 1.0)),
    }
    for (id, node) in net.nodes.iter().enumerate() {
        if let Node::Input { name, role: Role::Values, .. } = node {
            tensors.push(Tensor::gradient(name, Some(net.shapes[id].0), graph.gradient(leaves[id]).clone()));
        }
    }
    for named in &net.named {
        tensors.push(Tensor::gradient(&named.name, None, graph.gradient(params[&named.param]).clone()));
    }
    tensors
}

struct Pass<'a> {
    net: &'a Net,
    run: &'a Run,
    mode: Mode,
    graph: Graph,
    params: HashMap<Param, Value>,
    values: Vec<Value>,
    sites: Site,
}

impl Pass<'_> {
    fn node(&mut self, id: Id) -> Value {
        let run = self.run;
        match self.net.nodes[id].clone() {
            Node::Input { .. } => self.graph.leaf(run.inputs[id].clone().unwrap()),
            Node::Embed { embed, channels, learned } => {
                let features = self.features(embed.frequencies(), learned);
                let features = self.graph.stored(features);
                let waves = self.graph.product(features, self.params[&embed.weight()]);
                let vectors = self.kinds(embed.table(), channels, true, false);
                self.graph.add(waves, vectors)
            }
            Node::PointTokens { op, channels, cls, coordinates } => {
                self.kinds(op.table(), channels, cls, coordinates)
            }
            Node::PointMask => {
                self.graph.leaf(Matrix::from_fn(run.points.len(), 1, |row, _| self.weight(id, row)))
            }
            Node::FourierSums { frequencies, channels, apart, learned } => {
                let features = self.features(frequencies, learned);
                self.fourier_sums(features, channels, apart, self.net.shapes[id].1)
            }
            Node::Summary { op, dropout } => {
                let summary = self.summary(op);
                self.dropped(summary, dropout)
            }
            Node::TokenSums { x, skips_first, .. } => {
                let members = self.members(skips_first, |_| true);
                let (cols, all) = (self.net.shapes[x].1, self.net.shapes[id].1);
                let counts = self.counts(&members, cols, all);
                let sums = self.graph.mixed(members, self.values[x], shifted(cols, 0, all));
                self.graph.add(sums, counts)
            }
            Node::Means { x, .. } => {
                let (cols, all) = (self.net.shapes[x].1, self.net.shapes[id].1);
                let copies = Matrix::from_fn(cols, all, |from, to| f64::from(from == to % cols));
                let copies =
                    self.graph.mixed(shifted(run.sets.len(), 0, run.sets.len()), self.values[x], copies);
                let divisor = |set: usize, col| if col < cols { run.sets[set].len().max(2) - 1 } else { 1 };
                self.graph.scaled(
                    copies,
                    Matrix::from_fn(run.sets.len(), all, |set, col| 1.0 / divisor(set, col) as f64),
                )
            }
            Node::ChannelSums { x, channels } => {
                self.fourier_sums(self.values[x], channels, true, self.net.shapes[id].1)
            }
            Node::ChannelMeans { x, channels, cols } => {
                let share = |set: usize, col: usize| {
                    let counts = |&row: &usize| {
                        col >= channels * cols || run.points[row].channel as usize == col / cols
                    };
                    1.0 / run.sets[set].clone().skip(1).filter(counts).count().max(1) as f64
                };
                self.graph
                    .scaled(self.values[x], Matrix::from_fn(run.sets.len(), self.net.shapes[x].1, share))
            }
            Node::Gelu { x, dropout, .. } => {
                let factors = self.factors(self.values[x], dropout);
                self.graph.gelu(self.values[x], &factors)
            }
            Node::LearnedRow(table) => {
                let ones = Matrix::from_fn(run.sets.len(), 1, |_, _| 1.0);
                self.graph.mixed(ones, self.params[&table], shifted(table.cols(), 0, table.cols()))
            }
            Node::Linear { x, affine, options } => {
                let x = self.values[x];
                let x = options.norm.map_or(x, |table| self.graph.norm(x, self.params[&table]));
                let y = self.affine(x, affine, options.frozen_bias);
                let y = self.dropped(y, options.dropout);
                options.residual.map_or(y, |residual| self.graph.add(y, self.values[residual]))
            }
            Node::FeedForward { x, norm, up, down, dropout } => {
                let normed = self.graph.norm(self.values[x], self.params[&norm]);
                let raised = self.affine(normed, up, 0..0);
                let factors = self.factors(raised, dropout);
                let hidden = self.graph.gelu(raised, &factors);
                let branch = self.affine(hidden, down, 0..0);
                let branch = self.dropped(branch, dropout);
                self.graph.add(branch, self.values[x])
            }
            Node::LayerNorm { x, table } => self.graph.norm(self.values[x], self.params[&table]),
            Node::Attention { tokens, heads, options } => self.attention(id, tokens, heads, options),
            Node::FirstRows(x) => {
                let rows = run.sets.iter().map(|set| set.start).collect();
                self.graph.select(self.values[x], rows, 0..self.net.shapes[x].1)
            }
            Node::Add(a, b) => self.graph.add(self.values[a], self.values[b]),
            Node::Dropout { x, rate } => {
                let factors = self.fixed_factors(x, rate, |row, col| (row, col));
                self.graph.scaled(self.values[x], factors)
            }
            Node::DropPath { before, after, rate } => {
                let of_sets = self.net.shapes[after].0 == Rows::Sets;
                let start = |row| run.sets.iter().find(|set| set.contains(&row)).unwrap().start;
                let factors =
                    self.fixed_factors(after, rate, |row, _| (if of_sets { row } else { start(row) }, 0));
                let rest = self.graph.scaled(self.values[before], factors.map(|factor| 1.0 - factor));
                let kept = self.graph.scaled(self.values[after], factors);
                self.graph.add(kept, rest)
            }
            Node::CrossEntropy { logits, classes } => {
                let smoothing = f64::from(run.step.smoothing);
                let wanted = Matrix::from_fn(run.sets.len(), classes, |set, class| {
                    smoothing / classes as f64
                        + (1.0 - smoothing) * f64::from(run.labels[set] == class as u32)
                });
                let logits = self.columns(logits, 0..classes);
                let losses = self.graph.cross_entropy(logits, wanted);
                self.shares(losses)
            }
            Node::BinaryCrossEntropy { logits, targets } => {
                let smoothing = f64::from(run.step.smoothing);
                let targets = run.inputs[targets].as_ref().unwrap();
                let logits = self.columns(logits, 0..targets.cols);
                let losses = self.graph.column_losses(logits, targets, |x, target| {
                    let (target, sum) = (target + smoothing * (0.5 - target), 1.0 + x.exp());
                    [sum.ln() - target * x, x.exp() / sum - target]
                });
                self.shares(losses)
            }
            Node::SquaredError { predictions, targets } => {
                let targets = run.inputs[targets].as_ref().unwrap();
                let predictions = self.columns(predictions, 0..targets.cols);
                let losses =
                    self.graph.column_losses(predictions, targets, |x, y| [(x - y).powi(2), 2.0 * (x - y)]);
                self.shares(losses)
            }
        }
    }

    fn columns(&mut self, x: Id, cols: Range<usize>) -> Value {
        self.graph.select(self.values[x], (0..self.run.height(self.net.shapes[x].0)).collect(), cols)
    }

    fn shares(&mut self, losses: Value) -> Value {
        let weights = Matrix::from_f32(1, &self.run.set_weights);
        let total: f64 = weights.values.iter().sum();
        self.graph.scaled(losses, weights.map(|weight| weight / total))
    }

    fn affine(&mut self, x: Value, affine: Affine, frozen: Range<usize>) -> Value {
        let product = self.graph.product(x, self.params[&affine.weight]);
        self.graph.biased(product, self.params[&affine.bias], frozen)
    }

    fn site(&mut self, dropout: bool) -> Option<Site> {
        (dropout && self.mode != Mode::Inference).then(|| {
            self.sites += 1;
            self.sites
        })
    }

    fn factors(&mut self, x: Value, dropout: bool) -> Matrix {
        let mask = self.site(dropout).map(|site| Mask::of_rows(&self.run.step, site));
        let Matrix { rows, cols, .. } = *self.graph.value(x);
        Matrix::from_fn(rows, cols, |row, col| factor(mask, row, col))
    }

    /// `place` gives each value's row and column of the mask.
    fn fixed_factors(&mut self, x: Id, rate: f32, place: impl Fn(usize, usize) -> (usize, usize)) -> Matrix {
        let mask = self.site(rate > 0.0).map(|site| Mask::of_rows(&self.run.step, site).at_rate(rate));
        let Matrix { rows, cols, .. } = *self.graph.value(self.values[x]);
        Matrix::from_fn(rows, cols, |row, col| {
            let (row, col) = place(row, col);
            factor(mask, row, col)
        })
    }

    fn dropped(&mut self, x: Value, dropout: bool) -> Value {
        let factors = self.factors(x, dropout);
        self.graph.scaled(x, factors)
    }

    fn is_point(&self, row: usize) -> bool {
        self.run.sets.iter().all(|set| set.start != row)
    }

    /// A row of the key weights in node `id`.
    fn weight(&self, id: Id, row: usize) -> f64 {
        self.run.inputs[id].as_ref().map_or(f64::from(self.is_point(row)), |weights| weights[(row, 0)])
    }

    fn features(&mut self, frequencies: Param, learned: bool) -> Value {
        let points = self.run.points.iter().enumerate();
        let points =
            points.map(|(row, x)| self.is_point(row).then(|| [x.birth, x.death].map(f64::from))).collect();
        let mut table = self.params[&frequencies];
        if !learned {
            table = self.graph.leaf(self.graph.value(table).clone());
        }
        self.graph.waves(table, points, (2 * frequencies.rows()).next_multiple_of(32))
    }

    fn kinds(&mut self, table: Param, channels: usize, cls: bool, coordinates: bool) -> Value {
        let mut kinds = Matrix::zeros(self.run.height(Rows::Tokens), table.cols());
        for set in &self.run.sets {
            kinds[(set.start, Embed::CLS_COLUMN)] = f64::from(cls);
            for row in set.clone().skip(1) {
                let point = self.run.points[row];
                kinds[(row, Embed::BIAS_COLUMN)] = 1.0;
                if (point.channel as usize) < channels {
                    kinds[(row, Embed::FIRST_CHANNEL_COLUMN + point.channel as usize)] = 1.0;
                }
                if coordinates {
                    kinds.row_mut(row)[table.cols() - 2..]
                        .copy_from_slice(&[point.birth, point.death].map(f64::from));
                }
            }
        }
        let kinds = self.graph.leaf(kinds);
        self.graph.product(kinds, self.params[&table])
    }

    /// `[sets, tokens]`: 1 where the token is in the set, and its channel is `wanted`.
    fn members(&self, skips_first: bool, wanted: impl Fn(usize) -> bool) -> Matrix {
        let Run { sets, points, .. } = self.run;
        Matrix::from_fn(sets.len(), points.len(), |set, row| {
            let is_skipped = skips_first && row == sets[set].start;
            f64::from(sets[set].contains(&row) && !is_skipped && wanted(points[row].channel as usize))
        })
    }

    /// Each set's number of members in `column`, if there is such a one of `cols`.
    fn counts(&mut self, members: &Matrix, column: usize, cols: usize) -> Value {
        let count = |set, col| if col == column { members.row(set).iter().sum() } else { 0.0 };
        self.graph.leaf(Matrix::from_fn(members.rows, cols, count))
    }

    fn fourier_sums(&mut self, features: Value, channels: usize, apart: bool, cols: usize) -> Value {
        let (width, groups) = (self.graph.value(features).cols, if apart { channels } else { 1 });
        let mut y = self.counts(&self.members(true, |_| true), groups * width, cols);
        for channel in 0..channels {
            let counts =
                self.counts(&self.members(true, |own| own == channel), groups * width + 1 + channel, cols);
            y = self.graph.add(y, counts);
        }
        for group in 0..groups {
            let members = self.members(true, |own| !apart || own == group);
            let sums = self.graph.mixed(members, features, shifted(width, group * width, cols));
            y = self.graph.add(y, sums);
        }
        y
    }

    fn summary(&mut self, op: Summary) -> Value {
        let features = self.features(op.frequencies(), false);
        let (features, table) = (self.graph.value(features), self.graph.value(self.params[&op.table()]));
        let Run { sets, points, .. } = self.run;
        let summary = Matrix::from_fn(sets.len(), table.cols, |set, col| {
            let block = col / op.block_cols();
            let rows = sets[set].clone().skip(1).filter(|&row| points[row].channel as usize == block / 2);
            let term = |row: usize| {
                let lifetime = f64::from(points[row].death - points[row].birth).abs().min(2.0);
                features[(row, col % op.block_cols())] * if block % 2 == 1 { lifetime } else { 1.0 }
            };
            let sum = rows.clone().map(term).sum::<f64>() / (rows.count().max(1) as f64).sqrt();
            sum * table[(0, col)] + table[(1, col)]
        });
        self.graph.leaf(summary)
    }

    fn attention(&mut self, id: Id, tokens: Id, heads: usize, options: Attend) -> Value {
        let (run, inner, all) = (self.run, self.net.shapes[id].1, self.net.shapes[tokens].1);
        let (size, site) = (inner / heads, self.site(options.dropout));
        let weight = |row: usize| options.weights.map_or(1.0, |id| self.weight(id, row));
        let mut parts = Vec::new();
        for (index, set) in run.sets.iter().enumerate() {
            let keys: Vec<usize> = set.clone().filter(|&row| weight(row) > 0.0).collect();
            let (queries, first_query) =
                if options.queries.is_some() { (vec![index], index) } else { (keys.clone(), set.start) };
            for head in 0..heads {
                let mask = site.map(|site| Mask::of_attention(&run.step, site, index as u32, head as u32));
                parts.push(Head {
                    dropout: Matrix::from_fn(queries.len(), keys.len(), |query, key| {
                        factor(mask, queries[query] - first_query, keys[key] - set.start)
                    }),
                    log_weights: keys.iter().map(|&row| weight(row).ln()).collect(),
                    queries: queries.clone(),
                    keys: keys.clone(),
                    cols: head * size..(head + 1) * size,
                });
            }
        }
        let qkv = [
            self.columns(options.queries.unwrap_or(tokens), 0..inner),
            self.columns(tokens, all - 2 * inner..all - inner),
            self.columns(tokens, all - inner..all),
        ];
        self.graph.attention(qkv, options.scale.map_or((size as f64).sqrt().recip(), f64::from), parts)
    }
}

fn factor(mask: Option<Mask>, row: usize, col: usize) -> f64 {
    mask.map_or(1.0, |mask| mask.factor(row as u32, col as u32).into())
}

/// Multiplied from the right, it moves `cols` columns to `first` and on, among `all`.
fn shifted(cols: usize, first: usize, all: usize) -> Matrix {
    Matrix::from_fn(cols, all, |from, to| f64::from(first + from == to))
}
