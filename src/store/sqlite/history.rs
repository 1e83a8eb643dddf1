//! Writing and reading `history.db`.

use std::ops::Range;

use rusqlite::{Connection, OptionalExtension, Result, Row, params, params_from_iter};

use super::database::{SHARED_WAL, Schema};
use crate::store::batch::Batch;
use crate::store::block::Block;
use crate::store::{CheckedBatch, Resolution, Series, SeriesName, Upload};
use crate::types::Timestamp;

pub const SCHEMA: Schema = Schema {
    file: "history.db",
    migrations: &[include_str!("history.sql"), include_str!("history-2.sql")],
    pragmas: SHARED_WAL,
    shrinks: false,
    mend,
};
/// The tables of blocks.
pub const BLOCK_TABLES: [&str; 3] = ["batches", "windows", "minutes"];

/// Stores all the shipments in one transaction, and counts each one's new batches.
pub fn append(connection: &mut Connection, shipments: &[Upload]) -> Result<Vec<usize>> {
    let transaction = connection.transaction()?;
    let counts = shipments.iter().map(|one| append_one(&transaction, one));
    let counts = counts.collect::<Result<_>>()?;
    transaction.commit()?;
    Ok(counts)
}

fn append_one(connection: &Connection, shipment: &Upload) -> Result<usize> {
    let Upload {
        node,
        instance,
        arrived,
        parcels,
    } = shipment;
    let watermark = connection
        .prepare_cached("SELECT sequence FROM watermarks WHERE node = ? AND instance = ?")?
        .query_one([node, instance], |row| row.get(0).map(i64::cast_unsigned))
        .optional()?;
    let fresh = &parcels[parcels.partition_point(|parcel| Some(parcel.sequence) <= watermark)..];
    for parcel in fresh {
        let series = extend_series(connection, node, parcel)?;
        insert(connection, "batches", series, &parcel.block, *arrived)?;
    }
    if let Some(last) = fresh.last() {
        connection
            .prepare_cached("REPLACE INTO watermarks VALUES (?, ?, ?, ?)")?
            .execute(params![
                node,
                instance,
                last.sequence.cast_signed(),
                arrived.micros()
            ])?;
    }
    Ok(fresh.len())
}

fn extend_series(connection: &Connection, node: &str, parcel: &CheckedBatch) -> Result<i64> {
    let mut upsert = connection.prepare_cached(
        "INSERT INTO series VALUES (NULL, ?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT DO UPDATE
         SET window_seconds = ?4, newest = iif(?6 > 0, ?5, newest), logged_seconds = logged_seconds + ?6
         RETURNING id",
    )?;
    let values = params![
        parcel.group,
        node,
        parcel.service,
        parcel.window_seconds,
        parcel.block.last.micros(),
        parcel.logged_seconds.cast_signed(),
    ];
    upsert.query_one(values, |row| row.get(0))
}

pub fn insert(
    connection: &Connection,
    table: &str,
    series: i64,
    block: &Block,
    arrived: Timestamp,
) -> Result<()> {
    let (first, last) = (block.first.micros(), block.last.micros());
    connection
        .prepare_cached(&format!("INSERT INTO {table} VALUES (NULL, ?, ?, ?, ?, ?)"))?
        .execute(params![
            series,
            first,
            last,
            arrived.micros(),
            &block.sealed[..]
        ])?;
    Ok(())
}

