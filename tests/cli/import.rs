//! `tailcast import`, and the forecasts that follow from it.

use std::fs;

use serde_json::Value;

use crate::support::fleet::{GROUP, Site};
use crate::support::{Process, eventually, failure, json, stdout};

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;

fn import(site: &Site, flags: &str) -> std::process::Command {
    site.run(&format!("import {} --group {GROUP} {flags}", site.address))
}

fn forecast(site: &Site) -> Value {
    json(&mut site.run(&format!("forecast --history {} --json", site.address)))
}

/// The median of the step that holds a time.
fn median_at(answer: &Value, target: &str, time: i64) -> f64 {
    let holds = |row: &&Value| row["target"] == target && row["at"] == time - time % 900;
    let row = answer["forecasts"].as_array().unwrap().iter().find(holds);
    row.unwrap_or_else(|| panic!("no {target} at {time}"))["p50"]
        .as_f64()
        .unwrap()
}

#[track_caller]
fn assert_near(value: f64, expected: f64) {
    assert!(
        (value / expected - 1.0).abs() < 0.1,
        "{value}, not {expected}"
    );
}

#[test]
fn after_eight_days_are_imported_the_next_hour_and_tomorrow_show_the_daily_rise() {
    let site = Site::new("");
    let _aggregator = site.start("");
    // Each node logs a request a minute, and six for three hours that begin in half an hour.
    let now = jiff::Timestamp::now().as_second() / 60 * 60;
    let is_busy = |time: i64| (time - now - HOUR / 2).rem_euclid(DAY) < 3 * HOUR;
    let lines = |from: i64, until: i64| {
        let times = (from..until)
            .step_by(10)
            .filter(|&time| time % 60 == 0 || is_busy(time));
        times.map(|time| (jiff::Timestamp::from_second(time).unwrap(), 600))
    };
    for node in ["web-1", "web-2"] {
        site.log(
            &format!("{node}.rotated"),
            lines(now - 8 * DAY, now - 3 * DAY),
        );
        site.log(&format!("{node}.current"), lines(now - 3 * DAY, now));
    }
    let (quiet, busy) = (2.0 / 60.0, 12.0 / 60.0);

    // The second import must change nothing.
    for _ in 0..2 {
        let stored = json(&mut import(&site, "--log web-*.log --json"));
        assert_eq!(
            (&stored["first"], &stored["stored"]),
            (&(now - 8 * DAY).into(), &(8 * 1440 - 1).into())
        );
        let answer = forecast(&site);
        for day in [now, now + DAY] {
            assert_near(median_at(&answer, "requests", day + HOUR), busy);
            assert_near(median_at(&answer, "throughput", day + HOUR), 600.0 * busy);
            assert_near(median_at(&answer, "requests", day + 6 * HOUR), quiet);
        }
    }

    // A new node has no past of its own, and its group's live forecast has the rise all the same.
    site.log("new", lines(now - 120, now));
    let _agent = Process::start(&mut site.agent("new", "--cpu none"));
    let watch = format!("watch {} --totals --json --count 4", site.address);
    eventually("the total's next hour has the rise", 180, || {
        let lines = stdout(&mut site.run(&watch));
        let predictions = lines
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap());
        let total = predictions
            .into_iter()
            .rfind(|prediction| prediction["node"] == "")?;
        let is_next_hour =
            |row: &&Value| row["target"] == "requests" && row["horizon_seconds"] == 3600;
        let p50 = total["forecasts"].as_array()?.iter().find(is_next_hour)?["p50"].as_f64()?;
        (0.6 * busy..1.2 * busy).contains(&p50).then_some(())
    });
}

#[test]
fn requests_and_cpu_come_from_two_files_and_size_the_group() {
    let site = Site::new("");
    let _aggregator = site.start("");
    let now = jiff::Timestamp::now().as_second() / 300 * 300;
    let write = |name: &str, header: &str, from: i64, value: f64| {
        let rows = (from..from + 3 * DAY)
            .step_by(300)
            .map(|time| format!("{time},{value}\n"));
        fs::write(
            site.path(name),
            format!("time,{header}\n{}", String::from_iter(rows)),
        )
        .unwrap();
    };
    write("hits.csv", "hits", now - 3 * DAY, 30_000.0);
    write("cpu.csv", "CPU %", now - 3 * DAY, 75.0);
    write("old.csv", "hits", now - 500 * DAY, 1.0);

    for (flags, cause) in [
        ("--series cpu.csv", "--cores"),
        ("--series cpu.csv --target requests", "only CPU"),
        ("--series old.csv", "400 days"),
    ] {
        let message = failure(&mut import(&site, flags), 1);
        assert!(message.contains(cause), "{flags}: {message}");
    }
    stdout(&mut import(
        &site,
        "--series hits.csv --kind count --since 1d",
    ));
    let message = failure(
        &mut site.run(&format!("forecast --history {}", site.address)),
        1,
    );
    assert!(
        message.contains("needs 48 hours") && message.contains("tailcast import"),
        "{message}"
    );

    stdout(&mut import(&site, "--series hits.csv --kind count"));
    stdout(&mut import(&site, "--series cpu.csv --cores 16 --nodes 4"));

    let answer = forecast(&site);
    assert_near(median_at(&answer, "requests", now + DAY), 100.0);
    assert_near(median_at(&answer, "cpu", now + DAY), 12.0);
    let sizes = [
        &answer["nodes"],
        &answer["capacity"],
        &answer["peak"]["nodes_needed"],
    ];
    assert_eq!(sizes.map(Value::as_f64), [4.0, 16.0, 5.0].map(Some));
}
