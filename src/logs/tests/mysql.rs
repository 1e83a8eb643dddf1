//! Slow logs: where a statement ends, and when.

use super::*;

fn slow_entry(second: i64, statement: &str) -> String {
    format!(
        "# User@Host: app[app] @ localhost []\n# Query_time: 0.001000  Lock_time: 0.000000\n\
         SET timestamp={second};\n{statement};\n"
    )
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
