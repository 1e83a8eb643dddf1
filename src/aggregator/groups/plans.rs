//! Which model each service should run.

use std::collections::{BTreeMap, BTreeSet};

use super::record::{Group, Stage};
use crate::config::aggregator::TrainingConfig;
use crate::rpc::proto;
use crate::training::MIN_WINDOWS;

/// Progress towards a first model is told in this many steps, since each wakes every session.
const PROGRESS_STEPS: u32 = 20;

/// The history that one node must have for its group's first model.
pub fn first_seconds(config: &TrainingConfig, window_seconds: u32) -> u32 {
    config
        .first_seconds
        .max(window_seconds.saturating_mul(MIN_WINDOWS as u32))
}

#[derive(Default)]
pub struct Plans {
    /// `None` if no aggregator will train.
    pub training: Option<TrainingConfig>,
    pub groups: BTreeMap<String, TrainingPlan>,
    /// The groups whose records cannot be read.
    pub refused: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TrainingPlan {
    /// Each is a version and the width of its windows.
    current: Option<(String, u32)>,
    canary: Option<(String, u32)>,
    canaries: Vec<String>,
    history_seconds: u32,
}

impl TrainingPlan {
    pub fn of(group: &Group, history_seconds: u32, needed_seconds: u32) -> Self {
        let at = |stage| {
            group
                .at(stage)
                .map(|version| (version.name.clone(), version.facts.window_seconds))
        };
        let step = (needed_seconds / PROGRESS_STEPS).max(1);
        Self {
            current: at(Stage::Current),
            canary: at(Stage::Canary),
            canaries: group
                .trial
                .iter()
                .flat_map(|trial| trial.canaries.clone())
                .collect(),
            history_seconds: if history_seconds >= needed_seconds {
                needed_seconds
            } else {
                history_seconds / step * step
            },
        }
    }

    pub fn history_seconds(&self) -> u32 {
        self.history_seconds
    }
}

impl Plans {
    /// `None` if the service is to be told nothing, and so keeps the model that it has.
    pub fn assign(&self, node: &str, service: &proto::Service) -> Option<proto::Assignment> {
        if self.refused.contains(&service.group) {
            return None;
        }
        let none = TrainingPlan::default();
        let plan = self.groups.get(&service.group).unwrap_or(&none);
        let canary = plan
            .canary
            .as_ref()
            .filter(|_| plan.canaries.iter().any(|canary| canary == node));
        let model = canary.or(plan.current.as_ref());
        let fitting = model.filter(|(_, window_seconds)| *window_seconds == service.window_seconds);
        // A service with other windows than its group's has no model to wait for.
        let training = self.training.filter(|_| fitting == model);
        Some(proto::Assignment {
            service: service.name.clone(),
            model: fitting
                .map(|(version, _)| version.clone())
                .unwrap_or_default(),
            history_seconds: plan.history_seconds,
            needed_seconds: training.map_or(0, |training| {
                first_seconds(&training, service.window_seconds)
            }),
        })
    }
}
