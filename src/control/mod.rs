//! The power controller: carries out the policy's plans, and undoes them whenever it is in doubt.

mod controller;
mod custody;
mod feed;
mod journal;
mod levers;
mod metrics;
mod proc;
mod rapl;
mod sysfs;
#[cfg(test)]
mod tests;

use std::time::Instant;

use anyhow::Result;

pub use self::controller::Controller;
use self::feed::Feed;
pub use self::journal::Journal;
pub use self::levers::describe_cpufreq;
use crate::config::control::ControlConfig;
use crate::daemon::{self, Watchdog};
use crate::power::Decision;
use crate::types::Timestamp;

/// Decides on each prediction and each look at the machine, until `stop` completes or something
/// fails. Either way the machine is then given back. `show` gets each change, and in a dry run
/// the answer to each prediction too.
pub async fn run(
    mut controller: Controller,
    config: &ControlConfig,
    stop: impl Future<Output = Result<()>>,
    mut show: impl FnMut(Timestamp, &Decision) -> Result<()>,
) -> Result<()> {
    let deciding = async {
        let mut feed = Feed::subscribe(config);
        let mut watchdog = Watchdog::default();
        let mut last = None;
        loop {
            let is_prediction = tokio::select! {
                () = feed.update() => true,
                () = tokio::time::sleep_until(controller.next_look().into()) => false,
            };
            let now = daemon::now();
            if let Some(decision) = controller.step(feed.prediction(), now, Instant::now())? {
                let gist = Some((
                    decision.plan,
                    decision.reason.is_doubt().then_some(decision.reason),
                ));
                if gist != last || (is_prediction && controller.is_dry_run()) {
                    show(now, &decision)?;
                }
                last = gist;
            }
            watchdog.feed();
        }
    };
    let ended = tokio::select! {
        ended = stop => ended,
        failed = deciding => failed,
    };
    controller.finish().and(ended)
}
