//! A real Prometheus as input, over TLS and with a password.

use std::fmt::Write;
use std::fs;
use std::process::Command;

use crate::support::fleet::Site;
use crate::support::{Process, failure, free_address, json, stdout};

/// The bcrypt hash of `hunter2`.
const HASH: &str = "$2b$04$FOCHXC1oHhiZ05aroCrvquOUrHWirOZodSHFjIeCoVD9S/erzC4Ym";
const DAY: i64 = 86_400;

/// A node's requests in each second of a minute: 10, and 30 from 09:00 to 11:00.
fn rate(minute: i64) -> i64 {
    if (9..11).contains(&(minute % DAY / 3600)) {
        30
    } else {
        10
    }
}

/// With two nodes' counters for the eight days before `end`, which are 11,520 minutes.
fn prometheus(site: &Site, address: &str, end: i64) -> Process {
    let mut samples = String::from("# TYPE requests counter\n");
    for node in ["web-1", "web-2"] {
        let mut total = 0;
        for time in (end - 8 * DAY..=end).step_by(60) {
            writeln!(samples, "requests_total{{node=\"{node}\"}} {total} {time}").unwrap();
            total += 60 * rate(time);
        }
    }
    fs::write(site.path("samples"), samples + "# EOF\n").unwrap();
    let run = |program: &str, arguments: &str| {
        let mut command = Command::new(program);
        command
            .current_dir(site.path(""))
            .args(arguments.split(' '));
        command
    };
    let backfill = "tsdb create-blocks-from openmetrics --max-block-duration=200h samples data";
    stdout(&mut run("promtool", backfill));

    site.certify(&["aggregator localhost"]);
    let web = format!(
        "tls_server_config:\n  cert_file: tls/aggregator/cert.pem\n  key_file: tls/aggregator/key.pem\n\
         basic_auth_users:\n  ops: {HASH}\n"
    );
    fs::write(site.path("web.yml"), web).unwrap();
    fs::write(site.path("prometheus.yml"), "").unwrap();
    let flags = format!(
        "--config.file=prometheus.yml --web.config.file=web.yml --storage.tsdb.path=data --web.listen-address={address}"
    );
    let process = Process::start(&mut run("prometheus", &flags));
    process.wait_for_output("ready to receive web requests", 60);
    process
}

#[test]
#[ignore = "needs Prometheus"]
fn prometheus_gives_every_minute_of_eight_days_once() {
    let (site, address) = (Site::new(""), free_address());
    let end = jiff::Timestamp::now().as_second() / DAY * DAY;
    let _prometheus = prometheus(&site, &address, end);
    fs::write(site.path("password"), "ops:hunter2\n").unwrap();
    fs::write(site.path("wrong"), "ops:hunter3\n").unwrap();
    let url = format!("https://{}", address.replace("127.0.0.1", "localhost"));
    let ask = |command: &str, query: &str, secret: &str| {
        let mut command = site.run(&format!(
            "{command} {url} --query {query} --until {end} --basic-auth-file {secret}"
        ));
        command.env("SSL_CERT_FILE", site.path("tls/aggregator/ca.pem"));
        command
    };
    let sum = "sum(irate(requests_total[2m]))";

    let backtest = "backtest --online --horizons 1 --split 0.001 --predictions out.csv --series";
    stdout(&mut ask(backtest, sum, "password"));
    let scored = fs::read_to_string(site.path("out.csv")).unwrap();
    let rows = scored.lines().map(|line| Vec::from_iter(line.split(',')));
    let rows = rows.filter(|row| row[3] == "last-value");
    let rows: Vec<(i64, i64)> = rows
        .map(|row| (row[0].parse().unwrap(), row[7].parse().unwrap()))
        .collect();
    let minutes = (end - 8 * DAY..end).step_by(60).skip(11);
    assert!(rows == Vec::from_iter(minutes.map(|minute| (minute, 2 * rate(minute)))));

    for (command, query) in [
        ("forecast --json --series", sum),
        (
            "forecast --json --kind counter --series",
            "sum(requests_total)",
        ),
    ] {
        let peak = &json(&mut ask(command, query, "password"))["peak"];
        assert_eq!(rate(peak["at"].as_i64().unwrap()), 30, "{peak}");
        assert!((peak["p50"].as_f64().unwrap() - 60.0).abs() < 1.0, "{peak}");
    }

    // As metrics, it is asked for the time of the log.
    let line = |second| {
        (
            jiff::Timestamp::from_second(end - 3600 + second).unwrap(),
            1,
        )
    };
    site.log("web", (0..1800).step_by(5).map(line));
    let answer = json(&mut ask(
        "whatif --json --log web.log --metrics",
        sum,
        "password",
    ));
    assert_eq!(
        (&answer["today"]["seconds"], &answer["today"]["cpu"]),
        (&1800.into(), &20.0.into())
    );

    for (query, secret, cause) in [
        (
            "rate(requests_total[2m])",
            "password",
            "{node=\"web-1\"}\n  {node=\"web-2\"}",
        ),
        ("sum(requests_total)", "password", "--kind counter"),
        ("sum(", "password", "parse error"),
        ("nothing_total", "password", "gives nothing"),
        (sum, "wrong", "401"),
    ] {
        let message = failure(&mut ask("forecast --series", query, secret), 1);
        assert!(message.contains(cause), "{query}: {message}");
    }
    let mut untrusting = ask("forecast --series", sum, "password");
    assert!(failure(untrusting.env_remove("SSL_CERT_FILE"), 1).contains("SSL_CERT_FILE"));
}
