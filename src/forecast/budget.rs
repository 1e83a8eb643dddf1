//! How much memory and time each target gets.

use serde::{Deserialize, Serialize};

use super::online::MemoryBudget;
use crate::model::past::reach;
use crate::types::{ROLLUP_SECONDS, Target};

/// Whom a time scale serves, which says how many of them a process may have to hold.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Effort {
    /// One of a load balancer's backends.
    Light,
    /// A node's service.
    Full,
    /// One of an aggregator's hundreds of groups.
    Group,
}

impl Effort {
    /// CPU and request rate are what controllers act on, so they get the most.
    pub fn budget(self, target: Target, step_seconds: u32) -> MemoryBudget {
        let is_acted_on = matches!(target, Target::Cpu | Target::Requests);
        let week = 7 * 86_400 / step_seconds as usize;
        let (history, reach, examples) = match (self, target) {
            (Self::Light, _) => (64, 64, 0),
            (Self::Full, Target::Cpu) => (20_480, reach(target), 2_048),
            (Self::Full, Target::Requests) => (20_480, reach(target), 1_024),
            (Self::Full, _) if week < 10_240 => (10_240, reach(target), 0),
            (Self::Full, _) => (2_048, reach(target), 0),
            (Self::Group, _) if step_seconds < ROLLUP_SECONDS && is_acted_on => (4_096, 512, 0),
            (Self::Group, _) if step_seconds < ROLLUP_SECONDS => (512, 256, 0),
            (Self::Group, _) if is_acted_on => (10_240, 512, 512),
            (Self::Group, _) => (4_608, 256, 0),
        };
        let has_regression = match self {
            Self::Light => false,
            // An error rate is mostly zero, which leaves a regression little but outliers to fit.
            Self::Full => target != Target::ErrorRate,
            Self::Group => is_acted_on,
        };
        MemoryBudget {
            history,
            reach,
            has_regression,
            examples,
        }
    }
}
