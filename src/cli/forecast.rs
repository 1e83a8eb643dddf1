use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use jiff::tz::TimeZone;
use serde_json::{Value, json};

use super::input_args::{Input, InputArgs};
use super::{files, output, values};
use crate::daemon;
use crate::forecast::{DayForecast, DayForecaster, TooLittleHistory};
use crate::rpc::history::{Selection, choose_group, read_group};
use crate::rpc::totals::RemoteTotals;
use crate::rpc::{proto, target_of};
use crate::store::Resolution;
use crate::types::{QUARTER_SECONDS, Quantiles, Target, Timestamp, Total};
use crate::web::report::forecast::{ForecastReport, ValueKind};
use crate::workload::growth::SECONDS_USED;
use crate::workload::sizing::{Peak, Sizing, Supply, at_hand};

/// Forecast a service's next days: its peak, the nodes for it, and when capacity runs out
///
/// It needs two days of history, and two weeks to tell growth. With --history it is the forecast of
/// a whole group, from now. With files it starts where they end.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tailcast forecast --history 127.0.0.1:7450 --group shop --report days.html
  tailcast forecast --log '/var/log/nginx/access.log*' --node-requests 400
  tailcast forecast --series cores.csv --capacity 32 --nodes 4 --hours 168")]
pub struct Args {
    /// How far ahead, up to a week
    #[arg(long, default_value_t = 48, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=168))]
    hours: u32,
    /// How many nodes there are now [default: as in the history, or 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    nodes: Option<u32>,
    /// Size by requests rather than CPU: the most that one node can serve in a second
    #[arg(long, value_name = "RATE", conflicts_with = "capacity", value_parser = |text: &str| values::number(text, 0.001, 1e12))]
    node_requests: Option<f64>,
    /// The share of its capacity that a node should stay under, for the count of nodes needed
    #[arg(long, alias = "target-utilization", default_value = "0.7", value_name = "SHARE", value_parser = |text: &str| values::share(text, 0.01, 1.0))]
    target_utilisation: f64,
    /// Also write an HTML page that draws the days ahead after the past week
    #[arg(long, value_name = "HTML")]
    report: Option<PathBuf>,
    /// Print JSON, with every step
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    input: InputArgs,
}

/// A service's past, and what follows from it.
struct ServiceDays {
    name: String,
    kind: ValueKind,
    zone: TimeZone,
    /// In order, by the quarter of an hour or wider. A capacity that is only a guess is left out.
    past: Vec<Total>,
    forecasts: Vec<DayForecast>,
    history_seconds: u32,
}

pub fn run(args: Args) -> Result<()> {
    files::check_outputs(&args.report, &args.input.files())?;
    let days = match &args.input.history {
        history if history.is_group() => daemon::block_on(of_group(&args))?,
        history if history.is_given() => of_input(node_minutes(&args.input)?, args.hours)?,
        _ => of_input(args.input.recording.load_minutes(SECONDS_USED)?, args.hours)?,
    };
    let supply = supply(&args, &days);
    let sizing = Sizing::new(&days.past, &days.forecasts, supply, &days.zone);
    let sizing =
        sizing.with_context(|| format!("there is too little history of {}", supply.target))?;
    let report = ForecastReport {
        name: &days.name,
        kind: days.kind,
        zone: &days.zone,
        past: &days.past,
        forecasts: &days.forecasts,
        history_seconds: days.history_seconds,
        hours: args.hours,
        sizing: &sizing,
        capacity_advice: match (supply.target, args.input.history.is_given()) {
            (Target::Cpu, false) => "give the ceiling of all the nodes as --capacity",
            (Target::Cpu, true) => {
                "import the CPU again with --capacity, or with --cores if it is in percent"
            }
            _ => "give what one node can serve as --node-requests",
        },
    };
    if let Some(path) = &args.report {
        files::write(path, &report.page())?;
    }
    if args.json {
        return output::json(&as_json(&report));
    }
    let mut out = io::stdout();
    writeln!(out, "{}: {}\n", days.name, report.scope())?;
    let (header, rows) = report.days();
    output::table(&header, &rows)?;
    for sentence in report.findings() {
        writeln!(out, "\n{sentence}")?;
    }
    Ok(())
}

