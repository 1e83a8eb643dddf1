//! A new model's way from the canaries to every node, or back.

use super::GroupSnapshot;
use super::health::{self, Health, LeakyBucket};
use super::record::{Group, Stage, Trial};
use crate::config::aggregator::AggregatorConfig;
use crate::types::{Prediction, Timestamp};

const MAX_CANARIES: usize = 25;
/// Beyond a few times the trial's length, for fetching the model and settling in.
const SLACK_WINDOWS: u32 = 120;
/// A node that gets the model later than this into a trial has restarted, or is new.
const LATE_SECONDS: f64 = 8.0;
/// Such a node must run this long before it is judged, which one that the model crashes never does.
const RESETTLING_WINDOWS: u32 = 300;
/// A longer step is a stopped aggregator or a leaping clock, and no time that a model has had.
const LONGEST_STEP_SECONDS: f64 = 30.0;

/// Follows one group's model on trial.
#[derive(Default)]
pub struct Rollout {
    /// The trial that the evidence is about.
    trial: Option<Trial>,
    harm: LeakyBucket,
    health: LeakyBucket,
    /// For how long this aggregator has watched the trial, and when it last looked.
    watched_seconds: f64,
    looked: Option<Timestamp>,
    has_seen_latecomer: bool,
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
        let version = group
            .versions
            .iter()
            .rfind(|version| version.name == trial.version);
        let trained = version.map_or(trial.started, |version| version.trained);
        let verdict = self.judge(&trial, trained, sight, config);
        let step = self.looked.replace(sight.now);
        let step = step.map_or(0.0, |before| sight.now.seconds_since(before));
        self.watched_seconds += step.clamp(0.0, LONGEST_STEP_SECONDS);
        let elapsed = self.watched_seconds;
        let slack = SLACK_WINDOWS + RESETTLING_WINDOWS * u32::from(self.has_seen_latecomer);
        let withdraw = |group: &mut Group, why: &str| {
            group
                .roll_back(why, &config.training, sight.now)
                .expect("a trial has a model");
        };
        let deadline = |window_seconds: u32| {
            4.0 * f64::from(config.rollout.canary_seconds)
                + f64::from(slack) * f64::from(window_seconds)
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
        trained: Timestamp,
        sight: &GroupSnapshot,
        config: &AggregatorConfig,
    ) -> Verdict {
        if self.trial.as_ref() != Some(trial) {
            *self = Self {
                trial: Some(trial.clone()),
                ..Self::default()
            };
        }
        let is_late = |node: &&Prediction| is_latecomer(node, trained, trial);
        let settled = health::settled(&sight.members, &trial.version);
        let (late, warm): (Vec<_>, Vec<_>) = settled.into_iter().partition(is_late);
        let resettled = late
            .iter()
            .filter(|node| windows_run(node) >= RESETTLING_WINDOWS);
        let resettled: Vec<_> = resettled.map(|node| without_errors(node)).collect();
        let tested: Vec<_> = warm.into_iter().chain(&resettled).collect();
        self.has_seen_latecomer |= !late.is_empty();
        if tested.is_empty() && !late.is_empty() {
            // The wait for it must not pass for time in which it did well.
            self.health = LeakyBucket::default();
        }
        let Some(clock) = health::clock(&tested) else {
            return Verdict::Open;
        };
        // What troubles the other nodes as well is not the new model's fault.
        let control = Health::of(&others(sight, &trial.version), &config.drift);
        let reference = worse_of(control, trial.before);
        let harm = reference.and_then(|reference| harm(&tested, reference, config));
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

/// For how many windows the node has run its model without a restart.
fn windows_run(node: &Prediction) -> u32 {
    node.outlook.drift.map_or(0, |drift| drift.windows)
}

/// Whether the node got the model neither with the canaries nor with the rest. That is told from
/// its prediction alone, and so holds when the aggregator has restarted too.
fn is_latecomer(node: &Prediction, trained: Timestamp, trial: &Trial) -> bool {
    let run_seconds = (f64::from(windows_run(node)) + 1.0) * f64::from(node.window_seconds);
    let delay = |since| node.window_start.seconds_since(since) - run_seconds;
    let earliest = -LATE_SECONDS - 2.0 * f64::from(node.window_seconds);
    delay(trained) > LATE_SECONDS && !(earliest..=LATE_SECONDS).contains(&delay(trial.started))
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

/// An agent that was killed may have lost its past. Its forecasts, the networks' too, are then worse
/// than the other nodes' under any model, so only costs and unknown templates are evidence there.
fn without_errors(node: &Prediction) -> Prediction {
    let mut node = node.clone();
    node.outlook.scores.clear();
    if let Some(drift) = &mut node.outlook.drift {
        drift.error_ratio = None;
    }
    node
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
