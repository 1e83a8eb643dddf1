//! `generate` and `whatif`.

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

#[test]
fn a_generated_log_has_the_mix_and_the_order_of_the_real_one() {
    let shop = Shop::new(100);
    let report = json(&mut shop.generate("--count 10000 --out new.log --json"));

    let totals = inspect(&shop.path("new.log"));
    assert_eq!(
        (number(&totals, "/events"), number(&totals, "/unparsed")),
        (10_000.0, 0.0)
    );
    let generated = shares(&shop.path("new.log"));
    for (template, share) in shares(&shop.path("access.log")) {
        assert_near(generated[&template], share, 0.04);
    }
    let figure = |pointer| number(&report["fidelity"], pointer);
    assert!(
        figure("/model/pair_divergence") < 0.1 * figure("/frequency/pair_divergence"),
        "{report}"
    );
    assert!(
        figure("/perplexity") < 0.9 * figure("/markov_perplexity"),
        "{report}"
    );
    assert_near(
        figure("/model/burstiness"),
        figure("/replay/burstiness"),
        0.15,
    );

    let log = std::fs::read_to_string(shop.path("new.log")).unwrap();
    let mut visits: HashMap<&str, Vec<&str>> = HashMap::new();
    for line in log.lines() {
        let words: Vec<&str> = line.split([' ', '?']).collect();
        visits.entry(words[0]).or_default().push(words[6]);
    }
    let real: [&[&str]; 3] = [
        &["/", "/cart", "/help"],
        &["/search", "/cart", "/checkout"],
        &["/search"],
    ];
    let faithful = visits.values().filter(|visit| real.contains(&&visit[..]));
    assert!(faithful.count() > visits.len() * 9 / 10);
}

#[test]
fn a_page_is_followed_by_its_own_image() {
    let directory = tempfile::tempdir().unwrap();
    let (log, mut rng) = (
        directory.path().join("access.log"),
        fastrand::Rng::with_seed(1),
    );
    let visit = |client: u32| {
        let item = rng.u8(1..6);
        let requests = [
            format!("GET /items/{item}"),
            format!("GET /photos/{item}.jpg"),
        ];
        requests.map(|request| access_line((client / 5).into(), client, &request))
    };
    std::fs::write(&log, (0..500).flat_map(visit).collect::<String>()).unwrap();

    let generated = stdout(&mut generate(&log, "--count 2000"));
    let mut items: HashMap<&str, Vec<char>> = HashMap::new();
    for words in generated
        .lines()
        .map(|line| line.split(' ').collect::<Vec<_>>())
    {
        items
            .entry(words[0])
            .or_default()
            .extend(words[6].chars().find(char::is_ascii_digit));
    }
    let matching = items
        .values()
        .filter(|items| matches!(items[..], [page, photo] if page == photo));
    assert!(matching.count() > items.len() * 9 / 10);
}

#[test]
fn the_seed_decides_the_workload() {
    let shop = Shop::new(20);
    let run = |seed| stdout(&mut shop.generate(&format!("--count 200 --seed {seed}")));
    assert_eq!(run(7), run(7));
    assert_ne!(run(7), run(8));
}

#[test]
fn scale_and_duration_set_the_rate() {
    let shop = Shop::new(60);
    let report = json(&mut shop.generate("--duration 2m --scale 2.5 --out new.log --json"));
    let today = shop.searches_per_second + shop.others_per_second;
    assert_near(number(&report, "/requests"), 120.0 * 2.5 * today, 0.03);
    let totals = inspect(&shop.path("new.log"));
    let time = |key: &str| {
        totals[key]
            .as_str()
            .unwrap()
            .parse::<jiff::Timestamp>()
            .unwrap()
            .as_second()
    };
    assert!(
        (119..=120).contains(&(time("last") - time("first"))),
        "{totals}"
    );
}

#[test]
fn both_presets_start_with_the_seed_sequence() {
    let shop = Shop::new(20);
    for preset in ["default", "published"] {
        let flags = format!(
            "--count 300 --effort 0.02 --temperature 0.5 --preset {preset} --start-with /help"
        );
        let log = stdout(
            tailcast()
                .args(["generate", "--log"])
                .arg(shop.path("access.log"))
                .args(flags.split(' ')),
        );
        assert_eq!(log.lines().count(), 300);
        assert!(
            log.lines().next().unwrap().contains("GET /help"),
            "{preset}"
        );
    }
}

