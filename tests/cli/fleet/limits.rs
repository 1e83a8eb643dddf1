use std::time::Duration;

use tailcast::daemon::now;
use tailcast::publish::Filter;
use tailcast::rpc::client::subscribe;
use tailcast::rpc::history::read_group;
use tailcast::rpc::proto;
use tailcast::store::batch::MAX_UNPACKED_BYTES;
use tailcast::types::{Cpu, State, Target, Window};
use tonic::Code;

use super::{assert_says, observing};
use crate::support::fleet::{Link, Site, Traffic, recent, seal};
use crate::support::{Process, failure, json};

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn each_count_has_a_limit_whose_refusal_names_its_key() {
    let site =
        Site::new("limits = { nodes = 2, services_per_node = 2, groups = 1, subscribers = 1 }");
    let _aggregator = site.start("");
    let remote = site.remote(None);
    let first = Link::open(&remote, "web-1").await.unwrap();
    let refusal = async |node, services: &[(&str, &str)]| {
        let service = |&(name, group): &(&str, &str)| proto::Service {
            name: name.into(),
            group: group.into(),
            window_seconds: 1,
        };
        let hello = proto::Hello {
            services: services.iter().map(service).collect(),
            ..Link::hello(node)
        };
        let refusal = Link::greet(&remote, hello).await.err().unwrap();
        assert_eq!(refusal.code(), Code::ResourceExhausted);
        refusal
    };
    assert_says(
        refusal("web-2", &[("a", "shop"), ("b", "shop"), ("c", "shop")]).await,
        "limits.services_per_node",
    );
    assert_says(refusal("web-2", &[("a", "blog")]).await, "limits.groups");
    let _second = Link::open(&remote, "web-3").await.unwrap();
    assert_says(refusal("web-4", &[("a", "shop")]).await, "limits.nodes");
    site.expect_problem("limit of 2 nodes");

    first.live.publish(observing(1.0)).await;
    let watch = || site.run(&format!("watch {}", site.address));
    let subscriber = Process::start(&mut watch());
    subscriber.wait_for_output("web-1", 30);
    assert_says(failure(&mut watch(), 1), "limit of 1 subscribers");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn what_is_too_large_or_damaged_is_refused_and_the_rest_is_stored() {
    let site = Site::new("");
    let _aggregator = site.start("");
    let mut link = Link::open(&site.remote(None), "web-1").await.unwrap();
    let good = seal(Traffic::busy().seconds(now(), 2));
    let inflating = zstd::encode_all(&vec![0; MAX_UNPACKED_BYTES + 1][..], 1).unwrap();
    for (sealed, code, why) in [
        (vec![1; 5 << 20], Code::OutOfRange, "too large"),
        (
            [&good[..1], &inflating].concat(),
            Code::InvalidArgument,
            "more than 16 MiB",
        ),
        (
            good[..good.len() - 1].to_vec(),
            Code::InvalidArgument,
            "damaged",
        ),
        (
            [&[9], &good[1..]].concat(),
            Code::FailedPrecondition,
            "upgrade",
        ),
    ] {
        let refusal = link.history.store(sealed).await.unwrap_err();
        assert_eq!(refusal.code(), code);
        assert_says(refusal, why);
    }
    link.history.store(good).await.unwrap();

    let mut huge = observing(1.0);
    huge.cpu_scope = "x".repeat(200_000);
    link.live.publish(huge).await;
    assert_says(link.refusal().await, "more than 128 KiB");
    assert_says(
        Link::open(&site.remote(None), "web\n1")
            .await
            .err()
            .unwrap(),
        "no control characters",
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_second_agent_of_one_name_is_reported_and_waits_for_the_first_to_go() {
    let site = Site::new("");
    let _aggregator = site.start("");
    let first = Link::open(&site.remote(None), "web-1").await.unwrap();
    let second = Site::serve(&mut site.agent("web-1", ""));
    second.wait_for_output("two agents claim the name", 30);
    site.expect_problem("two agents claim the name");
    drop(first);
    second.wait_for_output("connected to the aggregator", 30);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_copy_of_a_running_agents_state_is_reported() {
    let site = Site::new("");
    let _aggregator = site.start("");
    let mut original = Link::open(&site.remote(None), "web-1").await.unwrap();
    let _copy = Link::open(&site.remote(None), "web-1").await.unwrap();
    for _ in 0..20 {
        original.live.publish(observing(1.0)).await;
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    assert_eq!(original.refusal().await.code(), Code::AlreadyExists);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_skewed_clock_is_reported_and_keeps_no_prediction_alive() {
    let site = Site::new("");
    let _aggregator = site.start("");
    let greeting = proto::Hello {
        sent_at: Some(now().plus_seconds(600).into()),
        ..Link::hello("greets")
    };
    let _link = Link::greet(&site.remote(None), greeting).await.unwrap();
    site.expect_problem("s ahead");

    for (node, skew) in [("fast", 3600), ("slow", -8)] {
        let link = Link::open(&site.remote(None), node).await.unwrap();
        let mut prediction = observing(1.0);
        prediction.window_start.as_mut().unwrap().seconds += skew;
        prediction.expires.as_mut().unwrap().seconds += skew;
        link.live.publish(prediction).await;
        site.expect_problem(node);
        let watch = format!("watch {} --node {node} --json --count 1", site.address);
        crate::support::eventually("it is stale", 30, || {
            (json(&mut site.run(&watch))["state"] == "stale").then_some(())
        });
    }
}

#[test]
fn a_state_directory_serves_one_aggregator_at_a_time() {
    let site = Site::new("");
    let mut first = site.start("");
    assert_says(failure(&mut site.aggregator(""), 1), "already in use");
    assert!(first.terminate().success());
}

#[test]
fn a_bad_config_is_named() {
    for (config, named) in [
        ("history.megabites = 1", "megabites"),
        (
            "rollout.canary_share = 1.0",
            "aggregator.rollout.canary_share is 1",
        ),
        ("limits.nodes = 0", "aggregator.limits.nodes is 0"),
        ("tls = 'nowhere'", "nowhere/ca.pem"),
    ] {
        assert_says(failure(&mut Site::new(config).aggregator(""), 1), named);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn impossible_figures_go_missing_and_no_prediction_outlives_its_window() {
    let site = Site::new("");
    let _aggregator = site.start("");
    let mut link = Link::open(&site.remote(None), "web-1").await.unwrap();
    let mut wild = observing(2.0);
    wild.observed.as_mut().unwrap().error_rate = Some(-1e9);
    wild.observed.as_mut().unwrap().latency = Some(1e300);
    wild.expires = Some(now().plus_seconds(10 * 365 * 86_400).into());
    let mut subscriber = subscribe(site.remote(None), Filter::default());
    link.live.publish(wild).await;

    let heard = subscriber.next().await.unwrap();
    let observed: Vec<_> = heard.outlook.observed.present().collect();
    assert_eq!(observed, [(Target::Cpu, 2.0)]);
    assert!(heard.expires <= now().plus_seconds(11), "{}", heard.expires);

    let window = Window {
        cpu: Some(Cpu::new(-1e9, 4.0, 1)),
        ..Traffic::busy().window(now().floor(1), 1)
    };
    link.history
        .store(seal(vec![window.clone()]))
        .await
        .unwrap();
    let stored = read_group(&site.remote(None), recent("web-1", 60)).await;
    assert_eq!(
        stored.unwrap()[0].1,
        [Window {
            cpu: None,
            ..window
        }]
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_node_that_reports_a_negative_load_does_not_lower_its_groups_total() {
    let site = Site::new("");
    let _aggregator = site.start("");
    let mut subscriber = subscribe(site.remote(None), Filter::everything());
    let mut links = Vec::new();
    for node in ["wild", "sound"] {
        links.push(Link::open(&site.remote(None), node).await.unwrap());
    }
    let report = async {
        loop {
            for (link, requests) in links.iter().zip([-1e9, 1000.0]) {
                let mut prediction = observing(1.0);
                prediction.observed.as_mut().unwrap().requests = Some(requests);
                link.live.publish(prediction).await;
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    };
    let first_total = async {
        loop {
            let heard = subscriber.next().await.unwrap();
            match (
                &*heard.source.node,
                heard.outlook.observed[Target::Requests],
            ) {
                ("wild", requests) => assert_eq!((heard.state, requests), (State::Stale, None)),
                ("", Some(total)) => return total,
                _ => {}
            }
        }
    };
    let total = tokio::select! {
        total = tokio::time::timeout(Duration::from_secs(60), first_total) => total.unwrap(),
        never = report => never,
    };
    assert_eq!(total, 1000.0);
    site.expect_problem("reports an impossible `requests`");
}
