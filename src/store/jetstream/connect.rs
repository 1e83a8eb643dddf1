//! Reaching NATS, and refusing a server that could not keep the store's promises.

use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use async_nats::jetstream::context::AccountErrorKind;
use async_nats::jetstream::{self, Context, ErrorCode};
use async_nats::{Client, ConnectErrorKind, ConnectOptions, Event};

use super::stream::MAX_VALUE_BYTES;
use crate::daemon::LogOnce;
use crate::store::nats_config::NatsConfig;

/// A request to a leader that has died is never answered, so it is soon sent again.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
/// A server that leaves three pings unanswered is left for another.
const PING_INTERVAL: Duration = Duration::from_secs(2);

pub async fn connect(config: &NatsConfig) -> Result<Context> {
    let client = options(config)?
        .connect(&config.urls)
        .await
        .map_err(|error| {
            let advice = match error.kind() {
                ConnectErrorKind::AuthorizationViolation => {
                    "check the credentials in [aggregator.nats]"
                }
                ConnectErrorKind::Tls => {
                    "check ca_file, certificate_file and key_file in [aggregator.nats]"
                }
                ConnectErrorKind::ServerParse => {
                    "a URL looks like nats://HOST:4222 or tls://HOST:4222"
                }
                _ => "check that nats-server is running there, and its TLS settings",
            };
            anyhow!("{error}; {advice}")
        })?;
    check_server(&client)?;
    let mut context = jetstream::new(client);
    context.set_timeout(REQUEST_TIMEOUT);
    check_jetstream(&context).await?;
    Ok(context)
}

fn options(config: &NatsConfig) -> Result<ConnectOptions> {
    let trouble = Mutex::new(LogOnce::default());
    let mut options = ConnectOptions::new()
        .name("tailcast aggregator")
        .no_echo()
        .ping_interval(PING_INTERVAL)
        .event_callback(move |event| {
            log(event, &mut trouble.lock().expect("logging does not panic"));
            async {}
        });
    if let Some((user, path)) = config.user.as_ref().zip(config.password_file.as_ref()) {
        options = options.user_and_password(user.clone(), read(path, "password_file")?);
    }
    if let Some(path) = &config.token_file {
        options = options.token(read(path, "token_file")?);
    }
    if let Some(path) = &config.credentials_file {
        // The parser's own message could quote the file.
        let parsed = options
            .credentials(&(read(path, "credentials_file")? + "\n"))
            .ok();
        options = parsed.with_context(|| format!("{} is no NATS .creds file", path.display()))?;
    }
    // The client reads these at each connection, but its errors do not name the file.
    if let Some(path) = &config.ca_file {
        read(path, "ca_file")?;
        options = options
            .add_root_certificates(path.clone())
            .require_tls(true);
    }
    if let Some((certificate, key)) = config.certificate_file.clone().zip(config.key_file.clone()) {
        read(&certificate, "certificate_file")?;
        read(&key, "key_file")?;
        options = options
            .add_client_certificate(certificate, key)
            .require_tls(true);
    }
    Ok(options)
}

/// Without the byte order mark and line end that an editor may add.
fn read(path: &Path, key: &str) -> Result<String> {
    let text = std::fs::read_to_string(path)
        .with_context(|| format!("cannot read aggregator.nats.{key}, {}", path.display()))?;
    let text = text
        .trim_start_matches('\u{feff}')
        .trim_end_matches(['\r', '\n']);
    ensure!(
        !text.is_empty(),
        "aggregator.nats.{key}, {}, is empty",
        path.display()
    );
    Ok(text.to_owned())
}

fn log(event: Event, trouble: &mut LogOnce) {
    match event {
        Event::Connected => trouble.clear("connected to NATS again"),
        Event::Disconnected => trouble.report("lost the connection to NATS; trying again".into()),
        Event::SlowConsumer(_) => {
            trouble.report("this replica cannot keep up with the others' predictions".into());
        }
        Event::ServerError(error) => trouble.report(format!("NATS says: {error}")),
        _ => {}
    }
}

pub fn check_server(client: &Client) -> Result<()> {
    let server = client.server_info();
    ensure!(
        client.is_server_compatible(2, 10, 27),
        "the server is version {}, and tailcast needs 2.10.27 or newer: \
         on older ones, two replicas can both win a compare-and-set",
        server.version
    );
    ensure!(
        server.max_payload >= 2 * MAX_VALUE_BYTES,
        "the server's max_payload is {} bytes; raise it to the default, 1MB",
        server.max_payload
    );
    Ok(())
}

/// Any other failure may be an election, which creating the streams waits for.
async fn check_jetstream(context: &Context) -> Result<()> {
    match context.query_account().await.map_err(|error| error.kind()) {
        Err(AccountErrorKind::JetStream(error))
            if error.kind() == ErrorCode::JETSTREAM_NOT_ENABLED_FOR_ACCOUNT =>
        {
            bail!("JetStream is not enabled for this account; add `jetstream: enabled` to it")
        }
        Err(_) if !context.client().server_info().jetstream => {
            bail!(
                "JetStream is not enabled; start nats-server with -js, or with deploy/nats/single.conf"
            )
        }
        _ => Ok(()),
    }
}
