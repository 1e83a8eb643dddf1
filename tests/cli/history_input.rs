//! `--history` as the input of the commands that learn from the past.

use jiff::{SignedDuration, Timestamp};

use crate::support::fleet::{GROUP, Site};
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
