use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};

/// A daemon's own directory, locked against a second daemon while any clone lives.
#[derive(Clone)]
pub struct StateDir {
    path: PathBuf,
    directory: Arc<File>,
}

impl StateDir {
    /// Where a daemon keeps its state unless told: what systemd gives it, or `~/.local/state`.
    pub fn default_path(daemon: &str) -> PathBuf {
        let variable = |name| std::env::var_os(name).map(PathBuf::from);
        variable("STATE_DIRECTORY").unwrap_or_else(|| {
            let home = || Some(std::env::home_dir()?.join(".local/state"));
            let base = variable("XDG_STATE_HOME").or_else(home);
            base.unwrap_or_else(|| "/var/lib".into())
                .join("tailcast")
                .join(daemon)
        })
    }

    /// Creates the directory if need be. From here on, the process makes files for its owner only.
    pub fn open(path: &Path) -> Result<Self> {
        rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o077));
        Self::lock(path)
    }

    /// The same for a process that only looks in, and so keeps its umask.
    pub fn lock(path: &Path) -> Result<Self> {
        let context = || {
            format!(
                "cannot use {} for state; choose another with --state-dir",
                path.display()
            )
        };
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(path)
            .with_context(context)?;
        let directory = File::open(path).with_context(context)?;
        match directory.try_lock() {
            Ok(()) => Ok(Self {
                path: path.to_owned(),
                directory: directory.into(),
            }),
            Err(TryLockError::WouldBlock) => bail!(
                "the state directory {} is already in use by another tailcast; stop that one, or \
                 pass another --state-dir",
                path.display()
            ),
            Err(TryLockError::Error(error)) => Err(error).with_context(context),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Replaces a file so that a crash leaves either the old one or the new.
    pub fn replace(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let draft = self.path.join(format!("{name}.new"));
        let mut file = File::create(&draft)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        std::fs::rename(draft, self.path.join(name))?;
        self.directory.sync_all()
    }

    /// Moves a damaged file out of the way, and returns its new path. Nothing is deleted.
    pub fn set_aside(&self, name: &str) -> io::Result<PathBuf> {
        let kept = self
            .path
            .join(format!("{name}.damaged-{}", super::now().micros()));
        std::fs::rename(self.path.join(name), &kept)?;
        Ok(kept)
    }
}
