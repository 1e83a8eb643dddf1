use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::input_args::{Input, InputArgs};
use super::train_args::TrainArgs;
use super::{files, output, values};
use crate::daemon;
use crate::input::logs::read_requests;
use crate::model::Model;
use crate::rpc::busiest::{BusiestTime, read_busiest};
use crate::training::{self, MIN_WINDOWS, NodeHistory, TrainOptions};
use crate::types::Window;
use crate::web::report::whatif::{self as report, CpuUnit};
use crate::workload::whatif::{Answer, Boost, Question, WhatIf, chained};
use crate::workload::{Collector, Learning, Output, Sampling, WorkloadModel};

/// A group is sized for its busiest time in so many of the last seconds.
const WEEK_SECONDS: u32 = 7 * 86_400;

/// Ask what more traffic, or another mix, would do to a service
///
/// It learns what each request costs from a log and its CPU, and gives the CPU demand, latency and
/// error rate under the new load, the scale at which the service saturates, and the nodes needed.
/// With --history it sizes a whole group, at its busiest hour of the past week.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tailcast whatif --log demo/access.log.zst --metrics demo/metrics.csv --scale 3
  tailcast whatif --log access.log --metrics cpu.csv --capacity 8 --scale 3 \\
      --boost 'GET /checkout*=5' --nodes 4 --report sale.html
  tailcast whatif --history 127.0.0.1:7450 --group shop --scale 4")]
pub struct Args {
    /// The traffic, as a multiple of the input's
    #[arg(long, default_value_t = 1.0, value_name = "X", value_parser = values::scale)]
    scale: f64,

    /// Multiply the templates that match by this too; `*` stands for any text (repeatable)
    #[arg(long = "boost", value_name = "PATTERN=FACTOR")]
    boosts: Vec<Boost>,

    /// Share the load among this many nodes like the measured ones [default: as many as were measured]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    nodes: Option<u32>,

    /// The share of its CPU that a node should stay under, for the count of nodes needed
    #[arg(long, alias = "target-utilization", default_value = "0.7", value_name = "SHARE", value_parser = |text: &str| values::share(text, 0.01, 1.0))]
    target_utilisation: f64,

    /// Draw the traffic from the workload LSTM instead of the input's own windows, as --preset published does
    #[arg(long)]
    chained: bool,

    /// Also write the answer as an HTML page
    #[arg(long, value_name = "HTML")]
    report: Option<PathBuf>,

    /// Print JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    input: InputArgs,

    #[command(flatten)]
    training: TrainArgs,
}

#[derive(Serialize)]
struct Json<'a> {
    #[serde(flatten)]
    answer: &'a Answer,
    cpu_unit: CpuUnit,
    group: Option<MeasuredGroup>,
    notes: &'a [String],
}

/// What a group's figures for today rest on. Times are Unix seconds.
#[derive(Serialize)]
struct MeasuredGroup {
    name: String,
    nodes: f64,
    from: i64,
    until: i64,
}

pub fn run(args: Args) -> Result<()> {
    let is_chained = args.chained || !args.training.preset.settings().workload.has_visits;
    let logs = &args.input.recording.logs;
    let has_files = !logs.is_empty() && logs.iter().all(|log| log != Path::new("-"));
    ensure!(
        has_files || !is_chained,
        "the chained models read the log twice, so they need --log with a file"
    );
    files::check_outputs(&args.report, &args.input.files())?;
    let (mut input, group) = match args.input.history.is_group() {
        true => load_group(&args.input).map(|(input, group)| (input, Some(group)))?,
        false => (args.input.load()?, None),
    };
    ensure!(
        !input.is_series,
        "a series has no requests to multiply: give --log, with the CPU as --metrics"
    );
    input.windows.retain(|window| window.logged_seconds > 0);
    let (measured_nodes, today) = match &group {
        Some(group) => {
            let before = |time| (input.windows).partition_point(|w| w.end().seconds() <= time);
            let hour = before(group.from)..before(group.until).max(before(group.from) + 1);
            (group.nodes, &input.windows[hour])
        }
        None => (1.0, &input.windows[..]),
    };

    let question = Question {
        scale: args.scale,
        boosts: args.boosts.clone(),
        nodes: args.nodes.unwrap_or(measured_nodes.round().max(1.0) as u32),
        target_utilisation: args.target_utilisation,
    };
    let what_if = WhatIf::new(question, &input.windows)?.for_group(measured_nodes, today);
    let model = performance_model(&input.windows, &args.training)?;
    let generated = is_chained
        .then(|| generated_windows(&args, &input.windows))
        .transpose()?;
    let answer = what_if.answer(generated.as_deref().unwrap_or(today), model.as_ref());

    let notes = notes(&args, &input, what_if.why_unpriced(), &answer);
    let cpu_unit = match input.is_in_percent() {
        true => CpuUnit::Percent,
        false => CpuUnit::Cores,
    };
    if let Some(path) = &args.report {
        let page = report::page(&input.name, &answer, cpu_unit, &notes);
        files::write(path, &page)?;
    }
    match args.json {
        true => output::json(&Json {
            answer: &answer,
            cpu_unit,
            group,
            notes: &notes,
        }),
        false => Ok(print(
            &answer,
            group.map(|_| &*input.name),
            cpu_unit,
            &notes,
        )?),
    }
}

