use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::types::{Target, Window};

const FORMAT: &str = "$msec $status $request_time $request_uri $upstream_addr";
const NOON: f64 = 1_749_556_800.0;
const YEAR: f64 = 365.0 * 86_400.0;

fn at(seconds: f64) -> Timestamp {
    Timestamp::from_micros(((NOON + seconds) * 1e6) as i64)
}

fn line(seconds: f64, rest: &str) -> String {
    format!("{:.3} {rest}\n", NOON + seconds)
}

fn hit(seconds: f64) -> String {
    line(seconds, "200 0.010 / 10.0.0.1:80")
}

/// A pipeline, and what it has closed.
struct Rig {
    pipeline: Pipeline,
    cursor: Cursor,
    closed: Vec<Counted>,
}

impl Rig {
    fn with(change: impl FnOnce(&mut PipelineSettings)) -> Self {
        let mut settings = PipelineSettings {
            format: Some(FORMAT.into()),
            ..PipelineSettings::default()
        };
        change(&mut settings);
        Self {
            pipeline: Pipeline::new(&settings).unwrap(),
            cursor: Cursor::default(),
            closed: Vec::new(),
        }
    }

    fn new() -> Self {
        Self::with(|_| {})
    }

    fn read(&mut self, text: &str, clock: Clock) {
        let now = match clock {
            Clock::Live(now) => Some(now),
            _ => None,
        };
        assert_eq!(
            self.pipeline
                .feed(&mut self.cursor, text.as_bytes(), Flow::Open, now),
            text.len()
        );
        self.closed
            .extend(std::iter::from_fn(|| self.pipeline.close_next(clock)));
    }

    /// Ticks four times a second, and reads what `written` gives for each instant.
    fn follow(&mut self, seconds: std::ops::Range<i64>, written: impl Fn(f64) -> String) {
        for tick in seconds.start * 4..seconds.end * 4 {
            let now = tick as f64 / 4.0;
            self.read(&written(now), Clock::Live(at(now)));
        }
    }

    fn published(&self) -> Vec<&Window> {
        let whole = self.closed.iter().filter(|counted| !counted.amendment);
        whole.map(|counted| &counted.window).collect()
    }

    fn last_counts(&self, windows: usize) -> Vec<u64> {
        let published = self.published();
        published[published.len() - windows..]
            .iter()
            .map(|window| window.requests())
            .collect()
    }

    /// Feeds lines that were written some time ago, and closes what is due at `now`.
    fn catch_up(&mut self, text: &str, now: f64) {
        self.pipeline
            .feed(&mut self.cursor, text.as_bytes(), Flow::Open, None);
        self.read("", Clock::Live(at(now)));
    }

    /// Each minute's logged seconds and requests a second, as history would have them.
    fn minutes(&self) -> Vec<(u32, Option<f64>)> {
        let minutes = Window::roll_up(self.closed.iter().map(|counted| &counted.window), 60);
        let figures = |minute: &Window| (minute.logged_seconds, minute.value(Target::Requests));
        minutes.iter().map(figures).collect()
    }

    fn restart(&mut self, change: impl FnOnce(&mut PipelineSettings)) {
        let saved = self.pipeline.save();
        self.pipeline = Self::with(change).pipeline;
        self.pipeline.restore(&saved).unwrap();
    }

    fn finish(&mut self) -> u64 {
        self.read("", Clock::End);
        self.closed
            .iter()
            .map(|counted| counted.window.requests())
            .sum()
    }
}

#[test]
fn a_buffered_log_is_waited_for() {
    let mut rig = Rig::new();
    let flush = |now: f64| {
        (1..=20)
            .filter(|_| now % 5.0 == 0.0)
            .map(|age| hit(now - f64::from(age) / 4.0))
            .collect()
    };
    rig.follow(0..20, flush);
    let late = rig.pipeline.totals().late;
    rig.follow(20..400, flush);
    assert!(late > 0 && rig.pipeline.totals().late == late);
    assert_eq!(rig.last_counts(300), [4; 300]);

    rig.follow(400..700, hit);
    assert!(rig.pipeline.lateness_seconds() < 1.0);
}

#[test]
fn a_line_later_still_amends_its_window() {
    let mut rig = Rig::new();
    rig.follow(0..100, hit);
    rig.read(&hit(30.5), Clock::Live(at(100.0)));
    let amendment = rig
        .closed
        .iter()
        .rfind(|counted| counted.amendment)
        .unwrap();
    assert_eq!(
        (amendment.window.start, amendment.window.requests()),
        (at(30.0), 1)
    );
    assert!(rig.pipeline.lateness_seconds() < 1.0);
    assert_eq!(rig.finish(), 401);
}

