//! Learns which names in paths and queries belong to routes.
//!
//! Each node is a position: what may follow one beginning of a URL. A name there is masked until it
//! is common and the position has proved to hold few names. A position with many is *wide*: it keeps
//! no more names, except one that takes a large share of its requests. A name that has been shown is
//! never pushed out by others, unless it is a slug.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use serde::{Deserialize, Serialize};

use super::rules::{ANY, ID, MAX_NAMES, QUERY, REST, Route};
use super::segment::{self, Shape};
use crate::types::Template;

const ROOT: u32 = 0;
const MAX_NODES: usize = 8192;
const MAX_SHOWN_NAMES: usize = 1024;
/// Deeper segments, and those after this many masked ones, become `**`.
const MAX_DEPTH: usize = 8;
const MAX_MASKS: usize = 2;
/// No name is shown before it has had this many requests.
const MIN_HITS: u32 = 16;
/// How many names a wide position watches for one that is very frequent.
const WATCHED_NAMES: usize = 128;
/// A wide position counts afresh after this many requests, so that a past scan is forgotten.
const WATCH_PERIOD: u32 = 1 << 14;

/// What a request may teach.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lesson {
    Learn,
    /// The route exists, but the rules must not change.
    Known,
    /// The route may not exist.
    Doubt,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
enum Standing {
    /// No name from a request, but a mark such as `{id}`, or a method.
    #[default]
    Mark,
    Masked,
    Shown,
    /// Shown, and part of a model's vocabulary.
    Pinned,
    /// Cut from the tree. Open windows may still count under it.
    Dropped,
}

#[derive(Default)]
struct Node {
    parent: u32,
    label: Box<str>,
    standing: Standing,
    hits: u32,
    /// How many different names, and how many requests with a name, have followed this node.
    names: u32,
    name_hits: u32,
    /// Present in a wide position: a name's hash and its lead over others with the same place.
    watched: Option<Box<[(u32, u32); WATCHED_NAMES]>>,
    /// For a leaf: its last template, and whether that is final.
    template: Option<(Template, bool)>,
}

pub struct Tree {
    nodes: Vec<Node>,
    /// From a hash of parent and label, whose seed is random so that clients cannot aim for collisions.
    children: HashMap<u64, u32>,
    hasher: RandomState,
    shown: usize,
    scratch: Vec<u8>,
}

/// The rules alone: no counts, and no name that is still masked.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SavedRoutes(Vec<(u32, Box<str>, Standing, bool)>);

impl Default for Tree {
    fn default() -> Self {
        Self {
            nodes: vec![Node::default()],
            children: HashMap::default(),
            hasher: RandomState::default(),
            shown: 0,
            scratch: Vec::new(),
        }
    }
}

impl Tree {
    pub fn is_full(&self) -> bool {
        self.nodes.len() >= MAX_NODES
    }

    /// The request's leaf, whose label is its method and a space; `None` if it is doubted and on no
    /// known path.
    #[inline]
    pub fn walk(&mut self, method: &str, path: &[u8], query: &[u8], lesson: Lesson) -> Option<u32> {
        let (mut node, mut rest, mut depth) = (ROOT, path, 0);
        while let Some(text) = rest.get(1..) {
            if depth == MAX_DEPTH {
                node = self.mark(node, REST, lesson)?;
                break;
            }
            let (part, shape) = segment::scan(text, |byte| byte == b'/');
            rest = &text[part.len()..];
            node = match shape {
                _ if part.is_empty() && !rest.is_empty() => continue,
                _ if part.is_empty() => self.mark(node, "", lesson)?,
                Shape::Name => self.name(node, part, lesson)?,
                Shape::Token if node != ROOT && self.is_wide(node) => {
                    self.mark(node, ANY, lesson)?
                }
                Shape::Id | Shape::Token => self.mark(node, ID, lesson)?,
                Shape::Opaque => self.mark(node, ANY, lesson)?,
            };
            depth += 1;
        }
        if !query.is_empty() {
            node = self.query(node, query, lesson)?;
        }
        self.mark(node, if method.is_empty() { " " } else { method }, lesson)
    }

