//! Who is in a group, and which of their windows belong together.
//!
//! Windows are added by their start, not as they arrive. When load moves from one node to another,
//! a sum of the newest windows would count it twice or not at all.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::member::{GroupMember, Presence};
use super::sum::{LiveSum, sum};
use crate::stats::middle_by;
use crate::types::{Headcount, Prediction, Source, State, Timestamp};

/// How long an agent may take to find an aggregator that has just started.
const RECONNECT_SECONDS: i64 = 10;
/// A window that arrives later than this after its end, or earlier, is timed by its arrival. So a
/// wrong clock neither holds the total back nor drops out of it.
const IN_TIME_SECONDS: std::ops::Range<f64> = -2.0..10.0;
/// Enough to bridge `IN_TIME_SECONDS` and a prediction's grace.
const KEPT_WINDOWS: usize = 20;
/// Nothing is learned for this long after a goodbye, or after a group's first window. The load may
/// still be moving, or the agent restarting, or the other agents connecting.
const SETTLE_SECONDS: i64 = 5;
/// In a larger group a goodbye is lost in the noise, and deploys would leave no pause to learn in.
const SETTLING_NODES: u32 = 20;
/// When most nodes fall silent together, they more likely still serve. They get this many times as long.
const OUTAGE_PATIENCE: u32 = 6;
/// Of those that have left or were given up. It keeps the stored list small under any churn.
const MAX_DEPARTED: usize = 4096;
/// A node's gain is averaged over about this many windows.
const GAIN_WINDOWS: f64 = 60.0;
/// No two machines differ by more, and one wrong figure must not multiply a total.
const GAINS: std::ops::Range<f64> = 0.05..20.0;

/// The members of one group, by node and service.
#[derive(Default)]
pub struct Members {
    tracked: BTreeMap<(String, String), Tracked>,
    /// The width of the total's windows; zero until there is a member.
    window_seconds: u32,
    /// The start of the last window that was summed.
    summed: Option<Timestamp>,
    settled_from: Timestamp,
    /// How many nodes there were when none was missing.
    usual_nodes: u32,
    /// What subscribers have yet to be told: who is silent or has left, by another's account.
    notices: Vec<(GroupMember, State)>,
    /// Whether the stored list is out of date.
    pub has_changed: bool,
}

struct Tracked {
    member: GroupMember,
    /// It is missing if no window comes by then.
    expires: Timestamp,
    gain: Option<f64>,
    /// The start of its first window. Earlier totals are whole without it.
    first: Timestamp,
    /// Its last windows by their starts, oldest first.
    recent: VecDeque<(Timestamp, Arc<Prediction>)>,
}

/// What has become of a group since it was last looked at.
pub struct Rollcall {
    pub nodes: Headcount,
    /// Whether some are awaited only because this aggregator has just started.
    pub is_reconnecting: bool,
    /// The sums of windows that are new, whole and fit to learn from, oldest first.
    pub lessons: Vec<LiveSum>,
    /// Of the nodes that report; `None` if none does.
    pub latest: Option<LiveSum>,
}

impl Tracked {
    fn new(member: GroupMember, expires: Timestamp, first: Timestamp) -> Self {
        Self {
            member,
            expires,
            gain: None,
            first,
            recent: VecDeque::new(),
        }
    }

    fn is_heard(&self) -> bool {
        self.member.presence == Presence::Reporting && !self.recent.is_empty()
    }

    /// Its window at that time, or else its nearest: one that was lost is no quiet one.
    fn window_at(&self, start: Timestamp) -> Option<&Prediction> {
        let found = self.recent.iter().rfind(|(at, _)| *at <= start);
        let (at, prediction) = found.or(self.recent.front())?;
        let is_over = self.member.presence == Presence::Left
            && at.plus_seconds(prediction.window_seconds.into()) <= start;
        (start >= self.first && !is_over).then_some(prediction)
    }
}

