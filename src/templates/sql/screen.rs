//! Makes a redacted statement's fingerprint, without the text in it that may still be private.

use super::fingerprint::normalise;
use super::redact::Redacted;
use super::tokens::{STRING, SqlTokens, TokenKind, is_word_byte};
use super::{names, quotes};
use crate::templates::lexicon::Lexicon;
use crate::types::Template;

/// Ends a fingerprint of which the rest is left out.
const CUT_MARK: &str = " …";

/// A statement as it may leave the node.
pub struct Fingerprint {
    /// As the server's default mode reads the statement. With a `sure_start`, it may hold a value.
    pub whole: Vec<u8>,
    /// The part before the first string that may end elsewhere, if there is text after that.
    pub sure_start: Option<Vec<u8>>,
    /// Whether any name was replaced or left out.
    has_concealed: bool,
}

impl Fingerprint {
    /// `None` if strings and code seem to have changed places.
    #[inline(never)]
    pub fn of(statement: Redacted<'_>, lexicon: &Lexicon) -> Option<Self> {
        let lower = statement.text.to_ascii_lowercase();
        let mut tokens = SqlTokens::read(&lower);
        if statement.is_cut {
            tokens
                .0
                .pop_if(|last| last.kind == TokenKind::Word && last.place.end == lower.len());
        }
        names::settle_double_quotes(&mut tokens);
        let account = names::account_start(&tokens);
        tokens.0.truncate(account.unwrap_or(usize::MAX));

        let within = |length| tokens.0.partition_point(|token| token.place.end <= length);
        let doubts = [
            statement.sure_length.map(within),
            quotes::sure_tokens(&tokens),
        ];
        let has_text_from = |&at: &usize| {
            tokens.0[at..]
                .iter()
                .any(|token| !token.is("( ) , ;") && !is_literal(token.kind))
        };
        let sure_tokens = doubts.into_iter().flatten().min().filter(has_text_from);

        let (mut text, mut sure_bytes) = (Vec::with_capacity(lower.len()), None);
        let mut has_concealed = account.is_some();
        for (at, replacement) in names::replacements(&tokens, lexicon).iter().enumerate() {
            let token = &tokens.0[at];
            if sure_tokens == Some(at) {
                sure_bytes = Some(text.len());
            }
            if !tokens.near(at, -1).touches(token) {
                text.push(b' ');
            }
            match (replacement, token.kind) {
                _ if quotes::is_alias_of_string(&tokens, at) => has_concealed = true,
                (Some(name), _) => {
                    write_name(name.as_bytes(), &mut text);
                    has_concealed = true;
                }
                (_, TokenKind::Name) => write_name(token.text, &mut text),
                (_, TokenKind::String) => text.push(b'?'),
                _ => text.extend_from_slice(token.text),
            }
        }
        if account.is_some() {
            text.extend_from_slice(b" ?");
        }
        let start =
            |length| Some([&normalise(&text[..length], true)?, CUT_MARK.as_bytes()].concat());
        Some(Self {
            whole: normalise(&text, statement.is_cut)?,
            sure_start: match sure_bytes {
                Some(length) => Some(start(length)?),
                None => None,
            },
            has_concealed,
        })
    }
}

fn is_literal(kind: TokenKind) -> bool {
    matches!(kind, TokenKind::String | TokenKind::Number)
}

/// In backticks, and apart from the name before.
fn write_name(name: &[u8], text: &mut Vec<u8>) {
    if text.last() == Some(&b'`') {
        text.push(b' ');
    }
    text.push(b'`');
    text.extend_from_slice(name);
    text.push(b'`');
}

/// A stored fingerprint, screened again. Any `?` in it may have been a string.
pub fn conceal(template: &Template, lexicon: &Lexicon) -> Template {
    let (start, _) = template
        .text()
        .split_once(CUT_MARK)
        .unwrap_or((template.text(), ""));
    let mut text = start.as_bytes().to_vec();
    for at in 0..text.len() {
        let is_in_name = (at > 0 && is_word_byte(text[at - 1]))
            || text.get(at + 1).is_some_and(|&next| is_word_byte(next));
        if text[at] == b'?' && !is_in_name {
            text[at] = STRING;
        }
    }
    let is_cut = start.len() < template.text().len();
    let statement = Redacted {
        text: &text,
        is_cut: false,
        sure_length: None,
    };
    let text = match Fingerprint::of(statement, lexicon) {
        Some(Fingerprint {
            sure_start: Some(start),
            ..
        }) => start,
        Some(Fingerprint {
            has_concealed: true,
            whole,
            ..
        }) if is_cut => [&whole, CUT_MARK.as_bytes()].concat(),
        Some(Fingerprint {
            has_concealed: true,
            whole,
            ..
        }) => whole,
        _ => return template.clone(),
    };
    Template::new(&String::from_utf8_lossy(&text))
}
