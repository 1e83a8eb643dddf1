//! The store on JetStream: what every store must do, and what only replicas can get wrong.

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::join_all;
use tailcast::daemon::now;
use tailcast::store::block::COMPACT_AFTER_SECONDS;
use tailcast::store::erase::Erase;
use tailcast::store::jetstream::JetStream;
use tailcast::store::nats_config::NatsConfig;
use tailcast::store::{Resolution, Retention, Store, StoredRecord, Upload};
use tailcast::types::{Template, Timestamp, Window};

use super::suite::{self, ALWAYS, requests, series, shipment, window};
use crate::support::eventually;
use crate::support::nats::Nats;

async fn open(nats: &Nats) -> JetStream {
    JetStream::open(&nats.config(), None).await.unwrap()
}

fn sweep_time() -> Timestamp {
    now().plus_seconds(COMPACT_AFTER_SECONDS + 1)
}

fn numbered(node: &str, sequence: u64) -> Upload {
    shipment(node, [(sequence, vec![window(sequence as i64, 1)])])
}

/// A window that takes about three quarters of `bytes` even when compressed.
fn bulky(second: i64, bytes: usize) -> Window {
    let mut random = fastrand::Rng::with_seed(second as u64);
    let text: String = (0..bytes).map(|_| random.alphanumeric()).collect();
    let mut window = window(second, 1);
    window.templates[0].template = Template::new(&text);
    window
}

