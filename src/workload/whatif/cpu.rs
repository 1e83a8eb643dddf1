//! What a load would cost in CPU, template by template and over time.

use serde::Serialize;

use super::Rates;
use super::scenario::Factors;
use crate::costs::Prices;
use crate::stats::{mean, quantile};
use crate::types::{Template, Window};

/// Demand is judged over stretches this long, since a queue absorbs a shorter burst.
const STRETCH_SECONDS: u32 = 10;

/// "Busy" is the stretch that this share of them stay below.
const BUSY_QUANTILE: f64 = 0.95;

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

impl Prices {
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

    /// One node's demand when the traffic of `windows` is multiplied by `factors`.
    pub fn demand(&self, windows: &[Window], factors: &Factors) -> Demand {
        let work = factors.per_second(windows, |template| self.of(template));
        let starts = windows
            .iter()
            .map(|window| window.start.floor(STRETCH_SECONDS).seconds());
        let work: Vec<(i64, f64)> = starts.zip(work).collect();
        let stretches = work.chunk_by(|a, b| a.0 == b.0).map(|stretch| {
            let sum: f64 = stretch.iter().map(|&(_, work)| work).sum();
            (stretch[0].0, self.idle + sum / stretch.len() as f64)
        });
        Demand(stretches.collect())
    }

    /// The multiple of the load that `factors` describe at which busy stretches fill `capacity`.
    ///
    /// Bursts even out as traffic grows, so the answer is refined at the scale of the last one.
    pub fn busy_saturation(
        &self,
        windows: &[Window],
        factors: &Factors,
        capacity: f64,
    ) -> Option<f64> {
        if capacity <= self.idle {
            return Some(0.0);
        }
        (0..3).try_fold(1.0, |multiple, _| {
            let busy = self.demand(windows, &factors.times(multiple)).busy() - self.idle;
            (busy > 0.0).then(|| multiple * (capacity - self.idle) / busy)
        })
    }
}

/// One node's CPU demand in each stretch of time, by its start in Unix seconds.
#[derive(Clone, Debug, Default)]
pub struct Demand(pub Vec<(i64, f64)>);

impl Demand {
    fn values(&self) -> impl Iterator<Item = f64> {
        self.0.iter().map(|&(_, cores)| cores)
    }

    /// Never less than the mean, which rare and heavy stretches can lift above the quantile.
    pub fn busy(&self) -> f64 {
        let busy = quantile(self.values(), BUSY_QUANTILE).zip(mean(self.values()));
        busy.map_or(0.0, |(quantile, mean)| quantile.max(mean))
    }

    /// Of one among so many nodes.
    pub fn shared_by(mut self, nodes: f64) -> Self {
        self.0.iter_mut().for_each(|stretch| stretch.1 /= nodes);
        self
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
