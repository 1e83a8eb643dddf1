//! The server's side of TLS, which follows the files in a directory.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::client::verify_server_name;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{self, InvalidMessage};
use tokio_rustls::server::TlsStream;

use super::holder::Holder;
use super::reread::{Rereader, off_thread};
use super::revocation::{Revocations, RevocationsInForce};
use super::tls::{TlsFiles, rustls_error};
use crate::daemon::LogOnce;

/// How soon a revocation reaches the connections that are open.
const REVOCATION_POLL: Duration = Duration::from_secs(1);
/// A refused client retries every few seconds, and is logged once in this time.
const REFUSAL_PAUSE: Duration = Duration::from_secs(600);
const MAX_LOGGED_REFUSALS: usize = 100;

/// A listener's certificates and revocations.
pub struct ServerTls {
    directory: PathBuf,
    is_for_browsers: bool,
    reader: Rereader<DirectoryContents>,
    loaded: Mutex<LoadedTls>,
    revoked: RevocationsInForce,
    /// The refusals that have been logged, and since when.
    refusals: Mutex<(BTreeSet<String>, Instant)>,
}

type DirectoryContents = (Result<TlsFiles>, (Revocations, Result<()>));

struct LoadedTls {
    /// The last that were read, which may be bad.
    files: TlsFiles,
    acceptor: TlsAcceptor,
    certificate: CertificateDer<'static>,
    list_trouble: LogOnce,
}

impl LoadedTls {
    fn new(files: TlsFiles, is_for_browsers: bool) -> Result<Self> {
        Ok(Self {
            acceptor: Arc::new(files.server_config(is_for_browsers)?).into(),
            certificate: files.chain()?.swap_remove(0),
            files,
            list_trouble: LogOnce::default(),
        })
    }
}

impl ServerTls {
    /// Starts a task, which ends with the result.
    pub async fn load(directory: &Path, is_for_browsers: bool) -> Result<Arc<Self>> {
        let path = directory.to_owned();
        let (files, (listed, outcome)) = off_thread(move || read(&path)).await;
        let tls = Arc::new(Self {
            directory: directory.to_owned(),
            is_for_browsers,
            reader: Rereader::new(),
            loaded: Mutex::new(LoadedTls::new(files?, is_for_browsers)?),
            revoked: RevocationsInForce::default(),
            refusals: Mutex::new((BTreeSet::new(), Instant::now())),
        });
        outcome?;
        tls.revoked.extend(&listed);
        if !is_for_browsers {
            tokio::spawn(follow(Arc::downgrade(&tls)));
        }
        Ok(tls)
    }

    /// The certificates that it refuses.
    pub fn revoked(&self) -> &RevocationsInForce {
        &self.revoked
    }

    /// Whether its own certificate is valid for this name.
    pub fn is_for(&self, name: &ServerName) -> bool {
        let loaded = self.loaded();
        ParsedCertificate::try_from(&loaded.certificate)
            .is_ok_and(|certificate| verify_server_name(&certificate, name).is_ok())
    }

    /// Shakes hands, and returns the holder of the client's certificate too. A refusal is logged.
    pub(super) async fn accept(
        &self,
        stream: TcpStream,
    ) -> Option<(TlsStream<TcpStream>, Option<Holder>)> {
        let from = stream.peer_addr().ok()?.ip();
        // A probe of the port says nothing, and is not worth a reading or a warning.
        stream.peek(&mut [0]).await.ok().filter(|&got| got > 0)?;
        let accepted = self.shake_hands(stream).await;
        accepted
            .inspect_err(|reason| self.log_refusal(from, &reason.to_string()))
            .ok()
    }

    async fn shake_hands(
        &self,
        stream: TcpStream,
    ) -> Result<(TlsStream<TcpStream>, Option<Holder>)> {
        self.refresh().await;
        let acceptor = self.loaded().acceptor.clone();
        let explain = |error| match rustls_error(&error) {
            Some(rustls::Error::InvalidMessage(InvalidMessage::InvalidContentType)) => {
                anyhow!("it is not using --tls")
            }
            _ => error.into(),
        };
        let stream = acceptor.accept(stream).await.map_err(explain)?;
        let chain = stream.get_ref().1.peer_certificates().unwrap_or_default();
        let holder = chain.first().map(|own| Holder::of(own)).transpose()?;
        if let Some(holder) = &holder {
            ensure!(
                !self.revoked.has(holder),
                "its certificate is revoked; it {holder}"
            );
        }
        Ok((stream, holder))
    }

    /// Files that are half replaced leave the last good ones in use.
    async fn refresh(&self) {
        let path = self.directory.clone();
        let contents = self.reader.get(move || read(&path)).await;
        let (files, (listed, outcome)) = &*contents;
        self.revoked.extend(listed);
        let mut loaded = self.loaded();
        match outcome {
            Ok(()) => loaded.list_trouble.clear("the revocations are sound again"),
            Err(error) => loaded.list_trouble.report(format!("{error:#}")),
        }
        let Some(files) = files.as_ref().ok().filter(|new| **new != loaded.files) else {
            return;
        };
        let directory = self.directory.display();
        match LoadedTls::new(files.clone(), self.is_for_browsers) {
            Ok(new) => {
                tracing::info!("loaded new certificates from {directory}");
                *loaded = new;
            }
            Err(error) => {
                tracing::warn!(
                    "keeping the old certificates, since {directory} has bad ones: {error:#}"
                );
                loaded.files = files.clone();
            }
        }
    }

    fn log_refusal(&self, from: IpAddr, reason: &str) {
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

    fn loaded(&self) -> MutexGuard<'_, LoadedTls> {
        let loaded = self.loaded.lock();
        loaded.expect("loading certificates does not panic")
    }
}

fn read(directory: &Path) -> DirectoryContents {
    (
        TlsFiles::read(directory),
        Revocations::read_sound_lines(directory),
    )
}

async fn follow(tls: Weak<ServerTls>) {
    while let Some(tls) = tls.upgrade() {
        tokio::time::sleep(REVOCATION_POLL).await;
        tls.refresh().await;
    }
}
