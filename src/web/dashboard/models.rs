//! Each group's models: why they were trained, how they scored and where they run.

use std::sync::Arc;

use axum::extract::State as Shared;
use axum::response::Response;
use maud::{Markup, html};

use super::parts::{self, badge, count, figure};
use super::{Dashboard, frame};
use crate::daemon;
use crate::publish::Filter;
use crate::publish::load;
use crate::rpc::proto::{GroupModels, ModelVersion, Stage};
use crate::stats::mean;
use crate::types::Prediction;
use crate::web::chart::{Tone, Unit, bar};
use crate::web::report::page::table;

const MAX_VERSIONS: usize = 20;

pub async fn page(Shared(dashboard): Shared<Arc<Dashboard>>) -> Response {
    let body = match dashboard.archive.models().await {
        Err(error) => frame::blank(
            "The models cannot be read",
            html! { p { (format!("{error:#}")) } },
        ),
        Ok(groups) if groups.is_empty() => frame::blank(
            "No models yet",
            html! { p { "Each group's first model is trained by itself, once its agents have sent enough history." } },
        ),
        Ok(groups) => {
            let now = daemon::now();
            let mut nodes = dashboard.hub.latest(&Filter::default());
            nodes.retain(|node| load::outlook(node, now).is_some());
            nodes.sort_by(|a, b| a.source.group.cmp(&b.source.group));
            html! {
                h1 { "Models" }
                p.note {
                    "A new model must beat the one in use on recent data that neither has seen. It goes to "
                    "a few nodes first, then to all, and is rolled back if live scores worsen. Lower is better."
                }
                @for models in &groups { (group(models, members(&nodes, &models.group))) }
            }
        }
    };
    frame::page("Models", 3, body)
}

fn members<'a>(by_group: &'a [Arc<Prediction>], group: &str) -> &'a [Arc<Prediction>] {
    let rest = &by_group[by_group.partition_point(|node| *node.source.group < *group)..];
    &rest[..rest.partition_point(|node| node.source.group == group)]
}

fn group(models: &GroupModels, nodes: &[Arc<Prediction>]) -> Markup {
    let header = [
        "Version",
        "Stage",
        "Trained, UTC",
        "Why",
        "Score",
        "To beat",
        "Live error",
        "Runs on",
    ];
    let rows = models.versions.iter().take(MAX_VERSIONS);
    let rows = rows.map(|version| row(version, nodes));
    html! {
        section.versions {
            div.heading.spaced {
                h2 { a href=(parts::link("node", &[("group", &models.group)])) { (models.group) } }
                small { (count(nodes.len(), "node")) @if !models.status.is_empty() { " · " (models.status) } }
            }
            @if models.versions.is_empty() {
                p.notice { "No model yet. Until there is one, the agents forecast with online members alone." }
            } @else {
                (table(&header, 4, rows))
            }
        }
    }
}

fn row(model: &ModelVersion, nodes: &[Arc<Prediction>]) -> Vec<Markup> {
    let running = nodes
        .iter()
        .filter(|node| node.model.as_ref() == Some(&model.version));
    let live_error = mean(
        running
            .clone()
            .filter_map(|node| load::overall_relative_error(&node.outlook)),
    );
    let running = running.count();
    let (colour, tone, stage) = match model.stage() {
        Stage::Canary => ("blue", Tone::Blue, "on trial"),
        Stage::Current => ("green", Tone::Green, "current"),
        Stage::Pinned => ("purple", Tone::Purple, "pinned"),
        Stage::Retired | Stage::Unspecified => ("grey", Tone::Grey, "retired"),
        Stage::Rejected => ("grey", Tone::Grey, "rejected"),
        Stage::RolledBack => ("red", Tone::Red, "rolled back"),
    };
    let trained = jiff::Timestamp::from_second(model.trained.unwrap_or_default().seconds);
    vec![
        html! { code { (model.version) } },
        badge(colour, stage),
        html! { @if let Ok(trained) = trained { (trained.strftime("%b %-d, %H:%M")) } },
        html! { (model.reason) small { (model.note) } },
        html! { (figure(Unit::Plain, model.score)) },
        html! { (figure(Unit::Plain, model.rival_score)) },
        html! { (parts::times(live_error)) },
        html! {
            @if running == 0 { "–" } @else {
                span.trend { (bar(tone, running as f64 / nodes.len() as f64)) span { (count(running, "node")) } }
            }
        },
    ]
}
