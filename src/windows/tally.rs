//! One open window.

use std::collections::VecDeque;
use std::mem;

use serde::{Deserialize, Serialize};

use crate::logs::Request;
use crate::templates::{Slot, Templater};
use crate::types::{Latency, Template, TemplateCount, Timestamp, Window};

/// Lines that alternate between windows repeat a slot in a tally. Past this many entries they are merged.
const MERGE_AT: usize = 1 << 15;
/// So many closed tallies are kept for reuse: a few of any size, and more if they are small.
const SPARE_TALLIES: (usize, usize) = (16, 2048);
const SMALL_TALLY: usize = 16;

/// A window that has been closed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Counted {
    pub window: Window,
    /// It is a part, to be added to the window of the same start: late lines, or what a stop cut
    /// short. It has logged seconds only if those were not known before.
    pub amendment: bool,
    /// With `split_by`: each backend's share, under one template.
    pub backends: Vec<(String, Window)>,
}

#[derive(Clone, Copy)]
struct Count {
    slot: Slot,
    served: u32,
    rejected: u32,
}

/// The counts of a window that is still open.
pub struct Tally {
    /// All but the requests that are still in `counts`.
    window: Window,
    counts: Vec<Count>,
    pub backends: Vec<(String, Window)>,
}

/// Remembers where each slot and latency bucket was last counted, so that the next request needs no
/// search, and keeps closed tallies for reuse.
pub struct TallyIndex {
    by_slot: Vec<u32>,
    by_bucket: [u8; 256],
    spare: VecDeque<Box<Tally>>,
}

impl Default for TallyIndex {
    fn default() -> Self {
        Self {
            by_slot: Vec::new(),
            by_bucket: [0; 256],
            spare: VecDeque::new(),
        }
    }
}

impl TallyIndex {
    fn add_to_bucket(&mut self, buckets: &mut Vec<(u8, u32)>, bucket: u8, weight: u32) {
        let at = buckets.partition_point(|entry| entry.0 < bucket);
        match buckets.get_mut(at) {
            Some(entry) if entry.0 == bucket => {
                entry.1 = entry.1.saturating_add(weight);
                self.by_bucket[usize::from(bucket)] = at as u8;
            }
            _ => {
                buckets.insert(at, (bucket, weight));
                for (place, entry) in buckets.iter().enumerate().skip(at) {
                    self.by_bucket[usize::from(entry.0)] = place as u8;
                }
            }
        }
    }

    #[inline]
    pub fn open(&mut self, start: Timestamp, seconds: u32) -> Box<Tally> {
        let mut tally = self.spare.pop_back().unwrap_or_else(|| {
            Box::new(Tally {
                window: Window::unknown(start, seconds),
                counts: Vec::new(),
                backends: Vec::new(),
            })
        });
        (tally.window.start, tally.window.seconds) = (start, seconds);
        tally
    }

    #[inline]
    pub fn settle(&mut self, tally: &mut Tally, templater: &mut Templater) {
        add_templates(&mut tally.window, &tally.counts, |slot| {
            templater.template(slot)
        });
        tally.counts.clear();
    }

    #[inline(always)]
    pub fn close(&mut self, mut tally: Box<Tally>, templater: &mut Templater) -> Counted {
        self.settle(&mut tally, templater);
        let blank = tally.blank();
        let counted = Counted {
            window: mem::replace(&mut tally.window, blank),
            amendment: false,
            backends: mem::take(&mut tally.backends),
        };
        let is_small = tally.counts.capacity() <= SMALL_TALLY;
        if self.spare.len()
            < if is_small {
                SPARE_TALLIES.1
            } else {
                SPARE_TALLIES.0
            }
        {
            self.spare.push_back(tally);
        }
        counted
    }
}

#[inline]
fn add_templates(
    window: &mut Window,
    counts: &[Count],
    mut template: impl FnMut(Slot) -> Template,
) {
    if window.templates.is_empty() {
        window.templates = Vec::with_capacity(counts.len());
    }
    for count in counts {
        window.templates.push(TemplateCount {
            template: template(count.slot),
            served: count.served,
            rejected: count.rejected,
        });
    }
    if window.templates.len() > 1 {
        window.sort_templates();
    }
}

