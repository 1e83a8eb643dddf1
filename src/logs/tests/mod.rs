mod access;
mod mysql;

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
