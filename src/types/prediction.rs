use std::fmt;

use serde::{Deserialize, Serialize};

use super::{ByTarget, Headcount, Target, Template, Timestamp};

/// What the agent publishes for each window of a service.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Prediction {
    pub source: Source,
    pub window_start: Timestamp,
    pub window_seconds: u32,
    /// After this instant the prediction must steer nothing.
    pub expires: Timestamp,
    pub state: State,
    /// The version of the trained model in use.
    pub model: Option<String>,
    /// What `cpu` measures, such as `host`. A node's services of the same scope share that CPU.
    pub cpu_scope: String,
    pub outlook: Outlook,
}

impl Prediction {
    /// Says that a source has left, on behalf of one that cannot say so itself.
    pub fn goodbye(source: Source, now: Timestamp) -> Self {
        Self {
            source,
            window_start: now.floor(1),
            window_seconds: 1,
            expires: now,
            state: State::Left,
            ..Self::default()
        }
    }

    /// Whether it is stale: nothing newer came in time.
    pub fn has_expired(&self, now: Timestamp) -> bool {
        now > self.expires
    }

    /// Whether a controller may act on this prediction now.
    pub fn is_dependable(&self, now: Timestamp) -> bool {
        self.state.is_dependable() && !self.has_expired(now)
    }

    /// What is left to say once this prediction has expired: no figures, rather than old ones.
    /// A goodbye stays one.
    pub fn stale(&self) -> Self {
        Self {
            state: self.state.once_expired(),
            outlook: Outlook::default(),
            ..self.clone()
        }
    }
}

/// Whose windows and predictions these are.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Source {
    /// Empty in a group's total.
    pub node: String,
    pub service: String,
    pub group: String,
    /// Empty but for one backend's share of a load balancer's log.
    pub backend: String,
}

impl Source {
    pub const MAX_NAME_BYTES: usize = 253;

    /// Checks the name of a node, service or group, which ends up in terminals, pages and files.
    pub fn check_name(name: &str) -> Result<(), String> {
        if name.is_empty() || name.len() > Self::MAX_NAME_BYTES || name.contains(char::is_control) {
            return Err(format!(
                "a name has 1 to {} bytes and no control characters, unlike {:?}",
                Self::MAX_NAME_BYTES,
                &name[..name.floor_char_boundary(40)]
            ));
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    /// The log is missing, unreadable or not understood.
    NoLog,
    /// Reading a backlog; there are no forecasts meanwhile.
    CatchingUp,
    /// Too few windows for the intervals to be trusted.
    WarmingUp,
    /// Forecasting with online members while history builds up. `needed_seconds` is zero when no
    /// aggregator will train a model.
    Learning {
        history_seconds: u32,
        needed_seconds: u32,
    },
    /// Forecasting with a trained model.
    Forecasting,
    /// Nothing has been heard since the last prediction expired.
    #[default]
    Stale,
    /// The agent was stopped, and this is its goodbye.
    Left,
}

impl State {
    pub const fn name(self) -> &'static str {
        match self {
            Self::NoLog => "no_log",
            Self::CatchingUp => "catching_up",
            Self::WarmingUp => "warming_up",
            Self::Learning { .. } => "learning",
            Self::Forecasting => "forecasting",
            Self::Stale => "stale",
            Self::Left => "left",
        }
    }

    /// The state of a prediction that has expired: stale, unless nothing more was to come.
    pub const fn once_expired(self) -> Self {
        match self {
            Self::Left => Self::Left,
            _ => Self::Stale,
        }
    }

    /// Whether a controller may act on forecasts made in this state.
    pub const fn is_dependable(self) -> bool {
        matches!(self, Self::Learning { .. } | Self::Forecasting)
    }
}

/// For people, as in "learning, 4 of 10 minutes".
impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Learning {
                needed_seconds: 0, ..
            } => f.pad("forecasting, no trained model"),
            Self::Learning {
                history_seconds: have,
                needed_seconds: need,
            } => f.pad(&match need {
                _ if have >= need => "learning, model in training".to_owned(),
                ..120 => format!("learning, {have} of {need} seconds"),
                _ => format!("learning, {} of {} minutes", have / 60, need.div_ceil(60)),
            }),
            _ => f.pad(&self.name().replace('_', " ")),
        }
    }
}

/// What the forecaster says after a window.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outlook {
    pub observed: ByTarget<Option<f64>>,
    /// What the window's requests should cost, from the log alone.
    pub estimate: ByTarget<Option<f64>>,
    /// Sorted by target, then horizon.
    pub forecasts: Vec<Forecast>,
    /// Only in a group's total. While a node is missing, the figures that add up are absent.
    pub nodes: Option<Headcount>,
    /// The ceiling of `cpu`.
    pub capacity: Option<f64>,
    /// The CPU that all the window's requests would need, which may exceed capacity.
    pub demand: Option<f64>,
    /// The CPU that this node needs for the same requests, over its model's prices.
    pub gain: Option<f64>,
    /// Observed CPU less its estimate, smoothed.
    pub unexplained_cpu: Option<f64>,
    pub scores: Vec<Score>,
    pub drift: Option<Drift>,
    /// The templates that cost most CPU lately, dearest first.
    pub costliest: Vec<TemplateCost>,
}

impl Outlook {
    /// The nearest forecast that reaches at least this far, or else the farthest.
    pub fn forecast(&self, target: Target, horizon_seconds: u32) -> Option<&Forecast> {
        let mut forecasts = self.forecasts.iter().filter(|f| f.target == target);
        let farthest = forecasts.clone().next_back();
        forecasts
            .find(|f| f.horizon_seconds >= horizon_seconds)
            .or(farthest)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Quantiles {
    pub p10: f64,
    pub p50: f64,
    pub p90: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Forecast {
    pub target: Target,
    pub horizon_seconds: u32,
    /// The start of the window or rollup that is predicted.
    pub at: Timestamp,
    pub quantiles: Quantiles,
    /// For `cpu`: the 0.99 quantile of the highest value from now until then.
    pub peak: Option<f64>,
}

/// How recent forecasts of one target and horizon turned out.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Score {
    pub target: Target,
    pub horizon_seconds: u32,
    pub mae: f64,
    /// The error of repeating the last value, on the same windows.
    pub last_value_mae: f64,
    /// The share of values that fell between `p10` and `p90`.
    pub coverage: f64,
}

/// Signs that the trained model no longer fits, each smoothed over recent windows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Drift {
    /// How many windows under this model the figures rest on.
    pub windows: u32,
    /// The model's live error over its validation error, each relative to the last value's.
    pub error_ratio: Option<f64>,
    /// The share of requests whose template the model has not seen.
    pub unknown_share: f64,
    /// The node's gain, over what it was when the model was new.
    pub cost_ratio: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TemplateCost {
    pub template: Template,
    /// CPU-seconds for one request.
    pub cpu_seconds: f64,
    pub requests_per_second: f64,
}
