//! What is remembered of a group's models, and the changes that an operator or a job makes to it.

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::health::Health;
use crate::config::aggregator::TrainingConfig;
use crate::types::Timestamp;

const FORMAT: u8 = 1;
const MAX_VERSIONS: usize = 12;
/// How soon a group without any model tries again, at first.
const FIRST_RETRY_SECONDS: u32 = 15;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Group {
    /// Oldest first. At most one is current, and at most one a canary.
    pub versions: Vec<Version>,
    pub is_pinned: bool,
    pub trial: Option<Trial>,
    pub job: Option<Job>,
    /// Why training should start as soon as it can.
    pub request: Option<String>,
    /// The end of the cool-down.
    pub rests_until: Timestamp,
    /// Trainings in a row that have come to nothing.
    pub setbacks: u32,
    /// Why the last training failed, if it did.
    pub failure: Option<String>,
    /// What has happened since the record was read, to be logged once it is stored.
    #[serde(skip)]
    pub events: Vec<(&'static str, String)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Version {
    pub name: String,
    pub trained: Timestamp,
    pub reason: String,
    pub stage: Stage,
    pub note: String,
    pub facts: Facts,
    /// History before this describes a service that has changed since.
    pub since: Option<Timestamp>,
}

/// What training says of a model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Facts {
    pub window_seconds: u32,
    /// The starts of the first and last window that it learned from.
    pub first: Timestamp,
    pub last: Timestamp,
    pub knows_cpu: bool,
    /// Its error at the holdout test, and the current model's. `None` if there was none to beat.
    pub scores: Option<(f64, f64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    Canary,
    Current,
    Retired,
    Rejected,
    RolledBack,
}

/// The watch over a new model: first on the canaries, then on probation on every node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub version: String,
    pub started: Timestamp,
    /// Sorted. Empty until there are live nodes to choose from.
    pub canaries: Vec<String>,
    /// How the nodes on trial did before they had the model.
    pub before: Option<Health>,
}

/// A training under way. Whoever wrote it into the record runs it, and renews the lease.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub id: u64,
    pub reason: String,
    pub since: Option<Timestamp>,
    pub leased_until: Timestamp,
}

impl Group {
    pub fn to_bytes(&self) -> Vec<u8> {
        let packed = rmp_serde::to_vec_named(self).expect("a record serialises");
        [&[FORMAT], &packed[..]].concat()
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let (&format, packed) = bytes.split_first().context("it is empty")?;
        ensure!(
            format == FORMAT,
            "it has format {format}, and this tailcast reads only {FORMAT}; upgrade it"
        );
        Ok(rmp_serde::from_slice(packed)?)
    }

    pub fn at(&self, stage: Stage) -> Option<&Version> {
        self.versions.iter().rfind(|version| version.stage == stage)
    }

    /// Moves the newest version at one stage to another, and returns its name.
    fn shift(&mut self, from: Stage, to: Stage, note: &str) -> Option<String> {
        let version = self
            .versions
            .iter_mut()
            .rfind(|version| version.stage == from)?;
        (version.stage, version.note) = (to, note.to_owned());
        Some(version.name.clone())
    }

    pub fn promote_canary(&mut self) {
        self.shift(Stage::Current, Stage::Retired, "");
        if let Some(name) = self.shift(Stage::Canary, Stage::Current, "") {
            self.events
                .push(("promoted", format!("model {name} goes to every node")));
        }
    }

    /// Withdraws the canary, or else the current model in favour of the one before.
    pub fn roll_back(&mut self, why: &str, config: &TrainingConfig, now: Timestamp) -> Result<()> {
        let name = self
            .shift(Stage::Canary, Stage::RolledBack, why)
            .or_else(|| {
                let name = self.shift(Stage::Current, Stage::RolledBack, why)?;
                self.shift(Stage::Retired, Stage::Current, "");
                Some(name)
            });
        let name = name.context("the group has no model to roll back")?;
        self.events.push((
            "rolled_back",
            format!("model {name} was rolled back: {why}"),
        ));
        (self.trial, self.job, self.is_pinned) = (None, None, false);
        self.setbacks += 1;
        self.rest(config.cool_down_seconds, now);
        Ok(())
    }

