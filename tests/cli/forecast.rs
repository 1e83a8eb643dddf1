//! `tailcast forecast` on files.

use std::f64::consts::TAU;
use std::fs;

use serde_json::Value;

use crate::support::fleet::Site;
use crate::support::{failure, json, stdout};

/// Monday, 2 March 2026.
const START: i64 = 1_772_409_600;
const DAY: i64 = 86_400;

/// It peaks at 14:00 UTC, at 30 on the first day and `growth` more on each.
fn cores(second: i64, growth: f64) -> f64 {
    let day = second as f64 / DAY as f64;
    (30.0 + growth * day) * (2.0 + (TAU * (day - 14.0 / 24.0)).cos()) / 3.0
}

fn site_with(name: &str, days: i64, growth: f64) -> Site {
    let (site, mut rng) = (Site::new(""), fastrand::Rng::with_seed(1));
    let row = |second| {
        let value = cores(second + 450, growth) * (0.98 + 0.04 * rng.f64());
        format!("{},{value:.3}\n", START + second)
    };
    let rows = String::from_iter((0..days * DAY).step_by(900).map(row));
    fs::write(site.path(name), format!("timestamp,used\n{rows}")).unwrap();
    site
}

fn seconds_in(value: &Value) -> i64 {
    value.as_i64().unwrap() - START
}

#[test]
fn a_growing_service_gets_its_peak_its_nodes_and_the_day_that_it_fills_them() {
    let site = site_with("cores.csv", 28, 0.25);
    let command = "forecast --series cores.csv --capacity 48 --nodes 6";
    let answer = json(&mut site.run(&format!("{command} --json")));

    let rows = answer["forecasts"].as_array().unwrap();
    assert_eq!(rows.len(), 48 * 4);
    for (index, row) in rows.iter().enumerate() {
        let second = 28 * DAY + 900 * index as i64;
        assert_eq!(
            (seconds_in(&row["at"]), &row["seconds"]),
            (second, &900.into())
        );
        assert_eq!(row["target"], "value");
        let [p10, p50, p90] = ["p10", "p50", "p90"].map(|key| row[key].as_f64().unwrap());
        assert!(p10 <= p50 && p50 <= p90, "{row}");
        assert!(
            (p50 / cores(second + 450, 0.25) - 1.0).abs() < 0.06,
            "{row}"
        );
    }
    let peak = &answer["peak"];
    assert!(
        (seconds_in(&peak["at"]) % DAY - 14 * 3600).abs() <= 5400,
        "{peak}"
    );
    // About 37.4 cores, on nodes of 8 that may be 70% full.
    assert_eq!(peak["nodes_needed"], 7);
    // The peak reaches 48 on day 72.
    let (runs_out, truth) = (&answer["runs_out"], 72 * DAY + 14 * 3600);
    let range = seconds_in(&runs_out["earliest"])..seconds_in(&runs_out["latest"]);
    assert!(
        range.contains(&truth) && range.end - range.start < 25 * DAY,
        "{runs_out}"
    );

    let text = stdout(&mut site.run(&format!("{command} --hours 24 --timezone +09:00")));
    for part in [
        "Mon 30 Mar 2026, 09:00 (UTC+09:00)",
        "7 nodes of 8, against 6",
        "May 2026",
    ] {
        assert!(text.contains(part), "{part}: {text}");
    }
    let week = json(&mut site.run(&format!("{command} --hours 168 --json")));
    assert_eq!(week["forecasts"].as_array().unwrap().len(), 48 * 4 + 120);
    failure(&mut site.run(&format!("{command} --hours 169")), 2);
}

#[test]
fn what_cannot_be_told_is_said_plainly() {
    let site = site_with("flat.csv", 28, 0.0);
    let forecast = |flags: &str| site.run(&format!("forecast --series flat.csv {flags}"));
    assert!(json(&mut forecast("--capacity 40 --json"))["runs_out"].is_null());
    let text = stdout(&mut forecast(""));
    assert!(
        text.contains("no trend can be told") && text.contains("--capacity"),
        "{text}"
    );

    let text = stdout(&mut forecast("--until 2026-03-07"));
    assert!(
        text.contains("from Sat 7 Mar") && text.contains("needs 14 whole days"),
        "{text}"
    );
    let message = failure(&mut forecast("--since 2026-03-29"), 1);
    assert!(
        message.contains("needs 48 hours") && message.contains("there are 24"),
        "{message}"
    );
}

#[test]
fn the_report_draws_the_past_week_and_shows_a_name_as_text() {
    let site = site_with("<i>.csv", 21, 0.25);
    stdout(&mut site.run("forecast --series <i>.csv --capacity 48 --report page.html"));
    let page = fs::read_to_string(site.path("page.html")).unwrap();
    for part in [
        "&lt;i&gt;.csv",
        ">Mar 18<",
        ">Mar 24<",
        "80% band",
        "Capacity runs out",
    ] {
        assert!(page.contains(part), "{part}");
    }
    assert!(!page.contains("<i>.csv") && !page.contains("NaN"));
}

#[test]
fn the_logs_of_several_nodes_add_up_and_are_sized_by_requests() {
    let site = Site::new("");
    // Each node gets a request a minute, and six from 09:00 to 11:00.
    let is_logged = |second: &i64| second % 60 == 0 || (9..11).contains(&(second % DAY / 3600));
    let line = |second| (jiff::Timestamp::from_second(START + second).unwrap(), 100);
    for node in ["web-1", "web-2", "web-3"] {
        site.log(node, (0..3 * DAY).step_by(10).filter(is_logged).map(line));
    }
    let answer = json(&mut site.run("forecast --log web-*.log --node-requests 0.1 --json"));
    let peak = &answer["peak"];
    assert_eq!(
        (&peak["target"], &peak["nodes_needed"]),
        (&"requests".into(), &5.into())
    );
    assert!(
        (9..11).contains(&(seconds_in(&peak["at"]) % DAY / 3600)),
        "{peak}"
    );
    assert!(
        (peak["p50"].as_f64().unwrap() / 0.3 - 1.0).abs() < 0.05,
        "{peak}"
    );
}
