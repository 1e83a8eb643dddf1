use std::path::Path;

use super::*;
use crate::daemon::now;
use crate::store::suite::{self, requests, shipment, window};
use crate::types::Template;

const HOUR: i64 = 3600;

fn open(directory: &Path, retention: Retention) -> Sqlite {
    Sqlite::open(&StateDir::open(directory).unwrap(), retention).unwrap()
}

/// About 100 kB that does not compress.
async fn append_bulk(store: &Sqlite, sequence: u64) {
    let mut random = fastrand::Rng::with_seed(sequence);
    let text: String = (0..130_000).map(|_| random.alphanumeric()).collect();
    let mut bulk = window(sequence as i64 * HOUR, 1);
    bulk.templates[0].template = Template::new(&text);
    store
        .append(shipment("a", [(sequence, vec![bulk])]))
        .await
        .unwrap();
}

#[tokio::test]
async fn passes_the_suite() {
    let directory = tempfile::tempdir().unwrap();
    suite::run(&open(directory.path(), Retention::default())).await;
}

#[tokio::test]
async fn windows_expire_first_and_a_series_goes_with_its_rollups() {
    let directory = tempfile::tempdir().unwrap();
    let store = open(directory.path(), Retention::default());
    store
        .append(shipment("a", [(1, vec![window(61, 2), window(62, 3)])]))
        .await
        .unwrap();
    for (hours, windows, minutes) in [
        (1, 2, 1),
        (48, 2, 1),
        (50, 0, 1),
        (35 * 24, 0, 1),
        (36 * 24, 0, 0),
    ] {
        store
            .maintain(now().plus_seconds(hours * HOUR))
            .await
            .unwrap();
        assert_eq!(
            requests(&store, "a", Resolution::Windows).await.len(),
            windows
        );
        assert_eq!(
            requests(&store, "a", Resolution::Minutes).await,
            [(60, 5)][..minutes]
        );
        assert_eq!(store.series(None).await.unwrap().len(), minutes);
    }
}

#[tokio::test]
async fn past_the_size_limit_the_oldest_windows_go_and_are_counted() {
    let directory = tempfile::tempdir().unwrap();
    let retention = Retention {
        megabytes: 2,
        ..Retention::default()
    };
    let store = open(directory.path(), retention);
    let mut evicted = 0;
    for sequence in 1..=14 {
        append_bulk(&store, sequence).await;
        let usage = store
            .maintain(now().plus_seconds(HOUR + sequence as i64))
            .await
            .unwrap();
        assert!(usage.bytes < 2_300_000, "{usage:?}");
        evicted += usage.evicted_blocks;
    }
    let kept = requests(&store, "a", Resolution::Windows).await;
    assert!(evicted > 0);
    assert_eq!(kept.len() as u64, 14 - evicted);
    assert_eq!(kept[0].0, (evicted as i64 + 1) * HOUR);
    assert_eq!(requests(&store, "a", Resolution::Minutes).await.len(), 14);
}

#[tokio::test]
async fn a_damaged_history_is_kept_aside_and_models_survive() {
    let damages: [fn(&mut Vec<u8>); 4] = [
        |file| file.truncate(file.len() / 2),
        |file| file.clear(),
        |file| file[..100].fill(7),
        |file| file[4096..].fill(7),
    ];
    for damage in damages {
        let directory = tempfile::tempdir().unwrap();
        let store = open(directory.path(), Retention::default());
        append_bulk(&store, 1).await;
        store.put_model("shop", "1", "model".into()).await.unwrap();
        drop(store);
        let path = directory.path().join(HISTORY_FILE);
        let mut file = std::fs::read(&path).unwrap();
        damage(&mut file);
        std::fs::write(&path, &file).unwrap();

        let store = open(directory.path(), Retention::default());
        append_bulk(&store, 2).await;

        let told = store.maintain(now()).await.unwrap().damage.concat();
        let kept = told
            .split("kept as ")
            .nth(1)
            .unwrap()
            .split(',')
            .next()
            .unwrap();
        assert!(std::fs::read(kept).unwrap() == file, "{told}");
        assert_eq!(
            requests(&store, "a", Resolution::Windows).await,
            [(2 * HOUR, 1)]
        );
        assert!(store.model("shop", "1").await.unwrap().is_some());
    }
}

#[tokio::test]
async fn a_damaged_batch_is_reported_and_holds_up_no_other() {
    let directory = tempfile::tempdir().unwrap();
    let store = open(directory.path(), Retention::default());
    let mut three = shipment("a", (1..=3).map(|n| (n, vec![window(n as i64, 1)])));
    three.parcels[1].block.sealed = "\x01rot".into();
    store.append(three).await.unwrap();

    let usage = store.maintain(now().plus_seconds(HOUR)).await.unwrap();

    assert!(
        usage
            .damage
            .concat()
            .contains("1970-01-01T00:00:02Z cannot be read")
    );
    assert_eq!(requests(&store, "a", Resolution::Minutes).await, [(0, 2)]);
}

#[tokio::test]
async fn a_newer_format_is_refused_and_left_alone() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join(MODELS_FILE);
    Connection::open(&path)
        .unwrap()
        .pragma_update(None, "user_version", 2)
        .unwrap();
    let state = StateDir::open(directory.path()).unwrap();
    let error = Sqlite::open(&state, Retention::default()).err().unwrap();
    assert!(
        format!("{error:#}").contains("models.db: it has format 2"),
        "{error:#}"
    );
    assert!(path.exists());
}

#[tokio::test]
async fn databases_of_the_first_format_open() {
    let directory = tempfile::tempdir().unwrap();
    for (name, packed) in [
        (
            HISTORY_FILE,
            &include_bytes!("../../../tests/fixtures/history-v1.db.zst")[..],
        ),
        (
            MODELS_FILE,
            include_bytes!("../../../tests/fixtures/models-v1.db.zst"),
        ),
    ] {
        std::fs::write(
            directory.path().join(name),
            zstd::decode_all(packed).unwrap(),
        )
        .unwrap();
    }
    let store = open(directory.path(), Retention::default());

    assert_eq!(
        store
            .append(shipment("a", [(2, vec![window(62, 3)])]))
            .await
            .unwrap(),
        0
    );
    assert_eq!(
        requests(&store, "a", Resolution::Windows).await,
        [(61, 2), (62, 3)]
    );
    assert_eq!(requests(&store, "a", Resolution::Minutes).await, [(60, 5)]);
    assert_eq!(store.model("shop", "1").await.unwrap().unwrap(), "model");
    assert_eq!(store.records().await.unwrap()[0].value, "record");
}
