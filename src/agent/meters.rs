//! One CPU meter for each scope, shared by the services that name it.

use anyhow::{Context, Result};

use crate::config::agent::ServiceConfig;
use crate::host::{CpuMeter, CpuScope, Roots};
use crate::types::{Cpu, Timestamp, Window};

pub struct Meters {
    meters: Vec<(CpuScope, CpuMeter)>,
    /// For each service, its place in `meters`.
    places: Vec<usize>,
    sampled_second: Option<i64>,
}

impl Meters {
    pub fn open(services: &[ServiceConfig]) -> Result<Self> {
        let (mut meters, mut places) = (Vec::new(), Vec::new());
        for ServiceConfig { name, cpu, .. } in services {
            let known = meters.iter().position(|(scope, _)| scope == cpu);
            places.push(known.unwrap_or(meters.len()));
            if known.is_none() {
                let meter = CpuMeter::open(cpu, &Roots::default())
                    .with_context(|| format!("`cpu` of service {name}"))?;
                meters.push((cpu.clone(), meter));
            }
        }
        Ok(Self {
            meters,
            places,
            sampled_second: None,
        })
    }

    /// Samples at the first call in each second, and says whether this was it.
    pub fn sample(&mut self, now: Timestamp) -> bool {
        let is_new_second = self.sampled_second.replace(now.seconds()) != Some(now.seconds());
        for (scope, meter) in &mut self.meters {
            // A recorder writes a second's row some time after that second.
            if is_new_second || matches!(scope, CpuScope::Csv { .. }) {
                meter.sample(now);
            }
        }
        is_new_second
    }

    pub fn cpu(&self, service: usize, window: &Window) -> Option<Cpu> {
        self.meters[self.places[service]]
            .1
            .cpu(window.start, window.seconds)
    }
}
