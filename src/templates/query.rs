//! A query's keys without its values, as one label: sorted, and joined by `&`.

use super::segment::{HashedText, SegmentShape, mix};
use crate::logs::block::Padded;

/// Only so many keys of a query, within so many bytes, are looked at.
const MAX_KEYS: usize = 8;
const MAX_QUERY_BYTES: usize = 2048;
const REMEMBERED: usize = 64;

/// Remembers the labels of recent queries by a hash of their keys as they were sent.
pub struct KeySets {
    recent: Box<[Remembered; REMEMBERED]>,
}

#[derive(Default)]
struct Remembered {
    sent: u64,
    text: String,
    hash: u64,
}

impl Default for KeySets {
    fn default() -> Self {
        Self {
            recent: Box::new(std::array::from_fn(|_| Remembered::default())),
        }
    }
}

impl KeySets {
    /// Empty if all the keys are for tracking. A key that cannot be shown is `*`.
    #[inline(always)]
    pub fn label(&mut self, query: Padded<'_>) -> HashedText<'_> {
        let query = query.take(MAX_QUERY_BYTES);
        let mut sent = 1;
        for_each_key(
            query,
            #[inline(always)]
            |key, has_value| {
                sent = mix(
                    sent,
                    u128::from(HashedText::read(key).hash) << 1 | u128::from(has_value),
                )
            },
        );
        let remembered = &mut self.recent[sent as usize % REMEMBERED];
        if remembered.sent != sent {
            write_keys(query, &mut remembered.text);
            (remembered.sent, remembered.hash) = (sent, HashedText::new(&remembered.text).hash);
        }
        HashedText {
            text: remembered.text.as_bytes(),
            hash: remembered.hash,
        }
    }
}

#[inline(always)]
fn for_each_key<'a>(query: Padded<'a>, mut each: impl FnMut(Padded<'a>, bool)) {
    let mut start = 0;
    for end in query.ends(b'&') {
        let pair = query.between(start, end);
        let key = pair.take(pair.find::<1>(|block| block.equal(b'=')));
        if !pair.is_empty() {
            each(key, key.len() < pair.len());
        }
        start = end + 1;
    }
}

#[inline(never)]
fn write_keys(query: Padded<'_>, out: &mut String) {
    let (mut keys, mut count) = ([""; MAX_KEYS], 0);
    for_each_key(query, |key, has_value| {
        // `ids[3]` and its escaped form are the key `ids`. A word without `=` is a value.
        let name = key.take(key.find::<1>(|block| block.equal(b'[') | block.equal(b'%')));
        let is_whole = matches!(
            key.skip(name.len()).text(),
            [] | [b'[', ..] | [b'%', b'5', ..]
        );
        let is_name = has_value && is_whole && SegmentShape::of(name) == SegmentShape::Name;
        let name = str::from_utf8(name.text())
            .ok()
            .filter(|_| is_name)
            .unwrap_or("*");
        if count < MAX_KEYS && !is_tracking(name) && !keys[..count].contains(&name) {
            keys[count] = name;
            count += 1;
        }
    });
    keys[..count].sort_unstable();
    out.clear();
    for key in &keys[..count] {
        out.extend([key, "&"]);
    }
    out.pop();
}

/// Keys that links and caches add, and that servers ignore.
fn is_tracking(key: &str) -> bool {
    key.starts_with("utm_") || matches!(key, "_" | "fbclid" | "gclid" | "msclkid" | "_ga")
}
