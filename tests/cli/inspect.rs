//! The right answers are those of `tests/cases/README.md`.

use std::fs::{self, File};
use std::io::Write;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{self, failure, repository, stdout, tailcast};

const COMMON: &str = r#"- $remote_user [$time_local] "$request" $status $body_bytes_sent"#;

fn inspect(case: &str) -> Command {
    let mut command = tailcast();
    command
        .arg("inspect")
        .arg(repository("tests/cases").join(case));
    command
}

fn totals(command: &mut Command, fields: &[&str]) -> Value {
    let totals = support::json(command.arg("--json"));
    fields.iter().map(|&field| totals[field].clone()).collect()
}

/// The first two columns of `--windows`: start and requests.
fn counts(command: &mut Command) -> Vec<(i64, u64)> {
    let row = |row: &str| {
        let mut cells = row.split(',');
        Some((cells.next()?.parse().ok()?, cells.next()?.parse().ok()?))
    };
    stdout(command.arg("--windows"))
        .lines()
        .filter_map(row)
        .collect()
}

#[test]
fn access_logs_give_the_servers_own_totals() {
    let combined = |tail| {
        Some(format!(
            r#"$remote_addr {COMMON} "$http_referer" "$http_user_agent" {tail}"#
        ))
    };
    let apache = r#"%a %l %u %t "%r" %>s %b "%{Referer}i" "%{User-Agent}i" %D"#;
    let forwarded = format!("$http_x_forwarded_for {COMMON} $remote_addr $request_time");
    for (name, format, expected) in [
        (
            "upstream-lists",
            combined("$upstream_response_time $upstream_status $request_time"),
            json!([8, 0, 8063, 2, 0.942]),
        ),
        ("empty-fields", None, json!([6, 0, 8064, 0, 0.103])),
        ("garbage-requests", None, json!([13, 0, 9915, 0, 0.198])),
        ("quotes-nginx", None, json!([5, 0, 12378, 0, 0.167])),
        (
            "quotes-apache",
            Some(apache.into()),
            json!([7, 0, 6134, 1, 3.231557]),
        ),
        (
            "forwarded-ipv6",
            Some(forwarded),
            json!([5, 0, 8808, 0, 0.176]),
        ),
        ("json-raw-bytes", None, json!([8, 0, 10952, 0, 0.198])),
        ("long-lines", None, json!([5, 0, 3727, 0, 0.05])),
        ("buffered-workers", None, json!([115, 0, 110731, 0, 1.597])),
        ("dst-fall-back", None, json!([13, 0, 25224, 0, 0.329])),
        (
            "many-urls",
            combined("$request_time"),
            json!([800, 0, 41400, 0, 0.0]),
        ),
        ("nul-bytes", None, json!([5, 1, 12962, 0, 0.184])),
        ("steady", None, json!([30, 0, 63165, 0, 0.945])),
    ] {
        let fields = ["events", "unparsed", "bytes", "errors", "latency_seconds"];
        let path = format!("access/{name}.log");
        let mut unasked = expected.clone();
        if format.is_some() {
            unasked[4] = Value::Null;
        }
        assert_eq!(totals(&mut inspect(&path), &fields), unasked, "{name}");
        let format = format
            .or(combined("$request_time $upstream_response_time")
                .filter(|_| !name.contains("json")));
        let given = ["--format", format.as_deref().unwrap_or("json")];
        assert_eq!(
            totals(inspect(&path).args(given), &fields),
            expected,
            "{name}"
        );
    }
}

#[test]
fn mysql_logs_give_the_servers_own_totals() {
    for (name, events, seconds, templates) in [
        ("mysql57-start-or-end.slow", 1, Some(3.014061), Some(1)),
        ("mysql80-wrapped-time.slow", 30, Some(0.301265), Some(1)),
        ("mysql84-start-or-end.slow", 1, Some(3.000275), Some(1)),
        ("mariadb-start-or-end.slow", 1, Some(3.000233), Some(1)),
        ("mariadb-same-second.slow", 10, Some(0.001402), Some(2)),
        ("mysql84-slow-extra.slow", 10, Some(0.012796), Some(2)),
        ("mariadb-restart.slow", 6, Some(0.000965), Some(2)),
        ("mariadb-multiline.slow", 6, Some(0.004123), Some(5)),
        ("mysql57-commands.slow", 15, Some(0.001828), None),
        ("mysql84-binary.slow", 5, Some(0.007848), Some(2)),
        ("mysql84-fingerprints.slow", 15, Some(0.006189), Some(6)),
        ("mariadb-commands.general", 11, None, None),
        ("mysql84-commands.general", 10, None, None),
    ] {
        let fields = ["events", "unparsed", "latency_seconds", "templates"];
        let found = totals(&mut inspect(&format!("mysql/{name}")), &fields);
        let templates = templates.map_or(found[3].clone(), Value::from);
        assert_eq!(found, json!([events, 0, seconds, templates]), "{name}");
    }
}

