//! Takes templates, backends and nodes out of history and models, at an admin's word.

mod eraser;
mod models;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use tonic::{Request, Response, Status};

use self::eraser::Eraser;
use self::models::Departure;
use super::fleet::Fleet;
use super::groups;
use super::refusals::unavailable;
use crate::rpc::access::Peer;
use crate::rpc::history::choose_group;
use crate::rpc::proto::{self, erasure_server};
use crate::store::batch::Batch;
use crate::store::{Resolution, SeriesName};
use crate::types::{Template, Timestamp};

pub struct ErasureService {
    fleet: Arc<Fleet>,
    /// Two at once would each rewrite the models that the other has replaced.
    turn: tokio::sync::Mutex<()>,
}

pub fn service(fleet: Arc<Fleet>) -> erasure_server::ErasureServer<ErasureService> {
    let turn = tokio::sync::Mutex::default();
    erasure_server::ErasureServer::new(ErasureService { fleet, turn })
}

#[tonic::async_trait]
impl erasure_server::Erasure for ErasureService {
    async fn erase(
        &self,
        request: Request<proto::EraseRequest>,
    ) -> tonic::Result<Response<proto::EraseReply>> {
        let peer = Peer::calling(&request)?;
        let wanted = request.get_ref();
        match &*wanted.group {
            "" => peer.may_operate()?,
            group => peer.may_operate_group(group)?,
        }
        let refused = |error: anyhow::Error| Status::invalid_argument(format!("{error:#}"));
        let eraser = Arc::new(Eraser::new(wanted).map_err(refused)?);
        let (fleet, _turn) = (&*self.fleet, self.turn.lock().await);

        let mut groups = stored_groups(fleet).await.map_err(unavailable)?;
        if !wanted.group.is_empty() {
            choose_group(groups.keys().map(String::as_str), Some(&wanted.group))
                .map_err(refused)?;
            groups.retain(|name, _| *name == wanted.group);
        }
        let erase = async {
            for (name, series) in groups {
                erase_group(fleet, &name, series, &wanted.nodes, &eraser).await?;
            }
            if !wanted.dry_run {
                fleet.store.purge().await?;
            }
            anyhow::Ok(eraser.reply())
        };
        let reply = erase.await.map_err(unavailable)?;
        if !wanted.dry_run {
            let proto::EraseReply {
                replaced, series, ..
            } = reply;
            tracing::info!(
                "an admin has erased {replaced} names, and the history of {series} services"
            );
        }
        Ok(Response::new(reply))
    }
}

/// Each group that has history or models, with its series.
async fn stored_groups(fleet: &Fleet) -> Result<BTreeMap<String, Vec<SeriesName>>> {
    let records = groups::records(fleet).await?.readable;
    let mut groups = BTreeMap::from_iter(records.into_keys().map(|name| (name, Vec::new())));
    for series in fleet.store.series(None).await? {
        groups
            .entry(series.name.group.clone())
            .or_default()
            .push(series.name);
    }
    Ok(groups)
}

async fn erase_group(
    fleet: &Fleet,
    name: &str,
    series: Vec<SeriesName>,
    nodes: &[String],
    eraser: &Arc<Eraser>,
) -> Result<()> {
    let (leaving, staying): (Vec<_>, Vec<_>) = series
        .into_iter()
        .partition(|series| nodes.contains(&series.node));
    let mut departure = Departure::default();
    for series in &leaving {
        departure.nodes.push(series.node.clone());
        departure
            .templates
            .extend(templates_of(fleet, series).await?);
    }
    for series in &staying {
        if !departure.templates.is_empty() {
            departure.templates = &departure.templates - &templates_of(fleet, series).await?;
        }
    }
    if eraser.edits_history() {
        let eraser = eraser.clone();
        let edit = Arc::new(move |sealed: &[u8]| eraser.batch(sealed));
        fleet.store.rewrite(&staying, edit).await?;
    } else if leaving.is_empty() {
        return Ok(());
    }
    models::erase(fleet, name, eraser, departure).await?;
    eraser.account().reply.series += leaving.len() as u64;
    // Last, since only this history tells a repeat which templates were the nodes' own.
    if !eraser.is_dry_run && !leaving.is_empty() {
        fleet.store.remove_series(&leaving).await?;
    }
    Ok(())
}

async fn templates_of(fleet: &Fleet, series: &SeriesName) -> Result<HashSet<Template>> {
    let always = Timestamp::MIN..Timestamp::MAX;
    let blocks = fleet
        .store
        .read(series, Resolution::Minutes, always)
        .await?;
    let collect = move || {
        let batches = blocks
            .iter()
            .filter_map(|block| Batch::open(&block.sealed).ok());
        let counts = batches
            .flat_map(|batch| batch.windows)
            .flat_map(|window| window.templates);
        counts.map(|count| count.template).collect()
    };
    Ok(tokio::task::spawn_blocking(collect).await?)
}
