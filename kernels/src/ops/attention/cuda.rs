use super::{Backward, Forward, Overlap};
use crate::Result;
use crate::device::Knob;
use crate::ops::cuda::{Call, Context, Functor, Pass, SetStage, Stage};
use crate::ops::plan::SPAN_ROWS;

const WARPS: usize = 4;

/// How one direction of attention is cut up: see `kernels/cuda/attention.cuh`.
#[derive(Clone, Copy)]
struct Tiling<'a> {
    op: &'a Forward,
    /// 16-row bands of the side that a warp owns.
    bands: usize,
    /// Blocks to a multiprocessor: as many as fit without spills.
    resident: usize,
    /// Of short sets, then of long sets, as are `steps`.
    spans: [usize; 2],
    /// The rows that stream past at a time. 0 leaves out the code for that kind of set.
    steps: [usize; 2],
}

impl<'a> Tiling<'a> {
    /// Heads up to `widest` take long steps of 64. Bits depend on the steps, so they depend on the head alone.
    fn new(op: &'a Forward, spans: [usize; 2], [bands, resident]: [usize; 2], widest: usize) -> Self {
        let steps = [if op.head_size <= 32 { 32 } else { 16 }, if op.head_size <= widest { 64 } else { 32 }];
        Self {
            op,
            bands,
            resident,
            spans,
            steps: [0, 1].map(|kind| if spans[kind] > 0 { steps[kind] } else { 0 }),
        }
    }

    /// For one visit to each short span, and to each long one.
    fn blocks(self) -> [usize; 2] {
        let [short, long] = self.spans.map(|spans| spans * SPAN_ROWS[0] / (16 * self.bands) * self.op.heads);
        [short.div_ceil(WARPS), long]
    }

    /// Of a short set's team, and of a long set's.
    fn buffer_bytes(self) -> [usize; 2] {
        let pitch = ((self.op.head_size / 8) | 1) * 16;
        self.steps.map(|step| 2 * step * (2 * pitch + 12))
    }

    /// A struct with an `AttentionShape`, then its `own` fields.
    fn functor(self, context: &Context, file: &'static str, name: &str, own: &[u64]) -> Functor {
        let Self { op, bands, steps: [short_step, long_step], .. } = self;
        let shape = format!(
            "AttentionShape<{}, {}, {}, {}, {}, {bands}, {short_step}, {long_step}>",
            op.head_size,
            op.heads,
            op.inputs[1].cols / op.y.cols,
            op.weights.is_some(),
            op.site.is_some(),
        );
        let [queries, keys, values] = op.inputs.map(|var| context.address(var));
        let shared = [
            context.plan.spans[0],
            context.plan.spans[1],
            self.spans[0] as u64,
            self.blocks()[1] as u64,
            queries,
            keys,
            values,
            context.address(op.weights),
            context.address(op.log_sums),
            u64::from(op.site.unwrap_or(0)) << 32 | u64::from(op.scale.to_bits()),
        ];
        let mut functor = Functor::new(file, name, &[&shape], [&shared[..], own].concat());
        if op.is_readout() {
            functor.name = name.replace("Attention", "Readout");
        }
        functor
    }
}

impl Forward {
    fn tiling(&self, context: &Context, spans: [usize; 2]) -> Tiling<'_> {
        let [bands, resident] = match self.head_size {
            _ if self.is_readout() => [1, 2],
            ..=32 if self.weights.is_none() => [2, 3],
            0..=64 => [2, 2],
            _ => [1, 2],
        };
        Tiling::new(self, spans, [context.tuning.get(Knob::AttentionBands).min(bands), resident], 64)
    }

    fn functor(&self, context: &Context, tiling: Tiling) -> Functor {
        tiling.functor(context, "attention_forward.cu", "AttentionForward", &[context.address(self.y)])
    }
}

impl SetStage for Forward {
    fn warp_bytes(&self) -> usize {
        Tiling::new(self, [1, 0], [1; 2], 0).buffer_bytes()[0]
    }

    fn stage(&self, context: &Context) -> Functor {
        self.functor(context, self.tiling(context, [context.capacity.spans[0], 0]))
    }
}

