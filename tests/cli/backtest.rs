use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{failure, json, repository, stdout, tailcast};

const START: usize = 1_700_000_100;

fn wave(step: usize) -> f32 {
    let noise = fastrand::Rng::with_seed(step as u64).f32();
    0.4 + 0.2 * (step as f32 / 2.0).sin() + 0.05 * noise
}

/// A row every five minutes, where there is a value.
fn series(folder: &TempDir, steps: usize, value: impl Fn(usize) -> Option<f32>) -> PathBuf {
    let rows =
        (0..steps).filter_map(|step| Some(format!("{},{}\n", START + 300 * step, value(step)?)));
    let path = folder.path().join("series.csv");
    std::fs::write(
        &path,
        format!("timestamp,value\n{}", rows.collect::<String>()),
    )
    .unwrap();
    path
}

fn backtest(series: &Path) -> Command {
    let mut command = tailcast();
    command
        .args(["backtest", "--effort", "0.02", "--series"])
        .arg(series);
    command
}

#[track_caller]
fn result<'a>(output: &'a Value, target: &str, horizon: u32, model: &str) -> &'a Value {
    let mut rows = output["results"].as_array().unwrap().iter();
    let row = rows
        .find(|row| row["target"] == target && row["horizon"] == horizon && row["model"] == model);
    row.unwrap_or_else(|| panic!("no {target} {horizon} {model} in {output}"))
}

fn predictions(command: &mut Command, folder: &TempDir) -> Vec<Vec<String>> {
    let path = folder.path().join("predictions.csv");
    stdout(command.arg("--predictions").arg(&path));
    let text = std::fs::read_to_string(path).unwrap();
    let (header, rows) = text.split_once('\n').unwrap();
    assert_eq!(header, "timestamp,target,horizon,model,p10,p50,p90,actual");
    rows.lines()
        .map(|row| row.split(',').map(String::from).collect())
        .collect()
}

#[test]
fn every_model_is_scored_with_either_preset() {
    let folder = TempDir::new().unwrap();
    let series = series(&folder, 400, |step| Some(wave(step)));
    for preset in ["default", "published"] {
        let output =
            json(backtest(&series).args(["--horizons", "1,3", "--preset", preset, "--json"]));
        for model in ["ensemble", "last-value", "lstm", "history-lstm", "cgp"] {
            let row = result(&output, "value", 3, model);
            assert_eq!(row["count"], 80);
            assert!(
                ["mae", "mse", "pinball", "coverage"]
                    .iter()
                    .all(|key| row[key].is_f64()),
                "{row}"
            );
        }
        let ratio = result(&output, "value", 3, "ensemble")["relative_mae"].as_f64();
        assert!(ratio.unwrap() < 0.3, "{ratio:?}");
    }
}

#[test]
fn changing_the_future_changes_no_earlier_prediction() {
    let folder = TempDir::new().unwrap();
    let run = |changed_from: usize| {
        let value = |step| Some(wave(step) * if step >= changed_from { 90.0 } else { 1.0 });
        let series = series(&folder, 250, value);
        predictions(
            backtest(&series).args(["--horizons", "1,6", "--members"]),
            &folder,
        )
    };
    let unchanged = run(250);
    // The split is at 200, and the first forecasts of the test part are made before it.
    for changed_from in [197, 220] {
        let changed = run(changed_from);
        let origin = |row: &[String]| {
            (row[0].parse::<usize>().unwrap() - START) / 300 - row[2].parse::<usize>().unwrap()
        };
        let pairs = unchanged.iter().zip(&changed);
        let (earlier, later): (Vec<_>, Vec<_>) =
            pairs.partition(|pair| origin(pair.0) < changed_from);
        assert!(earlier.len() > 20 && later.iter().any(|(a, b)| a[5] != b[5]));
        earlier.iter().for_each(|(a, b)| assert_eq!(a[..7], b[..7]));
    }
}

