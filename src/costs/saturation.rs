//! When CPU stops following the requests.

use crate::types::Window;

/// The share of its capacity at which a service counts as saturated. Queues grow well before 100%,
/// and from there on the CPU used may be less than the CPU wanted.
pub const SATURATED: f64 = 0.9;

pub fn is_saturated(used: f64, capacity: f64) -> bool {
    used >= SATURATED * capacity
}

/// The CPU that a window used, if it tells what the window's requests cost.
pub fn unsaturated_cpu(window: &Window) -> Option<f64> {
    let cpu = window.cpu?;
    let used = f64::from(cpu.used);
    (0.0..SATURATED * f64::from(cpu.capacity))
        .contains(&used)
        .then_some(used)
}
