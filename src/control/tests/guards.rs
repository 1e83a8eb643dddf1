//! What the controller reads from the machine for itself.

use super::config;
use super::kernel::Kernel;
use crate::config::control::Lever;
use crate::control::Controller;
use crate::control::rapl::Package;
use crate::metrics::Metrics;
use crate::power::Reason;
use crate::types::{Forecast, Prediction, Quantiles, State, Target, Timestamp};

/// The reason for the decision at the next look, when the agent sees no load.
fn look(controller: &mut Controller, second: i64) -> Reason {
    let now = Timestamp::from_seconds(second);
    let mut idle = Prediction {
        window_start: now,
        window_seconds: 1,
        expires: now,
        state: State::Forecasting,
        ..Prediction::default()
    };
    idle.outlook.observed[Target::Cpu] = Some(0.0);
    idle.outlook.forecasts.push(Forecast {
        target: Target::Cpu,
        horizon_seconds: 5,
        at: now,
        quantiles: Quantiles::default(),
        peak: Some(0.0),
    });
    let decision = controller.step(Some(&idle), now, controller.next_look());
    decision.unwrap().unwrap().reason
}

fn stall(kernel: &Kernel, micros: u32) {
    let line = |kind| format!("{kind} avg10=0.00 avg60=0.00 avg300=0.00 total={micros}");
    kernel.put(
        "../proc/pressure/cpu",
        &["some", "full"].map(line).join("\n"),
    );
}

fn parked(kernel: &Kernel) -> Controller {
    stall(kernel, 0);
    let journal = kernel.journal().ok();
    let controller = Controller::new(
        &config(&[Lever::Hotplug]),
        &kernel.roots(),
        journal,
        &Metrics::default(),
    );
    let mut controller = controller.unwrap();
    look(&mut controller, 0);
    assert_eq!(look(&mut controller, 1000), Reason::Shrinking);
    assert_eq!(kernel.offline().len(), 6);
    controller
}

#[test]
fn work_that_the_agent_does_not_see_wakes_every_core() {
    let kernel = Kernel::new();
    let mut controller = parked(&kernel);
    kernel.count_ticks(|cpu| if cpu % 4 == 0 { (25, 25) } else { (0, 50) });
    assert_eq!(look(&mut controller, 1001), Reason::Holding);
    kernel.count_ticks(|cpu| if cpu % 4 == 0 { (75, 25) } else { (0, 100) });
    assert_eq!(look(&mut controller, 1002), Reason::Busy);
    assert!(kernel.offline().is_empty());
}

#[test]
fn waiting_tasks_wake_every_core() {
    let kernel = Kernel::new();
    let mut controller = parked(&kernel);
    stall(&kernel, 50_000);
    assert_eq!(look(&mut controller, 1001), Reason::Holding);
    stall(&kernel, 250_000);
    assert_eq!(look(&mut controller, 1002), Reason::Pressure);
    assert!(kernel.offline().is_empty());
}

#[test]
fn joules_are_counted_by_package_and_across_a_wrap() {
    let kernel = Kernel::new();
    let put =
        |zone, file, value| kernel.put(&format!("class/powercap/intel-rapl:{zone}/{file}"), value);
    for (zone, name) in [("0", "package-0"), ("0:0", "core"), ("1", "psys")] {
        put(zone, "name", name);
        put(zone, "max_energy_range_uj", "10000000");
        put(zone, "energy_uj", "7000000");
    }
    let mut packages = Package::discover(&kernel).unwrap();
    assert_eq!(packages.len(), 1);
    for (counter, joules) in [("9000000", 2.0), ("500000", 1.5)] {
        put("0", "energy_uj", counter);
        assert_eq!(packages[0].joules(&kernel).unwrap(), joules);
    }
}
