//! The page of one source: a node's service, a group's total or a backend.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::extract::{Query, State as Shared};
use axum::response::Response;
use maud::{Markup, html};
use serde::Deserialize;

use super::charts::{self, Charts};
use super::parts::{self, figure, link, percent, signal_tile, times};
use super::trails::Zoom;
use super::{Dashboard, frame};
use crate::daemon;
use crate::publish::Filter;
use crate::publish::load;
use crate::types::{Outlook, Prediction, Score, State, Target, TemplateCost, Timestamp};
use crate::web::chart::{Tone, Unit, bar};
use crate::web::report::page::{section, table, tile};

/// A ratio to last-value that is within this of 1 is a tie.
const TIE: f64 = 0.03;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct NodeQuery {
    node: String,
    service: String,
    group: String,
    backend: String,
    scale: Zoom,
}

pub async fn page(
    Shared(dashboard): Shared<Arc<Dashboard>>,
    Query(choice): Query<NodeQuery>,
) -> Response {
    let given = |name: &String| Vec::from_iter((!name.is_empty()).then(|| name.clone()));
    let related = dashboard.hub.latest(&Filter {
        nodes: vec![choice.node.clone()],
        services: given(&choice.service),
        groups: given(&choice.group),
        totals: choice.node.is_empty(),
        backends: true,
        ..Filter::default()
    });
    let Some(prediction) = related.iter().find(|p| p.source.backend == choice.backend) else {
        return frame::not_found("Nothing of that name has reported in the last day.");
    };
    let now = daemon::now();
    let mut charts = Charts::new(&dashboard, prediction, choice.scale, now);
    let history = charts.reach_back(&dashboard).await;
    let outlook = load::outlook(prediction, now);
    let backends = related.iter().map(Arc::as_ref);
    let backends = backends.filter(|p| choice.backend.is_empty() && !p.source.backend.is_empty());
    let body = html! {
        (heading(prediction, choice.scale, now))
        div {
            @if let Some(advice) = advice(prediction, choice.scale, now) { p.notice { (advice) } }
            @if let Err(error) = history { p.notice { "Stored history cannot be read: " (format!("{error:#}")) } }
        }
        @if let Some(outlook) = outlook { (tiles(prediction, outlook, now)) }
        div.grid { @for chart in Target::ALL.into_iter().filter_map(|t| charts.chart(t)) { (chart) } }
        @if backends.clone().next().is_some() {
            (section("Backends", "", parts::sources(&dashboard, "Backend", backends, now)))
        }
        @if let Some(outlook) = outlook {
            @if !outlook.costliest.is_empty() { (costliest(&outlook.costliest)) }
            @if !outlook.scores.is_empty() { (scores(&outlook.scores)) }
        }
    };
    let refresh_seconds = match choice.scale {
        Zoom::Seconds => 1,
        Zoom::Minutes => 5,
    };
    frame::page(&name(prediction), refresh_seconds, body)
}

fn name(prediction: &Prediction) -> String {
    let source = &prediction.source;
    match (source.node.as_str(), source.backend.as_str()) {
        ("", _) => format!("Group {}", source.group),
        (node, "") => node.to_owned(),
        (node, backend) => format!("{backend}, behind {node}"),
    }
}

fn heading(prediction: &Prediction, scale: Zoom, now: Timestamp) -> Markup {
    let source = &prediction.source;
    html! {
        div.heading {
            div {
                div.heading { h1 { (name(prediction)) } (parts::state_badge(load::state(prediction, now))) (parts::headcount(prediction)) }
                small {
                    @if source.node.is_empty() {
                        "The total of " a href=(link("./", &[("find", &source.group), ("group", &source.group)])) { "its nodes" }
                    } @else {
                        "Service " (source.service) " · group "
                        a href=(link("node", &[("group", &source.group)])) { (source.group) }
                    }
                    @if let Some(model) = &prediction.model { " · model " a href="models" { (model) } }
                }
            }
            (parts::scale_tabs(source, Some(scale)))
        }
    }
}

