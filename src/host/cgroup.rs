//! A cgroup's CPU time, quota and cpuset, under version 1, version 2 or both.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use glob::Pattern;

use crate::power::CpuSet;

const UNIT_SUFFIXES: [&str; 3] = [".service", ".scope", ".slice"];
/// Version 2 alone, version 2 beside version 1, and then version 1's controllers. systemd gives a
/// unit the same path in each.
const MOUNTS: [&str; 6] = ["", "unified", "cpuacct", "cpu,cpuacct", "cpu", "cpuset"];
/// Version 2's and version 1's. Both allow for the cgroups above, and for offline processors.
const CPUSET_FILES: [&str; 2] = ["cpuset.cpus.effective", "cpuset.effective_cpus"];

/// One cgroup, in all the hierarchies that it is in.
pub struct Cgroup {
    accounting: PathBuf,
    cpuset_file: Option<PathBuf>,
    /// The tightest quota here or above, in cores.
    pub quota: Option<f64>,
}

impl Cgroup {
    /// `path` is a directory, or a path within the hierarchy.
    pub fn at(sys: &Path, path: &Path) -> Result<Self> {
        let within = path.strip_prefix("/").unwrap_or(path);
        let places = mounts(sys).map(|mount| mount.join(within));
        let whole = path.is_absolute().then(|| path.to_owned());
        Self::first(sys, whole.into_iter().chain(places))
            .with_context(|| format!("{} is not a cgroup with CPU accounting", path.display()))
    }

    /// That of a systemd unit, in any slice.
    pub fn of_unit(sys: &Path, name: &str) -> Result<Self> {
        let has_suffix = UNIT_SUFFIXES.iter().any(|suffix| name.ends_with(suffix));
        let unit = format!("{name}{}", if has_suffix { "" } else { ".service" });
        let patterns = mounts(sys).into_iter().flat_map(|mount| {
            let mount = Pattern::escape(&mount.to_string_lossy());
            let unit = Pattern::escape(&unit);
            (0..4).map(move |depth| format!("{mount}/{}{unit}", "*.slice/".repeat(depth)))
        });
        let found = patterns.flat_map(|pattern| glob::glob(&pattern));
        Self::first(sys, found.flatten().flatten())
            .with_context(|| format!("the unit {unit} is not running, or has no CPU accounting"))
    }

    fn first(sys: &Path, mut directories: impl Iterator<Item = PathBuf>) -> Option<Self> {
        let accounting = directories.find(|directory| used_seconds(directory).is_ok())?;
        let lineage = lineage(sys, &accounting);
        let files = lineage.iter();
        let mut files = files.flat_map(|directory| CPUSET_FILES.map(|name| directory.join(name)));
        Some(Self {
            cpuset_file: files.find(|file| file.exists()),
            quota: lineage
                .iter()
                .filter_map(|at| own_quota(at))
                .reduce(f64::min),
            accounting,
        })
    }

    /// The CPU time that it has ever used.
    pub fn used_seconds(&self) -> Result<f64> {
        used_seconds(&self.accounting)
    }

    /// The processors that it may run on just now.
    pub fn cpuset(&self) -> Option<CpuSet> {
        let list = fs::read_to_string(self.cpuset_file.as_ref()?).ok()?;
        list.parse().ok().filter(|cpus: &CpuSet| cpus.count() > 0)
    }
}

fn mounts(sys: &Path) -> [PathBuf; 6] {
    MOUNTS.map(|name| sys.join("fs/cgroup").join(name).components().collect())
}

/// The cgroup's directory in each hierarchy, and then those of the cgroups above it.
fn lineage(sys: &Path, directory: &Path) -> Vec<PathBuf> {
    let mounts = mounts(sys);
    let mut within = mounts
        .iter()
        .rev()
        .map(|mount| directory.strip_prefix(mount));
    match within.find_map(Result::ok) {
        Some(path) => (path.ancestors())
            .flat_map(|path| mounts.iter().map(move |mount| mount.join(path)))
            .collect(),
        // Mounted elsewhere, as the host's hierarchy may be in a container.
        None => (directory.ancestors())
            .take_while(|above| *above == directory || above.join("cgroup.procs").exists())
            .map(Path::to_owned)
            .collect(),
    }
}

fn used_seconds(directory: &Path) -> Result<f64> {
    if let Ok(nanos) = fs::read_to_string(directory.join("cpuacct.usage")) {
        return Ok(nanos.trim().parse::<f64>()? / 1e9);
    }
    let path = directory.join("cpu.stat");
    let stat =
        fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
    let mut lines = stat.lines();
    let micros = lines.find_map(|line| line.strip_prefix("usage_usec "));
    Ok(micros
        .context("cpu.stat has no usage_usec")?
        .parse::<f64>()?
        / 1e6)
}

fn own_quota(directory: &Path) -> Option<f64> {
    let file = |name| fs::read_to_string(directory.join(name)).ok();
    let version_1 = || Some([file("cpu.cfs_quota_us")?, file("cpu.cfs_period_us")?].join(" "));
    let limit = file("cpu.max").or_else(version_1)?;
    let mut numbers = limit
        .split_whitespace()
        .map(|word| word.parse::<f64>().ok());
    Some(numbers.next()?? / numbers.next()??).filter(|&cores| cores > 0.0)
}