impl Members {
    /// Takes a service's window or its goodbye.
    pub fn hear(&mut self, prediction: &Arc<Prediction>, now: Timestamp) {
        let Source { node, service, .. } = &prediction.source;
        let key = (node.clone(), service.clone());
        let presence = self.tracked.get(&key).map(|known| known.member.presence);
        let has_figures = prediction.state.is_dependable() || prediction.state == State::WarmingUp;
        let next = match (prediction.state, presence) {
            (State::Left, _) => Presence::Left,
            // It is back and serving, but cannot say how much yet.
            (State::CatchingUp, Some(Presence::Left)) => Presence::Missing { since: now },
            _ if has_figures && !prediction.has_expired(now) => Presence::Reporting,
            _ => return,
        };
        let start = start_of(prediction, now);
        let is_settling = match next {
            Presence::Left => self.usual_nodes < SETTLING_NODES,
            _ => self.tracked.is_empty(),
        };
        if is_settling {
            self.settled_from = now.plus_seconds(SETTLE_SECONDS);
        }
        let tracked = self.tracked.entry(key).or_insert_with(|| {
            let member = GroupMember {
                node: node.clone(),
                service: service.clone(),
                window_seconds: 1,
                cpu_scope: String::new(),
                slowness: 1.0,
                joined: now,
                heard: now,
                presence: Presence::Left,
            };
            Tracked::new(member, now, start)
        });
        if !tracked.member.is_expected() && next != Presence::Left {
            (tracked.member.joined, tracked.first) = (now, start);
            tracked.recent.clear();
        }
        self.has_changed |= presence != Some(next);
        (tracked.member.presence, tracked.member.heard) = (next, now);
        if next != Presence::Reporting {
            return;
        }
        tracked.member.window_seconds = prediction.window_seconds.max(1);
        tracked.member.cpu_scope.clone_from(&prediction.cpu_scope);
        tracked.expires = prediction.expires;
        if let Some(gain) = prediction.outlook.gain.filter(|gain| GAINS.contains(gain)) {
            let mean = tracked.gain.get_or_insert(gain);
            *mean += (gain - *mean) / GAIN_WINDOWS;
        }
        while tracked.recent.pop_back_if(|(at, _)| *at >= start).is_some() {}
        if tracked.recent.len() == KEPT_WINDOWS {
            tracked.recent.pop_front();
        }
        tracked.recent.push_back((start, prediction.clone()));
    }

    /// Notes who has fallen silent, and sums the windows that all the others have sent.
    pub fn call(&mut self, now: Timestamp, give_up_seconds: u32) -> Rollcall {
        self.review(now, give_up_seconds);
        self.compare_speeds();
        let nodes = self.headcount();
        if nodes.is_complete() {
            self.usual_nodes = nodes.expected;
        }
        let is_awaited =
            |one: &Tracked| one.member.presence == Presence::Reporting && one.recent.is_empty();
        let mut rollcall = Rollcall {
            nodes,
            is_reconnecting: self.tracked.values().any(is_awaited),
            lessons: Vec::new(),
            latest: None,
        };
        let Some(newest) = self.newest_common() else {
            return rollcall;
        };
        let step = i64::from(self.window_seconds);
        // One from the future is of a clock that has been set back since.
        let summed = self
            .summed
            .filter(|&summed| summed <= now.plus_seconds(step));
        let newest = summed.map_or(newest, |summed| summed.max(newest));
        let oldest = newest.plus_seconds(-step * KEPT_WINDOWS as i64);
        let mut start = match summed.filter(|&summed| summed >= oldest) {
            Some(summed) => summed.plus_seconds(step),
            None => newest,
        };
        while start <= newest && nodes.is_complete() {
            if start >= self.settled_from || self.settled_from > now.plus_seconds(SETTLE_SECONDS) {
                rollcall.lessons.extend(self.sum_at(start));
            }
            start = start.plus_seconds(step);
        }
        let learned = rollcall.lessons.last().filter(|last| last.start == newest);
        rollcall.latest = learned.cloned().or_else(|| self.sum_at(newest));
        self.summed = Some(newest);
        for tracked in self.tracked.values_mut() {
            while tracked.recent.get(1).is_some_and(|(at, _)| *at <= newest) {
                tracked.recent.pop_front();
            }
            if tracked.member.presence == Presence::Left && tracked.window_at(newest).is_none() {
                tracked.recent.clear();
            }
        }
        rollcall
    }

    fn review(&mut self, now: Timestamp, give_up_seconds: u32) {
        let nodes = self.headcount();
        let usual = match self.usual_nodes {
            0 => nodes.expected,
            usual => usual,
        };
        let is_outage = 2 * nodes.reporting < usual;
        let patience =
            f64::from(give_up_seconds) * f64::from(OUTAGE_PATIENCE.pow(is_outage.into()));
        for tracked in self.tracked.values_mut() {
            tracked.member.presence = match tracked.member.presence {
                Presence::Reporting if now > tracked.expires => {
                    if tracked.recent.is_empty() {
                        self.notices.push((tracked.member.clone(), State::Stale));
                    }
                    tracked.recent.clear();
                    Presence::Missing { since: now }
                }
                Presence::Missing { since } if now.seconds_since(since) > patience => {
                    Presence::GivenUp { at: now }
                }
                _ => continue,
            };
            self.has_changed = true;
        }
        self.forget(now);
    }

    fn forget(&mut self, now: Timestamp) {
        let before = self.tracked.len();
        let departed = self.all().filter(|member| !member.is_expected());
        let mut ends = Vec::from_iter(departed.map(|member| member.tenure().end));
        let too_old = ends.len().checked_sub(MAX_DEPARTED + 1);
        let too_old = too_old.map(|index| *ends.select_nth_unstable(index).1);
        self.tracked.retain(|_, Tracked { member, .. }| {
            !member.is_forgotten(now) && Some(member.tenure().end) > too_old
        });
        self.has_changed |= self.tracked.len() < before;
    }

