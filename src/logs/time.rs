//! The ways in which logs spell a time. Each reader returns it with the bytes after it.

use super::block::{ByteBlock, first_bits};
use super::number::{self, span};
use crate::types::Timestamp;

const MONTHS: [&[u8]; 12] = [
    b"jan", b"feb", b"mar", b"apr", b"may", b"jun", b"jul", b"aug", b"sep", b"oct", b"nov", b"dec",
];

/// The length of `10/Jun/2025:12:00` and of `2025-06-10T12:00:`.
const MINUTE_LENGTH: usize = 17;

/// Reads times, and remembers the last minute so that the calendar is consulted once for each.
#[derive(Clone, Debug, Default)]
pub struct TimeReader {
    minute: Option<([u8; MINUTE_LENGTH], i64)>,
    stamp: Option<Stamp>,
    /// Whether the last calendar time named its zone.
    pub has_zone: Option<bool>,
}

/// A time with a zone and no fraction, of which only the second's digits may change.
#[derive(Clone, Debug)]
struct Stamp {
    text: ByteBlock<2>,
    /// A bit for each byte that must stay the same.
    fixed: u64,
    second_at: usize,
    length: usize,
    minute: i64,
}

impl TimeReader {
    /// `10/Jun/2025:12:00:01 +0000`, ISO 8601, or a Unix time. Without a zone, it is taken as UTC.
    #[inline(always)]
    pub fn any<'a>(&mut self, text: &'a [u8]) -> Option<(Timestamp, &'a [u8])> {
        match text {
            [_, _, b'/', ..] | [_, _, _, _, b'-' | b'/', ..] => self.calendar(text),
            _ => epoch(text),
        }
    }

    #[inline(always)]
    pub fn calendar<'a>(&mut self, text: &'a [u8]) -> Option<(Timestamp, &'a [u8])> {
        if let Some(stamp) = &self.stamp
            && !ByteBlock::load(text).same(&stamp.text) & stamp.fixed == 0
        {
            let second = read_second(&text[stamp.second_at..])?;
            let time = Timestamp::from_micros((stamp.minute + second) * 1_000_000);
            return Some((time, &text[stamp.length..]));
        }
        self.new_stamp(text)
    }

    #[inline(never)]
    fn new_stamp<'a>(&mut self, text: &'a [u8]) -> Option<(Timestamp, &'a [u8])> {
        let (head, rest) = text.split_first_chunk::<MINUTE_LENGTH>()?;
        let minute = match self.minute {
            Some((known, minute)) if known == *head => minute,
            _ => self.minute.insert((*head, read_minute(head)?)).1,
        };
        let rest = if head[2] == b'/' {
            rest.strip_prefix(b":")?
        } else {
            rest
        };
        let (second, second_at) = (read_second(rest)?, text.len() - rest.len());
        let (fraction, after) = number::fraction(&rest[2..]);
        let has_fraction = after.len() + 2 < rest.len();
        let (offset, rest) = zone(after).unwrap_or((0, after));
        let has_zone = *self.has_zone.insert(rest.len() < after.len());
        if !has_fraction && has_zone {
            let length = text.len() - rest.len();
            self.stamp = Some(Stamp {
                text: ByteBlock::load(text),
                fixed: first_bits(length) & !(0b11 << second_at),
                second_at,
                length,
                minute: minute - offset,
            });
        }
        let micros = (minute + second - offset) * 1_000_000 + fraction as i64;
        Some((Timestamp::from_micros(micros), rest))
    }
}

#[inline(always)]
fn read_second(text: &[u8]) -> Option<i64> {
    two_digits(text).filter(|&second| second <= 60)
}

#[cold]
fn read_minute(head: &[u8; MINUTE_LENGTH]) -> Option<i64> {
    let at = |index: usize| two_digits(&head[index..]);
    if (head[2], head[6], head[11], head[14]) == (b'/', b'/', b':', b':') {
        let is_month = |name: &&[u8]| name.eq_ignore_ascii_case(&head[3..6]);
        let month = MONTHS.iter().position(is_month)? as i64 + 1;
        return unix_seconds([at(7)? * 100 + at(9)?, month, at(0)?, at(12)?, at(15)?, 0]);
    }
    let marks = (head[4], head[7], head[10], head[13], head[16]);
    if !matches!(marks, (b'-' | b'/', b'-' | b'/', b'T' | b' ', b':', b':')) {
        return None;
    }
    unix_seconds([at(0)? * 100 + at(2)?, at(5)?, at(8)?, at(11)?, at(14)?, 0])
}

