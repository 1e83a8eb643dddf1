//! The front page: who saturates next.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{Query, State as Shared};
use axum::response::Response;
use maud::{Markup, html};
use serde::Deserialize;

use super::charts::Charts;
use super::parts::{self, count, figure, link, percent, signal_tile};
use super::trails::Zoom;
use super::{Dashboard, frame};
use crate::costs::SATURATED;
use crate::daemon;
use crate::publish::Filter;
use crate::publish::load;
use crate::stats::mean;
use crate::types::{Outlook, Prediction, State, Target, Timestamp};
use crate::web::chart::Unit;
use crate::web::report::page::tile;

const ROWS_PER_PAGE: usize = 50;
/// A node that has been silent for this long was more likely killed than cut off.
const LONG_SILENCE_SECONDS: i64 = 600;
const MAX_GROUP_TABS: usize = 8;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct FleetQuery {
    /// Words that a row's node, service or group must all hold.
    find: String,
    show: String,
    /// Whose total is drawn.
    group: String,
    /// How many pages come before.
    page: usize,
}

impl FleetQuery {
    fn link(&self) -> String {
        let page = self.page.to_string();
        let query = [
            ("find", self.find.as_str()),
            ("show", &self.show),
            ("group", &self.group),
            ("page", if self.page == 0 { "" } else { &page }),
        ];
        link("./", &query)
    }
}

type Test = fn(&Prediction, Timestamp) -> bool;

const SHOWS: [(&str, Test); 3] = [
    ("saturating", is_saturating),
    ("silent", is_silent),
    ("learning", |p, now| {
        !is_silent(p, now) && p.state != State::Forecasting
    }),
];

fn is_saturating(prediction: &Prediction, now: Timestamp) -> bool {
    load::seconds_to_saturation(prediction, now).is_some()
}

fn is_silent(prediction: &Prediction, now: Timestamp) -> bool {
    matches!(load::state(prediction, now), State::Stale | State::NoLog)
}

pub async fn page(
    Shared(dashboard): Shared<Arc<Dashboard>>,
    Query(choice): Query<FleetQuery>,
) -> Response {
    let latest = dashboard.hub.latest(&Filter {
        totals: true,
        ..Filter::default()
    });
    let latest = latest
        .iter()
        .map(Arc::as_ref)
        .filter(|p| p.state != State::Left);
    let (totals, nodes): (Vec<_>, Vec<_>) = latest.partition(|p| p.source.node.is_empty());
    if nodes.is_empty() {
        return frame::page("Fleet", 1, no_nodes());
    }
    let now = daemon::now();
    let body = html! {
        (tiles(&nodes, now))
        div { (group_charts(&dashboard, totals, &choice, now).unwrap_or_default()) }
        div.heading.spaced { h2 { "Nodes, by time to saturation" } (form(&choice)) }
        (rows(&dashboard, &nodes, &choice, now))
    };
    frame::page("Fleet", if nodes.len() > 1000 { 3 } else { 1 }, body)
}

fn no_nodes() -> Markup {
    let advice = html! {
        p { "Start an agent on each server. It shows here within seconds." }
        pre { "tailcast agent /var/log/nginx/access.log \\\n    --aggregator HOST:7450 --tls DIR" }
        p { "If one is running, " code { "tailcast check" } " on that server says what is in its way." }
    };
    frame::blank("No node has reported yet", advice)
}

