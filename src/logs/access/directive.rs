//! Takes the format out of a directive that was pasted whole from a server's configuration.

/// Joins the quoted parts of `log_format name '…' '…';` or `LogFormat "…" name`, with or without
/// the directive's name. Anything else is returned as it is.
pub fn unquote(text: &str) -> String {
    let first_word = text.split_whitespace().next().unwrap_or_default();
    let is_directive = ["log_format", "LogFormat"]
        .iter()
        .any(|name| first_word.eq_ignore_ascii_case(name));
    if !is_directive && !text.starts_with('\'') {
        return unescape(text);
    }
    let mut joined = String::new();
    let mut open_quote = None;
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match (open_quote, character) {
            (None, '\'' | '"') => open_quote = Some(character),
            (None, '#') => _ = characters.find(|&next| next == '\n'),
            (None, _) => {}
            (Some(quote), _) if quote == character => open_quote = None,
            (Some(_), '\\') => joined.extend([Some('\\'), characters.next()].iter().flatten()),
            (Some(_), _) => joined.push(character),
        }
    }
    unescape(&joined)
}

fn unescape(text: &str) -> String {
    text.replace("\\\"", "\"")
        .replace("\\'", "'")
        .replace("\\t", "\t")
}
