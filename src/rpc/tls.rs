//! Certificates in use: the files, and who a certificate says its holder is.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use crate::types::Timestamp;

/// The three files of a TLS directory.
pub const CA_FILE: &str = "ca.pem";
pub const CERTIFICATE_FILE: &str = "cert.pem";
pub const KEY_FILE: &str = "key.pem";

/// A refused client retries every few seconds, and is logged once in this time.
const REFUSAL_PAUSE: Duration = Duration::from_secs(600);
const MAX_LOGGED_REFUSALS: usize = 100;

/// Who is at the other end of a connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Peer {
    /// Someone whom a Unix socket's permissions let in.
    Socket,
    /// Someone without a certificate: over loopback, or at a listener that asks for none.
    Anonymous,
    /// A certificate's organisational unit is its role, and its common name is its name.
    Certified { role: String, name: String },
}

impl Peer {
    pub(super) fn of(certificate: &CertificateDer) -> Self {
        let text = |attribute: Option<&x509_parser::x509::AttributeTypeAndValue>| {
            attribute
                .and_then(|value| value.as_str().ok())
                .unwrap_or_default()
                .to_owned()
        };
        let parsed = x509_parser::parse_x509_certificate(certificate).ok();
        let subject = parsed.as_ref().map(|(_, parsed)| parsed.subject());
        Self::Certified {
            role: text(subject.and_then(|subject| subject.iter_organizational_unit().next())),
            name: text(subject.and_then(|subject| subject.iter_common_name().next())),
        }
    }
}

pub(super) fn expiry(certificate: &CertificateDer) -> Option<Timestamp> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
    Some(Timestamp::from_seconds(
        parsed.validity().not_after.timestamp(),
    ))
}

/// When the certificate in a TLS directory ends.
pub fn expiry_in(directory: &Path) -> Option<Timestamp> {
    expiry(&CertificateDer::from_pem_file(directory.join(CERTIFICATE_FILE)).ok()?)
}

/// Whom the certificate in a TLS directory is for.
pub fn holder_of(directory: &Path) -> Option<Peer> {
    let certificate = CertificateDer::from_pem_file(directory.join(CERTIFICATE_FILE));
    Some(Peer::of(&certificate.ok()?))
}

#[derive(PartialEq)]
struct Pems {
    ca: Vec<u8>,
    certificate: Vec<u8>,
    key: Vec<u8>,
}

impl Pems {
    fn read(directory: &Path) -> Result<Self> {
        let read = |name| {
            let path = directory.join(name);
            std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))
        };
        Ok(Self {
            ca: read(CA_FILE)?,
            certificate: read(CERTIFICATE_FILE)?,
            key: read(KEY_FILE)?,
        })
    }

    fn acceptor(&self, audience: Audience) -> Result<TlsAcceptor> {
        let certificates = |pem| CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange, but is what tonic and async-nats are built with here"
        )]
        let provider = Arc::new(tokio_rustls::rustls::crypto::ring::default_provider());
        let builder = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?;
        let (builder, protocol) = match audience {
            Audience::Browsers => (builder.with_no_client_auth(), "http/1.1"),
            Audience::CertifiedGrpc => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(certificates(&self.ca).context(CA_FILE)?);
                let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider)
                    .build()
                    .context(CA_FILE)?;
                (builder.with_client_cert_verifier(verifier), "h2")
            }
        };
        let chain = certificates(&self.certificate).context(CERTIFICATE_FILE)?;
        let key = PrivateKeyDer::from_pem_slice(&self.key).context(KEY_FILE)?;
        let mut config = builder
            .with_single_cert(chain, key)
            .context(CERTIFICATE_FILE)?;
        config.alpn_protocols = vec![protocol.into()];
        Ok(Arc::new(config).into())
    }
}

/// Read afresh for each connection, so that renewed files need no restart.
pub fn client_config(directory: &Path) -> Result<ClientTlsConfig> {
    let pems = Pems::read(directory)?;
    Ok(ClientTlsConfig::new()
        .ca_certificate(Certificate::from_pem(pems.ca))
        .identity(Identity::from_pem(pems.certificate, pems.key)))
}

/// Whom a TLS listener serves.
#[derive(Clone, Copy)]
pub enum Audience {
    /// gRPC clients with a certificate from our CA.
    CertifiedGrpc,
    /// HTTP clients, who prove themselves with a token instead.
    Browsers,
}

/// A server's TLS settings, which follow the files in a directory.
pub(super) struct ServerTls {
    directory: PathBuf,
    audience: Audience,
    loaded: Mutex<(Pems, TlsAcceptor)>,
    /// The refusals that have been logged, and since when.
    refusals: Mutex<(BTreeSet<String>, Instant)>,
}

impl ServerTls {
    pub fn load(directory: &Path, audience: Audience) -> Result<Self> {
        let pems = Pems::read(directory)?;
        let acceptor = pems.acceptor(audience);
        let acceptor =
            acceptor.with_context(|| format!("bad TLS files in {}", directory.display()))?;
        Ok(Self {
            directory: directory.to_owned(),
            audience,
            loaded: Mutex::new((pems, acceptor)),
            refusals: Mutex::new((BTreeSet::new(), Instant::now())),
        })
    }

    pub fn log_refusal(&self, from: IpAddr, error: &std::io::Error) {
        let reason = match error.to_string() {
            text if text.contains("InvalidContentType") => "it is not using --tls".to_owned(),
            text => text,
        };
        let (logged, since) = &mut *self.refusals.lock().expect("logging does not panic");
        if since.elapsed() > REFUSAL_PAUSE {
            (*logged, *since) = (BTreeSet::new(), Instant::now());
        }
        // The times in a reason change with each attempt.
        let kind = reason.replace(|c: char| c.is_ascii_digit(), "");
        if logged.len() < MAX_LOGGED_REFUSALS && logged.insert(format!("{from} {kind}")) {
            tracing::warn!("refused a connection from {from}: {reason}");
        }
    }

    /// Files that are half replaced leave the last good ones in use.
    pub fn acceptor(&self) -> TlsAcceptor {
        let mut loaded = self
            .loaded
            .lock()
            .expect("loading certificates does not panic");
        if let Some(pems) = Pems::read(&self.directory)
            .ok()
            .filter(|pems| *pems != loaded.0)
        {
            let directory = self.directory.display();
            match pems.acceptor(self.audience) {
                Ok(acceptor) => {
                    tracing::info!("loaded new certificates from {directory}");
                    loaded.1 = acceptor;
                }
                Err(error) => tracing::warn!(
                    "keeping the old certificates, since {directory} has bad ones: {error:#}"
                ),
            }
            loaded.0 = pems;
        }
        loaded.1.clone()
    }
}
