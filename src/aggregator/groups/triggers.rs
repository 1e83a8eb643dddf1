//! When a group needs a new model.

use super::health::{self, LeakyBucket};
use super::plans::first_seconds;
use super::record::{Group, Stage, Version};
use super::{GroupSnapshot, HOLDOUT_WINDOWS};
use crate::config::aggregator::{AggregatorConfig, TrainingConfig};
use crate::training::MIN_WINDOWS;
use crate::types::{Target, Timestamp};

/// How far stored history may be behind the predictions.
const HISTORY_LAG_SECONDS: u32 = 15;
/// A model is retrained once there is this many times the history that it learned from.
const GROWTH: f64 = 4.0;

#[derive(Clone, Debug, PartialEq)]
pub struct Need {
    pub reason: String,
    /// The earliest history worth learning from.
    pub since: Option<Timestamp>,
}

/// Follows the drift of one group's current model.
#[derive(Default)]
pub struct Triggers {
    version: String,
    drift: LeakyBucket,
}

impl Triggers {
    /// To be called about once a second, also by an aggregator that is busy with another job.
    pub fn need(
        &mut self,
        group: &Group,
        sight: &GroupSnapshot,
        config: &AggregatorConfig,
    ) -> Option<Need> {
        let current = group.at(Stage::Current);
        let drift = current.and_then(|current| self.drift(current, sight, config));
        if group.is_pinned || group.at(Stage::Canary).is_some() {
            return None;
        }
        if let Some(job) = &group.job {
            let need = Need {
                reason: job.reason.clone(),
                since: job.since,
            };
            return (sight.now > job.leased_until).then_some(need);
        }
        if current.is_some_and(|current| !has_unseen_history(current, sight)) {
            return None;
        }
        let because = |reason: &str| Need {
            reason: reason.to_owned(),
            since: current.and_then(|current| current.since),
        };
        if let Some(reason) = &group.request {
            return Some(because(reason));
        }
        if sight.now < group.rests_until {
            return None;
        }
        match current {
            Some(current) => {
                drift.or_else(|| scheduled_reason(current, sight, &config.training).map(because))
            }
            None => {
                let needed = first_seconds(&config.training, sight.window_seconds()?);
                (sight.history_seconds >= needed)
                    .then(|| because("there was enough history for a first model"))
            }
        }
    }

    /// Drift must last long enough for a model to be trained and judged on what came after it began.
    fn drift(
        &mut self,
        current: &Version,
        sight: &GroupSnapshot,
        config: &AggregatorConfig,
    ) -> Option<Need> {
        if self.version != current.name {
            (self.version, self.drift) = (current.name.clone(), LeakyBucket::default());
        }
        let members = health::settled(&sight.members, &current.name);
        let misfit = health::misfit(&members, &config.drift)?;
        let least = current.facts.window_seconds * (MIN_WINDOWS as u32 + 2 * HOLDOUT_WINDOWS)
            + HISTORY_LAG_SECONDS;
        let has_lasted = self.drift.observe(
            misfit.degree > 1.0,
            health::clock(&members)?,
            config.drift.seconds.max(least),
        );
        has_lasted.then(|| Need {
            reason: format!("of drift: {}", misfit.description),
            since: if misfit.outdates_history {
                Some(self.drift.since)
            } else {
                current.since
            },
        })
    }
}

/// Without live nodes there is no telling, and the job will say what it finds.
fn has_unseen_history(current: &Version, sight: &GroupSnapshot) -> bool {
    let needed = current.facts.window_seconds * HOLDOUT_WINDOWS + HISTORY_LAG_SECONDS;
    health::clock(&sight.members)
        .is_none_or(|clock| clock.seconds_since(current.facts.last) >= f64::from(needed))
}

/// The reasons that come with time, whatever the scores.
fn scheduled_reason(
    current: &Version,
    sight: &GroupSnapshot,
    config: &TrainingConfig,
) -> Option<&'static str> {
    let facts = &current.facts;
    let age = sight.now.seconds_since(current.trained);
    let learned = facts.last.seconds_since(facts.first);
    let could_learn = health::clock(&sight.members)?.seconds_since(facts.first);
    let most = f64::from(config.windows) * f64::from(facts.window_seconds);
    let with_cpu = sight
        .members
        .iter()
        .filter(|member| member.outlook.observed[Target::Cpu].is_some());
    let has_cpu = 2 * with_cpu.count() > sight.members.len();
    let first = f64::from(first_seconds(config, facts.window_seconds));
    let reasons = [
        (
            sight.window_seconds()? != facts.window_seconds,
            "the width of its windows had changed",
        ),
        (
            !facts.knows_cpu && has_cpu && age >= first,
            "CPU was measured, which the model had not seen",
        ),
        (
            age >= f64::from(config.max_age_hours) * 3600.0,
            "the model was old",
        ),
        (
            2.0 * learned < most && could_learn >= GROWTH * learned && age >= first,
            "there was much more history",
        ),
    ];
    reasons
        .into_iter()
        .find(|&(holds, _)| holds)
        .map(|(_, reason)| reason)
}
