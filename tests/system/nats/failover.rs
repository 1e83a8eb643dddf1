//! Real agents under load, while replicas and NATS servers are killed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use rustix::process::{Signal, kill_process};
use serde_json::Value;
use tailcast::publish::Filter;
use tailcast::rpc::client::subscribe;

use crate::support::fleet::{Link, Site, message};
use crate::support::nats::Nats;
use crate::support::{Process, eventually, stdout};

const NODES: [&str; 4] = ["web-1", "web-2", "web-3", "web.>"];
const TRAINING: &str =
    "training = { first_seconds = 180, effort = 0.05, nice = 0, lease_seconds = 6 }";

/// Requests by node and second.
type Counts = BTreeMap<(String, i64), u64>;

struct Fleet {
    /// The agents live in the first.
    sites: Arc<[Site; 2]>,
    agents: Vec<Process>,
    replicas: [Process; 2],
    load: Option<(mpsc::Sender<()>, JoinHandle<Counts>)>,
    nats: Nats,
}

impl Fleet {
    /// Every agent is on the first replica, and history flows.
    fn start() -> Self {
        let nats = Nats::cluster();
        let sites = Arc::new([(); 2].map(|()| Site::new(&(nats.table() + TRAINING))));
        let first = sites[0].start("");
        NODES.iter().for_each(|node| sites[0].log(node, []));
        let (stop, stopped) = mpsc::channel();
        let load = std::thread::spawn({
            let sites = sites.clone();
            move || write_logs(&sites[0], &stopped)
        });
        let agents = NODES.map(|node| agent(&sites, node)).into();
        eventually("history flows", 60, || {
            is_stored_from(&sites[0], 0).then_some(())
        });
        let replicas = [first, sites[1].start("")];
        Self {
            sites,
            agents,
            replicas,
            load: Some((stop, load)),
            nats,
        }
    }

    /// Subscribes to one replica, and to the other if that fails.
    fn watch(&self, first: usize) -> Process {
        let [first, second] = [first, 1 - first].map(|replica| &self.sites[replica].address);
        Process::start(&mut self.sites[0].run(&format!("watch {first},{second} --json")))
    }

    /// Stops the load, and checks history on both replicas against what was written.
    fn assert_history_is_whole(&mut self) {
        let (stop, load) = self.load.take().unwrap();
        drop(stop);
        let written = load.join().unwrap();
        let last = written.keys().map(|&(_, second)| second).max().unwrap();
        eventually("the last window is stored", 40, || {
            is_stored_from(&self.sites[0], last + 1).then_some(())
        });
        for site in self.sites.iter() {
            let mut stored = history(site);
            stored.retain(|(node, _), requests| *requests > 0 && NODES.contains(&&**node));
            assert_eq!(stored, written);
        }
    }
}

fn agent(sites: &[Site; 2], node: &str) -> Process {
    Site::serve(&mut sites[0].agent(node, &format!("--aggregator {}", sites[1].address)))
}

fn write_logs(site: &Site, stopped: &mpsc::Receiver<()>) -> Counts {
    let (mut written, mut random) = (Counts::new(), fastrand::Rng::with_seed(1));
    while stopped.recv_timeout(Duration::from_millis(100)) == Err(RecvTimeoutError::Timeout) {
        for node in NODES {
            let (now, requests) = (Timestamp::now(), random.usize(1..40));
            site.log(node, vec![(now, 512); requests]);
            *written
                .entry((node.to_owned(), now.as_second()))
                .or_default() += requests as u64;
        }
    }
    written
}

fn json_lines(text: &str) -> impl Iterator<Item = Value> {
    text.lines()
        .filter_map(|line| serde_json::from_str(line).ok())
}

fn history(site: &Site) -> Counts {
    let mut counts = Counts::new();
    for row in json_lines(&stdout(
        &mut site.run(&format!("history {} --json", site.address)),
    )) {
        let number = |field: &str| row[field].as_f64().unwrap();
        let window = (
            row["node"].as_str().unwrap().to_owned(),
            number("timestamp") as i64,
        );
        assert_eq!(
            counts.insert(window, number("requests") as u64),
            None,
            "{row} came twice"
        );
    }
    counts
}