/// All the nodes' windows added up, in and around their busiest hour.
fn load_group(args: &InputArgs) -> Result<(Input, MeasuredGroup)> {
    let wanted = (args.history).selection(args.recording.times.range()?, WEEK_SECONDS);
    let BusiestTime {
        group,
        windows,
        hour,
        nodes,
    } = daemon::block_on(read_busiest(&args.history.remote(), wanted))?;
    let name = format!(
        "group {group} at its busiest, from {} to {}, on {nodes:.0} {}",
        hour.start,
        hour.end,
        if nodes < 1.5 { "node" } else { "nodes" }
    );
    let measured = MeasuredGroup {
        name: group,
        nodes,
        from: hour.start.seconds(),
        until: hour.end.seconds(),
    };
    Ok((args.stored(name, windows)?, measured))
}

/// `None` if the input is too short to train on, in which case it can still be priced.
fn performance_model(windows: &[Window], args: &TrainArgs) -> Result<Option<Arc<Model>>> {
    if windows.len() < MIN_WINDOWS {
        return Ok(None);
    }
    let history = NodeHistory {
        windows: windows.to_vec(),
    };
    let options = TrainOptions {
        horizons: vec![0],
        ..args.options()
    };
    let model = training::train(&[history], &options, &output::progress("training"))?;
    Ok(Some(Arc::new(model)))
}

fn generated_windows(args: &Args, windows: &[Window]) -> Result<Vec<Window>> {
    let TrainArgs {
        seed,
        preset,
        effort,
        ..
    } = args.training;
    let span = windows[0].start..windows[windows.len() - 1].end();
    let mut collector = Collector::new(Output::Log, true, seed);
    let settings = args.input.recording.log_args.settings();
    read_requests(
        &args.input.recording.logs,
        &settings,
        &output::progress("reading"),
        &mut |request, template| {
            if request.end.is_some_and(|end| span.contains(&end)) {
                collector.add(request, template);
            }
        },
    )?;
    let (trace, _) = collector.finish();
    let model = WorkloadModel::learn(
        &trace,
        Learning {
            preset,
            seed,
            effort,
        },
        &output::progress("learning"),
    )?;
    Ok(chained::windows(
        model.generate(&Sampling::plain(seed)),
        &trace,
        windows,
    ))
}

/// What the input could not tell, and how to mend that.
fn notes(args: &Args, input: &Input, why_unpriced: Option<&str>, answer: &Answer) -> Vec<String> {
    let mut notes = Vec::new();
    match input.capacity {
        _ if let Some(reason) = why_unpriced => notes.push(format!("CPU demand, saturation and nodes are left out: {reason}.")),
        None if args.input.history.is_given() => notes.push("There is no CPU in this history: the agent's --cpu says what to measure.".into()),
        None => notes.push("There is no CPU in the input: add --metrics for demand, saturation and nodes.".into()),
        Some(capacity) if input.capacity_is_inferred => notes.push(format!(
            "A capacity of {capacity} was inferred from the metrics. If that is wrong, so are utilisation, saturation and nodes: give --capacity."
        )),
        Some(_) => {}
    }
    if input.windows.len() < MIN_WINDOWS {
        let windows = input.windows.len();
        notes.push(format!("Latency and errors are learned from at least {MIN_WINDOWS} windows, and the input has {windows}."));
    } else if [answer.today.latency, answer.today.latency_p99].contains(&Some(0.0)) {
        notes.push(
            "The log gives a latency of 0 for nearly every request, which is too coarse to scale."
                .into(),
        );
    } else if answer.latency.is_none() {
        notes.push("No latency was read. If the log has one, give its --format; if not, in nginx add $request_time.".into());
    }
    if answer.latency.is_some() && args.training.effort < 1.0 {
        notes.push("With --effort below 1 the model is only partly trained, so latency and errors may stay too near today's.".into());
    }
    notes
}

fn print(answer: &Answer, group: Option<&str>, unit: CpuUnit, notes: &[String]) -> io::Result<()> {
    let mut out = io::stdout();
    writeln!(out, "What if {}?\n", report::question(&answer.question))?;
    if let Some(group) = group {
        writeln!(out, "Today is {group}.\n")?;
    }
    output::table(&report::FIGURES_HEADER, &report::figures(answer, unit))?;
    if let Some(capacity) = &answer.capacity {
        writeln!(out)?;
        output::table(
            &report::CAPACITY_HEADER,
            &report::capacity(capacity, &answer.question, unit),
        )?;
        writeln!(out)?;
        output::table(
            &report::costliest_header(unit),
            &report::costliest(answer, unit),
        )?;
    }
    let reasons = answer.caveats.iter().map(|caveat| &caveat.reason);
    reasons
        .chain(notes)
        .try_for_each(|sentence| writeln!(out, "\n{sentence}"))
}
