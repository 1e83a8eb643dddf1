//! Statements for mysqlslap, which reads one from each line.

use crate::logs::block::Padded;
use crate::logs::lexer;

/// What may start a statement when writes are asked for. Schema changes and administration never
/// may, nor anything that the `mysql` client would take for a command of its own.
const WRITES: [&str; 12] = [
    "select", "with", "insert", "update", "delete", "replace", "call", "set", "show", "begin",
    "commit", "rollback",
];

/// Words that make a SET change the server or an account, rather than its own session.
const ADMINISTRATION: [&str; 5] = ["global", "persist", "persist_only", "password", "role"];

/// Words that make a SELECT write, lock or stall.
const SIDE_EFFECTS: [&str; 17] = [
    "into",
    "update",
    "delete",
    "share",
    "procedure",
    "get_lock",
    "release_lock",
    "release_all_locks",
    "nextval",
    "setval",
    "sleep",
    "benchmark",
    "load_file",
    "master_pos_wait",
    "source_pos_wait",
    "master_gtid_wait",
    "wait_for_executed_gtid_set",
];

/// The statement on one line, without comments and with a semicolon at its end.
///
/// `None` for what cannot be sent again, and for all but a plain SELECT unless `writes` allows it.
pub fn line(statement: &[u8], writes: bool) -> Option<Vec<u8>> {
    let Flattened { mut text, code, .. } = flatten(statement)?;
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let words: Vec<&str> = code
        .split(|c| !is_word(c))
        .filter(|word| !word.is_empty())
        .collect();
    let is_allowed = match (writes, words.as_slice()) {
        (true, ["start", "transaction", ..]) => true,
        // MariaDB runs whatever follows the FOR.
        (true, ["set", "statement", rest @ ..]) => {
            let inner = rest.windows(2).find(|pair| pair[0] == "for");
            inner.is_some_and(|pair| pair[1] != "set" && WRITES.contains(&pair[1]))
        }
        (true, ["set", rest @ ..]) => !rest.iter().any(|word| ADMINISTRATION.contains(word)),
        (true, [first, ..]) => WRITES.contains(first),
        (false, ["select" | "with", ..]) => !code.contains(":=") && is_plain(&words),
        _ => false,
    };
    text.extend(b";\n");
    is_allowed.then_some(text)
}

fn is_plain(words: &[&str]) -> bool {
    let advances_sequence = words.windows(3).any(|run| run == ["next", "value", "for"]);
    !advances_sequence && !words.iter().copied().any(is_side_effect)
}

/// The server needs no space after a number, as in `1.0into`.
fn is_side_effect(word: &str) -> bool {
    if word.starts_with(|c: char| c.is_ascii_digit()) {
        SIDE_EFFECTS.iter().any(|&effect| word.ends_with(effect))
    } else {
        SIDE_EFFECTS.contains(&word)
    }
}

#[derive(Default)]
struct Flattened {
    text: Vec<u8>,
    /// The text outside quotes, and the quoted names of functions, in lower case.
    code: String,
    /// The last quoted name, until what follows it shows whether it is called.
    name: String,
}

impl Flattened {
    fn push(&mut self, byte: u8) {
        if byte == b'(' {
            self.code.push_str(&self.name);
        }
        if byte != b' ' {
            self.name.clear();
        }
        if byte != b' ' || self.text.last().is_some_and(|&last| last != b' ') {
            self.text.push(byte);
            self.code.push(char::from(byte.to_ascii_lowercase()));
        }
    }

    /// Copies a string or a quoted name. `None` if it is a name with a line break, which has no escape.
    fn push_quoted(&mut self, quoted: &[u8]) -> Option<()> {
        self.code.push(' ');
        if quoted[0] != b'\'' {
            self.name = String::from_utf8_lossy(quoted).to_ascii_lowercase();
        }
        let mut is_escaped = false;
        for &byte in quoted {
            let letter = match byte {
                b'\n' | b'\r' | 0 if quoted[0] == b'`' => return None,
                b'\n' => b'n',
                b'\r' => b'r',
                0 => b'0',
                _ => byte,
            };
            if letter != byte && !is_escaped {
                self.text.push(b'\\');
            }
            self.text.push(letter);
            is_escaped = byte == b'\\' && !is_escaped;
        }
        Some(())
    }
}

