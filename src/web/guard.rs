//! Who may read a page, and what a browser may do with it.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use subtle::ConstantTimeEq;
use tokio_rustls::rustls::pki_types::ServerName;

use crate::rpc::Address;
use crate::rpc::acceptor::ServerTls;

const RESPONSE_HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; \
         connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
];

pub struct Guard {
    /// No browser reaches a Unix socket, so there the host's name is a proxy's business.
    checks_host: bool,
    tls: Option<Arc<ServerTls>>,
    token: Option<String>,
}

impl Guard {
    pub fn new(
        address: &Address,
        tls: Option<Arc<ServerTls>>,
        token_file: Option<&Path>,
    ) -> Result<Self> {
        Ok(Self {
            checks_host: matches!(address, Address::Tcp(_)),
            tls,
            token: token_file.map(read_token).transpose()?,
        })
    }

    fn refusal(&self, headers: &HeaderMap) -> Option<Response> {
        let host = headers.get(header::HOST).filter(|_| self.checks_host);
        if host.is_some_and(|host| self.answers_to(host).is_none()) {
            let reason = "tailcast answers only to an IP address, to localhost and to the names in \
                          its certificate. Behind a proxy, have it send \"Host: localhost\".\n";
            return Some((StatusCode::FORBIDDEN, reason).into_response());
        }
        let token = self.token.as_ref()?;
        let is_right = |given: Vec<u8>| bool::from(given.ct_eq(token.as_bytes()));
        if given_token(headers).is_some_and(is_right) {
            return None;
        }
        let challenge = [(header::WWW_AUTHENTICATE, "Basic realm=\"tailcast\"")];
        let reason = "Give the token as a bearer token, or as the password of any user name.\n";
        Some((StatusCode::UNAUTHORIZED, challenge, reason).into_response())
    }

    /// A site that points its own name at our address must not be able to read these pages.
    fn answers_to(&self, host: &HeaderValue) -> Option<()> {
        let authority = Authority::try_from(host.as_bytes()).ok()?;
        let host = authority.host().trim_matches(['[', ']']);
        let name = ServerName::try_from(host).ok()?;
        if matches!(name, ServerName::IpAddress(_)) || host.eq_ignore_ascii_case("localhost") {
            return Some(());
        }
        self.tls.as_ref()?.is_for(&name).then_some(())
    }
}

pub async fn check(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let mut response = match guard.refusal(request.headers()) {
        Some(refusal) => refusal,
        None => next.run(request).await,
    };
    let headers = RESPONSE_HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value)));
    response.headers_mut().extend(headers);
    response
}

fn read_token(path: &Path) -> Result<String> {
    let text = std::fs::read_to_string(path)
        .with_context(|| format!("cannot read the token file {}", path.display()))?;
    let token = text.trim_start_matches('\u{feff}').trim();
    ensure!(
        !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()),
        "{} must hold one token of printable ASCII, without spaces; \
         `openssl rand -hex 32` makes one",
        path.display()
    );
    Ok(token.to_owned())
}

fn given_token(headers: &HeaderMap) -> Option<Vec<u8>> {
    let authorization = headers.get(header::AUTHORIZATION)?.to_str().ok()?;
    let (scheme, credentials) = authorization.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(credentials.trim().into()),
        "basic" => {
            let pair = BASE64_STANDARD.decode(credentials.trim()).ok()?;
            Some(pair.splitn(2, |&byte| byte == b':').nth(1)?.into())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(guard: &Guard, name: HeaderName, value: &'static str) -> u16 {
        let headers = HeaderMap::from_iter([(name, HeaderValue::from_static(value))]);
        let refusal = guard.refusal(&headers);
        refusal.map_or(200, |refusal| refusal.status().as_u16())
    }

    #[tokio::test]
    async fn a_foreign_host_name_is_refused_unless_the_certificate_has_it() {
        let directory = tempfile::tempdir().unwrap();
        let made = rcgen::generate_simple_self_signed(["*.fleet.test".to_owned()]).unwrap();
        for (name, text) in [
            ("ca.pem", made.cert.pem()),
            ("cert.pem", made.cert.pem()),
            ("key.pem", made.signing_key.serialize_pem()),
        ] {
            std::fs::write(directory.path().join(name), text).unwrap();
        }
        let tls = ServerTls::load(directory.path(), true).await.unwrap();
        let plain = Guard::new(&Address::loopback(1), None, None).unwrap();
        let named = Guard::new(&Address::loopback(1), Some(tls), None).unwrap();

        for host in ["localhost:7451", "LOCALHOST", "127.0.0.1:80", "[::1]:7451"] {
            assert_eq!(status(&plain, header::HOST, host), 200, "{host}");
        }
        for host in ["other.test", "localhost.other.test", "127.0.0.1.test", ""] {
            assert_eq!(status(&plain, header::HOST, host), 403, "{host}");
            assert_eq!(status(&named, header::HOST, host), 403, "{host}");
        }
        assert_eq!(status(&plain, header::HOST, "a.fleet.test:7451"), 403);
        assert_eq!(status(&named, header::HOST, "a.fleet.test:7451"), 200);
    }

    #[test]
    fn only_the_whole_token_lets_a_client_in() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let load = || Guard::new(&Address::loopback(1), None, Some(file.path()));
        assert!(load().is_err(), "an empty token would let everyone in");
        std::fs::write(&file, "\u{feff}se:same\r\n").unwrap();
        let guard = load().unwrap();

        let status = |value| status(&guard, header::AUTHORIZATION, value);
        assert_eq!(status("Bearer se:same"), 200);
        assert_eq!(status("basic YW55OnNlOnNhbWU="), 200, "any:se:same");
        assert_eq!(status("Basic c2U6c2FtZQ=="), 401, "se:same");
        for wrong in [
            "Bearer se",
            "Bearer se:same2",
            "Bearer ",
            "se:same",
            "Basic !",
        ] {
            assert_eq!(status(wrong), 401, "{wrong}");
        }
        assert!(guard.refusal(&HeaderMap::new()).is_some());
    }
}
