//! Reading an aggregator's history.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use futures_util::TryStreamExt;
use tonic::transport::Channel;

use super::client::{Remote, status_error};
use super::proto;
use super::proto::history_client::HistoryClient;
use crate::publish::Filter;
use crate::store::batch::MAX_UNPACKED_BYTES;
use crate::store::block::Block;
use crate::store::choice::NodeChoice;
use crate::store::timeline::Timeline;
use crate::store::{Resolution, Series, SeriesName};
use crate::types::{Timestamp, Window};

/// Minutes are read in place of windows if they reach back further by this much.
const EXPIRED_SECONDS: f64 = 3600.0;

/// A connection to an aggregator's `History` service.
pub struct RemoteHistory(HistoryClient<Channel>);

impl RemoteHistory {
    pub async fn connect(remote: &Remote) -> Result<Self> {
        let client = HistoryClient::new(remote.connect().await?);
        Ok(Self(
            client.max_decoding_message_size(2 * MAX_UNPACKED_BYTES),
        ))
    }

    /// Sorted by group, node and service.
    pub async fn series(&mut self, filter: Filter) -> Result<Vec<Series>> {
        let Filter {
            nodes,
            services,
            groups,
            ..
        } = filter;
        let request = proto::ListSeriesRequest {
            nodes,
            services,
            groups,
        };
        let stream = self
            .0
            .list_series(request)
            .await
            .map_err(status_error)?
            .into_inner();
        stream
            .map_ok(Series::from)
            .try_collect()
            .await
            .map_err(status_error)
    }

    pub async fn read(
        &mut self,
        series: &SeriesName,
        resolution: Resolution,
        range: Range<Timestamp>,
    ) -> Result<Timeline> {
        let SeriesName {
            group,
            node,
            service,
        } = series.clone();
        let request = proto::ReadSeriesRequest {
            group,
            node,
            service,
            from: (range.start > Timestamp::MIN).then(|| range.start.into()),
            until: (range.end < Timestamp::MAX).then(|| range.end.into()),
            minutes: resolution == Resolution::Minutes,
        };
        let stream = self
            .0
            .read_series(request)
            .await
            .map_err(status_error)?
            .into_inner();
        let blocks = stream
            .map_ok(Block::from)
            .try_collect()
            .await
            .map_err(status_error)?;
        Ok(Timeline::new(blocks, resolution, range))
    }

    /// A series' own windows, in order. Damaged blocks are left out, with a warning.
    pub async fn windows(
        &mut self,
        series: &SeriesName,
        resolution: Resolution,
        range: Range<Timestamp>,
    ) -> Result<impl Iterator<Item = Window> + use<>> {
        let (node, batches) = (
            series.node.clone(),
            self.read(series, resolution, range).await?,
        );
        let warn =
            move |error: &_| tracing::warn!("windows of node {node:?} are left out: {error}");
        let sound = batches.filter_map(move |batch| batch.inspect_err(&warn).ok());
        Ok(sound.flat_map(|batch| batch.windows))
    }
}

/// Which of a group's history to read. A whole fleet's would not fit in memory.
pub struct Selection<'a> {
    /// It need not be named if it is the only one.
    pub group: Option<&'a str>,
    pub node: Option<&'a str>,
    pub most_series: usize,
    /// Either end may be open, as `Timestamp::MIN` or `Timestamp::MAX`.
    pub range: Range<Timestamp>,
    /// How much is taken before the end, if the start is open.
    pub seconds: u32,
    pub resolution: Resolution,
}

impl Selection<'_> {
    /// The series of the group and node, sorted by node. Never empty.
    pub(super) async fn series(&self, history: &mut RemoteHistory) -> Result<Vec<Series>> {
        let mut all = history.series(Filter::default()).await?;
        // A node that has one group settles the choice.
        let is_on_node = |series: &Series| Some(series.name.node.as_str()) == self.node;
        let narrows = self.group.is_none() && all.iter().any(is_on_node);
        let candidates = all.iter().filter(|series| !narrows || is_on_node(series));
        let groups = candidates.map(|series| series.name.group.as_str());
        let group = choose_group(groups, self.group)
            .context("in what agents have stored, which leaves out imports")?
            .to_owned();
        all.retain(|series| {
            series.name.group == group && (self.node.is_none() || is_on_node(series))
        });
        let node = self.node.unwrap_or_default();
        ensure!(!all.is_empty(), "group {group:?} has no node {node:?}");
        Ok(all)
    }

    /// The stretch that is wanted of these series, which ends no later than the last of them.
    pub(super) fn range_of(&self, series: &[Series]) -> Range<Timestamp> {
        let ends = series.iter().map(|series| series.latest(0).end);
        let end = self.range.end.min(ends.max().unwrap_or_default());
        match self.range.start {
            Timestamp::MIN => end.plus_seconds(-i64::from(self.seconds))..end,
            start => start..end,
        }
    }
}

