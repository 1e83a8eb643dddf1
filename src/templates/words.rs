//! The built-in list of route words, and the names that can be made of them.

use std::sync::LazyLock;

use foldhash::HashSet;

/// A name of more words than this may be a title or a phrase. A file's extension is not counted.
const MAX_WORDS: usize = 3;
/// No word on the list is longer.
const MAX_WORD_BYTES: usize = 24;
const SEPARATORS: [char; 5] = ['-', '_', '.', ',', ':'];

static WORDS: LazyLock<HashSet<&[u8]>> = LazyLock::new(|| {
    let text = include_str!("words.txt");
    let mut words = HashSet::with_capacity_and_hasher(text.len() / 7, Default::default());
    for line in text.lines().filter(|line| !line.starts_with('#')) {
        words.extend(line.split_ascii_whitespace().map(str::as_bytes));
    }
    words
});

/// Whether a name is one letter, a version, or a few route words: `wp-login.php`, `getUserProfile`.
pub fn is_route_name(name: &str) -> bool {
    let name = name.trim_start_matches(SEPARATORS);
    if matches!(name.as_bytes(), [b'a'..=b'z' | b'A'..=b'Z']) || is_word(name) {
        return true;
    }
    let stem = match name.rsplit_once('.') {
        Some((stem, extension)) if is_word(extension) => stem,
        _ => name,
    };
    let words: Option<usize> = stem.split(SEPARATORS).map(count_words).sum();
    words.is_some_and(|words| words <= MAX_WORDS)
}

/// The words in `orders` or `OrderHistory`. `None` if any is not on the list.
fn count_words(mut piece: &str) -> Option<usize> {
    for count in 1..=MAX_WORDS {
        if is_word(piece) {
            return Some(count);
        }
        let capital = 1 + piece.get(1..)?.find(|c: char| c.is_ascii_uppercase())?;
        let (word, rest) = piece.split_at(capital);
        piece = is_word(word).then_some(rest)?;
    }
    None
}

fn is_word(word: &str) -> bool {
    let mut buffer = [0; MAX_WORD_BYTES];
    let Some(lower) = buffer.get_mut(..word.len()) else {
        return false;
    };
    lower.copy_from_slice(word.as_bytes());
    lower.make_ascii_lowercase();
    WORDS.contains(&*lower) || is_version(lower) || is_plural(lower)
}

/// Two letters take no plural, or too many short tokens and names would pass.
fn is_plural(word: &[u8]) -> bool {
    let is_noun = |stem: &[u8]| stem.len() > 2 && WORDS.contains(stem);
    let Some(stem) = word.strip_suffix(b"s") else {
        return false;
    };
    match stem {
        [.., last] if *last != b's' && is_noun(stem) => true,
        [start @ .., b'i', b'e'] => is_noun(&[start, b"y"].concat()),
        [.., b's' | b'x' | b'h', b'e'] => is_noun(&stem[..stem.len() - 1]),
        _ => false,
    }
}

/// `v2`, `v1.1` or `v1beta1`. A number anywhere else may tell one user from another.
fn is_version(word: &[u8]) -> bool {
    let is_number =
        |text: &[u8]| matches!(text.len(), 1 | 2) && text.iter().all(u8::is_ascii_digit);
    let Some(rest) = word.strip_prefix(b"v") else {
        return false;
    };
    let (major, rest) = crate::logs::span(rest, |byte| byte.is_ascii_digit());
    let marks: [&[u8]; 3] = [b".", b"alpha", b"beta"];
    let minor = marks.iter().find_map(|mark| rest.strip_prefix(*mark));
    is_number(major) && (rest.is_empty() || minor.is_some_and(is_number))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn routes_are_made_of_the_words() {
        let names = "api s v2 v1.1 v1beta1 wp-admin index.php wp-comments-post.php getUserProfile \
            Special:WhatLinksHere .well-known _next categories addresses oauth2 per_page API";
        for name in names.split(' ') {
            assert!(is_route_name(name), "{name}");
        }
    }

    #[test]
    fn people_tenants_titles_and_tokens_are_not() {
        let names = "ann ann.smith mark bill grant will max rose hunter baker wells banks james chris \
            he.bin fan.ping dev.merchant fares j.page a-b-c user42 shop-17 v123 acme acme-shop how-to-reset-my-password k3vq9xzp aBcD -- é";
        for name in names.split(' ') {
            assert!(!is_route_name(name), "{name}");
        }
        let mut rng = fastrand::Rng::with_seed(1);
        let mut token = || String::from_iter((0..7).map(|_| rng.alphanumeric()));
        assert!((0..20_000).all(|_| !is_route_name(&token())));
    }

    #[test]
    fn every_word_can_be_found() {
        assert!(WORDS.len() > 2500);
        for word in WORDS.iter().map(|word| str::from_utf8(word).unwrap()) {
            assert!(word.len() > 1 && is_word(word), "{word}");
        }
    }
}
