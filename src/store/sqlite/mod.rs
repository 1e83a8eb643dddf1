//! The embedded store: three SQLite files in the state directory.
//!
//! Models and totals have files of their own, so that they survive damage to the much larger history.

pub(super) mod database;
mod erase;
mod history;
mod salvage;
mod scrub;
mod shelf;
#[cfg(test)]
mod tests;
mod upkeep;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use rusqlite::{Connection, OptionalExtension, params};
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_blocking;

use super::block::Block;
use super::totals::Shelf;
use super::{Resolution, Retention, Series, SeriesName, Store, StoredRecord, Upload, Usage};
use crate::daemon::StateDir;
use crate::types::Timestamp;
use database::{Database, SHARED_WAL, Schema, is_damage, lock};
use shelf::SqliteShelf;
use upkeep::Upkeep;

const MODELS: Schema = Schema {
    file: "models.db",
    migrations: &[MODELS_TABLES],
    pragmas: SHARED_WAL,
    shrinks: false,
    mend: |_, _| Ok(()),
};
const MODELS_TABLES: &str = r#"
    CREATE TABLE models ("group" TEXT, version TEXT, file BLOB NOT NULL, PRIMARY KEY ("group", version));
    CREATE TABLE records ("group" TEXT PRIMARY KEY, revision INTEGER NOT NULL, value BLOB NOT NULL);"#;

/// The pause after a commit, in which shipments gather to share the next one's sync.
const COMMIT_PAUSE: Duration = Duration::from_millis(25);
const MAX_COMMIT_SHIPMENTS: usize = 1024;
const MAINTENANCE_NICE: i32 = 10;

type Append = (Upload, oneshot::Sender<Result<usize>>);

pub struct Sqlite {
    appends: mpsc::Sender<Append>,
    history: Arc<Mutex<Database>>,
    history_path: PathBuf,
    models: Arc<Mutex<Database>>,
    shelf: Arc<SqliteShelf>,
    upkeep: Arc<Mutex<Upkeep>>,
}

impl Sqlite {
    /// Starts a task, which ends with the store.
    pub fn open(state: &StateDir, retention: Retention) -> Result<Self> {
        let history = Database::open(state, &history::SCHEMA)?;
        let (appends, queue) = mpsc::channel(MAX_COMMIT_SHIPMENTS);
        let store = Self {
            appends,
            history_path: history.path(),
            history: Arc::new(Mutex::new(history)),
            models: Arc::new(Mutex::new(Database::open(state, &MODELS)?)),
            shelf: Arc::new(SqliteShelf::open(state)?),
            upkeep: Arc::new(Mutex::new(Upkeep::new(retention))),
        };
        tokio::spawn(commit_in_groups(queue, Arc::downgrade(&store.history)));
        Ok(store)
    }

    async fn with_models<T: Send + 'static>(
        &self,
        work: impl Fn(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let models = self.models.clone();
        spawn_blocking(move || lock(&models).with(work)).await?
    }

    async fn read_history<T: Send + 'static>(
        &self,
        work: impl Fn(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (path, history) = (self.history_path.clone(), self.history.clone());
        let read = move || match database::read(&path, &work) {
            // Only the writer can salvage the file.
            Err(error) if is_damage(&error) => lock(&history).with(|connection| work(connection)),
            read => read,
        };
        spawn_blocking(read).await?
    }
}

async fn commit_in_groups(mut queue: mpsc::Receiver<Append>, database: Weak<Mutex<Database>>) {
    let mut waiting = Vec::new();
    while queue.recv_many(&mut waiting, MAX_COMMIT_SHIPMENTS).await > 0
        && let Some(database) = database.upgrade()
    {
        let (shipments, replies): (Vec<_>, Vec<_>) = waiting.drain(..).unzip();

        let commit = move || lock(&database).with(|c| history::append(c, &shipments));
        let counts = async { spawn_blocking(commit).await? }.await;
        for (index, reply) in replies.into_iter().enumerate() {
            let count = counts.as_ref().map(|counts| counts[index]);
            // An agent that has stopped waiting will send its batches again.
            let _ = reply.send(count.map_err(|error| anyhow!("{error:#}")));
        }
        tokio::time::sleep(COMMIT_PAUSE).await;
    }
}

