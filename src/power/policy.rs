//! From a prediction to a plan: a pure function, with its memory passed in and out.

use std::fmt;

use anyhow::Result;

use super::{Envelope, Plan, PolicySettings, Topology};
use crate::types::{Prediction, Target, Timestamp};

/// Capacity is not given up for a smaller gain than this share, so a noisy forecast moves nothing.
const DEAD_BAND: f64 = 0.1;
/// A window that spans a hotplug has no CPU figure. Only a longer gap is a reason for doubt.
const UNMEASURED_WINDOWS: f64 = 5.0;
/// How far above a capacity that hurt the service the policy then stays, and for how long.
const BACKOFF_MARGIN: f64 = 1.25;
const FIRST_BACKOFF_SECONDS: i64 = 600;
const LONGEST_BACKOFF_SECONDS: i64 = 4 * 3600;

/// All that the policy is told.
#[derive(Clone, Copy, Debug)]
pub struct Signals<'a> {
    pub now: Timestamp,
    pub prediction: Option<&'a Prediction>,
    /// The share of the last moment that the serving CPUs were busy, with any work at all.
    pub busy: Option<f64>,
    /// The share of the last moment for which some task waited for a CPU.
    pub pressure: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Growing,
    Holding,
    Shrinking,
    // Each of the rest means full capacity.
    NoPrediction,
    Stale,
    NotReady,
    NoForecast,
    NotFinite,
    Unmeasured,
    Saturated,
    Busy,
    Pressure,
    Latency,
}

impl Reason {
    pub const fn name(self) -> &'static str {
        self.words().0
    }

    const fn explanation(self) -> &'static str {
        self.words().1
    }

    const fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Growing => ("growing", "the forecast peak needs more"),
            Self::Holding => ("holding", "the forecast peak is covered"),
            Self::Shrinking => ("shrinking", "capacity has been spare for long enough"),
            Self::NoPrediction => (
                "no_prediction",
                "the agent has sent nothing for the service",
            ),
            Self::Stale => ("stale", "the last prediction is out of date"),
            Self::NotReady => (
                "not_ready",
                "the agent is warming up, catching up or has no log",
            ),
            Self::NoForecast => (
                "no_forecast",
                "no CPU forecast reaches past the levers' delay",
            ),
            Self::NotFinite => ("not_finite", "a figure is negative or not finite"),
            Self::Unmeasured => ("unmeasured", "the agent has stopped measuring CPU"),
            Self::Saturated => ("saturated", "the service uses nearly all that it was given"),
            Self::Busy => ("busy", "the serving CPUs are nearly always busy"),
            Self::Pressure => ("pressure", "tasks are waiting for a CPU"),
            Self::Latency => ("latency", "latency is past the objective"),
        }
    }

    pub const fn is_doubt(self) -> bool {
        !matches!(self, Self::Growing | Self::Holding | Self::Shrinking)
    }

    /// Whether the service suffered in a way that its CPU forecast may not show.
    const fn is_harm(self) -> bool {
        matches!(self, Self::Busy | Self::Pressure | Self::Latency)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Decision {
    pub plan: Plan,
    pub reason: Reason,
    /// The load provided for, before headroom.
    pub peak: Option<f64>,
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (cpus, percent) = (self.plan.cpus, self.plan.frequency * 100.0);
        write!(f, "CPUs {cpus}, frequency {percent:.0}%")?;
        if let Some(peak) = self.peak {
            write!(f, ", peak {peak:.2}")?;
        }
        write!(
            f,
            " ({}: {})",
            self.reason.name(),
            self.reason.explanation()
        )
    }
}

/// What one decision leaves for the next.
#[derive(Clone, Copy, Debug)]
pub struct PolicyState {
    plan: Plan,
    for_frequency: HeldCapacity,
    for_cores: HeldCapacity,
    measured_at: Timestamp,
    backoff: SafetyFloor,
}

/// A capacity that rises at once and falls in steps.
#[derive(Clone, Copy, Debug)]
struct HeldCapacity {
    capacity: f64,
    /// When the present hold began, and the most that was needed since.
    hold: Option<(Timestamp, f64)>,
}

