//! The machine as the policy sees it, and how a wanted capacity becomes cores and a frequency.

use std::ops::RangeInclusive;

use super::{CpuSet, PolicySettings};

/// A driver without steps of its own gets twentieths, so that a small change in load rewrites nothing.
const FREQUENCY_STEPS: f64 = 20.0;

/// What the enabled levers can move.
#[derive(Clone, Debug, PartialEq)]
pub struct Topology {
    /// Each core's SMT siblings. Parking starts from the end.
    pub cores: Vec<CpuSet>,
    /// How many of the first cores cannot be parked: all of them, without a lever for it.
    pub fixed_cores: usize,
    /// `None` without a lever for it.
    pub frequency: Option<FrequencyRange>,
}

/// The limits that can be set, as shares of full speed.
#[derive(Clone, Debug, PartialEq)]
pub struct FrequencyRange {
    pub limits: RangeInclusive<f64>,
    /// Those that the driver can take, in rising order; empty if it takes any.
    pub steps: Vec<f64>,
}

impl FrequencyRange {
    /// For a driver that takes any limit.
    pub fn stepless(limits: RangeInclusive<f64>) -> Self {
        let steps = Vec::new();
        Self { limits, steps }
    }

    fn within(&self, share: f64) -> f64 {
        share.max(*self.limits.start()).min(*self.limits.end())
    }

    fn at_least(&self, share: f64) -> f64 {
        let step = self.steps.iter().find(|&&step| step >= share);
        self.within(*step.unwrap_or(&share))
    }

    fn at_most(&self, share: f64) -> f64 {
        let step = self.steps.iter().rfind(|&&step| step <= share);
        self.within(*step.unwrap_or(&share))
    }
}

impl Topology {
    /// The CPUs of the first `cores` cores.
    pub fn cpus(&self, cores: usize) -> CpuSet {
        let cores = self.cores.iter().take(cores);
        cores.flat_map(CpuSet::iter).collect()
    }
}

/// A position for every lever.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Plan {
    /// How many of the topology's first cores serve.
    pub cores: usize,
    /// The CPUs in those cores.
    pub cpus: u32,
    /// The upper limit, as a share of full speed. It is one that the driver can take.
    pub frequency: f64,
    /// Whether load is low enough for the hardware to favour efficiency.
    pub favour_efficiency: bool,
}

impl Plan {
    /// In the units of the `cpu` target.
    pub fn capacity(&self) -> f64 {
        f64::from(self.cpus) * self.frequency
    }
}

/// The plans that both the machine and the operator allow.
#[derive(Clone, Debug)]
pub struct Envelope {
    /// The CPUs in the first `n` cores, at index `n`.
    cpus: Vec<u32>,
    cores: RangeInclusive<usize>,
    frequency: FrequencyRange,
}

impl Envelope {
    /// Where whole cores or steps cannot meet both the floor and the ceiling, the floor wins.
    pub fn new(topology: &Topology, settings: &PolicySettings) -> Self {
        let mut cpus = vec![0];
        for core in &topology.cores {
            cpus.push(cpus[cpus.len() - 1] + core.count());
        }
        let fewest = cpus.partition_point(|&n| n < settings.min_cpus);
        let fewest = fewest.max(topology.fixed_cores).min(topology.cores.len());
        let max_cpus = settings.max_cpus.unwrap_or(u32::MAX);
        let most = cpus.partition_point(|&n| n <= max_cpus) - 1;

        let hardware = topology
            .frequency
            .clone()
            .unwrap_or(FrequencyRange::stepless(1.0..=1.0));
        let slowest = hardware.at_least(settings.min_frequency);
        let fastest = hardware.at_most(settings.max_frequency).max(slowest);
        Self {
            cpus,
            cores: fewest..=most.max(fewest),
            frequency: FrequencyRange {
                limits: slowest..=fastest,
                ..hardware
            },
        }
    }

    /// Everything that is allowed.
    pub fn full(&self) -> Plan {
        let cores = *self.cores.end();
        Plan {
            cores,
            cpus: self.cpus[cores],
            frequency: *self.frequency.limits.end(),
            favour_efficiency: false,
        }
    }

    /// The least plan that gives `now`, and that can give `soon` without waking a core.
    ///
    /// Frequency falls to its floor before any core is parked. Many slow cores use less energy
    /// than a few fast ones, and a limit is lifted sooner than a core wakes.
    pub fn fit(&self, now: f64, soon: f64) -> Plan {
        let slowest = *self.frequency.limits.start();
        let soon = soon.max(now);
        let cores = self
            .cpus
            .partition_point(|&n| f64::from(n) * slowest < soon);
        let cores = cores.clamp(*self.cores.start(), *self.cores.end());
        let cpus = self.cpus[cores];
        let share = now / f64::from(cpus);
        let stepped = match self.frequency.steps.is_empty() {
            true => (share * FREQUENCY_STEPS).ceil() / FREQUENCY_STEPS,
            false => share,
        };
        Plan {
            cores,
            cpus,
            frequency: if share <= slowest {
                slowest
            } else {
                self.frequency.at_least(stepped)
            },
            favour_efficiency: soon < self.full().capacity() / 2.0,
        }
    }
}
