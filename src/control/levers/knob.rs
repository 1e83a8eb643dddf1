//! One kernel setting in our care.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::control::journal::Original;
use crate::control::sysfs::Sysfs;
use crate::host::FrequencyScale;
use crate::power::{CpuSet, Plan};

/// cpufreq applies a new limit in the background, and reads give the old one meanwhile.
pub const LIMIT_SETTLES_IN: Duration = Duration::from_millis(500);
/// A driver without a table of frequencies rounds to a P-state, and those are 100 MHz apart.
const LIMIT_ROUNDING_KHZ: u64 = 100_000;

pub enum KnobKind {
    Online { cpu: u32 },
    Cpuset { all: CpuSet },
    FrequencyLimit { cpus: CpuSet, range: LimitRange },
    EnergyPreference { cpus: CpuSet, efficient: String },
}

/// The upper limits that a cpufreq policy can take, in kHz.
pub struct LimitRange {
    pub scale: FrequencyScale,
    /// The lower limit, which we never move and so never cross.
    pub lowest: u64,
    /// The upper limit as we found it.
    pub highest: u64,
}

impl LimitRange {
    /// The kernel would round down to its table, and so give less than was planned.
    fn at_least(&self, share: f64) -> u64 {
        let scale = &self.scale;
        if scale.steps.is_empty() {
            return ((share * scale.hardware_max as f64).round() as u64).max(self.lowest);
        }
        let steps = scale.steps.iter().copied();
        let enough = steps.filter(|&khz| khz >= self.lowest && scale.share(khz) >= share);
        enough.min().unwrap_or(self.highest)
    }
}

pub struct Knob {
    pub kind: KnobKind,
    pub original: Original,
    /// How it read before we touched it.
    found: String,
    /// What we last wrote, and when, unless that was the original.
    ours: Option<String>,
    written_at: Option<Instant>,
}

impl Knob {
    pub fn new(sysfs: &dyn Sysfs, path: PathBuf, kind: KnobKind) -> Result<Self> {
        let found: String = sysfs.read(&path)?;
        let original = Original {
            path,
            value: found.clone(),
        };
        Ok(Self {
            kind,
            original,
            found,
            ours: None,
            written_at: None,
        })
    }

    /// `None` is the original setting.
    pub fn position(&self, plan: &Plan, serving: &CpuSet) -> Option<String> {
        match &self.kind {
            KnobKind::Online { cpu } => (!serving.contains(*cpu)).then(|| "0".into()),
            KnobKind::Cpuset { all } => (serving != all).then(|| serving.to_string()),
            KnobKind::FrequencyLimit { range, .. } => {
                let khz = range.at_least(plan.frequency);
                (range.scale.share(khz) < range.scale.share(range.highest)).then(|| khz.to_string())
            }
            KnobKind::EnergyPreference { efficient, .. } => {
                plan.favour_efficiency.then(|| efficient.clone())
            }
        }
    }

    pub fn is_moved(&self) -> bool {
        self.ours.is_some()
    }

    /// A cpufreq policy whose CPUs are all offline refuses both reads and writes.
    pub fn is_reachable(&self, online: &CpuSet) -> bool {
        match &self.kind {
            KnobKind::FrequencyLimit { cpus, .. } | KnobKind::EnergyPreference { cpus, .. } => {
                cpus.iter().any(|cpu| online.contains(cpu))
            }
            KnobKind::Online { .. } | KnobKind::Cpuset { .. } => true,
        }
    }

    pub fn move_to(&mut self, sysfs: &dyn Sysfs, position: Option<String>) -> Result<()> {
        if position != self.ours {
            sysfs.write(
                &self.original.path,
                position.as_ref().unwrap_or(&self.original.value),
            )?;
            (self.ours, self.written_at) = (position, Some(Instant::now()));
        }
        Ok(())
    }

    /// Writes the original, whatever was last written.
    pub fn put_back(&mut self, sysfs: &dyn Sysfs) -> Result<()> {
        sysfs.write(&self.original.path, &self.original.value)?;
        (self.ours, self.written_at) = (None, Some(Instant::now()));
        Ok(())
    }

    /// Whether a limit of ours may still be set, behind a lower one of the firmware's.
    pub fn may_be_hidden(&self, sysfs: &dyn Sysfs) -> bool {
        let ours = self.ours.as_ref().and_then(|khz| khz.parse::<u64>().ok());
        let shown = sysfs.read::<u64>(&self.original.path).ok();
        matches!(self.kind, KnobKind::FrequencyLimit { .. }) && shown.is_some() && shown < ours
    }

    /// What the setting reads, if that is not how we left it.
    pub fn foreign_value(&self, sysfs: &dyn Sysfs, now: Instant) -> Result<Option<String>> {
        let value: String = sysfs.read(&self.original.path)?;
        let is_ours = match (&self.kind, &self.ours) {
            (KnobKind::FrequencyLimit { .. }, _)
                if self
                    .written_at
                    .is_some_and(|at| now < at + LIMIT_SETTLES_IN) =>
            {
                true
            }
            (KnobKind::FrequencyLimit { .. }, Some(ours)) => {
                ours.parse::<u64>()?.abs_diff(value.parse()?) < LIMIT_ROUNDING_KHZ
            }
            (_, Some(ours)) => value == *ours,
            (_, None) => value == self.found || value == self.original.value,
        };
        Ok((!is_ours).then_some(value))
    }
}
