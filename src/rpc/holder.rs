//! What a certificate says of its holder: a role, a name and perhaps groups.

use std::fmt;
use std::ops::Range;

use anyhow::Result;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use x509_parser::extensions::GeneralName;

use crate::types::Timestamp;

const URI_SCHEME: &str = "tailcast:";
const GROUP_URI_PREFIX: &str = "tailcast:group:";
/// A URI holds only ASCII, and a group's name any text.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// What a certificate is for. It is written there as the organisational unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Aggregator,
    Agent,
    Subscriber,
    Admin,
}

impl Role {
    const ALL: [Self; 4] = [Self::Aggregator, Self::Agent, Self::Subscriber, Self::Admin];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Aggregator => "aggregator",
            Self::Agent => "agent",
            Self::Subscriber => "subscriber",
            Self::Admin => "admin",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|role| role.name() == name)
    }
}

/// Whom a certificate is for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder {
    /// `None` if no organisational unit names one.
    pub role: Option<Role>,
    /// The common name. In an agent's, each `*` stands for any text.
    pub name: String,
    /// The groups that it is bound to. With none, it holds for all.
    pub groups: Vec<String>,
    pub valid: Range<Timestamp>,
    /// Whether its extended key usage lets a client present it.
    pub is_for_clients: bool,
}

impl Holder {
    /// Reads a certificate in DER, without judging its signature.
    pub fn of(certificate: &[u8]) -> Result<Self> {
        let (_, parsed) = x509_parser::parse_x509_certificate(certificate)?;
        let (subject, validity) = (parsed.subject(), parsed.validity());
        let role = subject
            .iter_organizational_unit()
            .find_map(|unit| Role::named(unit.as_str().ok()?));
        let name = subject.iter_common_name().next();
        let name = name.and_then(|name| name.as_str().ok()).unwrap_or_default();
        let other_names = parsed.subject_alternative_name()?;
        let other_names = other_names.iter().flat_map(|all| &all.value.general_names);
        let usage = parsed.extended_key_usage()?;
        Ok(Self {
            role,
            name: name.to_owned(),
            groups: other_names.filter_map(group_in).collect(),
            valid: Timestamp::from_seconds(validity.not_before.timestamp())
                ..Timestamp::from_seconds(validity.not_after.timestamp()),
            is_for_clients: usage.is_none_or(|usage| usage.value.client_auth),
        })
    }

    pub fn is(&self, role: Role) -> bool {
        self.role == Some(role)
    }

    /// Whether it is an agent's certificate whose name fits this node's.
    pub fn speaks_for(&self, node: &str) -> bool {
        self.is(Role::Agent) && !node.is_empty() && fits(&self.name, node)
    }

    /// Whether it is bound to this group, or to none.
    pub fn covers(&self, group: &str) -> bool {
        self.groups.is_empty() || self.groups.iter().any(|own| own == group)
    }
}

/// Completes "this certificate …", and names the part that it lacks.
impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(role) = self.role else {
            let roles = Role::ALL.map(Role::name).join(", ");
            return write!(
                f,
                "names no role: its subject needs an organisational unit (OU) that is one of {roles}"
            );
        };
        match &*self.name {
            "" => write!(f, "has the role {} but no common name (CN)", role.name())?,
            name => write!(f, "is for the {} {name:?}", role.name())?,
        }
        if !self.groups.is_empty() {
            write!(f, ", bound to the groups {:?}", self.groups)?;
        }
        Ok(())
    }
}

/// The subject alternative name that binds a certificate to a group.
pub fn group_uri(group: &str) -> String {
    format!("{GROUP_URI_PREFIX}{}", utf8_percent_encode(group, ESCAPED))
}

/// A misspelt URI of our scheme stands for itself, so that it does not open every group.
fn group_in(name: &GeneralName) -> Option<String> {
    let GeneralName::URI(uri) = name else {
        return None;
    };
    let is_ours = uri.to_ascii_lowercase().starts_with(URI_SCHEME);
    let group = uri.strip_prefix(GROUP_URI_PREFIX).unwrap_or(uri);
    is_ours.then(|| percent_decode_str(group).decode_utf8_lossy().into_owned())
}

fn fits(pattern: &str, name: &str) -> bool {
    let mut pieces = pattern.split('*');
    let (first, last) = (pieces.next().unwrap_or_default(), pieces.next_back());
    let Some(last) = last else {
        return pattern == name;
    };
    let middle = name
        .strip_prefix(first)
        .and_then(|rest| rest.strip_suffix(last));
    middle
        .and_then(|middle| pieces.try_fold(middle, |rest, piece| Some(rest.split_once(piece)?.1)))
        .is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_star_stands_for_other_text() {
        for (pattern, name, expected) in [
            ("web-1", "web-1", true),
            ("web-1", "web-10", false),
            ("shop-*", "shop-7d9f-x2x", true),
            ("shop-*", "myshop-1", false),
            ("*.eu", "a.eu.us", false),
            ("a*a", "a", false),
            ("a*b*c", "a-c-b-c", true),
            ("a*b*c", "a-c", false),
            ("web-?", "web-1", false),
        ] {
            assert_eq!(fits(pattern, name), expected, "{pattern} {name}");
        }
    }

    #[test]
    fn any_name_of_a_group_survives_and_a_misspelt_binding_still_binds() {
        let read = |uri: &str| group_in(&GeneralName::URI(uri));
        assert_eq!(group_uri("shop.eu-1"), "tailcast:group:shop.eu-1");
        assert_eq!(read(&group_uri("店 %41")).unwrap(), "店 %41");
        assert_eq!(read("tailcast:groups:a").unwrap(), "tailcast:groups:a");
        assert_eq!(read("spiffe://cluster/shop"), None);
    }
}
