//! Finds the records in a stream of bytes, and hands each to the reader for its kind of log.

use anyhow::{Result, ensure};
use memchr::memchr;
use serde::Deserialize;

use super::access::AccessReader;
use super::block::{self, Padded};
use super::lines::first_line;
use super::mysql::{self, general, slow};
use super::time::TimeReader;
use super::{Cursor, Format, Kind, Visitor};
use crate::types::{Flow, MAX_RECORD_BYTES};

const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";
const DOCKER: &str = r#"{"log":""#;
const GENERAL_LOG: &str = "a general log has no latency, and MariaDB's has no time zone, so that \
    is taken as UTC: the slow log with long_query_time = 0 has both";

pub struct Parser {
    /// The kind that the user named. Otherwise each file's is recognised.
    given: Option<Kind>,
    /// The kind of the last file that was read.
    seen: Option<Kind>,
    access: AccessReader,
    times: TimeReader,
}

impl Parser {
    /// `format` is a name, an nginx `log_format` or an Apache `LogFormat`; `None` recognises it.
    pub fn new(format: Option<&str>, split_by: Option<&str>) -> Result<Self> {
        let format = format.map(str::trim).filter(|&name| name != "auto");
        let given = format.map(|format| match format.to_ascii_lowercase().as_str() {
            "mysql-slow" => Kind::MysqlSlow,
            "mysql-general" => Kind::MysqlGeneral,
            _ => Kind::Access,
        });
        let is_mysql = given.is_some_and(|kind| kind != Kind::Access);
        ensure!(
            !is_mysql || split_by.is_none(),
            "split_by needs an access log"
        );
        Ok(Self {
            given,
            seen: None,
            access: AccessReader::new(format.filter(|_| !is_mysql), split_by)?,
            times: TimeReader::default(),
        })
    }

    /// `None` until a line has been understood, unless the user gave a format.
    pub fn format(&self) -> Option<Format> {
        let (kind, name) = match self.given.or(self.seen)? {
            Kind::Access => return self.access.format(),
            Kind::MysqlSlow => (Kind::MysqlSlow, "mysql-slow"),
            Kind::MysqlGeneral => (Kind::MysqlGeneral, "mysql-general"),
        };
        let note = (kind == Kind::MysqlGeneral).then_some(GENERAL_LOG);
        Some(Format {
            kind,
            name: name.into(),
            layout: None,
            notes: note.into_iter().map(String::from).collect(),
        })
    }

    /// Whether the last times were written without a zone, and so taken as UTC.
    pub fn lacks_zone(&self) -> bool {
        match self.seen {
            Some(Kind::Access) => self.access.lacks_zone(),
            Some(Kind::MysqlGeneral) => self.times.has_zone != Some(true),
            Some(Kind::MysqlSlow) | None => false,
        }
    }

    /// Reads the whole records in `bytes`, and returns their length. The rest must be given again.
    pub fn feed(
        &mut self,
        cursor: &mut Cursor,
        bytes: &[u8],
        flow: Flow,
        visitor: &mut impl Visitor,
    ) -> usize {
        if cursor.kind.is_none() {
            self.access.distrust();
        }
        cursor.kind = self.given.or(cursor.kind);
        let rest = block::widest(
            #[inline(always)]
            || {
                let mut rest = bytes;
                while !rest.is_empty() {
                    match self.step(cursor, rest, flow, visitor) {
                        0 => break,
                        length => rest = &rest[length..],
                    }
                }
                rest
            },
        );
        self.seen = cursor.kind.or(self.seen);
        bytes.len() - rest.len()
    }

    /// Reads one record or line, and returns its length; zero if it is not whole yet.
    #[inline(always)]
    fn step(
        &mut self,
        cursor: &mut Cursor,
        bytes: &[u8],
        flow: Flow,
        visitor: &mut impl Visitor,
    ) -> usize {
        if cursor.in_long_line {
            let end = memchr(b'\n', bytes);
            cursor.in_long_line = end.is_none();
            return end.map_or(bytes.len(), |end| end + 1);
        }
        // A truncated file whose writer kept its position starts with a hole.
        if bytes[0] == 0 {
            return bytes.iter().take_while(|&&byte| byte == 0).count();
        }
        if bytes.starts_with(BYTE_ORDER_MARK) {
            return BYTE_ORDER_MARK.len();
        }
        let Some((line, after)) = first_line(bytes, flow) else {
            if bytes.len() < MAX_RECORD_BYTES {
                return 0;
            }
            return self.long_line(cursor, bytes, visitor);
        };
        if cursor.kind.is_none() {
            cursor.kind = mysql::recognise(line, &mut self.times);
        }
        match cursor.kind {
            Some(Kind::MysqlSlow) => slow::step(cursor, bytes, flow, &mut self.times, visitor),
            Some(Kind::MysqlGeneral) => {
                general::step(cursor, bytes, flow, &mut self.times, visitor)
            }
            Some(Kind::Access) | None => {
                if (line.starts_with(DOCKER.as_bytes()) && self.read_wrapped(line, visitor))
                    || self
                        .access
                        .read(Padded::new(bytes).take(line.len()), visitor)
                {
                    cursor.kind = Some(Kind::Access);
                } else if cursor.kind.is_some() && !line.trim_ascii().is_empty() {
                    visitor.unparsed();
                } else {
                    mysql::stray_line(cursor, line, visitor);
                }
                bytes.len() - after.len()
            }
        }
    }

    /// Reads the line within one of Docker's `json-file` driver. False if this is no such line.
    #[inline(never)]
    fn read_wrapped(&mut self, line: &[u8], visitor: &mut impl Visitor) -> bool {
        #[derive(Deserialize)]
        struct Wrapped {
            log: String,
        }
        let wrapped = serde_json::from_slice::<Wrapped>(line).ok();
        let Some(Wrapped { log }) = wrapped.filter(|wrapped| !wrapped.log.contains(DOCKER)) else {
            return false;
        };
        let mut cursor = Cursor {
            kind: Some(Kind::Access),
            ..Cursor::default()
        };
        self.feed(&mut cursor, log.as_bytes(), Flow::Ended, visitor);
        true
    }

    #[cold]
    fn long_line(
        &mut self,
        cursor: &mut Cursor,
        bytes: &[u8],
        visitor: &mut impl Visitor,
    ) -> usize {
        // A general log's statement is on the first line of its record, and counts at any length.
        let head = &bytes[..MAX_RECORD_BYTES];
        cursor.kind = cursor.kind.or(mysql::recognise(head, &mut self.times));
        if cursor.kind == Some(Kind::MysqlGeneral) {
            general::step(cursor, head, Flow::Ended, &mut self.times, visitor);
        } else if !cursor.in_statement {
            visitor.unparsed();
        }
        cursor.in_long_line = true;
        MAX_RECORD_BYTES
    }
}
