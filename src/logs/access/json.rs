//! Works out the `log_format` of a JSON line from its keys.
//!
//! No JSON library would do: nginx passes invalid UTF-8 through, and writes an unset number as
//! nothing. Reading the other lines by the resulting layout also spares looking up every key.

use memchr::{memchr, memmem};

use super::line::quoted_length;
use super::recognise::{Guess, NO_LATENCY, UNNAMED_NUMBER, is_number, is_seconds};
use crate::logs::number::span;
use crate::logs::time::TimeReader;

const MAX_FIELDS: usize = 256;
/// An object with one of these in its key has a status and times that are not the request's.
const FOREIGN: [&str; 3] = ["upstream", "backend", "proxy"];
const OWN_NAMES: [&str; 5] = [
    "body_bytes_sent",
    "request_time",
    "request_uri",
    "remote_addr",
    "host",
];

pub fn recognise(line: &[u8], guess: &mut Guess) -> Option<()> {
    (guess.name, guess.note) = ("json", Some(NO_LATENCY));
    let (prefix, mut rest) = line.split_at(memchr(b'{', line)?);
    // Syslog and container runtimes put words of their own before each line.
    guess.text += if prefix.is_empty() { "" } else { "${_}" };
    // For each open object, whether it describes something other than the request.
    let mut is_foreign = Vec::new();
    let mut key = String::new();
    for _ in 0..MAX_FIELDS {
        let (marks, after) = span(rest, |byte| b"{}, \t".contains(&byte));
        guess.text += str::from_utf8(marks).ok()?;
        for mark in marks {
            match mark {
                b'{' => is_foreign.push(FOREIGN.iter().any(|word| key.contains(word))),
                b'}' => _ = is_foreign.pop(),
                _ => {}
            }
        }
        if after.is_empty() {
            return Some(());
        }
        let owner = is_foreign.contains(&true).then_some("upstream_");
        (key, rest) = field(line, after, owner.unwrap_or_default(), guess)?;
    }
    None
}

/// Describes `"key": value`, or `"key":` alone before a nested object, and returns the key as a
/// variable's name, with what follows.
fn field<'a>(
    line: &[u8],
    text: &'a [u8],
    owner: &str,
    guess: &mut Guess,
) -> Option<(String, &'a [u8])> {
    let inner = text.strip_prefix(b"\"")?;
    let key = str::from_utf8(&inner[..quoted_length(inner)?]).ok()?;
    let (colon, rest) = span(&inner[key.len() + 1..], |byte| b": \t".contains(&byte));
    if !colon.contains(&b':') || key.contains(|c: char| c == '$' || c.is_control()) {
        return None;
    }
    guess
        .text
        .extend(["\"", key, "\"", str::from_utf8(colon).ok()?]);
    let key = key.to_ascii_lowercase();
    let key = key.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let key = [owner, key.trim_matches('_')].concat();
    let (value, quote, rest) = match rest {
        [b'{', ..] => return Some((key, rest)),
        [b'"', inner @ ..] => {
            let (value, rest) = inner.split_at(quoted_length(inner)?);
            (value, "\"", &rest[1..])
        }
        [b'[', ..] => {
            let (value, rest) = rest.split_at(array_length(rest)?);
            (value, "", rest)
        }
        _ => {
            let (value, rest) = span(rest, |byte| !b",} ".contains(&byte));
            (value, "", rest)
        }
    };
    let mut variable = variable(&key, value);
    // A key such as `bytes` gives way to one with the variable's own name.
    let has_key = |name| memmem::find(line, format!("\"{name}\":").as_bytes()).is_some();
    if variable != key && OWN_NAMES.contains(&variable) && has_key(variable) {
        variable = "_";
    }
    if variable.starts_with("request_time") {
        guess.note = None;
    } else if guess.note.is_some() && is_duration(&key.replace('_', "")) && is_number(value) {
        guess.note = Some(UNNAMED_NUMBER);
    }
    guess.text.extend([quote, "$", variable, quote]);
    Some((key, rest))
}

fn array_length(text: &[u8]) -> Option<usize> {
    let (mut depth, mut at) = (0, 0);
    loop {
        match text.get(at)? {
            b'"' => at += quoted_length(&text[at + 1..])? + 1,
            b'[' => depth += 1,
            b']' if depth == 1 => return Some(at + 1),
            b']' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
}

/// The nginx variable that a key stands for, judged by its usual names and by its value.
fn variable<'a>(key: &'a str, value: &[u8]) -> &'a str {
    let plain = key.replace('_', "");
    let time = TimeReader::default().any(value);
    let is_time_key = plain.contains("time") || plain.contains("date") || plain == "ts";
    if (is_time_key || plain == "msec") && time.is_some_and(|(_, rest)| rest.is_empty()) {
        return match value {
            _ if plain.contains("start") => "request_start",
            [_, _, b'/', ..] => "time_local",
            [_, _, _, _, b'-' | b'/', ..] => "time_iso8601",
            _ => "msec",
        };
    }
    let is_numeric = matches!(value, b"" | b"-" | b"null") || is_number(value);
    let is_path = value.starts_with(b"/") || value.starts_with(b"http");
    let in_unit = |unit| plain.strip_suffix(unit).is_some_and(is_duration);
    match plain.as_str() {
        "request" | "req" | "requestline" | "httprequest" if is_path => "request_uri",
        "request" | "req" | "requestline" | "httprequest" => "request",
        "requesturi" | "requesturl" | "url" | "httpurl" => "request_uri",
        "uri" | "path" | "requestpath" | "httppath" | "httpuri" => "uri",
        "method" | "requestmethod" | "httpmethod" | "verb" => "request_method",
        "args" | "query" | "querystring" | "requestquery" | "uriquery" => "args",
        "remoteaddr" | "remoteip" | "clientip" | "client" | "ip" => "remote_addr",
        "httpuseragent" | "useragent" | "agent" | "ua" => "http_user_agent",
        "vhost" | "httphost" => "host",
        "upstream" | "upstreamaddress" => "upstream_addr",
        "status" | "statuscode" | "responsestatus" | "responsecode" | "response" | "code"
        | "httpstatus" | "httpstatuscode"
            if is_numeric =>
        {
            "status"
        }
        "bodybytessent" | "bodybytes" | "bytes" | "size" | "responsesize" | "responsebytes"
        | "bytesout"
            if is_numeric =>
        {
            "body_bytes_sent"
        }
        "bytessent" if is_numeric => "bytes_sent",
        "requesttime" | "reqtime" | "rt" if is_numeric => "request_time",
        _ if is_numeric && in_unit("ms") => "request_time_ms",
        _ if is_numeric && in_unit("us") => "request_time_us",
        _ if is_numeric && (in_unit("seconds") || in_unit("s")) => "request_time",
        _ if is_duration(&plain) && is_seconds(value) => "request_time",
        // These names would be taken for what their values are not.
        "" | "msec" | "timelocal" | "timeiso8601" | "requeststart" | "status" | "bodybytessent"
        | "bytessent" | "requesttime" | "requesttimems" | "requesttimeus" => "_",
        _ => key,
    }
}

fn is_duration(plain_key: &str) -> bool {
    matches!(
        plain_key,
        "requesttime" | "responsetime" | "duration" | "requestduration" | "latency" | "elapsed"
    )
}
