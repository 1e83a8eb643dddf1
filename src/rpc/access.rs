//! Who may do what.
//!
//! | Peer | Report | Read | Operate |
//! |---|---|---|---|
//! | Unix socket | as any node | yes | yes |
//! | loopback without TLS | as any node | yes | no |
//! | agent | as its own node | its own node's predictions | no |
//! | subscriber | no | yes | no |
//! | admin | no | yes | yes |

use std::fmt;

use tonic::{Request, Status};

use super::tls::Peer;

/// What a certificate is for. It is written there as the organisational unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Aggregator,
    Agent,
    Subscriber,
    Admin,
}

impl Role {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Aggregator => "aggregator",
            Self::Agent => "agent",
            Self::Subscriber => "subscriber",
            Self::Admin => "admin",
        }
    }
}

impl Peer {
    pub fn calling<T>(request: &Request<T>) -> Result<&Self, Status> {
        let peer = request.extensions().get();
        peer.ok_or_else(|| Status::unauthenticated("the connection has no known peer"))
    }

    /// The name in the certificate, if it has this role.
    pub fn name_as(&self, wanted: Role) -> Option<&str> {
        match self {
            Self::Certified { role, name } if role == wanted.name() => Some(name),
            _ => None,
        }
    }

    pub fn may_read(&self) -> Result<(), Status> {
        let allowed = self.is_local() || self.is(Role::Subscriber) || self.is(Role::Admin);
        self.require(allowed, "reading needs a subscriber or admin certificate")
    }

    pub fn may_operate(&self) -> Result<(), Status> {
        let allowed = *self == Self::Socket || self.is(Role::Admin);
        self.require(
            allowed,
            "operating needs an admin certificate or the aggregator's Unix socket",
        )
    }

    pub fn may_report(&self) -> Result<(), Status> {
        let allowed = self.is_local() || self.is(Role::Agent);
        self.require(allowed, "reporting needs an agent certificate")
    }

    pub fn may_report_as(&self, node: &str) -> Result<(), Status> {
        let allowed = self.is_local() || self.name_as(Role::Agent) == Some(node);
        self.require(
            allowed,
            format_args!("reporting as {node:?} needs that node's agent certificate"),
        )
    }

    fn is_local(&self) -> bool {
        matches!(self, Self::Socket | Self::Anonymous)
    }

    fn is(&self, role: Role) -> bool {
        self.name_as(role).is_some()
    }

    fn require(&self, allowed: bool, rule: impl fmt::Display) -> Result<(), Status> {
        if allowed {
            return Ok(());
        }
        Err(Status::permission_denied(match self {
            Self::Certified { role, name } => {
                format!("{rule}, and this one is for the {role} {name:?}")
            }
            _ => rule.to_string(),
        }))
    }
}

/// An interceptor for a service that only reads.
pub fn readers_only(request: Request<()>) -> Result<Request<()>, Status> {
    Peer::calling(&request)?.may_read()?;
    Ok(request)
}
