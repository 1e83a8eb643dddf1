//! Keeps what was spooled before this start from taking along text that may no longer leave.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;

use crate::config::agent::ServiceConfig;
use crate::store::batch::Batch;
use crate::store::spool::SealedBatch;
use crate::templates::Disclosure;

/// Applies today's rules to each batch on its way out, until the spool has once been empty.
pub struct SpoolConcealer {
    by_service: HashMap<String, Disclosure>,
    has_drained: AtomicBool,
}

impl SpoolConcealer {
    pub fn new(services: &[ServiceConfig]) -> Result<Self> {
        let rules =
            |service: &ServiceConfig| Ok((service.name.clone(), service.pipeline.disclosure()?));
        Ok(Self {
            by_service: services.iter().map(rules).collect::<Result<_>>()?,
            has_drained: AtomicBool::new(false),
        })
    }

    /// Takes the spool's oldest unsent batches. The spool itself stays as it is, so this needs no
    /// room on the disk.
    pub fn conceal(&self, mut unsent: Vec<(u64, SealedBatch)>) -> Vec<(u64, SealedBatch)> {
        if self
            .has_drained
            .fetch_or(unsent.is_empty(), Ordering::Relaxed)
        {
            return unsent;
        }
        let strictest = Disclosure::default();
        for (_, sealed) in &mut unsent {
            // One that cannot be opened is refused by the aggregator too, and counted then.
            let Ok(mut batch) = Batch::open(&sealed.windows) else {
                continue;
            };
            let disclosure = self.by_service.get(&sealed.service).unwrap_or(&strictest);
            disclosure.conceal_windows(&mut batch.windows);
            for (name, _) in &mut batch.backends {
                *name = disclosure.backend(name);
            }
            sealed.windows = batch.seal();
        }
        unsent
    }
}
