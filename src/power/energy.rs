//! The simulator's power model.

/// Watts = base + online CPUs × `cpu_watts` + busy CPUs × `busy_watts` × frequency³.
///
/// The defaults are round figures for a server of 32 cores that draws 124 W idle and 284 W flat out.
/// They were not measured.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct PowerModel {
    /// What no lever changes: memory, disks, fans and the rest of the package.
    pub base_watts: f64,
    /// An online CPU, even idle.
    pub cpu_watts: f64,
    /// The extra for a CPU that is busy at full frequency.
    pub busy_watts: f64,
}

impl Default for PowerModel {
    fn default() -> Self {
        Self {
            base_watts: 60.0,
            cpu_watts: 2.0,
            busy_watts: 5.0,
        }
    }
}

impl PowerModel {
    /// `served` is in CPUs at full frequency, so it keeps `served / frequency` of them busy.
    pub fn watts(&self, cpus: f64, frequency: f64, served: f64) -> f64 {
        self.base_watts + cpus * self.cpu_watts + served * self.busy_watts * frequency.powi(2)
    }
}
