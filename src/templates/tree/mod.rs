//! Learns which names in paths and queries belong to routes.
//!
//! Each node is a position: what may follow one beginning of a URL. A name there is masked until
//! [`admission`] shows it.
//!
//! To show a name is to give it a template of its own. The tree holds it as it was sent, and the
//! lexicon decides whether it is spelled as text or as a label.

mod admission;
mod children;
mod saved;
mod text;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::admission::HeavyHitter;
pub use self::admission::MIN_HITS;
use self::children::Children;
pub use self::saved::SavedRoutes;
use super::lexicon::{Label, Lexicon};
use super::pattern::PatternSegment;
use super::query::KeySets;
use super::rules;
use super::segment::{HashedText, METHODS, Method, SegmentShape};
use crate::logs::block::Padded;
use crate::types::Template;

const ROOT: u32 = 0;
const MAX_NODES: usize = 8192;
/// With so many nodes the tree takes no more names, and judges those it has for so many requests.
/// Were it emptied at once, no name in a large site would last long enough to be shown.
const CROWDED_NODES: usize = 5120;
const CROWDED_REQUESTS: u32 = 1 << 16;
/// Deeper segments become `**`.
const MAX_DEPTH: usize = 8;

/// Stands for any label in a survey.
pub const SOME_LABEL: &str = "{#}";

const ANY: HashedText<'_> = HashedText::mark(rules::ANY);
const ID: HashedText<'_> = HashedText::mark(rules::ID);
const REST: HashedText<'_> = HashedText::mark(rules::REST);
const QUERY: HashedText<'_> = HashedText::mark(rules::QUERY);
/// What follows a path's last slash.
const EMPTY: HashedText<'_> = HashedText::mark("");
/// A leaf is labelled with its method and a space.
const LEAVES: [HashedText<'_>; METHODS.len()] = {
    let (mut leaves, mut at) = ([HashedText::mark(" "); METHODS.len()], 0);
    while at < Method::NONE.0 {
        leaves[at] = HashedText::mark(METHODS[at]);
        at += 1;
    }
    leaves
};

/// What a request may teach.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TreeUpdate {
    Learn,
    /// The route exists, but the rules must not change.
    Known,
    /// The route may not exist.
    Doubt,
    /// Every name that may be text is shown at once, and no position turns wide.
    Survey,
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
    hash: u64,
    standing: Standing,
    hits: u32,
    /// How many different names, and how many requests with a name, have followed this node.
    names: u32,
    name_hits: u32,
    /// A name found no room here, so `names` is too low.
    has_refused: bool,
    /// A model has brought a label here, without the name that it stands for.
    has_labels: bool,
    /// The length of the last token that followed.
    token_length: usize,
    /// Present in a wide position.
    watched: Option<HeavyHitter>,
    /// For a leaf: its template, as of this revision of the tree.
    template: Option<(Template, u32)>,
    /// For a leaf: that template masks a name, which may yet be shown.
    is_provisional: bool,
}

/// One service's routes.
pub struct Tree {
    lexicon: Arc<Lexicon>,
    nodes: Vec<Node>,
    children: Children,
    shown: usize,
    /// It changes whenever a name is shown or dropped.
    revision: u32,
    crowded_requests: u32,
    key_sets: Option<KeySets>,
}

impl Tree {
    pub fn new(lexicon: Arc<Lexicon>) -> Self {
        Self {
            lexicon,
            nodes: vec![Node::default()],
            children: Children::default(),
            shown: 0,
            revision: 0,
            crowded_requests: 0,
            key_sets: None,
        }
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.nodes.len() >= MAX_NODES || self.crowded_requests > CROWDED_REQUESTS
    }

    #[inline(always)]
    fn is_crowded(&self) -> bool {
        self.nodes.len() >= CROWDED_NODES
    }

