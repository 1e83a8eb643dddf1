//! The agent's database: how far each log has been read, and the batches not yet acknowledged.
//!
//! One transaction commits both, so a crash neither loses nor doubles a line.

use anyhow::{Context, Result, bail};
use rusqlite::{Connection, OptionalExtension, ffi, params};

use super::sqlite::is_damage;
use crate::daemon::{self, StateDir};

const FILE: &str = "agent.db";
const VERSION: u32 = 1;
const SCHEMA: &str = "
    CREATE TABLE identity (instance TEXT NOT NULL);
    CREATE TABLE positions (service TEXT PRIMARY KEY, position BLOB NOT NULL);
    CREATE TABLE batches (
        sequence INTEGER PRIMARY KEY AUTOINCREMENT,
        service TEXT NOT NULL,
        service_group TEXT NOT NULL,
        windows BLOB NOT NULL
    );";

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

pub struct Spool {
    state: StateDir,
    db: Connection,
    instance: String,
    max_bytes: u64,
    /// The size of the batches on disk, acknowledged ones included.
    bytes: u64,
    /// Deleting waits for the next commit, which saves a sync. At worst a batch is sent again.
    acknowledged: u64,
    is_closed: bool,
}

impl Spool {
    /// A damaged database is set aside. A full disk is no error until the first commit.
    pub fn open(state: &StateDir, max_bytes: u64) -> Result<Self> {
        let opened = match Self::open_file(state, max_bytes) {
            Err(error) if is_damage(&error) => Self::start_afresh(state, max_bytes, &error),
            opened => opened,
        };
        opened.with_context(|| format!("cannot open {}", state.path().join(FILE).display()))
    }

    fn start_afresh(state: &StateDir, max_bytes: u64, error: &anyhow::Error) -> Result<Self> {
        let kept = state.set_aside(FILE)?;
        tracing::error!(
            "{FILE} is damaged ({error}), and is kept as {}. History that was not yet sent is missing",
            kept.display()
        );
        // SQLite would otherwise discard the journal that belongs to the damaged file.
        let journal = format!("{FILE}-wal");
        if state.path().join(&journal).exists() {
            state.set_aside(&journal)?;
        }
        Self::open_file(state, max_bytes)
    }

    fn open_file(state: &StateDir, max_bytes: u64) -> Result<Self> {
        let db = Connection::open(state.path().join(FILE))?;
        // An exclusive lock spares the shared-memory file, which a full disk could not hold.
        db.execute_batch(
            "PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = FULL; PRAGMA cache_size = -512;
             PRAGMA wal_autocheckpoint = 256; PRAGMA journal_size_limit = 2000000;",
        )?;
        let verdict: String = db.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        if verdict != "ok" {
            bail!(rusqlite::Error::SqliteFailure(
                ffi::Error::new(ffi::SQLITE_CORRUPT),
                Some(verdict)
            ));
        }
        let (instance, bytes) = match version(&db)? {
            0 => (format!("{:016x}", fastrand::u64(..)), 0),
            VERSION => db.query_row(
                "SELECT instance, (SELECT total(length(windows)) FROM batches) FROM identity",
                [],
                |row| Ok((row.get(0)?, row.get::<_, f64>(1)? as u64)),
            )?,
            newer => bail!(
                "it has format version {newer}, and this tailcast reads only {VERSION}; upgrade it"
            ),
        };
        Ok(Self {
            state: state.clone(),
            db,
            instance,
            max_bytes,
            bytes,
            acknowledged: 0,
            is_closed: false,
        })
    }

