//! Numbers at the start of a slice. Each reader returns the value and the bytes after it.

/// More digits than this could overflow, and no log means them.
const MAX_DIGITS: usize = 18;

#[inline]
pub fn integer(text: &[u8]) -> Option<(u64, &[u8])> {
    let mut value = 0u64;
    let mut length = 0;
    while let Some(digit @ 0..=9) = text.get(length).map(|byte| byte.wrapping_sub(b'0')) {
        value = value.wrapping_mul(10).wrapping_add(digit.into());
        length += 1;
    }
    (1..=MAX_DIGITS)
        .contains(&length)
        .then(|| (value, &text[length..]))
}

/// A decimal number, times a million.
#[inline]
pub fn millionths(text: &[u8]) -> Option<(u64, &[u8])> {
    let (whole, rest) = integer(text)?;
    let (fraction, rest) = fraction(rest);
    Some((whole.checked_mul(1_000_000)?.checked_add(fraction)?, rest))
}

/// The millionths in a point and its digits, or zero if there are none.
#[inline]
pub fn fraction(text: &[u8]) -> (u64, &[u8]) {
    const PLACES: [u64; 6] = [100_000, 10_000, 1_000, 100, 10, 1];
    let [b'.', b'0'..=b'9', ..] = text else {
        return (0, text);
    };
    let mut value = 0;
    let mut length = 1;
    while let Some(digit @ 0..=9) = text.get(length).map(|byte| byte.wrapping_sub(b'0')) {
        value += u64::from(digit) * PLACES.get(length - 1).unwrap_or(&0);
        length += 1;
    }
    (value, &text[length..])
}

/// Splits off the leading bytes that pass the test.
#[inline]
pub fn span(text: &[u8], test: impl Fn(u8) -> bool) -> (&[u8], &[u8]) {
    let length = text.iter().position(|&byte| !test(byte));
    text.split_at(length.unwrap_or(text.len()))
}
