//! CSV files as people save them, through `backtest`.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;

use crate::support::fleet::Site;
use crate::support::{failure, json, repository, stdout, tailcast};

const START: i64 = 1_768_471_200;
const ROWS: i64 = 60;

fn value(row: i64) -> f64 {
    20.0 + (row * 7 % 13) as f64 * 1.25
}

/// A header, and a row for each step, made from its time and value.
fn table(header: &str, step: i64, row: impl Fn(jiff::Timestamp, f64) -> String) -> String {
    let time = |index| jiff::Timestamp::from_second(START + index * step).unwrap();
    let rows = (0..ROWS).map(|index| row(time(index), value(index)));
    header.to_owned() + &rows.collect::<String>()
}

fn backtest(flag: &str, csv: &Path) -> Command {
    let mut command = tailcast();
    command
        .args([
            "backtest",
            "--online",
            "--split",
            "0.5",
            "--horizons",
            "1",
            flag,
        ])
        .arg(csv);
    command
}

/// The times and values of one target that were scored.
fn scored(command: &mut Command, target: &str) -> Vec<(i64, f64)> {
    let out = tempfile::NamedTempFile::new().unwrap();
    stdout(command.arg("--predictions").arg(out.path()));
    let text = fs::read_to_string(out).unwrap();
    let rows = text.lines().map(|line| Vec::from_iter(line.split(',')));
    let rows = rows.filter(|row| row[1] == target && row[3] == "last-value");
    rows.map(|row| (row[0].parse().unwrap(), row[7].parse().unwrap()))
        .collect()
}

fn second_half(step: i64) -> Vec<(i64, f64)> {
    (ROWS / 2..ROWS)
        .map(|row| (START + row * step, value(row)))
        .collect()
}

/// The same series in several spellings, each with the flags that it needs.
fn spellings(step: i64) -> Vec<(Vec<u8>, &'static [&'static str])> {
    let plain = table("timestamp,cpu\n", step, |time, value| {
        format!("{},{value}\n", time.as_second())
    });
    let spreadsheet = table(
        "\u{feff}Load of web-1;\r\n;\r\nZeit;Last\r\n",
        step,
        |time, value| {
            format!(
                "{};{} %\r\n",
                time.strftime("%d.%m.%Y %H:%M:%S"),
                value.to_string().replace('.', ",")
            )
        },
    );
    let repeated = table("\"time\",\"reads\",\"writes\"\n", step, |time, value| {
        format!("\"{time}\",1,{value}\n").repeat(2)
    });
    let bitbrains = table(
        "Timestamp [ms];\tCPU cores;\tCPU usage [MHZ];\tCPU usage [%]\n",
        step,
        |time, value| format!("{};\t4;\t{:E};\t{value}\n", time.as_second(), value * 117.0),
    );
    vec![
        (zstd::encode_all(plain.as_bytes(), 0).unwrap(), &[]),
        (plain.into(), &[]),
        (spreadsheet.into(), &[]),
        (repeated.into(), &["--column", "Writes"]),
        (bitbrains.into(), &[]),
    ]
}

fn saved(bytes: &[u8]) -> tempfile::NamedTempFile {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    file
}

#[test]
fn a_series_gives_the_same_values_however_it_was_saved() {
    for (index, (bytes, flags)) in spellings(300).into_iter().enumerate() {
        let csv = saved(&bytes);
        assert_eq!(
            scored(backtest("--series", csv.path()).args(flags), "value"),
            second_half(300),
            "{index}"
        );
    }
}

#[test]
fn metrics_are_the_cpu_of_their_log_and_set_its_range() {
    let line = |second: i64| {
        let time = jiff::Timestamp::from_second(START + second)
            .unwrap()
            .strftime("%d/%b/%Y:%H:%M:%S");
        format!("192.0.2.1 - - [{time} +0000] \"GET / HTTP/1.1\" 200 5\n")
    };
    let log = saved(
        (-100..ROWS * 10 + 100)
            .map(line)
            .collect::<String>()
            .as_bytes(),
    );
    for (index, (bytes, flags)) in spellings(10).into_iter().enumerate() {
        let csv = saved(&bytes);
        let mut command = backtest("--metrics", csv.path());
        assert_eq!(
            scored(command.args(flags).arg("--log").arg(log.path()), "cpu"),
            second_half(10),
            "{index}"
        );
    }
}

#[test]
fn a_gap_is_not_scored_as_zero() {
    let gap = START + 45 * 60;
    let text = table("timestamp,cpu\n", 60, |time, value| {
        match time.as_second() {
            second if second == gap => format!("{second},\n"),
            second => format!("{second},{value}\n"),
        }
    });
    let scored = scored(
        &mut backtest("--series", saved(text.as_bytes()).path()),
        "value",
    );
    assert!(
        scored.len() > 25
            && scored
                .iter()
                .all(|row| row.0 != gap && second_half(60).contains(row)),
        "{scored:?}"
    );
}

