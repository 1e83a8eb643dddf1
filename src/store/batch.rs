//! Windows, sealed for the spool, the wire and history.
//!
//! A sealed batch is a version byte, then a checksummed zstd frame of MessagePack with named fields.
//! It names its own templates, so it can be read alone. The values lie in columns, which compress
//! far better than rows.

use std::io::{Read, Write};

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use crate::model::past::LARGEST;
use crate::types::{Cpu, Latency, Template, TemplateCount, Timestamp, Window};

const VERSION: u8 = 1;
/// The most that a sealed batch may unpack to.
pub const MAX_UNPACKED_BYTES: usize = 16 << 20;

/// Windows and amendments of one service, in any order. Those of the same start add up.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Batch {
    pub windows: Vec<Window>,
    /// Each backend's share of a load balancer's windows.
    pub backends: Vec<(String, Window)>,
}

#[derive(Debug, thiserror::Error)]
pub enum BatchError {
    #[error("the batch has format version {0}, and this tailcast reads only {VERSION}; upgrade it")]
    Version(u8),
    #[error("the batch unpacks to more than {} MiB", MAX_UNPACKED_BYTES >> 20)]
    TooLarge,
    #[error("the batch is damaged: {0}")]
    Damaged(String),
}

fn damaged(reason: impl ToString) -> BatchError {
    BatchError::Damaged(reason.to_string())
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.windows.is_empty() && self.backends.is_empty()
    }

    pub fn seal(&self) -> Vec<u8> {
        let packed = rmp_serde::to_vec_named(&Columns::of(self)).expect("columns serialise");
        let compress = || {
            let mut encoder = zstd::Encoder::new(vec![VERSION], 0)?;
            encoder.include_checksum(true)?;
            // Knowing the size, zstd sets up small tables for a small batch.
            encoder.set_pledged_src_size(Some(packed.len() as u64))?;
            encoder.write_all(&packed)?;
            encoder.finish()
        };
        compress().expect("writing to memory succeeds")
    }

    pub fn open(sealed: &[u8]) -> Result<Self, BatchError> {
        let columns: Columns = rmp_serde::from_slice(&Self::unpack(sealed)?).map_err(damaged)?;
        columns
            .into_batch()
            .ok_or_else(|| damaged("its columns disagree"))
    }

    /// Tests the checksum, which is much quicker than opening.
    pub fn verify(sealed: &[u8]) -> Result<(), BatchError> {
        Self::unpack(sealed).map(drop)
    }

    fn unpack(sealed: &[u8]) -> Result<Vec<u8>, BatchError> {
        let (&version, frame) = sealed.split_first().ok_or_else(|| damaged("it is empty"))?;
        if version != VERSION {
            return Err(BatchError::Version(version));
        }
        let mut packed = Vec::new();
        let mut decoder = zstd::Decoder::with_buffer(frame).map_err(damaged)?;
        decoder
            .window_log_max(MAX_UNPACKED_BYTES.ilog2())
            .map_err(damaged)?;
        let mut bounded = decoder.take(MAX_UNPACKED_BYTES as u64 + 1);
        if bounded.read_to_end(&mut packed).map_err(damaged)? > MAX_UNPACKED_BYTES {
            return Err(BatchError::TooLarge);
        }
        Ok(packed)
    }

    fn rows(&self) -> impl Iterator<Item = (Option<&str>, &Window)> {
        let whole = self.windows.iter().map(|window| (None, window));
        whole.chain(
            self.backends
                .iter()
                .map(|(name, window)| (Some(name.as_str()), window)),
        )
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Columns {
    /// Sorted by id, as in a window.
    templates: Vec<Template>,

    // One entry for each window.
    backend: Vec<Option<String>>,
    /// Unix seconds, less those of the window before.
    start_step: Vec<i64>,
    seconds: Vec<u32>,
    logged_seconds: Vec<u32>,
    errors: Vec<Option<u64>>,
    bytes: Vec<Option<u64>>,
    /// Used, peak, capacity and measured seconds.
    cpu: Vec<Option<(f32, f32, f32, u32)>>,
    latency_micros: Vec<Option<u64>>,
    template_entries: Vec<usize>,
    bucket_entries: Vec<usize>,

    // One entry for each template in each window.
    /// How many of `templates` lie between this and the window's entry before.
    templates_skipped: Vec<u32>,
    served: Vec<u32>,
    rejected: Vec<u32>,

    // One entry for each latency bucket in each window.
    buckets_skipped: Vec<u8>,
    bucket_requests: Vec<u32>,
}

impl Columns {
    fn of(batch: &Batch) -> Self {
        let counts = batch.rows().flat_map(|(_, window)| &window.templates);
        let templates: HashSet<_> = counts.map(|count| &count.template).collect();
        let mut columns = Self {
            templates: templates.into_iter().cloned().collect(),
            ..Self::default()
        };
        columns.templates.sort_unstable();
        let mut previous_start = 0;
        for (backend, window) in batch.rows() {
            columns.backend.push(backend.map(str::to_owned));
            columns
                .start_step
                .push(window.start.seconds() - previous_start);
            previous_start = window.start.seconds();
            columns.push(window);
        }
        columns
    }

    fn push(&mut self, window: &Window) {
        self.seconds.push(window.seconds);
        self.logged_seconds.push(window.logged_seconds);
        self.errors.push(window.errors);
        self.bytes.push(window.bytes);
        self.cpu.push(
            window
                .cpu
                .map(|cpu| (cpu.used, cpu.peak, cpu.capacity, cpu.measured_seconds)),
        );

        self.template_entries.push(window.templates.len());
        let mut next = 0;
        for count in &window.templates {
            let skipped = self.templates[next..].partition_point(|other| *other < count.template);
            next += skipped + 1;
            self.templates_skipped.push(skipped as u32);
            self.served.push(count.served);
            self.rejected.push(count.rejected);
        }

        self.latency_micros
            .push(window.latency.as_ref().map(|latency| latency.sum_micros));
        let buckets = window
            .latency
            .as_ref()
            .map_or(&[][..], |latency| &latency.buckets);
        self.bucket_entries.push(buckets.len());
        let mut next = 0;
        for &(bucket, requests) in buckets {
            self.buckets_skipped.push(bucket - next);
            next = bucket.saturating_add(1);
            self.bucket_requests.push(requests);
        }
    }

    /// `None` if a column is too short or a value is out of range.
    fn into_batch(self) -> Option<Batch> {
        self.templates.is_sorted_by(|a, b| a < b).then_some(())?;
        let mut counts = self
            .templates_skipped
            .iter()
            .zip(&self.served)
            .zip(&self.rejected);
        let mut buckets = self.buckets_skipped.iter().zip(&self.bucket_requests);
        let (mut batch, mut start) = (Batch::default(), 0_i64);
        for (row, backend) in self.backend.iter().enumerate() {
            start = start.checked_add(*self.start_step.get(row)?)?;
            let mut window = self.scalars(row, Timestamp::from_seconds(start))?;

            let mut templates = self.templates.iter();
            for _ in 0..*self.template_entries.get(row)? {
                let ((&skipped, &served), &rejected) = counts.next()?;
                let template = templates.nth(skipped as usize)?.clone();
                window.templates.push(TemplateCount {
                    template,
                    served,
                    rejected,
                });
            }

            let mut numbers = 0..=u8::MAX;
            for _ in 0..*self.bucket_entries.get(row)? {
                let (&skipped, &requests) = buckets.next()?;
                window
                    .latency
                    .as_mut()?
                    .buckets
                    .push((numbers.nth(skipped.into())?, requests));
            }

            match backend {
                Some(name) => batch.backends.push((name.clone(), window)),
                None => batch.windows.push(window),
            }
        }
        Some(batch)
    }

    fn scalars(&self, row: usize, start: Timestamp) -> Option<Window> {
        let cpu = self.cpu.get(row)?.filter(|cpu| {
            // A wrapped counter must not reach a group's total.
            [cpu.0, cpu.1, cpu.2]
                .iter()
                .all(|figure| (0.0..=LARGEST).contains(figure))
        });
        let latency_micros = *self.latency_micros.get(row)?;
        Some(Window {
            start,
            seconds: *self.seconds.get(row).filter(|&&seconds| seconds > 0)?,
            logged_seconds: *self.logged_seconds.get(row)?,
            templates: Vec::new(),
            errors: *self.errors.get(row)?,
            bytes: *self.bytes.get(row)?,
            latency: latency_micros.map(|sum_micros| Latency {
                sum_micros,
                buckets: Vec::new(),
            }),
            cpu: cpu.map(|(used, peak, capacity, measured_seconds)| Cpu {
                used,
                peak,
                capacity,
                measured_seconds,
            }),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_map, vec};
    use proptest::option::of as maybe;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    prop_compose! {
        fn any_window()(
            start in -1_000_000_000..4_000_000_000_i64,
            logged_seconds in 0..2_u32,
            counts in btree_map(0..30_u8, any::<(u32, u32)>(), 0..8),
            (errors, bytes) in any::<(Option<u64>, Option<u64>)>(),
            latency in maybe((any::<u64>(), btree_map(any::<u8>(), any::<u32>(), 0..6))),
            used in maybe(0.0..64.0_f32),
        ) -> Window {
            let templates = counts.into_iter().map(|(n, (served, rejected))| {
                TemplateCount { template: Template::new(&format!("GET /{n}")), served, rejected }
            });
            let mut window = Window {
                start: Timestamp::from_seconds(start),
                seconds: 1,
                logged_seconds,
                templates: templates.collect(),
                errors,
                bytes,
                latency: latency.map(|(sum_micros, buckets)| Latency { sum_micros, buckets: buckets.into_iter().collect() }),
                cpu: used.map(|used| Cpu::new(used, 64.0, 1)),
            };
            window.sort_templates();
            window
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_batch_opens_as_it_was_sealed(
            windows in vec(any_window(), 0..12),
            backends in vec((Just("10.0.0.1:80".to_owned()), any_window()), 0..3),
        ) {
            let batch = Batch { windows, backends };
            prop_assert_eq!(Batch::open(&batch.seal()).unwrap(), batch);
        }

        #[test]
        fn damage_never_gives_other_windows(
            windows in vec(any_window(), 1..6),
            at: prop::sample::Index,
            flip in 1..=u8::MAX,
        ) {
            let batch = Batch { windows, backends: Vec::new() };
            let mut sealed = batch.seal();
            let at = at.index(sealed.len());
            prop_assert!(Batch::open(&sealed[..at]).is_err());
            sealed[at] ^= flip;
            prop_assert!(Batch::open(&sealed).ok().is_none_or(|opened| opened == batch));
        }
    }

    fn first_format_batch() -> Batch {
        let count = |text, served, rejected| TemplateCount {
            template: Template::new(text),
            served,
            rejected,
        };
        let mut window = Window {
            logged_seconds: 1,
            templates: vec![count("GET /", 7, 0), count("GET /items/{id}", 2, 1)],
            errors: Some(1),
            bytes: Some(4096),
            latency: Some(Latency {
                sum_micros: 90_000,
                buckets: vec![(40, 9), (60, 1)],
            }),
            cpu: Some(Cpu::new(0.5, 4.0, 1)),
            ..Window::unknown(Timestamp::from_seconds(1_798_761_600), 1)
        };
        window.sort_templates();
        let unknown = Window::unknown(window.end(), 1);
        Batch {
            windows: vec![window.clone(), unknown],
            backends: vec![("10.0.0.1:80".into(), window)],
        }
    }

    #[test]
    fn a_batch_of_the_first_format_opens() {
        let sealed = include_bytes!("../../tests/fixtures/batch-v1.bin");
        assert_eq!(Batch::open(sealed).unwrap(), first_format_batch());
    }

    #[test]
    fn a_batch_that_unpacks_past_the_limit_is_refused() {
        let frame = zstd::encode_all(&vec![0; MAX_UNPACKED_BYTES + 1][..], 1).unwrap();
        let sealed = [&[VERSION][..], &frame].concat();
        assert!(matches!(Batch::open(&sealed), Err(BatchError::TooLarge)));
    }
}