fn tiles(nodes: &[&Prediction], now: Timestamp) -> Markup {
    let shown = |show: &str| Some(link("./", &[("show", show)]));
    let outlooks = || nodes.iter().filter_map(|p| load::outlook(p, now));
    let soonest = nodes
        .iter()
        .filter_map(|p| Some((load::seconds_to_saturation(p, now)?, &p.source.node)));
    let (colour, next) = match soonest.clone().min() {
        Some((seconds, node)) => {
            let (colour, when) = parts::saturation(seconds);
            (colour, format!("{node}, {when}"))
        }
        None => ("ink", "none in sight".into()),
    };
    let silent = nodes.iter().filter(|p| is_silent(p, now)).count();
    let reporting = format!("{} of {}", nodes.len() - silent, nodes.len());
    let requests = outlooks()
        .filter_map(|o| o.observed[Target::Requests])
        .reduce(|a, b| a + b);
    let (used, capacity) = cpu(nodes, now);
    let is_measured = capacity > 0.0;
    let cores = parts::cores(is_measured.then_some(used), is_measured.then_some(capacity));
    let error = mean(outlooks().filter_map(load::overall_relative_error));
    html! {
        div.tiles {
            (signal_tile(colour, "Saturating", &soonest.count().to_string(), &next, shown("saturating")))
            @if silent == 0 {
                (tile("Reporting", &reporting, "none silent"))
            } @else {
                (signal_tile("orange", "Reporting", &reporting, &format!("{silent} silent"), shown("silent")))
            }
            (tile("CPU", &percent(Some(used / capacity)), &cores))
            (tile("Requests", &figure(Unit::Plain, requests), "per second"))
            (tile("Forecast error", &parts::times(error), "last-value is 1×"))
        }
    }
}

/// Cores used and there, counting once what a node's services share.
fn cpu(nodes: &[&Prediction], now: Timestamp) -> (f64, f64) {
    let scopes = nodes.iter().filter_map(|p| {
        let outlook = load::outlook(p, now)?;
        let cpu = outlook.observed[Target::Cpu].zip(outlook.capacity)?;
        Some(((&p.source.node, &p.cpu_scope), cpu))
    });
    let scopes = HashMap::<_, _>::from_iter(scopes).into_values();
    scopes.fold((0.0, 0.0), |sum, cpu| (sum.0 + cpu.0, sum.1 + cpu.1))
}

/// The total of the chosen group, or else of the first.
fn group_charts(
    dashboard: &Dashboard,
    totals: Vec<&Prediction>,
    choice: &FleetQuery,
    now: Timestamp,
) -> Option<Markup> {
    let chosen = totals
        .iter()
        .find(|total| total.source.group == choice.group);
    let chosen = *chosen.or(totals.first())?;
    let tabs = totals.iter().take(MAX_GROUP_TABS).map(|total| {
        let group = total.source.group.clone();
        let to = FleetQuery {
            group: group.clone(),
            ..choice.clone()
        }
        .link();
        (group, to, total.source == chosen.source)
    });
    let charts = Charts::new(dashboard, chosen, Zoom::Seconds, now);
    let charts = Target::ALL
        .into_iter()
        .filter_map(|target| charts.chart(target));
    Some(html! {
        div.heading.spaced {
            h2 { "Group " a href=(parts::source_link(&chosen.source, Zoom::Seconds)) { (chosen.source.group) } " " (parts::headcount(chosen)) }
            @if totals.len() > 1 { (parts::tabs(tabs)) }
        }
        div.grid { @for chart in charts.take(2) { (chart) } }
    })
}

fn form(choice: &FleetQuery) -> Markup {
    html! {
        form role="search" {
            input type="search" name="find" value=(choice.find) autocomplete="off"
                placeholder="Node, service or group" aria-label="Find a node, service or group";
            select name="show" aria-label="Show" {
                option value="" { "all" }
                @for (name, _) in SHOWS { option selected[name == choice.show] { (name) } }
            }
            input type="hidden" name="group" value=(choice.group);
        }
    }
}