/// Why the page has less than usual, and what to do about it.
fn advice(prediction: &Prediction, scale: Zoom, now: Timestamp) -> Option<String> {
    let mut horizons = prediction
        .outlook
        .forecasts
        .iter()
        .map(|f| f.horizon_seconds);
    let advice = match load::state(prediction, now) {
        State::Stale => {
            let silence = Unit::Seconds.format(now.seconds_since(prediction.window_start).round());
            return Some(format!(
                "Nothing has been heard for {silence}. The agent has stopped or cannot reach this \
                 aggregator; if it runs, it keeps forecasting and sends its history later."
            ));
        }
        State::Left => "The agent has been stopped.",
        _ if prediction
            .outlook
            .nodes
            .is_some_and(|nodes| !nodes.is_complete()) =>
        {
            "Some nodes are silent, so the total is unknown and its forecasts are held. If they are \
             gone for good, run “tailcast nodes forget NODE”."
        }
        State::NoLog => {
            "The log is missing, unreadable or not understood. Run “tailcast check” on the node."
        }
        State::CatchingUp => {
            "The agent is reading a backlog. Forecasts return when it has caught up."
        }
        State::WarmingUp => {
            "The first windows are coming in. Forecasts steer nothing until their bands can be trusted."
        }
        _ if !horizons.any(|horizon| Zoom::of(horizon) == scale) => {
            "There are no forecasts at this scale yet. Those for minutes need some minutes of history."
        }
        State::Learning {
            needed_seconds: 1..,
            ..
        } => {
            "Online forecasters are at work while history builds up. A trained model will join them."
        }
        State::Learning { .. } | State::Forecasting => return None,
    };
    Some(advice.into())
}

fn tiles(prediction: &Prediction, outlook: &Outlook, now: Timestamp) -> Markup {
    let observed = |target| figure(Unit::of(target), outlook.observed[target]);
    let cpu = outlook.observed[Target::Cpu];
    let reach = load::tried_cpu_forecasts(prediction, now).last();
    let saturates = match (load::seconds_to_saturation(prediction, now), reach) {
        (Some(seconds), _) => {
            let (colour, when) = parts::saturation(seconds);
            signal_tile(colour, "Saturates", &when, "by its upper forecast", None)
        }
        (None, Some(reach)) => {
            let reach = Unit::Seconds.format(reach.horizon_seconds.into());
            tile("Saturates", "no", &format!("not within {reach}"))
        }
        (None, None) => tile("Saturates", "–", "no CPU forecast"),
    };
    let cores = parts::cores(cpu, outlook.capacity);
    let unexplained = outlook
        .unexplained_cpu
        .and_then(|cpu| load::utilisation(outlook, cpu));
    html! {
        div.tiles {
            (saturates)
            (tile("CPU", &percent(cpu.and_then(|cpu| load::utilisation(outlook, cpu))), &cores))
            (tile("Unexplained CPU", &percent(unexplained), "observed less estimate"))
            (tile("Requests", &observed(Target::Requests), "per second"))
            (tile("Latency", &observed(Target::Latency), &format!("p99 {}", observed(Target::LatencyP99))))
            (tile("Forecast error", &times(load::overall_relative_error(outlook)), "last-value is 1×"))
        }
    }
}

fn costliest(templates: &[TemplateCost]) -> Markup {
    let cores = |cost: &TemplateCost| cost.cpu_seconds * cost.requests_per_second;
    let most = templates.iter().map(cores).fold(0.0, f64::max);
    let rows = templates.iter().map(|cost| {
        vec![
            html! { code { (cost.template.text()) } },
            html! { (Unit::Seconds.format(cost.cpu_seconds)) },
            html! { (format!("{:.1}", cost.requests_per_second)) },
            html! { (format!("{:.3}", cores(cost))) },
            bar(Tone::Blue, cores(cost) / most),
        ]
    });
    let header = ["Template", "CPU per request", "Requests/s", "Cores", ""];
    let note = "Costs are learned from how CPU moves with the mix of requests.";
    section("Costliest templates", note, table(&header, 1, rows))
}

fn scores(scores: &[Score]) -> Markup {
    let horizons = BTreeSet::from_iter(scores.iter().map(|score| score.horizon_seconds));
    let names = Vec::from_iter(horizons.iter().map(|&h| Unit::Seconds.format(h.into())));
    let header = Vec::from_iter(
        ["Target"]
            .into_iter()
            .chain(names.iter().map(String::as_str)),
    );
    let targets = BTreeSet::from_iter(scores.iter().map(|score| score.target));
    let rows = targets.into_iter().map(|target| {
        let cells = horizons.iter().map(|&horizon| {
            let mut scores = scores.iter();
            let score = scores.find(|s| (s.target, s.horizon_seconds) == (target, horizon));
            score.map_or_else(|| html! { "–" }, score_cell)
        });
        [html! { (charts::title(target)) }]
            .into_iter()
            .chain(cells)
            .collect()
    });
    let note = "Recent error over that of repeating the last value, so below 1× is better. \
                Under it, the share of values that fell in the band, which should be near 80%.";
    section(
        "Accuracy",
        note,
        html! { div.scores { (table(&header, 1, rows)) } },
    )
}

fn score_cell(score: &Score) -> Markup {
    let ratio = load::relative_error(score);
    let is_better = ratio.is_some_and(|ratio| ratio < 1.0 - TIE);
    let is_worse = ratio.is_some_and(|ratio| ratio > 1.0 + TIE);
    html! {
        b.green[is_better].red[is_worse] { (times(ratio)) }
        small { (percent(Some(score.coverage))) " in band" }
    }
}
