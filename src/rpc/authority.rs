//! A fleet's own certificate authority, kept in a directory.

use std::fs::DirBuilder;
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow, ensure};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, SanType,
};
use tokio_rustls::rustls::pki_types::ServerName;

use super::holder::{Holder, Role, group_uri};
use super::revocation::{REVOKED_FILE, Revocations};
use super::tls::{self, CA_FILE, CERTIFICATE_FILE, KEY_FILE};
use crate::types::{Source, Timestamp};

const CA_KEY_FILE: &str = "ca-key.pem";
const CA_SECONDS: i64 = 30 * 365 * 86_400;
/// A certificate is valid a little early, for machines whose clocks are behind.
const BACKDATE_SECONDS: i64 = 3600;
const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

/// Signs certificates, and keeps each holder's files in a directory beside its own.
pub struct Authority {
    directory: PathBuf,
    certificate: String,
    issuer: Issuer<'static, KeyPair>,
    revoked: Revocations,
}

impl Authority {
    /// Makes a new one if the directory has none.
    pub fn open(directory: &Path, now: Timestamp) -> Result<Self> {
        if !directory.join(CA_FILE).exists() && !directory.join(CA_KEY_FILE).exists() {
            Self::create(directory, now)?;
        }
        let read = |name| {
            let path = directory.join(name);
            std::fs::read_to_string(&path)
                .with_context(|| format!("cannot read {}", path.display()))
        };
        let (certificate, key) = (read(CA_FILE)?, read(CA_KEY_FILE)?);
        let issuer =
            KeyPair::from_pem(&key).and_then(|key| Issuer::from_ca_cert_pem(&certificate, key));
        Ok(Self {
            issuer: issuer
                .with_context(|| format!("the authority in {} is damaged", directory.display()))?,
            directory: directory.to_owned(),
            certificate,
            revoked: Revocations::read(directory)?,
        })
    }

    fn create(directory: &Path, now: Timestamp) -> Result<()> {
        let key = new_key()?;
        // With a name of its own, a stranger's authority is told apart before any signature is checked.
        let name = format!("tailcast CA {:08x}", fastrand::u32(..));
        let valid = now.plus_seconds(-BACKDATE_SECONDS)..now.plus_seconds(CA_SECONDS);
        let mut params = params(&name, Vec::new(), valid)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let certificate = params.self_signed(&key)?;
        write(
            directory,
            &[
                (CA_KEY_FILE, &key.serialize_pem()),
                (CA_FILE, &certificate.pem()),
            ],
        )?;
        let key = directory.join(CA_KEY_FILE);
        tracing::info!(
            "made a new certificate authority; keep {} secret",
            key.display()
        );
        Ok(())
    }

