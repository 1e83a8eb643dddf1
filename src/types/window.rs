use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{ByTarget, Latency, Target, Template, Timestamp};

/// The width of the rollups that history keeps, and that forecasts over a minute ahead come from.
pub const ROLLUP_SECONDS: u32 = 60;

/// What a service did in one stretch of time.
///
/// Windows add up: [`Window::merge`] applies a late amendment and builds a rollup alike.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Window {
    pub start: Timestamp,
    pub seconds: u32,
    /// For how many of those seconds the log was known. With none, the log's targets are missing
    /// rather than zero: the log was unreadable, the input is a bare series, or this is an
    /// amendment that holds only late lines.
    pub logged_seconds: u32,
    /// Sorted by template, each at most once. Every request is in one of them.
    pub templates: Vec<TemplateCount>,
    /// 5xx responses or failed statements. This and the next two are `None` if the log cannot tell.
    pub errors: Option<u64>,
    pub bytes: Option<u64>,
    pub latency: Option<Latency>,
    pub cpu: Option<Cpu>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TemplateCount {
    pub template: Template,
    pub served: u32,
    /// Turned away under overload or by a rate limit: demand that cost next to nothing.
    pub rejected: u32,
}

impl TemplateCount {
    pub fn add(&mut self, other: &Self) {
        self.served = self.served.saturating_add(other.served);
        self.rejected = self.rejected.saturating_add(other.rejected);
    }

    pub fn total(&self) -> u64 {
        u64::from(self.served) + u64::from(self.rejected)
    }
}

/// CPU use over a window, in cores times relative frequency, or in a CSV's own units.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cpu {
    /// The mean over the measured seconds.
    pub used: f32,
    /// The highest `used` among the windows merged into this one.
    pub peak: f32,
    /// The most that could be used, with every core online at full frequency.
    pub capacity: f32,
    pub measured_seconds: u32,
}

impl Cpu {
    pub fn new(used: f32, capacity: f32, measured_seconds: u32) -> Self {
        Self {
            used,
            peak: used,
            capacity,
            measured_seconds,
        }
    }

    pub fn merged(self, other: Self) -> Self {
        let measured_seconds = self.measured_seconds.saturating_add(other.measured_seconds);
        let share = other.measured_seconds as f32 / measured_seconds.max(1) as f32;
        Self {
            used: self.used + (other.used - self.used) * share,
            peak: self.peak.max(other.peak),
            capacity: self.capacity.max(other.capacity),
            measured_seconds,
        }
    }
}

impl Window {
    /// A window of which nothing is known yet.
    pub fn unknown(start: Timestamp, seconds: u32) -> Self {
        Self {
            start,
            seconds,
            logged_seconds: 0,
            templates: Vec::new(),
            errors: None,
            bytes: None,
            latency: None,
            cpu: None,
        }
    }

    /// Whether it tells of the log or of CPU.
    pub fn is_known(&self) -> bool {
        self.logged_seconds > 0 || self.cpu.is_some()
    }

    pub fn end(&self) -> Timestamp {
        self.start.plus_seconds(self.seconds.into())
    }

    /// Served and rejected together.
    pub fn requests(&self) -> u64 {
        self.templates.iter().map(TemplateCount::total).sum()
    }

    pub fn rejected(&self) -> u64 {
        let counts = self.templates.iter();
        counts.map(|count| u64::from(count.rejected)).sum()
    }

    /// `None` where the target is missing, as is the mean latency of no requests.
    pub fn value(&self, target: Target) -> Option<f64> {
        let per_second = |total: u64| total as f64 / f64::from(self.logged_seconds);
        match target {
            Target::Cpu => self.cpu.map(|cpu| cpu.used.into()),
            _ if self.logged_seconds == 0 => None,
            Target::Requests => Some(per_second(self.requests())),
            Target::Latency => self.latency.as_ref()?.mean(),
            Target::LatencyP99 => self.latency.as_ref()?.quantile(0.99),
            Target::Throughput => self.bytes.map(per_second),
            Target::ErrorRate => Some(self.errors? as f64 / self.requests().max(1) as f64),
        }
    }

