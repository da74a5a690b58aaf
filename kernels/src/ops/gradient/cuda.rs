//! Two launches: partial sums over chunks of each run's rows, then their ordered total.

use bytemuck::{Pod, Zeroable, cast_slice};

use super::total::{Term, Totals};
use super::{GradientJob, Gradients, HeadProducts, Operand};
use crate::device::Knob;
use crate::ops::cuda::{Call, Context, Functor, Pass};
use crate::ops::weights::cuda::{PATCH_SHARED_BYTES, PATCH_THREADS};
use crate::ops::{Affine, COLUMN_MULTIPLE, Extent, Param, Rows, Var};
use crate::{Error, Result};

/// A run's rows are cut into equal chunks of at most this many, unless that makes too many.
pub(crate) const CHUNK_ROWS: usize = 1024;
const MAX_CHUNKS: usize = 16;
/// Rows of both operands in each buffer of the copy pipeline.
const STEP_ROWS: usize = 32;

/// What the optimiser reads.
#[derive(Clone, Copy)]
pub(crate) struct GradientBuffers {
    /// Each run's flat gradient starts `run_len` values after the last one's.
    pub values: u64,
    pub run_len: u64,
    pub patches: u64,
    pub patch_count: usize,
    /// `[runs, patch_count]`: each patch's sum of squares.
    pub squares: u64,
}

/// One block's square of one job: see `kernels/cuda/gradient.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Piece {
    dy: u64,
    x: u64,
    /// For a head of the values: its column of the [totals](HeadProducts::totals), and their rows' length.
    totals: u64,
    totals_pitch: u32,
    /// The matrix's columns.
    inputs: u32,
    kind: u32,
    space: u32,
    /// For `dy`, then for `x`: the row's length, the piece's first column, and its column count.
    pitch: [u32; 2],
    first: [u32; 2],
    count: [u32; 2],
    /// Where the job's weight and bias go in a chunk's partial sums. `u32::MAX` is no bias.
    weight: u32,
    bias: u32,
    frozen: [u32; 2],
    /// Their offset in the weights, and their count.
    frequencies: [u32; 2],
    /// The offsets in the weights of a norm's table, or `u32::MAX`, and of the matrix.
    norm: [u32; 2],
    /// Where the first and the second term of that table go. Each 32 outputs give one.
    norm_terms: [u32; 2],
    chunk: u32,
    /// The number of the first of the job's patches if the job is all of their gradient, or `u32::MAX`.
    first_patch: u32,
}

/// Gives each use of a parameter a place of its own: first the parameter's, then one past the end.
struct Places {
    len: usize,
    claims: Vec<(Param, Rows, usize)>,
}

impl Places {
    fn claim(&mut self, param: Param, space: Rows) -> u32 {
        let mut offset = param.offset;
        if self.claims.iter().any(|&(used, ..)| used == param) {
            offset = self.len;
            self.len += param.padded_len();
        }
        self.claims.push((param, space, offset));
        offset as u32
    }
}

impl Piece {
    /// For a matrix of this shape, which lies at `offset` in the weights and may follow a `norm`.
    fn new(shape: [usize; 2], offset: usize, space: Rows, norm: Option<Param>, places: &mut Places) -> Self {
        let count = shape.map(|side| side as u32);
        let claim =
            |table| (0..shape[0].div_ceil(COLUMN_MULTIPLE)).map(|_| places.claim(table, space)).collect();
        let terms: Vec<u32> = norm.map(claim).unwrap_or_default();
        Self {
            inputs: count[1],
            space: space as u32,
            pitch: count,
            count,
            bias: u32::MAX,
            norm: [norm.map_or(u32::MAX, |table| table.offset as u32), offset as u32],
            norm_terms: [0, 1].map(|term| terms.get(term).copied().unwrap_or(0)),
            first_patch: u32::MAX,
            ..Self::zeroed()
        }
    }

    /// Whether it makes whole patches of the gradient of `param`, in that parameter's own place.
    fn can_square(&self, param: Param) -> bool {
        matches!(self.kind, 0 | 5)
            && param.range().contains(&(self.weight as usize))
            && (self.count[0] as usize).is_multiple_of(COLUMN_MULTIPLE)
    }
}