    /// A query's keys count as one name, so that their combinations are bounded too.
    fn query(&mut self, node: u32, query: &[u8], lesson: Lesson) -> Option<u32> {
        let mut keys = std::mem::take(&mut self.scratch);
        segment::write_keys(query, &mut keys);
        let leaf = match keys.as_slice() {
            b"" => Some(node),
            b"*" => (self.mark(node, QUERY, lesson)).and_then(|at| self.mark(at, ANY, lesson)),
            _ => (self.mark(node, QUERY, lesson)).and_then(|at| self.name(at, &keys, lesson)),
        };
        self.scratch = keys;
        leaf
    }

    #[inline(always)]
    fn key(&self, parent: u32, label: &[u8]) -> u64 {
        self.hasher.hash_one((parent, label))
    }

    #[inline(always)]
    fn child(&self, parent: u32, label: &[u8]) -> Option<u32> {
        self.children.get(&self.key(parent, label)).copied()
    }

    #[inline(always)]
    fn is_wide(&self, node: u32) -> bool {
        self.nodes[node as usize].watched.is_some()
    }

    #[inline(always)]
    fn mark(&mut self, parent: u32, label: &str, lesson: Lesson) -> Option<u32> {
        let child = self.child(parent, label.as_bytes());
        if child.is_some() || lesson == Lesson::Doubt {
            return child;
        }
        Some(self.add(parent, label.as_bytes(), Standing::Mark))
    }

    #[inline(always)]
    fn name(&mut self, parent: u32, name: &[u8], lesson: Lesson) -> Option<u32> {
        let key = self.key(parent, name);
        let child = self.children.get(&key).copied();
        if lesson != Lesson::Learn {
            return child.or_else(|| self.mark(parent, ANY, lesson));
        }
        let position = &mut self.nodes[parent as usize];
        position.name_hits = position.name_hits.saturating_add(1);
        let child = match child {
            Some(child) => child,
            None if position.watched.is_some() => self.watch(parent, name, key),
            None => self.admit(parent, name),
        };
        let hits = &mut self.nodes[child as usize].hits;
        *hits = hits.saturating_add(1);
        Some(child)
    }

    #[cold]
    fn add(&mut self, parent: u32, label: &[u8], standing: Standing) -> u32 {
        let node = self.nodes.len() as u32;
        self.children.insert(self.key(parent, label), node);
        self.shown += usize::from(matches!(standing, Standing::Shown | Standing::Pinned));
        self.nodes.push(Node {
            parent,
            label: String::from_utf8_lossy(label).into(),
            standing,
            ..Node::default()
        });
        node
    }

    #[inline]
    fn any(&mut self, parent: u32) -> u32 {
        let child = self.child(parent, ANY.as_bytes());
        child.unwrap_or_else(|| self.add(parent, ANY.as_bytes(), Standing::Mark))
    }

    /// Takes a new name into a position that has had few so far.
    #[cold]
    fn admit(&mut self, parent: u32, name: &[u8]) -> u32 {
        self.nodes[parent as usize].names += 1;
        if self.nodes[parent as usize].names as usize <= MAX_NAMES {
            return self.add(parent, name, Standing::Masked);
        }
        self.widen(parent);
        self.any(parent)
    }

    fn widen(&mut self, parent: u32) {
        for at in parent + 1..self.nodes.len() as u32 {
            if self.nodes[at as usize].parent != parent {
                continue;
            }
            self.show_if_common(at);
            let node = &self.nodes[at as usize];
            let is_title = parent != ROOT && segment::is_slug(node.label.as_bytes());
            if node.standing == Standing::Masked || (node.standing == Standing::Shown && is_title) {
                self.children
                    .remove(&self.key(parent, node.label.as_bytes()));
                self.nodes[at as usize].standing = Standing::Dropped;
            }
        }
        for node in &mut self.nodes {
            node.template = None;
        }
        let position = &mut self.nodes[parent as usize];
        position.watched = Some(Box::new([(0, 0); WATCHED_NAMES]));
        position.name_hits = 0;
    }

