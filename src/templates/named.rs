//! Templates whose text is known at once: fingerprints, users' patterns and classes of asset.

use foldhash::HashMap;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::segment::{Class, METHODS, Method};
use super::slot::Slot;
use crate::types::Template;

const MAX_STATEMENTS: usize = 2048;
/// After this many statements without room, the table starts afresh, in case the workload changed.
pub const PATIENCE: u64 = 200_000;
/// A longer fingerprint is cut, and ends in a hash of the whole.
const MAX_TEXT_BYTES: usize = 1000;

pub struct NamedRoutes {
    templates: Vec<Template>,
    slots: HashMap<u64, Slot>,
    classes: Box<[[Option<Slot>; Class::COUNT]; METHODS.len()]>,
}

impl Default for NamedRoutes {
    fn default() -> Self {
        Self {
            templates: Vec::new(),
            slots: HashMap::default(),
            classes: Box::new([[None; Class::COUNT]; METHODS.len()]),
        }
    }
}

impl NamedRoutes {
    #[inline(always)]
    pub fn class(&mut self, method: Method, class: Class) -> Slot {
        if let Some(slot) = self.classes[method.0][class as usize] {
            return slot;
        }
        let slot = self.joined([method.text(), class.text()]);
        *self.classes[method.0][class as usize].insert(slot)
    }

    #[inline(never)]
    pub fn joined(&mut self, [first, second]: [&str; 2]) -> Slot {
        let key = xxh3_64_with_seed(second.as_bytes(), xxh3_64(first.as_bytes()));
        let known = self.slots.get(&key).copied();
        known.unwrap_or_else(|| self.add(key, &[first, second].concat()))
    }

    /// Whether this fingerprint has been a template.
    pub fn has_statement(&self, fingerprint: &[u8]) -> bool {
        self.slots.contains_key(&xxh3_64(fingerprint))
    }

    /// `None` if the fingerprint is new and there is no room.
    #[inline]
    pub fn statement(&mut self, fingerprint: &[u8]) -> Option<Slot> {
        let key = xxh3_64(fingerprint);
        let known = self.slots.get(&key).copied();
        if known.is_some() || self.templates.len() >= MAX_STATEMENTS {
            return known;
        }
        let mut text = String::from_utf8_lossy(fingerprint).replace(char::is_control, "");
        if text.len() > MAX_TEXT_BYTES {
            text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES - 20));
            text += &format!(" … {:08x}", key as u32);
        }
        Some(self.add(key, &text))
    }

    #[cold]
    fn add(&mut self, key: u64, text: &str) -> Slot {
        let slot = Slot::named(self.templates.len() as u32);
        self.templates.push(Template::new(text));
        self.slots.insert(key, slot);
        slot
    }

    pub fn template(&self, index: u32) -> Template {
        self.templates[index as usize].clone()
    }
}
