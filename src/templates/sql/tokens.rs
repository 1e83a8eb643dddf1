//! The tokens of a redacted statement, each with the clause that it stands in.

use std::ops::Range;

use crate::logs::block::Padded;
use crate::logs::{lexer, span};
use crate::templates::lexicon::Label;

/// Stands for a string in a redacted statement.
pub const STRING: u8 = b'\'';

/// The words that only a table's name can follow, outside a function's arguments.
pub const BEFORE_TABLE: [&str; 5] = ["from", "into", "join", "table", "update"];

/// The words after which a parenthesis starts no function's arguments.
const BEFORE_GROUP: &str = "all and any as by else exists from having join not on or select then \
    union using when where";

const WORD_BYTES: [bool; 256] = {
    let (mut table, mut byte) = ([true; 256], 0_u8);
    while byte < 128 {
        table[byte as usize] = byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$';
        byte += 1;
    }
    table
};

#[inline(always)]
pub fn is_word_byte(byte: u8) -> bool {
    WORD_BYTES[usize::from(byte)]
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TokenKind {
    /// A keyword, or a name without quotes.
    Word,
    /// In backticks, or known to be a name.
    Name,
    /// A word in double quotes: a name under `ANSI_QUOTES`, and otherwise a string.
    Quoted,
    String,
    Number,
    Punctuation,
    /// Before the first token or after the last.
    Edge,
}

/// The part of a statement that a token is in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Clause {
    Select,
    Tables,
    /// The condition of a join, which a comma ends.
    On,
    /// In parentheses after a table.
    Columns,
    /// A row to insert, or the list after `IN`.
    Values,
    /// A function's arguments.
    Call,
    Other,
}

#[derive(Clone)]
pub struct SqlToken<'a> {
    pub kind: TokenKind,
    /// Without its quotes.
    pub text: &'a [u8],
    pub place: Range<usize>,
    pub clause: Clause,
}

static EDGE: SqlToken<'static> = SqlToken {
    kind: TokenKind::Edge,
    text: b"",
    place: usize::MAX..usize::MAX,
    clause: Clause::Other,
};

impl SqlToken<'_> {
    /// Whether it is one of these keywords or signs, which spaces divide.
    pub fn is(&self, any: &str) -> bool {
        matches!(self.kind, TokenKind::Word | TokenKind::Punctuation)
            && any
                .as_bytes()
                .split(|&byte| byte == b' ')
                .any(|one| one == self.text)
    }

    /// Whether it is a word, in quotes or not.
    pub fn is_name(&self) -> bool {
        matches!(self.kind, TokenKind::Word | TokenKind::Name)
    }

    /// Whether the other follows it with no space between.
    pub fn touches(&self, next: &Self) -> bool {
        self.place.end == next.place.start && self.kind != TokenKind::Edge
    }
}

/// A statement's tokens, in order.
pub struct SqlTokens<'a>(pub Vec<SqlToken<'a>>);

impl<'a> SqlTokens<'a> {
    /// `text` is redacted, and in lower case.
    pub fn read(text: &'a [u8]) -> Self {
        let (mut tokens, mut at) = (Vec::with_capacity(text.len() / 4), 0);
        while let Some(rest @ [first, ..]) = text.get(at..) {
            let (kind, length, quotes) = match *first {
                0..=b' ' | 0x7F => {
                    at += 1;
                    continue;
                }
                STRING => (TokenKind::String, 1, 0),
                b'?' => (TokenKind::Number, 1, 0),
                b'`' | b'"' => {
                    // Only a statement that was cut leaves a name open.
                    let Some(length) = lexer::quoted_length(Padded::new(rest)) else {
                        break;
                    };
                    let kind = if *first == b'`' {
                        TokenKind::Name
                    } else {
                        TokenKind::Quoted
                    };
                    (kind, length, 1)
                }
                // Only a stored fingerprint has labels, or `?` within a name.
                b'{' if rest.get(..Label::BYTES).is_some_and(Label::is_label) => {
                    (TokenKind::Name, Label::BYTES, 0)
                }
                first if is_word_byte(first) => {
                    let word = span(rest, |byte| is_word_byte(byte) || byte == b'?').0;
                    (TokenKind::Word, word.len(), 0)
                }
                _ => (TokenKind::Punctuation, 1, 0),
            };
            tokens.push(SqlToken {
                kind,
                text: &rest[quotes..length - quotes],
                place: at..at + length,
                clause: Clause::Other,
            });
            at += length;
        }
        let mut tokens = Self(tokens);
        tokens.find_clauses();
        tokens
    }

    /// The token so many places from this one, or an edge.
    pub fn near(&self, at: usize, step: isize) -> &SqlToken<'a> {
        self.0.get(at.wrapping_add_signed(step)).unwrap_or(&EDGE)
    }

    fn find_clauses(&mut self) {
        let (mut clause, mut outer) = (Clause::Other, Vec::new());
        for at in 0..self.0.len() {
            self.0[at].clause = clause;
            let (token, before) = (&self.0[at], self.near(at, -1));
            if !matches!(token.kind, TokenKind::Word | TokenKind::Punctuation) || before.is(". @") {
                continue;
            }
            clause = match token.text {
                b"(" => {
                    outer.push(clause);
                    Self::clause_within(clause, before)
                }
                b")" => outer.pop().unwrap_or(Clause::Other),
                b"select" => Clause::Select,
                _ if clause == Clause::Call => clause,
                // Among values, this is a function's, as in `trim(both "x" from "y")`.
                b"from" if clause == Clause::Values && !outer.is_empty() => clause,
                b"update" if before.is("key for on") => Clause::Other,
                b"insert" | b"replace" if at == 0 => Clause::Tables,
                b"from" | b"into" | b"join" | b"straight_join" | b"table" | b"update" => {
                    Clause::Tables
                }
                b"," if clause == Clause::On => Clause::Tables,
                b"on" => Clause::On,
                b"values" | b"value" if clause == Clause::Tables => Clause::Values,
                b"where" | b"set" | b"having" | b"by" | b"limit" | b"union" | b";" => Clause::Other,
                _ => clause,
            };
        }
    }

    fn clause_within(outside: Clause, before: &SqlToken<'_>) -> Clause {
        let is_group = before.is(BEFORE_GROUP) || before.kind == TokenKind::Punctuation;
        match outside {
            _ if outside == Clause::Values || before.is("in") => Clause::Values,
            Clause::Tables if is_group => Clause::Tables,
            Clause::Tables => Clause::Columns,
            _ if is_group && outside != Clause::Call => Clause::Other,
            _ => Clause::Call,
        }
    }
}
