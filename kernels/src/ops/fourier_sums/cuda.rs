use super::{Forward, FourierSums, MAX_LIFETIME, Pieces};
use crate::ops::cuda::{Context, Functor, Stage, functor};

impl Stage for Forward {
    fn lower(&self, context: &Context) -> Functor {
        let FourierSums { frequencies, channels, apart, lifetimes, .. } = self.op;
        let (Pieces { later, y }, pieces) = (self.pieces, self.pieces.lower(context).cuda_type);
        functor!(
            context,
            "fourier_sums.cu",
            "FourierSums",
            [frequencies.rows, channels, apart, lifetimes, pieces],
            [later, y, frequencies, MAX_LIFETIME.to_bits()]
        )
    }
}
