//! What every [`Store`] must do. A back end's test hands an empty store to [`run`].

use std::ops::Range;

use bytes::Bytes;
use futures_util::future::join_all;

use super::batch::Batch;
use super::block::{Block, COMPACT_AFTER_SECONDS};
use super::timeline::Timeline;
use super::{CheckedBatch, Resolution, SeriesName, Store, StoredRecord, Upload};
use crate::daemon::now;
use crate::types::{Template, TemplateCount, Timestamp, Window};

pub const ALWAYS: Range<Timestamp> = Timestamp::MIN..Timestamp::MAX;
/// Wildcards, separators and quotes of the back ends' own languages.
const ODD_NAMES: [&str; 7] = ["*", ">", "a.b", "a b", "a/../b", "'%_\"", "nœud"];

pub async fn run(store: &dyn Store) {
    a_repeat_is_ignored(store).await;
    racing_repeats_are_kept_once(store).await;
    a_series_is_described(store).await;
    maintenance_changes_nothing_that_is_read(store).await;
    names_stay_apart(store).await;
    a_large_model_comes_back_until_removed(store).await;
    one_of_racing_swaps_wins(store).await;
    the_shelf_keeps_groups_apart_and_refuses_an_old_revision(store).await;
    an_erasure_takes_what_it_names_and_no_more(store).await;
}

pub fn window(second: i64, served: u32) -> Window {
    Window {
        logged_seconds: 1,
        templates: vec![TemplateCount {
            template: Template::new("GET /"),
            served,
            rejected: 0,
        }],
        ..Window::unknown(Timestamp::from_seconds(second), 1)
    }
}

pub fn series(node: &str) -> SeriesName {
    SeriesName {
        group: "shop".into(),
        node: node.into(),
        service: "web".into(),
    }
}

pub fn shipment(node: &str, batches: impl IntoIterator<Item = (u64, Vec<Window>)>) -> Upload {
    let parcel = |(sequence, windows): (u64, Vec<Window>)| {
        let backends = vec![("10.0.0.1:80".to_owned(), windows[0].clone())];
        CheckedBatch {
            sequence,
            group: "shop".into(),
            service: "web".into(),
            window_seconds: 1,
            logged_seconds: windows.iter().map(|w| u64::from(w.logged_seconds)).sum(),
            block: Block::seal(&Batch { windows, backends }).unwrap(),
        }
    };
    Upload {
        node: node.into(),
        instance: "first".into(),
        arrived: now(),
        parcels: batches.into_iter().map(parcel).collect(),
    }
}

async fn read(store: &dyn Store, node: &str, at: Resolution, range: Range<Timestamp>) -> Batch {
    let blocks = store.read(&series(node), at, range.clone()).await.unwrap();
    let mut all = Batch::default();
    for batch in Timeline::new(blocks, at, range).map(Result::unwrap) {
        all.windows.extend(batch.windows);
        all.backends.extend(batch.backends);
    }
    all
}

/// The start and the requests of each window.
pub async fn requests(store: &dyn Store, node: &str, at: Resolution) -> Vec<(i64, u64)> {
    let windows = read(store, node, at, ALWAYS).await.windows;
    let summary = |window: &Window| (window.start.seconds(), window.requests());
    windows.iter().map(summary).collect()
}

async fn a_repeat_is_ignored(store: &dyn Store) {
    let numbered = |sequences: &[u64]| {
        shipment(
            "repeat",
            sequences.iter().map(|&n| (n, vec![window(n as i64, 1)])),
        )
    };
    assert_eq!(store.append(numbered(&[0, 1])).await.unwrap(), 2);
    assert_eq!(store.append(numbered(&[0, 1, 5])).await.unwrap(), 1);
    assert_eq!(store.append(numbered(&[1])).await.unwrap(), 0);
    assert_eq!(store.append(numbered(&[5])).await.unwrap(), 0);
    let reinstalled = Upload {
        instance: "second".into(),
        ..numbered(&[1])
    };
    assert_eq!(store.append(reinstalled).await.unwrap(), 1);
    let kept = requests(store, "repeat", Resolution::Windows).await;
    assert_eq!(kept, [(0, 1), (1, 2), (5, 1)]);
}