#[test]
fn a_seed_repeats_its_result_on_any_number_of_threads() {
    let folder = TempDir::new().unwrap();
    let series = series(&folder, 200, |step| Some(wave(step)));
    let run = |seed, threads| {
        let mut command = backtest(&series);
        command
            .args(["--horizons", "1", "--seed", seed])
            .env("RAYON_NUM_THREADS", threads);
        predictions(&mut command, &folder)
    };
    let first = run("7", "1");
    assert!(first == run("7", "3") && first != run("8", "1"));
}

#[test]
fn constant_zero_gappy_and_short_series_work() {
    let folder = TempDir::new().unwrap();
    let ensemble = |steps, value: &dyn Fn(usize) -> Option<f32>| {
        let output =
            json(backtest(&series(&folder, steps, value)).args(["--horizons", "1", "--json"]));
        result(&output, "value", 1, "ensemble").clone()
    };
    for constant in [0.0, 0.25] {
        let row = ensemble(200, &|_| Some(constant));
        assert!(
            row["mae"].as_f64().unwrap() < 1e-6 && row["relative_mae"].is_null(),
            "{row}"
        );
    }
    let gappy = ensemble(300, &|step| (step % 10 != 3).then(|| wave(step)));
    assert!(
        gappy["count"] == 54 && gappy["relative_mae"].as_f64().unwrap() < 1.0,
        "{gappy}"
    );
    assert_eq!(ensemble(5, &|step| Some(wave(step)))["count"], 1);
}

#[test]
fn what_cannot_be_done_is_named() {
    let folder = TempDir::new().unwrap();
    let path = series(&folder, 40, |step| Some(wave(step)));
    let refusals: [(&[&str], i32, &str); 6] = [
        (&["--split", "1"], 2, "from 0.001 to 0.999"),
        (&["--split", "0.01"], 1, "at least 2 windows"),
        (
            &["--horizons", "4000000000"],
            1,
            "too far for the 32 windows",
        ),
        (&["--horizons", "0"], 1, "horizon 0 needs a log"),
        (
            &["--report", "no/such/folder.html"],
            1,
            "cannot write no/such",
        ),
        (&["--predictions", "series.csv"], 1, "is an input"),
    ];
    for (args, status, reason) in refusals {
        let message = failure(backtest(&path).args(args).current_dir(&folder), status);
        assert!(message.contains(reason), "{message}");
    }
}

#[test]
fn a_log_with_cpu_gets_estimates_costs_and_a_page_that_loads_nothing() {
    let folder = TempDir::new().unwrap();
    let (log, metrics, page) = (
        folder.path().join("<b>.log.zst"),
        folder.path().join("cpu.csv"),
        folder.path().join("page.html"),
    );
    std::fs::copy(repository("demo/access.log.zst"), &log).unwrap();
    let all = std::fs::read_to_string(repository("demo/metrics.csv")).unwrap();
    std::fs::write(
        &metrics,
        all.split_inclusive('\n').take(301).collect::<String>(),
    )
    .unwrap();
    let mut command = tailcast();
    command
        .args([
            "backtest",
            "--effort",
            "0.01",
            "--horizons",
            "0,1",
            "--json",
            "--log",
        ])
        .arg(log);
    let output = json(
        command
            .arg("--metrics")
            .arg(metrics)
            .arg("--report")
            .arg(&page),
    );

    assert!(
        result(&output, "cpu", 0, "ensemble")["relative_mae"]
            .as_f64()
            .unwrap()
            < 0.7
    );
    for target in [
        "cpu",
        "requests",
        "latency",
        "latency_p99",
        "throughput",
        "error_rate",
    ] {
        assert_eq!(result(&output, target, 1, "lstm")["count"], 60);
    }
    let page = std::fs::read_to_string(page).unwrap();
    for part in [
        "Backtest of &lt;b&gt;.log.zst",
        "cpu, 1 s ahead",
        "Error by horizon",
        "Costliest templates",
        "GET /?s<",
    ] {
        assert!(page.contains(part), "no {part}");
    }
    assert!(
        ["<script", "src=", "href=", "NaN"]
            .iter()
            .all(|part| !page.contains(part))
    );
}
