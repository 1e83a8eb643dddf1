use proptest::prelude::*;

use super::{CsvOptions, RowFilter};
use crate::input::series::{MetricKind, MetricSeries, infer_capacity, typical_step};
use crate::types::{Timestamp, Window};

const START: i64 = 1_768_471_200;

fn parse(text: &str, options: &CsvOptions<'_>) -> anyhow::Result<MetricSeries> {
    super::read(text.as_bytes(), options)
}

/// Each window's seconds after `START`, and its value.
fn read_with(text: &str, options: &CsvOptions<'_>) -> anyhow::Result<Vec<(i64, Option<f32>)>> {
    let series = parse(text, options)?;
    let windows = series.windows(series.span().0, series.step_seconds, 1.0)?;
    Ok(windows
        .iter()
        .map(|w| (w.start.seconds() - START, w.cpu.map(|cpu| cpu.used)))
        .collect())
}

fn read(text: &str, column: Option<&str>) -> anyhow::Result<Vec<(i64, Option<f32>)>> {
    let options = CsvOptions {
        column,
        ..CsvOptions::default()
    };
    read_with(text, &options)
}

fn error(text: &str) -> String {
    format!("{:#}", read(text, None).unwrap_err())
}

/// A header, and a row for each of so many minutes from `START`.
fn minutes(header: &str, count: i64, row: impl Fn(i64, i64) -> String) -> String {
    let rows = (0..count).map(|minute| row(START + minute * 60, minute) + "\n");
    format!("{header}\n{}", String::from_iter(rows))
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
        "Time,Requests\n2026-01-15 10:00:00,0.25 req/s\n2026-01-15 10:01:00,12.5 req/s\n2026-01-15 10:02:00,0.003K req/s\n",
        "#group,false,false,true,true,false,false,true\n#datatype,string,long,dateTime:RFC3339,dateTime:RFC3339,dateTime:RFC3339,double,string\n#default,mean,,,,,,\n,result,table,_start,_stop,_time,_value,cpu\n,,0,2026-01-15T09:00:00Z,2026-01-15T11:00:00Z,2026-01-15T10:00:00Z,0.25,cpu-total\n,,0,2026-01-15T09:00:00Z,2026-01-15T11:00:00Z,2026-01-15T10:01:00Z,12.5,cpu-total\n,,0,2026-01-15T09:00:00Z,2026-01-15T11:00:00Z,2026-01-15T10:02:00Z,3,cpu-total\n",
        // sadf stamps the end of each minute, and gives every processor and every restart a row.
        "# hostname;interval;timestamp;CPU;%user;%nice;%system;%iowait;%steal;%idle\nweb;60;2026-01-15 10:01:00 UTC;-1;0.25;0;0;2;1;96.75\nweb;60;2026-01-15 10:01:00 UTC;0;9;0;0;0;0;91\nweb;60;2026-01-15 10:02:00 UTC;-1;10;0;2.5;0;0;87.5\nweb;60;2026-01-15 10:02:00 UTC;0;9;0;0;0;0;91\nweb;-1;2026-01-15 10:02:10 UTC;LINUX-RESTART\t(2 CPU)\nweb;60;2026-01-15 10:03:00 UTC;-1;1;1;1;0;0;97\n",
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
    let options = CsvOptions {
        window_seconds: Some(300),
        ..CsvOptions::default()
    };
    let series = parse("2\n1\n3\n", &options).unwrap();
    let windows = series.windows(series.span().0, 300, 4.0).unwrap();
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
        ("time,cpu\n46083,1\n46084,2\n", "`date` or `seconds`"),
        ("t,%idle\n1,90\n2,80\n", "--column '100-%idle'"),
        ("t,CPU,%usr,%sys\n1,0,7,2\n2,0,8,1\n", "--column"),
        ("t,cpu\n1,1\n1,7\n2,2\n2,8\n", "--window averages them"),
    ] {
        assert!(error(text).contains(cause), "{text:?}: {}", error(text));
    }
}

#[test]
fn metrics_set_the_range_of_the_joined_windows() {
    let series = parse(
        "t,cpu\n100,1\n110,3\n120,5\n130,7\n",
        &CsvOptions::default(),
    )
    .unwrap();
    let logged = |start| Window {
        logged_seconds: 20,
        ..Window::unknown(Timestamp::from_seconds(start), 20)
    };

    let joined = series.join(vec![logged(80), logged(100)], 20, 8.0).unwrap();

    let summary = joined
        .iter()
        .map(|w| (w.start.seconds(), w.logged_seconds, w.cpu.unwrap().used));
    assert_eq!(Vec::from_iter(summary), [(100, 20, 2.0), (120, 0, 6.0)]);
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

#[test]
fn utf_16_is_read_in_either_byte_order() {
    let text =
        "\u{feff}\"Time\"\t\"CPU\"\r\n2026-01-15 10:00:00\t41.5%\r\n2026-01-15 10:01:00\t7%\r\n";
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        let bytes: Vec<u8> = text.encode_utf16().flat_map(order).collect();
        let series = super::read(&bytes[..], &CsvOptions::default()).unwrap();
        assert!(series.is_percent && series.is_zone_assumed);
        assert_eq!(series.points()[0], (Timestamp::from_seconds(START), 41.5));
    }
}

