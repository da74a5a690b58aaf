use super::{Forward, FourierSums, MAX_LIFETIME, Pieces};
use crate::Result;
use crate::ops::Var;
use crate::ops::cuda::{Call, Context, Functor, Pass, Stage, functor};
use crate::ops::pieces::PIECE_ROWS;
use crate::ops::substitute::Substitute;

const WARPS: usize = 4;

impl Stage for Forward {
    fn lower(&self, _: &Context) -> Functor {
        unreachable!("the stage has a substitute")
    }
}

impl Substitute for Forward {
    fn tensors(&self) -> Vec<Var> {
        [self.pieces.later, self.pieces.y].into_iter().chain(self.summary.map(|own| own.y)).collect()
    }
}

impl Pass for Forward {
    fn lower(&self, context: &mut Context) -> Result<Vec<Call>> {
        let FourierSums { frequencies, channels, apart, lifetimes, .. } = self.op;
        let (Pieces { later, y }, pieces) = (self.pieces, self.pieces.lower(context).cuda_type);
        let [tokens, sets] = context.capacity.longest_run;
        // The later pieces get warps of their own only where there are many.
        let warps = sets + Some(tokens / PIECE_ROWS).filter(|&later| 2 * later > sets).unwrap_or(0);
        let (plan, weights) = (context.plan, context.weights);
        let (summary, shared_bytes) = match self.summary {
            Some(summary) => (Stage::lower(&summary, context), WARPS * 4 * y.cols),
            None => (Functor::new("fourier_sums.cu", "NoSummary", &[], [0_u64]), 0),
        };
        let mut functor = functor!(
            context,
            "fourier_sums.cu",
            "FourierSums",
            [frequencies.rows, channels, apart, lifetimes, pieces, summary.cuda_type],
            [later, y, frequencies, MAX_LIFETIME.to_bits()]
        )
        .after([
            plan.runs,
            plan.tiles[0],
            plan.tiles[1],
            plan.sets,
            plan.points,
            weights.values,
            weights.len,
        ]);
        functor.files.extend(summary.files);
        functor.fields.extend(summary.fields);
        let blocks = [warps.div_ceil(WARPS), context.capacity.runs];
        Ok(vec![functor.call(blocks, 32 * WARPS, 4, shared_bytes)])
    }
}
