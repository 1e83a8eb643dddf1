//! Takes the literals and comments out of a statement.
//!
//! This is the only step that sees them. It copies whole runs of code at once, and what it leaves
//! repeats so often that the slower fingerprint is seldom needed.

use memchr::{memchr, memchr2};
use xxhash_rust::xxh3::xxh3_64;

use super::tokens::{BEFORE_TABLE, STRING, is_word_byte};
use crate::logs::block::Padded;
use crate::logs::{lexer, span};

/// Only so much of a statement is read.
const MAX_STATEMENT_BYTES: usize = 16 * 1024;

/// How the slow log writes a command, such as `Quit`.
const ADMINISTRATOR: &[u8] = b"# administrator command: ";

/// A line of comment this long is more likely the rest of a value, whose quote may lie past the cut.
const LONG_COMMENT_BYTES: usize = 1024;

/// No name of a table or column is longer.
const MAX_NAME_BYTES: usize = 64;

/// A statement with `?` for each number, [`STRING`] for each string, one of them for each list, and
/// a space for each comment. Where double quotes may hold names, the words in them are kept.
#[derive(Clone, Copy)]
pub struct Redacted<'a> {
    pub text: &'a [u8],
    pub is_cut: bool,
    /// What follows so many bytes may be the inside of a string, under some mode or character set.
    pub sure_length: Option<usize>,
}

impl Redacted<'_> {
    #[inline(always)]
    pub fn hash(self) -> u64 {
        let doubt = self.sure_length.map_or(0, |length| length as u64 + 1);
        xxh3_64(self.text) ^ (doubt << 1 | u64::from(self.is_cut))
    }
}

/// Redacts one log's statements, in order.
#[derive(Default)]
pub struct Redactor {
    out: Vec<u8>,
    sure_length: Option<usize>,
    /// A word in double quotes has followed one such as `FROM`, as under `ANSI_QUOTES`.
    has_quoted_names: bool,
    /// The last statement ended within a string. If that string held a log's header, then this
    /// "statement" is the rest of it.
    follows_open_quote: bool,
}

