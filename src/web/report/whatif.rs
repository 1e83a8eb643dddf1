//! The answer of `whatif`, in words for the terminal and as a page.

use maud::{Markup, html};
use serde::Serialize;

use super::page::{report, section, table, tile};
use crate::types::{Quantiles, Target};
use crate::web::chart::{Axis, Chart, Tone, Unit, bar};
use crate::workload::whatif::{Answer, Capacity, Demand, MeanAndBusy, Question};

pub const FIGURES_HEADER: [&str; 6] = [
    "figure",
    "today",
    "what if",
    "low (p10)",
    "high (p90)",
    "basis",
];
pub const CAPACITY_HEADER: [&str; 3] = ["capacity", "mean load", "busiest 5%"];

/// What the input measures CPU in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CpuUnit {
    Cores,
    Percent,
}

impl CpuUnit {
    /// The heading of a column.
    pub fn heading(self) -> &'static str {
        match self {
            Self::Cores => "cores",
            Self::Percent => "CPU %",
        }
    }

    /// As in `2.1 cores` or `210%`.
    pub fn amount(self, value: f64) -> String {
        match self {
            Self::Cores => Unit::Plain.format(value) + " cores",
            Self::Percent => Unit::Plain.format(value) + "%",
        }
    }

    fn demand(self) -> &'static str {
        match self {
            Self::Cores => "CPU demand, cores",
            Self::Percent => "CPU demand, %",
        }
    }
}

pub fn costliest_header(unit: CpuUnit) -> [&'static str; 5] {
    [
        "template",
        "requests/s",
        "CPU each",
        unit.heading(),
        "share",
    ]
}

const UNKNOWN: &str = "-";

/// The question, such as "3× the traffic, with GET /checkout* at 5× that, on 2 nodes".
pub fn question(question: &Question) -> String {
    let boosts = question.boosts.iter();
    let boosts = boosts.map(|boost| format!(", with {} at {}× that", boost.pattern, boost.factor));
    let nodes = if question.nodes == 1 { "node" } else { "nodes" };
    format!(
        "{}× the traffic{}, on {} {nodes}",
        question.scale,
        boosts.collect::<String>(),
        question.nodes
    )
}

pub fn figures(answer: &Answer, unit: CpuUnit) -> Vec<Vec<String>> {
    let today = &answer.today;
    let rates = [today.requests_per_second, answer.requests_per_second]
        .map(|rate| Unit::Plain.format(rate));
    let [before, after] = rates;
    let mut rows = vec![
        ["requests/s", &before, &after, UNKNOWN, UNKNOWN, "asked"]
            .map(String::from)
            .into(),
    ];
    for (name, target, today, range) in [
        (unit.demand(), Target::Cpu, today.cpu, answer.cpu),
        (
            "mean latency",
            Target::Latency,
            today.latency,
            answer.latency,
        ),
        (
            "p99 latency",
            Target::LatencyP99,
            today.latency_p99,
            answer.latency_p99,
        ),
        (
            "error rate",
            Target::ErrorRate,
            today.error_rate,
            answer.error_rate,
        ),
    ] {
        if let (Some(today), Some(Quantiles { p10, p50, p90 })) = (today, range) {
            let values = [today, p50, p10, p90].map(|value| Unit::of(target).format(value));
            let basis = if answer.is_extrapolated(target) {
                "outside what was seen"
            } else {
                "within what was seen"
            };
            rows.push(
                [name.into()]
                    .into_iter()
                    .chain(values)
                    .chain([basis.into()])
                    .collect(),
            );
        }
    }
    rows
}

pub fn capacity(capacity: &Capacity, question: &Question, unit: CpuUnit) -> Vec<Vec<String>> {
    fn row<T>(name: String, figure: MeanAndBusy<T>, format: fn(T) -> String) -> Vec<String> {
        vec![name, format(figure.mean), format(figure.busy)]
    }
    let node = match unit {
        CpuUnit::Cores => format!(
            "a {}-core node",
            Unit::Plain.format(capacity.cores_per_node)
        ),
        CpuUnit::Percent => "a node".into(),
    };
    let target = Unit::Share.format(question.target_utilisation);
    vec![
        row(
            format!("utilisation of {node}"),
            capacity.utilisation,
            |share| Unit::Share.format(share),
        ),
        row("saturates at scale".into(), capacity.saturates_at, multiple),
        row(
            format!("nodes needed to stay under {target}"),
            capacity.nodes_needed,
            count,
        ),
    ]
}

