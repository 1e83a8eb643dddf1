//! Generated workloads on real k6, nginx and MariaDB, and a what-if answer against what then happens.

use std::collections::HashMap;
use std::fmt::Write;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use crate::programs::{MariaDb, Nginx, load};
use crate::support::{eventually, free_address, json, stdout, tailcast};

/// Valid in a URL, and code if a script were to paste it between quotes.
const ODD_PATH: &str = "/find?q=');`${1+1}`//";

fn template_counts(log: &Path) -> HashMap<String, f64> {
    let found = json(
        tailcast()
            .args(["inspect", "--templates", "--json"])
            .arg(log),
    );
    let rows = found["templates"].as_array().unwrap().iter();
    rows.map(|row| {
        (
            row["template"].as_str().unwrap().to_owned(),
            row["count"].as_f64().unwrap(),
        )
    })
    .collect()
}

/// A minute of 20 reads and 2 writes a second.
fn shop_log() -> String {
    let mut log = String::new();
    for number in 0..1320 {
        let request = match number % 11 {
            0..=4 => format!("GET /items/{number}"),
            5..=7 => "GET /".to_owned(),
            8 => "HEAD /health".to_owned(),
            9 => format!("GET {ODD_PATH}"),
            _ => "POST /checkout".to_owned(),
        };
        let (client, second) = (number / 11, number / 22);
        writeln!(log, "192.0.2.{client} - - [15/Jan/2026:10:00:{second:02} +0000] \"{request} HTTP/1.1\" 200 5").unwrap();
    }
    log
}

fn k6(script: &Path) -> Command {
    let mut k6 = Command::new("k6");
    k6.env_remove("TARGET")
        .args([
            "run",
            "--quiet",
            "--no-usage-report",
            "--address",
            &free_address(),
        ])
        .arg(script);
    k6
}

#[test]
#[ignore = "needs k6 and nginx"]
fn k6_sends_the_intended_mix_at_the_intended_rate() {
    let directory = tempfile::tempdir().unwrap();
    let [log, script] = ["access.log", "load.js"].map(|name| directory.path().join(name));
    fs::write(&log, shop_log()).unwrap();
    let flags = "generate --output k6 --duration 12s --scale 3 --json --log".split(' ');
    let report = json(tailcast().args(flags).arg(&log).arg("--out").arg(&script));
    let requests = report["requests"].as_u64().unwrap() as usize;

    let aimless = k6(&script).output().unwrap();
    assert!(!aimless.status.success());
    assert!(String::from_utf8_lossy(&aimless.stderr).contains("name the server to load"));

    let nginx = Nginx::start();
    stdout(k6(&script).args([
        "-e",
        "USERS=20",
        "-e",
        &format!("TARGET=http://{}/", nginx.address),
    ]));
    let served = eventually("nginx has logged every request", 10, || {
        fs::read_to_string(&nginx.access_log)
            .ok()
            .filter(|log| log.lines().count() == requests)
    });

    for (request, share) in [
        ("GET /items/", 0.5),
        ("GET / ", 0.3),
        ("HEAD /health ", 0.1),
        (&format!("GET {ODD_PATH} "), 0.1),
    ] {
        let found = served.matches(request).count() as f64 / requests as f64;
        assert!(
            (found - share).abs() < 0.03,
            "{request} is {found} of the requests"
        );
    }
    assert!(!served.contains("POST"));
    let stamps: Vec<&str> = served
        .lines()
        .map(|line| line.split(' ').nth(3).unwrap())
        .collect();
    let mut per_second: Vec<usize> = stamps.chunk_by(|a, b| a == b).map(<[_]>::len).collect();
    per_second.sort_unstable();
    let median = per_second[per_second.len() / 2];
    println!("k6 sent {requests} requests, {median} in the median second; 60 were intended");
    assert!((52..=68).contains(&median), "{per_second:?}");
}

