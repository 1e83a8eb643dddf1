//! The agent following real servers' logs, and files that only another process can make awkward.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;

use crate::programs::load::{Load, get, send};
use crate::programs::{MariaDb, Nginx};
use crate::support::{
    Process, eventually, free_address, json, metric, repository, stdout, tailcast,
    unprivileged_tailcast,
};

struct Agent {
    process: Process,
    grpc: String,
    http: String,
}

impl Agent {
    fn start(command: &mut Command, log: impl AsRef<OsStr>, state: &Path) -> Self {
        let (grpc, http) = (free_address(), free_address());
        command.arg("agent").arg(log).arg("--state-dir").arg(state);
        let process = Process::start(command.args(["--listen", &grpc, "--http", &http]));
        eventually("the agent serves", 60, || {
            metric(&http, "tailcast_requests_total")
        });
        Self {
            process,
            grpc,
            http,
        }
    }

    /// Since this process started.
    fn requests(&self) -> u64 {
        metric(&self.http, "tailcast_requests_total").unwrap() as u64
    }

    fn wait_for_requests(&self, count: u64) {
        let what = format!("{count} requests are counted");
        eventually(&what, 60, || (self.requests() >= count).then_some(()));
    }

    #[track_caller]
    fn assert_counts(&self, count: u64) {
        self.wait_for_requests(count);
        // Two more windows give a file that is read twice the time to show.
        stdout(tailcast().args(["watch", &self.grpc, "--count", "3", "--json"]));
        assert_eq!(self.requests(), count);
        assert_eq!(
            metric(&self.http, "tailcast_unparsed_lines_total"),
            Some(0.0)
        );
    }

    fn prediction(&self) -> Value {
        json(tailcast().args(["watch", &self.grpc, "--count", "1", "--json"]))
    }
}

/// The lines in a log and in all its rotated files.
fn lines_on_disk(log: &Path) -> u64 {
    let files = glob::glob(&format!("{}*", log.display()))
        .unwrap()
        .flatten();
    stdout(Command::new("zcat").arg("--force").args(files))
        .lines()
        .count() as u64
}

fn wait_for_growth(log: &Path) {
    let length = || fs::metadata(log).map_or(0, |metadata| metadata.len());
    let before = length();
    eventually("nginx logs more", 30, || {
        (length() > before + 20_000).then_some(())
    });
}

#[test]
#[ignore = "needs nginx and logrotate"]
fn every_request_is_counted_once_through_rotation_under_load() {
    let (nginx, state) = (
        Nginx::with("buffer=4k flush=1s", ""),
        tempfile::tempdir().unwrap(),
    );
    let glob = format!("{}*", nginx.access_log.display());
    let by_name = Agent::start(
        &mut tailcast(),
        &nginx.access_log,
        &state.path().join("name"),
    );
    let by_glob = Agent::start(&mut tailcast(), glob, &state.path().join("glob"));
    let load = Load::start(&nginx.address, 1000.0);
    for _ in 0..10 {
        wait_for_growth(&nginx.access_log);
        nginx.logrotate("compress\ndelaycompress");
    }
    let sent = load.stop();
    by_name.assert_counts(sent);
    by_glob.assert_counts(sent);
}

#[test]
#[ignore = "needs nginx and logrotate"]
fn copytruncate_under_load_loses_no_more_than_logrotate_does() {
    let (nginx, state) = (Nginx::start(), tempfile::tempdir().unwrap());
    let agent = Agent::start(&mut tailcast(), &nginx.access_log, state.path());
    let load = Load::start(&nginx.address, 1000.0);
    for _ in 0..6 {
        wait_for_growth(&nginx.access_log);
        nginx.logrotate("copytruncate\ncompress");
    }
    let sent = load.stop();
    // Lines written between the copy and the truncation are in no file, but may have been read.
    agent.wait_for_requests(lines_on_disk(&nginx.access_log));
    stdout(tailcast().args(["watch", &agent.grpc, "--count", "3"]));
    assert!(agent.requests() <= sent, "{} of {sent}", agent.requests());
}

#[test]
#[ignore = "needs nginx and logrotate"]
fn what_was_rotated_and_compressed_during_downtime_is_counted() {
    let (nginx, state) = (Nginx::start(), tempfile::tempdir().unwrap());
    let mut agent = Agent::start(&mut tailcast(), &nginx.access_log, state.path());
    send(&nginx.address, 500);
    agent.assert_counts(500);
    assert!(agent.process.terminate().success());

    let load = Load::start(&nginx.address, 1000.0);
    for _ in 0..3 {
        wait_for_growth(&nginx.access_log);
        nginx.logrotate("compress\ndelaycompress");
    }
    let agent = Agent::start(&mut tailcast(), &nginx.access_log, state.path());
    agent.assert_counts(load.stop());
}

