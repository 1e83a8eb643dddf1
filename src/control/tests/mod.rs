mod guards;
mod kernel;
mod levers;
mod restoring;

use std::time::{Duration, Instant};

use self::kernel::{CGROUP, Kernel};
use super::custody::Custody;
use super::journal::Journal;
use super::levers::Levers;
use super::proc::Proc;
use crate::config::control::{ControlConfig, Lever};
use crate::power::Plan;

fn config(levers: &[Lever]) -> ControlConfig {
    ControlConfig {
        levers: levers.to_vec(),
        cgroup: Some(CGROUP.into()),
        ..ControlConfig::default()
    }
}

/// Late enough for every write so far to have settled.
fn later() -> Instant {
    Instant::now() + Duration::from_secs(1)
}

impl Kernel {
    fn journal(&self) -> anyhow::Result<Journal> {
        Journal::recover(&self.state_dir(), &self.roots())
    }

    fn discover(&self, config: &ControlConfig) -> anyhow::Result<Levers> {
        Levers::discover(config, self, &Proc(self.roots()))
    }

    fn refusal(&self, levers: &[Lever]) -> String {
        format!(
            "{:#}",
            self.discover(&config(levers)).err().expect("a refusal")
        )
    }

    fn take(&self, levers: &[Lever]) -> Custody {
        let journal = self.journal().unwrap();
        Custody::take(journal, self.discover(&config(levers)).unwrap(), self).unwrap()
    }

    fn steer(&self, custody: &mut Custody, cores: usize, frequency: f64) {
        let plan = Plan {
            cores,
            cpus: cores as u32 * 2,
            frequency,
            favour_efficiency: frequency < 1.0,
        };
        custody.steer(&plan, self, &Proc(self.roots()), later());
    }
}
