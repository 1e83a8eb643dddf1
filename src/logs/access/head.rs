//! A short cut through the standard fields that most lines start with.
//!
//! It is much quicker than the layout's steps, and gives up at anything unusual.

use super::layout::{Layout, StandardPrefix};
use super::line::Parts;
use crate::logs::block::Padded;
use crate::logs::time::TimeReader;
use crate::logs::{Request, number};

impl Layout {
    /// Returns what the steps after the head must read.
    #[inline(always)]
    pub fn read_head<'a>(
        &self,
        request: &mut Request<'a>,
        parts: &mut Parts<'a>,
        times: &mut TimeReader,
    ) -> Option<&'a [u8]> {
        let line = Padded::new(request.buffer).take(request.record.len());
        if self.head == StandardPrefix::Other {
            return self.opening.strip(request.buffer);
        }
        let padding = request.buffer.len() - line.len();
        let (before, rest) = request
            .buffer
            .split_at(line.find::<2>(|block| block.equal(b'[')));
        request.client = before.strip_suffix(b" - - ")?;
        let (time, rest) = times.calendar(rest.strip_prefix(b"[")?)?;
        request.end = Some(time);
        let (text, rest) = quoted(rest.strip_prefix(b"] \"")?, padding)?;
        parts.line = Some(text);
        let &[
            b'"',
            b' ',
            a @ b'0'..=b'9',
            b @ b'0'..=b'9',
            c @ b'0'..=b'9',
            b' ',
            ref rest @ ..,
        ] = rest
        else {
            return None;
        };
        let digit = |byte: u8| u16::from(byte - b'0');
        request.set_status(digit(a) * 100 + digit(b) * 10 + digit(c));
        if self.head == StandardPrefix::Common {
            return Some(rest);
        }
        let (bytes, rest) = number::integer(rest)?;
        request.bytes = Some(bytes);
        let (_, rest) = quoted(rest.strip_prefix(b" \"")?, padding)?;
        let (agent, rest) = quoted(rest.strip_prefix(b"\" \"")?, padding)?;
        request.agent = agent;
        self.steps[StandardPrefix::Combined as usize - 1]
            .then
            .strip(rest)
    }
}

/// Splits before the line's next quote, unless that may be escaped.
#[inline(always)]
fn quoted(text: &[u8], padding: usize) -> Option<(&[u8], &[u8])> {
    let line = Padded::new(text).take(text.len() - padding);
    let (value, rest) = text.split_at(line.find::<4>(|block| block.equal(b'"')));
    (value.len() < line.len() && value.last() != Some(&b'\\')).then_some((value, rest))
}
