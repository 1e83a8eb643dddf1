//! The client's side of TLS: it checks the server's role as well as its name.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::{self, CertificateError};

use super::connection::Connection;
use super::holder::{Holder, Role};
use super::reread::off_thread;
use super::revocation::Revocations;
use super::tls::{self, rustls_error};

/// How soon a client leaves a server whose certificate it finds revoked.
const REVOCATION_POLL: Duration = Duration::from_secs(5);

/// Connects to `HOST:PORT`, which must hold a certificate with one of these roles. The files are
/// read afresh each time, so that renewed ones need no restart.
pub(super) async fn connect(
    address: &str,
    directory: PathBuf,
    roles: &[Role],
) -> Result<(Connection, Holder)> {
    let path = directory.clone();
    let read = move || {
        let (revoked, outcome) = Revocations::read_sound_lines(&path);
        // One bad line must not cut an agent off.
        if let Err(error) = outcome {
            tracing::warn!("{error:#}");
        }
        anyhow::Ok((tls::client_config(&path)?, revoked))
    };
    let (config, revoked) = off_thread(read).await?;
    let (host, _port) = address.rsplit_once(':').unwrap_or_default();
    let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned())?;

    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    let connector = TlsConnector::from(Arc::new(config));
    let stream = connector.connect(name, stream).await.map_err(explain)?;
    let chain = stream.get_ref().1.peer_certificates().unwrap_or_default();
    let server = Holder::of(chain.first().context("it has no certificate")?)?;
    ensure!(
        roles.iter().any(|&role| server.is(role)),
        "it needs an aggregator's certificate, and its own {server}"
    );
    ensure!(!revoked.has(&server), "its certificate is revoked");
    let connection = Connection::new(stream, None, revocation(directory, server.clone()));
    Ok((connection, server))
}

async fn revocation(directory: PathBuf, server: Holder) -> &'static str {
    loop {
        tokio::time::sleep(REVOCATION_POLL).await;
        let path = directory.clone();
        let (revoked, _) = off_thread(move || Revocations::read_sound_lines(&path)).await;
        if revoked.has(&server) {
            return "the server's certificate is revoked";
        }
    }
}

/// What rustls says of a server, and what that means here.
fn explain(error: io::Error) -> anyhow::Error {
    use CertificateError::{
        InvalidPurpose, InvalidPurposeContext, NotValidForName, NotValidForNameContext,
        UnknownIssuer,
    };
    use rustls::Error::{InvalidCertificate, InvalidMessage};
    let advice = match rustls_error(&error) {
        Some(InvalidCertificate(UnknownIssuer)) => {
            "its certificate is from another authority than ours"
        }
        Some(InvalidCertificate(NotValidForName | NotValidForNameContext { .. })) => {
            "add this name with `tailcast certs aggregator HOST`"
        }
        Some(InvalidCertificate(InvalidPurpose | InvalidPurposeContext { .. })) => {
            "its certificate lacks the usage `server auth`"
        }
        Some(InvalidMessage(_)) => "it may be running without --tls",
        _ => return error.into(),
    };
    anyhow!("{error} ({advice})")
}
