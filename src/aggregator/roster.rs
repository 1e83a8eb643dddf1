//! Which agent holds each node's name, and whether there is room for it.

use foldhash::{HashMap, HashSet};

use crate::config::aggregator::Limits;
use crate::types::{Source, Timestamp};

/// A node that has been absent for this long is taken to be retired.
const FORGET_AFTER_SECONDS: i64 = 24 * 3600;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("two agents claim the name {0:?}; give one of them another with --node")]
    Duplicate(String),
    #[error("the limit of {limit} {what} has been reached; raise aggregator.limits.{key}")]
    Full {
        limit: usize,
        what: &'static str,
        key: &'static str,
    },
}

/// An agent, as it describes itself.
#[derive(Clone, Copy)]
pub struct Claim<'a> {
    pub node: &'a str,
    pub instance: &'a str,
}

pub struct Roster {
    limits: Limits,
    nodes: HashMap<String, RosterEntry>,
    /// May hold groups that no node is in any more.
    groups: HashSet<String>,
    sessions: u64,
    /// Whether a node or service has gone since `forget_absent` last said so.
    has_shrunk: bool,
}

#[derive(Default)]
struct RosterEntry {
    instance: String,
    /// Each service's name and group.
    services: Vec<(String, String)>,
    /// The newest live connection to this aggregator.
    session: Option<u64>,
    /// Without a session, the node holds its name until then.
    heard_until: Timestamp,
}

impl RosterEntry {
    fn is_present(&self, now: Timestamp) -> bool {
        self.session.is_some() || now < self.heard_until
    }

    fn runs(&self, service: &str, group: &str) -> bool {
        self.services
            .iter()
            .any(|known| known.0 == service && known.1 == group)
    }
}

impl Roster {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            nodes: HashMap::default(),
            groups: HashSet::default(),
            sessions: 0,
            has_shrunk: false,
        }
    }

    /// Admits an agent with just these services and groups, and numbers its connection.
    pub fn open_session(
        &mut self,
        claim: Claim,
        services: &[(&str, &str)],
        now: Timestamp,
    ) -> Result<u64, Refusal> {
        let known = &mut self.admit_node(claim, now)?.services;
        let before = known.len();
        known.retain(|(service, group)| services.contains(&(service, group)));
        self.has_shrunk |= known.len() < before;
        for (service, group) in services {
            self.admit(claim, service, group, now, now)?;
        }
        self.sessions += 1;
        self.admit_node(claim, now)?.session = Some(self.sessions);
        Ok(self.sessions)
    }

    /// False once a later connection has taken its place.
    pub fn is_newest(&self, node: &str, session: u64) -> bool {
        self.nodes
            .get(node)
            .is_some_and(|node| node.session == Some(session))
    }

    /// `None` unless the node's agent is connected to this aggregator.
    pub fn connected_instance(&self, node: &str) -> Option<&str> {
        let node = self.nodes.get(node)?;
        node.session.map(|_| &*node.instance)
    }

    pub fn close_session(&mut self, node: &str, session: u64, now: Timestamp) {
        if let Some(node) = self
            .nodes
            .get_mut(node)
            .filter(|node| node.session == Some(session))
        {
            (node.session, node.heard_until) = (None, now);
        }
    }

    /// Admits one service. The agent holds the node's name at least `until` then.
    pub fn admit(
        &mut self,
        claim: Claim,
        service: &str,
        group: &str,
        now: Timestamp,
        until: Timestamp,
    ) -> Result<(), Refusal> {
        self.admit_group(group)?;
        let limit = self.limits.services_per_node;
        let node = self.admit_node(claim, now)?;
        if !node.runs(service, group) {
            room(
                node.services.len(),
                limit,
                "services on a node",
                "services_per_node",
            )?;
            node.services.push((service.to_owned(), group.to_owned()));
        }
        node.heard_until = node.heard_until.max(until);
        Ok(())
    }

    fn admit_group(&mut self, group: &str) -> Result<(), Refusal> {
        if self.groups.contains(group) {
            return Ok(());
        }
        if self.groups.len() >= self.limits.groups {
            let services = self.nodes.values().flat_map(|node| &node.services);
            let used: HashSet<_> = services.map(|(_, group)| group).collect();
            self.groups.retain(|group| used.contains(group));
        }
        room(self.groups.len(), self.limits.groups, "groups", "groups")?;
        self.groups.insert(group.to_owned());
        Ok(())
    }

    fn admit_node(&mut self, claim: Claim, now: Timestamp) -> Result<&mut RosterEntry, Refusal> {
        if !self.nodes.contains_key(claim.node) {
            if self.nodes.len() >= self.limits.nodes {
                self.retain(|node| node.is_present(now));
            }
            room(self.nodes.len(), self.limits.nodes, "nodes", "nodes")?;
        }
        let node = self.nodes.entry(claim.node.to_owned()).or_default();
        if node.instance != claim.instance {
            if node.is_present(now) {
                return Err(Refusal::Duplicate(claim.node.to_owned()));
            }
            node.instance = claim.instance.to_owned();
        }
        Ok(node)
    }

    /// Returns whether any node or service has gone since the last call.
    pub fn forget_absent(&mut self, now: Timestamp) -> bool {
        self.retain(|node| node.is_present(now.plus_seconds(-FORGET_AFTER_SECONDS)));
        std::mem::take(&mut self.has_shrunk)
    }

    fn retain(&mut self, keep: impl Fn(&RosterEntry) -> bool) {
        let before = self.nodes.len();
        self.nodes.retain(|_, node| keep(node));
        self.has_shrunk |= self.nodes.len() < before;
    }

    pub fn knows(&self, source: &Source) -> bool {
        let node = self.nodes.get(&source.node);
        node.is_some_and(|node| node.runs(&source.service, &source.group))
    }

    pub fn present(&self, now: Timestamp) -> usize {
        self.nodes
            .values()
            .filter(|node| node.is_present(now))
            .count()
    }
}

