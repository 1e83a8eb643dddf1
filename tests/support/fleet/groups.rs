//! A group's totals as users meet them. Each scenario runs on SQLite, and on NATS with two replicas.

use std::time::{Duration, Instant};

use tailcast::daemon::now;
use tailcast::publish::Filter;
use tailcast::rpc::client::subscribe;
use tailcast::rpc::totals::RemoteTotals;
use tailcast::rpc::{proto, target_of};
use tailcast::types::{
    Cpu, Outlook, Prediction, Target, Template, TemplateCount, Timestamp, Total, Window,
};

use super::{GROUP, Link, Site, Uploader, message, seal};
use crate::support::{failure, http_get, metric, stdout};

const DAY: i64 = 86_400;

/// The first total of the group that meets a condition.
pub async fn total_where(site: &Site, holds: impl Fn(&Prediction) -> bool) -> Prediction {
    let mut subscriber = subscribe(site.remote(None), Filter::everything());
    let mut last = None;
    let search = async {
        loop {
            match subscriber.next().await {
                Ok(total) if total.source.node.is_empty() && holds(&total) => return total,
                Ok(total) if total.source.node.is_empty() => last = Some(total),
                _ => {}
            }
        }
    };
    let found = tokio::time::timeout(Duration::from_secs(180), search).await;
    found.unwrap_or_else(|_| panic!("no such total came; the last was {last:?}"))
}

/// The upper forecast of requests for just that horizon.
pub fn upper(total: &Prediction, horizon_seconds: u32) -> Option<f64> {
    let forecast = total.outlook.forecast(Target::Requests, horizon_seconds)?;
    (forecast.horizon_seconds == horizon_seconds).then_some(forecast.quantiles.p90)
}

fn has_nodes(total: &Prediction, nodes: &str) -> bool {
    total
        .outlook
        .nodes
        .is_some_and(|own| own.to_string() == nodes)
}

