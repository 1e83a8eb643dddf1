//! The agent's database: how far each log has been read, and the batches not yet acknowledged.
//!
//! One transaction commits both, so a crash neither loses nor doubles a line.

use anyhow::{Context, Result, bail};
use rusqlite::{Connection, ErrorCode, OptionalExtension, Row, ffi, params};

use super::sqlite::database::{Database, Schema, error_code, is_damage};
use crate::daemon::{self, StateDir};

const SCHEMA: Schema = Schema {
    file: "agent.db",
    migrations: &[TABLES],
    // An exclusive lock spares the shared-memory file, which a full disk could not hold.
    pragmas: "PRAGMA locking_mode = EXCLUSIVE; PRAGMA cache_size = -512;
              PRAGMA wal_autocheckpoint = 256; PRAGMA journal_size_limit = 2000000;",
    shrinks: true,
    mend,
};
const TABLES: &str = "
    CREATE TABLE identity (instance TEXT NOT NULL);
    CREATE TABLE positions (service TEXT PRIMARY KEY, position BLOB NOT NULL);
    CREATE TABLE batches (
        sequence INTEGER PRIMARY KEY AUTOINCREMENT,
        service TEXT NOT NULL,
        service_group TEXT NOT NULL,
        windows BLOB NOT NULL
    );";
/// A second copy of the instance, on another page. Sent under a new one, a batch that the
/// aggregator has already would count twice.
const SPARE_IDENTITY: &str = "CREATE INDEX IF NOT EXISTS spare_identity ON identity (instance)";

/// A service's place in its logs, with the open windows and route rules that belong to it.
pub struct Position {
    pub service: String,
    pub saved: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SealedBatch {
    pub service: String,
    pub group: String,
    pub windows: Vec<u8>,
}

/// Nothing in it expires by time: a batch goes when it is acknowledged, or to make room.
pub struct Spool {
    database: Database,
    instance: String,
    max_bytes: u64,
    /// The size of the batches on disk, acknowledged ones included.
    bytes: u64,
    /// Deleting waits for the next commit, which saves a sync. At worst a batch is sent again.
    acknowledged: u64,
    /// Whether `instance` and `bytes` are those of the file.
    is_loaded: bool,
}

impl Spool {
    /// A damaged database is salvaged. A full disk is no error until the first commit.
    pub fn open(state: &StateDir, max_bytes: u64) -> Result<Self> {
        let mut spool = Self {
            database: Database::open(state, &SCHEMA)?,
            instance: new_instance(),
            max_bytes,
            bytes: 0,
            acknowledged: 0,
            is_loaded: false,
        };
        match spool.with("open", |_| Ok(())) {
            Err(error) if error_code(&error) != Some(ErrorCode::DiskFull) => Err(error),
            _ => Ok(spool),
        }
    }

    /// If the file turns out to be damaged, it is salvaged and the work is done again.
    fn with<T>(&mut self, verb: &str, work: impl Fn(&mut Self) -> Result<T>) -> Result<T> {
        let attempt = |spool: &mut Self| spool.load().and_then(|()| work(spool));
        let mut result = attempt(self);
        if let Some(error) = result.as_ref().err().filter(|error| is_damage(error)) {
            self.is_loaded = false;
            let salvaged = self.database.salvage(&error.to_string());
            result = salvaged.and_then(|()| attempt(self));
        }
        for damage in self.database.damage.drain(..) {
            tracing::error!("{damage}");
        }
        result.with_context(|| format!("cannot {verb} {}", self.database.path().display()))
    }

    fn load(&mut self) -> Result<()> {
        if self.is_loaded {
            return Ok(());
        }
        let db = self.database.connect()?;
        let verdict: String = db.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        if verdict != "ok" {
            let fault = verdict.lines().next_back().map(str::to_owned);
            let corrupt = ffi::Error::new(ffi::SQLITE_CORRUPT);
            bail!(rusqlite::Error::SqliteFailure(corrupt, fault));
        }
        let known = db.query_row("SELECT instance FROM identity", [], |row| row.get(0));
        let instance = match known.optional()? {
            Some(instance) => instance,
            None => {
                let instance = new_instance();
                db.execute("INSERT INTO identity VALUES (?)", [&instance])?;
                instance
            }
        };
        let sql = "SELECT total(length(windows)) FROM batches";
        self.bytes = db.query_row(sql, [], |row| row.get::<_, f64>(0))? as u64;
        if instance != self.instance {
            (self.instance, self.acknowledged) = (instance, 0);
        }
        self.is_loaded = true;
        Ok(())
    }

    /// The name that this database's sequence numbers go by.
    pub fn instance(&self) -> &str {
        &self.instance
    }

