//! The newest prediction of every source, and the subscribers who wait for the next.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use foldhash::HashMap;
use futures_util::Stream;
use tokio::sync::Notify;

use crate::types::{Prediction, Source, State, Target, Timestamp};

/// A source that has been silent for this long is taken to be retired.
const FORGET_AFTER_SECONDS: i64 = 24 * 3600;
/// Backends come and go far more often than nodes.
const FORGET_BACKEND_AFTER_SECONDS: i64 = 60;

/// Which predictions a subscriber wants. An empty list matches everything.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub nodes: Vec<String>,
    pub services: Vec<String>,
    pub groups: Vec<String>,
    pub targets: Vec<Target>,
    /// Whether each group's total is wanted too.
    pub totals: bool,
    /// Whether each backend of a load balancer is wanted too.
    pub backends: bool,
}

impl Filter {
    pub fn everything() -> Self {
        Self {
            totals: true,
            backends: true,
            ..Self::default()
        }
    }

    pub fn matches(&self, source: &Source) -> bool {
        let listed = |names: &[String], name| names.is_empty() || names.contains(name);
        let node_matches = match source.node.as_str() {
            "" => self.totals,
            _ => listed(&self.nodes, &source.node),
        };
        node_matches
            && (self.backends || source.backend.is_empty())
            && listed(&self.services, &source.service)
            && listed(&self.groups, &source.group)
    }
}

/// Publishing never waits for a subscriber, and clones share one hub.
#[derive(Clone, Default)]
pub struct Hub(Arc<Mutex<Board>>);

#[derive(Default)]
struct Board {
    latest: BTreeMap<Arc<Source>, Arc<Prediction>>,
    subscribers: Vec<Weak<Mailbox>>,
}

impl Hub {
    /// Makes it its source's newest, and hands it to the subscribers.
    pub fn publish(&self, prediction: impl Into<Arc<Prediction>>) {
        lock(&self.0).publish(prediction.into());
    }

    /// The same, unless the source has a prediction already.
    pub fn publish_if_unknown(&self, prediction: Prediction) {
        let mut board = lock(&self.0);
        if !board.latest.contains_key(&prediction.source) {
            board.publish(prediction.into());
        }
    }

    /// The newest prediction of each matching source, sorted by source. Some may have expired.
    pub fn latest(&self, filter: &Filter) -> Vec<Arc<Prediction>> {
        let board = lock(&self.0);
        let matching = board
            .latest
            .iter()
            .filter(|(source, _)| filter.matches(source));
        matching.map(|(_, prediction)| prediction.clone()).collect()
    }

    /// Starts with the newest prediction of each matching source.
    pub fn subscribe(&self, filter: Filter) -> Subscription {
        let mailbox = Arc::new(Mailbox {
            filter,
            unread: Mutex::default(),
            bell: Notify::new(),
        });
        let mut board = lock(&self.0);
        for (source, prediction) in &board.latest {
            mailbox.deliver(source, prediction);
        }
        board
            .subscribers
            .retain(|mailbox| mailbox.strong_count() > 0);
        board.subscribers.push(Arc::downgrade(&mailbox));
        Subscription(mailbox)
    }

    /// Tells subscribers of every source that has fallen silent, and forgets those that have left
    /// or are long gone.
    pub fn expire(&self, now: Timestamp) {
        let mut board = lock(&self.0);
        board.latest.retain(|source, last| {
            let patience = match source.backend.as_str() {
                _ if last.state == State::Left => 0,
                "" => FORGET_AFTER_SECONDS,
                _ => FORGET_BACKEND_AFTER_SECONDS,
            };
            last.expires.plus_seconds(patience) > now
        });
        let expired = board
            .latest
            .values()
            .filter(|last| last.has_expired(now) && last.state != State::Stale);
        for stale in expired.map(|last| last.stale()).collect::<Vec<_>>() {
            board.publish(stale.into());
        }
    }

    /// Drops the sources for which `keep` is false.
    pub fn retain(&self, keep: impl Fn(&Source) -> bool) {
        lock(&self.0).latest.retain(|source, _| keep(source));
    }
}

impl Board {
    fn publish(&mut self, prediction: Arc<Prediction>) {
        let source = match self.latest.get_key_value(&prediction.source) {
            Some((source, _)) => source.clone(),
            None => Arc::new(prediction.source.clone()),
        };
        self.subscribers.retain(|mailbox| {
            let mailbox = mailbox.upgrade();
            mailbox
                .inspect(|mailbox| mailbox.deliver(&source, &prediction))
                .is_some()
        });
        self.latest.insert(source, prediction);
    }
}

