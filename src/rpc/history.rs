//! Reading an aggregator's history.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::{Result, bail, ensure};
use futures_util::TryStreamExt;
use tonic::transport::Channel;

use super::client::{Remote, status_error};
use super::proto;
use super::proto::history_client::HistoryClient;
use crate::publish::Filter;
use crate::store::batch::MAX_UNPACKED_BYTES;
use crate::store::block::Block;
use crate::store::timeline::Timeline;
use crate::store::{Resolution, Series, SeriesName};
use crate::types::{Timestamp, Window};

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
}

/// Which of a group's series to read. A whole fleet's would not fit in memory.
pub struct Selection<'a> {
    /// It need not be named if it is the only one.
    pub group: Option<&'a str>,
    pub node: Option<&'a str>,
    pub most_series: usize,
    /// How much of each series' end.
    pub seconds: u32,
}

/// Series that are still growing come first, and among them the longest. All have one width of window.
pub async fn read_group(
    remote: &Remote,
    wanted: Selection<'_>,
) -> Result<Vec<(SeriesName, Vec<Window>)>> {
    let mut history = RemoteHistory::connect(remote).await?;
    let all = history.series(Filter::default()).await?;
    // A node that has one group settles the choice.
    let is_on_node = |series: &&Series| Some(series.name.node.as_str()) == wanted.node;
    let narrows = wanted.group.is_none() && all.iter().any(|series| is_on_node(&series));
    let candidates = all.iter().filter(|series| !narrows || is_on_node(series));
    let group = choose_group(
        candidates.map(|series| series.name.group.as_str()),
        wanted.group,
    )?;
    let is_wanted = |SeriesName {
                         group: own, node, ..
                     }: &SeriesName| {
        own == group && wanted.node.is_none_or(|wanted| wanted == node)
    };
    let mut chosen: Vec<_> = all
        .iter()
        .filter(|series| is_wanted(&series.name))
        .collect();
    let Some(newest) = chosen.iter().map(|series| series.newest).max() else {
        bail!(
            "group {group:?} has no node {:?}",
            wanted.node.unwrap_or_default()
        );
    };
    let is_current = |series: &Series| newest.seconds_since(series.newest) < wanted.seconds.into();
    chosen.sort_by_key(|series| Reverse((is_current(series), series.logged_seconds)));
    let width = chosen[0].window_seconds;
    chosen.retain(|series| series.window_seconds == width);
    let mut read = Vec::new();
    for series in chosen.into_iter().take(wanted.most_series) {
        let range = series.latest(wanted.seconds);
        let timeline = history
            .read(&series.name, Resolution::Windows, range)
            .await?;
        let mut windows = timeline.into_windows()?;
        windows.retain(|window| window.seconds == width);
        read.push((series.name.clone(), windows));
    }
    read.retain(|(_, windows)| !windows.is_empty());
    ensure!(
        !read.is_empty(),
        "the windows of group {group:?} have expired"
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
