//! Where the strings and comments of a statement start and end.

use memchr::{memchr, memmem};

use crate::logs::block::{ByteBlock, Padded, first_bits};

/// The place of the first byte outside backticks that may start a string or comment, or that `also`
/// marks. Without one it is the text's length, as an error if a name in backticks is left open.
#[inline(always)]
pub fn next_start(text: Padded<'_>, also: impl Fn(ByteBlock<4>) -> u64) -> Result<usize, usize> {
    let (mut start, mut in_name) = (0, 0);
    while start < text.len() {
        let rest = text.skip(start);
        let (block, all) = (rest.block::<4>(), first_bits(rest.len()));
        // Each bit becomes the parity of the backticks up to it.
        let mut names = block.equal(b'`') & all;
        for shift in [1, 2, 4, 8, 16, 32] {
            names ^= names << shift;
        }
        names ^= in_name;
        let quotes = block.within(b'"', b'#') | block.equal(b'\'');
        let starts = (quotes | block.equal(b'-') | block.equal(b'/') | also(block)) & all & !names;
        if starts != 0 {
            return Ok(start + starts.trailing_zeros() as usize);
        }
        in_name = (names as i64 >> 63) as u64;
        start += 64;
    }
    if in_name == 0 {
        Ok(text.len())
    } else {
        Err(text.len())
    }
}

/// The length of the string or quoted name that starts `text`; `None` if it is not closed.
#[inline(always)]
pub fn quoted_length(text: Padded<'_>) -> Option<usize> {
    let quote = *text.text().first()?;
    let escape = if quote == b'`' { quote } else { b'\\' };
    let mut at = 1;
    loop {
        at += (text.skip(at)).find::<4>(|block| block.equal(quote) | block.equal(escape));
        if *text.text().get(at)? == quote && text.text().get(at + 1) != Some(&quote) {
            return Some(at + 1);
        }
        at += 2;
    }
}

/// The length of the comment that starts `text`: zero if none does, and `None` if it is not closed.
#[inline]
pub fn comment_length(text: &[u8]) -> Option<usize> {
    match text {
        [b'/', b'*', rest @ ..] => memmem::find(rest, b"*/").map(|at| at + 4),
        [b'#', ..] | [b'-', b'-', 0..=b' ', ..] | [b'-', b'-'] => {
            memchr(b'\n', text).or(Some(text.len()))
        }
        _ => Some(0),
    }
}

/// Whether the text stops within quotes or a `/*` comment.
pub fn is_cut_short(text: &[u8]) -> bool {
    open_at(Padded::new(text)).is_some()
}

/// If the text stops within quotes or a `/*` comment: a place before that, and outside any.
#[inline(always)]
pub fn open_at(text: Padded<'_>) -> Option<usize> {
    let mut at = 0;
    loop {
        let Ok(start) = next_start(text.skip(at), |_| 0) else {
            return Some(at);
        };
        at += start;
        let length = match text.text().get(at)? {
            b'\'' | b'"' => quoted_length(text.skip(at)),
            _ => comment_length(text.skip(at).text()),
        };
        match length {
            Some(length) => at += length.max(1),
            None => return Some(at),
        }
    }
}
