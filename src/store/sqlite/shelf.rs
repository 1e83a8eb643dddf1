//! `totals.db`: groups' totals and documents. They outlast history, so they have a file of their own.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use bytes::Bytes;
use rusqlite::{Connection, OptionalExtension, params};
use tokio::sync::Semaphore;

use super::database::{Database, SHARED_WAL, Schema, lock};
use crate::daemon::StateDir;
use crate::store::totals::Shelf;

const TOTALS: Schema = Schema {
    file: "totals.db",
    migrations: &[r#"CREATE TABLE documents (
        "group" TEXT, name TEXT, revision INTEGER NOT NULL, value BLOB NOT NULL, PRIMARY KEY ("group", name));"#],
    pragmas: SHARED_WAL,
    shrinks: false,
    mend: |_, _| Ok(()),
};

pub struct SqliteShelf {
    pub database: Arc<Mutex<Database>>,
    /// Hundreds of groups may ask at once, and each would hold a thread while it waits.
    turn: Semaphore,
}

impl SqliteShelf {
    pub fn open(state: &StateDir) -> Result<Self> {
        Ok(Self {
            database: Arc::new(Mutex::new(Database::open(state, &TOTALS)?)),
            turn: Semaphore::new(1),
        })
    }

    async fn with<T: Send + 'static>(
        &self,
        work: impl Fn(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (database, _turn) = (self.database.clone(), self.turn.acquire().await?);
        tokio::task::spawn_blocking(move || lock(&database).with(work)).await?
    }

    async fn list(&self, sql: &'static str, parameter: &str) -> Result<Vec<String>> {
        let parameter = parameter.to_owned();
        let select = move |connection: &mut Connection| {
            let mut select = connection.prepare_cached(sql)?;
            select.query_map([&parameter], |row| row.get(0))?.collect()
        };
        self.with(select).await
    }
}

#[tonic::async_trait]
impl Shelf for SqliteShelf {
    async fn groups(&self, name: &str) -> Result<Vec<String>> {
        let sql = r#"SELECT "group" FROM documents WHERE name = ?"#;
        self.list(sql, name).await
    }

    async fn names(&self, group: &str) -> Result<Vec<String>> {
        let sql = r#"SELECT name FROM documents WHERE "group" = ?"#;
        self.list(sql, group).await
    }

    async fn get(&self, group: &str, name: &str) -> Result<Option<(u64, Bytes)>> {
        let key = [group.to_owned(), name.to_owned()];
        let sql = r#"SELECT revision, value FROM documents WHERE "group" = ? AND name = ?"#;
        let stored = |row: &rusqlite::Row| {
            let (revision, value): (i64, Vec<u8>) = row.try_into()?;
            Ok((revision.cast_unsigned(), Bytes::from(value)))
        };
        let select = move |connection: &mut Connection| {
            let mut select = connection.prepare_cached(sql)?;
            select.query_one(key.clone(), stored).optional()
        };
        self.with(select).await
    }

    async fn swap(&self, group: &str, name: &str, revision: u64, value: Bytes) -> Result<bool> {
        let (group, name) = (group.to_owned(), name.to_owned());
        let sql = match revision {
            0 => "INSERT OR IGNORE INTO documents VALUES (?1, ?2, ?3 + 1, ?4)",
            _ => {
                r#"UPDATE documents SET revision = ?3 + 1, value = ?4
                   WHERE "group" = ?1 AND name = ?2 AND revision = ?3"#
            }
        };
        let swap = move |connection: &mut Connection| {
            let values = params![group, name, revision.cast_signed(), &value[..]];
            connection.prepare_cached(sql)?.execute(values)
        };
        Ok(self.with(swap).await? == 1)
    }

    async fn remove(&self, group: &str, name: &str) -> Result<()> {
        let key = [group.to_owned(), name.to_owned()];
        let sql = r#"DELETE FROM documents WHERE "group" = ? AND name = ?"#;
        self.with(move |connection| connection.execute(sql, key.clone()).map(drop))
            .await
    }
}
