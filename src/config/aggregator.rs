//! The `[aggregator]` table.

use std::num::NonZeroU32;

use anyhow::{Context, Result, ensure};
use jiff::tz::TimeZone;
use serde::{Deserialize, Deserializer};

use super::endpoints::Endpoints;
use super::flatten;
use crate::model::Preset;
use crate::nn::Device;
use crate::store::Retention;
use crate::store::nats_config::NatsConfig;

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AggregatorConfig {
    /// Its keys lie in this same table.
    #[serde(skip)]
    pub endpoints: Endpoints,
    /// Whose clock the daily cycles of groups follow; `None` is the system's.
    pub time_zone: Option<String>,
    pub nats: NatsConfig,
    /// `None` leaves the retention of replicas as it is.
    pub history: Option<Retention>,
    pub limits: Limits,
    pub training: TrainingConfig,
    pub drift: DriftConfig,
    pub rollout: RolloutConfig,
}

impl AggregatorConfig {
    pub(super) fn from_table<'de, D: Deserializer<'de>>(table: D) -> Result<Self, D::Error> {
        let (endpoints, rest) = flatten::split(table)?;
        Ok(Self { endpoints, ..rest })
    }

    /// The users' time zone.
    pub fn zone(&self) -> Result<TimeZone> {
        match &self.time_zone {
            None => Ok(TimeZone::system()),
            Some(name) => TimeZone::get(name).with_context(|| {
                format!(
                    "aggregator.time_zone is {name:?}, but must be a zone like \"Europe/Berlin\""
                )
            }),
        }
    }

    pub fn check(&self) -> Result<()> {
        self.zone()?;
        self.nats.check()?;
        let Self {
            history,
            limits,
            training,
            drift,
            rollout,
            ..
        } = self;
        let history = history.unwrap_or_default();
        let (ratio, positive) = (1.01..=1e6, 1.0..=1e9);
        let ranges = [
            (
                "history.window_hours",
                history.window_hours.into(),
                positive.clone(),
            ),
            (
                "history.rollup_days",
                history.rollup_days.into(),
                positive.clone(),
            ),
            (
                "history.megabytes",
                history.megabytes.into(),
                positive.clone(),
            ),
            ("limits.nodes", limits.nodes as f64, positive.clone()),
            (
                "limits.services_per_node",
                limits.services_per_node as f64,
                positive.clone(),
            ),
            ("limits.groups", limits.groups as f64, positive.clone()),
            (
                "limits.subscribers",
                limits.subscribers as f64,
                positive.clone(),
            ),
            (
                "limits.clock_skew_seconds",
                limits.clock_skew_seconds.into(),
                positive.clone(),
            ),
            (
                "limits.missing_seconds",
                limits.missing_seconds.into(),
                1.0..=86_400.0,
            ),
            (
                "training.max_age_hours",
                training.max_age_hours.into(),
                positive.clone(),
            ),
            (
                "training.time_limit_seconds",
                training.time_limit_seconds.into(),
                positive,
            ),
            (
                "training.lease_seconds",
                training.lease_seconds.into(),
                3.0..=3600.0,
            ),
            ("training.windows", training.windows.into(), 200.0..=1e6),
            ("training.nice", training.nice.into(), 0.0..=19.0),
            ("training.effort", training.effort, 0.001..=100.0),
            ("drift.error_ratio", drift.error_ratio, ratio.clone()),
            ("drift.unknown_share", drift.unknown_share, 0.001..=1.0),
            ("drift.cost_ratio", drift.cost_ratio, ratio.clone()),
            ("rollout.canary_share", rollout.canary_share, 0.0..=0.5),
            ("rollout.tolerance", rollout.tolerance, ratio),
        ];
        for (key, value, range) in ranges {
            let (least, most) = (range.start(), range.end());
            ensure!(
                range.contains(&value),
                "aggregator.{key} is {value}, but must lie between {least} and {most}"
            );
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub nodes: usize,
    pub services_per_node: usize,
    pub groups: usize,
    pub subscribers: usize,
    /// A node whose clock is further off than this is reported.
    pub clock_skew_seconds: u32,
    /// How long a silent node keeps its group's total unknown, before it is given up.
    pub missing_seconds: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            nodes: 10_000,
            services_per_node: 64,
            groups: 256,
            subscribers: 256,
            clock_skew_seconds: 5,
            missing_seconds: 600,
        }
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TrainingConfig {
    /// Whether this aggregator trains. Among replicas, one that does is enough.
    pub enabled: bool,
    /// The history that one node must have before its group's first model.
    pub first_seconds: u32,
    pub max_age_hours: u32,
    /// The least time between two trainings. It grows while they come to nothing.
    pub cool_down_seconds: u32,
    pub time_limit_seconds: u32,
    /// How soon the job of an aggregator that has died is taken over.
    pub lease_seconds: u32,
    /// A model learns from at most this many nodes, and this many windows of each.
    pub nodes: NonZeroU32,
    pub windows: u32,
    pub nice: i32,
    pub effort: f64,
    pub preset: Preset,
    pub device: Device,
}

impl Default for TrainingConfig {
    fn default() -> Self {
        Self {
            enabled: true,
            first_seconds: 600,
            max_age_hours: 24,
            cool_down_seconds: 900,
            time_limit_seconds: 1800,
            lease_seconds: 15,
            nodes: NonZeroU32::new(7).expect("it is not zero"),
            windows: 14_400,
            nice: 19,
            effort: 1.0,
            preset: Preset::default(),
            device: Device::default(),
        }
    }
}

/// A model has drifted once most of its nodes have been past one of these limits for `seconds`.
#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DriftConfig {
    pub seconds: u32,
    pub error_ratio: f64,
    pub unknown_share: f64,
    /// Applies in both directions.
    pub cost_ratio: f64,
}

impl Default for DriftConfig {
    fn default() -> Self {
        Self {
            seconds: 600,
            error_ratio: 1.5,
            unknown_share: 0.2,
            cost_ratio: 1.3,
        }
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RolloutConfig {
    /// The share of nodes that try a model first: one at least.
    pub canary_share: f64,
    /// How long they must do well. Half as long of doing badly withdraws the model.
    pub canary_seconds: u32,
    /// How long the model can still be withdrawn once every node has it.
    pub probation_seconds: u32,
    /// How many times worse than before counts as doing badly.
    pub tolerance: f64,
}

impl Default for RolloutConfig {
    fn default() -> Self {
        Self {
            canary_share: 0.05,
            canary_seconds: 300,
            probation_seconds: 1800,
            tolerance: 1.25,
        }
    }
}
