//! Where the strings and comments of a statement end.

use memchr::{memchr, memchr2, memmem};

/// The length of the string or quoted name that starts `text`; `None` if it is not closed.
#[inline]
pub fn quoted_length(text: &[u8]) -> Option<usize> {
    let quote = *text.first()?;
    let escape = if quote == b'`' { quote } else { b'\\' };
    let mut at = 1;
    loop {
        at += memchr2(quote, escape, text.get(at..)?)?;
        if text[at] == quote && text.get(at + 1) != Some(&quote) {
            return Some(at + 1);
        }
        at += 2;
    }
}

/// The length of the comment that starts `text`, if one does. One that is not closed takes it all.
#[inline]
pub fn comment_length(text: &[u8]) -> Option<usize> {
    let end = match text {
        [b'/', b'*', rest @ ..] => memmem::find(rest, b"*/").map(|at| at + 4),
        [b'#', ..] | [b'-', b'-', 0..=b' ', ..] | [b'-', b'-'] => memchr(b'\n', text),
        _ => return None,
    };
    Some(end.unwrap_or(text.len()))
}

/// Whether the text stops within a string or a `/*` comment.
pub fn is_cut_short(mut text: &[u8]) -> bool {
    while let Some(first) = text.first() {
        let length = match first {
            b'\'' | b'"' | b'`' => quoted_length(text),
            b'/' if text.starts_with(b"/*") => memmem::find(&text[2..], b"*/").map(|at| at + 4),
            _ => Some(comment_length(text).unwrap_or(1)),
        };
        match length {
            Some(length) => text = &text[length..],
            None => return true,
        }
    }
    false
}
