//! What another load would do to a service.
//!
//! The load is generated from the input's own windows. The cost model prices it, and the performance
//! LSTM estimates its latency and errors.

mod caveats;
mod cpu;
mod lag;
mod performance;
mod prices;
mod scenario;
mod uncertainty;

pub mod chained;
pub mod group;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, ensure};
use serde::Serialize;

use crate::costs::Prices;
pub use caveats::Caveat;
pub use cpu::{Demand, Share};
use prices::fit_prices;
pub use scenario::Boost;
use scenario::Factors;
use uncertainty::Uncertainty;

use crate::model::Model;
use crate::stats::median;
use crate::types::{Quantiles, Target, Template, Window};

const COSTLIEST: usize = 10;

/// Requests per second, by template.
type Rates = BTreeMap<Template, f64>;

#[derive(Clone, Debug, Serialize)]
pub struct Question {
    pub scale: f64,
    pub boosts: Vec<Boost>,
    /// How many nodes like the measured one share the load.
    pub nodes: u32,
    pub target_utilisation: f64,
}

/// A figure is absent if the input cannot give it.
#[derive(Clone, Debug, Serialize)]
pub struct Answer {
    pub question: Question,
    pub today: Today,
    pub requests_per_second: f64,
    /// Mean demand in cores, over all the nodes. It may exceed their capacity.
    pub cpu: Option<Quantiles>,
    pub latency: Option<Quantiles>,
    pub latency_p99: Option<Quantiles>,
    pub error_rate: Option<Quantiles>,
    pub capacity: Option<Capacity>,
    pub costliest: Vec<Share>,
    pub caveats: Vec<Caveat>,
}

/// What the input measured.
#[derive(Clone, Debug, Serialize)]
pub struct Today {
    pub seconds: u64,
    pub requests_per_second: f64,
    pub cpu: Option<f64>,
    pub latency: Option<f64>,
    pub latency_p99: Option<f64>,
    pub error_rate: Option<f64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Capacity {
    pub cores_per_node: f64,
    pub idle_cores_per_node: f64,
    pub utilisation: MeanAndBusy<f64>,
    /// The `scale` that fills the nodes, with the same boosts. Absent if requests cost nothing.
    pub saturates_at: MeanAndBusy<Option<f64>>,
    /// For the target utilisation. Absent if an idle node is already above it.
    pub nodes_needed: MeanAndBusy<Option<u64>>,
    /// The share of the time in which demand exceeds capacity.
    pub overloaded_time: f64,
    /// The share of the work that lies above capacity.
    pub unserved_work: f64,
    #[serde(skip)]
    pub demand: Demand,
    #[serde(skip)]
    pub demand_today: Demand,
}

/// A figure for the mean load, and for the busiest twentieth of the time.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct MeanAndBusy<T> {
    pub mean: T,
    pub busy: T,
}

impl Answer {
    pub fn is_extrapolated(&self, figure: Target) -> bool {
        self.caveats
            .iter()
            .any(|caveat| caveat.figures.contains(&figure))
    }
}

/// A question that has been checked against an input.
pub struct WhatIf<'a> {
    question: Question,
    /// What is learned from, and the part of it that stands for today.
    windows: &'a [Window],
    today: &'a [Window],
    /// How many nodes each window adds up. They are priced and modelled as one machine.
    measured_nodes: f64,
    factors: Factors,
    /// The windows that `prices` were fitted to.
    aligned: Vec<Window>,
    prices: Option<Prices>,
    why_unpriced: Option<String>,
}

impl<'a> WhatIf<'a> {
    /// This is quick, so that a mistake shows before any network trains. Every window has its log.
    pub fn new(question: Question, windows: &'a [Window]) -> Result<Self> {
        let templates: Vec<Template> = rates(windows).into_keys().collect();
        ensure!(
            !templates.is_empty(),
            "the input has no requests to multiply"
        );
        let factors = Factors::new(&templates, question.scale, &question.boosts)?;
        let has_cpu = windows.iter().any(|window| window.cpu.is_some());
        let aligned = if has_cpu {
            lag::aligned(windows)
        } else {
            Vec::new()
        };
        let (prices, why_unpriced) = match has_cpu.then(|| fit_prices(aligned.clone())) {
            Some(Ok(prices)) => (Some(prices), None),
            Some(Err(error)) => (None, Some(format!("{error:#}"))),
            None => (None, None),
        };
        Ok(Self {
            question,
            windows,
            today: windows,
            measured_nodes: 1.0,
            factors,
            aligned,
            prices,
            why_unpriced,
        })
    }

    /// Takes the windows for the sum of so many nodes, and only some of them for today's traffic.
    pub fn for_group(self, measured_nodes: f64, today: &'a [Window]) -> Self {
        Self {
            measured_nodes,
            today,
            ..self
        }
    }

    /// Why the requests have no price, although the input has CPU.
    pub fn why_unpriced(&self) -> Option<&str> {
        self.why_unpriced.as_deref()
    }

