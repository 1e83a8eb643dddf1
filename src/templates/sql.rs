//! SQL fingerprints: a statement in lower case and even spacing, without literals or comments, and
//! with each list cut to one item.

use super::MALFORMED;
use crate::logs::lexer;

/// Only so much of a statement is read.
const MAX_STATEMENT_BYTES: usize = 16 * 1024;

const ADMINISTRATOR: &[u8] = b"# administrator command: ";

const LETTER: u8 = 1;
const DIGIT: u8 = 2;

/// The bytes of a word.
const CLASSES: [u8; 256] = {
    let mut classes = [LETTER; 256];
    let mut byte = 0;
    while byte < 128 {
        classes[byte as usize] = match byte {
            b'a'..=b'z' | b'A'..=b'Z' | b'_' | b'$' => LETTER,
            b'0'..=b'9' => DIGIT,
            _ => 0,
        };
        byte += 1u8;
    }
    classes
};

/// Whether a user's exclusion is the start of a statement, rather than a route.
pub fn is_statement(text: &str) -> bool {
    const VERBS: &str = "select insert update delete replace set show use call do begin start \
        commit rollback savepoint release with explain administrator";
    let mut words = text.split_whitespace();
    let verb = words.next().unwrap_or_default().to_ascii_lowercase();
    VERBS.split(' ').any(|known| known == verb)
        && !words.next().is_some_and(|next| next.starts_with('/'))
}

#[derive(Default)]
pub struct Fingerprinter {
    /// Each token is followed by a space, which the next may take back.
    out: Vec<u8>,
    /// Where the open parentheses stand in `out`.
    groups: Vec<usize>,
    /// The last statement ended within a string. If that string held a slow log's header, then this
    /// "statement" is the rest of it.
    follows_open_quote: bool,
}

impl Fingerprinter {
    pub fn fingerprint(&mut self, statement: &[u8]) -> &[u8] {
        self.out.clear();
        self.groups.clear();
        let is_cut = statement.len() > MAX_STATEMENT_BYTES;
        let text = &statement[..statement.len().min(MAX_STATEMENT_BYTES)];
        let is_command =
            text.starts_with(ADMINISTRATOR) && text.len() < 48 && !text.contains(&b'\n');
        // With a quote missing, strings and code have changed places.
        let is_open = self
            .tokens(if is_command { &text[1..] } else { text })
            .is_none()
            && !is_cut;
        if std::mem::replace(&mut self.follows_open_quote, is_open) || is_open {
            return MALFORMED.as_bytes();
        }
        if is_cut {
            self.close_groups();
        }
        while let Some(b' ' | b';') = self.out.last() {
            self.out.pop();
        }
        self.out.make_ascii_lowercase();
        if self.out.is_empty() {
            b"{empty}"
        } else {
            &self.out
        }
    }

    /// `None` if the text ends within quotes.
    #[inline]
    fn tokens(&mut self, mut text: &[u8]) -> Option<()> {
        while let Some(&first) = text.first() {
            let length = match first {
                0..=b' ' | 0x7F => 1,
                _ if CLASSES[usize::from(first)] == LETTER => self.word(text),
                b'0'..=b'9' => self.number(text),
                b'\'' | b'"' => {
                    self.literal();
                    lexer::quoted_length(text)?
                }
                b'`' => {
                    let length = lexer::quoted_length(text)?;
                    self.name(&text[1..length - 1]);
                    length
                }
                b'(' => self.open(),
                b')' => 1 + self.close(&text[1..]),
                _ => lexer::comment_length(text).unwrap_or_else(|| self.punctuation(text)),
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

    /// Whether the last token is a value or name, so that a sign after it is an operator.
    fn follows_operand(&self) -> bool {
        matches!(self.out[..], [.., last, b' '] if CLASSES[usize::from(last)] != 0 || b")?".contains(&last))
    }

    #[inline(always)]
    fn word(&mut self, text: &[u8]) -> usize {
        let (mut length, mut seen) = (0, 0);
        while let Some(class @ 1..) = text.get(length).map(|&byte| CLASSES[usize::from(byte)]) {
            seen |= class;
            length += 1;
        }
        let (word, rest) = text.split_at(length);
        let is = |keyword: &[u8]| word.eq_ignore_ascii_case(keyword);
        if rest.first() == Some(&b'\'') && (length == 1 || word[0] == b'_') {
            // The prefix of a string, as in `x'1F'` or `_binary'…'`.
        } else if seen & DIGIT != 0 {
            self.name(word);
        } else if (is(b"null") || is(b"true") || is(b"false"))
            && !self.follows(b"is")
            && !self.follows(b"not")
        {
            self.literal();
        } else {
            self.push(word);
        }
        length
    }

    /// Masks the numbers in names of shards and temporary tables, but not those in `t1` or `sha256`.
    fn name(&mut self, name: &[u8]) {
        if !name.iter().any(u8::is_ascii_digit) {
            return self.push(name);
        }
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

    #[inline]
    fn number(&mut self, text: &[u8]) -> usize {
        self.literal();
        let is_part = |at: usize| match text[at] {
            b'.' => true,
            b'+' | b'-' => text[at - 1] | 0x20 == b'e' && !text.starts_with(b"0x"),
            byte => CLASSES[usize::from(byte)] != 0,
        };
        (1..text.len())
            .find(|&at| !is_part(at))
            .unwrap_or(text.len())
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
        const SPACED: [&[u8]; 14] = [
            b"in", b"and", b"or", b"where", b"on", b"values", b"value", b"from", b"join", b"not",
            b"exists", b"as", b"select", b"union",
        ];
        if self.follows_operand() && !SPACED.iter().any(|word| self.follows(word)) {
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

    /// Ends a statement that was cut, so that a huge list has the fingerprint of a short one.
    fn close_groups(&mut self) {
        while let Some(b' ' | b',' | b'(' | b'-') = self.out.last() {
            self.out.pop();
        }
        let open = self
            .groups
            .iter()
            .filter(|&&at| at < self.out.len())
            .count();
        self.out.resize(self.out.len() + open, b')');
    }

    #[inline]
    fn punctuation(&mut self, text: &[u8]) -> usize {
        match *text {
            [b'-' | b'+', b'0'..=b'9' | b'.', ..] if !self.follows_operand() => {}
            [b'.', b'0'..=b'9', ..] if !self.follows_operand() => return self.number(text),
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

/// Whether `out` ends with this word and its space.
#[inline]
fn ends_with_word(out: &[u8], word: &[u8]) -> bool {
    let Some(start) = out.len().checked_sub(word.len() + 1) else {
        return false;
    };
    out[start..out.len() - 1].eq_ignore_ascii_case(word)
        && (start == 0 || CLASSES[usize::from(out[start - 1])] == 0)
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
            b'\'' | b'"' | b'`' => lexer::quoted_length(&text[at..]).unwrap_or(text.len()),
            _ => lexer::comment_length(&text[at..]).unwrap_or(1),
        };
    }
    text.len()
}
