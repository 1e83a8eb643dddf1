//! Compacting and expiring `history.db`, in steps short enough to let appends through.

use std::sync::Mutex;

use anyhow::Result;
use bytes::Bytes;
use rusqlite::{Connection, OptionalExtension, params};

use super::database::{Database, lock};
use super::history;
use super::scrub::Scrub;
use crate::store::block::{self, Block, COMPACT_AFTER_SECONDS};
use crate::store::expiry::{ExpiryClock, LEAP_SECONDS};
use crate::store::{Retention, Usage};
use crate::types::Timestamp;

/// The most rows that one step reads or deletes.
const STEP_ROWS: u32 = 128;
/// Saving the time of expiry costs a sync, and a minute's error in it is no leap.
const SAVE_SECONDS: f64 = 60.0;

/// What one round of maintenance leaves for the next.
pub struct Upkeep {
    keep: Retention,
    clock: Option<ExpiryClock>,
    saved_time: Timestamp,
    scrub: Scrub,
}

impl Upkeep {
    pub fn new(keep: Retention) -> Self {
        Self {
            keep,
            clock: None,
            saved_time: Timestamp::MIN,
            scrub: Scrub::default(),
        }
    }

    pub fn maintain(&mut self, database: &Mutex<Database>, now: Timestamp) -> Result<Usage> {
        let clock = match self.clock {
            Some(clock) => clock,
            None => ExpiryClock::resume(lock(database).with(|c| last_maintained(c, now))?),
        };
        let clock = self.clock.insert(clock);
        let (expiry_time, clock_warning) = (clock.advance(now), clock.warning());

        // Expiry comes first: on a full disk it makes the room that the rest needs.
        let evicted_blocks = expire(database, self.keep, expiry_time)?;
        if expiry_time.seconds_since(self.saved_time).abs() >= SAVE_SECONDS {
            let sql = "REPLACE INTO expiry VALUES (1, ?)";
            lock(database).with(|c| c.execute(sql, [expiry_time.micros()]))?;
            self.saved_time = expiry_time;
        }
        self.scrub.step(database, expiry_time)?;

        // Of two times in doubt, the later keeps a block for longer.
        let arrived = now.max(expiry_time);
        lock(database).with(|connection| restamp_future(connection, arrived))?;
        let due = now.plus_seconds(-COMPACT_AFTER_SECONDS);
        // The lock must not be held while a series is merged.
        let next = || lock(database).with(|connection| Uncompacted::oldest(connection, due));
        while let Some(pending) = next()? {
            compact(database, &pending, arrived)?;
        }
        let mut database = lock(database);
        Ok(Usage {
            bytes: database.with(|connection| used_bytes(connection))?,
            evicted_blocks,
            damage: std::mem::take(&mut database.damage),
            expiry_time,
            clock_warning,
        })
    }
}

/// A file that does not record it was last maintained when its latest block was made.
fn last_maintained(connection: &Connection, now: Timestamp) -> rusqlite::Result<Timestamp> {
    let sql = "SELECT coalesce((SELECT time FROM expiry),
                               (SELECT max(arrived) FROM minutes WHERE arrived <= ?1),
                               (SELECT max(arrived) FROM minutes), ?1)";
    let time = connection.query_one(sql, [now.micros()], |row| row.get(0))?;
    Ok(Timestamp::from_micros(time))
}

/// Deletes what is too old, and then what is too much. Returns how many blocks the latter were.
fn expire(database: &Mutex<Database>, keep: Retention, time: Timestamp) -> Result<u64> {
    let windows_from = time.plus_seconds(-keep.windows().as_secs().cast_signed());
    let minutes_from = time.plus_seconds(-keep.rollups().as_secs().cast_signed());
    let delete =
        |table, before, rows| lock(database).with(|c| delete_oldest(c, table, before, rows));
    while delete("windows", windows_from, STEP_ROWS)? > 0 {}
    while delete("minutes", minutes_from, STEP_ROWS)? > 0 {}

    let size = || lock(database).with(|connection| used_bytes(connection));
    let mut evicted_blocks = 0;
    for table in ["windows", "minutes"] {
        while size()? > keep.bytes() {
            match delete(table, Timestamp::MAX, 4)? {
                0 => break,
                rows => evicted_blocks += rows as u64,
            }
        }
    }
    Ok(evicted_blocks)
}

/// Blocks made while the clock was a year ahead would otherwise be kept a year too long.
fn restamp_future(connection: &Connection, arrived: Timestamp) -> rusqlite::Result<()> {
    for table in ["windows", "minutes"] {
        let sql = format!(
            "UPDATE {table} SET arrived = ? WHERE id IN (SELECT id FROM {table} WHERE arrived > ? LIMIT ?)"
        );
        let future = arrived.plus_seconds(LEAP_SECONDS);
        let values = params![arrived.micros(), future.micros(), STEP_ROWS];
        connection.prepare_cached(&sql)?.execute(values)?;
    }
    Ok(())
}

