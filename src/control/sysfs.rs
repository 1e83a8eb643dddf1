//! The one door to the kernel's settings.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result};

pub const CPU_DIRECTORY: &str = "devices/system/cpu";

/// Paths are relative to the root. Tests put a kernel's refusals behind this.
pub trait Sysfs {
    fn root(&self) -> &Path;

    /// Without the newline.
    fn get(&self, path: &Path) -> io::Result<String>;

    fn set(&self, path: &Path, value: &str) -> io::Result<()>;
}

/// `/sys`, or a copy of it.
pub struct SysfsDirectory(pub PathBuf);

impl Sysfs for SysfsDirectory {
    fn root(&self) -> &Path {
        &self.0
    }

    fn get(&self, path: &Path) -> io::Result<String> {
        Ok(fs::read_to_string(self.0.join(path))?.trim().to_owned())
    }

    /// The kernel parses each write on its own, so the value goes in one.
    fn set(&self, path: &Path, value: &str) -> io::Result<()> {
        let mut file = File::options()
            .write(true)
            .truncate(true)
            .open(self.0.join(path))?;
        file.write_all(format!("{value}\n").as_bytes())
    }
}

impl dyn Sysfs + '_ {
    pub fn name(&self, path: &Path) -> String {
        self.root().join(path).display().to_string()
    }

    pub fn has(&self, path: impl AsRef<Path>) -> bool {
        self.root().join(path).exists()
    }

    pub fn read<T>(&self, path: impl AsRef<Path>) -> Result<T>
    where
        T: FromStr<Err: Into<anyhow::Error>>,
    {
        let path = path.as_ref();
        let read = || -> Result<T> { self.get(path)?.parse().map_err(Into::into) };
        read().with_context(|| format!("cannot read {}", self.name(path)))
    }

    pub fn write(&self, path: &Path, value: &str) -> Result<()> {
        self.set(path, value)
            .with_context(|| format!("cannot write {value} to {}", self.name(path)))
    }

    /// The entries named `prefix` and a number, in order. A missing directory has none.
    pub fn numbered(&self, directory: impl AsRef<Path>, prefix: &str) -> Result<Vec<PathBuf>> {
        let directory = directory.as_ref();
        let entries = match fs::read_dir(self.root().join(directory)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.with_context(|| format!("cannot list {}", self.name(directory)))?,
        };
        let number = |entry: fs::DirEntry| {
            entry
                .file_name()
                .to_str()?
                .strip_prefix(prefix)?
                .parse()
                .ok()
        };
        let mut numbers: Vec<u32> = entries.flatten().filter_map(number).collect();
        numbers.sort_unstable();
        Ok(numbers
            .iter()
            .map(|number| directory.join(format!("{prefix}{number}")))
            .collect())
    }
}