fn node_minutes(input: &InputArgs) -> Result<Input> {
    let selection = Selection {
        resolution: Resolution::Minutes,
        ..(input.history).selection(input.recording.times.range()?, SECONDS_USED)
    };
    let (name, windows) =
        daemon::block_on(read_group(&input.history.remote(), selection))?.remove(0);
    input.stored(format!("{} on {}", name.service, name.node), windows)
}

fn of_input(input: Input, hours: u32) -> Result<ServiceDays> {
    // The highest value so far is no ceiling, but a whole or a hundred percent of a CPU is.
    let is_cpu = !input.is_series
        || input
            .metric
            .iter()
            .any(|name| name.to_lowercase().contains("cpu"));
    let is_whole = is_cpu && [Some(1.0), Some(100.0)].contains(&input.capacity);
    let knows_capacity = !input.capacity_is_inferred || input.is_percent || is_whole;
    let known = input.windows.iter().filter(|window| window.is_known());
    let total = |window| Total {
        capacity: input.capacity.filter(|_| knows_capacity),
        nodes: None,
        ..Total::of(window)
    };
    let totals: Vec<Total> = known.map(total).collect();
    let (forecasts, history_seconds) = forecast(&totals, &input.zone, hours)?;
    let past = match input.window_seconds < QUARTER_SECONDS {
        true => Total::roll_up(&totals, QUARTER_SECONDS),
        false => totals,
    };
    Ok(ServiceDays {
        kind: match input.is_series {
            true => ValueKind::Series,
            false if input.is_in_percent() => ValueKind::Percent,
            false => ValueKind::Cores,
        },
        name: input.name,
        zone: input.zone,
        past,
        forecasts,
        history_seconds,
    })
}

/// The hours that follow the totals, and how much history they rest on.
fn forecast(totals: &[Total], zone: &TimeZone, hours: u32) -> Result<(Vec<DayForecast>, u32)> {
    let last = totals.last().context("there is no history in that time")?;
    let mut forecaster = DayForecaster::new(last.seconds, zone.clone());
    totals.iter().for_each(|total| forecaster.observe(total));
    let mut ahead = (forecaster.days_ahead(last.end()))
        .with_context(|| format!("the history ends at {}", last.end()))?;
    let start = ahead.forecasts.iter().map(|step| step.at).min();
    let end = start
        .unwrap_or_default()
        .plus_seconds(i64::from(hours) * 3600);
    ahead.forecasts.retain(|step| step.at < end);
    Ok((ahead.forecasts, ahead.history_seconds))
}

/// The aggregator's own forecast, unless another time or zone is asked about.
async fn of_group(args: &Args) -> Result<ServiceDays> {
    let (history, times) = (&args.input.history, &args.input.recording.times);
    let mut aggregator = RemoteTotals::connect(&history.remote()).await?;
    let groups = aggregator.groups().await?;
    let group = choose_group(groups.iter().map(String::as_str), history.group.as_deref())?;
    let mut range = times.range()?;
    if range.start == Timestamp::MIN {
        let seconds = history.last.unwrap_or(SECONDS_USED);
        range.start = range
            .end
            .min(daemon::now())
            .plus_seconds(-i64::from(seconds));
    }
    let past = aggregator.read(group, QUARTER_SECONDS, range).await?;
    let served = aggregator.forecast(group, args.hours).await?;
    let zone = times
        .timezone
        .clone()
        .or_else(|| TimeZone::get(&served.time_zone).ok());
    let zone = zone.unwrap_or(TimeZone::UTC);
    let is_own = times.is_given() || times.timezone.is_some() || history.last.is_some();
    let ahead = match is_own {
        true => forecast(&past, &zone, args.hours),
        false => served_steps(served),
    };
    let (forecasts, history_seconds) = ahead.with_context(|| format!("group {group}"))?;
    Ok(ServiceDays {
        name: group.into(),
        kind: ValueKind::Cores,
        zone,
        past,
        forecasts,
        history_seconds,
    })
}

