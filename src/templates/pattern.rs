//! A route that the user wrote, such as `GET /users/{name}/posts`, `/docs/**` or `/api.php?action=parse`.

use anyhow::{Result, ensure};

use super::escapes::unescaped;
use super::segment::{HashedText, METHODS, Method};
use crate::types::TemplateId;

/// One of `routes` or `exclude`.
#[derive(Clone)]
pub struct Pattern {
    /// As the user wrote it.
    pub text: String,
    /// Whether any request has matched it, or lain below it.
    pub has_matched: bool,
    /// [`Method::NONE`] matches any.
    method: Method,
    target: String,
    segments: Vec<PatternSegment>,
    takes_rest: bool,
    /// The keys that the query must have, each perhaps with its value.
    query: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

/// A name or a placeholder in a pattern's path.
#[derive(Clone)]
pub struct PatternSegment {
    text: String,
    hash: u64,
    /// Without escapes. `None` matches any one segment.
    name: Option<Vec<u8>>,
}

impl PatternSegment {
    fn parse(text: &str) -> Result<Self> {
        let is_any =
            text == "*" || text.starts_with(':') || (text.starts_with('{') && text.ends_with('}'));
        ensure!(
            is_any || !text.contains(['*', '{', '}']),
            "`*` and `{{name}}` stand for a whole segment, and `**` for the last ones"
        );
        ensure!(
            !text.starts_with("{#"),
            "a pattern matches names, not labels: `tailcast inspect --labels` shows what {text} stands for"
        );
        Ok(Self {
            text: text.into(),
            hash: HashedText::mark(text).hash,
            name: (!is_any).then(|| plain(text)),
        })
    }

    /// As it stands in a template.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// As it stands in the route tree.
    #[inline]
    pub fn mark(&self) -> HashedText<'_> {
        HashedText {
            text: self.text.as_bytes(),
            hash: self.hash,
        }
    }

    fn matches(&self, part: &[u8]) -> bool {
        self.name.as_ref().is_none_or(|name| spells(part, name))
    }
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim();
        let with_method = text.split_once(' ').filter(|_| !text.starts_with('/'));
        let (method, target) = with_method.unwrap_or(("", text));
        let (method, target) = (method.to_ascii_uppercase(), target.trim_start());
        let known = Method::of(method.as_bytes());
        ensure!(
            known.text().trim_end() == method,
            "`{method}` is no HTTP method"
        );
        ensure!(
            target.starts_with('/'),
            "it must be a path such as /users/{{name}}, perhaps after a method"
        );
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        ensure!(
            !query.contains(['*', '{', '}']),
            "a query takes no placeholder: a key without `=` matches any value"
        );
        let condition = |pair: &str| match pair.split_once('=') {
            Some((key, value)) => (plain(key), Some(plain(value))),
            None => (plain(pair), None),
        };
        let fixed = path.strip_suffix("/**");
        let parts = fixed.unwrap_or(path).split('/');
        let segments = parts.filter(|part| !part.is_empty());
        let pairs = query.split('&').filter(|pair| !pair.is_empty());
        Ok(Self {
            text: text.into(),
            has_matched: false,
            method: known,
            target: target.into(),
            segments: segments.map(PatternSegment::parse).collect::<Result<_>>()?,
            takes_rest: fixed.is_some(),
            query: pairs.map(condition).collect(),
        })
    }

    /// The template of what it matches, without the method.
    pub fn target(&self) -> &str {
        &self.target
    }

    /// Whether it matches the whole request. It notes that it has.
    pub fn takes(&mut self, method: Method, path: &[u8], query: &[u8]) -> bool {
        let mut parts = parts(path);
        let fits = |wanted: &PatternSegment| parts.next().is_some_and(|part| wanted.matches(part));
        let is_in_query = |(key, value): &(Vec<u8>, Option<Vec<u8>>)| {
            query.split(|&byte| byte == b'&').any(|pair| {
                let mut sent = pair.splitn(2, |&byte| byte == b'=');
                let mut is_next =
                    |wanted: &Vec<u8>| spells(sent.next().unwrap_or_default(), wanted);
                is_next(key) && value.as_ref().is_none_or(is_next)
            })
        };
        let matches = self.allows(method)
            && self.segments.iter().all(fits)
            && (self.takes_rest || parts.next().is_none())
            && self.query.iter().all(is_in_query);
        self.has_matched |= matches;
        matches
    }

    fn allows(&self, method: Method) -> bool {
        self.method == Method::NONE || self.method == method
    }

    /// How many of its first segments a path shares. Of a pattern that starts with a placeholder
    /// it is all or none, or `/{lang}/about` would mask the first segment of every route.
    fn shared_length(&self, method: Method, path: &[u8]) -> usize {
        let pairs = self.segments.iter().zip(parts(path));
        let shared = pairs.take_while(|(mine, part)| mine.matches(part)).count();
        let is_anchored = (self.segments.first()).is_some_and(|first| first.name.is_some());
        let applies = self.allows(method) && (is_anchored || shared == self.segments.len());
        if applies { shared } else { 0 }
    }

    /// Whether this is the template of some request that the pattern matches.
    pub fn gives(&self, id: TemplateId) -> bool {
        let mut texts = METHODS
            .iter()
            .map(|method| [method, self.target()].concat());
        texts.any(|text| TemplateId::of(&text) == id)
    }
}

/// The first pattern among those that share most of the path's start, and how much that is.
fn closest(patterns: &[Pattern], method: Method, path: &[u8]) -> Option<(usize, usize)> {
    let length = |pattern: &Pattern| pattern.shared_length(method, path);
    let lengths = patterns.iter().map(length).enumerate();
    lengths.rev().max_by_key(|&(_, length)| length)
}

/// The segments that stand for the path's first ones, so that a placeholder masks its position for
/// all that lies below.
pub fn shared_start<'a>(
    patterns: &'a [Pattern],
    method: Method,
    path: &[u8],
) -> &'a [PatternSegment] {
    closest(patterns, method, path).map_or(&[], |(at, length)| &patterns[at].segments[..length])
}

/// As [`shared_start`], for a request: a pattern that it lies below has then matched.
#[inline(never)]
pub fn take_start<'a>(
    patterns: &'a mut [Pattern],
    method: Method,
    path: &[u8],
) -> &'a [PatternSegment] {
    let Some((at, length)) = closest(patterns, method, path) else {
        return &[];
    };
    let pattern = &mut patterns[at];
    pattern.has_matched |=
        length > 0 && length == pattern.segments.len() && pattern.query.is_empty();
    &pattern.segments[..length]
}

fn parts(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    let parts = path.split(|&byte| byte == b'/');
    parts.filter(|part| !part.is_empty())
}

fn plain(text: &str) -> Vec<u8> {
    unescaped(text.as_bytes()).collect()
}

/// Whether what was sent is this name, perhaps with escapes, which only make it longer.
fn spells(sent: &[u8], name: &[u8]) -> bool {
    sent == name || (sent.len() > name.len() && unescaped(sent).eq(name.iter().copied()))
}
