//! The workload model's fidelity and speed on four logs.
//!
//!     cargo bench --bench workload -- DATA [--preset published] [NAME...]
//!
//! `docs/generate.md` says what DATA holds. Names pick some of the logs.

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;
use rustix::time::{ClockId, clock_gettime};
use tailcast::cli::output;
use tailcast::input::logs::read_requests;
use tailcast::model::Preset;
use tailcast::pipeline::PipelineSettings;
use tailcast::workload::{Collector, Event, Learning, Output, Sampling, WorkloadModel, fidelity};

const REQUESTS: usize = 50_000;

const LOGS: [(&str, &str); 4] = [
    ("nasa", "logs/access/nasa-1995-08-01.log.zst"),
    ("epa", "logs/access/epa-1995.log.zst"),
    ("wordpress-nginx", "wordpress/access.log.zst"),
    ("wordpress-mariadb", "wordpress/slow.log.zst"),
];

#[derive(Parser)]
struct Args {
    data: PathBuf,
    names: Vec<String>,
    #[arg(long, value_enum, default_value_t)]
    preset: Preset,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Passed by `cargo bench`.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let mut columns = Vec::new();
    let mut header = vec![""];
    for (name, path) in LOGS {
        if args.names.is_empty() || args.names.iter().any(|wanted| wanted == name) {
            columns.push(measure(args.data.join(path), &args)?);
            header.push(name);
        }
    }
    anyhow::ensure!(
        !columns.is_empty(),
        "the logs are {:?}",
        LOGS.map(|log| log.0)
    );
    let row = |index: usize| {
        let values = columns.iter().map(|column| column[index].1.clone());
        [columns[0][index].0.to_owned()]
            .into_iter()
            .chain(values)
            .collect()
    };
    let rows: Vec<Vec<String>> = (0..columns[0].len()).map(row).collect();
    println!("{}", output::aligned(&header, &rows));
    Ok(())
}

fn measure(log: PathBuf, args: &Args) -> Result<Vec<(&'static str, String)>> {
    let Args { preset, seed, .. } = *args;
    let mut collector = Collector::new(Output::Log, false, seed);
    read_requests(
        &[log],
        &PipelineSettings::default(),
        &drop,
        &mut |request, template| collector.add(request, template),
    )?;
    let (trace, mut writer) = collector.finish();

    let (model, training_seconds) = timed(|| {
        WorkloadModel::learn(
            &trace,
            Learning {
                preset,
                seed,
                effort: 1.0,
            },
            &drop,
        )
    });
    let model = model?;
    let (events, generating_seconds) = timed(|| {
        let mut text = Vec::new();
        let events = model.generate(&Sampling::plain(seed)).take(REQUESTS);
        let written = events.inspect(|&event| {
            text.clear();
            writer.write(event, &mut text);
        });
        written.collect::<Vec<Event>>()
    });

    let templates = trace.templates.len();
    let found = model.fidelity(1.0, seed);
    let (order, unordered) = (found.model.pair_divergence, found.frequency.pair_divergence);
    Ok(vec![
        ("requests", trace.events.len().to_string()),
        ("templates", templates.to_string()),
        (
            "cosine to the log",
            format!(
                "{:.5}",
                fidelity::cosine(
                    &trace.by_template(&events),
                    &trace.by_template(&trace.events),
                    templates
                )
            ),
        ),
        ("perplexity", format!("{:.3}", found.perplexity)),
        ("  Markov chain", format!("{:.3}", found.markov_perplexity)),
        (
            "  lower by",
            format!(
                "{:.1}%",
                100.0 * (1.0 - found.perplexity / found.markov_perplexity)
            ),
        ),
        ("pair divergence", format!("{order:.3}")),
        ("  by frequency", format!("{unordered:.3}")),
        ("  ratio", format!("{:.2}", order / unordered)),
        (
            "  replaying the log",
            format!("{:.3}", found.replay.pair_divergence),
        ),
        (
            "pair divergence of exact requests",
            format!("{:.3}", found.model.exact_pair_divergence),
        ),
        (
            "  by frequency",
            format!("{:.3}", found.frequency.exact_pair_divergence),
        ),
        (
            "  replaying the log",
            format!("{:.3}", found.replay.exact_pair_divergence),
        ),
        ("burstiness", format!("{:.2}", found.model.burstiness)),
        (
            "  part learned from",
            format!("{:.2}", found.replay.burstiness),
        ),
        ("  held back", format!("{:.2}", found.held_back_burstiness)),
        (
            "  by frequency",
            format!("{:.2}", found.frequency.burstiness),
        ),
        ("training, CPU s", format!("{training_seconds:.1}")),
        (
            "requests per CPU s",
            format!("{:.0}", REQUESTS as f64 / generating_seconds),
        ),
    ])
}

/// The result, and the CPU-seconds that it took.
fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let now = || {
        let time = clock_gettime(ClockId::ProcessCPUTime);
        time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
    };
    let start = now();
    (work(), now() - start)
}
