use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::types::{Flow, MAX_RECORD_BYTES};

const HEAD: &str = r#"192.0.2.1 - - [10/Jun/2025:12:00:01 +0000] "GET /a HTTP/1.1" 200 512"#;
const NOON: i64 = 1_749_556_800;

#[derive(Clone, Debug, PartialEq)]
struct Seen {
    end: Option<Timestamp>,
    /// The method and target, or the statement.
    action: String,
    status: u16,
    bytes: Option<u64>,
    latency_micros: Option<u64>,
    weight: u32,
    backend: String,
}

#[derive(Debug, Default, PartialEq)]
struct Found {
    requests: Vec<Seen>,
    unparsed: usize,
}

impl Visitor for Found {
    fn request(&mut self, request: &Request<'_>) {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        self.requests.push(Seen {
            end: request.end,
            action: match request.action {
                Action::Http {
                    method,
                    target,
                    query,
                } => text(&[method, b" ", target, query].concat()),
                Action::Sql(statement) => text(statement),
                Action::Malformed => "malformed".into(),
            },
            status: request.status,
            bytes: request.bytes,
            latency_micros: request.latency_micros,
            weight: request.weight,
            backend: text(request.backend),
        });
    }

    fn unparsed(&mut self) {
        self.unparsed += 1;
    }
}

/// Reads a log that grows by `piece` bytes at a time.
fn read_in_pieces(parser: &mut Parser, log: &[u8], piece: usize) -> Found {
    let (mut found, mut cursor, mut held) = (Found::default(), Cursor::default(), Vec::new());
    for bytes in log.chunks(piece) {
        held.extend_from_slice(bytes);
        let used = parser.feed(&mut cursor, &held, Flow::Open, &mut found);
        held.drain(..used);
        assert!(held.len() < MAX_RECORD_BYTES);
    }
    assert_eq!(
        parser.feed(&mut cursor, &held, Flow::Ended, &mut found),
        held.len()
    );
    found
}

fn read(format: Option<&str>, log: impl AsRef<[u8]>) -> Found {
    read_in_pieces(
        &mut Parser::new(format, None).unwrap(),
        log.as_ref(),
        1 << 16,
    )
}

#[track_caller]
fn only(format: Option<&str>, line: &str) -> Seen {
    let mut found = read(format, line);
    assert_eq!((found.requests.len(), found.unparsed), (1, 0), "{line}");
    found.requests.remove(0)
}

fn recognised(line: &str) -> Format {
    let mut parser = Parser::new(None, None).unwrap();
    read_in_pieces(&mut parser, line.as_bytes(), 1 << 16);
    parser.format().unwrap()
}

fn cases() -> impl Iterator<Item = (String, Vec<u8>)> {
    let cases = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases");
    let of_kind = |kind| glob::glob(&format!("{cases}/{kind}/*")).unwrap();
    let paths = ["access", "mysql"].into_iter().flat_map(of_kind);
    let paths: Vec<_> = paths.flatten().collect();
    assert!(paths.len() >= 25);
    (paths.into_iter()).map(|path| (path.display().to_string(), std::fs::read(path).unwrap()))
}

fn slow_entry(second: i64, statement: &str) -> String {
    format!(
        "# User@Host: app[app] @ localhost []\n# Query_time: 0.001000  Lock_time: 0.000000\n\
         SET timestamp={second};\n{statement};\n"
    )
}

