//! Rules that outlast their counts: those saved for a restart, and those that a model brings.

use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::admission::{ESTABLISHED_HITS, WATCHED_NAMES};
use super::{MAX_DEPTH, MAX_NODES, ROOT, Standing, Tree};
use crate::logs::block::Padded;
use crate::templates::lexicon::{Label, Lexicon};
use crate::templates::pattern::PatternSegment;
use crate::templates::query::respell;
use crate::templates::rules::{Route, bare_keys};
use crate::templates::segment::HashedText;

/// Each node's parent, label and standing, and whether it is wide. It holds no name that is masked.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SavedRoutes(Vec<(u32, Box<str>, Standing, bool)>);

impl Tree {
    /// Each route comes with the segments of a user's pattern that stand for its first ones.
    pub fn pin<'a>(&mut self, routes: impl Iterator<Item = (&'a [PatternSegment], Route<'a>)>) {
        for node in &mut self.nodes {
            if node.standing == Standing::Pinned {
                node.standing = Standing::Shown;
            }
        }
        let labelled = self.labelled_names();
        for (given, route) in routes.filter(|(_, route)| route.labels.len() <= MAX_DEPTH + 3) {
            let mut node = ROOT;
            for segment in given {
                node = self.keep(node, segment.text(), Standing::Mark);
            }
            for &text in &route.labels[given.len()..] {
                if !Route::is_name(text) {
                    node = self.keep(node, text, Standing::Mark);
                } else if let Some(&name) = labelled.get(&(node, text.to_owned())) {
                    self.set_standing(name, Standing::Pinned);
                    node = name;
                } else {
                    if self.is_in_query(node) && text.contains('=') {
                        let keys = Vec::from_iter(bare_keys(text)).join("&");
                        node = self.keep(node, &keys, Standing::Pinned);
                    }
                    node = self.keep(node, text, Standing::Pinned);
                }
            }
        }
    }

    /// The names in paths that are spelled as labels, by their parent and label.
    fn labelled_names(&self) -> HashMap<(u32, String), u32> {
        let names = self.nodes.iter().zip(0..).filter(|(node, _)| {
            matches!(node.standing, Standing::Masked | Standing::Shown)
                && !self.is_in_query(node.parent)
        });
        let spelled = names.map(|(node, at)| {
            let text = self.lexicon.spell(node.label.as_bytes());
            ((node.parent, text.into_owned()), at)
        });
        spelled
            .filter(|((_, text), _)| Label::is_label(text.as_bytes()))
            .collect()
    }

    /// Finds or adds a child by its stored text. Keys are spelled anew, as a request's would be.
    fn keep(&mut self, parent: u32, text: &str, standing: Standing) -> u32 {
        let keys;
        let label = match standing {
            Standing::Mark => HashedText::mark(text),
            _ if self.is_in_query(parent) => {
                keys = respell(text, &self.lexicon);
                HashedText::new(&keys)
            }
            _ => HashedText::whole(Padded::new(text.as_bytes())),
        };
        let child = self.child(parent, label.hash);
        let node = child.unwrap_or_else(|| self.add(parent, label, standing));
        self.set_standing(node, standing);
        node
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
                let is_wide = node.watched.is_some();
                saved.push((parent, node.label.clone(), node.standing, is_wide));
            }
        }
        SavedRoutes(saved)
    }

    pub fn restore(saved: &SavedRoutes, lexicon: Arc<Lexicon>) -> Self {
        let mut tree = Self::new(lexicon);
        let mut places = Vec::with_capacity(saved.0.len());
        for (parent, text, standing, is_wide) in &saved.0 {
            let mut at = ROOT;
            if let Some(&parent) = places.get(*parent as usize).or(places.last()) {
                at = tree.keep(parent, text, *standing);
                // Otherwise each restart would let a position take as many names again.
                tree.nodes[parent as usize].names += u32::from(*standing != Standing::Mark);
            }
            places.push(at);
            let node = &mut tree.nodes[at as usize];
            node.hits = ESTABLISHED_HITS;
            node.watched = is_wide.then(|| Box::new([(0, 0); WATCHED_NAMES]));
        }
        tree
    }
}