fn room(count: usize, limit: usize, what: &'static str, key: &'static str) -> Result<(), Refusal> {
    if count < limit {
        return Ok(());
    }
    Err(Refusal::Full { limit, what, key })
}

#[cfg(test)]
mod tests {
    use super::*;

    const WEB: &[(&str, &str)] = &[("web", "shop")];

    fn at(second: i64) -> Timestamp {
        Timestamp::from_seconds(second)
    }

    fn claim<'a>(node: &'a str, instance: &'a str) -> Claim<'a> {
        Claim { node, instance }
    }

    #[test]
    fn a_name_is_held_while_its_agent_is_connected() {
        let mut roster = Roster::new(Limits::default());
        let first = roster.open_session(claim("a", "1"), WEB, at(0)).unwrap();
        let duplicate = Refusal::Duplicate("a".into());
        assert_eq!(
            roster.open_session(claim("a", "2"), &[], at(99)),
            Err(duplicate)
        );

        let again = roster.open_session(claim("a", "1"), WEB, at(100)).unwrap();
        roster.close_session("a", first, at(101));
        assert!(roster.is_newest("a", again));
        assert!(
            roster
                .admit(claim("a", "2"), "web", "shop", at(102), at(102))
                .is_err()
        );

        roster.close_session("a", again, at(103));
        assert!(roster.open_session(claim("a", "2"), WEB, at(103)).is_ok());
    }

    #[test]
    fn a_name_heard_through_a_replica_is_held_until_its_prediction_expires() {
        let mut roster = Roster::new(Limits::default());
        roster
            .admit(claim("a", "1"), "web", "shop", at(0), at(5))
            .unwrap();
        assert!(roster.open_session(claim("a", "2"), WEB, at(4)).is_err());
        assert!(roster.open_session(claim("a", "2"), WEB, at(5)).is_ok());
    }

    #[test]
    fn absent_nodes_make_room_and_present_ones_do_not() {
        let mut roster = Roster::new(Limits {
            nodes: 1,
            groups: 2,
            ..Limits::default()
        });
        let session = roster.open_session(claim("a", "1"), WEB, at(0)).unwrap();
        let refusal = roster
            .open_session(claim("b", "1"), WEB, at(1))
            .unwrap_err();
        assert!(refusal.to_string().contains("limits.nodes"));
        assert!(!roster.forget_absent(at(2)));

        roster.close_session("a", session, at(2));
        let others = [("web", "blog"), ("db", "db")];
        assert!(roster.open_session(claim("b", "1"), &others, at(3)).is_ok());
        assert!(roster.forget_absent(at(4)));
        let refusal = roster
            .admit(claim("b", "1"), "web", "shop", at(5), at(5))
            .unwrap_err();
        assert!(refusal.to_string().contains("limits.groups"));
    }
}
