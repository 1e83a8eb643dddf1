//! Finds the frequency limits and energy preferences, under any cpufreq driver.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::knob::{Knob, KnobKind, LimitRange};
use crate::control::sysfs::{CPU_DIRECTORY, Sysfs, SysfsDirectory};
use crate::host::FrequencyScale;
use crate::power::{CpuSet, FrequencyRange};

const PREFERENCE: &str = "energy_performance_preference";

/// One line on this machine's frequency scaling, or an error that says why it has none.
pub fn describe_cpufreq(sysfs_root: &Path) -> Result<String> {
    let sysfs: &dyn Sysfs = &SysfsDirectory(sysfs_root.to_owned());
    let (policy, _) = policies(sysfs)?.swap_remove(0);
    let text = |name| sysfs.read::<String>(policy.join(name));
    let ghz = |name| sysfs.read::<f64>(policy.join(name)).map(|khz| khz / 1e6);
    Ok(format!(
        "driver {}, governor {}, {:.1} to {:.1} GHz, {} energy preference",
        text("scaling_driver")?,
        text("scaling_governor")?,
        ghz("cpuinfo_min_freq")?,
        ghz("cpuinfo_max_freq")?,
        if sysfs.has(policy.join(PREFERENCE)) {
            "with"
        } else {
            "without"
        },
    ))
}

/// The directories of the policies that have a CPU online, with their CPUs. Never empty.
fn policies(sysfs: &dyn Sysfs) -> Result<Vec<(PathBuf, CpuSet)>> {
    let directory = Path::new(CPU_DIRECTORY).join("cpufreq");
    let mut policies = Vec::new();
    for policy in sysfs.numbered(&directory, "policy")? {
        // An inactive policy answers EBUSY, or on older kernels an empty list.
        let online = sysfs.get(&policy.join("affected_cpus"));
        if !online.is_ok_and(|cpus| !cpus.is_empty()) {
            continue;
        }
        let cpus = sysfs.read(policy.join("affected_cpus"))?;
        policies.push((policy, cpus));
    }
    ensure!(
        !policies.is_empty(),
        "this machine has no cpufreq policy in {}, as is usual in a virtual machine or where \
         firmware sets the frequency; the hotplug and cpuset levers work without one",
        sysfs.name(&directory)
    );
    Ok(policies)
}

/// A knob for each policy, and the shares of full speed that they can be limited to.
pub fn limits(sysfs: &dyn Sysfs) -> Result<(Vec<Knob>, FrequencyRange)> {
    let mut knobs = Vec::new();
    let (mut lowest, mut highest) = (1.0, 0.0);
    let mut steps = Vec::new();
    for (policy, cpus) in policies(sysfs)? {
        let range = limit_range(sysfs, &policy)?;
        let hardware_max = range.scale.hardware_max;
        let share = |khz: u64| range.scale.share(khz);
        steps.extend(range.scale.steps.iter().copied().map(share));
        lowest = share(range.lowest).min(lowest);
        highest = share(range.highest).max(highest);
        // Reads give the limit in effect. Writing back a firmware cap would make it permanent.
        let is_firmware_cap = sysfs.read(policy.join("bios_limit")).ok() == Some(range.highest);
        let path = policy.join("scaling_max_freq");
        let mut knob = Knob::new(sysfs, path, KnobKind::FrequencyLimit { cpus, range })?;
        if is_firmware_cap {
            knob.original.value = hardware_max.to_string();
        }
        knobs.push(knob);
    }
    ensure!(
        lowest < highest,
        "scaling_min_freq equals scaling_max_freq, so something has fixed the frequency; \
         lower scaling_min_freq, or do without the frequency lever"
    );
    steps.sort_by(f64::total_cmp);
    steps.dedup();
    let limits = lowest..=highest;
    Ok((knobs, FrequencyRange { limits, steps }))
}

fn limit_range(sysfs: &dyn Sysfs, policy: &Path) -> Result<LimitRange> {
    let scale = FrequencyScale::read(|name| sysfs.get(&policy.join(name)).ok());
    let unreadable = || {
        format!(
            "cannot read {}",
            sysfs.name(&policy.join("cpuinfo_max_freq"))
        )
    };
    Ok(LimitRange {
        scale: scale.with_context(unreadable)?,
        lowest: sysfs.read(policy.join("scaling_min_freq"))?,
        highest: sysfs.read(policy.join("scaling_max_freq"))?,
    })
}

pub fn preferences(sysfs: &dyn Sysfs, efficient: &str) -> Result<Vec<Knob>> {
    let knob = |(policy, cpus): (PathBuf, CpuSet)| {
        let text = |name| sysfs.read::<String>(policy.join(name));
        let driver = text("scaling_driver")?;
        ensure!(
            sysfs.has(policy.join(PREFERENCE)),
            "the {driver} driver offers no energy preference here; that needs intel_pstate with \
             HWP, or amd-pstate in active mode"
        );
        let is_active_mode = matches!(driver.as_str(), "intel_pstate" | "amd-pstate-epp");
        ensure!(
            !is_active_mode || text("scaling_governor")? != "performance",
            "{driver} refuses an energy preference under the performance governor; run \
             `cpupower frequency-set -g powersave`, which with this driver still follows the load"
        );
        let choices = text("energy_performance_available_preferences")?;
        // `default` reads back as another name, which would look like another tool's change.
        let choices: Vec<&str> = choices
            .split_whitespace()
            .filter(|&name| name != "default")
            .collect();
        ensure!(
            choices.contains(&efficient),
            "control.energy_preference is {efficient:?}, but the choices are {}",
            choices.join(", ")
        );
        let kind = KnobKind::EnergyPreference {
            cpus,
            efficient: efficient.to_owned(),
        };
        Knob::new(sysfs, policy.join(PREFERENCE), kind)
    };
    policies(sysfs)?.into_iter().map(knob).collect()
}
