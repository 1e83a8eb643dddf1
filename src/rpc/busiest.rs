//! Reading a whole group's history at its busiest.

use std::ops::Range;

use anyhow::{Context, Result};

use super::client::Remote;
use super::history::{RemoteHistory, Selection};
use crate::stats::median;
use crate::store::{Resolution, Series};
use crate::types::{ROLLUP_SECONDS, Timestamp, Window};
use crate::workload::whatif::group::{BUSIEST_SECONDS, NodeSum, busiest_hour};

/// Costs are learned from this much to either side of the busiest hour too, as that varies little.
const MARGIN_SECONDS: i64 = 3 * BUSIEST_SECONDS / 2;
/// Past this many windows of all the nodes, minutes are read: they take a sixtieth of the time.
const MOST_NODE_WINDOWS: f64 = 500_000.0;

/// All of a group's nodes added up, in and around its busiest hour.
pub struct BusiestTime {
    pub group: String,
    /// In order, and never empty.
    pub windows: Vec<Window>,
    /// The part of that hour that has history.
    pub hour: Range<Timestamp>,
    /// How many nodes served in it.
    pub nodes: f64,
}

/// Memory grows with the length of the history, and not with the number of nodes.
pub async fn read_busiest(remote: &Remote, wanted: Selection<'_>) -> Result<BusiestTime> {
    let mut history = RemoteHistory::connect(remote).await?;
    let all = wanted.series(&mut history).await?;
    let group = all[0].name.group.clone();
    let range = wanted.range_of(&all);
    let no_history = || format!("group {group:?} has no history in that time");

    let without_templates = |window: Window| window.totals();
    let minutes = (Resolution::Minutes, range.clone());
    let (week, nodes) = add_up(&mut history, &all, minutes, without_templates).await?;
    let hour = busiest_hour(&week).with_context(no_history)?;
    let around = hour.start.plus_seconds(-MARGIN_SECONDS).max(range.start)
        ..hour.end.plus_seconds(MARGIN_SECONDS).min(range.end);
    let near = || (week.iter().zip(&nodes)).filter(|(window, _)| around.contains(&window.start));
    let node_seconds: f64 = near().map(|(w, nodes)| nodes * f64::from(w.seconds)).sum();

    // Single windows expire sooner than minutes.
    let mut read = None;
    if node_seconds / f64::from(width(&all, Resolution::Windows)) <= MOST_NODE_WINDOWS {
        let (windows, nodes) = add_up(
            &mut history,
            &all,
            (Resolution::Windows, around.clone()),
            |w| w,
        )
        .await?;
        let found = windows.iter().zip(&nodes);
        let found: f64 = found.map(|(w, nodes)| nodes * f64::from(w.seconds)).sum();
        read = (found >= 0.95 * node_seconds).then_some((windows, nodes));
    }
    let (windows, nodes) = match read {
        Some(read) => read,
        None => add_up(&mut history, &all, (Resolution::Minutes, around), |w| w).await?,
    };
    let in_hour =
        || (windows.iter().zip(&nodes)).filter(|(window, _)| hour.contains(&window.start));
    let (first, last) = (in_hour().next().zip(in_hour().next_back())).with_context(no_history)?;
    Ok(BusiestTime {
        hour: first.0.start..last.0.end(),
        nodes: median(in_hour().map(|(_, &nodes)| nodes)).unwrap_or(1.0),
        group,
        windows,
    })
}

/// A width that every series' windows fit into.
fn width(all: &[Series], resolution: Resolution) -> u32 {
    let widest = all.iter().map(|series| series.window_seconds).max();
    let widest = widest.unwrap_or(1).max(1);
    let fits = |series: &Series| widest.is_multiple_of(series.window_seconds);
    match resolution == Resolution::Windows && all.iter().all(fits) {
        true => widest,
        false => widest.max(ROLLUP_SECONDS),
    }
}

/// `all` is sorted by node.
async fn add_up(
    history: &mut RemoteHistory,
    all: &[Series],
    (resolution, range): (Resolution, Range<Timestamp>),
    prepare: fn(Window) -> Window,
) -> Result<(Vec<Window>, Vec<f64>)> {
    let mut sum = NodeSum::new(width(all, resolution));
    // A rollup begins before its first window.
    let range = match resolution {
        Resolution::Minutes => range.start.floor(ROLLUP_SECONDS)..range.end,
        Resolution::Windows => range,
    };
    for services in all.chunk_by(|a, b| a.name.node == b.name.node) {
        let mut is_counted = false;
        for series in services
            .iter()
            .filter(|series| series.newest >= range.start)
        {
            let (stands_for_node, name) = (!is_counted, &series.name);
            for window in history.windows(name, resolution, range.clone()).await? {
                sum.add(prepare(window), stands_for_node);
                is_counted = true;
            }
        }
    }
    Ok(sum.finish())
}
