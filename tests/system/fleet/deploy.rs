//! Real agents at a constant demand, while nodes and aggregators come and go.

use std::ops::Range;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use tailcast::daemon::now;
use tailcast::types::State;

use crate::support::fleet::Site;
use crate::support::fleet::groups::{daily_rate, expect_daily_rise};
use crate::support::nats::Nats;
use crate::support::{Process, eventually, http_get, metric};

const DEMAND: f64 = 240.0;
const CONFIG: &str = "training.enabled = false";

#[test]
#[ignore = "takes six minutes"]
fn scaling_and_a_rolling_deploy_move_no_forecast() {
    let (uppers, pause) = deploy_at_constant_demand(&[&Site::new(CONFIG)]);
    println!("SQLite: upper forecasts {uppers:.0?}, back {pause:.1?} after a restart");
}

#[test]
#[ignore = "needs nats-server"]
fn scaling_and_a_rolling_deploy_move_no_forecast_on_nats() {
    let nats = Nats::single();
    let sites = [(); 2].map(|()| Site::new(&(nats.table() + CONFIG)));
    let (uppers, pause) = deploy_at_constant_demand(&sites.each_ref());
    println!("NATS: upper forecasts {uppers:.0?}, back {pause:.1?} after a restart");
}

#[tokio::test]
#[ignore = "takes two minutes"]
async fn eight_days_of_backlog_show_in_the_groups_forecasts() {
    let (site, start) = (Site::new(CONFIG), now().floor(60));
    // A request every ten seconds, or three: a 500th of the daily rate.
    let seconds = (-8 * 86_400..0)
        .step_by(10)
        .map(|second| start.plus_seconds(second));
    let requests = seconds.flat_map(|at| {
        let time = jiff::Timestamp::from_second(at.seconds()).unwrap();
        std::iter::repeat_n((time, 100), daily_rate(start, at) as usize / 50)
    });
    site.log("web-1", requests);
    let (_aggregator, started) = (site.start(""), Instant::now());
    let _agent = Site::serve(&mut site.agent("web-1", ""));
    let traffic = async {
        loop {
            site.log("web-1", [(jiff::Timestamp::now(), 100)]);
            tokio::time::sleep(Duration::from_secs(10)).await;
        }
    };
    tokio::select! {
        () = expect_daily_rise(&site, 1.0 / 500.0) => {}
        () = traffic => {}
    }
    println!("the rise showed after {:.0?}", started.elapsed());
}

/// A real agent, with its log.
struct Pod {
    name: String,
    agent: Process,
}

/// Real agents under a constant load, which a balancer spreads over those that are ready.
struct Deployment<'a> {
    sites: &'a [&'a Site],
    pods: Vec<Pod>,
    started: u32,
    ready: Arc<Mutex<Vec<String>>>,
}

impl Deployment<'_> {
    fn add(&mut self) {
        self.started += 1;
        let name = format!("pod-{}", self.started);
        self.sites[0].log(&name, []);
        let others = self.sites[1..].iter();
        let flags = String::from_iter(others.map(|site| format!("--aggregator {} ", site.address)));
        let agent = Site::serve(&mut self.sites[0].agent(&name, &flags));
        // As a readiness probe would.
        std::thread::sleep(Duration::from_secs(2));
        self.ready.lock().unwrap().push(name.clone());
        self.pods.push(Pod { name, agent });
    }

    fn remove_oldest(&mut self) {
        let mut pod = self.pods.remove(0);
        self.ready.lock().unwrap().retain(|name| *name != pod.name);
        assert!(pod.agent.terminate().success());
    }
}

