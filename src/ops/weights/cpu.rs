use super::{Progress, Storage};
use crate::ops::Parameters;
use crate::{Device, Result};
pub(crate) struct Store;
impl Store {
    pub fn bytes(_: &Parameters, _trainable: bool) -> usize {
        todo!()
    }
    pub fn new(_: &Device, _: &Parameters, _runs: usize, _trainable: bool) -> Result<Self> {
        todo!()
    }
}
impl Storage for Store {
    fn write(&self, _: usize, _: &[f32]) -> Result<()> {
        todo!()
    }
    fn read(&self, _: usize, _: &mut [f32]) -> Result<()> {
        todo!()
    }
    fn snapshot(&self, _: usize) -> Result<()> {
        todo!()
    }
    fn restore(&self, _: usize) -> Result<()> {
        todo!()
    }
    fn take_progress(&self, _: &mut [Progress]) -> Result<()> {
        todo!()
    }
}
