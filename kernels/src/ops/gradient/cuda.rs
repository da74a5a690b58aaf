//! Two launches: partial sums over chunks of each run's rows, then their ordered total.

use bytemuck::{Pod, Zeroable, cast_slice};

use super::{GradientJob, Gradients, Operand};
use crate::device::Knob;
use crate::ops::cuda::{Call, Context, Functor, Pass};
use crate::ops::weights::cuda::{PATCH_SHARED_BYTES, PATCH_THREADS, Patch};
use crate::ops::{COLUMN_MULTIPLE, Param, Rows};
use crate::{Error, Result};

/// A run's rows are cut into equal chunks of at most this many, unless that makes too many.
const CHUNK_ROWS: usize = 1024;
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
}

/// One of the partial sums that make up a patch's gradient.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Term {
    /// How far it lies behind the patch's own place.
    shift: u32,
    space: u32,
}

/// Gives each use of a parameter a place of its own: first the parameter's, then one past the end.
struct Places {
    len: usize,
    terms: Vec<(Param, Term)>,
}

impl Places {
    fn claim(&mut self, param: Param, space: Rows) -> u32 {
        let mut offset = param.offset;
        if self.terms.iter().any(|(used, _)| *used == param) {
            offset = self.len;
            self.len += param.padded_len();
        }
        self.terms.push((param, Term { shift: (offset - param.offset) as u32, space: space as u32 }));
        offset as u32
    }
}

impl GradientJob {
    /// The whole job as one piece.
    fn piece(&self, context: &Context, places: &mut Places) -> Piece {
        let blank = Piece { bias: u32::MAX, norm: [u32::MAX; 2], ..Piece::zeroed() };
        match self {
            Self::Product { dy, x, weight, bias } => {
                let mut blank = blank;
                if let Operand::Normed { table, .. } = *x {
                    let terms: Vec<u32> =
                        (0..weight.rows / COLUMN_MULTIPLE).map(|_| places.claim(table, dy.rows)).collect();
                    blank.norm = [table.offset as u32, weight.offset as u32];
                    blank.norm_terms = [terms[0], terms.get(1).copied().unwrap_or(0)];
                }
                let (kind, x, frequencies) = match *x {
                    Operand::Tensor(x) | Operand::Normed { standard: x, .. } => (0, x, [0, 0]),
                    Operand::Fourier { tokens, frequencies } => {
                        (1, tokens, [frequencies.offset, frequencies.rows])
                    }
                    Operand::Kinds { tokens, coordinates } => {
                        (if coordinates { 4 } else { 2 }, tokens, [0, 0])
                    }
                };
                Piece {
                    dy: context.address(*dy),
                    x: context.address(x),
                    kind,
                    space: dy.rows as u32,
                    pitch: [weight.rows as u32, weight.cols as u32],
                    weight: places.claim(*weight, dy.rows),
                    bias: bias.as_ref().map_or(u32::MAX, |(bias, _)| places.claim(*bias, dy.rows)),
                    frozen: bias.as_ref().map_or([0; 2], |(_, range)| {
                        [range.start, range.end].map(|col| col.min(dy.cols) as u32)
                    }),
                    frequencies: frequencies.map(|value| value as u32),
                    ..blank
                }
            }
            Self::Bands { bands, table } => Piece {
                x: context.address(*bands),
                kind: 3,
                space: bands.rows as u32,
                pitch: [1, table.padded_len() as u32],
                weight: places.claim(*table, bands.rows),
                ..blank
            },
        }
    }
}

/// Cuts whole jobs into squares of `side`, those that take longest first.
fn cut(jobs: &[Piece], side: u32) -> Vec<Piece> {
    let mut pieces = Vec::new();
    for job in jobs {
        for row in (0..job.pitch[0]).step_by(side as usize) {
            pieces.extend((0..job.pitch[1]).step_by(side as usize).map(|col| Piece {
                first: [row, col],
                count: [side.min(job.pitch[0] - row), side.min(job.pitch[1] - col)],
                bias: if col == 0 { job.bias } else { u32::MAX },
                ..*job
            }));
        }
    }
    pieces.sort_by_key(|piece| (piece.space, piece.kind != 1));
    pieces
}

impl Pass for Gradients {
    fn lower(&self, context: &mut Context) -> Result<Vec<Call>> {
        let mut places = Places { len: context.weights.len as usize, terms: Vec::new() };
        let jobs: Vec<Piece> = self.jobs.iter().map(|job| job.piece(context, &mut places)).collect();
        if u32::try_from(places.len).is_err() {
            return Err(Error::input(format!(
                "the gradients of {} weights, counted by use, are too many",
                places.len
            )));
        }
        let (mut patches, mut term_ranges, mut terms) = (Vec::new(), Vec::new(), Vec::new());
        for param in self.params() {
            let first = terms.len() as u32;
            terms.extend(places.terms.iter().filter(|(used, _)| *used == param).map(|(_, term)| *term));
            patches.extend(Patch::cut(param));
            term_ranges.resize(patches.len(), [first, terms.len() as u32]);
        }

        let (capacity, tuned_for) = (context.capacity, context.tuned_for);
        let [chunks, tuned_chunks] = [capacity, tuned_for]
            .map(|own| own.longest_run[0].max(own.longest_run[1]).div_ceil(CHUNK_ROWS).clamp(1, MAX_CHUNKS));
        // Large squares read less; small ones spread a small batch over the card. The bits are the same.
        let is_wide = jobs.iter().any(|job| job.kind == 0 && job.pitch[0].min(job.pitch[1]) >= 128);
        let [blocks, stages] =
            [Knob::GradientBlocks, Knob::GradientStages].map(|knob| context.tuning.get(knob));
        let fills_card =
            cut(&jobs, 128).len() * tuned_chunks * tuned_for.runs >= blocks * context.multiprocessors;
        // Large squares leave no registers for coordinates.
        let has_coordinates = jobs.iter().any(|job| job.kind == 4);
        let side = if is_wide && fills_card && !has_coordinates { 128 } else { 64 };
        let pieces = cut(&jobs, side as u32);

        let allocator = &mut *context.allocator;
        let buffers = GradientBuffers {
            values: allocator.zeroed(4 * places.len * chunks * context.runs)?,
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
            pieces.len() as u64,
            context.weights.values,
            context.weights.len,
        ];
        let total = [
            buffers.patches,
            allocator.constant(cast_slice(&term_ranges))?,
            allocator.constant(cast_slice(&terms))?,
            buffers.squares,
        ];
        Ok(vec![
            Functor::new(
                "gradient.cu",
                "PartialGradients",
                &[&chunking, &side, &stages, &has_coordinates],
                [sums, partial].concat(),
            )
            .call(
                [pieces.len() * chunks, capacity.runs],
                2 * side,
                256 / side,
                stages * 2 * STEP_ROWS * side * 2,
            ),
            Functor::new("gradient_total.cu", "TotalGradients", &[&chunking], [sums, total].concat()).call(
                [patches.len(), capacity.runs],
                PATCH_THREADS,
                1,
                PATCH_SHARED_BYTES,
            ),
        ])
    }
}
