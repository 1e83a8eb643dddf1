//! The slips that anyone makes in a first week, across commands.

use std::fs;
use std::io::pipe;

use jiff::{SignedDuration, Timestamp};

use crate::support::fleet::Site;
use crate::support::{Process, eventually, failure, json, stdout};

/// A folder with a minute of `web.log`, a request a second, and two minutes of `cpu.csv`.
fn site() -> Site {
    let site = Site::new("");
    let start = Timestamp::now() - SignedDuration::from_secs(120);
    let time = |second| start + SignedDuration::from_secs(second);
    site.log("web", (0..60).map(|second| (time(second), 100)));
    let rows =
        (0..120).map(|second| format!("{},0.{}\n", time(second).as_second(), 1 + second % 7));
    fs::write(
        site.path("cpu.csv"),
        format!("timestamp,cpu\n{}", String::from_iter(rows)),
    )
    .unwrap();
    site
}

#[test]
fn a_closed_pipe_changes_no_exit_status() {
    let site = site();
    for (command, status) in [
        ("inspect web.log", 0),
        ("inspect --windows web.log", 0),
        ("inspect missing.log", 1),
        ("backtest --online --log web.log", 0),
        ("simulate --series cpu.csv", 0),
        ("whatif --log web.log", 0),
        ("check --wait 0 web.log", 0),
        ("check --wait 0 missing.log", 1),
    ] {
        let (reader, closed) = pipe().unwrap();
        drop(reader);
        let mut run = site.run(command);
        run.stdout(closed.try_clone().unwrap()).stderr(closed);
        assert_eq!(run.status().unwrap().code(), Some(status), "{command}");
    }
}

#[test]
fn a_wrong_output_is_refused_before_any_work() {
    let site = site();
    let inputs = || ["web.log", "cpu.csv"].map(|name| fs::read(site.path(name)).unwrap());
    let before = inputs();
    fs::hard_link(site.path("web.log"), site.path("link")).unwrap();
    for command in [
        "backtest --metrics cpu.csv --report",
        "backtest --predictions",
        "train --out",
        "train --out model --dot",
        "whatif --report",
        "generate --out",
        "simulate --metrics cpu.csv --report",
    ] {
        for (output, cause) in [
            ("web.log", "it is an input"),
            ("link", "it is an input"),
            ("missing/out", "No such file"),
            (".", "not a plain file"),
        ] {
            let message = failure(&mut site.run(&format!("{command} {output} --log *.log")), 1);
            assert!(
                message.contains(cause) && message.lines().count() == 1,
                "{command}: {message}"
            );
        }
    }
    failure(
        &mut site.run("simulate --series cpu.csv --report cpu.csv"),
        1,
    );
    failure(
        &mut site.run("backtest --series cpu.csv --report out --predictions ./out"),
        1,
    );
    assert!(inputs() == before);
}

#[test]
fn a_quoted_glob_is_expanded_and_each_file_counts_once() {
    let site = site();
    fs::copy(site.path("web.log"), site.path("web[2].log")).unwrap();
    for (logs, events) in [
        ("web.log ./web.log", 60),
        ("web[2].log", 60),
        ("web.log web*", 120),
    ] {
        assert_eq!(
            json(&mut site.run(&format!("inspect --json {logs}")))["events"],
            events,
            "{logs}"
        );
    }
    assert!(failure(&mut site.run("inspect ."), 1).contains("name the logs in it"));
    assert!(failure(&mut site.run("inspect none*"), 1).contains("none*"));
}

#[test]
fn metrics_that_outlast_the_log_are_pointed_out() {
    let site = site();
    let output = site
        .run("backtest --online --log web.log --metrics cpu.csv")
        .output()
        .unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(stderr.contains("the log covers only 50%"), "{stderr}");
}

