use super::{Backward, Forward, Overlap};
use crate::Result;
use crate::ops::cuda::{Call, Context, Functor, Pass, Stage};
use crate::ops::plan::SPAN_ROWS;

const WARPS: usize = 4;

/// How one direction of attention is cut up: see `kernels/cuda/attention.cuh`.
struct Tiling {
    /// 16-row bands of the side that a warp owns.
    bands: usize,
    /// Blocks to a multiprocessor: as many as fit without spills.
    resident: usize,
}

impl Forward {
    /// One launch in which every span is visited `sides` times.
    fn call(
        &self,
        context: &Context,
        file: &'static str,
        name: &str,
        tiling: Tiling,
        sides: usize,
        own: &[u64],
    ) -> Call {
        let Tiling { bands, resident } = tiling;
        let [short_spans, long_spans] = context.capacity.spans;
        let teams_per_span = SPAN_ROWS[0] / (16 * bands) * self.heads;
        let (short_blocks, long_blocks) =
            ((short_spans * teams_per_span).div_ceil(WARPS), long_spans * teams_per_span);
        // Bits depend on these, so they depend on the head size alone. 0 leaves that path out.
        let step = |spans: usize, widest: usize| match spans {
            0 => 0,
            _ if self.head_size <= widest => widest,
            _ => widest / 2,
        };
        let (short_step, long_step) = (step(short_spans, 32), step(long_spans, 64));
        let pitch = ((self.head_size / 8) | 1) * 16;
        let shared_bytes = 2 * long_step.max(WARPS * short_step) * (2 * pitch + 12);

        let shape = format!(
            "AttentionShape<{}, {}, {}, {}, {}, {bands}, {short_step}, {long_step}>",
            self.head_size,
            self.heads,
            self.inputs[1].cols / self.y.cols,
            self.weights.is_some(),
            self.site.is_some(),
        );
        let [queries, keys, values] = self.inputs.map(|var| context.address(var));
        let shared = [
            context.plan.spans[0],
            context.plan.spans[1],
            short_spans as u64,
            long_blocks as u64,
            queries,
            keys,
            values,
            context.address(self.weights),
            context.address(self.log_sums),
            u64::from(self.site.unwrap_or(0)) << 32 | u64::from(self.scale.to_bits()),
        ];
        let mut functor = Functor::new(file, name, &[&shape], [&shared[..], own].concat());
        if self.is_readout() {
            functor.name = name.replace("Attention", "Readout");
        }
        functor.call([sides * (long_blocks + short_blocks), 1], 32 * WARPS, resident, shared_bytes)
    }
}

impl Pass for Forward {
    fn lower(&self, context: &mut Context) -> Result<Vec<Call>> {
        let tiling = match self.head_size {
            _ if self.is_readout() => Tiling { bands: 1, resident: 2 },
            ..=32 if self.weights.is_none() => Tiling { bands: 2, resident: 3 },
            0..=64 => Tiling { bands: 2, resident: 2 },
            _ => Tiling { bands: 1, resident: 2 },
        };
        Ok(vec![self.call(
            context,
            "attention_forward.cu",
            "AttentionForward",
            tiling,
            1,
            &[context.address(self.y)],
        )])
    }
}

impl Pass for Backward {
    fn lower(&self, context: &mut Context) -> Result<Vec<Call>> {
        let tiling = match self.forward.head_size {
            ..=32 => Tiling { bands: 2, resident: 3 },
            33..=64 => Tiling { bands: 1, resident: 3 },
            _ => Tiling { bands: 1, resident: 2 },
        };
        let [d_queries, d_keys, d_values] = self.gradients;
        let own = [self.dy, self.overlaps, d_queries, d_keys, d_values].map(|var| context.address(var));
        Ok(vec![self.forward.call(context, "attention_backward.cu", "AttentionBackward", tiling, 2, &own)])
    }
}

impl Stage for Overlap {
    fn lower(&self, context: &Context) -> Functor {
        let heads = self.overlaps.cols;
        let fields = [self.y, self.dy, self.overlaps].map(|var| context.address(var));
        Functor::new("attention_overlap.cu", "Overlap", &[&(self.y.cols / heads), &heads], fields)
            .reading([Some(self.y)])
    }
}