async fn racing_repeats_are_kept_once(store: &dyn Store) {
    let again = || shipment("race", (1..=3).map(|n| (n, vec![window(n as i64, 7)])));
    join_all((0..8).map(|_| store.append(again()))).await;
    assert_eq!(store.append(again()).await.unwrap(), 0);
    let kept = requests(store, "race", Resolution::Windows).await;
    assert_eq!(kept, [(1, 7), (2, 7), (3, 7)]);
}

async fn a_series_is_described(store: &dyn Store) {
    let mut amendment = window(3, 1);
    amendment.logged_seconds = 0;
    let batches = [
        (1, vec![window(4_000_000_000, 1)]),
        (2, vec![window(10, 1), window(11, 1)]),
        (3, vec![amendment]),
    ];
    for _ in 0..2 {
        store
            .append(shipment("described", batches.clone()))
            .await
            .unwrap();
    }
    assert_eq!(store.series(Some("*")).await.unwrap(), []);
    let all = store.series(None).await.unwrap();
    assert_eq!(store.series(Some("shop")).await.unwrap().len(), all.len());
    let found = all
        .iter()
        .find(|one| one.name == series("described"))
        .unwrap();
    assert_eq!((found.logged_seconds, found.newest.seconds()), (3, 11));
    assert_eq!(found.window_seconds, 1);
}

async fn maintenance_changes_nothing_that_is_read(store: &dyn Store) {
    let mut random = fastrand::Rng::with_seed(1);
    let mut sent = Vec::new();
    let part = Timestamp::from_seconds(120)..Timestamp::from_seconds(300);
    for sequence in 1..=60 {
        let start = (sequence as i64 - 1) * 8;
        let mut windows: Vec<_> = (start..start + 8)
            .map(|at| window(at, random.u32(..9)))
            .collect();
        windows.push(Window {
            logged_seconds: 0,
            ..window(random.i64(0..=start), 1)
        });
        sent.extend(windows.clone());
        let late = shipment("compacted", [(sequence, windows)]);
        assert_eq!(store.append(late.clone()).await.unwrap(), 1);
        if sequence % 25 == 0 {
            store
                .maintain(now().plus_seconds(COMPACT_AFTER_SECONDS + 1))
                .await
                .unwrap();
            assert_eq!(store.append(late).await.unwrap(), 0);
        }
    }
    for (resolution, seconds) in [(Resolution::Windows, 1), (Resolution::Minutes, 60)] {
        let mut expected = Window::roll_up(&sent, seconds);
        let all = read(store, "compacted", resolution, ALWAYS).await;
        assert_eq!(all.windows, expected);
        assert_eq!(all.backends.len(), if seconds == 1 { 60 } else { 8 });
        expected.retain(|window| part.contains(&window.start));
        let some = read(store, "compacted", resolution, part.clone()).await;
        assert_eq!(some.windows, expected);
    }
}

async fn names_stay_apart(store: &dyn Store) {
    for (n, name) in ODD_NAMES.into_iter().enumerate() {
        store
            .append(shipment(name, [(1, vec![window(0, n as u32)])]))
            .await
            .unwrap();
        store.put_model(name, "0", name.into()).await.unwrap();
        assert!(store.swap_record(record(name, 0, name)).await.unwrap());
    }
    for (n, name) in ODD_NAMES.into_iter().enumerate() {
        assert_eq!(
            requests(store, name, Resolution::Windows).await,
            [(0, n as u64)]
        );
        assert_eq!(store.model(name, "0").await.unwrap().unwrap(), name);
        assert_eq!(stored_record(store, name).await.value, name);
    }
    assert_eq!(requests(store, "nobody", Resolution::Windows).await, []);
}

async fn a_large_model_comes_back_until_removed(store: &dyn Store) {
    let file: Bytes = (0..6_000_000_u32).map(|n| (n % 251) as u8).collect();
    for _ in 0..2 {
        store.put_model("shop", "1", file.clone()).await.unwrap();
    }
    assert!(store.model("shop", "1").await.unwrap() == Some(file));
    assert_eq!(store.model("blog", "1").await.unwrap(), None);
    for _ in 0..2 {
        store.remove_model("shop", "1").await.unwrap();
        assert_eq!(store.model("shop", "1").await.unwrap(), None);
    }
}

