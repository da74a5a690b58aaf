use super::{AdamW, BETAS, CLIP_EPSILON, EPSILON};
use crate::ops::cuda::{Call, Context, Functor, Pass};
use crate::ops::weights::cuda::{PATCH_SHARED_BYTES, PATCH_THREADS, Patch};
use crate::{Error, Result};

impl Pass for AdamW {
    fn lower(&self, context: &mut Context) -> Result<Vec<Call>> {
        let gradients =
            context.gradients.ok_or_else(|| Error::input("the optimiser needs a backward pass"))?;
        let weights = context.weights;
        let pair = |values: [f32; 2]| bytemuck::cast::<_, u64>(values);
        let rate_factors: Vec<f32> = self
            .params
            .iter()
            .flat_map(|&(param, rate_factor)| vec![rate_factor; Patch::cut(param).len()])
            .collect();
        let fields = [
            context.plan.runs,
            gradients.patches,
            context.allocator.constant(bytemuck::cast_slice(&rate_factors))?,
            gradients.values,
            gradients.run_len,
            gradients.squares,
            weights.values,
            weights.packed,
            weights.moments,
            weights.len,
            weights.progress,
            context.address(self.loss),
            pair(BETAS.map(|beta| (1.0 - beta) as f32)),
            pair([EPSILON, CLIP_EPSILON]),
        ];
        let blocks = [gradients.patch_count, context.capacity.runs];
        Ok(vec![Functor::new("adamw.cu", "AdamW", &[], fields).call(
            blocks,
            PATCH_THREADS,
            1,
            PATCH_SHARED_BYTES,
        )])
    }
}