#[test]
#[ignore = "needs nginx and logrotate"]
fn a_dateformat_with_letters_is_counted_once_under_a_glob() {
    for method in ["compress\ndelaycompress", "copytruncate\ncompress"] {
        let (nginx, state) = (Nginx::start(), tempfile::tempdir().unwrap());
        let glob = format!("{}*", nginx.access_log.display());
        let agent = Agent::start(&mut tailcast(), glob, state.path());
        for round in 1..=4 {
            send(&nginx.address, 100);
            // It takes two more windows, so each file has a second of its own.
            agent.assert_counts(round * 100);
            nginx.logrotate(&format!("dateext\ndateformat -%YW%V-%s\n{method}"));
        }
        send(&nginx.address, 100);
        agent.assert_counts(500);
    }
}

/// Waits until nginx has logged what it has answered, and has reopened its log if told to.
fn settle(nginx: &Nginx) {
    let length = || fs::metadata(&nginx.access_log).map(|file| file.len()).ok();
    let mut lengths = Vec::new();
    eventually("the log stops growing", 30, || {
        lengths.push(length());
        lengths.ends_with(&[length(); 5]).then_some(())
    });
}

/// Of 500 requests, the agent sees the first 100, and then misses two rotations. It is frozen for
/// one run, and stopped for another.
fn assert_two_missed_rotations_lose_nothing(options: &str) {
    for is_stopped in [false, true] {
        let (nginx, state) = (Nginx::start(), tempfile::tempdir().unwrap());
        let mut agent = Agent::start(&mut tailcast(), &nginx.access_log, state.path());
        // Two files with the same bytes would be one file and its copy.
        let mut items = 0..;
        let mut send = |count| {
            for item in items.by_ref().take(count) {
                get(&nginx.address, &format!("/items/{item}"));
            }
        };
        send(100);
        agent.assert_counts(100);
        match is_stopped {
            true => assert!(agent.process.terminate().success()),
            false => agent.process.signal(Signal::STOP),
        }
        for _ in 0..2 {
            send(100);
            settle(&nginx);
            nginx.logrotate(options);
            settle(&nginx);
        }
        send(200);
        match is_stopped {
            true => agent = Agent::start(&mut tailcast(), &nginx.access_log, state.path()),
            false => agent.process.signal(Signal::CONT),
        }
        agent.assert_counts(if is_stopped { 400 } else { 500 });
        let lost = metric(&agent.http, "tailcast_lost_log_files_total");
        assert_eq!(lost, Some(0.0), "{options}");
    }
}

#[test]
#[ignore = "needs nginx and logrotate"]
fn generations_with_the_number_before_the_extension_are_found() {
    assert_two_missed_rotations_lose_nothing("extension .log");
    assert_two_missed_rotations_lose_nothing("extension .log\ncompress\ndelaycompress");
}

#[test]
#[ignore = "needs nginx and logrotate"]
fn generations_in_an_olddir_are_found() {
    assert_two_missed_rotations_lose_nothing("olddir old\ncreateolddir\ncopytruncate");
    assert_two_missed_rotations_lose_nothing("olddir old\ncreateolddir");
}

#[test]
#[ignore = "needs nginx, logrotate, xz and bzip2"]
fn generations_packed_with_xz_or_bzip2_are_found() {
    for (program, extension) in [("xz", "xz"), ("bzip2", "bz2")] {
        assert_two_missed_rotations_lose_nothing(&format!(
            "copytruncate\ncompress\ncompresscmd /usr/bin/{program}\ncompressext .{extension}"
        ));
    }
}