    /// Counts a name in a wide position by majority vote, which takes no memory for each name.
    #[inline]
    fn watch(&mut self, parent: u32, name: &[u8], key: u64) -> u32 {
        let position = &mut self.nodes[parent as usize];
        let Some(watched) = &mut position.watched else {
            return self.any(parent);
        };
        if position.name_hits > WATCH_PERIOD {
            position.name_hits = 0;
            watched.fill((0, 0));
        }
        // The place must not depend on the random seed, or two runs would learn different routes.
        let place = name.iter().fold(name.len(), |sum, &byte| {
            sum.wrapping_mul(31) ^ usize::from(byte)
        });
        let (holder, lead) = &mut watched[place % WATCHED_NAMES];
        if *holder != key as u32 && *lead > 0 {
            *lead -= 1;
            return self.any(parent);
        }
        (*holder, *lead) = (key as u32, *lead + 1);
        let is_frequent =
            *lead >= 2 * MIN_HITS && is_dominant(parent, name, *lead, position.name_hits);
        if is_frequent && self.shown < MAX_SHOWN_NAMES {
            *lead = 0;
            return self.add(parent, name, Standing::Shown);
        }
        self.any(parent)
    }

    /// A position has few names once its requests outnumber the square of their count several times.
    /// A mere multiple would be met by visitors who come one after another, each to their own page.
    fn show_if_common(&mut self, at: u32) {
        let node = &self.nodes[at as usize];
        if node.standing != Standing::Masked || node.hits < MIN_HITS {
            return;
        }
        let position = &self.nodes[node.parent as usize];
        let has_few = position.name_hits >= 4 * position.names * position.names + MIN_HITS;
        let is_frequent = node.hits >= 2 * MIN_HITS
            && is_dominant(
                node.parent,
                node.label.as_bytes(),
                node.hits,
                position.name_hits,
            );
        if (has_few || is_frequent) && self.shown < MAX_SHOWN_NAMES {
            self.nodes[at as usize].standing = Standing::Shown;
            self.shown += 1;
        }
    }

    /// The leaf's template, after showing the names on its path that have earned it.
    #[inline]
    pub fn publish(&mut self, leaf: u32) -> Template {
        if let Some((template, true)) = &self.nodes[leaf as usize].template {
            return template.clone();
        }
        let mut is_final = true;
        let (path, length) = self.path(leaf);
        for &at in path[..length].iter().rev() {
            self.show_if_common(at);
            if matches!(
                self.nodes[at as usize].standing,
                Standing::Masked | Standing::Dropped
            ) {
                is_final = false;
                break;
            }
        }
        let mut text = std::mem::take(&mut self.scratch);
        self.write(leaf, &mut text);
        let cached = &mut self.nodes[leaf as usize].template;
        let same = cached
            .take()
            .filter(|(template, _)| template.text().as_bytes() == text);
        let template = same.map_or_else(
            || Template::new(&String::from_utf8_lossy(&text)),
            |same| same.0,
        );
        *cached = Some((template.clone(), is_final));
        self.scratch = text;
        template
    }

    pub fn peek(&self, leaf: u32) -> Template {
        let mut text = Vec::new();
        self.write(leaf, &mut text);
        Template::new(&String::from_utf8_lossy(&text))
    }

    /// The nodes from the leaf up to the root's child, and their number.
    fn path(&self, mut node: u32) -> ([u32; MAX_DEPTH + 4], usize) {
        let (mut path, mut length) = ([ROOT; MAX_DEPTH + 4], 0);
        while node != ROOT && length < path.len() {
            path[length] = node;
            length += 1;
            node = self.nodes[node as usize].parent;
        }
        (path, length)
    }

