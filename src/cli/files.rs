//! The files that commands write.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{Access, access};

use crate::input::logs::expand;

/// Finds a wrong path before the long work, and before it costs an input. It changes nothing.
pub fn check_outputs<'a>(
    outputs: impl IntoIterator<Item = &'a PathBuf>,
    inputs: &[PathBuf],
) -> Result<()> {
    let identity = |path: &PathBuf| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let inputs: Vec<_> = expand(inputs).iter().filter_map(identity).collect();
    let mut earlier = Vec::new();
    for path in outputs {
        let mut check = || {
            let is_input = identity(path).is_some_and(|own| inputs.contains(&own));
            ensure!(!is_input, "it is an input");
            ensure!(!path.is_dir(), "it is not a plain file");
            let absolute = std::path::absolute(path)?;
            ensure!(!earlier.contains(&absolute), "two flags name the same file");
            let nearest = absolute.parent().filter(|_| !path.exists());
            access(nearest.unwrap_or(path), Access::WRITE_OK)?;
            earlier.push(absolute);
            Ok(())
        };
        check().with_context(|| cannot_write(path))?;
    }
    Ok(())
}

/// Whoever reads the file meanwhile sees the old contents or the new, whole.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || -> io::Result<()> {
        // A rename would put a file in the place of a device, a pipe or a link.
        if path.symlink_metadata().is_ok_and(|old| !old.is_file()) {
            return File::create(path)?.write_all(bytes);
        }
        let mut draft = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(path.parent().unwrap_or(path))?;
        draft.write_all(bytes)?;
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        Ok(())
    };
    write().with_context(|| cannot_write(path))
}

pub fn write(path: &Path, text: &str) -> Result<()> {
    std::fs::write(path, text).with_context(|| cannot_write(path))
}

pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