#[test]
#[ignore = "needs MariaDB"]
fn mysqlslap_runs_the_sql_and_it_changes_nothing() {
    let database = MariaDb::start();
    database.run("CREATE TABLE items (id INT PRIMARY KEY, name TEXT, stock INT); INSERT INTO items SELECT seq, 'a', 9 FROM seq_1_to_50;");
    for id in 1..=30 {
        database.run(&format!(
            "SELECT name\nFROM items WHERE id = {id};
             SELECT count(*) FROM items WHERE name = 'it''s; \\\\ a\nline # {id}';
             SELECT stock FROM items WHERE id = {id} FOR UPDATE;
             UPDATE items SET stock = stock - 1 WHERE id = {id};"
        ));
    }
    let directory = tempfile::tempdir().unwrap();
    let [reads, writes] = ["reads.sql", "writes.sql"].map(|name| directory.path().join(name));
    for (file, flags) in [
        (&reads, "--count 400"),
        (&writes, "--count 400 --writes --exclude insert"),
    ] {
        let mut generate = tailcast();
        generate
            .args(["generate", "--output", "sql"])
            .args(flags.split(' '));
        stdout(
            generate
                .arg("--log")
                .arg(&database.slow_log)
                .arg("--out")
                .arg(file),
        );
    }
    let slap = |file: &Path| {
        let mut slap = Command::new("mysqlslap");
        slap.args([
            "--no-defaults",
            "--create-schema=shop",
            "--no-drop",
            "--concurrency=2",
            "--socket",
        ]);
        let output = slap
            .arg(&database.socket)
            .arg("--query")
            .arg(file)
            .output()
            .unwrap();
        // It exits with 0 even after a statement fails.
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.success() && !errors.contains("Cannot run query"),
            "{errors}"
        );
    };
    let stock = || database.run("SELECT sum(stock) FROM items");
    let (stock_before, before) = (stock(), template_counts(&database.slow_log));

    slap(&reads);
    let added = eventually("MariaDB has logged every statement", 10, || {
        let after = template_counts(&database.slow_log).into_iter();
        let added = after.map(|(template, count)| count - before.get(&template).unwrap_or(&0.0));
        let added: Vec<f64> = added.filter(|&count| count > 0.0).collect();
        (added.iter().sum::<f64>() == 800.0).then_some(added)
    });
    assert!(
        added.len() == 2 && (added[0] - 400.0).abs() < 40.0,
        "{added:?}"
    );
    assert_eq!(stock(), stock_before);

    slap(&writes);
    assert_ne!(stock(), stock_before);
}

/// The routes of the priced service: path, usual requests per second, and what the question multiplies them by.
const ROUTES: [(&str, f64, f64); 3] = [
    ("/", 30.0, 2.0),
    ("/search", 10.0, 2.0 * 0.5),
    ("/export", 3.0, 2.0 * 3.0),
];

/// An nginx whose `/export` compresses four times as much as its `/search`.
struct PricedService {
    nginx: Nginx,
    _files: tempfile::TempDir,
}

impl PricedService {
    fn start() -> Self {
        let files = tempfile::tempdir().unwrap();
        fs::set_permissions(&files, fs::Permissions::from_mode(0o755)).unwrap();
        let mut rng = fastrand::Rng::with_seed(2);
        let text: String = (0..32_000).map(|_| format!("{} ", rng.u16(..))).collect();
        fs::write(files.path().join("export.txt"), text).unwrap();
        let location = format!(
            "location /export {{ root {}; try_files /export.txt =404; gzip on; gzip_http_version 1.0; gzip_comp_level 9; gzip_types text/plain; }}",
            files.path().display()
        );
        Self {
            nginx: Nginx::with("", &location),
            _files: files,
        }
    }

    /// The time that its workers have spent on a CPU, whatever else the machine runs.
    fn cpu_seconds(&self) -> f64 {
        let master = fs::read_to_string(self.nginx.access_log.with_file_name("nginx.pid")).unwrap();
        let workers =
            fs::read_to_string(format!("/proc/{0}/task/{0}/children", master.trim())).unwrap();
        let nanoseconds = |worker| {
            let statistics = fs::read_to_string(format!("/proc/{worker}/schedstat")).unwrap();
            statistics
                .split(' ')
                .next()
                .unwrap()
                .parse::<f64>()
                .unwrap()
        };
        workers.split_whitespace().map(nanoseconds).sum::<f64>() / 1e9
    }

