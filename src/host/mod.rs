//! What the kernel, or another tool, says of the machine.

mod capacity;
mod cgroup;
mod frequency;
mod kernel;
mod recorded;
mod roots;
mod scope;
#[cfg(test)]
mod tests;
mod times;

use anyhow::{Context, Result};
use procfs::{CpuPressure, FromRead};

pub use frequency::FrequencyScale;
pub use roots::Roots;
pub use scope::CpuScope;
pub use times::CpuTimes;

use crate::stats::Measurements;
use crate::types::{Cpu, Timestamp};
use kernel::CpuCounters;
use recorded::RecordedCpu;

/// Samples that are kept beyond the widest window's: an hour, the longest wait for late lines.
const SPARE_SAMPLES: usize = 3600;
/// The same for a CSV file: nine hours of seconds, for a log that is read from its start.
const SPARE_ROWS: usize = 32_768;
/// Rows may be this many windows apart, which allows for a recorder's jitter.
const WINDOWS_PER_ROW: f64 = 1.5;

/// Measures the CPU of one scope.
pub struct CpuMeter {
    source: CpuSource,
    timeline: Measurements,
    /// The kernel's capacity moves from second to second. A file has only the latest.
    capacities: Measurements,
    capacity: f32,
    is_failing: bool,
    widest_seconds: u32,
}

enum CpuSource {
    None,
    Kernel(Box<CpuCounters>),
    Csv(Box<RecordedCpu>),
}

impl CpuMeter {
    /// A cgroup or file that does not exist yet is no error: every sample looks for it.
    pub fn open(scope: &CpuScope, roots: &Roots) -> Result<Self> {
        let source = match scope {
            CpuScope::None => CpuSource::None,
            CpuScope::Csv { path, column } => {
                CpuSource::Csv(Box::new(RecordedCpu::open(path, column.clone())?))
            }
            _ => CpuSource::Kernel(Box::new(CpuCounters::new(scope.clone(), roots.clone()))),
        };
        Ok(Self {
            source,
            timeline: Measurements::default(),
            capacities: Measurements::default(),
            capacity: 0.0,
            is_failing: false,
            widest_seconds: 1,
        })
    }

    /// Makes the meter remember enough for windows of this width.
    pub fn serve_windows(&mut self, seconds: u32) {
        self.widest_seconds = self.widest_seconds.max(seconds);
    }

    /// The seconds between a CSV file's rows, if that is too long for windows of this width. One
    /// figure spread over many windows would make every route look as cheap as the next.
    pub fn too_coarse_for(&self, seconds: u32) -> Option<f64> {
        let CpuSource::Csv(recorded) = &self.source else {
            return None;
        };
        Some(recorded.step_seconds()).filter(|&step| step > WINDOWS_PER_ROW * f64::from(seconds))
    }

    /// Call this about once a second. Windows are exact if that happens at their edges.
    pub fn sample(&mut self, now: Timestamp) {
        let outcome = self.try_sample(now);
        if let (Err(error), false) = (&outcome, self.is_failing) {
            tracing::warn!("no CPU figures: {error:#}");
        }
        self.is_failing = outcome.is_err();
    }

    /// As [`Self::sample`], for a caller that reports the failure itself.
    pub fn try_sample(&mut self, now: Timestamp) -> Result<()> {
        let spare = match self.source {
            CpuSource::Csv(_) => SPARE_ROWS,
            _ => SPARE_SAMPLES,
        };
        for measurements in [&mut self.timeline, &mut self.capacities] {
            measurements.keep_newest(self.widest_seconds as usize + spare);
        }
        self.capacity = match &mut self.source {
            CpuSource::None => return Ok(()),
            CpuSource::Kernel(counters) => {
                counters.sample(now, &mut self.timeline, &mut self.capacities)?
            }
            CpuSource::Csv(recorded) => recorded.sample(now, &mut self.timeline)?,
        };
        Ok(())
    }

    /// `None` if most of the window was not measured, or not by itself.
    pub fn cpu(&self, start: Timestamp, seconds: u32) -> Option<Cpu> {
        if self.too_coarse_for(seconds).is_some() {
            return None;
        }
        let (used, measured_seconds) = self.timeline.mean(start, seconds)?;
        let capacity = self.capacities.mean(start, seconds);
        let capacity = capacity.map_or(self.capacity, |(mean, _)| mean as f32);
        Some(Cpu::new(used as f32, capacity, measured_seconds))
    }
}

/// The seconds since boot in which some task was waiting for a CPU. Its rate of growth, from 0 to 1,
/// is the pressure.
pub fn cpu_stall_seconds(roots: &Roots) -> Result<f64> {
    let path = roots.proc.join("pressure/cpu");
    let pressure =
        CpuPressure::from_file(&path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(pressure.some.total as f64 / 1e6)
}

pub fn host_name() -> String {
    rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned()
}
