//! A route that the user wrote, such as `GET /users/{name}/posts` or `/docs/**`.

use anyhow::{Result, ensure};

use super::segment::{METHODS, Method};
use crate::types::TemplateId;

pub struct Pattern {
    /// [`Method::NONE`] matches any.
    method: Method,
    path: String,
    /// `None` matches any one segment.
    segments: Vec<Option<Box<[u8]>>>,
    takes_rest: bool,
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim();
        let (method, path) = text.split_once(' ').unwrap_or(("", text));
        let (method, path) = (method.to_ascii_uppercase(), path.trim_start());
        let known = Method::of(method.as_bytes());
        ensure!(
            known.text().trim_end() == method,
            "`{method}` is no HTTP method"
        );
        ensure!(
            path.starts_with('/'),
            "it must be a path such as /users/{{name}}, perhaps after a method"
        );
        ensure!(
            !path.contains('?'),
            "patterns match the path, not the query"
        );
        let fixed = path.strip_suffix("/**");
        let mut segments = Vec::new();
        for part in fixed
            .unwrap_or(path)
            .trim_end_matches('/')
            .split('/')
            .skip(1)
        {
            let is_any = part == "*"
                || part.starts_with(':')
                || (part.starts_with('{') && part.ends_with('}'));
            ensure!(
                is_any || !part.contains(['*', '{', '}']),
                "`*` and `{{name}}` stand for a whole segment, and `**` for the last ones"
            );
            segments.push((!is_any).then(|| part.as_bytes().into()));
        }
        Ok(Self {
            method: known,
            path: path.into(),
            segments,
            takes_rest: fixed.is_some(),
        })
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn matches(&self, method: Method, path: &[u8]) -> bool {
        let mut parts = path
            .split(|&byte| byte == b'/')
            .filter(|part| !part.is_empty());
        let fits = |wanted: &Option<Box<[u8]>>| {
            let part = parts.next();
            part.is_some_and(|part| wanted.as_deref().is_none_or(|wanted| wanted == part))
        };
        (self.method == Method::NONE || self.method == method)
            && self.segments.iter().all(fits)
            && (self.takes_rest || parts.next().is_none())
    }

    /// Whether this is the template of some request that the pattern matches.
    pub fn gives(&self, id: TemplateId) -> bool {
        let mut texts = METHODS.iter().map(|method| [method, self.path()].concat());
        texts.any(|text| TemplateId::of(&text) == id)
    }
}
