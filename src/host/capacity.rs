//! The most CPU that a service could really get.

use crate::costs::is_saturated;

/// Less than this share of the processors, taken by others, is rounding and housekeeping.
const NEGLIGIBLE_SHARE: f64 = 0.05;
/// A service that got nothing still needs a ceiling to be measured against.
const LEAST_CAPACITY: f64 = 0.01;

/// What a scope had and used in one stretch. CPU is in cores at full speed.
#[derive(Clone, Copy, Debug)]
pub struct Supply {
    pub used: f64,
    /// How many processors it could run on, and their mean share of full speed.
    pub cpus: u32,
    pub speed: f64,
    /// In seconds of CPU time for each second.
    pub quota: Option<f64>,
    /// What the hypervisor and other cgroups took of those processors.
    pub taken: f64,
}

impl Supply {
    fn capacity(&self, cpus: u32, speed: f64) -> f64 {
        let is_negligible = self.taken < NEGLIGIBLE_SHARE * f64::from(self.cpus) * self.speed;
        let left = f64::from(cpus) * speed - if is_negligible { 0.0 } else { self.taken };
        let allowed = self.quota.map_or(left, |quota| left.min(quota * speed));
        allowed.max(LEAST_CAPACITY)
    }
}

/// Tells what power control holds back, which is still capacity, from what others have taken away.
///
/// The controller gives everything back when the agent starts, and whenever the service is
/// saturated. So the most that was seen since then can be had again, and no more.
#[derive(Default)]
pub struct CapacityTracker {
    most_cpus: u32,
    most_speed: f64,
    latest: f64,
}

impl CapacityTracker {
    /// Returns the stretch's capacity.
    pub fn update(&mut self, supply: Supply) -> f64 {
        if is_saturated(supply.used, supply.capacity(supply.cpus, supply.speed)) {
            (self.most_cpus, self.most_speed) = (0, 0.0);
        }
        self.most_cpus = self.most_cpus.max(supply.cpus);
        self.most_speed = self.most_speed.max(supply.speed);
        self.latest = supply.capacity(self.most_cpus, self.most_speed);
        self.latest
    }

    /// What [`Self::update`] last returned.
    pub fn latest(&self) -> f64 {
        self.latest
    }
}
