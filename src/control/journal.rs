//! The machine's original settings, on disk before the first change so that they outlive a crash.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::proc::Proc;
use super::sysfs::{Sysfs, SysfsDirectory};
use crate::daemon::StateDir;
use crate::host::Roots;

const VERSION: u32 = 1;
const FILE_NAME: &str = "original-settings.json";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Original {
    /// Relative to the sysfs root.
    pub path: PathBuf,
    pub value: String,
}

#[derive(Serialize, Deserialize)]
struct OriginalSettings {
    version: u32,
    boot_id: String,
    sysfs_root: PathBuf,
    /// In the order in which to restore them.
    settings: Vec<Original>,
}

#[derive(Deserialize)]
struct JournalHeader {
    version: u32,
}

/// Holding one keeps any other controller out of its directory.
pub struct Journal {
    state: StateDir,
    path: PathBuf,
    boot_id: String,
}

impl Journal {
    /// Opens the journal, and puts back what a killed controller left in it.
    pub fn recover(state_dir: &Path, roots: &Roots) -> Result<Self> {
        let journal = Self {
            state: StateDir::open(state_dir)?,
            path: state_dir.join(FILE_NAME),
            boot_id: Proc(roots.clone()).boot_id()?,
        };
        let restored = journal.restore(&SysfsDirectory(roots.sys.clone()))?;
        if restored > 0 {
            tracing::info!(
                "restored {restored} of the settings that an earlier controller changed"
            );
        }
        Ok(journal)
    }

    pub(super) fn save(&self, sysfs: &dyn Sysfs, settings: Vec<Original>) -> Result<()> {
        let record = OriginalSettings {
            version: VERSION,
            boot_id: self.boot_id.clone(),
            sysfs_root: sysfs.root().to_owned(),
            settings,
        };
        let saved = self
            .state
            .replace(FILE_NAME, &serde_json::to_vec_pretty(&record)?);
        saved.with_context(|| {
            format!(
                "cannot save the original settings to {}",
                self.path.display()
            )
        })
    }

    /// Puts back whatever is on record, and returns how many settings had changed. One refusal
    /// does not stop the rest, and leaves the record for another try.
    pub(super) fn restore(&self, sysfs: &dyn Sysfs) -> Result<usize> {
        let name = self.path.display();
        let Some(record) = self.load().with_context(|| {
            format!("cannot read {name}; check the CPUs' settings by hand, then remove it")
        })?
        else {
            return Ok(0);
        };
        let mut restored = 0;
        // A reboot resets every setting, and the next boot may have chosen others.
        if record.boot_id == self.boot_id {
            ensure!(
                record.sysfs_root == sysfs.root(),
                "{name} holds settings of {0}; restore them with --sysfs-root {0}",
                record.sysfs_root.display()
            );
            restored = put_back(sysfs, &record.settings)?;
        }
        fs::remove_file(&self.path).with_context(|| format!("cannot remove {name}"))?;
        Ok(restored)
    }

    fn load(&self) -> Result<Option<OriginalSettings>> {
        let bytes = match fs::read(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes?,
        };
        let JournalHeader { version } = serde_json::from_slice(&bytes)?;
        ensure!(
            version == VERSION,
            "it has format {version}, and this tailcast reads {VERSION}"
        );
        Ok(Some(serde_json::from_slice(&bytes)?))
    }
}

fn put_back(sysfs: &dyn Sysfs, settings: &[Original]) -> Result<usize> {
    let mut restored = 0;
    let mut refusals = Vec::new();
    // A file that is gone, as with a stopped service's cgroup, restricts nothing.
    for Original { path, value } in settings.iter().filter(|original| sysfs.has(&original.path)) {
        // A frequency limit can read as the original while a change to it is still under way.
        let had_changed = sysfs.get(path).ok().as_ref() != Some(value);
        match sysfs.write(path, value) {
            Ok(()) => restored += usize::from(had_changed),
            Err(error) if had_changed => refusals.push(format!("{error:#}")),
            Err(_) => {}
        }
    }
    ensure!(
        refusals.is_empty(),
        "some settings are not restored: {}",
        refusals.join("; ")
    );
    Ok(restored)
}
