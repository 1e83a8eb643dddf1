//! The fleet's pages, drawn on the server. `docs/dashboard.md` describes them.

mod archive;
mod charts;
mod days;
mod fleet;
mod frame;
mod models;
mod node;
mod parts;
mod trails;

use std::sync::Arc;

use axum::Router;
use axum::http::header;
use axum::routing::{MethodRouter, get};

pub use self::archive::Archive;
use self::trails::Trails;
use super::report::page;
use crate::publish::{Filter, Hub};

struct Dashboard {
    hub: Hub,
    archive: Arc<dyn Archive>,
    trails: Arc<Trails>,
}

/// Also starts the task that remembers recent predictions for the charts.
pub fn routes(hub: Hub, archive: Arc<dyn Archive>) -> Router {
    let trails = Arc::new(Trails::default());
    let (subscription, recorder) = (hub.subscribe(Filter::everything()), trails.clone());
    tokio::spawn(async move {
        loop {
            recorder.record(&*subscription.next().await);
            // The subscription does not yield while it has more to give.
            tokio::task::coop::consume_budget().await;
        }
    });
    Router::new()
        .route("/", get(fleet::page))
        .route("/node", get(node::page))
        .route("/days", get(days::page))
        .route("/models", get(models::page))
        .route("/page.css", file("text/css", page::STYLE))
        .route(
            "/dashboard.css",
            file("text/css", include_str!("dashboard.css")),
        )
        .route(
            "/refresh.js",
            file("text/javascript", include_str!("refresh.js")),
        )
        .route("/icon.svg", file("image/svg+xml", include_str!("icon.svg")))
        .fallback(async || frame::not_found("There is no such page."))
        .with_state(Arc::new(Dashboard {
            hub,
            archive,
            trails,
        }))
}

fn file(kind: &'static str, text: &'static str) -> MethodRouter<Arc<Dashboard>> {
    get(async move || ([(header::CONTENT_TYPE, kind)], text))
}

#[cfg(test)]
mod tests;
