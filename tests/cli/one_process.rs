//! `run` and `demo`: an agent and its aggregator in one process.

use std::fs;

use crate::support::{
    Process, eventually, failure, free_address, http_get, metric, stdout, tailcast,
};

#[test]
fn run_keeps_history_across_a_restart() {
    let directory = tempfile::tempdir().unwrap();
    let (log, grpc, http) = (
        directory.path().join("shop.log"),
        free_address(),
        free_address(),
    );
    let start = || {
        let mut run = tailcast();
        run.args(["run", "--from-start", "--listen", &grpc, "--http", &http]);
        let run = Process::start(run.arg(&log).arg("--state-dir").arg(directory.path()));
        run.wait_for_output("the dashboard is at", 30);
        run
    };
    let time = (jiff::Timestamp::now() - jiff::SignedDuration::from_secs(30))
        .strftime("%d/%b/%Y:%H:%M:%S +0000");
    let line = format!("192.0.2.1 - - [{time}] \"GET / HTTP/1.1\" 200 512 \"-\" \"curl\"\n");
    fs::write(&log, line.repeat(9)).unwrap();

    let mut first = start();
    eventually("all is counted", 30, || {
        (metric(&http, "tailcast_requests_total")? == 9.0).then_some(())
    });
    assert!(stdout(tailcast().args(["watch", &grpc, "--count", "1"])).contains("/shop"));
    assert!(http_get(&http, "/").unwrap().contains("shop"));
    assert!(first.terminate().success());

    let _second = start();
    eventually("history holds each line once", 30, || {
        let history = stdout(tailcast().args(["history", &grpc]));
        let requests = history
            .lines()
            .skip(1)
            .filter_map(|row| row.split(',').nth(3)?.parse::<f64>().ok());
        (requests.sum::<f64>() == 9.0).then_some(())
    });
}

#[test]
fn run_asks_for_a_log() {
    let directory = tempfile::tempdir().unwrap();
    let mut run = tailcast();
    run.args([
        "run",
        "--listen",
        "127.0.0.1:0",
        "--http",
        "127.0.0.1:0",
        "--state-dir",
    ]);
    assert!(failure(run.arg(directory.path()), 1).contains("no log to follow"));
}

#[test]
fn the_demo_says_that_it_is_a_replay_and_leaves_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let mut demo = tailcast();
    demo.args([
        "demo",
        "--json",
        "--count",
        "2",
        "--listen",
        "127.0.0.1:0",
        "--http",
        "127.0.0.1:0",
    ]);
    let output = demo
        .arg("--state-dir")
        .arg(directory.path())
        .output()
        .unwrap();

    let log = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && log.contains("replay"), "{log}");
    let last = output
        .stdout
        .trim_ascii()
        .rsplit(|&byte| byte == b'\n')
        .next()
        .unwrap();
    let prediction: serde_json::Value = serde_json::from_slice(last).unwrap();
    assert!(
        prediction["observed"]["cpu"].is_number() && prediction["forecasts"][0].is_object(),
        "{prediction}"
    );
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 0);
}
