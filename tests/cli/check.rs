use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::support::{Process, failure, repository, stdout, tailcast, unprivileged_tailcast};

const COMBINED: &str =
    r#"192.0.2.1 - - [15/Jan/2026:10:00:00 +0000] "GET / HTTP/1.1" 200 5 "-" "curl""#;

fn check() -> Command {
    let mut command = tailcast();
    command.args(["check", "--wait", "0"]);
    command
}

/// The warnings and errors, each as its level, subject, message and fix on lines of their own.
fn faults(command: &mut Command) -> Vec<String> {
    let output = command.arg("--json").output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let findings = report["findings"].as_array().unwrap();
    let has_error = findings.iter().any(|finding| finding["level"] == "error");
    assert_eq!(
        (output.status.code(), &report["ok"]),
        (Some(has_error.into()), &Value::from(!has_error))
    );
    let describe = |finding: &Value| {
        let fields = ["level", "subject", "message"]
            .map(|key| &finding[key])
            .into_iter();
        let lines = fields.chain(finding["fix"].as_array().unwrap());
        lines
            .map(|line| format!("{}\n", line.as_str().unwrap()))
            .collect::<String>()
    };
    let is_fault = |finding: &&Value| finding["level"] == "error" || finding["level"] == "warning";
    findings.iter().filter(is_fault).map(describe).collect()
}

#[track_caller]
fn assert_one_fault(command: &mut Command, level: &str, parts: &[&str]) {
    let faults = faults(command);
    let is_expected =
        |fault: &String| fault.starts_with(level) && parts.iter().all(|part| fault.contains(part));
    assert!(faults.len() == 1 && is_expected(&faults[0]), "{faults:#?}");
}

fn write(directory: &tempfile::TempDir, name: &str, text: impl AsRef<[u8]>) -> PathBuf {
    let path = directory.path().join(name);
    fs::write(&path, text).unwrap();
    path
}

fn case(name: &str) -> PathBuf {
    repository(&format!("tests/cases/{name}"))
}

#[test]
fn good_logs_pass_and_nothing_is_created() {
    let home = tempfile::tempdir().unwrap();
    for log in [
        "access/steady.log",
        "access/dst-fall-back.log",
        "mysql/mariadb-restart.slow",
        "mysql/mysql84-fingerprints.slow",
    ] {
        let mut command = check();
        command.env("HOME", home.path()).arg(case(log));
        assert_eq!(
            faults(command.arg("--state-dir").arg(home.path().join("state"))),
            [""; 0],
            "{log}"
        );
    }
    assert_eq!(fs::read_dir(&home).unwrap().count(), 0);
    assert!(stdout(check().arg(case("access/steady.log"))).contains("30 requests"));
}

#[test]
fn each_format_without_latency_gets_its_own_lines() {
    let directory = tempfile::tempdir().unwrap();
    let json = r#"{"time":"2026-01-15T10:00:00Z","request":"GET / HTTP/1.1","status":200}"#;
    let apache = r#"%h %l %u %t "%r" %>s %b "%{Referer}i" "%{User-Agent}i""#;
    for (line, format, fix) in [
        (
            COMBINED.to_owned(),
            None,
            "\"$http_user_agent\" $request_time $upstream_response_time';\n",
        ),
        (format!("{COMBINED} \"-\""), None, "\n' rt=$request_time'\n"),
        (
            format!("{COMBINED} 0.012"),
            None,
            "\"$http_user_agent\" $request_time'\n",
        ),
        (json.to_owned(), None, "\n\"request_time\":$request_time,\n"),
        (COMBINED.to_owned(), Some(apache), "\n%D\n"),
    ] {
        let log = write(&directory, "access.log", format!("{line}\n"));
        let format = format.into_iter().flat_map(|format| ["--format", format]);
        assert_one_fault(
            check().arg(log).args(format),
            "warning",
            &["no latency", fix],
        );
    }
    assert_one_fault(
        check().arg(case("mysql/mysql84-commands.general")),
        "warning",
        &["no latency", "long_query_time = 0"],
    );
}

#[test]
fn a_mended_format_passes_at_once() {
    let directory = tempfile::tempdir().unwrap();
    let text = format!("{COMBINED}\n").repeat(5000) + &format!("{COMBINED} 0.012 -\n").repeat(600);
    assert_eq!(
        faults(check().arg(write(&directory, "access.log", text))),
        [""; 0]
    );
}

#[test]
fn buffering_shows_in_the_order_of_lines() {
    assert_one_fault(
        check().arg(case("access/buffered-workers.log")),
        "warning",
        &["buffered", "flush=1s"],
    );
}

#[test]
fn buffering_shows_in_the_age_of_the_next_write() {
    let directory = tempfile::tempdir().unwrap();
    let log = write(&directory, "access.log", "");
    let mut checking = Process::start(tailcast().args(["check", "--wait", "60"]).arg(&log));
    let mut file = fs::File::options().append(true).open(&log).unwrap();
    crate::support::eventually("the check ends", 60, || {
        let stamp = jiff::Timestamp::now() - jiff::SignedDuration::from_secs(20);
        let line = COMBINED.replace(
            "15/Jan/2026:10:00:00",
            &stamp.strftime("%d/%b/%Y:%H:%M:%S").to_string(),
        );
        file.write_all(format!("{line} 0.012 -\n").as_bytes())
            .unwrap();
        (!checking.is_running()).then_some(())
    });
    assert!(
        checking
            .output()
            .contains("longer than max_lateness_seconds"),
        "{}",
        checking.output()
    );
}

