//! The aggregator's tasks for groups' totals.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::{StreamExt, stream};
use tokio::task::JoinSet;

use super::learning::{keep_forecaster, save};
use super::ledger::LEDGER;
use super::member::MEMBERS;
use super::state::{GroupState, LiveGroup};
use super::summing::keep_totals;
use crate::aggregator::fleet::{Fleet, every};
use crate::daemon;
use crate::store::totals::StoredTotals;
use crate::types::{Prediction, State, Timestamp};

/// How often members are compared with the store's without a change here. A goodbye that another
/// replica heard may have been lost on the way.
const SHARE_MEMBERS: Duration = Duration::from_secs(30);
/// systemd and Kubernetes both wait longer than this for a process to stop.
const SAVING_LIMIT: Duration = Duration::from_secs(15);
const PARALLEL_SAVES: usize = 8;

/// Runs a task for each group: first for those in the store, then for each that is heard of.
pub async fn keep(fleet: &Arc<Fleet>) -> Infallible {
    let mut tasks = JoinSet::new();
    let recalling = fleet.clone();
    tasks.spawn(async move {
        let mut ticks = every(5);
        loop {
            ticks.tick().await;
            let Err(error) = recall(&recalling).await else {
                return;
            };
            let message = format_args!("cannot list the stored groups: {error:#}");
            recalling.problems.report("totals", message);
        }
    });
    loop {
        for group in fleet.totals.all() {
            if !std::mem::replace(&mut group.live().has_task, true) {
                tasks.spawn(keep_group(fleet.clone(), group));
            }
        }
        while tasks.try_join_next().is_some() {}
        fleet.totals.added.notified().await;
    }
}

async fn recall(fleet: &Fleet) -> Result<()> {
    for group in fleet.totals.shelf.groups(MEMBERS).await? {
        fleet.totals.get_or_add(&group);
    }
    // These may have history that was never summed.
    for series in fleet.store.series(None).await? {
        fleet.totals.get_or_add(&series.name.group);
    }
    Ok(())
}

async fn keep_group(fleet: Arc<Fleet>, group: Arc<GroupState>) {
    share_members(&fleet, &group).await;
    tokio::select! {
        () = keep_totals(&fleet, &group) => {}
        never = keep_members(&fleet, &group) => match never {},
        never = keep_forecaster(&fleet, &group) => match never {},
    }
}

async fn keep_members(fleet: &Fleet, group: &GroupState) -> Infallible {
    let (mut ticks, mut shared) = (every(1), Instant::now());
    loop {
        ticks.tick().await;
        let has_changed = group.live().members.has_changed;
        if has_changed || shared.elapsed() >= SHARE_MEMBERS {
            share_members(fleet, group).await;
            shared = Instant::now();
        }
    }
}

async fn share_members(fleet: &Fleet, group: &GroupState) {
    if let Err(error) = group.share_members().await {
        let name = &group.name;
        let message = format_args!("cannot store the members of group {name:?}: {error:#}");
        fleet.problems.report_about("members", name, message);
    }
}

/// Publishes each group's total, once a second.
pub async fn publish(fleet: &Fleet) -> Infallible {
    let mut ticks = every(1);
    loop {
        ticks.tick().await;
        for group in fleet.totals.all() {
            if group.knows_members() {
                publish_group(fleet, &group, daemon::now());
            }
            // Nodes' predictions must not wait for hundreds of forecasters.
            tokio::task::yield_now().await;
        }
    }
}

fn publish_group(fleet: &Fleet, group: &GroupState, now: Timestamp) {
    let mut live = group.live();
    let LiveGroup {
        members, publisher, ..
    } = &mut *live;
    let rollcall = members.call(now, fleet.config.limits.missing_seconds);
    for (member, state) in members.take_notices() {
        let source = group.source_of(&member);
        match state {
            State::Left => fleet.hub.publish(Prediction::goodbye(source, now)),
            _ => fleet.hub.publish_if_unknown(Prediction {
                source,
                window_start: member.heard.floor(1),
                window_seconds: member.window_seconds,
                expires: member.heard,
                state,
                ..Prediction::default()
            }),
        }
    }
    let width = rollcall.latest.as_ref().map(|sum| sum.seconds);
    let mut learner = group.learner.try_lock().ok();
    let learner = learner.as_mut().and_then(|learner| learner.as_mut());
    let forecaster = learner
        .filter(|learner| Some(learner.window_seconds) == width)
        .map(|learner| &mut learner.forecaster);
    if let Some(total) = publisher.next(&group.name, rollcall, forecaster, now) {
        fleet.hub.publish(total);
    }
}

/// Stores the members and the forecasters of an aggregator that is stopping.
pub async fn save_all(fleet: &Fleet) {
    let saves =
        stream::iter(fleet.totals.all()).for_each_concurrent(PARALLEL_SAVES, async |group| {
            if let Err(error) = group.share_members().await.and(save(&group).await) {
                tracing::warn!(
                    "cannot save the forecaster of group {}: {error:#}",
                    group.name
                );
            }
        });
    if tokio::time::timeout(SAVING_LIMIT, saves).await.is_err() {
        tracing::warn!(
            "some forecasters were not saved in time, and will learn from stored totals"
        );
    }
}

/// Removes old totals, and all that is left of a group that has neither totals nor nodes.
pub async fn expire(fleet: &Fleet, now: Timestamp) -> Result<()> {
    let mut groups = BTreeSet::from_iter(fleet.totals.shelf.groups(LEDGER).await?);
    groups.extend(fleet.totals.shelf.groups(MEMBERS).await?);
    for group in groups {
        let documents = fleet.totals.documents(&group);
        if !StoredTotals(&documents).expire(now).await? && fleet.totals.get(&group).is_none() {
            for name in documents.names().await? {
                documents.remove(&name).await?;
            }
        }
    }
    Ok(())
}
