//! What an operator should know: logged once, and listed for as long as it lasts.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

/// A problem that is not reported again for this long has passed.
const LASTS: Duration = Duration::from_secs(90);
/// Lost data is not reported twice, so it stays in sight for longer.
const LOSS_LASTS: Duration = Duration::from_secs(24 * 3600);
/// What befalls a whole fleet must neither flood the log nor hide another problem.
const MAX_OF_A_KIND: usize = 20;

#[derive(Default)]
pub struct Problems(Mutex<BTreeMap<String, BTreeMap<String, Problem>>>);

struct Problem {
    message: String,
    until: Instant,
}

impl Problems {
    /// Reports of the same kind are one problem.
    pub fn report(&self, kind: &str, message: impl Display) {
        self.report_about(kind, "", message);
    }

    /// For a kind that has a problem of its own for each subject, such as a node.
    pub fn report_about(&self, kind: &str, subject: &str, message: impl Display) {
        if self.keep(kind, subject, &message, LASTS) {
            tracing::warn!("{message}");
        }
    }

    pub fn report_loss(&self, message: String) {
        tracing::error!("{message}");
        self.keep("loss", &message, &message, LOSS_LASTS);
    }

    pub fn current(&self) -> Vec<String> {
        let (mut kinds, now) = (self.lock(), Instant::now());
        kinds.retain(|_, problems| {
            problems.retain(|_, problem| problem.until > now);
            !problems.is_empty()
        });
        let problems = kinds.values().flat_map(BTreeMap::values);
        problems.map(|problem| problem.message.clone()).collect()
    }

    /// Whether the problem is new.
    fn keep(&self, kind: &str, subject: &str, message: impl Display, lasts: Duration) -> bool {
        let mut kinds = self.lock();
        let problems = kinds.entry(kind.to_owned()).or_default();
        if problems.len() >= MAX_OF_A_KIND && !problems.contains_key(subject) {
            return false;
        }
        let problem = Problem {
            message: message.to_string(),
            until: Instant::now() + lasts,
        };
        problems.insert(subject.to_owned(), problem).is_none()
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<String, BTreeMap<String, Problem>>> {
        self.0.lock().expect("keeping a problem does not panic")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_problem_on_every_node_hides_no_other() {
        let problems = Problems::default();
        for node in 0..5000 {
            problems.report_about("clock", &node.to_string(), "skewed");
        }
        problems.report("maintenance", "the disk is full");
        assert_eq!(problems.current()[MAX_OF_A_KIND..], ["the disk is full"]);
    }
}