    pub fn values(&self) -> ByTarget<Option<f64>> {
        ByTarget::from_fn(|target| self.value(target))
    }

    /// The window with its templates counted as one, which is far cheaper to merge.
    pub fn totals(&self) -> Self {
        let all = TemplateCount {
            template: Template::new(""),
            served: self.requests().try_into().unwrap_or(u32::MAX),
            rejected: 0,
        };
        Self {
            templates: vec![all],
            latency: self.latency.clone(),
            ..*self
        }
    }

    /// Adds a window that lies within this one.
    pub fn merge(&mut self, other: &Self) {
        let logged_seconds = self.logged_seconds.saturating_add(other.logged_seconds);
        self.logged_seconds = logged_seconds.min(self.seconds);
        self.templates.extend_from_slice(&other.templates);
        self.sort_templates();
        self.errors = combine(self.errors, other.errors, u64::saturating_add);
        self.bytes = combine(self.bytes, other.bytes, u64::saturating_add);
        self.cpu = combine(self.cpu, other.cpu, Cpu::merged);
        if let Some(latency) = &other.latency {
            self.latency.get_or_insert_default().merge(latency);
        }
    }

    /// Restores the order of `templates` after an edit, adding up those that have become the same.
    pub fn sort_templates(&mut self) {
        self.templates.sort_by_key(|count| count.template.id());
        self.templates.dedup_by(|next, kept| {
            let same = next.template == kept.template;
            if same {
                kept.add(next);
            }
            same
        });
    }

    /// Merges windows and amendments, in any order, into sorted windows `seconds` wide.
    pub fn roll_up<'a>(windows: impl IntoIterator<Item = &'a Self>, seconds: u32) -> Vec<Self> {
        let mut rollups = BTreeMap::new();
        for window in windows {
            window.roll_into(&mut rollups, seconds);
        }
        rollups.into_values().collect()
    }

    /// Merges it into the one of `rollups` that holds its start. A wider window keeps its width.
    pub fn roll_into(&self, rollups: &mut BTreeMap<Timestamp, Self>, seconds: u32) {
        let (start, seconds) = match self.seconds > seconds {
            true => (self.start, self.seconds),
            false => (self.start.floor(seconds), seconds),
        };
        let rollup = rollups.entry(start);
        let rollup = rollup.or_insert_with(|| Self::unknown(start, seconds));
        rollup.merge(self);
    }
}

fn combine<T>(a: Option<T>, b: Option<T>, add: fn(T, T) -> T) -> Option<T> {
    a.into_iter().chain(b).reduce(add)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn second(start: i64, logged_seconds: u32, counts: &[(&str, u32)]) -> Window {
        let templates = counts.iter().map(|&(text, served)| TemplateCount {
            template: Template::new(text),
            served,
            rejected: 0,
        });
        let mut window = Window {
            logged_seconds,
            templates: templates.collect(),
            ..Window::unknown(Timestamp::from_seconds(start), 1)
        };
        window.sort_templates();
        window
    }

    #[test]
    fn a_quiet_second_is_zero_and_an_unknown_one_is_missing() {
        assert_eq!(second(0, 1, &[]).value(Target::Requests), Some(0.0));
        assert_eq!(second(0, 0, &[]).value(Target::Requests), None);
        assert_eq!(second(0, 1, &[]).value(Target::Throughput), None);
    }

    #[test]
    fn a_rollup_takes_amendments_and_divides_by_the_known_seconds() {
        let mut first = second(60, 1, &[("a", 2), ("b", 1)]);
        first.cpu = Some(Cpu::new(1.0, 4.0, 1));
        let mut next = second(61, 1, &[("b", 4)]);
        next.cpu = Some(Cpu::new(3.0, 4.0, 1));
        let late = second(60, 0, &[("a", 3)]);

        let minutes = Window::roll_up([&first, &next, &late], 60);

        assert_eq!(minutes.len(), 1);
        assert_eq!(minutes[0].templates.len(), 2);
        assert_eq!(minutes[0].value(Target::Requests), Some(5.0));
        assert_eq!(minutes[0].value(Target::Cpu), Some(2.0));
        assert_eq!(minutes[0].cpu.unwrap().peak, 3.0);
    }
}
