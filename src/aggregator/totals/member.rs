//! What is stored of one service of a node, as part of its group.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::types::Timestamp;

/// The name of the document that lists a group's members.
pub const MEMBERS: &str = "members";
/// Long enough for every replica to learn of a goodbye, and for the last history to be summed.
const LEFT_KEPT_SECONDS: f64 = 3600.0;
/// A node that is given up shows as stale for this long, like any other silent one.
const GIVEN_UP_KEPT_SECONDS: f64 = 24.0 * 3600.0;
/// A node's speed wanders by about this much, which is not worth a write.
const SAME_SPEED_RATIO: f64 = 1.15;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GroupMember {
    pub node: String,
    pub service: String,
    pub window_seconds: u32,
    pub cpu_scope: String,
    /// Its CPU for some work over that of the group's median node.
    pub slowness: f64,
    pub joined: Timestamp,
    /// When its last window or its goodbye came.
    pub heard: Timestamp,
    pub presence: Presence,
}

/// In the order in which one follows another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Presence {
    Reporting,
    /// Silent, so the group's total is unknown.
    Missing {
        since: Timestamp,
    },
    /// Silent for so long that the group goes on without it.
    GivenUp {
        at: Timestamp,
    },
    /// It has said goodbye.
    Left,
}

impl GroupMember {
    /// Whether a total without it is incomplete.
    pub fn is_expected(&self) -> bool {
        matches!(
            self.presence,
            Presence::Reporting | Presence::Missing { .. }
        )
    }

    /// The time in which it is or was expected.
    pub fn tenure(&self) -> Range<Timestamp> {
        self.joined..match self.presence {
            Presence::Reporting | Presence::Missing { .. } => Timestamp::MAX,
            Presence::GivenUp { at } => at,
            Presence::Left => self.heard,
        }
    }

    /// Whether it has been gone for so long that nothing needs to know of it.
    pub fn is_forgotten(&self, now: Timestamp) -> bool {
        let kept_seconds = match self.presence {
            Presence::Left => LEFT_KEPT_SECONDS,
            _ => GIVEN_UP_KEPT_SECONDS,
        };
        now.seconds_since(self.tenure().end) > kept_seconds
    }

    /// Whether this is later news of the same member.
    pub fn is_newer_than(&self, other: &Self) -> bool {
        (self.heard, self.presence) > (other.heard, other.presence)
    }

    /// Whether they differ only as two replicas' views do: by moments, and by a wandering speed.
    pub fn is_like(&self, other: &Self) -> bool {
        let kind = |member: &Self| std::mem::discriminant(&member.presence);
        let ratio = self.slowness / other.slowness;
        (&self.node, &self.service, &self.cpu_scope)
            == (&other.node, &other.service, &other.cpu_scope)
            && (self.window_seconds, kind(self)) == (other.window_seconds, kind(other))
            && ratio.max(ratio.recip()) < SAME_SPEED_RATIO
    }
}
