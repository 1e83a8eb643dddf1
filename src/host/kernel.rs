//! CPU from the kernel's counters: cores used, times relative frequency.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::cgroup::Cgroup;
use super::{CpuScope, Roots, read};
use crate::stats::Measurements;
use crate::types::Timestamp;

/// Ticks are 10 ms, so a shorter stretch is mostly rounding.
const MIN_SECONDS: f64 = 0.2;
/// After a longer stop, the mean would say little about any one window.
const MAX_SECONDS: f64 = 5.0;
/// How often the cgroup, its quota and the processors are looked up again.
const SURVEY_SECONDS: f64 = 60.0;

pub struct CpuCounters {
    scope: CpuScope,
    roots: Roots,
    survey: Option<Survey>,
    last: Option<CpuSample>,
    most_online: usize,
}

/// What rarely changes.
struct Survey {
    at: Timestamp,
    cgroup: Option<Cgroup>,
    quota: Option<f64>,
    present: usize,
    policies: Vec<CpufreqPolicy>,
}

/// Processors that share a clock.
struct CpufreqPolicy {
    cpus: Vec<usize>,
    current_khz: PathBuf,
    max_khz: f64,
}

struct CpuSample {
    at: Timestamp,
    used_seconds: f64,
    /// For each processor that is online.
    busy_ticks: BTreeMap<usize, u64>,
}

impl CpuCounters {
    pub fn new(scope: CpuScope, roots: Roots) -> Self {
        Self {
            scope,
            roots,
            survey: None,
            last: None,
            most_online: 0,
        }
    }

    /// Adds the stretch since the last sample, and returns the capacity.
    pub fn sample(&mut self, now: Timestamp, timeline: &mut Measurements) -> Result<f32> {
        // Both are taken, so that a failure leaves a gap and a fresh look at the machine.
        let last = self.last.take();
        let survey = self
            .survey
            .take()
            .filter(|survey| now.seconds_since(survey.at).abs() < SURVEY_SECONDS);
        let survey = survey.map_or_else(|| self.survey(now), Ok)?;
        let mut reading = read_stat(&self.roots.proc.join("stat"), now)?;
        if let Some(cgroup) = &survey.cgroup {
            reading.used_seconds = cgroup.used_seconds()?;
        }
        self.most_online = self.most_online.max(reading.busy_ticks.len());
        let cores = self.most_online.max(survey.present) as f64;
        let mut is_current = true;
        if let Some(last) = last {
            is_current = reading.busy_ticks.len() == last.busy_ticks.len();
            let seconds = now.seconds_since(last.at);
            let used = (reading.used_seconds - last.used_seconds) / seconds;
            if (0.0..MIN_SECONDS).contains(&seconds) {
                reading = last;
            } else if (0.0..=MAX_SECONDS).contains(&seconds) && used >= 0.0 {
                timeline.push(
                    last.at,
                    now,
                    used.min(cores) * survey.speed(&last, &reading),
                );
            }
        }
        let capacity = survey.quota.map_or(cores, |quota| quota.min(cores));
        // A processor that comes online brings its policy with it.
        (self.last, self.survey) = (Some(reading), is_current.then_some(survey));
        Ok(capacity as f32)
    }

    fn survey(&self, at: Timestamp) -> Result<Survey> {
        let cgroup = match &self.scope {
            CpuScope::Cgroup(path) => Some(Cgroup::at(&self.roots.sys, path)?),
            CpuScope::Unit(name) => Some(Cgroup::of_unit(&self.roots.sys, name)?),
            _ => None,
        };
        let cpus = self.roots.sys.join("devices/system/cpu");
        let policies = fs::read_dir(cpus.join("cpufreq"))
            .into_iter()
            .flatten()
            .flatten();
        Ok(Survey {
            at,
            quota: cgroup.as_ref().and_then(Cgroup::quota),
            cgroup,
            present: usable_cpus(&cpus).unwrap_or(0),
            policies: policies
                .filter_map(|entry| CpufreqPolicy::read(&entry.path()))
                .collect(),
        })
    }
}

impl Survey {
    /// The relative frequency of the processors, weighted by how busy each was. 1 where unknown.
    fn speed(&self, before: &CpuSample, after: &CpuSample) -> f64 {
        let busy = |cpu: &usize| {
            Some(
                after
                    .busy_ticks
                    .get(cpu)?
                    .saturating_sub(*before.busy_ticks.get(cpu)?),
            )
        };
        let (mut ticks, mut work) = (0.0, 0.0);
        for policy in &self.policies {
            let busy = policy.cpus.iter().filter_map(busy).sum::<u64>() as f64;
            if busy > 0.0
                && let Some(khz) = number(&policy.current_khz)
            {
                ticks += busy;
                work += busy * (khz / policy.max_khz).min(1.0);
            }
        }
        if ticks > 0.0 { work / ticks } else { 1.0 }
    }
}

impl CpufreqPolicy {
    /// `None` while all its processors are offline, since its files cannot be read then.
    fn read(directory: &Path) -> Option<Self> {
        let cpus = read(&directory.join("related_cpus")).ok()?;
        Some(Self {
            cpus: cpus.split_whitespace().flat_map(str::parse).collect(),
            current_khz: directory.join("scaling_cur_freq"),
            max_khz: number(&directory.join("cpuinfo_max_freq"))?,
        })
    }
}

fn number(path: &Path) -> Option<f64> {
    read(path)
        .ok()?
        .trim()
        .parse()
        .ok()
        .filter(|&number| number > 0.0)
}

/// Counts parked processors too. With SMT switched off, the siblings are present but never run.
fn usable_cpus(cpus: &Path) -> Option<usize> {
    if read(&cpus.join("smt/control")).is_ok_and(|control| control.trim().ends_with("off")) {
        return None;
    }
    let present = read(&cpus.join("present")).ok()?;
    let counts = present.trim().split(',').map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        (last.parse::<usize>().ok()? + 1).checked_sub(first.parse().ok()?)
    });
    counts.sum()
}

/// Only busy time is used. Its total keeps the share of offline processors, whereas idle time jumps.
fn read_stat(path: &Path, at: Timestamp) -> Result<CpuSample> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let mut reading = CpuSample {
        at,
        used_seconds: 0.0,
        busy_ticks: BTreeMap::new(),
    };
    for line in BufReader::new(file).lines().map_while(Result::ok) {
        let Some((cpu, ticks)) = line
            .strip_prefix("cpu")
            .and_then(|rest| rest.split_once(' '))
        else {
            break;
        };
        // user, nice, system, irq and softirq. Guest time is inside user, and steal was not ours.
        let ticks = ticks
            .split_whitespace()
            .enumerate()
            .filter(|(field, _)| matches!(field, 0..=2 | 5 | 6));
        let busy: u64 = ticks.flat_map(|(_, ticks)| ticks.parse::<u64>()).sum();
        match cpu.parse() {
            Ok(cpu) => reading.busy_ticks.extend([(cpu, busy)]),
            Err(_) => {
                reading.used_seconds = busy as f64 / rustix::param::clock_ticks_per_second() as f64
            }
        }
    }
    ensure!(
        !reading.busy_ticks.is_empty(),
        "{} lists no processors",
        path.display()
    );
    Ok(reading)
}
