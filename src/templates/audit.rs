//! All that could leave a node for a log, whenever its agent started and however its windows fell.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::disclosure::Disclosure;
use super::lexicon::Label;
use super::rules::{ANY, Route};
use super::templater::{Templater, is_sign_of_a_route};
use super::tree::{MIN_HITS, SOME_LABEL, TreeUpdate};
use crate::logs::Request;
use crate::types::Template;

/// Watches the requests of a finished log.
pub struct Audit {
    /// Learns as an agent does, but as though each request's window closed at once.
    eager: Watched,
    /// Shows every name that may be text from its first request, as an agent that knew it would.
    survey: Watched,
    backends: BTreeSet<String>,
}

struct Watched {
    templater: Templater,
    seen: HashSet<Template>,
}

/// The text behind a label.
pub struct LabelledName {
    pub label: String,
    pub text: String,
    /// The first template or backend with that label, if the log gave one.
    pub place: Option<String>,
}

impl Watched {
    fn request(&mut self, request: &Request<'_>) {
        if self.templater.is_crowded() {
            self.templater.compact();
        }
        if let Some(slot) = self.templater.slot(request) {
            self.seen.insert(self.templater.template(slot));
        }
    }
}

impl Audit {
    /// For a service with this templater's settings.
    pub fn like(templater: &Templater) -> Self {
        let watched = |disclosure: Disclosure, update| Watched {
            templater: templater.afresh(disclosure, update),
            seen: HashSet::default(),
        };
        let mut tallying = templater.disclosure().clone();
        tallying.lexicon = Arc::new(tallying.lexicon.tallying());
        Self {
            eager: watched(templater.disclosure().clone(), TreeUpdate::Learn),
            survey: watched(tallying, TreeUpdate::Survey),
            backends: BTreeSet::new(),
        }
    }

    #[inline(never)]
    pub fn request(&mut self, request: &Request<'_>) {
        self.eager.request(request);
        if is_sign_of_a_route(request.status) {
            self.survey.request(request);
        }
    }

    /// Notes a backend, by its name in the log.
    pub fn add_backend(&mut self, name: &str) {
        let disclosure = self.survey.templater.disclosure();
        self.backends.insert(disclosure.backend(name));
    }

    /// As they leave the node.
    pub fn backends(&self) -> &BTreeSet<String> {
        &self.backends
    }

    /// The templates that could leave besides those that were counted. One is left out if it only
    /// has `*` where another has a name, or a label where another has `*`.
    pub fn further_templates(&self, counted: &HashSet<Template>) -> Vec<Template> {
        let learned = counted.union(&self.eager.seen);
        let routes: Vec<_> = learned
            .filter_map(|template| Some((template, Route::parse(template.text())?)))
            .collect();
        let is_warm_up = |template: &Template| {
            let mask = Route::parse(template.text());
            let is_narrower = |(other, route): &(&Template, Route<'_>)| {
                *other != template && mask.as_ref().is_some_and(|mask| mask.covers(route))
            };
            routes.iter().any(is_narrower)
        };
        let early = self.eager.seen.difference(counted);
        let mut further: Vec<_> = early.filter(|early| !is_warm_up(early)).cloned().collect();
        let mut listed: HashSet<_> = counted.iter().chain(&further).map(without_labels).collect();
        for template in self.survey.seen.iter().map(without_labels) {
            if listed.insert(template.clone()) {
                further.push(template);
            }
        }
        further
    }

    /// The names behind the labels in these templates and in the backends, and every other name that
    /// is frequent enough to get one. Of each kind, the most frequent come first.
    pub fn labels(&self, templates: &[Template]) -> Vec<LabelledName> {
        let mut places: HashMap<&str, &str> = HashMap::default();
        let backends = self.backends.iter().map(String::as_str);
        for text in templates.iter().map(Template::text).chain(backends) {
            for label in labels_in(text) {
                places.entry(label).or_insert(text);
            }
        }
        let mut names = Vec::from_iter(self.survey.templater.disclosure().lexicon.tallied());
        names.sort_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
        let (mut explained, mut rows) = (HashSet::default(), Vec::new());
        for (text, count) in names {
            let label = Label::of(text.as_bytes()).text().to_owned();
            let place = places.get(&*label).map(|&place| place.to_owned());
            let is_frequent = count >= u64::from(MIN_HITS);
            // Among thousands of rare names, some share any label by chance.
            if is_frequent || (place.is_some() && !explained.contains(&label)) {
                explained.extend(is_frequent.then(|| label.clone()));
                rows.push(LabelledName { label, text, place });
            }
        }
        rows.sort_by_key(|row| row.place.is_none());
        rows
    }
}

fn labels_in(text: &str) -> impl Iterator<Item = &str> {
    let starts = text.match_indices("{#");
    let candidates = starts.filter_map(|(at, _)| text.get(at..at + Label::BYTES));
    candidates.filter(|label| Label::is_label(label.as_bytes()))
}

fn without_labels(template: &Template) -> Template {
    let text = template.text();
    let mask = |text: String, label| text.replace(label, ANY);
    Template::new(&labels_in(text).fold(text.replace(SOME_LABEL, ANY), mask))
}