#[test]
fn wild_times_neither_stall_nor_flood_a_live_log() {
    let mut rig = Rig::new();
    rig.follow(0..60, |now| match now as i64 {
        10 => hit(now) + &hit(now + 50.0 * YEAR),
        20 => hit(now - 20.0 * YEAR) + &hit(now),
        _ => hit(now),
    });
    assert!((58..=60).contains(&rig.published().len()));
    assert_eq!(rig.last_counts(30), [4; 30]);
    assert_eq!((rig.pipeline.totals().wild, rig.finish()), (4, 248));
}

#[test]
fn wild_times_and_years_of_silence_cost_a_backlog_nothing() {
    let mut rig = Rig::new();
    for second in 0..100 {
        let wild = if second % 30 == 5 {
            hit(f64::from(second) * YEAR)
        } else {
            String::new()
        };
        rig.read(&(hit(second.into()) + &wild), Clock::Backlog);
    }
    assert!(rig.closed.len() >= 75);
    assert_eq!(
        (rig.finish(), rig.closed.len(), rig.pipeline.totals().late),
        (104, 104, 0)
    );
}

#[test]
fn a_silence_within_a_backlog_is_quiet_however_soon_the_backlog_ends() {
    let mut rig = Rig::new();
    rig.follow(0..5, hit);
    let before = rig.closed.len();
    let backlog = hit(300.5) + &hit(400.5);
    rig.pipeline
        .feed(&mut rig.cursor, backlog.as_bytes(), Flow::Open, None);
    rig.read("", Clock::Live(at(600.0)));
    let starts = rig.closed[before..]
        .iter()
        .map(|counted| counted.window.start);
    // Before the first line and after the last, the server may have been down as well.
    assert_eq!(
        Vec::from_iter(starts.filter(|start| (at(10.0)..at(590.0)).contains(start))),
        Vec::from_iter((300..=400).map(|second| at(f64::from(second))))
    );
}

#[test]
fn windows_follow_a_step_of_the_clock() {
    for step in [86_400, -86_400, -10] {
        let mut rig = Rig::new();
        rig.follow(0..20, hit);
        rig.follow(20 + step..40 + step, hit);
        assert!((36..=41).contains(&rig.published().len()), "{step}");
        assert_eq!(rig.last_counts(10), [4; 10], "{step}");
        assert_eq!(rig.finish(), 160);
    }
}

#[test]
fn a_log_in_another_zone_is_moved_to_the_clock() {
    for hours in [-8.0, 5.5] {
        let mut rig = Rig::new();
        rig.follow(0..40, |now| hit(now + hours * 3600.0));
        assert_eq!(rig.last_counts(20), [4; 20], "{hours}");
        assert_eq!(rig.pipeline.skew_seconds() as f64, -hours * 3600.0);
        assert_eq!(rig.finish(), 160);
    }
}

#[test]
fn a_quiet_log_is_zero_and_an_unreadable_one_is_missing() {
    let mut rig = Rig::new();
    rig.follow(0..5, hit);
    rig.follow(5..10, |_| String::new());
    assert_eq!(
        rig.published().last().unwrap().value(Target::Requests),
        Some(0.0)
    );
    rig.pipeline.set_blind(Some(at(10.0)));
    rig.read("", Clock::Live(at(15.0)));
    assert_eq!(
        rig.published().last().unwrap().value(Target::Requests),
        None
    );
}

/// Four lines for each of these seconds.
fn hits(seconds: std::ops::Range<i32>) -> String {
    let ticks = seconds.start * 4..seconds.end * 4;
    ticks.map(|tick| hit(f64::from(tick) / 4.0)).collect()
}

#[test]
fn late_lines_for_unknown_windows_bring_their_seconds_with_them() {
    let mut rig = Rig::new();
    rig.follow(0..10, hit);
    rig.pipeline.set_blind(Some(at(10.0)));
    rig.follow(10..61, |_| String::new());
    assert_eq!(rig.minutes(), [(10, Some(4.0))]);
    rig.restart(|_| {});

    rig.catch_up(&(hits(10..30) + &hits(45..61)), 61.0);

    assert_eq!(rig.minutes(), [(60, Some(3.0))]);
    assert!(rig.pipeline.lateness_seconds() < 1.0);
}

