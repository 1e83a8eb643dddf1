//! Adds up what a group's nodes observed in one window.

use foldhash::{HashMap, HashSet};

use crate::costs::is_saturated;
use crate::publish::load;
use crate::types::{
    ByTarget, Outlook, Prediction, State, Target, Template, TemplateCost, Timestamp, Total,
};

const COSTLIEST: usize = 10;

/// One window of a whole group, with CPU in cores of its median node.
#[derive(Clone)]
pub struct LiveSum {
    pub start: Timestamp,
    pub seconds: u32,
    /// When the last of the nodes' predictions expires.
    pub expires: Timestamp,
    /// That of the node that has come furthest.
    pub state: State,
    /// The model, if all nodes run the same.
    pub model: Option<String>,
    /// Without forecasts or scores.
    pub outlook: Outlook,
    /// The CPU used, and on saturated nodes the CPU wanted.
    cpu_demand: Option<f64>,
}

impl LiveSum {
    /// What the group's forecaster learns from.
    pub fn total(&self) -> Total {
        let mut values = self.outlook.observed;
        values[Target::Cpu] = self.cpu_demand;
        Total {
            start: self.start,
            seconds: self.seconds,
            known_seconds: self.seconds,
            values,
            capacity: self.outlook.capacity,
            nodes: None,
            is_complete: true,
        }
    }
}

/// Takes each node's prediction with its slowness. `None` of none.
pub fn sum(members: &[(&Prediction, f64)], start: Timestamp, seconds: u32) -> Option<LiveSum> {
    let predictions = || members.iter().map(|&(prediction, _)| prediction);
    let state = predictions()
        .map(|one| one.state)
        .max_by_key(|state| match state {
            State::Forecasting => 2,
            State::Learning { .. } => 1,
            _ => 0,
        })?;
    let model = &predictions().next()?.model;
    let (mut sum, mut scopes) = (RunningSum::default(), HashSet::default());
    for &(member, slowness) in members {
        let outlook = &member.outlook;
        let has_cpu = outlook.capacity.is_some() || outlook.observed[Target::Cpu].is_some();
        sum.add_log(outlook, slowness);
        if has_cpu && scopes.insert((&member.source.node, &member.cpu_scope)) {
            sum.add_cpu(outlook, slowness);
        }
    }
    Some(LiveSum {
        start,
        seconds,
        expires: predictions().map(|one| one.expires).max()?,
        state,
        model: model
            .clone()
            .filter(|_| predictions().all(|one| one.model == *model)),
        cpu_demand: sum.cpu_demand.finish(),
        outlook: sum.finish(),
    })
}

/// One figure of many nodes. How they combine depends on the target.
#[derive(Clone, Copy, Default)]
struct Figure {
    value: f64,
    weight: f64,
}

impl Figure {
    fn add(&mut self, target: Target, value: Option<f64>, requests: f64) {
        let Some(value) = value else { return };
        self.weight += requests;
        match target {
            Target::Cpu | Target::Requests | Target::Throughput => self.value += value,
            Target::Latency | Target::ErrorRate => {
                self.value += (value - self.value) * requests / self.weight
            }
            // The group's own 99th percentile is no higher than its worst node's.
            Target::LatencyP99 => self.value = self.value.max(value),
        }
    }

    fn finish(self) -> Option<f64> {
        (self.weight > 0.0).then_some(self.value)
    }
}

#[derive(Default)]
struct RunningSum {
    observed: ByTarget<Figure>,
    estimate: ByTarget<Figure>,
    capacity: Figure,
    demand: Figure,
    cpu_demand: Figure,
    unexplained_cpu: Figure,
    /// Cores and requests per second.
    costs: HashMap<Template, (f64, f64)>,
}

impl RunningSum {
    fn add_log(&mut self, outlook: &Outlook, slowness: f64) {
        // A quiet node still counts for something, or a quiet group would have no figures.
        let requests = outlook.observed[Target::Requests].unwrap_or(0.0).max(1e-6);
        for target in Target::ALL.into_iter().filter(|&t| t != Target::Cpu) {
            self.observed[target].add(target, outlook.observed[target], requests);
            self.estimate[target].add(target, outlook.estimate[target], requests);
        }
        for cost in &outlook.costliest {
            let (cores, rate) = self.costs.entry(cost.template.clone()).or_default();
            *cores += cost.cpu_seconds * cost.requests_per_second / slowness;
            *rate += cost.requests_per_second;
        }
    }

    fn add_cpu(&mut self, outlook: &Outlook, slowness: f64) {
        let used = outlook.observed[Target::Cpu];
        let wanted = match used.zip(outlook.capacity) {
            Some((used, capacity)) if is_saturated(used, capacity) => {
                load::present_demand(outlook, Target::Cpu)
            }
            _ => used,
        };
        for (figure, cores) in [
            (&mut self.observed[Target::Cpu], used),
            (
                &mut self.estimate[Target::Cpu],
                outlook.estimate[Target::Cpu],
            ),
            (&mut self.capacity, outlook.capacity),
            // A new node has no costs yet, and its requests need what it uses.
            (&mut self.demand, outlook.demand.or(used)),
            (&mut self.cpu_demand, wanted),
            (&mut self.unexplained_cpu, outlook.unexplained_cpu),
        ] {
            figure.add(Target::Cpu, cores.map(|cores| cores / slowness), 1.0);
        }
    }

    fn finish(self) -> Outlook {
        let mut costs = Vec::from_iter(self.costs);
        costs.retain(|(_, (_, rate))| *rate > 0.0);
        costs.sort_by(|a, b| b.1.0.total_cmp(&a.1.0).then(a.0.cmp(&b.0)));
        let cost = |(template, (cores, rate))| TemplateCost {
            template,
            cpu_seconds: cores / rate,
            requests_per_second: rate,
        };
        Outlook {
            observed: ByTarget::from_fn(|target| self.observed[target].finish()),
            estimate: ByTarget::from_fn(|target| self.estimate[target].finish()),
            capacity: self.capacity.finish(),
            demand: self.demand.finish(),
            unexplained_cpu: self.unexplained_cpu.finish(),
            costliest: costs.into_iter().take(COSTLIEST).map(cost).collect(),
            ..Outlook::default()
        }
    }
}
