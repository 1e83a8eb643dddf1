//! The symbols that a sequence model reads and predicts.

use super::trace::{self, Event};

/// Stands between visits: as an input it starts one, and as a prediction it ends one.
pub const BOUNDARY: usize = 0;

/// Stands for every template too rare to learn about.
pub const RARE: usize = 1;

/// The softmax is the dearest part of the network, and its cost grows with this.
const MOST_TOKENS: usize = 2048;

pub struct Vocabulary {
    /// By template.
    tokens: Vec<usize>,
    /// The templates of the tokens after [`RARE`], most frequent first.
    templates: Vec<usize>,
}

impl Vocabulary {
    /// Gives a token to each template that occurs at least twice. Those that occur once teach the
    /// model where to expect a template that it has never seen.
    pub fn of(events: &[Event], template_count: usize) -> Self {
        let counts = trace::counts(events, template_count);
        let mut templates: Vec<usize> = (0..template_count).filter(|&t| counts[t] > 1.0).collect();
        templates.sort_by(|&a, &b| counts[b].total_cmp(&counts[a]));
        templates.truncate(MOST_TOKENS - (RARE + 1));
        let mut tokens = vec![RARE; template_count];
        for (token, &template) in (RARE + 1..).zip(&templates) {
            tokens[template] = token;
        }
        Self { tokens, templates }
    }

    pub fn size(&self) -> usize {
        RARE + 1 + self.templates.len()
    }

    pub fn token(&self, template: usize) -> usize {
        self.tokens[template]
    }

    /// `None` for [`BOUNDARY`] and [`RARE`].
    pub fn template(&self, token: usize) -> Option<usize> {
        token
            .checked_sub(RARE + 1)
            .map(|index| self.templates[index])
    }

    /// The tokens of each visit.
    pub fn visits(&self, events: &[Event]) -> Vec<Vec<usize>> {
        let visits = trace::visits(events);
        visits.iter().map(|visit| self.in_order(visit)).collect()
    }

    pub fn in_order(&self, events: &[Event]) -> Vec<usize> {
        events
            .iter()
            .map(|event| self.token(event.template))
            .collect()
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
