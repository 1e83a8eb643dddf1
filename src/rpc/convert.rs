//! Between the core's types and their protobuf forms.

use super::proto;
use crate::publish::Filter;
use crate::types::{
    ByTarget, Drift, Forecast, Headcount, Outlook, Prediction, Quantiles, Score, Source, State,
    Target, Template, TemplateCost, Timestamp,
};

impl From<Timestamp> for prost_types::Timestamp {
    fn from(time: Timestamp) -> Self {
        Self {
            seconds: time.seconds(),
            nanos: time.micros().rem_euclid(1_000_000) as i32 * 1000,
        }
    }
}

impl From<prost_types::Timestamp> for Timestamp {
    fn from(time: prost_types::Timestamp) -> Self {
        let whole = Self::from_seconds(time.seconds).micros();
        Self::from_micros(whole.saturating_add(i64::from(time.nanos / 1000)))
    }
}

/// The protobuf enum lists the targets in the same order, after its "unspecified".
pub fn target_number(target: Target) -> i32 {
    target as i32 + 1
}

pub fn target_of(number: i32) -> Option<Target> {
    Target::ALL
        .into_iter()
        .find(|&target| target_number(target) == number)
}

fn time_of(time: Option<prost_types::Timestamp>) -> Timestamp {
    time.unwrap_or_default().into()
}

impl From<Filter> for proto::SubscribeRequest {
    fn from(filter: Filter) -> Self {
        Self {
            nodes: filter.nodes,
            services: filter.services,
            targets: filter.targets.into_iter().map(target_number).collect(),
            groups: filter.groups,
            totals: filter.totals,
            backends: filter.backends,
        }
    }
}

impl TryFrom<proto::SubscribeRequest> for Filter {
    type Error = tonic::Status;

    fn try_from(request: proto::SubscribeRequest) -> Result<Self, tonic::Status> {
        let targets: Option<_> = request.targets.into_iter().map(target_of).collect();
        Ok(Self {
            nodes: request.nodes,
            services: request.services,
            targets: targets.ok_or_else(|| tonic::Status::invalid_argument("unknown target"))?,
            groups: request.groups,
            totals: request.totals,
            backends: request.backends,
        })
    }
}

impl proto::Values {
    pub(super) fn new(values: &ByTarget<Option<f64>>, wanted: impl Fn(Target) -> bool) -> Self {
        let [cpu, requests, latency, latency_p99, throughput, error_rate] =
            Target::ALL.map(|target| values[target].filter(|_| wanted(target)));
        Self {
            cpu,
            requests,
            latency,
            latency_p99,
            throughput,
            error_rate,
        }
    }

    pub(super) fn by_target(self) -> ByTarget<Option<f64>> {
        let Self {
            cpu,
            requests,
            latency,
            latency_p99,
            throughput,
            error_rate,
        } = self;
        let values = [cpu, requests, latency, latency_p99, throughput, error_rate];
        ByTarget::from_fn(|target| finite(values[target as usize]))
    }
}

fn finite(value: Option<f64>) -> Option<f64> {
    value.filter(|value| value.is_finite())
}

