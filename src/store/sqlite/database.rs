//! One SQLite file that outlives a full disk and its own damage.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::salvage;
use crate::daemon::StateDir;

/// For a file that other connections read meanwhile.
pub const SHARED_WAL: &str = "PRAGMA cache_size = -16000; PRAGMA journal_size_limit = 16000000;";

/// What a file holds, and how it is opened.
pub struct Schema {
    pub file: &'static str,
    /// Each takes the format one version further, starting from an empty file.
    pub migrations: &'static [&'static str],
    /// Set on each connection.
    pub pragmas: &'static str,
    /// Whether the file gives its free pages back.
    pub shrinks: bool,
    /// Given a damaged file and the copy of its sound rows, makes the copy's tables agree again.
    pub mend: fn(&Connection, &Connection) -> rusqlite::Result<()>,
}

impl Schema {
    /// Opens the file and brings it up to `version`. One that is newer is refused, untouched.
    fn connect(&self, path: &Path, version: usize) -> Result<Connection> {
        let mut connection = Connection::open(path)?;
        connection.execute_batch(self.pragmas)?;
        let found = format_version(&connection)?;
        ensure!(
            found <= version,
            "it has format {found}, and this tailcast reads only up to {version}; upgrade it"
        );
        if found == 0 && self.shrinks {
            connection.execute_batch("PRAGMA auto_vacuum = FULL;")?;
        }
        connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;")?;
        if found < version {
            let transaction = connection.transaction()?;
            transaction.execute_batch(&self.migrations[found..version].concat())?;
            transaction.pragma_update(None, "user_version", version as u32)?;
            transaction.commit()?;
        }
        Ok(connection)
    }
}

/// A file in a state directory, with the one connection that writes to it.
pub struct Database {
    state: StateDir,
    schema: &'static Schema,
    /// `None` until the file can be opened, which a full disk may prevent.
    connection: Option<Connection>,
    /// The tables that have lost rows since it was opened; `None` stands for all.
    losses: Vec<Option<String>>,
    /// What the operator has yet to be told.
    pub damage: Vec<String>,
}

impl Database {
    /// Fails only for a file of a newer format. Other trouble is met again, and reported, at use.
    pub fn open(state: &StateDir, schema: &'static Schema) -> Result<Self> {
        let mut database = Self {
            state: state.clone(),
            schema,
            connection: None,
            losses: Vec::new(),
            damage: Vec::new(),
        };
        let (path, copy) = (database.path(), database.copy_path());
        if !path.exists() && copy.exists() {
            // A crash came between the two renames of a salvage.
            fs::rename(copy, &path)?;
        }
        if is_empty(&path) {
            database.salvage("the file is empty")?;
        }
        match database.connect() {
            Err(error) if !error.is::<rusqlite::Error>() => {
                Err(error.context(format!("cannot use {}", path.display())))
            }
            _ => Ok(database),
        }
    }

    pub fn path(&self) -> PathBuf {
        self.state.path().join(self.schema.file)
    }

    fn copy_path(&self) -> PathBuf {
        suffixed(&self.path(), ".salvaged")
    }

    /// If the file turns out to be damaged, it is salvaged and the work is done again.
    pub fn with<T>(&mut self, work: impl Fn(&mut Connection) -> rusqlite::Result<T>) -> Result<T> {
        let attempt = |database: &mut Self| anyhow::Ok(work(database.connect()?)?);
        let mut result = attempt(self);
        if let Some(error) = result.as_ref().err().filter(|error| is_damage(error)) {
            self.salvage(&error.to_string())?;
            result = attempt(self);
        }
        result.with_context(|| format!("cannot use {}", self.path().display()))
    }