/// Blind from 30 s to 210 s, while one log that can be read has four lines a second.
fn half_blind() -> Rig {
    let mut rig = Rig::new();
    rig.follow(0..30, hit);
    rig.pipeline.set_blind(Some(at(30.0)));
    rig.follow(30..210, hit);
    let published = rig.published();
    assert!(published[30..].iter().all(|window| !window.is_known()));
    assert_eq!(
        rig.minutes(),
        [(30, Some(4.0)), (0, None), (0, None), (0, None)]
    );
    rig.pipeline.set_blind(None);
    rig
}

#[test]
fn what_one_log_gave_while_another_was_unreadable_counts_once_both_are_read() {
    let mut rig = half_blind();
    rig.catch_up(&hits(30..210), 210.0);
    rig.follow(210..241, hit);
    assert_eq!(
        rig.minutes(),
        [6.0, 8.0, 8.0, 6.0].map(|rate| (60, Some(rate)))
    );
}

#[test]
fn windows_whose_other_log_is_lost_stay_unknown() {
    let mut rig = half_blind();
    rig.pipeline.note_loss();
    rig.follow(210..241, hit);
    assert_eq!(
        rig.minutes(),
        [(30, Some(4.0)), (0, None), (0, None), (31, Some(4.0))]
    );
}

#[test]
fn the_time_before_a_log_appears_stays_unknown() {
    let mut rig = Rig::new();
    rig.pipeline.set_blind(Some(Timestamp::MIN));
    rig.follow(0..50, |_| String::new());
    rig.pipeline.set_blind(None);
    rig.catch_up(&hits(48..50), 50.0);
    rig.follow(50..61, hit);
    assert_eq!(rig.minutes(), [(12, Some(4.0))]);
}

#[test]
fn a_stop_hands_on_the_open_window_and_a_restart_adds_its_rest() {
    for width in [1, 20] {
        let settings = |settings: &mut PipelineSettings| settings.window_seconds = width;
        let mut rig = Rig::with(settings);
        rig.follow(0..25, hit);
        rig.closed.extend(rig.pipeline.close_at_stop(at(24.8)));
        assert_eq!(rig.minutes(), [(25, Some(4.0))], "{width}");

        rig.restart(settings);
        rig.catch_up(&hits(25..28), 28.0);
        rig.follow(28..42, hit);
        let seconds = if width == 1 { 41 } else { 40 };
        assert_eq!(rig.minutes(), [(seconds, Some(4.0))], "{width}");
    }
}

#[test]
fn the_end_of_a_backlog_shows_its_zone() {
    let log = |zone: &str, last: f64| -> String {
        let time = |age: i32| {
            let time = jiff::Timestamp::from_second(at(last - f64::from(age)).seconds());
            time.unwrap().strftime("%Y-%m-%dT%H:%M:%S")
        };
        let lines = (0..20).rev().map(|age| format!("{}{zone} /\n", time(age)));
        lines.collect()
    };
    for (lines, skew) in [
        (log("", 7_200.0), -7_200),
        (log("", 7_000.0), -7_200),
        (log("", -19_805.0), 19_800),
        (log("Z", 7_195.0), -7_200),
        (log("Z", 400.0), -400),
        // An old log that was copied, a finished one, and one wild line.
        (log("", -7_000.0), 0),
        (log("Z", -7_200.0), 0),
        (log("Z", 0.0) + "2025-06-10T14:00:00Z /\n", 0),
    ] {
        let format = Some("$time_iso8601 $request_uri".to_owned());
        let mut pipeline = Rig::with(|settings| settings.format = format).pipeline;
        pipeline.preview(lines.as_bytes(), at(0.0));
        assert_eq!(pipeline.skew_seconds(), skew, "{lines}");
        assert_eq!(pipeline.totals().events, 0);
    }
}

#[test]
fn a_general_log_has_a_zone_only_in_the_newer_form() {
    for (time, skew) in [
        ("250610  7:00:00", 18_000),
        ("2025-06-10T07:00:00.000000Z", 0),
    ] {
        let mut pipeline = Rig::with(|settings| settings.format = None).pipeline;
        let lines = format!("{time}\t    5 Query\tSELECT 1\n").repeat(2);
        pipeline.preview(lines.as_bytes(), at(0.0));
        assert_eq!(pipeline.skew_seconds(), skew, "{time}");
    }
}

