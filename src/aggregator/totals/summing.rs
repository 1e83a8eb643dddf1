//! Keeps a group's stored totals up with its nodes' history.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::task::spawn_blocking;

use super::ledger::{LEDGER, TotalsLedger, widen};
use super::minutes::MinuteSums;
use super::state::GroupState;
use crate::aggregator::fleet::Fleet;
use crate::daemon;
use crate::store::timeline::Timeline;
use crate::store::totals::{MINUTES_KEPT_SECONDS, QUARTERS_KEPT_SECONDS, StoredTotals};
use crate::store::{Resolution, Series};
use crate::types::{QUARTER_SECONDS, ROLLUP_SECONDS, Timestamp, Total};

/// A minute is summed this long after its end. History is under 15 s behind.
const SETTLE_SECONDS: i64 = 30;
/// How far another replica's clock may be ahead without its missing an upload.
const REPLICA_SKEW_SECONDS: i64 = 5;
/// How often the ledger is read for what other replicas have done.
const POLL: Duration = Duration::from_secs(10);
/// A group rests this many times as long as its sum took, so a huge one is summed less often.
const REST_RATIO: u32 = 10;
/// A backlog comes in many uploads. The longest rest still brings its last one in within two minutes.
const REST: Range<Duration> = Duration::from_secs(3)..Duration::from_secs(45);
/// A series' newest window may be that of an amendment, and so a little too early.
const AMENDMENT_SECONDS: i64 = 600;
/// The forecaster has seen the last minutes live. News of this much before them warms it again.
const NEWS_SECONDS: u32 = 180;

/// The end of the last minute whose history should all have come.
fn horizon(now: Timestamp) -> Timestamp {
    now.plus_seconds(-SETTLE_SECONDS).floor(ROLLUP_SECONDS)
}

/// Tells of history that has just been stored, by its groups and times. Await it before
/// acknowledging the upload, so that a crash cannot keep late history from the totals.
pub async fn note_upload(fleet: &Fleet, spans: Vec<(String, Range<Timestamp>)>) {
    let now = daemon::now();
    let oldest = now.plus_seconds(-QUARTERS_KEPT_SECONDS);
    let summed = horizon(now.plus_seconds(REPLICA_SKEW_SECONDS));
    let mut late_groups = BTreeMap::new();
    for (name, span) in spans {
        let group = fleet.totals.get_or_add(&name);
        let late = span.start.max(oldest)..span.end.min(summed);
        let mut live = group.live();
        live.has_uploads = true;
        if !late.is_empty() {
            widen(&mut live.late, Some(whole_steps(late, ROLLUP_SECONDS)));
            live.late_uploads += 1;
            late_groups.insert(name, group.clone());
        }
    }
    for group in late_groups.into_values() {
        // History itself is safe. The group's task tries again, and reports the trouble.
        mark_late(&group).await.ok();
        group.marked.notify_one();
    }
}

fn whole_steps(range: Range<Timestamp>, seconds: u32) -> Range<Timestamp> {
    let end = range.end.plus_seconds(i64::from(seconds) - 1);
    range.start.floor(seconds)..end.floor(seconds)
}

async fn mark_late(group: &GroupState) -> Result<()> {
    let _turn = group.marking.lock().await;
    let uploads = group.live().late_uploads;
    let late = group.live().late.clone();
    if late.is_some() {
        let mark = |ledger: &mut TotalsLedger| widen(&mut ledger.late, late.clone());
        group.documents.amend(LEDGER, mark).await?;
        // An upload that has come meanwhile needs a mark of its own, as a sum may have begun.
        let mut live = group.live();
        if live.late_uploads == uploads {
            live.late = None;
        }
    }
    Ok(())
}

/// Returns once the group has no member and nothing left to sum.
pub async fn keep_totals(fleet: &Fleet, group: &GroupState) {
    let mut is_growing = true;
    loop {
        is_growing |= std::mem::take(&mut group.live().has_uploads);
        match turn(fleet, group, &mut is_growing).await {
            Ok(Some(took)) => {
                tokio::time::sleep((took * REST_RATIO).clamp(REST.start, REST.end)).await;
                continue;
            }
            Ok(None) if !is_growing && fleet.totals.retire(group) => return,
            Ok(None) => {}
            Err(error) => {
                let name = &group.name;
                let message = format_args!("cannot store the totals of group {name:?}: {error:#}");
                fleet.problems.report_about("totals", name, message);
            }
        }
        // Groups and replicas drift apart, and so seldom work at the same moment.
        let poll = POLL.mul_f64(0.5 + fastrand::f64());
        tokio::time::timeout(poll, group.marked.notified())
            .await
            .ok();
    }
}