/// In percent, a request's CPU is how long it would keep 100% busy.
pub fn costliest(answer: &Answer, unit: CpuUnit) -> Vec<Vec<String>> {
    let whole = if unit == CpuUnit::Percent { 100.0 } else { 1.0 };
    let rows = answer.costliest.iter().map(|share| {
        vec![
            share.template.to_string(),
            Unit::Plain.format(share.requests_per_second),
            Unit::Seconds.format(share.cpu_seconds / whole),
            Unit::Plain.format(share.cores),
            Unit::Share.format(share.share),
        ]
    });
    rows.collect()
}

fn multiple(scale: Option<f64>) -> String {
    scale.map_or(UNKNOWN.into(), |scale| Unit::Times.format(scale))
}

fn count(nodes: Option<u64>) -> String {
    nodes.map_or(UNKNOWN.into(), |nodes| nodes.to_string())
}

/// `notes` say what the input could not tell.
pub fn page(input: &str, answer: &Answer, unit: CpuUnit, notes: &[String]) -> String {
    let cells = |row: Vec<String>| {
        row.into_iter()
            .map(|cell| html! { (cell) })
            .collect::<Vec<_>>()
    };
    let costliest_rows = costliest(answer, unit)
        .into_iter()
        .zip(&answer.costliest)
        .map(|(row, share)| [cells(row), vec![bar(Tone::Orange, share.share)]].concat());
    let body = html! {
        @if let Some(capacity) = &answer.capacity { (headlines(answer, capacity, unit)) }
        @for caveat in &answer.caveats { p.notice { (caveat.reason) } }
        @for note in notes { p.notice { (note) } }
        (section("Today and under this load", "CPU is for all the nodes together.", html! {
            (table(&FIGURES_HEADER, 1, figures(answer, unit).into_iter().map(cells)))
        }))
        @if let Some(limits) = &answer.capacity {
            (section("Capacity", "Demand is what the requests would need, so it may exceed capacity.", html! {
                (demand_chart(limits, &answer.question, unit))
                (table(&CAPACITY_HEADER, 1, capacity(limits, &answer.question, unit).into_iter().map(cells)))
            }))
            (section("What costs most", "", table(&[&costliest_header(unit)[..], &[""]].concat(), 1, costliest_rows)))
        }
    };
    report(
        &format!("What if {}?", question(&answer.question)),
        input,
        body,
    )
}

fn headlines(answer: &Answer, capacity: &Capacity, unit: CpuUnit) -> Markup {
    let target = Unit::Share.format(answer.question.target_utilisation);
    let on_average = format!(
        "in the busiest 5%; {} on average",
        multiple(capacity.saturates_at.mean)
    );
    html! {
        div.tiles {
            @if let Some(cpu) = answer.cpu {
                @let [p10, p90] = [cpu.p10, cpu.p90].map(|cores| Unit::Plain.format(cores));
                (tile("Mean CPU demand", &unit.amount(cpu.p50), &format!("{p10} to {p90}")))
            }
            (tile("Saturates at scale", &multiple(capacity.saturates_at.busy), &on_average))
            (tile("Nodes needed", &count(capacity.nodes_needed.busy), &format!("to stay under {target} in the busiest 5%")))
            (tile("Over capacity", &Unit::Share.format(capacity.overloaded_time), "of the time"))
        }
    }
}

fn demand_chart(capacity: &Capacity, question: &Question, unit: CpuUnit) -> Chart {
    let points = |demand: &Demand| {
        demand
            .0
            .iter()
            .map(|&(start, cores)| (start as f64, cores))
            .collect::<Vec<_>>()
    };
    Chart::new(
        &format!("One node's {}", unit.demand()),
        Axis::Time,
        Unit::Plain,
    )
    .line("today", Tone::Grey, points(&capacity.demand_today))
    .line("what if", Tone::Blue, points(&capacity.demand))
    .level("capacity", Tone::Red, capacity.cores_per_node)
    .level(
        "target",
        Tone::Green,
        capacity.cores_per_node * question.target_utilisation,
    )
}
