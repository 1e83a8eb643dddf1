//! Requests to templates: routes that are learned from traffic, and SQL fingerprints.
//!
//! A request is counted under a [`Slot`] at once, and the slot is given its text when the window
//! closes. By then more is known of which names are safe to show.

mod named;
mod pattern;
mod rules;
mod segment;
mod sql;
mod tree;

use anyhow::{Context, Result};

pub use rules::{Rules, generalise};
pub use tree::SavedRoutes;

use self::named::Named;
use self::pattern::Pattern;
use self::sql::Fingerprinter;
use self::tree::Tree;
use crate::logs::{Action, Request};
use crate::types::{Template, TemplateId};

/// A request that was no HTTP, or a statement whose quotes do not pair up.
const MALFORMED: &str = "{malformed}";
/// Statements past the limit on fingerprints.
const OTHER: &str = "{other}";

/// Stands for a template until the next [`Templater::compact`]. Slots are small numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot(u32);

impl Slot {
    fn route(node: u32) -> Self {
        Self(node * 2)
    }

    fn named(index: u32) -> Self {
        Self(index * 2 + 1)
    }

    pub fn index(self) -> usize {
        self.0 as usize
    }

    fn is_named(self) -> bool {
        self.0 % 2 == 1
    }
}

pub struct Templater {
    routes: Vec<Pattern>,
    excluded_routes: Vec<Pattern>,
    excluded_statements: Vec<String>,
    tree: Tree,
    named: Named,
    sql: Fingerprinter,
    overflowed: u64,
    overflowed_at_compaction: u64,
    is_learning: bool,
}

impl Templater {
    pub fn new(routes: &[String], exclude: &[String]) -> Result<Self> {
        let parse = |text: &String| Pattern::parse(text).with_context(|| format!("route `{text}`"));
        let (paths, statements): (Vec<_>, Vec<_>) =
            exclude.iter().partition(|text| !sql::is_statement(text));
        let mut sql = Fingerprinter::default();
        let mut fingerprint =
            |text: &String| String::from_utf8_lossy(sql.fingerprint(text.as_bytes())).into_owned();
        Ok(Self {
            routes: routes.iter().map(parse).collect::<Result<_>>()?,
            excluded_routes: paths.into_iter().map(parse).collect::<Result<_>>()?,
            excluded_statements: statements.into_iter().map(&mut fingerprint).collect(),
            tree: Tree::default(),
            named: Named::default(),
            sql: Fingerprinter::default(),
            overflowed: 0,
            overflowed_at_compaction: 0,
            is_learning: true,
        })
    }

    /// `None` if the request is excluded.
    #[inline]
    pub fn slot(&mut self, request: &Request<'_>) -> Option<Slot> {
        match request.action {
            Action::Http {
                method,
                target,
                query,
            } => self.route(method, target, query, request.status),
            Action::Sql(statement) => self.statement(statement),
            Action::Malformed => Some(self.fixed(["", MALFORMED])),
        }
    }

    #[inline]
    fn route(&mut self, method: &[u8], target: &[u8], query: &[u8], status: u16) -> Option<Slot> {
        let Some((path, query)) = segment::split_target(target, query) else {
            return Some(self.fixed(["", MALFORMED]));
        };
        let method = segment::method(method);
        let matches = |pattern: &&Pattern| pattern.matches(method, path);
        if self.excluded_routes.iter().any(|pattern| matches(&pattern)) {
            return None;
        }
        if let Some(pattern) = self.routes.iter().find(matches) {
            return Some(self.named.joined([method, pattern.path()]));
        }
        if matches!(method, "GET " | "HEAD " | "")
            && let Some(asset) = segment::asset(path)
        {
            return Some(self.fixed([method, asset]));
        }
        let lesson = match is_sign_of_a_route(status) {
            true if self.is_learning => tree::Lesson::Learn,
            true => tree::Lesson::Known,
            false => tree::Lesson::Doubt,
        };
        Some(match self.tree.walk(method, path, query, lesson) {
            Some(node) => Slot::route(node),
            None => self.fixed([method, "{unknown}"]),
        })
    }

    #[inline]
    fn fixed(&mut self, parts: [&str; 2]) -> Slot {
        self.named.joined(parts)
    }

    fn statement(&mut self, statement: &[u8]) -> Option<Slot> {
        let text = self.sql.fingerprint(statement);
        let is_excluded = |start: &String| text.starts_with(start.as_bytes());
        if self.excluded_statements.iter().any(is_excluded) {
            return None;
        }
        Some(self.named.statement(text).unwrap_or_else(|| {
            self.overflowed += 1;
            self.fixed(["", OTHER])
        }))
    }

    /// The slot's text, with the names that have by now proved to be common.
    #[inline]
    pub fn template(&mut self, slot: Slot) -> Template {
        match slot.is_named() {
            true => self.named.template(slot.0 / 2),
            false => self.tree.publish(slot.0 / 2),
        }
    }

    /// The slot's text, with only the names that have been shown before.
    pub fn peek(&self, slot: Slot) -> Template {
        match slot.is_named() {
            true => self.named.template(slot.0 / 2),
            false => self.tree.peek(slot.0 / 2),
        }
    }

    /// How many statements found no room for their fingerprint.
    pub fn overflowed(&self) -> u64 {
        self.overflowed
    }

    /// Whether [`Self::compact`] is due.
    #[inline]
    pub fn is_crowded(&self) -> bool {
        self.tree.is_full() || self.overflowed - self.overflowed_at_compaction > named::PATIENCE
    }

    /// Forgets what was rare, to make room. Every slot given out before is void.
    pub fn compact(&mut self) {
        self.tree = Tree::restore(&self.tree.save());
        self.named = Named::default();
        self.overflowed_at_compaction = self.overflowed;
    }

    /// From now on a request gets the same template each time.
    pub fn stop_learning(&mut self) {
        self.is_learning = false;
    }

    /// Makes these routes known, and keeps them whatever is learned later.
    pub fn pin(&mut self, templates: &[Template]) {
        let is_pattern = |id: TemplateId| self.routes.iter().any(|pattern| pattern.gives(id));
        let learned = templates
            .iter()
            .filter(|template| !is_pattern(template.id()));
        self.tree
            .pin(learned.filter_map(|template| rules::Route::parse(template.text())));
    }

    pub fn save(&self) -> SavedRoutes {
        self.tree.save()
    }

    /// Every slot given out before is void.
    pub fn restore(&mut self, saved: &SavedRoutes) {
        self.tree = Tree::restore(saved);
    }
}

/// Servers give the other statuses for any path at all, so a scan teaches nothing.
#[inline]
pub fn is_sign_of_a_route(status: u16) -> bool {
    !matches!(
        status,
        301 | 308 | 400 | 401 | 403..=405 | 410 | 414 | 421 | 444
    )
}

#[cfg(test)]
mod tests;
