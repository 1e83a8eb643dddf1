use serde_json::Value;

use super::assert_says;
use crate::support::fleet::Site;
use crate::support::{eventually, failure, stdout};

const QUICK: &str = "training = { first_seconds = 120, effort = 0.01, nice = 0 }";

fn log_past_minutes(site: &Site) {
    let ago = |seconds| jiff::Timestamp::now() - jiff::SignedDuration::from_secs(seconds);
    let seconds = (0..200)
        .rev()
        .flat_map(|second| vec![(ago(second), 512); 1 + second as usize % 7]);
    site.log("web-1", seconds);
}

#[track_caller]
fn expect_model(site: &Site, version: &Value) {
    let runs_it = || site.local_prediction("web-1")["model"] == *version;
    eventually(&format!("the agent runs {version}"), 60, || {
        runs_it().then_some(())
    });
}

#[test]
fn a_first_model_arrives_unasked_outlasts_restarts_and_obeys_the_operator() {
    let site = Site::new(QUICK);
    let mut aggregator = site.start("");
    log_past_minutes(&site);
    let mut agent = Site::serve(&mut site.agent("web-1", ""));
    let first = eventually("the agent runs a model", 120, || {
        Some(site.models("list")["groups"][0]["versions"][0].clone())
            .filter(|first| first["nodes"][0] == "web-1")
    });
    let version = &first["version"];
    assert_eq!(first["stage"], "current");
    assert_says(
        stdout(&mut site.run("models list --state-dir state")),
        "enough history for a first model",
    );

    assert_eq!(
        site.models("rollback")["groups"][0]["versions"][0]["stage"],
        "rolled_back"
    );
    expect_model(&site, &Value::Null);
    site.models(&format!("pin {}", version.as_str().unwrap()));
    expect_model(&site, version);
    assert_says(
        failure(&mut site.run("models retrain --state-dir state"), 1),
        "unpin",
    );
    assert_says(
        failure(&mut site.run("models pin 0123 --state-dir state"), 1),
        "no model \"0123\"",
    );

    aggregator.kill();
    agent.kill();
    agent = Site::serve(&mut site.agent("web-1", ""));
    expect_model(&site, version);

    agent.kill();
    std::fs::File::options()
        .write(true)
        .open(site.path("web-1/shop.model"))
        .unwrap()
        .set_len(100)
        .unwrap();
    agent = Site::serve(&mut site.agent("web-1", ""));
    assert_says(agent.output(), "shop.model.damaged-");
    aggregator = site.start("");
    expect_model(&site, version);
    assert_eq!(site.models("list")["groups"][0]["status"], "pinned");

    aggregator.kill();
    agent.kill();
    std::fs::remove_file(site.path("web-1/shop.model")).unwrap();
    let database = rusqlite::Connection::open(site.path("state/models.db")).unwrap();
    database
        .execute("UPDATE models SET file = substr(file, 1, 100)", [])
        .unwrap();
    let _aggregator = site.start("");
    let agent = Site::serve(&mut site.agent("web-1", ""));
    agent.wait_for_output("no sound copy", 30);
    site.expect_problem("cannot be used");
    expect_model(&site, &Value::Null);
}

#[test]
fn a_record_that_cannot_be_read_is_left_whole_and_agents_keep_their_model() {
    let site = Site::new(QUICK);
    let mut aggregator = site.start("");
    log_past_minutes(&site);
    let _agent = Site::serve(&mut site.agent("web-1", ""));
    let version = eventually("the agent runs a model", 120, || {
        Some(site.local_prediction("web-1")["model"].clone()).filter(Value::is_string)
    });
    site.models(&format!("pin {}", version.as_str().unwrap()));
    let database = rusqlite::Connection::open(site.path("state/models.db")).unwrap();
    let stored = || -> Vec<u8> {
        let value = database.query_one("SELECT value FROM records", [], |row| row.get(0));
        value.unwrap()
    };
    let store = |value: &[u8]| database.execute("UPDATE records SET value = ?", [value]);
    let sound = stored();
    let newer = [&[u8::MAX], &sound[1..]].concat();

    for unreadable in [&newer[..], &sound[..sound.len() / 2]] {
        aggregator.kill();
        store(unreadable).unwrap();
        aggregator = site.start("");

        site.expect_problem("cannot be read");
        // By then the agent has been back for long enough to be told of any other model.
        let watch = format!("watch {} --node web-1 --json --count 5", site.address);
        stdout(&mut site.run(&watch));
        assert_says(
            failure(&mut site.run("models retrain --state-dir state"), 1),
            "left as it is",
        );
        assert_eq!(site.local_prediction("web-1")["model"], version);
        assert_eq!(stored(), unreadable);
    }
    store(&sound).unwrap();
    assert_eq!(site.models("list")["groups"][0]["status"], "pinned");
}

#[test]
fn a_training_that_crashes_or_overruns_harms_nothing() {
    let site = Site::new(
        "training = { first_seconds = 120, effort = 100, time_limit_seconds = 2, cool_down_seconds = 1 }",
    );
    let aggregator = site.start("");
    log_past_minutes(&site);
    let _agent = Site::serve(&mut site.agent("web-1", ""));
    let child = eventually("a child trains", 60, || aggregator.children().pop());
    eventually("it is out of reach of the terminal's Ctrl-C", 10, || {
        (rustix::process::getpgid(Some(child)) == Ok(child)).then_some(())
    });

    rustix::process::kill_process(child, rustix::process::Signal::KILL).unwrap();

    aggregator.wait_for_output("training failed: its process ended with signal: 9", 30);
    aggregator.wait_for_output("training failed: it took more than 2 s", 60);
    assert_eq!(
        site.models("list")["groups"][0]["versions"],
        Value::Array(Vec::new())
    );
}

#[test]
fn without_an_aggregator_the_command_says_where_it_looked() {
    assert_says(
        failure(&mut Site::new("").run("models list --state-dir state"), 1),
        "no aggregator answers in state",
    );
}
