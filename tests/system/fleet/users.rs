//! What another user of the machine may do without TLS.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::support::fleet::Site;
use crate::support::{failure, free_address, metric, stdout, unprivileged_tailcast};

fn as_nobody(site: &Site, arguments: &str) -> Command {
    assert!(rustix::process::geteuid().is_root(), "this test needs root");
    let mut command = unprivileged_tailcast(&site.path("nobody"));
    command.current_dir(site.path("nobody"));
    command.args(arguments.split_whitespace());
    command
}

fn shared_site() -> Site {
    let site = Site::new("");
    std::fs::set_permissions(site.path(""), PermissionsExt::from_mode(0o755)).unwrap();
    std::fs::create_dir(site.path("nobody")).unwrap();
    site.log("web-1", []);
    let ago = |seconds| jiff::Timestamp::now() - jiff::SignedDuration::from_secs(seconds);
    site.log("past", (600..900).rev().map(|seconds| (ago(seconds), 1)));
    site
}

#[test]
#[ignore = "needs root"]
fn another_user_reads_but_neither_reports_nor_operates() {
    for is_socket in [false, true] {
        let mut site = shared_site();
        if is_socket {
            site.address = site.socket("fleet");
        }
        let _aggregator = site.start("");
        if is_socket {
            let anyone = PermissionsExt::from_mode(0o666);
            std::fs::set_permissions(site.path("fleet.sock"), anyone).unwrap();
        }
        let _agent = Site::serve(&mut site.agent("web-1", ""));
        let address = &site.address;
        let why = "is for the aggregator's own user and root";

        for command in ["watch --count 1", "history", "models list"] {
            stdout(&mut as_nobody(&site, &format!("{command} {address}")));
        }
        for command in [
            "models retrain",
            "nodes forget web-1",
            "import --group shop --log ../past.log --",
        ] {
            let refusal = failure(&mut as_nobody(&site, &format!("{command} {address}")), 1);
            assert!(refusal.contains(why), "{command}: {refusal}");
        }

        let flags = format!("--listen 127.0.0.1:0 --http 127.0.0.1:0 --aggregator {address}");
        let agent = format!("agent ../web-1.log --node web-2 --state-dir state {flags}");
        let stranger = Site::serve(&mut as_nobody(&site, &agent));
        stranger.wait_for_output(why, 30);
        site.expect_problem(why);
        let nodes = || metric(&site.http, "tailcast_aggregator_nodes").filter(|&n| n > 0.0);
        assert_eq!(
            crate::support::eventually("nodes are counted", 30, nodes),
            1.0
        );
    }
}

#[test]
#[ignore = "needs root"]
fn an_unprivileged_aggregator_hears_its_own_user_and_root() {
    let site = shared_site();
    let (address, http) = (&site.address, free_address());
    let flags = format!("--listen 127.0.0.1:0 --http 127.0.0.1:0 --aggregator {address}");
    // The binary is copied for each command, which cannot be done while it runs.
    let [mut aggregator, mut own] = [
        format!("aggregator --state-dir fleet --listen {address} --http {http}"),
        format!("agent ../web-1.log --node web-2 --state-dir state {flags}"),
    ]
    .map(|arguments| as_nobody(&site, &arguments));
    let _aggregator = Site::serve(&mut aggregator);
    for (agent, node) in [(&mut own, "web-2"), (&mut site.agent("web-1", ""), "web-1")] {
        let _agent = Site::serve(agent);
        stdout(&mut site.run(&format!("watch {address} --count 1 --node {node}")));
    }
}
