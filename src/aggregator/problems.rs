//! What an operator should know: logged once, and listed for as long as it lasts.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

/// A problem that is not reported again for this long has passed.
const LASTS: Duration = Duration::from_secs(90);
/// Lost data is not reported twice, so it stays in sight for longer.
const LOSS_LASTS: Duration = Duration::from_secs(24 * 3600);
const MAX_PROBLEMS: usize = 1000;

#[derive(Default)]
pub struct Problems(Mutex<BTreeMap<String, Problem>>);

struct Problem {
    message: String,
    until: Instant,
}

impl Problems {
    /// Reports with the same subject are one problem.
    pub fn report(&self, subject: impl Into<String>, message: impl Display) {
        let message = message.to_string();
        if self.keep(subject.into(), &message, LASTS) {
            tracing::warn!("{message}");
        }
    }

    pub fn report_loss(&self, message: String) {
        tracing::error!("{message}");
        self.keep(message.clone(), &message, LOSS_LASTS);
    }

    pub fn current(&self) -> Vec<String> {
        let mut problems = self.lock();
        let now = Instant::now();
        problems.retain(|_, problem| problem.until > now);
        problems
            .values()
            .map(|problem| problem.message.clone())
            .collect()
    }

    /// Whether the problem is new.
    fn keep(&self, subject: String, message: &str, lasts: Duration) -> bool {
        let mut problems = self.lock();
        let problem = Problem {
            message: message.to_owned(),
            until: Instant::now() + lasts,
        };
        let has_room = problems.len() < MAX_PROBLEMS || problems.contains_key(&subject);
        has_room && problems.insert(subject, problem).is_none()
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<String, Problem>> {
        self.0.lock().expect("keeping a problem does not panic")
    }
}
