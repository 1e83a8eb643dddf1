//! What the parts of a URL are, judged by their shape alone.

use memchr::{memchr, memchr3, memmem};

/// Each with the space that follows it in a template. The last is for logs without a method.
pub const METHODS: [&str; 20] = [
    "GET ",
    "POST ",
    "HEAD ",
    "PUT ",
    "DELETE ",
    "PATCH ",
    "OPTIONS ",
    "CONNECT ",
    "TRACE ",
    "QUERY ",
    "PURGE ",
    "PROPFIND ",
    "PROPPATCH ",
    "MKCOL ",
    "COPY ",
    "MOVE ",
    "LOCK ",
    "UNLOCK ",
    "OTHER ",
    "",
];

/// No name is longer.
const MAX_NAME_BYTES: usize = 48;

#[inline]
pub fn method(method: &[u8]) -> &'static str {
    if method == b"GET" {
        return METHODS[0];
    }
    let is_it = |known: &&str| known.trim_ascii_end().as_bytes() == method;
    METHODS.into_iter().find(is_it).unwrap_or("OTHER ")
}

/// The path, from its first slash, and the query. `None` if the target has no path.
#[inline]
pub fn split_target<'a>(target: &'a [u8], query: &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let target = match target {
        [b'/', ..] => target,
        _ => {
            let host = &target[memmem::find(target, b"://")? + 3..];
            memchr(b'/', host).map_or(&b"/"[..], |at| &host[at..])
        }
    };
    let query = query.strip_prefix(b"?").unwrap_or(query);
    // What follows a semicolon is a parameter such as `jsessionid`.
    let Some(end) = memchr3(b'?', b';', b'#', target) else {
        return Some((target, query));
    };
    let (path, rest) = target.split_at(end);
    let mark = if rest[0] == b'?' {
        Some(0)
    } else {
        memchr(b'?', rest)
    };
    Some((path, mark.map_or(query, |at| &rest[at + 1..])))
}