#[test]
fn parts_are_added_and_a_sign_is_turned_only_when_asked() {
    let text = "time,user,system,idle,writes\n1768471200,20,5,70,-3\n1768471201,30,,60,-4\n";
    let values =
        |column| Vec::from_iter(read(text, Some(column)).unwrap().into_iter().map(|w| w.1));
    assert_eq!(values("user + System"), [Some(25.0)]);
    assert_eq!(values("100-idle"), [Some(30.0), Some(40.0)]);
    assert_eq!(values("-writes"), [Some(3.0), Some(4.0)]);
    assert!(error(text).contains("add up parts"));
    let negative = read(text, Some("writes")).unwrap_err().to_string();
    assert!(negative.contains("negative in 2 of 2 rows"), "{negative}");
}

#[test]
fn a_stray_negative_value_is_a_gap() {
    let value = |minute| if minute == 7 { -1 } else { 5 };
    let text = minutes("t,cpu", 30, |time, minute| {
        format!("{time},{}", value(minute))
    });
    assert_eq!(
        read(&text, None).unwrap()[6..9],
        [(360, Some(5.0)), (420, None), (480, Some(5.0))]
    );
}

#[test]
fn several_series_are_refused_with_the_flag_that_picks_one() {
    for (header, late) in [("t,host,cpu", 0), ("t,host,cpu", 7), ("t,core,cpu", 0)] {
        let text = minutes(header, 30, |time, _| {
            format!("{time},0,1\n{},1,3", time + late)
        });
        let flag = format!("{}=1", &header[2..6]);
        let message = error(&text);
        assert!(
            message.contains("several series") && message.contains(&flag),
            "{message}"
        );
        let filters: [RowFilter; 1] = [flag.parse().unwrap()];
        let options = CsvOptions {
            filters: &filters,
            ..CsvOptions::default()
        };
        assert_eq!(
            read_with(&text, &options).unwrap()[1],
            (60 + late, Some(3.0))
        );
    }
    let state = |minute: i64| ["ok", "warn"][minute as usize % 2];
    let one = minutes("t,state,cpu", 30, |time, m| {
        format!("{time},{},{}", state(m), m % 3)
    });
    assert_eq!(read(&one, None).unwrap().len(), 30);
}

#[test]
fn a_counter_is_refused_until_its_rate_is_asked_for() {
    // It counts one or two a second, and restarts once.
    let total = |minute: i64| minute % 100 * 60 + minute % 100 / 2 * 60;
    let text = minutes("t,seen", 150, |time, minute| {
        format!("{time},{}", total(minute))
    });
    assert!(error(&text).contains("--kind counter"));
    let of_kind = |kind| {
        let options = CsvOptions {
            kind: Some(kind),
            ..CsvOptions::default()
        };
        read_with(&text, &options).unwrap()
    };
    let rates = [
        (5880, Some(1.0)),
        (5940, None),
        (6000, Some(1.0)),
        (6060, Some(2.0)),
    ];
    assert_eq!(of_kind(MetricKind::Counter)[98..102], rates);
    assert_eq!(of_kind(MetricKind::Level)[2].1, Some(180.0));
    assert_eq!(of_kind(MetricKind::Count)[2].1, Some(3.0));
    let ramp = minutes("t,cpu", 150, |time, minute| format!("{time},{minute}"));
    assert_eq!(read(&ramp, None).unwrap()[149].1, Some(149.0));
}

#[test]
fn whole_spreadsheet_dates_are_days() {
    let days = read("Date,value\n46037,1\n46038,2\n46039,3\n", None).unwrap();
    assert_eq!(days[1], (86_400 - 36_000, Some(2.0)));
}

#[test]
fn the_hour_that_ends_summer_time_needs_a_zone_in_whatever_order_it_comes() {
    let berlin = jiff::tz::TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
    let start: jiff::Timestamp = "2026-10-24T22:00:00Z".parse().unwrap();
    let row = |index: i64| {
        let time = start + jiff::SignedDuration::from_mins(15 * index);
        format!("{},{}\n", berlin.to_datetime(time), index % 7)
    };
    let rows: Vec<String> = (0..24).map(row).collect();
    let (mut by_text, mut newest_first) = (rows.clone(), rows.clone());
    by_text.sort_by_key(|row| row[..19].to_owned());
    newest_first.reverse();
    for rows in [rows, by_text, newest_first] {
        let text = format!("time,cpu\n{}", rows.concat());
        assert!(
            error(&text).contains("02:00:00 comes twice"),
            "{}",
            error(&text)
        );
        let options = CsvOptions {
            zone: Some(berlin.clone()),
            ..CsvOptions::default()
        };
        let first = start.as_second() - START;
        let expected = (0..24).map(|index| (first + 900 * index, Some((index % 7) as f32)));
        assert_eq!(
            read_with(&text, &options).unwrap(),
            Vec::from_iter(expected)
        );
    }
}

#[test]
fn an_endless_row_is_refused_after_a_little_of_it() {
    use std::io::{Read, repeat};
    let table = minutes("t,cpu", 3, |time, _| format!("{time},1"));
    let lines = "a\n".repeat(1 << 20);
    let endless: [(Box<dyn Read>, &str); 3] = [
        (Box::new(repeat(b',')), "line 1:"),
        (Box::new(table.as_bytes().chain(repeat(0xFF))), "line 5:"),
        (
            Box::new(table.as_bytes().chain(&b"\""[..]).chain(lines.as_bytes())),
            "line 5:",
        ),
    ];
    for (file, line) in endless {
        let message = format!(
            "{:#}",
            super::read(file, &CsvOptions::default()).err().unwrap()
        );
        assert!(
            message.contains(line) && message.contains("1 MiB"),
            "{message}"
        );
    }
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