#[test]
fn a_slow_log_with_a_threshold_is_noticed() {
    let directory = tempfile::tempdir().unwrap();
    let entry = |seconds| {
        format!(
            "# User@Host: a[a] @ localhost []\n# Query_time: {seconds}  Lock_time: 0.0\nSET timestamp=1768471200;\nSELECT 1;\n"
        )
    };
    let banner = "/usr/sbin/mariadbd, Version: 10.11.19-MariaDB-log (Debian). started with:\nTcp port: 3306  Unix socket: /run/mysqld/mysqld.sock\nTime\t\t    Id Command\tArgument\n";
    // The last is longer than the part that is read, and had every query before.
    for text in [
        banner.to_owned(),
        entry(12.5),
        entry(0.0001).repeat(30_000) + &entry(0.002).repeat(500),
    ] {
        let log = write(&directory, "slow.log", text);
        assert_one_fault(
            check().arg(log),
            "warning",
            &["only slow queries", "\nlong_query_time = 0\n"],
        );
    }
}

#[test]
fn a_log_that_cannot_be_followed_is_an_error() {
    let directory = tempfile::tempdir().unwrap();
    for (log, cause) in [
        (directory.path().join("missing.log"), "No such file"),
        (directory.path().join("*.missing"), "no file matches"),
        (directory.path().to_owned(), "not a regular file"),
        (
            write(
                &directory,
                "error.log",
                "2026/01/15 10:00:00 [error] 7#7: oops\n",
            ),
            "--format",
        ),
        (write(&directory, "packed.log", b"\x1F\x8B\x08\x00"), "gzip"),
        (
            write(&directory, "old.log.gz", b"\x1F\x8B\x08\x00"),
            "compressed",
        ),
    ] {
        assert_one_fault(check().arg(log), "error", &[cause]);
    }
}

#[test]
fn an_unreadable_log_gets_a_command_in_which_its_name_stays_text() {
    let directory = tempfile::tempdir().unwrap();
    let log = write(&directory, "it's $(x).log", COMBINED);
    fs::set_permissions(&log, Permissions::from_mode(0o000)).unwrap();
    let mut command = unprivileged_tailcast(directory.path());
    assert_one_fault(
        command.arg("check").arg(&log),
        "error",
        &["Permission denied", "setfacl", r"/it'\''s $(x).log'"],
    );
}

#[test]
fn a_bad_config_is_named() {
    let directory = tempfile::tempdir().unwrap();
    let log = case("access/steady.log");
    let service = format!("[[agent.service]]\nname = 'web'\nlogs = [{log:?}]\n");
    for (text, cause) in [
        (format!("{service}colour = 1"), "unknown field `colour`"),
        (
            format!("{service}format = 'fancy'"),
            "unknown format `fancy`",
        ),
        (
            format!("{service}cpu = 'unit:no-such-unit'"),
            "no-such-unit",
        ),
        (format!("{service}model = {log:?}"), "cannot use the model"),
        (format!("{service}{service}"), "two services"),
        (format!("{service}routes = '/a'"), "value in [brackets]"),
        (
            "[agent.service]\nname = 'web'".into(),
            "[[double brackets]]",
        ),
        (
            format!("[agent]\nstate_dir = {log:?}\n{service}"),
            "for state",
        ),
        (
            format!("[agent]\ntls = {:?}\n{service}", directory.path()),
            "ca.pem",
        ),
    ] {
        let config = write(&directory, "tailcast.toml", text);
        assert_one_fault(check().arg("--config").arg(config), "error", &[cause]);
    }
    assert!(
        failure(
            check()
                .arg("--config")
                .arg(directory.path().join("none.toml")),
            1
        )
        .contains("failed")
    );
}

#[test]
fn an_aggregator_that_is_down_is_a_warning() {
    let directory = tempfile::tempdir().unwrap();
    let address = format!("unix:{}/fleet.sock", directory.path().display());
    assert_one_fault(
        check()
            .arg(case("access/steady.log"))
            .args(["--aggregator", &address]),
        "warning",
        &["cannot connect"],
    );
}

#[test]
fn cpufreq_is_described_and_is_an_error_only_if_a_lever_needs_it() {
    let directory = tempfile::tempdir().unwrap();
    let config = write(
        &directory,
        "tailcast.toml",
        "[control]\nlevers = ['frequency']",
    );
    let check_with = |config: Option<&Path>| {
        let mut command = check();
        command
            .arg(case("access/steady.log"))
            .arg("--sysfs-root")
            .arg(directory.path());
        command.args(
            config
                .into_iter()
                .flat_map(|path| [Path::new("--config"), path]),
        );
        command
    };
    assert_eq!(faults(&mut check_with(None)), [""; 0]);
    assert_one_fault(&mut check_with(Some(&config)), "error", &["no cpufreq"]);

    let policy = directory.path().join("devices/system/cpu/cpufreq/policy0");
    fs::create_dir_all(&policy).unwrap();
    for (name, value) in [
        ("affected_cpus", "0"),
        ("scaling_driver", "acpi-cpufreq"),
        ("scaling_governor", "schedutil"),
        ("cpuinfo_min_freq", "800000"),
        ("cpuinfo_max_freq", "3000000"),
    ] {
        fs::write(policy.join(name), value).unwrap();
    }
    assert!(stdout(&mut check_with(Some(&config))).contains("governor schedutil"));
}
