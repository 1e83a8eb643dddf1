//! Numbers at the start of a slice. Each reader returns the value and the bytes after it.

use super::block::ByteBlock;

/// More digits than this could overflow, and no log means them.
const MAX_DIGITS: usize = 18;

const EACH_BYTE: u64 = u64::MAX / 0xFF;

/// The next eight bytes as digits' values, and how many of them are digits before one is not.
/// A loop over a number's digits would mispredict its end.
#[inline(always)]
fn leading_digits(text: &[u8]) -> (u64, usize) {
    let values = ByteBlock::<1>::load(text).word(8) as u64 ^ (EACH_BYTE * u64::from(b'0'));
    let others = (values.wrapping_add(EACH_BYTE * 0x76) | values) & (EACH_BYTE * 0x80);
    (values, others.trailing_zeros() as usize / 8)
}

/// The number that eight digits spell, the first in the lowest byte.
#[inline(always)]
fn eight_digits(values: u64) -> u64 {
    let pairs = (values.wrapping_mul(1 + (10 << 8)) >> 8) & 0x00FF_00FF_00FF_00FF;
    let fours = (pairs.wrapping_mul(1 + (100 << 16)) >> 16) & 0x0000_FFFF_0000_FFFF;
    fours.wrapping_mul(1 + (10_000 << 32)) >> 32
}

#[inline(always)]
pub fn integer(text: &[u8]) -> Option<(u64, &[u8])> {
    let (values, mut length @ 1..) = leading_digits(text) else {
        return None;
    };
    let mut value = eight_digits(values << (64 - 8 * length));
    if length == 8 {
        while let Some(digit @ 0..=9) = text.get(length).map(|byte| byte.wrapping_sub(b'0')) {
            value = value.wrapping_mul(10).wrapping_add(digit.into());
            length += 1;
        }
    }
    (length <= MAX_DIGITS).then(|| (value, &text[length..]))
}

/// A decimal number, times a million.
#[inline(always)]
pub fn millionths(text: &[u8]) -> Option<(u64, &[u8])> {
    let (whole, rest) = integer(text)?;
    let (fraction, rest) = fraction(rest);
    if let [b'e' | b'E', b'-' | b'+' | b'0'..=b'9', ..] = rest {
        return with_exponent(text);
    }
    Some((whole.checked_mul(1_000_000)?.checked_add(fraction)?, rest))
}

/// JSON libraries write small numbers so.
#[cold]
fn with_exponent(text: &[u8]) -> Option<(u64, &[u8])> {
    let (number, rest) = span(text, |byte| {
        byte.is_ascii_digit() || b".eE+-".contains(&byte)
    });
    let value: f64 = str::from_utf8(number).ok()?.parse().ok()?;
    (value < 1e12).then_some(((value * 1e6).round() as u64, rest))
}

/// The millionths in a point and its digits, or zero if there are none.
#[inline(always)]
pub fn fraction(text: &[u8]) -> (u64, &[u8]) {
    let [b'.', b'0'..=b'9', ..] = text else {
        return (0, text);
    };
    let (values, length) = leading_digits(&text[1..]);
    let value = eight_digits((values & ((1 << (8 * length.min(6))) - 1)) << 16);
    match &text[1 + length..] {
        rest if length == 8 => (value, span(rest, |byte| byte.is_ascii_digit()).1),
        rest => (value, rest),
    }
}

/// Splits off the leading bytes that pass the test.
#[inline(always)]
pub fn span(text: &[u8], test: impl Fn(u8) -> bool) -> (&[u8], &[u8]) {
    let length = text.iter().position(|&byte| !test(byte));
    text.split_at(length.unwrap_or(text.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_of_every_length_read_as_the_standard_library_reads_them() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let digits: String = (0..rng.usize(1..=20)).map(|_| rng.digit(10)).collect();
            let after = [&b""[..], b" 1", b"\xFF12345678", b":", b"/0"][rng.usize(..5)];
            let whole = [digits.as_bytes(), after].concat();
            let expected = (digits.len() <= MAX_DIGITS).then(|| (digits.parse().unwrap(), after));
            assert_eq!(integer(&whole), expected, "{digits}");

            let millionths = format!("{digits:0<6.6}").parse().unwrap();
            assert_eq!(fraction(&[b".", &whole[..]].concat()), (millionths, after));
        }
        assert_eq!(integer(b"-1"), None);
    }
}
