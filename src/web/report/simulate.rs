//! The report of `simulate`: demand against each policy's capacity.

use maud::{Markup, html};

use super::page::{report, section, table, tile};
use crate::power::{PolicyResult, PowerModel, Scenario, Simulation};
use crate::web::chart::{Axis, Chart, Tone, Unit};

pub const COLUMNS: [&str; 5] = [
    "policy",
    "energy",
    "steps short",
    "demand unserved",
    "transitions",
];
const CLOSE_UP_STEPS: usize = 300;

pub fn row(outcome: &PolicyResult) -> Vec<String> {
    vec![
        outcome.policy.to_owned(),
        format!("{:.1}%", outcome.energy * 100.0),
        format!("{:.2}%", outcome.short_share * 100.0),
        format!("{:.3}%", outcome.unserved_share * 100.0),
        outcome.transitions.to_string(),
    ]
}

/// What the figures rest on.
pub fn assumptions(scenario: &Scenario, simulation: &Simulation) -> String {
    let PowerModel {
        base_watts,
        cpu_watts,
        busy_watts,
    } = scenario.power;
    format!(
        "Simulated: {} steps of {} s, scaled by {}, on {} CPUs that draw {base_watts} W, plus \
         {cpu_watts} W for each online CPU, plus {busy_watts} W × frequency³ for each busy one. \
         Reactive provides {} times the last value.",
        simulation.times.len(),
        simulation.step_seconds,
        Unit::Plain.format(simulation.scale),
        scenario.cpus,
        Unit::Plain.format(simulation.reactive_factor),
    )
}

pub fn page(input: &str, scenario: &Scenario, simulation: &Simulation) -> String {
    let Simulation {
        predictive,
        reactive,
        oracle,
        demand,
        ..
    } = simulation;
    let share = |share| Unit::Share.format(share);
    let cells = |outcome| row(outcome).iter().map(|cell| html! { (cell) }).collect();
    let busiest = (0..demand.len()).max_by(|&a, &b| demand[a].total_cmp(&demand[b]));
    let close_up = busiest.unwrap_or(0).saturating_sub(CLOSE_UP_STEPS / 2);
    let body = html! {
        div.tiles {
            (tile("Energy saved", &share(1.0 - predictive.energy), &format!("the oracle saves {}", share(1.0 - oracle.energy))))
            (tile("Steps short of capacity", &share(predictive.short_share), &format!("reactive: {}", share(reactive.short_share))))
            (tile("Transitions", &predictive.transitions.to_string(), &format!("reactive: {}", reactive.transitions)))
        }
        (section(
            "Policies",
            "Energy is relative to always-on. Reactive is tuned to use the energy that predictive \
             does. The oracle knows each step's demand.",
            table(&COLUMNS, 1, simulation.outcomes().map(cells)),
        ))
        (section(
            "The second half of the trace",
            "A step is short where demand rises above capacity.",
            charts(simulation, 0, demand.len()),
        ))
        @if demand.len() > 2 * CLOSE_UP_STEPS {
            (section("Around the highest demand", "", charts(simulation, close_up, CLOSE_UP_STEPS)))
        }
    };
    report(
        &format!("Power control on {input}"),
        &assumptions(scenario, simulation),
        body,
    )
}

fn charts(simulation: &Simulation, first: usize, steps: usize) -> Markup {
    let points = |values: &[f64]| -> Vec<(f64, f64)> {
        let times = simulation.times.iter().map(|time| time.seconds() as f64);
        times
            .zip(values.iter().copied())
            .skip(first)
            .take(steps)
            .collect()
    };
    html! {
        @for (outcome, tone) in [(&simulation.predictive, Tone::Blue), (&simulation.reactive, Tone::Orange)] {
            (Chart::new(&format!("{}, in CPUs at full frequency", outcome.policy), Axis::Time, Unit::Plain)
                .steps("capacity", tone, points(&outcome.capacity))
                .steps("demand", Tone::Ink, points(&simulation.demand)))
        }
    }
}
