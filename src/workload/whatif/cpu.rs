//! What a load would cost in CPU, and how sure that is.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;

use super::scenario::Factors;
use super::{Rates, quantile};
use crate::models::{Model, Runner};
use crate::training::{self, NodeHistory};
use crate::types::{Quantiles, Target, Template, Window};

/// The input is cut into this many stretches of time, and the costs are fitted without each in turn.
const FOLDS: usize = 8;

/// The 0.9 quantile of Student's t with `FOLDS - 1` degrees of freedom.
const T_90: f64 = 1.415;

/// Demand is judged over stretches this long, since a queue absorbs a shorter burst.
const STRETCH_SECONDS: u32 = 10;

/// "Busy" is the stretch that this share of them stay below.
const BUSY_QUANTILE: f64 = 0.95;

/// Above this share of capacity, the CPU used may be less than the CPU wanted.
pub const NEAR_CAPACITY: f64 = 0.9;

/// A template's part in the load that was asked about.
#[derive(Clone, Debug, Serialize)]
pub struct Share {
    pub template: Template,
    pub requests_per_second: f64,
    /// For one request.
    pub cpu_seconds: f64,
    pub cores: f64,
    /// Of the CPU that all requests need.
    pub share: f64,
}

/// The cost of each template, and the CPU used with no requests.
pub struct Prices {
    model: Arc<Model>,
}

impl Prices {
    pub fn fit(windows: Vec<Window>) -> Result<Self> {
        Ok(Self {
            model: Arc::new(training::fit_costs(&[NodeHistory { windows }])?),
        })
    }

    pub fn idle(&self) -> f64 {
        self.model.costs().map_or(0.0, |costs| costs.idle())
    }

    fn of(&self, template: &Template) -> f64 {
        self.model.cost_of(template).unwrap_or(0.0)
    }

    /// The mean CPU that requests at these rates need, without the idle CPU.
    pub fn work(&self, rates: &Rates) -> f64 {
        rates
            .iter()
            .map(|(template, rate)| rate * self.of(template))
            .sum()
    }

    /// Dearest first.
    pub fn shares(&self, rates: &Rates) -> Vec<Share> {
        let work = self.work(rates).max(f64::MIN_POSITIVE);
        let share = |(template, &requests_per_second): (&Template, &f64)| {
            let cpu_seconds = self.of(template);
            let cores = cpu_seconds * requests_per_second;
            Share {
                template: template.clone(),
                requests_per_second,
                cpu_seconds,
                cores,
                share: cores / work,
            }
        };
        let mut shares: Vec<Share> = rates.iter().map(share).collect();
        shares.sort_by(|a, b| b.cores.total_cmp(&a.cores));
        shares
    }

    /// The demand of a load, in stretches of time.
    pub fn demand(&self, load: impl Iterator<Item = Window>) -> Demand {
        let mut runner = Runner::new(self.model.clone());
        let mut stretches: BTreeMap<i64, (f64, f64)> = BTreeMap::new();
        for window in load {
            runner.observe(&window);
            let (sum, windows) = stretches
                .entry(window.start.floor(STRETCH_SECONDS).seconds())
                .or_default();
            *sum += runner.demand().unwrap_or(0.0);
            *windows += 1.0;
        }
        Demand(
            stretches
                .into_iter()
                .map(|(start, (sum, windows))| (start, sum / windows))
                .collect(),
        )
    }

    /// The mean demand of `nodes` nodes that share requests at these rates.
    ///
    /// Its range adds up two doubts. The fit would have come out otherwise on other windows, which a
    /// jackknife measures. And costs drift, so each stretch of time is a little off the others' fit.
    pub fn mean_demand(&self, windows: &[Window], rates: &Rates, nodes: u32) -> Quantiles {
        let demand = |prices: &Self| prices.idle() * f64::from(nodes) + prices.work(rates);
        let p50 = demand(self);
        let (mut refits, mut drifts) = (Vec::new(), Vec::new());
        for fold in 0..FOLDS {
            let left_out = fold * windows.len() / FOLDS..(fold + 1) * windows.len() / FOLDS;
            let others = [&windows[..left_out.start], &windows[left_out.end..]].concat();
            if let Ok(prices) = Self::fit(others) {
                refits.push(demand(&prices) / p50.max(f64::MIN_POSITIVE) - 1.0);
                drifts.extend(prices.relative_error(&windows[left_out]));
            }
        }
        let mean_square =
            |values: &[f64]| values.iter().map(|x| x * x).sum::<f64>() / values.len().max(1) as f64;
        let spread =
            T_90 * ((FOLDS - 1) as f64 * mean_square(&refits) + mean_square(&drifts)).sqrt();
        Quantiles {
            p10: p50 / (1.0 + spread),
            p50,
            p90: p50 * (1.0 + spread),
        }
    }

    /// The CPU used less the CPU predicted, over their mean, in the windows below capacity.
    fn relative_error(&self, windows: &[Window]) -> Option<f64> {
        let mut runner = Runner::new(self.model.clone());
        let (mut used, mut predicted) = (0.0, 0.0);
        for window in windows
            .iter()
            .filter(|window| utilisation(window).is_some_and(|u| u < NEAR_CAPACITY))
        {
            runner.observe(window);
            used += window.value(Target::Cpu)?;
            predicted += runner.served_cost()?;
        }
        (used + predicted > 0.0).then(|| 2.0 * (used - predicted) / (used + predicted))
    }

    /// The multiple of today's traffic, in the mix of `factors`, at which busy stretches fill `capacity`.
    ///
    /// Bursts even out as traffic grows, so the answer is refined at the scale of the last one.
    pub fn busy_saturation(
        &self,
        windows: &[Window],
        factors: &Factors,
        capacity: f64,
    ) -> Option<f64> {
        (0..3).try_fold(1.0, |multiple, _| {
            let busy = self.demand(factors.times(multiple).load(windows)).busy() - self.idle();
            (busy > 0.0).then(|| multiple * (capacity - self.idle()).max(0.0) / busy)
        })
    }
}

pub fn utilisation(window: &Window) -> Option<f64> {
    window.cpu.map(|cpu| f64::from(cpu.used / cpu.capacity))
}

/// One node's CPU demand in each stretch of time, by its start in Unix seconds.
#[derive(Clone, Debug, Default)]
pub struct Demand(pub Vec<(i64, f64)>);

impl Demand {
    fn values(&self) -> impl Iterator<Item = f64> {
        self.0.iter().map(|&(_, cores)| cores)
    }

    pub fn busy(&self) -> f64 {
        quantile(self.values().collect(), BUSY_QUANTILE)
    }

    pub fn highest(&self) -> f64 {
        self.values().fold(0.0, f64::max)
    }

    pub fn time_above(&self, level: f64) -> f64 {
        self.values().filter(|&cores| cores > level).count() as f64 / self.0.len().max(1) as f64
    }

    /// The share of all the work that lies above a level.
    pub fn work_above(&self, level: f64) -> f64 {
        let excess: f64 = self.values().map(|cores| (cores - level).max(0.0)).sum();
        excess / self.values().sum::<f64>().max(f64::MIN_POSITIVE)
    }
}