/// `None` if the text is cut short, holds several statements, or has a comment that the server runs.
fn flatten(statement: &[u8]) -> Option<Flattened> {
    let mut flat = Flattened::default();
    let mut rest = Some(statement).filter(|text| !lexer::is_cut_short(text))?;
    let mut has_ended = false;
    while let Some(&byte) = rest.first() {
        let mut length = 1;
        match (
            rest,
            lexer::comment_length(rest).filter(|&length| length > 0),
        ) {
            ([b'/', b'*', b'!', ..] | [b'/', b'*', b'M', b'!', ..] | [b'\\', ..], _) => {
                return None;
            }
            ([..=b' ' | b';', ..], comment) | (_, comment @ Some(_)) => {
                length = comment.unwrap_or(1);
                has_ended |= byte == b';';
                flat.push(b' ');
            }
            _ if has_ended => return None,
            ([b'\'' | b'"' | b'`', ..], _) => {
                length = lexer::quoted_length(Padded::new(rest))?;
                flat.push_quoted(&rest[..length])?;
            }
            _ => flat.push(byte),
        }
        rest = &rest[length..];
    }
    flat.text.truncate(flat.text.trim_ascii_end().len());
    Some(flat)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(statement: &str) -> Option<String> {
        line(statement.as_bytes(), false).map(|line| String::from_utf8(line).unwrap())
    }

    #[test]
    fn a_statement_becomes_one_line_with_the_same_meaning() {
        let statement = "/* app */ SELECT a, -- first\n\t`b  c` # second\nFROM t WHERE x = 'it''s;\n-- \\' #' AND y=1--2;\n";
        let expected = "SELECT a, `b  c` FROM t WHERE x = 'it''s;\\n-- \\' #' AND y=1--2;\n";
        assert_eq!(read(statement).unwrap(), expected);
    }

    #[test]
    fn plain_selects_pass() {
        for statement in [
            "(select 1) union (select 2)",
            "WITH r AS (SELECT 1) SELECT * FROM r",
            "select `update`, last_update from t where note = 'insert into t'",
        ] {
            assert!(read(statement).is_some(), "{statement}");
        }
    }

    #[test]
    fn whatever_writes_or_locks_needs_asking_for() {
        for statement in [
            "UPDATE t SET a = 1",
            "/* select */ DELETE FROM t",
            "WITH r AS (SELECT 1) DELETE FROM t",
            "select * from t for/**/update",
            "select * from t lock in share mode",
            "select a into outfile 'a.txt' from t",
            "select get_lock('a', 5)",
            "select 1e0into outfile 'a.txt'",
            "select `SLEEP` (5)",
            "select wait_for_executed_gtid_set('a')",
            "select next value for s",
            "select @a := 1",
            "start transaction",
            "set names utf8mb4",
            "set statement max_statement_time = 1 for update t set a = 1",
        ] {
            assert_eq!(read(statement), None, "{statement}");
            assert!(line(statement.as_bytes(), true).is_some(), "{statement}");
        }
    }

    #[test]
    fn some_statements_never_pass() {
        for statement in [
            "select 1; delete from t",
            "select 1 /*!50000 into outfile 'a.txt' */",
            "select 'cut sho",
            "select 1 \\G",
            "source other.sql",
            "drop table t",
            "SET GLOBAL slow_query_log = 0",
            "set @a = 1, @@persist.read_only = 1",
            "set password for a = 'b'",
            "set default role r for a",
            "set statement lock_wait_timeout = 1 for drop table t",
            "",
        ] {
            assert_eq!(line(statement.as_bytes(), true), None, "{statement}");
        }
    }

    proptest::proptest! {
        #[test]
        fn whatever_passes_is_one_line(tail in r#"[a-c '"`;#*/\\\n\r\x00-]{0,12}"#) {
            if let Some(first) = read(&format!("select {tail}")) {
                assert_eq!(first.find(['\n', '\r', '\0']), Some(first.len() - 1));
                assert!(!lexer::is_cut_short(first.as_bytes()));
            }
        }
    }
}