#[test]
fn wordpress_has_few_templates_and_searches_apart() {
    let mut command = tailcast();
    command
        .arg("inspect")
        .arg(repository("demo/access.log.zst"));
    assert_eq!(
        totals(&mut command, &["events", "unparsed", "errors"]),
        json!([91_314, 0, 1169])
    );
    let listed = support::json(command.arg("--templates"));
    let rows = listed["templates"].as_array().unwrap();
    assert!(rows.len() < 100);
    for template in ["GET /", "GET /?s", "GET /{id}/{id}/*/"] {
        assert!(
            rows.iter()
                .any(|row| row["template"] == template && row["count"].as_u64() > Some(1000)),
            "{template}"
        );
    }
}

#[test]
fn junk_requests_share_a_template() {
    let templates = stdout(inspect("access/many-urls.log").arg("--templates"));
    let expected = "count\ttemplate\n200\tGET /static/list?page\n200\tGET /static/orders/{id}/receipt\n\
        200\tGET /static/users/{id}\n200\tGET {unknown}\n";
    assert_eq!(templates, expected);
    assert!(
        totals(&mut inspect("access/garbage-requests.log"), &["templates"])[0].as_u64() <= Some(5)
    );
}

/// `inspect` on a log of these paths, all in one second.
fn inspect_paths(paths: impl Iterator<Item = String>) -> (tempfile::NamedTempFile, Command) {
    let log = tempfile::NamedTempFile::new().unwrap();
    let lines = paths.map(|path| format!("1700000000 acme.example 0.001 GET {path}\n"));
    fs::write(&log, String::from_iter(lines)).unwrap();
    let mut command = tailcast();
    command.args([
        "inspect",
        "--format",
        "$msec $host $request_time $request_method $request_uri",
    ]);
    command.arg(log.path());
    (log, command)
}

#[test]
fn templates_that_only_a_live_agent_would_send_are_listed() {
    // Ann polls before the others come, and the administrator looks in once.
    let others = (0..676_u32).map(|n| [n / 26, n % 26].map(|n| char::from(b'a' + n as u8)));
    let others = others.flat_map(|[a, b]| vec![format!("zq{a}{b}"); 20]);
    let users = vec!["ann.smith".into(); 20].into_iter().chain(others);
    let paths = users
        .chain(["admin".into()])
        .map(|user| format!("/users/{user}/feed"));
    let (_log, mut command) = inspect_paths(paths);
    let listed = stdout(command.arg("--templates"));
    for row in [
        "12261\tGET /users/*/feed",
        "0\tGET /users/{#f1e}/feed",
        "0\tGET /users/admin/feed",
    ] {
        assert!(
            listed.lines().any(|line| line == row),
            "{row} is not in {listed}"
        );
    }
    assert!(
        !listed.contains("ann") && !listed.contains("zq"),
        "{listed}"
    );
}

