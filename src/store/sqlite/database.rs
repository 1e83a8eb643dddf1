//! One SQLite file that outlives a full disk and its own damage.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use rusqlite::{Connection, ErrorCode, OpenFlags};

use crate::daemon::StateDir;

const FORMAT: u32 = 1;

pub struct Database {
    state: StateDir,
    name: &'static str,
    schema: &'static str,
    /// `None` until the file can be opened, which a full disk may prevent.
    connection: Option<Connection>,
    /// What the operator has yet to be told.
    pub damage: Vec<String>,
}

impl Database {
    /// Fails only for a file of another format. Other trouble is met again, and reported, at use.
    pub fn open(state: &StateDir, name: &'static str, schema: &'static str) -> Result<Self> {
        let mut database = Self {
            state: state.clone(),
            name,
            schema,
            connection: None,
            damage: Vec::new(),
        };
        if database.path().metadata().is_ok_and(|file| file.len() == 0) {
            database.set_aside("the file is empty")?;
        }
        match database.with(|_| Ok(())) {
            Err(error) if !error.is::<rusqlite::Error>() => Err(error),
            _ => Ok(database),
        }
    }

    pub fn path(&self) -> PathBuf {
        self.state.path().join(self.name)
    }

    /// If the file turns out to be damaged, it is set aside and the work is done on a new one.
    pub fn with<T>(&mut self, work: impl Fn(&mut Connection) -> rusqlite::Result<T>) -> Result<T> {
        let mut result = self.attempt(&work);
        if let Some(error) = result.as_ref().err().filter(|error| is_damage(error)) {
            self.set_aside(&error.to_string())?;
            result = self.attempt(&work);
        }
        result.with_context(|| format!("cannot use {}", self.path().display()))
    }

    fn attempt<T>(&mut self, work: impl Fn(&mut Connection) -> rusqlite::Result<T>) -> Result<T> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.connect()?,
        };
        Ok(work(self.connection.insert(connection))?)
    }

    fn connect(&self) -> Result<Connection> {
        let connection = Connection::open(self.path())?;
        let format: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        if format != 0 && format != FORMAT {
            bail!("it has format {format}, and this tailcast reads only {FORMAT}; upgrade it");
        }
        connection.execute_batch(
            "PRAGMA journal_mode = WAL;
             PRAGMA synchronous = FULL;
             PRAGMA cache_size = -16000;
             PRAGMA journal_size_limit = 16000000;",
        )?;
        if format == 0 {
            let schema = self.schema;
            connection.execute_batch(&format!(
                "BEGIN; {schema} PRAGMA user_version = {FORMAT}; COMMIT;"
            ))?;
        }
        Ok(connection)
    }

    fn set_aside(&mut self, reason: &str) -> Result<()> {
        self.connection = None;
        let path = self.path();
        let context = || {
            format!(
                "{} is damaged ({reason}) and cannot be moved",
                path.display()
            )
        };
        let kept = self.state.set_aside(self.name).with_context(context)?;
        for suffix in ["-wal", "-shm"] {
            let companion = self.state.path().join(format!("{}{suffix}", self.name));
            if companion.exists() {
                let mut name = kept.clone().into_os_string();
                name.push(suffix);
                std::fs::rename(companion, name).with_context(context)?;
            }
        }
        self.damage.push(format!(
            "{} is damaged ({reason}). It is kept as {}, and a new one was started",
            path.display(),
            kept.display()
        ));
        Ok(())
    }
}

/// Reads on a connection of its own, so that a long read holds up no write.
pub fn read<T>(
    path: &std::path::Path,
    work: impl FnOnce(&Connection) -> rusqlite::Result<T>,
) -> Result<T> {
    Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)
        .and_then(|connection| work(&connection))
        .with_context(|| format!("cannot read {}", path.display()))
}

pub fn is_damage(error: &anyhow::Error) -> bool {
    let code = error
        .downcast_ref()
        .and_then(rusqlite::Error::sqlite_error_code);
    matches!(
        code,
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)
    )
}