#[test]
fn a_latency_is_read_only_where_something_names_it() {
    for (tail, name, latency) in [
        ("", "common", None),
        (r#" "-" "curl""#, "combined", None),
        (
            r#" "-" "curl" "203.0.113.9""#,
            "combined with extra fields",
            None,
        ),
        (r#" "-" "curl" 0.250"#, "combined with extra fields", None),
        (r#" "-" "curl" 250000"#, "combined with extra fields", None),
        (
            r#" "-" "curl" 0.250 0.100 0.200"#,
            "combined with extra fields",
            None,
        ),
        (
            r#" "-" "curl" 0.250 -"#,
            "combined with timing",
            Some(250_000),
        ),
        (
            r#" "-" "curl" "-" 0.250 0.1 : 0.2"#,
            "combined with extra fields",
            None,
        ),
        (
            r#" "-" "curl" "-" 0.250 0.100, 0.150 ."#,
            "combined with timing",
            Some(250_000),
        ),
        (
            r#" "-" "curl" rt=0.250 uct="0.001" urt="0.249""#,
            "combined with extra fields",
            Some(250_000),
        ),
        (
            r#" "-" "curl" 89 0.250 [web-80] [] 10.0.0.5:80 59 0.249 200 52"#,
            "ingress-nginx",
            Some(250_000),
        ),
    ] {
        let line = format!("{HEAD}{tail}");
        let (request, format) = (only(None, &line), recognised(&line));
        assert_eq!(
            (format.name.as_str(), request.latency_micros),
            (name, latency),
            "{tail}"
        );
        assert_eq!((request.status, request.bytes), (200, Some(512)));
        let is_named = tail.contains("rt=") || name == "ingress-nginx";
        assert_eq!(format.notes.is_empty(), is_named, "{tail}");
    }
}

#[test]
fn what_syslog_and_container_runtimes_put_before_a_line_is_passed_over() {
    let json = r#"{"time":"2025-06-10T12:00:01+00:00","request":"GET /a HTTP/1.1","status":200,"bytes":512}"#;
    for prefix in [
        "Jun 10 12:00:01 web1 nginx[71]: ",
        "2025-06-10T12:00:01.5Z stdout F ",
        "example.com:443 ",
    ] {
        for line in [HEAD, json] {
            assert_eq!(only(None, &format!("{prefix}{line}")), only(None, HEAD));
        }
    }
}

#[test]
fn dockers_wrapper_is_taken_off() {
    let wrap = |line: &str| {
        format!(
            "{}\n",
            serde_json::json!({"log": format!("{line}\n"), "stream": "stdout"})
        )
    };
    let lines = ["starting", HEAD, r#"{"msec":1749556801.000,"uri":"/a"}"#];
    let found = read(None, lines.map(wrap).concat());
    assert_eq!((found.requests.len(), found.unparsed), (2, 1));
    assert_eq!(found, read(None, lines.join("\n")));
}

#[test]
fn json_keys_are_judged_by_name_and_value() {
    let expected = only(None, &format!(r#"{HEAD} "-" "curl" rt=0.250"#));
    for line in [
        r#"{"time_local":"10/Jun/2025:12:00:01 +0000","request":"GET /a HTTP/1.1","status":"200","body_bytes_sent":"512","request_time":"0.250"}"#,
        r#"{ "@timestamp": "2025-06-10T14:00:01+02:00", "method": "GET", "uri": "/a", "code": 200, "size": 512, "duration_ms": 250 }"#,
        r#"{"msec":1749556801.000,"upstream":{"status":502,"duration":9.000},"http":{"method":"GET","path":"/a"},"status":200,"bytes":512,"rt":0.250}"#,
        r#"{"time":"2025-06-10 12:00:01","request":"GET /a","status":200.0,"bytes":512.0,"request_time":2.5e-1}"#,
        r#"{"ts":1749556801000,"tags":["a]","b"],"req":"GET /a HTTP/2.0","urt":,"status":200,"bytes":900,"body_bytes_sent":512,"request_time":0.250}"#,
    ] {
        assert_eq!(only(None, line), expected, "{line}");
    }
    let unitless = r#"{"msec":1749556801.000,"uri":"/a","duration":250}"#;
    assert_eq!(only(None, unitless).latency_micros, None);
    assert!(recognised(unitless).notes[0].contains("unit"));
}

#[test]
fn a_format_is_taken_as_it_stands_in_a_configuration() {
    let line = format!("{HEAD} 0.250");
    for format in [
        r#"$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent $request_time"#,
        "log_format main '$remote_addr - $remote_user [$time_local] ' # who\n  '\"$request\" $status $body_bytes_sent ${request_time}';",
        r#"main escape=json '$_ - - [$time_local] "$request" $status $bytes_sent $request_time'"#,
        r#"LogFormat "%h %l %u %{end}t \"%m %U%q %H\" %>s %b %T" timed"#,
    ] {
        let request = only(Some(format), &line);
        assert_eq!(
            (request.action.as_str(), request.latency_micros),
            ("GET /a", Some(250_000))
        );
        assert_eq!(request.end, Some(Timestamp::from_seconds(NOON + 1)));
    }
    let tabs = only(
        Some(r"time:$time_iso8601\turi:$uri\trt:$request_time"),
        "time:2025-06-10T12:00:01Z\turi:/a\trt:0.250",
    );
    assert_eq!((tabs.latency_micros, tabs.bytes), (Some(250_000), None));
}

#[test]
fn apache_stamps_the_start() {
    let request = only(
        Some(r#"%h %l %u %t "%r" %>s %b %D"#),
        &format!("{HEAD} 3000000"),
    );
    assert_eq!(request.end, Some(Timestamp::from_seconds(NOON + 4)));
}

#[test]
fn a_useless_format_is_refused_with_what_it_lacks() {
    for (format, split_by, message) in [
        ("$remote_addr $request", None, "no time"),
        ("$msec $status", None, "no request"),
        ("$msec\n$request", None, "line break"),
        ("combind", None, "unknown format"),
        ("combined", Some("$upstream_addr"), "has no $upstream_addr"),
        ("mysql-slow", Some("$host"), "needs an access log"),
    ] {
        let error = Parser::new(Some(format), split_by)
            .err()
            .unwrap()
            .to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn fields_added_to_a_running_log_are_noticed() {
    let (old, new) = (
        format!("{HEAD} \"-\" \"curl\"\n"),
        format!("{HEAD} \"-\" \"curl\" 0.250 0.249\n"),
    );
    let found = read(None, old.repeat(100) + &new.repeat(700) + &old.repeat(100));
    assert_eq!((found.requests.len(), found.unparsed), (900, 0));
    assert!(
        found.requests[650..800]
            .iter()
            .all(|request| request.latency_micros == Some(250_000))
    );
}

#[test]
fn every_case_reads_the_same_in_any_pieces_and_with_any_line_ending() {
    for (path, log) in cases() {
        let whole = read(None, &log);
        assert!(!whole.requests.is_empty(), "{path}");
        for piece in [if log.len() < 20_000 { 1 } else { 997 }, 61] {
            let found = read_in_pieces(&mut Parser::new(None, None).unwrap(), &log, piece);
            assert_eq!(found, whole, "{path} by {piece}");
        }
        assert_eq!(read(None, log.trim_ascii_end()), whole, "{path}");

        let lines: Vec<_> = log.split(|&byte| byte == b'\n').collect();
        let windows = [&b"\xEF\xBB\xBF"[..], &lines.join(&b"\r\n"[..])].concat();
        let plain = |mut found: Found| {
            found
                .requests
                .iter_mut()
                .for_each(|request| request.action.retain(|c| c != '\r'));
            found
        };
        assert_eq!(plain(read(None, windows)), plain(whole), "{path}");
    }
}

#[test]
fn an_endless_line_is_one_unparsed_line() {
    let found = read(
        None,
        format!("{HEAD}\n{}\n{HEAD}\n", "x".repeat(3 * MAX_RECORD_BYTES)),
    );
    assert_eq!((found.requests.len(), found.unparsed), (2, 1));
}

#[test]
fn a_huge_statement_counts_once() {
    for filler in ["(1,'a'),", "(1,'a'),\n", "\n"] {
        let huge = format!(
            "INSERT INTO t VALUES {}(2)",
            filler.repeat(2 * MAX_RECORD_BYTES / filler.len())
        );
        let slow = slow_entry(NOON, &huge) + &slow_entry(NOON, "COMMIT");
        let general = format!("250610 12:00:00\t    7 Query\t{huge}\n\t\t    7 Query\tCOMMIT\n");
        for log in [slow, general] {
            let found = read(None, log);
            assert_eq!((found.requests.len(), found.unparsed), (2, 0));
        }
    }
}

#[test]
fn a_log_quoted_in_a_statement_stays_in_that_statement() {
    let quoted = slow_entry(NOON - 86_400, "SELECT secret").repeat(4);
    for statement in [
        format!("INSERT INTO bugs VALUES ('see;\n{quoted}')"),
        format!("SELECT /*\n{quoted}*/ 1"),
    ] {
        let log = slow_entry(NOON, &statement) + &slow_entry(NOON, "COMMIT");
        for piece in [1, 4096] {
            let found =
                read_in_pieces(&mut Parser::new(None, None).unwrap(), log.as_bytes(), piece);
            let actions: Vec<_> = found
                .requests
                .iter()
                .map(|request| request.action.as_str())
                .collect();
            assert_eq!(actions, [&format!("{statement};"), "COMMIT;"]);
        }
    }
}

#[test]
fn a_statement_with_a_quote_missing_does_not_swallow_the_next() {
    let log = slow_entry(NOON, "SELECT 'oops")
        + &slow_entry(NOON, "SELECT 1")
        + &slow_entry(NOON + 1, "SELECT 'a'");
    assert_eq!(read(None, log).requests.len(), 3);
}

#[test]
fn the_last_slow_entry_counts_without_another() {
    let (mut parser, mut found) = (Parser::new(None, None).unwrap(), Found::default());
    let log = slow_entry(NOON, "SELECT 1");
    assert_eq!(
        parser.feed(
            &mut Cursor::default(),
            log.as_bytes(),
            Flow::Open,
            &mut found
        ),
        log.len()
    );
    assert_eq!(found.requests.len(), 1);
}

#[test]
fn every_server_places_a_statement_at_its_end() {
    for (name, end) in [
        ("mysql57", 1_798_908_496),
        ("mysql84", 1_798_908_469),
        ("mariadb", 1_798_908_444),
    ] {
        let suffix = format!("{name}-start-or-end.slow");
        let (_, log) = cases().find(|(path, _)| path.ends_with(&suffix)).unwrap();
        assert_eq!(
            read(None, log).requests[0].end.unwrap().seconds(),
            end,
            "{name}"
        );
    }
}

/// A MariaDB entry, stamped so many seconds after noon.
fn mariadb_entry(stamp: i64, seconds: &str, more: &str, statement: &str) -> String {
    format!(
        "# User@Host: app[app] @ localhost []\n# Thread_id: 4  Schema: shop  QC_hit: No\n\
         # Query_time: {seconds}  Lock_time: 0.000000  Rows_sent: 1  Rows_examined: 0\n\
         # Rows_affected: 0  Bytes_sent: 63\n{more}SET timestamp={};\n{statement};\n",
        NOON + stamp
    )
}

fn ends(log: String) -> Vec<i64> {
    let requests = read(None, log).requests;
    let end = |seen: &Seen| seen.end.unwrap().seconds() - NOON;
    requests.iter().map(end).collect()
}

#[test]
fn mariadbs_banner_says_whether_it_stamps_the_start_or_the_end() {
    for (versions, end) in [
        (
            [
                "10.3.39", "10.4.34", "10.6.16", "10.9.8", "10.11.6", "11.2.2",
            ],
            0,
        ),
        (
            [
                "10.5.24", "10.6.17", "10.11.7", "11.4.2", "11.8.1", "12.0.2",
            ],
            30,
        ),
    ] {
        for version in versions {
            let banner =
                format!("mariadbd, Version: {version}-MariaDB-log (Debian). started with:\n");
            let log = banner + &mariadb_entry(0, "30.1", "", "SELECT 1");
            assert_eq!(ends(log), [end], "{version}");
        }
    }
}

#[test]
fn without_a_banner_the_order_of_entries_says_it() {
    let log = |entries: &[(i64, &str)]| -> String {
        let entry = |&(stamp, seconds): &(i64, &str)| mariadb_entry(stamp, seconds, "", "DO 1");
        entries.iter().map(entry).collect()
    };
    let old = [(9, "0.1"), (10, "10.1"), (10, "0.1"), (50, "20.1")];
    let new = [(59, "0.1"), (50, "10.1"), (60, "0.1"), (80, "20.1")];
    assert_eq!(ends(log(&old)), [9, 10, 10, 50]);
    assert_eq!(ends(log(&new)), [59, 60, 60, 100]);
    assert_eq!(ends(log(&old) + &log(&new))[4..], [59, 60, 60, 100]);
}

#[test]
fn a_call_ends_no_later_than_the_next_entry_and_proves_nothing_of_stamps() {
    let call = mariadb_entry(3, "4.0", "", "/* job */ call q()");
    let log = call + &mariadb_entry(4, "0.1", "", "DO 1") + &mariadb_entry(4, "9.0", "", "DO 2");
    assert_eq!(ends(log), [4, 4, 13]);
}

#[test]
fn a_procedures_time_counts_once() {
    let inner = |seconds| mariadb_entry(0, seconds, "# Stored_routine: shop.p\n", "DO 1");
    let mariadb = inner("0.2") + &inner("0.5") + &mariadb_entry(0, "0.5", "", "CALL p()");
    let percona = (inner("0.2") + &inner("0.3")).replace("QC_hit: No", "Last_errno: 0");
    for (log, statements) in [(mariadb, &["CALL p();"][..]), (percona, &["DO 1;"; 2])] {
        let Found { requests, unparsed } = read(None, log);
        let micros: u64 = requests.iter().flat_map(|seen| seen.latency_micros).sum();
        assert_eq!((micros, unparsed), (500_000, 0));
        assert!(
            requests
                .iter()
                .map(|seen| &*seen.action)
                .eq(statements.iter().copied())
        );
    }
}

#[test]
fn a_time_that_has_wrapped_is_a_statement_without_latency() {
    for wrapped in [
        "18446744073709.550781",
        "18446744073709.551616",
        "4294967295.9",
        "-0.000412",
    ] {
        let log = mariadb_entry(5, wrapped, "", "DO 1");
        let Found { requests, unparsed } = read(None, &log);
        assert_eq!(
            (requests.len(), requests[0].latency_micros, unparsed),
            (1, None, 0)
        );
        assert_eq!(ends(log), [5]);
    }
}

#[test]
fn a_rewritten_record_reads_as_the_same_request_at_the_new_time() {
    struct Rewriter(Vec<u8>);
    impl Visitor for Rewriter {
        fn request(&mut self, request: &Request<'_>) {
            request.rewrite(
                request.end.unwrap().plus_seconds(40 * 86_400 + 5),
                7,
                &mut self.0,
            );
        }
        fn unparsed(&mut self) {}
    }
    for (path, log) in cases() {
        let mut rewriter = Rewriter(Vec::new());
        Parser::new(None, None).unwrap().feed(
            &mut Cursor::default(),
            &log,
            Flow::Ended,
            &mut rewriter,
        );
        let mut expected = read(None, &log).requests;
        for request in &mut expected {
            request.end = request.end.map(|end| end.plus_seconds(40 * 86_400 + 5));
        }
        assert_eq!(read(None, rewriter.0).requests, expected, "{path}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    /// A format that starts otherwise takes no short cut through the standard fields.
    #[test]
    fn the_short_cut_reads_what_the_steps_read(
        user in r"-|[a-z \[\]-]{1,8}",
        target in r#"/([a-z /?]|\\"|\\\\){0,80}"#,
        status in "200|009|503|20|x",
        size in "-|[0-9]{1,12}",
        headers in r#"("([a-z 0-9]|\\"|\\\\|"){0,70}" ){2}"#,
        cut in 0..600usize,
    ) {
        let format = r#"$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent "$http_referer" "$http_user_agent" $request_time"#;
        let mut line = format!(r#"::1 - {user} [10/Jun/2025:12:00:01 +0000] "GET {target} HTTP/1.1" {status} {size} {headers}0.250"#);
        line.truncate(cut.max(1));
        let quick = read(Some(format), format!("{line}\n{line}\n"));
        prop_assert_eq!(quick.requests.len() + quick.unparsed, 2);
        prop_assert_eq!(quick, read(Some(&format!(">{format}")), format!(">{line}\n>{line}\n")));
    }

    #[test]
    fn a_damaged_log_is_read_to_its_end(seed: u64, case in 0..25usize, piece in 50..5000usize) {
        let (_, mut log) = cases().nth(case).unwrap();
        log.truncate(4000);
        let mut rng = fastrand::Rng::with_seed(seed);
        for _ in 0..rng.usize(1..40) {
            let (at, from) = (rng.usize(..log.len()), rng.usize(..log.len()));
            match rng.u8(..4) {
                0 => log[at] = rng.u8(..),
                1 => log[at] = rng.choice(*b"\n\"'\\`[]{}:;# 9").unwrap(),
                2 => _ = log.drain(at..log.len().min(at + 5)),
                _ => _ = log.splice(at..at, log[from..log.len().min(from + 40)].to_vec()),
            }
        }
        let found = read_in_pieces(&mut Parser::new(None, None).unwrap(), &log, piece);
        prop_assert!(found.requests.len() + found.unparsed <= log.split(|&byte| byte == b'\n').count());
    }
}
