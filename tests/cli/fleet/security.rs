use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tailcast::daemon::now;
use tailcast::rpc::access::Role;
use tailcast::rpc::authority::Authority;
use tonic::Code;

use super::{assert_says, observing};
use crate::support::fleet::{Link, Site, Traffic, Uploader, seal};
use crate::support::{Process, failure, stdout};

const HOLDERS: [&str; 4] = [
    "aggregator localhost",
    "agent web-1 web-2",
    "subscriber scaler",
    "admin ops",
];

fn secured() -> (Site, Process) {
    let site = Site::new("");
    site.certify(&HOLDERS);
    let aggregator = site.start("--tls tls/aggregator");
    (site, aggregator)
}

fn call(site: &Site, command: &str, tls: &str) -> std::process::Command {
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
            now().plus_seconds(-100)..now().plus_seconds(seconds),
        )
        .unwrap();
}

fn copy(site: &Site, from: &str, to: &str, files: &[&str]) {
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

#[test]
fn plain_loopback_cannot_operate() {
    let site = Site::new("");
    let _aggregator = site.start("");
    let refusal = failure(
        &mut site.run(&format!("models retrain {}", site.address)),
        1,
    );
    assert_says(refusal, "Unix socket");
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

    issue(&site, Role::Agent, "web-1", 4);
    let mut link = Link::open(&site.remote(Some("agent-web-1")), "web-1")
        .await
        .unwrap();
    tokio::time::sleep(std::time::Duration::from_secs(5)).await;
    assert!(link.history.store(seal(Vec::new())).await.is_err());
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
    failure(&mut call(&site, "history", "tls/admin-ops"), 1);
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
