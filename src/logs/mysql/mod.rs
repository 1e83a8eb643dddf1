//! The slow and general logs of MySQL, Percona Server and MariaDB.
//!
//! Statements are written unescaped and nothing marks their end, so a record runs until a line that
//! starts another.

pub mod general;
pub mod lexer;
pub mod slow;
pub mod stamps;

use memchr::memmem;

use super::time::TimeReader;
use super::{Cursor, Kind, Visitor};

/// The kind of log in which this line would start a record.
pub fn recognise(line: &[u8], times: &mut TimeReader) -> Option<Kind> {
    if slow::may_start_entry(line) {
        Some(Kind::MysqlSlow)
    } else {
        general::RecordStart::read(line, times).map(|_| Kind::MysqlGeneral)
    }
}

/// Accounts for a line outside any record.
pub fn stray_line(cursor: &mut Cursor, line: &[u8], visitor: &mut impl Visitor) {
    if opens_banner(line) {
        cursor.in_statement = false;
        cursor.stamping = stamps::Stamping::of_banner(line);
    } else if !cursor.in_statement && !line.trim_ascii().is_empty() && !continues_banner(line) {
        visitor.unparsed();
    }
}

/// Whether this is the first of the three lines that the server writes whenever it opens a log.
#[inline]
fn opens_banner(line: &[u8]) -> bool {
    line.trim_ascii_end().ends_with(b"started with:")
        && memmem::find(line, b", Version: ").is_some()
}

fn continues_banner(line: &[u8]) -> bool {
    let is_port = line
        .get(..9)
        .is_some_and(|start| start.eq_ignore_ascii_case(b"tcp port:"));
    is_port || (line.starts_with(b"Time") && line.trim_ascii_end().ends_with(b"Argument"))
}
