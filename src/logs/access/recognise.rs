//! Works out the `log_format` of a text line that starts like the Common Log Format.

use memchr::{memchr_iter, memmem};

use super::line::{first_list, quoted_length};
use super::standard::INGRESS;
use crate::logs::number::{self, span};
use crate::logs::time::{self, TimeReader};

pub const NO_LATENCY: &str =
    "the log has no latency, so none is reported: add $request_time to its log_format";
pub const UNNAMED_NUMBER: &str = "a number in each line may be a latency, but nothing says so or \
    gives its unit, so none is reported: give the server's format string as the format (--format)";
const ASSUMED_TIMING: &str = "two numbers after the user agent were taken for $request_time and \
    $upstream_response_time: if they are not, give the server's format string as the format (--format)";

/// No real format has more fields after the size, and the rest of a line is ignored anyway.
const MAX_EXTRA_FIELDS: usize = 64;

#[derive(Clone, Debug, Default)]
pub struct Guess {
    pub name: &'static str,
    /// A `log_format` string. It holds names from the line, and never a value.
    pub text: String,
    pub note: Option<&'static str>,
}

pub fn text(line: &[u8], guess: &mut Guess) -> Option<()> {
    let rest = through_size(line, &mut guess.text)?;
    let extras = extra_fields(rest);
    let quoted = extras.iter().take_while(|field| field.starts_with(b"\""));
    let (headers, extras) = extras.split_at(if quoted.count() >= 2 { 2 } else { 0 });
    if !headers.is_empty() {
        guess.text += r#" "$http_referer" "$http_user_agent""#;
    }
    guess.name = match (headers.is_empty(), extras.is_empty()) {
        (true, true) => "common",
        (true, false) => "common with extra fields",
        (false, true) => "combined",
        (false, false) => "combined with extra fields",
    };
    guess.note = Some(NO_LATENCY);
    if is_ingress(extras) {
        (guess.name, guess.note) = ("ingress-nginx", None);
        // Releases before 0.26 have no alternative upstream.
        let alternative = extras.get(3).is_some_and(|field| field.starts_with(b"["));
        guess.text += &match alternative {
            true => INGRESS.into(),
            false => INGRESS.replace(" [$proxy_alternative_upstream_name]", ""),
        };
    } else {
        describe_extras(extras, guess);
    }
    Some(())
}

/// Describes `CLIENT [TIME] "REQUEST" STATUS SIZE`, and returns what follows it.
fn through_size<'a>(line: &'a [u8], text: &mut String) -> Option<&'a [u8]> {
    let mut times = TimeReader::default();
    let (client, rest) = memchr_iter(b'[', line).find_map(|at| {
        let (_, rest) = times.calendar(&line[at + 1..])?;
        Some((&line[..at], rest.strip_prefix(b"] ")?))
    })?;
    *text += match client.strip_suffix(b" ") {
        Some(client) if memmem::find(client, b" - ").is_some() => "$remote_addr - $remote_user ",
        Some(_) => "$remote_addr ",
        None if client.is_empty() => "",
        None => "$remote_addr",
    };
    *text += "[$time_local] ";
    // Some formats put the virtual host before the request.
    let (host, rest) = span(rest, |byte| byte != b'"');
    if !host.is_empty() {
        *text += "$host ";
    }
    *text += r#""$request" $status $body_bytes_sent"#;
    memchr_iter(b'"', rest).skip(1).find_map(|at| {
        let [b' ', b'0'..=b'9', b'0'..=b'9', b'0'..=b'9', b' ', rest @ ..] = &rest[at + 1..] else {
            return None;
        };
        let (size, rest) = span(rest, |byte| byte != b' ');
        (size == b"-" || is_integer(size)).then_some(rest)
    })
}

/// Words, lists, quoted strings and `key="value"` pairs.
fn extra_fields(mut rest: &[u8]) -> Vec<&[u8]> {
    let mut fields = Vec::new();
    while let Some(text) = rest.strip_prefix(b" ").filter(|text| !text.is_empty()) {
        let (key, _) = split_key(text);
        let length = match text[key.len()..].strip_prefix(b"\"") {
            Some(inner) => quoted_length(inner).map(|length| key.len() + length + 2),
            None => Some(first_list(text).0.len()),
        };
        let Some(length) = length.filter(|_| fields.len() < MAX_EXTRA_FIELDS) else {
            break;
        };
        fields.push(&text[..length]);
        rest = &text[length..];
    }
    fields
}

