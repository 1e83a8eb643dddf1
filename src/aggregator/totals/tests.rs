use std::sync::Arc;

use jiff::tz::TimeZone;

use super::ledger::{LEDGER, TotalsLedger};
use super::member::{GroupMember, MEMBERS, Presence};
use super::members::Members;
use super::minutes::MinuteSums;
use super::publisher::TotalPublisher;
use crate::daemon::StateDir;
use crate::forecast::{Forecaster, GroupForecaster};
use crate::publish::samples::{NOW, prediction};
use crate::store::sqlite::Sqlite;
use crate::store::totals::{GroupDocuments, StoredTotals};
use crate::store::{Retention, Store};
use crate::types::{
    Cpu, Prediction, State, Target, Template, TemplateCount, Timestamp, Total, Window,
};

const GIVE_UP_SECONDS: u32 = 60;

/// A group on a clock of its own.
struct Shop {
    now: Timestamp,
    members: Members,
    publisher: TotalPublisher,
    forecaster: GroupForecaster,
    total: Prediction,
}

impl Shop {
    fn new() -> Self {
        Self {
            now: NOW,
            members: Members::default(),
            publisher: TotalPublisher::default(),
            forecaster: Forecaster::for_group(1, TimeZone::UTC),
            total: Prediction::default(),
        }
    }

    /// A node's window that ended `late` seconds ago. Each request takes 4 ms of CPU.
    fn window(&self, node: usize, requests: f64, late: i64) -> Prediction {
        Prediction {
            window_start: self.now.plus_seconds(-1 - late),
            expires: self.now.plus_seconds(5),
            cpu_scope: "host".into(),
            ..prediction(&format!("web-{node}"), requests / 1000.0)
        }
    }

    fn hear(&mut self, prediction: Prediction) {
        self.members.hear(&Arc::new(prediction), self.now);
    }

    fn goodbye(&mut self, node: usize) {
        self.hear(Prediction::goodbye(
            self.window(node, 0.0, 0).source,
            self.now,
        ));
    }

    fn tick(&mut self) {
        let rollcall = self.members.call(self.now, GIVE_UP_SECONDS);
        let forecaster = Some(&mut self.forecaster);
        if let Some(total) = self.publisher.next("shop", rollcall, forecaster, self.now) {
            self.total = total;
        }
        self.now = self.now.plus_seconds(1);
    }

    fn run(&mut self, seconds: u32, nodes: std::ops::Range<usize>, requests_each: f64) {
        for _ in 0..seconds {
            for node in nodes.clone() {
                self.hear(self.window(node, requests_each, 0));
            }
            self.tick();
        }
    }

    fn observed(&self, target: Target) -> Option<f64> {
        let observed = self.total.outlook.observed[target];
        observed.map(|value| (value * 1e6).round() / 1e6)
    }

    fn upper(&self, horizon_seconds: u32) -> f64 {
        let forecast = self
            .total
            .outlook
            .forecast(Target::Requests, horizon_seconds);
        forecast.unwrap().quantiles.p90
    }

    fn nodes(&self) -> String {
        self.total.outlook.nodes.unwrap().to_string()
    }

    /// Another aggregator, which knows only what is stored.
    fn successor(&mut self) -> Self {
        let (mut stored, mut next) = (Vec::new(), Self::new());
        self.members.reconcile(&mut stored, self.now);
        next.now = self.now;
        next.members.reconcile(&mut stored, next.now);
        next.forecaster.restore(&self.forecaster.save()).unwrap();
        next
    }
}

#[test]
fn a_rolling_deploy_under_new_names_moves_neither_the_total_nor_its_forecasts() {
    let (mut shop, mut random) = (Shop::new(), fastrand::Rng::with_seed(1));
    let (mut serving, mut sent) = (0..3, Vec::<(std::ops::Range<usize>, f64)>::new());
    for second in 0..480_usize {
        match (second >= 240, second % 20) {
            (true, 0) => serving.end += 1,
            (true, 10) => serving.start += 1,
            _ => {}
        }
        sent.push((serving.clone(), 240.0 + 40.0 * (random.f64() - 0.5)));
        // Every other node's log is buffered, so its windows come two seconds later.
        for node in 0..serving.end {
            let late = 2 * (node % 2);
            let Some(at) = second.checked_sub(late) else {
                continue;
            };
            let (nodes, demand) = sent[at].clone();
            if nodes.contains(&node) {
                shop.hear(shop.window(node, demand / nodes.len() as f64, late as i64));
            } else if at > 0 && sent[at - 1].0.contains(&node) {
                shop.goodbye(node);
            }
        }
        shop.tick();
        if second >= 60 {
            assert!(shop.total.outlook.nodes.unwrap().is_complete(), "{second}");
            assert!(shop.observed(Target::Requests) <= Some(260.0), "{second}");
            for upper in [shop.upper(60), shop.upper(300)] {
                assert!((204.0..276.0).contains(&upper), "{second}: {upper}");
            }
        }
    }
}

