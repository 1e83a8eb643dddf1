//! A revocation that one replica is given reaches the others.

use crate::support::fleet::{Link, Site, seal};
use crate::support::nats::Nats;

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs nats-server"]
async fn a_revocation_on_one_replica_closes_connections_on_another_and_binds_a_new_one() {
    let nats = Nats::single();
    let [told, other, late] = [(); 3].map(|()| Site::new(&nats.table()));
    told.certify(&["aggregator localhost", "agent web-1 web-2"]);
    let copies = told.path("copies");
    crate::support::stdout(
        std::process::Command::new("cp")
            .arg("-r")
            .arg(told.path("tls"))
            .arg(&copies),
    );
    for site in [&other, &late] {
        std::os::unix::fs::symlink(&copies, site.path("tls")).unwrap();
    }
    let _replicas = [&told, &other].map(|site| site.start("--tls tls/aggregator"));
    let mut link = Link::open(&other.remote(Some("agent-web-1")), "web-1")
        .await
        .unwrap();
    link.history.store(seal(Vec::new())).await.unwrap();

    told.certify(&["revoke tls/agent-web-1"]);

    link.wait_until_cut_off().await;
    let _late = late.start("--tls tls/aggregator");
    for site in [&told, &other, &late] {
        site.remote(Some("agent-web-2")).connect().await.unwrap();
        let refusal = site.remote(Some("agent-web-1")).connect().await;
        let refusal = refusal.unwrap_err().to_string();
        assert!(refusal.contains("revoked"), "{refusal}");
    }
}