#[test]
fn counted_requests_make_the_window_that_their_lines_would() {
    let entry = |id| {
        format!(
            "# User@Host: a[a] @ b []\n# Query_time: 0.5\nSET timestamp={NOON};\nSELECT * FROM t WHERE id = {id};\n"
        )
    };
    let settings = |settings: &mut PipelineSettings| {
        (settings.format, settings.exclude) = (None, vec!["select 1".into()]);
    };
    let (mut logged, mut counted) = (Rig::with(settings), Rig::with(settings));
    let log = [7, 8, 9].map(entry).concat();
    let cursor = &mut logged.cursor;
    (logged.pipeline).feed(cursor, log.as_bytes(), Flow::Ended, None);
    for statement in ["SELECT * FROM t WHERE id = ?", "SELECT 1"] {
        let count = RequestCount {
            end: at(0.5),
            action: Action::Sql(statement.as_bytes()),
            requests: 3,
            latency: Some(Latency {
                sum_micros: 1_500_000,
                buckets: vec![(Latency::bucket(500_000), 3)],
            }),
            ..RequestCount::default()
        };
        counted.pipeline.add(&count, None);
    }
    assert_eq!((logged.finish(), counted.finish()), (3, 3));
    assert_eq!(counted.closed, logged.closed);
    let totals = counted.pipeline.totals();
    assert_eq!(
        (totals.events, totals.excluded, totals.latency_micros),
        (3, 3, Some(1_500_000))
    );
}

#[test]
fn websockets_stay_out_of_latency_and_rejections_stay_apart() {
    let mut rig = Rig::new();
    let log = [
        "200 0.100 / -",
        "101 7200.000 / -",
        "503 0.000 / -",
        "429 0.000 / -",
        "500 0.300 / -",
    ];
    rig.read(&log.map(|rest| line(0.5, rest)).concat(), Clock::End);
    let window = &rig.closed[0].window;
    assert_eq!(
        (window.requests(), window.rejected(), window.errors),
        (5, 2, Some(2))
    );
    assert_eq!(window.value(Target::Latency), Some(0.1));
    assert_eq!(rig.pipeline.totals().latency_micros, Some(7_200_400_000));
}

#[test]
fn a_sampled_log_is_scaled_up_in_windows_only() {
    let entry = |header: &str| {
        format!(
            "# User@Host: a[a] @ b []\n# Query_time: 0.5\n{header}SET timestamp={NOON};\nCOMMIT;\n"
        )
    };
    for (header, one_in, requests) in [
        (
            "# Log_slow_rate_type: query  Log_slow_rate_limit: 20\n",
            1,
            40,
        ),
        ("", 50, 100),
    ] {
        let mut rig =
            Rig::with(|settings| (settings.format, settings.sampled_one_in) = (None, one_in));
        rig.read(&entry(header).repeat(2), Clock::End);
        assert_eq!((rig.finish(), rig.pipeline.totals().events), (requests, 2));
        assert_eq!(rig.closed[0].window.value(Target::Latency), Some(0.5));
    }
}

#[test]
fn each_backend_has_a_series_beside_the_pool() {
    let mut rig = Rig::with(|settings| settings.split_by = Some("$upstream_addr".into()));
    let first = [
        "200 0.100 / 10.0.0.1:80",
        "502 0.300 / 10.0.0.1:80, 10.0.0.2:80",
        "200 0.000 / -",
    ];
    rig.read(
        &(first.map(|rest| line(0.5, rest)).concat() + &hit(1.5)),
        Clock::End,
    );
    let summary = |counted: &Counted| {
        let row = |(name, window): &(String, Window)| {
            (
                name.clone(),
                window.value(Target::Requests),
                window.errors,
                window.cpu,
            )
        };
        (
            counted.window.requests(),
            counted.backends.iter().map(row).collect::<Vec<_>>(),
        )
    };
    let row = |name: &str, requests, errors| (name.to_owned(), Some(requests), Some(errors), None);
    assert_eq!(
        summary(&rig.closed[0]),
        (
            3,
            vec![row("10.0.0.1:80", 1.0, 0), row("10.0.0.2:80", 1.0, 1)]
        )
    );
    assert_eq!(
        summary(&rig.closed[1]),
        (
            1,
            vec![row("10.0.0.1:80", 1.0, 0), row("10.0.0.2:80", 0.0, 0)]
        )
    );
}

#[test]
fn a_backend_that_clients_name_gets_a_label_unless_it_is_revealed() {
    let mut rig = Rig::with(|settings| {
        settings.format = Some(FORMAT.replace("upstream_addr", "host"));
        settings.split_by = Some("$host".into());
        settings.reveal = vec!["Ours.example".into()];
    });
    let hosts = ["acme", "ACME", "ours.example"];
    let log = hosts.map(|host| line(0.5, &format!("200 0.010 / {host}")));
    rig.read(&log.concat(), Clock::End);
    let backends = rig.closed[0].backends.iter();
    let requests = backends.map(|(name, window)| (name.as_str(), window.requests()));
    assert_eq!(
        Vec::from_iter(requests),
        [("ours.example", 1), ("{#e97}", 2)]
    );
}

