//! Which names leave a node as text, and the labels that stand for all others.

use std::borrow::Cow;
use std::sync::Mutex;

use foldhash::{HashMap, HashSet};

use super::escapes::{readable, unescaped};
use super::segment::mix;
use super::words::is_route_name;

/// Past this many names, a tally forgets the rarer half.
const MAX_TALLIED: usize = 200_000;

/// Stands for a name, as in `{#3fa}`. Its 12 bits tell a position's few names apart, and fit so
/// many other texts that they give none away. It is the same on every node and in every release.
#[derive(Clone, Copy)]
pub struct Label([u8; Self::BYTES]);

impl Label {
    pub const BYTES: usize = 6;

    /// Neither escapes nor the case of ASCII letters change it.
    pub fn of(name: &[u8]) -> Self {
        let add = |hash, byte: u8| mix(hash, byte.to_ascii_lowercase().into());
        let hash = unescaped(name).fold(0, add);
        let digit = |shift: u32| b"0123456789abcdef"[(hash >> shift) as usize % 16];
        Self([b'{', b'#', digit(40), digit(36), digit(32), b'}'])
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.0).expect("a label is ASCII")
    }

    pub fn is_label(text: &[u8]) -> bool {
        matches!(text, [b'{', b'#', digits @ .., b'}']
            if digits.len() == 3 && digits.iter().all(u8::is_ascii_hexdigit))
    }
}

/// The route words, with the names that the operator has revealed.
#[derive(Default)]
pub struct Lexicon {
    /// In lower case.
    revealed: HashSet<String>,
    /// For an audit: how often each name has been given a label.
    tally: Option<Mutex<HashMap<String, u64>>>,
}

impl Lexicon {
    pub fn new(reveal: &[String]) -> Self {
        let plain = |name: &String| readable(name.trim().as_bytes()).to_lowercase();
        Self {
            revealed: reveal.iter().map(plain).collect(),
            tally: None,
        }
    }

    /// A copy that remembers the names behind its labels.
    pub fn tallying(&self) -> Self {
        Self {
            revealed: self.revealed.clone(),
            tally: Some(Mutex::default()),
        }
    }

    pub fn is_tallying(&self) -> bool {
        self.tally.is_some()
    }

    /// The names that have been given labels, and how often.
    pub fn tallied(&self) -> HashMap<String, u64> {
        let copy = |tally: &Mutex<HashMap<_, _>>| tally.lock().expect("nothing panics").clone();
        self.tally.as_ref().map(copy).unwrap_or_default()
    }

    /// The name as text, if it is known to be harmless.
    pub fn public<'a>(&self, name: &'a [u8]) -> Option<Cow<'a, str>> {
        let plain = str::from_utf8(name).ok().filter(|name| is_route_name(name));
        if plain.is_some() || self.revealed.is_empty() {
            return plain.map(Cow::Borrowed);
        }
        self.revealed(name)
    }

    fn revealed<'a>(&self, name: &[u8]) -> Option<Cow<'a, str>> {
        let name = readable(name);
        (self.revealed.contains(&name.to_lowercase())).then_some(name.into())
    }

    /// The name as it may leave the node: itself, or its label.
    pub fn spell<'a>(&self, name: &'a [u8]) -> Cow<'a, str> {
        self.or_label(name, self.public(name))
    }

    /// The same for a host. A tenant's domain is often made of route words, so those do not count.
    pub fn spell_host<'a>(&self, name: &'a [u8]) -> Cow<'a, str> {
        self.or_label(name, self.revealed(name))
    }

    fn or_label<'a>(&self, name: &'a [u8], text: Option<Cow<'a, str>>) -> Cow<'a, str> {
        if Label::is_label(name) {
            return String::from_utf8_lossy(name);
        }
        text.unwrap_or_else(|| {
            self.add_to_tally(name);
            Label::of(name).text().to_owned().into()
        })
    }

    fn add_to_tally(&self, name: &[u8]) {
        let Some(tally) = &self.tally else { return };
        let mut tally = tally.lock().expect("nothing panics");
        if tally.len() >= MAX_TALLIED {
            let mut counts: Vec<_> = tally.values().copied().collect();
            let middle = *counts.select_nth_unstable(MAX_TALLIED / 2).1;
            tally.retain(|_, count| *count > middle);
        }
        *tally.entry(readable(name)).or_default() += 1;
    }
}
