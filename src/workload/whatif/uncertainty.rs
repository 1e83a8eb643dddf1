//! How far the mean CPU demand of a load may be off.

use foldhash::HashMap;

use super::Rates;
use super::prices::Prices;
use crate::costs::unsaturated_cpu;
use crate::types::{Quantiles, Template, Window};

/// The input is cut into this many stretches of time, and the costs are fitted without each in turn.
const FOLDS: usize = 8;

/// The 0.9 quantile of Student's t with `FOLDS - 1` degrees of freedom.
const T_90: f64 = 1.415;

/// The weightiest templates are told apart, and the others count as one.
const MOST_TEMPLATES: usize = 64;

/// Before any evidence, a template is taken to cost within this many times the mean request.
const PRIOR_SPREAD: f64 = 3.0;

/// No CPU reading is better than this share of the mean.
const LEAST_NOISE: f64 = 0.01;

/// Standard errors, as shares of the demand.
pub struct Uncertainty {
    /// Of the fit: it would have come out otherwise on other windows, or the input leaves it open.
    pub fit: f64,
    /// Costs drift, so each stretch of time is a little off the others' fit.
    drift: f64,
    demand: f64,
}

impl Uncertainty {
    /// For `nodes` nodes that share requests at these rates. `windows` are those that gave the prices.
    pub fn new(prices: &Prices, windows: &[Window], rates: &Rates, nodes: f64) -> Self {
        let demand_at = |prices: &Prices| prices.idle * nodes + prices.work(rates);
        let demand = demand_at(prices).max(f64::MIN_POSITIVE);
        let (mut refits, mut drifts) = (Vec::new(), Vec::new());
        for fold in 0..FOLDS {
            let left_out = fold * windows.len() / FOLDS..(fold + 1) * windows.len() / FOLDS;
            let others = [&windows[..left_out.start], &windows[left_out.end..]].concat();
            if let Ok(prices) = Prices::fit(others) {
                refits.push(demand_at(&prices) / demand - 1.0);
                drifts.extend(prices.relative_error(&windows[left_out]));
            }
        }
        let jackknife = ((FOLDS - 1) as f64 * mean_square(&refits)).sqrt();
        let left_open = left_open(prices, windows, rates, nodes) / demand;
        Self {
            fit: jackknife.max(left_open),
            drift: mean_square(&drifts).sqrt(),
            demand,
        }
    }

    pub fn range(&self) -> Quantiles {
        let spread = 1.0 + T_90 * self.fit.hypot(self.drift);
        Quantiles {
            p10: self.demand / spread,
            p50: self.demand,
            p90: self.demand * spread,
        }
    }
}

fn mean_square(values: &[f64]) -> f64 {
    values.iter().map(|x| x * x).sum::<f64>() / values.len().max(1) as f64
}

/// The standard error, in cores, of a Bayesian linear regression at these rates.
///
/// A load that never changes, or two templates that always come together, fit the same way in every
/// stretch of time. Only this shows that the input cannot say what one of them costs alone.
fn left_open(prices: &Prices, windows: &[Window], rates: &Rates, nodes: f64) -> f64 {
    const IDLE: usize = 0;
    const OTHERS: usize = 1;
    let mean_cost = prices.work(rates) / rates.values().sum::<f64>();
    let weight = |template: &Template| rates[template] * prices.of(template).max(mean_cost);
    let mut ranked: Vec<&Template> = rates.keys().collect();
    ranked.sort_by(|a, b| weight(b).total_cmp(&weight(a)));
    let columns: HashMap<&Template, usize> = ranked
        .into_iter()
        .take(MOST_TEMPLATES)
        .zip(OTHERS + 1..)
        .collect();
    let size = OTHERS + 1 + columns.len();
    let row = |nodes: f64, rates: &mut dyn Iterator<Item = (&Template, f64)>| {
        let mut row = vec![0.0; size];
        row[IDLE] = nodes;
        rates.for_each(|(template, rate)| {
            row[columns.get(template).copied().unwrap_or(OTHERS)] += rate
        });
        row
    };

    let mut gram = vec![vec![0.0; size]; size];
    let (mut cpu, mut errors, mut requests) = (0.0, Vec::new(), 0.0);
    for (window, used) in windows
        .iter()
        .filter_map(|window| Some((window, unsaturated_cpu(window)?)))
    {
        let seconds = f64::from(window.logged_seconds);
        let served = row(
            1.0,
            &mut window
                .templates
                .iter()
                .map(|count| (&count.template, f64::from(count.served) / seconds)),
        );
        for (sums, &rate) in gram
            .iter_mut()
            .zip(&served)
            .filter(|(_, rate)| **rate > 0.0)
        {
            add_multiple(sums, rate, &served);
        }
        errors.push(used - prices.idle - prices.served(window));
        (cpu, requests) = (cpu + used, requests + served[OTHERS..].iter().sum::<f64>());
    }
    if cpu <= 0.0 || requests <= 0.0 {
        return 0.0;
    }
    let mean_cpu = cpu / errors.len() as f64;
    let noise = mean_square(&errors).max((LEAST_NOISE * mean_cpu).powi(2));
    for (column, sums) in gram.iter_mut().enumerate() {
        let spread = if column == IDLE {
            mean_cpu
        } else {
            PRIOR_SPREAD * cpu / requests
        };
        sums[column] += noise / spread.powi(2);
    }
    let asked = row(
        nodes,
        &mut rates.iter().map(|(template, &rate)| (template, rate)),
    );
    (noise * inverse_form(gram, asked)).sqrt()
}

/// `xᵀ G⁻¹ x` for a positive definite `G`, by elimination.
fn inverse_form(mut gram: Vec<Vec<f64>>, mut x: Vec<f64>) -> f64 {
    let mut form = 0.0;
    for column in 0..x.len() {
        let (pivots, lead) = (std::mem::take(&mut gram[column]), x[column]);
        form += lead * lead / pivots[column];
        add_multiple(&mut x, -lead / pivots[column], &pivots);
        for row in &mut gram[column + 1..] {
            let multiple = -row[column] / pivots[column];
            add_multiple(row, multiple, &pivots);
        }
    }
    form
}

fn add_multiple(sums: &mut [f64], multiple: f64, values: &[f64]) {
    sums.iter_mut()
        .zip(values)
        .for_each(|(sum, value)| *sum += multiple * value);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn elimination_agrees_with_the_inverse() {
        // The inverse is [[2, -1], [-1, 3]] / 5.
        let form = inverse_form(vec![vec![3.0, 1.0], vec![1.0, 2.0]], vec![1.0, 4.0]);
        assert!((form - (2.0 - 8.0 + 48.0) / 5.0).abs() < 1e-12);
    }
}
