//! Groups' members, totals and forecasters, shared between replicas.

use crate::support::fleet::Site;
use crate::support::fleet::groups::{
    late_history_reaches_totals_and_forecasts, members_outlive_the_aggregator,
};
use crate::support::nats::Nats;

fn replicas(nats: &Nats) -> [Site; 2] {
    [(); 2].map(|()| Site::new(&(nats.table() + "training.enabled = false")))
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn another_replica_knows_who_is_missing_and_what_was_learned() {
    let nats = Nats::single();
    let [first, second] = replicas(&nats);
    members_outlive_the_aggregator(&first, &second).await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn late_history_at_one_replica_reaches_anothers_forecasts() {
    let nats = Nats::single();
    let sites = replicas(&nats);
    let _replicas = sites.each_ref().map(|site| site.start(""));
    late_history_reaches_totals_and_forecasts(&sites[0], &sites[1]).await;
}
