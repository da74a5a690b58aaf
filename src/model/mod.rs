//! The PPE network.

mod architecture;
mod layout;
mod network;

pub use architecture::Architecture;
pub use layout::Tensor;
pub use network::Network;
