//! The life of each group's models.
//!
//! `record`, `triggers` and `rollout` decide, and are given the time. This file reads the store,
//! asks them once a second, and writes back by compare-and-set. Every replica does the same, and
//! where they race, one wins.

mod health;
pub mod plans;
pub mod record;
mod rollout;
#[cfg(test)]
mod tests;
mod triggers;

pub use health::live_error;
pub use plans::{Plans, first_seconds};

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bytes::Bytes;
use tokio::task::JoinSet;

use super::{Fleet, every, training};
use crate::daemon;
use crate::model::{Model, NewerModel};
use crate::publish::Filter;
use crate::stats::middle_by;
use crate::store::StoredRecord;
use crate::types::{Prediction, Timestamp};
use plans::TrainingPlan;
use record::{Group, Job, Stage};
use rollout::Rollout;
use triggers::Triggers;

/// The fewest windows on which the holdout test compares two models.
pub const HOLDOUT_WINDOWS: u32 = 30;
const SWAP_ATTEMPTS: u32 = 20;

/// What is known of a group just now.
pub struct GroupSnapshot<'a> {
    pub now: Timestamp,
    /// The newest predictions of its services, if they are dependable.
    pub members: Vec<&'a Prediction>,
    /// The most that any one node has. Known only while the group has no model.
    pub history_seconds: u32,
    /// Of that node.
    pub history_window_seconds: Option<u32>,
}

impl GroupSnapshot<'_> {
    /// The width of most members' windows.
    fn window_seconds(&self) -> Option<u32> {
        let widths = self.members.iter().map(|member| member.window_seconds);
        middle_by(widths, Ord::cmp).or(self.history_window_seconds)
    }
}

/// The groups' records, as stored.
#[derive(Default)]
pub struct Records {
    /// Each with its revision.
    pub readable: BTreeMap<String, (u64, Group)>,
    /// Why each of the others cannot be read. They are left whole, and so are their agents' models.
    pub refused: BTreeMap<String, String>,
}

/// Reads every record, and reports those that it refuses.
pub async fn records(fleet: &Fleet) -> Result<Records> {
    let mut records = Records::default();
    for stored in fleet.store.records().await? {
        let name = stored.group;
        match Group::from_bytes(&stored.value) {
            Ok(group) => drop(records.readable.insert(name, (stored.revision, group))),
            Err(error) => {
                let why = format!(
                    "the record of group {name:?} cannot be read, so it is left as it is, and its agents keep their models: {error:#}"
                );
                fleet.problems.report_about("record", &name, &why);
                records.refused.insert(name, why);
            }
        }
    }
    Ok(records)
}

/// Applies a change to a group's record, again if another writer came first.
/// The outer error is the store's, and the inner the change's own.
pub async fn amend<T>(
    fleet: &Fleet,
    name: &str,
    change: impl Fn(&mut Group) -> Result<T>,
) -> Result<Result<T>> {
    for attempt in 0..SWAP_ATTEMPTS {
        tokio::time::sleep(Duration::from_millis(fastrand::u64(0..=20)) * attempt).await;
        let mut records = records(fleet).await?;
        if let Some(why) = records.refused.remove(name) {
            return Ok(Err(anyhow!(why)));
        }
        let (revision, mut group) = records.readable.remove(name).unwrap_or_default();
        let changed = change(&mut group);
        if changed.is_err() || swap(fleet, name, revision, &group).await? {
            return Ok(changed);
        }
    }
    bail!("other replicas keep changing the record of group {name:?}")
}

async fn swap(fleet: &Fleet, name: &str, revision: u64, group: &Group) -> Result<bool> {
    let record = StoredRecord {
        group: name.to_owned(),
        revision,
        value: group.to_bytes().into(),
    };
    let is_stored = fleet.store.swap_record(record).await?;
    for (event, message) in group.events.iter().filter(|_| is_stored) {
        fleet
            .metrics
            .model_events
            .get_or_create(&[("event", event)])
            .inc();
        match *event {
            "failed" | "rolled_back" => tracing::warn!("group {name}: {message}"),
            _ => tracing::info!("group {name}: {message}"),
        }
    }
    Ok(is_stored)
}

/// A model's verified file. If the current one is lost or damaged, another is asked for.
pub async fn model_file(fleet: &Fleet, group: &str, version: &str) -> Result<Option<Bytes>> {
    let file = fleet.store.model(group, version).await?;
    let verify = move || {
        let file = file.context("it is missing")?;
        Model::from_bytes(&file).map(|_| file)
    };
    let error = match tokio::task::spawn_blocking(verify).await? {
        Ok(file) => return Ok(Some(file)),
        Err(error) => error,
    };
    if error.is::<NewerModel>() {
        let message = format_args!("the stored model {version} of group {group:?}: {error:#}");
        fleet.problems.report_about("model", version, message);
        return Ok(None);
    }
    let replace = |record: &mut Group| {
        record
            .at(Stage::Current)
            .filter(|current| current.name == version)
            .context("not in use")?;
        let message =
            format_args!("the stored model {version} of group {group:?} cannot be used: {error:#}");
        fleet.problems.report_about("model", version, message);
        anyhow::ensure!(
            record.job.is_none() && record.failure.is_none(),
            "being replaced"
        );
        record.request_training("the stored model was damaged")
    };
    amend(fleet, group, replace).await?.ok();
    Ok(None)
}

