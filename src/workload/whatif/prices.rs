//! The prices that an input shows.

use anyhow::{Context, Result};

use crate::costs::Prices;
use crate::training::{self, NodeHistory};
use crate::types::Window;

/// Prices by which these windows' mean CPU comes out right.
pub fn fit_prices(windows: Vec<Window>) -> Result<Prices> {
    let history = [NodeHistory { windows }];
    let prices = training::fit_costs(&history)?.prices();
    let prices = prices.context("the input has no CPU figures")?;
    Ok(prices.fitted_to(&history[0].windows))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::{Cpu, Template, TemplateCount, Timestamp};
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
        fit_prices(aligned(&(2..602).map(window).collect::<Vec<_>>())).unwrap()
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
        let rates: crate::workload::whatif::Rates =
            templates().into_iter().zip([49.5, 9.5]).collect();
        let expected = 0.05 + 1.2 * (0.002 * 49.5 + 0.02 * 9.5);
        assert!(((prices.idle + prices.work(&rates)) / expected - 1.0).abs() < 0.03);
    }
}
