use super::tracker::{Average, FEATURES, Tracker, squash};
use super::{Basis, FeatureLayout, MIN_SCALE, TargetStats, capacity, measured};
use crate::costs::prices::Linear;
use crate::costs::vocabulary::{SHARED_SLOT, Traffic};
use crate::model::Preset;
use crate::types::{Target, Timestamp, Window};

/// The inputs after the templates' slots, which describe the load as a whole.
pub(super) const LOAD_FEATURES: usize = 5;
/// The last of those tell the load's level, which matters to an estimate but not to a forecast.
const LEVEL_FEATURES: usize = 3;
/// The length of [`Frame::recent`].
pub const RECENT: usize = 15;
/// The published inputs are plain ratios; this keeps a wild one finite.
const MAX_RATIO: f32 = 100.0;

/// What the networks are given for one window.
#[derive(Clone, Debug, Default)]
pub struct Frame {
    /// The sparse input row: first the targets' past, then the requests.
    pub inputs: Vec<(u32, f32)>,
    /// Where the requests begin in `inputs`.
    pub requests_from: usize,
    /// For each target, its value now from the log alone.
    pub estimates: Vec<Option<Basis>>,
    /// In the order of [`FeatureLayout::forecasts`].
    pub forecasts: Vec<Option<Basis>>,
    /// In the published preset, the first target's latest values over its maximum, newest first.
    pub recent: [f32; RECENT],
}

impl Frame {
    /// In the default preset, the inputs that stay the same when all traffic is multiplied.
    pub fn relative_inputs(&self) -> &[(u32, f32)] {
        &self.inputs[..self
            .inputs
            .len()
            .saturating_sub(LEVEL_FEATURES)
            .max(self.requests_from)]
    }
}

/// Follows one service's windows.
pub struct Encoder {
    trackers: Vec<Tracker>,
    last_start: Option<Timestamp>,
    traffic: Traffic,
    has_traffic: bool,
    usual_rate: Average,
    capacity: f32,
}

impl Encoder {
    pub fn new(layout: &FeatureLayout) -> Self {
        Self {
            trackers: layout.scales.iter().copied().map(Tracker::new).collect(),
            last_start: None,
            traffic: Traffic::default(),
            has_traffic: false,
            usual_rate: Average::default(),
            capacity: layout.capacity,
        }
    }

