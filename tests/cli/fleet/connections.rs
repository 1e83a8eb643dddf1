//! Clients that connect and say nothing, or ask and do not listen.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use tailcast::rpc::proto;
use tailcast::rpc::proto::history_client::HistoryClient;
use tailcast::types::Timestamp;
use tonic::Code;
use tonic::transport::Endpoint;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use super::security::{call, secured};
use super::{assert_says, observing};
use crate::support::fleet::{GROUP, Link, Site, Traffic, Uploader, seal};
use crate::support::{eventually, free_address, http_get, metric, stdout};

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

fn with_open_files(limit: usize, daemon: &Command) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("ulimit -n {limit} && exec \"$@\""), "sh"]);
    shell.arg(daemon.get_program()).args(daemon.get_args());
    shell.current_dir(daemon.get_current_dir().unwrap());
    shell
}

fn connect(address: &str, greeting: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.write_all(greeting).unwrap();
    stream
}

/// Returns what came before the server closed it.
#[track_caller]
fn wait_until_closed(mut stream: TcpStream) -> String {
    let patience = Duration::from_secs(60);
    stream.set_read_timeout(Some(patience)).unwrap();
    let mut received = Vec::new();
    if let Err(error) = stream.read_to_end(&mut received) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    }
    String::from_utf8_lossy(&received).into_owned()
}

#[test]
fn idle_connections_leave_an_agent_its_files_and_its_clients_and_are_closed() {
    const OPEN_FILES: usize = 96;
    let site = Site::new("");
    let [grpc, http, orca, haproxy] = [(); 4].map(|()| free_address());
    site.log("web-1", []);
    let agent = site.run(&format!(
        "agent web-1.log --state-dir state --listen {grpc} --http {http} --orca {orca} --haproxy {haproxy}"
    ));
    let agent = Site::serve(&mut with_open_files(OPEN_FILES, &agent));

    let mut idle = Vec::new();
    for _ in 0..OPEN_FILES {
        idle.extend([&grpc, &http, &orca].map(|address| connect(address, b"")));
    }
    let checks: Vec<_> = (0..OPEN_FILES).map(|_| connect(&haproxy, b"")).collect();

    // A new file needs a new descriptor.
    std::fs::rename(site.path("web-1.log"), site.path("web-1.log.1")).unwrap();
    site.log("web-1", [(jiff::Timestamp::now(), 1)]);
    eventually("the new log is read", 60, || {
        metric(&http, "tailcast_requests_total").filter(|&count| count == 1.0)
    });
    stdout(&mut site.run(&format!("watch {grpc} --count 1")));
    for check in checks {
        assert_eq!(wait_until_closed(check), "100%\n");
    }
    idle.push(connect(&orca, HTTP2_PREFACE));
    idle.push(connect(&http, b"GET /metrics HTTP/1.1\r\nHost: loc"));
    idle.into_iter().map(wait_until_closed).for_each(drop);
    assert_says(agent.output(), &format!("{orca} has its 12 connections"));
    assert!(!agent.output().contains("Too many open files"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn silent_connections_keep_no_agent_out_and_only_they_are_closed() {
    const OPEN_FILES: usize = 128;
    let (site, mut unlimited) = secured();
    unlimited.terminate();
    let aggregator = site.aggregator("--tls tls/aggregator");
    let _aggregator = Site::serve(&mut with_open_files(OPEN_FILES, &aggregator));
    let open = async |node| {
        let remote = site.remote(Some(&format!("agent-{node}")));
        Link::open(&remote, node).await.unwrap()
    };
    let before = open("web-1").await;

    let silent = (0..OPEN_FILES).map(|_| connect(&site.address, b""));
    let silent: Vec<_> = silent.collect();
    let after = open("web-2").await;
    silent.into_iter().map(wait_until_closed).for_each(drop);

    // Their reports have been as silent, for as long.
    for (link, node) in [(before, "web-1"), (after, "web-2")] {
        link.live.publish(observing(1.0)).await;
        let watch = format!("watch --count 1 --node {node}");
        stdout(&mut call(&site, &watch, "tls/admin-ops"));
    }
}

#[test]
fn a_client_without_the_token_cannot_keep_its_connection_by_asking() {
    let site = Site::new("");
    std::fs::write(site.path("token"), "sesame").unwrap();
    let _aggregator = site.start("--token-file token");
    let request = b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n";
    let mut stream = connect(&site.http, request);
    eventually("the connection is closed", 60, || {
        stream.write_all(request).err()
    });
    assert_says(http_get(&site.http, "/metrics").unwrap(), "Give the token");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn readers_that_stall_lose_their_turn_to_one_that_reads() {
    const BLOCKS: i64 = 40;
    const WINDOWS: i64 = 200;
    let site = Site::new("");
    let _aggregator = site.start("");
    let mut uploader = Uploader::connect(&site.remote(None), "web-1").await;
    let batch = seal(Traffic::busy().seconds(Timestamp::default(), WINDOWS));
    assert!(batch.len() as i64 * BLOCKS > 1 << 20, "{}", batch.len());
    for _ in 0..BLOCKS {
        uploader.store(batch.clone()).await.unwrap();
    }

    // With a small window, the series does not fit in the buffers on its way.
    let endpoint = Endpoint::from_shared(format!("http://{}", site.address)).unwrap();
    let endpoint = endpoint.initial_stream_window_size(1024);
    let mut stalled = Vec::new();
    for _ in 0..8 {
        let request = proto::ReadSeriesRequest {
            group: GROUP.into(),
            node: "web-1".into(),
            service: GROUP.into(),
            ..proto::ReadSeriesRequest::default()
        };
        let mut client = HistoryClient::new(endpoint.connect().await.unwrap());
        stalled.push(client.read_series(request).await.unwrap().into_inner());
    }

    let rows = stdout(&mut site.run(&format!("history {}", site.address)));
    assert_eq!(rows.lines().count() as i64, 1 + WINDOWS);
    let refusal = loop {
        match stalled[0].message().await {
            Ok(block) => assert!(block.is_some(), "a cut series must not look whole"),
            Err(refusal) => break refusal,
        }
    };
    assert_eq!(refusal.code(), Code::DeadlineExceeded);
}

#[tokio::test]
async fn a_health_check_is_too_small_to_fill_an_agents_memory() {
    let site = Site::new("");
    site.log("web-1", []);
    let _agent = Site::serve(&mut site.run(&format!(
        "agent web-1.log --state-dir state --listen {} --http {}",
        site.address, site.http
    )));
    let mut health = HealthClient::new(site.remote(None).connect().await.unwrap());
    // More than may be worked on at once, so each must have given its turn back.
    for _ in 0..100 {
        health.check(HealthCheckRequest::default()).await.unwrap();
    }
    let service = "x".repeat(5000);
    let refusal = health.check(HealthCheckRequest { service }).await;
    assert_eq!(refusal.unwrap_err().code(), Code::OutOfRange);
}
