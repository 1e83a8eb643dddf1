use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn templater(routes: &[&str], exclude: &[&str]) -> Result<Templater> {
    let owned = |texts: &[&str]| texts.iter().map(|&text| text.into()).collect::<Vec<_>>();
    Templater::new(&owned(routes), &owned(exclude))
}

fn plain() -> Templater {
    templater(&[], &[]).unwrap()
}

/// The template of a request whose window closes at once.
fn send(templater: &mut Templater, action: Action<'_>, status: u16) -> String {
    if templater.is_crowded() {
        templater.compact();
    }
    let slot = templater.slot(&Request {
        action,
        status,
        ..Request::default()
    });
    slot.map_or("excluded".into(), |slot| {
        templater.template(slot).to_string()
    })
}

fn answer(templater: &mut Templater, line: &str, status: u16) -> String {
    let (method, target) = line.split_once(' ').unwrap_or(("GET", line));
    let (method, target) = (method.as_bytes(), target.as_bytes());
    send(
        templater,
        Action::Http {
            method,
            target,
            query: b"",
        },
        status,
    )
}

fn get(templater: &mut Templater, line: &str) -> String {
    answer(templater, line, 200)
}

/// The template after so many requests.
fn repeat(templater: &mut Templater, line: &str, times: usize) -> String {
    (0..times).fold(String::new(), |_, _| get(templater, line))
}

fn fingerprint(statement: &str) -> String {
    send(&mut plain(), Action::Sql(statement.as_bytes()), 0)
}

fn word(rng: &mut fastrand::Rng) -> String {
    (0..rng.usize(6..12)).map(|_| rng.lowercase()).collect()
}

#[test]
fn values_are_masked_by_shape_however_often_they_come() {
    for (line, template) in [
        ("/items/42", "GET /items/{id}"),
        (
            "DELETE /o/ece80799-5c57-422e-938e-fef996d4480f/x",
            "DELETE /o/{id}/x",
        ),
        ("/blob/d41d8cd98f00b204e9800998ecf8427e", "GET /blob/{id}"),
        ("/day/2025-06-10", "GET /day/{id}"),
        ("/u/ann@example.com", "GET /u/{id}"),
        ("/u/ann%40example.com", "GET /u/{id}"),
        ("/reset/xDJT1Kq9Zg_dOUAFgcAg", "GET /reset/{id}"),
        ("/reset/VPbdWukfXO", "GET /reset/{id}"),
        ("/reset/qwhzkdmvbxnrtplsgfjcyaeu", "GET /reset/{id}"),
        ("/cart;jsessionid=ABC?b=1&a=2#top", "GET /cart?a&b"),
        ("/go/key=secret", "GET /go/*"),
        ("/?secret", "GET /?*"),
        (
            "/?s=secret&utm_source=mail&ids[3]=1&ids%5B4%5D=2",
            "GET /?ids&s",
        ),
        ("/?utm_source=mail", "GET /"),
        ("/api/v2/getUserProfile", "GET /api/v2/getUserProfile"),
        ("/oauth2//wp-login.php", "GET /oauth2/wp-login.php"),
        ("http://ann:secret@example.com/items/7", "GET /items/{id}"),
        ("example.com:8080/items/7?a=1", "GET /items/{id}?a"),
        ("http://example.com?next=/secret", "GET /"),
        (
            "/1/2/3/4/5/6/7/8/9/10",
            "GET /{id}/{id}/{id}/{id}/{id}/{id}/{id}/{id}/**",
        ),
        ("/private/ann.JPG?v=3", "GET {image}"),
        ("HEAD /app.3f2a.js", "HEAD {script}"),
        (r"\/items\/7?next=\/secret", "GET /items/{id}?next"),
        ("SECRET /", "OTHER /"),
        ("CONNECT example.com:443", "{malformed}"),
    ] {
        assert_eq!(repeat(&mut plain(), line, 100), template);
    }
}

#[test]
fn a_token_that_looks_like_a_name_is_known_by_its_fellows() {
    let mut templater = plain();
    repeat(&mut templater, "/board/eTLqN9Qs99", 30);
    assert_eq!(
        repeat(&mut templater, "/board/kqzmwhrTbd", 100),
        "GET /board/{id}"
    );
    assert_eq!(
        repeat(&mut templater, "/board/permission", 100),
        "GET /board/permission"
    );
}

