//! Undoes the escapes that clients and logs put in a URL.

/// The bytes that `%D0`, nginx's `\xD0` and JSON's `\u043a` stand for, and all others as they are.
pub fn unescaped(mut text: &[u8]) -> impl Iterator<Item = u8> {
    let (mut character, mut pending) = ([0; 4], 0..0);
    std::iter::from_fn(move || {
        if let Some(at) = pending.next() {
            return Some(character[at]);
        }
        let (&first, rest) = text.split_first()?;
        let escape = match (first, rest) {
            (b'%', digits) | (b'\\', [b'x', digits @ ..]) => {
                hexadecimal(digits, 2).map(|(byte, rest)| (byte as u8, rest))
            }
            (b'\\', [b'u', digits @ ..]) => hexadecimal(digits, 4).and_then(|(code, rest)| {
                pending = 1..char::from_u32(code)?.encode_utf8(&mut character).len();
                Some((character[0], rest))
            }),
            (b'\\', [b'/', rest @ ..]) => Some((b'/', rest)),
            _ => None,
        };
        let (byte, rest) = escape.unwrap_or((first, rest));
        text = rest;
        Some(byte)
    })
}

/// As a reader would write it.
pub fn readable(text: &[u8]) -> String {
    String::from_utf8_lossy(&Vec::from_iter(unescaped(text))).into_owned()
}

fn hexadecimal(text: &[u8], length: usize) -> Option<(u32, &[u8])> {
    let (digits, rest) = text.split_at_checked(length)?;
    let add = |number, &digit| Some(number * 16 + char::from(digit).to_digit(16)?);
    Some((digits.iter().try_fold(0, add)?, rest))
}
