//! How far the mean CPU demand of a load may be off.

use foldhash::HashMap;

use super::Rates;
use super::prices::fit_prices;
use crate::costs::{PRIOR_SPREAD, Prices, unsaturated_cpu};
use crate::stats::{NormalEquations, mean};
use crate::types::{Quantiles, Template, Window};

/// The input is cut into this many stretches of time, and the costs are fitted without each in turn.
const FOLDS: usize = 8;

/// The 0.9 quantile of Student's t with `FOLDS - 1` degrees of freedom.
const T_90: f64 = 1.415;

/// The weightiest templates are told apart, and the others count as one.
const MOST_TEMPLATES: usize = 64;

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
            if let Ok(prices) = fit_prices(others) {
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
    mean(values.iter().map(|x| x * x)).unwrap_or(0.0)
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
        Vec::from_iter(row.into_iter().enumerate().filter(|entry| entry.1 > 0.0))
    };

    let mut equations = NormalEquations::new(size);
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
        equations.add(&served, used, 1.0);
        errors.push(used - prices.idle - prices.served(window));
        (cpu, requests) = (
            cpu + used,
            requests + served[1..].iter().map(|entry| entry.1).sum::<f64>(),
        );
    }
    if cpu <= 0.0 || requests <= 0.0 {
        return 0.0;
    }
    let mean_cpu = cpu / errors.len() as f64;
    let noise = mean_square(&errors).max((LEAST_NOISE * mean_cpu).powi(2));
    for column in 0..size {
        let spread = if column == IDLE {
            mean_cpu
        } else {
            PRIOR_SPREAD * cpu / requests
        };
        equations.add_prior(column, 0.0, noise / spread.powi(2));
    }
    let asked = row(
        nodes,
        &mut rates.iter().map(|(template, &rate)| (template, rate)),
    );
    (noise * equations.leverage(&asked)).sqrt()
}
