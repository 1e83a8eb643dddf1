//! The reading and forecasting threads' work, stepped by a pretend clock.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::Write;
use std::sync::{Arc, Mutex};

use super::*;
use crate::agent::forecasting::Forecasting;
use crate::agent::metrics::AgentMetrics;
use crate::config::agent::ServiceConfig;
use crate::daemon::StateDir;
use crate::host::CpuScope;
use crate::logs::Action;
use crate::metrics::Metrics;
use crate::pipeline::{Pipeline, RequestCount};
use crate::publish::{Filter, Hub, Subscription};
use crate::source::{Activity, Paced, PollProgress, RequestSource, SourceTotals};
use crate::store::batch::Batch;
use crate::types::{Prediction, State, Target, Window};

/// A whole minute, and midnight in UTC.
const START: i64 = 1_749_513_600;
const DAY: i64 = 86_400;

fn at(seconds: f64) -> Timestamp {
    Timestamp::from_micros(((START as f64 + seconds) * 1e6) as i64)
}

/// A source of counts, of which each poll gives a limited number.
#[derive(Clone, Default)]
struct Scripted(Arc<Mutex<VecDeque<(Timestamp, u32)>>>);

const COUNTS_PER_POLL: usize = 1_000;

impl Scripted {
    fn push(&self, counts: impl IntoIterator<Item = (i64, u32)>) {
        let counts = counts.into_iter();
        let counts = counts.map(|(second, requests)| (at(second as f64), requests));
        self.0.lock().unwrap().extend(counts);
    }
}

impl Paced for Scripted {
    fn activity(&self) -> Activity {
        Activity::Busy
    }
}

impl RequestSource for Scripted {
    fn poll(&mut self, now: Timestamp, is_live: bool, pipeline: &mut Pipeline) -> PollProgress {
        let mut waiting = self.0.lock().unwrap();
        for (end, requests) in std::iter::from_fn(|| waiting.pop_front()).take(COUNTS_PER_POLL) {
            let count = RequestCount {
                end,
                action: Action::Sql(b"SELECT ?"),
                requests,
                ..RequestCount::default()
            };
            pipeline.add(&count, is_live.then_some(now));
        }
        PollProgress {
            bytes: 0,
            caught_up: waiting.is_empty(),
            readable: true,
        }
    }

    fn totals(&self) -> SourceTotals {
        SourceTotals::default()
    }
}

/// An agent of one service, without its threads.
struct Rig {
    directory: tempfile::TempDir,
    state: StateDir,
    config: ServiceConfig,
    running: Option<Threads>,
    position: Option<Vec<u8>>,
    history: Vec<Window>,
    published: Vec<Arc<Prediction>>,
}

struct Threads {
    reading: ReadingLoop,
    events: Receiver<ForecastEvent>,
    forecasting: Forecasting,
    predictions: Subscription,
}

