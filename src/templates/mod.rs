//! Requests to templates: routes that are learned from traffic, and SQL fingerprints.
//!
//! A request is counted under a [`Slot`] at once, and the slot is given its text when the window
//! closes. By then more is known of which names are safe to show.

mod named;
mod pattern;
mod query;
mod redact;
mod rules;
mod segment;
mod sql;
mod tree;

use anyhow::{Context, Result};
use foldhash::HashMap;

pub use rules::{Rules, generalise};
pub use tree::SavedRoutes;

use self::named::NamedRoutes;
use self::pattern::Pattern;
use self::redact::Redactor;
use self::segment::{Class, Method};
use self::sql::Fingerprinter;
use self::tree::Tree;
use crate::logs::block::{self, Padded};
use crate::logs::{Action, Request};
use crate::types::{Template, TemplateId};

/// The template of what was no HTTP request, or a statement whose quotes do not pair up.
pub const MALFORMED: &str = Class::Malformed.text();

/// How many redacted statements are remembered with their slots.
const MAX_REMEMBERED: usize = 7000;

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
    excluded_statements: Vec<Vec<u8>>,
    tree: Tree,
    named: NamedRoutes,
    redactor: Redactor,
    sql: Fingerprinter,
    /// By the hash of a redacted statement. `None` stands for one that is excluded.
    remembered: HashMap<u64, Option<Slot>>,
    overflowed: u64,
    overflowed_at_compaction: u64,
    is_learning: bool,
}

impl Templater {
    pub fn new(routes: &[String], exclude: &[String]) -> Result<Self> {
        let parse = |text: &String| Pattern::parse(text).with_context(|| format!("route `{text}`"));
        let (paths, statements): (Vec<_>, Vec<_>) =
            exclude.iter().partition(|text| !sql::is_statement(text));
        let fingerprint = |text: &String| {
            let mut redactor = Redactor::default();
            let redacted = redactor.redact(Padded::new(text.as_bytes()));
            let start = redacted.and_then(|redacted| {
                Some(Fingerprinter::default().fingerprint(redacted)?.to_vec())
            });
            start.with_context(|| format!("exclusion `{text}`: a quote is not closed"))
        };
        Ok(Self {
            routes: routes.iter().map(parse).collect::<Result<_>>()?,
            excluded_routes: paths.into_iter().map(parse).collect::<Result<_>>()?,
            excluded_statements: statements
                .into_iter()
                .map(fingerprint)
                .collect::<Result<_>>()?,
            tree: Tree::default(),
            named: NamedRoutes::default(),
            redactor: Redactor::default(),
            sql: Fingerprinter::default(),
            remembered: HashMap::default(),
            overflowed: 0,
            overflowed_at_compaction: 0,
            is_learning: true,
        })
    }

    /// `None` if the request is excluded.
    #[inline(always)]
    pub fn slot(&mut self, request: &Request<'_>) -> Option<Slot> {
        let padded = |text| Padded::within(text, request.buffer);
        match request.action {
            Action::Http {
                method,
                target,
                query,
            } => self.route(
                Method::of(method),
                padded(target),
                padded(query),
                request.status,
            ),
            Action::Sql(statement) => block::widest(
                #[inline(always)]
                || self.statement(padded(statement)),
            ),
            Action::Malformed => Some(self.malformed()),
        }
    }

    #[inline(always)]
    fn route(
        &mut self,
        method: Method,
        target: Padded<'_>,
        query: Padded<'_>,
        status: u16,
    ) -> Option<Slot> {
        let Some([path, query]) = segment::split_target(target, query) else {
            return self.escaped_route(method, target.text(), query, status);
        };
        let matches = |pattern: &&Pattern| pattern.matches(method, path.text());
        if self.excluded_routes.iter().any(|pattern| matches(&pattern)) {
            return None;
        }
        if let Some(pattern) = self.routes.iter().find(matches) {
            return Some(self.named.joined([method.text(), pattern.path()]));
        }
        if let Some(class) = Class::of_asset(path).filter(|_| method.only_reads()) {
            return Some(self.named.class(method, class));
        }
        let lesson = match is_sign_of_a_route(status) {
            true if self.is_learning => tree::TreeUpdate::Learn,
            true => tree::TreeUpdate::Known,
            false => tree::TreeUpdate::Doubt,
        };
        Some(match self.tree.walk(method, path, query, lesson) {
            Some(node) => Slot::route(node),
            None => self.named.class(method, Class::Unknown),
        })
    }

    /// PHP and lua-cjson write each slash in JSON as `\/`.
    #[cold]
    #[inline(never)]
    fn escaped_route(
        &mut self,
        method: Method,
        target: &[u8],
        query: Padded<'_>,
        status: u16,
    ) -> Option<Slot> {
        if !target.starts_with(br"\/") {
            return Some(self.malformed());
        }
        let end = memchr::memmem::rfind(target, br" HTTP\/").unwrap_or(target.len());
        let plain = String::from_utf8_lossy(&target[..end]).replace(r"\/", "/");
        self.route(method, Padded::new(plain.as_bytes()), query, status)
    }

    fn malformed(&mut self) -> Slot {
        self.named.class(Method::NONE, Class::Malformed)
    }

    #[inline(always)]
    fn statement(&mut self, statement: Padded<'_>) -> Option<Slot> {
        let Some(redacted) = self.redactor.redact(statement) else {
            return Some(self.malformed());
        };
        let key = redacted.hash();
        if let Some(&slot) = self.remembered.get(&key) {
            return slot;
        }
        let Some(text) = self.sql.fingerprint(redacted) else {
            return Some(self.malformed());
        };
        let mut slot = None;
        if !(self.excluded_statements.iter()).any(|start| sql::starts_with(text, start)) {
            slot = self.named.statement(text);
            if slot.is_none() {
                self.overflowed += 1;
                return Some(self.named.class(Method::NONE, Class::Other));
            }
        }
        if self.remembered.len() >= MAX_REMEMBERED {
            self.remembered.clear();
        }
        self.remembered.insert(key, slot);
        slot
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
        self.named = NamedRoutes::default();
        self.remembered.clear();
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
