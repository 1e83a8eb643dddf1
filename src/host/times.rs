//! `/proc/stat`: how each processor has spent its time.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};

use anyhow::{Context, Result};

use super::roots::Roots;
use crate::power::CpuSet;

/// Clock ticks since boot, or between two readings.
#[derive(Clone, Copy, Debug, Default)]
pub struct CpuTicks {
    pub busy: u64,
    /// With the time spent waiting for I/O.
    pub idle: u64,
    /// It had work, and the hypervisor ran another machine.
    pub stolen: u64,
}

impl CpuTicks {
    /// The three together.
    pub fn all(self) -> u64 {
        self.busy + self.idle + self.stolen
    }

    fn parse(fields: &str) -> Self {
        let mut fields = fields.split_whitespace().flat_map(str::parse);
        // Guest time, in the fields after these, is already part of the first two.
        let [user, nice, system, idle, iowait, irq, softirq, stolen]: [u64; 8] =
            std::array::from_fn(|_| fields.next().unwrap_or(0));
        Self {
            busy: user + nice + system + irq + softirq,
            idle: idle + iowait,
            stolen,
        }
    }
}

/// One reading. procfs's own parser drops the processors' numbers, which matter once some are offline.
pub struct CpuTimes {
    /// Of the whole machine. It keeps the share of offline processors.
    pub busy_seconds: f64,
    online: BTreeMap<u32, CpuTicks>,
}

impl CpuTimes {
    /// Reads only the lines of processors, which come first.
    pub fn read(roots: &Roots) -> Result<Self> {
        let path = roots.proc.join("stat");
        let file = File::open(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let (mut busy, mut online) = (0, BTreeMap::new());
        for line in BufReader::new(file).lines().map_while(Result::ok) {
            let rest = line.strip_prefix("cpu");
            let Some((cpu, fields)) = rest.and_then(|rest| rest.split_once(' ')) else {
                break;
            };
            match cpu.parse() {
                Ok(cpu) => online.extend([(cpu, CpuTicks::parse(fields))]),
                Err(_) => busy = CpuTicks::parse(fields).busy,
            }
        }
        Ok(Self {
            busy_seconds: busy as f64 / rustix::param::clock_ticks_per_second() as f64,
            online,
        })
    }

    /// In LXC these are the container's own, numbered from zero, whereas sysfs shows the host's.
    pub fn online(&self) -> CpuSet {
        self.online.keys().copied().collect()
    }

    /// `None` unless the processor was online at both readings.
    pub fn since(&self, earlier: &Self, cpu: u32) -> Option<CpuTicks> {
        let (now, then) = (self.online.get(&cpu)?, earlier.online.get(&cpu)?);
        Some(CpuTicks {
            busy: now.busy.saturating_sub(then.busy),
            idle: now.idle.saturating_sub(then.idle),
            stolen: now.stolen.saturating_sub(then.stolen),
        })
    }
}
