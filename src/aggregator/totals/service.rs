//! The gRPC service for groups: their totals, their days ahead, and forgetting a node.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use tonic::{Request, Response, Status};

use super::learning::days_ahead;
use super::ledger::{LEDGER, TotalsLedger};
use crate::aggregator::fleet::Fleet;
use crate::aggregator::live;
use crate::aggregator::refusals::{check_names, unavailable};
use crate::daemon;
use crate::publish::{Filter, load};
use crate::rpc::access::Peer;
use crate::rpc::proto::{self, groups_server};
use crate::rpc::server::Replies;
use crate::rpc::target_number;
use crate::rpc::totals::MAX_IMPORTED_TOTALS;
use crate::rpc::turns::ReadTurns;
use crate::store::totals::{QUARTERS_KEPT_SECONDS, StoredTotals};
use crate::types::{QUARTER_SECONDS, ROLLUP_SECONDS, State, Target, Timestamp, Total};
use crate::workload::growth;
use crate::workload::sizing::{self, at_hand};

const DEFAULT_HOURS: u32 = 48;
const MAX_HOURS: u32 = 7 * 24;
const MAX_STEP_SECONDS: u32 = 24 * 3600;
/// A reply of totals comes in pieces of about 100 kB.
const PIECE_TOTALS: usize = 1000;

pub struct GroupsService {
    fleet: Arc<Fleet>,
    reads: ReadTurns,
}

pub fn service(fleet: Arc<Fleet>) -> groups_server::GroupsServer<GroupsService> {
    let reads = ReadTurns::default();
    groups_server::GroupsServer::new(GroupsService { fleet, reads })
}

impl GroupsService {
    async fn names(&self) -> tonic::Result<BTreeSet<String>> {
        let stored = self.fleet.totals.shelf.groups(LEDGER).await;
        let live = self.fleet.totals.all().into_iter();
        let live = live.map(|group| group.name.clone());
        Ok(live.chain(stored.map_err(unavailable)?).collect())
    }

    async fn check_known(&self, group: &String) -> tonic::Result<()> {
        check_names([group])?;
        match self.fleet.totals.get(group).is_some() || self.names().await?.contains(group) {
            true => Ok(()),
            false => Err(Status::not_found(format!("there is no group {group:?}"))),
        }
    }

    async fn import(&self, group: &str, totals: &[Total], now: Timestamp) -> Result<()> {
        let documents = self.fleet.totals.documents(group);
        StoredTotals(&documents).import(totals, now).await?;
        let amend = |ledger: &mut TotalsLedger| ledger.amendments += 1;
        documents.amend(LEDGER, amend).await?;
        if let Some(group) = self.fleet.totals.get(group) {
            group.marked.notify_one();
        }
        Ok(())
    }

    async fn forecast(&self, group: String, hours: u32) -> Result<proto::GroupForecast> {
        let (totals, now) = (&self.fleet.totals, daemon::now());
        let weeks = now.plus_seconds(-i64::from(growth::SECONDS_USED))..now;
        let mut past = StoredTotals(&totals.documents(&group))
            .quarters(weeks)
            .await?;
        past.retain(|total| total.is_complete);
        let mut reply = proto::GroupForecast {
            time_zone: totals.zone.iana_name().unwrap_or_default().to_owned(),
            capacity: at_hand(&past, |total| total.capacity).and_then(|total| total.capacity),
            nodes: at_hand(&past, |total| total.nodes).and_then(|total| total.nodes),
            ..proto::GroupForecast::default()
        };
        reply.trend = Some(trend(&past, reply.capacity));
        match days_ahead(totals, &group).await? {
            Err(short) => {
                reply.history_seconds = short.history_seconds;
                reply.needed_seconds = short.needed_seconds;
            }
            Ok(days) => {
                let end = now
                    .floor(QUARTER_SECONDS)
                    .plus_seconds(i64::from(hours) * 3600);
                let steps = days.forecasts.iter().filter(|step| step.at < end);
                let steps = steps.map(|step| proto::ForecastStep {
                    target: target_number(step.target),
                    at: Some(step.at.into()),
                    seconds: step.seconds,
                    p10: step.quantiles.p10,
                    p50: step.quantiles.p50,
                    p90: step.quantiles.p90,
                });
                reply.steps = steps.collect();
                reply.scores = days.scores.iter().map(proto::Score::new).collect();
                reply.history_seconds = days.history_seconds;
            }
        }
        Ok(proto::GroupForecast { group, ..reply })
    }
}

/// That of CPU, which can run out. Where too little of the past has CPU, that of requests.
fn trend(past: &[Total], capacity: Option<f64>) -> proto::group_forecast::Trend {
    use proto::group_forecast::Trend;

    match sizing::trend(past, Target::Cpu, capacity) {
        Err(reason) => Trend::NoTrend(reason.to_string()),
        Ok((target, growth)) => Trend::Growth(proto::Growth {
            target: target_number(target),
            per_week: growth.per_week,
            peak: growth.peak,
            days: growth.days as u32,
            runs_out: growth.runs_out.map(|date| proto::RunsOut {
                at: Some(date.at.into()),
                earliest: Some(date.earliest.into()),
                latest: date.latest.map(Into::into),
            }),
        }),
    }
}

/// Refuses totals that could not be a group's past, and names the first.
fn check_totals(totals: &[Total]) -> Result<(), String> {
    if totals.len() > MAX_IMPORTED_TOTALS {
        return Err(format!(
            "a request holds at most {MAX_IMPORTED_TOTALS} totals"
        ));
    }
    let mut end = Timestamp::MIN;
    for total in totals {
        let values = total.values.present().map(|(_, value)| value);
        let mut figures = values.chain(total.capacity).chain(total.nodes);
        let fault = if !(1..=MAX_STEP_SECONDS).contains(&total.seconds) {
            "is not between a second and a day wide"
        } else if total.known_seconds > total.seconds {
            "is known for longer than it lasts"
        } else if total.start < end {
            "starts before the one before it ends"
        } else if figures.any(|figure| figure < 0.0) {
            "has a negative figure"
        } else {
            end = total.end();
            continue;
        };
        return Err(format!("the total at {} {fault}", total.start));
    }
    Ok(())
}

