//! The tree's edges, by parent and label.
//!
//! A request follows several edges, each found only once the last is. `HashMap` takes two dependent
//! loads and a vector comparison for each, and this table one load.

#[derive(Clone, Copy, Default)]
struct Edge {
    hash: u64,
    parent: u32,
    /// Zero in a free place, since the root is no child.
    child: u32,
}

/// Stands for the parent of an edge that was removed.
const NO_PARENT: u32 = u32::MAX;

pub struct Children {
    /// A power of two in number, and at most an eighth full. An edge is at or after its own place.
    edges: Vec<Edge>,
    count: usize,
    /// Random, so that clients cannot aim their paths at one place.
    multiplier: u64,
}

impl Default for Children {
    fn default() -> Self {
        Self {
            edges: vec![Edge::default(); 64],
            count: 0,
            multiplier: fastrand::u64(..) | 1,
        }
    }
}

impl Children {
    /// Where this edge is, or would be put.
    #[inline(always)]
    fn place(&self, parent: u32, hash: u64) -> usize {
        let mask = self.edges.len() - 1;
        let mut at =
            ((hash ^ u64::from(parent)).wrapping_mul(self.multiplier) >> 40) as usize & mask;
        loop {
            let edge = &self.edges[at];
            if (edge.hash == hash && edge.parent == parent) || edge.child == 0 {
                return at;
            }
            at = (at + 1) & mask;
        }
    }

    #[inline(always)]
    pub fn get(&self, parent: u32, hash: u64) -> Option<u32> {
        Some(self.edges[self.place(parent, hash)].child).filter(|&child| child != 0)
    }

    pub fn insert(&mut self, parent: u32, hash: u64, child: u32) {
        self.count += 1;
        if self.count * 8 > self.edges.len() {
            let wider = vec![Edge::default(); self.edges.len() * 2];
            let edges = std::mem::replace(&mut self.edges, wider);
            for edge in edges
                .into_iter()
                .filter(|edge| edge.child != 0 && edge.parent != NO_PARENT)
            {
                let at = self.place(edge.parent, edge.hash);
                self.edges[at] = edge;
            }
        }
        let at = self.place(parent, hash);
        self.edges[at] = Edge {
            hash,
            parent,
            child,
        };
    }

    pub fn remove(&mut self, parent: u32, hash: u64) {
        let at = self.place(parent, hash);
        self.edges[at].parent = NO_PARENT;
    }
}
