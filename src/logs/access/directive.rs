//! Takes the format out of a directive that was pasted whole from a server's configuration.

/// Joins the quoted parts of `log_format name '…' '…';` or `LogFormat "…" name`, with or without
/// the directive's name. Anything else is returned as it is.
pub fn unquote(text: &str) -> String {
    // The directive's name, the format's name and `escape=` may come before the first quote.
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c.is_whitespace() || "_-=".contains(c);
    let rest = text.trim_start_matches(is_plain);
    let before = text[..text.len() - rest.len()].to_ascii_lowercase();
    let is_named = before.starts_with("log_format") || before.starts_with("logformat");
    let is_quoted = rest.starts_with('\'') && !before.ends_with('=');
    if !is_named && !is_quoted {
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
