use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::logs::Action;
use crate::templates::Disclosure;
use crate::templates::tests::{label, plain, send, word};
use crate::types::Template;

fn fingerprint(statement: impl AsRef<[u8]>) -> String {
    send(&mut plain(), Action::Sql(statement.as_ref()), 0)
}

#[test]
fn statements_of_one_kind_share_a_fingerprint() {
    for (template, statements) in [
        (
            "select a from t where id in (?)",
            &[
                "SELECT a FROM t WHERE id IN (1)",
                "select  `a`\nfrom t where id in(1,2, 3);",
                "select a from t where id in ('x', NULL, -4.5e-3, 0x1F)",
            ][..],
        ),
        (
            "select ? from t where a = ? and b is null",
            &[
                "select -1 from t where a=x'1F' and b is null",
                "select .5 from t where a = _binary 'x' and b IS NULL",
                "select TRUE from t where a = 'it''s' \"more\" and b is null",
            ],
        ),
        (
            "insert into t(a, b) values (?, now())",
            &[
                "INSERT INTO t (a,b) VALUES (1,NOW())",
                "insert into t(a, b) values ('(', now()), (2, now()), (3, 4)",
            ],
        ),
        (
            "select a - ? from orders_? limit ?",
            &[
                "select a-1 from orders_17 limit 10",
                "select a - 2 from `orders_9` limit 20, 10 -- page 3",
            ],
        ),
        (
            "select it's, a#b from t1",
            &["select `it's`, `a#b` /* it's */ from t1 # it's"],
        ),
        (
            "administrator command: quit",
            &["# administrator command: Quit;"],
        ),
        ("{empty}", &["/* ping */"]),
        (
            "{malformed}",
            &[
                "select 'secret",
                "select /* secret",
                "select `a, 'secret'",
                r"select 'a\', 'secret', 'b\', '",
            ],
        ),
    ] {
        for statement in statements {
            assert_eq!(fingerprint(statement), template, "{statement}");
        }
    }
}

#[test]
fn a_huge_statement_has_the_fingerprint_of_a_short_one() {
    for (start, item, end) in [
        ("insert into t values (0, 'a')", ", (123, 'secret')", ""),
        ("select a from t where id in (0", ", 123", ")"),
        ("select a from t where id in ('a'", ",'secret'", ")"),
        ("update t set a = '", "secret ", "'"),
    ] {
        for padding in 0..item.len() {
            let huge = format!("{}{start}{}{end}", " ".repeat(padding), item.repeat(10_000));
            assert_eq!(fingerprint(huge), fingerprint(format!("{start}{end}")));
        }
    }
    assert!(fingerprint(format!("select {}b", "a + ".repeat(10_000))).len() <= 1000);
}

