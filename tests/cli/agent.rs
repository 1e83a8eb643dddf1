//! The agent on its own: following, publishing, restarting, and bad input.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tailcast::daemon::StateDir;
use tailcast::store::spool::{Position, Spool};

use crate::support::fleet::Site;
use crate::support::{
    Process, eventually, failure, free_address, json, metric, repository, stdout, tailcast,
    unprivileged_tailcast,
};

struct Node {
    directory: tempfile::TempDir,
    http: String,
}

impl Node {
    fn new() -> Self {
        Self {
            directory: tempfile::tempdir().unwrap(),
            http: free_address(),
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn socket(&self) -> String {
        format!("unix:{}", self.path("agent.sock").display())
    }

    fn bare_command(&self) -> Command {
        self.as_agent(tailcast())
    }

    fn as_agent(&self, mut command: Command) -> Command {
        command.args([
            "agent",
            "--node",
            "web-1",
            "--http",
            &self.http,
            "--listen",
            &self.socket(),
        ]);
        command.arg("--state-dir").arg(self.path("state"));
        command
    }

    fn command(&self) -> Command {
        let mut command = self.bare_command();
        command.arg(self.path("access.log"));
        command
    }

    fn start(&self, flags: &[&str]) -> Process {
        let agent = Process::start(self.command().args(flags));
        agent.wait_for_output("/metrics", 30);
        agent
    }

    fn log(&self, count: usize) {
        append(&self.path("access.log"), &requests(count));
    }

    #[track_caller]
    fn expect_metric(&self, name: &str, value: f64) {
        eventually(&format!("{name} is {value}"), 30, || {
            (metric(&self.http, name)? == value).then_some(())
        });
    }

    #[track_caller]
    fn prediction_where(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(what, 30, || {
            Some(json(tailcast().args([
                "watch",
                &self.socket(),
                "--json",
                "--count",
                "1",
            ])))
            .filter(&holds)
        })
    }
}

fn requests(count: usize) -> String {
    let time = jiff::Timestamp::now().strftime("%d/%b/%Y:%H:%M:%S +0000");
    let line = format!(
        "192.0.2.1 - - [{time}] \"GET /items/7 HTTP/1.1\" 200 512 \"-\" \"curl\" 0.010 0.010\n"
    );
    line.repeat(count)
}

fn append(path: &Path, text: &str) {
    let mut file = File::options()
        .append(true)
        .create(true)
        .open(path)
        .unwrap();
    file.write_all(text.as_bytes()).unwrap();
}

#[test]
fn forecasts_with_the_aggregator_down_and_exits_cleanly() {
    let node = Node::new();
    node.log(50);
    let mut agent = node.start(&[
        "--aggregator",
        &format!("unix:{}", node.path("nobody.sock").display()),
    ]);
    node.log(7);
    append(&node.path("access.log"), "not a request\n");

    node.expect_metric("tailcast_requests_total", 7.0);
    node.expect_metric("tailcast_unparsed_lines_total", 1.0);
    let prediction = node.prediction_where("CPU is forecast", |prediction| {
        let forecasts = prediction["forecasts"].as_array().unwrap();
        forecasts.iter().any(|forecast| forecast["target"] == "cpu")
    });
    assert_eq!(
        (&prediction["node"], &prediction["service"]),
        (&"web-1".into(), &"access".into())
    );
    let line = stdout(tailcast().args([
        "watch",
        &node.socket(),
        "--count",
        "1",
        "--target",
        "requests",
    ]));
    assert!(
        line.contains("web-1/access") && line.contains(" requests ") && !line.contains("cpu"),
        "{line}"
    );
    agent.wait_for_output("Forecasting goes on", 10);
    assert!(agent.terminate().success());
}

#[test]
fn lines_written_after_a_kill_right_at_the_start_are_counted() {
    let node = Node::new();
    node.log(50);
    node.start(&[]).kill();
    node.log(5);

    let _agent = node.start(&[]);

    node.expect_metric("tailcast_requests_total", 5.0);
}

#[test]
fn a_missing_log_is_reported_and_read_whole_once_it_appears() {
    let node = Node::new();
    let agent = node.start(&[]);
    agent.wait_for_output("access.log", 10);
    let prediction = node.prediction_where("the state is no_log", |prediction| {
        prediction["state"] == "no_log"
    });
    assert_eq!(prediction["observed"].get("requests"), None);

    node.log(3);

    node.expect_metric("tailcast_requests_total", 3.0);
    node.prediction_where("the log is known", |prediction| {
        prediction["observed"]["requests"].is_number()
    });
}

#[test]
fn a_log_in_which_nothing_parses_says_so() {
    let node = Node::new();
    append(
        &node.path("access.log"),
        &"the quick brown fox\n".repeat(200),
    );
    let agent = node.start(&["--from-start"]);
    agent.wait_for_output("--format", 30);
    node.prediction_where("the state is no_log", |prediction| {
        prediction["state"] == "no_log"
    });
}

#[test]
fn damaged_state_is_kept_and_forecasting_goes_on() {
    let node = Node::new();
    node.log(1);
    fs::create_dir(node.path("state")).unwrap();
    let files = ["agent.db", "access.model", "access.forecaster"];
    for file in files {
        fs::write(
            node.path("state").join(file),
            "not what tailcast wrote ".repeat(100),
        )
        .unwrap();
    }

    let agent = node.start(&[]);

    for file in files {
        assert!(
            agent.output().contains(&format!("{file}.damaged-")),
            "{file}"
        );
    }
    node.prediction_where("there are forecasts", |prediction| {
        prediction["forecasts"][0].is_object()
    });
}

#[test]
fn state_that_a_later_release_saved_is_left_whole() {
    let node = Node::new();
    node.log(1);
    let forecaster = node.path("state/access.forecaster");
    assert!(node.start(&[]).terminate().success());
    let mut later = fs::read(&forecaster).unwrap();
    later[0] = 9;
    fs::write(&forecaster, &later).unwrap();
    assert!(node.start(&[]).terminate().success());
    assert_eq!(fs::read(forecaster).unwrap(), later);

    let spool = || Spool::open(&StateDir::lock(&node.path("state")).unwrap(), 1 << 20).unwrap();
    let mut saved = spool().position("access").unwrap().unwrap();
    let key = saved.windows(7).position(|key| key == b"version").unwrap();
    saved[key + 7] = 9;
    let position = Position {
        service: "access".into(),
        saved: saved.clone(),
    };
    spool().commit(&[position], &[]).unwrap();

    assert!(failure(&mut node.command(), 1).contains("offsets of version 9"));
    assert_eq!(spool().position("access").unwrap().unwrap(), saved);
}

#[test]
fn a_log_that_turns_unreadable_beside_a_readable_one_is_missing_and_not_zero() {
    let node = Node::new();
    let set_mode = |name, mode| {
        fs::set_permissions(node.path(name), PermissionsExt::from_mode(mode)).unwrap();
    };
    for name in ["access.log", "idle.log"] {
        append(&node.path(name), "");
        set_mode(name, 0o644);
    }
    let mut command = node.as_agent(unprivileged_tailcast(node.directory.path()));
    let agent = Process::start(command.arg(node.path("*.log")));
    agent.wait_for_output("/metrics", 30);
    let is_known = |prediction: &Value| prediction["observed"]["requests"].is_number();
    node.prediction_where("the logs are known", is_known);

    fs::rename(node.path("access.log"), node.path("access.log.1")).unwrap();
    let mut unreadable = File::create(node.path("new")).unwrap();
    set_mode("new", 0o000);
    fs::rename(node.path("new"), node.path("access.log")).unwrap();
    unreadable.write_all(requests(7).as_bytes()).unwrap();

    let blind = node.prediction_where("it says so", |prediction| prediction["state"] == "no_log");
    assert!(!is_known(&blind), "{blind}");
    set_mode("access.log", 0o644);
    node.expect_metric("tailcast_requests_total", 7.0);
    node.prediction_where("the logs are known again", is_known);
}

#[test]
fn the_agent_says_what_it_could_learn_from_and_how_it_moved_the_times() {
    let node = Node::new();
    append(&node.path("access.log.1"), &requests(1));
    let time = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(2);
    let line = format!("{} /\n", time.strftime("%Y-%m-%dT%H:%M:%S"));
    append(&node.path("access.log"), &line);

    let agent = node.start(&["--from-start", "--format", "$time_iso8601 $request_uri"]);

    agent.wait_for_output("found 1 rotated log,", 30);
    agent.wait_for_output("moved by -7200 s", 30);
}

#[test]
fn a_state_directory_serves_one_agent_at_a_time() {
    let node = Node::new();
    let _first = node.start(&[]);
    assert!(failure(&mut node.command(), 1).contains("already in use"));
}

#[test]
fn a_bad_config_or_model_is_named() {
    let node = Node::new();
    let file = node.path("given.file");
    for (config, named) in [
        ("[agent]\nspool_megabites = 3", "spool_megabites"),
        ("[agent]\nlisten = 'nowhere'", "line 2"),
        ("[[agent.service]]\nname = 'web'", "`logs`"),
        ("[[agent.service]]\nname = '../web'\nlogs = ['a']", "`name`"),
        ("", "no log to follow"),
    ] {
        fs::write(&file, config).unwrap();
        let message = failure(node.bare_command().arg("--config").arg(&file), 1);
        assert!(message.contains(named), "{message}");
    }
    assert!(failure(node.command().arg("--model").arg(&file), 1).contains("given.file"));
}

#[test]
fn watch_names_an_address_where_nothing_listens() {
    let socket = Node::new().socket();
    assert!(failure(tailcast().args(["watch", &socket]), 1).contains(&socket));
}

/// The fixture is the state of an agent that read `steady.log` while its aggregator was away.
#[test]
fn a_spool_of_version_1_is_delivered_whole() {
    let site = Site::new("");
    let packed = File::open(repository("tests/fixtures/agent-v1.db.zst")).unwrap();
    fs::create_dir(site.path("web-1")).unwrap();
    fs::write(
        site.path("web-1/agent.db"),
        zstd::decode_all(packed).unwrap(),
    )
    .unwrap();
    let _aggregator = site.start("");

    let agent = Site::serve(&mut site.run(&format!(
        "agent access.log --node web-1 --state-dir web-1 --aggregator {} --listen unix:web-1.sock --http 127.0.0.1:0",
        site.address
    )));

    eventually("history holds the 30 requests", 30, || {
        let history = stdout(&mut site.run(&format!("history {}", site.address)));
        let requests = history
            .lines()
            .filter_map(|row| row.split(',').nth(3)?.parse::<u32>().ok());
        (requests.sum::<u32>() == 30).then_some(())
    });
    assert!(
        !agent.output().contains("cannot resume"),
        "{}",
        agent.output()
    );
}