fn one_each(seconds: impl IntoIterator<Item = i64>) -> Vec<(i64, u64)> {
    seconds.into_iter().map(|second| (second, 1)).collect()
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn one_server_does_what_every_store_must() {
    let nats = Nats::single();
    suite::run(&open(&nats).await).await;
    assert!(nats.messages("-windows") > 0, "nothing was compacted");
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn what_is_erased_is_in_no_message() {
    let nats = Nats::single();
    let store = open(&nats).await;
    for sequence in 1..=3 {
        store.maintain(sweep_time()).await.unwrap();
        // The first is stored in pieces.
        let private = bulky(sequence, if sequence == 1 { 1 << 20 } else { 4000 });
        for node in ["web-1", "web-2"] {
            let upload = shipment(node, [(sequence as u64, vec![private.clone()])]);
            store.append(upload).await.unwrap();
        }
    }
    let bytes = || -> u64 {
        let streams = nats.streams("tailcast");
        streams
            .iter()
            .filter_map(|stream| stream["state"]["bytes"].as_u64())
            .sum()
    };
    assert!(bytes() > 2 << 20);

    let plain = |sealed: &[u8]| {
        let mut batch = tailcast::store::batch::Batch::open(sealed).unwrap();
        let backends = batch.backends.iter_mut().map(|(_, window)| window);
        for window in batch.windows.iter_mut().chain(backends) {
            window
                .templates
                .iter_mut()
                .for_each(|count| count.template = Template::new("-"));
            window.sort_templates();
        }
        Some(batch.seal())
    };
    store
        .rewrite(&[series("web-1")], std::sync::Arc::new(plain))
        .await
        .unwrap();
    store.purge().await.unwrap();
    let spared = requests(&store, "web-2", Resolution::Windows).await;
    assert_eq!(spared, one_each(1..=3));
    store.remove_series(&[series("web-2")]).await.unwrap();
    store.purge().await.unwrap();

    // One private template alone takes 3,000.
    assert!(bytes() < 3000, "{}", bytes());
    assert_eq!(
        requests(&store, "web-1", Resolution::Windows).await,
        one_each(1..=3)
    );
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_cluster_does_what_every_store_must() {
    let nats = Nats::cluster();
    suite::run(&open(&nats).await).await;
    let streams = nats.streams("tailcast");
    assert_eq!(streams.len(), 10);
    for stream in streams {
        assert_eq!(stream["config"]["num_replicas"], 3);
    }
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_repeat_is_known_to_another_replica_long_after_its_message_has_gone() {
    let nats = Nats::single();
    let first = open(&nats).await;
    for sequence in 1..=5 {
        first.append(numbered("web-1", sequence)).await.unwrap();
    }
    for days in 1..=3 {
        first
            .maintain(now().plus_seconds(days * 86_400))
            .await
            .unwrap();
        assert_eq!(nats.messages("-log-"), 1);
    }

    let second = open(&nats).await;
    assert_eq!(second.append(numbered("web-1", 5)).await.unwrap(), 0);
    assert_eq!(second.append(numbered("web-1", 6)).await.unwrap(), 1);
    assert_eq!(first.append(numbered("web-1", 6)).await.unwrap(), 0);
    assert_eq!(
        requests(&first, "web-1", Resolution::Windows).await,
        one_each(1..=6)
    );
    assert_eq!(first.series(None).await.unwrap()[0].logged_seconds, 6);

    // A replica's clock forgets no series. Only the servers' expiry of its head does.
    let a_year_ahead = now().plus_seconds(365 * 86_400);
    let usage = first.maintain(a_year_ahead).await.unwrap();
    assert!(usage.expiry_time <= now());
    assert_eq!(second.series(None).await.unwrap().len(), 1);
    let client = async_nats::connect(&nats.config().urls[0]).await.unwrap();
    let heads = async_nats::jetstream::new(client)
        .get_stream("tailcast-heads")
        .await;
    heads.unwrap().purge().await.unwrap();
    first.maintain(a_year_ahead).await.unwrap();
    assert_eq!(second.series(None).await.unwrap(), []);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn replicas_that_race_to_append_sweep_and_swap_agree() {
    const BATCHES: i64 = 150;
    let nats = Nats::cluster();
    let replicas = join_all([open(&nats), open(&nats)]).await;
    let acknowledged = Cell::new(0);
    let append = async {
        for sequence in 1..=BATCHES {
            let both = replicas
                .iter()
                .map(|replica| replica.append(numbered("web-1", sequence as u64)));
            let kept: usize = join_all(both).await.into_iter().map(Result::unwrap).sum();
            assert!(kept <= 1);
            acknowledged.set(sequence);
        }
    };
    let sweep = async |replica: &JetStream| {
        while acknowledged.get() < BATCHES {
            replica.maintain(sweep_time()).await.unwrap();
        }
    };
    let read = async {
        while acknowledged.get() < BATCHES {
            let before = acknowledged.get();
            let read = requests(&replicas[1], "web-1", Resolution::Windows).await;
            assert_eq!(read, one_each(1..=before.max(read.len() as i64)));
        }
    };
    tokio::join!(append, sweep(&replicas[0]), sweep(&replicas[1]), read);
    assert!(nats.messages("-windows") > 5, "too few sweeps raced");
    let minutes = requests(&replicas[0], "web-1", Resolution::Minutes).await;
    assert_eq!(minutes, [(0, 59), (60, 60), (120, 31)]);

    let mut revision = 0;
    for _ in 0..100 {
        let record = StoredRecord {
            group: "shop".into(),
            revision,
            value: "x".into(),
        };
        let swaps = join_all(
            replicas
                .iter()
                .map(|replica| replica.swap_record(record.clone())),
        )
        .await;
        assert_eq!(swaps.iter().filter(|won| *won.as_ref().unwrap()).count(), 1);
        revision = replicas[1].records().await.unwrap()[0].revision;
    }
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn batches_larger_than_a_message_and_hours_of_rollups_are_kept() {
    let nats = Nats::single();
    let store = open(&nats).await;
    let sizes = [2_000_000, 400_000, 400_000, 400_000, 400_000];
    let large = (0..)
        .zip(sizes)
        .map(|(n, bytes)| (n as u64, vec![bulky(n * 60, bytes)]));
    assert_eq!(store.append(shipment("large", large)).await.unwrap(), 5);
    let long = (0..400).map(|n| (n as u64, vec![window(n * 60, 1)]));
    assert_eq!(store.append(shipment("long", long)).await.unwrap(), 400);

    for _ in ["before the sweep", "after it"] {
        for resolution in [Resolution::Windows, Resolution::Minutes] {
            assert_eq!(
                requests(&store, "large", resolution).await,
                one_each((0..5).map(|n| n * 60))
            );
            assert_eq!(
                requests(&store, "long", resolution).await,
                one_each((0..400).map(|n| n * 60))
            );
        }
        store.maintain(sweep_time()).await.unwrap();
    }
    let blocks = store
        .read(&series("long"), Resolution::Minutes, ALWAYS)
        .await
        .unwrap();
    assert_eq!(blocks.len(), 4);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn past_the_size_limit_the_oldest_windows_go_and_their_rollups_stay() {
    let nats = Nats::single();
    let retention = Retention {
        megabytes: 1,
        ..Retention::default()
    };
    JetStream::open(&nats.config(), Some(retention))
        .await
        .unwrap();
    let store = open(&nats).await;
    let mut evicted = 0;
    for second in 0..12 {
        let window = Window {
            start: Timestamp::from_seconds(second),
            ..bulky(0, 200_000)
        };
        store
            .append(shipment("web-1", [(second as u64, vec![window])]))
            .await
            .unwrap();
        evicted += store.maintain(sweep_time()).await.unwrap().evicted_blocks;
    }
    let usage = store.maintain(now()).await.unwrap();
    evicted += usage.evicted_blocks;

    assert!(usage.bytes <= 1_000_000 && (1..12).contains(&evicted));
    assert_eq!(
        requests(&store, "web-1", Resolution::Windows).await,
        one_each(evicted as i64..12)
    );
    assert_eq!(
        requests(&store, "web-1", Resolution::Minutes).await,
        [(0, 12)]
    );
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn retention_follows_a_config_that_names_it_and_shards_cannot_change() {
    let nats = Nats::single();
    let hours =
        |part| nats.streams(part)[0]["config"]["max_age"].as_u64().unwrap() / 3_600_000_000_000;
    let store = open(&nats).await;
    store.append(numbered("web-1", 1)).await.unwrap();
    assert_eq!((hours("-windows"), hours("-minutes")), (48, 35 * 24));

    let shorter = Retention {
        window_hours: 2,
        rollup_days: 1,
        ..Retention::default()
    };
    JetStream::open(&nats.config(), Some(shorter))
        .await
        .unwrap();
    open(&nats).await;
    assert_eq!(
        (hours("-windows"), hours("-minutes"), hours("-heads")),
        (2, 24, 24)
    );

    let resharded = NatsConfig {
        shards: 2,
        ..nats.config()
    };
    let error = JetStream::open(&resharded, Some(shorter))
        .await
        .err()
        .unwrap();
    assert!(format!("{error:#}").contains("made with shards = 4"));
    let apart = NatsConfig {
        prefix: "staging".into(),
        ..resharded
    };
    let apart = JetStream::open(&apart, Some(shorter)).await.unwrap();
    assert_eq!(apart.series(None).await.unwrap(), []);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_full_server_refuses_history_and_keeps_what_it_acknowledged() {
    let nats = Nats::single_with(|config| {
        config.replace("jetstream {", "jetstream {\nmax_file_store: 1MB")
    });
    let store = open(&nats).await;
    let mut kept = 0;
    let error = loop {
        match store
            .append(shipment(
                "web-1",
                [(kept as u64, vec![bulky(kept, 200_000)])],
            ))
            .await
        {
            Ok(_) => kept += 1,
            Err(error) => break error.to_string(),
        }
        assert!(kept < 20);
    };
    assert!(
        error.contains("resources") && error.contains("disk space"),
        "{error}"
    );
    assert_eq!(
        requests(&store, "web-1", Resolution::Windows).await,
        one_each(0..kept)
    );
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn appends_and_sweeps_lose_and_double_nothing_while_leaders_die() {
    let mut nats = Nats::cluster();
    let replicas = join_all([open(&nats), open(&nats)]).await;
    let killer = std::thread::spawn(move || {
        for _ in 0..3 {
            let before = nats.messages("-windows");
            eventually("sweeps go on", 60, || {
                (nats.messages("-windows") > before + 20).then_some(())
            });
            let leader = nats.log_leader();
            nats.servers[leader].kill();
            nats.servers[leader].restart();
        }
        nats
    });
    let agent = async |node: &str| {
        let mut sequence = 0;
        while !killer.is_finished() {
            sequence += 1;
            let replica = || &replicas[fastrand::usize(..2)];
            while replica().append(numbered(node, sequence)).await.is_err() {}
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        sequence as i64
    };
    let sweep = async |replica: &JetStream| {
        while !killer.is_finished() {
            replica.maintain(sweep_time()).await.ok();
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    let nodes = ["web-1", "web-2", "web-3", "web-4", "web-5", "web-6"];
    let (sent, _) = tokio::join!(
        join_all(nodes.map(agent)),
        join_all(replicas.iter().map(sweep))
    );
    let _nats = killer.join().unwrap();
    for (node, sent) in nodes.into_iter().zip(sent) {
        assert_eq!(
            requests(&replicas[0], node, Resolution::Windows).await,
            one_each(1..=sent)
        );
    }
}
