//! Finds the cores, and the two ways to park them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::knob::{Knob, KnobKind};
use crate::control::sysfs::{CPU_DIRECTORY, Sysfs};
use crate::power::{CpuSet, Topology};

const CGROUP_DIRECTORY: &str = "fs/cgroup";

fn cpu_file(cpu: u32, name: &str) -> PathBuf {
    Path::new(CPU_DIRECTORY).join(format!("cpu{cpu}/{name}"))
}

/// CPUs that are offline now belong to someone else, and stay out of it.
pub fn online(sysfs: &dyn Sysfs) -> Result<CpuSet> {
    sysfs.read(Path::new(CPU_DIRECTORY).join("online"))
}

/// These CPUs as whole cores, those that cannot be parked first.
pub fn topology(
    sysfs: &dyn Sysfs,
    cpus: &CpuSet,
    can_park: impl Fn(u32) -> bool,
) -> Result<Topology> {
    let mut cores = BTreeSet::new();
    for cpu in cpus.iter() {
        let siblings: CpuSet = sysfs.read(cpu_file(cpu, "topology/thread_siblings_list"))?;
        let core = siblings.intersection(cpus);
        let can_park = core.iter().all(&can_park);
        cores.insert((can_park, core));
    }
    ensure!(
        !cores.is_empty(),
        "{} lists no CPU to manage",
        sysfs.root().display()
    );
    Ok(Topology {
        fixed_cores: cores
            .iter()
            .filter(|(can_park, _)| !can_park)
            .count()
            .max(1),
        cores: cores.into_iter().map(|(_, core)| core).collect(),
        frequency: None,
    })
}

pub fn hotplug(sysfs: &dyn Sysfs) -> Result<(Vec<Knob>, Topology)> {
    ensure!(
        !sysfs.has(Path::new(CGROUP_DIRECTORY).join("cpuset/cpuset.cpus")),
        "hotplug is refused under cgroup v1, whose cpusets never get an offlined CPU back"
    );
    let can_park = |cpu| cpu != 0 && sysfs.has(cpu_file(cpu, "online"));
    let topology = topology(sysfs, &online(sysfs)?, can_park)?;
    let parkable = topology.cores[topology.fixed_cores..]
        .iter()
        .flat_map(CpuSet::iter);
    let knobs =
        parkable.map(|cpu| Knob::new(sysfs, cpu_file(cpu, "online"), KnobKind::Online { cpu }));
    let knobs = knobs.collect::<Result<Vec<_>>>()?;
    ensure!(
        !knobs.is_empty(),
        "this machine has no core that can be taken offline"
    );
    Ok((knobs, topology))
}

pub fn cpuset(sysfs: &dyn Sysfs, cgroup: &Path) -> Result<(Vec<Knob>, Topology)> {
    let directory = Path::new(CGROUP_DIRECTORY).join(cgroup);
    ensure!(
        sysfs.has(&directory),
        "there is no cgroup at {}; is the service running?",
        sysfs.name(&directory)
    );
    let path = directory.join("cpuset.cpus");
    ensure!(
        sysfs.has(&path),
        "{} is missing; give the service `AllowedCPUs={}`, so that systemd turns on the cpuset controller",
        sysfs.name(&path),
        online(sysfs)?
    );
    let all: CpuSet = sysfs.read(directory.join("cpuset.cpus.effective"))?;
    let topology = topology(sysfs, &all, |_| true)?;
    let mut knob = Knob::new(sysfs, path, KnobKind::Cpuset { all })?;
    // Empty means inherit, but the kernel will not empty a cpuset that has tasks. All CPUs do the same.
    if knob.original.value.is_empty() {
        knob.original.value = sysfs.read(Path::new(CPU_DIRECTORY).join("possible"))?;
    }
    Ok((vec![knob], topology))
}
