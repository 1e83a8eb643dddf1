//! Finds the entry of a model's vocabulary that a newer template belongs under.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::disclosure::Disclosure;
use super::rules::{ANY, Route};
use crate::types::Template;

/// A model's vocabulary, as the rules that were in force when it was trained.
pub struct Rules {
    /// The templates with a mask or a query, from the most specific, each with its entry.
    wide: Vec<(Template, Template)>,
    /// The entries that have a name where a template now has its label.
    by_label: HashMap<Template, Template>,
}

impl Rules {
    pub fn new(vocabulary: &[Template]) -> Self {
        let disclosure = Disclosure::default();
        let (mut wide, mut by_label) = (Vec::new(), HashMap::default());
        for entry in vocabulary {
            let concealed = disclosure.conceal(entry);
            if specificity(entry).is_some() {
                wide.push((entry.clone(), entry.clone()));
                wide.extend((concealed != *entry).then(|| (concealed.clone(), entry.clone())));
            }
            if concealed != *entry {
                by_label.entry(concealed).or_insert_with(|| entry.clone());
            }
        }
        wide.sort_by_cached_key(|(rule, entry)| (Reverse(specificity(rule)), entry.id()));
        Self { wide, by_label }
    }

    /// The entry under which a template would have been counted, before its names were learned or
    /// became labels.
    pub fn cover(&self, template: &Template) -> Option<&Template> {
        self.by_label.get(template).or_else(|| {
            let route = Route::parse(template.text())?;
            let covers = |(rule, _): &&(Template, Template)| {
                Route::parse(rule.text()).is_some_and(|rule| rule.covers(&route))
            };
            self.wide.iter().find(covers).map(|(_, entry)| entry)
        })
    }
}

/// How many of a route's labels are no masks. `None` if it can cover no other.
fn specificity(template: &Template) -> Option<usize> {
    let labels = Route::parse(template.text())?.labels;
    let fixed = labels
        .iter()
        .filter(|label| !label.starts_with(ANY))
        .count();
    (fixed < labels.len() || template.text().contains('?')).then_some(fixed)
}
