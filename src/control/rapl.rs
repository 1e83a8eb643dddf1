//! The energy that each processor package has used, where the hardware counts it.

use std::path::PathBuf;

use anyhow::Result;

use super::sysfs::Sysfs;

pub struct Package {
    pub name: String,
    counter: PathBuf,
    range_microjoules: u64,
    last_microjoules: u64,
}

impl Package {
    /// Subzones and `psys` overlap the packages, so they are left out.
    pub fn discover(sysfs: &dyn Sysfs) -> Result<Vec<Self>> {
        let mut packages = Vec::new();
        for zone in sysfs.numbered("class/powercap", "intel-rapl:")? {
            let name: String = sysfs.read(zone.join("name"))?;
            if name.starts_with("package") {
                let counter = zone.join("energy_uj");
                packages.push(Self {
                    name,
                    range_microjoules: sysfs.read(zone.join("max_energy_range_uj"))?,
                    last_microjoules: sysfs.read(&counter)?,
                    counter,
                });
            }
        }
        Ok(packages)
    }

    /// Since the last call. The counter wraps, but takes minutes to.
    pub fn joules(&mut self, sysfs: &dyn Sysfs) -> Result<f64> {
        let now: u64 = sysfs.read(&self.counter)?;
        let last = std::mem::replace(&mut self.last_microjoules, now);
        let wrapped = self
            .range_microjoules
            .saturating_sub(last)
            .saturating_add(now);
        Ok(now.checked_sub(last).unwrap_or(wrapped) as f64 / 1e6)
    }
}
