use super::{PIECE_ROWS, Pieces};
use crate::ops::cuda::{Context, Functor, Stage, functor};

impl Stage for Pieces {
    fn lower(&self, context: &Context) -> Functor {
        functor!(context, "pieces.cu", "Pieces", [self.y.cols, PIECE_ROWS], [self.later, self.y])
    }
}
