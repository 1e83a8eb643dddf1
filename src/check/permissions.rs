//! The least that would let an unprivileged agent read a log.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::Access;

use super::advice::shell_word;

/// The user that the systemd units run as.
const SERVICE_USER: &str = "tailcast";
const READ: u32 = 0o4;
const WRITE: u32 = 0o2;
const SEARCH: u32 = 0o1;

/// A file or directory that keeps the agent out, and the bits that it needs there.
struct Obstacle {
    path: PathBuf,
    metadata: Metadata,
    needed: u32,
}

/// For the user who runs the check, or under root for the service's. Empty if nothing is in the way.
pub fn fix(log: &Path) -> Vec<String> {
    let uid = rustix::process::geteuid();
    let user = match uid.is_root() {
        true => SERVICE_USER.to_owned(),
        false => name_in("/etc/passwd", uid.as_raw()),
    };
    let log = log.canonicalize().unwrap_or_else(|_| log.to_owned());
    advise(&obstacles(&log, uid.is_root()), &shell_word(&user))
}

/// Outermost first. What lies behind a closed directory cannot be seen.
fn obstacles(log: &Path, is_root: bool) -> Vec<Obstacle> {
    let obstacle = |(depth, path): (usize, &Path)| {
        // Rotated files are found by listing the log's directory.
        let needed = *[READ, READ | SEARCH].get(depth).unwrap_or(&SEARCH);
        let metadata = path.metadata().ok()?;
        let is_open = match is_root {
            true => metadata.mode() & needed == needed,
            false => rustix::fs::access(path, Access::from_bits_retain(needed as _)).is_ok(),
        };
        (!is_open).then(|| Obstacle {
            path: path.to_owned(),
            metadata,
            needed,
        })
    };
    let mut obstacles: Vec<_> = log.ancestors().enumerate().filter_map(obstacle).collect();
    obstacles.reverse();
    obstacles
}

fn advise(obstacles: &[Obstacle], user: &str) -> Vec<String> {
    let Some(first) = obstacles.first() else {
        return Vec::new();
    };
    let gid = first.metadata.gid();
    // A group that may write, such as mysql, would give the agent the server's data too.
    let lets_group_only_read = |obstacle: &Obstacle| {
        obstacle.metadata.gid() == gid
            && (obstacle.metadata.mode() >> 3) & (obstacle.needed | WRITE) == obstacle.needed
    };
    if gid != 0 && obstacles.iter().all(lets_group_only_read) {
        let group = shell_word(&name_in("/etc/group", gid));
        return vec![
            "# Join the log's group, and then start the agent afresh:".into(),
            format!("sudo usermod --append --groups {group} {user}"),
        ];
    }
    let grant = |obstacle: &Obstacle| {
        let rights = match obstacle.needed {
            READ => "r",
            SEARCH => "x",
            _ => "rx",
        };
        format!(
            "sudo setfacl --modify user:{user}:{rights} {}",
            shell_word(&obstacle.path.to_string_lossy())
        )
    };
    let place = "# Run this, and have logrotate's postrotate repeat it for each new file:";
    [place.into()]
        .into_iter()
        .chain(obstacles.iter().map(grant))
        .collect()
}

/// The number itself serves where the name is kept elsewhere, as in LDAP.
fn name_in(database: &str, id: u32) -> String {
    let (entries, id) = (
        std::fs::read_to_string(database).unwrap_or_default(),
        id.to_string(),
    );
    let entry = entries
        .lines()
        .find(|entry| entry.split(':').nth(2) == Some(&id));
    entry
        .and_then(|entry| entry.split(':').next())
        .map_or(id, str::to_owned)
}
