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

/// Lets the clock run evenly up to this time, from long enough before that it is believed.
async fn maintain_until(store: &Sqlite, time: Timestamp) {
    for step in -145..=0 {
        store.maintain(time.plus_seconds(step * 600)).await.unwrap();
    }
}

#[tokio::test]
async fn a_clock_that_is_a_year_off_for_a_while_costs_no_history() {
    const YEAR: i64 = 365 * 24 * HOUR;
    for (error, restarts) in [(YEAR, false), (YEAR, true), (-YEAR, false), (-YEAR, true)] {
        let directory = tempfile::tempdir().unwrap();
        let mut store = open(directory.path(), Retention::default());
        let start = now().plus_seconds(HOUR);
        for (sequence, error) in [(1, 0), (2, error), (3, 0)] {
            if restarts {
                drop(store);
                store = open(directory.path(), Retention::default());
            }
            let batch = (sequence, vec![window(sequence as i64, 1)]);
            store.append(shipment("a", [batch])).await.unwrap();
            for second in [0, 35, 70] {
                let time = start.plus_seconds(70 * sequence as i64 + second + error);
                let usage = store.maintain(time).await.unwrap();
                assert_eq!(usage.clock_warning.is_some(), error > 0);
            }
        }
        let kept = requests(&store, "a", Resolution::Windows).await;
        assert_eq!(kept, [(1, 1), (2, 1), (3, 1)]);

        // Nor does what arrived meanwhile outstay its time.
        if error > 0 && restarts {
            maintain_until(&store, start.plus_seconds(50 * HOUR)).await;
            assert_eq!(requests(&store, "a", Resolution::Windows).await, []);
        }
    }
}

#[tokio::test]
async fn any_one_bad_page_is_reported_or_harmless_and_spares_the_rest() {
    const PAGE: usize = 4096;
    const NODES: [&str; 2] = ["a", "b"];
    let directory = tempfile::tempdir().unwrap();
    let store = open(directory.path(), Retention::default());
    let mut random = fastrand::Rng::with_seed(1);
    let start = now().plus_seconds(400);
    for sequence in 1..=6 {
        for node in NODES {
            // Blocks of one page, and of several.
            let length = if sequence == 3 { 14_000 } else { 1500 };
            let text: String = (0..length).map(|_| random.alphanumeric()).collect();
            let mut one = window(sequence as i64, 1);
            one.templates[0].template = Template::new(&text);
            store
                .append(shipment(node, [(sequence, vec![one])]))
                .await
                .unwrap();
        }
        if sequence < 6 {
            store.maintain(start).await.unwrap();
        }
    }
    let mut described = store.series(None).await.unwrap();
    described.sort_by(|a, b| a.name.cmp(&b.name));
    drop(store);
    let whole = std::fs::read(directory.path().join(history::SCHEMA.file)).unwrap();

    let mut great_losses = 0;
    for page in 1..whole.len() / PAGE {
        let directory = tempfile::tempdir().unwrap();
        let mut file = whole.clone();
        file[page * PAGE..][..PAGE].fill(0xA5);
        std::fs::write(directory.path().join(history::SCHEMA.file), file).unwrap();
        let store = open(directory.path(), Retention::default());

        let mut told = store.maintain(now()).await.unwrap().damage;
        let mut kept = 0;
        for node in NODES {
            kept += requests(&store, node, Resolution::Windows).await.len();
        }
        let mut series = store.series(None).await.unwrap();
        series.sort_by(|a, b| a.name.cmp(&b.name));
        let later = shipment("a", [(7, vec![window(7, 1)])]);
        assert_eq!(store.append(later).await.unwrap(), 1, "page {page}");
        told.extend(store.maintain(start).await.unwrap().damage);

        assert_eq!(series, described, "page {page}");
        assert!(kept == 12 || !told.is_empty(), "page {page}");
        great_losses += usize::from(kept < 9);
    }
    // The root page of the table of windows.
    assert_eq!(great_losses, 1);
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
    store.maintain(now().plus_seconds(HOUR)).await.unwrap();
    for (hours, windows, minutes) in [(48, 2, 1), (50, 0, 1), (34 * 24, 0, 1), (36 * 24, 0, 0)] {
        maintain_until(&store, now().plus_seconds(hours * HOUR)).await;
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
        let path = directory.path().join(history::SCHEMA.file);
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
    let path = directory.path().join(MODELS.file);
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
            history::SCHEMA.file,
            &include_bytes!("../../../tests/fixtures/history-v1.db.zst")[..],
        ),
        (
            MODELS.file,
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
