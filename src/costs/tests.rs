use std::sync::Arc;

use fastrand::Rng;

use super::fitted::{Costs, Linear};
use super::vocabulary::Vocabulary;
use super::*;
use crate::stats::mean;
use crate::types::{Cpu, Template, TemplateCount, Timestamp, Window};

const PRICES: [(&str, f32); 2] = [("GET /", 0.004), ("GET /search", 0.03)];
const IDLE: f32 = 0.03;

/// A simulated node. Its requests run partly in the window before the one that logs them.
struct SimulatedNode {
    costs: NodeCosts,
    rng: Rng,
    next: [u32; 2],
    /// Each template's mean requests a second.
    rate: u32,
    slowness: f32,
    background: f32,
}

fn prices(level: f32) -> Option<Prices> {
    let templates = PRICES.map(|(text, _)| Template::new(text));
    let costs = Costs {
        by_template: Linear {
            base: level * IDLE,
            weights: [0.01, PRICES[0].1, PRICES[1].1]
                .map(|price| level * price)
                .into(),
        },
        with_latency: None,
        usual_in_flight: 1.0,
    };
    let vocabulary = Vocabulary::new(templates.into(), 2, &[]);
    Some(Prices::new(
        Arc::new(vocabulary),
        costs,
        0.7 * f64::from(level),
    ))
}

impl SimulatedNode {
    fn new(seed: u64, slowness: f32) -> Self {
        let mut costs = NodeCosts::default();
        costs.set_prices(prices(1.0));
        Self {
            costs,
            rng: Rng::with_seed(seed),
            next: [20; 2],
            rate: 20,
            slowness,
            background: 0.0,
        }
    }

    /// The mean CPU used and mean demand over the last 30 of so many seconds.
    fn run(&mut self, seconds: usize) -> (f64, f64) {
        let steps: Vec<_> = (0..seconds).map(|_| self.step()).collect();
        let last = || steps[seconds - 30..].iter();
        let used = mean(last().map(|step| step.0)).unwrap();
        (used, mean(last().map(|step| step.1)).unwrap())
    }

    fn step(&mut self) -> (f64, f64) {
        let rng = &mut self.rng;
        let mut arrivals = || (0..10 * self.rate).filter(|_| rng.f32() < 0.1).count() as u32;
        let counts = std::mem::replace(&mut self.next, [arrivals(), arrivals()]);
        let work =
            |counts: [u32; 2]| counts[0] as f32 * PRICES[0].1 + counts[1] as f32 * PRICES[1].1;
        let work = (0.8 * work(counts) + 0.2 * work(self.next)) * (0.9 + 0.2 * rng.f32());
        let used = self.slowness * (IDLE + work) + self.background * (0.9 + 0.2 * rng.f32());
        let templates = PRICES
            .iter()
            .zip(counts)
            .map(|((text, _), served)| TemplateCount {
                template: Template::new(text),
                served,
                rejected: 0,
            });
        let mut window = Window {
            logged_seconds: 1,
            templates: templates.collect(),
            cpu: Some(Cpu::new(used, 8.0, 1)),
            ..Window::unknown(Timestamp::default(), 1)
        };
        window.sort_templates();
        (used.into(), self.costs.observe(&window).unwrap().demand)
    }
}

#[track_caller]
fn assert_near(found: f64, expected: f64, share: f64) {
    assert!(
        (found / expected - 1.0).abs() < share,
        "{found}, not {expected}"
    );
}

fn nodes() -> impl Iterator<Item = SimulatedNode> {
    (0..4).flat_map(|seed| [0.5, 1.0, 1.9].map(|slowness| SimulatedNode::new(seed, slowness)))
}

#[test]
fn a_fast_or_slow_node_has_its_own_demand_and_prices_and_no_drift() {
    for mut node in nodes() {
        for rate in [20, 60, 1, 20] {
            node.rate = rate;
            let (used, demand) = node.run(180);
            assert_near(demand, used, 0.1);
            assert_near(node.costs.drift().unwrap(), 1.0, 0.1);
        }
        let price = node.costs.costliest()[0].cpu_seconds;
        assert_near(price, (node.slowness * PRICES[1].1).into(), 0.05);
    }
}

#[test]
fn a_background_job_stays_unexplained_and_is_not_slowness() {
    for (mut node, background) in nodes().zip([0.5, 1.0, 3.0, 0.6].into_iter().cycle()) {
        node.run(180);
        node.background = background;
        let (used, demand) = node.run(900);
        assert_near(used - demand, background.into(), 0.2);
        assert_near(node.costs.drift().unwrap(), 1.0, 0.1);

        node.background = 0.0;
        let (used, demand) = node.run(180);
        assert_near(demand, used, 0.1);
        assert_near(node.costs.drift().unwrap(), 1.0, 0.15);
    }
}

#[test]
fn a_job_that_runs_from_the_start_is_not_slowness_either() {
    for mut node in (0..4).map(|seed| SimulatedNode::new(seed, 1.0)) {
        node.background = 1.0;
        let (used, demand) = node.run(180);
        assert_near(used - demand, 1.0, 0.2);
    }
}

#[test]
fn a_dearer_or_cheaper_release_moves_the_gain_and_shows_as_drift() {
    for (mut node, change) in nodes().zip([2.0, 0.5].into_iter().cycle()) {
        node.run(180);
        node.slowness *= change;
        let (used, demand) = node.run(300);
        assert_near(demand, used, 0.1);
        assert_near(node.costs.drift().unwrap(), change.into(), 0.1);
    }
}

#[test]
fn a_node_learns_its_own_idle_cpu_while_it_has_no_traffic() {
    let mut node = SimulatedNode::new(1, 1.0);
    (node.rate, node.background) = (0, 0.3);
    for rate in [0, 20, 0] {
        node.rate = rate;
        let (used, demand) = node.run(180);
        assert_near(demand, used, 0.1);
    }
    assert_near(node.costs.gain().unwrap(), 1.0, 0.2);
}

#[test]
fn a_slow_node_that_starts_at_night_does_not_drift_as_the_day_comes() {
    let mut node = SimulatedNode::new(1, 1.9);
    node.next = [2; 2];
    for rate in [2, 3, 4, 6, 9, 14, 20, 30] {
        node.rate = rate;
        node.run(180);
    }
    assert_near(node.costs.gain().unwrap(), 1.9, 0.15);
    assert_near(node.costs.drift().unwrap(), 1.0, 0.25);
}

#[test]
fn new_prices_are_drift_only_if_they_fit_far_worse_than_the_last() {
    for (level, drift) in [(1.9, 1.0), (1.0, 1.0), (16.0, 1.0 / 16.0)] {
        let mut node = SimulatedNode::new(1, 1.9);
        node.run(180);
        node.costs.set_prices(prices(level));
        let (used, demand) = node.run(150);
        assert_near(demand, used, 0.1);
        assert_near(node.costs.drift().unwrap(), drift, 0.1);
    }
}

#[test]
fn the_masks_of_a_warm_up_fade_from_the_costliest() {
    let mut node = SimulatedNode::new(1, 1.0);
    node.run(60);
    node.costs.observe(&Window {
        logged_seconds: 1,
        templates: vec![TemplateCount {
            template: Template::new("GET /*"),
            served: 30,
            rejected: 0,
        }],
        ..Window::unknown(Timestamp::default(), 1)
    });
    assert_eq!(node.costs.costliest().len(), 3);
    node.run(180);
    assert_eq!(node.costs.costliest().len(), 2);
}
