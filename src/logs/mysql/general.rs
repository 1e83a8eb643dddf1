//! The general log: `TIME ID COMMAND ARGUMENT`, where the time may be left out.

use super::{opens_banner, stray_line};
use crate::logs::lines::first_line;
use crate::logs::number::span;
use crate::logs::time::{self, TimeReader};
use crate::logs::{Action, Cursor, Request, Visitor};
use crate::types::{Flow, MAX_RECORD_BYTES, Timestamp};

/// The first words of the commands. The first two are statements.
const COMMANDS: [&[u8]; 32] = [
    b"Query",
    b"Execute",
    b"Connect",
    b"Quit",
    b"Prepare",
    b"Close",
    b"Init",
    b"Reset",
    b"Ping",
    b"Statistics",
    b"Field",
    b"Change",
    b"Set",
    b"Fetch",
    b"Long",
    b"Binlog",
    b"Refresh",
    b"Kill",
    b"Processlist",
    b"Debug",
    b"Shutdown",
    b"Create",
    b"Drop",
    b"Register",
    b"Table",
    b"Sleep",
    b"Daemon",
    b"Error",
    b"Delayed",
    b"Bulk_execute",
    b"Clone",
    b"Group",
];

/// The start of a record's first line.
pub struct RecordStart<'a> {
    time: Option<Timestamp>,
    connection: &'a [u8],
    is_statement: bool,
    length: usize,
}

impl<'a> RecordStart<'a> {
    pub fn read(line: &'a [u8], times: &mut TimeReader) -> Option<Self> {
        let stamp = times.calendar(line).or_else(|| time::short_date(line));
        let (gap, rest) = span(stamp.map_or(line, |(_, rest)| rest), is_blank);
        // Indented SQL has no tab before a number and a command.
        if stamp.is_none() && !gap.contains(&b'\t') {
            return None;
        }
        let (connection, rest) = span(rest, |byte| byte.is_ascii_digit());
        let (command, rest) = span(rest.strip_prefix(b" ")?, |byte| !is_blank(byte));
        let command = COMMANDS.iter().position(|&known| known == command)?;
        Some(Self {
            time: stamp.map(|(time, _)| time),
            connection,
            is_statement: command < 2,
            length: line.len() - span(rest, is_blank).1.len(),
        })
    }
}

fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

/// Reads the record or stray line that starts `bytes`, and returns its length; zero if more may follow.
#[inline(never)]
pub fn step(
    cursor: &mut Cursor,
    bytes: &[u8],
    flow: Flow,
    times: &mut TimeReader,
    visitor: &mut impl Visitor,
) -> usize {
    let Some((line, mut rest)) = first_line(bytes, flow) else {
        return 0;
    };
    let Some(head) = RecordStart::read(line, times) else {
        stray_line(cursor, line, visitor);
        return bytes.len() - rest.len();
    };
    cursor.time = head.time.or(cursor.time);
    cursor.in_statement = true;
    if !head.is_statement {
        return bytes.len() - rest.len();
    }
    let mut end = line.len();
    loop {
        match first_line(rest, flow) {
            Some((line, _)) if opens_banner(line) || RecordStart::read(line, times).is_some() => {
                break;
            }
            Some((line, after)) => (end, rest) = (bytes.len() - rest.len() + line.len(), after),
            None if bytes.len() >= MAX_RECORD_BYTES => break,
            None if flow == Flow::Open || !rest.is_empty() => return 0,
            None => break,
        }
    }
    visitor.request(&Request {
        end: cursor.time,
        action: Action::Sql(&bytes[head.length..end]),
        client: head.connection,
        record: &bytes[..end],
        buffer: bytes,
        ..Request::default()
    });
    bytes.len() - rest.len()
}
