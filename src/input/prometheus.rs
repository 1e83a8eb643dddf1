//! One series from the range queries of Prometheus's HTTP API.

use std::collections::{BTreeMap, BTreeSet};
use std::io::BufReader;
use std::net::IpAddr;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::Deserialize;
use ureq::http::{HeaderValue, StatusCode, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use super::sequence::MAX_WINDOWS;
use super::series::{MetricKind, MetricSeries, Reading};
use crate::types::Timestamp;

/// Prometheus refuses a query of more than 11,000 points.
const PAGE_POINTS: i64 = 10_000;
/// So few points of each series are cheap to ask for, even if the query gives thousands.
const PROBE_POINTS: i64 = 10;
/// A page of one series takes under 1 MB.
const MAX_REPLY_BYTES: u64 = 32 << 20;
/// Prometheus gives a query two minutes by default, and then says so itself.
const TIMEOUT: Duration = Duration::from_secs(150);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const LABELS_SHOWN: usize = 5;

/// A server with Prometheus's API, such as Thanos, Mimir or VictoriaMetrics.
pub struct Prometheus {
    agent: ureq::Agent,
    endpoint: String,
    authorization: Option<HeaderValue>,
}

/// A file that holds a secret, which a command line would show to every user of the machine.
#[derive(Clone, Copy)]
pub enum SecretFile<'a> {
    /// A bearer token.
    Token(&'a Path),
    /// `USER:PASSWORD`.
    Basic(&'a Path),
}

#[derive(Deserialize)]
struct QueryReply {
    data: Option<QueryData>,
    error: Option<String>,
    #[serde(default)]
    warnings: Vec<String>,
}

#[derive(Deserialize)]
struct QueryData {
    result: Vec<QuerySeries>,
}

#[derive(Deserialize)]
struct QuerySeries {
    metric: BTreeMap<String, String>,
    /// Absent from a series of native histograms.
    #[serde(default)]
    values: Vec<(f64, String)>,
}

/// The URL, if an input is named by one rather than by a path.
pub fn as_url(name: &Path) -> Option<&str> {
    name.to_str()
        .filter(|name| name.starts_with("http://") || name.starts_with("https://"))
}

impl Prometheus {
    /// `url` is the server's, up to `/api/v1`.
    pub fn new(url: &str, secret: Option<SecretFile<'_>>) -> Result<Self> {
        // The URL is not repeated, as it may hold a password.
        ensure!(
            !url.contains('@'),
            "a password does not belong in a URL: give --basic-auth-file FILE"
        );
        ensure!(
            !url.contains(['?', '#']),
            "give the server's URL alone, such as http://127.0.0.1:9090, and the query as --query"
        );
        let uri: Uri = url.parse().with_context(|| format!("{url:?} is no URL"))?;
        let (is_tls, is_local) = (uri.scheme_str() == Some("https"), is_loopback(&uri));
        ensure!(
            secret.is_none() || is_tls || is_local,
            "{url}: a token or password is sent to another machine only over https"
        );
        let config = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_global(Some(TIMEOUT))
            .user_agent(concat!("tailcast/", env!("CARGO_PKG_VERSION")))
            .proxy(ureq::Proxy::try_from_env().filter(|_| is_tls && !is_local));
        let config = match is_tls {
            true => config.tls_config(system_tls()),
            false => config,
        };
        let server = url.split("/api/v1").next().unwrap_or(url);
        Ok(Self {
            agent: config.build().new_agent(),
            endpoint: format!("{}/api/v1/query_range", server.trim_end_matches('/')),
            authorization: secret.map(SecretFile::header).transpose()?,
        })
    }

    /// The one series that a query gives, at each step that lies wholly in the range.
    ///
    /// `rate` and its like look back, so a value is taken for the step that ends at its time.
    pub fn series(
        &self,
        query: &str,
        range: Range<Timestamp>,
        step_seconds: u32,
        kind: Option<MetricKind>,
    ) -> Result<MetricSeries> {
        let step = i64::from(step_seconds);
        let first = range.start.plus_seconds(2 * step - 1).floor(step_seconds);
        let (first, last) = (first.seconds(), range.end.floor(step_seconds).seconds());
        ensure!(first <= last, "the time range holds no step of {step} s");
        ensure!(
            (last - first) / step < MAX_WINDOWS as i64,
            "the time range has more than {MAX_WINDOWS} steps of {step} s: give a wider --window or a later --since"
        );
        let mut labels = BTreeSet::new();
        let wide = ((last - first) / PROBE_POINTS).max(step);
        self.page(query, (first, last, wide), &mut labels)?;

        // A counter's readings are instants, and its rate is that of the step after each.
        let shift = step * i64::from(kind != Some(MetricKind::Counter));
        let mut readings = Vec::new();
        for start in (first..=last).step_by((PAGE_POINTS * step) as usize) {
            let end = last.min(start + (PAGE_POINTS - 1) * step);
            let page = self.page(query, (start, end, step), &mut labels)?;
            let shifted = |(time, value): Reading| (time.plus_seconds(-shift), value);
            readings.extend(page.into_iter().map(shifted));
        }
        ensure!(
            !readings.is_empty(),
            "the query gives nothing from {} to {}",
            range.start.floor(1),
            range.end.floor(1)
        );
        readings.sort_by_key(|reading| reading.0);
        MetricSeries::new(query.into(), readings, step as f64, kind)
    }

    /// `labels` are those of the series met so far, of which there may be only one.
    fn page(
        &self,
        query: &str,
        times: (i64, i64, i64),
        labels: &mut BTreeSet<String>,
    ) -> Result<Vec<Reading>> {
        let result = self.ask(query, times)?;
        labels.extend(result.iter().map(QuerySeries::labels));
        if labels.len() > 1 {
            let shown = labels.iter().take(LABELS_SHOWN).map(String::as_str);
            bail!(
                "the query gives {} series; choose one by its labels, or add them up with sum(…):\n  {}",
                labels.len(),
                Vec::from_iter(shown).join("\n  ")
            );
        }
        let reading = |(seconds, value): (f64, String)| {
            let value = value.parse::<f64>().ok();
            let time = Timestamp::from_seconds(seconds.round() as i64);
            // NaN and the infinities are gaps.
            (time, value.filter(|value| value.abs() < f32::MAX.into()))
        };
        let values = result.into_iter().flat_map(|series| series.values);
        Ok(values.map(reading).collect())
    }

    fn ask(&self, query: &str, (start, end, step): (i64, i64, i64)) -> Result<Vec<QuerySeries>> {
        let mut request = self.agent.get(&self.endpoint).query("query", query);
        for (name, seconds) in [("start", start), ("end", end), ("step", step)] {
            request = request.query(name, seconds.to_string());
        }
        if let Some(authorization) = &self.authorization {
            request = request.header("Authorization", authorization.clone());
        }
        let mut response = request.call().map_err(|error| match error.to_string() {
            cause if cause.contains("certificate") => {
                anyhow!("{cause}; SSL_CERT_FILE names the authorities to trust")
            }
            cause => anyhow!("no answer: {cause}"),
        })?;
        let status = response.status();
        let body = response.body_mut().with_config().limit(MAX_REPLY_BYTES);
        match serde_json::from_reader::<_, QueryReply>(BufReader::new(body.reader())) {
            Ok(QueryReply {
                data: Some(data),
                warnings,
                ..
            }) if status.is_success() => {
                for warning in warnings {
                    tracing::warn!("Prometheus warns: {}", warning.escape_debug());
                }
                Ok(data.result)
            }
            _ if matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                bail!("it answers {status}: check --token-file or --basic-auth-file")
            }
            Ok(QueryReply {
                error: Some(error), ..
            }) => bail!("{}", error.replace(char::is_control, " ")),
            Err(error) if status.is_success() && error.is_io() => {
                bail!("its reply broke off, or holds very many series: {error}")
            }
            _ => bail!(
                "it answers {status}, and not as Prometheus does: give the URL that comes before /api/v1"
            ),
        }
    }
}

impl QuerySeries {
    /// As PromQL selects them.
    fn labels(&self) -> String {
        let labels = self.metric.iter();
        let labels = labels.map(|(name, value)| format!("{}={value:?}", name.escape_debug()));
        format!("{{{}}}", Vec::from_iter(labels).join(", "))
    }
}

impl SecretFile<'_> {
    fn header(self) -> Result<HeaderValue> {
        let (Self::Token(path) | Self::Basic(path)) = self;
        let name = path.display();
        let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {name}"))?;
        let text = text.trim_start_matches('\u{feff}');
        let (value, is_whole, expected) = match (self, text.trim_end_matches(['\r', '\n'])) {
            (Self::Token(_), token) => (
                format!("Bearer {}", token.trim()),
                !token.trim().is_empty(),
                "a token",
            ),
            (Self::Basic(_), pair) => (
                format!("Basic {}", BASE64.encode(pair)),
                pair.contains(':') && !pair.contains('\n'),
                "USER:PASSWORD",
            ),
        };
        let header = HeaderValue::from_str(&value).ok().filter(|_| is_whole);
        let mut header =
            header.with_context(|| format!("{name} must hold one line: {expected}"))?;
        header.set_sensitive(true);
        Ok(header)
    }
}