#[tonic::async_trait]
impl Store for Sqlite {
    async fn append(&self, shipment: Upload) -> Result<usize> {
        let (reply, count) = oneshot::channel();
        let queued = self.appends.send((shipment, reply)).await;
        queued.ok().context("the store is closing")?;
        count.await?
    }

    async fn series(&self, group: Option<&str>) -> Result<Vec<Series>> {
        let group = group.map(str::to_owned);
        self.read_history(move |c| history::series(c, group.as_deref()))
            .await
    }

    async fn read(
        &self,
        series: &SeriesName,
        resolution: Resolution,
        range: Range<Timestamp>,
    ) -> Result<Vec<Block>> {
        let series = series.clone();
        self.read_history(move |c| history::blocks(c, &series, resolution, &range))
            .await
    }

    async fn maintain(&self, now: Timestamp) -> Result<Usage> {
        let (history, models) = (self.history.clone(), self.models.clone());
        let (upkeep, totals) = (self.upkeep.clone(), self.shelf.database.clone());
        let maintain = move || {
            // A fleet that started together falls due together, and predictions must not wait for
            // that. On Linux this lowers only the calling thread, and for good.
            rustix::process::nice(MAINTENANCE_NICE).ok();
            let mut upkeep = upkeep.lock().expect("maintenance does not panic");
            let mut usage = upkeep.maintain(&history, now)?;
            usage.damage.append(&mut lock(&models).damage);
            usage.damage.append(&mut lock(&totals).damage);
            Ok(usage)
        };
        let (reply, usage) = oneshot::channel();
        std::thread::Builder::new()
            .name("maintenance".into())
            .spawn(move || {
                let usage = maintain();
                // It holds the state directory, which the caller may want to open again.
                drop(maintain);
                reply.send(usage).ok()
            })?;
        usage.await?
    }

    async fn put_model(&self, group: &str, version: &str, file: Bytes) -> Result<()> {
        let (group, version) = (group.to_owned(), version.to_owned());
        let sql = "REPLACE INTO models VALUES (?, ?, ?)";
        self.with_models(move |c| c.execute(sql, params![group, version, &file[..]]).map(drop))
            .await
    }

    async fn model(&self, group: &str, version: &str) -> Result<Option<Bytes>> {
        let key = [group.to_owned(), version.to_owned()];
        let sql = r#"SELECT file FROM models WHERE "group" = ? AND version = ?"#;
        let file = |row: &rusqlite::Row| row.get::<_, Vec<u8>>(0).map(Bytes::from);
        self.with_models(move |c| c.query_one(sql, key.clone(), file).optional())
            .await
    }

    async fn remove_model(&self, group: &str, version: &str) -> Result<()> {
        let key = [group.to_owned(), version.to_owned()];
        let sql = r#"DELETE FROM models WHERE "group" = ? AND version = ?"#;
        self.with_models(move |c| c.execute(sql, key.clone()).map(drop))
            .await
    }

    fn shelf(&self) -> Arc<dyn Shelf> {
        self.shelf.clone()
    }

    async fn records(&self) -> Result<Vec<StoredRecord>> {
        let select = |connection: &mut Connection| {
            let mut select = connection.prepare_cached("SELECT * FROM records")?;
            let rows = select.query_map([], |row| {
                Ok(StoredRecord {
                    group: row.get(0)?,
                    revision: row.get(1).map(i64::cast_unsigned)?,
                    value: row.get::<_, Vec<u8>>(2)?.into(),
                })
            })?;
            rows.collect()
        };
        self.with_models(select).await
    }

    async fn swap_record(&self, record: StoredRecord) -> Result<bool> {
        let StoredRecord {
            group,
            revision,
            value,
        } = record;
        let sql = match revision {
            0 => "INSERT OR IGNORE INTO records VALUES (?1, ?2 + 1, ?3)",
            _ => {
                r#"UPDATE records SET revision = ?2 + 1, value = ?3 WHERE "group" = ?1 AND revision = ?2"#
            }
        };
        let swap = move |connection: &mut Connection| {
            connection.execute(sql, params![group, revision.cast_signed(), &value[..]])
        };
        Ok(self.with_models(swap).await? == 1)
    }
}
