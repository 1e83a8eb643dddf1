use std::io::{self, BufWriter, Write};

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value};

use super::remote_args::RemoteArgs;
use crate::daemon;
use crate::publish::Filter;
use crate::rpc::history::RemoteHistory;
use crate::store::{Resolution, SeriesName};
use crate::types::{Target, Timestamp, Window};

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
    /// From this time on: Unix seconds, 2027-01-03T10:00Z, a date in UTC, or an age such as 90m
    #[arg(long, visible_alias = "from", value_name = "TIME", value_parser = time)]
    since: Option<Timestamp>,
    /// Before this time
    #[arg(long, visible_alias = "to", value_name = "TIME", value_parser = time)]
    until: Option<Timestamp>,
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

fn time(text: &str) -> Result<Timestamp, String> {
    if let Ok(seconds) = text.parse() {
        return Ok(Timestamp::from_seconds(seconds));
    }
    let now = jiff::Timestamp::now().to_zoned_datetime(jiff::tz::TimeZone::UTC);
    let in_utc = |time: jiff::civil::DateTime| {
        Ok(time.to_zoned_datetime(jiff::tz::TimeZone::UTC)?.timestamp())
    };
    let ago = |age: jiff::Span| Ok(now.checked_sub(age.abs())?.timestamp());
    let parsed: Result<jiff::Timestamp, jiff::Error> = text
        .parse()
        .or_else(|_| text.parse().and_then(in_utc))
        .or_else(|_| text.parse().and_then(ago));
    let parsed = parsed.map_err(|_| "expected Unix seconds, a date, a time such as 2027-01-03T10:00Z, or an age such as 90m")?;
    Ok(Timestamp::from_micros(parsed.as_microsecond()))
}

pub fn run(args: Args) -> Result<()> {
    let Args {
        remote,
        nodes,
        services,
        groups,
        since,
        until,
        minutes,
        backends,
        json,
    } = args;
    let range = since.unwrap_or(Timestamp::MIN)..until.unwrap_or(Timestamp::MAX);
    ensure!(!range.is_empty(), "--since must lie before --until");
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
        rows.out.flush()?;
        damage
    })
}

struct HistoryWriter {
    out: BufWriter<io::Stdout>,
    json: bool,
}

impl HistoryWriter {
    fn start(json: bool, backends: bool) -> io::Result<Self> {
        let mut out = BufWriter::new(io::stdout());
        if !json {
            let (targets, last) = (
                COLUMNS.map(Target::name).join(","),
                if backends { ",backend" } else { "" },
            );
            writeln!(out, "timestamp,node,service,{targets}{last}")?;
        }
        Ok(Self { out, json })
    }

    fn write(
        &mut self,
        series: &SeriesName,
        backend: Option<&str>,
        window: &Window,
    ) -> io::Result<()> {
        let names = [
            ("node", Some(&*series.node)),
            ("service", Some(&*series.service)),
        ];
        let names = names.into_iter().map(|(key, name)| (key, name.into()));
        let targets = COLUMNS.map(|target| (target.name(), value(window, target)));
        let cells = [("timestamp", Value::from(window.start.seconds()))]
            .into_iter()
            .chain(names)
            .chain(targets);
        let cells = cells.chain(backend.map(|backend| ("backend", backend.into())));
        if self.json {
            let present = cells.filter(|(_, value)| !value.is_null());
            let object: Map<_, _> = present
                .map(|(key, value)| (key.to_owned(), value))
                .collect();
            return writeln!(self.out, "{}", Value::Object(object));
        }
        let cells: Vec<_> = cells.map(|(_, value)| csv_cell(&value)).collect();
        writeln!(self.out, "{}", cells.join(","))
    }
}

fn value(window: &Window, target: Target) -> Value {
    match (target, window.requests()) {
        // Late lines count also where the rest of the window is unknown.
        (Target::Requests, requests) => (requests > 0 || window.logged_seconds > 0)
            .then_some(requests)
            .into(),
        _ => window
            .value(target)
            .map(|value| (value * 1e6).round() / 1e6)
            .into(),
    }
}

fn csv_cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        // A spreadsheet would run a name that starts like a formula.
        Value::String(text) if text.starts_with(['=', '+', '-', '@']) => {
            csv_cell(&format!("'{text}").into())
        }
        Value::String(text) if text.contains([',', '"']) => {
            format!("\"{}\"", text.replace('"', "\"\""))
        }
        Value::String(text) => text.clone(),
        number => number.to_string(),
    }
}
