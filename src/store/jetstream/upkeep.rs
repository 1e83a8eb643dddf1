//! Sweeping the log into blocks, and keeping within the size limit. The server expires by age.

use anyhow::{Result, ensure};
use async_nats::jetstream::stream::State;
use bytes::Bytes;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, stream};

use super::format::{self, ChainHead, Entry};
use super::history::{HistoryStreams, link, load, store};
use super::layout::size_limit;
use super::log::Shard;
use crate::daemon;
use crate::store::Usage;
use crate::store::block::{self, Block, COMPACT_AFTER_SECONDS};
use crate::types::Timestamp;

/// How many series are swept at once, which hides the round trips.
const MAX_SWEEPS: usize = 8;
/// The most batches that go into one block.
const STEP_BATCHES: usize = 128;
/// A series that has been silent for this long has its ledger written again, so that its last
/// entry does not hold the whole log back.
const SILENT_SECONDS: f64 = 30.0;

pub async fn maintain(history: &HistoryStreams, now: Timestamp) -> Result<Usage> {
    let logs = try_join_all(history.shards.iter().map(|shard| shard.stream.info())).await?;
    let logs: Vec<State> = logs.into_iter().map(|info| info.state).collect();
    let heads = history.heads.info().await?;
    let lasting = heads.state.bytes + logs.iter().map(|log| log.bytes).sum::<u64>();
    // Eviction comes first: on a full disk it makes the room that a sweep needs.
    let mut usage = evict(
        history,
        lasting,
        size_limit(&heads.config).unwrap_or(u64::MAX),
    )
    .await?;
    // Each sweep writes to the heads, and the servers stamp that by the clock that they expire by.
    let servers_time = Timestamp::from_seconds(heads.state.last_timestamp.unix_timestamp());
    usage.expiry_time = now.min(servers_time);
    for (shard, log) in history.shards.iter().zip(logs) {
        shard.forget_before(log.first_sequence);
        let age = now.seconds() - log.first_timestamp.unix_timestamp();
        if log.messages == 0 || age < COMPACT_AFTER_SECONDS {
            continue;
        }
        // Two replicas may safely sweep at once, but one of them would work for nothing.
        let claim = format!("{} {}", shard.stream.name(), log.first_sequence);
        if history.heads.claim("sweeps", &claim).await? {
            let sweep = Sweep {
                history,
                shard,
                now,
            };
            usage.damage.extend(sweep.run().await?);
        }
    }
    Ok(usage)
}

/// Sweeps until no entry is left of those that the log holds now.
pub async fn sweep_whole_log(history: &HistoryStreams) -> Result<()> {
    for shard in &history.shards {
        let last = shard.stream.info().await?.state.last_sequence;
        // By this time every series is silent, so no last entry holds the log back.
        let now = daemon::now().plus_seconds(86_400);
        let mut attempts = 0;
        while shard.stream.info().await?.state.first_sequence.max(1) <= last {
            ensure!(attempts < 5, "other replicas keep sweeping the log");
            Sweep {
                history,
                shard,
                now,
            }
            .run()
            .await?;
            attempts += 1;
        }
    }
    Ok(())
}

/// The streams have no `max_bytes`: a server sets that much aside, and would drop without a word.
async fn evict(history: &HistoryStreams, lasting_bytes: u64, limit: u64) -> Result<Usage> {
    let streams = [&history.windows, &history.minutes];
    let infos = try_join_all(streams.map(|stream| stream.info())).await?;
    let mut usage = Usage {
        bytes: lasting_bytes + infos.iter().map(|info| info.state.bytes).sum::<u64>(),
        ..Usage::default()
    };
    for (stream, info) in streams.into_iter().zip(infos) {
        let State {
            bytes,
            messages,
            first_sequence,
            ..
        } = info.state;
        let excess = usage.bytes.saturating_sub(limit).min(bytes);
        if excess > 0 {
            let count = excess.div_ceil(bytes / messages.max(1)).min(messages);
            usage.evicted_blocks += stream.cut_before(first_sequence + count).await?;
            usage.bytes -= excess;
        }
    }
    Ok(usage)
}

