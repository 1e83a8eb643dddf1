//! An aggregator's stored windows, as the input of the commands that learn from the past.

use std::path::PathBuf;

use anyhow::Result;

use super::values;
use crate::daemon;
use crate::rpc::Address;
use crate::rpc::client::Remote;
use crate::rpc::history::{Selection, read_group};
use crate::store::SeriesName;
use crate::types::Window;

#[derive(clap::Args, Clone, Debug)]
pub struct HistoryArgs {
    /// An aggregator whose stored windows are the input: HOST:PORT or unix:PATH
    #[arg(long, value_name = "ADDR", value_delimiter = ',', group = "input",
        conflicts_with_all = ["metrics", "column", "capacity", "format", "routes", "exclude"])]
    pub history: Vec<Address>,
    /// The group in that history [default: the only one]
    #[arg(long, value_name = "NAME", conflicts_with_all = ["logs", "series"])]
    group: Option<String>,
    /// Only this node of the group [default: the one with most history, or for train up to 8]
    #[arg(long, value_name = "NAME", conflicts_with_all = ["logs", "series"])]
    node: Option<String>,
    /// How much of its latest history to take, such as 90m or 24h
    #[arg(long, value_name = "AGE", default_value = "4h", value_parser = |text: &str| values::whole_seconds(text, u32::MAX), conflicts_with_all = ["logs", "series"])]
    last: u32,
    /// A directory made by `tailcast certs`; needed for any aggregator but one on loopback
    #[arg(long, value_name = "DIR", env = "TAILCAST_TLS")]
    tls: Option<PathBuf>,
}

impl HistoryArgs {
    /// Never empty.
    pub fn read(&self, most_series: usize) -> Result<Vec<(SeriesName, Vec<Window>)>> {
        let remote = Remote {
            addresses: self.history.clone(),
            tls: self.tls.clone(),
        };
        let selection = Selection {
            group: self.group.as_deref(),
            node: self.node.as_deref(),
            most_series,
            seconds: self.last,
        };
        daemon::block_on(read_group(&remote, selection))
    }
}