    /// `traffic` stands for today's: the input's own windows, or generated ones. Without a `model`
    /// there is no figure for latency or errors.
    pub fn answer(&self, traffic: &[Window], model: Option<&Arc<Model>>) -> Answer {
        let machines = self.machines();
        let mut asked = rates(traffic);
        asked
            .iter_mut()
            .for_each(|(template, rate)| *rate *= self.factors.of(template));
        let per_machine = self.factors.times(machines.recip());
        let estimates =
            model.map(|model| performance::project(model, self.today, per_machine.load(traffic)));
        let estimates = estimates.unwrap_or_default();
        let prices = self.prices.as_ref();
        let shares = prices
            .map(|prices| prices.shares(&asked))
            .unwrap_or_default();
        let doubt = prices.map(|prices| Uncertainty::new(prices, &self.aligned, &asked, machines));
        let mut answer = Answer {
            question: self.question.clone(),
            today: self.today(),
            requests_per_second: asked.values().sum(),
            cpu: doubt.as_ref().map(Uncertainty::range),
            latency: estimates[Target::Latency],
            latency_p99: estimates[Target::LatencyP99],
            error_rate: estimates[Target::ErrorRate],
            capacity: prices
                .map(|prices| self.capacity(prices, traffic, &per_machine, prices.work(&asked))),
            costliest: shares
                .into_iter()
                .filter(|share| share.cores > 0.0)
                .take(COSTLIEST)
                .collect(),
            caveats: Vec::new(),
        };
        // Whether work above capacity queues or fails depends on limits that a log does not show.
        if let (Some(errors), Some(capacity)) = (&mut answer.error_rate, &answer.capacity) {
            errors.p90 = errors.p90.max(capacity.unserved_work);
        }
        let load = per_machine.per_second(traffic, |_| 1.0);
        answer.caveats = caveats::find(
            &answer,
            self.windows,
            &load,
            self.measured_nodes,
            doubt.map_or(0.0, |doubt| doubt.fit),
        );
        answer
    }

    /// How many of the measured machine the nodes that are asked about make.
    fn machines(&self) -> f64 {
        f64::from(self.question.nodes) / self.measured_nodes
    }

    fn today(&self) -> Today {
        let cpu: Vec<f64> = self
            .today
            .iter()
            .filter_map(|window| window.value(Target::Cpu))
            .collect();
        Today {
            seconds: logged_seconds(self.today),
            requests_per_second: rates(self.today).values().sum(),
            cpu: (!cpu.is_empty()).then(|| cpu.iter().sum::<f64>() / cpu.len() as f64),
            latency: performance::measured(self.today, Target::Latency),
            latency_p99: performance::measured(self.today, Target::LatencyP99),
            error_rate: performance::measured(self.today, Target::ErrorRate),
        }
    }

    /// `work` is the mean CPU for all the requests, on however many nodes.
    fn capacity(
        &self,
        prices: &Prices,
        traffic: &[Window],
        per_machine: &Factors,
        work: f64,
    ) -> Capacity {
        let Question {
            scale,
            nodes,
            target_utilisation,
            ..
        } = self.question;
        let (machines, idle) = (self.machines(), prices.idle);
        let cores = self.cores();
        let of_node = |cores: f64| cores / self.measured_nodes;
        // How many times its share of the load a node can take before it reaches a ceiling.
        let mean_room =
            |ceiling: f64| (work > 0.0).then(|| (ceiling - idle).max(0.0) * machines / work);
        let busy_room = |ceiling: f64| prices.busy_saturation(traffic, per_machine, ceiling);
        let nodes_for = |room: Option<f64>| match room {
            _ if idle >= cores * target_utilisation => None,
            Some(room) => Some((f64::from(nodes) / room).ceil().max(1.0) as u64),
            None => Some(1),
        };
        let demand = prices.demand(traffic, per_machine);
        Capacity {
            cores_per_node: of_node(cores),
            idle_cores_per_node: of_node(idle),
            utilisation: MeanAndBusy {
                mean: (idle + work / machines) / cores,
                busy: demand.busy() / cores,
            },
            saturates_at: MeanAndBusy {
                mean: mean_room(cores).map(|room| room * scale),
                busy: busy_room(cores).map(|room| room * scale),
            },
            nodes_needed: MeanAndBusy {
                mean: nodes_for(mean_room(cores * target_utilisation)),
                busy: nodes_for(busy_room(cores * target_utilisation)),
            },
            overloaded_time: demand.time_above(cores),
            unserved_work: demand.work_above(cores),
            demand: demand.shared_by(self.measured_nodes),
            demand_today: (prices.demand(self.today, &Factors::unchanged()))
                .shared_by(self.measured_nodes),
        }
    }

    /// The measured machine's ceiling. A node's is its latest, and a group's changes with its nodes.
    fn cores(&self) -> f64 {
        let capacities = |windows: &'a [Window]| {
            windows
                .iter()
                .filter_map(|window| Some(f64::from(window.cpu?.capacity)))
        };
        let of_group = median(capacities(self.today)).filter(|_| self.measured_nodes > 1.0);
        let cores = of_group.or_else(|| capacities(self.windows).next_back());
        cores.unwrap_or(f64::INFINITY)
    }
}

fn logged_seconds(windows: &[Window]) -> u64 {
    windows
        .iter()
        .map(|window| u64::from(window.logged_seconds))
        .sum()
}

fn rates(windows: &[Window]) -> Rates {
    let seconds = logged_seconds(windows).max(1) as f64;
    let mut rates = Rates::new();
    for count in windows.iter().flat_map(|window| &window.templates) {
        *rates.entry(count.template.clone()).or_default() += count.total() as f64 / seconds;
    }
    rates
}