struct Sweep<'a> {
    history: &'a HistoryStreams,
    shard: &'a Shard,
    now: Timestamp,
}

#[derive(Default)]
struct Swept {
    /// The series' oldest entry that must stay in the log; zero when in doubt.
    needed: u64,
    damage: Vec<String>,
}

impl Sweep<'_> {
    /// Returns the damage that it met.
    async fn run(&self) -> Result<Vec<String>> {
        let (log, keys) = self.shard.stream.keys("*.>").await?;
        // A series that is not listed began after this.
        let (mut needed, mut damage) = (log.last_sequence + 1, Vec::new());
        let sweeps = Vec::from_iter(keys.into_iter().map(|(key, _)| self.series(key)));
        let mut sweeps = stream::iter(sweeps).buffer_unordered(MAX_SWEEPS);
        while let Some(swept) = sweeps.next().await.transpose()? {
            needed = needed.min(swept.needed);
            damage.extend(swept.damage);
        }
        if needed > log.first_sequence {
            self.shard.stream.cut_before(needed).await?;
        }
        Ok(damage)
    }

    async fn series(&self, key: String) -> Result<Swept> {
        let mut swept = Swept::default();
        let entries = self.shard.entries(&key).await?;
        let (Some(&(first, _)), Some((last, entry))) = (entries.first(), entries.last()) else {
            return Ok(swept);
        };
        let (last, ledger) = (*last, entry.ledger.clone());
        let (revision, mut head) = self.history.head(&key).await?;
        let batches = self.history.uncompacted(entries, &head).await?;
        if !batches.is_empty() {
            head.through = (ledger.opened, last);
            swept.damage = self.compact(&key, &mut head, &batches).await?;
            let heads = &self.history.heads;
            if heads
                .swap(&key, revision, format::encode(&head))
                .await?
                .is_none()
            {
                // The winner may have compacted less.
                swept.needed = first;
                return Ok(swept);
            }
        }

        // A series is forgotten once the servers have expired its head, and never by our own clock.
        swept.needed = if revision == 0 && batches.is_empty() {
            u64::MAX
        } else if self.now.seconds_since(ledger.arrived).abs() > SILENT_SECONDS {
            let again = Entry {
                ledger,
                previous: last,
                batches: Vec::new(),
            };
            self.shard.add(&key, &again).await?.unwrap_or(last)
        } else {
            last
        };
        Ok(swept)
    }

    /// Writes the batches as blocks, and points the head to them.
    async fn compact(
        &self,
        key: &str,
        head: &mut ChainHead,
        mut batches: &[Block],
    ) -> Result<Vec<String>> {
        let HistoryStreams {
            windows, minutes, ..
        } = self.history;
        let mut damage = Vec::new();
        let mut open = match head.open_minutes.take() {
            Some(stored) => load(minutes, stored).await?,
            None => None,
        };
        while let Some(oldest) = batches.first() {
            let sealed: Vec<Bytes> = batches
                .iter()
                .take(STEP_BATCHES)
                .map(|b| b.sealed.clone())
                .collect();
            let earlier = open.as_ref().map(|block| block.sealed.clone());
            let merge = move || block::compact(&sealed, earlier.as_deref());
            let (block, consumed) = match tokio::task::spawn_blocking(merge).await? {
                Ok(compacted) => {
                    let before = open.replace(compacted.minutes);
                    if let Some(full) = before.filter(|_| !compacted.extends_minutes) {
                        let full = store(minutes, &full).await?;
                        head.minutes = Some(link(minutes, key, head.minutes, full).await?);
                    }
                    (compacted.windows, compacted.consumed)
                }
                // It stays where readers will meet it, but out of the way of compaction.
                Err(error) => {
                    let (name, first) = (self.shard.stream.name(), oldest.first);
                    damage.push(format!(
                        "NATS stream {name}: windows from {first} cannot be read: {error}"
                    ));
                    (oldest.clone(), 1)
                }
            };
            let block = store(windows, &block).await?;
            head.windows = Some(link(windows, key, head.windows, block).await?);
            batches = &batches[consumed..];
        }
        if let Some(open) = open {
            head.open_minutes = Some(store(minutes, &open).await?);
        }
        Ok(damage)
    }
}