impl From<Counted> for Tally {
    fn from(counted: Counted) -> Self {
        Self {
            window: counted.window,
            counts: Vec::new(),
            backends: counted.backends,
        }
    }
}

impl Tally {
    pub fn start(&self) -> Timestamp {
        self.window.start
    }

    /// An empty window for the same time.
    pub fn blank(&self) -> Window {
        Window::unknown(self.window.start, self.window.seconds)
    }

    pub fn requests(&self) -> u64 {
        let total = |count: &Count| u64::from(count.served) + u64::from(count.rejected);
        self.window.requests() + self.counts.iter().map(total).sum::<u64>()
    }

    #[inline(always)]
    pub fn count(
        &mut self,
        request: &Request<'_>,
        slot: Slot,
        weight: u32,
        places: &mut TallyIndex,
    ) {
        let hint = places.by_slot.get(slot.index()).map(|&at| at as usize);
        let is_current = |&at: &usize| self.counts.get(at).is_some_and(|count| count.slot == slot);
        let at = hint
            .filter(is_current)
            .unwrap_or_else(|| self.add_slot(slot, places));
        let count = &mut self.counts[at];
        let total = if request.is_rejected() {
            &mut count.rejected
        } else {
            &mut count.served
        };
        *total = total.saturating_add(weight);
        add_totals(&mut self.window, request, weight, places);
    }

    fn add_slot(&mut self, slot: Slot, places: &mut TallyIndex) -> usize {
        if self.counts.len() >= MERGE_AT {
            self.counts.sort_unstable_by_key(|count| count.slot);
            self.counts.dedup_by(|next, kept| {
                let same = next.slot == kept.slot;
                if same {
                    kept.served = kept.served.saturating_add(next.served);
                    kept.rejected = kept.rejected.saturating_add(next.rejected);
                }
                same
            });
        }
        if places.by_slot.len() <= slot.index() {
            places.by_slot.resize(slot.index() + 1, 0);
        }
        places.by_slot[slot.index()] = self.counts.len() as u32;
        self.counts.push(Count {
            slot,
            served: 0,
            rejected: 0,
        });
        self.counts.len() - 1
    }

    /// Adds errors, bytes and latencies whose requests have been counted.
    pub fn add_sums(&mut self, sums: &Window) {
        self.window.merge(sums);
    }

    /// Takes over the requests of a tally for another time.
    pub fn absorb(&mut self, other: Self) {
        self.window.merge(&other.window);
        self.counts.extend(other.counts);
        for (name, window) in other.backends {
            let known = self.backends.iter().position(|(known, _)| *known == name);
            let at = known.unwrap_or_else(|| {
                self.backends.push((name, self.blank()));
                self.backends.len() - 1
            });
            self.backends[at].1.merge(&window);
        }
    }

    /// What has been counted so far.
    pub fn peek(&self, templater: &Templater) -> Counted {
        let mut window = self.window.clone();
        add_templates(&mut window, &self.counts, |slot| templater.peek(slot));
        Counted {
            window,
            amendment: false,
            backends: self.backends.clone(),
        }
    }
}

/// Adds all that a window holds of a request, but for its template.
#[inline(always)]
pub fn add_totals(
    window: &mut Window,
    request: &Request<'_>,
    weight: u32,
    places: &mut TallyIndex,
) {
    let add = |total: &mut u64, value: u64| {
        *total = total.saturating_add(value.saturating_mul(weight.into()));
    };
    if let Some(failed) = request.failed {
        add(window.errors.get_or_insert(0), failed.into());
    }
    if let Some(bytes) = request.bytes {
        add(window.bytes.get_or_insert(0), bytes);
    }
    if let Some(micros) = request.latency_micros.filter(|_| !request.is_upgrade()) {
        let latency = window.latency.get_or_insert_default();
        add(&mut latency.sum_micros, micros);
        let bucket = Latency::bucket(micros);
        let hint = places.by_bucket[usize::from(bucket)];
        match latency.buckets.get_mut(usize::from(hint)) {
            Some(entry) if entry.0 == bucket => entry.1 = entry.1.saturating_add(weight),
            _ => places.add_to_bucket(&mut latency.buckets, bucket, weight),
        }
    }
}
