//! The main job: nginx's log, through an agent and an aggregator, to a subscriber.

use std::fs;
use std::process::Command;

use crate::programs::Nginx;
use crate::programs::load::Load;
use crate::support::{Process, eventually, free_address, json, metric, stdout, tailcast};

#[test]
#[ignore = "needs nginx and grpcurl"]
fn a_model_is_trained_unasked_and_its_predictions_reach_grpcurl() {
    let directory = tempfile::tempdir().unwrap();
    let config = directory.path().join("tailcast.toml");
    fs::write(
        &config,
        "[aggregator.training]\nfirst_seconds = 125\nnice = 0",
    )
    .unwrap();
    let (nginx, address, agent_http) = (Nginx::start(), free_address(), free_address());

    let mut aggregator = tailcast();
    aggregator
        .args([
            "aggregator",
            "--listen",
            &address,
            "--http",
            "127.0.0.1:0",
            "--config",
        ])
        .arg(&config);
    let mut aggregator = Process::start(
        aggregator
            .arg("--state-dir")
            .arg(directory.path().join("aggregator")),
    );
    let mut agent = tailcast();
    agent.args([
        "agent",
        "--node",
        "web-1",
        "--aggregator",
        &address,
        "--listen",
        "127.0.0.1:0",
        "--http",
        &agent_http,
    ]);
    let mut agent = Process::start(
        agent
            .arg(&nginx.access_log)
            .arg("--state-dir")
            .arg(directory.path().join("agent")),
    );
    agent.wait_for_output("/metrics", 30);
    let load = Load::start(&nginx.address, 200.0);

    let model =
        || json(tailcast().args(["watch", &address, "--json", "--count", "1"]))["model"].clone();
    assert!(model().is_null());
    let version = eventually("the agent runs a trained model", 400, || {
        std::thread::sleep(std::time::Duration::from_secs(1));
        model().as_str().map(str::to_owned)
    });

    let mut grpcurl = Command::new("grpcurl");
    grpcurl.args([
        "-plaintext",
        "-d",
        r#"{"nodes": ["web-1"]}"#,
        &address,
        "tailcast.v1.Predictions/Subscribe",
    ]);
    let subscriber = Process::start(&mut grpcurl);
    subscriber.wait_for_output(&version, 30);
    subscriber.wait_for_output("\"p90\"", 30);

    let sent = load.stop() as f64;
    eventually("the agent has counted every request", 30, || {
        (metric(&agent_http, "tailcast_requests_total")? == sent).then_some(())
    });
    let starts = eventually("history holds every request", 60, || {
        let history = stdout(tailcast().args(["history", &address]));
        let column = |index| {
            history
                .lines()
                .skip(1)
                .map(move |row: &str| row.split(',').nth(index).unwrap().to_owned())
        };
        let requests: f64 = column(3).filter_map(|cell| cell.parse::<f64>().ok()).sum();
        (requests == sent).then(|| {
            column(0)
                .map(|cell| cell.parse().unwrap())
                .collect::<Vec<f64>>()
        })
    });
    assert!(
        starts.windows(2).all(|pair| pair[1] - pair[0] == 1.0),
        "a window is missing"
    );
    assert!(agent.terminate().success() && aggregator.terminate().success());
}