    pub fn pin(&mut self, name: &str) -> Result<()> {
        let Some(index) = self
            .versions
            .iter()
            .position(|version| version.name == name)
        else {
            bail!("the group has no model {name:?}; `tailcast models list` shows its versions");
        };
        self.shift(Stage::Canary, Stage::RolledBack, "another was pinned");
        self.shift(Stage::Current, Stage::Retired, "");
        (self.versions[index].stage, self.versions[index].note) = (Stage::Current, String::new());
        (self.trial, self.job, self.request, self.is_pinned) = (None, None, None, true);
        self.events
            .push(("pinned", format!("model {name} is pinned")));
        Ok(())
    }

    pub fn request_training(&mut self, reason: &str) -> Result<()> {
        ensure!(
            !self.is_pinned,
            "the group is pinned; release it first with `tailcast models unpin`"
        );
        self.request = Some(reason.to_owned());
        Ok(())
    }

    pub fn start_job(&mut self, job: Job) {
        self.events
            .push(("started", format!("training, because {}", job.reason)));
        (self.job, self.request) = (Some(job), None);
    }

    /// Fails if the job has been cancelled or taken over.
    pub fn job_mut(&mut self, id: u64) -> Result<&mut Job> {
        let job = self.job.as_mut().filter(|job| job.id == id);
        job.context("the job was cancelled, or taken over by another replica")
    }

    pub fn fail_job(
        &mut self,
        id: u64,
        why: &str,
        config: &TrainingConfig,
        now: Timestamp,
    ) -> Result<()> {
        self.job_mut(id)?;
        self.events
            .push(("failed", format!("training failed: {why}")));
        (self.job, self.failure) = (None, Some(why.to_owned()));
        self.setbacks += 1;
        match self.at(Stage::Current) {
            Some(_) => self.rest(config.cool_down_seconds, now),
            None => self.rest(config.cool_down_seconds.min(FIRST_RETRY_SECONDS), now),
        }
        Ok(())
    }

    /// Puts the job's model through the holdout test. Returns the versions that are forgotten to make room.
    pub fn finish_job(
        &mut self,
        id: u64,
        (name, facts): (&str, &Facts),
        config: &TrainingConfig,
        now: Timestamp,
    ) -> Result<Vec<String>> {
        let Job { reason, since, .. } = self.job_mut(id)?.clone();
        (self.job, self.failure) = (None, None);
        let name = name.to_owned();
        let mut version = Version {
            name,
            trained: now,
            reason,
            stage: Stage::Canary,
            note: String::new(),
            facts: facts.clone(),
            since,
        };
        let name = version.name.clone();
        match facts.scores {
            Some((score, rival)) if score >= rival => {
                (version.stage, version.note) =
                    (Stage::Rejected, "it did not beat the current model".into());
                self.events.push((
                    "rejected",
                    format!("model {name} scored {score:.3} against {rival:.3}, and is rejected"),
                ));
                self.setbacks += 1;
            }
            Some((score, rival)) => {
                self.events.push(("passed", format!("model {name} scored {score:.3} against {rival:.3}, and goes to the canaries")));
                self.trial = Some(Trial {
                    version: name,
                    started: now,
                    canaries: Vec::new(),
                    before: None,
                });
            }
            None => (self.trial, self.setbacks) = (None, 0),
        }
        self.versions.push(version);
        if facts.scores.is_none() {
            self.promote_canary();
        }
        self.rest(config.cool_down_seconds, now);
        Ok(self.forget_oldest())
    }

    /// Each setback doubles the wait, up to 16 times.
    fn rest(&mut self, seconds: u32, now: Timestamp) {
        self.rests_until =
            now.plus_seconds(i64::from(seconds) << self.setbacks.saturating_sub(1).min(4));
    }

    /// The current model stays, and so does the one that a rollback would return to.
    fn forget_oldest(&mut self) -> Vec<String> {
        let kept = [Stage::Current, Stage::Retired].map(|stage| self.at(stage).cloned());
        let excess = self.versions.len().saturating_sub(MAX_VERSIONS);
        let forgotten = self.versions.extract_if(.., |version| {
            !kept.iter().flatten().any(|kept| kept == version)
        });
        forgotten.take(excess).map(|version| version.name).collect()
    }
}
