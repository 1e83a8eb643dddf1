//! Reads one line by a compiled layout.

use super::layout::{Extent, FieldMeaning, FieldStep, Layout, StandardPrefix};
use crate::logs::block::Padded;
use crate::logs::number::{self, span};
use crate::logs::time::TimeReader;
use crate::logs::{Action, Request, Visitor};
use crate::types::Timestamp;

/// The parts of a request line, whether the log has them together or apart.
#[derive(Default)]
pub struct Parts<'a> {
    pub line: Option<&'a [u8]>,
    method: &'a [u8],
    target: &'a [u8],
    query: &'a [u8],
}

impl Layout {
    /// Whether the line fits.
    #[inline(always)]
    pub fn read(
        &self,
        line: Padded<'_>,
        times: &mut TimeReader,
        visitor: &mut impl Visitor,
    ) -> bool {
        let blank = || Request {
            record: line.text(),
            buffer: line.with_padding(),
            ..Request::default()
        };
        let (mut request, mut parts) = (blank(), Parts::default());
        let rest = self.read_head(&mut request, &mut parts, times);
        let first = self.head as usize;
        let is_read = match rest {
            Some(rest) => self.fill(first, rest, &mut request, &mut parts, times),
            None => None,
        };
        if is_read.is_none() {
            (request, parts) = (blank(), Parts::default());
            if self.head == StandardPrefix::Other
                || self.fill_all(&mut request, &mut parts, times).is_none()
            {
                return false;
            }
        }
        request.action = parts.action();
        if let (true, Some(start), Some(latency)) =
            (self.stamps_start, request.end, request.latency_micros)
        {
            let end = start.micros().saturating_add_unsigned(latency);
            request.end = Some(Timestamp::from_micros(end));
        }
        visitor.request(&request);
        true
    }

    #[inline(never)]
    fn fill_all<'a>(
        &self,
        request: &mut Request<'a>,
        parts: &mut Parts<'a>,
        times: &mut TimeReader,
    ) -> Option<()> {
        self.fill(0, request.buffer, request, parts, times)
    }

    /// Takes the steps from `at` on.
    ///
    /// Free text may hold its own delimiter, as the user `ops [night]` does. So when a step fails,
    /// the last free text is stretched to the next delimiter. No earlier one is, which keeps the time
    /// linear in the line's length.
    #[inline(always)]
    fn fill<'a>(
        &self,
        mut at: usize,
        mut rest: &'a [u8],
        request: &mut Request<'a>,
        parts: &mut Parts<'a>,
        times: &mut TimeReader,
    ) -> Option<()> {
        // No number, time or literal takes in a line's ending, so only searches must stop there.
        let padding = request.buffer.len() - request.record.len();
        let (mut least, mut retry) = (0, None);
        while let Some(step) = self.steps.get(at) {
            let after = if step.is_text() {
                let Some((value, after)) =
                    step.text(Padded::new(rest).take(rest.len() - padding), least)
                else {
                    return (at >= self.required).then_some(());
                };
                retry = (step.extent != Extent::Rest).then_some((at, rest, value.len() + 1));
                least = 0;
                step.keep_text(value, request, parts);
                Some(after)
            } else {
                step.typed(rest, request, times)
            };
            match after {
                Some(after) => (at, rest) = (at + 1, after),
                None => (at, rest, least) = retry?,
            }
        }
        Some(())
    }
}

impl FieldStep {
    #[inline(always)]
    fn is_text(&self) -> bool {
        use FieldMeaning::{Bytes, Latency, SpareTime, Status, Time};
        !matches!(
            self.role,
            Time | SpareTime | Status | Bytes | Latency { .. }
        )
    }