#[test]
fn a_file_that_cannot_be_read_is_named_with_the_cause() {
    for (text, cause) in [
        ("t,cpu\n1,1\n2,high\n3,3\n", "line 3: \"high\""),
        (
            "t,reads,writes\n1,1,2\n2,1,2\n",
            "--column: \"reads\", \"writes\"",
        ),
        ("t,cpu\n01/02/2026 10:00,1\n", "the day or the month"),
    ] {
        let csv = saved(text.as_bytes());
        let message = failure(&mut backtest("--series", csv.path()), 1);
        assert!(
            message.contains(cause) && message.contains(csv.path().to_str().unwrap()),
            "{message}"
        );
    }
    let mut apart = backtest("--metrics", &repository("demo/metrics.csv"));
    assert!(
        failure(
            apart
                .arg("--log")
                .arg(repository("tests/cases/access/dst-fall-back.log")),
            1
        )
        .contains("the metrics run from")
    );
}

#[test]
fn since_and_until_cut_a_series_and_a_log() {
    let site = Site::new("");
    let plain = table("t,cpu\n", 60, |time, value| format!("{time},{value}\n"));
    fs::write(site.path("cpu.csv"), plain).unwrap();
    let line = |second| (jiff::Timestamp::from_second(START + second).unwrap(), 1);
    site.log("web", (0..ROWS * 60).step_by(20).map(line));
    let backtest = |input: &str, range: &str| {
        site.run(&format!(
            "backtest --online --json --split 0.5 --window 60 {input} {range}"
        ))
    };
    for input in [
        "--series cpu.csv",
        "--log web.log",
        "--log web.log --metrics cpu.csv",
    ] {
        // From 10:10 to 10:30 UTC.
        let range = format!(
            "--since 2026-01-15T11:10 --timezone +01:00 --until {}",
            START + 1800
        );
        let report = json(&mut backtest(input, &range));
        assert_eq!(
            (&report["test_windows"], &report["test_start"]),
            (&10.into(), &(START + 1200).into())
        );
        let message = failure(&mut backtest(input, "--since 1h"), 1);
        assert!(
            message.contains("runs from 2026-01-15T10:00:00Z"),
            "{message}"
        );
    }
}

#[test]
fn an_export_in_local_time_is_refused_until_its_zone_is_given() {
    let (site, mut rng) = (Site::new(""), fastrand::Rng::with_seed(1));
    let mut text = String::from("Time,CPU %\n");
    for minute in 0..300 {
        let (time, requests) = (
            jiff::Timestamp::from_second(START + minute * 60).unwrap(),
            rng.usize(1..9),
        );
        site.log("web", vec![(time, 1); requests]);
        let local = time + jiff::SignedDuration::from_hours(2);
        text += &format!("{},{}\n", local.strftime("%Y-%m-%d %H:%M:%S"), 5 * requests);
    }
    fs::write(site.path("cpu.csv"), text).unwrap();
    let whatif = "whatif --log web.log --metrics cpu.csv --effort 0.001 --scale 2";

    let message = failure(&mut site.run(whatif), 1);
    assert!(message.contains("give --timezone +02:00"), "{message}");

    let answer = json(&mut site.run(&format!("{whatif} --timezone +02:00 --json")));
    let growth = answer["cpu"]["p50"].as_f64().unwrap() / answer["today"]["cpu"].as_f64().unwrap();
    assert!((growth - 2.0).abs() < 0.05, "{answer}");
    let text = stdout(&mut site.run(&format!("{whatif} --timezone +02:00")));
    assert!(
        text.contains("CPU demand, %") && !text.contains("core"),
        "{text}"
    );
}

#[test]
fn small_files_that_span_or_unpack_to_much_are_read_or_refused_in_a_gigabyte() {
    let site = Site::new("");
    let commas = zstd::encode_all(&vec![b','; 1 << 20][..], 0).unwrap();
    fs::write(site.path("commas.csv.zst"), commas.repeat(470)).unwrap();
    let line = |hour: i64| {
        (
            jiff::Timestamp::from_second(START + hour * 3599).unwrap(),
            1,
        )
    };
    site.log("sparse", (0..15_000).map(line));
    let row = |pair: i64| format!("{},1\n{},2\n", START + pair * 120, START + pair * 120 + 1);
    fs::write(
        site.path("sparse.csv"),
        String::from_iter((0..100_000).map(row)),
    )
    .unwrap();
    let capped = |arguments: &str| {
        let mut command = Command::new("sh");
        command.args(["-c", "ulimit -d 1000000 && exec \"$@\"", "sh"]);
        command
            .arg(tailcast().get_program())
            .args(arguments.split(' '));
        command.current_dir(site.path(""));
        command
    };
    for (input, cause) in [
        ("--series commas.csv.zst", "line 1: a row may hold"),
        ("--log sparse.log --window 1", "--window"),
        ("--series sparse.csv", "--window"),
    ] {
        let message = failure(&mut capped(&format!("backtest --online {input}")), 1);
        assert!(message.contains(cause), "{input}: {message}");
    }
    let answer = json(&mut capped("forecast --log sparse.log --json"));
    assert_eq!(answer["peak"]["target"], "requests");
}