#[test]
fn endless_kinds_of_statement_leave_the_known_ones_alone() {
    let (mut templater, mut rng) = (plain(), fastrand::Rng::with_seed(1));
    let mut run = |statement: &str| send(&mut templater, Action::Sql(statement.as_bytes()), 0);
    run("commit");
    let templates: BTreeSet<_> = (0..10_000)
        .map(|_| run(&format!("drop table {}", word(&mut rng))))
        .collect();
    assert!(templates.len() <= 2048 && templates.contains("{other}"));
    assert_eq!(run("COMMIT"), "commit");
    assert!(templater.overflowed() > 7000);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_literal_or_comment_survives(
        tokens in prop::collection::vec(prop_oneof![
            r"[a-y]{1,70} |`[a-y'#/* -]{1,70}`|[(),=+<] ",
            r#"'(Z|''|\\'|\\\\|["`#\n;]|/\*|-- ){0,40}' "#,
            r#""(Z|""|\\"|\\\\|['`#\n;]|/\*|-- ){0,40}" "#,
            r#"/\*[Z'"`#\n!+]{0,70}\*/ |(#|-- )[Z'"`/*]{0,70}\n"#,
            r" (-?7{1,20}(\.7+)?(e[+-]?7)?|0x7Z|x'7Z'|7,7, 7) ",
        ], 0..20)
    ) {
        let template = fingerprint(tokens.concat());
        prop_assert!(!template.contains(['z', '7']) && template != "{malformed}", "{}", template);
    }

    /// The values are written as a client would for the server's mode, or with no escapes at all.
    #[test]
    fn no_value_survives_in_any_mode_or_with_stray_quotes(seed: u64) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut templater = plain();
        for _ in 0..40 {
            let statement = generated(&mut rng);
            let template = send(&mut templater, Action::Sql(&statement), 0);
            prop_assert!(!template.contains("zq"), "{}\n{}", statement.escape_ascii(), template);
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Escaping {
    Default,
    NoBackslashEscapes,
    Sjis,
    /// Prose, pasted in with its apostrophes and quotations.
    None,
}

/// A statement with the marker `zq` in its values.
fn generated(rng: &mut fastrand::Rng) -> Vec<u8> {
    let modes = [
        Escaping::Default,
        Escaping::NoBackslashEscapes,
        Escaping::Sjis,
        Escaping::None,
    ];
    let (mode, quote) = (modes[rng.usize(..4)], b"''\""[rng.usize(..3)]);
    let shapes: [&[u8]; 6] = [
        b"update t set a=@, b=@, c = @ where d = @",
        b"insert into t (a, b) values (@, @), (@, 7)",
        b"select a from t where b in (@,@) and c like @ or d = @ order by e",
        b"select @, concat(@, a) from t -- note",
        b"call note(@, 5, @)",
        b"update `t\x83\x60` set `a` = @, `b\x83\x60` = @",
    ];
    let shape = shapes[rng.usize(..5 + usize::from(mode == Escaping::Sjis))];
    let mut statement = Vec::new();
    for &byte in shape {
        match byte {
            b'@' => statement.extend([&[quote], &value(rng, mode, quote)[..], &[quote]].concat()),
            _ => statement.push(byte),
        }
    }
    statement
}

fn value(rng: &mut fastrand::Rng, mode: Escaping, quote: u8) -> Vec<u8> {
    let escaped = "zq|zq| |,| and | = |'|\"|\\|\\|#|-- |/*|*/|`|\n|(|)|7|表";
    let prose = "zq|zq,|zq.|and|or|in|is|from|#4|--|O'zq|zq's|zq'|zq',|'zq'|'zq zq',|5'7|(zq)|zq\\";
    let pieces: Vec<_> = [escaped, prose][usize::from(mode == Escaping::None)]
        .split('|')
        .collect();
    let mut value = Vec::new();
    for _ in 0..rng.usize(..8) {
        match (pieces[rng.usize(..pieces.len())].as_bytes(), mode) {
            (piece, Escaping::None) => {
                value.extend((!value.is_empty()).then_some(b' '));
                value.extend(
                    piece
                        .iter()
                        .map(|&byte| if byte == b'\'' { quote } else { byte }),
                );
            }
            ([0xE8, ..], Escaping::Sjis) => value.extend(b"\x95\x5c"),
            (b"\\", Escaping::Default | Escaping::Sjis) => value.extend(br"\\"),
            (&[byte], _) if byte == quote => {
                let doubles = mode == Escaping::NoBackslashEscapes || rng.bool();
                value.extend([if doubles { quote } else { b'\\' }, quote]);
            }
            (piece, _) => value.extend(piece),
        }
    }
    if rng.u8(..60) == 0 {
        value.extend(b" zq".repeat(6000));
    }
    value
}

#[test]
fn nothing_is_text_after_a_string_that_may_end_elsewhere() {
    let long = format!(r"update t set home='C:\', pw='{}'", "hunter2 ".repeat(3000));
    for (statement, template) in [
        (
            &b"update t set note='O'Brien has HIV, says D'Arcy'"[..],
            "update t set note = ? …",
        ),
        (
            br"update t set home='C:\', pw='hunter2#x'",
            "update t set home = ? …",
        ),
        (long.as_bytes(), "update t set home = ? …"),
        (
            b"update t set home='\x97\\\x92\xe8\x95\\', note='bob jones, flat #4'",
            "update t set home = ? …",
        ),
        (
            br"insert into t values ('it\'s', secret)",
            "insert into t values (?) …",
        ),
        (
            br"insert into t values ('it\'s', 5, 'b');",
            "insert into t values (?)",
        ),
        (b"select /*!50000 'a*/ secret /*!' */", "select …"),
        (
            b"select a from [it's] where b = ' secret #'",
            "select a from …",
        ),
        (b"select $$secret$$", "select …"),
        (
            br#"select "5"7 is secret, from "secret" and secret"" from t"#,
            "select ? …",
        ),
        (
            b"update t set a='boys', is (secret) 'girls'",
            "update t set a = ? …",
        ),
        (
            b"select 'a' kind, b from t where c = 'd' and e > now() - interval '1' day",
            "select ?, b from t where c = ? and e > now() - interval ? day",
        ),
    ] {
        assert_eq!(fingerprint(statement), template);
    }
}

#[test]
fn an_escaped_quote_costs_no_detail_once_the_statement_is_known() {
    let mut templater = plain();
    let mut run = |name: &str| {
        let statement = format!("select a from t where b = '{name}' and c = 1");
        send(&mut templater, Action::Sql(statement.as_bytes()), 0)
    };
    assert_eq!(run(r"O\'Brien"), "select a from t where b = ? …");
    assert_eq!(run("Smith"), "select a from t where b = ? and c = ?");
    assert_eq!(run(r"O\'Brien"), "select a from t where b = ? and c = ?");
}

#[test]
fn a_database_or_a_value_in_a_rare_place_stays_too() {
    for statement in [
        "select nextval(acme.order_seq)",
        "drop index i on acme.orders",
        "explain acme.orders",
        r#"insert into t values (trim(both "x" from "acme"))"#,
        r#"select a from t where c in (trim(leading "0" from "acme"))"#,
    ] {
        let template = fingerprint(statement);
        assert!(!template.contains("acme"), "{template}");
    }
}

#[test]
fn accounts_are_masked_and_databases_get_labels() {
    for (statement, template) in [
        (
            "create user annsmith@localhost identified by 'x'",
            "create user ?",
        ),
        ("DROP USER IF EXISTS `annsmith`", "drop user ?"),
        ("grant select on acme.* to annsmith", "grant ?"),
        (
            "set password for annsmith = password('x')",
            "set password ?",
        ),
        ("show grants for annsmith", "show grants ?"),
        (
            "create definer=annsmith@annspc view v as select 1",
            "create definer = ? @? view v as select ?",
        ),
        ("use Acme", "use DB"),
        ("use shop_17", "use shop_?"),
        ("drop database if exists acme", "drop database if exists DB"),
        ("show tables from `acme`", "show tables from DB"),
        (
            "show columns from t from acme",
            "show columns from t from DB",
        ),
        ("call acme.report(1)", "call DB.report(?)"),
        (
            "insert into acme.t (a) values (1)",
            "insert into DB.t(a) values (?)",
        ),
        (
            "select acme.t.a, u.b from `acme`.`t` join mysql.user u on u.a = t.a, acme.v",
            "select DB.t.a, u.b from DB.t join mysql.user u on u.a = t.a, DB.v",
        ),
        (
            "select extract(year from o.made), @@session.x from o",
            "select extract(year from o.made), @@session.x from o",
        ),
    ] {
        let template = template.replace("DB", &label("acme"));
        assert_eq!(fingerprint(statement), template);
        let stored = Template::new(&template);
        assert_eq!(Disclosure::default().conceal(&stored), stored);
    }
}

#[test]
fn what_is_really_one_statement_has_one_fingerprint() {
    let terms = |term: &str, count| term.repeat(count);
    for (template, statements) in [
        (
            "savepoint ?",
            [
                "SAVEPOINT `f9a01fe8_4195_41fe`;".into(),
                "savepoint kqzmw".into(),
            ],
        ),
        (
            "rollback to savepoint ?",
            [
                "ROLLBACK TO SAVEPOINT s14_x1".into(),
                "rollback to savepoint trans2".into(),
            ],
        ),
        (
            "drop temporary table tmp_?",
            [
                "drop temporary table tmp_kqzmw".into(),
                "drop temporary table tmp_a9fd1c".into(),
            ],
        ),
        (
            "select a from import_?",
            [
                "select a from import_a9fd1ce996655f23".into(),
                "select a from import_f9a01fe8_4195_41fe_abcd_9cf32d1634b4".into(),
            ],
        ),
        (
            "update t set a = case when (id = ?) then ? else ? end where id in (?)",
            [1, 40].map(|rows| {
                format!(
                    "update t set a = case {}else null end where id in (1)",
                    terms("when (id = 1) then -2 ", rows)
                )
            }),
        ),
        (
            "select a from t where (a = ? and b in (?)) order by a",
            [0, 40].map(|rows| {
                format!(
                    "select a from t where {}(a = 1 and b in (2)) order by a",
                    terms("(a = 'x' and b in (1, 2)) or ", rows)
                )
            }),
        ),
        (
            "select a from t where (a = ?)",
            [1, 9000]
                .map(|rows| format!("select a from t where ({}a = 1)", terms("a = 12 or ", rows))),
        ),
    ] {
        for statement in statements {
            assert_eq!(fingerprint(statement), template);
        }
    }
    let apart = "select a from t where a = ? or b = ? or a = ? and c = ?";
    assert_eq!(fingerprint(apart), apart);
}

#[test]
fn double_quotes_hold_names_only_where_they_show_the_mode() {
    for (statement, template) in [
        (
            r#"SELECT "b"."data", "x" AS "y" FROM "cache" "b" WHERE "cid" = 'p0' ORDER BY "cid""#,
            "select b.data, x as y from cache b where cid = ? order by cid",
        ),
        (
            r#"insert into "t" ("a", "b") values ("secret", 1)"#,
            "insert into t(a, b) values (?)",
        ),
        (
            r#"update "t" set "a" = "secret" where "b" in ("secret")"#,
            "update t set a = ? where b in (?)",
        ),
        (
            r#"select "secret", trim("x" from "secret") from t"#,
            "select ?, trim(? from ?) from t",
        ),
    ] {
        assert_eq!(fingerprint(statement), template);
    }
}

#[test]
fn what_an_older_release_let_through_is_concealed() {
    for (stored, concealed) in [
        (
            "update t set note = ? brien has hiv, says ?",
            "update t set note = ? …",
        ),
        ("update t set home = ? hunter2", "update t set home = ? …"),
        (
            "create user annsmith @localhost identified by ?",
            "create user ?",
        ),
        (
            "select a from orders_? where b = ? and c in (?) limit ?",
            "",
        ),
        ("select a from t where b = ? …", ""),
        ("GET {image}", ""),
    ] {
        let expected = if concealed.is_empty() {
            stored
        } else {
            concealed
        };
        assert_eq!(
            Disclosure::default().conceal(&Template::new(stored)).text(),
            expected
        );
    }
}