impl Redactor {
    /// `None` if a quote is missing, since strings and code may then have changed places.
    #[inline(always)]
    pub fn redact(&mut self, statement: Padded<'_>) -> Option<Redacted<'_>> {
        let is_cut = statement.len() > MAX_STATEMENT_BYTES;
        let is_command = statement.text().starts_with(ADMINISTRATOR)
            && statement.len() < 48
            && !statement.text().contains(&b'\n');
        let text = statement.take(MAX_STATEMENT_BYTES).skip(is_command.into());
        self.has_quoted_names = false;
        let mut copied = self.copy(text, false);
        if self.has_quoted_names {
            copied = self.copy_with_names(text);
        }
        if is_cut && lexer::is_cut_short(statement.text()) {
            self.doubt_from_first_string();
        }
        let is_open = copied.is_none() && !is_cut;
        let was_open = std::mem::replace(&mut self.follows_open_quote, is_open);
        (!is_open && !was_open).then_some(Redacted {
            text: &self.out,
            is_cut,
            sure_length: self.sure_length,
        })
    }

    #[inline(never)]
    fn copy_with_names(&mut self, text: Padded<'_>) -> Option<()> {
        self.copy(text, true)
    }

    /// `None` if the text ends within quotes or a comment.
    #[inline(always)]
    fn copy(&mut self, mut text: Padded<'_>, keeps_names: bool) -> Option<()> {
        self.out.clear();
        self.sure_length = None;
        loop {
            let code = lexer::next_start(text, |block| block.within(b'0', b'9')).ok()?;
            self.out.extend_from_slice(text.take(code).text());
            text = text.skip(code);
            let length = match text.text().first() {
                None => return Some(()),
                Some(b'0'..=b'9') => self.digits(text),
                Some(b'\'') => self.string(text, b'\'')?,
                Some(b'"') => self.double_quoted(text, keeps_names)?,
                Some(&first) => match lexer::comment_length(text.text())? {
                    0 => {
                        self.out.push(first);
                        1
                    }
                    length => self.comment(&text.text()[..length]),
                },
            };
            text = text.skip(length);
        }
    }

    /// Passes a string, and returns its length as the server's default mode reads it.
    #[inline(always)]
    fn string(&mut self, text: Padded<'_>, quote: u8) -> Option<usize> {
        self.literal(STRING);
        let (bytes, mut at) = (text.text(), 1);
        loop {
            at += (text.skip(at)).find::<4>(|block| block.equal(quote) | block.equal(b'\\'));
            if *bytes.get(at)? != quote {
                at += self.backslashes(bytes, at);
            } else if bytes.get(at + 1) == Some(&quote) {
                at += 2;
            } else {
                return Some(at + 1);
            }
        }
    }

    /// The length of a string's run of backslashes, with the byte that it escapes.
    ///
    /// A quote after the run ends the string or not, depending on the server: `NO_BACKSLASH_ESCAPES`
    /// escapes nothing, and in SJIS, GBK and Big5 a backslash can be the second byte of a letter.
    #[inline]
    fn backslashes(&mut self, string: &[u8], at: usize) -> usize {
        let run = string[at..]
            .iter()
            .take_while(|&&byte| byte == b'\\')
            .count();
        if string.get(at + run) == Some(&string[0]) && (run % 2 == 1 || !string[at - 1].is_ascii())
        {
            self.doubt_from(self.out.len());
        }
        run + run % 2
    }

    #[inline(never)]
    fn double_quoted(&mut self, text: Padded<'_>, keeps_names: bool) -> Option<usize> {
        let (word, rest) = span(&text.text()[1..], is_word_byte);
        let is_word = (1..=MAX_NAME_BYTES).contains(&word.len())
            && rest.starts_with(b"\"")
            && !rest.starts_with(b"\"\"");
        if is_word && keeps_names {
            self.out.extend_from_slice(text.take(word.len() + 2).text());
            return Some(word.len() + 2);
        }
        let last = self
            .out
            .trim_ascii_end()
            .rsplit(|&byte| !is_word_byte(byte))
            .next();
        let is_last =
            |keyword: &&str| last.is_some_and(|it| it.eq_ignore_ascii_case(keyword.as_bytes()));
        self.has_quoted_names |= is_word && BEFORE_TABLE.iter().any(is_last);
        self.string(text, b'"')
    }

    #[inline]
    fn comment(&mut self, comment: &[u8]) -> usize {
        match comment {
            // The server runs these, so a string in one may hold the `*/`.
            [b'/', b'*', b'!' | b'M' | b'+', code @ .., _, _] if lexer::is_cut_short(code) => {
                self.doubt_from(self.out.len());
            }
            // After a stray quote, a `#` in the string hides the quote that would show it.
            [b'#' | b'-', ..]
                if comment.len() > LONG_COMMENT_BYTES
                    || memchr2(b'\'', b'"', comment).is_some() =>
            {
                self.doubt_from_first_string();
            }
            _ => {}
        }
        self.out.push(b' ');
        comment.len()
    }

    #[cold]
    fn doubt_from_first_string(&mut self) {
        let mut outside_names = self.out.split(|&byte| byte == b'`').step_by(2);
        let has_string = outside_names.any(|code| code.contains(&STRING));
        if let Some(first) = memchr(STRING, &self.out).filter(|_| has_string) {
            self.doubt_from(first + 1);
        }
    }

    #[cold]
    fn doubt_from(&mut self, length: usize) {
        self.sure_length = Some(self.sure_length.map_or(length, |sure| sure.min(length)));
    }

    /// Passes a number, the numbers that end a list, or the digits in a name.
    #[inline(always)]
    fn digits(&mut self, text: Padded<'_>) -> usize {
        let bytes = text.text();
        let mut length = text.find::<1>(|block| !block.within(b'0', b'9'));
        if self.out.last().is_some_and(|&last| is_word_byte(last)) {
            self.out.extend_from_slice(&bytes[..length]);
            return length;
        }
        self.literal(b'?');
        if bytes.get(length) == Some(&b',') {
            let list = text.find::<4>(|block| {
                !(block.within(b'0', b'9') | block.equal(b',') | block.equal(b' '))
            });
            if bytes.get(list) == Some(&b')') {
                return list;
            }
            // Searching again from each number would take quadratic time.
            let last_comma = bytes[..list].iter().rposition(|&byte| byte == b',');
            return last_comma.unwrap_or(length);
        }
        let continues = |at: usize| match bytes[at] {
            b'.' => true,
            b'+' | b'-' => bytes[at - 1] | 0x20 == b'e' && !bytes.starts_with(b"0x"),
            byte => is_word_byte(byte),
        };
        while length < bytes.len() && continues(length) {
            length += 1;
        }
        length
    }

    /// A list keeps its first mark, or [`STRING`] if it has a string anywhere.
    #[inline(always)]
    fn literal(&mut self, mark: u8) {
        let first = match self.out[..] {
            [.., b'(', b'?' | STRING, b',', b' '] => self.out.len() - 3,
            [.., b'(', b'?' | STRING, b','] => self.out.len() - 2,
            _ => return self.out.push(mark),
        };
        self.out.truncate(first + 1);
        if mark == STRING {
            self.out[first] = mark;
        }
    }
}
