//! `generate` and `whatif`.

mod generate;
mod whatif;

use std::collections::HashMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{failure, json, stdout, tailcast};

const START: i64 = 1_768_471_200;

/// Two kinds of visit share `/cart`, so that only the request before it tells what follows it.
const JOURNEYS: [&[&str]; 3] = [
    &["GET /", "GET /cart", "GET /help"],
    &["GET /search?q=word{n}", "GET /cart", "POST /checkout"],
    &["GET /search?q=word{n}"],
];

fn access_line(second: i64, client: u32, request: &str) -> String {
    let time = jiff::Timestamp::from_second(START + second)
        .unwrap()
        .strftime("%d/%b/%Y:%H:%M:%S");
    let address = format!("192.0.{}.{}", client / 256, client % 256);
    format!(
        "{address} - - [{time} +0000] \"{request} HTTP/1.1\" 200 512 \"-\" \"test\" 0.010 0.010\n"
    )
}

/// A scratch folder with `access.log` and `cpu.csv`, for a simulated shop on two cores. It idles at
/// 0.05 cores, a search costs 40 ms, and any other request 2 ms.
struct Shop {
    directory: TempDir,
    searches_per_second: f64,
    others_per_second: f64,
}

impl Shop {
    fn new(seconds: i64) -> Self {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut log, mut csv) = (String::new(), String::from("timestamp,cpu\n"));
        let (mut client, mut searches, mut others) = (0, 0.0, 0.0);
        for second in 0..seconds {
            let visits = [rng.u32(1..6), rng.u32(0..3), rng.u32(0..3)];
            for journey in (0..3).flat_map(|kind| vec![JOURNEYS[kind]; visits[kind] as usize]) {
                client += 1;
                for request in journey {
                    log +=
                        &access_line(second, client, &request.replace("{n}", &client.to_string()));
                }
            }
            let (dear, cheap) = (
                f64::from(visits[1] + visits[2]),
                f64::from(3 * visits[0] + 2 * visits[1]),
            );
            let cpu = (0.05 + 0.04 * dear + 0.002 * cheap) * (0.97 + 0.06 * rng.f64());
            writeln!(csv, "{},{cpu:.5}", START + second).unwrap();
            (searches, others) = (searches + dear, others + cheap);
        }
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("access.log"), log).unwrap();
        std::fs::write(directory.path().join("cpu.csv"), csv).unwrap();
        Self {
            directory,
            searches_per_second: searches / seconds as f64,
            others_per_second: others / seconds as f64,
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn generate(&self, flags: &str) -> Command {
        generate(&self.path("access.log"), flags)
    }

    fn whatif(&self, flags: &str) -> Command {
        let mut command = tailcast();
        command.current_dir(&self.directory);
        command.args(
            "whatif --log access.log --metrics cpu.csv --capacity 2 --effort 0.05".split(' '),
        );
        command.args(flags.split_whitespace());
        command
    }

    fn work(&self, search_factor: f64, other_factor: f64) -> f64 {
        0.04 * self.searches_per_second * search_factor
            + 0.002 * self.others_per_second * other_factor
    }
}

fn generate(log: &Path, flags: &str) -> Command {
    let mut command = tailcast();
    command.current_dir(log.parent().unwrap());
    command
        .args(["generate", "--effort", "0.3", "--log"])
        .arg(log)
        .args(flags.split_whitespace());
    command
}

fn inspect(log: &Path) -> Value {
    json(tailcast().args(["inspect", "--json"]).arg(log))
}

fn shares(log: &Path) -> HashMap<String, f64> {
    let found = json(
        tailcast()
            .args(["inspect", "--templates", "--json"])
            .arg(log),
    );
    let rows = found["templates"].as_array().unwrap();
    let total: f64 = rows.iter().map(|row| number(row, "/count")).sum();
    rows.iter()
        .map(|row| (row["template"].to_string(), number(row, "/count") / total))
        .collect()
}

#[track_caller]
fn number(value: &Value, pointer: &str) -> f64 {
    value
        .pointer(pointer)
        .and_then(Value::as_f64)
        .unwrap_or_else(|| panic!("no {pointer} in {value}"))
}

#[track_caller]
fn assert_near(found: f64, expected: f64, tolerance: f64) {
    assert!(
        (found / expected - 1.0).abs() <= tolerance,
        "{found} is not within {tolerance} of {expected}"
    );
}
