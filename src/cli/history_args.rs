//! An aggregator's stored windows, as the input of the commands that learn from the past.

use std::ops::Range;
use std::path::PathBuf;

use anyhow::Result;

use super::values;
use crate::daemon;
use crate::rpc::Address;
use crate::rpc::client::Remote;
use crate::rpc::history::{Selection, read_group};
use crate::store::{Resolution, SeriesName};
use crate::types::{Timestamp, Window};

/// How much of a node's history is read by default: as much as the aggregator trains on.
const USUAL_SECONDS: u32 = 4 * 3600;

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Input")]
pub struct HistoryArgs {
    /// An aggregator whose stored history is the input: HOST:PORT or unix:PATH
    #[arg(long, value_name = "ADDR", value_delimiter = ',', group = "input",
        conflicts_with_all = ["metrics", "column", "filters", "query", "kind", "capacity", "format", "routes", "exclude", "reveal"])]
    history: Vec<Address>,
    /// The group in that history [default: the only one]
    #[arg(long, value_name = "NAME", conflicts_with_all = ["logs", "series"])]
    pub group: Option<String>,
    /// Only this node of the group [default: all for forecast and whatif, up to 8 for train, or else
    /// the one with most history]
    #[arg(long, value_name = "NAME", conflicts_with_all = ["logs", "series"])]
    pub node: Option<String>,
    /// How much of its latest history to take, such as 90m or 24h [default: 4h of a node; of a
    /// group, a week for whatif and 16 weeks for forecast]
    #[arg(long, value_name = "AGE", value_parser = |text: &str| values::whole_seconds(text, u32::MAX), conflicts_with_all = ["logs", "series", "since"])]
    pub last: Option<u32>,
    /// A directory made by `tailcast certs`; needed for any aggregator but one on loopback
    #[arg(long, value_name = "DIR", env = "TAILCAST_TLS")]
    tls: Option<PathBuf>,
}

impl HistoryArgs {
    pub fn is_given(&self) -> bool {
        !self.history.is_empty()
    }

    /// Whether the input is a group as a whole.
    pub fn is_group(&self) -> bool {
        self.is_given() && self.node.is_none()
    }

    pub fn remote(&self) -> Remote {
        Remote {
            addresses: self.history.clone(),
            tls: self.tls.clone(),
        }
    }

    /// `seconds` is how much to take where neither `--last` nor `--since` says.
    pub fn selection(&self, range: Range<Timestamp>, seconds: u32) -> Selection<'_> {
        Selection {
            group: self.group.as_deref(),
            node: self.node.as_deref(),
            most_series: 1,
            seconds: self.last.unwrap_or(seconds),
            range,
            resolution: Resolution::Windows,
        }
    }

    /// Never empty.
    pub fn read(
        &self,
        most_series: usize,
        range: Range<Timestamp>,
    ) -> Result<Vec<(SeriesName, Vec<Window>)>> {
        let selection = Selection {
            most_series,
            ..self.selection(range, USUAL_SECONDS)
        };
        daemon::block_on(read_group(&self.remote(), selection))
    }
}