    /// The shortest value of at least `least` bytes, and what follows its delimiter.
    #[inline(always)]
    fn text<'a>(&self, text: Padded<'a>, least: usize) -> Option<(&'a [u8], &'a [u8])> {
        let Some(&delimiter) = self.then.bytes.first() else {
            return Some(text.with_padding().split_at(text.len()));
        };
        let mut from = least;
        loop {
            let end = from + text.skip(from).find::<4>(|block| block.equal(delimiter));
            if end >= text.len() {
                return None;
            }
            let (value, rest) = text.with_padding().split_at(end);
            let continues = match self.extent {
                Extent::Quoted => is_escaping(value),
                Extent::List => continues_list(value, rest),
                Extent::Delimited | Extent::Rest => false,
            };
            if !continues && let Some(after) = self.then.strip(rest) {
                return Some((value, after));
            }
            from = end + 1;
        }
    }

    #[inline(always)]
    fn keep_text<'a>(&self, value: &'a [u8], request: &mut Request<'a>, parts: &mut Parts<'a>) {
        match self.role {
            FieldMeaning::Client => request.client = value,
            FieldMeaning::Agent => request.agent = value,
            FieldMeaning::Request => parts.line = Some(value),
            FieldMeaning::Method => parts.method = value,
            FieldMeaning::Target => parts.target = value,
            FieldMeaning::Query if value != b"-" => parts.query = value,
            _ => {}
        }
        if self.is_backend {
            request.backend = match self.extent {
                Extent::Rest => first_list(value).0,
                _ => value,
            };
        }
    }

    /// Reads a time or number, and returns what follows its delimiter.
    #[inline(always)]
    fn typed<'a>(
        &self,
        text: &'a [u8],
        request: &mut Request<'a>,
        times: &mut TimeReader,
    ) -> Option<&'a [u8]> {
        let rest = match self.role {
            FieldMeaning::Time => {
                let (time, rest) = times.any(text)?;
                request.end = Some(time);
                rest
            }
            FieldMeaning::Status => {
                let (status @ 0..1000, rest) = number::integer(text)? else {
                    return None;
                };
                request.set_status(status as u16);
                number::fraction(rest).1
            }
            FieldMeaning::Bytes => {
                let (bytes, rest) =
                    number::integer(text).or_else(|| Some((0, self.unset(text)?)))?;
                request.bytes = Some(bytes);
                number::fraction(rest).1
            }
            FieldMeaning::Latency { units_per_second } => match number::millionths(text) {
                Some((value, rest)) if units_per_second == 1 => {
                    request.latency_micros = Some(value);
                    rest
                }
                Some((value, rest)) => {
                    request.latency_micros = Some(value / u64::from(units_per_second));
                    rest
                }
                None => self.unset(text)?,
            },
            _ => times.any(text)?.1,
        };
        if self.is_backend {
            request.backend = &text[..text.len() - rest.len()];
        }
        match self.extent {
            Extent::Rest => rest
                .first()
                .is_none_or(u8::is_ascii_whitespace)
                .then_some(rest),
            _ => self.then.strip(rest),
        }
    }

    /// What follows an unset value: `-`, or nothing at all in JSON.
    fn unset<'a>(&self, text: &'a [u8]) -> Option<&'a [u8]> {
        let may_be_empty = matches!(self.then.bytes.first(), Some(b'"' | b',' | b'}'));
        let marked = text.strip_prefix(b"-").or(text.strip_prefix(b"null"));
        marked.or(may_be_empty.then_some(text))
    }
}

impl<'a> Parts<'a> {
    #[inline(always)]
    fn action(&self) -> Action<'a> {
        let (method, target) = match self.line {
            Some([b'G', b'E', b'T', b' ', rest @ ..]) => (&b"GET"[..], without_protocol(rest)),
            Some(line) => {
                let (method, rest) = span(line, |byte| byte.is_ascii_uppercase());
                let Some(rest) = rest.strip_prefix(b" ").filter(|_| !method.is_empty()) else {
                    return Action::Malformed;
                };
                (method, without_protocol(rest))
            }
            None => (self.method, self.target),
        };
        if matches!(target, b"" | b"-") {
            return Action::Malformed;
        }
        Action::Http {
            method,
            target,
            query: self.query,
        }
    }
}

#[inline(always)]
fn without_protocol(text: &[u8]) -> &[u8] {
    match text {
        [rest @ .., _, b'.', _] | [rest @ .., _] => rest.strip_suffix(b" HTTP/").unwrap_or(text),
        [] => text,
    }
}

/// Whether the text ends in a backslash that is not itself escaped.
#[inline(always)]
fn is_escaping(text: &[u8]) -> bool {
    text.last() == Some(&b'\\') && text.iter().rev().take_while(|&&b| b == b'\\').count() % 2 == 1
}

/// Whether the space that starts `rest` lies within a list such as `0.010 : 0.027, 0.011`.
#[inline(always)]
fn continues_list(value: &[u8], rest: &[u8]) -> bool {
    value.ends_with(b",") || value.ends_with(b" :") || rest.starts_with(b" : ")
}

/// Splits after the first word or list.
pub fn first_list(text: &[u8]) -> (&[u8], &[u8]) {
    let mut splits = memchr::memchr_iter(b' ', text).map(|at| text.split_at(at));
    let end = splits.find(|&(value, rest)| !continues_list(value, rest));
    end.unwrap_or(text.split_at(text.len()))
}

/// The length of a quoted value whose opening quote has been passed.
pub fn quoted_length(text: &[u8]) -> Option<usize> {
    memchr::memchr_iter(b'"', text).find(|&at| !is_escaping(&text[..at]))
}
