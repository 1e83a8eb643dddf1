use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use anyhow::Result;

use super::lexicon::Label;
use super::*;
use crate::logs::{Action, Request};
use crate::types::Template;

fn templater(routes: &[&str], exclude: &[&str]) -> Result<Templater> {
    let owned = |texts: &[&str]| texts.iter().map(|&text| text.into()).collect::<Vec<_>>();
    Templater::new(Disclosure::new(&owned(routes), &[], None)?, &owned(exclude))
}

pub fn label(name: &str) -> String {
    Label::of(name.as_bytes()).text().into()
}

pub fn plain() -> Templater {
    templater(&[], &[]).unwrap()
}

/// The template of a request whose window closes at once.
pub fn send(templater: &mut Templater, action: Action<'_>, status: u16) -> String {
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

pub fn word(rng: &mut fastrand::Rng) -> String {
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
        ("/date/2025-06-10", "GET /date/{id}"),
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
    for bad in ["users", "FETCH /a", "/a?b=*", "/{#3fa}", "/a*"] {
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
fn a_frequent_name_is_text_only_if_it_is_made_of_route_words() {
    // Stored history and models hold labels, so a name's must never change.
    assert_eq!(label("acme"), "{#e97}");
    for (line, name, template) in [
        ("/users/NAME/feed", "ann.smith", "GET /users/NAME/feed"),
        ("/webhook/NAME", "k3vq9xzp", "GET /webhook/NAME"),
        ("/keys/NAME", "AKIAIOSFODNN7EXAMPLE", "GET /keys/NAME"),
        ("/NAME/invoices", "Acme", "GET /NAME/invoices"),
        ("/find?NAME=1&q=NAME", "annsmith", "GET /find?q&NAME"),
        ("/?action=NAME", "annsmith", "GET /?action=NAME"),
        (
            "/NAME/7",
            "%D1%82%D0%BE%D0%B2%D0%B0%D1%80",
            "GET /NAME/{id}",
        ),
    ] {
        let sent = repeat(&mut plain(), &line.replace("NAME", name), 100);
        assert_eq!(sent, template.replace("NAME", &label(name)));
        let disclosure = Disclosure::new(&[], &[name.to_lowercase()], None).unwrap();
        let mut revealing = Templater::new(disclosure, &[]).unwrap();
        assert!(!repeat(&mut revealing, &line.replace("NAME", name), 100).contains("{#"));
    }
    for spelling in ["%d1%8f", r"\xD1\x8F", r"\u044f", "я"] {
        let template = repeat(&mut plain(), &format!("/{spelling}"), 100);
        assert_eq!(template, format!("GET /{}", label("я")));
    }
}

#[test]
fn a_model_brings_labels_and_operations_but_no_text() {
    let lines = ["/org/acme/invoices", "/api.php?action=parse&acme=1"];
    let labelled = lines.map(|line| repeat(&mut plain(), line, 100));
    let older = ["GET /org/acme/invoices", "GET /api.php?acme&action=parse"];
    for vocabulary in [labelled.each_ref().map(String::as_str), older] {
        for earlier_requests in [0, 1] {
            let (mut node, mut restarted) = (plain(), plain());
            repeat(&mut node, lines[0], earlier_requests);
            node.pin(&vocabulary.map(Template::new));
            restarted.restore(&node.save());
            assert_eq!(lines.map(|line| get(&mut node, line)), labelled);
            assert_eq!(lines.map(|line| get(&mut restarted, line)), labelled);
        }
    }

    let older = ["GET /org/acme/invoices", "GET /api.php?acme&action"];
    let rules = Rules::new(&older.map(Template::new));
    let cover = |text: &String| rules.cover(&Template::new(text)).unwrap().text();
    assert_eq!(labelled.each_ref().map(cover), older);
}

#[test]
fn a_placeholder_masks_its_position_for_all_below() {
    let routes = [
        "/users/{name}",
        "/org/acme/{team}/posts",
        "/{lang}/about",
        "/товар/{id}",
        "/typo",
    ];
    let mut templater = templater(&routes, &["/healthy", "select 1"]).unwrap();
    for (line, template) in [
        ("/users/admin/feed?page=2", "GET /users/{name}/feed?page"),
        ("/org/acme/billing", "GET /org/acme/{team}"),
        ("/org/acme/billing/files/", "GET /org/acme/{team}/files/"),
        ("/api/orders", "GET /api/orders"),
        ("/en/about/team", "GET /{lang}/about/team"),
        ("/%D1%82%D0%BE%D0%B2%D0%B0%D1%80/5", "GET /товар/{id}"),
    ] {
        assert_eq!(repeat(&mut templater, line, 100), template);
        let (mut other_node, stored) = (
            self::templater(&routes, &[]).unwrap(),
            Template::new(template),
        );
        assert_eq!(other_node.disclosure().conceal(&stored), stored);
        other_node.pin(&[stored]);
        assert_eq!(get(&mut other_node, line), template);
    }
    let unmatched = Vec::from_iter(templater.unmatched_patterns());
    assert_eq!(
        unmatched,
        ["/org/acme/{team}/posts", "/typo", "/healthy", "select 1"]
    );
    let leaked = Template::new("GET /users/ann.smith/feed");
    assert_eq!(
        templater.disclosure().conceal(&leaked).text(),
        "GET /users/{name}/feed"
    );
}

#[test]
fn an_operation_in_the_query_is_part_of_the_route() {
    for (line, template) in [
        (
            "/index.php?title=Help&action=history",
            "GET /index.php?action=history&title",
        ),
        (
            "/api.php?list=search&&action=query",
            "GET /api.php?action=query&list=search",
        ),
        (
            "/?rest_route=%2Fwc%2Fv3%2Forders%2F7",
            "GET /?rest_route=/wc/v3/orders/{id}",
        ),
        (
            "/?action=17&password=admin&q=help",
            "GET /?action&password&q",
        ),
    ] {
        assert_eq!(repeat(&mut plain(), line, 100), template);
    }
    let (mut templater, mut rng) = (
        templater(&["/run?kind=full&id"], &[]).unwrap(),
        fastrand::Rng::with_seed(1),
    );
    let many: BTreeSet<_> = (0..2000)
        .map(|_| get(&mut templater, &format!("/?view={}", word(&mut rng))))
        .collect();
    assert_eq!(Vec::from_iter(many), ["GET /?*", "GET /?view"]);
    assert_eq!(
        get(&mut templater, "/run?id=4&x=1&kind=full"),
        "GET /run?kind=full&id"
    );
    assert_eq!(get(&mut templater, "/run?id=4&kind=fuller"), "GET /run?*");
}

#[test]
fn a_page_of_route_words_stands_out_among_many_titles() {
    let (mut templater, mut rng) = (plain(), fastrand::Rng::with_seed(1));
    let mut visit = || match rng.u8(..20) {
        0 => get(&mut templater, "/wiki/Special:RecentChanges"),
        1 => get(&mut templater, "/wiki/Zanzibar"),
        _ => get(&mut templater, &format!("/wiki/{}", word(&mut rng))),
    };
    let templates: Vec<_> = (0..6000).map(|_| visit()).collect();
    let settled = BTreeSet::from_iter(&templates[4000..]);
    assert_eq!(
        Vec::from_iter(settled),
        ["GET /wiki/*", "GET /wiki/Special:RecentChanges"]
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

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