impl Pass for Forward {
    fn needs_spans(&self) -> bool {
        true
    }

    fn within_sets(&self) -> Option<&dyn SetStage> {
        (!self.is_readout()).then_some(self as &dyn SetStage)
    }

    fn lower(&self, context: &mut Context) -> Result<Vec<Call>> {
        let tiling = self.tiling(context, context.capacity.spans);
        let ([short, long], [short_bytes, long_bytes]) = (tiling.blocks(), tiling.buffer_bytes());
        let shared_bytes = long_bytes.max(WARPS * short_bytes);
        Ok(vec![self.functor(context, tiling).call(
            [long + short, 1],
            32 * WARPS,
            tiling.resident,
            shared_bytes,
        )])
    }
}

impl Backward {
    fn tiling(&self, spans: [usize; 2]) -> Tiling<'_> {
        let [bands, resident] = match self.forward.head_size {
            ..=32 => [2, 3],
            33..=64 => [1, 3],
            _ => [1, 2],
        };
        Tiling::new(&self.forward, spans, [bands, resident], 32)
    }

    fn functor(&self, context: &Context, tiling: Tiling, name: &str, query_sums: [u64; 3]) -> Functor {
        let [d_queries, d_keys, d_values] = self.gradients;
        let own = [self.dy, self.overlaps, d_queries, d_keys, d_values].map(|var| context.address(var));
        tiling.functor(context, "attention_backward.cu", name, &[&query_sums[..], &own].concat())
    }
}

impl SetStage for Backward {
    fn warp_bytes(&self) -> usize {
        self.forward.warp_bytes()
    }

    fn stage(&self, context: &Context) -> Functor {
        self.functor(context, self.tiling([context.capacity.spans[0], 0]), "AttentionBackward", [0; 3])
            .reading([Some(self.forward.inputs[1])])
    }
}

impl Pass for Backward {
    fn needs_spans(&self) -> bool {
        true
    }

    fn within_sets(&self) -> Option<&dyn SetStage> {
        (!self.forward.is_readout()).then_some(self as &dyn SetStage)
    }

    fn lower(&self, context: &mut Context) -> Result<Vec<Call>> {
        let (tiling, size) = (self.tiling(context.capacity.spans), self.forward.head_size);
        let ([short, long], [short_bytes, long_bytes]) = (tiling.blocks(), tiling.buffer_bytes());
        let exchange_bytes =
            if long > 0 { 2 * 16 * WARPS * tiling.bands * (size + tiling.steps[1]) } else { 0 };
        let shared_bytes = (long_bytes + exchange_bytes).max(WARPS * short_bytes);

        // The fields of `QuerySums` in `attention_query_sums.cu`.
        let pieces = tiling.spans[1] * self.forward.heads;
        let [sums, sizes, peaks] =
            [SPAN_ROWS[1] * size, SPAN_ROWS[1], 2].map(|words| pieces.saturating_mul(4 * words));
        let start = context.workspace(sums.saturating_add(sizes).saturating_add(peaks))?;
        let query_sums =
            [0, sums, sums.saturating_add(sizes)].map(|offset| start.wrapping_add(offset as u64));
        let mut open = self.functor(context, tiling, "OpenAttention", query_sums);
        open.fields.push(context.address(self.forward.y));
        let closing = [&query_sums[..], &[context.address(self.gradients[0])]].concat();
        Ok(vec![
            open.call([pieces + short, 1], 32 * WARPS, 2, (WARPS * short_bytes).max(32)),
            self.functor(context, tiling, "AttentionBackward", query_sums).call(
                [long + short, 1],
                32 * WARPS,
                // The one pass over a long set needs more registers.
                if long > 0 { 2 } else { tiling.resident },
                shared_bytes,
            ),
            tiling.functor(context, "attention_query_sums.cu", "CloseQuerySums", &closing).call(
                [pieces, 1],
                2 * SPAN_ROWS[1],
                2,
                0,
            ),
        ])
    }
}

impl Stage for Overlap {
    fn is_launched(&self) -> bool {
        false
    }

    fn lower(&self, _: &Context) -> Functor {
        unreachable!("the backward pass finds the overlaps")
    }
}
