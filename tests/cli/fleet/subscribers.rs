use tailcast::publish::Filter;
use tailcast::rpc::client::{Subscriber, subscribe};
use tailcast::rpc::proto;
use tailcast::types::{Prediction, State, Target};

use super::observing;
use crate::support::fleet::{Link, Site};

async fn next_where(
    subscriber: &mut Subscriber,
    holds: impl Fn(&Prediction) -> bool,
) -> Prediction {
    let search = async {
        loop {
            if let Some(found) = Some(subscriber.next().await.unwrap()).filter(&holds) {
                return found;
            }
        }
    };
    tokio::time::timeout(std::time::Duration::from_secs(60), search)
        .await
        .unwrap()
}

fn cpu(prediction: &Prediction) -> Option<f64> {
    prediction.outlook.observed[Target::Cpu]
}

#[tokio::test]
async fn nodes_and_their_total_come_at_once_and_turn_stale_when_silent() {
    let site = Site::new("");
    let _aggregator = site.start("");
    let mut links = Vec::new();
    for (node, cpu) in [("web-1", 1.0), ("web-2", 2.0)] {
        let link = Link::open(&site.remote(None), node).await.unwrap();
        link.live.publish(observing(cpu)).await;
        links.push(link);
    }
    let mut early = subscribe(site.remote(None), Filter::everything());
    let total = next_where(&mut early, |one| cpu(one) == Some(3.0)).await;
    assert_eq!((&*total.source.node, &*total.source.group), ("", "shop"));

    let mut late = subscribe(
        site.remote(None),
        Filter {
            nodes: vec!["web-2".into()],
            ..Filter::default()
        },
    );
    assert_eq!(cpu(&late.next().await.unwrap()), Some(2.0));
    let silent = late.next().await.unwrap();
    assert_eq!((silent.state, cpu(&silent)), (State::Stale, None));
    next_where(&mut early, |one| {
        one.source.node.is_empty() && one.state == State::Stale
    })
    .await;
}

#[tokio::test]
async fn an_agent_that_is_stopped_has_left() {
    let site = Site::new("");
    let _aggregator = site.start("");
    site.log("web-1", []);
    let mut agent = Site::serve(&mut site.agent("web-1", ""));
    let mut subscriber = subscribe(site.remote(None), Filter::default());
    next_where(&mut subscriber, |one| one.state == State::WarmingUp).await;

    agent.signal(rustix::process::Signal::TERM);

    let last = next_where(&mut subscriber, |one| one.state == State::Left).await;
    assert_eq!(last.source.node, "web-1");
    assert!(agent.terminate().success());
}

#[tokio::test]
async fn a_subscriber_that_stops_reading_delays_no_other_and_resumes_at_the_newest() {
    const SENT: u32 = 400;
    let site = Site::new("");
    let _aggregator = site.start("");
    let link = Link::open(&site.remote(None), "web-1").await.unwrap();
    let [mut quick, mut stalled] =
        [(); 2].map(|()| subscribe(site.remote(None), Filter::default()));
    link.live.publish(observing(0.0)).await;
    stalled.next().await.unwrap();

    // Together they are far more than a connection's buffers hold.
    for number in (1..=SENT).map(f64::from) {
        link.live
            .publish(proto::Prediction {
                cpu_scope: "x".repeat(50_000),
                ..observing(number)
            })
            .await;
        next_where(&mut quick, |one| cpu(one) == Some(number)).await;
    }

    let mut received = 1;
    while cpu(&stalled.next().await.unwrap()).is_some_and(|number| number < SENT.into()) {
        received += 1;
    }
    assert!(received < SENT / 2, "{received}");
}