    /// The connection, for a caller that deals with damage itself.
    pub fn connect(&mut self) -> Result<&mut Connection> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => {
                let path = self.path();
                let connected = self.schema.connect(&path, self.schema.migrations.len());
                if connected.is_err() && is_empty(&path) {
                    // At the next start it would pass for a file that has been emptied.
                    fs::remove_file(path).ok();
                }
                connected?
            }
        };
        Ok(self.connection.insert(connection))
    }

    /// The connection, if the file could be opened.
    pub fn connection(&self) -> Option<&Connection> {
        self.connection.as_ref()
    }

    /// Whether damage has cost this table rows since the file was opened.
    pub fn has_lost(&self, table: &str) -> bool {
        let mut losses = self.losses.iter();
        losses.any(|lost| lost.as_deref().is_none_or(|lost| lost == table))
    }

    /// Replaces the file by a copy of its sound rows, and keeps it under another name.
    pub fn salvage(&mut self, reason: &str) -> Result<()> {
        self.connection = None;
        let (path, copy) = (self.path(), self.copy_path());
        let damaged = format!("{} is damaged ({reason})", path.display());
        let replace = || {
            let lost = self.copy_sound_rows(&path, &copy).inspect_err(|_| {
                fs::remove_file(&copy).ok();
            })?;
            let kept = self.state.set_aside(self.schema.file)?;
            // SQLite would take them for the new file's.
            for suffix in ["-wal", "-shm"] {
                if suffixed(&path, suffix).exists() {
                    fs::rename(suffixed(&path, suffix), suffixed(&kept, suffix))?;
                }
            }
            if lost.is_some() {
                fs::rename(&copy, &path)?;
            }
            fs::File::open(self.state.path())?.sync_all()?;
            anyhow::Ok((kept, lost))
        };
        let (kept, lost) =
            replace().with_context(|| format!("{damaged} and cannot be salvaged"))?;
        let outcome = match &lost {
            None => "a new one was started".to_owned(),
            Some(tables) if tables.is_empty() => "all its rows were copied to a new one".to_owned(),
            Some(tables) => format!(
                "its sound rows were copied to a new one. Rows are lost from: {}",
                tables.join(", ")
            ),
        };
        let kept = kept.display();
        self.damage
            .push(format!("{damaged}. It is kept as {kept}, and {outcome}"));
        match lost {
            Some(tables) => self.losses.extend(tables.into_iter().map(Some)),
            None => self.losses.push(None),
        }
        Ok(())
    }

    /// Returns the tables that have lost rows, or `None` if not even their names can be read.
    fn copy_sound_rows(&self, path: &Path, copy: &Path) -> Result<Option<Vec<String>>> {
        for suffix in ["", "-wal", "-shm"] {
            fs::remove_file(suffixed(copy, suffix)).ok();
        }
        let opened = (!is_empty(path)).then(|| open_damaged(path));
        let versions = 1..=self.schema.migrations.len();
        let (damaged, version) = match opened {
            Some(Ok((damaged, version))) if versions.contains(&version) => (damaged, version),
            Some(Err(error)) if !is_damage(&error) => return Err(error),
            _ => return Ok(None),
        };
        let disk = rustix::fs::statvfs(self.state.path())?;
        let size = path.metadata()?.len();
        ensure!(
            disk.f_bavail.saturating_mul(disk.f_frsize) > size,
            "a copy needs {} MB of free disk; make room, or move the file away and restart",
            size.div_ceil(1_000_000)
        );
        let mut sound = self.schema.connect(copy, version)?;
        // A journal would double the room that this takes, and an unfinished copy is never used.
        sound.execute_batch("PRAGMA journal_mode = OFF;")?;
        let transaction = sound.transaction()?;
        let lost = salvage::copy_tables(&damaged, &transaction)?;
        (self.schema.mend)(&damaged, &transaction)?;
        transaction.commit()?;
        drop(sound);
        fs::File::open(copy)?.sync_all()?;
        Ok(Some(lost))
    }
}

/// With its format version.
fn open_damaged(path: &Path) -> Result<(Connection, usize)> {
    let connection = Connection::open(path)?;
    // Without this, SQLite reads nothing of a file that is shorter than its header says.
    connection.execute_batch("PRAGMA writable_schema = ON; PRAGMA cell_size_check = ON;")?;
    connection.query_one("SELECT count(sql) FROM sqlite_schema", [], |_| Ok(()))?;
    let version = format_version(&connection)?;
    Ok((connection, version))
}

fn format_version(connection: &Connection) -> rusqlite::Result<usize> {
    let version: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    Ok(version as usize)
}

fn is_empty(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.len() == 0)
}

fn suffixed(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

pub fn lock(database: &Mutex<Database>) -> MutexGuard<'_, Database> {
    database.lock().expect("no database work panics")
}

/// Reads on a connection of its own, so that a long read holds up no write.
pub fn read<T>(path: &Path, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
    Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)
        .and_then(|connection| work(&connection))
        .with_context(|| format!("cannot read {}", path.display()))
}

/// SQLite's own reason for an error, if it gave one.
pub fn error_code(error: &anyhow::Error) -> Option<ErrorCode> {
    error
        .downcast_ref()
        .and_then(rusqlite::Error::sqlite_error_code)
}

pub fn is_damage(error: &anyhow::Error) -> bool {
    matches!(
        error_code(error),
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)
    )
}
