//! A ceiling for CPU that gives nothing of the future away.

use crate::types::Window;

/// Replaces a capacity that was inferred from all the values with what `infer` makes of the highest
/// one in training. A later value that proves this wrong lifts the ceiling well out of the way.
pub fn infer_from_the_past(
    windows: &mut [Window],
    split: usize,
    infer: impl Fn(f64) -> f32,
) -> f32 {
    let training = windows[..split].iter().filter_map(|window| window.cpu);
    let mut highest = training.map(|cpu| cpu.used).fold(0.0, f32::max);
    let first = infer(highest.into());
    for cpu in windows.iter_mut().filter_map(|window| window.cpu.as_mut()) {
        highest = highest.max(cpu.used);
        let holds = infer(highest.into()) == first;
        cpu.capacity = if holds {
            first
        } else {
            first.max(2.0 * highest)
        };
    }
    first
}
