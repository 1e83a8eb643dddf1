//! Gives each request of one service its template.

use anyhow::{Context, Result};
use foldhash::HashMap;

use super::disclosure::Disclosure;
use super::named::{self, NamedRoutes};
use super::pattern::{self, Pattern};
use super::rules::Route;
use super::segment::{self, Class, Method};
use super::slot::Slot;
use super::sql::{self, Fingerprint, Redactor};
use super::tree::{SavedRoutes, Tree, TreeUpdate};
use crate::logs::block::{self, Padded};
use crate::logs::{Action, Request};
use crate::types::Template;

/// The template of what was no HTTP request, or a statement whose quotes do not pair up.
pub const MALFORMED: &str = Class::Malformed.text();

/// How many redacted statements are remembered with their slots.
const MAX_REMEMBERED: usize = 7000;

/// One service's rules, and what it has learned.
pub struct Templater {
    disclosure: Disclosure,
    excluded_routes: Vec<Pattern>,
    excluded_statements: Vec<ExcludedStatement>,
    tree: Tree,
    named: NamedRoutes,
    redactor: Redactor,
    /// By the hash of a redacted statement. `None` stands for one that is excluded.
    remembered: HashMap<u64, Option<Slot>>,
    overflowed: u64,
    overflowed_at_compaction: u64,
    /// What a request teaches if its status shows that the route exists.
    update: TreeUpdate,
}

#[derive(Clone)]
struct ExcludedStatement {
    /// As the user wrote it.
    text: String,
    start: Vec<u8>,
    has_matched: bool,
}

impl Templater {
    /// `exclude` holds patterns of routes, and starts of statements.
    pub fn new(disclosure: Disclosure, exclude: &[String]) -> Result<Self> {
        let (statements, paths): (Vec<_>, Vec<_>) =
            exclude.iter().partition(|text| sql::is_statement(text));
        let route = |text: &String| Pattern::parse(text).with_context(|| format!("route `{text}`"));
        let statement = |text: &String| {
            let mut redactor = Redactor::default();
            let redacted = redactor.redact(Padded::new(text.as_bytes()));
            let start = redacted.and_then(|text| Fingerprint::of(text, &disclosure.lexicon));
            let start =
                start.with_context(|| format!("exclusion `{text}`: a quote is not closed"))?;
            Ok(ExcludedStatement {
                text: text.clone(),
                start: start.whole,
                has_matched: false,
            })
        };
        Ok(Self {
            excluded_routes: paths.into_iter().map(route).collect::<Result<_>>()?,
            excluded_statements: statements
                .into_iter()
                .map(statement)
                .collect::<Result<_>>()?,
            ..Self::plain(disclosure, TreeUpdate::Learn)
        })
    }

    fn plain(disclosure: Disclosure, update: TreeUpdate) -> Self {
        Self {
            tree: Tree::new(disclosure.lexicon.clone()),
            disclosure,
            excluded_routes: Vec::new(),
            excluded_statements: Vec::new(),
            named: NamedRoutes::default(),
            redactor: Redactor::default(),
            remembered: HashMap::default(),
            overflowed: 0,
            overflowed_at_compaction: 0,
            update,
        }
    }

    /// One with the same exclusions, that has learned nothing.
    pub(super) fn afresh(&self, disclosure: Disclosure, update: TreeUpdate) -> Self {
        Self {
            excluded_routes: self.excluded_routes.clone(),
            excluded_statements: self.excluded_statements.clone(),
            ..Self::plain(disclosure, update)
        }
    }

    /// The rules by which it spells names.
    pub fn disclosure(&self) -> &Disclosure {
        &self.disclosure
    }

