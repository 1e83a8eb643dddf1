//! Cuts to one the terms that a statement repeats for each row: `OR` chains and `WHEN` lists.

use std::ops::Range;

use memchr::memmem;

use super::tokens::is_word_byte;
use crate::logs::span;

/// The words that come before or after a chain of `OR`s, and a list of `WHEN`s.
const AROUND_OR: &str = "else end for from group having join left limit lock on order select then \
    union when where";
const AROUND_WHEN: &str = "case else end";

/// The terms within one pair of parentheses.
struct Chain {
    /// Where the present term starts in the output.
    start: usize,
    previous: Option<Range<usize>>,
    has_repeated: bool,
}

impl Chain {
    fn at(start: usize) -> Self {
        Self {
            start,
            previous: None,
            has_repeated: false,
        }
    }

    /// Ends the present term, and takes it back if it is the same as the one before.
    fn end_term(&mut self, out: &mut Vec<u8>) {
        let end = out.trim_ascii_end().len();
        let term = self.start.min(end)..end;
        match &self.previous {
            Some(previous) if out[previous.clone()] == out[term.clone()] => {
                out.drain(previous.end..end);
                self.has_repeated = true;
            }
            _ => self.previous = Some(term),
        }
    }
}

/// A fingerprint that was cut within a chain ends after the chain's first term.
pub fn fold_repeats(text: Vec<u8>, is_cut: bool) -> Vec<u8> {
    let text = fold(text, b" or ", AROUND_OR, is_cut);
    fold(text, b" when ", AROUND_WHEN, is_cut)
}

fn fold(text: Vec<u8>, separator: &[u8], around: &str, is_cut: bool) -> Vec<u8> {
    if memmem::find(&text, separator).is_none() {
        return text;
    }
    let (mut out, mut rest) = (Vec::with_capacity(text.len()), &text[..]);
    let (mut chain, mut outer) = (Chain::at(0), Vec::new());
    while let Some(&first) = rest.first() {
        let length = span(rest, is_word_byte).0.len().max(1);
        let (token, after) = rest.split_at(length);
        let is_alone =
            out.last() == Some(&b' ') && matches!(after.first(), None | Some(b' ' | b')' | b','));
        let separates = is_alone && token == separator.trim_ascii();
        let ends =
            first == b',' || (is_alone && around.split(' ').any(|word| word.as_bytes() == token));
        if separates || ends || first == b')' {
            chain.end_term(&mut out);
        }
        out.extend_from_slice(token);
        match first {
            b'(' => outer.push(std::mem::replace(&mut chain, Chain::at(out.len()))),
            b')' => chain = outer.pop().unwrap_or(Chain::at(out.len())),
            _ if separates => chain.start = out.len() + 1,
            _ if ends => chain = Chain::at(out.len() + 1),
            _ => {}
        }
        rest = after;
    }
    let repeated = outer
        .iter()
        .chain([&chain])
        .find(|chain| chain.has_repeated);
    match repeated.and_then(|chain| chain.previous.clone()) {
        Some(term) if is_cut => out.truncate(term.end),
        _ => chain.end_term(&mut out),
    }
    out
}