#[test]
fn a_script_holds_writes_only_when_asked() {
    let shop = Shop::new(20);
    let reads = stdout(&mut shop.generate("--count 300 --output k6"));
    assert_eq!(reads.matches(r#","GET","/"#).count(), 300);
    assert!(!reads.contains("POST"));
    assert!(
        stdout(&mut shop.generate("--count 300 --output k6 --writes"))
            .contains(r#""POST","/checkout""#)
    );
}

#[test]
fn query_logs_give_logs_of_their_own_kind_and_sql() {
    let directory = tempfile::tempdir().unwrap();
    let (mut slow, mut general) = (String::new(), String::new());
    for number in 0..300 {
        let (time, thread) = (START + number / 30, number / 3);
        let statement = match number % 3 {
            0 => format!("SELECT name\nFROM items WHERE id = {number}"),
            1 => format!("SELECT * FROM carts WHERE owner = 'a;{number}'"),
            _ => format!("UPDATE items SET stock = stock - 1 WHERE id = {number}"),
        };
        writeln!(
            slow,
            "# User@Host: shop[shop] @ localhost []\n# Thread_id: {thread}  Schema: shop  QC_hit: No\n\
             # Query_time: 0.000200  Lock_time: 0.000000  Rows_sent: 1  Rows_examined: 1\n\
             SET timestamp={time};\n{statement};"
        )
        .unwrap();
        let stamp = jiff::Timestamp::from_second(time)
            .unwrap()
            .strftime("%Y-%m-%dT%H:%M:%S.250000Z");
        writeln!(general, "{stamp}\t{thread:5} Query\t{statement}").unwrap();
    }
    for (name, text) in [("slow.log", slow), ("general.log", general)] {
        let (log, new) = (
            directory.path().join(name),
            directory.path().join("new.log"),
        );
        std::fs::write(&log, text).unwrap();
        stdout(&mut generate(&log, "--count 900 --out new.log"));
        let (before, after) = (inspect(&log), inspect(&new));
        assert_eq!(
            (&after["format"], &after["templates"]),
            (&before["format"], &before["templates"])
        );
        assert_eq!(
            (number(&after, "/events"), number(&after, "/unparsed")),
            (900.0, 0.0)
        );

        let sql = stdout(&mut generate(&log, "--count 100 --output sql"));
        assert_eq!(
            sql.lines()
                .filter(|line| line.starts_with("SELECT") && line.ends_with(';'))
                .count(),
            100
        );
        assert_eq!(sql.lines().count(), 100);
        assert!(failure(&mut generate(&log, "--output k6"), 1).contains("--output sql"));
    }
}

#[test]
fn generate_refuses_what_it_cannot_do_and_says_why() {
    let shop = Shop::new(20);
    for (flags, status, cause) in [
        ("--count 5 --duration 1m", 2, "cannot be used with"),
        ("--duration soon", 2, "such as 90s"),
        ("--scale 0", 2, "from 0.001"),
        ("--output sql", 1, "needs a query log"),
        ("--start-with /hlep", 1, "GET /help"),
        ("--out ./access.log", 1, "it is an input"),
    ] {
        let message = failure(&mut shop.generate(flags), status);
        assert!(message.contains(cause), "{flags}: {message}");
    }
    std::fs::write(shop.path("short.log"), access_line(0, 1, "GET /")).unwrap();
    assert!(
        failure(&mut generate(&shop.path("short.log"), ""), 1).contains("at least 20 requests")
    );
}

#[test]
fn generate_counts_the_lines_that_it_could_not_read() {
    let shop = Shop::new(20);
    let log = std::fs::read_to_string(shop.path("access.log")).unwrap();
    std::fs::write(shop.path("access.log"), log + "no request\n").unwrap();
    let messages = shop.generate("--count 5").output().unwrap().stderr;
    assert!(String::from_utf8_lossy(&messages).contains("left out 1 unparsed"));
}

#[test]
fn whatif_prices_another_scale_and_mix() {
    let shop = Shop::new(200);
    let answer = json(&mut shop.whatif("--scale 2 --boost /search*=3 --nodes 2 --json"));
    let work = shop.work(6.0, 2.0);
    let [p10, p50, p90] =
        ["/cpu/p10", "/cpu/p50", "/cpu/p90"].map(|pointer| number(&answer, pointer));
    assert_near(p50, 2.0 * 0.05 + work, 0.03);
    assert!(p10 < p50 && p50 < p90 && p90 < 1.2 * p50, "{answer}");
    assert_near(number(&answer, "/latency/p50"), 0.01, 0.2);

    let saturation = number(&answer, "/capacity/saturates_at/mean");
    assert_near(saturation, 2.0 * 2.0 * (2.0 - 0.05) / work, 0.04);
    assert!(
        (0.6 * saturation..saturation).contains(&number(&answer, "/capacity/saturates_at/busy"))
    );
    assert_near(
        number(&answer, "/costliest/0/cores"),
        shop.work(6.0, 0.0),
        0.15,
    );
}

#[test]
fn demand_may_exceed_capacity_and_is_then_called_an_extrapolation() {
    let shop = Shop::new(200);
    let answer = json(&mut shop.whatif("--scale 60 --target-utilisation 50% --json"));
    let work = shop.work(60.0, 60.0);
    assert_near(number(&answer, "/cpu/p50"), 0.05 + work, 0.03);
    assert_eq!(
        number(&answer, "/capacity/nodes_needed/mean"),
        (work / (1.0 - 0.05)).ceil()
    );
    assert_eq!(number(&answer, "/capacity/overloaded_time"), 1.0);

    let line = |flags, figure| {
        let table = stdout(&mut shop.whatif(flags));
        table
            .lines()
            .find(|line| line.starts_with(figure))
            .unwrap()
            .to_owned()
    };
    assert!(line("--scale 60", "mean latency").ends_with("outside what was seen"));
    assert!(line("--scale 1", "mean latency").ends_with("within what was seen"));
}

#[test]
fn a_cost_that_the_input_leaves_open_widens_the_range() {
    // Every `/help` comes with a `/`, so no fit can tell which of them takes the CPU.
    let shop = Shop::new(100);
    let [apart, together] =
        ["--boost /help=20", "--scale 20"].map(|flags| json(shop.whatif(flags).arg("--json")));
    assert!(
        apart["caveats"].to_string().contains("vary too little"),
        "{apart}"
    );
    assert!(
        !together["caveats"].to_string().contains("vary too little"),
        "{together}"
    );
    let truth = 0.05 + shop.work(1.0, 1.0) + 19.0 * 3.0 * 0.002;
    assert!(
        (number(&apart, "/cpu/p10")..number(&apart, "/cpu/p90")).contains(&truth),
        "{apart}"
    );
}

#[test]
fn the_chained_models_agree_with_the_inputs_own_windows() {
    let shop = Shop::new(130);
    for flags in ["--chained", "--preset published"] {
        let answer = json(&mut shop.whatif(&format!("--scale 3 --json {flags}")));
        assert_near(
            number(&answer, "/cpu/p50"),
            0.05 + shop.work(3.0, 3.0),
            0.12,
        );
    }
}

#[test]
fn a_boost_that_matches_nothing_suggests_near_templates() {
    let message = failure(&mut Shop::new(30).whatif("--boost /chekout*=5"), 1);
    assert!(
        message.contains("nearest are:\n  POST /checkout"),
        "{message}"
    );
}

#[test]
fn whatif_says_what_its_input_cannot_tell() {
    let shop = Shop::new(30);
    let short = json(&mut shop.whatif("--scale 2 --json"));
    assert!(short["cpu"].is_object() && short["latency"].is_null());
    assert!(short["notes"].to_string().contains("at least 120 windows"));

    let no_cpu = json(
        tailcast()
            .args(["whatif", "--json", "--log"])
            .arg(shop.path("access.log")),
    );
    assert!(no_cpu["cpu"].is_null() && no_cpu["notes"].to_string().contains("--metrics"));
    let message = failure(
        tailcast()
            .args(["whatif", "--series"])
            .arg(shop.path("cpu.csv")),
        1,
    );
    assert!(message.contains("give --log"), "{message}");
}

#[test]
fn whatif_goes_on_without_the_figures_that_it_cannot_learn() {
    let shop = Shop::new(130);
    let saturated = (0..130).map(|second| format!("{},2\n", START + second));
    std::fs::write(
        shop.path("cpu.csv"),
        format!("timestamp,cpu\n{}", String::from_iter(saturated)),
    )
    .unwrap();
    let answer = json(&mut shop.whatif("--scale 2 --json"));
    assert!(
        answer["cpu"].is_null() && answer["latency"].is_object(),
        "{answer}"
    );
    let notes = answer["notes"].to_string();
    assert!(
        notes.contains("below capacity") && notes.contains("--effort"),
        "{notes}"
    );

    let instant = (0..130).map(|second| {
        let line = access_line(second, 1, "GET /");
        format!("{}\" 0.000 0.000\n", line.rsplit_once('"').unwrap().0)
    });
    std::fs::write(shop.path("access.log"), String::from_iter(instant)).unwrap();
    let answer = json(&mut shop.whatif("--scale 2 --json"));
    assert!(
        answer["latency"].is_null() && answer["latency_p99"].is_null(),
        "{answer}"
    );
    assert!(
        answer["notes"].to_string().contains("latency of 0"),
        "{answer}"
    );
}

#[test]
fn the_report_shows_a_pattern_as_text() {
    let shop = Shop::new(30);
    let log = std::fs::read_to_string(shop.path("access.log")).unwrap();
    std::fs::write(shop.path("access.log"), log.replace("/help", "/<i>")).unwrap();
    stdout(&mut shop.whatif("--route /<i> --boost /<i>=2 --report page.html"));
    let page = std::fs::read_to_string(shop.path("page.html")).unwrap();
    assert!(page.contains("with /&lt;i&gt; at 2") && page.contains("<svg"));
    assert!(!page.contains("/<i>"));
}
