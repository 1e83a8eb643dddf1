use std::sync::Mutex;

/// Adds up the progress of tasks that run side by side and count equally.
pub struct Progress<'a> {
    report: &'a (dyn Fn(f64) + Sync),
    tasks: usize,
    done: Mutex<f64>,
}

impl<'a> Progress<'a> {
    pub fn new(report: &'a (dyn Fn(f64) + Sync), tasks: usize) -> Self {
        Self {
            report,
            tasks,
            done: Mutex::new(0.0),
        }
    }

    /// `share` is of one task.
    pub fn advance(&self, share: f64) {
        let mut done = self.done.lock().expect("reporting does not panic");
        *done += share / self.tasks as f64;
        (self.report)(done.min(1.0));
    }
}