/// Scales out, scales in and replaces every node, and then the first of `sites`. Returns the range
/// of the upper forecasts, and how long the group was without them after the aggregator stopped.
fn deploy_at_constant_demand(sites: &[&Site]) -> (Range<f64>, Duration) {
    let mut aggregators = Vec::from_iter(sites.iter().map(|site| site.start("")));
    let watched = sites[sites.len() - 1];
    let mut deployment = Deployment {
        sites,
        pods: Vec::new(),
        started: 0,
        ready: Default::default(),
    };
    (0..3).for_each(|_| deployment.add());
    let ready = deployment.ready.clone();
    let mut uppers = DEMAND..DEMAND;
    let mut watch = |seconds: u64| {
        for _ in 0..seconds {
            std::thread::sleep(Duration::from_secs(1));
            let page = http_get(&watched.http, "/metrics").unwrap();
            // The alerts on nodes and groups all start from one of these.
            for alarm in [r#"state="stale""#, r#"state="no_log""#] {
                assert!(!page.contains(alarm), "{page}");
            }
            let [reporting, expected] = ["reporting", "expected"]
                .map(|kind| sample(&page, &format!("tailcast_group_nodes_{kind}"), ""));
            assert_eq!(reporting, expected);
            for horizon in [60, 300] {
                let upper = scraped_upper(&page, horizon).unwrap();
                uppers = uppers.start.min(upper)..uppers.end.max(upper);
                assert!(
                    (upper / DEMAND - 1.0).abs() <= 0.15,
                    "{upper} in {horizon} s"
                );
            }
        }
    };
    let has_forecasts = |site: &Site, horizon| {
        let page = http_get(&site.http, "/metrics")?;
        sample(&page, "tailcast_group_observed_requests_per_second", "")?;
        scraped_upper(&page, horizon)
    };

    let (running, stopped) = mpsc::channel::<()>();
    let pause = std::thread::scope(|scope| {
        let _running = running;
        scope.spawn(move || balance(sites[0], &ready, &stopped));
        eventually("the minutes have forecasts", 240, || {
            has_forecasts(watched, 900)
        });
        watch(10);
        (0..2).for_each(|_| deployment.add());
        watch(25);
        (0..2).for_each(|_| deployment.remove_oldest());
        watch(25);
        for _ in 0..3 {
            deployment.add();
            watch(5);
            deployment.remove_oldest();
            watch(10);
        }
        watch(45);
        assert_eq!(
            metric(&watched.http, "tailcast_group_nodes_expected"),
            Some(3.0)
        );

        assert!(aggregators[0].terminate().success());
        let stopped = Instant::now();
        aggregators[0] = sites[0].start("");
        let upper = eventually("forecasts are back", 60, || has_forecasts(sites[0], 300));
        assert!((upper / DEMAND - 1.0).abs() <= 0.15, "{upper}");
        assert_eq!(
            metric(&sites[0].http, "tailcast_group_nodes_expected"),
            Some(3.0)
        );
        assert!(
            !http_get(&sites[0].http, "/metrics")
                .unwrap()
                .lines()
                .any(|line| {
                    line.starts_with("tailcast_group_state")
                        && line.contains(State::WarmingUp.name())
                })
        );
        stopped.elapsed()
    });
    (uppers, pause)
}

/// Writes Poisson arrivals, each to the log of a random node that is ready.
fn balance(site: &Site, ready: &Mutex<Vec<String>>, stopped: &mpsc::Receiver<()>) {
    let (mut random, mut next) = (fastrand::Rng::with_seed(1), jiff::Timestamp::now());
    let timeout = Err(mpsc::RecvTimeoutError::Timeout);
    while stopped.recv_timeout(Duration::from_millis(20)) == timeout {
        let ready = ready.lock().unwrap();
        while next < jiff::Timestamp::now() {
            site.log(&ready[random.usize(..ready.len())], [(next, 100)]);
            next += Duration::from_secs_f64(-(1.0 - random.f64()).ln() / DEMAND);
        }
    }
}

fn scraped_upper(page: &str, horizon_seconds: u32) -> Option<f64> {
    let labels = format!(r#"horizon_seconds="{horizon_seconds}",percentile="90""#);
    sample(page, "tailcast_group_forecast_requests_per_second", &labels)
}

fn sample(page: &str, name: &str, labels: &str) -> Option<f64> {
    let mut lines = page.lines();
    let line = lines.find(|line| line.starts_with(name) && line.contains(labels))?;
    line.rsplit(' ').next()?.parse().ok()
}