fn served_steps(served: proto::GroupForecast) -> Result<(Vec<DayForecast>, u32)> {
    if served.steps.is_empty() {
        let too_little = TooLittleHistory {
            history_seconds: served.history_seconds,
            needed_seconds: served.needed_seconds,
        };
        bail!("{too_little}; `tailcast import` gives it a past from old logs or Prometheus");
    }
    let step = |step: &proto::ForecastStep| {
        let proto::ForecastStep { p10, p50, p90, .. } = *step;
        Some(DayForecast {
            target: target_of(step.target)?,
            at: step.at?.into(),
            seconds: step.seconds,
            quantiles: Quantiles { p10, p50, p90 },
        })
    };
    Ok((
        served.steps.iter().filter_map(step).collect(),
        served.history_seconds,
    ))
}

fn supply(args: &Args, days: &ServiceDays) -> Supply {
    let is_forecast = |target: &Target| days.forecasts.iter().any(|step| step.target == *target);
    let target = match args.node_requests.is_some() && days.kind != ValueKind::Series {
        true => None,
        false => [Target::Cpu, Target::Requests, Target::Throughput]
            .into_iter()
            .find(is_forecast),
    };
    let target = target.unwrap_or(Target::Requests);
    let counted = || Some(at_hand(&days.past, |total| total.nodes)?.nodes?.round());
    let nodes = args.nodes.map(f64::from).or_else(counted);
    let nodes = nodes.unwrap_or(1.0).max(1.0);
    let per_node = |total: &Total| Some(total.capacity? / total.nodes.unwrap_or(nodes));
    let measured = at_hand(&days.past, |total| total.capacity).and_then(per_node);
    let measured = measured.filter(|_| target == Target::Cpu);
    Supply {
        target,
        per_node: args
            .node_requests
            .or(measured)
            .filter(|size| size.is_normal()),
        nodes,
        target_utilisation: args.target_utilisation,
    }
}

fn as_json(report: &ForecastReport<'_>) -> Value {
    let step = |step: &DayForecast| {
        json!({
            "target": report.target_name(step.target),
            "at": step.at.seconds(),
            "seconds": step.seconds,
            "p10": step.quantiles.p10,
            "p50": step.quantiles.p50,
            "p90": step.quantiles.p90,
        })
    };
    let peak = |peak: &Peak| {
        let mut row = step(&peak.step);
        row["nodes_needed"] = peak.nodes_needed.into();
        row
    };
    let Sizing { supply, growth, .. } = report.sizing;
    let runs_out = growth
        .ok()
        .and_then(|(_, growth)| growth.runs_out)
        .map(|when| {
            json!({
                "at": when.at.seconds(),
                "earliest": when.earliest.seconds(),
                "latest": when.latest.map(Timestamp::seconds),
            })
        });
    let growth = growth.ok().map(|(target, growth)| {
        json!({
            "target": report.target_name(target),
            "per_week": growth.per_week,
            "peak": growth.peak,
            "days": growth.days,
        })
    });
    json!({
        "name": report.name,
        "time_zone": report.zone_name(),
        "history_seconds": report.history_seconds,
        "forecasts": Vec::from_iter(report.forecasts.iter().map(step)),
        "peak": peak(&report.sizing.peak),
        "days": Vec::from_iter(report.sizing.days.iter().map(peak)),
        "nodes": supply.nodes,
        "capacity": supply.capacity(),
        "growth": growth,
        "runs_out": runs_out,
        "findings": report.findings(),
    })
}
