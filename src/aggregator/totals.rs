//! Each group's total, over the nodes whose predictions are live.
//!
//! Quantiles are added, as if all nodes rose and fell together. Behind one load balancer they
//! nearly do, and where they do not, the band errs on the wide side.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use crate::types::{
    ByTarget, Forecast, Outlook, Prediction, Quantiles, Source, State, Target, Template,
    TemplateCost, Timestamp,
};

const COSTLIEST: usize = 10;

/// Remembers the totals last published.
#[derive(Default)]
pub struct GroupTotals(BTreeMap<String, Prediction>);

impl GroupTotals {
    /// A group with no live node has no new total, so its last one expires and turns stale.
    pub fn changed(&mut self, latest: &[Arc<Prediction>], now: Timestamp) -> Vec<Prediction> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for prediction in latest {
            let has_figures =
                prediction.state.is_dependable() || prediction.state == State::WarmingUp;
            if has_figures && !prediction.has_expired(now) {
                groups
                    .entry(&prediction.source.group)
                    .or_default()
                    .push(&**prediction);
            }
        }
        let totals = groups
            .into_iter()
            .map(|(group, members)| (group.clone(), total(&members)));
        let before = std::mem::replace(&mut self.0, totals.collect());
        let changed = self
            .0
            .iter()
            .filter(|&(group, total)| before.get(group) != Some(total));
        changed.map(|(_, total)| total.clone()).collect()
    }
}

fn total(members: &[&Prediction]) -> Prediction {
    // The middle one by time sets the clock, so that no skewed node does.
    let mut by_time = members.to_vec();
    let middle = (members.len() - 1) / 2;
    let typical = *by_time
        .select_nth_unstable_by_key(middle, |member| member.window_start)
        .1;
    let group = &typical.source.group;
    let state = members
        .iter()
        .map(|member| member.state)
        .max_by_key(|state| match state {
            State::Forecasting => 2,
            State::Learning { .. } => 1,
            _ => 0,
        });
    Prediction {
        source: Source {
            service: group.clone(),
            group: group.clone(),
            ..Source::default()
        },
        window_start: typical.window_start,
        window_seconds: typical.window_seconds,
        expires: typical.expires.plus_seconds(1),
        state: state.unwrap_or_default(),
        model: typical
            .model
            .clone()
            .filter(|_| members.iter().all(|member| member.model == typical.model)),
        cpu_scope: String::new(),
        outlook: outlook(members, &typical.outlook),
    }
}

