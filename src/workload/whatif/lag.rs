//! Putting each window's CPU beside the requests that it served.
//!
//! Many tools stamp a sample at its end, and a slow request works before it is logged. So a window's
//! CPU may belong partly to its neighbours' requests. Left alone, that would pass for idle CPU, which
//! does not grow with traffic.

use std::array;

use super::prices::fit_prices;
use crate::costs::{Prices, unsaturated_cpu};
use crate::stats::least_squares;
use crate::types::{TemplateCount, Window};

/// How many windows to either side may hold the requests that a window's CPU served.
const REACH: usize = 2;
const SPAN: usize = 2 * REACH + 1;

/// A window's requests are put together from its neighbours' in about this many parts.
const PARTS: f64 = 16.0;

/// A lag must cut the squared error by this many windows' worth. Chance does so less than one time
/// in a thousand: it is a chi-squared variable with `SPAN - 1` degrees of freedom.
const SIGNIFICANT_GAIN: f64 = 20.0;

/// How well some prices explain the CPU, with and without the neighbours' requests.
struct LagFit {
    weights: [f64; SPAN],
    lagged_error: f64,
    plain_error: f64,
    windows: usize,
}

/// The windows to fit prices to. They are those given, unless there is clearly a lag.
pub fn aligned(windows: &[Window]) -> Vec<Window> {
    // A whole window's lag leaves prices at no lag meaningless, so each such lag gets its own.
    let [early, own, late] = [REACH - 1, REACH, REACH + 1].map(|source| {
        let shifted = blended(windows, array::from_fn(|at| u32::from(at == source)));
        fit_prices(shifted)
            .ok()
            .map(|prices| LagFit::of(windows, &prices))
    });
    let plain_error = own.as_ref().map_or(0.0, |own| own.plain_error);
    let best = [early, own, late]
        .into_iter()
        .flatten()
        .min_by(|a, b| a.lagged_error.total_cmp(&b.lagged_error));
    let is_significant = |best: &LagFit| {
        let freedom = best.windows.saturating_sub(2 * SPAN) as f64;
        (plain_error - best.lagged_error) * freedom > SIGNIFICANT_GAIN * best.lagged_error
    };
    match best.filter(is_significant) {
        Some(best) => blended(
            windows,
            best.weights.map(|weight| (weight * PARTS).round() as u32),
        ),
        None => windows.to_vec(),
    }
}

impl LagFit {
    fn of(windows: &[Window], prices: &Prices) -> Self {
        let work: Vec<f64> = windows.iter().map(|window| prices.served(window)).collect();
        let rows = neighbourhoods(windows).filter_map(|(first, near)| {
            let inputs: [f64; SPAN + 1] =
                array::from_fn(|at| if at < SPAN { work[first + at] } else { 1.0 });
            Some((unsaturated_cpu(&near[REACH])?, inputs))
        });
        let rows: Vec<_> = rows.collect();
        let ([weights @ .., _], lagged_error) = fit(&rows);
        let plain: Vec<_> = rows
            .iter()
            .map(|&(used, inputs)| (used, [inputs[REACH], 1.0]))
            .collect();
        let total: f64 = weights.iter().sum();
        let weights = weights.map(|weight| weight / total);
        Self {
            weights,
            lagged_error,
            plain_error: fit(&plain).1,
            windows: rows.len(),
        }
    }
}

/// The weights of the inputs, and the squared error that is left.
fn fit<const N: usize>(rows: &[(f64, [f64; N])]) -> ([f64; N], f64) {
    let weights = least_squares(rows.iter().copied(), [0.0; N]);
    let predict = |inputs: &[f64; N]| {
        inputs
            .iter()
            .zip(weights)
            .map(|(input, weight)| input * weight)
            .sum::<f64>()
    };
    (
        weights,
        rows.iter()
            .map(|(value, inputs)| (value - predict(inputs)).powi(2))
            .sum(),
    )
}

/// Each unbroken run of a window and those within reach of it, with the index of its first.
fn neighbourhoods(windows: &[Window]) -> impl Iterator<Item = (usize, &[Window])> {
    let is_unbroken = |near: &[Window]| near.windows(2).all(|pair| pair[0].end() == pair[1].start);
    windows
        .windows(SPAN)
        .enumerate()
        .filter(move |(_, near)| is_unbroken(near))
}

/// Each window's CPU, with so many parts of each neighbour's requests. Counts are whole numbers, so
/// the result is as long as all its parts together.
fn blended(windows: &[Window], parts: [u32; SPAN]) -> Vec<Window> {
    let blend = |(_, near): (usize, &[Window])| {
        let Window {
            start,
            seconds,
            cpu,
            ..
        } = near[REACH];
        let mut blend = Window {
            cpu,
            ..Window::unknown(start, seconds * parts.iter().sum::<u32>())
        };
        for (window, parts) in near.iter().zip(parts).filter(|&(_, parts)| parts > 0) {
            let part = |count: &TemplateCount| TemplateCount {
                served: count.served.saturating_mul(parts),
                ..count.clone()
            };
            blend.templates.extend(window.templates.iter().map(part));
            blend.logged_seconds += window.logged_seconds * parts;
        }
        blend.sort_templates();
        blend
    };
    neighbourhoods(windows).map(blend).collect()
}