    /// The request's leaf; `None` if it is doubted and on no known path. The segments in `given`
    /// take the place of the path's first ones.
    #[inline(always)]
    pub fn walk(
        &mut self,
        method: Method,
        given: &[PatternSegment],
        path: Padded<'_>,
        query: Padded<'_>,
        lesson: TreeUpdate,
    ) -> Option<u32> {
        let (mut node, mut start, mut depth) = (ROOT, 0, 0);
        self.crowded_requests += u32::from(self.is_crowded());
        let path = path.skip(1);
        for end in path.ends(b'/') {
            let part = path.between(start, end);
            start = end + 1;
            if depth == MAX_DEPTH {
                node = self.mark(node, REST, lesson)?;
                break;
            }
            node = match part.is_empty() {
                false if depth < given.len() => self.mark(node, given[depth].mark(), lesson)?,
                false => self.segment(node, part, lesson)?,
                true if end == path.len() => self.mark(node, EMPTY, lesson)?,
                true => continue,
            };
            depth += 1;
        }
        if !query.is_empty() {
            node = self.query(node, query, lesson)?;
        }
        self.mark(node, LEAVES[method.0], lesson)
    }

    #[inline(always)]
    fn segment(&mut self, parent: u32, part: Padded<'_>, lesson: TreeUpdate) -> Option<u32> {
        // Most names are known, and need no judging. Most that start with a digit are no names.
        if !part.text().first().is_some_and(u8::is_ascii_digit)
            && let Some(child) = self.child(parent, HashedText::read(part).hash)
        {
            return self.known_name(parent, child, lesson);
        }
        let position = &mut self.nodes[parent as usize];
        let mark = match SegmentShape::of(part) {
            SegmentShape::Id => ID,
            SegmentShape::Opaque => ANY,
            // By chance, some of a position's tokens look like names. They are as long as the others.
            SegmentShape::Name if part.len() != position.token_length || is_plain(part.text()) => {
                return self.name(parent, HashedText::read(part), lesson);
            }
            SegmentShape::NonLatin => return self.non_latin_name(parent, part, lesson),
            _ if parent != ROOT && position.watched.is_some() => ANY,
            SegmentShape::Name | SegmentShape::Token => {
                if lesson == TreeUpdate::Learn && parent != ROOT {
                    position.token_length = part.len();
                }
                ID
            }
        };
        self.mark(parent, mark, lesson)
    }

    #[inline(never)]
    fn non_latin_name(&mut self, parent: u32, part: Padded<'_>, lesson: TreeUpdate) -> Option<u32> {
        self.name(parent, HashedText::whole(part), lesson)
    }

    #[inline(always)]
    fn query(&mut self, node: u32, query: Padded<'_>, lesson: TreeUpdate) -> Option<u32> {
        let mut key_sets = self.key_sets.take().unwrap_or_default();
        let leaf = self.keys(&mut key_sets, node, query, lesson);
        self.key_sets = Some(key_sets);
        leaf
    }

    /// A query's keys count as one name, so that their combinations are bounded too. Below that,
    /// the same keys with their operations count as another.
    #[inline(always)]
    fn keys(
        &mut self,
        key_sets: &mut KeySets,
        node: u32,
        query: Padded<'_>,
        lesson: TreeUpdate,
    ) -> Option<u32> {
        let keys = key_sets.keys(query, &self.lexicon);
        let name = keys.name();
        if name.text.is_empty() {
            return Some(node);
        }
        let parent = self.mark(node, QUERY, lesson)?;
        if name.text == b"*" {
            return self.mark(parent, ANY, lesson);
        }
        let node = self.name(parent, name, lesson)?;
        if !keys.has_operation() {
            return Some(node);
        }
        let sent = keys.hash_with_operations(query);
        let operation = key_sets.operation(sent, query, &self.lexicon);
        match operation.has_operation() {
            true => self.name(node, operation.name(), lesson).or(Some(node)),
            false => Some(node),
        }
    }

    /// Whether the names that follow this node are a query's, which come spelled already.
    fn is_in_query(&self, parent: u32) -> bool {
        let position = &self.nodes[parent as usize];
        position.hash == QUERY.hash || self.nodes[position.parent as usize].hash == QUERY.hash
    }

    #[inline(always)]
    fn child(&self, parent: u32, hash: u64) -> Option<u32> {
        self.children.get(parent, hash)
    }

