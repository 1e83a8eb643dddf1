//! One turn of the controller: look at the machine, decide, and move the levers.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::custody::Custody;
use super::journal::Journal;
use super::levers::Levers;
use super::metrics::ControlMetrics;
use super::proc::{PressureCounters, Proc};
use super::rapl::Package;
use super::sysfs::SysfsDirectory;
use crate::config::control::{ControlConfig, Lever};
use crate::host::Roots;
use crate::metrics::Metrics;
use crate::power::{Decision, Plan, Policy, PolicyState, Signals, Topology};
use crate::types::{Prediction, Timestamp};

/// Long enough for 50 ticks of each CPU.
const LOOK_INTERVAL: Duration = Duration::from_millis(500);

pub struct Controller {
    sysfs: SysfsDirectory,
    proc: Proc,
    topology: Topology,
    policy: Policy,
    memory: PolicyState,
    plan: Plan,
    /// `None` in a dry run.
    custody: Option<Custody>,
    counters: PressureCounters,
    busy: Option<f64>,
    pressure: Option<f64>,
    packages: Vec<Package>,
    metrics: ControlMetrics,
}

impl Controller {
    /// Without a journal it is a dry run, which writes nothing.
    pub fn new(
        config: &ControlConfig,
        roots: &Roots,
        journal: Option<Journal>,
        metrics: &Metrics,
    ) -> Result<Self> {
        let (sysfs, proc) = (SysfsDirectory(roots.sys.clone()), Proc(roots.clone()));
        let mut config = config.clone();
        if config.levers.is_empty() && journal.is_none() {
            config.levers = levers_on_offer(&config, &sysfs, &proc);
            ensure!(
                !config.levers.is_empty(),
                "this machine has no frequency or hotplug lever to preview; try --lever cpuset with --cgroup, \
                 or score the policy with `tailcast simulate`"
            );
        }
        ensure!(
            !config.levers.is_empty(),
            "there is no lever to move; choose from frequency, energy-preference, hotplug and \
             cpuset with --lever or control.levers"
        );
        let levers = Levers::discover(&config, &sysfs, &proc)?;
        let topology = levers.topology.clone();
        let policy = Policy::new(config.policy.clone(), &topology)?;
        let envelope = policy.envelope();
        if config.levers.contains(&Lever::Frequency)
            && envelope.fit(0.0, 0.0).frequency == envelope.full().frequency
        {
            let lowest = topology
                .frequency
                .as_ref()
                .map_or(1.0, |range| *range.limits.start());
            tracing::warn!(
                "the frequency lever will move nothing, since this machine has only one step from \
                 min_frequency to max_frequency; its lowest is {lowest:.2} of full speed"
            );
        }
        let counters = proc.counters(Instant::now())?;
        if !counters.has_pressure() {
            tracing::warn!(
                "this kernel reports no CPU pressure, so that guard is off; boot with psi=1 for it"
            );
        }
        if config.levers.contains(&Lever::Hotplug) {
            tracing::warn!(
                "a server that starts while cores are offline counts fewer CPUs; give nginx a \
                 number for worker_processes, rather than auto"
            );
        }
        let packages = Package::discover(&sysfs).unwrap_or_else(|error| {
            tracing::warn!("energy is not measured: {error:#}");
            Vec::new()
        });
        Ok(Self {
            custody: journal
                .map(|journal| Custody::take(journal, levers, &sysfs))
                .transpose()?,
            memory: policy.start(),
            plan: policy.envelope().full(),
            metrics: ControlMetrics::new(metrics),
            busy: None,
            pressure: None,
            sysfs,
            proc,
            topology,
            policy,
            counters,
            packages,
        })
    }

    pub fn is_dry_run(&self) -> bool {
        self.custody.is_none()
    }

    /// When [`Self::step`] is due, even if no prediction comes.
    pub fn next_look(&self) -> Instant {
        self.counters.at + LOOK_INTERVAL
    }

    /// `None` once the controller has stood down.
    pub fn step(
        &mut self,
        prediction: Option<&Prediction>,
        now: Timestamp,
        instant: Instant,
    ) -> Result<Option<Decision>> {
        if instant >= self.next_look() {
            self.look(instant)?;
        }
        let signals = Signals {
            now,
            prediction,
            busy: self.busy,
            pressure: self.pressure,
        };
        let (decision, memory) = self.policy.decide(self.memory, signals);
        self.memory = memory;
        if let Some(custody) = &mut self.custody {
            custody.steer(&decision.plan, &self.sysfs, &self.proc, instant);
            if custody.has_stood_down() {
                self.metrics
                    .stand_down(self.topology.cpus(usize::MAX).count());
                return Ok(None);
            }
        }
        self.metrics.record(&decision, decision.plan != self.plan);
        if decision.plan.cores != self.plan.cores {
            // A stretch that spans the change says little about the cores that serve now.
            self.counters = self.proc.counters(Instant::now())?;
            (self.busy, self.pressure) = (None, None);
        }
        self.plan = decision.plan;
        Ok(Some(decision))
    }

    fn look(&mut self, instant: Instant) -> Result<()> {
        let counters = self.proc.counters(instant)?;
        let serving = self.topology.cpus(if self.is_dry_run() {
            usize::MAX
        } else {
            self.plan.cores
        });
        self.busy = counters.busy(&self.counters, &serving);
        self.pressure = counters.pressure(&self.counters);
        self.counters = counters;
        for package in &mut self.packages {
            // A package cannot be read while all its cores are offline.
            if let Ok(joules) = package.joules(&self.sysfs) {
                self.metrics.add_joules(&package.name, joules);
            }
        }
        Ok(())
    }

    /// Restores the original settings.
    pub fn finish(self) -> Result<()> {
        self.custody.map_or(Ok(()), |custody| {
            custody.give_back(&self.sysfs, Instant::now())
        })
    }
}

/// What a dry run previews when no lever is chosen.
fn levers_on_offer(config: &ControlConfig, sysfs: &SysfsDirectory, proc: &Proc) -> Vec<Lever> {
    let is_on_offer = |&(lever, name): &(Lever, &str)| {
        let alone = ControlConfig {
            levers: vec![lever],
            ..config.clone()
        };
        Levers::discover(&alone, sysfs, proc)
            .inspect(|_| tracing::info!("previewing the {name} lever"))
            .inspect_err(|error| tracing::info!("not previewing the {name} lever: {error:#}"))
            .is_ok()
    };
    let levers = [(Lever::Frequency, "frequency"), (Lever::Hotplug, "hotplug")];
    levers
        .into_iter()
        .filter(is_on_offer)
        .map(|(lever, _)| lever)
        .collect()
}
