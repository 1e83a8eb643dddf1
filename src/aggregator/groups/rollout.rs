//! A new model's way from the canaries to every node, or back.

use super::GroupSnapshot;
use super::health::{self, Health, LeakyBucket};
use super::record::{Group, Stage, Trial};
use crate::config::aggregator::AggregatorConfig;
use crate::types::Prediction;

const MAX_CANARIES: usize = 25;
/// Beyond a few times the trial's length, for fetching the model and settling in.
const SLACK_WINDOWS: u32 = 120;

/// Follows one group's model on trial.
#[derive(Default)]
pub struct Rollout {
    /// The trial that the evidence is about.
    trial: Option<Trial>,
    harm: LeakyBucket,
    health: LeakyBucket,
}

enum Verdict {
    Open,
    Sound,
    Harmful(String),
}

impl Rollout {
    /// To be called about once a second.
    pub fn step(&mut self, group: &mut Group, sight: &GroupSnapshot, config: &AggregatorConfig) {
        let Some(trial) = group.trial.clone() else {
            return;
        };
        let canary = group
            .at(Stage::Canary)
            .map(|canary| canary.facts.window_seconds);
        let elapsed = sight.now.seconds_since(trial.started);
        let verdict = self.judge(&trial, sight, config);
        let withdraw = |group: &mut Group, why: &str| {
            group
                .roll_back(why, &config.training, sight.now)
                .expect("a trial has a model");
        };
        let deadline = |window_seconds| {
            4.0 * f64::from(config.rollout.canary_seconds)
                + f64::from(SLACK_WINDOWS * window_seconds)
        };
        match (verdict, canary) {
            (Verdict::Harmful(why), _) => withdraw(group, &why),
            (Verdict::Sound, Some(_)) => {
                group.promote_canary();
                let before = Health::of(&others(sight, &trial.version), &config.drift);
                let before = worse_of(before, trial.before);
                group.trial = Some(Trial {
                    started: sight.now,
                    canaries: Vec::new(),
                    before,
                    ..trial
                });
            }
            (_, Some(window_seconds)) if elapsed > deadline(window_seconds) => {
                withdraw(group, "the canaries did not show in time that it works");
            }
            (_, Some(window_seconds)) if trial.canaries.is_empty() => {
                group.trial = Some(choose_canaries(trial, window_seconds, sight, config));
            }
            (_, None) if elapsed > f64::from(config.rollout.probation_seconds) => {
                (group.trial, group.setbacks) = (None, 0);
            }
            _ => {}
        }
    }

    fn judge(
        &mut self,
        trial: &Trial,
        sight: &GroupSnapshot,
        config: &AggregatorConfig,
    ) -> Verdict {
        if self.trial.as_ref() != Some(trial) {
            *self = Self {
                trial: Some(trial.clone()),
                ..Self::default()
            };
        }
        let tested = health::settled(&sight.members, &trial.version);
        let Some(clock) = health::clock(&tested) else {
            return Verdict::Open;
        };
        // What troubles the other nodes as well is not the new model's fault.
        let control = Health::of(&others(sight, &trial.version), &config.drift);
        let harm =
            worse_of(control, trial.before).and_then(|reference| harm(&tested, reference, config));
        let seconds = config.rollout.canary_seconds;
        let is_harmful = self.harm.observe(harm.is_some(), clock, seconds / 2);
        let is_sound = self.health.observe(harm.is_none(), clock, seconds);
        match harm {
            Some(why) if is_harmful => Verdict::Harmful(why),
            None if is_sound => Verdict::Sound,
            _ => Verdict::Open,
        }
    }
}

fn others<'a>(sight: &GroupSnapshot<'a>, version: &str) -> Vec<&'a Prediction> {
    let members = sight.members.iter().copied();
    members
        .filter(|member| member.model.as_deref() != Some(version))
        .collect()
}

fn worse_of(a: Option<Health>, b: Option<Health>) -> Option<Health> {
    a.into_iter().chain(b).reduce(Health::or_worse)
}

fn harm(tested: &[&Prediction], reference: Health, config: &AggregatorConfig) -> Option<String> {
    let tolerance = config.rollout.tolerance;
    let errors = health::live_error(tested).zip(reference.error);
    if let Some((now, before)) = errors.filter(|(now, before)| *now > before * tolerance) {
        return Some(format!(
            "its live error was {now:.2} of the last value's, against {before:.2} without it"
        ));
    }
    let misfit = health::misfit(tested, &config.drift)?;
    (misfit.degree > (reference.misfit * tolerance).max(1.0))
        .then(|| format!("under it, {}", misfit.description))
}

/// Each version has other canaries. They are never the whole group, unless that is one node.
fn choose_canaries(
    trial: Trial,
    window_seconds: u32,
    sight: &GroupSnapshot,
    config: &AggregatorConfig,
) -> Trial {
    let able = sight
        .members
        .iter()
        .filter(|member| member.window_seconds == window_seconds);
    let mut nodes: Vec<_> = able.map(|member| &member.source.node).collect();
    nodes.sort_by_cached_key(|node| {
        xxhash_rust::xxh3::xxh3_64(format!("{} {node}", trial.version).as_bytes())
    });
    nodes.dedup();
    let count = (nodes.len() as f64 * config.rollout.canary_share) as usize;
    let mut canaries: Vec<_> = nodes
        .into_iter()
        .take(count.clamp(1, MAX_CANARIES))
        .cloned()
        .collect();
    canaries.sort();
    let chosen = sight
        .members
        .iter()
        .copied()
        .filter(|member| canaries.contains(&member.source.node));
    let before = Health::of(&Vec::from_iter(chosen), &config.drift);
    Trial {
        canaries,
        before,
        ..trial
    }
}
