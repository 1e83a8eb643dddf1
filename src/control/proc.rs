//! What the controller reads from `/proc` for itself, so that its guards need no agent.

use std::fs;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};

use crate::host::{CpuTimes, Roots, cpu_stall_seconds};
use crate::power::CpuSet;

/// `/proc`, or a copy of it.
pub struct Proc(pub Roots);

/// Counters whose growth tells how hard the serving CPUs work.
pub struct PressureCounters {
    pub at: Instant,
    times: CpuTimes,
    /// `None` on a kernel without pressure accounting.
    stall_seconds: Option<f64>,
}

impl PressureCounters {
    /// The share of time since `earlier` for which these CPUs had work.
    pub fn busy(&self, earlier: &Self, cpus: &CpuSet) -> Option<f64> {
        let (mut idle, mut all) = (0, 0);
        for cpu in cpus.intersection(&self.times.online()).iter() {
            let ticks = self.times.since(&earlier.times, cpu)?;
            (idle, all) = (idle + ticks.idle, all + ticks.all());
        }
        (all > 0).then(|| (all - idle) as f64 / all as f64)
    }

    /// The share of time since `earlier` for which some task waited for a CPU.
    pub fn pressure(&self, earlier: &Self) -> Option<f64> {
        Some((self.stall_seconds? - earlier.stall_seconds?) / (self.at - earlier.at).as_secs_f64())
    }

    pub fn has_pressure(&self) -> bool {
        self.stall_seconds.is_some()
    }
}

impl Proc {
    fn read(&self, path: &str) -> Result<String> {
        let path = self.0.proc.join(path);
        fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn boot_id(&self) -> Result<String> {
        Ok(self.read("sys/kernel/random/boot_id")?.trim().to_owned())
    }

    pub fn counters(&self, at: Instant) -> Result<PressureCounters> {
        Ok(PressureCounters {
            at,
            times: CpuTimes::read(&self.0)?,
            stall_seconds: cpu_stall_seconds(&self.0).ok(),
        })
    }

    /// Describes a user thread, of this cgroup or else of any, that may not run on all of `cpus`.
    pub fn pinned_thread(&self, cpus: &CpuSet, cgroup: Option<&Path>) -> Result<Option<String>> {
        // A copy of sysfs may list CPUs that this kernel lacks.
        let cpus = &cpus.intersection(&CpuTimes::read(&self.0)?.online());
        let processes = fs::read_dir(&self.0.proc)
            .with_context(|| format!("cannot list {}", self.0.proc.display()))?;
        // What cannot be read here has exited, or is no process.
        let threads = processes
            .flatten()
            .flat_map(|process| fs::read_dir(process.path().join("task")));
        let mut threads = threads.flatten().flatten().map(|thread| thread.path());
        Ok(threads.find_map(|thread| pinning(&thread, cpus, cgroup)))
    }
}

fn pinning(thread: &Path, cpus: &CpuSet, cgroup: Option<&Path>) -> Option<String> {
    let status = fs::read(thread.join("status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let field = |name| {
        status
            .lines()
            .find_map(|line| line.strip_prefix(name))
            .map(str::trim)
    };
    // Kernel threads have no memory of their own, and hotplug looks after their pinning.
    field("VmSize:")?;
    let allowed: CpuSet = field("Cpus_allowed_list:")?.parse().ok()?;
    let is_member = |cgroup: &Path| {
        let groups = fs::read_to_string(thread.join("cgroup")).unwrap_or_default();
        let mut unified = groups.lines().filter_map(|line| line.strip_prefix("0::/"));
        unified.any(|own| Path::new(own).starts_with(cgroup))
    };
    if allowed.covers(cpus) || !cgroup.is_none_or(is_member) {
        return None;
    }
    Some(format!(
        "{:?} (pid {}) is pinned to CPUs {allowed}",
        field("Name:")?,
        field("Pid:")?
    ))
}
