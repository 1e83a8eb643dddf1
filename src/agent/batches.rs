//! Packs closed windows into batches for the spool.

use super::service::Service;
use crate::pipeline::Counted;
use crate::store::batch::Batch;
use crate::store::spool::SealedBatch;

/// A backlog is sealed in batches of about this many counts, far below any limit on size.
const BATCH_ENTRIES: usize = 50_000;

/// Closed windows since the last checkpoint.
pub struct BatchBuilder {
    /// For each service, its open batch and how many entries that has.
    open: Vec<(Batch, usize)>,
    sealed: Vec<SealedBatch>,
}

impl BatchBuilder {
    pub fn new(services: usize) -> Self {
        Self {
            open: vec![Default::default(); services],
            sealed: Vec::new(),
        }
    }

    /// Adds a window or an amendment of the service at `index`.
    pub fn add(&mut self, index: usize, service: &Service, counted: &Counted) {
        let (batch, entries) = &mut self.open[index];
        batch.windows.push(counted.window.clone());
        batch.backends.extend_from_slice(&counted.backends);
        for window in counted
            .backends
            .iter()
            .map(|(_, window)| window)
            .chain([&counted.window])
        {
            let buckets = window
                .latency
                .as_ref()
                .map_or(0, |latency| latency.buckets.len());
            *entries += 16 + window.templates.len() + buckets;
        }
        if *entries >= BATCH_ENTRIES {
            self.seal(index, service);
        }
    }

    /// Whether a batch has filled up.
    pub fn has_sealed(&self) -> bool {
        !self.sealed.is_empty()
    }

    /// Seals and returns everything.
    pub fn take<'a>(&mut self, services: impl Iterator<Item = &'a Service>) -> Vec<SealedBatch> {
        for (index, service) in services.enumerate() {
            self.seal(index, service);
        }
        std::mem::take(&mut self.sealed)
    }

    fn seal(&mut self, index: usize, service: &Service) {
        let (batch, _) = std::mem::take(&mut self.open[index]);
        if !batch.is_empty() {
            let (service, group) = (service.name.clone(), service.group.clone());
            self.sealed.push(SealedBatch {
                service,
                group,
                windows: batch.seal(),
            });
        }
    }
}
