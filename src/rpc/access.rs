//! Who may do what. A handler starts with one call, such as
//! `Peer::calling(&request)?.may_read_group(&group)?`.
//!
//! | Peer | Report | Read | Operate |
//! |---|---|---|---|
//! | without TLS: the daemon's user, or root | as any node | yes | yes |
//! | without TLS: anyone else | no | yes | no |
//! | agent | as the nodes that its name fits | those nodes' predictions | no |
//! | subscriber | no | yes | no |
//! | admin | no | yes | yes |
//!
//! A certificate that is bound to groups may do these in those groups only.

use std::fmt;
use std::sync::Arc;

use tonic::{Request, Status};

use super::holder::{Holder, Role};
use crate::publish::Filter;
use crate::types::Source;

/// Who is at the other end of a connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Peer {
    /// The daemon's own user or root, on a Unix socket or loopback.
    Owner,
    /// Anyone else without a certificate.
    Anonymous,
    Certified(Arc<Holder>),
}

impl Peer {
    /// The caller of a gRPC handler.
    pub fn calling<T>(request: &Request<T>) -> Result<&Self, Status> {
        let peer = request.extensions().get();
        peer.ok_or_else(|| Status::unauthenticated("the connection has no known peer"))
    }

    /// A user of this machine, if the kernel has said who.
    pub(super) fn of_user(uid: Option<u32>) -> Self {
        match uid {
            Some(uid) if uid == 0 || uid == rustix::process::geteuid().as_raw() => Self::Owner,
            _ => Self::Anonymous,
        }
    }

    /// For a list, of which the caller then gets only the groups that it [covers](Self::covers).
    pub fn may_list(&self) -> Result<(), Status> {
        let reads = |holder: &Holder| holder.is(Role::Subscriber) || holder.is(Role::Admin);
        self.require(reads, "reading needs a subscriber or admin certificate")
    }

    /// For reading one group.
    pub fn may_read_group(&self, group: &str) -> Result<(), Status> {
        self.may_list()?;
        self.require_group(group)
    }

    /// For reading what spans groups.
    pub fn may_read(&self) -> Result<(), Status> {
        self.may_list()?;
        self.require_whole_fleet()
    }

    /// For changing one group's history or models.
    pub fn may_operate_group(&self, group: &str) -> Result<(), Status> {
        self.may_operate_some_group()?;
        self.require_group(group)
    }

    /// For a change that spans groups.
    pub fn may_operate(&self) -> Result<(), Status> {
        self.may_operate_some_group()?;
        self.require_whole_fleet()
    }

    /// The check that can be made before the group is known.
    pub fn may_operate_some_group(&self) -> Result<(), Status> {
        self.require_writer(Role::Admin, "operating")
    }

    /// The check that can be made before the agent has named itself.
    pub fn may_report(&self) -> Result<(), Status> {
        self.require_writer(Role::Agent, "reporting")
    }

    /// For what an agent does in a group under no node's name, such as fetching its model.
    pub fn may_report_in(&self, group: &str) -> Result<(), Status> {
        self.may_report()?;
        self.require_group(group)
    }

    /// For sending a node's predictions or history in these groups.
    pub fn may_report_as(
        &self,
        node: &str,
        groups: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<(), Status> {
        self.require(
            |holder| holder.speaks_for(node),
            format_args!("reporting as {node:?} needs that node's agent certificate"),
        )?;
        self.may_report()?;
        let mut groups = groups.into_iter();
        groups.try_for_each(|group| self.require_group(group.as_ref()))
    }

    /// Refuses a filter that names what the caller may not read. Of the rest, it gets what it
    /// [sees](Self::sees).
    pub fn may_subscribe(&self, filter: &Filter) -> Result<(), Status> {
        let asks_for_its_own = self.holder().is_some_and(|holder| {
            holder.is(Role::Agent)
                && !filter.totals
                && filter.nodes.iter().all(|node| holder.speaks_for(node))
        });
        if !asks_for_its_own {
            self.may_list()?;
        }
        let mut groups = filter.groups.iter();
        groups.try_for_each(|group| self.require_group(group))
    }

    /// Whether a subscriber gets this source's predictions.
    pub fn sees(&self, source: &Source) -> bool {
        self.holder().is_none_or(|holder| {
            holder.covers(&source.group)
                && (!holder.is(Role::Agent) || holder.speaks_for(&source.node))
        })
    }

    /// False only for a certificate that is bound to other groups.
    pub fn covers(&self, group: &str) -> bool {
        self.holder().is_none_or(|holder| holder.covers(group))
    }

    fn holder(&self) -> Option<&Holder> {
        match self {
            Self::Certified(holder) => Some(holder),
            Self::Owner | Self::Anonymous => None,
        }
    }

    fn require_writer(&self, role: Role, action: &str) -> Result<(), Status> {
        let name = role.name();
        if *self == Self::Anonymous {
            return Err(Status::permission_denied(format!(
                "without TLS, {action} is for the aggregator's own user and root; anyone else needs an {name} certificate"
            )));
        }
        self.require(
            |holder| holder.is(role),
            format_args!("{action} needs an {name} certificate"),
        )
    }

    fn require_group(&self, group: &str) -> Result<(), Status> {
        self.require(
            |holder| holder.covers(group),
            format_args!("the group {group:?} needs a certificate of its own"),
        )
    }

    fn require_whole_fleet(&self) -> Result<(), Status> {
        self.require(
            |holder| holder.groups.is_empty(),
            "a call that names no group needs a certificate that is bound to none",
        )
    }

    /// A rule for certificates, which a caller without one passes.
    fn require(
        &self,
        allows: impl FnOnce(&Holder) -> bool,
        rule: impl fmt::Display,
    ) -> Result<(), Status> {
        match self.holder() {
            Some(holder) if !allows(holder) => Err(Status::permission_denied(format!(
                "{rule}, and this one {holder}"
            ))),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_tls_another_user_reads_and_never_writes() {
        let own = rustix::process::geteuid().as_raw();
        for (uid, writes) in [
            (Some(own), true),
            (Some(0), true),
            (Some(own + 1), false),
            (None, false),
        ] {
            let peer = Peer::of_user(uid);
            assert!(peer.may_read().is_ok() && peer.may_read_group("shop").is_ok());
            for outcome in [
                peer.may_report_as("web-1", ["shop"]),
                peer.may_report_in("shop"),
                peer.may_operate_group("shop"),
                peer.may_operate(),
            ] {
                assert_eq!(outcome.is_ok(), writes, "{uid:?}");
            }
        }
    }
}