fn rows(
    dashboard: &Dashboard,
    nodes: &[&Prediction],
    choice: &FleetQuery,
    now: Timestamp,
) -> Markup {
    let chosen = select(nodes, choice, now);
    let Some(last_page) = chosen.len().div_ceil(ROWS_PER_PAGE).checked_sub(1) else {
        return html! { p.notice { "No node matches. " a href="./" { "Show all" } } };
    };
    let page = choice.page.min(last_page);
    let first = page * ROWS_PER_PAGE;
    let shown = &chosen[first..chosen.len().min(first + ROWS_PER_PAGE)];
    let to = |page| {
        FleetQuery {
            page,
            ..choice.clone()
        }
        .link()
    };
    html! {
        (parts::sources(dashboard, "Node", shown.iter().copied(), now))
        nav.pages {
            span {
                @if last_page > 0 { (first + 1) " to " (first + shown.len()) " of " }
                (count(chosen.len(), "service"))
                ". One saturates when its upper CPU forecast reaches " (percent(Some(SATURATED))) " of capacity."
            }
            @if page > 0 { a href=(to(page - 1)) { "Previous" } }
            @if page < last_page { a href=(to(page + 1)) { "Next" } }
        }
    }
}

/// Soonest to saturate first, then the silent, who may be anywhere, then the rest by load. The
/// long silent come last.
fn select<'a>(
    nodes: &[&'a Prediction],
    choice: &FleetQuery,
    now: Timestamp,
) -> Vec<&'a Prediction> {
    let find = choice.find.to_lowercase();
    let is_found = |p: &Prediction| {
        let names = [&p.source.node, &p.source.service, &p.source.group];
        let mut words = find.split_whitespace();
        words.all(|word| names.iter().any(|name| name.to_lowercase().contains(word)))
    };
    let show = SHOWS.iter().find(|show| show.0 == choice.show);
    let mut chosen = nodes.to_vec();
    chosen.retain(|p| is_found(p) && show.is_none_or(|(_, test)| test(p, now)));
    chosen.sort_by_cached_key(|p| {
        let seconds = load::seconds_to_saturation(p, now).unwrap_or(u32::MAX);
        // In steps of 5%, so that rows do not trade places by the second.
        let load = expected_load(&p.outlook).map_or(0, |share| (share * 20.0) as u32);
        let is_long_silent = p.has_expired(now.plus_seconds(-LONG_SILENCE_SECONDS));
        (
            seconds,
            is_long_silent,
            !is_silent(p, now),
            std::cmp::Reverse(load),
        )
    });
    chosen
}

fn expected_load(outlook: &Outlook) -> Option<f64> {
    let ahead = outlook.forecast(Target::Cpu, 60).map(|f| f.quantiles.p90);
    load::utilisation(outlook, ahead.or(outlook.observed[Target::Cpu])?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::publish::samples::{NOW, prediction};

    fn order(find: &str, show: &str) -> Vec<String> {
        let nodes = [
            prediction("calm", 0.1),
            prediction("gone", 0.99).stale(),
            prediction("warm", 0.5),
            prediction("Soon", 0.72),
            prediction("full", 0.95),
        ];
        let choice = FleetQuery {
            find: find.into(),
            show: show.into(),
            ..FleetQuery::default()
        };
        let chosen = select(&nodes.each_ref(), &choice, NOW);
        chosen.iter().map(|p| p.source.node.clone()).collect()
    }

    #[test]
    fn nodes_are_ordered_by_time_to_saturation() {
        assert_eq!(order("", ""), ["full", "Soon", "gone", "warm", "calm"]);
    }

    #[test]
    fn the_filter_takes_words_in_any_case_and_a_state() {
        assert_eq!(order(" NGINX  soo", ""), ["Soon"]);
        assert_eq!(order("", "saturating"), ["full", "Soon"]);
        assert_eq!(order("shop", "silent"), ["gone"]);
    }

    #[test]
    fn services_that_share_a_host_count_its_cpu_once() {
        let mut database = prediction("a", 0.5);
        database.source.service = "mysql".into();
        let nodes = [&prediction("a", 0.5), &database, &prediction("b", 0.25)];
        assert_eq!(cpu(&nodes, NOW), (3.0, 8.0));
    }
}
