//! Certificates that are no longer accepted.
//!
//! The list names holders and times, not serial numbers: it then also reaches certificates of which
//! no copy is left, and needs no signature from an authority, such as cert-manager, that makes no CRL.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fmt, io};

use anyhow::{Context, Result, anyhow, ensure};
use tokio::sync::watch;

use super::holder::{Holder, Role};
use crate::daemon;
use crate::store::Store;
use crate::types::Timestamp;

/// The list's name in a TLS directory.
pub const REVOKED_FILE: &str = "revoked.txt";
/// The store keeps the list as it does a model's file, under a name that no group can have.
const STORED_AS: (&str, &str) = ("\0certificates", "revoked");
/// A revocation is never taken back, so a mistyped year would shut a holder out for good.
const MAX_SECONDS_AHEAD: i64 = 86_400;

/// For each holder, the latest start of validity that is revoked. The list only ever grows.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Revocations(BTreeMap<(Role, String), Timestamp>);

impl Revocations {
    /// The list in a TLS directory, which is empty if there is no such file.
    pub fn read(directory: &Path) -> Result<Self> {
        let (list, outcome) = Self::read_sound_lines(directory);
        outcome.map(|()| list)
    }

    /// One bad line must not let in those whom the others name. The error is the first such line's.
    pub(super) fn read_sound_lines(directory: &Path) -> (Self, Result<()>) {
        let (path, mut list) = (directory.join(REVOKED_FILE), Self::default());
        let outcome = match std::fs::read(&path) {
            Ok(text) => list.add_lines(&text, daemon::now().plus_seconds(MAX_SECONDS_AHEAD)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            Err(error) => Err(error.into()),
        };
        let outcome = outcome.with_context(|| format!("cannot read {}", path.display()));
        (list, outcome)
    }

    fn add_lines(&mut self, text: &[u8], latest: Timestamp) -> Result<()> {
        let text = String::from_utf8_lossy(text);
        let mut outcome = Ok(());
        for (line, number) in text.trim_start_matches('\u{feff}').lines().zip(1..) {
            if !line.trim().is_empty() && !line.starts_with('#') {
                let added = self.add_line(line, latest);
                outcome = outcome.and(added.with_context(|| format!("line {number}")));
            }
        }
        outcome
    }

    fn add_line(&mut self, line: &str, latest: Timestamp) -> Result<()> {
        let mut fields = line.splitn(3, ' ');
        let (time, role, name) = (fields.next(), fields.next(), fields.next());
        let time = time.and_then(|time| time.parse::<jiff::Timestamp>().ok());
        let (Some(time), Some(role), Some(name)) = (time, role.and_then(Role::named), name) else {
            return Err(anyhow!(
                "expected TIME ROLE NAME, as `tailcast certs revoke` writes"
            ));
        };
        let until = Timestamp::from_seconds(time.as_second());
        ensure!(until <= latest, "{until} is in the future");
        self.add(role, name, until);
        Ok(())
    }

    /// Revokes each of the holder's certificates whose validity starts at or before this time.
    pub fn add(&mut self, role: Role, name: &str, until: Timestamp) {
        let known = self.0.entry((role, name.to_owned())).or_insert(until);
        *known = until.max(*known);
    }

    /// The latest start of validity that is revoked for this holder.
    pub fn until(&self, role: Role, name: &str) -> Option<Timestamp> {
        self.0.get(&(role, name.to_owned())).copied()
    }

    pub fn has(&self, holder: &Holder) -> bool {
        let until = holder.role.and_then(|role| self.until(role, &holder.name));
        until.is_some_and(|until| holder.valid.start <= until)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// The text of the file.
impl fmt::Display for Revocations {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("# TIME ROLE NAME: revoked if its validity starts at or before that time.\n")?;
        for ((role, name), until) in &self.0 {
            writeln!(f, "{until} {} {name}", role.name())?;
        }
        Ok(())
    }
}

/// The list that a listener and its open connections obey. Clones share it.
#[derive(Clone, Default)]
pub struct RevocationsInForce(watch::Sender<Revocations>);

impl RevocationsInForce {
    pub(super) fn extend(&self, more: &Revocations) {
        self.0.send_if_modified(|list| {
            let before = list.clone();
            for ((role, name), &until) in &more.0 {
                list.add(*role, name, until);
            }
            *list != before
        });
    }

    pub(super) fn has(&self, holder: &Holder) -> bool {
        self.0.borrow().has(holder)
    }

    /// Completes once this certificate is revoked.
    pub(super) async fn wait_for(&self, holder: &Holder) {
        let mut lists = self.0.subscribe();
        lists.wait_for(|list| list.has(holder)).await.ok();
    }

    /// Takes up the store's list, and adds ours to it. Every replica calls this now and then. If two
    /// write at once, the one whose write is lost makes it again.
    pub async fn share(&self, store: &dyn Store) -> Result<()> {
        let (group, version) = STORED_AS;
        let text = store.model(group, version).await?.unwrap_or_default();
        let mut stored = Revocations::default();
        let outcome = stored.add_lines(&text, Timestamp::MAX);
        self.extend(&stored);
        outcome?;
        let merged = self.0.borrow().clone();
        if merged != stored {
            let text = merged.to_string();
            store.put_model(group, version, text.into()).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_seconds(second)
    }

    #[test]
    fn a_line_reaches_one_holders_certificates_up_to_its_time() {
        let mut written = Revocations::default();
        written.add(Role::Agent, "web 1", at(100));
        written.add(Role::Agent, "web 1", at(50));
        let mut list = Revocations::default();
        let text = written.to_string();
        list.add_lines(text.as_bytes(), at(100)).unwrap();

        let has = |role, name: &str, start| {
            list.has(&Holder {
                role: Some(role),
                name: name.into(),
                groups: Vec::new(),
                valid: at(start)..at(1000),
                is_for_clients: true,
            })
        };
        assert!(has(Role::Agent, "web 1", 100) && has(Role::Agent, "web 1", 7));
        assert!(!has(Role::Agent, "web 1", 101));
        assert!(!has(Role::Admin, "web 1", 7) && !has(Role::Agent, "web", 7));
    }

    #[test]
    fn a_bad_line_is_named_and_the_others_hold() {
        for (bad, why) in [
            ("agent a", "line 2: expected TIME ROLE NAME"),
            ("1970-01-01T00:00:00Z agnet a", "line 2: expected"),
            ("2972-01-01T00:00:00Z agent a", "in the future"),
        ] {
            let text = format!("\n{bad}\r\n1970-01-01T00:00:09Z admin b\r\n");
            let mut list = Revocations::default();
            let error = list.add_lines(text.as_bytes(), at(100)).unwrap_err();
            assert!(format!("{error:#}").contains(why), "{error:#}");
            assert_eq!(list.until(Role::Admin, "b"), Some(at(9)));
            assert_eq!(list.until(Role::Agent, "a"), None);
        }
    }
}
