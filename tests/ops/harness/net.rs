//! A computation as plain data, from which both a tape and the reference are made.

use std::ops::Range;

use ppe::ops::{Affine, Embed, FourierSums, Param, Parameters, PointTokens, Precision, Rows, Summary};

/// A node's place in its net.
pub type Id = usize;

/// What an input holds. Only `Values` get a gradient.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Values,
    KeyWeights,
    Targets,
}

/// The options of `Linear`.
#[derive(Clone, Debug, Default)]
pub struct Product {
    pub norm: Option<Param>,
    pub frozen_bias: Range<usize>,
    pub dropout: bool,
    pub residual: Option<Id>,
    pub full_precision: bool,
}

/// The options of `Attention`; with `queries` it is a readout.
#[derive(Clone, Copy, Debug, Default)]
pub struct Attend {
    pub queries: Option<Id>,
    pub scale: Option<f32>,
    pub weights: Option<Id>,
    pub dropout: bool,
    /// Whether the device runs a `FoldedReadout` in its place. The tokens must be a product, and any
    /// weights a `PointMask`. An embedding right before that product becomes part of the readout.
    pub folded: bool,
}

#[derive(Clone, Debug)]
pub enum Node {
    Input { name: &'static str, role: Role, precision: Precision },
    Embed { embed: Embed, channels: usize, learned: bool },
    PointTokens { op: PointTokens, channels: usize, cls: bool, coordinates: bool },
    PointMask,
    FourierSums { frequencies: Param, channels: usize, apart: bool, learned: bool },
    Summary { op: Summary, dropout: bool },
    TokenSums { x: Id, skips_first: bool, counted: bool },
    Means { x: Id, with_sums: bool },
    ChannelSums { x: Id, channels: usize },
    ChannelMeans { x: Id, channels: usize, cols: usize },
    Gelu { x: Id, dropout: bool, full_precision: bool },
    LearnedRow(Param),
    Linear { x: Id, affine: Affine, options: Product },
    FeedForward { x: Id, norm: Param, up: Affine, down: Affine, dropout: bool },
    LayerNorm { x: Id, table: Param },
    Attention { tokens: Id, heads: usize, options: Attend },
    FirstRows(Id),
    Add(Id, Id),
    Dropout { x: Id, rate: f32 },
    DropPath { before: Id, after: Id, rate: f32 },
    CrossEntropy { logits: Id, classes: usize },
    BinaryCrossEntropy { logits: Id, targets: Id },
    SquaredError { predictions: Id, targets: Id },
}

/// A parameter, with the middle and the reach of its first row's random values; other rows centre on 0.
pub struct Named {
    pub name: String,
    pub param: Param,
    pub middle: f64,
    pub reach: f64,
}

/// The sizes of [`Net::transformer`].
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub width: usize,
    pub heads: usize,
    pub hidden: usize,
    /// The layers before the readout layer.
    pub full_layers: usize,
}

/// Its result is its last node.
#[derive(Default)]
pub struct Net {
    pub name: String,
    pub parameters: Parameters,
    pub named: Vec<Named>,
    pub nodes: Vec<Node>,
    /// Each node's rows and columns.
    pub shapes: Vec<(Rows, usize)>,
}

impl Net {
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    pub fn result(&self) -> Id {
        self.nodes.len() - 1
    }

    pub fn push(&mut self, node: Node) -> Id {
        self.shapes.push(match node {
            Node::Input { .. } => unreachable!("inputs state their own shape"),
            Node::Embed { embed, .. } => (Rows::Tokens, embed.weight().rows()),
            Node::PointTokens { op, .. } => (Rows::Tokens, op.table().rows()),
            Node::PointMask => (Rows::Tokens, 1),
            Node::FourierSums { frequencies, channels, apart, .. } => {
                let op = FourierSums::new(frequencies, channels);
                (Rows::Sets, if apart { op.apart() } else { op }.cols())
            }
            Node::Summary { op, .. } => (Rows::Sets, op.table().cols()),
            Node::TokenSums { x, counted, .. } => (Rows::Sets, self.shapes[x].1 + 32 * usize::from(counted)),
            Node::Means { x, with_sums } => (Rows::Sets, self.shapes[x].1 << usize::from(with_sums)),
            Node::ChannelSums { x, channels } => {
                (Rows::Sets, channels * self.shapes[x].1 + (1 + channels).next_multiple_of(32))
            }
            Node::Gelu { x, .. } | Node::ChannelMeans { x, .. } => self.shapes[x],
            Node::LearnedRow(table) => (Rows::Sets, table.cols()),
            Node::Linear { x, affine, .. } => (self.shapes[x].0, affine.weight.rows()),
            Node::FeedForward { x, .. } | Node::LayerNorm { x, .. } | Node::Add(x, _) => self.shapes[x],
            Node::Attention { tokens, options, .. } => {
                options.queries.map_or((Rows::Tokens, self.shapes[tokens].1 / 3), |q| self.shapes[q])
            }
            Node::Dropout { x, .. } | Node::DropPath { after: x, .. } => self.shapes[x],
            Node::FirstRows(x) => (Rows::Sets, self.shapes[x].1),
            Node::CrossEntropy { .. } | Node::BinaryCrossEntropy { .. } | Node::SquaredError { .. } => {
                (Rows::Sets, 1)
            }
        });
        self.nodes.push(node);
        self.result()
    }

    fn source(&mut self, name: &'static str, role: Role, shape: (Rows, usize), precision: Precision) -> Id {
        self.shapes.push(shape);
        self.nodes.push(Node::Input { name, role, precision });
        self.result()
    }

