//! The settings that every daemon has, as flags and as keys of its table.

use std::path::PathBuf;

use serde::de::MapAccess;

use super::flatten::SomeKeys;
use crate::rpc::Address;

// Where a daemon keeps its state and listens. clap would take a doc comment here for each command's own.
#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
pub struct Endpoints {
    /// Where to keep state [default: under ~/.local/state/tailcast]
    #[arg(long, value_name = "DIR", env = "TAILCAST_STATE_DIR")]
    pub state_dir: Option<PathBuf>,
    /// Where to serve gRPC: HOST:PORT or unix:PATH
    #[arg(long, value_name = "ADDR", env = "TAILCAST_LISTEN")]
    pub listen: Option<Address>,
    /// Where to serve HTTP: HOST:PORT or unix:PATH
    #[arg(long, value_name = "ADDR", env = "TAILCAST_HTTP")]
    pub http: Option<Address>,
    /// A directory made by `tailcast certs`; needed for anything but loopback
    #[arg(long, value_name = "DIR", env = "TAILCAST_TLS")]
    pub tls: Option<PathBuf>,
    /// Holds the token that HTTP clients must give; needed for anything but loopback
    #[arg(long, value_name = "FILE", env = "TAILCAST_TOKEN_FILE")]
    pub token_file: Option<PathBuf>,
}

impl Endpoints {
    /// Takes from `other` what is not set here.
    pub fn or(self, other: Self) -> Self {
        Self {
            state_dir: self.state_dir.or(other.state_dir),
            listen: self.listen.or(other.listen),
            http: self.http.or(other.http),
            tls: self.tls.or(other.tls),
            token_file: self.token_file.or(other.token_file),
        }
    }
}

impl SomeKeys for Endpoints {
    const KEYS: &[&str] = &["state_dir", "listen", "http", "tls", "token_file"];

    fn read<'de, A: MapAccess<'de>>(&mut self, key: &str, table: &mut A) -> Result<(), A::Error> {
        match key {
            "state_dir" => self.state_dir = table.next_value()?,
            "listen" => self.listen = table.next_value()?,
            "http" => self.http = table.next_value()?,
            "tls" => self.tls = table.next_value()?,
            "token_file" => self.token_file = table.next_value()?,
            _ => unreachable!("{key} is not among the keys"),
        }
        Ok(())
    }
}