async fn an_erasure_takes_what_it_names_and_no_more(store: &dyn Store) {
    let nodes = ["edited", "removed", "spared"];
    // The first rollups fill a block, the next stay open, and the last batch is not compacted.
    let batch = |node, sequence: u64| {
        let minutes =
            200 * sequence as i64..200 * sequence as i64 + [130, 1, 1, 1][sequence as usize];
        shipment(
            node,
            [(
                sequence + 1,
                minutes.map(|minute| window(60 * minute, 1)).collect(),
            )],
        )
    };
    for sequence in 0..3 {
        let due = now().plus_seconds(COMPACT_AFTER_SECONDS + 1);
        store.maintain(due).await.unwrap();
        for node in nodes {
            store.append(batch(node, sequence)).await.unwrap();
        }
    }
    let rename = |sealed: &[u8]| {
        let mut batch = Batch::open(sealed).unwrap();
        for window in &mut batch.windows {
            window.templates[0].template = Template::new("{erased}");
        }
        Some(batch.seal())
    };
    let edited = [series("edited"), series("nobody")];
    store
        .rewrite(&edited, std::sync::Arc::new(rename))
        .await
        .unwrap();
    for _ in 0..2 {
        store
            .rewrite(&edited, std::sync::Arc::new(|_: &[u8]| None))
            .await
            .unwrap();
        store.remove_series(&[series("removed")]).await.unwrap();
        store.purge().await.unwrap();
    }

    for resolution in [Resolution::Windows, Resolution::Minutes] {
        let expected = [vec!["{erased}"; 132], vec![], vec!["GET /"; 132]];
        for (node, expected) in nodes.into_iter().zip(expected) {
            let windows = read(store, node, resolution, ALWAYS).await.windows;
            let counts = windows.iter().flat_map(|window| &window.templates);
            assert_eq!(
                Vec::from_iter(counts.map(|count| count.template.text())),
                expected
            );
        }
    }
    let listed = store.series(None).await.unwrap();
    assert!(listed.iter().all(|series| series.name.node != "removed"));
    assert_eq!(store.append(batch("edited", 2)).await.unwrap(), 0);
    for node in nodes {
        assert_eq!(store.append(batch(node, 3)).await.unwrap(), 1);
    }
}

fn record(group: &str, revision: u64, value: &str) -> StoredRecord {
    StoredRecord {
        group: group.into(),
        revision,
        value: Bytes::copy_from_slice(value.as_bytes()),
    }
}

async fn stored_record(store: &dyn Store, group: &str) -> StoredRecord {
    let mut records = store.records().await.unwrap().into_iter();
    records.find(|record| record.group == group).unwrap()
}

async fn one_of_racing_swaps_wins(store: &dyn Store) {
    assert!(
        !store
            .swap_record(record("shop", 9, "none yet"))
            .await
            .unwrap()
    );
    let mut revision = 0;
    for _ in 0..20 {
        let swaps = ["0", "1", "2"].map(|value| store.swap_record(record("shop", revision, value)));
        let won: Vec<_> = join_all(swaps)
            .await
            .into_iter()
            .map(Result::unwrap)
            .collect();
        let winners: Vec<_> = (0..won.len()).filter(|&n| won[n]).collect();
        let stored = stored_record(store, "shop").await;
        assert_eq!(winners.len(), 1);
        assert_eq!(stored.value, winners[0].to_string());
        assert_ne!(stored.revision, revision);
        revision = stored.revision;
    }
}

async fn the_shelf_keeps_groups_apart_and_refuses_an_old_revision(store: &dyn Store) {
    let shelf = store.shelf();
    for group in ODD_NAMES {
        assert!(shelf.swap(group, "a-1", 0, "old".into()).await.unwrap());
        assert!(!shelf.swap(group, "a-1", 0, "lost".into()).await.unwrap());
        let (revision, _) = shelf.get(group, "a-1").await.unwrap().unwrap();
        assert!(
            shelf
                .swap(group, "a-1", revision, group.into())
                .await
                .unwrap()
        );
        assert!(
            !shelf
                .swap(group, "a-1", revision, "lost".into())
                .await
                .unwrap()
        );
    }
    assert_eq!(shelf.groups("a-1").await.unwrap().len(), ODD_NAMES.len());
    for group in ODD_NAMES {
        assert_eq!(shelf.names(group).await.unwrap(), ["a-1"]);
        assert_eq!(shelf.get(group, "a-1").await.unwrap().unwrap().1, group);
        shelf.remove(group, "a-1").await.unwrap();
        assert_eq!(shelf.get(group, "a-1").await.unwrap(), None);
    }
    assert!(shelf.swap("*", "a-1", 0, "again".into()).await.unwrap());
}