    /// Sends so many requests to each route, shuffled and spread over a length of time.
    fn send(&self, counts: [usize; 3], length: Duration, rng: &mut fastrand::Rng) {
        let mut paths: Vec<&str> = ROUTES
            .iter()
            .zip(counts)
            .flat_map(|(route, count)| vec![route.0; count])
            .collect();
        rng.shuffle(&mut paths);
        let start = Instant::now();
        for (index, path) in paths.iter().enumerate() {
            assert_eq!(load::get(&self.nginx.address, path), 200);
            thread::sleep(
                (length * (index as u32 + 1) / paths.len() as u32).saturating_sub(start.elapsed()),
            );
        }
    }

    /// A CSV of its CPU in each of the next whole seconds.
    fn record_cpu(&self, seconds: u64) -> String {
        let first = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap()
            .as_secs()
            + 1;
        let reading_at = |second| {
            let due = UNIX_EPOCH + Duration::from_secs(second);
            thread::sleep(due.duration_since(SystemTime::now()).unwrap_or_default());
            self.cpu_seconds()
        };
        let readings: Vec<f64> = (first..=first + seconds).map(reading_at).collect();
        let rows = (first..)
            .zip(readings.windows(2))
            .map(|(second, pair)| format!("{second},{}\n", pair[1] - pair[0]));
        format!("timestamp,cpu\n{}", rows.collect::<String>())
    }
}

/// `TAILCAST_WHATIF_SECONDS` lengthens the time that it learns for.
#[test]
#[ignore = "needs nginx"]
fn whatif_predicts_the_cpu_of_twice_the_traffic_in_another_mix() {
    let seconds = std::env::var("TAILCAST_WHATIF_SECONDS").map_or(36, |text| text.parse().unwrap());
    let service = PricedService::start();
    let mut rng = fastrand::Rng::with_seed(1);
    let (mut sent, start) = ([0; 3], Instant::now());
    let csv = thread::scope(|scope| {
        let recorder = scope.spawn(|| service.record_cpu(seconds));
        while !recorder.is_finished() {
            let counts = ROUTES.map(|(_, rate, _)| (rate * 2.0 * rng.f64()).round() as usize);
            service.send(counts, Duration::from_secs(1), &mut rng);
            sent = std::array::from_fn(|route| sent[route] + counts[route]);
        }
        recorder.join().unwrap()
    });
    let learned_seconds = start.elapsed().as_secs_f64();
    let metrics = tempfile::NamedTempFile::new().unwrap();
    fs::write(&metrics, csv).unwrap();

    let mut whatif = tailcast();
    whatif.args(["whatif", "--json", "--capacity", "2", "--scale", "2"]);
    whatif.args(["--boost", "GET /export=3", "--boost", "GET /search=0.5"]);
    let answer = json(
        whatif
            .arg("--log")
            .arg(&service.nginx.access_log)
            .arg("--metrics")
            .arg(metrics.path()),
    );
    let [p10, p50, p90] =
        ["p10", "p50", "p90"].map(|quantile| answer["cpu"][quantile].as_f64().unwrap());

    let length = Duration::from_secs(seconds / 2);
    let share = length.as_secs_f64() / learned_seconds;
    let counts = std::array::from_fn(|route| {
        (sent[route] as f64 * ROUTES[route].2 * share).round() as usize
    });
    let before = service.cpu_seconds();
    service.send(counts, length, &mut rng);
    let measured = (service.cpu_seconds() - before) / length.as_secs_f64();

    let today = answer["today"]["cpu"].as_f64().unwrap();
    println!(
        "cores: {today:.4} before, {p50:.4} predicted ({p10:.4} to {p90:.4}), {measured:.4} measured"
    );
    assert!((p50 / measured - 1.0).abs() <= 0.1, "{answer}");
    assert!(
        (2.0 * today / measured - 1.0).abs() > 0.2,
        "doubling today's CPU would have done as well"
    );
}