    pub fn input(&mut self, name: &'static str, rows: Rows, cols: usize, precision: Precision) -> Id {
        self.source(name, Role::Values, (rows, cols), precision)
    }

    pub fn key_weights(&mut self) -> Id {
        self.source("key weights", Role::KeyWeights, (Rows::Tokens, 1), Precision::Full)
    }

    pub fn targets(&mut self, outputs: usize) -> Id {
        self.source("targets", Role::Targets, (Rows::Sets, outputs), Precision::Full)
    }

    fn name(&mut self, name: String, param: Param, middle: f64, reach: f64) {
        self.named.push(Named { name, param, middle, reach });
    }

    pub fn affine(&mut self, name: &str, outputs: usize, inputs: usize) -> Affine {
        let affine = self.parameters.affine(outputs, inputs).unwrap();
        self.name(format!("{name}.weight"), affine.weight, 0.0, (3.0 / inputs as f64).sqrt());
        self.name(format!("{name}.bias"), affine.bias, 0.0, 0.5);
        affine
    }

    pub fn norm(&mut self, name: &str, width: usize) -> Param {
        let table = self.parameters.norm(width).unwrap();
        self.name(format!("{name}.norm"), table, 1.0, 0.5);
        table
    }

    pub fn embed(&mut self, width: usize, frequencies: usize, channels: usize) -> Id {
        let embed = Embed::new(&mut self.parameters, width, frequencies, channels).unwrap();
        self.name("embed.frequencies".into(), embed.frequencies(), 0.0, 6.0);
        self.name("embed.weight".into(), embed.weight(), 0.0, (3.0 / frequencies as f64).sqrt());
        self.name("embed.table".into(), embed.table(), 0.0, 0.5);
        self.push(Node::Embed { embed, channels, learned: false })
    }

    pub fn table(&mut self, name: &str, rows: usize, cols: usize, reach: f64) -> Param {
        let table = self.parameters.table(rows, cols).unwrap();
        self.name(name.into(), table, 0.0, reach);
        table
    }

    pub fn point_tokens(&mut self, width: usize, channels: usize, cls: bool, coordinates: bool) -> Id {
        let op = PointTokens::new(&mut self.parameters, width, channels).unwrap();
        self.name("points.table".into(), op.table(), 0.0, 0.5);
        self.push(Node::PointTokens { op, channels, cls, coordinates })
    }

    pub fn summary(&mut self, frequencies: usize, channels: usize, dropout: bool) -> Id {
        let op = Summary::new(&mut self.parameters, frequencies, channels).unwrap();
        self.name("summary.frequencies".into(), op.frequencies(), 0.0, 4.0);
        self.name("summary.table".into(), op.table(), 1.0, 0.5);
        self.push(Node::Summary { op, dropout })
    }

    /// Whether its sets are made of points.
    pub fn reads_points(&self) -> bool {
        let reads = |node: &Node| {
            matches!(
                node,
                Node::Embed { .. }
                    | Node::PointTokens { .. }
                    | Node::FourierSums { .. }
                    | Node::ChannelSums { .. }
                    | Node::Summary { .. }
            )
        };
        self.nodes.iter().any(reads)
    }

    /// A product with parameters of its own.
    pub fn linear(&mut self, name: &str, x: Id, outputs: usize, options: Product) -> Id {
        let affine = self.affine(name, outputs, self.shapes[x].1);
        self.push(Node::Linear { x, affine, options })
    }

    /// A feed-forward block with parameters of its own.
    pub fn feed_forward(&mut self, name: &str, x: Id, hidden: usize, dropout: bool) -> Id {
        let width = self.shapes[x].1;
        let norm = self.norm(name, width);
        let up = self.affine(&format!("{name}.up"), hidden, width);
        let down = self.affine(&format!("{name}.down"), width, hidden);
        self.push(Node::FeedForward { x, norm, up, down, dropout })
    }

    /// Every op in a classifier's order, so that stages are fused and buffers reused as in training.
    pub fn transformer(shape: Shape) -> Self {
        let Shape { width, heads, hidden, full_layers } = shape;
        let mut net = Self::new(format!("transformer {shape:?}"));
        let attend = Attend { dropout: true, ..Attend::default() };
        let finish = |net: &mut Self, name: &str, x: Id, mixed: Id| {
            let options = Product { dropout: true, residual: Some(x), ..Product::default() };
            let x = net.linear(&format!("{name}.out"), mixed, width, options);
            net.feed_forward(&format!("{name}.feed"), x, hidden, true)
        };
        let mut x = net.embed(width, 16, 3);
        for layer in 0..full_layers {
            let name = format!("layer{layer}");
            let norm = Some(net.norm(&name, width));
            let options = Product { norm, frozen_bias: width..2 * width, ..Product::default() };
            let tokens = net.linear(&format!("{name}.qkv"), x, 3 * width, options);
            let mixed = net.push(Node::Attention { tokens, heads, options: attend });
            x = finish(&mut net, &name, x, mixed);
        }
        let norm = Some(net.norm("last", width));
        let tokens = net.linear(
            "last.kv",
            x,
            2 * width,
            Product { norm, frozen_bias: 0..width, ..Product::default() },
        );
        let first = net.push(Node::FirstRows(x));
        let queries = Some(net.linear("last.q", first, width, Product { norm, ..Product::default() }));
        let mixed =
            net.push(Node::Attention { tokens, heads, options: Attend { queries, folded: true, ..attend } });
        let x = finish(&mut net, "last", first, mixed);
        let norm = Some(net.norm("head", width));
        let logits = net.linear("head", x, 32, Product { norm, full_precision: true, ..Product::default() });
        net.push(Node::CrossEntropy { logits, classes: 20 });
        net
    }
}
