//! Whose is a frequency limit that is in force when the controller starts?
//!
//! `scaling_max_freq` reads as the lowest of several requests, and a write changes only the user's.
//! Written back, a thermal or firmware cap would become that request, and outlast its cause.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::knob::{Knob, KnobKind, LIMIT_SETTLES_IN};
use crate::control::sysfs::Sysfs;

const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Lifts each such limit for a moment. One that does not rise is not the user's, and so its
/// original becomes no limit at all. The limits as found must be on record first.
pub fn identify(knobs: &mut [Knob], sysfs: &dyn Sysfs) -> Result<()> {
    let was_cooling = is_cooling(sysfs);
    let mut lifted = Vec::new();
    for knob in knobs {
        let KnobKind::FrequencyLimit { range, .. } = &knob.kind else {
            continue;
        };
        let (found, scale) = (range.highest, range.scale.clone());
        let none = scale.hardware_max.to_string();
        // A refusal is met again, and reported, at the lever's first move.
        if scale.share(found) < 1.0
            && knob.original.value != none
            && sysfs.write(&knob.original.path, &none).is_ok()
        {
            lifted.push((knob, found, scale));
        }
    }
    let deadline = Instant::now() + LIMIT_SETTLES_IN;
    while let Some((knob, found, scale)) = lifted.pop() {
        let shown: u64 = sysfs.read(&knob.original.path)?;
        if shown <= found && Instant::now() < deadline {
            std::thread::sleep(POLL_INTERVAL);
            lifted.push((knob, found, scale));
        } else if shown <= found || (was_cooling && scale.share(shown) == 1.0) {
            // In the second case the cap itself has just ended.
            knob.original.value = scale.hardware_max.to_string();
        } else {
            knob.put_back(sysfs)?;
        }
    }
    Ok(())
}

/// Whether the kernel is slowing a processor to cool it.
fn is_cooling(sysfs: &dyn Sysfs) -> bool {
    let devices = sysfs.numbered(Path::new("class/thermal"), "cooling_device");
    devices.unwrap_or_default().iter().any(|device| {
        let kind = sysfs.get(&device.join("type")).unwrap_or_default();
        let state = sysfs.read::<u64>(device.join("cur_state"));
        (kind == "Processor" || kind.contains("cpufreq")) && state.is_ok_and(|state| state > 0)
    })
}
