//! Compiles an nginx `log_format` string into the steps that read a line.

use anyhow::{Context, Result, ensure};

use super::standard::{COMBINED, COMMON};
use crate::logs::block::{ByteBlock, first_bits};

/// What a variable means to us.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FieldMeaning {
    Ignored,
    Client,
    Agent,
    Request,
    Method,
    Target,
    Query,
    Time,
    /// A time that is only checked, since the line has a finer one.
    SpareTime,
    Status,
    Bytes,
    Latency {
        units_per_second: u32,
    },
}

const fn latency(units_per_second: u32) -> FieldMeaning {
    FieldMeaning::Latency { units_per_second }
}

/// The variables that can give each fact, best first.
const SOURCES: &[&[(&str, FieldMeaning)]] = &[
    &[
        ("msec", FieldMeaning::Time),
        ("time_iso8601", FieldMeaning::Time),
        ("time_local", FieldMeaning::Time),
        ("request_start", FieldMeaning::Time),
    ],
    &[
        ("request", FieldMeaning::Request),
        ("request_uri", FieldMeaning::Target),
        ("uri", FieldMeaning::Target),
        ("document_uri", FieldMeaning::Target),
    ],
    &[("request_method", FieldMeaning::Method)],
    &[
        ("args", FieldMeaning::Query),
        ("query_string", FieldMeaning::Query),
    ],
    &[("status", FieldMeaning::Status)],
    &[
        ("body_bytes_sent", FieldMeaning::Bytes),
        ("bytes_sent", FieldMeaning::Bytes),
    ],
    &[
        ("request_time_us", latency(1_000_000)),
        ("request_time_ms", latency(1_000)),
        ("request_time", latency(1)),
    ],
    &[
        ("remote_addr", FieldMeaning::Client),
        ("http_x_forwarded_for", FieldMeaning::Client),
    ],
    &[("http_user_agent", FieldMeaning::Agent)],
];

/// How the end of a value is found, where its role does not tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// At the text that follows it.
    Delimited,
    /// As `Delimited`, but a quote after a backslash belongs to the value.
    Quoted,
    /// Values joined by `, ` or ` : `, followed by a space.
    List,
    /// At the end of the line.
    Rest,
}

/// A variable and the text after it.
#[derive(Clone, Debug)]
pub struct FieldStep {
    pub role: FieldMeaning,
    pub extent: Extent,
    pub is_backend: bool,
    pub then: Literal,
}

/// Text that must stand in the line.
#[derive(Clone, Debug)]
pub struct Literal {
    pub bytes: Box<[u8]>,
    /// Its start, and a bit for each byte of that.
    head: ByteBlock<2>,
    mask: u64,
}

impl Literal {
    fn new(text: &str) -> Self {
        Self {
            bytes: text.as_bytes().into(),
            head: ByteBlock::load(text.as_bytes()),
            mask: first_bits(text.len().min(ByteBlock::<2>::BYTES)),
        }
    }

    /// The bytes after this text, if `text` starts with it. Short ones need no call to `memcmp`.
    #[inline(always)]
    pub fn strip<'a>(&self, text: &'a [u8]) -> Option<&'a [u8]> {
        if !ByteBlock::load(text).same(&self.head) & self.mask != 0 {
            return None;
        }
        match self.bytes.len() {
            length @ ..=ByteBlock::<2>::BYTES => text.get(length..),
            _ => text.strip_prefix(&*self.bytes),
        }
    }
}

/// A standard format with which a layout starts, and its number of steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StandardPrefix {
    Other = 0,
    /// Up to the status.
    Common = 5,
    Combined = 8,
}

#[derive(Clone, Debug)]
pub struct Layout {
    pub opening: Literal,
    /// Up to the last variable that we use: what follows may be missing, cut or longer.
    pub steps: Vec<FieldStep>,
    /// How many steps a line must pass to count.
    pub required: usize,
    /// The time is the request's start, as in Apache.
    pub stamps_start: bool,
    pub splits: bool,
    pub head: StandardPrefix,
}

impl Layout {
    pub fn has_latency(&self) -> bool {
        (self.steps.iter()).any(|step| matches!(step.role, FieldMeaning::Latency { .. }))
    }

