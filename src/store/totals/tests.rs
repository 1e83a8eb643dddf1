use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use tempfile::TempDir;

use super::*;
use crate::daemon::StateDir;
use crate::store::sqlite::Sqlite;
use crate::store::{Retention, Store};
use crate::types::{Target, Timestamp, Total};

/// The start of a page of either width.
const START: Timestamp = Timestamp::from_seconds(10_400 * 172_800);
const NOW: Timestamp = START.plus_seconds(86_400);
const ALWAYS: Range<Timestamp> = Timestamp::MIN..Timestamp::MAX;

fn shelf() -> (TempDir, Arc<dyn Shelf>, GroupDocuments) {
    let directory = tempfile::tempdir().unwrap();
    let state = StateDir::open(directory.path()).unwrap();
    let shelf = Sqlite::open(&state, Retention::default()).unwrap().shelf();
    (directory, shelf.clone(), GroupDocuments::new(shelf, "shop"))
}

fn steps(count: i64, seconds: u32, requests: f64) -> Vec<Total> {
    let step = |number| {
        let mut total = Total {
            start: START.plus_seconds(number * i64::from(seconds)),
            seconds,
            known_seconds: seconds,
            nodes: Some(3.0),
            is_complete: true,
            ..Total::default()
        };
        total.values[Target::Requests] = Some(requests);
        total
    };
    (0..count).map(step).collect()
}

fn rates(totals: anyhow::Result<Vec<Total>>) -> Vec<f64> {
    let rate = |total: Total| total.values[Target::Requests].unwrap();
    totals.unwrap().into_iter().map(rate).collect()
}

#[tokio::test]
async fn a_sum_that_knows_more_amends_totals_and_one_that_knows_less_does_not() {
    let (_directory, _, documents) = shelf();
    let stored = StoredTotals(&documents);
    for (requests, news, kept) in [
        (20.0, 30, 20.0),
        (20.5, 30, 20.5),
        (20.5, 0, 20.5),
        (10.0, 0, 20.5),
    ] {
        let minutes = steps(30, 60, requests);
        assert_eq!(stored.measure(&minutes, NOW).await.unwrap().len(), news);
        assert_eq!(rates(stored.minutes(ALWAYS).await), [kept; 30]);
        assert_eq!(rates(stored.quarters(ALWAYS).await), [kept; 2]);
    }
}

#[tokio::test]
async fn an_import_doubles_nothing_and_a_wrong_one_is_mended_by_the_next() {
    let (_directory, _, documents) = shelf();
    let stored = StoredTotals(&documents);
    stored.measure(&steps(15, 60, 30.0), NOW).await.unwrap();
    for (imported, kept) in [(31.0, 30.0), (31.0, 30.0), (90.0, 90.0), (10.0, 30.0)] {
        stored.import(&steps(2, 900, imported), NOW).await.unwrap();
        assert_eq!(rates(stored.quarters(ALWAYS).await), [kept, imported]);
        let minutes = rates(stored.minutes(ALWAYS).await);
        assert_eq!(minutes, [[kept; 15], [imported; 15]].concat());
    }
}

#[tokio::test]
async fn imports_of_different_figures_join() {
    let (_directory, _, documents) = shelf();
    let stored = StoredTotals(&documents);
    let mut cpu = steps(1, 3600, 0.0);
    (cpu[0].values[Target::Requests], cpu[0].values[Target::Cpu]) = (None, Some(2.0));
    stored.import(&steps(720, 5, 7.0), NOW).await.unwrap();
    stored.import(&cpu, NOW).await.unwrap();
    let quarters = stored.quarters(ALWAYS).await.unwrap();
    let figures = |total: &Total| [Target::Requests, Target::Cpu].map(|t| total.values[t]);
    let figures = Vec::from_iter(quarters.iter().map(figures));
    assert_eq!(figures, [[Some(7.0), Some(2.0)]; 4]);
}

#[tokio::test]
async fn minutes_go_after_15_days_and_quarters_after_400() {
    let (_directory, _, documents) = shelf();
    let stored = StoredTotals(&documents);
    let after = |days: i64| START.plus_seconds(days * 86_400);
    stored
        .import(&steps(3, 86_400, 5.0), after(3))
        .await
        .unwrap();
    for (days, minutes, quarters) in [(14, 4320, 288), (17, 1440, 288), (402, 0, 96), (404, 0, 0)] {
        assert_eq!(stored.expire(after(days)).await.unwrap(), quarters > 0);
        assert_eq!(stored.minutes(ALWAYS).await.unwrap().len(), minutes);
        assert_eq!(stored.quarters(ALWAYS).await.unwrap().len(), quarters);
    }
}

#[tokio::test]
async fn a_newer_document_is_left_whole_and_a_damaged_one_is_kept_aside() {
    let (_directory, shelf, documents) = shelf();
    for (name, value) in [("newer", &b"\x02?"[..]), ("broken", b"\x01?")] {
        shelf.swap("shop", name, 0, value.into()).await.unwrap();
    }
    let set = |number: &mut u32| *number = 7;

    let refusal = documents.amend("newer", set).await.unwrap_err();
    assert!(refusal.to_string().contains("upgrade"), "{refusal}");
    documents.amend("broken", set).await.unwrap();

    let value = async |name| shelf.get("shop", name).await.unwrap().unwrap().1;
    assert_eq!(value("newer").await, Bytes::from("\x02?"));
    assert_eq!(value("broken-damaged").await, Bytes::from("?"));
    assert_eq!(documents.load("broken").await.unwrap(), Some(7));
}

#[tokio::test]
async fn a_file_of_several_pieces_comes_back_and_may_shrink() {
    let (_directory, _, documents) = shelf();
    assert_eq!(documents.file("forecaster").await.unwrap(), None);
    for length in [1_200_000, 10] {
        let file = Vec::from_iter((0..length).map(|at: u32| (at % 251) as u8));
        documents.put_file("forecaster", &file).await.unwrap();
        assert!(documents.file("forecaster").await.unwrap() == Some(file));
    }
}
