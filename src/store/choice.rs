//! Which of a group's nodes to learn from, since a whole fleet's history would not fit in memory.

use std::cmp::Reverse;

use super::Series;

/// How to rank a group's series.
pub struct NodeChoice {
    /// More history than this many windows makes a node no better.
    pub enough_windows: u32,
    /// The width of window that is wanted; by default the best node's.
    pub window_seconds: Option<u32>,
    /// Gives nodes with about as much history as each other the same chance. Without it, the
    /// longest comes first.
    pub seed: Option<u64>,
}

impl NodeChoice {
    /// The live series if there are any, all of one width, those with most history first.
    pub fn rank(&self, mut all: Vec<Series>, is_live: impl Fn(&Series) -> bool) -> Vec<Series> {
        if all.iter().any(&is_live) {
            all.retain(is_live);
        }
        match self.seed {
            Some(seed) => fastrand::Rng::with_seed(seed).shuffle(&mut all),
            None => all.sort_by_key(|series| Reverse(series.logged_seconds)),
        }
        let windows = |series: &Series| {
            let windows = series.logged_seconds / u64::from(series.window_seconds.max(1));
            windows.min(self.enough_windows.into()).max(1)
        };
        all.sort_by_key(|series| Reverse(windows(series).ilog2()));
        let best = all.first().map(|series| series.window_seconds);
        all.retain(|series| Some(series.window_seconds) == self.window_seconds.or(best));
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::SeriesName;

    #[test]
    fn live_nodes_of_one_width_come_in_order_of_their_history() {
        let series = |(node, window_seconds, logged_seconds): (&str, u32, u64)| Series {
            name: SeriesName {
                group: "shop".into(),
                node: node.into(),
                service: "shop".into(),
            },
            window_seconds,
            newest: Default::default(),
            logged_seconds,
        };
        let all = [
            ("new", 1, 100),
            ("gone", 1, 9000),
            ("wide", 10, 900),
            ("old", 1, 5000),
        ];
        let ranked = |is_live: fn(&Series) -> bool| {
            let choice = NodeChoice {
                enough_windows: 4000,
                window_seconds: None,
                seed: None,
            };
            let ranked = choice.rank(all.map(series).into(), is_live);
            Vec::from_iter(ranked.into_iter().map(|series| series.name.node))
        };
        assert_eq!(ranked(|series| series.name.node != "gone"), ["old", "new"]);
        assert_eq!(ranked(|_| false), ["gone", "old", "new"]);
    }
}
