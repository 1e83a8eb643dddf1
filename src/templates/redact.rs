//! Takes the literals and comments out of a statement.
//!
//! This is the only step that sees them. It copies whole runs of code at once, and what it leaves
//! repeats so often that the slower fingerprint is seldom needed.

use xxhash_rust::xxh3::xxh3_64;

use super::sql::is_word_byte;
use crate::logs::block::Padded;
use crate::logs::lexer;

/// Only so much of a statement is read.
const MAX_STATEMENT_BYTES: usize = 16 * 1024;

/// How the slow log writes a command, such as `Quit`.
const ADMINISTRATOR: &[u8] = b"# administrator command: ";

/// A statement with `?` for each literal or list of them, and a space for each comment.
#[derive(Clone, Copy)]
pub struct Redacted<'a> {
    pub text: &'a [u8],
    pub is_cut: bool,
}

impl Redacted<'_> {
    #[inline(always)]
    pub fn hash(self) -> u64 {
        xxh3_64(self.text) ^ u64::from(self.is_cut)
    }
}

#[derive(Default)]
pub struct Redactor {
    out: Vec<u8>,
    /// The last statement ended within a string. If that string held a log's header, then this
    /// "statement" is the rest of it.
    follows_open_quote: bool,
}

impl Redactor {
    /// `None` if a quote is missing, since strings and code may then have changed places.
    #[inline(always)]
    pub fn redact(&mut self, statement: Padded<'_>) -> Option<Redacted<'_>> {
        self.out.clear();
        let is_cut = statement.len() > MAX_STATEMENT_BYTES;
        let is_command = statement.text().starts_with(ADMINISTRATOR)
            && statement.len() < 48
            && !statement.text().contains(&b'\n');
        let text = statement.take(MAX_STATEMENT_BYTES).skip(is_command.into());
        let is_open = self.copy(text).is_none() && !is_cut;
        let was_open = std::mem::replace(&mut self.follows_open_quote, is_open);
        (!is_open && !was_open).then_some(Redacted {
            text: &self.out,
            is_cut,
        })
    }

    /// `None` if the text ends within quotes or a comment.
    #[inline(always)]
    fn copy(&mut self, mut text: Padded<'_>) -> Option<()> {
        loop {
            let code = lexer::next_start(text, |block| block.within(b'0', b'9')).ok()?;
            self.out.extend_from_slice(text.take(code).text());
            text = text.skip(code);
            let length = match text.text().first() {
                None => return Some(()),
                Some(b'0'..=b'9') => self.digits(text),
                Some(b'\'' | b'"') => {
                    self.literal();
                    lexer::quoted_length(text)?
                }
                Some(&first) => {
                    let length = lexer::comment_length(text.text())?;
                    self.out.push(if length > 0 { b' ' } else { first });
                    length.max(1)
                }
            };
            text = text.skip(length);
        }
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
        self.literal();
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

    #[inline(always)]
    fn literal(&mut self) {
        match self.out[..] {
            [.., b'(', b'?', b',', b' '] => self.out.truncate(self.out.len() - 2),
            [.., b'(', b'?', b','] => self.out.truncate(self.out.len() - 1),
            _ => self.out.push(b'?'),
        }
    }
}
