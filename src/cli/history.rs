use std::io::{self, BufWriter, Write};

use anyhow::{Context, Result};
use serde_json::{Map, Value};

use super::csv_writer::{CsvCell, CsvWriter};
use super::range_args::RangeArgs;
use super::remote_args::RemoteArgs;
use crate::daemon;
use crate::publish::Filter;
use crate::rpc::history::RemoteHistory;
use crate::store::{Resolution, SeriesName};
use crate::types::{Target, Window};

const KEYS: [&str; 3] = ["timestamp", "node", "service"];
const COLUMNS: [Target; 6] = [
    Target::Requests,
    Target::Cpu,
    Target::Latency,
    Target::LatencyP99,
    Target::Throughput,
    Target::ErrorRate,
];

/// Export an aggregator's stored windows as CSV
///
/// There is one row for each window, sorted by group, node, service and time. `timestamp` is the
/// window's start in Unix seconds, and `requests` is how many it held. An empty cell was not
/// measured.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  tailcast history 127.0.0.1:7450 --node web-1 --since 2h > web-1.csv"
)]
pub struct Args {
    #[command(flatten)]
    remote: RemoteArgs,
    /// Only these nodes
    #[arg(long = "node", value_name = "NAME", value_delimiter = ',')]
    nodes: Vec<String>,
    /// Only these services
    #[arg(long = "service", value_name = "NAME", value_delimiter = ',')]
    services: Vec<String>,
    /// Only these groups
    #[arg(long = "group", value_name = "NAME", value_delimiter = ',')]
    groups: Vec<String>,
    #[command(flatten)]
    times: RangeArgs,
    /// One-minute rollups, which are kept for five weeks
    #[arg(long)]
    minutes: bool,
    /// A row for each backend of a load balancer instead, with its name in a last column
    #[arg(long)]
    backends: bool,
    /// One JSON object a line
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    let Args {
        remote,
        nodes,
        services,
        groups,
        times,
        minutes,
        backends,
        json,
    } = args;
    let range = times.range()?;
    let resolution = if minutes {
        Resolution::Minutes
    } else {
        Resolution::Windows
    };
    daemon::block_on(async {
        let mut history = RemoteHistory::connect(&remote.into()).await?;
        let all = history
            .series(Filter {
                nodes,
                services,
                groups,
                ..Filter::default()
            })
            .await?;
        if all.is_empty() {
            tracing::warn!("the aggregator has no such history");
        }
        let mut rows = HistoryWriter::start(json, backends)?;
        let mut damage = Ok(());
        for name in all.iter().map(|series| &series.name) {
            for batch in history.read(name, resolution, range.clone()).await? {
                match batch {
                    Ok(batch) if backends => {
                        batch.backends.iter().try_for_each(|(backend, window)| {
                            rows.write(name, Some(backend), window)
                        })?
                    }
                    Ok(batch) => batch
                        .windows
                        .iter()
                        .try_for_each(|window| rows.write(name, None, window))?,
                    Err(error) => {
                        damage = Err(error).with_context(|| {
                            format!("some windows of node {:?} are left out", name.node)
                        })
                    }
                }
            }
        }
        rows.finish()?;
        damage
    })
}

enum HistoryWriter {
    Csv(Box<CsvWriter<io::Stdout>>),
    Json(BufWriter<io::Stdout>),
}

impl HistoryWriter {
    fn start(json: bool, backends: bool) -> io::Result<Self> {
        if json {
            return Ok(Self::Json(BufWriter::new(io::stdout())));
        }
        let header = KEYS.into_iter().chain(COLUMNS.map(Target::name));
        let rows = CsvWriter::start(io::stdout(), header.chain(backends.then_some("backend")))?;
        Ok(Self::Csv(Box::new(rows)))
    }

    fn write(
        &mut self,
        series: &SeriesName,
        backend: Option<&str>,
        window: &Window,
    ) -> io::Result<()> {
        let keys = [
            CsvCell::Integer(window.start.seconds()),
            CsvCell::Text(&series.node),
            CsvCell::Text(&series.service),
        ];
        let targets = COLUMNS.map(|target| (target.name(), value(window, target)));
        let cells = KEYS.into_iter().zip(keys).chain(targets);
        let cells = cells.chain(backend.map(|backend| ("backend", CsvCell::Text(backend))));
        match self {
            Self::Csv(rows) => rows.row(cells.map(|(_, cell)| cell)),
            Self::Json(out) => {
                let field = |(key, cell): (&str, _)| Some((key.to_owned(), as_json(cell)?));
                writeln!(
                    out,
                    "{}",
                    Value::from(Map::from_iter(cells.filter_map(field)))
                )
            }
        }
    }

    fn finish(self) -> io::Result<()> {
        match self {
            Self::Csv(rows) => rows.finish(),
            Self::Json(mut out) => out.flush(),
        }
    }
}

fn value(window: &Window, target: Target) -> CsvCell<'static> {
    match (target, window.requests()) {
        // Late lines count also where the rest of the window is unknown.
        (Target::Requests, 0) if window.logged_seconds == 0 => CsvCell::Number(None),
        (Target::Requests, requests) => CsvCell::Integer(requests as i64),
        _ => CsvCell::Number(
            window
                .value(target)
                .map(|value| (value * 1e6).round() / 1e6),
        ),
    }
}

fn as_json(cell: CsvCell<'_>) -> Option<Value> {
    Some(match cell {
        CsvCell::Text(text) => text.into(),
        CsvCell::Integer(number) => number.into(),
        CsvCell::Number(number) => number?.into(),
        CsvCell::Single(number) => number.into(),
    })
}
