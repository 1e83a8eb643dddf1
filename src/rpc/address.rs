use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::str::FromStr;

use serde::Deserialize;

/// Where a daemon listens: `HOST:PORT` or `unix:PATH`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum Address {
    /// `HOST:PORT`.
    Tcp(String),
    Unix(PathBuf),
}

impl Address {
    pub fn loopback(port: u16) -> Self {
        Self::Tcp(format!("127.0.0.1:{port}"))
    }

    /// Whether only this machine can be at the other end.
    pub fn is_local(&self) -> bool {
        match self {
            Self::Unix(_) => true,
            Self::Tcp(text) => {
                text.starts_with("localhost:")
                    || text
                        .parse()
                        .is_ok_and(|at: SocketAddr| at.ip().is_loopback())
            }
        }
    }
}

impl FromStr for Address {
    type Err = String;

    /// Also takes URLs. Their scheme decides nothing: TLS is on wherever certificates are given.
    fn from_str(text: &str) -> Result<Self, String> {
        if let Some(path) = text.strip_prefix("unix:").filter(|path| !path.is_empty()) {
            return Ok(Self::Unix(path.strip_prefix("//").unwrap_or(path).into()));
        }
        let authority = text.split_once("://").map_or(text, |(_, rest)| rest);
        let authority = authority.trim_end_matches('/');
        match authority.rsplit_once(':') {
            Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok() => {
                Ok(Self::Tcp(authority.to_owned()))
            }
            _ => Err(format!("{text:?} is neither HOST:PORT nor unix:PATH")),
        }
    }
}

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(text) => f.write_str(text),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_and_bare_addresses_mean_the_same() {
        for text in [
            "127.0.0.1:7450",
            "http://127.0.0.1:7450/",
            "grpc://127.0.0.1:7450",
        ] {
            assert_eq!(text.parse(), Ok(Address::loopback(7450)));
        }
        for text in ["unix:/run/a.sock", "unix:///run/a.sock"] {
            assert_eq!(text.parse(), Ok(Address::Unix("/run/a.sock".into())));
        }
        for text in ["7450", ":7450", "example.org", "example.org:http", "unix:"] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }

    #[test]
    fn only_loopback_is_local() {
        let is_local = |text: &str| text.parse::<Address>().unwrap().is_local();
        assert!(is_local("[::1]:1") && is_local("localhost:1") && is_local("unix:a"));
        assert!(!is_local("0.0.0.0:1") && !is_local("localhost.example.org:1"));
    }
}