struct Mailbox {
    filter: Filter,
    unread: Mutex<Unread>,
    bell: Notify,
}

/// Holds one prediction for each source at most, so a slow reader costs bounded memory.
#[derive(Default)]
struct Unread {
    order: VecDeque<Arc<Source>>,
    newest: HashMap<Arc<Source>, Arc<Prediction>>,
}

impl Mailbox {
    fn deliver(&self, source: &Arc<Source>, prediction: &Arc<Prediction>) {
        if !self.filter.matches(source) {
            return;
        }
        let mut unread = lock(&self.unread);
        if unread
            .newest
            .insert(source.clone(), prediction.clone())
            .is_none()
        {
            unread.order.push_back(source.clone());
            // A subscriber that woke to a held lock would have to sleep and wake again.
            drop(unread);
            self.bell.notify_one();
        }
    }
}

pub struct Subscription(Arc<Mailbox>);

impl Subscription {
    pub async fn next(&self) -> Arc<Prediction> {
        loop {
            if let Some(prediction) = self.try_next() {
                return prediction;
            }
            self.0.bell.notified().await;
        }
    }

    pub fn try_next(&self) -> Option<Arc<Prediction>> {
        let mut unread = lock(&self.0.unread);
        let source = unread.order.pop_front()?;
        unread.newest.remove(&source)
    }

    pub fn into_stream(self) -> impl Stream<Item = Arc<Prediction>> + Send {
        futures_util::stream::unfold(self, async |this| Some((this.next().await, this)))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("nothing panics under the hub's locks")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn prediction(node: &str, second: i64) -> Prediction {
        let mut prediction = Prediction {
            window_start: Timestamp::from_seconds(second),
            expires: Timestamp::from_seconds(second + 5),
            state: State::Forecasting,
            ..Prediction::default()
        };
        prediction.source.node = node.into();
        prediction.outlook.observed[Target::Requests] = Some(7.0);
        prediction
    }

    fn drain(subscription: &Subscription) -> Vec<(String, i64)> {
        let unread = std::iter::from_fn(|| subscription.try_next());
        unread
            .map(|p| (p.source.node.clone(), p.window_start.seconds()))
            .collect()
    }

    #[test]
    fn a_slow_subscriber_gets_the_newest_of_each_source() {
        let hub = Hub::default();
        hub.publish(prediction("a", 0));
        let subscription = hub.subscribe(Filter::default());
        assert_eq!(drain(&subscription), [("a".into(), 0)]);
        for second in 1..=100 {
            hub.publish(prediction("b", second));
            hub.publish(prediction("a", second));
        }
        assert_eq!(drain(&subscription), [("b".into(), 100), ("a".into(), 100)]);
    }

    #[test]
    fn a_source_that_has_left_never_turns_stale() {
        let (hub, now) = (Hub::default(), Timestamp::from_seconds(1));
        hub.publish(prediction("a", 0));
        let subscription = hub.subscribe(Filter::default());
        hub.publish(Prediction::goodbye(prediction("a", 0).source, now));
        hub.expire(now.plus_seconds(1));
        assert_eq!(subscription.try_next().unwrap().state, State::Left);
        assert!(hub.latest(&Filter::default()).is_empty());
    }

    #[test]
    fn totals_come_only_when_asked_for() {
        let hub = Hub::default();
        for node in ["", "a", "b"] {
            hub.publish(prediction(node, 0));
        }
        let only_b = Filter {
            nodes: vec!["b".into()],
            ..Filter::default()
        };
        assert_eq!(drain(&hub.subscribe(only_b)), [("b".into(), 0)]);
        assert_eq!(hub.latest(&Filter::default()).len(), 2);
        assert_eq!(hub.latest(&Filter::everything()).len(), 3);
    }

    #[test]
    fn a_silent_source_turns_stale_once_and_is_forgotten_later() {
        let hub = Hub::default();
        hub.publish(prediction("a", 0));
        let subscription = hub.subscribe(Filter::default());
        drain(&subscription);

        hub.expire(Timestamp::from_seconds(6));
        let stale = subscription.try_next().unwrap();
        assert_eq!(stale.state, State::Stale);
        assert_eq!(stale.outlook.observed[Target::Requests], None);

        hub.expire(Timestamp::from_seconds(7));
        assert_eq!(drain(&subscription), []);
        hub.expire(Timestamp::from_seconds(2 * FORGET_AFTER_SECONDS));
        assert!(hub.latest(&Filter::default()).is_empty());
    }
}
