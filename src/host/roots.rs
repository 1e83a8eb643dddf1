//! Where `/proc` and `/sys` are, so that a copy can stand in for them.

use std::path::PathBuf;

/// Where the kernel's files are mounted.
#[derive(Clone, Debug)]
pub struct Roots {
    pub proc: PathBuf,
    pub sys: PathBuf,
}

impl Default for Roots {
    fn default() -> Self {
        Self {
            proc: "/proc".into(),
            sys: "/sys".into(),
        }
    }
}
