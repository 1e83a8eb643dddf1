//! Small pieces that several pages show.

use maud::{Markup, html};

use super::Dashboard;
use super::trails::Zoom;
use crate::publish::load;
use crate::types::{Prediction, Source, State, Target, Timestamp};
use crate::web::chart::{Tone, Unit, sparkline};
use crate::web::report::page::table;

/// Saturation this near is shown in red, and any later in orange.
const SOON_SECONDS: u32 = 60;
const SPARKLINE_WINDOWS: usize = 60;

/// A relative link. Empty values are left out.
pub fn link(page: &str, query: &[(&str, &str)]) -> String {
    let escape = |byte: u8| match byte {
        b'-' | b'.' | b'_' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' => char::from(byte).into(),
        _ => format!("%{byte:02X}"),
    };
    let pairs = query.iter().filter(|(_, value)| !value.is_empty());
    let pairs =
        pairs.map(|(key, value)| format!("{key}={}", String::from_iter(value.bytes().map(escape))));
    format!("{page}?{}", Vec::from_iter(pairs).join("&"))
}

pub fn source_link(source: &Source, scale: Zoom) -> String {
    let scale = match scale {
        Zoom::Seconds => "",
        Zoom::Minutes => "minutes",
    };
    let query = [
        ("node", source.node.as_str()),
        ("service", &source.service),
        ("group", &source.group),
        ("backend", &source.backend),
        ("scale", scale),
    ];
    link("node", &query)
}

/// A dash where there is no value.
pub fn figure(unit: Unit, value: Option<f64>) -> String {
    unit.format(value.unwrap_or(f64::NAN))
}

/// A whole percentage, for shares that change by the second.
pub fn percent(share: Option<f64>) -> String {
    figure(
        Unit::Share,
        share.map(|share| (share * 100.0).round() / 100.0),
    )
}

pub fn times(ratio: Option<f64>) -> String {
    ratio.map_or_else(|| figure(Unit::Times, None), |ratio| format!("{ratio:.2}×"))
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn cores(used: Option<f64>, capacity: Option<f64>) -> String {
    let noun = if capacity == Some(1.0) {
        "core"
    } else {
        "cores"
    };
    format!(
        "{} of {} {noun}",
        figure(Unit::Plain, used),
        figure(Unit::Plain, capacity)
    )
}

pub fn badge(colour: &str, text: &str) -> Markup {
    html! { span class={ "badge " (colour) } { (text) } }
}

pub fn state_badge(state: State) -> Markup {
    let colour = match state {
        State::Forecasting => "green",
        State::Learning { .. } | State::WarmingUp => "blue",
        State::CatchingUp => "orange",
        State::NoLog | State::Stale => "red",
        State::Left => "grey",
    };
    badge(colour, &state.to_string())
}

/// Its colour and its words.
pub fn saturation(seconds: u32) -> (&'static str, String) {
    let colour = if seconds <= SOON_SECONDS {
        "red"
    } else {
        "orange"
    };
    match seconds {
        0 => (colour, "now".into()),
        _ => (
            colour,
            format!("in {}", Unit::Seconds.format(seconds.into())),
        ),
    }
}

/// A headline figure that may call for attention, and may lead somewhere.
pub fn signal_tile(
    colour: &str,
    label: &str,
    value: &str,
    note: &str,
    to: Option<String>,
) -> Markup {
    html! {
        a class={ "tile " (colour) } href=[to] { span { (label) } b { (value) } small { (note) } }
    }
}

pub fn tabs(tabs: impl IntoIterator<Item = (String, String, bool)>) -> Markup {
    html! {
        nav.tabs {
            @for (name, to, is_current) in tabs {
                a href=(to) aria-current=[is_current.then_some("true")] { (name) }
            }
        }
    }
}

/// The views of a source. Without a scale, the current one is that of a group's days.
pub fn scale_tabs(source: &Source, scale: Option<Zoom>) -> Markup {
    let scales = [("Seconds", Zoom::Seconds), ("Minutes", Zoom::Minutes)];
    let scales = scales.map(|(name, to)| (name.into(), source_link(source, to), Some(to) == scale));
    let days = link("days", &[("group", &source.group)]);
    let days = source
        .node
        .is_empty()
        .then(|| ("Days".into(), days, scale.is_none()));
    tabs(scales.into_iter().chain(days))
}

/// How many nodes a group's total has, as in "3 of 5 nodes".
pub fn headcount(total: &Prediction) -> Markup {
    html! {
        @if let Some(nodes) = total.outlook.nodes {
            (badge(if nodes.is_complete() { "grey" } else { "orange" }, &format!("{nodes} nodes")))
        }
    }
}

/// A row for each source. The style sheet hides columns by position on narrow screens.
pub fn sources<'a>(
    dashboard: &Dashboard,
    first_column: &str,
    predictions: impl Iterator<Item = &'a Prediction>,
    now: Timestamp,
) -> Markup {
    let header = [
        first_column,
        "Saturates",
        "State",
        "CPU",
        "In 1 min",
        "Requests/s",
        "Latency",
        "Errors",
        "Forecast error",
    ];
    let rows = predictions.map(|prediction| source_row(dashboard, prediction, now));
    html! { div.sources { (table(&header, 3, rows)) } }
}

