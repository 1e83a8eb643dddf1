//! What the operator decides about the policy.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

/// The `[control.policy]` table. CPUs are logical ones; a frequency is a share of the hardware's highest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PolicySettings {
    /// Capacity kept above the forecast peak, as a share of it.
    pub headroom: f64,
    /// Capacity kept on top of that, in CPUs.
    pub spare_cpus: f64,
    pub min_cpus: u32,
    pub max_cpus: Option<u32>,
    pub min_frequency: f64,
    pub max_frequency: f64,
    /// How long a parked core may take to serve again.
    pub core_delay_seconds: f64,
    /// How long a new frequency limit may take to apply.
    pub frequency_delay_seconds: f64,
    /// How long capacity must have been spare before each step down.
    pub hold_seconds: f64,
    /// The largest share of capacity that one step gives up.
    pub shrink_step: f64,
    /// The share of the capacity in force at which the machine counts as saturated.
    pub saturation: f64,
    /// The share of time for which tasks may wait for a CPU.
    pub max_pressure: f64,
    /// The objective for the 99th percentile of latency.
    pub latency_objective_seconds: Option<f64>,
}

impl Default for PolicySettings {
    fn default() -> Self {
        Self {
            headroom: 0.12,
            spare_cpus: 0.25,
            min_cpus: 2,
            max_cpus: None,
            min_frequency: 0.6,
            max_frequency: 1.0,
            core_delay_seconds: 5.0,
            frequency_delay_seconds: 1.0,
            hold_seconds: 30.0,
            shrink_step: 0.25,
            saturation: 0.9,
            max_pressure: 0.25,
            latency_objective_seconds: None,
        }
    }
}

impl PolicySettings {
    pub fn validate(&self) -> Result<()> {
        let objective = self.latency_objective_seconds.unwrap_or(1.0);
        let ranges = [
            ("headroom", self.headroom, 0.0, 10.0),
            ("spare_cpus", self.spare_cpus, 0.0, 8192.0),
            ("min_cpus", self.min_cpus.into(), 1.0, 8192.0),
            ("max_frequency", self.max_frequency, 0.1, 1.0),
            ("min_frequency", self.min_frequency, 0.1, self.max_frequency),
            ("core_delay_seconds", self.core_delay_seconds, 0.0, 900.0),
            (
                "frequency_delay_seconds",
                self.frequency_delay_seconds,
                0.0,
                self.core_delay_seconds,
            ),
            ("hold_seconds", self.hold_seconds, 1.0, 86_400.0),
            ("shrink_step", self.shrink_step, 0.01, 1.0),
            ("saturation", self.saturation, 0.1, 1.0),
            ("max_pressure", self.max_pressure, 0.01, 1.0),
            ("latency_objective_seconds", objective, 0.000_001, 3600.0),
        ];
        for (key, value, low, high) in ranges {
            ensure!(
                (low..=high).contains(&value),
                "control.policy.{key} is {value}, but must be between {low} and {high}"
            );
        }
        ensure!(
            self.max_cpus.is_none_or(|max| max >= self.min_cpus),
            "control.policy.max_cpus is below min_cpus, which is {}",
            self.min_cpus
        );
        ensure!(
            (1.0 + self.headroom) * self.saturation > 1.0,
            "control.policy.headroom must be above {:.3} when saturation is {}, \
             or a steady load would count as saturation after every step down",
            1.0 / self.saturation - 1.0,
            self.saturation
        );
        Ok(())
    }
}
