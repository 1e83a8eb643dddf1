//! One shard of the log: batches as they came, each series a chain of entries on its own subject.
//!
//! A series' last entry is never cut off while the series is remembered. Its ledger therefore
//! knows a repeat however late it comes, and whichever replica it reaches.

use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Result, bail};
use foldhash::HashMap;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::Semaphore;

use super::format::{self, Entry, Ledger, Stored};
use super::stream::{MAX_VALUE_BYTES, Stream};
use crate::store::{CheckedBatch, Series, SeriesName, Upload};

/// More would only queue for the stream's sync, time out there, and be sent again.
const MAX_APPENDS: usize = 32;
const MAX_READS: usize = 16;
const SWAP_ATTEMPTS: u32 = 20;
/// No less than a batch takes in an entry beside its sealed bytes.
const BATCH_OVERHEAD_BYTES: usize = 256;

pub struct Shard {
    pub stream: Stream,
    appends: Semaphore,
    memory: Mutex<LastEntries>,
}

/// What saves reading a series' last entry. A wrong guess costs only that read.
#[derive(Default)]
struct LastEntries {
    /// The entry that this replica last added, and its ledger.
    appended: HashMap<String, (u64, Ledger)>,
    /// What was listed, with the log's first sequence and the series' number of entries then.
    listed: HashMap<String, ((u64, usize), Series)>,
}

impl Shard {
    pub fn new(stream: Stream) -> Self {
        Self {
            stream,
            appends: Semaphore::new(MAX_APPENDS),
            memory: Mutex::default(),
        }
    }

    fn memory(&self) -> MutexGuard<'_, LastEntries> {
        self.memory.lock().expect("remembering does not panic")
    }

    pub fn forget_before(&self, first_sequence: u64) {
        let mut memory = self.memory();
        memory
            .appended
            .retain(|_, (sequence, _)| *sequence >= first_sequence);
        memory
            .listed
            .retain(|_, ((first, _), _)| *first >= first_sequence);
    }

    /// Adds those of one series' parcels that are new, and counts them.
    pub async fn append(
        &self,
        name: SeriesName,
        shipment: &Upload,
        parcels: &[(&CheckedBatch, Stored)],
    ) -> Result<usize> {
        let _turn = self.appends.acquire().await?;
        let key = format::key(&name);
        let mut known = self.memory().appended.remove(&key);
        let (mut count, mut conflicts) = (0, 0);
        loop {
            let (previous, ledger) = match known.take() {
                Some(known) => known,
                None => match self.last(&key).await? {
                    Some((sequence, entry)) => (sequence, entry.ledger),
                    None => (0, Ledger::new(name.clone(), shipment.arrived)),
                },
            };
            let entry = next_entry(previous, ledger, shipment, parcels);
            if entry.batches.is_empty() {
                self.memory().appended.insert(key, (previous, entry.ledger));
                return Ok(count);
            }
            match self.add(&key, &entry).await? {
                Some(sequence) => {
                    count += entry.batches.len();
                    known = Some((sequence, entry.ledger));
                }
                None if conflicts == SWAP_ATTEMPTS => {
                    bail!(
                        "other replicas keep writing the history of node {:?}",
                        name.node
                    )
                }
                None => {
                    tokio::time::sleep(Duration::from_millis(10) * conflicts).await;
                    conflicts += 1;
                }
            }
        }
    }

    /// `None` if the series has an entry after `entry.previous`.
    pub async fn add(&self, key: &str, entry: &Entry) -> Result<Option<u64>> {
        self.stream
            .swap(key, entry.previous, format::encode(entry))
            .await
    }

    async fn last(&self, key: &str) -> Result<Option<(u64, Entry)>> {
        let Some(message) = self.stream.last(key).await? else {
            return Ok(None);
        };
        Ok(Some((message.sequence, format::decode(&message.payload)?)))
    }

    /// A series' entries and their sequences, oldest first.
    pub async fn entries(&self, key: &str) -> Result<Vec<(u64, Entry)>> {
        let mut entries = Vec::from_iter(self.last(key).await?);
        while let Some(&(
            _,
            Entry {
                previous: previous @ 1..,
                ..
            },
        )) = entries.last()
            && let Some(message) = self.stream.at(key, previous).await?
        {
            entries.push((previous, format::decode(&message.payload)?));
        }
        entries.reverse();
        Ok(entries)
    }

    pub async fn series(&self, group: Option<&str>) -> Result<Vec<Series>> {
        let pattern = group.map_or("*.>".into(), |group| format!("{}.>", format::token(group)));
        let (state, keys) = self.stream.keys(&pattern).await?;
        let first = state.first_sequence;
        let described = keys
            .into_iter()
            .map(|(key, count)| self.describe(key, (first, count)));
        let described = stream::iter(Vec::from_iter(described)).buffer_unordered(MAX_READS);
        let described: Vec<_> = described.try_collect().await?;
        Ok(described.into_iter().flatten().collect())
    }

    /// Only the log's start is ever cut off, so a series with the same `mark` has not changed.
    async fn describe(&self, key: String, mark: (u64, usize)) -> Result<Option<Series>> {
        if let Some((_, series)) = self.memory().listed.get(&key).filter(|(at, _)| *at == mark) {
            return Ok(Some(series.clone()));
        }
        let series = self
            .last(&key)
            .await?
            .map(|(_, entry)| Series::from(entry.ledger));
        self.memory()
            .listed
            .extend(series.clone().map(|series| (key, (mark, series))));
        Ok(series)
    }
}

/// Takes as many of the new parcels as fit in a message, and at least one if there is any.
fn next_entry(
    previous: u64,
    ledger: Ledger,
    shipment: &Upload,
    parcels: &[(&CheckedBatch, Stored)],
) -> Entry {
    let kept = parcels.partition_point(|(parcel, _)| ledger.has(&shipment.instance, parcel));
    let mut entry = Entry {
        ledger,
        previous,
        batches: Vec::new(),
    };
    let mut bytes = 0;
    for (parcel, stored) in &parcels[kept..] {
        bytes += stored.sealed.len() + BATCH_OVERHEAD_BYTES;
        if bytes > MAX_VALUE_BYTES && !entry.batches.is_empty() {
            break;
        }
        entry
            .ledger
            .add(&shipment.instance, parcel, shipment.arrived);
        entry.batches.push(stored.clone());
    }
    entry
}