#[test]
fn an_agent_scales_a_sampled_log_as_its_flag_says() {
    let site = site();
    let _aggregator = site.start("");
    let _agent = Process::start(&mut site.agent("web", "--cpu none --sampled-one-in 10"));
    let history = format!("history {} --json --node other,web", site.address);
    eventually("600 requests are stored", 60, || {
        let rows = stdout(&mut site.run(&history));
        let requests =
            |row| serde_json::from_str::<serde_json::Value>(row).unwrap()["requests"].as_u64();
        (rows.lines().filter_map(requests).sum::<u64>() == 600).then_some(())
    });
}

#[test]
fn an_agent_refuses_to_follow_only_an_archive() {
    let message = failure(&mut site().run("agent old.log.gz --state-dir state"), 1);
    assert!(message.contains("old.log.gz is compressed"), "{message}");
}

#[test]
fn a_node_names_its_own_group_and_a_stopped_aggregator_is_put_plainly() {
    let site = site();
    fs::copy(site.path("web.log"), site.path("db.log")).unwrap();
    site.certify(&["aggregator localhost", "agent web db", "admin ops"]);
    let mut aggregator = site.start("--tls tls/aggregator");
    let agents = ["web", "db"].map(|node| {
        let flags = format!("--cpu none --group {node} --tls tls/agent-{node}");
        Process::start(&mut site.agent(node, &flags))
    });
    let whatif = |flags: &str| {
        site.run(&format!(
            "whatif --last 10s --history {} --tls tls/admin-ops {flags}",
            site.address
        ))
    };
    eventually("both groups are stored", 60, || {
        let stderr = whatif("").output().unwrap().stderr;
        String::from_utf8_lossy(&stderr)
            .contains("--group: db, web")
            .then_some(())
    });
    let stderr = whatif("--node db").output().unwrap().stderr;
    let stderr = String::from_utf8_lossy(&stderr);
    assert!(stderr.contains(" on db, from"), "{stderr}");

    aggregator.terminate();
    agents[0].wait_for_output("no aggregator", 60);
    assert!(!agents[0].output().contains("close_notify"));
}

#[test]
fn the_wrong_address_or_name_is_explained() {
    let site = site();
    let _aggregator = site.start("");
    let _agent = Site::serve(&mut site.agent("web", "--cpu none"));
    let watch = Process::start(&mut site.run(&format!("watch {} --node wbe", site.address)));
    for (command, cause) in [
        (format!("history {}", site.http), "not its --http one"),
        ("history unix:web.sock".into(), "only an aggregator"),
        ("models list unix:web.sock".into(), "only an aggregator"),
    ] {
        let message = failure(&mut site.run(&command), 1);
        assert!(message.contains(cause), "{command}: {message}");
    }
    watch.wait_for_output("nothing matches --node", 60);
}

#[test]
fn check_finds_a_certificate_that_the_aggregator_would_refuse() {
    let site = site();
    site.certify(&["agent web-1", "admin web-1"]);
    let check = |flags| {
        site.run(&format!(
            "check --wait 0 web.log --aggregator {} {flags}",
            site.address
        ))
    };
    stdout(&mut check("--node web-1 --tls tls/agent-web-1"));
    for flags in [
        "--node web-2 --tls tls/agent-web-1",
        "--node web-1 --tls tls/admin-web-1",
    ] {
        let output = check(flags).output().unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        assert!(
            !output.status.success() && report.contains("needs that node's agent certificate"),
            "{report}"
        );
    }
}

#[test]
fn a_horizon_that_does_not_exist_is_an_error() {
    let site = site();
    for (command, status, cause) in [
        ("watch unix:none.sock --horizon 16h", 2, "tailcast forecast"),
        ("watch unix:none.sock --horizon 24h", 1, "--totals"),
        ("demo --horizon 7", 2, "only 1 s, 5 s, 15 s, 1 min"),
        (
            "train --series cpu.csv --horizons 1,61 --out model",
            1,
            "horizon 61",
        ),
        ("backtest --series cpu.csv --horizons 1,61", 1, "horizon 61"),
    ] {
        let message = failure(&mut site.run(command), status);
        assert!(message.contains(cause), "{command}: {message}");
    }
}
