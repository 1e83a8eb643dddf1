//! A cgroup's CPU time and quota, under version 1 or 2.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use glob::Pattern;

use super::read;

const UNIT_SUFFIXES: [&str; 3] = [".service", ".scope", ".slice"];

pub struct Cgroup(PathBuf);

impl Cgroup {
    pub fn at(sys: &Path, path: &Path) -> Result<Self> {
        let within = path.strip_prefix("/").unwrap_or(path);
        let places = mounts(sys).map(|mount| mount.join(within));
        let whole = path.is_absolute().then(|| path.to_owned());
        Self::first(whole.into_iter().chain(places))
            .with_context(|| format!("{} is not a cgroup with CPU accounting", path.display()))
    }

    pub fn of_unit(sys: &Path, name: &str) -> Result<Self> {
        let has_suffix = UNIT_SUFFIXES.iter().any(|suffix| name.ends_with(suffix));
        let unit = format!("{name}{}", if has_suffix { "" } else { ".service" });
        let patterns = mounts(sys).into_iter().flat_map(|mount| {
            let (mount, unit) = (
                Pattern::escape(&mount.to_string_lossy()),
                Pattern::escape(&unit),
            );
            (0..4).map(move |depth| format!("{mount}/{}{unit}", "*.slice/".repeat(depth)))
        });
        Self::first(
            patterns
                .flat_map(|pattern| glob::glob(&pattern))
                .flatten()
                .flatten(),
        )
        .with_context(|| format!("the unit {unit} is not running, or has no CPU accounting"))
    }

    fn first(directories: impl Iterator<Item = PathBuf>) -> Option<Self> {
        directories
            .map(Self)
            .find(|cgroup| cgroup.used_seconds().is_ok())
    }

    pub fn used_seconds(&self) -> Result<f64> {
        if let Ok(nanos) = read(&self.0.join("cpuacct.usage")) {
            return Ok(nanos.trim().parse::<f64>()? / 1e9);
        }
        let stat = read(&self.0.join("cpu.stat"))?;
        let micros = stat
            .lines()
            .find_map(|line| line.strip_prefix("usage_usec "));
        Ok(micros
            .context("cpu.stat has no usage_usec")?
            .parse::<f64>()?
            / 1e6)
    }

    /// The tightest quota here or above, in cores. A cpuset is no limit, since power control narrows it.
    pub fn quota(&self) -> Option<f64> {
        let cgroups = self
            .0
            .ancestors()
            .take_while(|directory| directory.join("cgroup.procs").exists());
        cgroups.filter_map(own_quota).reduce(f64::min)
    }
}

fn mounts(sys: &Path) -> [PathBuf; 3] {
    ["fs/cgroup", "fs/cgroup/unified", "fs/cgroup/cpuacct"].map(|mount| sys.join(mount))
}

fn own_quota(directory: &Path) -> Option<f64> {
    let file = |name| std::fs::read_to_string(directory.join(name)).ok();
    let limit = file("cpu.max")
        .or_else(|| Some(file("cpu.cfs_quota_us")? + &file("cpu.cfs_period_us")?))?;
    let mut numbers = limit
        .split_whitespace()
        .map(|number| number.parse::<f64>().ok());
    Some(numbers.next()?? / numbers.next()??).filter(|&cores| cores > 0.0)
}
