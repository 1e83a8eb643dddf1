//! CPU from the kernel's counters: what a scope used, and the most that it could have had.

use anyhow::{Result, ensure};

use super::capacity::{CapacityTracker, Supply};
use super::cgroup::Cgroup;
use super::frequency::FrequencyLimits;
use super::roots::Roots;
use super::scope::CpuScope;
use super::times::CpuTimes;
use crate::stats::Measurements;
use crate::types::Timestamp;

/// Ticks are 10 ms, so a shorter stretch is mostly rounding.
const MIN_SECONDS: f64 = 0.2;
/// After a longer stop, the mean would say little about any one window.
const MAX_SECONDS: f64 = 5.0;
/// How often the cgroup, its quota and the cpufreq policies are looked up again.
const SURVEY_SECONDS: f64 = 60.0;

/// Samples the host or a cgroup.
pub struct CpuCounters {
    scope: CpuScope,
    roots: Roots,
    survey: Option<MachineSurvey>,
    last: Option<CpuSample>,
    capacity: CapacityTracker,
}

/// What rarely changes.
struct MachineSurvey {
    at: Timestamp,
    cgroup: Option<Cgroup>,
    limits: FrequencyLimits,
}

struct CpuSample {
    at: Timestamp,
    used_seconds: f64,
    times: CpuTimes,
}

impl CpuCounters {
    pub fn new(scope: CpuScope, roots: Roots) -> Self {
        Self {
            scope,
            roots,
            survey: None,
            last: None,
            capacity: CapacityTracker::default(),
        }
    }

    /// Adds the stretch since the last sample to both, and returns the latest capacity.
    pub fn sample(
        &mut self,
        now: Timestamp,
        uses: &mut Measurements,
        capacities: &mut Measurements,
    ) -> Result<f32> {
        // Both are taken, so that a failure leaves a gap and a fresh look at the machine.
        let last = self.last.take();
        let survey = self.survey.take();
        let survey = survey.filter(|survey| now.seconds_since(survey.at).abs() < SURVEY_SECONDS);
        let mut survey = survey.map_or_else(|| self.survey(now), Ok)?;
        let times = CpuTimes::read(&self.roots)?;
        ensure!(
            times.online().count() > 0,
            "{} lists no processors",
            self.roots.proc.join("stat").display()
        );
        let used_seconds = match &survey.cgroup {
            Some(cgroup) => cgroup.used_seconds()?,
            None => times.busy_seconds,
        };
        let mut sample = CpuSample {
            at: now,
            used_seconds,
            times,
        };
        match last {
            None => _ = self.capacity.update(survey.measure(&sample, &sample, 0.0)),
            Some(last) => {
                if sample.times.online() != last.times.online() {
                    // A processor that comes online brings its policy with it.
                    survey.limits = FrequencyLimits::discover(&self.roots.sys);
                }
                let seconds = now.seconds_since(last.at);
                let cores = (sample.used_seconds - last.used_seconds) / seconds;
                if (0.0..MIN_SECONDS).contains(&seconds) {
                    sample = last;
                } else if (0.0..=MAX_SECONDS).contains(&seconds) && cores >= 0.0 {
                    let supply = survey.measure(&last, &sample, cores);
                    uses.push(last.at, now, supply.used);
                    capacities.push(last.at, now, self.capacity.update(supply));
                }
            }
        }
        (self.last, self.survey) = (Some(sample), Some(survey));
        Ok(self.capacity.latest() as f32)
    }

    fn survey(&self, at: Timestamp) -> Result<MachineSurvey> {
        let sys = &self.roots.sys;
        Ok(MachineSurvey {
            at,
            cgroup: match &self.scope {
                CpuScope::Cgroup(path) => Some(Cgroup::at(sys, path)?),
                CpuScope::Unit(name) => Some(Cgroup::of_unit(sys, name)?),
                _ => None,
            },
            limits: FrequencyLimits::discover(sys),
        })
    }
}

impl MachineSurvey {
    /// `cores` is the scope's CPU time for each second between the two samples.
    fn measure(&mut self, before: &CpuSample, after: &CpuSample, cores: f64) -> Supply {
        let online = after.times.online();
        let most_online = online.count().max(before.times.online().count());
        let cpuset = self.cgroup.as_ref().and_then(Cgroup::cpuset);
        let count = cpuset
            .as_ref()
            .unwrap_or(&online)
            .count()
            .min(online.count());
        // Under lxcfs a cpuset has the host's numbers, and tells only how many there are.
        let cpus = cpuset
            .filter(|cpuset| online.covers(cpuset))
            .unwrap_or(online);

        let ticks = |cpu| after.times.since(&before.times, cpu).unwrap_or_default();
        self.limits.refresh(|cpu| ticks(cpu).busy > 0);
        let (mut speeds, mut busy, mut work, mut stolen) = (0.0, 0.0, 0.0, 0.0);
        for cpu in cpus.iter() {
            let (ticks, speed) = (ticks(cpu), self.limits.speed(cpu));
            let share = |part: u64| part as f64 / ticks.all().max(1) as f64;
            speeds += speed;
            busy += share(ticks.busy);
            work += share(ticks.busy) * speed;
            stolen += share(ticks.stolen) * speed;
        }
        let speed = speeds / f64::from(cpus.count());
        let used = cores.min(most_online.into()) * if busy > 0.0 { work / busy } else { speed };
        let neighbours = self.cgroup.as_ref().map_or(0.0, |_| (work - used).max(0.0));
        Supply {
            used,
            cpus: count,
            speed,
            quota: self.cgroup.as_ref().and_then(|cgroup| cgroup.quota),
            taken: (stolen + neighbours) * f64::from(count) / f64::from(cpus.count()),
        }
    }
}
