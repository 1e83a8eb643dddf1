use tailcast::daemon::now;
use tailcast::rpc::totals::RemoteTotals;
use tailcast::types::{Timestamp, Total, Window};

use super::assert_says;
use crate::support::failure;
use crate::support::fleet::groups::{
    late_history_reaches_totals_and_forecasts, members_outlive_the_aggregator, quarters_where,
};
use crate::support::fleet::{GROUP, Site, Traffic, fill_history};

const CONFIG: &str = "training.enabled = false";

#[tokio::test]
async fn who_is_missing_and_what_was_learned_survive_a_restart() {
    let site = Site::new(CONFIG);
    members_outlive_the_aggregator(&site, &site).await;
}

#[tokio::test]
async fn backlogs_and_imports_reach_totals_and_forecasts_and_double_nothing() {
    let site = Site::new(CONFIG);
    let _aggregator = site.start("");
    late_history_reaches_totals_and_forecasts(&site, &site).await;
}

#[tokio::test]
async fn history_from_before_there_were_totals_is_summed() {
    let (site, end) = (Site::new(CONFIG), now().floor(900).plus_seconds(-900));
    let range = end.plus_seconds(-6 * 3600)..end;
    fill_history(&site, &mut Traffic::new(1, 3, 100.0), range, 60).await;
    let _aggregator = site.start("");
    let totals = quarters_where(&site, end, |totals| totals.len() == 24).await;
    for total in totals {
        assert_eq!((total.nodes, total.capacity), (Some(1.0), Some(32.0)));
        assert!(
            (80_000.0..100_000.0).contains(&total.requests()),
            "{total:?}"
        );
    }
}

#[tokio::test]
async fn mistakes_are_refused_with_their_cause() {
    let site = Site::new("time_zone = 'Europe/Atlantis'");
    assert_says(failure(&mut site.aggregator(""), 1), "aggregator.time_zone");

    let site = Site::new("time_zone = 'Europe/Berlin'");
    let _aggregator = site.start("");
    let mut remote = RemoteTotals::connect(&site.remote(None)).await.unwrap();
    let total = |days_ago: i64| {
        Total::of(&Window {
            logged_seconds: 60,
            ..Window::unknown(now().floor(60).plus_seconds(-days_ago * 86_400), 60)
        })
    };
    let overlapping = remote.import(GROUP, &[total(1), total(2)]).await;
    assert_says(overlapping.unwrap_err(), "starts before");
    assert_says(remote.forecast(GROUP, 48).await.unwrap_err(), "no group");

    let reply = remote
        .import(GROUP, &[401, 1, -1].map(total))
        .await
        .unwrap();
    assert_eq!((reply.stored, reply.skipped), (1, 2));
    assert_eq!(
        remote.forecast(GROUP, 48).await.unwrap().time_zone,
        "Europe/Berlin"
    );
    assert_says(remote.forecast(GROUP, 169).await.unwrap_err(), "168");
    let always = Timestamp::MIN..Timestamp::MAX;
    assert_says(
        remote.read(GROUP, 30, always).await.unwrap_err(),
        "60 or 900",
    );
}
