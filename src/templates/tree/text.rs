//! Spells out a leaf's route, with a mask for each name that may not be shown.

use super::{ANY, MAX_DEPTH, QUERY, ROOT, Standing, Tree};
use crate::templates::rules;
use crate::types::Template;

/// The segments after this many masked ones become `**`.
const MAX_MASKS: usize = 2;
/// The segments, `**`, the query with its keys and operations, and the method.
const MAX_LABELS: usize = MAX_DEPTH + 5;

impl Tree {
    /// The leaf's template, after showing the names on its path that have earned it.
    #[inline]
    pub fn publish(&mut self, leaf: u32) -> Template {
        let node = &self.nodes[leaf as usize];
        if node.is_provisional || self.current(leaf).is_none() {
            self.review(leaf);
        }
        if let Some(template) = self.current(leaf) {
            return template.clone();
        }
        let template = self.peek(leaf);
        self.nodes[leaf as usize].template = Some((template.clone(), self.revision));
        template
    }

    #[inline]
    fn current(&self, leaf: u32) -> Option<&Template> {
        let (template, revision) = self.nodes[leaf as usize].template.as_ref()?;
        (*revision == self.revision).then_some(template)
    }

    /// Shows what may be shown, from the root down to the first name that may not.
    fn review(&mut self, leaf: u32) {
        let (path, length) = self.path(leaf);
        let is_provisional = path[..length].iter().rev().any(|&at| {
            self.show_if_common(at);
            matches!(
                self.nodes[at as usize].standing,
                Standing::Masked | Standing::Dropped
            )
        });
        self.nodes[leaf as usize].is_provisional = is_provisional;
    }

    /// The nodes from the leaf up to the root's child, and their number.
    fn path(&self, mut node: u32) -> ([u32; MAX_LABELS], usize) {
        let (mut path, mut length) = ([ROOT; MAX_LABELS], 0);
        while node != ROOT && length < path.len() {
            path[length] = node;
            length += 1;
            node = self.nodes[node as usize].parent;
        }
        (path, length)
    }

    /// The leaf's template, with only the names that have been shown before. What follows a masked
    /// name is judged among all that follow the mask, and not by itself.
    pub fn peek(&self, leaf: u32) -> Template {
        let (path, length) = self.path(leaf);
        let mut text = String::with_capacity(128);
        text += self.nodes[leaf as usize].label.trim_start();
        let (mut position, mut masks, mut separator) = (Some(ROOT), 0, '/');
        let mut keys_start = None;
        for &at in path[1..length].iter().rev() {
            let node = &self.nodes[at as usize];
            let child = match position {
                Some(parent) if parent == node.parent => Some(at),
                _ => position.and_then(|parent| self.child(parent, node.hash)),
            };
            let is_shown = child.is_some_and(|child| self.is_shown(child));
            let label = if is_shown || node.standing == Standing::Mark {
                position = child;
                &*node.label
            } else {
                position = position.and_then(|parent| self.child(parent, ANY.hash));
                rules::ANY
            };
            masks += usize::from(label == rules::ANY && separator == '/');
            if node.hash == QUERY.hash {
                separator = '?';
                continue;
            }
            if let Some(keys) = keys_start {
                // An operation repeats its keys. While it is masked, they stand alone.
                if is_shown {
                    text.replace_range(keys.., label);
                }
                continue;
            }
            text.push(separator);
            if masks > MAX_MASKS {
                text += rules::REST;
                break;
            }
            keys_start = (separator == '?').then_some(text.len());
            match is_shown && separator == '/' {
                true => text += &self.lexicon.spell(label.as_bytes()),
                false => text += label,
            }
        }
        Template::new(&text)
    }
}