fn is_loopback(uri: &Uri) -> bool {
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

fn system_tls() -> TlsConfig {
    let roots = rustls_native_certs::load_native_certs().certs;
    let roots = roots
        .iter()
        .map(|der| Certificate::from_der(der).to_owned());
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but is the one in this program"
    )]
    let ring = tokio_rustls::rustls::crypto::ring::default_provider();
    TlsConfig::builder()
        .root_certs(RootCerts::new_with_certs(&Vec::from_iter(roots)))
        .unversioned_rustls_crypto_provider(Arc::new(ring))
        .build()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_stays_out_of_urls_messages_and_plain_http() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let refusal = |url: &str, secret| Prometheus::new(url, secret).err().unwrap().to_string();

        let in_url = refusal("http://ops:hunter2@127.0.0.1:9090", None);
        assert!(in_url.contains("--basic-auth-file") && !in_url.contains("hunter2"));

        std::fs::write(&file, "hunter2\nX-Other: header\n").unwrap();
        let token = Some(SecretFile::Token(file.path()));
        assert!(refusal("http://prometheus.invalid", token).contains("only over https"));
        for secret in [token, Some(SecretFile::Basic(file.path()))] {
            let message = refusal("http://127.0.0.1:9090", secret);
            assert!(message.contains("one line") && !message.contains("hunter2"));
        }

        std::fs::write(&file, "hunter2\r\n").unwrap();
        let header = SecretFile::Token(file.path()).header().unwrap();
        assert_eq!(header, "Bearer hunter2");
    }
}