impl proto::Prediction {
    /// With only these targets; with all if the list is empty.
    pub fn new(prediction: &Prediction, targets: &[Target]) -> Self {
        let wanted = |target| targets.is_empty() || targets.contains(&target);
        let Prediction {
            source, outlook, ..
        } = prediction;
        let (state, history_seconds, needed_seconds) = match prediction.state {
            State::NoLog => (proto::State::NoLog, 0, 0),
            State::CatchingUp => (proto::State::CatchingUp, 0, 0),
            State::WarmingUp => (proto::State::WarmingUp, 0, 0),
            State::Learning {
                history_seconds,
                needed_seconds,
            } => (proto::State::Learning, history_seconds, needed_seconds),
            State::Forecasting => (proto::State::Forecasting, 0, 0),
            State::Stale => (proto::State::Stale, 0, 0),
            State::Left => (proto::State::Left, 0, 0),
        };
        let forecasts = outlook.forecasts.iter().filter(|f| wanted(f.target));
        let scores = outlook.scores.iter().filter(|s| wanted(s.target));
        Self {
            node: source.node.clone(),
            service: source.service.clone(),
            group: source.group.clone(),
            backend: source.backend.clone(),
            window_start: Some(prediction.window_start.into()),
            window_seconds: prediction.window_seconds,
            expires: Some(prediction.expires.into()),
            state: state.into(),
            history_seconds,
            needed_seconds,
            model: prediction.model.clone().unwrap_or_default(),
            observed: Some(proto::Values::new(&outlook.observed, wanted)),
            estimate: Some(proto::Values::new(&outlook.estimate, wanted)),
            forecasts: forecasts.map(proto::Forecast::new).collect(),
            nodes: outlook.nodes.map(|nodes| proto::Headcount {
                reporting: nodes.reporting,
                expected: nodes.expected,
            }),
            cpu_scope: prediction.cpu_scope.clone(),
            capacity: outlook.capacity,
            demand: outlook.demand,
            gain: outlook.gain,
            unexplained_cpu: outlook.unexplained_cpu,
            scores: scores.map(proto::Score::new).collect(),
            drift: outlook.drift.map(|drift| proto::Drift {
                windows: drift.windows,
                error_ratio: drift.error_ratio,
                unknown_share: drift.unknown_share,
                cost_ratio: drift.cost_ratio,
            }),
            costliest: outlook
                .costliest
                .iter()
                .map(proto::TemplateCost::new)
                .collect(),
        }
    }
}

/// Unknown targets and figures that are not finite are left out, and an unknown state is stale.
impl From<proto::Prediction> for Prediction {
    fn from(message: proto::Prediction) -> Self {
        let state = match message.state() {
            proto::State::NoLog => State::NoLog,
            proto::State::CatchingUp => State::CatchingUp,
            proto::State::WarmingUp => State::WarmingUp,
            proto::State::Learning => State::Learning {
                history_seconds: message.history_seconds,
                needed_seconds: message.needed_seconds,
            },
            proto::State::Forecasting => State::Forecasting,
            proto::State::Left => State::Left,
            proto::State::Stale | proto::State::Unspecified => State::Stale,
        };
        let outlook = Outlook {
            observed: message.observed.unwrap_or_default().by_target(),
            estimate: message.estimate.unwrap_or_default().by_target(),
            forecasts: message
                .forecasts
                .iter()
                .filter_map(proto::Forecast::checked)
                .collect(),
            nodes: message.nodes.map(|nodes| Headcount {
                reporting: nodes.reporting,
                expected: nodes.expected,
            }),
            capacity: finite(message.capacity),
            demand: finite(message.demand),
            gain: finite(message.gain).filter(|&gain| gain > 0.0),
            unexplained_cpu: finite(message.unexplained_cpu),
            scores: message
                .scores
                .iter()
                .filter_map(proto::Score::checked)
                .collect(),
            drift: message.drift.map(|drift| Drift {
                windows: drift.windows,
                error_ratio: finite(drift.error_ratio),
                unknown_share: finite(Some(drift.unknown_share)).unwrap_or_default(),
                cost_ratio: finite(drift.cost_ratio),
            }),
            costliest: message
                .costliest
                .iter()
                .filter_map(proto::TemplateCost::checked)
                .collect(),
        };
        Self {
            source: Source {
                node: message.node,
                service: message.service,
                group: message.group,
                backend: message.backend,
            },
            window_start: time_of(message.window_start),
            window_seconds: message.window_seconds,
            expires: time_of(message.expires),
            state,
            model: Some(message.model).filter(|version| !version.is_empty()),
            cpu_scope: message.cpu_scope,
            outlook,
        }
    }
}

