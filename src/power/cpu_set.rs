//! Sets of CPUs, in the kernel's list notation.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};

/// Linux can be built for no more.
const MAX_CPUS: u32 = 8192;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct CpuSet(BTreeSet<u32>);

impl CpuSet {
    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.0.iter().copied()
    }

    pub fn count(&self) -> u32 {
        self.0.len() as u32
    }

    pub fn contains(&self, cpu: u32) -> bool {
        self.0.contains(&cpu)
    }

    pub fn covers(&self, other: &Self) -> bool {
        self.0.is_superset(&other.0)
    }

    pub fn intersection(&self, other: &Self) -> Self {
        Self(&self.0 & &other.0)
    }
}

impl FromIterator<u32> for CpuSet {
    fn from_iter<I: IntoIterator<Item = u32>>(cpus: I) -> Self {
        Self(cpus.into_iter().collect())
    }
}

/// Reads `0-3,8`, and also cpufreq's `0 1 2 3`.
impl FromStr for CpuSet {
    type Err = anyhow::Error;

    fn from_str(list: &str) -> Result<Self> {
        let mut cpus = BTreeSet::new();
        let invalid = || format!("{list:?} is not a list of CPUs");
        for range in list.split(',').flat_map(str::split_whitespace) {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let first: u32 = first.parse().with_context(invalid)?;
            let last: u32 = last.parse().with_context(invalid)?;
            ensure!(first <= last && last < MAX_CPUS, invalid());
            cpus.extend(first..=last);
        }
        Ok(Self(cpus))
    }
}

/// Exactly as the kernel prints it, so that a value read back can be compared as text.
impl fmt::Display for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpus: Vec<u32> = self.iter().collect();
        let runs = cpus.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        f.write_str(&runs.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_both_notations_and_prints_the_kernels() {
        for (list, printed) in [("0-3,8\n", "0-3,8"), ("4 0 1", "0-1,4"), ("\n", "")] {
            assert_eq!(list.parse::<CpuSet>().unwrap().to_string(), printed);
        }
        for list in ["3-1", "a", "0-4000000000", "-1"] {
            assert!(list.parse::<CpuSet>().is_err(), "{list}");
        }
    }
}
