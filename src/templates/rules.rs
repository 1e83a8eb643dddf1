//! Route templates read back as rules, to merge what several nodes learned.

use std::collections::{BTreeMap, HashMap};

use super::segment;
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

    pub fn is_name(label: &str) -> bool {
        !matches!(label, "" | ANY | REST | QUERY) && !label.starts_with(['{', ':'])
    }

    fn template(&self) -> Template {
        let text = format!("{}/{}", self.method, self.labels.join("/"));
        Template::new(&text.replace("/?/", "?"))
    }

    /// Whether every request of `other` would have got this template, had less been learned.
    fn covers(&self, other: &Self) -> bool {
        let (labels, takes_rest) = match self.labels.split_last() {
            Some((&REST, labels)) => (labels, true),
            _ => (&self.labels[..], false),
        };
        let fits = |(&mine, &theirs): (&&str, &&str)| {
            mine == theirs || (mine == ANY && (Self::is_name(theirs) || theirs == ID))
        };
        let extra = other.labels.len().checked_sub(labels.len());
        self.method == other.method
            && extra.is_some_and(|extra| (extra > 0) == takes_rest)
            && labels.iter().zip(&other.labels).all(fits)
    }
}

/// A model's vocabulary, as the rules that were in force when it was trained.
pub struct Rules {
    /// The templates with a mask, from the most specific.
    masked: Vec<Template>,
}

impl Rules {
    pub fn new(vocabulary: &[Template]) -> Self {
        let specificity = |template: &Template| {
            let labels = Route::parse(template.text())?.labels;
            let fixed = labels
                .iter()
                .filter(|label| !label.starts_with(ANY))
                .count();
            (fixed < labels.len()).then_some(fixed)
        };
        let mut masked: Vec<_> = vocabulary
            .iter()
            .filter(|t| specificity(t).is_some())
            .cloned()
            .collect();
        masked.sort_by_cached_key(|template| {
            (std::cmp::Reverse(specificity(template)), template.id())
        });
        Self { masked }
    }

    /// The entry under which a route would have been counted, before its names were learned.
    pub fn cover(&self, template: &Template) -> Option<&Template> {
        let route = Route::parse(template.text())?;
        let covers =
            |rule: &&Template| Route::parse(rule.text()).is_some_and(|rule| rule.covers(&route));
        self.masked.iter().find(covers)
    }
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
