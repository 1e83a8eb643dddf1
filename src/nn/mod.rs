//! Neural networks that know nothing of servers: vector kernels, the LSTM, and Cartesian genetic
//! programming (CGP).

pub mod cgp;
mod device;
pub(crate) mod kernels;
pub mod lstm;

pub use device::Device;
