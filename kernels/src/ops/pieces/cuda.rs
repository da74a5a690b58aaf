use super::{PIECE_ROWS, Pieces};
use crate::ops::cuda::{Context, Functor, Stage};

impl Stage for Pieces {
    fn lower(&self, context: &Context) -> Functor {
        let fields = [context.address(self.later), context.address(self.y)];
        Functor::new("pieces.cu", "Pieces", &[&self.y.cols, &PIECE_ROWS], fields)
    }
}