#[test]
fn no_visitor_is_named_from_the_first_window_on() {
    for visits in [1, 3, 12] {
        let (mut templater, mut rng) = (plain(), fastrand::Rng::with_seed(visits));
        let mut templates = BTreeSet::new();
        for _ in 0..500 {
            let name = format!("zz{}", word(&mut rng));
            for _ in 0..visits {
                for line in ["/NAME", "/users/NAME/posts", "/find?q=NAME", "/keys?NAME=1"] {
                    templates.insert(get(&mut templater, &line.replace("NAME", &name)));
                }
            }
        }
        assert!(
            !format!("{templates:?}{:?}", templater.save()).contains("zz"),
            "{templates:?}"
        );
        assert!(templates.contains("GET /users/*/posts") && templates.contains("GET /find?q"));
    }
}

#[test]
fn visitors_who_come_in_bursts_are_masked_once_they_prove_many() {
    let (mut templater, mut rng) = (plain(), fastrand::Rng::with_seed(1));
    let lines: Vec<_> = (0..600)
        .map(|_| format!("/users/{}", word(&mut rng)))
        .collect();
    let templates: Vec<_> = lines
        .iter()
        .map(|line| repeat(&mut templater, line, 60))
        .collect();
    assert!(
        templates[14..]
            .iter()
            .all(|template| template == "GET /users/*")
    );
    assert_eq!(get(&mut templater, &lines[0]), "GET /users/*");
    assert_eq!(repeat(&mut templater, "/users/me", 5000), "GET /users/me");
}

#[test]
fn dated_titles_become_one_route() {
    for posts in [10, 40, 2000] {
        let (mut templater, mut rng) = (plain(), fastrand::Rng::with_seed(1));
        let titles: Vec<_> = (0..posts)
            .map(|_| [(); 3].map(|()| word(&mut rng)).join("-"))
            .collect();
        let mut visit = || {
            let title = &titles[(rng.f64().powi(2) * posts as f64) as usize];
            get(&mut templater, &format!("/2024/05/{title}/"))
        };
        let templates: BTreeSet<_> = (0..5000).map(|_| visit()).collect();
        assert_eq!(Vec::from_iter(templates), ["GET /{id}/{id}/*/"], "{posts}");
    }
}

#[test]
fn a_scan_evicts_no_route_whatever_it_is_answered() {
    let routes = [
        "/login",
        "/api/orders",
        "/api/user-profile",
        "/api/reset-my-password",
        "/api/orders?page=1",
    ];
    for status in [404, 200, 302, 503] {
        let (mut templater, mut rng) = (plain(), fastrand::Rng::with_seed(1));
        let before = routes.map(|route| repeat(&mut templater, route, 400));
        assert!(before.iter().all(|template| !template.contains('*')));
        let mut junk = BTreeSet::new();
        for _ in 0..30_000 {
            let start = ["/", "/api/", "/api/orders?", "/login/"][rng.usize(..4)];
            // Short names are few at each position, and fill the tree instead.
            let rest = match rng.bool() {
                true => word(&mut rng),
                false => [(); 5].map(|()| rng.lowercase().to_string()).join("/"),
            };
            junk.insert(answer(
                &mut templater,
                &format!(
                    "{start}{rest}{}",
                    if start.ends_with('?') { "=1" } else { "" }
                ),
                status,
            ));
        }
        assert_eq!(
            routes.map(|route| get(&mut templater, route)),
            before,
            "{status}"
        );
        assert!(
            junk.len() <= if status == 404 { 2 } else { 200 },
            "{status}: {}",
            junk.len()
        );
        assert_eq!(
            repeat(&mut templater, "/signup", 400),
            "GET /signup",
            "{status}"
        );
    }
}

#[test]
fn a_site_too_large_for_the_tree_still_has_its_upper_routes_learned() {
    let (mut templater, mut rng) = (plain(), fastrand::Rng::with_seed(1));
    let mut visit = || {
        let [a, b, c] = [(); 3].map(|()| rng.char('g'..='z'));
        (
            get(&mut templater, &format!("/{a}/{b}/{c}")),
            format!("GET /{a}/{b}/"),
        )
    };
    let visits: Vec<_> = (0..50_000).map(|_| visit()).collect();
    assert!(
        visits[45_000..]
            .iter()
            .all(|(template, start)| template.starts_with(start))
    );
}