impl HeadProducts {
    fn pieces(self, context: &Context, places: &mut Places) -> Vec<Piece> {
        let Self { factors, heads, totals, projection: Affine { weight, bias }, norm } = self;
        let (size, width) = (weight.rows / 2 / heads, weight.cols);
        let [d_weight, d_bias] = [weight, bias].map(|param| places.claim(param, Rows::Sets));
        let piece = |number: usize| {
            let (head, first, (dy, x)) = (number % heads, number * size, factors[number / heads]);
            let column =
                |var: Var, col: usize| context.address(var) + (col * var.precision.gpu_bytes()) as u64;
            Piece {
                dy: column(dy, head * size),
                x: column(x, head * width),
                totals: if number < heads { 0 } else { column(totals, head) },
                totals_pitch: totals.cols as u32,
                kind: 5,
                pitch: [dy.cols as u32, x.cols as u32],
                weight: d_weight.wrapping_add((first * width) as u32),
                bias: d_bias.wrapping_add(first as u32),
                ..Piece::new([size, width], weight.offset + first * width, Rows::Sets, norm, places)
            }
        };
        (0..2 * heads).map(piece).collect()
    }
}

impl GradientJob {
    /// A piece for each of its products.
    fn pieces(&self, context: &Context, places: &mut Places) -> Vec<Piece> {
        match self {
            Self::Product { dy, x, weight, bias } => {
                let norm = if let Operand::Normed { table, .. } = *x { Some(table) } else { None };
                let (kind, x, frequencies) = match *x {
                    Operand::Tensor(x) | Operand::Normed { standard: x, .. } => (0, x, [0, 0]),
                    Operand::Fourier { tokens, frequencies } => {
                        (1, tokens, [frequencies.offset, frequencies.rows])
                    }
                    Operand::Kinds { tokens, coordinates } => {
                        (if coordinates { 4 } else { 2 }, tokens, [0, 0])
                    }
                };
                vec![Piece {
                    dy: context.address(*dy),
                    x: context.address(x),
                    kind,
                    weight: places.claim(*weight, dy.rows),
                    bias: bias.as_ref().map_or(u32::MAX, |(bias, _)| places.claim(*bias, dy.rows)),
                    frozen: bias.as_ref().map_or([0; 2], |(_, range)| {
                        [range.start, range.end].map(|col| col.min(dy.cols) as u32)
                    }),
                    frequencies: frequencies.map(|value| value as u32),
                    ..Piece::new([weight.rows, weight.cols], weight.offset, dy.rows, norm, places)
                }]
            }
            Self::Bands { bands, table } => vec![Piece {
                x: context.address(*bands),
                kind: 3,
                weight: places.claim(*table, bands.rows),
                ..Piece::new([1, table.padded_len()], table.offset, bands.rows, None, places)
            }],
            Self::Heads(own) => own.pieces(context, places),
        }
    }
}

/// Cuts whole jobs into squares of `side`, those that take longest first.
fn cut(jobs: &[Piece], side: u32) -> Vec<Piece> {
    let mut pieces = Vec::new();
    for job in jobs {
        for row in (0..job.count[0]).step_by(side as usize) {
            pieces.extend((0..job.count[1]).step_by(side as usize).map(|col| Piece {
                first: [row, col],
                count: [side.min(job.count[0] - row), side.min(job.count[1] - col)],
                bias: if col == 0 { job.bias } else { u32::MAX },
                ..*job
            }));
        }
    }
    pieces.sort_by_key(|piece| piece.kind != 1);
    pieces
}

/// How many chunks a run with this many rows has.
fn chunk_count(rows: usize) -> usize {
    rows.div_ceil(CHUNK_ROWS).clamp(1, MAX_CHUNKS)
}

/// A copy of each piece for each chunk that its rows may have.
fn spread(pieces: &[Piece], capacity: &Extent) -> Vec<Piece> {
    let mut blocks = Vec::new();
    for space in [Rows::Tokens, Rows::Sets] {
        for chunk in 0..chunk_count(capacity.longest_run[space as usize]) as u32 {
            let own = pieces.iter().filter(|piece| piece.space == space as u32);
            blocks.extend(own.map(|&piece| Piece { chunk, ..piece }));
        }
    }
    blocks
}

