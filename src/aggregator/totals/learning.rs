//! Loads a group's forecaster, warms it from stored totals, and saves it.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::task::spawn_blocking;

use super::ledger::{LEDGER, TotalsLedger};
use super::state::{GroupState, GroupStates, Learner};
use crate::aggregator::fleet::{Fleet, every};
use crate::daemon;
use crate::forecast::{
    DayForecaster, DaysAhead, Forecaster, RestoreError, TooLittleHistory, WARM_MINUTES_SECONDS,
    WARM_SECONDS,
};
use crate::store::totals::{GroupDocuments, StoredTotals};
use crate::types::{QUARTER_SECONDS, Timestamp, Total};

const FORECASTER: &str = "forecaster";
/// After a longer gap than 15 minutes, a restored forecaster would have to warm up again.
const SAVE_SECONDS: f64 = 600.0;
/// A new forecaster is saved soon, so that even an early crash finds it warm.
const FIRST_SAVE: Duration = Duration::from_secs(45);
/// The least time between two warmings, and between two attempts at anything.
const REST: Duration = Duration::from_secs(10);

/// Gives the group a forecaster for as long as it has members.
pub async fn keep_forecaster(fleet: &Fleet, group: &GroupState) -> Infallible {
    let mut ticks = every(1);
    let (mut loaded_width, mut save_due) = (None, Instant::now());
    loop {
        ticks.tick().await;
        let Some(width) = group.live().members.window_seconds() else {
            if loaded_width.take().is_some() {
                // A group that returns goes on from here, or else from its stored totals.
                save(group).await.ok();
                *group.learner.lock().await = None;
            }
            continue;
        };
        let known = group.learner.lock().await.as_ref().map(|it| it.amendments);
        let outcome = if loaded_width != Some(width) {
            save_due = Instant::now() + FIRST_SAVE.mul_f64(1.0 + fastrand::f64());
            let loaded = load(fleet, group, width).await;
            loaded_width = loaded.is_ok().then_some(width);
            loaded
        } else if known < Some(*group.amendments.borrow()) {
            let warmed = rewarm(&fleet.totals, group).await;
            tokio::time::sleep(REST).await;
            warmed
        } else if Instant::now() >= save_due {
            save_due = Instant::now() + Duration::from_secs(60);
            save_if_due(group).await
        } else {
            Ok(())
        };
        if let Err(error) = outcome {
            let name = &group.name;
            let message = format!("cannot keep the forecaster of group {name:?}: {error:#}");
            fleet.problems.report_about("forecaster", name, message);
            tokio::time::sleep(REST).await;
        }
    }
}

/// While the store fails, a blank forecaster stands in.
async fn load(fleet: &Fleet, group: &GroupState, window_seconds: u32) -> Result<()> {
    let blank = || Learner {
        forecaster: Forecaster::for_group(window_seconds, fleet.totals.zone.clone()),
        window_seconds,
        amendments: 0,
        may_save: false,
    };
    let restored = restore(fleet, group, blank()).await;
    let mut learner = group.learner.lock().await;
    learner.take_if(|learner| learner.window_seconds != window_seconds);
    match restored {
        Ok(restored) => *learner = Some(restored),
        Err(error) => {
            learner.get_or_insert_with(blank);
            return Err(error);
        }
    }
    group.live().publisher.renew_far();
    Ok(())
}

async fn restore(fleet: &Fleet, group: &GroupState, mut learner: Learner) -> Result<Learner> {
    let _turn = fleet.totals.warming.acquire().await?;
    let ledger: TotalsLedger = group.documents.load(LEDGER).await?.unwrap_or_default();
    let saved = group.documents.file(FORECASTER).await?;
    let take_up = move || {
        let outcome = saved.map(|saved| learner.forecaster.restore(&saved));
        (learner, outcome)
    };
    let (mut learner, outcome) = spawn_blocking(take_up).await?;
    learner.may_save = !matches!(outcome, Some(Err(RestoreError::Version(_))));
    learner.amendments = match &outcome {
        Some(Ok(())) => ledger.saved.map_or(0, |(_, amendments)| amendments),
        _ => ledger.amendments,
    };
    if let Some(Err(error)) = outcome {
        tracing::warn!(
            "group {}: learning from stored totals, as {error}",
            group.name
        );
    }
    let history = history(&group.documents, learner.forecaster.learned_until()).await?;
    let warm = move || {
        learner.forecaster.warm(&history);
        learner
    };
    Ok(spawn_blocking(warm).await?)
}

