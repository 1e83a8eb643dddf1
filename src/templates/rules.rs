//! Route templates read back as rules, to merge what several nodes learned.

use std::collections::{BTreeMap, HashMap};

use super::lexicon::Label;
use super::segment::{self, Method};
use crate::types::{Template, TemplateId};

/// A name that is masked, or one of many.
pub const ANY: &str = "*";
/// Any number of further segments.
pub const REST: &str = "**";
/// A value that is variable by its shape.
pub const ID: &str = "{id}";
/// Stands between a path's labels and the query's keys.
pub const QUERY: &str = "?";

/// A position with more names than this has many.
pub const MAX_NAMES: usize = 64;

/// A route template, in parts.
#[derive(Clone)]
pub struct Route<'a> {
    /// With its space.
    method: &'a str,
    pub labels: Vec<&'a str>,
}

impl<'a> Route<'a> {
    /// `None` for a template that is no path, such as a statement.
    pub fn parse(text: &'a str) -> Option<Self> {
        let (method, target) = text.split_at(text.find('/')?);
        segment::METHODS.contains(&method).then_some(())?;
        let (path, keys) = target.split_once('?').unwrap_or((target, ""));
        let mut labels: Vec<&str> = path.split('/').skip(1).collect();
        if !keys.is_empty() {
            labels.extend([QUERY, keys]);
        }
        Some(Self { method, labels })
    }

    /// Whether a label came from a request, as text or not, rather than being a mark.
    pub fn is_name(label: &str) -> bool {
        let is_mark = matches!(label, "" | ANY | REST | QUERY) || label.starts_with(['{', ':']);
        !is_mark
            || label
                .as_bytes()
                .get(..Label::BYTES)
                .is_some_and(Label::is_label)
    }

    pub fn method(&self) -> Method {
        Method::of(self.method.trim_end().as_bytes())
    }

    /// Without the query, or a last `**`.
    pub fn path(&self) -> String {
        let segments = self.labels.iter().copied();
        Vec::from_iter(segments.take_while(|label| ![QUERY, REST].contains(label))).join("/")
    }

    /// Another route of the same method.
    pub fn with_labels(&self, labels: Vec<&'a str>) -> Self {
        let method = self.method;
        Self { method, labels }
    }

    pub fn template(&self) -> Template {
        let text = format!("{}/{}", self.method, self.labels.join("/"));
        Template::new(&text.replace("/?/", "?"))
    }

    /// Whether every request of `other` would have got this template, had less been learned.
    pub fn covers(&self, other: &Self) -> bool {
        let (labels, takes_rest) = match self.labels.split_last() {
            Some((&REST, labels)) => (labels, true),
            _ => (&self.labels[..], false),
        };
        let fits = |(&mine, &theirs): (&&str, &&str)| {
            mine == theirs
                || (mine == ANY && (Self::is_name(theirs) || theirs == ID))
                || (theirs.contains('=') && mine.split('&').eq(bare_keys(theirs)))
        };
        let extra = other.labels.len().checked_sub(labels.len());
        self.method == other.method
            && extra.is_some_and(|extra| (extra > 0) == takes_rest)
            && labels.iter().zip(&other.labels).all(fits)
    }
}

/// A query's keys without their operations.
pub fn bare_keys(keys: &str) -> impl Iterator<Item = &str> {
    let pairs = keys.split('&');
    pairs.map(|pair| pair.split_once('=').map_or(pair, |(key, _)| key))
}

/// Merges the route rules behind these templates and their request counts, and returns the templates
/// that change. A name that one node showed joins the mask where the nodes together saw many names.
pub fn generalise(templates: &[(Template, u64)]) -> HashMap<TemplateId, Template> {
    let mut routes = Vec::new();
    for (template, count) in templates {
        routes.extend(Route::parse(template.text()).map(|route| (template.id(), route, *count)));
    }
    let depth = routes.iter().map(|(_, route, _)| route.labels.len()).max();
    for at in 0..depth.unwrap_or(0) {
        let mut positions: BTreeMap<Vec<&str>, HashMap<&str, u64>> = BTreeMap::new();
        for (_, route, count) in routes
            .iter()
            .filter(|(_, route, _)| route.labels.len() > at)
        {
            let position = positions.entry(route.labels[..at].to_vec()).or_default();
            *position.entry(route.labels[at]).or_default() += count;
        }
        let folds: BTreeMap<_, _> = positions
            .iter()
            .map(|(start, labels)| (start, fold_below(at, labels)))
            .collect();
        for (_, route, _) in routes
            .iter_mut()
            .filter(|(_, route, _)| route.labels.len() > at)
        {
            let (start, label) = (route.labels[..at].to_vec(), route.labels[at]);
            if Route::is_name(label) && positions[&start][label] < folds[&start] {
                route.labels[at] = ANY;
            }
        }
    }
    let merged = routes.iter().map(|(id, route, _)| (*id, route.template()));
    merged
        .filter(|(id, template)| *id != template.id())
        .collect()
}

/// The number of requests below which a name joins its position's mask.
fn fold_below(depth: usize, labels: &HashMap<&str, u64>) -> u64 {
    let names = labels.iter().filter(|(label, _)| Route::is_name(label));
    let (count, named) = names.fold((0, 0), |(count, sum), (_, hits)| (count + 1, sum + hits));
    let masked = labels.get(ANY).copied().unwrap_or(0);
    match depth {
        // The root's mask also holds scans, which must not fold a site's sections.
        0 if count > 4 * MAX_NAMES => named / 1000,
        1.. if count > MAX_NAMES || masked > named => (named + masked) / 20,
        _ => 0,
    }
}
