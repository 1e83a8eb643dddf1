//! Wildcards, groups, and certificates that another tool has made.

use std::fs;

use rcgen::ExtendedKeyUsagePurpose::{self, ClientAuth, ServerAuth};
use rcgen::{CertificateParams, DistinguishedName, DnType, Issuer, KeyPair, SanType};
use tailcast::daemon::now;
use tailcast::publish::Filter;
use tailcast::rpc::client::{Remote, subscribe};
use tailcast::rpc::proto;
use tailcast::rpc::totals::RemoteTotals;
use tonic::Code;

use super::security::{call, secured};
use super::{assert_says, observing};
use crate::support::fleet::{Link, Site, Traffic, Uploader, seal};
use crate::support::{failure, json, stdout};

/// Writes `tls/NAME` as cert-manager does a Secret, signed by the site's authority.
pub fn make_secret(
    site: &Site,
    name: &str,
    subject: &[(DnType, &str)],
    usage: ExtendedKeyUsagePurpose,
    uri: Option<&str>,
) {
    let read = |file: &str| fs::read_to_string(site.path("tls").join(file)).unwrap();
    let ca_key = KeyPair::from_pem(&read("ca-key.pem")).unwrap();
    let issuer = Issuer::from_ca_cert_pem(&read("ca.pem"), ca_key).unwrap();
    let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    params.distinguished_name = DistinguishedName::new();
    for (part, text) in subject {
        params.distinguished_name.push(part.clone(), *text);
    }
    params.extended_key_usages = vec![usage];
    let uri = uri.map(|uri| SanType::URI(uri.try_into().unwrap()));
    params.subject_alt_names.extend(uri);
    let key = KeyPair::generate().unwrap();
    let directory = site.path("tls").join(name);
    fs::create_dir(&directory).unwrap();
    for (file, text) in [
        ("ca.crt", read("ca.pem")),
        ("tls.crt", params.signed_by(&key, &issuer).unwrap().pem()),
        ("tls.key", key.serialize_pem()),
    ] {
        fs::write(directory.join(file), text).unwrap();
    }
}

/// Opens a node's report in a group, and publishes one prediction.
async fn report(remote: &Remote, node: &str, group: &str) -> tonic::Result<Link> {
    let mut hello = Link::hello(node);
    hello.services[0].group = group.into();
    let link = Link::greet(remote, hello).await?;
    let prediction = proto::Prediction {
        group: group.into(),
        ..observing(1.0)
    };
    link.live.publish(prediction).await;
    Ok(link)
}

