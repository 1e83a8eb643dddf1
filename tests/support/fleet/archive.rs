//! Filling an aggregator's store as days of running would.

use std::ops::Range;

use tailcast::daemon::StateDir;
use tailcast::store::batch::Batch;
use tailcast::store::block::{Block, COMPACT_AFTER_SECONDS};
use tailcast::store::sqlite::Sqlite;
use tailcast::store::{CheckedBatch, Retention, Store, Upload};
use tailcast::types::Timestamp;

use super::{GROUP, Site, Traffic};

/// As many as an agent seals at a time.
const BATCH_WINDOWS: usize = 8;

/// Stores and compacts one node's windows of this width. Returns how many bytes the store grew by.
pub async fn fill_history(
    site: &Site,
    traffic: &mut Traffic,
    range: Range<Timestamp>,
    width: u32,
) -> u64 {
    let state = StateDir::lock(&site.path("state")).unwrap();
    let store = Sqlite::open(&state, Retention::default()).unwrap();
    let before = store.maintain(range.start).await.unwrap().bytes;
    let mut after = before;
    let starts = (range.start.seconds()..range.end.seconds()).step_by(width as usize);
    for starts in
        Vec::from_iter(starts.map(Timestamp::from_seconds)).chunks(COMPACT_AFTER_SECONDS as usize)
    {
        let parcel = |starts: &[Timestamp]| {
            let windows = starts
                .iter()
                .map(|&start| traffic.window(start, width))
                .collect();
            CheckedBatch {
                sequence: starts[0].seconds() as u64,
                group: GROUP.into(),
                service: GROUP.into(),
                window_seconds: width,
                logged_seconds: starts.len() as u64 * u64::from(width),
                block: Block::seal(&Batch {
                    windows,
                    backends: Vec::new(),
                })
                .unwrap(),
            }
        };
        let parcels = starts.chunks(BATCH_WINDOWS).map(parcel).collect();
        let shipment = Upload {
            node: "web-1".into(),
            instance: "simulated".into(),
            arrived: starts[0],
            parcels,
        };
        store.append(shipment).await.unwrap();
        after = store
            .maintain(starts[0].plus_seconds(COMPACT_AFTER_SECONDS))
            .await
            .unwrap()
            .bytes;
    }

    after.saturating_sub(before)
}
