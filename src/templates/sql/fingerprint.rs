//! SQL fingerprints: a redacted statement in lower case and even spacing, with each list cut to one
//! item.

use super::fold::fold_repeats;
use super::tokens::is_word_byte;
use crate::logs::block::Padded;
use crate::logs::{lexer, span};
use crate::templates::lexicon::Label;

/// A part of a name that is this long, and hexadecimal or a jumble of letters and digits, is random.
const RANDOM_PART_BYTES: usize = 8;

/// Whether a fingerprint starts with these whole words.
pub fn starts_with(fingerprint: &[u8], start: &[u8]) -> bool {
    let splits_word = |rest: &[u8]| {
        [start.last(), rest.first()]
            .iter()
            .all(|byte| byte.is_some_and(|&byte| is_word_byte(byte)))
    };
    fingerprint
        .strip_prefix(start)
        .is_some_and(|rest| !splits_word(rest))
}

/// Whether a user's exclusion is the start of a statement, rather than a route.
pub fn is_statement(text: &str) -> bool {
    const VERBS: &str = "select insert update delete replace set show use call do begin start \
        commit rollback savepoint release with explain administrator";
    let mut words = text.split_whitespace();
    let verb = words.next().unwrap_or_default().to_ascii_lowercase();
    VERBS.split(' ').any(|known| known == verb)
        && !words.next().is_some_and(|next| next.starts_with('/'))
}

/// The fingerprint of a statement without literals. `None` if strings and code seem to have changed
/// places.
pub fn normalise(statement: &[u8], is_cut: bool) -> Option<Vec<u8>> {
    let mut writer = FingerprintWriter {
        out: Vec::with_capacity(statement.len() + 16),
        groups: Vec::new(),
    };
    writer.tokens(statement)?;
    let mut out = writer.out;
    while let Some(b' ' | b';') = out.last() {
        out.pop();
    }
    let mut out = fold_repeats(out, is_cut);
    if is_cut {
        close_groups(&mut out);
    }
    Some(if out.is_empty() {
        b"{empty}".into()
    } else {
        out
    })
}

/// Ends a statement that was cut, so that a huge list has the fingerprint of a short one.
fn close_groups(out: &mut Vec<u8>) {
    while let Some(b' ' | b',' | b'(' | b'-') = out.last() {
        out.pop();
    }
    let count = |wanted| out.iter().filter(|&&byte| byte == wanted).count();
    let open = count(b'(').saturating_sub(count(b')'));
    out.resize(out.len() + open, b')');
}

struct FingerprintWriter {
    /// Each token is followed by a space, which the next may take back.
    out: Vec<u8>,
    /// Where the open parentheses stand in `out`.
    groups: Vec<usize>,
}

impl FingerprintWriter {
    fn tokens(&mut self, mut text: &[u8]) -> Option<()> {
        while let Some(&first) = text.first() {
            let length = match first {
                0..=b' ' | 0x7F => 1,
                _ if is_word_byte(first) => self.word(text),
                b'\\' => return None,
                b'`' => {
                    // Only a statement that was cut leaves a name open.
                    let Some(length) = lexer::quoted_length(Padded::new(text)) else {
                        break;
                    };
                    self.name(&text[1..length - 1]);
                    length
                }
                b'(' => self.open(),
                b')' => 1 + self.close(&text[1..]),
                _ => self.punctuation(text),
            };
            text = &text[length..];
        }
        Some(())
    }

    #[inline(always)]
    fn push(&mut self, token: &[u8]) {
        self.out.extend_from_slice(token);
        self.out.push(b' ');
    }

    #[inline(always)]
    fn unspace(&mut self) {
        if self.out.last() == Some(&b' ') {
            self.out.pop();
        }
    }

    /// Whether the last token is this word.
    fn follows(&self, word: &[u8]) -> bool {
        ends_with_word(&self.out, word)
    }

    /// Whether the last token is a value or name, so that a sign after it is an operator, and a
    /// parenthesis starts a call.
    fn follows_operand(&self) -> bool {
        const KEYWORDS: &str = "in and or where on values value from join not exists as select \
            union between when then else limit offset interval having";
        let is_keyword = || {
            KEYWORDS
                .split(' ')
                .any(|word| self.follows(word.as_bytes()))
        };
        matches!(self.out[..], [.., last, b' '] if is_word_byte(last) || b")?".contains(&last))
            && !is_keyword()
    }

    #[inline(always)]
    fn word(&mut self, text: &[u8]) -> usize {
        let (word, rest) = span(text, is_word_byte);
        let is = |keyword: &[u8]| word.eq_ignore_ascii_case(keyword);
        if matches!(
            (word, rest),
            ([_], [b'?', ..]) | ([b'_', ..], [b'?', ..] | [b' ', b'?', ..])
        ) {
            // The prefix of a string, as in `x'1F'` or `_binary'…'`.
        } else if word.iter().any(u8::is_ascii_digit) {
            self.name(word);
        } else if (is(b"null") || is(b"true") || is(b"false"))
            && !self.follows(b"is")
            && !self.follows(b"not")
        {
            self.literal();
        } else {
            self.push(word);
        }
        word.len()
    }