    /// Writes a TLS directory for one holder, and returns its path. With `groups`, the certificate
    /// holds for those only.
    pub fn issue(
        &self,
        role: Role,
        name: &str,
        hosts: &[String],
        groups: &[String],
        valid: Range<Timestamp>,
    ) -> Result<PathBuf> {
        Source::check_name(name).map_err(|error| anyhow!(error))?;
        ensure!(
            !name.contains('/'),
            "a certificate's name cannot hold a slash, as {name:?} does"
        );
        let is_host = |host: &str| ServerName::try_from(host).is_ok();
        for host in hosts {
            ensure!(
                is_host(host),
                "{host:?} is neither a host name nor an IP address; leave out any port"
            );
        }
        use ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
        let (hosts, usages) = match role {
            Role::Aggregator => (
                [hosts, &LOOPBACK.map(String::from)].concat(),
                vec![ServerAuth],
            ),
            // An agent serves its own predictions, too.
            Role::Agent => {
                let own = [name]
                    .into_iter()
                    .filter(|name| is_host(name))
                    .chain(LOOPBACK);
                (
                    own.map(String::from).collect(),
                    vec![ClientAuth, ServerAuth],
                )
            }
            Role::Subscriber | Role::Admin => (Vec::new(), vec![ClientAuth]),
        };
        let directory = self.directory.join(match role {
            Role::Aggregator => role.name().to_owned(),
            _ => format!("{}-{name}", role.name()),
        });
        let start = self.start_of_validity(role, name, &directory, valid.start);
        let mut params = params(name, hosts, start..valid.end)?;
        for group in groups {
            Source::check_name(group).map_err(|error| anyhow!(error))?;
            let uri = SanType::URI(group_uri(group).try_into()?);
            params.subject_alt_names.push(uri);
        }
        params
            .distinguished_name
            .push(DnType::OrganizationalUnitName, role.name());
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = usages;
        params.use_authority_key_identifier_extension = true;
        let key = new_key()?;
        let certificate = params.signed_by(&key, &self.issuer)?.pem();

        let files = [
            (CA_FILE, &self.certificate),
            (KEY_FILE, &key.serialize_pem()),
            (CERTIFICATE_FILE, &certificate),
        ];
        write(&directory, &files)?;
        if !self.revoked.is_empty() {
            write(&directory, &[(REVOKED_FILE, &self.revoked.to_string())])?;
        }
        Ok(directory)
    }

    /// A revocation tells a holder's certificates apart by their start, so each starts after the last.
    fn start_of_validity(
        &self,
        role: Role,
        name: &str,
        directory: &Path,
        now: Timestamp,
    ) -> Timestamp {
        let replaced = tls::holder_of(directory).ok().map(|old| old.valid.start);
        let replaced = replaced.filter(|&start| start < now);
        let after = replaced.max(self.revoked.until(role, name));
        let earliest = after.map_or(Timestamp::MIN, |start| start.plus_seconds(1));
        now.plus_seconds(-BACKDATE_SECONDS).max(earliest)
    }
}

/// Revokes each holder's certificates that are earlier than these, and unless `only_earlier`, these
/// too. The list is written to the directory and to each holder's in it. Returns the first's path.
pub fn revoke(directory: &Path, holders: &[Holder], only_earlier: bool) -> Result<PathBuf> {
    let mut revoked = Revocations::read(directory)?;
    for holder in holders {
        let role = holder.role;
        let role = role.with_context(|| format!("the certificate {holder}"))?;
        ensure!(
            !holder.name.contains(char::is_control),
            "the certificate {holder}, which a line of the list cannot hold"
        );
        let until = holder.valid.start.plus_seconds(-i64::from(only_earlier));
        revoked.add(role, &holder.name, until);
    }
    let file = [(REVOKED_FILE, &revoked.to_string())];
    write(directory, &file)?;
    for entry in directory.read_dir()? {
        let holder = entry?.path();
        if holder.join(CERTIFICATE_FILE).exists() {
            write(&holder, &file)?;
        }
    }
    Ok(directory.join(REVOKED_FILE))
}

/// A whole fleet shakes hands after a restart, and ring's P-384, the default, is many times slower.
fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

fn params(name: &str, hosts: Vec<String>, valid: Range<Timestamp>) -> Result<CertificateParams> {
    let time = |at: Timestamp| UNIX_EPOCH + Duration::from_secs(at.seconds().max(0) as u64);
    let mut params = CertificateParams::new(hosts)?;
    params.not_before = time(valid.start).into();
    params.not_after = time(valid.end).into();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    Ok(params)
}

/// Each file appears whole, with mode 0600.
fn write(directory: &Path, files: &[(&str, &String)]) -> Result<()> {
    let write_all = || {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(directory)?;
        for (name, text) in files {
            let mut file = tempfile::NamedTempFile::new_in(directory)?;
            file.write_all(text.as_bytes())?;
            file.as_file().sync_all()?;
            file.persist(directory.join(name))?;
        }
        anyhow::Ok(())
    };
    write_all().with_context(|| format!("cannot write to {}", directory.display()))
}
