//! The templates that a group prices, and a window's requests in their terms.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::templates::Rules;
use crate::types::{Template, TemplateId, Window};

/// The slot shared by templates that are rare or were never seen.
pub const SHARED_SLOT: u32 = 0;

/// How many templates from outside the vocabulary keep their looked-up slot.
const MAX_COVERED: usize = 32_768;

/// The templates that a model knows, and the input slot of each.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Vocabulary {
    /// The first `own_slots` of these have slots 1, 2 and so on.
    templates: Vec<Template>,
    own_slots: u32,
    /// Sorted. It also holds the narrower forms under which some nodes counted a template.
    slots: Vec<(TemplateId, u32)>,
}

impl Vocabulary {
    /// `aliases` pair another template's id with an index into `templates`.
    pub fn new(
        templates: Vec<Template>,
        own_slots: usize,
        aliases: &[(TemplateId, usize)],
    ) -> Self {
        let own = templates.iter().map(Template::id).zip(0..);
        let slot = |index| {
            if index < own_slots {
                index as u32 + 1
            } else {
                SHARED_SLOT
            }
        };
        let all = own.chain(aliases.iter().copied());
        let mut slots: Vec<_> = all.map(|(id, index)| (id, slot(index))).collect();
        slots.sort_by_key(|entry| entry.0);
        slots.dedup_by_key(|entry| entry.0);
        Self {
            templates,
            own_slots: own_slots as u32,
            slots,
        }
    }

    pub fn templates(&self) -> &[Template] {
        &self.templates
    }

    /// Gives templates other texts. Each keeps its slot, unless its new text has one already.
    pub fn rename(&mut self, rename: impl Fn(&Template) -> Template) {
        let mut slots: BTreeMap<_, _> = self.slots.iter().copied().collect();
        for template in &mut self.templates {
            let new = rename(template);
            let old = std::mem::replace(template, new);
            if old != *template
                && let Some(slot) = slots.remove(&old.id())
            {
                slots.entry(template.id()).or_insert(slot);
            }
        }
        self.slots = slots.into_iter().collect();
    }

    /// Forgets the slots of those of these templates that it knows by their ids alone.
    pub fn forget_aliases(&mut self, ids: &HashSet<TemplateId>) {
        let own: HashSet<_> = self.templates.iter().map(Template::id).collect();
        self.slots
            .retain(|(id, _)| own.contains(id) || !ids.contains(id));
    }

    /// The shared one included.
    pub fn slot_count(&self) -> usize {
        self.own_slots as usize + 1
    }

    pub fn slot(&self, id: TemplateId) -> Option<u32> {
        let found = self.slots.binary_search_by_key(&id, |entry| entry.0);
        found.ok().map(|at| self.slots[at].1)
    }

    pub(crate) fn is_sound(&self) -> bool {
        self.own_slots as usize <= self.templates.len()
            && self.slots.iter().all(|entry| entry.1 <= self.own_slots)
            && self.slots.is_sorted_by_key(|entry| entry.0)
    }
}

/// A window's requests by slot, per second. One value serves one vocabulary.
#[derive(Default)]
pub struct Traffic {
    /// Made when the first template from outside the vocabulary comes.
    rules: Option<Rules>,
    covered: foldhash::HashMap<TemplateId, Option<u32>>,
    /// Slot, served, and served with rejected; sorted by slot.
    rates: Vec<(u32, f32, f32)>,
    pub total: f32,
    pub unknown_share: f32,
    /// Summed latency per second, which is the mean number of requests in progress.
    pub in_flight: Option<f32>,
}

impl Traffic {
    /// Replaces the contents. Returns false, and leaves none, if the window's log is missing.
    pub fn read(&mut self, window: &Window, vocabulary: &Vocabulary) -> bool {
        self.rates.clear();
        (self.total, self.unknown_share, self.in_flight) = (0.0, 0.0, None);
        if window.logged_seconds == 0 {
            return false;
        }
        let seconds = window.logged_seconds as f32;
        let mut unknown = 0.0;
        for count in &window.templates {
            let slot = vocabulary
                .slot(count.template.id())
                .or_else(|| self.cover(&count.template, vocabulary));
            let offered = count.total() as f32 / seconds;
            self.rates.push((
                slot.unwrap_or(SHARED_SLOT),
                count.served as f32 / seconds,
                offered,
            ));
            self.total += offered;
            unknown += if slot.is_none() { offered } else { 0.0 };
        }
        self.rates.sort_unstable_by_key(|rate| rate.0);
        self.rates.dedup_by(|next, kept| {
            let same = next.0 == kept.0;
            if same {
                *kept = (kept.0, kept.1 + next.1, kept.2 + next.2);
            }
            same
        });
        self.unknown_share = unknown / self.total.max(f32::MIN_POSITIVE);
        self.in_flight = window
            .latency
            .as_ref()
            .map(|latency| latency.sum_seconds() as f32 / seconds);
        true
    }

    /// A route that the agent learned after training counts under the mask that held it then.
    fn cover(&mut self, template: &Template, vocabulary: &Vocabulary) -> Option<u32> {
        if self.covered.len() >= MAX_COVERED {
            self.covered.clear();
        }
        let with_slots = &vocabulary.templates[..vocabulary.own_slots as usize];
        let rules = self.rules.get_or_insert_with(|| Rules::new(with_slots));
        let look_up = || vocabulary.slot(rules.cover(template)?.id());
        *self.covered.entry(template.id()).or_insert_with(look_up)
    }

    pub fn served(&self) -> impl Iterator<Item = (u32, f32)> {
        self.rates.iter().map(|&(slot, served, _)| (slot, served))
    }

    pub fn offered(&self) -> impl Iterator<Item = (u32, f32)> {
        self.rates.iter().map(|&(slot, _, offered)| (slot, offered))
    }
}
