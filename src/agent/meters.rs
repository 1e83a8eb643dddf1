//! One CPU meter for each scope, shared by the services that name it.

use anyhow::{Context, Result};

use crate::config::agent::ServiceConfig;
use crate::daemon::LogOnce;
use crate::host::{CpuMeter, CpuScope, Roots};
use crate::types::{Cpu, Timestamp, Window};

/// The CPU of every service.
pub struct Meters {
    meters: Vec<(CpuScope, CpuMeter)>,
    services: Vec<MeteredService>,
    sampled_second: Option<i64>,
}

struct MeteredService {
    name: String,
    /// Its place in `meters`.
    meter: usize,
    coarse_rows: LogOnce,
}

impl Meters {
    pub fn open(configs: &[ServiceConfig]) -> Result<Self> {
        let (mut meters, mut services) = (Vec::new(), Vec::new());
        for ServiceConfig {
            name,
            cpu,
            pipeline,
            ..
        } in configs
        {
            let known = meters.iter().position(|(scope, _)| scope == cpu);
            let at = known.unwrap_or(meters.len());
            if known.is_none() {
                let meter = CpuMeter::open(cpu, &Roots::default())
                    .with_context(|| format!("`cpu` of service {name}"))?;
                meters.push((cpu.clone(), meter));
            }
            meters[at].1.serve_windows(pipeline.window_seconds);
            services.push(MeteredService {
                name: name.clone(),
                meter: at,
                coarse_rows: LogOnce::default(),
            });
        }
        Ok(Self {
            meters,
            services,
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

    /// The CPU in a service's window. It says so if there can be none at this width.
    pub fn cpu(&mut self, service: usize, window: &Window) -> Option<Cpu> {
        let MeteredService {
            name,
            meter,
            coarse_rows,
        } = &mut self.services[service];
        let (scope, meter) = &self.meters[*meter];
        if let Some(step) = meter.too_coarse_for(window.seconds) {
            coarse_rows.report(format!(
                "{name}: no CPU figures, since {scope} has a row every {step:.0} s, and the \
                 windows are {} s wide; set --window {step:.0}, or `window_seconds`",
                window.seconds
            ));
        }
        meter.cpu(window.start, window.seconds)
    }
}
