//! One HAProxy with three pools that get the same requests, each with one backend a third as fast.

use std::fmt::Write as _;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use super::backend::{Backend, MEAN_WORK_SECONDS, Traffic};
use crate::support::{Process, eventually, free_address};

const SERVERS: [(&str, f64); 3] = [("a", 1.0), ("b", 1.0), ("slow", 1.0 / 3.0)];
const POOLS: [(&str, &str); 3] = [
    ("static", "roundrobin"),
    ("leastconn", "leastconn"),
    ("tailcast", "roundrobin"),
];
/// From the first lowered weight until measuring starts.
const SETTLING: Duration = Duration::from_secs(20);

struct Rig {
    _haproxy: Process,
    /// Those of the last pool.
    agents: Vec<Process>,
    frontends: Vec<String>,
    socket: PathBuf,
}

impl Rig {
    fn start(directory: &Path) -> Self {
        let socket = directory.join("haproxy.sock");
        let mut config = format!(
            "global\n nbthread 1\n maxconn 1000\n stats socket {} level admin\n\
             defaults\n mode http\n timeout connect 5s\n timeout client 60s\n timeout server 60s\n",
            socket.display()
        );
        let frontends = Vec::from(POOLS.map(|_| free_address()));
        let mut agents = Vec::new();
        for ((pool, balance), frontend) in POOLS.iter().zip(&frontends) {
            writeln!(
                config,
                "listen {pool}\n bind {frontend}\n balance {balance}"
            )
            .unwrap();
            for (name, speed) in SERVERS {
                let backend = Backend::start(&directory.join(pool).join(name), speed);
                write!(
                    config,
                    " server {name} {} weight 100 check",
                    backend.address
                )
                .unwrap();
                if *pool == "tailcast" {
                    let address = free_address();
                    agents.push(Process::start(
                        backend.agent("127.0.0.1:0").args(["--haproxy", &address]),
                    ));
                    let port = address.rsplit(':').next().unwrap();
                    write!(config, " agent-check agent-port {port} agent-inter 2s").unwrap();
                }
                config.push('\n');
            }
        }
        let file = directory.join("haproxy.cfg");
        std::fs::write(&file, config).unwrap();
        let haproxy = Process::start(Command::new("haproxy").args(["-db", "-f"]).arg(file));
        eventually("HAProxy listens", 30, || UnixStream::connect(&socket).ok());
        Self {
            _haproxy: haproxy,
            agents,
            frontends,
            socket,
        }
    }

    fn command(&self, line: &str) -> String {
        let mut stream = UnixStream::connect(&self.socket).unwrap();
        stream.write_all(format!("{line}\n").as_bytes()).unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        reply
    }

    /// A column of `show stat`, for a server that has an agent.
    fn stat(&self, server: &str, column: &str) -> String {
        let table = self.command("show stat");
        let mut names = table.lines().next().unwrap().split(',');
        let column = names.position(|name| name == column).unwrap();
        let row = table
            .lines()
            .find(|row| row.starts_with(&format!("tailcast,{server},")));
        row.unwrap().split(',').nth(column).unwrap().to_owned()
    }

    fn weights(&self) -> [u32; 3] {
        SERVERS.map(|(name, _)| self.stat(name, "weight").parse().unwrap())
    }
}

fn setting(variable: &str, default: f64) -> f64 {
    std::env::var(variable).map_or(default, |value| value.parse().unwrap())
}

/// `HAPROXY_LOAD` is how busy an even share would keep the slow backend, and `HAPROXY_SECONDS` how
/// long to measure.
#[test]
#[ignore = "needs HAProxy"]
fn weights_halve_the_tail_latency_settle_and_leave_a_drain_alone() {
    let directory = tempfile::tempdir().unwrap();
    let mut rig = Rig::start(directory.path());
    let per_second = setting("HAPROXY_LOAD", 0.95) / MEAN_WORK_SECONDS;
    let traffic = Traffic::start(rig.frontends.clone(), per_second);

    eventually("the slow backend loses weight", 120, || {
        (rig.weights()[2] < 100).then_some(())
    });
    std::thread::sleep(SETTLING);
    let since = Instant::now();
    let weights = Vec::from_iter((0..setting("HAPROXY_SECONDS", 25.0) as u32).map(|_| {
        std::thread::sleep(Duration::from_secs(1));
        rig.weights()
    }));
    let p99 = traffic.p99(since);
    let ranges = [0, 1, 2].map(|server| {
        let weights = weights.iter().map(|weights| weights[server]);
        (weights.clone().min().unwrap(), weights.max().unwrap())
    });
    for ((pool, _), p99) in POOLS.iter().zip(&p99) {
        println!("{pool}: p99 {:.0} ms", p99 * 1e3);
    }
    println!("lowest and highest weights: {ranges:?}");
    assert!(p99[0].is_finite() && p99[2] <= p99[0] / 2.0, "{p99:?}");
    assert!(
        ranges.iter().all(|(low, high)| high - low <= 20),
        "{weights:?}"
    );
    assert!(ranges[2].1 < ranges[0].0.min(ranges[1].0), "{weights:?}");

    rig.command("set server tailcast/slow state drain");
    assert!(rig.agents[2].terminate().success());
    assert_eq!(rig.weights()[2], 100, "the agent's last word");
    assert_eq!(rig.stat("slow", "status"), "DRAIN (agent)");
}
