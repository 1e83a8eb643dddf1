//! The HTTP listener's guards, and the agent check, as a user meets them.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use tokio_rustls::rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::support::{Process, eventually, failure, free_address, http_get, tailcast};

fn daemon(directory: &Path, name: &str, http: &str) -> Command {
    std::fs::write(directory.join("access.log"), "").unwrap();
    let mut command = tailcast();
    command.current_dir(directory).arg(name);
    command.args((name != "aggregator").then_some("access.log"));
    command.args([
        "--state-dir",
        name,
        "--listen",
        "127.0.0.1:0",
        "--http",
        http,
    ]);
    command
}

fn exchange(mut stream: impl Read + Write, request: &str, headers: &str) -> String {
    let request = format!("{request} HTTP/1.1\r\nConnection: close\r\n{headers}\r\n\r\n");
    stream.write_all(request.as_bytes()).unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}

fn connect(address: &str) -> TcpStream {
    eventually("the daemon listens", 60, || {
        TcpStream::connect(address).ok()
    })
}

#[test]
fn no_daemon_serves_other_machines_without_tls_and_a_token() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("token"), "sesame").unwrap();
    for name in ["agent", "aggregator", "run"] {
        let mut command = daemon(directory.path(), name, "0.0.0.0:0");
        let message = failure(command.args(["--token-file", "token"]), 1);
        assert!(
            message.contains("--tls") && message.contains("--token-file"),
            "{message}"
        );
    }
}

#[test]
fn pages_are_read_only_and_answer_only_to_their_own_names() {
    let (directory, address) = (tempfile::tempdir().unwrap(), free_address());
    let _aggregator = Process::start(&mut daemon(directory.path(), "aggregator", &address));
    let ask = |request, host| exchange(connect(&address), request, &format!("Host: {host}"));

    let empty = ask("GET /", "localhost");
    assert!(empty.contains("No node has reported yet"), "{empty}");
    assert!(
        empty.contains("content-security-policy: default-src 'none'"),
        "{empty}"
    );
    assert!(ask("GET /models", "localhost").contains("No models yet"));
    assert!(ask("GET /node?node=unknown", "localhost").starts_with("HTTP/1.1 404"));
    assert!(ask("POST /models", "localhost").starts_with("HTTP/1.1 405"));
    for request in ["GET /", "GET /metrics", "GET /unknown"] {
        assert!(
            ask(request, "other.test").starts_with("HTTP/1.1 403"),
            "{request}"
        );
    }
}

#[test]
fn with_certificates_and_a_token_pages_need_both() {
    let (directory, address) = (tempfile::tempdir().unwrap(), free_address());
    let made = rcgen::generate_simple_self_signed(["fleet.test".to_owned()]).unwrap();
    let (certificate, key) = (made.cert.pem(), made.signing_key.serialize_pem());
    for (name, text) in [
        ("ca.pem", &*certificate),
        ("cert.pem", &certificate),
        ("key.pem", &key),
        ("token", "sesame\n"),
    ] {
        std::fs::write(directory.path().join(name), text).unwrap();
    }
    let mut command = daemon(directory.path(), "aggregator", &address);
    let _aggregator = Process::start(command.args(["--tls", ".", "--token-file", "token"]));
    let mut roots = RootCertStore::empty();
    roots.add(made.cert.der().clone()).unwrap();
    #[expect(deprecated, reason = "ring is the only provider that is built")]
    let config = Arc::new(
        ClientConfig::builder()
            .with_root_certificates(roots)
            .with_no_client_auth(),
    );
    let ask = |request, token| {
        let tls = ClientConnection::new(config.clone(), "fleet.test".try_into().unwrap()).unwrap();
        let headers = format!("Host: fleet.test\r\nAuthorization: Bearer {token}");
        exchange(StreamOwned::new(tls, connect(&address)), request, &headers)
    };

    for request in ["GET /", "GET /metrics"] {
        assert!(
            ask(request, "sesame").starts_with("HTTP/1.1 200"),
            "{request}"
        );
        assert!(
            ask(request, "wrong").starts_with("HTTP/1.1 401"),
            "{request}"
        );
    }
    assert_eq!(http_get(&address, "/metrics"), None, "plain HTTP");
}

#[test]
fn health_probes_need_no_token_and_tell_nothing() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("token"), "sesame").unwrap();
    for name in ["agent", "aggregator", "run"] {
        let address = free_address();
        let mut command = daemon(directory.path(), name, &address);
        let _daemon = Process::start(command.args(["--token-file", "token"]));
        let ask = |request, host| exchange(connect(&address), request, &format!("Host: {host}"));
        for request in ["GET /healthz", "GET /readyz"] {
            let answer = ask(request, "shop.svc");
            assert!(answer.starts_with("HTTP/1.1 200"), "{name}: {answer}");
            assert!(answer.ends_with("\r\n\r\nok\n"), "{name}: {answer}");
        }
        for request in ["GET /metrics", "GET /healthz/../metrics", "GET /unknown"] {
            let answer = ask(request, "localhost");
            assert!(answer.starts_with("HTTP/1.1 401"), "{name}: {answer}");
        }
    }
}

#[test]
fn an_agent_that_knows_nothing_yet_asks_for_its_full_weight() {
    let (directory, address) = (tempfile::tempdir().unwrap(), free_address());
    let mut command = daemon(directory.path(), "agent", "127.0.0.1:0");
    let mut agent = Process::start(command.args(["--haproxy", &address]));

    let mut answer = String::new();
    connect(&address).read_to_string(&mut answer).unwrap();

    assert_eq!(answer, "100%\n");
    assert!(agent.terminate().success());
}