/// Splits `rt=0.1` or `rt:0.1` after its key, which is empty if there is none.
fn split_key(field: &[u8]) -> (&[u8], &[u8]) {
    let (name, rest) = span(field, |byte| byte.is_ascii_alphabetic() || byte == b'_');
    let is_key = match rest.first() {
        Some(b'=') => !name.is_empty(),
        Some(b':') => keyed_variable(name).is_some(),
        _ => false,
    };
    field.split_at(if is_key { name.len() + 1 } else { 0 })
}

fn keyed_variable(key: &[u8]) -> Option<&'static str> {
    Some(match key {
        b"rt" | b"request_time" | b"req_time" | b"reqtime" => "$request_time",
        b"urt" | b"upstream_response_time" => "$upstream_response_time",
        b"ua" | b"upstream" | b"upstream_addr" => "$upstream_addr",
        b"host" => "$host",
        _ => return None,
    })
}

fn is_ingress(extras: &[&[u8]]) -> bool {
    matches!(extras, [length, time, upstream, _, ..]
        if is_integer(length) && is_seconds(time) && upstream.starts_with(b"["))
}

fn describe_extras(extras: &[&[u8]], guess: &mut Guess) {
    let is_named = |field: &&[u8]| name_of(field) == Some("$request_time");
    let named = extras.iter().any(is_named);
    let pair = timing_pair(extras).filter(|_| !named);
    if named {
        guess.note = None;
    } else if pair.is_some() {
        (guess.name, guess.note) = ("combined with timing", Some(ASSUMED_TIMING));
    } else if extras.iter().any(|field| is_number(unquoted(field))) {
        guess.note = Some(UNNAMED_NUMBER);
    }
    for (at, field) in extras.iter().enumerate() {
        let (key, value) = split_key(field);
        let known = name_of(field);
        let variable = match known {
            Some(variable) => variable,
            None if pair == Some(at) => "$request_time",
            None if pair.is_some_and(|pair| pair + 1 == at) => "$upstream_response_time",
            None if pair.is_some() && key.is_empty() && is_msec(value) => "$msec",
            None if value.starts_with(b"\"") => "$_",
            None => "$_list",
        };
        let quote = if value.starts_with(b"\"") { "\"" } else { "" };
        // An unknown key could be part of a value, so it stays out of the format.
        let key = match (known, key) {
            (_, []) => "",
            (Some(_), _) => str::from_utf8(key).unwrap_or_default(),
            (None, _) if quote.is_empty() => "",
            (None, _) => "$_=",
        };
        guess.text.extend([" ", key, quote, variable, quote]);
    }
}

fn name_of(field: &[u8]) -> Option<&'static str> {
    let (key, value) = split_key(field);
    let variable = keyed_variable(key.split_last()?.1)?;
    (variable != "$request_time" || is_seconds(unquoted(value))).then_some(variable)
}

/// Where `$request_time $upstream_response_time` stand, if no other field could be a duration.
fn timing_pair(extras: &[&[u8]]) -> Option<usize> {
    let is_durations = |field: &[u8]| {
        let mut items = field.split(|byte| b" ,:".contains(byte));
        items.all(|item| matches!(item, b"" | b"-") || is_seconds(item))
    };
    let at = extras.iter().position(|field| !field.starts_with(b"\""))?;
    let [request, upstream, others @ ..] = &extras[at..] else {
        return None;
    };
    let is_alone = !others.iter().any(|field| is_seconds(field));
    (is_seconds(request) && is_durations(upstream) && is_alone).then_some(at)
}

fn unquoted(value: &[u8]) -> &[u8] {
    match value {
        [b'"', inner @ .., b'"'] => inner,
        _ => value,
    }
}

fn is_integer(text: &[u8]) -> bool {
    number::integer(text).is_some_and(|(_, rest)| rest.is_empty())
}

pub fn is_number(text: &[u8]) -> bool {
    number::millionths(text).is_some_and(|(_, rest)| rest.is_empty())
}

/// As nginx writes a duration: with three decimals, and too small for a Unix time.
pub fn is_seconds(text: &[u8]) -> bool {
    matches!(text, [whole @ .., b'.', _, _, _] if whole.len() < 9) && is_number(text)
}

fn is_msec(text: &[u8]) -> bool {
    text.len() == 14
        && text[10] == b'.'
        && time::epoch(text).is_some_and(|(_, rest)| rest.is_empty())
}
