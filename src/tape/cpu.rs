use super::schedule::{Schedule, Slots};
use crate::Result;
use crate::ops::plan::Plan;
use crate::ops::{Batch, Extent, Gradients, Parameters, Weights};
pub(super) fn bytes(_: &Slots, _: &Parameters, _: Option<&Gradients>, _runs: usize, _: &Extent) -> usize {
    todo!()
}
pub(super) struct Executor;
impl Executor {
    pub fn new(
        _: &Schedule,
        _: &Weights,
        _: &std::sync::Arc<crate::ops::weights::cpu::Store>,
        _: &Extent,
    ) -> Result<Self> {
        todo!()
    }
}
impl super::program::Executor for Executor {
    fn load(&mut self, _: &Plan, _: &Batch) -> Result<()> {
        todo!()
    }
    fn run(&mut self, _: &Schedule, _: &Plan) -> Result<()> {
        todo!()
    }
    fn write(&mut self, _: usize, _: usize, _: &[f32]) -> Result<()> {
        todo!()
    }
    fn read(&mut self, _: usize, _: &mut [f32]) -> Result<()> {
        todo!()
    }
    fn read_gradient(&mut self, _: usize, _: &mut [f32]) -> Result<()> {
        todo!()
    }
    fn synchronize(&mut self) -> Result<()> {
        todo!()
    }
    fn profile(&mut self, _: &Schedule, _: &Plan, _: usize) -> Result<Vec<(String, f32)>> {
        todo!()
    }
}
