//! What replicas and a NATS cluster spend on the same agents.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::live;
use crate::support::fleet::Site;
use crate::support::nats::Nats;

/// The first model comes early and cheaply, so that most rows show a group that has one.
const TRAINING: &str = "training = { first_seconds = 120, effort = 0.01 }";
const ROW: Duration = Duration::from_secs(30);
const COLUMNS: [&str; 6] = [
    "replica, subscriber",
    "replica",
    "replica, no agents",
    "NATS 1",
    "NATS 2",
    "NATS 3",
];

pub fn measure(mut args: live::Args) -> Result<()> {
    let nats = Nats::cluster();
    let sites = [(); 3].map(|()| Site::new(&(nats.table() + TRAINING)));
    let replicas = sites.each_ref().map(|site| site.start(""));
    args.aggregator = sites[..2]
        .iter()
        .flat_map(|site| site.remote(None).addresses)
        .collect();
    let servers = nats.servers.iter().map(|server| &server.process);
    let ids: Vec<_> = replicas
        .iter()
        .chain(servers)
        .map(|process| process.id() as i32)
        .collect();

    let (running, ended) = mpsc::channel::<()>();
    let nats = &nats;
    std::thread::scope(|scope| {
        let table = scope.spawn(move || tabulate(&ids, nats, &ended));
        let measured = live::measure(args);
        drop(running);
        table
            .join()
            .expect("the table does not panic")
            .and(measured)
    })
}

/// Each process's share of a core and its resident memory, and what the streams hold.
fn tabulate(ids: &[i32], nats: &Nats, ended: &mpsc::Receiver<()>) -> Result<()> {
    let stats = || {
        let stats = ids
            .iter()
            .map(|&id| procfs::process::Process::new(id)?.stat());
        stats.collect::<Result<Vec<_>, _>>()
    };
    println!("second | {} | streams", COLUMNS.join(" | "));
    let (started, mut before) = (Instant::now(), stats()?);
    while ended.recv_timeout(ROW) == Err(RecvTimeoutError::Timeout) {
        let after = stats()?;
        print!("{:.0}", started.elapsed().as_secs_f64());
        for (before, after) in before.iter().zip(&after) {
            let ticks = after.utime + after.stime - before.utime - before.stime;
            let cores = ticks as f64 / procfs::ticks_per_second() as f64 / ROW.as_secs_f64();
            print!(
                " | {:.1}%, {} MiB",
                100.0 * cores,
                (after.rss * procfs::page_size()) >> 20
            );
        }
        for part in ["-log-", "-windows", "-heads"] {
            let streams = nats.streams(part);
            let bytes: u64 = streams
                .iter()
                .filter_map(|stream| stream["state"]["bytes"].as_u64())
                .sum();
            print!(" | {} {:.1} MB", part.trim_matches('-'), bytes as f64 / 1e6);
        }
        println!();
        before = after;
    }
    Ok(())
}
