//! A stretch of a group's totals, and the rules by which new ones join it without doubling any.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::types::{ByTarget, QUARTER_SECONDS, Target, Timestamp, Total};

/// Two sources that count the same requests differ by less than this ratio.
const SAME_RATIO: f64 = 1.1;

/// Both lists are sorted, and of one width. They are kept apart so that a wrong import spoils
/// nothing that was measured, and a right one mends it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TotalsPage {
    measured: Vec<Total>,
    imported: Vec<Total>,
}

/// Where totals come from.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Measured,
    Imported,
}

impl TotalsPage {
    pub fn of(&mut self, origin: Origin) -> &mut Vec<Total> {
        match origin {
            Origin::Measured => &mut self.measured,
            Origin::Imported => &mut self.imported,
        }
    }

    /// Lays totals over the page's, and returns the complete ones that are new or changed.
    pub fn merge(&mut self, origin: Origin, totals: &[Total]) -> Vec<Total> {
        let mut news = Vec::new();
        self.put(origin, totals, |new, old| {
            let merged = match (origin, old) {
                (_, None) => new,
                (Origin::Imported, Some(old)) => filled(new, &old),
                // Nodes' history expires long before totals do, so a later sum may know less.
                (Origin::Measured, Some(old)) if knows_more(&new, &old) => new,
                (Origin::Measured, Some(old)) => old,
            };
            news.extend((merged.is_complete && old != Some(merged)).then_some(merged));
            merged
        });
        news
    }

    /// Puts in what `choose` makes of each total and of the one in its place.
    pub fn put(
        &mut self,
        origin: Origin,
        totals: &[Total],
        mut choose: impl FnMut(Total, Option<Total>) -> Total,
    ) {
        let kept = self.of(origin);
        for &total in totals {
            match kept.binary_search_by_key(&total.start, |kept| kept.start) {
                Ok(at) => kept[at] = choose(total, Some(kept[at])),
                Err(at) => kept.insert(at, choose(total, None)),
            }
        }
    }

    /// One total for each step. The measured one counts, unless the import saw clearly more
    /// requests in that quarter of an hour: then only some of the nodes had agents.
    pub fn blended(self) -> Vec<Total> {
        let by_start = |totals: Vec<Total>| -> BTreeMap<Timestamp, Total> {
            totals.into_iter().map(|one| (one.start, one)).collect()
        };
        if self.imported.is_empty() {
            return self.measured;
        }
        let [measured_quarters, imported_quarters] = [&self.measured, &self.imported]
            .map(|totals| by_start(Total::roll_up(totals, QUARTER_SECONDS)));
        let mut steps = by_start(self.imported);
        for measured in self.measured {
            let Some(imported) = steps.insert(measured.start, measured) else {
                continue;
            };
            let quarter = measured.start.floor(QUARTER_SECONDS);
            let (ours, theirs) = (&measured_quarters[&quarter], &imported_quarters[&quarter]);
            let saw_more = theirs.values[Target::Requests] > ours.values[Target::Requests];
            let blend = match (agree(ours, theirs), measured.is_complete) {
                (true, true) => filled(measured, &imported),
                (false, true) if !saw_more => measured,
                (_, false) if imported.values[Target::Requests].is_none() => measured,
                _ => imported,
            };
            steps.insert(blend.start, blend);
        }
        steps.into_values().collect()
    }
}

/// Whether nothing in their request rates says that they count different nodes.
fn agree(a: &Total, b: &Total) -> bool {
    let rates = a.values[Target::Requests].zip(b.values[Target::Requests]);
    rates.is_none_or(|(a, b)| a.max(b) <= SAME_RATIO * a.min(b))
}

fn knows_more(new: &Total, old: &Total) -> bool {
    let node_seconds = |total: &Total| total.nodes.unwrap_or(0.0) * f64::from(total.known_seconds);
    let counts = |total: &Total| (total.requests().round(), node_seconds(total).round());
    counts(new) > counts(old)
}

/// The first, with the figures that only the second has.
fn filled(first: Total, second: &Total) -> Total {
    Total {
        values: ByTarget::from_fn(|target| first.values[target].or(second.values[target])),
        capacity: first.capacity.or(second.capacity),
        nodes: first.nodes.or(second.nodes),
        ..first
    }
}
