//! What many groups cost an aggregator beyond their nodes, and how soon it serves them after a restart.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::f64::consts::TAU;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use tailcast::daemon::{block_on, now};
use tailcast::publish::Filter;
use tailcast::rpc::client::subscribe;
use tailcast::rpc::totals::RemoteTotals;
use tailcast::types::{ByTarget, Target, Total};
use tokio::task::{JoinSet, LocalSet};
use tokio::time::Instant;

use crate::agents::{Run, Template};
use crate::live::Usage;
use crate::support::fleet::{Link, Site};
use crate::support::nats::Nats;

/// As much as a forecaster learns from.
const PAST_QUARTERS: i64 = 35 * 96;
/// For loading, warming and the first save, which the figures leave out.
const LEAD_SECONDS: u32 = 100;

/// Runs the same nodes as one group, and then as a group each.
pub fn measure(groups: u32, seconds: u32, on_nats: bool) -> Result<()> {
    println!("groups | share of a core | resident | stopping | from start to every forecast");
    for count in [1, groups] {
        let nats = on_nats.then(Nats::single);
        let table = nats.as_ref().map(Nats::table).unwrap_or_default();
        let site = Site::new(&(table + "training.enabled = false"));
        block_on(LocalSet::new().run_until(row(&site, groups, count, seconds)))?;
    }
    Ok(())
}

async fn row(site: &Site, nodes: u32, groups: u32, seconds: u32) -> Result<()> {
    let mut aggregator = site.start("");
    let template = Template::warmed_up();
    let (mut remote, past) = (RemoteTotals::connect(&site.remote(None)).await?, past());
    for group in 0..groups {
        remote.import(&format!("group-{group}"), &past).await?;
    }
    let (run, agents) = play(site, template, nodes, groups, LEAD_SECONDS + seconds).await?;
    let from = run.start.0 + Duration::from_secs(LEAD_SECONDS.into());
    let usage = Usage::watch(&aggregator, from, seconds).await?;
    agents.join_all().await;
    ensure!(
        run.failed.get() == 0,
        "some calls failed:\n{}",
        aggregator.output()
    );

    let stopping = Instant::now();
    aggregator.terminate();
    let (stopping, starting) = (stopping.elapsed(), Instant::now());
    let _aggregator = site.start("");
    let template = Rc::into_inner(run).expect("the agents have ended").template;
    let _agents = play(site, template.into_inner(), nodes, groups, 60).await?;
    tokio::time::timeout(Duration::from_secs(60), every_forecast(site, groups)).await??;
    println!(
        "{groups} | {:.1}% | {} MiB | {stopping:.1?} | {:.1?}",
        100.0 * usage.cpu_seconds / f64::from(seconds),
        usage.peak_bytes >> 20,
        starting.elapsed()
    );
    Ok(())
}

/// Five weeks with a daily cycle, at the level of the busy node.
fn past() -> Vec<Total> {
    let (end, mut random) = (now().floor(900), fastrand::Rng::with_seed(1));
    let quarter = |number: i64| {
        let level = 1.0 + 0.4 * (number as f64 / 96.0 * TAU).sin() + 0.05 * random.f64();
        Total {
            start: end.plus_seconds(900 * number),
            seconds: 900,
            known_seconds: 900,
            values: ByTarget::from_fn(|target| match target {
                Target::Cpu => Some(2.0 * level),
                Target::Requests => Some(2000.0 * level),
                Target::Throughput => Some(4e7 * level),
                Target::Latency | Target::LatencyP99 | Target::ErrorRate => Some(0.03 * level),
            }),
            capacity: Some(32.0),
            nodes: Some(1.0),
            is_complete: true,
        }
    };
    (-PAST_QUARTERS..0).map(quarter).collect()
}

async fn play(
    site: &Site,
    template: Template,
    nodes: u32,
    groups: u32,
    seconds: u32,
) -> Result<(Rc<Run>, JoinSet<()>)> {
    let remote = site.remote(None);
    let greet = |number| {
        let mut hello = Link::hello(&format!("web-{number}"));
        hello.services[0].group = format!("group-{}", number % groups);
        Link::greet(&remote, hello)
    };
    // Real agents do not wait for each other either.
    let links = try_join_all((0..nodes).map(greet)).await?;
    let [stored, failed, models] = Default::default();
    let run = Rc::new(Run {
        template: RefCell::new(template),
        start: (Instant::now(), now()),
        seconds,
        stored,
        failed,
        models,
    });
    let mut agents = JoinSet::new();
    for (mut link, number) in links.into_iter().zip(0..) {
        let (run, phase) = (run.clone(), Duration::from_secs(1) * number / nodes);
        agents.spawn_local(async move { run.play(&mut link, number, phase).await });
    }
    Ok((run, agents))
}

/// Until each group's total is dependable, and has forecasts from a minute to a day ahead.
async fn every_forecast(site: &Site, groups: u32) -> Result<()> {
    let only_totals = Filter {
        nodes: vec![String::new()],
        totals: true,
        ..Filter::default()
    };
    let (mut totals, mut served) = (subscribe(site.remote(None), only_totals), BTreeSet::new());
    while served.len() < groups as usize {
        let total = totals.next().await?;
        let has = |horizon| {
            total
                .outlook
                .forecasts
                .iter()
                .any(|f| f.horizon_seconds == horizon)
        };
        if total.is_dependable(now()) && [60, 300, 86_400].into_iter().all(has) {
            served.insert(total.source.group);
        }
    }
    Ok(())
}
