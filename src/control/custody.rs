//! Our hold on the machine's settings: taken after saving them, and given up at the first trouble.

use std::time::Instant;

use anyhow::Result;

use super::journal::Journal;
use super::levers::Levers;
use super::proc::Proc;
use super::sysfs::Sysfs;
use crate::power::Plan;

pub struct Custody {
    journal: Journal,
    levers: Levers,
    stood_down: bool,
    /// How many settings the journal on disk lists.
    on_record: usize,
}

impl Custody {
    /// Puts the original settings on record.
    pub fn take(journal: Journal, mut levers: Levers, sysfs: &dyn Sysfs) -> Result<Self> {
        journal.save(sysfs, levers.originals())?;
        levers.identify_caps(sysfs)?;
        let originals = levers.originals();
        let on_record = originals.len();
        journal.save(sysfs, originals)?;
        Ok(Self {
            journal,
            levers,
            stood_down: false,
            on_record,
        })
    }

    pub fn has_stood_down(&self) -> bool {
        self.stood_down
    }

    /// Carries out the plan, or stands down for good. Exiting instead would have systemd start
    /// the same fight with another tool, or the same refused write, again and again.
    pub fn steer(&mut self, plan: &Plan, sysfs: &dyn Sysfs, proc: &Proc, now: Instant) {
        if !self.stood_down {
            let steered = self.levers.verify(sysfs, now);
            let steered = steered.and_then(|()| self.levers.apply(plan, sysfs, proc));
            let Err(error) = steered else { return };
            tracing::error!(
                "standing down until restarted, and restoring the original settings: {error:#}"
            );
            self.stood_down = true;
        }
        if let Err(error) = self.release(sysfs, now) {
            tracing::error!("{error:#}");
        }
    }

    /// Restores what is still ours, and removes the journal.
    pub fn give_back(mut self, sysfs: &dyn Sysfs, now: Instant) -> Result<()> {
        if let Err(error) = self.levers.verify(sysfs, now) {
            tracing::debug!("{error:#}");
        }
        self.release(sysfs, now)?;
        self.journal.restore(sysfs).map(drop)
    }

    /// Leaves on record only what the kernel refused, so that a later restore overwrites nobody.
    fn release(&mut self, sysfs: &dyn Sysfs, now: Instant) -> Result<()> {
        let (owed, errors): (Vec<_>, Vec<_>) = self.levers.release(sysfs, now).into_iter().unzip();
        if owed.len() != self.on_record {
            errors
                .iter()
                .for_each(|error| tracing::error!("not restored yet: {error:#}"));
            self.on_record = owed.len();
            self.journal.save(sysfs, owed)?;
        }
        Ok(())
    }
}