impl proto::Forecast {
    fn new(forecast: &Forecast) -> Self {
        let Quantiles { p10, p50, p90 } = forecast.quantiles;
        Self {
            target: target_number(forecast.target),
            horizon_seconds: forecast.horizon_seconds,
            at: Some(forecast.at.into()),
            p10,
            p50,
            p90,
            peak: forecast.peak,
        }
    }

    fn checked(&self) -> Option<Forecast> {
        let Self { p10, p50, p90, .. } = *self;
        finite(Some(p10 + p50 + p90))?;
        Some(Forecast {
            target: target_of(self.target)?,
            horizon_seconds: self.horizon_seconds,
            at: time_of(self.at),
            quantiles: Quantiles { p10, p50, p90 },
            peak: finite(self.peak),
        })
    }
}

impl proto::Score {
    pub fn new(score: &Score) -> Self {
        let Score {
            target,
            horizon_seconds,
            mae,
            last_value_mae,
            coverage,
        } = *score;
        Self {
            target: target_number(target),
            horizon_seconds,
            mae,
            last_value_mae,
            coverage,
        }
    }

    fn checked(&self) -> Option<Score> {
        let Self {
            target,
            horizon_seconds,
            mae,
            last_value_mae,
            coverage,
        } = *self;
        finite(Some(mae + last_value_mae + coverage))?;
        Some(Score {
            target: target_of(target)?,
            horizon_seconds,
            mae,
            last_value_mae,
            coverage,
        })
    }
}

impl proto::TemplateCost {
    fn new(cost: &TemplateCost) -> Self {
        Self {
            template: cost.template.text().to_owned(),
            cpu_seconds: cost.cpu_seconds,
            requests_per_second: cost.requests_per_second,
        }
    }

    fn checked(&self) -> Option<TemplateCost> {
        Some(TemplateCost {
            template: Template::new(&self.template),
            cpu_seconds: finite(Some(self.cpu_seconds))?,
            requests_per_second: finite(Some(self.requests_per_second))?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn full_prediction() -> Prediction {
        let forecast = |target| Forecast {
            target,
            horizon_seconds: 5,
            at: Timestamp::from_seconds(105),
            quantiles: Quantiles {
                p10: 1.0,
                p50: 2.0,
                p90: 3.0,
            },
            peak: Some(4.0),
        };
        Prediction {
            window_start: Timestamp::from_seconds(100),
            expires: Timestamp::from_micros(106_500_000),
            state: State::Learning {
                history_seconds: 240,
                needed_seconds: 600,
            },
            model: Some("0123456789ab".into()),
            outlook: Outlook {
                observed: ByTarget::from_fn(|target| Some(f64::from(target as u8))),
                forecasts: Target::ALL.map(forecast).into(),
                capacity: Some(8.0),
                drift: Some(Drift::default()),
                ..Outlook::default()
            },
            ..Prediction::default()
        }
    }

    #[test]
    fn a_prediction_survives_the_round_trip() {
        let prediction = full_prediction();
        assert_eq!(
            Prediction::from(proto::Prediction::new(&prediction, &[])),
            prediction
        );
    }

    #[test]
    fn targets_keep_their_names() {
        for target in Target::ALL {
            let name = proto::Target::try_from(target_number(target))
                .unwrap()
                .as_str_name();
            assert_eq!(name.to_lowercase(), format!("target_{target}"));
        }
    }

    #[test]
    fn other_targets_and_figures_that_are_not_finite_are_left_out() {
        let mut message = proto::Prediction::new(&full_prediction(), &[Target::Latency]);
        assert_eq!(message.forecasts.len(), 1);
        message.forecasts[0].p90 = f64::NAN;
        let outlook = Prediction::from(message).outlook;
        assert_eq!(outlook.forecasts, []);
        assert_eq!(
            outlook.observed.present().collect::<Vec<_>>(),
            [(Target::Latency, 2.0)]
        );
    }
}
