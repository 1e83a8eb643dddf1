//! Reading all of history once a day, so that damage is reported before anyone needs what it hit.
//!
//! SQLite notices only a broken structure. A block's own checksum shows the rest.

use std::sync::Mutex;

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension};

use super::database::{Database, lock};
use super::history::{self, BLOCK_TABLES};
use crate::store::batch::{Batch, BatchError};
use crate::store::block::Block;
use crate::types::Timestamp;

/// What one round of maintenance reads. A full store of the default size takes three hours.
const ROUND_BYTES: usize = 8 << 20;
/// However small, a block costs as much as this to fetch and check.
const LEAST_BLOCK_BYTES: usize = 4096;
const REST_SECONDS: i64 = 86_400;

/// How far the present pass has come.
#[derive(Default)]
pub struct Scrub {
    /// A place in [`BLOCK_TABLES`], and the last row checked there.
    table: usize,
    row: i64,
    rests_until: Option<Timestamp>,
}

impl Scrub {
    /// Checks the next blocks. One that is damaged is reported and deleted.
    pub fn step(&mut self, database: &Mutex<Database>, now: Timestamp) -> Result<()> {
        let mut bytes = 0;
        while bytes < ROUND_BYTES && self.rests_until.is_none_or(|until| now >= until) {
            let Some(table) = BLOCK_TABLES.get(self.table) else {
                (self.table, self.rests_until) = (0, Some(now.plus_seconds(REST_SECONDS)));
                break;
            };
            let next = lock(database).with(|connection| next_row(connection, table, self.row))?;
            let Some((row, block)) = next else {
                (self.table, self.row) = (self.table + 1, 0);
                continue;
            };
            self.row = row;
            let size = block.as_ref().map_or(0, |block| block.sealed.len());
            bytes += size.max(LEAST_BLOCK_BYTES);
            if let Some(fault) = fault(block) {
                let mut database = lock(database);
                let sql = format!("DELETE FROM {table} WHERE id = ?");
                database.with(|connection| connection.execute(&sql, [row]))?;
                let message = format!("{}: {fault}", database.path().display());
                database.damage.push(message);
            }
        }
        Ok(())
    }
}

type NumberedBlock = (i64, rusqlite::Result<Block>);

fn next_row(
    connection: &Connection,
    table: &str,
    after: i64,
) -> rusqlite::Result<Option<NumberedBlock>> {
    let sql =
        format!("SELECT first, last, sealed, id FROM {table} WHERE id > ? ORDER BY id LIMIT 1");
    let mut select = connection.prepare_cached(&sql)?;
    let row = select.query_row([after], |row| Ok((row.get(3)?, history::block(row))));
    row.optional()
}

/// A block of a newer format is no fault.
fn fault(block: rusqlite::Result<Block>) -> Option<String> {
    let Block { first, sealed, .. } = match block {
        Ok(block) => block,
        Err(error) => {
            return Some(format!(
                "some windows cannot be read, and are lost: {error}"
            ));
        }
    };
    match Batch::verify(&sealed) {
        Ok(()) | Err(BatchError::Version(_)) => None,
        Err(error) => Some(format!(
            "windows from {first} cannot be read, and are lost: {error}"
        )),
    }
}
