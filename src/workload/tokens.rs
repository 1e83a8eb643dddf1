//! The symbols that a sequence model reads and predicts.

use std::collections::HashMap;

use super::trace::{self, Event};

/// Stands between visits: as an input it starts one, and as a prediction it ends one.
pub const BOUNDARY: usize = 0;

/// Stands for every kind too rare to learn about.
pub const RARE: usize = 1;

/// The softmax is the dearest part of the network, and its cost grows with this.
const MOST_TOKENS: usize = 1024;

pub struct Tokens {
    /// By kind.
    tokens: Vec<usize>,
    /// The kinds of the tokens after [`RARE`], most frequent first.
    kinds: Vec<usize>,
}

impl Tokens {
    /// Gives a token to each kind that occurs at least twice. Those that occur once teach the
    /// model where to expect a kind that it has never seen.
    pub fn of(events: &[Event], kind_count: usize) -> Self {
        let counts = trace::counts(events, kind_count);
        let mut kinds: Vec<usize> = (0..kind_count).filter(|&t| counts[t] > 1.0).collect();
        kinds.sort_by(|&a, &b| counts[b].total_cmp(&counts[a]));
        kinds.truncate(MOST_TOKENS - (RARE + 1));
        let mut tokens = vec![RARE; kind_count];
        for (token, &kind) in (RARE + 1..).zip(&kinds) {
            tokens[kind] = token;
        }
        Self { tokens, kinds }
    }

    pub fn size(&self) -> usize {
        RARE + 1 + self.kinds.len()
    }

    pub fn token(&self, kind: usize) -> usize {
        self.tokens[kind]
    }

    /// `None` for [`BOUNDARY`] and [`RARE`].
    pub fn kind(&self, token: usize) -> Option<usize> {
        token.checked_sub(RARE + 1).map(|index| self.kinds[index])
    }

    /// For each token, a number from 0 up that it shares with those of its template. `templates` holds each kind's.
    pub fn classes(&self, templates: &[usize]) -> Vec<usize> {
        let class = |token| {
            self.kind(token)
                .map_or(token, |kind| RARE + 1 + templates[kind])
        };
        let mut numbers = HashMap::new();
        let number = |token| {
            let next = numbers.len();
            *numbers.entry(class(token)).or_insert(next)
        };
        (0..self.size()).map(number).collect()
    }

    /// The tokens of each visit.
    pub fn visits(&self, events: &[Event]) -> Vec<Vec<usize>> {
        let visits = trace::visits(events);
        visits.iter().map(|visit| self.in_order(visit)).collect()
    }

    pub fn in_order(&self, events: &[Event]) -> Vec<usize> {
        events.iter().map(|event| self.token(event.kind)).collect()
    }
}

/// Visits as one sequence, with a boundary before, between and after them.
pub fn joined<'a>(visits: impl IntoIterator<Item = &'a Vec<usize>>) -> Vec<usize> {
    let mut tokens = vec![BOUNDARY];
    for visit in visits {
        tokens.extend(visit);
        tokens.push(BOUNDARY);
    }
    tokens
}
