//! A group's past week, and its next two days.

use std::sync::Arc;

use axum::extract::{Query, State as Shared};
use axum::response::Response;
use maud::{Markup, html};
use serde::Deserialize;

use super::charts::{title, x};
use super::{Dashboard, frame, parts};
use crate::daemon;
use crate::forecast::{DAY_TARGETS, DayForecast};
use crate::types::{Source, Target, Timestamp, Total};
use crate::web::chart::{Axis, Chart, Tone, Unit};

const PAST_SECONDS: i64 = 7 * 86_400;
const AHEAD_SECONDS: i64 = 2 * 86_400;
const REFRESH_SECONDS: u32 = 30;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct DaysQuery {
    group: String,
}

pub async fn page(
    Shared(dashboard): Shared<Arc<Dashboard>>,
    Query(DaysQuery { group }): Query<DaysQuery>,
) -> Response {
    if let Err(reason) = Source::check_name(&group) {
        return frame::not_found(&reason);
    }
    let name = format!("Group {group}");
    let source = Source {
        group,
        ..Source::default()
    };
    let body = html! {
        div.heading { h1 { (name) } (parts::scale_tabs(&source, None)) }
        @match charts(&dashboard, &source.group, daemon::now()).await {
            Ok(charts) => (charts),
            Err(error) => p.notice { "Stored totals cannot be read: " (format!("{error:#}")) },
        }
    };
    frame::page(&name, REFRESH_SECONDS, body)
}

async fn charts(dashboard: &Dashboard, group: &str, now: Timestamp) -> anyhow::Result<Markup> {
    let archive = &dashboard.archive;
    let past = archive
        .quarters(group, now.plus_seconds(-PAST_SECONDS))
        .await?;
    let days = archive.days_ahead(group).await?;
    let ahead = days.as_ref().map_or(&[][..], |days| &days.forecasts);
    let charts = DAY_TARGETS.map(|target| chart(target, &past, ahead, now));
    Ok(html! {
        @if let Err(short) = &days { p.notice { "No forecast of the next days yet: " (short) "." } }
        @for chart in charts.into_iter().flatten() { (chart) }
    })
}

/// `None` for a target that the group does not have.
fn chart(target: Target, past: &[Total], ahead: &[DayForecast], now: Timestamp) -> Option<Chart> {
    let curve = |figure: &dyn Fn(&Total) -> Option<f64>| {
        let (mut points, mut end) = (Vec::new(), Timestamp::MAX);
        for total in past.iter().filter(|total| total.is_complete) {
            points.extend((total.start > end).then(|| (x(end), f64::NAN)));
            points.push((x(total.start), figure(total).unwrap_or(f64::NAN)));
            end = total.end();
        }
        points
            .iter()
            .any(|point| point.1.is_finite())
            .then_some(points)
    };
    let observed = curve(&|total| total.values[target])?;
    let end = now.plus_seconds(AHEAD_SECONDS);
    let steps = ahead
        .iter()
        .filter(|step| step.target == target && step.at < end);
    let mut chart = Chart::new(title(target), Axis::Time, Unit::of(target));
    if steps.clone().next().is_some() {
        let band = steps
            .clone()
            .map(|s| (x(s.at), s.quantiles.p10, s.quantiles.p90));
        let medians = steps.map(|step| (x(step.at), step.quantiles.p50));
        chart = chart.band("80% band", Tone::Blue, band);
        chart = chart.dashed("forecast", Tone::Blue, medians);
    }
    if let Some(capacity) = curve(&|total| total.capacity).filter(|_| target == Target::Cpu) {
        chart = chart.steps("capacity", Tone::Red, capacity);
    }
    Some(
        chart
            .line("observed", Tone::Ink, observed)
            .marker("now", x(now)),
    )
}
