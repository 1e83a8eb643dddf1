//! What the lanes, the tasks and the calls share of each group.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::tz::TimeZone;
use tokio::sync::{Notify, Semaphore, watch};

use super::member::{GroupMember, MEMBERS};
use super::members::Members;
use super::publisher::TotalPublisher;
use crate::daemon;
use crate::forecast::GroupForecaster;
use crate::store::totals::{GroupDocuments, Shelf};
use crate::types::{Prediction, Source, Timestamp};

/// Without its stored members a total could lack most nodes and not know. But a store that is down
/// must not keep totals from subscribers for longer than agents take to connect.
const MEMBERS_WAIT: Duration = Duration::from_secs(12);
/// How many groups are summed at once, and how many warmed. One long job holds up no other group.
const PARALLEL_JOBS: usize = 2;

/// Every group that has members, or work to be done.
pub struct GroupStates {
    pub shelf: Arc<dyn Shelf>,
    pub zone: TimeZone,
    groups: Mutex<BTreeMap<String, Arc<GroupState>>>,
    /// Rung when a group needs a task.
    pub added: Notify,
    pub summing: Semaphore,
    pub warming: Semaphore,
}

pub struct GroupState {
    pub name: String,
    pub documents: GroupDocuments,
    live: Mutex<LiveGroup>,
    /// `None` until it is loaded. It is locked for long only to be warmed or saved.
    pub learner: Arc<tokio::sync::Mutex<Option<Learner>>>,
    /// The ledger's count, as last read.
    pub amendments: watch::Sender<u64>,
    /// Rung when the ledger has work.
    pub marked: Notify,
    /// Held while the ledger is told of late history, so that many uploads share one write.
    pub marking: tokio::sync::Mutex<()>,
    created: Instant,
}

/// The part of a group's state that is locked only for moments.
#[derive(Default)]
pub struct LiveGroup {
    pub members: Members,
    pub publisher: TotalPublisher,
    pub has_stored_members: bool,
    pub has_task: bool,
    /// Whether history has come since the group's task last looked.
    pub has_uploads: bool,
    /// Late history that the ledger does not know of yet.
    pub late: Option<Range<Timestamp>>,
    /// Counts the uploads that were late.
    pub late_uploads: u64,
}

/// A group's forecaster.
pub struct Learner {
    pub forecaster: GroupForecaster,
    pub window_seconds: u32,
    /// How many of the ledger's amendments it knows.
    pub amendments: u64,
    /// False if what is stored could not be read, and so must not be replaced.
    pub may_save: bool,
}

impl GroupStates {
    pub fn new(shelf: Arc<dyn Shelf>, zone: TimeZone) -> Self {
        Self {
            shelf,
            zone,
            groups: Mutex::default(),
            added: Notify::new(),
            summing: Semaphore::new(PARALLEL_JOBS),
            warming: Semaphore::new(PARALLEL_JOBS),
        }
    }

    pub fn documents(&self, group: &str) -> GroupDocuments {
        GroupDocuments::new(self.shelf.clone(), group)
    }

    pub fn get(&self, group: &str) -> Option<Arc<GroupState>> {
        lock(&self.groups).get(group).cloned()
    }

    pub fn get_or_add(&self, group: &str) -> Arc<GroupState> {
        self.get(group).unwrap_or_else(|| {
            let state = GroupState {
                name: group.to_owned(),
                documents: self.documents(group),
                live: Mutex::default(),
                learner: Arc::default(),
                amendments: watch::Sender::new(0),
                marked: Notify::new(),
                marking: tokio::sync::Mutex::default(),
                created: Instant::now(),
            };
            self.added.notify_one();
            let mut groups = lock(&self.groups);
            groups
                .entry(group.to_owned())
                .or_insert(state.into())
                .clone()
        })
    }

    /// Sorted by name.
    pub fn all(&self) -> Vec<Arc<GroupState>> {
        lock(&self.groups).values().cloned().collect()
    }

    /// Drops a group that has no member and no history to sum, and says whether it did.
    pub fn retire(&self, group: &GroupState) -> bool {
        let (mut groups, live) = (lock(&self.groups), group.live());
        let is_idle = live.has_stored_members
            && live.members.all().next().is_none()
            && !live.has_uploads
            && live.late.is_none();
        is_idle && groups.remove(&group.name).is_some()
    }

    /// Takes what a node says of one of its services.
    pub fn hear(&self, prediction: &Arc<Prediction>, now: Timestamp) {
        if prediction.source.backend.is_empty() {
            let group = self.get_or_add(&prediction.source.group);
            group.live().members.hear(prediction, now);
        }
    }

    /// Whether this service counts in its group, or has until it fell silent.
    pub fn has_member(&self, source: &Source) -> bool {
        self.get(&source.group).is_some_and(|group| {
            let live = group.live();
            let mut services = live.members.of_node(&source.node);
            services.any(|member| member.service == source.service)
        })
    }

    /// Every such service of a node.
    pub fn services_of(&self, node: &str) -> Vec<Source> {
        let mut sources = Vec::new();
        for group in lock(&self.groups).values() {
            sources.extend(
                group
                    .live()
                    .members
                    .of_node(node)
                    .map(|m| group.source_of(m)),
            );
        }
        sources
    }
}

impl GroupState {
    pub fn live(&self) -> MutexGuard<'_, LiveGroup> {
        lock(&self.live)
    }

    pub fn source_of(&self, member: &GroupMember) -> Source {
        Source {
            node: member.node.clone(),
            service: member.service.clone(),
            group: self.name.clone(),
            backend: String::new(),
        }
    }

    /// Whether it is known well enough who should be there.
    pub fn knows_members(&self) -> bool {
        self.live().has_stored_members || self.created.elapsed() > MEMBERS_WAIT
    }

    /// Brings the members here and in the store up to date with each other.
    pub async fn share_members(&self) -> Result<()> {
        let reconcile = |stored: &mut Vec<GroupMember>| {
            let mut live = self.live();
            live.members.reconcile(stored, daemon::now());
            (live.has_stored_members, live.members.has_changed) = (true, false);
        };
        let shared = self.documents.amend(MEMBERS, reconcile).await;
        shared.inspect_err(|_| self.live().members.has_changed = true)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("nothing panics under a group's locks")
}
