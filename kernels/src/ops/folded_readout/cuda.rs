//! Two launches for each direction's work on the tokens (`kernels/cuda/readout.cuh`), and stages for
//! the work on the sets (`readout_sets.cu`).

use super::{Action, Backward, EmbeddedTokens, FoldedReadout, Forward, ReadoutStage, Softmax};
use crate::Result;
use crate::ops::cuda::{Call, Context, Field, Functor, Pass, Stage, functor};
use crate::ops::embed::Kinds;
use crate::ops::gradient::cuda::CHUNK_ROWS;
use crate::ops::gradient::total::Term;
use crate::ops::substitute::Substitute;
use crate::ops::{COLUMN_MULTIPLE, Embed, Precision, Rows, Var};

/// The rows in which the parts of one warp start.
const WINDOW_ROWS: usize = 128;
const MERGE_THREADS: usize = 256;
const MAX_SHARED_BYTES: usize = 99 << 10;
/// With embedded tokens, a block of the backward launch sums one chunk of the gradients.
const CHUNK_WARPS: usize = CHUNK_ROWS / WINDOW_ROWS;

/// Of `SharedRows` in `warp_rows.cuh`.
fn rows_bytes(cols: usize) -> usize {
    16 * (2 * cols + 16)
}

impl EmbeddedTokens {
    /// The features, then a column for each kind of token.
    fn inputs(self) -> usize {
        self.embed.weight.cols + self.embed.table().cols.next_multiple_of(COLUMN_MULTIPLE)
    }

    /// What `readout_points.cu` adds to a block's shared memory.
    fn shared_bytes(self, is_backward: bool) -> usize {
        let table = self.embed.table();
        let of_warps = if is_backward { CHUNK_WARPS * (rows_bytes(self.inputs()) + 4) } else { 0 };
        table.cols * (table.rows + 4) * 4 + of_warps
    }
}

/// Whether a block has the registers and the shared memory for the embedding's gradient.
pub(super) fn fits(source: EmbeddedTokens) -> bool {
    let width = source.embed.weight.rows;
    let shared_bytes = CHUNK_WARPS * 2 * rows_bytes(width) + source.shared_bytes(true);
    !source.embed.learned && width <= 64 && shared_bytes <= MAX_SHARED_BYTES
}

impl Stage for ReadoutStage {
    fn lower(&self, context: &Context) -> Functor {
        let Self(op, action) = *self;
        let (heads, size, width, lanes) = (op.heads, op.queries.cols / op.heads, op.tokens.cols, op.lanes());
        let (weight, bias) = (op.projection.weight, op.projection.bias);
        match action {
            Action::Fold { part, norm, x, d_totals, wide } => functor!(
                context,
                "readout_sets.cu",
                "Fold",
                [heads, size, width, part as u8, lanes, norm.is_some()],
                [weight, bias, norm, x, d_totals, wide]
            ),
            Action::Unfold { part, norm, wide, totals, y } => functor!(
                context,
                "readout_sets.cu",
                "Unfold",
                [heads, size, width, part as u8, lanes, norm.is_some()],
                [weight, bias, norm, wide, totals, y]
            ),
            _ => unreachable!("the work on the tokens has a substitute"),
        }
    }
}

impl Pass for Softmax {
    fn lower(&self, _: &mut Context) -> Result<Vec<Call>> {
        unreachable!("the work on the tokens has a substitute")
    }
}

/// How one direction comes by its tokens.
struct Reader {
    functor: Functor,
    warps: usize,
    shared_bytes: usize,
}

impl Forward {
    fn op(&self) -> FoldedReadout {
        self.softmax.op
    }

    fn scales(&self) -> Option<Var> {
        self.norm.and_then(|norm| norm.scales)
    }

    fn stored_tokens(&self, context: &Context, dx: Option<Var>, accumulates: bool) -> Reader {
        let x = self.op().tokens;
        let precision = if self.norm.is_some() { Precision::Half } else { x.precision };
        let warps = if x.cols <= 256 { 4 } else { 2 };
        let functor = functor!(
            context,
            "readout_tokens.cu",
            "StoredTokens",
            [x.cols, warps, precision.cuda_type(), accumulates, self.norm.is_some()],
            [x, self.scales(), dx]
        );
        Reader { functor, warps, shared_bytes: 0 }
    }

    /// A backward launch has `gradients`: their address, and how many chunks a run has room for.
    fn embedded_tokens(context: &Context, source: EmbeddedTokens, gradients: Option<(u64, usize)>) -> Reader {
        let Embed { frequencies, weight, kinds: Kinds { table, channels, .. }, .. } = source.embed;
        let (is_backward, (sums, chunks)) = (gradients.is_some(), gradients.unwrap_or_default());
        let (warps, weights) = (if is_backward { CHUNK_WARPS } else { 4 }, context.weights);
        let functor = functor!(
            context,
            "readout_points.cu",
            "EmbeddedTokens",
            [weight.rows, warps, frequencies.rows, table.cols, source.norm.is_some(), is_backward],
            [frequencies, weight, table, channels, sums, chunks]
        )
        .after([context.plan.points, weights.values, weights.packed, weights.len]);
        Reader { functor, warps, shared_bytes: source.shared_bytes(is_backward) }
    }

