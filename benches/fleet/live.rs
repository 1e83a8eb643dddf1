//! The time from agent to subscriber, and what the aggregator spends on it.

use std::cell::RefCell;
use std::process::Command;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use prost::Message;
use rustix::process::{Resource, getrlimit, setrlimit};
use tailcast::daemon::{block_on, now};
use tailcast::rpc::client::Remote;
use tailcast::rpc::proto::predictions_client::PredictionsClient;
use tailcast::rpc::{Address, proto};
use tailcast::types::Timestamp;
use tokio::task::LocalSet;
use tokio::time::Instant;

use crate::agents::{Run, Template, VALID_SECONDS};
use crate::support::fleet::{Link, Site};
use crate::support::{Process, stdout};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[arg(long, default_value_t = 5000)]
    agents: u32,
    /// From 300 on, a first model is trained and fetched by every agent on the way
    #[arg(long, default_value_t = 600)]
    pub seconds: u32,
    /// Mutual TLS, with a certificate for each agent
    #[arg(long)]
    tls: bool,
    /// The agents publish within this many milliseconds of each second's start
    #[arg(long, default_value_t = 1000)]
    spread: u64,
    /// Load these running aggregators instead, and report only what the subscriber sees
    #[arg(
        long,
        value_name = "URL",
        value_delimiter = ',',
        conflicts_with = "tls"
    )]
    pub aggregator: Vec<Address>,
}

pub fn measure(args: Args) -> Result<()> {
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    setrlimit(Resource::Nofile, files)?;
    let site = Site::new("training.first_seconds = 200");
    let aggregator = args
        .aggregator
        .is_empty()
        .then(|| start(&site, &args))
        .transpose()?;
    let remote = |holder: String, turn: u32| match &args.aggregator[..] {
        [] => site.remote(args.tls.then_some(&holder)),
        given => Remote {
            addresses: vec![given[turn as usize % given.len()].clone()],
            tls: None,
        },
    };
    let template = Template::warmed_up();
    println!(
        "{} agents, {} s, predictions of {} bytes",
        args.agents,
        args.seconds,
        template.prediction.encoded_len()
    );

    let (subscriber, expected) = (
        remote("subscriber-bench".into(), 0),
        (args.agents * args.seconds) as usize,
    );
    let (run, usage, delays) = block_on(LocalSet::new().run_until(async {
        let connecting = Instant::now();
        let open = async |number| {
            Link::open(
                &remote(format!("agent-web-{number}"), number),
                &format!("web-{number}"),
            )
            .await
        };
        let links: Vec<_> = stream::iter(0..args.agents)
            .map(open)
            .buffered(64)
            .try_collect()
            .await?;
        println!("connected in {:.1} s", connecting.elapsed().as_secs_f64());

        let start = (
            Instant::now() + Duration::from_secs(1),
            now().plus_seconds(1),
        );
        let end = start.0 + Duration::from_secs(u64::from(args.seconds) + 3);
        let listener =
            tokio::task::spawn_blocking(move || block_on(listen(subscriber, start.1, end)));
        let [stored, failed, models] = Default::default();
        let run = Rc::new(Run {
            template: RefCell::new(template),
            start,
            seconds: args.seconds,
            stored,
            failed,
            models,
        });
        let agents = links.into_iter().zip(0..).map(|(mut link, number)| {
            let (run, phase) = (
                run.clone(),
                Duration::from_millis(args.spread) * number / args.agents,
            );
            tokio::task::spawn_local(async move {
                run.play(&mut link, number, phase).await;
                link
            })
        });
        let agents = futures_util::future::try_join_all(agents.collect::<Vec<_>>());
        let usage = match &aggregator {
            Some(aggregator) => Some(Usage::watch(aggregator, start.0, args.seconds).await?),
            None => None,
        };
        let _still_connected = agents.await?;
        Ok((run, usage, listener.await??))
    }))?;

    report_delays(delays, expected);
    println!(
        "batches stored: {}, models fetched: {}, failures: {}",
        run.stored.get(),
        run.models.get(),
        run.failed.get()
    );
    usage.iter().for_each(|usage| usage.report(args.seconds));
    ensure!(
        run.failed.get() == 0,
        "some calls failed:\n{}",
        aggregator.map(|it| it.output()).unwrap_or_default()
    );
    Ok(())
}

