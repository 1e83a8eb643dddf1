//! What each request costs in CPU, fitted so that means come out right.
//!
//! The cost model follows the median window, while capacity is spent by the mean. So its idle CPU
//! and the level of its costs are fitted again by least squares.

use anyhow::Result;

use super::Rates;
use crate::costs::{is_saturated, unsaturated_cpu};
use crate::model::Model;
use crate::stats::nnls;
use crate::training::{self, NodeHistory};
use crate::types::{Template, Window};

/// The cost of each template, and the CPU used with no requests.
pub struct Prices {
    model: Model,
    /// Multiplies the model's costs.
    gain: f64,
    pub idle: f64,
}

impl Prices {
    pub fn fit(windows: Vec<Window>) -> Result<Self> {
        let history = [NodeHistory { windows }];
        let model = training::fit_costs(&history)?;
        let idle = model.costs().map_or(0.0, |costs| costs.idle());
        let mut prices = Self {
            model,
            gain: 1.0,
            idle,
        };
        let rows = prices
            .observe(&history[0].windows)
            .map(|(used, work)| (used, [1.0, work]));
        [prices.idle, prices.gain] = least_squares(rows, [idle, 1.0]);
        Ok(prices)
    }

    /// CPU-seconds for one request.
    pub fn of(&self, template: &Template) -> f64 {
        self.gain * self.model.cost_of(template).unwrap_or(0.0)
    }

    /// The mean CPU that requests at these rates need, without the idle CPU.
    pub fn work(&self, rates: &Rates) -> f64 {
        rates
            .iter()
            .map(|(template, rate)| rate * self.of(template))
            .sum()
    }

    /// The CPU used less the CPU predicted, over their mean.
    pub fn relative_error(&self, windows: &[Window]) -> Option<f64> {
        let add =
            |sums: (f64, f64), (used, work): (f64, f64)| (sums.0 + used, sums.1 + self.idle + work);
        let (used, predicted) = self.observe(windows).fold((0.0, 0.0), add);
        (used + predicted > 0.0).then(|| 2.0 * (used - predicted) / (used + predicted))
    }

    /// The cost per second of the requests that a window served.
    pub fn served(&self, window: &Window) -> f64 {
        let costs = window
            .templates
            .iter()
            .map(|count| f64::from(count.served) * self.of(&count.template));
        costs.sum::<f64>() / f64::from(window.logged_seconds)
    }

    /// The CPU used and the cost of the requests served, in each window that was below capacity.
    fn observe(&self, windows: &[Window]) -> impl Iterator<Item = (f64, f64)> {
        windows.iter().filter_map(|window| {
            let (used, work) = (unsaturated_cpu(window)?, self.served(window));
            // Among the windows expected to be near capacity, only the lucky ones stayed below it.
            (!is_saturated(self.idle + work, window.cpu?.capacity.into())).then_some((used, work))
        })
    }
}

/// Non-negative weights for rows of a value and its inputs. What they leave open stays as in `start`.
pub fn least_squares<const N: usize>(
    rows: impl Iterator<Item = (f64, [f64; N])>,
    mut start: [f64; N],
) -> [f64; N] {
    let (mut gram, mut rhs) = ([[0.0; N]; N], [0.0; N]);
    for (value, inputs) in rows {
        for (row, input) in inputs.iter().enumerate() {
            rhs[row] += input * value;
            gram[row]
                .iter_mut()
                .zip(inputs)
                .for_each(|(sum, other)| *sum += input * other);
        }
    }
    nnls(gram.as_flattened(), &rhs, &mut start, 100_000);
    start
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::{Cpu, TemplateCount, Timestamp};
    use crate::workload::whatif::lag::aligned;

    fn templates() -> [Template; 2] {
        ["GET /", "GET /search"].map(Template::new)
    }

    /// Prices for a steady load whose requests cost 2 and 20 ms. `cpu` is given each second's work.
    fn fitted(mut cpu: impl FnMut(&[f64], usize) -> f64) -> Prices {
        let mut rng = fastrand::Rng::with_seed(1);
        let counts: Vec<[u32; 2]> = (0..604)
            .map(|_| [rng.u32(30..70), rng.u32(5..15)])
            .collect();
        let work: Vec<f64> = counts
            .iter()
            .map(|&[a, b]| 0.002 * f64::from(a) + 0.02 * f64::from(b))
            .collect();
        let window = |second: usize| {
            let counts = templates().into_iter().zip(counts[second]);
            let mut window = Window {
                logged_seconds: 1,
                templates: counts
                    .map(|(template, served)| TemplateCount {
                        template,
                        served,
                        rejected: 0,
                    })
                    .collect(),
                cpu: Some(Cpu::new(0.05 + cpu(&work, second) as f32, 4.0, 1)),
                ..Window::unknown(Timestamp::from_seconds(second as i64), 1)
            };
            window.sort_templates();
            window
        };
        Prices::fit(aligned(&(2..602).map(window).collect::<Vec<_>>())).unwrap()
    }

    #[test]
    fn cpu_that_is_stamped_early_or_late_gives_the_same_prices() {
        for [early, own, late] in [
            [0.0, 1.0, 0.0],
            [1.0, 0.0, 0.0],
            [0.45, 0.55, 0.0],
            [0.0, 0.7, 0.3],
        ] {
            let prices =
                fitted(|work, at| early * work[at - 1] + own * work[at] + late * work[at + 1]);
            let found = templates().map(|template| prices.of(&template));
            assert!((found[0] / 0.002 - 1.0).abs() < 0.05, "{found:?} at {own}");
            assert!((found[1] / 0.02 - 1.0).abs() < 0.05, "{found:?} at {own}");
            assert!(
                (prices.idle - 0.05).abs() < 0.015,
                "{} at {own}",
                prices.idle
            );
        }
    }

    #[test]
    fn occasional_dear_seconds_count_towards_the_mean() {
        let prices = fitted(|work, at| work[at] * if at % 5 == 0 { 2.0 } else { 1.0 });
        let rates = templates().into_iter().zip([49.5, 9.5]).collect();
        let expected = 0.05 + 1.2 * (0.002 * 49.5 + 0.02 * 9.5);
        assert!(((prices.idle + prices.work(&rates)) / expected - 1.0).abs() < 0.03);
    }
}
