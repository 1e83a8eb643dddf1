//! A query's keys as one name: spelled as they may leave the node, sorted, and joined by `&`.
//!
//! The values are left out, but for those that name an operation, as in `action=history&title`.

use std::borrow::Cow;

use super::escapes::unescaped;
use super::lexicon::Lexicon;
use super::rules::{ANY, ID};
use super::segment::{HashedText, SegmentShape, mix};
use crate::logs::block::Padded;

/// Only so many keys of a query, within so many bytes, are looked at.
const MAX_KEYS: usize = 8;
const MAX_QUERY_BYTES: usize = 2048;
/// An operation that is a path, as in `rest_route=/wc/v3/orders`, has at most so many segments.
const MAX_VALUE_SEGMENTS: usize = 6;
/// Enough that a site's usual queries seldom push each other out, since spelling one is slow.
const REMEMBERED: usize = 512;

/// Remembers how recent queries were spelled, by a hash of what was sent.
pub struct KeySets {
    recent: Box<[KeySet; REMEMBERED]>,
}

/// The spelling of a query's keys.
#[derive(Default)]
pub struct KeySet {
    sent: u64,
    text: String,
    hash: u64,
    /// A bit for each of the query's first pairs whose key names an operation.
    operations: u64,
}

impl KeySet {
    /// Empty if all the keys are for tracking. A key that is no name is `*`.
    #[inline(always)]
    pub fn name(&self) -> HashedText<'_> {
        HashedText {
            text: self.text.as_bytes(),
            hash: self.hash,
        }
    }

    /// Whether a key's value is an operation, or may be.
    #[inline(always)]
    pub fn has_operation(&self) -> bool {
        self.operations != 0
    }

    /// A hash of the keys, and of the values that are operations.
    #[inline(always)]
    pub fn hash_with_operations(&self, query: Padded<'_>) -> u64 {
        let (mut sent, mut wanted) = (self.sent, self.operations);
        let (query, mut start) = (query.take(MAX_QUERY_BYTES), 0);
        for end in query.ends(b'&') {
            if wanted & 1 == 1 {
                sent = mix(
                    sent,
                    HashedText::whole(query.between(start, end)).hash.into(),
                );
            }
            (start, wanted) = (end + 1, wanted >> 1);
            if wanted == 0 {
                break;
            }
        }
        sent
    }

    #[inline(never)]
    fn spell(&mut self, query: Padded<'_>, with_operations: bool, lexicon: &Lexicon) {
        let (mut keys, mut place) = (Vec::with_capacity(MAX_KEYS), 0);
        self.operations = 0;
        for_each_pair(query, |key, value| {
            place += 1;
            let name = key_name(key, value);
            if keys.len() == MAX_KEYS || (key.is_empty() && value.is_none()) || is_tracking(name) {
                return;
            }
            let spelled = spell_key(name, lexicon);
            if keys.iter().any(|(known, _)| *known == spelled) {
                return;
            }
            let mut operation = None;
            if place <= u64::BITS && names_operation(&spelled) {
                let value = value.filter(|_| with_operations);
                operation = value.and_then(|value| spell_operation(value.text(), lexicon));
                self.operations |=
                    u64::from(!with_operations || operation.is_some()) << (place - 1);
            }
            keys.push((spelled, operation));
        });
        self.text = join(keys);
        self.hash = HashedText::new(&self.text).hash;
    }
}

impl Default for KeySets {
    fn default() -> Self {
        Self {
            recent: Box::new(std::array::from_fn(|_| KeySet::default())),
        }
    }
}

impl KeySets {
    /// The keys alone.
    #[inline(always)]
    pub fn keys(&mut self, query: Padded<'_>, lexicon: &Lexicon) -> &KeySet {
        let mut sent = 1;
        for_each_pair(
            query,
            #[inline(always)]
            |key, value| {
                sent = HashedText::extend(sent ^ u64::from(value.is_some()), key);
            },
        );
        self.recall(sent, query, false, lexicon)
    }

    /// The keys with their operations. `sent` is from [`KeySet::hash_with_operations`].
    #[inline(always)]
    pub fn operation(&mut self, sent: u64, query: Padded<'_>, lexicon: &Lexicon) -> &KeySet {
        self.recall(sent, query, true, lexicon)
    }

    #[inline(always)]
    fn recall(
        &mut self,
        sent: u64,
        query: Padded<'_>,
        with_operations: bool,
        lexicon: &Lexicon,
    ) -> &KeySet {
        let set = &mut self.recent[sent as usize % REMEMBERED];
        if set.sent != sent || lexicon.is_tallying() {
            set.spell(query, with_operations, lexicon);
            set.sent = sent;
        }
        set
    }
}

