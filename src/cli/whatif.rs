use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::input_args::{Input, InputArgs};
use super::train_args::TrainArgs;
use super::{files, output, values};
use crate::input::logs::read_requests;
use crate::model::{Model, Preset};
use crate::training::{self, MIN_WINDOWS, NodeHistory, TrainOptions};
use crate::types::Window;
use crate::web::report::whatif as report;
use crate::workload::whatif::{Answer, Boost, Question, WhatIf, chained};
use crate::workload::{Collector, Learning, Output, Sampling, WorkloadModel};

/// Ask what more traffic, or another mix, would do to a service
///
/// It learns what each request costs from one node's log and CPU, and gives the CPU demand, latency
/// and error rate under the new load, the scale at which the service saturates, and the nodes needed.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tailcast whatif --log demo/access.log.zst --metrics demo/metrics.csv --scale 3
  tailcast whatif --log access.log --metrics cpu.csv --capacity 8 --scale 3 \\
      --boost 'GET /checkout*=5' --nodes 4 --report sale.html")]
pub struct Args {
    /// The traffic, as a multiple of the input's
    #[arg(long, default_value_t = 1.0, value_name = "X", value_parser = values::scale)]
    scale: f64,

    /// Multiply the templates that match by this too; `*` stands for any text (repeatable)
    #[arg(long = "boost", value_name = "PATTERN=FACTOR")]
    boosts: Vec<Boost>,

    /// Share the load among this many nodes like the measured one
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    nodes: u32,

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
    notes: &'a [String],
}

pub fn run(args: Args) -> Result<()> {
    let is_chained = args.chained || args.training.preset == Preset::Published;
    let logs = &args.input.logs;
    let has_files = !logs.is_empty() && logs.iter().all(|log| log != Path::new("-"));
    ensure!(
        has_files || !is_chained,
        "the chained models read the log twice, so they need --log with a file"
    );
    files::check_outputs(&args.report, &args.input.files())?;
    let mut input = args.input.load()?;
    ensure!(
        !input.is_series,
        "a series has no requests to multiply: give --log, with the CPU as --metrics"
    );
    input.windows.retain(|window| window.logged_seconds > 0);

    let question = Question {
        scale: args.scale,
        boosts: args.boosts.clone(),
        nodes: args.nodes,
        target_utilisation: args.target_utilisation,
    };
    let inquiry = WhatIf::new(question, &input.windows)?;
    let model = performance_model(&input.windows, &args.training)?;
    let generated = is_chained
        .then(|| generated_windows(&args, &input.windows))
        .transpose()?;
    let answer = inquiry.answer(generated.as_ref().unwrap_or(&input.windows), model.as_ref());

    let notes = notes(&args, &input, inquiry.why_unpriced(), &answer);
    if let Some(path) = &args.report {
        let page = report::page(&input.name, &answer, &notes);
        files::write(path, &page)?;
    }
    match args.json {
        true => output::json(&Json {
            answer: &answer,
            notes: &notes,
        }),
        false => Ok(print(&answer, &notes)?),
    }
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
    let settings = args.input.log_args.settings();
    read_requests(
        &args.input.logs,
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
        None if args.input.logs.is_empty() => notes.push("There is no CPU in this history: the agent's --cpu says what to measure.".into()),
        None => notes.push("There is no CPU in the input: add --metrics for demand, saturation and nodes.".into()),
        Some(capacity) if input.capacity_is_inferred => notes.push(format!(
            "A capacity of {capacity} was inferred from the metrics. If that is wrong, so are utilisation, saturation and nodes: give --capacity."
        )),
        Some(_) => {}
    }
    if input
        .capacity
        .is_some_and(|capacity| capacity % 100.0 == 0.0)
    {
        notes
            .push("The metrics look like percentages, so \"cores\" here means those units.".into());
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
        notes.push("The log has no latency: in nginx, add $request_time to its format.".into());
    }
    if answer.latency.is_some() && args.training.effort < 1.0 {
        notes.push("With --effort below 1 the model is only partly trained, so latency and errors may stay too near today's.".into());
    }
    notes
}

fn print(answer: &Answer, notes: &[String]) -> io::Result<()> {
    let mut out = io::stdout();
    writeln!(out, "What if {}?\n", report::question(&answer.question))?;
    output::table(&report::FIGURES_HEADER, &report::figures(answer))?;
    if let Some(capacity) = &answer.capacity {
        writeln!(out)?;
        output::table(
            &report::CAPACITY_HEADER,
            &report::capacity(capacity, &answer.question),
        )?;
        writeln!(out)?;
        output::table(&report::COSTLIEST_HEADER, &report::costliest(answer))?;
    }
    let reasons = answer.caveats.iter().map(|caveat| &caveat.reason);
    reasons
        .chain(notes)
        .try_for_each(|sentence| writeln!(out, "\n{sentence}"))
}
