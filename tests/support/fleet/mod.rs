//! A real aggregator in a temporary directory, with real or simulated agents.

mod archive;
pub mod groups;
mod link;
mod traffic;

pub use archive::fill_history;
pub use link::{GROUP, Link, Publisher, Uploader, message, seal};
pub use traffic::Traffic;

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tailcast::rpc::client::Remote;
use tailcast::rpc::history::Selection;
use tailcast::store::Resolution;
use tailcast::types::Timestamp;

use super::{Process, eventually, free_address, json, stdout, tailcast};

/// The last so many seconds of one node's history.
pub fn recent(node: &str, seconds: u32) -> Selection<'_> {
    Selection {
        group: None,
        node: Some(node),
        most_series: 1,
        range: Timestamp::MIN..Timestamp::MAX,
        seconds,
        resolution: Resolution::Windows,
    }
}

pub struct Site {
    directory: tempfile::TempDir,
    pub address: String,
    pub http: String,
}

impl Site {
    /// `config` is the inside of the `[aggregator]` table.
    pub fn new(config: &str) -> Self {
        let site = Self {
            directory: tempfile::tempdir().unwrap(),
            address: free_address(),
            http: free_address(),
        };
        std::fs::write(site.path("config.toml"), format!("[aggregator]\n{config}")).unwrap();
        site
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn socket(&self, name: &str) -> String {
        format!("unix:{}", self.path(&format!("{name}.sock")).display())
    }

    /// `tailcast` in the site's directory, with arguments that hold no spaces.
    pub fn run(&self, arguments: &str) -> Command {
        let mut command = tailcast();
        command
            .current_dir(self.directory.path())
            .args(arguments.split_whitespace());
        command
    }

    pub fn aggregator(&self, flags: &str) -> Command {
        let Self { address, http, .. } = self;
        self.run(&format!("aggregator --config config.toml --state-dir state --listen {address} --http {http} {flags}"))
    }

    pub fn start(&self, flags: &str) -> Process {
        Self::serve(&mut self.aggregator(flags))
    }

    /// Returns once the daemon listens.
    #[track_caller]
    pub fn serve(daemon: &mut Command) -> Process {
        let process = Process::start(daemon);
        process.wait_for_output("http://", 60);
        process
    }

    /// A real agent, which follows `NODE.log` and serves on `NODE.sock`.
    pub fn agent(&self, node: &str, flags: &str) -> Command {
        let (address, http) = (&self.address, free_address());
        self.run(&format!(
            "agent {node}.log --from-start --node {node} --service {GROUP} --state-dir {node} \
             --aggregator {address} --listen unix:{node}.sock --http {http} {flags}"
        ))
    }

    /// Appends a request to a node's log for each pair of a time and a size.
    pub fn log(&self, node: &str, requests: impl IntoIterator<Item = (jiff::Timestamp, u64)>) {
        let line = |(time, bytes): (jiff::Timestamp, u64)| {
            let time = time.strftime("%d/%b/%Y:%H:%M:%S +0000");
            format!(
                "192.0.2.1 - - [{time}] \"GET /items/{bytes} HTTP/1.1\" 200 {bytes} \"-\" \"curl\" 0.010 0.010\n"
            )
        };
        let text: String = requests.into_iter().map(line).collect();
        let file = File::options()
            .append(true)
            .create(true)
            .open(self.path(&format!("{node}.log")));
        file.unwrap().write_all(text.as_bytes()).unwrap();
    }

    /// With the certificate of a holder such as `agent-web-1`, or else in plaintext.
    pub fn remote(&self, holder: Option<&str>) -> Remote {
        Remote {
            addresses: vec![self.address.parse().unwrap()],
            tls: holder.map(|holder| self.path("tls").join(holder)),
        }
    }

    pub fn certify(&self, holders: &[&str]) {
        for holder in holders {
            stdout(&mut self.run(&format!("certs {holder}")));
        }
    }

    /// The reply of `tailcast models` over the admin socket.
    #[track_caller]
    pub fn models(&self, arguments: &str) -> Value {
        json(&mut self.run(&format!("models {arguments} --state-dir state --json")))
    }

    #[track_caller]
    pub fn expect_problem(&self, text: &str) {
        let is_listed = || self.models("list")["problems"].to_string().contains(text);
        eventually(&format!("a problem says {text:?}"), 60, || {
            is_listed().then_some(())
        });
    }

    /// The newest prediction of the agent's own listener.
    #[track_caller]
    pub fn local_prediction(&self, node: &str) -> Value {
        json(&mut self.run(&format!("watch unix:{node}.sock --json --count 1")))
    }
}