/// The class of a static file, by its extension.
#[inline]
pub fn asset(path: &[u8]) -> Option<&'static str> {
    let length = path.iter().rev().take(6).position(|&byte| byte == b'.')?;
    let mut extension = [0; 5];
    for (lower, byte) in extension.iter_mut().zip(&path[path.len() - length..]) {
        *lower = byte.to_ascii_lowercase();
    }
    Some(match &extension[..length] {
        b"js" | b"mjs" | b"map" | b"wasm" => "{script}",
        b"css" => "{style}",
        b"jpg" | b"jpeg" | b"png" | b"gif" | b"webp" | b"avif" | b"svg" | b"ico" | b"bmp"
        | b"xbm" | b"tif" | b"tiff" => "{image}",
        b"woff" | b"woff2" | b"ttf" | b"otf" | b"eot" => "{font}",
        b"mp4" | b"webm" | b"mov" | b"mpg" | b"avi" | b"ts" | b"m4s" | b"m3u8" | b"mp3"
        | b"ogg" | b"wav" | b"m4a" => "{media}",
        b"pdf" | b"zip" | b"gz" | b"tgz" | b"xz" | b"bz2" | b"zst" | b"tar" | b"iso" | b"dmg"
        | b"deb" | b"rpm" | b"apk" | b"jar" => "{download}",
        _ => return None,
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// A number, date, UUID or hash.
    Id,
    /// An email address, or letters and digits that look random. A slug may look so too.
    Token,
    /// Too long or too odd to be shown.
    Opaque,
    /// It may be part of a route.
    Name,
}

const DIGIT: u8 = 1;
const HEX_LETTER: u8 = 2;
const LOWER: u8 = 4;
const UPPER: u8 = 8;
const NOT_HEX: u8 = 16;
const SEPARATOR: u8 = 32;
const ODD: u8 = 64;
const ESCAPE: u8 = 128;

const CLASSES: [u8; 256] = {
    let mut classes = [ODD; 256];
    let mut byte = 0;
    while byte < 128 {
        classes[byte as usize] = match byte {
            b'0'..=b'9' => DIGIT,
            b'a'..=b'f' => LOWER | HEX_LETTER,
            b'g'..=b'z' => LOWER | NOT_HEX,
            b'A'..=b'F' => UPPER | HEX_LETTER,
            b'G'..=b'Z' => UPPER | NOT_HEX,
            b'-' | b'_' | b'.' | b',' | b':' => SEPARATOR,
            b'@' | b'%' => ODD | ESCAPE,
            _ => ODD,
        };
        byte += 1u8;
    }
    classes
};

/// The bytes before the first for which `is_end` holds, and their shape.
#[inline(always)]
pub fn scan(text: &[u8], is_end: impl Fn(u8) -> bool) -> (&[u8], Shape) {
    let (mut seen, mut digits, mut length) = (0, 0, 0);
    for &byte in text {
        if is_end(byte) {
            break;
        }
        let class = CLASSES[usize::from(byte)];
        seen |= class;
        digits += usize::from(class & DIGIT);
        length += 1;
    }
    let part = &text[..length];
    (part, shape(part, seen, digits))
}

#[inline(always)]
fn shape(part: &[u8], seen: u8, digits: usize) -> Shape {
    let has = |classes: u8| seen & classes == classes;
    let length = part.len();
    if has(ODD) {
        let is_email =
            has(ESCAPE) && (part.contains(&b'@') || memmem::find(part, b"%40").is_some());
        return if is_email {
            Shape::Token
        } else {
            Shape::Opaque
        };
    }
    if has(DIGIT) && !has(NOT_HEX) && (!has(HEX_LETTER) || length >= 7) {
        return Shape::Id;
    }
    let is_random = digits >= 4
        || (length >= 24 && !has(SEPARATOR))
        || (length >= 8 && has(DIGIT | UPPER | LOWER))
        || (length >= 10 && digits >= 2 && !has(SEPARATOR));
    match length {
        _ if is_random => Shape::Token,
        ..=MAX_NAME_BYTES => Shape::Name,
        _ => Shape::Opaque,
    }
}

/// Several words, as in an article's title.
pub fn is_slug(name: &[u8]) -> bool {
    name.contains(&b'-') && !name.contains(&b'.') && name.len() >= 8
}

/// Only so many keys of a query, within so many bytes, are looked at.
const MAX_KEYS: usize = 8;
const MAX_QUERY_BYTES: usize = 2048;

/// Writes the query's keys, sorted and joined by `&`. A key that cannot be shown becomes `*`.
#[inline]
pub fn write_keys(query: &[u8], out: &mut Vec<u8>) {
    let mut keys: [&[u8]; MAX_KEYS] = [b""; MAX_KEYS];
    let mut count = 0;
    let mut rest = &query[..query.len().min(MAX_QUERY_BYTES)];
    while !rest.is_empty() && count < MAX_KEYS {
        let (key, shape) = scan(rest, |byte| matches!(byte, b'=' | b'&' | b'[' | b'%'));
        let (pair, after) = rest.split_at(memchr(b'&', rest).unwrap_or(rest.len()));
        rest = after.get(1..).unwrap_or_default();
        // A word without `=` is a value. `ids[3]=` and its escaped form are the key `ids`.
        let tail = &pair[key.len()..];
        let is_key = tail.starts_with(b"=")
            || ((tail.starts_with(b"[") || tail.starts_with(b"%5B")) && tail.contains(&b'='));
        let key = match shape {
            Shape::Name if is_key && !key.is_empty() => key,
            _ => b"*",
        };
        if !pair.is_empty() && !is_tracking(key) && !keys[..count].contains(&key) {
            keys[count] = key;
            count += 1;
        }
    }
    keys[..count].sort_unstable();
    out.clear();
    for key in &keys[..count] {
        out.extend_from_slice(key);
        out.push(b'&');
    }
    out.pop();
}

/// Keys that links and caches add, and that servers ignore.
#[inline]
fn is_tracking(key: &[u8]) -> bool {
    key.starts_with(b"utm_") || matches!(key, b"_" | b"fbclid" | b"gclid" | b"msclkid" | b"_ga")
}