    /// A launch over the tokens, of which `resident_warps` should fit on a multiprocessor.
    fn call(
        &self,
        context: &Context,
        (file, name, sizes): (&'static str, &str, &str),
        reader: Reader,
        resident_warps: usize,
        own: &[u64],
    ) -> Call {
        let (Reader { functor: tokens, warps, shared_bytes }, op) = (reader, self.op());
        let (skipped, site) = (u8::from(op.without_first), self.softmax.site);
        let readout =
            format!("Readout<{}, {}, {skipped}, {}>{sizes}", tokens.cuda_type, op.heads, site.is_some());
        let shared = [
            context.plan.runs,
            context.plan.tiles[Rows::Tokens as usize],
            context.plan.sets,
            self.queries.word(context),
            site.word(context) << 32 | u64::from(op.scale.to_bits()),
        ];
        let mut functor = Functor::new(file, name, &[&readout], [&shared[..], &tokens.fields, own].concat());
        functor.files.extend(tokens.files);
        functor.call(
            context.blocks_of_runs(warps * WINDOW_ROWS),
            32 * warps,
            (resident_warps / warps).max(1),
            warps * 2 * rows_bytes(op.tokens.cols) + shared_bytes,
        )
    }

    /// The fields of `Parts`, with memory for the later ones.
    fn parts(&self, context: &mut Context, wide: Var) -> Result<[u64; 2]> {
        let bytes = context.capacity.tiles[Rows::Tokens as usize].saturating_mul(2 * wide.cols);
        Ok([wide.word(context), context.allocator.uninitialised(bytes)?])
    }

    /// The forward one has the parts' `weights`.
    fn merge(&self, context: &Context, parts: [u64; 2], weights: Option<[u64; 2]>) -> Call {
        let (op, [first, later]) = (self.op(), weights.unwrap_or_default());
        let threads = context.capacity.longest_run[Rows::Sets as usize] * self.queries.cols / 8;
        functor!(
            context,
            "readout_merge.cu",
            "ReadoutMerge",
            [op.heads, op.tokens.cols, op.lanes(), weights.is_some()],
            [first, later, self.log_sums, self.softmax.totals]
        )
        .after([context.plan.runs, context.plan.sets, parts[0], parts[1]])
        .call([threads.div_ceil(MERGE_THREADS), context.capacity.runs], MERGE_THREADS, 1, 0)
    }
}

impl Substitute for Forward {
    fn tensors(&self) -> Vec<Var> {
        let tokens = self.source.is_none().then_some(self.op().tokens);
        [self.queries, self.mixed, self.softmax.totals]
            .into_iter()
            .chain(self.log_sums)
            .chain(tokens)
            .collect()
    }
}

impl Pass for Forward {
    fn lower(&self, context: &mut Context) -> Result<Vec<Call>> {
        let (op, capacity) = (self.op(), context.capacity);
        let parts = self.parts(context, self.mixed)?;
        let mut weights = |count: usize| context.allocator.uninitialised(count.saturating_mul(8 * op.heads));
        let weights = [weights(capacity.rows(Rows::Sets))?, weights(capacity.tiles[Rows::Tokens as usize])?];
        let reader = match self.source {
            Some(source) => Self::embedded_tokens(context, source, None),
            None => self.stored_tokens(context, None, false),
        };
        let (kernel, resident_warps) =
            (("readout_forward.cu", "ReadoutForward", ""), if op.tokens.cols <= 128 { 12 } else { 8 });
        Ok(vec![
            self.call(context, kernel, reader, resident_warps, &[parts, weights].concat()),
            self.merge(context, parts, Some(weights)),
        ])
    }
}

impl Substitute for Backward {
    fn tensors(&self) -> Vec<Var> {
        let Self { forward, d_mixed, d_totals, d_queries, dx } = *self;
        let stored = forward.scales().into_iter().chain([dx.var]).filter(|_| forward.source.is_none());
        forward.tensors().into_iter().chain([d_mixed, d_totals, d_queries]).chain(stored).collect()
    }
}

impl Backward {
    /// Makes room for each chunk's sums of the embedding's gradients, and hands it to their total.
    fn chunk_sums(context: &mut Context, source: EmbeddedTokens) -> Result<(u64, usize)> {
        let params = [source.embed.weight, source.embed.table()];
        let len: usize = params.iter().map(|param| param.padded_len()).sum();
        let chunks = context.capacity.longest_run[Rows::Tokens as usize].div_ceil(CHUNK_ROWS);
        let sums = context.allocator.uninitialised((4 * len).saturating_mul(chunks * context.runs))?;
        let mut address = sums;
        for param in params {
            context.partial_sums.push((param, Term::of_chunks(address, Rows::Tokens, len, chunks)));
            address += 4 * param.padded_len() as u64;
        }
        Ok((sums, chunks))
    }
}

impl Pass for Backward {
    fn lower(&self, context: &mut Context) -> Result<Vec<Call>> {
        let Self { forward, d_mixed, d_totals, d_queries, dx } = *self;
        let (op, parts) = (forward.op(), forward.parts(context, d_queries)?);
        let width = op.tokens.cols;
        let (reader, resident_warps) = match forward.source {
            Some(source) => {
                let gradients = Self::chunk_sums(context, source)?;
                let is_small = width == 32 && source.inputs() <= 192;
                (Forward::embedded_tokens(context, source, Some(gradients)), if is_small { 16 } else { 8 })
            }
            None => (
                forward.stored_tokens(context, Some(dx.var), dx.accumulate),
                if width <= 128 { 12 } else { 8 },
            ),
        };
        let tensors = [
            Some(forward.mixed),
            Some(d_mixed),
            forward.log_sums,
            Some(forward.softmax.totals),
            Some(d_totals),
        ];
        let own = [&parts[..], &tensors.map(|var| var.word(context))];
        let kernel = ("readout_backward.cu", "ReadoutBackward", &*format!(", {}", op.lanes()));
        Ok(vec![
            forward.call(context, kernel, reader, resident_warps, &own.concat()),
            forward.merge(context, parts, None),
        ])
    }
}