    /// The median node is the unit, so a deploy that makes every request dearer still raises demand.
    fn compare_speeds(&mut self) {
        let expected = self.tracked.values().filter(|one| one.member.is_expected());
        let Some(median) = middle_by(expected.filter_map(|one| one.gain), f64::total_cmp) else {
            return;
        };
        for tracked in self.tracked.values_mut() {
            if let Some(gain) = tracked.gain {
                tracked.member.slowness = gain / median;
            }
        }
    }

    /// A node reports if all its services in the group do.
    fn headcount(&self) -> Headcount {
        let expected = Vec::from_iter(self.tracked.values().filter(|one| one.member.is_expected()));
        let mut nodes = Headcount::default();
        for services in expected.chunk_by(|a, b| a.member.node == b.member.node) {
            nodes.expected += 1;
            nodes.reporting += u32::from(services.iter().all(|one| one.is_heard()));
        }
        nodes
    }

    /// The start of the newest window that every node with the total's width has sent.
    fn newest_common(&mut self) -> Option<Timestamp> {
        let width = self.window_seconds()?;
        let heard = self.tracked.values().filter(|one| one.is_heard());
        let newest = heard.filter_map(|one| {
            let start = one.recent.back()?.0.floor(width);
            Some((one.member.window_seconds != width, start))
        });
        newest.min().map(|(_, start)| start)
    }

    fn sum_at(&self, start: Timestamp) -> Option<LiveSum> {
        let tracked = self.tracked.values();
        let windows = tracked.filter_map(|one| Some((one.window_at(start)?, one.member.slowness)));
        sum(&Vec::from_iter(windows), start, self.window_seconds)
    }

    /// The width of most members' windows. It stays while any has it, as a change costs what was learned.
    pub fn window_seconds(&mut self) -> Option<u32> {
        let expected = self.all().filter(|member| member.is_expected());
        let widths = Vec::from_iter(expected.map(|member| member.window_seconds));
        if !widths.contains(&self.window_seconds) {
            self.window_seconds = middle_by(widths, Ord::cmp)?;
        }
        Some(self.window_seconds)
    }

    /// Takes what the stored list knows better, and then brings the list up to date.
    pub fn reconcile(&mut self, stored: &mut Vec<GroupMember>, now: Timestamp) {
        for member in stored.iter().filter(|member| !member.is_forgotten(now)) {
            let key = (member.node.clone(), member.service.clone());
            if let Some(known) = self.tracked.get_mut(&key) {
                if known.gain.is_none() {
                    known.member.slowness = member.slowness;
                }
                let is_live = known.is_heard() && member.presence != Presence::Left;
                if is_live || known.member.is_like(member) || !member.is_newer_than(&known.member) {
                    continue;
                }
            }
            let was_known = self.tracked.contains_key(&key);
            self.notices.extend(match member.presence {
                Presence::Reporting => None,
                Presence::Left => was_known.then(|| (member.clone(), State::Left)),
                _ => Some((member.clone(), State::Stale)),
            });
            let wait = RECONNECT_SECONDS + i64::from(member.window_seconds);
            let adopted = Tracked::new(member.clone(), now.plus_seconds(wait), Timestamp::MIN);
            self.tracked.insert(key, adopted);
        }
        self.forget(now);
        let is_current = stored.len() == self.tracked.len()
            && stored.iter().zip(self.all()).all(|(a, b)| a.is_like(b));
        if !is_current {
            *stored = self.all().cloned().collect();
        }
    }

    pub fn take_notices(&mut self) -> Vec<(GroupMember, State)> {
        std::mem::take(&mut self.notices)
    }

    /// Sorted by node and service, with those that have gone lately.
    pub fn all(&self) -> impl Iterator<Item = &GroupMember> {
        self.tracked.values().map(|tracked| &tracked.member)
    }

    /// The services of a node that have not left.
    pub fn of_node(&self, node: &str) -> impl Iterator<Item = &GroupMember> {
        let from = self.tracked.range((node.to_owned(), String::new())..);
        from.map(|(_, tracked)| &tracked.member)
            .take_while(move |member| member.node == node)
            .filter(|member| member.presence != Presence::Left)
    }
}

fn start_of(prediction: &Prediction, now: Timestamp) -> Timestamp {
    let width = prediction.window_seconds.max(1);
    let delay = now.seconds_since(prediction.window_start) - f64::from(width);
    match IN_TIME_SECONDS.contains(&delay) {
        true => prediction.window_start.floor(width),
        false => now.plus_seconds(-i64::from(width)).floor(width),
    }
}