#[tonic::async_trait]
impl groups_server::Groups for GroupsService {
    type ReadTotalsStream = Replies<proto::Totals>;

    async fn list_groups(
        &self,
        request: Request<proto::ListGroupsRequest>,
    ) -> tonic::Result<Response<proto::ListGroupsReply>> {
        let peer = Peer::calling(&request)?;
        peer.may_list()?;
        let mut groups = Vec::from_iter(self.names().await?);
        groups.retain(|group| peer.covers(group));
        Ok(Response::new(proto::ListGroupsReply { groups }))
    }

    async fn read_totals(
        &self,
        request: Request<proto::ReadTotalsRequest>,
    ) -> tonic::Result<Response<Self::ReadTotalsStream>> {
        Peer::calling(&request)?.may_read_group(&request.get_ref().group)?;
        let request = request.into_inner();
        self.check_known(&request.group).await?;
        let range = request.from.map_or(Timestamp::MIN, Into::into)
            ..request.until.map_or(Timestamp::MAX, Into::into);
        let documents = self.fleet.totals.documents(&request.group);
        let turn = self.reads.take().await?;
        let totals = match request.step_seconds {
            ROLLUP_SECONDS => StoredTotals(&documents).minutes(range).await,
            QUARTER_SECONDS => StoredTotals(&documents).quarters(range).await,
            _ => return Err(Status::invalid_argument("step_seconds is 60 or 900")),
        };
        let totals = totals.map_err(unavailable)?;
        let pieces = (0..totals.len()).step_by(PIECE_TOTALS).map(move |first| {
            let piece = totals[first..].iter().take(PIECE_TOTALS);
            let totals = piece.map(|&total| total.into()).collect();
            proto::Totals { totals }
        });
        Ok(Response::new(turn.stream(pieces)))
    }

    async fn import_totals(
        &self,
        request: Request<proto::ImportTotalsRequest>,
    ) -> tonic::Result<Response<proto::ImportTotalsReply>> {
        Peer::calling(&request)?.may_operate_group(&request.get_ref().group)?;
        let proto::ImportTotalsRequest { group, totals } = request.into_inner();
        check_names([&group])?;
        let mut totals = Vec::from_iter(totals.into_iter().map(Total::from));
        check_totals(&totals).map_err(Status::invalid_argument)?;
        let (given, now) = (totals.len(), daemon::now());
        totals.retain(|total| {
            (now.plus_seconds(-QUARTERS_KEPT_SECONDS)..now).contains(&total.start)
                && total.known_seconds > 0
                && total.values.present().next().is_some()
        });
        if !totals.is_empty() {
            let imported = self.import(&group, &totals, now).await;
            imported.map_err(unavailable)?;
        }
        Ok(Response::new(proto::ImportTotalsReply {
            stored: totals.len() as u64,
            skipped: (given - totals.len()) as u64,
            first: totals.first().map(|total| total.start.into()),
            last: totals.last().map(|total| total.start.into()),
        }))
    }

    async fn forecast_group(
        &self,
        request: Request<proto::ForecastGroupRequest>,
    ) -> tonic::Result<Response<proto::GroupForecast>> {
        Peer::calling(&request)?.may_read_group(&request.get_ref().group)?;
        let proto::ForecastGroupRequest { group, hours } = request.into_inner();
        self.check_known(&group).await?;
        let hours = match hours {
            0 => DEFAULT_HOURS,
            1..=MAX_HOURS => hours,
            _ => {
                let message = format!("a forecast reaches at most {MAX_HOURS} hours, not {hours}");
                return Err(Status::invalid_argument(message));
            }
        };
        let forecast = self.forecast(group, hours).await;
        Ok(Response::new(forecast.map_err(unavailable)?))
    }

    async fn forget_node(
        &self,
        request: Request<proto::ForgetNodeRequest>,
    ) -> tonic::Result<Response<proto::ForgetNodeReply>> {
        Peer::calling(&request)?.may_operate()?;
        let (fleet, node, now) = (&self.fleet, request.into_inner().node, daemon::now());
        check_names([&node])?;
        let shown = fleet.hub.latest(&Filter {
            nodes: vec![node.clone()],
            ..Filter::default()
        });
        let is_gone = |one: &Arc<_>| matches!(load::state(one, now), State::Stale | State::Left);
        if !shown.iter().all(is_gone) {
            let message = format!(
                "node {node:?} is still reporting; stop its agent instead, or wait 5 s if it has just died"
            );
            return Err(Status::failed_precondition(message));
        }
        let mut sources = BTreeSet::from_iter(fleet.totals.services_of(&node));
        sources.extend(shown.iter().map(|prediction| prediction.source.clone()));
        let groups = BTreeSet::from_iter(sources.iter().map(|source| source.group.clone()));
        if groups.is_empty() {
            return Err(Status::not_found(format!(
                "there is no node {node:?}, or it has left already"
            )));
        }
        sources
            .into_iter()
            .for_each(|source| live::dismiss(fleet, source));
        for group in &groups {
            let shared = fleet.totals.get_or_add(group).share_members().await;
            shared.map_err(unavailable)?;
        }
        tracing::info!("node {node} is forgotten");
        let groups = groups.into_iter().collect();
        Ok(Response::new(proto::ForgetNodeReply { groups }))
    }
}
