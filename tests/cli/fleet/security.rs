use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tailcast::daemon::now;
use tailcast::rpc::Address;
use tailcast::rpc::authority::Authority;
use tailcast::rpc::client::Remote;
use tailcast::rpc::holder::Role;
use tailcast::rpc::tls;
use tonic::Code;

use super::{assert_says, observing};
use crate::support::fleet::{Link, Site, Traffic, Uploader, seal};
use crate::support::{Process, failure, json, metric, stdout};

const HOLDERS: [&str; 4] = [
    "aggregator localhost",
    "agent web-1 web-2",
    "subscriber scaler",
    "admin ops",
];

pub fn secured() -> (Site, Process) {
    let site = Site::new("");
    site.certify(&HOLDERS);
    let aggregator = site.start("--tls tls/aggregator");
    (site, aggregator)
}

pub fn call(site: &Site, command: &str, tls: &str) -> std::process::Command {
    site.run(&format!("{command} {} --tls {tls}", site.address))
}

/// Issues a certificate that ends this many seconds from now.
fn issue(site: &Site, role: Role, name: &str, seconds: i64) {
    let authority = Authority::open(&site.path("tls"), now()).unwrap();
    authority
        .issue(
            role,
            name,
            &[],
            &[],
            now().plus_seconds(-100)..now().plus_seconds(seconds),
        )
        .unwrap();
}

