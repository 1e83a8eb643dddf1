//! A simulated server: Poisson requests over routes of Zipf popularity, and the CPU that they cost.

use std::f64::consts::TAU;

use fastrand::Rng;
use tailcast::types::{Cpu, Latency, Template, TemplateCount, Timestamp, Window};

const CORES: f32 = 32.0;
/// What the average rate costs if every route has the usual cost.
const USUAL_CORES: f64 = 2.0;

pub struct Traffic {
    random: Rng,
    /// The commonest first.
    pub routes: Vec<Route>,
}

pub struct Route {
    pub template: Template,
    pub per_second: f64,
    pub cpu_seconds: f64,
}

impl Traffic {
    /// Only the noise depends on the seed.
    pub fn new(seed: u64, routes: u32, per_second: f64) -> Self {
        let harmonic: f64 = (1..=routes).map(|rank| 1.0 / f64::from(rank)).sum();
        let route = |rank: u32| Route {
            template: Template::new(&format!("GET /api/v1/resource-{rank}/{{id}}")),
            per_second: per_second / f64::from(rank) / harmonic,
            cpu_seconds: USUAL_CORES / per_second * [0.3, 1.0, 2.0][rank as usize % 3],
        };
        Self {
            random: Rng::with_seed(seed),
            routes: (1..=routes).map(route).collect(),
        }
    }

    /// What the figures for history call a busy node.
    pub fn busy() -> Self {
        Self::new(1, 100, 2000.0)
    }

    pub fn seconds(&mut self, from: Timestamp, count: i64) -> Vec<Window> {
        (0..count)
            .map(|second| self.window(from.plus_seconds(second), 1))
            .collect()
    }

    pub fn window(&mut self, start: Timestamp, seconds: u32) -> Window {
        let (random, width) = (&mut self.random, f64::from(seconds));
        let level = 1.0 + 0.4 * (start.seconds() as f64 / 40.0 * TAU).sin();
        let mut window = Window {
            logged_seconds: seconds,
            ..Window::unknown(start, seconds)
        };
        let mut used = 0.1 + 0.02 * normal(random);
        for route in &self.routes {
            let served = poisson(random, route.per_second * level * width);
            used += f64::from(served) * route.cpu_seconds / width;
            if served > 0 {
                window.templates.push(TemplateCount {
                    template: route.template.clone(),
                    served,
                    rejected: 0,
                });
            }
        }
        window.sort_templates();
        let requests = window.requests() as f64;
        window.cpu = Some(Cpu::new(used as f32, CORES, seconds));
        window.errors = Some(poisson(random, requests * 0.01).into());
        window.bytes = Some((requests * (20_000.0 + 500.0 * normal(random))) as u64);
        window.latency = Some(latency(random, requests));
        window
    }
}

/// Log-normal around 20 ms, with one request in a hundred over 200 ms.
fn latency(random: &mut Rng, requests: f64) -> Latency {
    const SPREAD_BUCKETS: f64 = 6.0;
    let middle = Latency::bucket(20_000);
    let bucket = |bucket: u8| {
        let distance = (f64::from(bucket) - f64::from(middle)) / SPREAD_BUCKETS;
        let share = (-0.5 * distance * distance).exp() / SPREAD_BUCKETS / TAU.sqrt();
        (bucket, poisson(random, requests * share))
    };
    let buckets = (middle - 24..=middle + 24)
        .map(bucket)
        .filter(|&(_, count)| count > 0)
        .collect();
    Latency {
        buckets,
        sum_micros: (requests * (33_000.0 + 1000.0 * normal(random))) as u64,
    }
}

fn normal(random: &mut Rng) -> f64 {
    (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (TAU * random.f64()).cos()
}

fn poisson(random: &mut Rng, mean: f64) -> u32 {
    if mean > 10.0 {
        return (mean + mean.sqrt() * normal(random)).round() as u32;
    }
    let (floor, mut product) = ((-mean).exp(), 1.0);
    let arrives = |_: &u32| {
        product *= random.f64();
        product > floor
    };
    (0..).take_while(arrives).count() as u32
}
