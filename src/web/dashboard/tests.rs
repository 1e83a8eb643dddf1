use anyhow::{Result, bail};
use axum::body::to_bytes;
use axum::extract::{Query, State as Shared};
use axum::http::Uri;

use super::*;
use crate::daemon;
use crate::forecast::{DaysAhead, TooLittleHistory};
use crate::publish::samples::prediction;
use crate::rpc::proto::{GroupModels, ModelVersion, Stage};
use crate::types::{
    Cpu, Headcount, Prediction, Source, State, Target, Template, TemplateCost, Timestamp, Total,
    Window,
};

const MARKUP: &str = "<script>\"'&";

/// Has one window of 7,000 cores, and cannot read its rollups.
struct Stored;

#[tonic::async_trait]
impl Archive for Stored {
    async fn windows(&self, _: &Source, from: Timestamp) -> Result<Vec<Window>> {
        let cpu = Some(Cpu::new(7000.0, 4.0, 1));
        Ok(vec![Window {
            cpu,
            ..Window::unknown(from, 1)
        }])
    }

    async fn minutes(&self, _: &Source, _: Timestamp) -> Result<Vec<Window>> {
        bail!("the disk is gone")
    }

    async fn totals(&self, _: &str, from: Timestamp) -> Result<Vec<Total>> {
        let mut total = Total::of(&Window::unknown(from, 60));
        total.values[Target::Requests] = Some(70_000.0);
        Ok(vec![total])
    }

    async fn quarters(&self, group: &str, from: Timestamp) -> Result<Vec<Total>> {
        self.totals(group, from).await
    }

    async fn days_ahead(&self, _: &str) -> Result<Result<DaysAhead, TooLittleHistory>> {
        Ok(Err(TooLittleHistory {
            history_seconds: 3600,
            needed_seconds: 2 * 86_400,
        }))
    }

    async fn models(&self) -> Result<Vec<GroupModels>> {
        let version = ModelVersion {
            version: "0123456789ab".into(),
            trained: Some(Timestamp::MAX.into()),
            reason: MARKUP.into(),
            stage: Stage::Canary.into(),
            note: MARKUP.into(),
            score: Some(0.5),
            ..ModelVersion::default()
        };
        Ok(vec![GroupModels {
            group: "shop".into(),
            status: MARKUP.into(),
            versions: vec![version],
        }])
    }
}

fn live(node: &str, share: f64) -> Prediction {
    Prediction {
        window_start: daemon::now(),
        expires: Timestamp::MAX,
        ..prediction(node, share)
    }
}

fn dashboard(predictions: impl IntoIterator<Item = Prediction>) -> Arc<Dashboard> {
    let (hub, trails) = (Hub::default(), Arc::new(Trails::default()));
    for prediction in predictions {
        trails.record(&prediction);
        hub.publish(prediction);
    }
    Arc::new(Dashboard {
        hub,
        archive: Arc::new(Stored),
        trails,
    })
}

async fn show(dashboard: &Arc<Dashboard>, address: &str) -> String {
    let (dashboard, uri) = (Shared(dashboard.clone()), address.parse::<Uri>().unwrap());
    let response = match uri.path() {
        "/" => fleet::page(dashboard, Query::try_from_uri(&uri).unwrap()).await,
        "/node" => node::page(dashboard, Query::try_from_uri(&uri).unwrap()).await,
        "/days" => days::page(dashboard, Query::try_from_uri(&uri).unwrap()).await,
        _ => models::page(dashboard).await,
    };
    let body = to_bytes(response.into_body(), usize::MAX).await.unwrap();
    String::from_utf8(body.into()).unwrap()
}

#[tokio::test]
async fn names_templates_and_searches_stay_text() {
    let mut node = live(MARKUP, 0.95);
    node.source.service = MARKUP.into();
    let template = Template::new(MARKUP);
    node.outlook.costliest = vec![TemplateCost {
        template,
        cpu_seconds: 0.1,
        requests_per_second: 2.0,
    }];
    let mut backend = node.clone();
    backend.source.backend = MARKUP.into();
    let links = [&node, &backend]
        .map(|p| format!("/{}", parts::source_link(&p.source, trails::Zoom::Seconds)));
    let dashboard = dashboard([node, backend]);

    for address in [
        "/",
        "/?find=%3Cscript%3E%22",
        "/models",
        "/days?group=%3Cscript%3E%22",
        &links[0],
        &links[1],
    ] {
        let page = show(&dashboard, address).await;
        assert!(page.contains("&lt;script&gt;&quot;"), "{address}: {page}");
        assert!(!page.contains("<script>"), "{address}: {page}");
    }
}

#[tokio::test]
async fn a_large_fleet_comes_in_pages_with_the_fullest_first() {
    let nodes =
        (0..5000).map(|node| live(&format!("n{node}"), if node == 4321 { 0.95 } else { 0.2 }));
    let dashboard = dashboard(nodes);

    let first = show(&dashboard, "/").await;
    assert!(first.len() < 100_000, "{}", first.len());
    assert_eq!(first.find("node?node="), first.find("node?node=n4321&"));
    assert!(
        show(&dashboard, "/?page=9999")
            .await
            .contains("4951 to 5000 of 5000")
    );
    assert!(
        show(&dashboard, "/models")
            .await
            .contains("<span>5000 nodes")
    );
}

#[tokio::test]
async fn a_silent_node_keeps_its_past_and_loses_its_forecast() {
    let silent = Prediction {
        expires: Timestamp::default(),
        ..live("silent", 0.95)
    };
    let dashboard = dashboard([silent, live("heard", 0.95)]);

    let page = show(&dashboard, "/node?node=silent").await;
    assert!(
        page.contains("Nothing has been heard") && page.contains("last heard"),
        "{page}"
    );
    assert!(
        !page.contains("</i>forecast") && !page.contains("Saturates"),
        "{page}"
    );
    assert!(
        show(&dashboard, "/node?node=heard")
            .await
            .contains("</i>forecast")
    );
}

#[tokio::test]
async fn stored_history_fills_a_chart_and_its_failure_is_told() {
    let dashboard = dashboard([Prediction {
        state: State::WarmingUp,
        ..live("a", 0.5)
    }]);

    let seconds = show(&dashboard, "/node?node=a").await;
    assert!(
        seconds.contains(">8k</text>") && seconds.contains("first windows"),
        "{seconds}"
    );
    let minutes = show(&dashboard, "/node?node=a&scale=minutes").await;
    assert!(
        minutes.contains("the disk is gone") && minutes.contains("</i>observed"),
        "{minutes}"
    );
}

#[tokio::test]
async fn a_group_shows_who_is_missing_and_its_stored_past() {
    let mut total = live("", 0.5);
    total.outlook.nodes = Some(Headcount {
        reporting: 3,
        expected: 5,
    });
    let gone = Prediction::goodbye(live("retired", 0.5).source, daemon::now());
    let dashboard = dashboard([total, live("a", 0.5), gone]);

    let fleet = show(&dashboard, "/").await;
    assert!(fleet.contains("3 of 5 nodes") && !fleet.contains("retired"));
    let minutes = show(&dashboard, "/node?group=shop&scale=minutes").await;
    assert!(
        minutes.contains("forecasts are held") && minutes.contains(">80k</text>"),
        "{minutes}"
    );
    let days = show(&dashboard, "/days?group=shop").await;
    assert!(
        days.contains("No forecast of the next days") && days.contains(">80k</text>"),
        "{days}"
    );
}