/// The windows of the best few nodes that served in that time. All have one width.
pub async fn read_group(
    remote: &Remote,
    wanted: Selection<'_>,
) -> Result<Vec<(SeriesName, Vec<Window>)>> {
    let mut history = RemoteHistory::connect(remote).await?;
    let all = wanted.series(&mut history).await?;
    let (group, start) = (all[0].name.group.clone(), wanted.range_of(&all).start);
    let choice = NodeChoice {
        enough_windows: u32::MAX,
        window_seconds: None,
        seed: None,
    };
    let mut read: Vec<(SeriesName, Vec<Window>)> = Vec::new();
    for series in choice.rank(all, |series| series.newest >= start) {
        let (name, range) = (&series.name, wanted.range_of(std::slice::from_ref(&series)));
        let mut windows = Vec::from_iter(
            history
                .windows(name, wanted.resolution, range.clone())
                .await?,
        );
        // Single windows expire sooner than minutes.
        let first = windows
            .first()
            .map_or(Timestamp::MAX, |window| window.start);
        let is_earlier = |time: Timestamp| first.seconds_since(time) > EXPIRED_SECONDS;
        if wanted.range != (Timestamp::MIN..Timestamp::MAX) && is_earlier(range.start) {
            let minutes = Vec::from_iter(history.windows(name, Resolution::Minutes, range).await?);
            if minutes
                .first()
                .is_some_and(|minute| is_earlier(minute.start))
            {
                windows = minutes;
            }
        }
        let like = read.first().map_or(&windows, |(_, windows)| windows).last();
        let width = like.map(|window| window.seconds);
        windows.retain(|window| Some(window.seconds) == width);
        if !windows.is_empty() {
            read.push((series.name, windows));
        }
        if read.len() == wanted.most_series {
            break;
        }
    }
    ensure!(
        !read.is_empty(),
        "group {group:?} has no windows in that time, or they have expired"
    );
    Ok(read)
}

/// The group that was asked for, or else the only one.
pub fn choose_group<'a>(
    known: impl IntoIterator<Item = &'a str>,
    wanted: Option<&str>,
) -> Result<&'a str> {
    let known = Vec::from_iter(BTreeSet::from_iter(known));
    match (wanted, &known[..]) {
        (_, []) => bail!("the aggregator knows of no group yet"),
        (None, [only]) => Ok(only),
        (None, _) => bail!("choose a group with --group: {}", known.join(", ")),
        (Some(wanted), _) => match known.iter().find(|&&group| group == wanted) {
            Some(group) => Ok(group),
            None => bail!("there is no group {wanted:?}, only {}", known.join(", ")),
        },
    }
}

impl From<Series> for proto::Series {
    fn from(series: Series) -> Self {
        Self {
            group: series.name.group,
            node: series.name.node,
            service: series.name.service,
            window_seconds: series.window_seconds,
            newest: Some(series.newest.into()),
            logged_seconds: series.logged_seconds,
        }
    }
}

impl From<proto::Series> for Series {
    fn from(series: proto::Series) -> Self {
        Self {
            name: SeriesName {
                group: series.group,
                node: series.node,
                service: series.service,
            },
            window_seconds: series.window_seconds,
            newest: series.newest.unwrap_or_default().into(),
            logged_seconds: series.logged_seconds,
        }
    }
}

impl From<Block> for proto::Block {
    fn from(block: Block) -> Self {
        Self {
            first: Some(block.first.into()),
            last: Some(block.last.into()),
            windows: block.sealed.into(),
        }
    }
}

impl From<proto::Block> for Block {
    fn from(block: proto::Block) -> Self {
        Self {
            first: block.first.unwrap_or_default().into(),
            last: block.last.unwrap_or_default().into(),
            sealed: block.windows.into(),
        }
    }
}