#[test]
fn silent_nodes_make_the_total_unknown_and_its_forecast_rises_but_never_falls() {
    let mut shop = Shop::new();
    shop.run(60, 0..10, 100.0);
    assert_eq!(shop.total.state, State::Forecasting);
    shop.run(2 * GIVE_UP_SECONDS, 0..2, 100.0);
    assert_eq!(shop.nodes(), "2 of 10");
    assert_eq!(shop.observed(Target::Requests), None);
    assert_eq!(shop.observed(Target::Latency), Some(0.02));
    assert!(shop.upper(60) >= 1000.0, "{}", shop.upper(60));

    shop.run(1, 0..2, 900.0);
    assert_eq!(shop.upper(60), 1800.0);

    shop.run(2, 0..10, 100.0);
    assert_eq!(shop.observed(Target::Requests), Some(1000.0));
    let median = shop.total.outlook.forecast(Target::Requests, 5).unwrap();
    assert!((median.quantiles.p50 - 1000.0).abs() < 1.0, "{median:?}");
}

#[test]
fn a_few_silent_nodes_are_given_up_sooner_than_most() {
    for (left, seconds) in [(3, GIVE_UP_SECONDS), (1, 6 * GIVE_UP_SECONDS)] {
        let mut shop = Shop::new();
        shop.run(10, 0..5, 100.0);
        shop.run(seconds, 0..left, 100.0);
        assert_eq!(shop.nodes(), format!("{left} of 5"));
        shop.run(10, 0..left, 100.0);
        assert_eq!(shop.nodes(), format!("{left} of {left}"));
        assert_eq!(shop.observed(Target::Requests), Some(100.0 * left as f64));
    }
}

#[test]
fn a_group_is_stale_while_all_are_silent_and_gone_once_all_have_left() {
    let mut shop = Shop::new();
    shop.run(10, 0..2, 100.0);
    shop.run(10, 0..0, 0.0);
    assert_eq!((shop.total.state, &*shop.nodes()), (State::Stale, "0 of 2"));
    (0..2).for_each(|node| shop.goodbye(node));
    shop.tick();
    assert_eq!(shop.total.state, State::Left);
}

#[test]
fn who_is_missing_and_who_has_left_survive_a_restart() {
    let mut shop = Shop::new();
    shop.run(60, 0..6, 100.0);
    shop.goodbye(5);
    shop.run(10, 0..4, 100.0);

    let mut shop = shop.successor();
    shop.run(1, 0..1, 100.0);
    assert_eq!(
        (&*shop.nodes(), shop.observed(Target::Requests)),
        ("1 of 5", None)
    );
    shop.run(15, 0..3, 100.0);
    assert_eq!(shop.nodes(), "3 of 5");
    assert!(shop.upper(60) >= 500.0, "{}", shop.upper(60));
    let notices = shop.members.take_notices().into_iter();
    let notices = Vec::from_iter(notices.map(|(member, state)| (member.node, state)));
    assert_eq!(
        notices,
        ["web-4", "web-3"].map(|node| (node.to_owned(), State::Stale))
    );
}

#[test]
fn a_goodbye_that_a_replica_missed_reaches_it_through_the_store() {
    let [mut first, mut second] = [Shop::new(), Shop::new()];
    first.run(10, 0..3, 100.0);
    second.run(10, 0..3, 100.0);
    first.goodbye(2);
    second.run(10, 0..2, 100.0);
    assert_eq!(second.nodes(), "2 of 3");

    let mut stored = Vec::new();
    second.members.reconcile(&mut stored, second.now);
    first.members.reconcile(&mut stored, second.now);
    let agreed = stored.clone();
    second.members.reconcile(&mut stored, second.now);
    second.run(1, 0..2, 100.0);
    assert_eq!((&*second.nodes(), stored), ("2 of 2", agreed));
}

#[test]
fn a_slow_nodes_cpu_counts_in_the_median_nodes_cores_and_a_hosts_only_once() {
    let mut shop = Shop::new();
    for (node, service, gain) in [(0, "web", 1.0), (0, "api", 1.0), (1, "web", 2.0)] {
        let mut window = shop.window(node, 250.0 * gain, 0);
        (window.source.service, window.outlook.gain) = (service.into(), Some(gain));
        shop.hear(window);
    }
    shop.tick();
    assert_eq!(shop.observed(Target::Cpu), Some(2.0));
    assert_eq!(shop.total.outlook.capacity, Some(6.0));
    assert_eq!(shop.observed(Target::Requests), Some(1000.0));
    assert_eq!(shop.nodes(), "2 of 2");
}