#[test]
fn an_error_on_a_known_route_counts_under_it() {
    let mut templater = plain();
    repeat(&mut templater, "/items/1", 50);
    assert_eq!(answer(&mut templater, "/items/2", 404), "GET /items/{id}");
    assert_eq!(answer(&mut templater, "/.env", 404), "GET {unknown}");
}

#[test]
fn rules_outlast_a_restart_and_come_with_a_model() {
    let lines = ["/api/orders/7?full=1", "POST /", "/docs/"];
    let mut first = plain();
    let learned = lines.map(|line| repeat(&mut first, line, 100));
    let (mut restarted, mut other_node) = (plain(), plain());
    restarted.restore(&first.save());
    other_node.pin(&learned.clone().map(|text| Template::new(&text)));
    for templater in [&mut restarted, &mut other_node] {
        assert_eq!(lines.map(|line| get(templater, line)), learned);
    }
}

#[test]
fn patterns_and_exclusions_come_first() {
    let routes = ["/users/{name}/posts", "POST /docs/**"];
    let mut templater = templater(&routes, &["/healthz", "SELECT 1", "set"]).unwrap();
    assert_eq!(
        repeat(&mut templater, "/users/ann/posts?x=1", 100),
        "GET /users/{name}/posts"
    );
    assert_eq!(get(&mut templater, "POST /docs/a/b.png"), "POST /docs/**");
    assert_eq!(get(&mut templater, "/docs/a/b.png"), "GET {image}");
    assert_eq!(get(&mut templater, "HEAD /healthz?probe=1"), "excluded");
    for (statement, is_excluded) in [
        ("select 2", true),
        ("SET NAMES utf8", true),
        ("settle", false),
        ("select a", false),
    ] {
        for _ in 0..2 {
            let template = send(&mut templater, Action::Sql(statement.as_bytes()), 0);
            assert_eq!(template == "excluded", is_excluded, "{statement}");
        }
    }
    for bad in ["users", "FETCH /a", "/a?b", "/a*"] {
        assert!(format!("{:#}", self::templater(&[bad], &[]).err().unwrap()).contains(bad));
    }
}

#[test]
fn training_folds_the_names_that_nodes_showed_at_a_position_with_many() {
    let names = (b'a'..=b'z')
        .flat_map(|a| (b'g'..=b'j').map(move |b| format!("GET /users/{}{}", a as char, b as char)));
    let texts = names.chain(["GET /api/orders".into(), "select ?".into()]);
    let counts: Vec<_> = texts.map(|text| (Template::new(&text), 100)).collect();
    let merged = generalise(&counts);
    assert_eq!(merged.len(), 26 * 4);
    assert!(
        merged
            .values()
            .all(|template| template.text() == "GET /users/*")
    );

    let rules = Rules::new(&["GET /*/*", "GET /users/*"].map(Template::new));
    let cover = |text| rules.cover(&Template::new(text)).map(Template::text);
    assert_eq!(cover("GET /users/ann"), Some("GET /users/*"));
    assert_eq!(cover("GET /teams/red"), Some("GET /*/*"));
    assert_eq!(cover("POST /users/ann"), None);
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
            assert_eq!(fingerprint(&huge), fingerprint(&format!("{start}{end}")));
        }
    }
    assert!(fingerprint(&format!("select {}b", "a + ".repeat(10_000))).len() <= 1000);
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
        let template = fingerprint(&tokens.concat());
        prop_assert!(!template.contains(['z', '7']) && template != "{malformed}", "{}", template);
    }

    #[test]
    fn any_bytes_give_a_short_printable_template(bytes in prop::collection::vec(prop_oneof![any::<u8>(), prop::sample::select(&b"/?&=.%;'`(),-9a "[..])], 0..300)) {
        let target = [b"/", &bytes[..]].concat();
        for action in [Action::Sql(&bytes), Action::Http { method: b"GET", target: &target, query: &bytes }] {
            let mut templater = plain();
            let template = (0..25).fold(String::new(), |_, _| send(&mut templater, action, 200));
            prop_assert!(template.len() <= 1000 && !template.contains(char::is_control), "{:?}", template);
        }
    }
}