pub async fn manage(fleet: &Arc<Fleet>) -> Infallible {
    let mut manager = Manager {
        fleet,
        watches: BTreeMap::new(),
        jobs: JoinSet::new(),
    };
    let mut ticks = every(1);
    loop {
        ticks.tick().await;
        if let Err(error) = manager.tick().await {
            fleet
                .problems
                .report("models", format_args!("cannot manage models: {error:#}"));
        }
    }
}

struct Manager<'a> {
    fleet: &'a Arc<Fleet>,
    watches: BTreeMap<String, (Triggers, Rollout)>,
    /// One at most.
    jobs: JoinSet<()>,
}

impl Manager<'_> {
    async fn tick(&mut self) -> Result<()> {
        let fleet = self.fleet;
        self.jobs.try_join_next();
        let mut records = records(fleet).await?;
        let latest = fleet.hub.latest(&Filter::default());
        let mut sights = sights(&latest, &records, daemon::now());
        let has_model = |name: &str| {
            records
                .readable
                .get(name)
                .is_some_and(|(_, group)| group.at(Stage::Current).is_some())
        };
        let learning: BTreeSet<_> = sights
            .keys()
            .filter(|name| !has_model(name))
            .cloned()
            .collect();
        let trains = fleet.trains();
        // Trouble with history or with one group must not keep models from the others.
        let mut outcome = Ok(());
        if trains && !learning.is_empty() {
            outcome = self.measure_history(&mut sights, &learning).await;
        }

        self.watches.retain(|name, _| sights.contains_key(name));
        let mut groups = BTreeMap::new();
        for (name, sight) in &sights {
            let (revision, mut group) = records.readable.remove(name).unwrap_or_default();
            outcome = self
                .step(name, revision, &mut group, sight)
                .await
                .and(outcome);
            let needed = first_seconds(&fleet.config.training, sight.window_seconds().unwrap_or(1));
            groups.insert(
                name.clone(),
                TrainingPlan::of(&group, sight.history_seconds, needed),
            );
        }
        let plans = Plans {
            training: trains.then_some(fleet.config.training),
            groups,
            refused: records.refused.into_keys().collect(),
        };
        let is_same = |old: &Arc<Plans>| old.groups == plans.groups && old.refused == plans.refused;
        if !fleet.plans.borrow().as_ref().is_some_and(is_same) {
            fleet.plans.send_replace(Some(Arc::new(plans)));
        }
        outcome
    }

    async fn measure_history(
        &self,
        sights: &mut BTreeMap<String, GroupSnapshot<'_>>,
        learning: &BTreeSet<String>,
    ) -> Result<()> {
        for (name, sight) in sights
            .iter_mut()
            .filter(|(name, _)| learning.contains(*name))
        {
            let all = self.fleet.store.series(Some(name)).await?;
            let longest = all.iter().max_by_key(|series| series.logged_seconds);
            if let Some(series) = longest.filter(|series| series.logged_seconds > 0) {
                sight.history_seconds = series.logged_seconds.try_into().unwrap_or(u32::MAX);
                sight.history_window_seconds = Some(series.window_seconds);
            }
        }
        Ok(())
    }

    /// Leaves `group` as it is stored.
    async fn step(
        &mut self,
        name: &str,
        revision: u64,
        group: &mut Group,
        sight: &GroupSnapshot<'_>,
    ) -> Result<()> {
        let config = &self.fleet.config;
        let (triggers, rollout) = self.watches.entry(name.to_owned()).or_default();
        let mut next = group.clone();
        rollout.step(&mut next, sight, config);
        let need = triggers.need(&next, sight, config);
        let job = need
            .filter(|_| config.training.enabled && self.jobs.is_empty())
            .map(|need| Job {
                id: fastrand::u64(..),
                reason: need.reason,
                since: need.since,
                leased_until: sight.now.plus_seconds(config.training.lease_seconds.into()),
            });
        job.iter().for_each(|job| next.start_job(job.clone()));
        if next == *group || !swap(self.fleet, name, revision, &next).await? {
            return Ok(());
        }
        if let Some(job) = job {
            let order = training::TrainingJob {
                group: name.to_owned(),
                job,
                current: next.at(Stage::Current).map(|current| current.name.clone()),
                live_nodes: sight
                    .members
                    .iter()
                    .map(|member| member.source.node.clone())
                    .collect(),
                window_seconds: sight.window_seconds(),
            };
            self.jobs.spawn(training::run(self.fleet.clone(), order));
        }
        *group = next;
        Ok(())
    }
}

/// One for each group that has a record or has been heard of, unless its record is refused.
fn sights<'a>(
    latest: &'a [Arc<Prediction>],
    records: &Records,
    now: Timestamp,
) -> BTreeMap<String, GroupSnapshot<'a>> {
    let mut members: BTreeMap<&str, Vec<_>> = records
        .readable
        .keys()
        .map(|name| (&**name, Vec::new()))
        .collect();
    for prediction in latest {
        let members = members.entry(&prediction.source.group).or_default();
        members.extend(prediction.is_dependable(now).then_some(&**prediction));
    }
    let sight = |members| GroupSnapshot {
        now,
        members,
        history_seconds: 0,
        history_window_seconds: None,
    };
    members
        .into_iter()
        .filter(|(name, _)| !records.refused.contains_key(*name))
        .map(|(name, members)| (name.to_owned(), sight(members)))
        .collect()
}
