//! Finished logs and CSV files.

pub mod csv;
pub mod logs;

use crate::types::Window;

const WIDER_SECONDS: [u32; 5] = [10, 60, 300, 900, 3600];
/// Fewer windows than this are too few to train on and to score.
const FEWEST_WINDOWS: usize = 200;

/// Wider windows for a log in which most are empty, where the best forecast would always be zero.
pub fn widen_if_sparse(windows: &[Window]) -> Option<Vec<Window>> {
    let is_sparse = |windows: &[Window]| {
        windows.iter().filter(|w| w.templates.is_empty()).count() * 2 > windows.len()
    };
    let mut widest: Option<Vec<Window>> = None;
    for seconds in WIDER_SECONDS {
        let current = widest.as_deref().unwrap_or(windows);
        let wider = is_sparse(current).then(|| Window::roll_up(current, seconds));
        match wider.filter(|wider| wider.len() >= FEWEST_WINDOWS) {
            Some(wider) => widest = Some(wider),
            None => break,
        }
    }
    widest
}
