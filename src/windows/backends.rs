//! The series of a load balancer's backends, beside the whole pool's.

use std::collections::BTreeMap;

use super::tally::{Counted, Tally, TallyIndex, add_totals};
use crate::logs::Request;
use crate::templates::is_sign_of_a_route;
use crate::types::{Template, TemplateCount, Timestamp, Window};

const MAX_BACKENDS: usize = 64;
const MAX_NAME_BYTES: usize = 128;
/// A backend without requests for this long has left the pool, and makes room.
const FORGET_SECONDS: f64 = 600.0;

/// The backends that have lately answered requests.
pub struct Backends {
    /// When each was last used.
    members: BTreeMap<String, Timestamp>,
    template: Template,
}

impl Default for Backends {
    fn default() -> Self {
        Self {
            members: BTreeMap::new(),
            template: Template::new("{all}"),
        }
    }
}

impl Backends {
    /// Counts a request for the backend that answered it. False if there was no room for that one.
    pub fn count(
        &mut self,
        tally: &mut Tally,
        request: &Request<'_>,
        weight: u32,
        places: &mut TallyIndex,
    ) -> bool {
        let name = request
            .backend
            .rsplit(|&byte| byte == b' ')
            .next()
            .unwrap_or_default();
        let known = tally
            .backends
            .iter()
            .position(|(known, _)| known.as_bytes() == name);
        let at = match known {
            Some(at) => at,
            None => {
                let Some(name) = printable(name) else {
                    return true;
                };
                if let Some(last_used) = self.members.get_mut(name) {
                    *last_used = tally.start();
                } else if !is_sign_of_a_route(request.status) {
                    // Clients choose `$host`, so a scan must not fill the pool.
                    return true;
                } else if self.members.len() < MAX_BACKENDS {
                    self.members.insert(name.into(), tally.start());
                } else {
                    return false;
                }
                let mut window = tally.blank();
                window.templates.push(TemplateCount {
                    template: self.template.clone(),
                    served: 0,
                    rejected: 0,
                });
                tally.backends.push((name.into(), window));
                tally.backends.len() - 1
            }
        };
        let window = &mut tally.backends[at].1;
        if let Some(count) = window.templates.first_mut() {
            let total = if request.is_rejected() {
                &mut count.rejected
            } else {
                &mut count.served
            };
            *total = total.saturating_add(weight);
        }
        add_totals(window, request, weight, places);
        true
    }

    /// Adds an empty window for each member that had no request, and sorts them by name.
    pub fn complete(&mut self, counted: &mut Counted) {
        if self.members.is_empty() {
            return;
        }
        let Window { start, seconds, .. } = counted.window;
        let patience = FORGET_SECONDS.max(10.0 * f64::from(seconds));
        self.members
            .retain(|_, last_used| start.seconds_since(*last_used).abs() < patience);
        for name in self.members.keys() {
            if !counted.backends.iter().any(|(known, _)| known == name) {
                counted
                    .backends
                    .push((name.clone(), Window::unknown(start, seconds)));
            }
        }
        counted.backends.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    }
}

/// `None` where the request reached no backend, or the value is no address or host name.
fn printable(name: &[u8]) -> Option<&str> {
    let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b".:-_/[]".contains(byte);
    let is_name = (1..=MAX_NAME_BYTES).contains(&name.len()) && name != b"-";
    str::from_utf8(name)
        .ok()
        .filter(|_| is_name && name.iter().all(is_allowed))
}
