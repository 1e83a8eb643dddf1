//! Finds where a line ends.

use super::block::Padded;
use crate::types::{Flow, MAX_RECORD_BYTES};

/// The first line without its ending, and the bytes after it. `None` if it is unfinished or too long.
#[inline(always)]
pub fn first_line(bytes: &[u8], flow: Flow) -> Option<(&[u8], &[u8])> {
    let head = Padded::new(bytes).take(MAX_RECORD_BYTES);
    let (line, after) = match head.find::<4>(|block| block.equal(b'\n')) {
        end if end < head.len() => (&bytes[..end], &bytes[end + 1..]),
        _ if flow == Flow::Ended && (1..=MAX_RECORD_BYTES).contains(&bytes.len()) => {
            bytes.split_at(bytes.len())
        }
        _ => return None,
    };
    Some((line.strip_suffix(b"\r").unwrap_or(line), after))
}
