//! The number under which a request is counted, before its template has a text.

/// Stands for a template until the templater is next compacted. Slots are small numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot(u32);

impl Slot {
    pub(super) fn route(node: u32) -> Self {
        Self(node * 2)
    }

    pub(super) fn named(index: u32) -> Self {
        Self(index * 2 + 1)
    }

    /// Its place in a table of slots.
    pub fn index(self) -> usize {
        self.0 as usize
    }

    pub(super) fn is_named(self) -> bool {
        self.0 % 2 == 1
    }

    /// Its node in the tree, or its place among the named templates.
    pub(super) fn place(self) -> u32 {
        self.0 / 2
    }
}
