//! `run --from-start` on days of logs.

use std::fmt::Write as _;
use std::fs;

use crate::support::{Process, eventually, free_address, json, stdout, tailcast};

const DAY: i64 = 86_400;

#[test]
#[ignore = "reads eight days of seconds"]
fn eight_days_of_logs_foretell_the_daily_rise_and_reach_history() {
    let directory = tempfile::tempdir().unwrap();
    let (now, mut random) = (
        jiff::Timestamp::now().as_second(),
        fastrand::Rng::with_seed(1),
    );
    // A request every other second, and two a second for two hours that start in half an hour.
    let mut lines = 0;
    for generation in 0..8 {
        let (end, mut log) = (now - generation * DAY, String::new());
        for second in end - DAY..end {
            let is_busy = (1_800..9_000).contains(&(second - now).rem_euclid(DAY));
            let chance = if is_busy { 0.5 } else { 0.125 };
            for _ in (0..4).filter(|_| random.f64() < chance) {
                let time = jiff::Timestamp::from_second(second).unwrap();
                let time = time.strftime("%d/%b/%Y:%H:%M:%S +0000");
                writeln!(log, "192.0.2.1 - - [{time}] \"GET / HTTP/1.1\" 200 512").unwrap();
                lines += 1;
            }
        }
        let (name, bytes) = match generation {
            0 => ("access.log".to_owned(), log.into_bytes()),
            _ => (
                format!("access.log.{generation}.zst"),
                zstd::encode_all(log.as_bytes(), 1).unwrap(),
            ),
        };
        let path = directory.path().join(name);
        fs::write(&path, bytes).unwrap();
        let written = std::time::UNIX_EPOCH + std::time::Duration::from_secs(end as u64);
        fs::File::open(path).unwrap().set_modified(written).unwrap();
    }

    let (grpc, http) = (free_address(), free_address());
    let mut run = tailcast();
    run.current_dir(&directory)
        .args(["run", "access.log*", "--from-start", "--state-dir", "state"])
        .args(["--listen", &grpc, "--http", &http]);
    let run = Process::start(&mut run);
    run.wait_for_output("the dashboard is at", 60);

    let in_an_hour = eventually("there is a forecast for an hour ahead", 180, || {
        let prediction = json(tailcast().args(["watch", &grpc, "--count", "1", "--json"]));
        let mut forecasts = prediction["forecasts"].as_array()?.iter();
        forecasts.find(|f| f["target"] == "requests" && f["horizon_seconds"] == 3_600)?["p50"]
            .as_f64()
    });
    println!(
        "{in_an_hour} requests a second, {} s after the logs end",
        jiff::Timestamp::now().as_second() - now
    );
    assert!((1.6..2.4).contains(&in_an_hour), "{in_an_hour}");
    eventually("the group's forecast shows tomorrow's rise", 180, || {
        let output = tailcast()
            .args(["forecast", "--history", &grpc, "--json"])
            .output();
        let days: serde_json::Value = serde_json::from_slice(&output.unwrap().stdout).ok()?;
        let requests_at = |ahead: i64| {
            let mut rows = days["forecasts"].as_array()?.iter().rev();
            let has_begun = |row: &serde_json::Value| row["at"].as_i64() <= Some(now + ahead);
            rows.find(|row| row["target"] == "requests" && has_begun(row))?["p50"].as_f64()
        };
        let (before, during) = (requests_at(DAY)?, requests_at(DAY + 5_400)?);
        ((0.4..0.6).contains(&before) && (1.6..2.4).contains(&during)).then_some(())
    });
    println!(
        "tomorrow's, after {} s",
        jiff::Timestamp::now().as_second() - now
    );
    eventually("history holds every line", 180, || {
        let until = now.to_string();
        let rows = stdout(tailcast().args(["history", &grpc, "--until", &until]));
        let requests = rows
            .lines()
            .filter_map(|row| row.split(',').nth(3)?.parse::<u64>().ok());
        (requests.sum::<u64>() == lines).then_some(())
    });
}