    /// The name that this database's sequence numbers go by.
    pub fn instance(&self) -> &str {
        &self.instance
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn position(&self, service: &str) -> Result<Option<Vec<u8>>> {
        if version(&self.db)? == 0 {
            return Ok(None);
        }
        let query = "SELECT position FROM positions WHERE service = ?";
        Ok(self
            .db
            .query_row(query, [service], |row| row.get(0))
            .optional()?)
    }

    /// Stores all of this or none. Returns how many old batches had to go to make room.
    pub fn commit(&mut self, positions: &[Position], batches: &[SealedBatch]) -> Result<u64> {
        if self.is_closed {
            *self = Self::open(&self.state, self.max_bytes)?;
        }
        let committed = match self.try_commit(positions, batches) {
            Err(error) if is_damage(&error) => {
                self.close()?;
                *self = Self::start_afresh(&self.state, self.max_bytes, &error)?;
                self.try_commit(positions, batches)
            }
            committed => committed,
        };
        committed
            .with_context(|| format!("cannot write {}", self.state.path().join(FILE).display()))
    }

    /// Lets go of the file, until the next commit opens it again.
    fn close(&mut self) -> Result<()> {
        (self.db, self.bytes, self.is_closed) = (Connection::open_in_memory()?, 0, true);
        Ok(())
    }

    fn try_commit(&mut self, positions: &[Position], batches: &[SealedBatch]) -> Result<u64> {
        let is_new = version(&self.db)? == 0;
        if is_new {
            self.db
                .execute_batch("PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL;")?;
        }
        let transaction = self.db.transaction()?;
        if is_new {
            transaction.execute_batch(SCHEMA)?;
            transaction.execute("INSERT INTO identity VALUES (?)", [&self.instance])?;
            transaction.pragma_update(None, "user_version", VERSION)?;
        }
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
    pub fn unsent(&self, max_bytes: usize) -> Result<Vec<(u64, SealedBatch)>> {
        let (mut unsent, mut bytes) = (Vec::new(), 0);
        if self.bytes == 0 {
            return Ok(unsent);
        }
        let query = "SELECT * FROM batches WHERE sequence > ? ORDER BY sequence";
        let mut statement = self.db.prepare_cached(query)?;
        let mut rows = statement.query([self.acknowledged as i64])?;
        while bytes < max_bytes
            && let Some(row) = rows.next()?
        {
            let batch = SealedBatch {
                service: row.get(1)?,
                group: row.get(2)?,
                windows: row.get(3)?,
            };
            bytes += batch.windows.len();
            unsent.push((row.get::<_, i64>(0)? as u64, batch));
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

fn version(db: &Connection) -> rusqlite::Result<u32> {
    db.pragma_query_value(None, "user_version", |row| row.get(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn batch(filler: u8) -> SealedBatch {
        SealedBatch {
            service: "web".into(),
            group: "shop".into(),
            windows: vec![filler; 1000],
        }
    }

    fn position(saved: &[u8]) -> [Position; 1] {
        [Position {
            service: "web".into(),
            saved: saved.into(),
        }]
    }

    fn fillers(spool: &Spool) -> Vec<u8> {
        spool
            .unsent(usize::MAX)
            .unwrap()
            .into_iter()
            .map(|(_, batch)| batch.windows[0])
            .collect()
    }

    fn state() -> (tempfile::TempDir, StateDir) {
        let directory = tempfile::tempdir().unwrap();
        let state = StateDir::open(directory.path()).unwrap();
        (directory, state)
    }

    #[test]
    fn batches_stay_until_acknowledged_and_no_sequence_is_used_twice() {
        let (_directory, state) = state();
        let mut spool = Spool::open(&state, 1 << 20).unwrap();
        let instance = spool.instance().to_owned();
        spool
            .commit(&position(b"first"), &[batch(1), batch(2)])
            .unwrap();
        drop(spool);

        let mut spool = Spool::open(&state, 1 << 20).unwrap();
        assert_eq!(spool.instance(), instance);
        assert_eq!(spool.position("web").unwrap().unwrap(), b"first");
        assert_eq!(spool.unsent(1).unwrap(), [(1, batch(1))]);
        spool.acknowledge(&instance, 2);
        spool.commit(&position(b"second"), &[]).unwrap();
        assert_eq!(spool.bytes(), 0);
        spool.commit(&position(b"third"), &[batch(3)]).unwrap();
        assert_eq!(fillers(&spool), [3]);
    }

    #[test]
    fn a_restored_copy_reuses_no_sequence() {
        let (_directory, state) = state();
        let next_sequence = || {
            let mut spool = Spool::open(&state, 1 << 20).unwrap();
            spool.commit(&[], &[batch(1)]).unwrap();
            spool.unsent(usize::MAX).unwrap().pop().unwrap().0
        };
        next_sequence();
        let path = state.path().join(FILE);
        let snapshot = std::fs::read(&path).unwrap();
        let used = next_sequence();
        std::fs::write(&path, snapshot).unwrap();
        assert!(next_sequence() > used);
    }

    #[test]
    fn a_full_spool_drops_its_oldest_batches_and_says_how_many() {
        let (_directory, state) = state();
        let mut spool = Spool::open(&state, 2500).unwrap();
        assert_eq!(spool.commit(&[], &[batch(1), batch(2)]).unwrap(), 0);
        assert_eq!(
            spool.commit(&[], &[batch(3), batch(4), batch(5)]).unwrap(),
            3
        );
        assert_eq!(fillers(&spool), [4, 5]);
    }

    #[test]
    fn a_commit_that_does_not_fit_the_disk_changes_nothing() {
        let (_directory, state) = state();
        let mut spool = Spool::open(&state, 1 << 20).unwrap();
        spool.commit(&position(b"first"), &[batch(1)]).unwrap();
        spool.db.pragma_update(None, "max_page_count", 1).unwrap();

        let error = spool
            .commit(&position(b"second"), &vec![batch(2); 50])
            .unwrap_err();

        assert!(format!("{error:#}").contains("disk is full"), "{error:#}");
        assert_eq!(spool.position("web").unwrap().unwrap(), b"first");
        assert_eq!((fillers(&spool), spool.bytes()), (vec![1], 1000));
    }

    #[test]
    fn a_commit_after_a_failed_fresh_start_reaches_the_disk() {
        let (_directory, state) = state();
        let mut spool = Spool::open(&state, 1 << 20).unwrap();
        spool.close().unwrap();
        spool.commit(&position(b"kept"), &[]).unwrap();
        drop(spool);

        let spool = Spool::open(&state, 1 << 20).unwrap();
        assert_eq!(spool.position("web").unwrap().unwrap(), b"kept");
    }

    #[test]
    fn a_cut_database_is_kept_and_its_sequence_numbers_are_not_reused() {
        let (directory, state) = state();
        let mut spool = Spool::open(&state, 1 << 20).unwrap();
        let instance = spool.instance().to_owned();
        spool
            .commit(&position(b"first"), &vec![batch(1); 50])
            .unwrap();
        drop(spool);
        let file = std::fs::File::options()
            .write(true)
            .open(state.path().join(FILE));
        file.unwrap().set_len(10_000).unwrap();

        let spool = Spool::open(&state, 1 << 20).unwrap();

        assert_ne!(spool.instance(), instance);
        let mut names = directory
            .path()
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().file_name());
        assert!(names.any(|name| name.to_string_lossy().starts_with("agent.db.damaged-")));
    }
}