#[track_caller]
fn assert_denied<T>(outcome: tonic::Result<T>, why: &str) {
    let refusal = outcome.map(drop).unwrap_err();
    assert_eq!(refusal.code(), Code::PermissionDenied, "{refusal}");
    assert_says(refusal.message(), why);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn pods_share_a_wildcard_certificate_that_fits_no_other_node() {
    let (site, _aggregator) = secured();
    site.certify(&["agent shop-*"]);
    let other = site.remote(Some("agent-web-1"));
    let _other = report(&other, "web-1", "shop").await.unwrap();
    stdout(&mut call(&site, "watch --count 1", "tls/admin-ops"));

    let pods = site.remote(Some("agent-shop-*"));
    let mut subscriber = subscribe(pods.clone(), Filter::default());
    for pod in ["shop-7d9f-x2x", "shop-7d9f-k4b"] {
        let mut link = report(&pods, pod, "shop").await.unwrap();
        let batch = seal(Traffic::busy().seconds(now(), 1));
        link.history.store(batch).await.unwrap();
        assert_eq!(subscriber.next().await.unwrap().source.node, pod);
    }
    for node in ["web-2", "shop", "myshop-1"] {
        assert_denied(report(&pods, node, "shop").await, "that node's agent");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn an_agent_that_is_bound_to_groups_reports_and_fetches_in_no_other() {
    let (site, _aggregator) = secured();
    site.certify(&["agent pod-* --group blog,wiki"]);
    let pods = site.remote(Some("agent-pod-*"));
    report(&pods, "pod-1", "blog").await.unwrap();
    report(&pods, "pod-2", "wiki").await.unwrap();

    let why = r#"the group "shop" needs a certificate of its own"#;
    assert_denied(report(&pods, "pod-3", "shop").await, why);
    let mut in_shop = Uploader::connect(&pods, "pod-3").await;
    let batch = seal(Traffic::busy().seconds(now(), 1));
    assert_denied(in_shop.store(batch).await, why);
    assert_denied(in_shop.fetch("0123456789ab").await, why);

    site.log("pod-3", []);
    let mut check = site.run(&format!(
        "check pod-3.log --node pod-3 --group shop --aggregator {} --tls tls/agent-pod-*",
        site.address
    ));
    assert_says(
        String::from_utf8_lossy(&check.output().unwrap().stdout),
        why,
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn an_admin_that_is_bound_to_a_group_sees_and_steers_no_other() {
    let (site, _aggregator) = secured();
    site.certify(&["admin blogger --group blog", "admin seller --group shop"]);
    let mut links = Vec::new();
    for (node, group) in [("web-1", "shop"), ("web-2", "blog")] {
        let remote = site.remote(Some(&format!("agent-{node}")));
        links.push(report(&remote, node, group).await.unwrap());
        let watch = format!("watch --count 1 --node {node}");
        stdout(&mut call(&site, &watch, "tls/admin-ops"));
    }
    let batch = seal(Traffic::busy().seconds(now(), 1));
    links[0].history.store(batch).await.unwrap();
    let stranger = Link::open(&site.remote(Some("agent-web-1")), "secret").await;
    assert_denied(stranger, "secret");
    site.expect_problem("secret");

    let blogger = |command: &str| call(&site, command, "tls/admin-blogger");
    let mut subscriber = subscribe(site.remote(Some("admin-blogger")), Filter::everything());
    for _ in 0..3 {
        assert_eq!(subscriber.next().await.unwrap().source.group, "blog");
    }
    let totals = RemoteTotals::connect(&site.remote(Some("admin-blogger"))).await;
    assert_eq!(totals.unwrap().groups().await.unwrap(), ["blog"]);
    let rows = |mut command| stdout(&mut command).lines().count() - 1;
    assert_eq!(rows(call(&site, "history", "tls/admin-seller")), 1);
    assert_eq!(rows(blogger("history")), 0);
    for command in ["models list --json", "models retrain --json"] {
        let reply = json(&mut blogger(command));
        assert_eq!(reply["groups"].as_array().unwrap().len(), 1);
        assert_eq!(reply["groups"][0]["group"], "blog");
        assert_eq!(reply["problems"], serde_json::json!([]));
    }
    for command in ["watch", "history", "models retrain", "models rollback"] {
        let refusal = failure(&mut blogger(&format!("{command} --group shop")), 1);
        assert_says(refusal, r#"bound to the groups ["blog"]"#);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn cert_managers_files_serve_and_a_refusal_names_the_missing_part() {
    let site = Site::new("");
    site.certify(&["ca"]);
    let unit = |role| (DnType::OrganizationalUnitName, role);
    let name = (DnType::CommonName, "shop-*");
    let pods = [unit("agent"), name.clone()];
    let binding = Some("tailcast:group:shop");
    make_secret(&site, "server", &[unit("aggregator")], ServerAuth, None);
    make_secret(&site, "pods", &pods, ClientAuth, binding);
    make_secret(&site, "no-role", &[name], ClientAuth, None);
    make_secret(&site, "no-name", &[unit("agent")], ClientAuth, None);
    make_secret(&site, "no-usage", &pods, ServerAuth, None);
    let _aggregator = site.start("--tls tls/server");

    let report_as = async |holder, group| report(&site.remote(Some(holder)), "shop-1", group).await;
    report_as("pods", "shop").await.unwrap();
    assert_denied(report_as("pods", "blog").await, "bound to the groups");
    assert_denied(
        report_as("no-role", "shop").await,
        "needs an organisational unit (OU)",
    );
    assert_denied(report_as("no-name", "shop").await, "no common name (CN)");
    let refusal = |holder| failure(&mut call(&site, "history", holder), 1);
    assert_says(refusal("tls/no-usage"), "lacks the usage `client auth`");
    fs::remove_file(site.path("tls/pods/ca.crt")).unwrap();
    assert_says(refusal("tls/pods"), "neither tls/pods/ca.pem nor ca.crt");
}
