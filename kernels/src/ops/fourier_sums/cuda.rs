use super::{Forward, FourierSums, MAX_LIFETIME};
use crate::ops::cuda::{Context, Functor, Stage};

impl Stage for Forward {
    fn lower(&self, context: &Context) -> Functor {
        let (FourierSums { frequencies, channels, apart, lifetimes, .. }, pieces) =
            (self.op, self.pieces.lower(context));
        Functor::new(
            "fourier_sums.cu",
            "FourierSums",
            &[&frequencies.rows, &channels, &apart, &lifetimes, &pieces.cuda_type],
            [pieces.fields, vec![frequencies.offset as u64, MAX_LIFETIME.to_bits().into()]].concat(),
        )
    }
}
