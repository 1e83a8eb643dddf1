//! What a limit on the clock leaves of a processor's speed.
//!
//! The present frequency is no measure of that. An idle processor reports its lowest, and a busy
//! machine never reaches the highest, which is one core's turbo.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::power::CpuSet;

/// Turns a cpufreq policy's limits into shares of its full speed. The agent and the controller
/// must agree on these, or the controller would misread the load.
#[derive(Clone, Debug)]
pub struct FrequencyScale {
    /// The limit that is none, in kHz.
    pub hardware_max: u64,
    /// The frequencies that the driver can take, in rising order; empty if it takes any.
    pub steps: Vec<u64>,
    /// What a processor runs at without a limit.
    full_khz: u64,
}

impl FrequencyScale {
    /// `read` gives the text of a file, by its path from the policy's directory.
    pub fn read(read: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let hardware_max = number(read("cpuinfo_max_freq"))?;
        let table = read("scaling_available_frequencies").unwrap_or_default();
        let mut steps: Vec<u64> = table.split_whitespace().flat_map(str::parse).collect();
        steps.retain(|&khz| khz > 0);
        steps.sort_unstable();
        // acpi-cpufreq boosts from its highest step, and gives the boosted frequency as the maximum.
        let switches = ["boost", "../boost"].map(&read);
        let boosts = !switches.iter().flatten().any(|switch| switch.trim() == "0");
        Some(Self {
            full_khz: steps
                .last()
                .copied()
                .filter(|_| !boosts)
                .unwrap_or(hardware_max),
            hardware_max,
            steps,
        })
    }

    /// The share of full speed that this limit leaves.
    pub fn share(&self, limit_khz: u64) -> f64 {
        match self.steps.last() {
            Some(&highest) if limit_khz >= highest => 1.0,
            _ => (limit_khz as f64 / self.full_khz as f64).min(1.0),
        }
    }
}

/// The limit in force on each processor.
pub struct FrequencyLimits {
    policies: Vec<LimitedPolicy>,
    policy_of: BTreeMap<u32, usize>,
}

struct LimitedPolicy {
    cpus: CpuSet,
    limit: PathBuf,
    scale: FrequencyScale,
    /// As last read, and as read the time before.
    share: f64,
    earlier_share: f64,
}

impl FrequencyLimits {
    /// A policy whose processors are all offline cannot be read, and is left out.
    pub fn discover(sys: &Path) -> Self {
        let entries = sys.join("devices/system/cpu/cpufreq").read_dir();
        let policy = |directory: PathBuf| {
            let read = |name: &str| std::fs::read_to_string(directory.join(name)).ok();
            let scale = FrequencyScale::read(read)?;
            let share = scale.share(number(read("scaling_max_freq"))?);
            Some(LimitedPolicy {
                cpus: read("related_cpus")?.parse().ok()?,
                limit: directory.join("scaling_max_freq"),
                scale,
                share,
                earlier_share: share,
            })
        };
        let entries = entries.into_iter().flatten().flatten();
        let policies: Vec<_> = entries.filter_map(|entry| policy(entry.path())).collect();
        let places = policies.iter().enumerate();
        let places = places.flat_map(|(at, policy)| policy.cpus.iter().map(move |cpu| (cpu, at)));
        Self {
            policy_of: places.collect(),
            policies,
        }
    }

    /// Reads the limits again, but only where there was work: a machine may have hundreds.
    pub fn refresh(&mut self, has_worked: impl Fn(u32) -> bool) {
        for policy in &mut self.policies {
            policy.earlier_share = policy.share;
            if policy.cpus.iter().any(&has_worked)
                && let Some(khz) = number(std::fs::read_to_string(&policy.limit).ok())
            {
                policy.share = policy.scale.share(khz);
            }
        }
    }

    /// A processor's share of full speed between the last two readings; 1 without cpufreq.
    pub fn speed(&self, cpu: u32) -> f64 {
        let policy = self.policy_of.get(&cpu).map(|&at| &self.policies[at]);
        policy.map_or(1.0, |policy| policy.share.midpoint(policy.earlier_share))
    }
}

fn number(text: Option<String>) -> Option<u64> {
    text?.trim().parse().ok().filter(|&number| number > 0)
}