async fn rewarm(totals: &GroupStates, group: &GroupState) -> Result<()> {
    let _turn = totals.warming.acquire().await?;
    let amendments = *group.amendments.borrow();
    let history = history(&group.documents, None).await?;
    let mut learner = group.learner.clone().lock_owned().await;
    let warm = move || {
        if let Some(learner) = learner.as_mut() {
            learner.forecaster.rewarm(&history);
            learner.amendments = amendments;
        }
    };
    spawn_blocking(warm).await?;
    group.live().publisher.renew_far();
    Ok(())
}

/// The totals that a forecaster can use: quarters of an hour, and then the last minutes.
async fn history(documents: &GroupDocuments, from: Option<Timestamp>) -> Result<Vec<Total>> {
    let (stored, now) = (StoredTotals(documents), daemon::now());
    let ago = |seconds: u32| now.plus_seconds(-i64::from(seconds));
    let from = from.unwrap_or(Timestamp::MIN).max(ago(WARM_SECONDS));
    let minutes_from = ago(WARM_MINUTES_SECONDS).floor(QUARTER_SECONDS);
    let mut totals = Vec::new();
    if from < minutes_from {
        totals = stored.quarters(from..minutes_from).await?;
    }
    totals.extend(stored.minutes(from.max(minutes_from)..now).await?);
    totals.retain(|total| total.end() <= now);
    Ok(totals)
}

/// Replicas have learned much the same, so the first to find a save due does it for all.
async fn save_if_due(group: &GroupState) -> Result<()> {
    let ledger: TotalsLedger = group.documents.load(LEDGER).await?.unwrap_or_default();
    let is_fresh = ledger.saved.is_some_and(|(at, amendments)| {
        let age = daemon::now().seconds_since(at).abs();
        age < SAVE_SECONDS && amendments == ledger.amendments
    });
    if is_fresh { Ok(()) } else { save(group).await }
}

/// Stores what the group's forecaster has learned.
pub async fn save(group: &GroupState) -> Result<()> {
    let learner = group.learner.clone().lock_owned().await;
    let pack = move || {
        let learner = learner.as_ref().filter(|learner| learner.may_save)?;
        Some((learner.forecaster.save(), learner.amendments))
    };
    let Some((file, amendments)) = spawn_blocking(pack).await? else {
        return Ok(());
    };
    group.documents.put_file(FORECASTER, &file).await?;
    let saved = Some((daemon::now(), amendments));
    let note = |ledger: &mut TotalsLedger| ledger.saved = saved;
    group.documents.amend(LEDGER, note).await
}

/// A group's next days. They follow an import at once, and a group without nodes has them too.
pub async fn days_ahead(
    totals: &GroupStates,
    group: &str,
) -> Result<Result<DaysAhead, TooLittleHistory>> {
    let documents = totals.documents(group);
    let ledger: TotalsLedger = documents.load(LEDGER).await?.unwrap_or_default();
    if let Some(group) = totals.get(group)
        && let Some(learner) = &*group.learner.lock().await
        && learner.amendments == ledger.amendments
    {
        return Ok(learner.forecaster.days_ahead(daemon::now()));
    }
    let _turn = totals.warming.acquire().await?;
    let now = daemon::now();
    let range = now.plus_seconds(-i64::from(WARM_SECONDS))..now.floor(QUARTER_SECONDS);
    let quarters = StoredTotals(&documents).quarters(range).await?;
    let mut forecaster = DayForecaster::new(QUARTER_SECONDS, totals.zone.clone());
    let forecast = move || {
        quarters
            .iter()
            .for_each(|quarter| forecaster.observe(quarter));
        forecaster.days_ahead(now)
    };
    Ok(spawn_blocking(forecast).await?)
}
