//! Writes a request's record again, as if another client had made it at another time.

use std::io::Write;

use jiff::tz::Offset;

use super::number::span;
use super::time::{self, TimeReader};
use super::{Action, Request};
use crate::types::Timestamp;

/// A number is taken for one of the record's times if it lies this close to its end. Local times
/// without a zone are off by up to 14 hours.
const NEAR_SECONDS: f64 = 86_400.0;

impl Request<'_> {
    /// Appends the record and a newline. Its times keep their spelling; `client` becomes the
    /// connection's id, or an address in 10.0.0.0/8.
    pub fn rewrite(&self, end: Timestamp, client: u32, out: &mut Vec<u8>) {
        let record = self.record;
        let place = |part: &[u8]| part.first().and_then(|first| record.element_offset(first));
        let statement = match self.action {
            Action::Sql(statement) => place(statement),
            _ => None,
        };
        // MariaDB's general log stamps only the first record of a second, and this may now be one.
        if statement.is_some() && record.first().is_some_and(u8::is_ascii_whitespace) {
            out.extend(spell(end, 0, "%y%m%d %k:%M:%S").bytes());
        }
        let client_at = place(self.client);
        let mut at = 0;
        while at < statement.unwrap_or(record.len()) {
            let starts_word = at == 0 || !record[at - 1].is_ascii_alphanumeric();
            if client_at == Some(at) {
                let [_, a, b, c] = client.to_be_bytes();
                _ = match statement {
                    Some(_) => write!(out, "{client}"),
                    None => write!(out, "10.{a}.{b}.{c}"),
                };
                at += self.client.len();
            } else if starts_word && let Some(length) = self.move_time(&record[at..], end, out) {
                at += length;
            } else {
                out.push(record[at]);
                at += 1;
            }
        }
        out.extend_from_slice(&record[at..]);
        out.push(b'\n');
    }

    /// If `text` starts with one of the record's times, appends it moved, and returns its old length.
    fn move_time(&self, text: &[u8], end: Timestamp, out: &mut Vec<u8>) -> Option<usize> {
        let old_end = self.end.filter(|_| text[0].is_ascii_digit())?;
        let (time, rest) = (TimeReader::default().any(text)).or_else(|| time::short_date(text))?;
        if time.seconds_since(old_end).abs() > NEAR_SECONDS {
            return None;
        }
        let old = &text[..text.len() - rest.len()];
        let (whole, point) = span(old, |byte| byte != b'.');
        let decimals = span(point.get(1..).unwrap_or_default(), |b| b.is_ascii_digit())
            .0
            .len();
        let is_coarse = decimals == 0 && !(old.len() > 10 && old.iter().all(u8::is_ascii_digit));
        let shift = match is_coarse {
            true => Timestamp::from_seconds(end.seconds() - old_end.seconds()).micros(),
            false => end.micros().saturating_sub(old_end.micros()),
        };
        let time = Timestamp::from_micros(time.micros().saturating_add(shift));
        let (pattern, length) = match old {
            [_, _, b'/', ..] => ("%d/%b/%Y:%H:%M:%S".into(), 20),
            [_, _, _, _, mark @ (b'-' | b'/'), _, _, _, _, _, gap, ..] => {
                let (mark, gap) = (*mark as char, *gap as char);
                (format!("%Y{mark}%m{mark}%d{gap}%H:%M:%S"), 19)
            }
            [_, _, _, _, _, _, b' ', ..] => ("%y%m%d %k:%M:%S".into(), old.len()),
            _ if whole.len() == 13 => ("%s%3f".into(), 13),
            _ if whole.len() == 16 => ("%s%6f".into(), 16),
            _ => ("%s".into(), whole.len()),
        };
        let zone = &old[length + if decimals > 0 { decimals + 1 } else { 0 }..];
        let offset = time::zone(zone).map_or(0, |(offset, _)| offset);
        let pattern = match decimals {
            0 => pattern,
            _ => format!("{pattern}.%{}f", decimals.min(9)),
        };
        out.extend(spell(time, offset, &pattern).bytes());
        out.extend_from_slice(zone);
        Some(old.len())
    }
}

fn spell(time: Timestamp, offset_seconds: i64, pattern: &str) -> String {
    let time = jiff::Timestamp::from_microsecond(time.micros()).unwrap_or_default();
    let offset = Offset::from_seconds(offset_seconds as i32).unwrap_or(Offset::UTC);
    time.to_zoned_datetime(jiff::tz::TimeZone::fixed(offset))
        .strftime(pattern)
        .to_string()
}
