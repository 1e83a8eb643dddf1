use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use serde::Serialize;

use super::log_args::LogArgs;
use super::{files, output, values};
use crate::input::logs::read_requests;
use crate::logs::Kind;
use crate::model::Preset;
use crate::workload::fidelity::Likeness;
use crate::workload::{
    Collector, Event, Fidelity, Learning, MOST_EVENTS, Output, Sampling, Trace, WorkloadModel,
    Writer, pattern,
};

const BLOCK_BYTES: usize = 64 * 1024;

/// Write a synthetic workload with a log's mix, order and bursts
///
/// The workload goes to stdout, and a report on its fidelity to stderr. With --out, the report goes
/// to stdout. The workload holds real URLs or SQL values from the log.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tailcast generate --log access.log --count 50000 > synthetic.log
  tailcast generate --log access.log --duration 10m --scale 3 \\
      --output k6 --out load.js
  tailcast generate --log slow.log --count 10000 --output sql --out reads.sql")]
pub struct Args {
    /// Logs or globs to learn from: plain, .gz, .zst, or - for standard input
    #[arg(long, required = true, num_args = 1.., value_name = "LOG")]
    log: Vec<PathBuf>,

    /// How many requests to write [default: enough to last as long as the log]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,

    /// How long the workload lasts, such as 90s, 10m or 1h30m
    #[arg(long, conflicts_with = "count", value_parser = values::duration)]
    duration: Option<f64>,

    /// The rate, as a multiple of the log's
    #[arg(long, default_value_t = 1.0, value_name = "X", value_parser = values::scale)]
    scale: f64,

    /// What to write
    #[arg(long, value_enum, default_value = "log")]
    output: Output,

    /// Write the workload to this file
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,

    /// Let k6 and SQL output hold writes too. They will change the target's data
    #[arg(long)]
    writes: bool,

    /// Below 1 visits keep to the likeliest paths, and above 1 they wander
    #[arg(long, default_value_t = 1.0, value_name = "T", value_parser = |text: &str| values::number(text, 0.05, 10.0))]
    temperature: f64,

    /// Open the workload with this template, as `inspect --templates` spells it (repeatable)
    #[arg(long, value_name = "TEMPLATE")]
    start_with: Vec<String>,

    /// The same seed and log give the same workload
    #[arg(long, default_value_t = 1)]
    seed: u64,

    /// `published` is the paper's model: one sequence of requests, with no clients or timing
    #[arg(long, value_enum, default_value_t)]
    preset: Preset,

    /// Multiplies the most epochs that training may take: 0.1 for a quick look
    #[arg(long, default_value_t = 1.0, value_name = "FACTOR", value_parser = values::effort)]
    effort: f64,

    /// Report as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    logs: LogArgs,
}

#[derive(Serialize)]
struct GenerateReport {
    requests: u64,
    seconds: f64,
    log_requests: usize,
    left_out: u64,
    templates: usize,
    fidelity: Fidelity,
}

pub fn run(args: Args) -> Result<()> {
    files::check_outputs(&args.out, &args.log)?;
    let (trace, mut writer, left_out) = read(&args)?;
    let opening = args.start_with.iter().map(|name| find_kind(name, &trace));
    let sampling = Sampling {
        scale: args.scale,
        temperature: args.temperature as f32,
        opening: opening.collect::<Result<_>>()?,
        seed: args.seed,
    };
    let learning = Learning {
        preset: args.preset,
        seed: args.seed,
        effort: args.effort,
    };
    let model = WorkloadModel::learn(&trace, learning, &output::progress("learning"))?;

    let whole_log = (trace.events.len() as f64 * args.scale).ceil() as u64;
    let count = args.count.unwrap_or(if args.duration.is_some() {
        u64::MAX
    } else {
        whole_log
    });
    let events = lasting(model.generate(&sampling), args.duration).take(count as usize);
    let (requests, seconds) = match &args.out {
        None => write(events, &mut writer, io::stdout().lock())?,
        Some(path) => File::create(path)
            .and_then(|file| write(events, &mut writer, file))
            .with_context(|| files::cannot_write(path))?,
    };
    let report = GenerateReport {
        requests,
        seconds,
        log_requests: trace.events.len(),
        left_out,
        templates: trace.templates.len(),
        fidelity: model.fidelity(sampling.temperature, args.seed),
    };
    let text = if args.json {
        serde_json::to_string(&report)?
    } else {
        report.text()
    };
    match args.out {
        Some(_) => writeln!(io::stdout(), "{text}")?,
        None => writeln!(io::stderr(), "{text}")?,
    }
    Ok(())
}