pub fn copy(site: &Site, from: &str, to: &str, files: &[&str]) {
    for file in files {
        fs::copy(site.path(from).join(file), site.path(to).join(file)).unwrap();
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn only_an_agent_reports_and_only_as_its_own_node() {
    let (site, _aggregator) = secured();
    let batch = || seal(Traffic::busy().seconds(now(), 1));
    for holder in ["agent-web-2", "subscriber-scaler", "admin-ops"] {
        let remote = site.remote(Some(holder));
        let reported = Link::open(&remote, "web-1").await.map(drop);
        let stored = Uploader::connect(&remote, "web-1")
            .await
            .store(batch())
            .await;
        for refusal in [reported, stored].map(Result::unwrap_err) {
            assert_eq!(
                refusal.code(),
                Code::PermissionDenied,
                "{holder}: {refusal}"
            );
        }
    }
    let fetched = Uploader::connect(&site.remote(Some("subscriber-scaler")), "scaler")
        .await
        .fetch("1")
        .await;
    assert_eq!(fetched.unwrap_err().code(), Code::PermissionDenied);

    let mut link = Link::open(&site.remote(Some("agent-web-1")), "web-1")
        .await
        .unwrap();
    link.history.store(batch()).await.unwrap();
    let mut of_another = observing(1.0);
    of_another.node = "web-2".into();
    link.live.publish(of_another).await;
    assert_eq!(link.refusal().await.code(), Code::PermissionDenied);
    site.expect_problem("needs that node's agent certificate");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn subscribers_read_admins_operate_and_an_agent_sees_only_itself() {
    let (site, _aggregator) = secured();
    let mut links = Vec::new();
    for node in ["web-1", "web-2"] {
        let link = Link::open(&site.remote(Some(&format!("agent-{node}"))), node)
            .await
            .unwrap();
        link.live.publish(observing(1.0)).await;
        links.push(link);
    }
    for command in [
        "watch --count 1 --node web-1",
        "watch --count 1 --totals",
        "history",
        "models list",
    ] {
        stdout(&mut call(&site, command, "tls/subscriber-scaler"));
        assert_says(
            failure(&mut call(&site, command, "tls/agent-web-2"), 1),
            "needs a subscriber or admin certificate",
        );
    }
    assert_says(
        stdout(&mut call(&site, "watch --count 1", "tls/agent-web-2")),
        "web-2/",
    );

    for command in [
        "models retrain",
        "models pin 0123",
        "models unpin",
        "models rollback",
    ] {
        for holder in ["tls/agent-web-1", "tls/subscriber-scaler"] {
            assert_says(
                failure(&mut call(&site, command, holder), 1),
                "needs an admin certificate",
            );
        }
    }
    stdout(&mut call(&site, "models retrain", "tls/admin-ops"));
}

/// Other users are tried in the system tests, which can be root.
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn without_tls_the_aggregators_own_user_reports_and_operates() {
    let site = Site::new("");
    let _aggregator = site.start("");
    let mut link = Link::open(&site.remote(None), "web-1").await.unwrap();
    link.live.publish(observing(1.0)).await;
    link.history.store(seal(Vec::new())).await.unwrap();
    stdout(&mut site.run(&format!("watch {} --count 1", site.address)));
    let reply = json(&mut site.run(&format!("models retrain {} --json", site.address)));
    assert_eq!(reply["groups"][0]["group"], "shop");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn an_aggregator_on_an_agents_certificate_is_told_nothing_and_believed_in_nothing() {
    let site = Site::new("");
    site.certify(&HOLDERS);
    let _impostor = site.start("--tls tls/agent-web-1");
    let why = r#"needs an aggregator's certificate, and its own is for the agent "web-1""#;
    site.expect_problem("agents will refuse this aggregator");

    site.log("web-2", []);
    let agent = Site::serve(&mut site.agent("web-2", "--tls tls/agent-web-2"));
    agent.wait_for_output(why, 30);
    assert_eq!(metric(&site.http, "tailcast_aggregator_nodes"), Some(0.0));
    for command in ["history", "models list"] {
        assert_says(failure(&mut call(&site, command, "tls/admin-ops"), 1), why);
    }

    // An agent does serve its own predictions.
    let socket = Remote {
        addresses: vec![Address::Unix(site.path("state/admin.sock"))],
        tls: None,
    };
    let mut links = Vec::new();
    for node in ["web-1", "web-3"] {
        links.push(Link::open(&socket, node).await.unwrap());
        links.last().unwrap().live.publish(observing(1.0)).await;
    }
    let watch = |node| {
        let command = format!("watch --count 1 --node {node}");
        call(&site, &command, "tls/subscriber-scaler")
    };
    assert_says(stdout(&mut watch("web-1")), "web-1/");
    assert_says(failure(&mut watch("web-3"), 1), why);
}

#[test]
fn a_client_says_what_is_wrong_with_a_server_and_when_it_has_gone() {
    let (site, mut aggregator) = secured();
    site.log("web-1", []);
    let agent = Site::serve(&mut site.agent("web-1", "--tls tls/agent-web-1"));
    let watcher = Process::start(&mut call(&site, "watch", "tls/admin-ops"));
    watcher.wait_for_output("web-1/", 60);
    drop(agent);
    aggregator.kill();
    watcher.wait_for_output("the other end closed it", 30);

    let _plain = site.start("");
    let refusal = failure(&mut call(&site, "history", "tls/admin-ops"), 1);
    assert_says(refusal, "it may be running without --tls");
}

#[test]
fn strangers_are_refused_and_both_sides_say_why() {
    let (site, aggregator) = secured();
    site.certify(&["admin ops --dir other"]);
    assert_says(
        failure(&mut call(&site, "history", "other/admin-ops"), 1),
        "another authority",
    );

    copy(&site, "tls", "other/admin-ops", &["ca.pem"]);
    assert_says(
        failure(&mut call(&site, "history", "other/admin-ops"), 1),
        "another authority",
    );
    aggregator.wait_for_output("UnknownIssuer", 10);

    assert_says(
        failure(&mut site.run(&format!("history {}", site.address)), 1),
        "--tls",
    );
}

#[test]
fn a_client_that_keeps_trying_without_tls_is_logged_once() {
    let (site, aggregator) = secured();
    for _ in 0..3 {
        failure(&mut site.run(&format!("history {}", site.address)), 1);
    }
    aggregator.wait_for_output("it is not using --tls", 10);
    assert_eq!(aggregator.output().matches("refused").count(), 1);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn an_expired_certificate_is_refused_even_on_a_connection_that_it_opened() {
    let (site, aggregator) = secured();
    issue(&site, Role::Admin, "ops", -10);
    assert_says(
        failure(&mut call(&site, "history", "tls/admin-ops"), 1),
        "expired",
    );
    aggregator.wait_for_output("expired", 10);

    issue(&site, Role::Agent, "web-1", 8);
    let mut link = Link::open(&site.remote(Some("agent-web-1")), "web-1")
        .await
        .unwrap();
    link.history.store(seal(Vec::new())).await.unwrap();
    link.wait_until_cut_off().await;
    let end = tls::holder_of(&site.path("tls/agent-web-1"))
        .unwrap()
        .valid
        .end;
    assert!(now() >= end, "it was cut off while it was valid");
    let refusal = site.remote(Some("agent-web-1")).connect().await;
    assert_says(refusal.unwrap_err(), "our certificate expired");
}

#[test]
fn certificates_are_replaced_without_a_restart_and_broken_ones_are_ignored() {
    let (site, aggregator) = secured();
    site.certify(&["aggregator localhost --dir next", "admin ops --dir next"]);
    copy(&site, "next/aggregator", "tls/aggregator", &["cert.pem"]);
    stdout(&mut call(&site, "history", "tls/admin-ops"));
    aggregator.wait_for_output("keeping the old certificates", 10);

    copy(
        &site,
        "next/aggregator",
        "tls/aggregator",
        &["key.pem", "ca.pem"],
    );
    stdout(&mut call(&site, "history", "next/admin-ops"));
    let refusal = failure(&mut call(&site, "history", "tls/admin-ops"), 1);
    assert_says(refusal, "another authority");
}

#[test]
fn a_certificate_that_ends_soon_is_a_problem() {
    let site = Site::new("");
    site.certify(&["aggregator localhost --days 20"]);
    let _aggregator = site.start("--tls tls/aggregator");
    site.expect_problem("renew");
}

#[test]
fn a_listener_for_other_machines_needs_tls() {
    let site = Site::new("");
    let mut open = site.run(&format!(
        "aggregator --state-dir state --listen 0.0.0.0:0 --http {}",
        site.http
    ));
    assert_says(failure(&mut open, 1), "`tailcast certs` and pass --tls");
}

#[test]
fn keys_and_state_are_for_their_owner_only() {
    fn check(path: &Path) -> usize {
        assert_eq!(
            path.metadata().unwrap().permissions().mode() & 0o077,
            0,
            "{path:?}"
        );
        let inside = path.read_dir().into_iter().flatten();
        1 + inside
            .map(|entry| check(&entry.unwrap().path()))
            .sum::<usize>()
    }
    let (site, _aggregator) = secured();
    assert_eq!(check(&site.path("tls")), 23);
    assert!(check(&site.path("state")) >= 4);
}
