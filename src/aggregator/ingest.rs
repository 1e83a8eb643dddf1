//! The durable lane: checks an agent's batches, and acknowledges them once they are stored.

use anyhow::{Context, Result, anyhow, ensure};
use tokio::sync::Semaphore;
use tonic::Status;

use super::fleet::Fleet;
use super::refusals::{check_names, unavailable};
use super::roster::Claim;
use super::totals;
use crate::daemon;
use crate::rpc::access::Peer;
use crate::rpc::bounds::MAX_WINDOW_SECONDS;
use crate::rpc::proto;
use crate::store::batch::{Batch, BatchError, MAX_UNPACKED_BYTES};
use crate::store::block::{Block, unpacked_bound};
use crate::store::{CheckedBatch, Upload};
use crate::types::Source;

/// What all the batches of a request may unpack to, which bounds the time that it takes.
const MAX_REQUEST_UNPACKED_BYTES: usize = 32 * MAX_UNPACKED_BYTES;

pub async fn store(
    fleet: &Fleet,
    peer: &Peer,
    request: proto::StoreRequest,
    unpacking: &Semaphore,
) -> tonic::Result<()> {
    let proto::StoreRequest {
        node,
        instance,
        batches,
    } = request;
    peer.may_report()?;
    check_names([&node, &instance])?;
    peer.may_report_as(&node, batches.iter().map(|batch| &batch.group))?;
    let arrived = daemon::now();
    for batch in &batches {
        check_names([&batch.service, &batch.group])?;
        let claim = Claim {
            node: &node,
            instance: &instance,
        };
        fleet
            .roster()
            .admit(claim, &batch.service, &batch.group, arrived, arrived)?;
    }

    let turn = unpacking.acquire().await;
    let parcels = tokio::task::spawn_blocking(move || unpack(batches)).await;
    drop(turn);
    let parcels = parcels.map_err(|error| Status::internal(error.to_string()))?;
    let parcels = parcels.map_err(|error| refuse(&node, &error))?;

    let count = parcels.len();
    let span = |parcel: &CheckedBatch| {
        let end = parcel.block.last.plus_seconds(parcel.window_seconds.into());
        (parcel.group.clone(), parcel.block.first..end)
    };
    let spans = Vec::from_iter(parcels.iter().map(span));
    let shipment = Upload {
        node,
        instance,
        arrived,
        parcels,
    };
    let stored = fleet.store.append(shipment).await;
    let stored = stored
        .context("history cannot be stored, and waits on the nodes")
        .map_err(unavailable)?;
    // A repeat is noted too, as its first upload may have ended in a crash.
    totals::note_upload(fleet, spans).await;
    fleet.metrics.stored_batches.inc_by(stored as u64);
    fleet
        .metrics
        .repeated_batches
        .inc_by((count - stored) as u64);
    Ok(())
}

/// An agent drops a batch that is invalid, and keeps one that a newer aggregator could read.
fn refuse(node: &str, error: &anyhow::Error) -> Status {
    let message = format!("history of node {node:?}: {error:#}");
    match error.downcast_ref() {
        Some(BatchError::Version(_)) => Status::failed_precondition(message),
        _ => Status::invalid_argument(message),
    }
}

fn unpack(batches: Vec<proto::SealedBatch>) -> Result<Vec<CheckedBatch>> {
    ensure!(
        batches.is_sorted_by(|a, b| a.sequence < b.sequence),
        "the batches are out of order"
    );
    let (mut parcels, mut unpacked) = (Vec::new(), 0);
    for sealed in batches {
        let batch = Batch::open(&sealed.windows)?;
        unpacked += unpacked_bound(&batch);
        ensure!(
            unpacked <= MAX_REQUEST_UNPACKED_BYTES,
            "the batches unpack to too much; send fewer at a time"
        );
        parcels.extend(parcel(sealed, &batch)?);
    }
    Ok(parcels)
}

/// `None` for an empty batch.
fn parcel(sealed: proto::SealedBatch, batch: &Batch) -> Result<Option<CheckedBatch>> {
    for (backend, _) in &batch.backends {
        Source::check_name(backend).map_err(|error| anyhow!(error))?;
    }
    let mut window_seconds = 1;
    for window in batch
        .backends
        .iter()
        .map(|(_, window)| window)
        .chain(&batch.windows)
    {
        let is_sound =
            window.logged_seconds <= window.seconds && window.seconds <= MAX_WINDOW_SECONDS;
        ensure!(
            is_sound,
            "the window at {} has an impossible length",
            window.start
        );
        window_seconds = window.seconds;
    }
    let logged = batch
        .windows
        .iter()
        .map(|window| u64::from(window.logged_seconds));
    Ok(
        Block::around(batch, sealed.windows.into()).map(|block| CheckedBatch {
            sequence: sealed.sequence,
            group: sealed.group,
            service: sealed.service,
            window_seconds,
            logged_seconds: logged.sum(),
            block,
        }),
    )
}
