//! Finds where what reads as code may be the inside of a string.
//!
//! Servers log the statements that they refuse too. When a value's quotes were not escaped, the
//! text between two of them lies outside any string, and only its grammar gives it away.

use std::sync::LazyLock;

use foldhash::HashSet;

use super::tokens::{Clause, SqlToken, SqlTokens, TokenKind, is_word_byte};

/// The keywords that can stand next to a string or a name.
static KEYWORDS: LazyLock<HashSet<&[u8]>> = LazyLock::new(|| {
    let words = "add after against algorithm all alter always analyze and any array as asc at \
        auto_increment begin between bigint binary bit blob bool boolean both by call cascade case \
        change char character charset check collate column columns comment commit constraint \
        convert create cross current current_date current_time current_timestamp data date datetime \
        day day_hour day_minute day_second decimal declare default delayed delete desc distinct \
        distinctrow div do double drop dumpfile duplicate else elseif empty enclosed end engine enum \
        error escape escaped event except exists expansion explain false fetch fields first float \
        following for force foreign from full fulltext function generated global group having high_priority \
        hour hour_minute hour_second if ignore in index infile inner insert int integer intersect \
        interval into is join json key language lateral leading left like limit lines load local \
        lock locked longblob longtext low_priority match mediumblob mediumint mediumtext member \
        microsecond minute minute_second mod mode modify month names natural nested next not nowait \
        null of offset on only optionally or order ordinality outer outfile over partition path \
        preceding primary procedure quarter query range read recursive references regexp replace return \
        returning right rlike rollback rollup row row_format rows second select separator session \
        set share signal signed skip smallint some sounds sql sql_big_result sql_buffer_result sql_cache \
        sql_calc_found_rows sql_no_cache sql_small_result sqlstate starting stored straight_join \
        table terminated text then time timestamp tinyblob tinyint tinytext to trailing trigger true \
        unbounded union unique unknown unsigned update use using value values varbinary varchar \
        view virtual wait week when where window with write xor year year_month zone";
    words.split(' ').map(str::as_bytes).collect()
});

/// How many of the tokens are surely code or a literal's mark, if not all are.
pub fn sure_tokens(tokens: &SqlTokens<'_>) -> Option<usize> {
    let first_string = (tokens.0.iter()).position(|token| token.kind == TokenKind::String);
    // Any string before the one that shows it may have been ended by a stray quote too.
    let stray =
        first_string.filter(|&first| (first..tokens.0.len()).any(|at| is_stray(tokens, first, at)));
    let doubts = [stray.map(|first| first + 1), other_quoting(tokens)];
    doubts.into_iter().flatten().min()
}

/// Whether this is the name in `SELECT 'text' name, …`. It is left out, since it could be a value's.
pub fn is_alias_of_string(tokens: &SqlTokens<'_>, at: usize) -> bool {
    let (token, next) = (&tokens.0[at], tokens.near(at, 1));
    tokens.near(at, -1).kind == TokenKind::String
        && token.clause == Clause::Select
        && is_identifier(token)
        && (next.is(", ) ; from union") || next.kind == TokenKind::Edge)
}

fn is_stray(tokens: &SqlTokens<'_>, first_string: usize, at: usize) -> bool {
    let (before, token, next) = (tokens.near(at, -1), &tokens.0[at], tokens.near(at, 1));
    if token.kind != TokenKind::String {
        // Two names in a row are one and its alias, or else prose.
        let takes_alias = matches!(token.clause, Clause::Select | Clause::Tables);
        return token.is_name()
            && next.is_name()
            && is_identifier(token)
            && is_identifier(next)
            && (!takes_alias || is_identifier(before));
    }
    let is_prefix = is_prefix(before) && !is_identifier(tokens.near(at, -2));
    let opens_oddly =
        at > first_string && !is_prefix && (is_identifier(before) || before.is(". ! )"));
    let closes_oddly =
        (is_identifier(next) && !is_alias_of_string(tokens, at + 1)) || next.is(". (");
    // Nothing before the first string can be a value, and `LIKE'a%'` is valid.
    let touches = match at == first_string {
        true => is_text(next) && token.touches(next),
        false => touches_text(tokens, at),
    };
    opens_oddly || closes_oddly || touches
}

/// Whether a quote of this token is next to a letter or digit, as an apostrophe or a quotation mark
/// in prose is.
pub fn touches_text(tokens: &SqlTokens<'_>, at: usize) -> bool {
    let (before, token, next) = (tokens.near(at, -1), &tokens.0[at], tokens.near(at, 1));
    (is_text(before) && before.touches(token) && !is_prefix(before))
        || (is_text(next) && token.touches(next))
}

fn is_text(token: &SqlToken<'_>) -> bool {
    token.is_name() || token.kind == TokenKind::Number
}

/// The `x` of `x'1F'`, or the character set in `_binary'…'`.
fn is_prefix(token: &SqlToken<'_>) -> bool {
    token.kind == TokenKind::Word && matches!(token.text, [b'x' | b'b' | b'n'] | [b'_', ..])
}

fn is_identifier(token: &SqlToken<'_>) -> bool {
    token.kind == TokenKind::Name
        || (token.kind == TokenKind::Word && !KEYWORDS.contains(token.text))
}

/// The first token that some server would take for the start of a string or of a quoted name, or
/// whose backticks it would pair otherwise.
fn other_quoting(tokens: &SqlTokens<'_>) -> Option<usize> {
    // In SJIS, GBK and Big5 a backtick can be the second byte of a letter.
    let may_hold_backtick =
        |token: &SqlToken<'_>| token.text.last().is_some_and(|last| !last.is_ascii());
    let mut may_be_inverted = false;
    tokens.0.iter().position(|token| {
        let is_odd_name =
            token.kind == TokenKind::Name && !token.text.iter().all(|&byte| is_word_byte(byte));
        may_be_inverted |= may_hold_backtick(token) || (is_odd_name && !token.text.is_ascii());
        // MariaDB's MSSQL mode has `[name]`, and MySQL's routines have `$$text$$`.
        (may_be_inverted && is_odd_name)
            || token.is("[")
            || (token.kind == TokenKind::Word && token.text.starts_with(b"$"))
    })
}