impl HeldCapacity {
    fn at(capacity: f64) -> Self {
        Self {
            capacity,
            hold: None,
        }
    }

    fn held(capacity: f64, since: Timestamp) -> Self {
        Self {
            capacity,
            hold: Some((since, 0.0)),
        }
    }

    fn follow(self, needed: f64, now: Timestamp, settings: &PolicySettings) -> Self {
        if needed > self.capacity * (1.0 - DEAD_BAND) {
            return Self::held(self.capacity.max(needed), now);
        }
        let hold = self.hold.filter(|&(since, _)| since <= now);
        let (since, most) = hold.unwrap_or((now, 0.0));
        let most = most.max(needed);
        let holds = (now.seconds_since(since) / settings.hold_seconds).floor();
        if holds < 1.0 {
            return Self {
                hold: Some((since, most)),
                ..self
            };
        }
        let lowest = self.capacity * (1.0 - settings.shrink_step).powf(holds);
        Self::held(most.max(lowest), now)
    }
}

/// A floor above the last capacity that hurt. Without it the policy would return there at once,
/// since the forecast that led there has not changed.
#[derive(Clone, Copy, Debug, Default)]
struct SafetyFloor {
    floor: f64,
    until: Timestamp,
    seconds: i64,
}

impl SafetyFloor {
    fn after_harm(self, capacity: f64, now: Timestamp) -> Self {
        let recurring = now < self.until.plus_seconds(self.seconds);
        let seconds = if recurring { self.seconds * 2 } else { 0 };
        let seconds = seconds.clamp(FIRST_BACKOFF_SECONDS, LONGEST_BACKOFF_SECONDS);
        Self {
            floor: capacity * BACKOFF_MARGIN,
            until: now.plus_seconds(seconds),
            seconds,
        }
    }

    fn floor(self, now: Timestamp) -> f64 {
        if now < self.until { self.floor } else { 0.0 }
    }
}

/// The highest load expected before each lever could answer.
struct Peaks {
    for_frequency: f64,
    for_cores: f64,
}

pub struct Policy {
    settings: PolicySettings,
    envelope: Envelope,
}

impl Policy {
    pub fn new(settings: PolicySettings, topology: &Topology) -> Result<Self> {
        settings.validate()?;
        let envelope = Envelope::new(topology, &settings);
        Ok(Self { settings, envelope })
    }

    pub fn envelope(&self) -> &Envelope {
        &self.envelope
    }

    /// The memory of a machine at full capacity.
    pub fn start(&self) -> PolicyState {
        let plan = self.envelope.full();
        PolicyState {
            plan,
            for_frequency: HeldCapacity::at(plan.capacity()),
            for_cores: HeldCapacity::at(plan.capacity()),
            measured_at: Timestamp::MIN,
            backoff: SafetyFloor::default(),
        }
    }

    pub fn decide(&self, mut memory: PolicyState, signals: Signals) -> (Decision, PolicyState) {
        let observed = signals
            .prediction
            .and_then(|p| p.outlook.observed[Target::Cpu]);
        if observed.is_some() {
            memory.measured_at = signals.now;
        }
        match self.assess(&memory, signals) {
            Ok(peaks) => self.provide(memory, &peaks, signals.now),
            Err(reason) => self.give_everything(memory, reason, signals.now),
        }
    }