pub fn series(connection: &Connection, group: Option<&str>) -> Result<Vec<Series>> {
    let filter = group.map_or("", |_| r#"WHERE "group" = ?"#);
    let mut select = connection.prepare(&format!(
        r#"SELECT "group", node, service, window_seconds, newest, logged_seconds FROM series {filter}"#
    ))?;
    let rows = select.query_map(params_from_iter(group), |row| {
        Ok(Series {
            name: SeriesName {
                group: row.get(0)?,
                node: row.get(1)?,
                service: row.get(2)?,
            },
            window_seconds: row.get(3)?,
            newest: Timestamp::from_micros(row.get(4)?),
            logged_seconds: row.get(5).map(i64::cast_unsigned)?,
        })
    })?;
    rows.collect()
}

/// One statement reads both tables, so that a compaction meanwhile neither hides nor doubles.
pub fn blocks(
    connection: &Connection,
    name: &SeriesName,
    resolution: Resolution,
    range: &Range<Timestamp>,
) -> Result<Vec<Block>> {
    let from = |table| {
        format!(
            r#"SELECT first, last, sealed FROM {table} WHERE last >= ?4 AND first < ?5
               AND series = (SELECT id FROM series WHERE "group" = ?1 AND node = ?2 AND service = ?3)"#
        )
    };
    let compacted = from(match resolution {
        Resolution::Windows => "windows",
        Resolution::Minutes => "minutes",
    });
    let mut select = connection.prepare(&format!("{compacted} UNION ALL {}", from("batches")))?;
    let (start, end) = (range.start.micros(), range.end.micros());
    let rows = select.query_map(
        params![name.group, name.node, name.service, start, end],
        |row| Ok(block(row).ok()),
    )?;
    // The scrub reports a row that holds no block.
    rows.filter_map(Result::transpose).collect()
}

/// From a row that starts with `first`, `last` and `sealed`.
pub fn block(row: &Row) -> Result<Block> {
    Ok(Block {
        first: Timestamp::from_micros(row.get(0)?),
        last: Timestamp::from_micros(row.get(1)?),
        sealed: row.get::<_, Vec<u8>>(2)?.into(),
    })
}

/// One bad page of `series` would orphan the blocks of many. The table's index has their names too.
fn mend(damaged: &Connection, sound: &Connection) -> Result<()> {
    let sql = r#"SELECT id, "group", node, service FROM series INDEXED BY sqlite_autoindex_series_1
                 ORDER BY "group", node, service"#;
    if let Ok(mut select) = damaged.prepare(sql) {
        let name = |row: &Row| Ok((row.get(0)?, [row.get(1)?, row.get(2)?, row.get(3)?]));
        for (id, name) in select.query_map([], name)?.map_while(Result::ok) {
            restore_series(sound, id, name)?;
        }
    }
    // A new series could otherwise get the id of a lost one, and so its blocks.
    for table in BLOCK_TABLES {
        let sql = format!("DELETE FROM {table} WHERE series NOT IN (SELECT id FROM series)");
        sound.execute(&sql, [])?;
    }
    // As at expiry, a series goes with its last block, and so do its node's watermarks.
    sound.execute_batch(
        "DELETE FROM series WHERE id NOT IN (
             SELECT series FROM batches UNION SELECT series FROM windows UNION SELECT series FROM minutes);
         DELETE FROM watermarks WHERE node NOT IN (SELECT node FROM series);",
    )
}

/// Describes a series by its blocks, unless it has its own row still.
fn restore_series(sound: &Connection, id: i64, [group, node, service]: [String; 3]) -> Result<()> {
    if sound
        .prepare_cached("SELECT 1 FROM series WHERE id = ?")?
        .exists([id])?
    {
        return Ok(());
    }
    let (mut latest, mut logged_seconds) = (None, 0);
    // Oldest kind first. Windows repeat what the minutes hold, and tell only their width.
    for (table, counts) in [("minutes", true), ("windows", false), ("batches", true)] {
        let limit = if counts { "" } else { "DESC LIMIT 1" };
        let sql =
            format!("SELECT first, last, sealed FROM {table} WHERE series = ? ORDER BY id {limit}");
        for block in sound.prepare(&sql)?.query_map([id], block)?.flatten() {
            let windows = Batch::open(&block.sealed).unwrap_or_default().windows;
            let logged = windows
                .iter()
                .map(|window| i64::from(window.logged_seconds));
            logged_seconds += if counts { logged.sum() } else { 0 };
            latest = windows
                .last()
                .map(|last| (last.seconds, block.last))
                .or(latest);
        }
    }
    if let Some((seconds, newest)) = latest {
        let values = params![
            id,
            group,
            node,
            service,
            seconds,
            newest.micros(),
            logged_seconds
        ];
        sound.execute(
            "INSERT OR IGNORE INTO series VALUES (?, ?, ?, ?, ?, ?, ?)",
            values,
        )?;
    }
    Ok(())
}