    /// Masks the numbers in names of shards and temporary tables, but not those in `t1` or `sha256`.
    fn name(&mut self, name: &[u8]) {
        if !name.iter().any(u8::is_ascii_digit) || Label::is_label(name) {
            return self.push(name);
        }
        let name = without_random_parts(name);
        for run in name.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
            let is_suffix = self
                .out
                .last()
                .is_none_or(|last| !last.is_ascii_alphabetic());
            let is_masked = run[0].is_ascii_digit() && (is_suffix || run.len() > 3);
            self.out
                .extend_from_slice(if is_masked { b"?" } else { run });
        }
        self.out.push(b' ');
    }

    /// Literals in a row, with or without commas, make one `?`.
    #[inline]
    fn literal(&mut self) {
        match self.out[..] {
            [.., b' ' | b'(', b'?', b',', b' '] => {
                self.out.truncate(self.out.len() - 2);
                self.out.push(b' ');
            }
            [.., b' ' | b'(', b'?', b' '] => {}
            _ => self.out.extend_from_slice(b"? "),
        }
    }

    fn open(&mut self) -> usize {
        if self.follows_operand() {
            self.unspace();
        }
        self.groups.push(self.out.len());
        self.out.push(b'(');
        1
    }

    /// Closes a group, and returns how much of `rest` is further rows of `VALUES`.
    fn close(&mut self, rest: &[u8]) -> usize {
        self.unspace();
        self.out.push(b')');
        let start = self.groups.pop().unwrap_or(0);
        let (before, group) = self.out.split_at(start);
        let is_row = ends_with_word(before, b"values") || ends_with_word(before, b"value");
        let repeats = |earlier: &[u8]| earlier.ends_with(group);
        if before.strip_suffix(b", ").is_some_and(repeats) {
            self.out.truncate(start - 2);
        }
        self.out.push(b' ');
        if is_row { rows_length(rest) } else { 0 }
    }

    #[inline]
    fn punctuation(&mut self, text: &[u8]) -> usize {
        match *text {
            [b'-' | b'+' | b'.', b'?', ..] | [b'-' | b'+', b'.', b'?', ..]
                if !self.follows_operand() => {}
            [b'?', ..] => self.literal(),
            [b'@', ..] => self.out.push(b'@'),
            [b'.', ..] => {
                self.unspace();
                self.out.push(b'.');
            }
            [b'<' | b'>' | b'!' | b':', b'=', ..] | [b'<', b'>', ..] => {
                self.push(&text[..2]);
                return 2;
            }
            [b',' | b';' | b':', ..] => {
                self.unspace();
                self.push(&text[..1]);
            }
            _ => self.push(&text[..1]),
        }
        1
    }
}

/// The name with `?` for each hash or random string in it, and one for all the parts of a UUID.
fn without_random_parts(name: &[u8]) -> Vec<u8> {
    let (mut out, mut follows_random) = (Vec::new(), false);
    for piece in name.split_inclusive(|byte| b"_-".contains(byte)) {
        let (part, separator) = span(piece, |byte| !b"_-".contains(&byte));
        let is_hexadecimal = part.iter().all(u8::is_ascii_hexdigit);
        let runs = part.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
        let digits = part.iter().filter(|byte| byte.is_ascii_digit()).count();
        let is_jumble = runs.count() > 3 && 5 * digits >= part.len();
        if follows_random && is_hexadecimal {
            out.pop();
        } else {
            follows_random = part.len() >= RANDOM_PART_BYTES && (is_hexadecimal || is_jumble);
            out.extend_from_slice(if follows_random { b"?" } else { part });
        }
        out.extend_from_slice(separator);
    }
    out
}

/// Whether `out` ends with this word and its space.
#[inline]
fn ends_with_word(out: &[u8], word: &[u8]) -> bool {
    let Some(start) = out.len().checked_sub(word.len() + 1) else {
        return false;
    };
    out[start..out.len() - 1].eq_ignore_ascii_case(word)
        && (start == 0 || !is_word_byte(out[start - 1]))
}

/// The length of the `, (…), (…)` that starts `text`.
fn rows_length(text: &[u8]) -> usize {
    let (mut at, mut depth, mut end) = (0, 0, 0);
    while let Some(&byte) = text.get(at) {
        at += match byte {
            b'(' => {
                depth += 1;
                1
            }
            b')' if depth > 0 => {
                depth -= 1;
                end = at + 1;
                1
            }
            0..=b' ' | b',' => 1,
            _ if depth == 0 => return end,
            _ => 1,
        };
    }
    text.len()
}