/// Empty pairs too, so that each pair has the same place in every query with these keys.
#[inline(always)]
fn for_each_pair<'a>(query: Padded<'a>, mut each: impl FnMut(Padded<'a>, Option<Padded<'a>>)) {
    let (query, mut start) = (query.take(MAX_QUERY_BYTES), 0);
    for end in query.ends(b'&') {
        let pair = query.between(start, end);
        let key = pair.take(pair.find::<1>(|block| block.equal(b'=')));
        each(
            key,
            (key.len() < pair.len()).then(|| pair.skip(key.len() + 1)),
        );
        start = end + 1;
    }
}

/// `ids[3]` and its escaped form are the key `ids`. A word without `=` is a value.
fn key_name<'a>(key: Padded<'a>, value: Option<Padded<'_>>) -> &'a [u8] {
    let name = key.take(key.find::<1>(|block| block.equal(b'[') | block.equal(b'%')));
    let is_whole = matches!(
        key.skip(name.len()).text(),
        [] | [b'[', ..] | [b'%', b'5', ..]
    );
    let is_name = value.is_some() && is_whole && SegmentShape::of(name) == SegmentShape::Name;
    if is_name { name.text() } else { ANY.as_bytes() }
}

fn spell_key<'a>(name: &'a [u8], lexicon: &Lexicon) -> Cow<'a, str> {
    match name == ANY.as_bytes() {
        true => ANY.into(),
        false => lexicon.spell(name),
    }
}

/// Each segment is treated as a path's would be. `None` unless one is a name, and none is odd.
fn spell_operation(value: &[u8], lexicon: &Lexicon) -> Option<String> {
    let value: Vec<u8> = unescaped(value).collect();
    let (mut segments, mut has_name) = (Vec::new(), false);
    for part in value.split(|&byte| byte == b'/') {
        segments.push(match SegmentShape::of(Padded::new(part)) {
            _ if segments.len() > MAX_VALUE_SEGMENTS => return None,
            _ if part.is_empty() => "".into(),
            SegmentShape::Opaque => return None,
            SegmentShape::Id | SegmentShape::Token => ID.into(),
            SegmentShape::Name | SegmentShape::NonLatin => {
                has_name = true;
                lexicon.spell(part)
            }
        });
    }
    has_name.then(|| segments.join("/"))
}

fn join(mut keys: Vec<(Cow<'_, str>, Option<String>)>) -> String {
    keys.sort_unstable();
    keys.dedup();
    let mut text = String::new();
    for (key, operation) in &keys {
        text += key;
        if let Some(operation) = operation {
            text.extend(["=", operation]);
        }
        text.push('&');
    }
    text.pop();
    text
}

/// The keys of a stored template, as they would be spelled now.
pub fn respell(keys: &str, lexicon: &Lexicon) -> String {
    let segment = |part: &str| match part {
        "" | ID => part.to_owned(),
        _ => lexicon.spell(part.as_bytes()).into_owned(),
    };
    let pairs = keys.split('&').map(|pair| match pair.split_once('=') {
        Some((key, value)) => (
            key,
            Some(Vec::from_iter(value.split('/').map(segment)).join("/")),
        ),
        None => (pair, None),
    });
    join(Vec::from_iter(pairs.map(|(key, operation)| {
        (spell_key(key.as_bytes(), lexicon), operation)
    })))
}

/// Keys that links and caches add, and that servers ignore.
fn is_tracking(key: &[u8]) -> bool {
    key.starts_with(b"utm_") || matches!(key, b"_" | b"fbclid" | b"gclid" | b"msclkid" | b"_ga")
}

/// The keys by which applications choose what one URL does. Having few values is not enough, or one
/// client's password or search would qualify.
#[rustfmt::skip]
fn names_operation(key: &str) -> bool {
    matches!(
        key.to_ascii_lowercase().as_str(),
        "act" | "action" | "cmd" | "command" | "controller" | "dispatch" | "do" | "endpoint" | "fn"
            | "func" | "function" | "generator" | "handler" | "list" | "meta" | "method" | "mod"
            | "mode" | "module" | "only" | "op" | "operation" | "operationname" | "operation_name"
            | "option" | "prop" | "r" | "request" | "resource" | "rest_route" | "route" | "service"
            | "task" | "view" | "wc-ajax" | "wc-api"
    )
}