/// Sums what is due, and says how long that took. `is_growing` is whether any series reaches past
/// what has been summed.
async fn turn(
    fleet: &Fleet,
    group: &GroupState,
    is_growing: &mut bool,
) -> Result<Option<Duration>> {
    mark_late(group).await?;
    let take = |ledger: &mut TotalsLedger| {
        widen(&mut ledger.summing, ledger.late.take());
        ledger.clone()
    };
    let ledger = group.documents.amend(LEDGER, take).await?;
    group.amendments.send_replace(ledger.amendments);
    let is_current = ledger.summed_until == Some(horizon(daemon::now()));
    if ledger.summing.is_none() && is_current || !group.knows_members() {
        return Ok(None);
    }

    let _turn = fleet.totals.summing.acquire().await?;
    let (started, now) = (Instant::now(), daemon::now());
    let (until, oldest) = (horizon(now), now.plus_seconds(-QUARTERS_KEPT_SECONDS));
    // After the clock is set back, history may have come for as long as it ran ahead.
    let rewound =
        |summed: Timestamp| summed.min(until.plus_seconds(until.seconds() - summed.seconds()));
    let from = ledger.summed_until.map_or(oldest, rewound).max(oldest);
    let mut series = fleet.store.series(Some(&group.name)).await?;
    series.sort_by(|a, b| a.name.cmp(&b.name));
    let reaches = |time| series.iter().any(|series| series.latest(0).end > time);
    *is_growing = reaches(until);
    let mut ranges = Vec::from_iter(ledger.summing.clone());
    if reaches(from) {
        ranges.retain(|late| late.start < from);
        ranges.push(from..until);
    }
    if ranges.is_empty() {
        return Ok(None);
    }

    let mut news_seconds = 0;
    for range in ranges {
        // Old minutes are kept only as quarters, which must be summed whole.
        let is_old = range.start < now.plus_seconds(-MINUTES_KEPT_SECONDS);
        let range = whole_steps(
            range,
            if is_old {
                QUARTER_SECONDS
            } else {
                ROLLUP_SECONDS
            },
        );
        let minutes = sum(fleet, group, &series, range.start..range.end.min(until)).await?;
        let news = StoredTotals(&group.documents)
            .measure(&minutes, now)
            .await?;
        let is_past = |total: &&Total| total.end().plus_seconds(NEWS_SECONDS.into()) <= until;
        news_seconds += news
            .iter()
            .filter(is_past)
            .map(|total| total.seconds)
            .sum::<u32>();
    }
    let finish = |stored: &mut TotalsLedger| {
        stored.summed_until = Some(until);
        stored
            .summing
            .take_if(|range| Some(&*range) == ledger.summing.as_ref());
        stored.amendments += u64::from(news_seconds >= NEWS_SECONDS);
        stored.amendments
    };
    let amendments = group.documents.amend(LEDGER, finish).await?;
    group.amendments.send_replace(amendments);
    Ok(Some(started.elapsed()))
}

/// Holds one series' blocks at a time, so memory does not grow with the group.
async fn sum(
    fleet: &Fleet,
    group: &GroupState,
    series: &[Series],
    range: Range<Timestamp>,
) -> Result<Vec<Total>> {
    let members = group.live().members.all().cloned().collect();
    let mut sums = MinuteSums::new(range.clone(), members);
    for series in series {
        let width = series.window_seconds.max(1);
        if series.latest(0).end.plus_seconds(AMENDMENT_SECONDS) <= range.start || range.is_empty() {
            continue;
        }
        // A rollup has the whole of a window that only starts in its minute.
        let resolution = match width < ROLLUP_SECONDS && !ROLLUP_SECONDS.is_multiple_of(width) {
            true => Resolution::Windows,
            false => Resolution::Minutes,
        };
        let (name, wanted) = (series.name.clone(), range.start.floor(width)..range.end);
        let blocks = fleet.store.read(&name, resolution, wanted.clone()).await?;
        if blocks.is_empty() {
            continue;
        }
        let add = move || {
            // Maintenance reports a damaged block.
            let batches = Timeline::new(blocks, resolution, wanted).flatten();
            sums.add(
                &name.node,
                &name.service,
                batches.flat_map(|batch| batch.windows),
            );
            sums
        };
        sums = spawn_blocking(add).await?;
    }
    Ok(spawn_blocking(move || sums.finish()).await?)
}