impl Pass for Gradients {
    fn lower(&self, context: &mut Context) -> Result<Vec<Call>> {
        let mut places = Places { len: context.weights.len as usize, claims: Vec::new() };
        let (mut jobs, mut terms) = (Vec::new(), std::mem::take(&mut context.partial_sums));
        for job in self.gpu_jobs() {
            match *job {
                GradientJob::Bands { bands, table } if bands.rows == Rows::Sets => {
                    terms.push((table, Term::of_bands(context.address(bands), table)));
                }
                _ => jobs.extend(job.pieces(context, &mut places)),
            }
        }
        if u32::try_from(places.len).is_err() {
            return Err(Error::input(format!(
                "the gradients of {} weights, counted by use, are too many",
                places.len
            )));
        }
        let (capacity, tuned_for) = (context.capacity, context.tuned_for);
        let chunks_of = |job: &Piece, extent: Extent| chunk_count(extent.longest_run[job.space as usize]);
        let [chunks, tuned_chunks] =
            [capacity, tuned_for].map(|own| jobs.iter().map(|job| chunks_of(job, own)).max().unwrap_or(1));
        let values = context.allocator.zeroed(4 * places.len * chunks * context.runs)?;
        terms.extend(places.claims.iter().map(|&(param, space, offset)| {
            (param, Term::of_chunks(values + 4 * offset as u64, space, places.len, chunks))
        }));

        let mut totals = Totals::default();
        for param in self.params() {
            let own = || terms.iter().filter(|(used, _)| *used == param).map(|&(_, term)| term);
            let mut squared_chunks = None;
            for job in jobs.iter_mut().filter(|job| job.can_square(param) && own().count() == 1) {
                let earlier = (job.weight as usize - param.offset) / COLUMN_MULTIPLE.pow(2);
                job.first_patch = (totals.patches.len() + earlier) as u32;
                squared_chunks = Some(chunks_of(job, capacity));
            }
            totals.push(param, own(), squared_chunks);
        }
        let Totals { patches, totals, terms } = totals;

        // Large squares read less; small ones spread a small batch over the card. The bits are the same.
        let is_wide = jobs.iter().any(|job| job.kind == 0 && job.count[0].min(job.count[1]) >= 128);
        let [blocks, stages] =
            [Knob::GradientBlocks, Knob::GradientStages].map(|knob| context.tuning.get(knob));
        let fills_card =
            cut(&jobs, 128).len() * tuned_chunks * tuned_for.runs >= blocks * context.multiprocessors;
        // Large squares leave no registers for coordinates.
        let has_coordinates = jobs.iter().any(|job| job.kind == 4);
        let side = if is_wide && fills_card && !has_coordinates { 128 } else { 64 };
        let pieces = spread(&cut(&jobs, side as u32), &capacity);

        let allocator = &mut *context.allocator;
        let buffers = GradientBuffers {
            values,
            run_len: (places.len * chunks) as u64,
            patches: allocator.constant(cast_slice(&patches))?,
            patch_count: patches.len(),
            squares: allocator.uninitialised(4 * patches.len() * context.runs)?,
        };
        context.gradients = Some(buffers);
        let chunking = format!("Chunks<{CHUNK_ROWS}, {MAX_CHUNKS}>");
        let sums = [context.plan.runs, buffers.values, buffers.run_len, places.len as u64];
        let partial = [
            allocator.constant(cast_slice(&pieces))?,
            buffers.squares,
            patches.len() as u64,
            context.weights.values,
            context.weights.len,
        ];
        let total = [
            allocator.constant(cast_slice(&totals))?,
            allocator.constant(cast_slice(&terms))?,
            buffers.squares,
            patches.len() as u64,
        ];
        Ok(vec![
            Functor::new(
                "gradient.cu",
                "PartialGradients",
                &[&chunking, &side, &stages, &has_coordinates],
                [&sums[..], &partial].concat(),
            )
            .call(
                [pieces.len(), capacity.runs],
                2 * side,
                256 / side,
                stages * 2 * STEP_ROWS * side * 2,
            ),
            Functor::new("gradient_total.cu", "TotalGradients", &[&chunking], [sums, total].concat()).call(
                [totals.len(), capacity.runs],
                PATCH_THREADS,
                1,
                PATCH_SHARED_BYTES,
            ),
        ])
    }
}
