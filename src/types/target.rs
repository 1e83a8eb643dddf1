use std::fmt;
use std::ops::{Index, IndexMut};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A quantity that tailcast observes and predicts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    /// Cores used, times relative frequency.
    Cpu,
    /// Requests or statements per second.
    Requests,
    /// Mean latency, in seconds.
    Latency,
    /// The 99th percentile of latency, in seconds.
    LatencyP99,
    /// Bytes sent per second.
    Throughput,
    /// The share of requests that failed, from 0 to 1.
    ErrorRate,
}

impl Target {
    pub const ALL: [Self; 6] = [
        Self::Cpu,
        Self::Requests,
        Self::Latency,
        Self::LatencyP99,
        Self::Throughput,
        Self::ErrorRate,
    ];

    /// Whether a group's figure is the sum of its nodes'. The others are means over requests.
    pub const fn adds_up(self) -> bool {
        matches!(self, Self::Cpu | Self::Requests | Self::Throughput)
    }

    pub const fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Requests => "requests",
            Self::Latency => "latency",
            Self::LatencyP99 => "latency_p99",
            Self::Throughput => "throughput",
            Self::ErrorRate => "error_rate",
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Target {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|target| target.name() == name);
        found.ok_or_else(|| {
            let known = Self::ALL.map(Self::name).join(", ");
            format!("unknown target {name:?}; the targets are {known}")
        })
    }
}

/// One `T` for each target.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ByTarget<T>([T; Target::ALL.len()]);

impl<T> ByTarget<T> {
    pub fn from_fn(value: impl FnMut(Target) -> T) -> Self {
        Self(Target::ALL.map(value))
    }

    pub fn iter(&self) -> impl Iterator<Item = (Target, &T)> {
        Target::ALL.into_iter().zip(&self.0)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (Target, &mut T)> {
        Target::ALL.into_iter().zip(&mut self.0)
    }
}

impl<T: Copy> ByTarget<Option<T>> {
    /// The targets that have a value.
    pub fn present(&self) -> impl Iterator<Item = (Target, T)> {
        self.iter()
            .filter_map(|(target, value)| Some((target, (*value)?)))
    }
}

impl<T> Index<Target> for ByTarget<T> {
    type Output = T;

    fn index(&self, target: Target) -> &T {
        &self.0[target as usize]
    }
}

impl<T> IndexMut<Target> for ByTarget<T> {
    fn index_mut(&mut self, target: Target) -> &mut T {
        &mut self.0[target as usize]
    }
}
