//! Carries out a plan on the kernel's settings.

mod caps;
mod cores;
mod cpufreq;
mod knob;

use std::path::{Component, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use self::knob::{Knob, KnobKind};
use super::journal::Original;
use super::proc::Proc;
use super::sysfs::Sysfs;
use crate::config::control::{ControlConfig, Lever};
use crate::power::{CpuSet, Plan, Topology};

pub use cpufreq::describe_cpufreq;

/// Whose threads a parked core would displace.
enum Displaces {
    Nobody,
    Everybody,
    Cgroup(PathBuf),
}

pub struct Levers {
    pub topology: Topology,
    /// Those that park cores come first: a cpufreq policy can be restored only once it is online.
    knobs: Vec<Knob>,
    /// Those that another tool has changed.
    ceded: Vec<Knob>,
    displaces: Displaces,
    found_online: CpuSet,
}

impl Levers {
    /// Reads the machine and changes nothing.
    pub fn discover(config: &ControlConfig, sysfs: &dyn Sysfs, proc: &Proc) -> Result<Self> {
        let uses = |lever| config.levers.contains(&lever);
        ensure!(
            !(uses(Lever::Hotplug) && uses(Lever::Cpuset)),
            "the hotplug and cpuset levers both park cores; choose one"
        );
        let found_online = cores::online(sysfs)?;
        let ((mut knobs, mut topology), displaces) = if uses(Lever::Hotplug) {
            (cores::hotplug(sysfs)?, Displaces::Everybody)
        } else if uses(Lever::Cpuset) {
            let cgroup = cgroup(config)?;
            (cores::cpuset(sysfs, &cgroup)?, Displaces::Cgroup(cgroup))
        } else {
            (
                (
                    Vec::new(),
                    cores::topology(sysfs, &found_online, |_| false)?,
                ),
                Displaces::Nobody,
            )
        };
        if uses(Lever::Frequency) {
            let (limits, range) = cpufreq::limits(sysfs)?;
            knobs.extend(limits);
            topology.frequency = Some(range);
        }
        if uses(Lever::EnergyPreference) {
            knobs.extend(cpufreq::preferences(sysfs, &config.energy_preference)?);
        }
        let levers = Self {
            topology,
            knobs,
            ceded: Vec::new(),
            displaces,
            found_online,
        };
        levers.refuse_pinned_threads(proc)?;
        Ok(levers)
    }

    /// Corrects the originals that are another's cap. It writes, so they must be on record first.
    pub fn identify_caps(&mut self, sysfs: &dyn Sysfs) -> Result<()> {
        caps::identify(&mut self.knobs, sysfs)
    }

    /// What to put back, in order.
    pub fn originals(&self) -> Vec<Original> {
        self.knobs
            .iter()
            .map(|knob| knob.original.clone())
            .collect()
    }

    /// Adds capacity before it takes any away.
    pub fn apply(&mut self, plan: &Plan, sysfs: &dyn Sysfs, proc: &Proc) -> Result<()> {
        let serving = self.topology.cpus(plan.cores);
        let parks =
            |knob: &Knob| matches!(knob.kind, KnobKind::Online { .. } | KnobKind::Cpuset { .. });
        let nothing_parked = !self.knobs.iter().any(|knob| parks(knob) && knob.is_moved());
        if nothing_parked && plan.cores < self.topology.cores.len() {
            // The service may have been reconfigured since the last look.
            self.refuse_pinned_threads(proc)?;
        }
        let tunes = |knob: &Knob| !parks(knob);
        let wakes = |knob: &Knob| match knob.kind {
            KnobKind::Online { cpu } => serving.contains(cpu),
            _ => parks(knob),
        };
        // Limits are quick, so they go before the slow waking of cores, and again for those woken.
        let passes: [&dyn Fn(&Knob) -> bool; 4] = [&tunes, &wakes, &tunes, &parks];
        for pass in passes {
            let online = self.online();
            for knob in self
                .knobs
                .iter_mut()
                .filter(|knob| pass(knob) && knob.is_reachable(&online))
            {
                knob.move_to(sysfs, knob.position(plan, &serving))?;
            }
        }
        Ok(())
    }

    /// Fails if another tool has changed a setting, which is then no longer ours to restore.
    pub fn verify(&mut self, sysfs: &dyn Sysfs, now: Instant) -> Result<()> {
        let online = self.online();
        let mut changes = Vec::new();
        let mut unreadable = Ok(());
        let changed = self.knobs.extract_if(.., |knob| {
            match knob
                .is_reachable(&online)
                .then(|| knob.foreign_value(sysfs, now))
            {
                Some(Ok(Some(value))) => {
                    changes.push(format!("{} to {value:?}", sysfs.name(&knob.original.path)));
                    return true;
                }
                Some(Err(error)) => unreadable = Err(error),
                _ => {}
            }
            false
        });
        self.ceded.extend(changed);
        ensure!(
            changes.is_empty(),
            "something else changed {}",
            changes.join(", and ")
        );
        unreadable
    }

    /// Puts back every setting that is still ours, and returns those that the kernel refused.
    ///
    /// A firmware cap reads like another tool's lower limit, but lifts again and would leave ours
    /// in force. So a ceded setting is put back too, whenever it shows our value again.
    /// Until then it is owed, and the journal restores it at exit.
    pub fn release(&mut self, sysfs: &dyn Sysfs, now: Instant) -> Vec<(Original, anyhow::Error)> {
        let is_ours_again =
            |knob: &mut Knob| knob.is_moved() && matches!(knob.foreign_value(sysfs, now), Ok(None));
        self.knobs.extend(self.ceded.extract_if(.., is_ours_again));
        let present = self
            .knobs
            .iter_mut()
            .filter(|knob| sysfs.has(&knob.original.path));
        let refused = |knob: &mut Knob| {
            let error = knob.move_to(sysfs, None).err()?;
            Some((knob.original.clone(), error))
        };
        let hidden = self.ceded.iter().filter(|knob| knob.may_be_hidden(sysfs));
        let hidden = hidden.map(|knob| {
            let name = sysfs.name(&knob.original.path);
            let reason =
                anyhow::anyhow!("a lower limit in {name} may hide ours; it is restored at exit");
            (knob.original.clone(), reason)
        });
        present.filter_map(refused).chain(hidden).collect()
    }

    fn online(&self) -> CpuSet {
        let parked = self.knobs.iter().filter_map(|knob| match knob.kind {
            KnobKind::Online { cpu } if knob.is_moved() => Some(cpu),
            _ => None,
        });
        let parked: CpuSet = parked.collect();
        self.found_online
            .iter()
            .filter(|&cpu| !parked.contains(cpu))
            .collect()
    }

    fn refuse_pinned_threads(&self, proc: &Proc) -> Result<()> {
        let cgroup = match &self.displaces {
            Displaces::Nobody => return Ok(()),
            Displaces::Everybody => None,
            Displaces::Cgroup(cgroup) => Some(cgroup.as_path()),
        };
        let pinned = proc.pinned_thread(&self.topology.cpus(usize::MAX), cgroup)?;
        let Some(pinned) = pinned else { return Ok(()) };
        anyhow::bail!(
            "cores cannot be parked, because {pinned} and would lose that pinning; remove it \
             (nginx: worker_cpu_affinity; systemd: CPUAffinity=), or use only the frequency levers"
        )
    }
}

/// The configured cgroup, relative to the top of the hierarchy.
fn cgroup(config: &ControlConfig) -> Result<PathBuf> {
    let given = config.cgroup.as_ref();
    let given =
        given.context("the cpuset lever needs a cgroup, such as system.slice/nginx.service")?;
    let relative = given
        .strip_prefix("/sys/fs/cgroup")
        .or(given.strip_prefix("/"))
        .unwrap_or(given);
    let mut parts = relative.components().peekable();
    ensure!(
        parts.peek().is_some() && parts.all(|part| matches!(part, Component::Normal(_))),
        "{} names no cgroup; write it like system.slice/nginx.service",
        given.display()
    );
    Ok(relative.to_owned())
}