/// The seconds east of UTC in `Z`, `+0200` or `-08:00`, perhaps after a space.
#[inline(always)]
pub fn zone(text: &[u8]) -> Option<(i64, &[u8])> {
    let (sign, rest) = match text {
        [b'Z', rest @ ..] => return Some((0, rest)),
        [b' ', b'+', rest @ ..] | [b'+', rest @ ..] => (1, rest),
        [b' ', b'-', rest @ ..] | [b'-', rest @ ..] => (-1, rest),
        _ => return None,
    };
    let hours = two_digits(rest)?;
    let rest = rest[2..].strip_prefix(b":").unwrap_or(&rest[2..]);
    let minutes = two_digits(rest)?;
    Some((sign * (hours * 3600 + minutes * 60), &rest[2..]))
}

/// A Unix time. Its number of digits tells seconds from thousandths and millionths.
#[inline(always)]
pub fn epoch(text: &[u8]) -> Option<(Timestamp, &[u8])> {
    let (whole, rest) = number::integer(text)?;
    let digits = text.len() - rest.len();
    let (fraction, rest) = number::fraction(rest);
    let micros = match digits {
        9 | 10 => whole * 1_000_000 + fraction,
        13 => whole * 1_000 + fraction / 1_000,
        16 => whole,
        _ => return None,
    };
    Some((Timestamp::from_micros(micros as i64), rest))
}

/// `270102  8:47:30`, as MariaDB and old MySQL write it. It has no zone, and is taken as UTC.
pub fn short_date(text: &[u8]) -> Option<(Timestamp, &[u8])> {
    let (date, rest) = text.split_at_checked(6)?;
    let (_, rest) = span(rest.strip_prefix(b" ")?, |byte| byte == b' ');
    let (hour @ 0..24, rest) = number::integer(rest)? else {
        return None;
    };
    let [b':', _, _, b':', _, _, after @ ..] = rest else {
        return None;
    };
    let seconds = unix_seconds([
        2000 + two_digits(date)?,
        two_digits(&date[2..])?,
        two_digits(&date[4..])?,
        hour as i64,
        two_digits(&rest[1..])?,
        two_digits(&rest[4..])?,
    ])?;
    Some((Timestamp::from_seconds(seconds), after))
}

#[inline(always)]
fn two_digits(text: &[u8]) -> Option<i64> {
    match *text {
        [tens @ b'0'..=b'9', ones @ b'0'..=b'9', ..] => {
            Some(i64::from((tens - b'0') * 10 + (ones - b'0')))
        }
        _ => None,
    }
}

fn unix_seconds([year, month, day, hour, minute, second]: [i64; 6]) -> Option<i64> {
    let date = jiff::civil::Date::new(year as i16, month as i8, day as i8).ok()?;
    let time = jiff::civil::Time::new(hour as i8, minute as i8, second as i8, 0).ok()?;
    let instant = jiff::tz::Offset::UTC.to_timestamp(date.to_datetime(time));
    Some(instant.ok()?.as_second())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_the_same_instant() {
        let mut reader = TimeReader::default();
        for text in [
            "10/Jun/2025:12:00:01 +0000",
            "10/JUN/2025:15:30:01 +0330",
            "2025-06-10T12:00:01Z",
            "2025-06-10T04:00:01.000000-08:00",
            "2025-06-10 12:00:01",
            "1749556801.000",
            "1749556801000",
            "1749556801000000",
        ] {
            let expected = (Timestamp::from_seconds(1_749_556_801), &b""[..]);
            assert_eq!(reader.any(text.as_bytes()), Some(expected), "{text}");
        }
        let (time, _) = short_date(b"250610  2:00:01").unwrap();
        assert_eq!(time.seconds(), 1_749_556_801 - 10 * 3600);
    }

    #[test]
    fn an_impossible_date_is_refused() {
        for text in ["31/Feb/2025:12:00:01 +0000", "2025-06-10T25:00:01Z", "200"] {
            assert_eq!(TimeReader::default().any(text.as_bytes()), None, "{text}");
        }
    }
}