impl Rig {
    fn new(window_seconds: u32) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let mut config = ServiceConfig {
            name: "web".into(),
            cpu: CpuScope::None,
            ..ServiceConfig::default()
        };
        config.pipeline.window_seconds = window_seconds;
        config.pipeline.format = Some("$time_iso8601 $request_uri".into());
        Self {
            state: StateDir::open(&directory.path().join("state")).unwrap(),
            directory,
            config,
            running: None,
            position: None,
            history: Vec::new(),
            published: Vec::new(),
        }
    }

    fn scripted(window_seconds: u32) -> (Self, Scripted) {
        let (mut rig, source) = (Self::new(window_seconds), Scripted::default());
        let pipeline = Pipeline::new(&rig.config.pipeline).unwrap();
        let metrics = AgentMetrics::new(&Metrics::default()).service("web");
        rig.run(Service::new(
            &rig.config,
            Box::new(source.clone()),
            pipeline,
            metrics,
        ));
        (rig, source)
    }

    /// Follows these files of its directory from their start, or from the saved position.
    fn follow(&mut self, logs: &[&str]) {
        let path = |log: &&str| self.directory.path().join(log).display().to_string();
        self.config.logs = logs.iter().map(path).collect();
        let metrics = AgentMetrics::new(&Metrics::default()).service("web");
        let saved = self.position.take();
        self.run(Service::open(&self.config, saved, &self.state, true, metrics).unwrap());
    }

    fn run(&mut self, service: Service) {
        let ((sender, events), hub) = (crossbeam_channel::unbounded(), Hub::default());
        let configs = std::slice::from_ref(&self.config);
        let (meters, scheduler) = (Meters::open(configs), PollScheduler::new(&[]));
        self.running = Some(Threads {
            reading: ReadingLoop::new(
                vec![service],
                meters.unwrap(),
                scheduler.unwrap(),
                sender,
                true,
            ),
            events,
            forecasting: Forecasting::new("node", configs, &self.state, &hub),
            predictions: hub.subscribe(Filter::default()),
        });
    }

    /// Appends a request for each of these seconds, with times `ahead` of the clock and no zone.
    fn log(&self, name: &str, seconds: impl IntoIterator<Item = i64>, ahead: i64) {
        let (mut text, mut last) = (String::new(), 0);
        for second in seconds {
            let time = jiff::Timestamp::from_second(START + second + ahead).unwrap();
            text += &format!("{} /\n", time.strftime("%Y-%m-%dT%H:%M:%S"));
            last = second;
        }
        let path = self.directory.path().join(name);
        let mut file = File::options()
            .create(true)
            .append(true)
            .open(path)
            .unwrap();
        file.write_all(text.as_bytes()).unwrap();
        let written = std::time::UNIX_EPOCH + Duration::from_secs((START + last) as u64);
        file.set_modified(written).unwrap();
    }

    fn turn(&mut self, seconds: f64) {
        let threads = self.running.as_mut().unwrap();
        let checkpoint = threads.reading.turn(at(seconds));
        for event in threads.events.try_iter() {
            threads.forecasting.handle(event, at(seconds));
            self.published.extend(threads.predictions.try_next());
        }
        while threads.forecasting.is_studying() {
            threads.forecasting.study(at(seconds));
            self.published.extend(threads.predictions.try_next());
        }
        checkpoint
            .into_iter()
            .for_each(|checkpoint| self.commit(checkpoint));
    }

    fn is_behind(&self) -> bool {
        self.running.as_ref().unwrap().reading.services[0]
            .0
            .is_behind()
    }

    fn catch_up(&mut self, seconds: f64) {
        self.turn(seconds);
        while self.is_behind() {
            self.turn(seconds);
        }
    }

    fn stop(&mut self, seconds: f64) {
        let checkpoint = self.running.take().unwrap().reading.stop(|| at(seconds));
        self.commit(checkpoint);
    }

    fn commit(&mut self, mut checkpoint: Checkpoint) {
        self.position = checkpoint.positions.pop().map(|position| position.saved);
        for batch in checkpoint.batches {
            self.history
                .extend(Batch::open(&batch.windows).unwrap().windows);
        }
    }

    /// Each prediction since the last call: its window's second, its state and its requests.
    fn news(&mut self) -> Vec<(i64, &'static str, Option<f64>)> {
        let summary = |prediction: Arc<Prediction>| {
            let requests = prediction.outlook.observed[Target::Requests];
            (
                prediction.window_start.seconds() - START,
                prediction.state.name(),
                requests,
            )
        };
        self.published.drain(..).map(summary).collect()
    }

    /// Each stored minute's logged seconds and requests.
    fn minutes(&self) -> Vec<(u32, u64)> {
        let minutes = Window::roll_up(&self.history, 60).into_iter();
        minutes
            .map(|minute| (minute.logged_seconds, minute.requests()))
            .collect()
    }
}

/// A source that has had five requests a second, live, until second 40.
fn warm() -> (Rig, Scripted) {
    let (mut rig, source) = Rig::scripted(1);
    for second in 0..40 {
        source.push([(second, 5)]);
        rig.turn(second as f64 + 0.5);
    }
    assert_eq!(rig.news().pop(), Some((38, "learning", Some(5.0))));
    (rig, source)
}

#[test]
fn a_backlog_is_learned_and_stored_and_only_its_last_window_is_published() {
    let (mut rig, source) = Rig::scripted(1);
    source.push((-2_400..0).map(|second| (second, 5)));

    rig.turn(0.3);
    assert_eq!(rig.news(), [(0, "catching_up", None)]);
    rig.catch_up(0.5);

    assert_eq!(rig.news(), [(-1, "learning", Some(5.0))]);
    assert_eq!(rig.minutes(), [(60, 300); 40]);
}

#[test]
fn a_burst_is_no_backlog_until_it_has_lasted_three_seconds() {
    let (mut rig, source) = warm();
    source.push([(40, 1); COUNTS_PER_POLL + 1]);
    rig.turn(40.5);
    rig.turn(41.5);
    assert_eq!(
        rig.news(),
        [(39, "learning", Some(5.0)), (40, "learning", Some(1_001.0))]
    );

    source.push([(42, 1); 4 * COUNTS_PER_POLL]);
    for now in [42.5, 43.5, 44.5] {
        rig.turn(now);
    }
    assert_eq!(rig.news(), [(44, "catching_up", None)]);
    rig.turn(45.5);
    assert_eq!(rig.news(), [(44, "learning", Some(0.0))]);
}

