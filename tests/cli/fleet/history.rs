use tailcast::daemon::now;
use tailcast::rpc::history::read_group;
use tailcast::types::{Cpu, Template, TemplateCount, Timestamp, Window};

use super::assert_says;
use crate::support::fleet::{Site, Traffic, Uploader, fill_history, recent, seal};
use crate::support::{eventually, failure, json, metric, stdout};

/// 2027-01-01T00:00:00Z.
const START: i64 = 1_798_761_600;

fn window(second: i64, logged_seconds: u32, served: u32) -> Window {
    Window {
        logged_seconds,
        templates: vec![TemplateCount {
            template: Template::new("GET /"),
            served,
            rejected: 0,
        }],
        ..Window::unknown(Timestamp::from_seconds(START + second), 1)
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn history_is_exported_with_amendments_and_without_repeats() {
    let site = Site::new("");
    let _aggregator = site.start("");
    let mut uploader = Uploader::connect(&site.remote(None), "web-1").await;
    let measured = Window {
        cpu: Some(Cpu::new(0.5, 4.0, 1)),
        ..window(0, 1, 3)
    };
    let batch = seal(vec![measured, window(1, 0, 0), window(60, 1, 5)]);
    uploader.clone().store(batch.clone()).await.unwrap();
    uploader.store(batch).await.unwrap();
    uploader.store(seal(vec![window(0, 0, 4)])).await.unwrap();
    let mut odd = Uploader::connect(&site.remote(None), "=1,2").await;
    odd.store(seal(vec![window(0, 1, 9)])).await.unwrap();

    let history = |flags: &str| site.run(&format!("history {} {flags}", site.address));
    assert_eq!(
        stdout(&mut history("")),
        "timestamp,node,service,requests,cpu,latency,latency_p99,throughput,error_rate\n\
         1798761600,\"'=1,2\",shop,9,,,,,\n\
         1798761600,web-1,shop,7,0.5,,,,\n\
         1798761601,web-1,shop,,,,,,\n\
         1798761660,web-1,shop,5,,,,,\n"
    );
    assert_eq!(
        metric(&site.http, "tailcast_aggregator_repeated_batches_total"),
        Some(1.0)
    );
    assert_eq!(
        json(&mut history("--json --since 2027-01-01T00:01Z"))["requests"],
        5
    );
    assert_eq!(
        json(&mut history(
            "--json --minutes --node web-1 --until 1798761660"
        ))["requests"],
        7
    );
    assert_eq!(stdout(&mut history("--group blog")).lines().count(), 1);
    assert_says(
        failure(&mut history("--since yesterday"), 2),
        "an age such as 90m",
    );

    let group = read_group(&site.remote(None), recent("web-1", 30))
        .await
        .unwrap();
    assert_eq!(group[0].1, [window(60, 1, 5)]);
}

/// The requests in all of the site's history.
fn stored_requests(site: &Site) -> usize {
    let rows = stdout(&mut site.run(&format!("history {}", site.address)));
    let requests = rows
        .lines()
        .filter_map(|row| row.split(',').nth(3)?.parse::<usize>().ok());
    requests.sum()
}

#[test]
fn an_agent_that_is_stopped_has_sent_its_last_lines_and_a_restart_doubles_none() {
    let site = Site::new("");
    let _aggregator = site.start("");
    let write = |lines| site.log("web-1", vec![(jiff::Timestamp::now(), 1); lines]);
    let mut written = 0;
    for _ in 0..2 {
        write(3);
        let mut agent = Site::serve(&mut site.agent("web-1", ""));
        written += 3;
        eventually("a running agent stores its lines", 60, || {
            (stored_requests(&site) == written).then_some(())
        });
        write(5);
        written += 5;
        assert!(agent.terminate().success());
        eventually("the last lines are stored", 60, || {
            (stored_requests(&site) == written).then_some(())
        });
    }
}

#[test]
fn a_service_that_cannot_see_its_log_is_a_problem_and_stores_no_zeros() {
    let site = Site::new("");
    let _aggregator = site.start("");
    let mut agent = Site::serve(&mut site.agent("web-1", ""));

    site.expect_problem("cannot read one of its logs");

    assert!(agent.terminate().success());
    let rows = stdout(&mut site.run(&format!("history {}", site.address)));
    let requests = Vec::from_iter(rows.lines().skip(1).map(|row| row.split(',').nth(3)));
    assert!(requests.iter().all(|&cell| cell == Some("")), "{rows}");
    assert!(!requests.is_empty());
}

#[tokio::test]
async fn a_busy_node_costs_at_most_twenty_megabytes_a_day() {
    const MINUTES: i64 = 40;
    let site = Site::new("");
    let from = now().floor(60).plus_seconds(-60 * MINUTES);
    let bytes = fill_history(
        &site,
        &mut Traffic::busy(),
        from..from.plus_seconds(60 * MINUTES),
        1,
    )
    .await;
    let daily = bytes as f64 * 1440.0 / MINUTES as f64 / 1e6;
    assert!((5.0..=20.0).contains(&daily), "{daily} MB");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn cut_databases_are_kept_and_reported_and_history_starts_again() {
    let site = Site::new("");
    let mut aggregator = site.start("");
    let store = async || {
        let batch = seal(Traffic::busy().seconds(Timestamp::from_seconds(START), 100));
        Uploader::connect(&site.remote(None), "web-1")
            .await
            .store(batch)
            .await
            .unwrap();
    };
    store().await;
    assert!(aggregator.terminate().success());
    for name in ["history.db", "models.db"] {
        let path = site.path("state").join(name);
        let whole = std::fs::read(&path).unwrap();
        std::fs::write(path, &whole[..whole.len() / 2]).unwrap();
    }

    let _aggregator = site.start("");

    site.expect_problem("history.db.damaged-");
    site.expect_problem("models.db.damaged-");
    store().await;
    assert_eq!(
        stdout(&mut site.run(&format!("history {}", site.address)))
            .lines()
            .count(),
        101
    );
}