#[test]
#[ignore = "needs MariaDB"]
fn a_database_gets_forecasts_of_cpu_queries_and_query_time() {
    let (database, state) = (MariaDb::start(), tempfile::tempdir().unwrap());
    database.run("CREATE TABLE items (id INT PRIMARY KEY, name TEXT); INSERT INTO items SELECT seq, MD5(seq) FROM seq_1_to_2000");
    let agent = Agent::start(&mut tailcast(), &database.slow_log, state.path());
    let mut sent = 0;
    let mut query = || {
        let lookups =
            (sent..sent + 40).map(|id| format!("SELECT name\nFROM items WHERE id = {id};\n"));
        database.run(
            &(lookups.collect::<String>() + "SELECT COUNT(*) FROM items WHERE name LIKE '%ab%';"),
        );
        sent += 41;
    };
    query();
    fs::rename(
        &database.slow_log,
        database.slow_log.with_extension("log.1"),
    )
    .unwrap();
    query();
    database.run("FLUSH SLOW LOGS");

    let prediction = eventually("all three are forecast", 60, || {
        query();
        let prediction = agent.prediction();
        let is_forecast = |target: &str| {
            let mut forecasts = prediction["forecasts"].as_array().into_iter().flatten();
            forecasts.any(|forecast| {
                forecast["target"] == target && forecast["p90"].as_f64() > Some(0.0)
            })
        };
        let is_observed = prediction["observed"]["requests"].as_f64() > Some(0.0);
        (is_observed && ["cpu", "requests", "latency"].into_iter().all(is_forecast))
            .then_some(prediction)
    });
    assert!(
        (1e-6..1.0).contains(&prediction["observed"]["latency"].as_f64().unwrap()),
        "{prediction}"
    );
    // The flush is a statement too. The last entry has nothing after it to mark its end.
    agent.assert_counts(sent + 1);
}

/// Appends lines of `steady.log`, counted from 0.
fn append(log: &Path, lines: std::ops::Range<usize>) {
    let steady = fs::read_to_string(repository("tests/cases/access/steady.log")).unwrap();
    let text = Vec::from_iter(steady.split_inclusive('\n'))[lines].concat();
    let mut file = File::options().create(true).append(true).open(log).unwrap();
    file.write_all(text.as_bytes()).unwrap();
}

#[test]
fn a_frozen_agent_catches_up_with_a_truncation_and_a_rename() {
    let directory = tempfile::tempdir().unwrap();
    let [log, rotated, state] =
        ["access.log", "access.log.1", "state"].map(|name| directory.path().join(name));
    let mut agent = Agent::start(&mut tailcast(), &log, &state);
    append(&log, 0..5);
    agent.wait_for_requests(5);
    agent.process.signal(Signal::STOP);
    File::create(&log).unwrap();
    append(&log, 5..20);
    fs::rename(&log, rotated).unwrap();
    append(&log, 20..30);
    agent.process.signal(Signal::CONT);
    agent.assert_counts(30);
}

#[test]
fn a_log_that_becomes_readable_late_is_read_in_full() {
    let directory = tempfile::tempdir().unwrap();
    let [log, new, state] = ["access.log", "new", "state"].map(|name| directory.path().join(name));
    let set_mode =
        |path: &Path, mode| fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
    append(&log, 0..0);
    let mut command = unprivileged_tailcast(directory.path());
    let agent = Agent::start(&mut command, &log, &state);
    append(&log, 0..10);
    append(&new, 10..30);
    set_mode(&new, 0o000);
    fs::rename(&new, &log).unwrap();
    agent.process.wait_for_output("Permission denied", 30);
    set_mode(&log, 0o644);
    agent.assert_counts(30);
}

#[test]
#[ignore = "needs nginx"]
fn check_tells_a_long_buffer_from_the_one_that_it_advises() {
    let is_called_buffered = |options| {
        let nginx = Nginx::with(options, "");
        let _load = Load::start(&nginx.address, 20.0);
        wait_until_written(&nginx.access_log);
        let report = stdout(
            tailcast()
                .args(["check", "--wait", "30"])
                .arg(&nginx.access_log),
        );
        assert!(report.contains("combined with timing"), "{report}");
        report.contains("buffered")
    };
    assert!(is_called_buffered("buffer=64k flush=5s"));
    assert!(!is_called_buffered("buffer=64k flush=1s"));
}

fn wait_until_written(log: &Path) {
    eventually("the log has lines", 30, || {
        (fs::metadata(log).ok()?.len() > 0).then_some(())
    });
}

#[test]
#[ignore = "needs MariaDB"]
fn the_statement_that_check_prints_mends_a_slow_log() {
    let database = MariaDb::start();
    let check = || stdout(tailcast().arg("check").arg(&database.slow_log));
    database.run("SET GLOBAL long_query_time = 0.1");
    File::create(&database.slow_log).unwrap();
    database.run("SELECT 1; SELECT SLEEP(0.2)");
    let report = check();
    let fix = report.lines().find(|line| line.contains("SET GLOBAL"));
    database.run(fix.expect(&report));
    database.run(&"SELECT 1;".repeat(100));
    assert!(!check().contains("only slow queries"));
}
