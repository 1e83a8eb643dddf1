//! The names in a statement that do not leave as they are: those of accounts, databases, savepoints
//! and temporary tables.

use foldhash::HashSet;

use super::quotes::touches_text;
use super::tokens::{BEFORE_TABLE, Clause, SqlTokens, TokenKind};
use crate::logs::span;
use crate::templates::lexicon::Lexicon;

/// All after one of these is about accounts.
const ACCOUNT_STATEMENTS: [&[&str]; 9] = [
    &["create drop alter rename", "user role"],
    &["create", "or", "replace", "user role"],
    &["grant revoke"],
    &["set", "password role"],
    &["set", "default", "role"],
    &["set", "session", "authorization"],
    &["show", "grants"],
    &["show", "create", "user"],
    &["kill"],
];

/// Only in these can a name before a dot be a table's or an alias, outside the list of tables.
const DATA_STATEMENTS: &str = "select insert update delete replace with set do explain (";

/// Where the words end that a statement about accounts starts with.
pub fn account_start(tokens: &SqlTokens<'_>) -> Option<usize> {
    let mut starts = (0..tokens.0.len()).filter(|&at| at == 0 || tokens.0[at - 1].is(";"));
    starts.find_map(|start| {
        let fits = |words: &&&[&str]| {
            (words.iter().zip(0..)).all(|(any, step)| tokens.near(start, step).is(any))
        };
        let end = start + ACCOUNT_STATEMENTS.iter().find(fits)?.len();
        // `SET role = …` is a column's or a variable's.
        (!tokens.near(end, 0).is("=") || tokens.near(end, -1).is("password")).then_some(end)
    })
}

/// Decides what each word in double quotes is. It is a name only if one stands where no string can,
/// and then only in the places of names, since a client can mistake the server's mode.
pub fn settle_double_quotes(tokens: &mut SqlTokens<'_>) {
    let is_quoted = |tokens: &SqlTokens<'_>, at: usize| tokens.0[at].kind == TokenKind::Quoted;
    let has_stray_quote = || {
        let is_string = |at: usize| tokens.0[at].kind == TokenKind::String;
        (0..tokens.0.len())
            .any(|at| (is_quoted(tokens, at) || is_string(at)) && touches_text(tokens, at))
    };
    let shows_mode = (0..tokens.0.len()).any(|at| {
        is_quoted(tokens, at)
            && tokens.0[at].clause == Clause::Tables
            && BEFORE_TABLE.iter().any(|word| tokens.near(at, -1).is(word))
    });
    let is_ansi = shows_mode && !has_stray_quote();
    for at in 0..tokens.0.len() {
        if is_quoted(tokens, at) {
            let is_name = is_ansi && is_place_of_name(tokens, at);
            tokens.0[at].kind = if is_name {
                TokenKind::Name
            } else {
                TokenKind::String
            };
        }
    }
}

fn is_place_of_name(tokens: &SqlTokens<'_>, at: usize) -> bool {
    let (before, next) = (tokens.near(at, -1), tokens.near(at, 1));
    let is_listed = before.is(", (") || before.kind == TokenKind::Name;
    let is_compared = next.is("= < > ! is in like not between")
        && before.is("where and or not on set when having update ( ,");
    match tokens.0[at].clause {
        Clause::Values => false,
        _ if before.is(". as") || next.is(".") || is_compared => true,
        Clause::Tables => is_listed || BEFORE_TABLE.iter().any(|word| before.is(word)),
        Clause::Columns => is_listed,
        Clause::Select => is_listed || before.is("select distinct"),
        _ => before.is("by") && tokens.near(at, -2).is("order group"),
    }
}

/// For each token, what takes its place if it is such a name.
pub fn replacements(tokens: &SqlTokens<'_>, lexicon: &Lexicon) -> Vec<Option<String>> {
    let names_where = |test: fn(&SqlTokens<'_>, usize) -> bool| -> HashSet<&[u8]> {
        let places = (0..tokens.0.len()).filter(|&at| tokens.0[at].is_name() && test(tokens, at));
        places.map(|at| tokens.0[at].text).collect()
    };
    let (databases, temporaries) = (names_where(qualifies_table), names_where(is_temporary));
    let replace = |at: usize| {
        let token = Some(&tokens.0[at]).filter(|token| token.is_name())?;
        let is_qualifier = tokens.near(at, 1).is(".") && !tokens.near(at, -1).is(".");
        let text = if is_account(tokens, at) || is_savepoint(tokens, at) {
            "?".to_owned()
        } else if (is_qualifier && databases.contains(token.text)) || is_database(tokens, at) {
            spell_database(token.text, lexicon)
        } else if temporaries.contains(token.text) {
            spell_temporary(token.text, lexicon)
        } else {
            return None;
        };
        (text.as_bytes() != token.text).then_some(text)
    };
    (0..tokens.0.len()).map(replace).collect()
}