    /// Takes up each target's earlier values, oldest first, which end with the window at `last_start`.
    pub fn recall<'a>(
        &mut self,
        layout: &FeatureLayout,
        last_start: Timestamp,
        past: impl Fn(Target) -> &'a [f32],
    ) {
        self.last_start = Some(last_start);
        for (tracker, scale) in self.trackers.iter_mut().zip(&layout.scales) {
            past(scale.target)
                .iter()
                .for_each(|&value| tracker.observe(value));
        }
    }

    pub fn observe(&mut self, layout: &FeatureLayout, window: &Window) {
        let last_start = self.last_start.replace(window.start);
        let elapsed = last_start.map_or(0.0, |last| window.start.seconds_since(last));
        let missed = ((elapsed / f64::from(layout.window_seconds)) as u32).saturating_sub(1);
        for (tracker, scale) in self.trackers.iter_mut().zip(&layout.scales) {
            tracker.skip(missed);
            match measured(window, scale.target) {
                Some(value) => tracker.observe(value),
                None => tracker.skip(1),
            }
        }
        self.capacity = capacity(window).unwrap_or(self.capacity);
        self.has_traffic = self.traffic.read(window, &layout.vocabulary) && layout.has_log();
        if self.has_traffic {
            self.usual_rate.add(self.traffic.total, 0.02);
        }
    }

    /// The last window's requests, if its log was read.
    pub fn traffic(&self) -> Option<&Traffic> {
        self.has_traffic.then_some(&self.traffic)
    }

    /// The last CPU ceiling seen.
    pub fn capacity(&self) -> f32 {
        self.capacity
    }

    /// Overwrites `frame` with the last window's.
    pub fn encode(&self, layout: &FeatureLayout, frame: &mut Frame) {
        frame.inputs.clear();
        frame.estimates.clear();
        frame.forecasts.clear();
        match layout.preset {
            Preset::Default => self.encode_default(layout, frame),
            Preset::Published => self.encode_published(layout, frame),
        }
    }

    fn encode_default(&self, layout: &FeatureLayout, frame: &mut Frame) {
        for (position, tracker) in self.trackers.iter().enumerate() {
            let first = frame.forecasts.len();
            let basis = |&horizon| tracker.is_current().then(|| tracker.basis(horizon));
            frame.forecasts.extend(layout.horizons.iter().map(basis));
            if let (Some(Some(nearest)), Some(Some(farthest))) =
                (frame.forecasts.get(first), frame.forecasts.last())
            {
                let inputs = (position * FEATURES) as u32..;
                frame
                    .inputs
                    .extend(inputs.zip(tracker.describe(nearest, farthest)));
            }
        }
        frame.requests_from = frame.inputs.len();
        frame.estimates.extend(
            layout
                .scales
                .iter()
                .map(|scale| self.estimate_basis(layout, scale)),
        );
        let (Some(traffic), Some(requests)) = (self.traffic(), layout.position(Target::Requests))
        else {
            return;
        };
        let first = layout.history_inputs() as u32;
        let typical_rate = layout.scales[requests].typical;
        let usual_rate = self.usual_rate.value.max(0.01 * typical_rate);
        let shares = traffic
            .served()
            .map(|(slot, rate)| (first + slot, (rate / usual_rate).sqrt()));
        frame.inputs.extend(shares);

        let served: f32 = traffic.served().map(|(_, rate)| rate).sum();
        let cost = layout
            .costs
            .as_ref()
            .map_or(0.0, |costs| costs.served(traffic));
        let load: [f32; LOAD_FEATURES] = [
            traffic.total / usual_rate - 1.0,
            10.0 * (traffic.total - served) / usual_rate,
            // Far past its range in training, a level would only confuse the network.
            (traffic.total / typical_rate).min(4.0) - 1.0,
            (cost / layout.scales[0].typical).min(4.0) - 1.0,
            2.0 * (cost / self.capacity).min(2.0),
        ];
        let inputs = first + layout.vocabulary.slot_count() as u32..;
        frame.inputs.extend(inputs.zip(load.map(squash)));
    }

    /// Where a target adds up over requests, the network only corrects that sum.
    fn estimate_basis(&self, layout: &FeatureLayout, scale: &TargetStats) -> Option<Basis> {
        let traffic = self.traffic()?;
        let sum = |linear: &Option<Linear>| {
            linear
                .as_ref()
                .map_or(0.0, |linear| linear.apply(traffic.served()))
        };
        let base = match scale.target {
            Target::Requests => return None,
            Target::Cpu => layout.costs.as_ref()?.estimate(traffic).min(self.capacity),
            Target::Throughput => sum(&layout.bytes),
            Target::Latency if traffic.total > 0.0 => sum(&layout.latency) / traffic.total,
            Target::Latency | Target::LatencyP99 | Target::ErrorRate => 0.0,
        };
        let unit = match scale.target {
            Target::Cpu | Target::Throughput => 0.1 * (base + scale.typical),
            _ => scale.typical,
        };
        Some(Basis::plain(base, unit.max(MIN_SCALE)))
    }

    fn encode_published(&self, layout: &FeatureLayout, frame: &mut Frame) {
        for (position, (tracker, scale)) in self.trackers.iter().zip(&layout.scales).enumerate() {
            let basis = Basis::plain(0.0, scale.max);
            frame.estimates.push(self.has_traffic.then_some(basis));
            let known = tracker.is_current().then_some(basis);
            frame
                .forecasts
                .extend(layout.horizons.iter().map(|_| known));
            if tracker.is_current() {
                let scaled = |ago| (tracker.value(ago) / scale.max).clamp(-MAX_RATIO, MAX_RATIO);
                frame.inputs.push((position as u32, scaled(0)));
                if position == 0 {
                    frame.recent = std::array::from_fn(scaled);
                }
            }
        }
        frame.requests_from = frame.inputs.len();
        if let (Some(traffic), Some(requests)) = (self.traffic(), layout.position(Target::Requests))
        {
            // One constant for all counts, so that a usual window adds up to 10 on any server.
            let unit = layout.scales[requests].typical / 10.0;
            let first = layout.history_inputs() as u32;
            let known = traffic.offered().filter(|&(slot, _)| slot != SHARED_SLOT);
            frame
                .inputs
                .extend(known.map(|(slot, rate)| (first + slot, (rate / unit).min(MAX_RATIO))));
        }
    }
}