    /// What follows a masked name is judged among all that follow the mask, and not by itself.
    fn write(&self, leaf: u32, text: &mut Vec<u8>) {
        let (path, length) = self.path(leaf);
        text.clear();
        let method = self.nodes[leaf as usize].label.trim_start();
        text.extend_from_slice(method.as_bytes());
        let (mut position, mut masks, mut separator) = (Some(ROOT), 0, b'/');
        for &at in path[1..length].iter().rev() {
            let node = &self.nodes[at as usize];
            let child = match position {
                Some(parent) if parent == node.parent => Some(at),
                _ => position.and_then(|parent| self.child(parent, node.label.as_bytes())),
            };
            let standing = child.map(|child| self.nodes[child as usize].standing);
            let is_shown = matches!(standing, Some(Standing::Shown | Standing::Pinned));
            let label = if is_shown || node.standing == Standing::Mark {
                position = child;
                &*node.label
            } else {
                position = position.and_then(|parent| self.child(parent, ANY.as_bytes()));
                ANY
            };
            masks += usize::from(label == ANY && separator == b'/');
            if label == QUERY {
                separator = b'?';
                continue;
            }
            text.push(separator);
            if masks > MAX_MASKS {
                text.extend_from_slice(REST.as_bytes());
                break;
            }
            text.extend_from_slice(label.as_bytes());
        }
    }

    pub fn pin<'a>(&mut self, routes: impl Iterator<Item = Route<'a>>) {
        for node in &mut self.nodes {
            node.template = None;
            if node.standing == Standing::Pinned {
                node.standing = Standing::Shown;
            }
        }
        for route in routes.filter(|route| route.labels.len() <= MAX_DEPTH + 3) {
            let mut node = ROOT;
            for label in route.labels {
                let parent = node;
                let child = self.child(parent, label.as_bytes());
                node = child.unwrap_or_else(|| self.add(parent, label.as_bytes(), Standing::Mark));
                if Route::is_name(label) {
                    self.nodes[node as usize].standing = Standing::Pinned;
                }
            }
        }
    }

    pub fn save(&self) -> SavedRoutes {
        // Parents come before their children, so one pass each way finds the nodes worth keeping.
        let mut is_kept = vec![false; self.nodes.len()];
        for (at, node) in self.nodes.iter().enumerate().rev() {
            is_kept[at] |= node.standing != Standing::Mark || node.watched.is_some();
            is_kept[at] &= !matches!(node.standing, Standing::Masked | Standing::Dropped);
            is_kept[node.parent as usize] |= is_kept[at];
        }
        let mut places = vec![None; self.nodes.len()];
        let mut saved = Vec::new();
        for (at, node) in self.nodes.iter().enumerate() {
            let parent = places[node.parent as usize].filter(|_| is_kept[at]);
            let has_room = saved.len() < MAX_NODES / 2;
            if let Some(parent) = parent.or((at == 0).then_some(ROOT)).filter(|_| has_room) {
                places[at] = Some(saved.len() as u32);
                saved.push((
                    parent,
                    node.label.clone(),
                    node.standing,
                    node.watched.is_some(),
                ));
            }
        }
        SavedRoutes(saved)
    }

    pub fn restore(saved: &SavedRoutes) -> Self {
        let mut tree = Self::default();
        for (at, (parent, label, standing, is_wide)) in saved.0.iter().enumerate() {
            if at > 0 {
                tree.add((*parent).min(at as u32 - 1), label.as_bytes(), *standing);
            }
            tree.nodes[at].watched = is_wide.then(|| Box::new([(0, 0); WATCHED_NAMES]));
        }
        tree
    }
}

/// Whether a name takes enough of its position's requests to be shown among many. A site's sections
/// share the root with its slugs and with scans, so less is asked there.
fn is_dominant(parent: u32, name: &[u8], hits: u32, all_hits: u32) -> bool {
    let one_in = match (parent, segment::is_slug(name)) {
        (ROOT, false) => 100,
        (ROOT, true) | (_, false) => 5,
        (_, true) => return false,
    };
    u64::from(hits) * one_in >= u64::from(all_hits)
}