    /// The peaks to provide for, or the reason not to rely on them.
    fn assess(&self, memory: &PolicyState, signals: Signals) -> Result<Peaks, Reason> {
        let (settings, now) = (&self.settings, signals.now);
        let prediction = signals.prediction.ok_or(Reason::NoPrediction)?;
        // A window that starts in the future means that the clock was set back.
        if prediction.has_expired(now) || now < prediction.window_start {
            return Err(Reason::Stale);
        }
        if !prediction.state.is_dependable() {
            return Err(Reason::NotReady);
        }
        let outlook = &prediction.outlook;
        let used = outlook.observed[Target::Cpu];
        let latency = outlook.observed[Target::LatencyP99];
        let peaks = outlook.forecasts.iter().map(|forecast| forecast.peak);
        let figures = [
            used,
            outlook.demand,
            latency,
            signals.busy,
            signals.pressure,
        ];
        let mut figures = figures.into_iter().chain(peaks).flatten();
        if !figures.all(|figure| figure.is_finite() && figure >= 0.0) {
            return Err(Reason::NotFinite);
        }
        let gap = UNMEASURED_WINDOWS * f64::from(prediction.window_seconds);
        if now.seconds_since(memory.measured_at).abs() > gap {
            return Err(Reason::Unmeasured);
        }
        let saturated = settings.saturation * memory.plan.capacity();
        let limits = [
            (used, Some(saturated), Reason::Saturated),
            (signals.busy, Some(settings.saturation), Reason::Busy),
            (
                signals.pressure,
                Some(settings.max_pressure),
                Reason::Pressure,
            ),
            (latency, settings.latency_objective_seconds, Reason::Latency),
        ];
        for (figure, limit, reason) in limits {
            if figure
                .zip(limit)
                .is_some_and(|(figure, limit)| figure >= limit)
            {
                return Err(reason);
            }
        }
        // What was used is capped by our own plan. What the requests would cost is not.
        let present = used.unwrap_or(0.0).max(outlook.demand.unwrap_or(0.0));
        let peak = |delay| peak_within(prediction, now, delay).map(|peak| peak.max(present));
        Ok(Peaks {
            for_frequency: peak(settings.frequency_delay_seconds)?,
            for_cores: peak(settings.core_delay_seconds)?,
        })
    }

    fn provide(
        &self,
        mut memory: PolicyState,
        peaks: &Peaks,
        now: Timestamp,
    ) -> (Decision, PolicyState) {
        let settings = &self.settings;
        let (floor, full) = (memory.backoff.floor(now), self.envelope.full().capacity());
        let follow = |level: HeldCapacity, peak: f64| {
            let needed = peak * (1.0 + settings.headroom) + settings.spare_cpus;
            level.follow(needed.max(floor).min(full), now, settings)
        };
        memory.for_frequency = follow(memory.for_frequency, peaks.for_frequency);
        memory.for_cores = follow(memory.for_cores, peaks.for_cores);
        let plan = self
            .envelope
            .fit(memory.for_frequency.capacity, memory.for_cores.capacity);
        let reason = match plan.capacity().total_cmp(&memory.plan.capacity()) {
            std::cmp::Ordering::Greater => Reason::Growing,
            std::cmp::Ordering::Equal => Reason::Holding,
            std::cmp::Ordering::Less => Reason::Shrinking,
        };
        let peak = Some(peaks.for_cores.max(peaks.for_frequency));
        (
            Decision { plan, reason, peak },
            PolicyState { plan, ..memory },
        )
    }

    fn give_everything(
        &self,
        mut memory: PolicyState,
        reason: Reason,
        now: Timestamp,
    ) -> (Decision, PolicyState) {
        let plan = self.envelope.full();
        if reason.is_harm() && memory.plan != plan {
            memory.backoff = memory.backoff.after_harm(memory.plan.capacity(), now);
        }
        memory.for_frequency = HeldCapacity::held(plan.capacity(), now);
        memory.for_cores = memory.for_frequency;
        (
            Decision {
                plan,
                reason,
                peak: None,
            },
            PolicyState { plan, ..memory },
        )
    }
}

/// The peak of the nearest CPU forecast that reaches `delay_seconds` past now. A prediction that
/// came late, as with a buffered log, therefore needs a longer horizon.
fn peak_within(prediction: &Prediction, now: Timestamp, delay_seconds: f64) -> Result<f64, Reason> {
    let age = now.seconds_since(prediction.window_start) - f64::from(prediction.window_seconds);
    let forecasts = prediction.outlook.forecasts.iter();
    forecasts
        .filter(|forecast| forecast.target == Target::Cpu)
        .filter(|forecast| f64::from(forecast.horizon_seconds) >= age + delay_seconds)
        .find_map(|forecast| forecast.peak)
        .ok_or(Reason::NoForecast)
}