fn read(args: &Args) -> Result<(Trace, Writer, u64)> {
    let mut collector = Collector::new(args.output, args.writes, args.seed);
    let (totals, format) = read_requests(
        &args.log,
        &args.logs.settings(),
        &output::progress("reading"),
        &mut |request, template| {
            collector.add(request, template);
        },
    )?;
    match (args.output, format.kind == Kind::Access) {
        (Output::K6, false) => {
            bail!("--output k6 needs an access log, and this is {format}: use --output sql")
        }
        (Output::Sql, true) => {
            bail!("--output sql needs a query log, and this is {format}: use --output k6")
        }
        _ => {}
    }
    let (events, unparsed) = (totals.events, totals.unparsed);
    tracing::info!("read {events} requests as {format}, and left out {unparsed} unparsed lines");
    let left_out = collector.left_out();
    if left_out > 0 {
        let writes = if args.writes || args.output == Output::Log {
            ""
        } else {
            "are not plain reads (see --writes), "
        };
        tracing::info!(
            "left out {left_out} requests that {writes}cannot be sent again or have no time"
        );
    }
    let (trace, writer) = collector.finish();
    if trace.events.len() == MOST_EVENTS {
        tracing::info!("only the last {MOST_EVENTS} requests are learned from");
    }
    Ok((trace, writer, left_out))
}

/// The commonest request of the template with this very text, or else of those that match it as a pattern.
fn find_kind(name: &str, trace: &Trace) -> Result<usize> {
    let templates = match trace
        .templates
        .iter()
        .position(|template| template.text() == name)
    {
        Some(index) => vec![index],
        None => pattern::find(name, &trace.templates)?,
    };
    Ok(trace.commonest_kind(&templates))
}

fn lasting(
    events: impl Iterator<Item = Event>,
    seconds: Option<f64>,
) -> impl Iterator<Item = Event> {
    let mut start = None;
    events.take_while(move |event| {
        let elapsed = event.time.seconds_since(*start.get_or_insert(event.time));
        seconds.is_none_or(|seconds| elapsed < seconds)
    })
}

/// Returns how many requests it wrote, and over how many seconds they arrive.
fn write(
    events: impl Iterator<Item = Event>,
    writer: &mut Writer,
    mut out: impl Write,
) -> io::Result<(u64, f64)> {
    let mut block = Vec::from(writer.frame.0);
    let (mut requests, mut seconds, mut start) = (0, 0.0, None);
    for event in events {
        writer.write(event, &mut block);
        requests += 1;
        seconds = event.time.seconds_since(*start.get_or_insert(event.time));
        if block.len() >= BLOCK_BYTES {
            out.write_all(&block)?;
            block.clear();
        }
    }
    block.extend(writer.frame.1.bytes());
    out.write_all(&block)?;
    out.flush()?;
    Ok((requests, seconds))
}

impl GenerateReport {
    fn text(&self) -> String {
        let Self {
            requests,
            seconds,
            log_requests,
            templates,
            fidelity,
            ..
        } = self;
        let row = |name: &str, likeness: Likeness| {
            let Likeness {
                cosine,
                pair_divergence,
                exact_pair_divergence,
                burstiness,
            } = likeness;
            vec![
                name.into(),
                format!("{cosine:.4}"),
                format!("{pair_divergence:.3}"),
                format!("{exact_pair_divergence:.3}"),
                format!("{burstiness:.2}"),
            ]
        };
        let held_back = Likeness {
            cosine: 1.0,
            pair_divergence: 0.0,
            exact_pair_divergence: 0.0,
            burstiness: fidelity.held_back_burstiness,
        };
        let rows = [
            row("the held-back requests", held_back),
            row("this model", fidelity.model),
            row("sampling by frequency", fidelity.frequency),
            row("replaying the earlier log", fidelity.replay),
        ];
        format!(
            "Wrote {requests} requests over {seconds:.1} s, learned from {log_requests} in {templates} templates.\n\
             Fidelity, against the last {} requests of the log:\n\n{}\n\n\
             Perplexity on them is {:.2}; a Markov chain's is {:.2}.",
            fidelity.held_back_requests,
            output::aligned(
                &[
                    "",
                    "mix (cosine)",
                    "order (pair divergence)",
                    "of exact requests",
                    "burstiness"
                ],
                &rows
            ),
            fidelity.perplexity,
            fidelity.markov_perplexity,
        )
    }
}
