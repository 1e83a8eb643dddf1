//! Rules that outlast their counts: those saved for a restart, and those that a model brings.

use serde::{Deserialize, Serialize};

use super::{ESTABLISHED_HITS, MAX_DEPTH, MAX_NODES, ROOT, Standing, Tree, WATCHED_NAMES};
use crate::templates::rules::Route;
use crate::templates::segment::HashedText;

/// Each node's parent, label and standing, and whether it is wide. It holds no name that is masked.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SavedRoutes(Vec<(u32, Box<str>, Standing, bool)>);

fn label(text: &str, standing: Standing) -> HashedText<'_> {
    match standing {
        Standing::Mark => HashedText::mark(text),
        _ => HashedText::new(text),
    }
}

impl Tree {
    pub fn pin<'a>(&mut self, routes: impl Iterator<Item = Route<'a>>) {
        for node in &mut self.nodes {
            if node.standing == Standing::Pinned {
                node.standing = Standing::Shown;
            }
        }
        for route in routes.filter(|route| route.labels.len() <= MAX_DEPTH + 3) {
            let mut node = ROOT;
            for text in route.labels {
                let standing = match Route::is_name(text) {
                    true => Standing::Pinned,
                    false => Standing::Mark,
                };
                let label = label(text, standing);
                let child = self.child(node, label.hash);
                node = child.unwrap_or_else(|| self.add(node, label, standing));
                self.set_standing(node, standing);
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
                let is_wide = node.watched.is_some();
                saved.push((parent, node.label.clone(), node.standing, is_wide));
            }
        }
        SavedRoutes(saved)
    }

    pub fn restore(saved: &SavedRoutes) -> Self {
        let mut tree = Self::default();
        for (at, (parent, text, standing, is_wide)) in saved.0.iter().enumerate() {
            if at > 0 {
                let parent = (*parent).min(at as u32 - 1);
                tree.add(parent, label(text, *standing), *standing);
                // Otherwise each restart would let a position take as many names again.
                tree.nodes[parent as usize].names += u32::from(*standing != Standing::Mark);
            }
            tree.nodes[at].hits = ESTABLISHED_HITS;
            tree.nodes[at].watched = is_wide.then(|| Box::new([(0, 0); WATCHED_NAMES]));
        }
        tree
    }
}
