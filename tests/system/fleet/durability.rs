//! Whatever happens to the daemons, history ends up with every line once.

use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use serde_json::Value;
use tailcast::daemon::block_on;
use tailcast::rpc::client::Remote;
use tailcast::rpc::history::read_group;
use tailcast::types::Window;

use super::namespace::Namespace;
use crate::support::fleet::{Site, recent};
use crate::support::{Process, eventually};

const NODE: &str = "web-1";

/// The number of lines and the sum of their random sizes, so that no loss can hide behind a repeat.
type Tally = (u64, u64);

/// Logs about 2,000 requests a second for as long as `meanwhile` takes.
fn under_load(site: &Site, meanwhile: impl FnOnce() + Send) -> Tally {
    scope(|scope| {
        let events = scope.spawn(meanwhile);
        let (mut random, mut lines, mut bytes) = (fastrand::Rng::with_seed(1), 0, 0);
        while !events.is_finished() {
            let sizes = [(); 20].map(|()| random.u64(1..1_000_000));
            site.log(NODE, sizes.map(|size| (jiff::Timestamp::now(), size)));
            (lines, bytes) = (lines + 20, bytes + sizes.iter().sum::<u64>());
            sleep(Duration::from_millis(10));
        }
        (lines, bytes)
    })
}

#[track_caller]
fn expect_history(site: &Site, logged: Tally) -> Vec<Window> {
    let remote = Remote {
        addresses: vec![site.socket("aggregator").parse().unwrap()],
        tls: None,
    };
    let ended = tailcast::daemon::now();
    let windows = eventually("history has passed the last line", 60, || {
        let (_, windows) = block_on(read_group(&remote, recent(NODE, u32::MAX)))
            .ok()?
            .pop()?;
        (windows.last()?.start > ended).then_some(windows)
    });
    let bytes = windows.iter().filter_map(|window| window.bytes).sum();
    assert_eq!((windows.iter().map(Window::requests).sum(), bytes), logged);
    windows
}

/// Gives the admin socket the name that `expect_history` looks for.
fn site() -> Site {
    let site = Site::new("training.enabled = false");
    std::os::unix::fs::symlink("state/admin.sock", site.path("aggregator.sock")).unwrap();
    site.log(NODE, []);
    site
}

fn watch_agent(site: &Site) -> Process {
    let watcher = Process::start(&mut site.run(&format!("watch unix:{NODE}.sock --json")));
    watcher.wait_for_output("p50", 30);
    watcher
}

/// A subscriber may skip a window when the machine is busy, but no more.
#[track_caller]
fn assert_never_paused(watcher: &Process) {
    let output = watcher.output();
    let predictions = output
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let forecasting = predictions.filter(|prediction| prediction["forecasts"][0].is_object());
    let mut starts: Vec<_> = forecasting
        .map(|prediction| prediction["window_start"].as_i64().unwrap())
        .collect();
    starts.push(tailcast::daemon::now().seconds() - 3);
    assert!(
        starts.len() > 10 && starts.windows(2).all(|pair| pair[1] - pair[0] <= 2),
        "{starts:?}"
    );
}

#[test]
#[ignore = "takes a minute"]
fn a_hundred_kills_neither_lose_nor_double_a_line() {
    let site = site();
    let commands = || [site.aggregator(""), site.agent(NODE, "")];
    let mut daemons = commands().map(|mut command| Site::serve(&mut command));
    let logged = under_load(&site, || {
        let mut random = fastrand::Rng::new();
        println!("seed {}", random.get_seed());
        for kill in 0..100 {
            // An agent commits and uploads just after it starts, and then every eight seconds.
            let longest = match kill % 25 {
                24 => 10_000,
                turn => [30, 150, 900][turn % 3],
            };
            sleep(Duration::from_millis(random.u64(..longest)));
            let victim = random.usize(..2);
            assert!(daemons[victim].is_running());
            daemons[victim].kill();
            daemons[victim] = Process::start(&mut commands()[victim]);
        }
    });
    expect_history(&site, logged);
    println!("{} lines", logged.0);
}

/// `TAILCAST_PARTITION_SECONDS` sets its length.
#[test]
#[ignore = "needs namespaces and iproute2"]
fn forecasts_go_on_through_a_partition_and_history_is_whole_afterwards() {
    let seconds =
        std::env::var("TAILCAST_PARTITION_SECONDS").map_or(30, |text| text.parse().unwrap());
    let mut site = site();
    site.address = "192.0.2.1:7450".into();
    site.certify(&["aggregator 192.0.2.1", "agent web-1"]);
    let centre = Namespace::new();
    let edge = centre.neighbour("192.0.2.1", "192.0.2.2");
    let _aggregator = Site::serve(&mut centre.enter(&site.aggregator("--tls tls/aggregator")));
    let agent = Site::serve(&mut edge.enter(&site.agent(NODE, "--tls tls/agent-web-1")));
    let watcher = watch_agent(&site);
    let from_afar = Process::start(&mut site.run("watch unix:aggregator.sock --json"));

    let logged = under_load(&site, || {
        from_afar.wait_for_output("p50", 30);
        let cut = Instant::now();
        centre.run("ip link set wire down");
        from_afar.wait_for_output("\"stale\"", 15);
        agent.wait_for_output("Forecasting goes on", 40);
        sleep(Duration::from_secs(seconds).saturating_sub(cut.elapsed()));
        centre.run("ip link set wire up");
        agent.wait_for_output("connected to the aggregator", 30);
    });

    let windows = expect_history(&site, logged);
    assert!(windows.len() as u64 > seconds);
    assert!(
        windows
            .windows(2)
            .all(|pair| pair[0].end() == pair[1].start)
    );
    assert_never_paused(&watcher);
    assert!(
        !from_afar
            .output()
            .lines()
            .last()
            .unwrap()
            .contains("\"stale\"")
    );
}

#[test]
#[ignore = "needs namespaces and iproute2"]
fn full_disks_are_reported_while_forecasting_goes_on_and_nothing_is_lost() {
    let mut site = site();
    // The admin socket is out of sight, on a private disk.
    std::fs::remove_file(site.path("aggregator.sock")).unwrap();
    site.address = site.socket("aggregator");
    let inside = Namespace::new();
    let [central, local] = ["state", NODE].map(|name| site.path(name).display().to_string());
    for disk in [&central, &local] {
        inside.run(&format!(
            "mkdir {disk} && mount -t tmpfs -o size=4m tmpfs {disk}"
        ));
    }
    let start = || Site::serve(&mut inside.enter(&site.aggregator("")));
    let mut aggregator = start();
    let agent = Site::serve(&mut inside.enter(&site.agent(NODE, "")));
    let watcher = watch_agent(&site);
    let fill = |disk| inside.run(&format!("! cat /dev/zero > {disk}/filler"));

    let logged = under_load(&site, || {
        fill(&central);
        aggregator.wait_for_output("disk is full", 30);
        agent.wait_for_output("history stays in the spool", 10);
        aggregator.kill();
        aggregator = start();
        fill(&local);
        agent.wait_for_output("history waits in memory", 30);
        inside.run(&format!("rm {central}/filler {local}/filler"));
    });

    expect_history(&site, logged);
    assert_never_paused(&watcher);
    assert!(!aggregator.output().contains("damaged"));
}