#[test]
fn a_node_with_a_wrong_clock_still_counts_and_holds_nothing_back() {
    let mut shop = Shop::new();
    for _ in 0..3 {
        for (node, late) in [(0, 0), (1, 3600), (2, -3600)] {
            shop.hear(shop.window(node, 100.0, late));
        }
        shop.tick();
    }
    assert_eq!(shop.observed(Target::Requests), Some(300.0));
    assert_eq!(shop.total.window_start, shop.now.plus_seconds(-2));
}

/// At 10 requests a second, on one of four cores.
fn logged(from_second: i64, seconds: u32) -> Window {
    Window {
        logged_seconds: seconds,
        templates: vec![TemplateCount {
            template: Template::new("GET /"),
            served: 10 * seconds,
            rejected: 0,
        }],
        cpu: Some(Cpu::new(1.0, 4.0, seconds)),
        ..Window::unknown(NOW.plus_seconds(from_second), seconds)
    }
}

fn member(node: &str, slowness: f64) -> GroupMember {
    GroupMember {
        node: node.into(),
        service: "web".into(),
        window_seconds: 1,
        cpu_scope: "host".into(),
        slowness,
        joined: NOW,
        heard: NOW,
        presence: Presence::Reporting,
    }
}

#[test]
fn minutes_add_nodes_of_any_width_and_speed_and_know_who_is_missing() {
    let members = vec![member("a", 1.0), member("b", 2.0)];
    let mut sums = MinuteSums::new(NOW..NOW.plus_seconds(180), members);
    sums.add("a", "web", [logged(0, 300)].into_iter());
    sums.add("b", "web", [logged(0, 60), logged(60, 60)].into_iter());
    for service in ["api", "web"] {
        sums.add("passing", service, [logged(60, 30)].into_iter());
    }
    let figures = |total: Total| {
        let [requests, cpu] = [Target::Requests, Target::Cpu].map(|target| total.values[target]);
        let figures = [requests, cpu, total.capacity, total.nodes];
        (figures.map(Option::unwrap), total.is_complete)
    };
    assert_eq!(
        Vec::from_iter(sums.finish().into_iter().map(figures)),
        [
            ([20.0, 1.5, 6.0, 2.0], true),
            ([30.0, 2.0, 8.0, 2.5], true),
            ([10.0, 1.0, 4.0, 1.0], false)
        ]
    );
}

#[test]
fn a_saturated_nodes_demand_includes_what_it_turned_away() {
    let mut window = logged(0, 60);
    (window.cpu, window.templates[0].rejected) = (Some(Cpu::new(4.0, 4.0, 60)), 300);
    let mut sums = MinuteSums::new(NOW..NOW.plus_seconds(60), Vec::new());
    sums.add("a", "web", [window].into_iter());
    assert_eq!(sums.finish()[0].values[Target::Cpu], Some(6.0));
}

/// It was written by an aggregator whose three to five nodes had 240 requests a second.
#[tokio::test]
async fn totals_of_the_first_format_open() {
    let directory = tempfile::tempdir().unwrap();
    let fixture = include_bytes!("../../../tests/fixtures/totals-v1.db.zst");
    let file = zstd::decode_all(&fixture[..]).unwrap();
    std::fs::write(directory.path().join("totals.db"), file).unwrap();
    let state = StateDir::open(directory.path()).unwrap();
    let store = Sqlite::open(&state, Retention::default()).unwrap();
    let documents = GroupDocuments::new(store.shelf(), "shop");

    let members: Vec<GroupMember> = documents.load(MEMBERS).await.unwrap().unwrap();
    assert_eq!(
        (&*members[0].node, members[0].presence),
        ("pod-1", Presence::Left)
    );
    let ledger: TotalsLedger = documents.load(LEDGER).await.unwrap().unwrap();
    let summed = Timestamp::MIN..ledger.summed_until.unwrap();
    let minutes = StoredTotals(&documents).minutes(summed.clone()).await;
    let quarters = StoredTotals(&documents).quarters(summed).await;
    for totals in [minutes, quarters] {
        let requests = totals.unwrap().last().unwrap().values[Target::Requests];
        assert!((230.0..250.0).contains(&requests.unwrap()), "{requests:?}");
    }
}