fn used_bytes(connection: &Connection) -> rusqlite::Result<u64> {
    let sql = "SELECT (page_count - freelist_count) * page_size
               FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    connection.query_one(sql, [], |row| row.get(0).map(i64::cast_unsigned))
}

/// A series goes with its last block, and so do its node's watermarks.
fn delete_oldest(
    connection: &mut Connection,
    table: &str,
    before: Timestamp,
    rows: u32,
) -> rusqlite::Result<usize> {
    let transaction = connection.transaction()?;
    let sql = format!(
        "DELETE FROM {table} WHERE id IN (SELECT id FROM {table} WHERE arrived < ? ORDER BY arrived LIMIT ?)
         RETURNING series"
    );
    let series: Vec<i64> = transaction
        .prepare_cached(&sql)?
        .query_map(params![before.micros(), rows], |row| row.get(0))?
        .collect::<rusqlite::Result<_>>()?;
    let mut emptied = 0;
    for id in &series {
        let mut delete = transaction.prepare_cached(
            "DELETE FROM series WHERE id = ?1 AND NOT EXISTS (
                 SELECT 1 FROM batches WHERE series = ?1 UNION ALL
                 SELECT 1 FROM windows WHERE series = ?1 UNION ALL
                 SELECT 1 FROM minutes WHERE series = ?1)",
        )?;
        emptied += delete.execute([id])?;
    }
    if emptied > 0 {
        let sql = "DELETE FROM watermarks WHERE node NOT IN (SELECT node FROM series)";
        transaction.execute(sql, [])?;
    }
    transaction.commit()?;
    Ok(series.len())
}

/// What one series has to compact.
struct Uncompacted {
    series: i64,
    ids: Vec<i64>,
    batches: Vec<Block>,
    /// The latest block of rollups, and its id.
    minutes: Option<(i64, Vec<u8>)>,
}

impl Uncompacted {
    /// One that arrived in the future, by a clock since set back, is due too: it would hold up all.
    fn oldest(connection: &Connection, due: Timestamp) -> rusqlite::Result<Option<Self>> {
        let sql = "SELECT series FROM batches WHERE id = (SELECT min(id) FROM batches)
                   AND arrived NOT BETWEEN ?1 + 1 AND ?1 + ?2";
        let series = connection.prepare_cached(sql)?.query_one(
            [due.micros(), 2 * COMPACT_AFTER_SECONDS * 1_000_000],
            |row| row.get(0),
        );
        let Some(series) = series.optional()? else {
            return Ok(None);
        };
        let (ids, batches) = connection
            .prepare_cached(
                "SELECT first, last, sealed, id FROM batches WHERE series = ? ORDER BY id LIMIT ?",
            )?
            .query_map(params![series, STEP_ROWS], |row| {
                Ok((row.get::<_, i64>(3)?, history::block(row)?))
            })?
            .collect::<rusqlite::Result<_>>()?;
        let minutes = connection
            .prepare_cached(
                "SELECT id, sealed FROM minutes WHERE series = ? ORDER BY last DESC LIMIT 1",
            )?
            .query_one([series], |row| Ok((row.get(0)?, row.get(1)?)))
            .optional()?;
        Ok(Some(Self {
            series,
            ids,
            batches,
            minutes,
        }))
    }
}

fn compact(database: &Mutex<Database>, pending: &Uncompacted, arrived: Timestamp) -> Result<()> {
    let Uncompacted {
        series,
        ids,
        batches,
        minutes,
    } = pending;
    let sealed: Vec<Bytes> = batches.iter().map(|block| block.sealed.clone()).collect();
    let compacted = block::compact(&sealed, minutes.as_ref().map(|(_, sealed)| &sealed[..]));
    let mut database = lock(database);
    database.with(|connection| {
        let transaction = connection.transaction()?;
        let consumed = compacted.as_ref().map_or(1, |compacted| compacted.consumed);
        let sql = "DELETE FROM batches WHERE series = ? AND id <= ?";
        if transaction.execute(sql, [*series, ids[consumed - 1]])? != consumed {
            // The file was salvaged meanwhile.
            return Ok(());
        }
        match &compacted {
            Ok(compacted) => {
                if let Some((id, _)) = minutes.as_ref().filter(|_| compacted.extends_minutes) {
                    transaction.execute("DELETE FROM minutes WHERE id = ?", [id])?;
                }
                history::insert(
                    &transaction,
                    "windows",
                    *series,
                    &compacted.windows,
                    arrived,
                )?;
                history::insert(
                    &transaction,
                    "minutes",
                    *series,
                    &compacted.minutes,
                    arrived,
                )?;
            }
            // It stays where readers will meet it, but out of the way of compaction.
            Err(_) => history::insert(&transaction, "windows", *series, &batches[0], arrived)?,
        }
        transaction.commit()
    })?;
    if let Err(error) = compacted {
        let (path, first) = (database.path(), batches[0].first);
        let message = format!(
            "{}: windows from {first} cannot be read: {error}",
            path.display()
        );
        database.damage.push(message);
    }
    Ok(())
}