/// Plays nodes that each report this request rate, until the task is aborted.
async fn report(site: &Site, nodes: &[&str], requests: f64) -> tokio::task::JoinHandle<()> {
    let mut links = Vec::new();
    for node in nodes {
        links.push(Link::open(&site.remote(None), node).await.unwrap());
    }
    let mut outlook = Outlook::default();
    outlook.observed[Target::Requests] = Some(requests);
    tokio::spawn(async move {
        loop {
            let start = now().floor(1).plus_seconds(-1);
            for link in &links {
                link.live.publish(message(start, outlook.clone())).await;
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    })
}

/// `other` is a replica of `site`, or the same once more. It starts when `site` has stopped.
pub async fn members_outlive_the_aggregator(site: &Site, other: &Site) {
    let mut aggregator = site.start("");
    let staying = report(site, &["web-1", "web-2"], 100.0).await;
    let killed = report(site, &["web-3"], 100.0).await;
    let retired = Link::open(&site.remote(None), "web-4").await.unwrap();
    let last = message(now().floor(1).plus_seconds(-1), Outlook::default());
    retired.live.publish(last.clone()).await;
    total_where(site, |total| {
        total.outlook.nodes.is_some_and(|n| n.expected == 4)
    })
    .await;
    let state = proto::State::Left.into();
    retired
        .live
        .publish(proto::Prediction { state, ..last })
        .await;
    total_where(site, |total| {
        has_nodes(total, "3 of 3") && total.state.is_dependable()
    })
    .await;

    killed.abort();
    let held = total_where(site, |total| has_nodes(total, "2 of 3")).await;
    assert_eq!(held.outlook.observed[Target::Requests], None);
    assert!(upper(&held, 60) >= Some(300.0), "{held:?}");

    staying.abort();
    assert!(aggregator.terminate().success());
    let _aggregator = other.start("");
    let _staying = report(other, &["web-1", "web-2"], 100.0).await;
    let is_held = |total: &Prediction| has_nodes(total, "2 of 3") && upper(total, 60).is_some();
    let held = total_where(other, is_held).await;
    assert!(
        held.state.is_dependable() && upper(&held, 60) >= Some(300.0),
        "{held:?}"
    );
    let page = http_get(&other.http, "/metrics").unwrap();
    let stale = r#"tailcast_state{node="web-3",service="shop",group="shop",state="stale"}"#;
    assert!(page.contains(stale) && !page.contains("web-4"), "{page}");
    assert_eq!(
        metric(&other.http, "tailcast_group_nodes_expected"),
        Some(3.0)
    );

    let forget = |node: &str| other.run(&format!("nodes forget {node} --state-dir state"));
    for (node, reason) in [("web-1", "still reporting"), ("web-9", "no node")] {
        let refusal = failure(&mut forget(node), 1);
        assert!(refusal.contains(reason), "{refusal}");
    }
    stdout(&mut forget("web-3"));
    let whole = total_where(other, |total| has_nodes(total, "2 of 2")).await;
    assert_eq!(whole.outlook.observed[Target::Requests], Some(200.0));
    assert!(!http_get(&other.http, "/metrics").unwrap().contains("web-3"));
}

/// A node's requests per second: 50, and three times that from half an hour after `start`'s time
/// of day, for eight hours.
pub fn daily_rate(start: Timestamp, at: Timestamp) -> u32 {
    match (at.seconds() - start.seconds() - 1800).rem_euclid(DAY) {
        ..28_800 => 150,
        _ => 50,
    }
}

fn minute(start: Timestamp, per_second: u32) -> Window {
    Window {
        logged_seconds: 60,
        templates: vec![TemplateCount {
            template: Template::new("GET /"),
            served: 60 * per_second,
            rejected: 0,
        }],
        cpu: Some(Cpu::new(per_second as f32 / 100.0, 4.0, 60)),
        ..Window::unknown(start, 60)
    }
}

/// The eight days before `start`, by the minute.
fn past_days(start: Timestamp, nodes: u32) -> Vec<Window> {
    let starts = (-8 * 1440..0).map(|minute| start.plus_seconds(60 * minute));
    starts
        .map(|at| minute(at, nodes * daily_rate(start, at)))
        .collect()
}

/// The stored quarters before `until`, once they meet a condition.
pub async fn quarters_where(
    site: &Site,
    until: Timestamp,
    holds: impl Fn(&[Total]) -> bool,
) -> Vec<Total> {
    let deadline = Instant::now() + Duration::from_secs(180);
    let mut remote = RemoteTotals::connect(&site.remote(None)).await.unwrap();
    loop {
        match remote.read(GROUP, 900, Timestamp::MIN..until).await {
            Ok(totals) if holds(&totals) => return totals,
            read => assert!(
                Instant::now() < deadline,
                "{:?}",
                read.map(|all| all.last().copied())
            ),
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

/// Waits until the live total foresees the rise of so many times `daily_rate`, and its end.
pub async fn expect_daily_rise(site: &Site, times: f64) {
    total_where(site, |total| {
        let median = |hours: u32| {
            let mut forecasts = total.outlook.forecasts.iter();
            let wanted = (Target::Requests, hours * 3600);
            let found = forecasts.find(|f| (f.target, f.horizon_seconds) == wanted);
            found.map_or(f64::NAN, |forecast| forecast.quantiles.p50 / times)
        };
        (median(1) - 150.0).abs() < 15.0
            && (median(3) - 150.0).abs() < 15.0
            && (median(12) - 50.0).abs() < 5.0
    })
    .await;
}

/// History is sent to `site`, and looked for at `other`: a replica, or the same once more.
pub async fn late_history_reaches_totals_and_forecasts(site: &Site, other: &Site) {
    let start = now().floor(900);
    let settled = start.plus_seconds(-900);
    let _nodes = report(site, &["web-1", "web-2"], 50.0).await;
    total_where(other, |total| has_nodes(total, "2 of 2")).await;
    let mut remote = RemoteTotals::connect(&other.remote(None)).await.unwrap();
    let early = remote.forecast(GROUP, 48).await.unwrap();
    assert!(early.steps.is_empty() && early.history_seconds < early.needed_seconds);

    let requests = |totals: &[Total]| totals.iter().map(Total::requests).sum::<f64>().round();
    let mut days = past_days(start, 1);
    days.retain(|window| window.start < settled);
    let each = days.iter().map(Window::requests).sum::<u64>() as f64;
    for (node, nodes) in [("web-1", 1.0), ("web-2", 2.0)] {
        let mut uploader = Uploader::connect(&site.remote(None), node).await;
        uploader.store(seal(past_days(start, 1))).await.unwrap();
        let totals = quarters_where(other, settled, |all| requests(all) == nodes * each).await;
        assert_eq!(
            (totals[0].nodes, totals[0].capacity),
            (Some(nodes), Some(4.0 * nodes))
        );
    }

    let imported = Vec::from_iter(past_days(start, 2).iter().map(Total::of));
    for _ in 0..2 {
        let reply = remote.import(GROUP, &imported).await.unwrap();
        assert_eq!((reply.stored, reply.skipped), (8 * 1440, 0));
        assert_eq!(
            requests(&quarters_where(site, settled, |_| true).await),
            2.0 * each
        );
    }
    expect_daily_rise(other, 2.0).await;

    // A group that is only imported has its days ahead too.
    remote.import("imported", &imported).await.unwrap();
    assert_eq!(remote.groups().await.unwrap(), ["imported", GROUP]);
    let mut steps = remote.forecast("imported", 48).await.unwrap().steps;
    steps.retain(|step| target_of(step.target) == Some(Target::Requests));
    assert_eq!(steps.len(), 192);
    let peak = steps.iter().map(|step| step.p50).fold(0.0, f64::max);
    assert!((270.0..330.0).contains(&peak), "{peak}");
}