#[test]
fn backends_are_bounded_and_make_room_once_gone() {
    let mut rig = Rig::with(|settings| settings.split_by = Some("upstream_addr".into()));
    let pool = |now, status, count| {
        (0..count)
            .map(|n| line(now, &format!("{status} 0.001 / pod{now}-{n}")))
            .collect::<String>()
    };
    rig.read(&(pool(0.0, 404, 500) + &pool(1.0, 200, 100)), Clock::End);
    assert_eq!(
        (
            rig.closed[1].backends.len(),
            rig.pipeline.totals().overflowed
        ),
        (64, 36)
    );
    assert!(
        rig.closed[1]
            .backends
            .iter()
            .all(|(name, _)| name.starts_with("pod1-"))
    );

    rig.read(&line(700.0, "200 0.001 / -"), Clock::End);
    rig.read(&pool(701.0, 200, 3), Clock::End);
    assert_eq!(
        (rig.closed.last().unwrap().backends.len(), rig.finish()),
        (3, 604)
    );
}

#[test]
fn nothing_private_is_closed_or_saved_from_the_first_window_on() {
    let mut rig = Rig::with(|settings| settings.format = None);
    for second in 0..30 {
        let log: String = (0..20).map(|n| {
            let target = ["/?s=SECRET", "/cart;sid=SECRET", "/reset/SECRET1234x", "/?SECRET", "/SECRET@example.com"][n % 5];
            format!("198.51.100.77 - SECRET [10/Jun/2025:12:00:{second:02} +0000] \"GET {target} HTTP/1.1\" 200 1 \"SECRET\" \"SECRET\" SECRET=\"1\"\nSECRET\n")
        }).collect();
        rig.read(&log, Clock::Live(at(f64::from(second) + 0.5)));
        let saved = String::from_utf8_lossy(&rig.pipeline.save()).into_owned();
        let all = format!("{saved}{:?}{:?}", rig.closed, rig.pipeline.format());
        assert!(!all.contains("SECRET") && !all.contains("198.51"), "{all}");
    }
    assert!(format!("{:?}", rig.closed).contains("GET /?s"));
}

#[test]
fn a_saved_counter_of_version_1_opens() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/counter-v1.bin");
    let saved = std::fs::read(path).unwrap();
    let mut rig = Rig::new();
    assert!(rig.pipeline.restore(&saved[..saved.len() - 1]).is_err());
    assert!(rig.pipeline.restore(&[&[2], &saved[1..]].concat()).is_err());
    rig.pipeline.restore(&saved).unwrap();
    rig.read(&line(1.5, "200 0.010 /items/8?full=0 -"), Clock::End);
    let counts = &rig.closed[0].window.templates;
    let texts: std::collections::BTreeSet<_> =
        counts.iter().map(|count| count.template.text()).collect();
    assert_eq!(Vec::from_iter(texts), ["/", "/items/{id}?full"]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn each_line_is_in_one_window_through_any_times_and_restarts(seed: u64, width in 1..4u32) {
        let settings = |settings: &mut PipelineSettings| settings.window_seconds = width;
        let (mut rig, mut rng) = (Rig::with(settings), fastrand::Rng::with_seed(seed));
        let (mut now, mut lines) = (0.0, 0);
        for _ in 0..300 {
            let mut rarely = |usual: f64, rare: f64| (rng.f64() - 0.2) * if rng.u8(..40) == 0 { rare } else { usual };
            now += rarely(1.0, 500.0);
            let log: String = (0..3).map(|_| hit(now - rarely(3.0, YEAR))).collect();
            lines += 3;
            rig.pipeline.set_blind((rng.u8(..5) == 0).then_some(at(now - 5.0)));
            match rng.u8(..20) {
                0..3 => rig.read(&log, Clock::Backlog),
                _ => rig.read(&log, Clock::Live(at(now))),
            }
            if rng.u8(..20) == 0 {
                if rng.bool() {
                    rig.closed.extend(rig.pipeline.close_at_stop(at(now)));
                }
                let saved = rig.pipeline.save();
                rig.pipeline = Rig::with(settings).pipeline;
                rig.pipeline.restore(&saved).unwrap();
            }
        }
        prop_assert_eq!(rig.finish(), lines);
        let timed = rig.closed.iter().filter_map(|counted| counted.window.latency.as_ref());
        prop_assert_eq!(timed.map(|latency| latency.count()).sum::<u64>(), lines);
    }
}
