//! What an operator is told when NATS is not as it should be.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use crate::support::fleet::Site;
use crate::support::nats::Nats;
use crate::support::{failure, free_address};

const SECRET: &str = "correct-horse";

#[track_caller]
fn assert_refused(site: &Site, flags: &str, reason: &str) {
    let said = failure(site.aggregator(flags).env("TAILCAST_LOG", "trace"), 1);
    assert!(said.contains(reason) && !said.contains(SECRET), "{said}");
}

#[test]
fn a_missing_server_is_named() {
    let url = format!("nats://{}", free_address());
    assert_refused(
        &Site::new(""),
        &format!("--nats {url}"),
        &format!("cannot use NATS at {url}"),
    );
}

#[test]
fn credentials_in_a_url_are_refused_unseen() {
    let flags = format!("--nats nats://tailcast:{SECRET},x@{}", free_address());
    assert_refused(&Site::new(""), &flags, "password_file");
}

#[test]
fn an_old_server_is_refused() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let flags = format!("--nats {}", listener.local_addr().unwrap());
    let server = std::thread::spawn(move || {
        let (mut client, _) = listener.accept().unwrap();
        let info = r#"INFO {"version":"2.10.26","jetstream":true,"max_payload":1048576}"#;
        write!(client, "{info}\r\n").unwrap();
        for line in BufReader::new(client.try_clone().unwrap())
            .lines()
            .map_while(Result::ok)
        {
            if line == "PING" {
                client.write_all(b"PONG\r\n").ok();
            }
        }
    });
    assert_refused(
        &Site::new(""),
        &flags,
        "version 2.10.26, and tailcast needs 2.10.27 or newer",
    );
    server.join().unwrap();
}

#[test]
#[ignore = "needs nats-server"]
fn a_server_without_jetstream_is_refused() {
    let nats = Nats::single_with(|config| config.split("jetstream {").next().unwrap().to_owned());
    assert_refused(&Site::new(&nats.table()), "", "JetStream is not enabled;");

    let account = "accounts { A { users: [{ user: a, password: b }] } }\nno_auth_user: a\n";
    let nats = Nats::single_with(|config| config + account);
    assert_refused(
        &Site::new(&nats.table()),
        "",
        "not enabled for this account",
    );
}

#[test]
#[ignore = "needs nats-server"]
fn a_password_or_token_is_read_from_its_file_and_never_shown() {
    for (server, client) in [
        (
            "user: tailcast, password",
            "nats.user = 'tailcast'\nnats.password_file = 'secret'",
        ),
        ("token", "nats.token_file = 'secret'"),
    ] {
        let nats =
            Nats::single_with(|config| format!("{config}authorization {{ {server}: {SECRET} }}\n"));
        let site = Site::new(&(nats.table() + client));
        assert_refused(&site, "", "_file, secret");
        std::fs::write(site.path("secret"), format!("{SECRET}-not")).unwrap();
        assert_refused(&site, "", "check the credentials");

        std::fs::write(site.path("secret"), format!("\u{feff}{SECRET}\r\n")).unwrap();
        let replica = Site::serve(site.aggregator("").env("TAILCAST_LOG", "trace"));
        assert!(!replica.output().contains(SECRET));
    }
}

#[test]
#[ignore = "needs nats-server"]
fn the_shipped_cluster_lets_nobody_in_without_its_own_certificate() {
    let nats = Nats::cluster();
    let table = nats.table();
    let lines: Vec<_> = table.lines().collect();
    let urls_and_ca = lines[..2].join("\n");
    assert_refused(&Site::new(&urls_and_ca), "", "TLS");

    let foreign = "nats.certificate_file = 'tls/agent-web-1/cert.pem'\nnats.key_file = 'tls/agent-web-1/key.pem'";
    let site = Site::new(&format!("{urls_and_ca}\n{foreign}"));
    site.certify(&["agent web-1"]);
    assert_refused(&site, "", "TLS");
}