    #[inline(always)]
    fn mark(&mut self, parent: u32, label: HashedText<'_>, lesson: TreeUpdate) -> Option<u32> {
        let child = self.child(parent, label.hash);
        if child.is_some() || lesson == TreeUpdate::Doubt {
            return child;
        }
        Some(self.add(parent, label, Standing::Mark))
    }

    #[inline(always)]
    fn hit(&mut self, parent: u32, child: u32, lesson: TreeUpdate) -> u32 {
        let weight = u32::from(lesson == TreeUpdate::Learn);
        let name_hits = &mut self.nodes[parent as usize].name_hits;
        *name_hits = name_hits.saturating_add(weight);
        let hits = &mut self.nodes[child as usize].hits;
        *hits = hits.saturating_add(weight);
        child
    }

    #[inline(always)]
    fn known_name(&mut self, parent: u32, child: u32, lesson: TreeUpdate) -> Option<u32> {
        self.hit(parent, child, lesson);
        // A crowded tree grows no branches under names that may never be shown.
        if self.is_crowded() && !self.is_shown(child) {
            if lesson == TreeUpdate::Learn {
                self.show_if_common(child);
            }
            return self.mark(parent, ANY, lesson);
        }
        Some(child)
    }

    #[inline(always)]
    fn name(&mut self, parent: u32, name: HashedText<'_>, lesson: TreeUpdate) -> Option<u32> {
        if let Some(child) = self.child(parent, name.hash) {
            return self.known_name(parent, child, lesson);
        }
        if self.nodes[parent as usize].has_labels
            && let Some(child) = self.labelled_child(parent, name.text)
        {
            return self.known_name(parent, child, lesson);
        }
        let kept = match lesson {
            TreeUpdate::Survey => self.survey(parent, name),
            TreeUpdate::Learn if self.nodes[parent as usize].watched.is_some() => {
                self.watch(parent, name)
            }
            TreeUpdate::Learn => self.admit(parent, name),
            TreeUpdate::Known | TreeUpdate::Doubt => None,
        };
        let child = match kept {
            Some(child) => child,
            None => self.mark(parent, ANY, lesson)?,
        };
        Some(self.hit(parent, child, lesson))
    }

    /// The node that a model brought for this name's label, unless the name has since been revealed.
    #[inline(never)]
    fn labelled_child(&self, parent: u32, name: &[u8]) -> Option<u32> {
        let child = self.child(parent, HashedText::new(Label::of(name).text()).hash)?;
        (!self.is_in_query(parent) && self.lexicon.public(name).is_none()).then_some(child)
    }

    #[cold]
    fn survey(&mut self, parent: u32, name: HashedText<'_>) -> Option<u32> {
        if !self.is_in_query(parent) && Label::is_label(self.lexicon.spell(name.text).as_bytes()) {
            return self.mark(parent, HashedText::mark(SOME_LABEL), TreeUpdate::Survey);
        }
        Some(self.add(parent, name, Standing::Shown))
    }

    #[cold]
    fn add(&mut self, parent: u32, label: HashedText<'_>, standing: Standing) -> u32 {
        let node = self.nodes.len() as u32;
        self.children.insert(parent, label.hash, node);
        self.nodes[parent as usize].has_labels |= Label::is_label(label.text);
        self.nodes.push(Node {
            parent,
            label: String::from_utf8_lossy(label.text).into(),
            hash: label.hash,
            ..Node::default()
        });
        self.set_standing(node, standing);
        node
    }

    fn set_standing(&mut self, at: u32, standing: Standing) {
        let was_shown = self.is_shown(at);
        self.nodes[at as usize].standing = standing;
        if was_shown != self.is_shown(at) {
            self.shown = self.shown + usize::from(!was_shown) - usize::from(was_shown);
            self.revision = self.revision.wrapping_add(1);
        }
    }

    fn is_shown(&self, at: u32) -> bool {
        matches!(
            self.nodes[at as usize].standing,
            Standing::Shown | Standing::Pinned
        )
    }
}

/// Whether a name is short, or words in lower case, or the name of a file.
fn is_plain(name: &[u8]) -> bool {
    let is_word = |byte: &u8| byte.is_ascii_lowercase() || b"-_".contains(byte);
    name.len() < 8 || name.contains(&b'.') || name.iter().all(is_word)
}