#[test]
fn after_a_stall_only_the_windows_of_the_last_five_seconds_are_published() {
    let (mut rig, source) = warm();
    source.push((40..60).map(|second| (second, 5)));
    rig.turn(60.5);
    let seconds = rig.news().into_iter().map(|(second, ..)| second);
    assert_eq!(Vec::from_iter(seconds), [55, 56, 57, 58, 59]);
    assert_eq!(rig.minutes(), [(60, 300)]);
}

#[test]
fn a_late_count_amends_history_and_no_prediction() {
    let (mut rig, source) = warm();
    source.push([(3, 700)]);
    rig.turn(39.7);
    assert_eq!(rig.news(), []);
    rig.stop(39.9);
    assert_eq!(rig.minutes(), [(40, 900)]);
}

#[test]
fn a_window_reaches_the_spool_within_ten_seconds_of_its_start() {
    let (mut rig, source) = Rig::scripted(1);
    for second in 0..60 {
        source.push([(second, 5)]);
        rig.turn(second as f64 + 0.5);
        let stored = rig.history.last().map_or(at(0.0), Window::end);
        assert!(
            at(second as f64 + 0.5).seconds_since(stored) < 10.0,
            "{second}"
        );
    }
}

#[test]
fn a_stop_stores_the_last_lines_and_a_restart_doubles_none() {
    for width in [1, 60] {
        let mut rig = Rig::new(width);
        rig.log("access.log", 0..10, 0);
        rig.follow(&["access.log"]);
        rig.catch_up(9.5);
        rig.log("access.log", 10..13, 0);
        rig.stop(12.5);
        assert_eq!(rig.minutes(), [(13, 13)], "{width}");

        rig.log("access.log", 12..60, 0);
        rig.follow(&["access.log"]);
        rig.catch_up(60.5);
        assert_eq!(rig.minutes(), [(60, 61)], "{width}");
    }
}

#[test]
fn a_service_is_unknown_while_one_of_its_logs_is_gone_and_whole_when_it_returns() {
    let mut rig = Rig::new(1);
    let [busy, away] = ["busy.log", "away"].map(|name| rig.directory.path().join(name));
    let write = |rig: &Rig, name, second| rig.log(name, [second; 9], 0);
    write(&rig, "busy.log", 0);
    rig.log("idle.log", 0..1, 0);
    rig.follow(&["busy.log", "idle.log"]);
    rig.catch_up(0.5);
    // The server's file is now one that the agent has never seen, and cannot open.
    fs::remove_file(&busy).unwrap();
    fs::create_dir(&busy).unwrap();
    for second in 1..50 {
        if second >= 10 {
            write(&rig, "away", second);
        }
        rig.log("idle.log", [second], 0);
        rig.turn(second as f64 + 0.5);
    }
    let news = rig.news();
    assert!(
        news[10..]
            .iter()
            .all(|new| (new.1, new.2) == ("no_log", None)),
        "{news:?}"
    );

    fs::remove_dir(&busy).unwrap();
    fs::rename(away, busy).unwrap();
    rig.turn(50.5);
    rig.turn(51.5);
    let last = rig.published.last().unwrap();
    assert_ne!(last.state, State::NoLog);
    assert_eq!(last.window_start, at(50.0), "late lines made it wait");
    rig.stop(51.9);
    assert_eq!(rig.minutes(), [(52, 50 + 41 * 9)]);
}

#[test]
fn a_backlog_without_a_zone_is_moved_to_the_clock_before_it_is_counted() {
    for hours in [2, -8] {
        let mut rig = Rig::new(1);
        rig.log("access.log", -3 * 3_600..0, hours * 3_600);
        rig.follow(&["access.log"]);
        rig.catch_up(0.5);
        assert_eq!(rig.minutes(), [(60, 60); 180], "{hours}");
        assert_eq!(rig.history.last().unwrap().end(), at(0.0));
    }
}

/// Ten requests a second, and forty for two hours that begin half an hour after each midnight.
fn daily_rate(second: i64) -> u32 {
    match second.rem_euclid(DAY) {
        1_800..9_000 => 40,
        _ => 10,
    }
}

#[test]
fn a_backlog_of_two_logs_teaches_the_daily_rise_of_their_sum() {
    let (mut rig, source) = Rig::scripted(300);
    let seconds = (-8 * DAY..0).step_by(300);
    let half = seconds.map(|second| (second, daily_rate(second) * 150));
    source.push(half.clone().chain(half));

    rig.catch_up(0.5);

    let outlook = &rig.published.last().unwrap().outlook;
    let ahead = |seconds| outlook.forecast(Target::Requests, seconds).unwrap();
    let [soon, later] = [300, 3_600].map(|seconds| ahead(seconds).quantiles.p50);
    assert!((9.0..11.0).contains(&soon), "{soon}");
    assert!((32.0..48.0).contains(&later), "{later}");
}
