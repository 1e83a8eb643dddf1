//! Shutting out a certificate while everything runs.

use std::fs;

use tailcast::publish::Filter;
use tailcast::rpc::client::subscribe;

use super::security::{call, copy, secured};
use super::{assert_says, observing};
use crate::support::fleet::{Link, Site, seal};
use crate::support::{eventually, failure, stdout};

/// Copies a holder's files to `stolen`, out of the authority's reach.
fn steal(site: &Site, holder: &str) {
    fs::create_dir(site.path("stolen")).unwrap();
    copy(site, holder, "stolen", &["ca.pem", "cert.pem", "key.pem"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_stolen_certificate_is_cut_off_and_the_renewed_agent_gets_its_name_back() {
    let (site, aggregator) = secured();
    steal(&site, "tls/agent-web-1");
    let stolen = site.remote(Some("../stolen"));
    let mut thief = Link::open(&stolen, "web-1").await.unwrap();
    thief.history.store(seal(Vec::new())).await.unwrap();
    let bystander = site.remote(Some("agent-web-2"));
    let bystander = Link::open(&bystander, "web-2").await.unwrap();
    site.certify(&["agent web-1"]);
    site.log("web-1", []);
    let agent = Site::serve(&mut site.agent("web-1", "--tls tls/agent-web-1"));
    agent.wait_for_output("two agents claim the name", 30);

    site.certify(&["revoke --earlier tls/agent-web-1"]);

    thief.wait_until_cut_off().await;
    assert_says(stolen.connect().await.unwrap_err(), "revoked");
    aggregator.wait_for_output(r#"is revoked; it is for the agent "web-1""#, 10);
    agent.wait_for_output("connected to the aggregator", 60);
    bystander.live.publish(observing(1.0)).await;
    stdout(&mut call(
        &site,
        "watch --count 1 --node web-2",
        "tls/admin-ops",
    ));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_revocation_ends_a_subscription_and_outlasts_its_file_and_a_restart() {
    let (site, mut aggregator) = secured();
    let agent = site.remote(Some("agent-web-1"));
    let link = Link::open(&agent, "web-1").await.unwrap();
    link.live.publish(observing(1.0)).await;
    steal(&site, "tls/subscriber-scaler");
    let mut subscriber = subscribe(site.remote(Some("../stolen")), Filter::default());
    subscriber.next().await.unwrap();

    site.certify(&["revoke tls/subscriber-scaler/cert.pem", "subscriber scaler"]);
    let cut_off = async { while subscriber.next().await.is_ok() {} };
    let patience = std::time::Duration::from_secs(60);
    tokio::time::timeout(patience, cut_off).await.unwrap();
    let models = rusqlite::Connection::open(site.path("state/models.db")).unwrap();
    eventually("the store has the list", 30, || {
        models
            .query_one("SELECT 1 FROM models", [], |_| Ok(()))
            .ok()
    });
    drop(models);

    assert!(aggregator.terminate().success());
    fs::remove_file(site.path("tls/aggregator/revoked.txt")).unwrap();
    let _aggregator = site.start("--tls tls/aggregator");
    assert_says(failure(&mut call(&site, "history", "stolen"), 1), "revoked");
    stdout(&mut call(&site, "history", "tls/subscriber-scaler"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_client_leaves_an_aggregator_whose_certificate_is_revoked() {
    let (site, _aggregator) = secured();
    let remote = site.remote(Some("agent-web-1"));
    let mut link = Link::open(&remote, "web-1").await.unwrap();

    site.certify(&["revoke tls/aggregator"]);
    link.wait_until_cut_off().await;
    let refusal = remote.connect().await.unwrap_err();
    assert_says(refusal, "its certificate is revoked");

    site.certify(&["aggregator localhost"]);
    Link::open(&remote, "web-1").await.unwrap();
}

#[test]
fn a_bad_line_in_the_list_is_reported_and_lets_nobody_back_in() {
    let (site, mut aggregator) = secured();
    stdout(&mut call(&site, "history", "tls/admin-ops"));
    site.certify(&["revoke tls/admin-ops --dir lists"]);
    let list = fs::read_to_string(site.path("lists/revoked.txt")).unwrap();
    let path = site.path("tls/aggregator/revoked.txt");
    fs::write(path, format!("web-1\n{list}")).unwrap();

    let refusal = failure(&mut call(&site, "history", "tls/admin-ops"), 1);
    assert_says(refusal, "revoked");
    site.expect_problem("revoked.txt: line 1");
    aggregator.terminate();
    let refusal = failure(&mut site.aggregator("--tls tls/aggregator"), 1);
    assert_says(refusal, "line 1");
}
