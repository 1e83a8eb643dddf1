//! A TLS directory: its files, and rustls's settings made from them.

use std::io;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tokio_rustls::rustls::crypto::CryptoProvider;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{self, ClientConfig, RootCertStore, ServerConfig};

use super::holder::Holder;

/// The three files of a TLS directory, as `tailcast certs` names them.
pub const CA_FILE: &str = "ca.pem";
pub const CERTIFICATE_FILE: &str = "cert.pem";
pub const KEY_FILE: &str = "key.pem";

/// Each file may also have the name that cert-manager gives it in a Secret.
const CA_NAMES: [&str; 2] = [CA_FILE, "ca.crt"];
const CERTIFICATE_NAMES: [&str; 2] = [CERTIFICATE_FILE, "tls.crt"];
const KEY_NAMES: [&str; 2] = [KEY_FILE, "tls.key"];

/// Whom the certificate in a TLS directory, or in a PEM file, is for.
pub fn holder_of(path: &Path) -> Result<Holder> {
    let pem = match path.is_file() {
        true => PemFile::read(path)?,
        false => PemFile::find(path, CERTIFICATE_NAMES)?,
    };
    Holder::of(&pem.certificates()?[0]).with_context(|| pem.path.clone())
}

/// For calling a daemon with the certificate in a TLS directory.
pub fn client_config(directory: &Path) -> Result<ClientConfig> {
    let files = TlsFiles::read(directory)?;
    let mut config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(files.roots()?)
        .with_client_auth_cert(files.chain()?, files.key()?)
        .with_context(|| files.mismatch())?;
    config.alpn_protocols = vec!["h2".into()];
    Ok(config)
}

/// What rustls itself found wrong, if a handshake failed on that.
pub(super) fn rustls_error(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but is what async-nats is built with here"
)]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

#[derive(Clone, PartialEq)]
struct PemFile {
    /// For messages.
    path: String,
    text: Vec<u8>,
}

impl PemFile {
    fn find(directory: &Path, [ours, other]: [&str; 2]) -> Result<Self> {
        let exists = |name: &&str| !matches!(directory.join(name).try_exists(), Ok(false));
        let name = [ours, other].into_iter().find(exists).with_context(|| {
            let path = directory.join(ours);
            format!("there is neither {} nor {other} beside it", path.display())
        })?;
        Self::read(&directory.join(name))
    }

    fn read(path: &Path) -> Result<Self> {
        let text = std::fs::read(path);
        let path = path.display().to_string();
        let text = text.with_context(|| format!("cannot read {path}"))?;
        Ok(Self { path, text })
    }

    /// Never empty.
    fn certificates(&self) -> Result<Vec<CertificateDer<'static>>> {
        let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&self.text).collect();
        let all = all.with_context(|| format!("{} is damaged", self.path))?;
        ensure!(!all.is_empty(), "{} holds no certificate", self.path);
        Ok(all)
    }
}

/// The contents of a TLS directory at one moment.
#[derive(Clone, PartialEq)]
pub(super) struct TlsFiles {
    ca: PemFile,
    certificate: PemFile,
    key: PemFile,
}

impl TlsFiles {
    pub fn read(directory: &Path) -> Result<Self> {
        Ok(Self {
            ca: PemFile::find(directory, CA_NAMES)?,
            certificate: PemFile::find(directory, CERTIFICATE_NAMES)?,
            key: PemFile::find(directory, KEY_NAMES)?,
        })
    }

    /// gRPC clients need a certificate from our authority. Browsers give a token instead.
    pub fn server_config(&self, is_for_browsers: bool) -> Result<ServerConfig> {
        let builder = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?;
        let (builder, protocol) = if is_for_browsers {
            (builder.with_no_client_auth(), "http/1.1")
        } else {
            let roots = self.roots()?.into();
            let verifier =
                WebPkiClientVerifier::builder_with_provider(roots, provider()).build()?;
            (builder.with_client_cert_verifier(verifier), "h2")
        };
        let mut config = builder
            .with_single_cert(self.chain()?, self.key()?)
            .with_context(|| self.mismatch())?;
        config.alpn_protocols = vec![protocol.into()];
        Ok(config)
    }

    /// The holder's own certificate, and then any intermediates.
    pub fn chain(&self) -> Result<Vec<CertificateDer<'static>>> {
        self.certificate.certificates()
    }

    fn roots(&self) -> Result<RootCertStore> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.ca.certificates()?);
        ensure!(!roots.is_empty(), "{} is damaged", self.ca.path);
        Ok(roots)
    }

    fn key(&self) -> Result<PrivateKeyDer<'static>> {
        PrivateKeyDer::from_pem_slice(&self.key.text)
            .with_context(|| format!("{} holds no private key", self.key.path))
    }

    fn mismatch(&self) -> String {
        format!(
            "cannot use {} with {}",
            self.certificate.path, self.key.path
        )
    }
}
