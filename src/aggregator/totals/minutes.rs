//! Adds the history of a group's nodes up into one total for each minute.

use std::collections::BTreeMap;
use std::ops::Range;

use super::member::GroupMember;
use crate::costs::is_saturated;
use crate::types::{ByTarget, Latency, ROLLUP_SECONDS, Target, Timestamp, Total, Window};

/// A node that has logged this much of a minute has told all that matters of it.
const WHOLE_SECONDS: u32 = 54;
/// The group's CPU is known if it was measured for this share of the requests.
const MEASURED_SHARE: f64 = 0.9;
/// A node that turns nearly everything away says little of what the rest would cost.
const MAX_DEMAND_RATIO: f64 = 10.0;

/// The sums of a range of minutes, to which one node is added after another.
pub struct MinuteSums {
    range: Range<Timestamp>,
    /// Sorted by node.
    members: Vec<GroupMember>,
    minutes: BTreeMap<Timestamp, MinuteSum>,
    /// The node that is being added, and what its services have given so far.
    node: String,
    shares: BTreeMap<Timestamp, NodeMinute>,
}

#[derive(Default)]
struct MinuteSum {
    requests: f64,
    errors: Option<f64>,
    bytes: Option<f64>,
    latency: Option<Latency>,
    /// Seconds of CPU wanted and there, and the requests of the nodes that measured them.
    cpu: Option<(f64, f64)>,
    measured_requests: f64,
    node_seconds: u64,
    /// The most that any one node has logged.
    logged_seconds: u32,
    /// How many of the members that were expected throughout have logged it.
    whole_members: usize,
}

#[derive(Default)]
struct NodeMinute {
    seconds: u32,
    /// The scopes whose CPU has been counted.
    scopes: Vec<String>,
}

impl MinuteSums {
    /// `members` say who was expected when, and how fast each is.
    pub fn new(range: Range<Timestamp>, members: Vec<GroupMember>) -> Self {
        Self {
            range,
            members,
            minutes: BTreeMap::new(),
            node: String::new(),
            shares: BTreeMap::new(),
        }
    }

    /// Adds all the windows of one service, in order. A node's services follow each other.
    pub fn add(&mut self, node: &str, service: &str, windows: impl Iterator<Item = Window>) {
        if self.node != node {
            self.node = node.to_owned();
            self.shares.clear();
        }
        let key = (node, service);
        let found = self
            .members
            .binary_search_by_key(&key, |m| (&*m.node, &*m.service));
        let member = found.ok().map(|index| &self.members[index]);
        // Unless told otherwise, a node's services share the whole host.
        let (scope, slowness) = member.map_or(("", 1.0), |m| (&*m.cpu_scope, m.slowness));
        let mut logged = BTreeMap::<Timestamp, (u32, bool)>::new();
        for window in windows.filter(|window| window.logged_seconds > 0) {
            let span = window.start.max(self.range.start)..window.end().min(self.range.end);
            for (start, seconds) in Timestamp::cut(span, ROLLUP_SECONDS) {
                let minute = start.floor(ROLLUP_SECONDS);
                let share = f64::from(seconds) / f64::from(window.seconds);
                let own = self.shares.entry(minute).or_default();
                let is_counted = own.scopes.iter().any(|counted| counted == scope);
                let sum = self.minutes.entry(minute).or_default();
                sum.add(&window, share, (!is_counted).then_some(slowness));
                let (so_far, has_cpu) = logged.entry(minute).or_default();
                *so_far += (f64::from(window.logged_seconds) * share).round() as u32;
                *has_cpu |= window.cpu.is_some();
            }
        }
        for (minute, (seconds, has_cpu)) in logged {
            let own = self.shares.entry(minute).or_default();
            let sum = self.minutes.entry(minute).or_default();
            sum.node_seconds += u64::from(seconds.saturating_sub(own.seconds));
            sum.logged_seconds = sum.logged_seconds.max(seconds);
            let was_expected = member.is_some_and(|member| spans(member, minute));
            sum.whole_members += usize::from(was_expected && seconds >= WHOLE_SECONDS);
            own.seconds = own.seconds.max(seconds);
            own.scopes.extend(has_cpu.then(|| scope.to_owned()));
        }
    }

    /// Oldest first.
    pub fn finish(self) -> Vec<Total> {
        let total = |(&start, sum): (&Timestamp, &MinuteSum)| {
            let expected = self.members.iter().filter(|member| spans(member, start));
            sum.total(start, expected.count())
        };
        self.minutes.iter().map(total).collect()
    }
}

fn spans(member: &GroupMember, minute: Timestamp) -> bool {
    let tenure = member.tenure();
    tenure.start <= minute && minute.plus_seconds(ROLLUP_SECONDS.into()) <= tenure.end
}

impl MinuteSum {
    /// Adds this share of a window. Without a slowness, its CPU has been counted already.
    fn add(&mut self, window: &Window, share: f64, slowness: Option<f64>) {
        let requests = window.requests() as f64;
        self.requests += requests * share;
        for (sum, count) in [
            (&mut self.errors, window.errors),
            (&mut self.bytes, window.bytes),
        ] {
            if let Some(count) = count {
                *sum.get_or_insert(0.0) += count as f64 * share;
            }
        }
        if let Some(latency) = &window.latency {
            self.latency.get_or_insert_default().merge(latency);
        }
        let Some(cpu) = window.cpu else { return };
        self.measured_requests += requests * share;
        let Some(slowness) = slowness else { return };
        let (mut wanted, capacity) = (f64::from(cpu.used), f64::from(cpu.capacity));
        if is_saturated(wanted, capacity) && window.rejected() > 0 {
            wanted *= (requests / (requests - window.rejected() as f64)).min(MAX_DEMAND_RATIO);
        }
        let seconds = f64::from(window.logged_seconds) * share / slowness;
        let sums = self.cpu.get_or_insert_default();
        *sums = (sums.0 + wanted * seconds, sums.1 + capacity * seconds);
    }

    fn total(&self, start: Timestamp, expected_members: usize) -> Total {
        // A minute that no node saw whole may have a gap, so its counts are only lower bounds.
        let is_whole = self.logged_seconds >= WHOLE_SECONDS;
        let known_seconds = match is_whole {
            true => self.logged_seconds.min(ROLLUP_SECONDS),
            false => ROLLUP_SECONDS,
        };
        let rate = |count: f64| count / f64::from(known_seconds);
        let is_measured = self.measured_requests >= MEASURED_SHARE * self.requests;
        let cpu = self.cpu.filter(|_| is_measured);
        let latency = self.latency.as_ref();
        Total {
            start,
            seconds: ROLLUP_SECONDS,
            known_seconds,
            values: ByTarget::from_fn(|target| match target {
                Target::Cpu => cpu.map(|(wanted, _)| rate(wanted)),
                Target::Requests => Some(rate(self.requests)),
                Target::Latency => latency?.mean(),
                Target::LatencyP99 => latency?.quantile(0.99),
                Target::Throughput => self.bytes.map(rate),
                Target::ErrorRate => Some(self.errors? / self.requests.max(1.0)),
            }),
            capacity: cpu.map(|(_, capacity)| rate(capacity)),
            nodes: Some(rate(self.node_seconds as f64)),
            is_complete: is_whole && self.whole_members >= expected_members,
        }
    }
}
