//! `--history` as the input of the commands that learn from the past.

use jiff::{SignedDuration, Timestamp};
use tailcast::types::{self, Cpu, Template, TemplateCount, Window};

use crate::support::fleet::{GROUP, Site, Uploader, seal};
use crate::support::{Process, eventually, failure, json, stdout};

#[test]
fn a_fleet_is_trained_backtested_and_scaled_from_its_history() {
    let site = Site::new("");
    let _aggregator = site.start("");
    let history = format!("--history {}", site.address);
    let learn = |command: &str| site.run(&format!("{command} {history}"));
    assert!(failure(&mut learn("backtest"), 1).contains("no group yet"));

    for (node, seconds, per_second) in [("web-1", 200, 2), ("web-2", 300, 4)] {
        let now = Timestamp::now();
        let times = (1..=seconds)
            .rev()
            .map(|age| now - SignedDuration::from_secs(age));
        site.log(node, times.flat_map(|time| vec![(time, 100); per_second]));
        let mut agent = Process::start(&mut site.agent(node, "--cpu none"));
        eventually("the history is stored", 60, || {
            let rows = stdout(&mut site.run(&format!("history {} --node {node}", site.address)));
            (rows.lines().count() > seconds as usize - 2).then_some(())
        });
        agent.terminate();
    }

    let windows = |flags: &str| {
        let report = json(&mut learn(&format!(
            "backtest --online --json --horizons 1 {flags}"
        )));
        report["train_windows"].as_u64().unwrap() + report["test_windows"].as_u64().unwrap()
    };
    assert!((298..400).contains(&windows("")));
    assert!((198..298).contains(&windows(&format!("--group {GROUP} --node web-1"))));
    assert_eq!(windows("--last 2m"), 120);
    assert!((60..=61).contains(&windows("--last 2m --window 2")));

    let trained = json(&mut learn(
        "train --out fleet.model --effort 0.001 --horizons 1 --json",
    ));
    assert!(trained["windows"].as_u64().unwrap() >= 496, "{trained}");
    assert!(stdout(&mut learn("whatif --scale 2 --last 1m")).contains("equests"));

    for (flags, status, cause) in [
        ("--group other", 1, GROUP),
        ("--node web-3", 1, "no node \"web-3\""),
        ("--chained", 1, "--log"),
        ("--metrics cpu.csv", 2, "cannot be used"),
        ("--last soon", 2, "90m"),
    ] {
        let message = failure(&mut learn(&format!("whatif {flags}")), status);
        assert!(message.contains(cause), "{flags}: {message}");
    }
}

/// Three nodes of 4 cores. A request costs 10 ms, and each node's 25 a second rise to 100 for two
/// hours of the day before last.
async fn three_nodes(site: &Site, start: i64) {
    let mut rng = fastrand::Rng::with_seed(1);
    for node in ["web-1", "web-2", "web-3"] {
        let minute = |minute: i64| {
            let rate = if (600..720).contains(&minute) {
                100
            } else {
                25
            };
            let served = rng.u32(57 * rate..63 * rate);
            Window {
                logged_seconds: 60,
                templates: vec![TemplateCount {
                    template: Template::new("GET /"),
                    served,
                    rejected: 0,
                }],
                cpu: Some(Cpu::new(0.1 + served as f32 * 0.01 / 60.0, 4.0, 60)),
                ..Window::unknown(types::Timestamp::from_seconds(start + minute * 60), 60)
            }
        };
        let mut uploader = Uploader::connect(&site.remote(None), node).await;
        for windows in Vec::from_iter((0..3 * 1440).map(minute)).chunks(720) {
            uploader.store(seal(windows.into())).await.unwrap();
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn whatif_sizes_the_whole_group_at_its_busiest() {
    let site = Site::new("");
    let _aggregator = site.start("");
    let start = Timestamp::now().as_second() / 3600 * 3600 - 3 * 86_400;
    three_nodes(&site, start).await;
    let whatif = |flags: &str| {
        let command = format!(
            "whatif --history {} --scale 4 --effort 0.001 --json",
            site.address
        );
        json(&mut site.run(&format!("{command} {flags}")))
    };
    let number = |answer: &serde_json::Value, path| answer.pointer(path).unwrap().as_f64().unwrap();

    // 12 cores of work, on nodes that may each take 2.8 less their idle 0.1.
    let group = whatif("");
    assert_eq!(group["capacity"]["nodes_needed"]["busy"], 5, "{group}");
    for (path, expected) in [
        ("/question/nodes", 3.0),
        ("/today/requests_per_second", 300.0),
        ("/cpu/p50", 12.3),
        ("/capacity/cores_per_node", 4.0),
        ("/capacity/idle_cores_per_node", 0.1),
        ("/capacity/utilisation/mean", 1.025),
    ] {
        assert!(
            (number(&group, path) / expected - 1.0).abs() < 0.03,
            "{path}: {group}"
        );
    }
    assert!((600..=660).contains(&((number(&group, "/group/from") as i64 - start) / 60)));
    let six = whatif("--nodes 6");
    assert_eq!(six["capacity"]["nodes_needed"]["busy"], 5);
    assert!((number(&six, "/capacity/utilisation/mean") - 0.525).abs() < 0.02);

    assert_eq!(whatif("--since 2d")["capacity"]["nodes_needed"]["busy"], 2);
    assert_eq!(
        whatif("--node web-1")["capacity"]["nodes_needed"]["busy"],
        1
    );
    let (since, until) = (start + 600 * 60, start + 720 * 60);
    let then = whatif(&format!("--node web-1 --since {since} --until {until}"));
    assert_eq!(
        (
            &then["today"]["seconds"],
            &then["capacity"]["nodes_needed"]["busy"]
        ),
        (&7200.into(), &2.into())
    );
}