#[test]
fn a_label_is_explained_with_the_line_that_reveals_it() {
    let paths = || std::iter::repeat_n("/org/acme/%D1%8F?zqkey=1".to_owned(), 50);
    let (_log, mut command) = inspect_paths(paths());
    let labels = support::json(command.args(["--labels", "--split-by", "$host", "--json"]));
    let rows = labels["labels"].as_array().unwrap();
    assert_eq!(
        (&rows[0]["label"], &rows[0]["config"]),
        (&json!("{#e97}"), &json!(r#"reveal = ["acme"]"#))
    );

    let (_log, mut command) = inspect_paths(paths());
    for row in rows {
        command.args(["--reveal", row["text"].as_str().unwrap()]);
    }
    assert_eq!(
        stdout(command.args(["--templates", "--split-by", "$host"])),
        "count\ttemplate\n50\tGET /org/acme/я?zqkey\n\tbackend acme.example\n"
    );
}

#[test]
fn a_pattern_that_matches_nothing_says_so() {
    let (_log, mut command) = inspect_paths(["/users/ann/feed".into()].into_iter());
    command.args(["--route", "/users/{name}", "--route", "/user/{name}"]);
    let warnings = String::from_utf8(command.output().unwrap().stderr).unwrap();
    assert_eq!(
        warnings.trim(),
        "WARN the pattern `/user/{name}` matches no request"
    );
}

#[test]
fn routes_and_statements_from_the_field_have_their_own_number_of_templates() {
    for (name, templates) in [
        ("access/non-latin.log", 3),
        ("access/one-url.log", 3),
        ("mysql/ansi-quotes.slow", 4),
        ("mysql/case-when.slow", 1),
        ("mysql/or-chain.slow", 1),
        ("mysql/savepoint.slow", 4),
        ("mysql/savepoint-counter.slow", 4),
        ("mysql/temp-table.slow", 2),
    ] {
        let listed = support::json(inspect(name).args(["--templates", "--json"]));
        assert_eq!(
            listed["templates"].as_array().unwrap().len(),
            templates,
            "{name}"
        );
    }
}

#[test]
fn windows_follow_the_logs_times_in_any_order_and_zone() {
    let log = fs::read_to_string(repository("tests/cases/access/buffered-workers.log")).unwrap();
    for (start, requests) in counts(&mut inspect("access/buffered-workers.log")) {
        let stamp = format!(":{:02}:{:02} +", start / 60 % 60, start % 60);
        assert_eq!(log.matches(&stamp).count() as u64, requests);
    }
    let autumn = counts(&mut inspect("access/dst-fall-back.log"));
    assert!(
        autumn
            .iter()
            .map(|&(start, _)| start)
            .eq(1_761_440_397..=1_761_440_403)
    );
    let local = counts(&mut inspect("mysql/mariadb-same-second.slow"));
    assert_eq!(local, [(1_798_908_450, 7), (1_798_908_451, 3)]);
}

#[test]
fn short_silences_are_quiet_and_long_ones_are_missing() {
    let log = tempfile::NamedTempFile::new().unwrap();
    fs::write(
        &log,
        "1700000003 /\n1000000000 /\n1700000000 /\n1700000003 /",
    )
    .unwrap();
    let windows = counts(
        tailcast()
            .args(["inspect", "--format", "$msec $uri"])
            .arg(log.path()),
    );
    let start = 1_700_000_000;
    assert_eq!(
        windows,
        [
            (1_000_000_000, 1),
            (start, 1),
            (start + 1, 0),
            (start + 2, 0),
            (start + 3, 2)
        ]
    );
}

#[test]
fn a_rotated_set_reads_as_one_log() {
    let directory = tempfile::tempdir().unwrap();
    let log = fs::read(repository("tests/cases/access/steady.log")).unwrap();
    let lines: Vec<_> = log.split_inclusive(|&byte| byte == b'\n').collect();
    let path = |name| directory.path().join(name);
    let mut gzip = flate2::write::GzEncoder::new(
        File::create(path("a.gz")).unwrap(),
        flate2::Compression::fast(),
    );
    gzip.write_all(&lines[..10].concat()).unwrap();
    gzip.finish().unwrap();
    fs::write(
        path("b.zst"),
        zstd::encode_all(&lines[10..20].concat()[..], 1).unwrap(),
    )
    .unwrap();
    fs::write(path("c"), lines[20..].concat()).unwrap();
    fs::write(path("empty"), "").unwrap();

    let mut command = tailcast();
    command
        .args(["inspect", "empty", "b.zst", "-", "a.gz"])
        .current_dir(&directory);
    command.stdin(File::open(path("c")).unwrap());
    assert_eq!(
        stdout(command.arg("--windows")),
        stdout(inspect("access/steady.log").arg("--windows"))
    );
}

#[test]
fn a_log_that_cannot_be_read_is_named_with_the_cause_and_none_of_its_text() {
    let directory = tempfile::tempdir().unwrap();
    for (bytes, cause) in [
        (&b"password=SECRET\n"[..], "--format"),
        (b"", "empty"),
        (b"SECRET\rSECRET\r", "CR alone"),
        (b"\xFF\xFEa\0\n\0", "UTF-16"),
        (b"\x1F\x8B\x08\x00SECRET", "cannot read"),
        (b"PK\x03\x04SECRET", "only gzip, zstd, xz and bzip2"),
    ] {
        let path = directory.path().join("some.log");
        fs::write(&path, bytes).unwrap();
        let message = failure(tailcast().arg("inspect").arg(path), 1);
        assert!(
            message.contains("some.log") && message.contains(cause) && !message.contains("SECRET"),
            "{message}"
        );
    }
    assert!(failure(&mut inspect("absent.log"), 1).contains("absent.log"));
}

#[test]
fn a_compressed_copy_beside_its_log_counts_once_and_another_nodes_twice() {
    let directory = tempfile::tempdir().unwrap();
    let log = fs::read(repository("tests/cases/access/steady.log")).unwrap();
    let packed = zstd::encode_all(&log[..], 1).unwrap();
    fs::create_dir(directory.path().join("web-2")).unwrap();
    fs::write(directory.path().join("access.log"), log).unwrap();
    for (copy, events) in [("access.log.zst", 30), ("web-2/access.log.zst", 60)] {
        fs::write(directory.path().join(copy), &packed).unwrap();
        let mut command = tailcast();
        command.current_dir(&directory);
        let totals = support::json(command.args(["inspect", "--json", "access.log", copy]));
        assert_eq!(totals["events"], events, "{copy}");
    }
}