/// Whether every node has a stored window that starts at or after this second.
fn is_stored_from(site: &Site, second: i64) -> bool {
    let stored = history(site);
    let has = |node: &&str| {
        stored
            .keys()
            .any(|(known, start)| known == node && *start >= second)
    };
    NODES.iter().all(has)
}

fn window_start(prediction: &Value) -> i64 {
    prediction["window_start"].as_f64().unwrap() as i64
}

/// The start of each node's newest window, once every node has been heard of.
fn newest(watch: &Process) -> Option<Vec<i64>> {
    let predictions: Vec<_> = json_lines(&watch.output()).collect();
    let newest = |node: &&str| {
        predictions
            .iter()
            .filter(|one| one["node"] == *node)
            .map(window_start)
            .max()
    };
    NODES.iter().map(newest).collect()
}

/// Breaks something, and times how long each node takes to reach each subscriber again.
fn assert_subscribers_resume(watches: &[Process], cause: &str, fault: impl FnOnce()) {
    let all = || {
        watches
            .iter()
            .map(newest)
            .collect::<Option<Vec<_>>>()
            .map(|all| all.concat())
    };
    let before = eventually("subscribers see every node", 30, all);
    let broken = Instant::now();
    fault();
    // The next window may have been on its way already.
    let is_later = |now: &Vec<i64>| {
        now.iter()
            .zip(&before)
            .all(|(now, before)| *now > before + 1)
    };
    eventually("subscribers resume", 30, || all().filter(is_later));
    assert_within(5, &format!("subscribers resumed after {cause}"), broken);
}

#[track_caller]
fn assert_within(seconds: u64, what: &str, since: Instant) {
    let took = since.elapsed();
    eprintln!("{what}: {took:.1?}");
    assert!(took < Duration::from_secs(seconds));
}

/// As above, and also until every node has stored a window that began after the fault.
fn assert_all_resumes(watches: &[Process], site: &Site, cause: &str, fault: impl FnOnce()) {
    let (broken, second) = (Instant::now(), Timestamp::now().as_second());
    assert_subscribers_resume(watches, cause, fault);
    eventually("storage resumes", 60, || {
        is_stored_from(site, second).then_some(())
    });
    assert_within(15, &format!("storage resumed after {cause}"), broken);
}

#[test]
#[ignore = "needs nats-server"]
fn a_fleet_outlives_a_replica_the_streams_leader_and_a_trainer() {
    let mut fleet = Fleet::start();
    let sites = fleet.sites.clone();

    let watches = [fleet.watch(0), fleet.watch(1)];
    assert_all_resumes(&watches, &sites[1], "a replica's death", || {
        fleet.replicas[0].kill()
    });
    fleet.replicas[0] = sites[0].start("");

    // The first replica has no agents now, so its subscriber depends on NATS.
    let watches = [fleet.watch(0), fleet.watch(1)];
    let leader = fleet.nats.log_leader();
    assert_all_resumes(&watches, &sites[0], "the leader's death", || {
        fleet.nats.servers[leader].kill()
    });

    // A node with a past gives the group enough history, and both replicas want the job.
    let ago = |seconds| Timestamp::now() - SignedDuration::from_secs(seconds);
    sites[0].log(
        "old",
        (0..400)
            .rev()
            .flat_map(|second| vec![(ago(second), 512); 1 + second as usize % 7]),
    );
    fleet.agents.push(agent(&sites, "old"));
    let waiting = Instant::now();
    let (trainer, child) = loop {
        let child = |replica: usize| Some((replica, fleet.replicas[replica].children().pop()?));
        if let Some(found) = child(0).or_else(|| child(1)) {
            break found;
        }
        assert!(waiting.elapsed() < Duration::from_secs(60), "nobody trains");
        std::thread::sleep(Duration::from_millis(2));
    };
    kill_process(child, Signal::STOP).unwrap();
    let mut said = fleet.replicas[trainer].output();
    fleet.replicas[trainer].kill();
    kill_process(child, Signal::KILL).unwrap();
    fleet.replicas[trainer] = sites[trainer].start("");

    let versions = |site: &Site| site.models("list")["groups"][0]["versions"].clone();
    let model = eventually("every node runs the model", 60, || {
        let model = versions(&sites[0])[0].clone();
        (model["nodes"].as_array()?.len() == fleet.agents.len()).then_some(model)
    });
    fleet.assert_history_is_whole();
    for site in sites.iter() {
        let versions = versions(site);
        assert_eq!(versions.as_array().unwrap().len(), 1);
        assert_eq!(
            (&versions[0]["version"], &versions[0]["stage"]),
            (&model["version"], &"current".into())
        );
    }
    said.extend(fleet.replicas.iter().map(Process::output));
    assert_eq!(said.matches("training, because").count(), 2, "{said}");
    assert_eq!(said.matches("goes to every node").count(), 1, "{said}");
}

