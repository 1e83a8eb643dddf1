//! Judges which names a position keeps, and which of those it shows.
//!
//! A name is masked until it is common and the position has proved to hold few names. A position
//! with many is *wide*: it keeps no more names, except one that takes a large share of its requests.
//! A name that has been shown is never pushed out, unless it had few requests and proves to be one
//! of many like it.

use super::{ID, ROOT, Standing, Tree};
use crate::templates::rules::MAX_NAMES;
use crate::templates::segment::{self, HashedText};

const MAX_SHOWN_NAMES: usize = 1024;
/// No name is shown before it has had this many requests.
pub const MIN_HITS: u32 = 16;
/// A name with so many requests stays when its position turns wide, whatever its fellows are like.
pub const ESTABLISHED_HITS: u32 = 256;
/// A name of this many words reads like a title.
const TITLE_WORDS: usize = 3;
/// How many names a wide position watches for one that is very frequent.
pub const WATCHED_NAMES: usize = 128;
/// A wide position halves its counts at this many requests, so that a past scan is forgotten.
const WATCH_PERIOD: u32 = 1 << 14;
/// A share there is taken of at least so many, or one visitor's burst would seem frequent.
const LEAST_WATCHED_HITS: u32 = 4096;
/// In a wide position, a name of route words needs only one request in this many. Among titles and
/// users it is most likely a page of the application's own, such as `Special:RecentChanges`.
const ROUTE_NAME_ONE_IN: u32 = 50;

/// A name's hash, and its lead over the others with the same place.
pub type HeavyHitter = Box<[(u32, u32); WATCHED_NAMES]>;

impl Tree {
    /// Takes a new name into a position that has had few so far, unless it is one too many.
    #[cold]
    pub(super) fn admit(&mut self, parent: u32, name: HashedText<'_>) -> Option<u32> {
        if self.is_crowded() {
            self.nodes[parent as usize].has_refused = true;
            return None;
        }
        // Titles come in numbers, and all the more after a date.
        let position = &self.nodes[parent as usize];
        let is_dated =
            position.hash == ID.hash && self.nodes[position.parent as usize].hash == ID.hash;
        self.nodes[parent as usize].names += match segment::words(name.text) {
            2.. if is_dated => 8,
            TITLE_WORDS.. => 2,
            _ => 1,
        };
        if self.nodes[parent as usize].names as usize <= MAX_NAMES {
            return Some(self.add(parent, name, Standing::Masked));
        }
        self.widen(parent);
        None
    }

    fn widen(&mut self, parent: u32) {
        let is_child = |&at: &u32| self.nodes[at as usize].parent == parent;
        let children: Vec<_> = (parent + 1..self.nodes.len() as u32)
            .filter(is_child)
            .collect();
        // A scan asks for each name once, whereas visitors ask as often as those who were shown.
        let names = children
            .iter()
            .map(|&at| &self.nodes[at as usize])
            .filter(|node| node.standing == Standing::Masked);
        let (count, hits) = names.fold((0, 0), |(count, hits), node| {
            (count + 1, hits + u64::from(node.hits))
        });
        let usual_hits = hits / u64::max(count, 1);
        for at in children {
            self.show_if_common(at);
            let node = &self.nodes[at as usize];
            let is_title = parent != ROOT && segment::words(node.label.as_bytes()) >= TITLE_WORDS;
            let is_one_of_many = node.standing == Standing::Shown
                && node.hits < ESTABLISHED_HITS
                && (is_title || u64::from(node.hits) < 4 * usual_hits);
            if node.standing == Standing::Masked || is_one_of_many {
                self.children.remove(parent, node.hash);
                self.set_standing(at, Standing::Dropped);
            }
        }
        let position = &mut self.nodes[parent as usize];
        position.watched = Some(Box::new([(0, 0); WATCHED_NAMES]));
        position.name_hits = 0;
    }

    /// Counts a name in a wide position by majority vote, which takes no memory for each name, and
    /// keeps it once it is very frequent.
    #[inline(always)]
    pub(super) fn watch(&mut self, parent: u32, name: HashedText<'_>) -> Option<u32> {
        let position = &mut self.nodes[parent as usize];
        let watched = position.watched.as_mut()?;
        if position.name_hits > WATCH_PERIOD {
            position.name_hits /= 2;
            watched.iter_mut().for_each(|(_, lead)| *lead /= 2);
        }
        let (holder, lead) = &mut watched[(name.hash >> 32) as usize % WATCHED_NAMES];
        let wins = *holder == name.hash as u32 || *lead == 0;
        (*holder, *lead) = match wins {
            true => (name.hash as u32, *lead + 1),
            false => (*holder, *lead - 1),
        };
        let all_hits = position.name_hits.max(LEAST_WATCHED_HITS);
        // Looking a name up is slow, so that is done only now and then.
        let is_route = |lead: u32| {
            lead.is_multiple_of(MIN_HITS)
                && lead >= all_hits / ROUTE_NAME_ONE_IN
                && self.lexicon.public(name.text).is_some()
        };
        let is_frequent = *lead >= 2 * MIN_HITS
            && *holder == name.hash as u32
            && self.shown < MAX_SHOWN_NAMES
            && (is_dominant(parent, name.text, *lead, all_hits) || is_route(*lead));
        if !is_frequent {
            return None;
        }
        *lead = 0;
        Some(self.add(parent, name, Standing::Shown))
    }

    /// A position has few names once its requests outnumber the square of their count several times.
    /// A mere multiple would be met by visitors who come one after another, each to their own page.
    pub(super) fn show_if_common(&mut self, at: u32) {
        let node = &self.nodes[at as usize];
        if node.standing != Standing::Masked
            || node.hits < MIN_HITS
            || self.shown >= MAX_SHOWN_NAMES
        {
            return;
        }
        let position = &self.nodes[node.parent as usize];
        let has_few = !position.has_refused
            && position.name_hits >= 4 * position.names * position.names + MIN_HITS;
        let is_frequent = node.hits >= 2 * MIN_HITS
            && is_dominant(
                node.parent,
                node.label.as_bytes(),
                node.hits,
                position.name_hits,
            );
        if has_few || is_frequent {
            self.set_standing(at, Standing::Shown);
        }
    }
}

/// Whether a name takes enough of its position's requests to be shown among many. A site's sections
/// share the root with its slugs and with scans, so less is asked there.
#[inline]
fn is_dominant(parent: u32, name: &[u8], hits: u32, all_hits: u32) -> bool {
    let takes = |one_in: u64| u64::from(hits) * one_in >= u64::from(all_hits);
    let is_title = || segment::words(name) >= TITLE_WORDS;
    match parent {
        ROOT => takes(5) || (takes(100) && !is_title()),
        _ => takes(5) && !is_title(),
    }
}