/// Either name in `DEFINER = ann@localhost`.
fn is_account(tokens: &SqlTokens<'_>, at: usize) -> bool {
    let near = |step| tokens.near(at, step);
    let is_definer = |equals: isize| near(equals).is("=") && near(equals - 1).is("definer");
    is_definer(-1) || (near(-1).is("@") && is_definer(-3))
}

fn is_savepoint(tokens: &SqlTokens<'_>, at: usize) -> bool {
    at + 1 == tokens.0.len() - usize::from(tokens.near(at, 1).is(";"))
        && tokens.near(0, 0).is("savepoint release rollback")
        && tokens.near(at, -1).is("savepoint to")
}

/// The `shop` in `FROM shop.orders`, `shop.orders.id` or `shop.total()`.
fn qualifies_table(tokens: &SqlTokens<'_>, at: usize) -> bool {
    let near = |step| tokens.near(at, step);
    near(1).is(".")
        && !near(-1).is(". @")
        && (near(0).clause == Clause::Tables
            || near(3).is(". (")
            || (near(-1).is("for") && near(-2).is("value"))
            || (near(-1).is("(") && near(-2).is("nextval lastval setval"))
            || (near(-1).is("on") && !tokens.near(0, 0).is(DATA_STATEMENTS))
            || (at == 1 && near(-1).is("explain"))
            || (near(0).clause == Clause::Other && !tokens.near(0, 0).is(DATA_STATEMENTS)))
}

/// The `shop` in `USE shop`, `DROP DATABASE shop` or `SHOW TABLES FROM shop`.
fn is_database(tokens: &SqlTokens<'_>, at: usize) -> bool {
    let (verb, before) = (tokens.near(0, 0), tokens.near(at, -1));
    if before.is("use") {
        return at == 1 || tokens.near(at, -2).is(";");
    }
    if !verb.is("create drop alter show") || tokens.0[at].is("if") {
        return false;
    }
    let earlier = || tokens.0[..at - 1].iter();
    let is_table = || {
        earlier().any(|word| word.is("columns fields index indexes keys"))
            && !earlier().any(|word| word.is("from in"))
    };
    before.is("database schema")
        || (before.is("exists")
            && tokens
                .0
                .iter()
                .take(4)
                .any(|word| word.is("database schema")))
        || (verb.is("show") && before.is("from in") && !is_table())
}

fn is_temporary(tokens: &SqlTokens<'_>, at: usize) -> bool {
    let token = &tokens.0[at];
    let is_declared = tokens.near(0, 1).is("temporary")
        && tokens.near(at, -1).is("table exists")
        && !token.is("if")
        && !tokens.near(at, 1).is(".");
    let starts: [&[u8]; 4] = [b"tmp_", b"temp_", b"_tmp", b"#sql"];
    let is_alias = tokens.near(at, -1).is(") as");
    is_declared
        || (token.clause == Clause::Tables
            && !is_alias
            && starts.iter().any(|start| token.text.starts_with(start)))
}

/// A shard's number is left to be masked, as in any other name.
fn spell_database(name: &[u8], lexicon: &Lexicon) -> String {
    let last = name.iter().rposition(|&byte| byte == b'_');
    let is_number =
        |text: &[u8]| text == b"?" || span(text, |byte| byte.is_ascii_digit()).1.is_empty();
    match last.filter(|&at| is_number(&name[at + 1..]) && lexicon.public(name).is_none()) {
        Some(at) if lexicon.public(&name[..at]).is_some() => String::from_utf8_lossy(name).into(),
        _ => lexicon.spell(name).into(),
    }
}

/// The route words that the name starts with, and `?` for the rest.
fn spell_temporary(name: &[u8], lexicon: &Lexicon) -> String {
    let mut text = String::new();
    for part in name.split(|&byte| byte == b'_') {
        match lexicon.public(part) {
            Some(word) => text.extend([&*word, "_"]),
            None => return text + "?",
        }
    }
    text.pop();
    text
}
