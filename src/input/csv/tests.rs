use proptest::prelude::*;

use super::*;
use crate::types::{Timestamp, Window};

const START: i64 = 1_768_471_200;

/// Each window's seconds after `START`, and its value.
fn read(text: &str, column: Option<&str>) -> anyhow::Result<Vec<(i64, Option<f32>)>> {
    let series = CsvSeries::parse(text, column, None)?;
    let windows = series.windows(series.span().0, series.step_seconds, 1.0);
    Ok(windows
        .iter()
        .map(|w| (w.start.seconds() - START, w.cpu.map(|cpu| cpu.used)))
        .collect())
}

fn error(text: &str) -> String {
    format!("{:#}", read(text, None).unwrap_err())
}

#[test]
fn every_way_of_saving_gives_the_same_series() {
    for text in [
        "timestamp,cpu\n1768471200,0.25\n1768471260,12.5\n1768471320,3\n",
        "\u{feff}\"Time\",\"CPU\"\r\n\"2026-01-15 10:00:00\",\"0.25\"\r\n\"2026-01-15 10:01:00\",\"12.5\"\r\n\"2026-01-15 10:02:00\",\"3\"",
        "sep=;\nLoad of web-1\n\nExported;15.01.2026\nRows;3\n\nZeit;Last\n15.01.2026 10:00;0,25\n;\n15.01.2026 10:01;12,5\n15.01.2026 10:02;3\nTotal;15,75\n",
        "cpu\thost\ttime\n%\t\tUTC\n0.25 %\tweb\t1768471200000\r12.5%\tweb\t1768471260000\r3%\tweb\t1768471320000\r",
        "2026-01-15 10:02,3\n2026-01-15 10:01,12.5\n2026-01-15 10:00,0.25\n",
        "Date,Time,value\n2026-01-15,10:00:00,\"0,25\"\n2026-01-15,10:01:00,\"12,5\"\n2026-01-15,10:02:00,3\n",
        "ts, mem, cpu,\n1768471200, 7, 0.25,\n1768471200, 7, 0.25,\nts, mem, cpu,\n1768471260, 7, 12.5,\n1768471321, 7, 3,\n",
        "Timestamp [ms];\tCPU cores;\tCPU usage [MHZ];\tCPU usage [%]\n1768471200;\t4;\t29.2;\t0.25\n1768471260;\t4;\t1.4E3;\t12.5\n1768471320;\t4;\t351.1;\t3.0\n",
    ] {
        let expected = [(0, Some(0.25)), (60, Some(12.5)), (120, Some(3.0))];
        assert_eq!(
            read(text, None).map_err(|error| format!("{error:#}")),
            Ok(expected.to_vec()),
            "{text:?}"
        );
    }
}

#[test]
fn a_gap_is_missing_rather_than_zero_and_years_cost_nothing() {
    let text = "t,cpu\n1768471199,\n1768471200,1\n1768471201,NaN\n1768471202,2\n1768471204,3\n1868471200,4\n";
    let expected = [
        (0, Some(1.0)),
        (1, None),
        (2, Some(2.0)),
        (3, None),
        (4, Some(3.0)),
        (100_000_000, Some(4.0)),
    ];
    assert_eq!(read(text, None).unwrap(), expected);
}

#[test]
fn extra_rows_and_jitter_do_not_change_the_step() {
    let times =
        [0, 34, 300, 390, 601, 700, 900, 1200, 1499, 1800, 2101].map(Timestamp::from_seconds);
    assert_eq!(typical_step(&times), 300.0);
}

#[test]
fn a_bare_column_takes_its_step_from_the_user() {
    let series = CsvSeries::parse("2\n1\n3\n", None, Some(300)).unwrap();
    let windows = series.windows(series.span().0, series.step_seconds, 4.0);
    let rows = windows
        .iter()
        .map(|w| (w.start.seconds(), w.cpu.unwrap().used));
    assert_eq!(Vec::from_iter(rows), [(0, 2.0), (300, 1.0), (600, 3.0)]);
}

#[test]
fn rows_within_a_second_are_averaged() {
    let text = "t,cpu\n1768471200.0,1\n1768471200.5,2\n1768471201.0,3\n1768471201.5,5\n";
    assert_eq!(read(text, None).unwrap(), [(0, Some(1.5)), (1, Some(4.0))]);
}

#[test]
fn a_column_is_chosen_by_name_or_asked_for() {
    let text = "time,Reads,writes\n1768471200,1,2\n";
    assert_eq!(read(text, Some("reads")).unwrap(), [(0, Some(1.0))]);
    assert!(error(text).ends_with(r#"--column: "Reads", "writes""#));
    assert!(
        read(text, Some("cpu"))
            .unwrap_err()
            .to_string()
            .contains("no single column \"cpu\"")
    );
}

#[test]
fn what_cannot_be_read_is_named() {
    for (text, cause) in [
        ("", "empty"),
        ("timestamp,cpu\n", "no rows"),
        ("cpu\n1\n2\n", "--window"),
        ("t\0i\0m\0e\0", "UTF-8"),
        (
            "title\r\n\r\nt,cpu\r\n1,1\r\n2,2\r\n\r\n3,high\r\n4,4\r\n",
            "line 7: \"high\" in column \"cpu\"",
        ),
        ("t,cpu\n1,high\n2,2\n3,3\n", "line 2: \"high\""),
        (
            "t,cpu\n1,1\nnoon,2\n3,3\n",
            "line 3: \"noon\" is not a time",
        ),
        ("t,cpu\n1,0,5\n2,0,7\n", "line 2: it has 3 fields"),
        ("t\tcpu\n1\t1,234\n2\t7\n", "decimals or thousands"),
        ("t,cpu\n01/02/2026 10:00,1\n", "the day or the month"),
    ] {
        assert!(error(text).contains(cause), "{text:?}: {}", error(text));
    }
}

#[test]
fn metrics_set_the_range_of_the_joined_windows() {
    let series = CsvSeries::parse("t,cpu\n100,1\n110,3\n120,5\n130,7\n", None, None).unwrap();
    let logged = |start| Window {
        logged_seconds: 20,
        ..Window::unknown(Timestamp::from_seconds(start), 20)
    };

    let joined = series.join(vec![logged(80), logged(100)], 20, 8.0).unwrap();

    let summary = joined
        .iter()
        .map(|w| (w.start.seconds(), w.logged_seconds, w.cpu.unwrap().used));
    assert_eq!(Vec::from_iter(summary), [(100, 20, 2.0), (120, 0, 6.0)]);
    let apart = series.join(vec![logged(3700)], 20, 8.0).unwrap_err();
    assert!(apart.to_string().contains("read as UTC"));
}

#[test]
fn capacity_is_inferred_from_the_units() {
    let inferred = [
        (1.004, false),
        (3.7, false),
        (105.1, false),
        (3.7, true),
        (380.0, true),
        (6034.7, false),
    ];
    assert_eq!(
        inferred.map(|(highest, is_percent)| infer_capacity(highest, is_percent)),
        [1.0, 4.0, 100.0, 100.0, 400.0, 6035.0]
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_text_gives_ordered_windows_or_an_error(text in "(t,cpu\n)?(1e18|2026-01-15|é|[0-9]{1,10}|[-,;.\"%\t\n\r ]|,[0-9]\n){0,40}") {
        if let Ok(windows) = read(&text, None) {
            prop_assert!(!windows.is_empty());
            prop_assert!(windows.is_sorted_by(|a, b| a.0 < b.0));
        }
    }
}