fn source_row(dashboard: &Dashboard, prediction: &Prediction, now: Timestamp) -> Vec<Markup> {
    let source = &prediction.source;
    let (state, outlook) = (load::state(prediction, now), load::outlook(prediction, now));
    let observed = |target| outlook?.observed[target];
    let share = |cpu: Option<f64>| percent(outlook.and_then(|o| load::utilisation(o, cpu?)));
    let ahead = outlook.and_then(|o| o.forecast(Target::Cpu, SOON_SECONDS));
    let trail = dashboard.trails.points(source, Zoom::Seconds);
    let trend = |target: Target, tone, text: String| {
        let recent = &trail[trail.len().saturating_sub(SPARKLINE_WINDOWS)..];
        let values = recent
            .iter()
            .map(|point| point.figures[target].observed.into());
        html! { span.trend { @if outlook.is_some() { (sparkline(tone, values)) } span { (text) } } }
    };
    let saturation = load::seconds_to_saturation(prediction, now).map(saturation);
    let cpu_tone = if saturation.is_some() {
        Tone::Red
    } else {
        Tone::Blue
    };
    vec![
        html! {
            a href=(source_link(source, Zoom::Seconds)) {
                (if source.backend.is_empty() { &source.node } else { &source.backend })
            }
            small { (source.service) }
        },
        html! {
            @match &saturation {
                Some((colour, text)) => (badge(colour, text)),
                None if state.is_dependable() => span.grey { "–" },
                // Stands in for the state's column where that is hidden.
                None => span.stuck { (state_badge(state)) },
            }
        },
        state_badge(state),
        trend(Target::Cpu, cpu_tone, share(observed(Target::Cpu))),
        html! { @if ahead.is_some() { small { "up to " } } (share(ahead.map(|f| f.quantiles.p90))) },
        trend(
            Target::Requests,
            Tone::Grey,
            figure(Unit::Plain, observed(Target::Requests)),
        ),
        html! { (figure(Unit::Seconds, observed(Target::Latency))) },
        html! { (figure(Unit::Share, observed(Target::ErrorRate).map(|share| (share * 1e3).round() / 1e3))) },
        html! { (times(outlook.and_then(load::overall_relative_error))) },
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_break_out_of_a_link() {
        let query = [("node", "a&b=\"é #"), ("backend", ""), ("service", "x")];
        assert_eq!(
            link("node", &query),
            "node?node=a%26b%3D%22%C3%A9%20%23&service=x"
        );
    }
}