    /// The routes and exclusions that no request has matched yet, as the user wrote them.
    pub fn unmatched_patterns(&self) -> impl Iterator<Item = &str> {
        let routes = self.disclosure.routes.iter().chain(&self.excluded_routes);
        let routes = routes.map(|route| (&route.text, route.has_matched));
        let statements = self.excluded_statements.iter();
        let all = routes.chain(statements.map(|start| (&start.text, start.has_matched)));
        all.filter_map(|(text, has_matched)| (!has_matched).then_some(text.as_str()))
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
        let takes = |pattern: &mut Pattern| pattern.takes(method, path.text(), query.text());
        if self.excluded_routes.iter_mut().any(takes) {
            return None;
        }
        let (routes, mut start) = (&mut self.disclosure.routes, &[][..]);
        if !routes.is_empty() {
            if let Some(at) = routes.iter_mut().position(takes) {
                return Some(self.named.joined([method.text(), routes[at].target()]));
            }
            start = pattern::take_start(routes, method, path.text());
        }
        if let Some(class) = Class::of_asset(path).filter(|_| method.only_reads()) {
            return Some(self.named.class(method, class));
        }
        let lesson = match is_sign_of_a_route(status) {
            true => self.update,
            false => TreeUpdate::Doubt,
        };
        Some(match self.tree.walk(method, start, path, query, lesson) {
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
        match Fingerprint::of(redacted, &self.disclosure.lexicon) {
            Some(fingerprint) => self.new_statement(key, fingerprint),
            None => Some(self.malformed()),
        }
    }

    #[inline(never)]
    fn new_statement(&mut self, key: u64, fingerprint: Fingerprint) -> Option<Slot> {
        // Doubtful text is harmless if a statement without doubt has given the very same.
        let sure_start =
            (fingerprint.sure_start).filter(|_| !self.named.has_statement(&fingerprint.whole));
        let text = sure_start.as_ref().unwrap_or(&fingerprint.whole);
        let mut exclusions = self.excluded_statements.iter_mut();
        let slot = match exclusions.find(|it| sql::starts_with(&fingerprint.whole, &it.start)) {
            Some(exclusion) => {
                exclusion.has_matched = true;
                None
            }
            None => {
                let Some(slot) = self.named.statement(text) else {
                    self.overflowed += 1;
                    return Some(self.named.class(Method::NONE, Class::Other));
                };
                Some(slot)
            }
        };
        if self.remembered.len() >= MAX_REMEMBERED {
            self.remembered.clear();
        }
        // One that was cut short is judged again, since its whole may yet prove harmless.
        if sure_start.is_none() {
            self.remembered.insert(key, slot);
        }
        slot
    }

    /// The slot's text, with the names that have by now proved to be common.
    #[inline]
    pub fn template(&mut self, slot: Slot) -> Template {
        match slot.is_named() {
            true => self.named.template(slot.place()),
            false => self.tree.publish(slot.place()),
        }
    }

    /// The slot's text, with only the names that have been shown before.
    pub fn peek(&self, slot: Slot) -> Template {
        match slot.is_named() {
            true => self.named.template(slot.place()),
            false => self.tree.peek(slot.place()),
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
        self.restore(&self.save());
        self.named = NamedRoutes::default();
        self.remembered.clear();
        self.overflowed_at_compaction = self.overflowed;
    }

    /// From now on a request gets the same template each time.
    pub fn stop_learning(&mut self) {
        self.update = TreeUpdate::Known;
    }

    /// Makes these routes known, and keeps them whatever is learned later.
    pub fn pin(&mut self, templates: &[Template]) {
        let disclosure = &self.disclosure;
        let learned = templates.iter().filter(|it| !disclosure.is_pattern(it));
        let routes = learned.filter_map(|template| Route::parse(template.text()));
        self.tree.pin(routes.map(|route| {
            let path = route.path();
            let start = pattern::shared_start(&disclosure.routes, route.method(), path.as_bytes());
            (start, route)
        }));
    }

    /// The names that have templates of their own, as they were sent. These never leave the node.
    pub fn save(&self) -> SavedRoutes {
        self.tree.save()
    }

    /// Every slot given out before is void.
    pub fn restore(&mut self, saved: &SavedRoutes) {
        self.tree = Tree::restore(saved, self.disclosure.lexicon.clone());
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
