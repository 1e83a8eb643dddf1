//! What the parts of a URL are, judged by their shape alone.

use memchr::memchr;
use xxhash_rust::xxh3::xxh3_64;

use crate::logs::block::{Padded, first_bits};
use crate::logs::span;

/// Each with the space that follows it in a template. The last is for logs without a method.
#[rustfmt::skip]
pub const METHODS: [&str; 20] = [
    "GET ", "HEAD ", "POST ", "PUT ", "DELETE ", "PATCH ", "OPTIONS ", "CONNECT ", "TRACE ",
    "QUERY ", "PURGE ", "PROPFIND ", "PROPPATCH ", "MKCOL ", "COPY ", "MOVE ", "LOCK ", "UNLOCK ",
    "OTHER ", "",
];

/// No name is longer.
const MAX_NAME_BYTES: usize = 48;
/// As many Cyrillic letters, each escaped as `\xD0\xBA`.
const MAX_NON_LATIN_BYTES: usize = 8 * MAX_NAME_BYTES;

/// A place in [`METHODS`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Method(pub usize);

impl Method {
    pub const OTHER: Self = Self(METHODS.len() - 2);
    pub const NONE: Self = Self(METHODS.len() - 1);

    #[inline(always)]
    pub fn of(name: &[u8]) -> Self {
        match name {
            b"GET" => Self(0),
            b"POST" => Self(2),
            _ => {
                let is_it = |known: &&str| known.trim_ascii_end().as_bytes() == name;
                METHODS.iter().position(is_it).map_or(Self::OTHER, Self)
            }
        }
    }

    pub fn only_reads(self) -> bool {
        self.0 < 2 || self == Self::NONE
    }

    pub fn text(self) -> &'static str {
        METHODS[self.0]
    }
}

/// The path, from its first slash, and the query. `None` if the target has no path.
#[inline(always)]
pub fn split_target<'a>(mut target: Padded<'a>, query: Padded<'a>) -> Option<[Padded<'a>; 2]> {
    if !target.text().starts_with(b"/") {
        target = without_host(target)?;
    }
    // What follows a semicolon is a parameter such as `jsessionid`.
    let end = target.find::<4>(|block| block.equal(b'?') | block.equal(b';') | block.equal(b'#'));
    let rest = target.skip(end);
    let mark = match rest.text() {
        [] => None,
        [b'?', ..] => Some(0),
        text => memchr(b'?', text),
    };
    let apart = || query.skip(query.text().starts_with(b"?").into());
    Some([
        target.take(end),
        mark.map_or_else(apart, |at| rest.skip(at + 1)),
    ])
}

/// The path in `https://host/path`, or in `host/path` as `$host$request_uri` writes it.
#[cold]
fn without_host(url: Padded<'_>) -> Option<Padded<'_>> {
    let (scheme, rest) = span(url.text(), |byte| byte.is_ascii_alphabetic());
    let has_scheme = rest.starts_with(b"://");
    let host = url.skip(if has_scheme { scheme.len() + 3 } else { 0 });
    let (name, rest) = span(host.text(), |byte| !b"/?\\".contains(&byte));
    match rest {
        [b'/', ..] => Some(host.skip(name.len())),
        _ => has_scheme.then_some(Padded::new(b"/")),
    }
}

/// The templates that have no path, each perhaps after a method.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Script,
    Style,
    Image,
    Font,
    Media,
    Download,
    /// A path that no route is known for, with a status that does not show that there is one.
    Unknown,
    /// A request that was no HTTP, or a statement whose quotes do not pair up.
    Malformed,
    /// A statement past the limit on fingerprints.
    Other,
}

impl Class {
    pub const COUNT: usize = Self::Other as usize + 1;

