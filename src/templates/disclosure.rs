//! What a service lets leave its node, applied to text that was not made under those rules.
//!
//! Saved windows, spooled batches and forecasters may come from a release that showed any frequent
//! name, or from before a name was taken out of `routes` or `reveal`.

use std::sync::Arc;

use anyhow::{Context, Result};
use foldhash::HashMap;

use super::lexicon::Lexicon;
use super::pattern::{self, Pattern};
use super::rules::{ANY, QUERY, REST, Route};
use super::{query, sql};
use crate::types::{Template, Window};

/// The variables whose values come from the server's own config, and from no client or tenant.
const SERVER_VARIABLES: [&str; 7] = [
    "hostname",
    "proxy_host",
    "proxy_upstream_name",
    "server_addr",
    "server_port",
    "upstream_addr",
    "upstream_name",
];

/// A service's rules for the text that leaves its node.
#[derive(Clone, Default)]
pub struct Disclosure {
    pub(super) routes: Vec<Pattern>,
    pub(super) lexicon: Arc<Lexicon>,
    shows_backends: bool,
}

impl Disclosure {
    /// The arguments are the service's settings of those names.
    pub fn new(routes: &[String], reveal: &[String], split_by: Option<&str>) -> Result<Self> {
        let parse = |text: &String| Pattern::parse(text).with_context(|| format!("route `{text}`"));
        let variable = split_by.map(|name| name.trim().trim_start_matches('$'));
        Ok(Self {
            routes: routes.iter().map(parse).collect::<Result<_>>()?,
            lexicon: Arc::new(Lexicon::new(reveal)),
            // Without `split_by`, any backend was spooled under an earlier config.
            shows_backends: variable.is_some_and(|name| SERVER_VARIABLES.contains(&name)),
        })
    }

    /// The template as it may leave. One that was made under these rules stays as it is.
    pub fn conceal(&self, template: &Template) -> Template {
        if self.is_pattern(template) {
            return template.clone();
        }
        match Route::parse(template.text()) {
            Some(route) => self.conceal_route(&route),
            None => sql::conceal(template, &self.lexicon),
        }
    }

    pub(super) fn is_pattern(&self, template: &Template) -> bool {
        self.routes
            .iter()
            .any(|pattern| pattern.gives(template.id()))
    }

    fn conceal_route(&self, route: &Route<'_>) -> Template {
        let start = pattern::shared_start(&self.routes, route.method(), route.path().as_bytes());
        let spell = |(at, &label): (usize, &&str)| match (start.get(at), label) {
            (Some(segment), _) => segment.text().to_owned(),
            _ if at > 0 && route.labels[at - 1] == QUERY => query::respell(label, &self.lexicon),
            (_, "" | ANY | REST | QUERY) => label.to_owned(),
            _ if label.starts_with('{') => label.to_owned(),
            _ => self.lexicon.spell(label.as_bytes()).into_owned(),
        };
        let labels: Vec<_> = route.labels.iter().enumerate().map(spell).collect();
        route
            .with_labels(labels.iter().map(String::as_str).collect())
            .template()
    }

    /// Conceals every template of these windows, and keeps their counts.
    pub fn conceal_windows<'a>(&self, windows: impl IntoIterator<Item = &'a mut Window>) {
        let mut concealed: HashMap<Template, Template> = HashMap::default();
        for window in windows {
            for count in &mut window.templates {
                let known = concealed.entry(count.template.clone());
                count.template = known.or_insert_with_key(|old| self.conceal(old)).clone();
            }
            window.sort_templates();
        }
    }

    /// A backend's name as it may leave.
    pub fn backend(&self, name: &str) -> String {
        match self.shows_backends {
            true => name.to_owned(),
            false => self.lexicon.spell_host(name.as_bytes()).into_owned(),
        }
    }

    /// Conceals the backends of one window. Two that come to share a label are added up.
    pub fn conceal_backends(&self, backends: &mut Vec<(String, Window)>) {
        if self.shows_backends {
            return;
        }
        for (name, _) in backends.iter_mut() {
            *name = self.backend(name);
        }
        backends.sort_by(|a, b| a.0.cmp(&b.0));
        backends.dedup_by(|next, kept| {
            let same = next.0 == kept.0;
            if same {
                kept.1.merge(&next.1);
            }
            same
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_of_route_words_is_a_label_until_it_is_revealed() {
        let disclosure = Disclosure::new(&[], &["Shop.example.com".into()], Some("$host")).unwrap();
        for host in ["www.city-hotel.com", "global-logistics.de", "api"] {
            assert!(disclosure.backend(host).starts_with("{#"), "{host}");
        }
        assert_eq!(disclosure.backend("shop.example.com"), "shop.example.com");
    }
}
