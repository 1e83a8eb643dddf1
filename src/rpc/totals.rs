//! Reading and importing a group's totals, and asking for its days ahead.

use std::ops::Range;

use anyhow::Result;
use tonic::transport::Channel;

use super::client::{Remote, status_error};
use super::proto;
use super::proto::groups_client::GroupsClient;
use crate::types::{QUARTER_SECONDS, Timestamp, Total};

/// The most totals in one request, which keeps it to about 2 MB.
pub const MAX_IMPORTED_TOTALS: usize = 20_000;

/// A connection to an aggregator's `Groups` service.
pub struct RemoteTotals(GroupsClient<Channel>);

impl RemoteTotals {
    pub async fn connect(remote: &Remote) -> Result<Self> {
        Ok(Self(GroupsClient::new(remote.connect().await?)))
    }

    /// The groups that have totals, sorted.
    pub async fn groups(&mut self) -> Result<Vec<String>> {
        let reply = self.0.list_groups(proto::ListGroupsRequest {}).await;
        Ok(reply.map_err(status_error)?.into_inner().groups)
    }

    /// The totals that start in the range, oldest first. A step is 60 or 900 seconds.
    pub async fn read(
        &mut self,
        group: &str,
        step_seconds: u32,
        range: Range<Timestamp>,
    ) -> Result<Vec<Total>> {
        let request = proto::ReadTotalsRequest {
            group: group.to_owned(),
            step_seconds,
            from: (range.start > Timestamp::MIN).then(|| range.start.into()),
            until: (range.end < Timestamp::MAX).then(|| range.end.into()),
        };
        let reply = self.0.read_totals(request).await;
        let (mut pieces, mut totals) = (reply.map_err(status_error)?.into_inner(), Vec::new());
        while let Some(piece) = pieces.message().await.map_err(status_error)? {
            totals.extend(piece.totals.into_iter().map(Total::from));
        }
        Ok(totals)
    }

    /// Gives the group a past, from sorted totals of all its nodes together.
    pub async fn import(
        &mut self,
        group: &str,
        mut totals: &[Total],
    ) -> Result<proto::ImportTotalsReply> {
        let mut all = proto::ImportTotalsReply::default();
        while !totals.is_empty() {
            let piece;
            (piece, totals) = totals.split_at(piece_length(totals));
            let request = proto::ImportTotalsRequest {
                group: group.to_owned(),
                totals: piece.iter().copied().map(Into::into).collect(),
            };
            let reply = self.0.import_totals(request).await;
            let reply = reply.map_err(status_error)?.into_inner();
            all = proto::ImportTotalsReply {
                stored: all.stored + reply.stored,
                skipped: all.skipped + reply.skipped,
                first: all.first.or(reply.first),
                last: reply.last.or(all.last),
            };
        }
        Ok(all)
    }

    /// The group's next hours, up to 168 of them.
    pub async fn forecast(&mut self, group: &str, hours: u32) -> Result<proto::GroupForecast> {
        let group = group.to_owned();
        let request = proto::ForecastGroupRequest { group, hours };
        let reply = self.0.forecast_group(request).await;
        Ok(reply.map_err(status_error)?.into_inner())
    }

    /// Drops a node that will not return, and names the groups that it was in.
    pub async fn forget(&mut self, node: &str) -> Result<Vec<String>> {
        let node = node.to_owned();
        let reply = self.0.forget_node(proto::ForgetNodeRequest { node }).await;
        Ok(reply.map_err(status_error)?.into_inner().groups)
    }
}

/// A piece ends with a quarter of an hour, or the next would replace that quarter's first part.
fn piece_length(totals: &[Total]) -> usize {
    let Some(next) = totals.get(MAX_IMPORTED_TOTALS) else {
        return totals.len();
    };
    let quarter = next.start.floor(QUARTER_SECONDS);
    match totals[..MAX_IMPORTED_TOTALS].partition_point(|total| total.start < quarter) {
        0 => MAX_IMPORTED_TOTALS,
        length => length,
    }
}

impl From<Total> for proto::Total {
    fn from(total: Total) -> Self {
        Self {
            start: Some(total.start.into()),
            seconds: total.seconds,
            known_seconds: total.known_seconds,
            values: Some(proto::Values::new(&total.values, |_| true)),
            capacity: total.capacity,
            nodes: total.nodes,
            incomplete: !total.is_complete,
        }
    }
}

/// Figures that are not finite are left out.
impl From<proto::Total> for Total {
    fn from(total: proto::Total) -> Self {
        Self {
            start: total.start.unwrap_or_default().into(),
            seconds: total.seconds,
            known_seconds: total.known_seconds,
            values: total.values.unwrap_or_default().by_target(),
            capacity: total.capacity.filter(|capacity| capacity.is_finite()),
            nodes: total.nodes.filter(|nodes| nodes.is_finite()),
            is_complete: !total.incomplete,
        }
    }
}