    /// The size of the batches on disk.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// What was last committed for the service.
    pub fn position(&self, service: &str) -> Result<Option<Vec<u8>>> {
        let Some(db) = self.database.connection() else {
            return Ok(None);
        };
        let query = "SELECT position FROM positions WHERE service = ?";
        Ok(db
            .query_row(query, [service], |row| row.get(0))
            .optional()?)
    }

    /// Whether damage has cost positions. A log without one may then have been counted already.
    pub fn has_lost_positions(&self) -> bool {
        self.database.has_lost("positions")
    }

    /// Stores all of this or none. Returns how many old batches had to go to make room.
    pub fn commit(&mut self, positions: &[Position], batches: &[SealedBatch]) -> Result<u64> {
        self.with("write", |spool| spool.try_commit(positions, batches))
    }

    fn try_commit(&mut self, positions: &[Position], batches: &[SealedBatch]) -> Result<u64> {
        let transaction = self.database.connect()?.transaction()?;
        transaction.execute_batch(SPARE_IDENTITY)?;
        // Numbers keep up with the clock, so that a machine restored from a snapshot reuses none.
        let now = daemon::now().micros();
        transaction.execute("UPDATE sqlite_sequence SET seq = max(seq, ?)", [now])?;
        let delete = |which: &str, sequence: u64| -> Result<u64> {
            let sql = format!("DELETE FROM batches WHERE {which} RETURNING length(windows)");
            let mut statement = transaction.prepare_cached(&sql)?;
            let sizes = statement.query_map([sequence as i64], |row| row.get::<_, i64>(0))?;
            Ok(sizes.sum::<Result<i64, _>>()? as u64)
        };
        let mut bytes = self.bytes - delete("sequence <= ?", self.acknowledged)?;
        for Position { service, saved } in positions {
            transaction.execute(
                "REPLACE INTO positions VALUES (?, ?)",
                params![service, saved],
            )?;
        }
        for SealedBatch {
            service,
            group,
            windows,
        } in batches
        {
            transaction.execute(
                "INSERT INTO batches VALUES (NULL, ?, ?, ?)",
                params![service, group, windows],
            )?;
            bytes += windows.len() as u64;
        }
        let mut dropped = 0;
        while bytes > self.max_bytes {
            bytes -= delete(
                "sequence = (SELECT min(sequence) FROM batches WHERE sequence > ?)",
                0,
            )?;
            dropped += 1;
        }
        transaction.commit()?;
        self.bytes = bytes;
        Ok(dropped)
    }

    /// The oldest batches not yet acknowledged, with their sequence numbers: about `max_bytes` of them.
    pub fn unsent(&mut self, max_bytes: usize) -> Result<Vec<(u64, SealedBatch)>> {
        if self.bytes == 0 {
            return Ok(Vec::new());
        }
        self.with("read", |spool| spool.try_unsent(max_bytes))
    }

    fn try_unsent(&mut self, max_bytes: usize) -> Result<Vec<(u64, SealedBatch)>> {
        let (mut unsent, mut bytes) = (Vec::new(), 0);
        let query = "SELECT * FROM batches WHERE sequence > ? ORDER BY sequence";
        let mut statement = self.database.connect()?.prepare_cached(query)?;
        let mut rows = statement.query([self.acknowledged as i64])?;
        while bytes < max_bytes
            && let Some(row) = rows.next()?
        {
            match sealed_batch(row) {
                Ok(batch) => {
                    bytes += batch.windows.len();
                    unsent.push((row.get::<_, i64>(0)? as u64, batch));
                }
                // It is deleted once a later one has been acknowledged.
                Err(error) => tracing::error!("a batch in the spool is damaged and lost: {error}"),
            }
        }
        Ok(unsent)
    }

    /// The aggregator has every batch of that instance up to this one.
    pub fn acknowledge(&mut self, instance: &str, sequence: u64) {
        if instance == self.instance {
            self.acknowledged = sequence;
        }
    }
}

fn new_instance() -> String {
    format!("{:016x}", fastrand::u64(..))
}

fn sealed_batch(row: &Row) -> rusqlite::Result<SealedBatch> {
    Ok(SealedBatch {
        service: row.get(1)?,
        group: row.get(2)?,
        windows: row.get(3)?,
    })
}

/// The instance stays while it has batches. Without any, the last sequence may be lost too, and a
/// new instance is the safe way to count from one again.
fn mend(damaged: &Connection, sound: &Connection) -> rusqlite::Result<()> {
    let sql = "SELECT instance FROM identity INDEXED BY spare_identity ORDER BY instance";
    if let Ok(spare) = damaged.query_row(sql, [], |row| row.get::<_, String>(0)) {
        let sql = "INSERT INTO identity SELECT ? WHERE NOT EXISTS (SELECT 1 FROM identity)";
        sound.execute(sql, [spare])?;
    }
    sound.execute_batch("DELETE FROM identity WHERE NOT EXISTS (SELECT 1 FROM batches)")
}

#[cfg(test)]
mod tests;