fn outlook(members: &[&Prediction], typical: &Outlook) -> Outlook {
    let mut scopes = HashSet::default();
    let mut sum = Sum::default();
    sum.add_horizons(typical);
    members
        .iter()
        .for_each(|member| sum.add_horizons(&member.outlook));
    for member in members {
        let has_cpu =
            member.outlook.capacity.is_some() || member.outlook.observed[Target::Cpu].is_some();
        let counts_cpu = has_cpu && scopes.insert((&member.source.node, &member.cpu_scope));
        sum.add(&member.outlook, counts_cpu);
    }
    sum.finish()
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

struct ForecastSum {
    like: Forecast,
    /// p10, p50, p90 and the peak.
    figures: [Figure; 4],
}

#[derive(Default)]
struct Sum {
    observed: ByTarget<Figure>,
    estimate: ByTarget<Figure>,
    /// Sorted by target, then horizon.
    forecasts: Vec<ForecastSum>,
    capacity: Figure,
    demand: Figure,
    unexplained_cpu: Figure,
    /// Cores and requests per second.
    costs: HashMap<Template, (f64, f64)>,
}

fn key(forecast: &Forecast) -> (Target, u32) {
    (forecast.target, forecast.horizon_seconds)
}

impl Sum {
    fn add_horizons(&mut self, outlook: &Outlook) {
        const MAX_FORECASTS: usize = 128;
        if outlook
            .forecasts
            .iter()
            .map(key)
            .eq(self.forecasts.iter().map(|sum| key(&sum.like)))
        {
            return;
        }
        for &like in &outlook.forecasts {
            let place = self
                .forecasts
                .binary_search_by_key(&key(&like), |sum| key(&sum.like));
            if let (Err(index), ..MAX_FORECASTS) = (place, self.forecasts.len()) {
                self.forecasts.insert(
                    index,
                    ForecastSum {
                        like,
                        figures: Default::default(),
                    },
                );
            }
        }
    }

    fn add(&mut self, outlook: &Outlook, counts_cpu: bool) {
        // A quiet node still counts for something, or a quiet group would have no figures.
        let requests = outlook.observed[Target::Requests].unwrap_or(0.0).max(1e-6);
        let counts = |target| counts_cpu || target != Target::Cpu;
        for target in Target::ALL.into_iter().filter(|&target| counts(target)) {
            self.observed[target].add(target, outlook.observed[target], requests);
            self.estimate[target].add(target, outlook.estimate[target], requests);
        }
        for (index, sum) in self
            .forecasts
            .iter_mut()
            .enumerate()
            .filter(|(_, sum)| counts(sum.like.target))
        {
            let values = forecast_values(outlook, index, &sum.like);
            for (figure, value) in sum.figures.iter_mut().zip(values) {
                figure.add(sum.like.target, value, requests);
            }
        }
        if counts_cpu {
            self.capacity.add(Target::Cpu, outlook.capacity, 1.0);
            self.demand.add(Target::Cpu, outlook.demand, 1.0);
            self.unexplained_cpu
                .add(Target::Cpu, outlook.unexplained_cpu, 1.0);
        }
        for cost in &outlook.costliest {
            let (cores, rate) = self.costs.entry(cost.template.clone()).or_default();
            *cores += cost.cpu_seconds * cost.requests_per_second;
            *rate += cost.requests_per_second;
        }
    }

    fn finish(self) -> Outlook {
        let forecasts = self
            .forecasts
            .into_iter()
            .filter_map(|ForecastSum { like, figures }| {
                let [p10, p50, p90, peak] = figures.map(Figure::finish);
                let quantiles = Quantiles {
                    p10: p10?,
                    p50: p50?,
                    p90: p90?,
                };
                Some(Forecast {
                    quantiles,
                    peak: like.peak.and(peak),
                    ..like
                })
            });
        let mut costs: Vec<_> = self
            .costs
            .into_iter()
            .filter(|(_, (_, rate))| *rate > 0.0)
            .collect();
        costs.sort_by(|a, b| b.1.0.total_cmp(&a.1.0).then(a.0.cmp(&b.0)));
        let costliest = costs
            .into_iter()
            .take(COSTLIEST)
            .map(|(template, (cores, rate))| TemplateCost {
                template,
                cpu_seconds: cores / rate,
                requests_per_second: rate,
            });
        Outlook {
            observed: ByTarget::from_fn(|target| self.observed[target].finish()),
            estimate: ByTarget::from_fn(|target| self.estimate[target].finish()),
            forecasts: forecasts.collect(),
            capacity: self.capacity.finish(),
            demand: self.demand.finish(),
            unexplained_cpu: self.unexplained_cpu.finish(),
            costliest: costliest.collect(),
            ..Outlook::default()
        }
    }
}

/// A node without this horizon counts with its nearest, or else with what it observes: never as zero.
fn forecast_values(outlook: &Outlook, likely_index: usize, like: &Forecast) -> [Option<f64>; 4] {
    let same = outlook
        .forecasts
        .get(likely_index)
        .filter(|forecast| key(forecast) == key(like));
    match same.or_else(|| outlook.forecast(like.target, like.horizon_seconds)) {
        Some(&Forecast {
            quantiles: Quantiles { p10, p50, p90 },
            peak,
            ..
        }) => [p10, p50, p90, peak.unwrap_or(p90)].map(Some),
        None => [outlook.observed[like.target]; 4],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp::from_seconds(100);

    fn member(node: &str, service: &str, cpu: f64, requests: f64, latency: f64) -> Prediction {
        let mut outlook = Outlook {
            capacity: Some(4.0),
            ..Outlook::default()
        };
        outlook.observed[Target::Cpu] = Some(cpu);
        outlook.observed[Target::Requests] = Some(requests);
        outlook.observed[Target::Latency] = Some(latency);
        outlook.forecasts.push(Forecast {
            target: Target::Cpu,
            horizon_seconds: 5,
            at: NOW.plus_seconds(4),
            quantiles: Quantiles {
                p10: cpu,
                p50: cpu,
                p90: 2.0 * cpu,
            },
            peak: Some(3.0 * cpu),
        });
        Prediction {
            source: Source {
                node: node.into(),
                service: service.into(),
                group: "shop".into(),
                backend: String::new(),
            },
            window_start: NOW.plus_seconds(-1),
            window_seconds: 1,
            expires: NOW.plus_seconds(5),
            state: State::Forecasting,
            cpu_scope: "host".into(),
            model: None,
            outlook,
        }
    }

    fn totals(members: impl IntoIterator<Item = Prediction>) -> Vec<Prediction> {
        GroupTotals::default().changed(&Vec::from_iter(members.into_iter().map(Arc::new)), NOW)
    }

    #[test]
    fn a_hosts_cpu_counts_once_and_latency_is_weighted_by_requests() {
        let mut own_cgroup = member("a", "jobs", 0.5, 0.0, 9.0);
        own_cgroup.cpu_scope = "unit:jobs".into();
        let members = [
            member("a", "web", 1.0, 10.0, 0.1),
            member("a", "api", 1.0, 10.0, 0.1),
            own_cgroup,
            member("b", "web", 2.0, 60.0, 0.5),
        ];
        let total = &totals(members)[0].outlook;
        assert_eq!(total.observed[Target::Cpu], Some(3.5));
        assert_eq!(total.capacity, Some(12.0));
        assert_eq!(total.forecasts[0].peak, Some(10.5));
        assert_eq!(total.observed[Target::Requests], Some(80.0));
        assert!((total.observed[Target::Latency].unwrap() - 0.4).abs() < 1e-6);
        assert_eq!(total.observed[Target::Throughput], None);
    }

    #[test]
    fn a_node_that_warms_up_counts_with_what_it_observes() {
        let mut new = member("b", "web", 2.0, 1.0, 0.1);
        new.state = State::WarmingUp;
        new.outlook.forecasts.clear();
        let total = &totals([new, member("a", "web", 1.0, 1.0, 0.1)])[0];
        assert_eq!(total.state, State::Forecasting);
        assert_eq!(total.outlook.forecasts[0].quantiles.p90, 4.0);
    }

    #[test]
    fn silent_nodes_give_no_total_rather_than_zero() {
        let mut expired = member("a", "web", 1.0, 1.0, 0.1);
        expired.expires = NOW.plus_seconds(-1);
        assert_eq!(
            totals([expired, member("b", "web", 1.0, 1.0, 0.1).stale()]),
            []
        );
    }

    #[test]
    fn a_total_is_published_only_when_it_changes() {
        let (mut totals, members) = (
            GroupTotals::default(),
            [Arc::new(member("a", "web", 1.0, 1.0, 0.1))],
        );
        assert_eq!(totals.changed(&members, NOW).len(), 1);
        assert_eq!(totals.changed(&members, NOW), []);
    }
}
