//! A real aggregator trains and rolls out, by its default rules, for simulated nodes.
//!
//! The nodes run the agent's forecaster on a clock that is many times faster than the real one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use serde_json::Value;
use tailcast::daemon::now;
use tailcast::forecast::Forecaster;
use tailcast::model::Model;
use tailcast::types::{Outlook, Target, Timestamp, Window};

use crate::support::Process;
use crate::support::fleet::{Link, Site, Traffic, message, seal};

const NODES: usize = 3;
const STEP_SECONDS: i64 = 10;
const STEP_PAUSE: Duration = Duration::from_millis(100);

struct Node {
    link: Link,
    traffic: Traffic,
    forecaster: Forecaster,
}

struct Fleet {
    nodes: Vec<Node>,
    clock: Timestamp,
    /// Multiplies the CPU in history, but not that which the nodes observe.
    falsehood: f32,
    /// The most nodes that have run each version at once.
    reach: BTreeMap<String, usize>,
    /// The first node's error in estimating CPU, in each window.
    estimate_errors: Vec<f64>,
    aggregator: Process,
    site: Site,
}

impl Fleet {
    /// Returns once every node has run a first model for some minutes.
    async fn trained() -> Self {
        let site = Site::new("training = { effort = 0.1, nice = 0, cool_down_seconds = 1 }");
        let aggregator = site.start("");
        let mut nodes = Vec::new();
        for number in 0..NODES {
            nodes.push(Node {
                link: Link::open(&site.remote(None), &format!("web-{number}"))
                    .await
                    .unwrap(),
                traffic: Traffic::new(number as u64, 6, 100.0),
                forecaster: Forecaster::new(1),
            });
        }
        let clock = now().floor(1).plus_seconds(-86_400);
        let mut fleet = Self {
            nodes,
            clock,
            falsehood: 1.0,
            reach: BTreeMap::new(),
            estimate_errors: Vec::new(),
            aggregator,
            site,
        };
        fleet.advance(590).await;
        fleet
            .run_until("every node has a model", |fleet| {
                fleet.reach.values().eq([&NODES])
            })
            .await;
        fleet.advance(200).await;
        fleet
    }

    async fn advance(&mut self, seconds: i64) {
        let mut running = BTreeMap::<_, usize>::new();
        for (number, node) in self.nodes.iter_mut().enumerate() {
            node.take_assignment().await;
            let windows = node.traffic.seconds(self.clock, seconds);
            let mut outlook = Outlook::default();
            // Of a long leap, history has all and the forecaster only the end.
            for window in &windows[windows.len().saturating_sub(200)..] {
                outlook = node.forecaster.observe(window);
                let cpu = outlook.estimate[Target::Cpu]
                    .zip(outlook.observed[Target::Cpu])
                    .filter(|_| number == 0);
                self.estimate_errors
                    .extend(cpu.map(|(estimate, observed)| (estimate - observed).abs()));
            }
            let mut prediction = message(self.clock.plus_seconds(seconds - 1), outlook);
            if let Some(model) = node.forecaster.model() {
                prediction.model = model.version().to_owned();
                *running.entry(prediction.model.clone()).or_default() += 1;
            }
            node.link.live.publish(prediction).await;
            let falsify = |mut window: Window| {
                window.cpu.as_mut().unwrap().used *= self.falsehood;
                window
            };
            node.link
                .history
                .store(seal(windows.into_iter().map(falsify).collect()))
                .await
                .unwrap();
        }
        for (version, nodes) in running {
            let reach = self.reach.entry(version).or_default();
            *reach = nodes.max(*reach);
        }
        self.clock = self.clock.plus_seconds(seconds);
    }

    async fn run_until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) {
        let started = Instant::now();
        while !holds(self) {
            assert!(
                started.elapsed().as_secs() < 180,
                "timed out waiting until {what}"
            );
            // Training would take a far smaller share of real time.
            let is_training = !self.aggregator.children().is_empty();
            self.advance(if is_training { 1 } else { STEP_SECONDS })
                .await;
            tokio::time::sleep(STEP_PAUSE).await;
        }
    }

    /// The second version that was trained, as `models list` shows it.
    fn second(&self) -> Value {
        let listed = self.site.models("list");
        let versions = listed["groups"][0]["versions"].as_array().unwrap();
        versions.iter().nth_back(1).unwrap().clone()
    }

    async fn recent_estimate_error(&mut self) -> f64 {
        self.estimate_errors.clear();
        self.advance(80).await;
        self.estimate_errors.iter().sum::<f64>() / self.estimate_errors.len() as f64
    }
}

impl Node {
    async fn take_assignment(&mut self) {
        while let Some(assignment) = self.link.assignments.message().now_or_never() {
            let version = assignment.unwrap().unwrap().model;
            if !version.is_empty() {
                let file = self.link.history.fetch(&version).await.unwrap();
                self.forecaster
                    .set_model(Some(Arc::new(Model::from_bytes(&file).unwrap())));
            }
        }
    }
}

#[tokio::test]
#[ignore = "takes a minute"]
async fn a_route_that_becomes_five_times_dearer_brings_a_better_model_unasked() {
    let mut fleet = Fleet::trained().await;
    for node in &mut fleet.nodes {
        node.traffic.routes[0].cpu_seconds *= 5.0;
    }
    let (changed, outdated) = (fleet.clock, fleet.recent_estimate_error().await);

    let has_spread = |fleet: &Fleet| {
        fleet
            .reach
            .values()
            .filter(|&&nodes| nodes == NODES)
            .count()
            == 2
    };
    fleet
        .run_until("every node has a second model", has_spread)
        .await;

    let (second, after) = (fleet.second(), fleet.clock.seconds_since(changed));
    let renewed = fleet.recent_estimate_error().await;
    println!(
        "after {after} s, the CPU estimate's error fell from {outdated:.3} to {renewed:.3}: {second}"
    );
    assert!(second["reason"].as_str().unwrap().contains("drift"));
    assert_eq!(second["stage"], "current");
    assert!(renewed < outdated / 3.0);
}

#[tokio::test]
#[ignore = "takes a minute"]
async fn a_model_of_false_history_is_stopped_by_the_holdout_test() {
    let mut fleet = Fleet::trained().await;
    fleet.falsehood = 4.0;
    fleet.advance(3000).await;
    fleet.falsehood = 1.0;
    fleet.advance(900).await;

    fleet.site.models("retrain");
    fleet
        .run_until("it is rejected", |fleet| {
            fleet.aggregator.output().contains("is rejected")
        })
        .await;

    assert_eq!(fleet.second()["stage"], "rejected");
    assert_eq!(fleet.reach.len(), 1);
}

#[tokio::test]
#[ignore = "takes a minute"]
async fn a_bad_model_that_fools_the_holdout_test_gets_no_further_than_its_canary() {
    let mut fleet = Fleet::trained().await;
    fleet.falsehood = 4.0;
    fleet.advance(4000).await;

    fleet.site.models("retrain");
    fleet
        .run_until("it is rolled back", |fleet| {
            fleet.aggregator.output().contains("rolled back")
        })
        .await;

    let second = fleet.second();
    println!("{second}");
    assert_eq!(second["stage"], "rolled_back");
    let bad = second["version"].as_str().unwrap();
    assert_eq!(fleet.reach[bad], 1);
    let runs_it = |node: &Node| node.forecaster.model().unwrap().version() == bad;
    fleet
        .run_until("the canary has the first model again", |fleet| {
            !fleet.nodes.iter().any(runs_it)
        })
        .await;
}