#[test]
#[ignore = "needs nats-server"]
fn without_a_quorum_agents_spool_and_forecast_and_afterwards_nothing_is_missing() {
    let mut fleet = Fleet::start();
    let sites = fleet.sites.clone();
    let watches = [
        fleet.watch(1),
        Process::start(&mut sites[0].run("watch unix:web-1.sock --json")),
    ];
    assert_subscribers_resume(&watches[..1], "the quorum's loss", || {
        fleet.nats.servers[..2]
            .iter_mut()
            .for_each(|server| server.kill());
    });
    for agent in &fleet.agents {
        agent.wait_for_output("history stays in the spool", 60);
    }

    let local: Vec<_> = json_lines(&watches[1].output()).collect();
    assert!(local.len() >= 10);
    for pair in local.windows(2) {
        assert!(window_start(&pair[1]) - window_start(&pair[0]) <= 2);
        assert!(!pair[1]["forecasts"].as_array().unwrap().is_empty());
    }
    fleet.nats.servers[..2]
        .iter_mut()
        .for_each(|server| server.restart());
    eventually("history can be read", 60, || {
        let mut history = sites[0].run(&format!("history {}", sites[0].address));
        history.output().unwrap().status.success().then_some(())
    });
    fleet.assert_history_is_whole();
}

#[test]
#[ignore = "needs nats-server"]
fn a_replica_that_freezes_or_loses_nats_is_left() {
    let mut fleet = Fleet::start();
    let watch = fleet.watch(0);
    eventually("the subscriber sees every node", 30, || newest(&watch));
    let (frozen, second) = (Instant::now(), Timestamp::now().as_second());
    fleet.replicas[0].signal(Signal::STOP);
    let is_later = |starts: &Vec<i64>| starts.iter().all(|start| *start > second);
    eventually("the subscriber resumes", 60, || {
        newest(&watch).filter(is_later)
    });
    assert_within(30, "subscribers resumed after a replica froze", frozen);

    fleet.replicas[0].kill();
    fleet
        .nats
        .servers
        .iter_mut()
        .for_each(|server| server.kill());
    eventually("an agent keeps trying replicas", 60, || {
        let connections = fleet.agents[0]
            .output()
            .matches("connected to the aggregator")
            .count();
        (connections > 5).then_some(())
    });
    // A report that outlived its connection would pass for a second agent.
    assert!(!fleet.replicas[1].output().contains("two agents claim"));
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_new_replica_has_a_node_at_once_that_says_nothing_more() {
    let nats = Nats::single();
    let sites = [(); 2].map(|()| Site::new(&nats.table()));
    let _first = sites[0].start("");
    let link = Link::open(&sites[0].remote(None), "web.>").await.unwrap();
    link.live
        .publish(message(tailcast::daemon::now(), Default::default()))
        .await;

    let seen_on = async |site: &Site| {
        let mut subscriber = subscribe(site.remote(None), Filter::default());
        let seen = tokio::time::timeout(Duration::from_secs(5), subscriber.next()).await;
        seen.unwrap().unwrap().source.node
    };
    assert_eq!(seen_on(&sites[0]).await, "web.>");
    let _second = sites[1].start("");
    assert_eq!(seen_on(&sites[1]).await, "web.>");
}