/// The aggregator and its training get the first core, and this process the others.
fn start(site: &Site, args: &Args) -> Result<Process> {
    let last_core = std::thread::available_parallelism()?.get() - 1;
    ensure!(last_core > 0, "the benchmark needs two cores");
    stdout(Command::new("taskset").args([
        "-acp",
        &format!("1-{last_core}"),
        &std::process::id().to_string(),
    ]));
    if args.tls {
        let nodes: String = (0..args.agents)
            .map(|number| format!(" web-{number}"))
            .collect();
        site.certify(&[
            "aggregator localhost",
            "subscriber bench",
            &format!("agent{nodes}"),
        ]);
    }
    let aggregator = site.aggregator(if args.tls { "--tls tls/aggregator" } else { "" });
    let mut pinned = Command::new("taskset");
    pinned
        .current_dir(site.path(""))
        .args(["-c", "0"])
        .arg(aggregator.get_program());
    Ok(Site::serve(pinned.args(aggregator.get_args())))
}

/// The milliseconds from when each prediction was due to be sent until it was read here.
async fn listen(remote: Remote, start: Timestamp, end: Instant) -> Result<Vec<f32>> {
    let mut client = PredictionsClient::new(remote.connect().await?);
    let mut predictions = client
        .subscribe(proto::SubscribeRequest::default())
        .await?
        .into_inner();
    let mut delays = Vec::new();
    while let Ok(received) = tokio::time::timeout_at(end, predictions.message()).await {
        let prediction = received?.context("the subscription ended")?;
        let due =
            Timestamp::from(prediction.expires.unwrap_or_default()).plus_seconds(-VALID_SECONDS);
        if prediction.state() != proto::State::Stale && due >= start {
            delays.push(now().seconds_since(due) as f32 * 1000.0);
        }
    }
    Ok(delays)
}

/// A prediction that never came counts as infinitely late.
fn report_delays(mut delays: Vec<f32>, expected: usize) {
    println!("predictions received: {} of {expected}", delays.len());
    delays.resize(expected, f32::INFINITY);
    delays.sort_by(f32::total_cmp);
    let [p50, p99, p999, most] =
        [0.5, 0.99, 0.999, 1.0].map(|share| delays[((expected - 1) as f64 * share) as usize]);
    println!(
        "agent to subscriber: p50 {p50:.1} ms, p99 {p99:.1} ms, p99.9 {p999:.1} ms, max {most:.1} ms"
    );
}

#[derive(Default)]
pub struct Usage {
    pub cpu_seconds: f64,
    training_seconds: f64,
    /// Of the aggregator and its child together, sampled each second.
    pub peak_bytes: u64,
}

impl Usage {
    pub async fn watch(aggregator: &Process, start: Instant, seconds: u32) -> Result<Self> {
        let stat = |id: i32| procfs::process::Process::new(id)?.stat();
        let in_seconds = |ticks: u64| ticks as f64 / procfs::ticks_per_second() as f64;
        let (mut usage, mut before) = (Self::default(), None);
        for second in 0..=seconds {
            tokio::time::sleep_until(start + Duration::from_secs(second.into())).await;
            let own = stat(aggregator.id() as i32)?;
            let ticks = own.utime + own.stime;
            usage.cpu_seconds = in_seconds(ticks - *before.get_or_insert(ticks));
            usage.training_seconds = in_seconds((own.cutime + own.cstime) as u64);
            let children = aggregator
                .children()
                .into_iter()
                .filter_map(|child| stat(child.as_raw_pid()).ok());
            let pages = own.rss + children.map(|child| child.rss).sum::<u64>();
            usage.peak_bytes = usage.peak_bytes.max(pages * procfs::page_size());
        }
        Ok(usage)
    }

    fn report(&self, seconds: u32) {
        println!(
            "aggregator: {:.1}% of a core, and {:.0} CPU-seconds of training; at most {} MiB resident",
            100.0 * self.cpu_seconds / f64::from(seconds),
            self.training_seconds,
            self.peak_bytes >> 20
        );
    }
}