    pub const fn text(self) -> &'static str {
        match self {
            Self::Script => "{script}",
            Self::Style => "{style}",
            Self::Image => "{image}",
            Self::Font => "{font}",
            Self::Media => "{media}",
            Self::Download => "{download}",
            Self::Unknown => "{unknown}",
            Self::Malformed => "{malformed}",
            Self::Other => "{other}",
        }
    }

    /// The class of a static file, by its extension.
    #[inline(always)]
    pub fn of_asset(path: Padded<'_>) -> Option<Self> {
        let tail = path.skip(path.len().saturating_sub(6));
        let dots = tail.block::<1>().equal(b'.') & first_bits(tail.len());
        let extension = tail.skip(dots.checked_ilog2()? as usize + 1);
        let word = extension.block::<1>().word(extension.len()) as u64;
        // Setting this bit puts letters in lower case, leaves digits, and turns the zeros into spaces.
        let [lower @ .., _, _, _] = (word | 0x2020_2020_2020_2020).to_le_bytes();
        Some(match &lower {
            b"js   " | b"mjs  " | b"wasm " => Self::Script,
            b"css  " => Self::Style,
            b"jpg  " | b"jpeg " | b"png  " | b"gif  " | b"webp " | b"avif " | b"svg  "
            | b"ico  " | b"bmp  " | b"xbm  " | b"tif  " | b"tiff " => Self::Image,
            b"woff " | b"woff2" | b"ttf  " | b"otf  " | b"eot  " => Self::Font,
            b"mp4  " | b"webm " | b"mov  " | b"mpg  " | b"avi  " | b"ts   " | b"m4s  "
            | b"m3u8 " | b"mp3  " | b"ogg  " | b"wav  " | b"m4a  " => Self::Media,
            b"pdf  " | b"zip  " | b"gz   " | b"tgz  " | b"xz   " | b"bz2  " | b"zst  "
            | b"tar  " | b"iso  " | b"dmg  " | b"deb  " | b"rpm  " | b"apk  " | b"jar  "
            | b"map  " => Self::Download,
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SegmentShape {
    /// A number, date, UUID or hash.
    Id,
    /// An email address, or letters and digits that look random. A slug may look so too.
    Token,
    /// Too long or too odd to be shown.
    Opaque,
    /// It may be part of a route.
    Name,
    /// A name with letters beyond ASCII, escaped or not.
    NonLatin,
}

impl SegmentShape {
    /// A long part is judged by its first 64 bytes.
    #[inline(always)]
    pub fn of(part: Padded<'_>) -> Self {
        match part.len() {
            ..=16 => Self::of_block::<1>(part),
            _ => Self::of_block::<4>(part),
        }
    }

    #[inline(always)]
    fn of_block<const LANES: usize>(part: Padded<'_>) -> Self {
        let (block, length) = (part.block::<LANES>(), part.len());
        let all = first_bits(length);
        let digits = block.within(b'0', b'9') & all;
        if digits == all {
            return Self::Id;
        }
        let lower = block.within(b'a', b'z') & all;
        let upper = block.within(b'A', b'Z') & all;
        let separators = (block.within(b',', b'.') | block.equal(b'_') | block.equal(b':')) & all;
        if digits | lower | upper | separators != all {
            return Self::of_odd(part);
        }
        let letters = lower | upper;
        let hex = (block.within(b'a', b'f') | block.within(b'A', b'F')) & all;
        if digits != 0 && letters == hex && (letters == 0 || length >= 7) {
            return Self::Id;
        }
        let is_random = (length >= 24 && separators == 0)
            || (digits != 0
                && (digits.count_ones() >= 4
                    || (length >= 8 && lower != 0 && upper != 0)
                    || (length >= 10 && digits.count_ones() >= 2 && separators == 0)))
            // Capitals start the words of `getUserProfile`, and are half of a random string.
            || (upper != 0
                && length >= 8
                && upper & lower << 1 != 0
                && upper.count_ones() as usize * 5 >= length * 2);
        match length {
            _ if is_random => Self::Token,
            ..=MAX_NAME_BYTES => Self::Name,
            _ => Self::Opaque,
        }
    }

    #[inline(never)]
    fn of_odd(part: Padded<'_>) -> Self {
        let (block, all) = (part.block::<4>(), first_bits(part.len()));
        let marks = |byte| block.equal(byte) & all;
        if marks(b'@') | (marks(b'%') & marks(b'4') >> 1 & marks(b'0') >> 2) != 0 {
            return Self::Token;
        }
        // UTF-8 starts each letter beyond ASCII with a byte from C2 up.
        let high_digits = (block.within(b'C', b'F') | block.within(b'c', b'f')) & all;
        let escapes = marks(b'%') | (marks(b'\\') << 1 & marks(b'x'));
        let letters = (block.within(0xC2, 0xF4) & all)
            | (escapes << 1 & high_digits)
            | (marks(b'\\') << 1 & marks(b'u'));
        match letters != 0 && part.len() <= MAX_NON_LATIN_BYTES {
            true => Self::NonLatin,
            false => Self::Opaque,
        }
    }
}

/// Words joined by hyphens: how many, or one for any other name.
pub fn words(name: &[u8]) -> usize {
    match name.contains(&b'.') && !name.ends_with(b".html") {
        true => 1,
        false => 1 + name.iter().filter(|&&byte| byte == b'-').count(),
    }
}

/// A segment, a set of query keys or a mark, with a hash that is the same in every run.
#[derive(Clone, Copy)]
pub struct HashedText<'a> {
    pub text: &'a [u8],
    pub hash: u64,
}

impl<'a> HashedText<'a> {
    pub const fn new(text: &'a str) -> Self {
        let text = text.as_bytes();
        let (mut hash, mut word, mut at) = (0, 0, 0);
        while at < text.len() {
            word |= (text[at] as u128) << (8 * (at % 16));
            at += 1;
            if at % 16 == 0 || at == text.len() {
                (hash, word) = (mix(hash, word), 0);
            }
        }
        Self { text, hash }
    }

    /// Text of our own, which differs from a segment that spells the same.
    pub const fn mark(text: &'a str) -> Self {
        let Self { text, hash } = Self::new(text);
        Self { text, hash: !hash }
    }

    /// As [`Self::new`] for text that is not empty, but quick. Text too long for a name is hashed in part.
    #[inline(always)]
    pub fn read(part: Padded<'a>) -> Self {
        Self {
            text: part.text(),
            hash: Self::extend(0, part),
        }
    }

    /// Mixes the start of a text into a hash. Even an empty text changes it.
    #[inline(always)]
    pub fn extend(hash: u64, part: Padded<'_>) -> u64 {
        let mut hash = mix(hash, part.block::<1>().word(part.len()));
        let mut rest = part;
        while rest.len() > 16 {
            rest = rest.take(MAX_NAME_BYTES + 1).skip(16);
            hash = mix(hash, rest.block::<1>().word(rest.len()));
        }
        hash
    }

    /// As [`Self::read`], but long text is hashed whole.
    #[inline(always)]
    pub fn whole(part: Padded<'a>) -> Self {
        let text = part.text();
        match text.len() {
            ..=MAX_NAME_BYTES => Self::read(part),
            _ => Self {
                text,
                hash: xxh3_64(text),
            },
        }
    }
}

#[inline(always)]
pub const fn mix(hash: u64, word: u128) -> u64 {
    let low = word as u64 ^ hash ^ 0x9E37_79B9_7F4A_7C15;
    let high = (word >> 64) as u64 ^ 0xD6E8_FEB8_6659_FD93;
    let product = low as u128 * high as u128;
    product as u64 ^ (product >> 64) as u64
}
