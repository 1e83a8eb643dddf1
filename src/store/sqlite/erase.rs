//! Rewriting and deleting history in place, and then ridding the files of what was there.

use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, OptionalExtension, params};
use tokio::task::spawn_blocking;

use super::Sqlite;
use super::database::{Database, lock};
use super::history::BLOCK_TABLES;
use crate::store::SeriesName;
use crate::store::erase::{BatchEdit, Erase};

#[tonic::async_trait]
impl Erase for Sqlite {
    async fn rewrite(&self, series: &[SeriesName], edit: BatchEdit) -> Result<()> {
        for name in series {
            let edit = edit.clone();
            self.with_series(name, move |history, id| rewrite(history, id, &edit))
                .await?;
        }
        Ok(())
    }

    async fn remove_series(&self, series: &[SeriesName]) -> Result<()> {
        for name in series {
            self.with_series(name, |history, id| lock(history).with(|c| remove(c, id)))
                .await?;
        }
        Ok(())
    }

    async fn purge(&self) -> Result<()> {
        let files = [self.models.clone(), self.history.clone()];
        spawn_blocking(move || files.iter().try_for_each(|file| vacuum(&mut lock(file)))).await?
    }
}

impl Sqlite {
    /// Works on a series by its id, if it has one. Maintenance waits meanwhile, since it would write
    /// back what it had read before.
    async fn with_series(
        &self,
        name: &SeriesName,
        work: impl FnOnce(&Mutex<Database>, i64) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let (history, upkeep, name) = (self.history.clone(), self.upkeep.clone(), name.clone());
        let locked = move || {
            let _upkeep = upkeep.lock().expect("maintenance does not panic");
            let sql = r#"SELECT id FROM series WHERE "group" = ? AND node = ? AND service = ?"#;
            let key = [&name.group, &name.node, &name.service];
            let id = lock(&history).with(|c| c.query_one(sql, key, |row| row.get(0)).optional())?;
            id.map_or(Ok(()), |id| work(&history, id))
        };
        spawn_blocking(locked).await?
    }
}

/// The lock is not held during an edit, so appends go on.
fn rewrite(history: &Mutex<Database>, series: i64, edit: &BatchEdit) -> Result<()> {
    /// So many blocks share a transaction, and its sync.
    const STEP_BLOCKS: usize = 32;
    for table in BLOCK_TABLES {
        let ids: Vec<i64> = lock(history).with(|connection| {
            let mut select =
                connection.prepare(&format!("SELECT id FROM {table} WHERE series = ?"))?;
            select.query_map([series], |row| row.get(0))?.collect()
        })?;
        let select = format!("SELECT sealed FROM {table} WHERE id = ?");
        let update = format!("UPDATE {table} SET sealed = ? WHERE id = ?");
        for ids in ids.chunks(STEP_BLOCKS) {
            let mut edited = Vec::new();
            for &id in ids {
                let sealed: Vec<u8> =
                    lock(history).with(|c| c.query_one(&select, [id], |row| row.get(0)))?;
                edited.extend(edit(&sealed).map(|sealed| (id, sealed)));
            }
            lock(history).with(|connection| {
                let transaction = connection.transaction()?;
                for (id, sealed) in &edited {
                    transaction.execute(&update, params![sealed, id])?;
                }
                transaction.commit()
            })?;
        }
    }
    Ok(())
}

fn remove(connection: &mut Connection, series: i64) -> rusqlite::Result<()> {
    let transaction = connection.transaction()?;
    for table in BLOCK_TABLES {
        transaction.execute(&format!("DELETE FROM {table} WHERE series = ?"), [series])?;
    }
    transaction.execute("DELETE FROM series WHERE id = ?", [series])?;
    let sql = "DELETE FROM watermarks WHERE node NOT IN (SELECT node FROM series)";
    transaction.execute(sql, [])?;
    transaction.commit()
}

/// Free pages, the gaps in used ones and the journal all keep old bytes, until the file is built anew.
fn vacuum(database: &mut Database) -> Result<()> {
    let path = database.path();
    let mut rebuild = || {
        let (disk, needed) = (rustix::fs::statvfs(&path)?, 2 * path.metadata()?.len());
        ensure!(
            disk.f_bavail.saturating_mul(disk.f_frsize) > needed,
            "that needs {} MB of free disk",
            needed.div_ceil(1_000_000)
        );
        database.with(|connection| connection.execute_batch("VACUUM"))?;
        let checkpoint = "PRAGMA wal_checkpoint(TRUNCATE)";
        let is_busy: bool = database.with(|c| c.query_one(checkpoint, [], |row| row.get(0)))?;
        ensure!(!is_busy, "a reader holds its journal");
        Ok(())
    };
    rebuild().with_context(|| {
        format!(
            "nothing erased can be read any more, but {} keeps its bytes until this is repeated and can rebuild it",
            path.display()
        )
    })
}
