//! A test describes a [`Net`] once. It is run on the device and by the reference, and compared.

mod autograd;
mod compare;
mod data;
mod matrix;
mod net;
pub mod reference;
mod runner;

use std::cell::RefCell;
use std::env;
use std::sync::LazyLock;

pub use autograd::Arithmetic;
pub use compare::{Errors, Tensor, assert_close, assert_same_bits, excess_error};
pub use data::{EDGE_LENGTHS, Run};
pub use matrix::Matrix;
pub use net::{Attend, Net, Node, Product, Shape};
use ppe::{Device, DeviceChoice};
pub use runner::{Mode, Runner, batch, check};

thread_local! {
    static CHOSEN: RefCell<Option<Device>> = const { RefCell::new(None) };
}

/// Does `work` with this as the device under test.
pub fn on_device<T>(device: Device, work: impl FnOnce() -> T) -> T {
    let (before, result) = (CHOSEN.replace(Some(device)), work());
    CHOSEN.set(before);
    result
}

/// The device under test.
pub fn device() -> Device {
    static DEVICE: LazyLock<Device> = LazyLock::new(|| {
        let name = env::var("PPE_TEST_DEVICE").unwrap_or_else(|_| "cpu".into());
        name.parse().and_then(DeviceChoice::open).unwrap_or_else(|error| panic!("PPE_TEST_DEVICE: {error}"))
    });
    CHOSEN.with_borrow(Clone::clone).unwrap_or_else(|| DEVICE.clone())
}