    pub fn compile(format: &str, split_by: Option<&str>) -> Result<Self> {
        ensure!(
            !format.contains(['\n', '\r']),
            "the log format has a line break: give it on one line, or paste the whole log_format directive"
        );
        let (opening, fields) = join_neighbours(split(format)?);
        let mut steps: Vec<FieldStep> = fields.iter().map(step).collect();
        let place = |name: &str| fields.iter().position(|field| field.name == name);
        for sources in SOURCES {
            let mut found = sources
                .iter()
                .filter_map(|&(name, role)| Some((place(name)?, role)));
            if let Some((at, role)) = found.next() {
                steps[at].role = role;
            }
            for (at, _) in found.filter(|&(_, role)| role == FieldMeaning::Time) {
                steps[at].role = FieldMeaning::SpareTime;
            }
        }
        let has = |role| steps.iter().any(|step| step.role == role);
        ensure!(
            has(FieldMeaning::Time),
            "the log format has no time: it needs $time_local, $time_iso8601 or $msec (Apache: %t)"
        );
        ensure!(
            has(FieldMeaning::Request) || has(FieldMeaning::Target),
            "the log format has no request: it needs $request, $request_uri or $uri (Apache: %r)"
        );
        let backend = split_by.and_then(place);
        if let Some(at) = backend {
            steps[at].is_backend = true;
        }
        let stamps_start =
            place("request_start").is_some_and(|at| steps[at].role == FieldMeaning::Time);
        let is_optional = |role| {
            matches!(
                role,
                FieldMeaning::Ignored | FieldMeaning::Client | FieldMeaning::Agent
            )
        };
        let required = steps.iter().rposition(|step| !is_optional(step.role));
        let used = steps
            .iter()
            .rposition(|step| step.role != FieldMeaning::Ignored);
        steps.truncate(used.max(backend).map_or(0, |at| at + 1));
        // What stands after the last value matters only for finding its end.
        if let Some(last) = steps.last_mut() {
            let first = fields[used.max(backend).unwrap_or(0)].then.chars().next();
            last.then = Literal::new(&String::from_iter(first));
        }
        let head = match backend {
            Some(at) if at < StandardPrefix::Combined as usize => StandardPrefix::Other,
            _ if format.starts_with(COMBINED) => StandardPrefix::Combined,
            _ if format.starts_with(COMMON) => StandardPrefix::Common,
            _ => StandardPrefix::Other,
        };
        Ok(Self {
            head,
            opening: Literal::new(&opening),
            steps,
            required: required.map_or(0, |at| at + 1),
            stamps_start,
            splits: backend.is_some(),
        })
    }
}

struct Field {
    name: String,
    then: String,
}

fn step(field: &Field) -> FieldStep {
    let name = field.name.as_str();
    let is_list =
        name.starts_with("upstream_") || name.ends_with("x_forwarded_for") || name == "_list";
    let extent = match field.then.as_bytes() {
        [] => Extent::Rest,
        [b'"', ..] => Extent::Quoted,
        [b' ', ..] if is_list => Extent::List,
        _ => Extent::Delimited,
    };
    FieldStep {
        role: FieldMeaning::Ignored,
        extent,
        is_backend: false,
        then: Literal::new(&field.then),
    }
}

/// The text before the first variable, then each variable with the text after it.
fn split(format: &str) -> Result<(String, Vec<Field>)> {
    let mut parts = format.split('$');
    let opening = parts.next().unwrap_or_default().to_owned();
    let field = |part: &str| {
        let (name, then) = match part.strip_prefix('{') {
            Some(inner) => inner.split_once('}').context("a `${` is not closed")?,
            None => {
                let end = part.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
                part.split_at(end.unwrap_or(part.len()))
            }
        };
        ensure!(!name.is_empty(), "a `$` in the log format has no name");
        Ok(Field {
            name: name.to_ascii_lowercase(),
            then: then.to_owned(),
        })
    };
    Ok((opening, parts.map(field).collect::<Result<_>>()?))
}

/// Makes one field of those that no text keeps apart, such as `$host$uri$is_args$args`.
fn join_neighbours((opening, fields): (String, Vec<Field>)) -> (String, Vec<Field>) {
    let is_target = |name: &str| matches!(name, "request_uri" | "uri" | "document_uri");
    let is_time = |name: &str| matches!(name, "request_start" | "time_local");
    let mut joined: Vec<Field> = Vec::new();
    for field in fields {
        match joined.last_mut() {
            Some(last) if last.then.is_empty() || (field.name == "zone" && is_time(&last.name)) => {
                if is_target(&field.name) {
                    last.name = field.name;
                } else if !is_target(&last.name) && !is_time(&last.name) {
                    last.name = "_".into();
                }
                last.then = field.then;
            }
            _ => joined.push(field),
        }
    }
    (opening, joined)
}
