//! The policy's safety rules, for any machine, settings and input.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::types::{Forecast, Outlook, Prediction, Quantiles, State, Target, Timestamp};

/// One second's input. The prediction is for the window that ended `age` seconds ago.
#[derive(Clone, Debug)]
struct Input {
    elapsed: i64,
    age: Option<i64>,
    state: State,
    used: Option<f64>,
    demand: Option<f64>,
    /// At 1, 5, 15 and 60 seconds.
    peaks: [Option<f64>; 4],
    latency: Option<f64>,
    busy: Option<f64>,
    pressure: Option<f64>,
}

const HORIZONS: [u32; 4] = [1, 5, 15, 60];
const LIFETIME_SECONDS: i64 = 10;

impl Input {
    fn steady(load: f64) -> Self {
        Self {
            elapsed: 1,
            age: Some(0),
            state: State::Forecasting,
            used: Some(load),
            demand: None,
            peaks: [Some(load); 4],
            latency: None,
            busy: None,
            pressure: None,
        }
    }

    fn prediction(&self, now: Timestamp) -> Option<Prediction> {
        let end = now.plus_seconds(-self.age?);
        let forecast = |(horizon_seconds, peak)| Forecast {
            target: Target::Cpu,
            horizon_seconds,
            at: end.plus_seconds(i64::from(horizon_seconds) - 1),
            quantiles: Quantiles::default(),
            peak,
        };
        let mut outlook = Outlook {
            forecasts: HORIZONS.into_iter().zip(self.peaks).map(forecast).collect(),
            demand: self.demand,
            ..Outlook::default()
        };
        outlook.observed[Target::Cpu] = self.used;
        outlook.observed[Target::LatencyP99] = self.latency;
        Some(Prediction {
            window_start: end.plus_seconds(-1),
            window_seconds: 1,
            expires: end.plus_seconds(LIFETIME_SECONDS),
            state: self.state,
            outlook,
            ..Prediction::default()
        })
    }

    fn is_doubtful(&self, settings: &PolicySettings, capacity: f64) -> bool {
        let past = |figure: Option<f64>, limit| figure.is_some_and(|figure| figure >= limit);
        let figures = [
            self.used,
            self.demand,
            self.latency,
            self.busy,
            self.pressure,
        ];
        self.age.is_none_or(|age| age > LIFETIME_SECONDS)
            || !self.state.is_dependable()
            || figures
                .iter()
                .chain(&self.peaks)
                .flatten()
                .any(|figure| !figure.is_finite())
            || self.peaks.iter().all(Option::is_none)
            || past(self.used, settings.saturation * capacity)
            || past(self.busy, settings.saturation)
            || past(self.pressure, settings.max_pressure)
            || past(
                self.latency,
                settings.latency_objective_seconds.unwrap_or(f64::INFINITY),
            )
    }
}

struct Machine {
    policy: Policy,
    memory: PolicyState,
    now: Timestamp,
    plan: Plan,
}

impl Machine {
    fn new(settings: PolicySettings, topology: &Topology) -> Self {
        let policy = Policy::new(settings, topology).unwrap();
        let (memory, plan) = (policy.start(), policy.envelope().full());
        Self {
            policy,
            memory,
            now: Timestamp::from_seconds(1_800_000_000),
            plan,
        }
    }

    fn of_32_cpus() -> Self {
        Self::new(PolicySettings::default(), &topology(16, 2, 1, true))
    }

    fn step(&mut self, input: &Input) -> Decision {
        self.now = self.now.plus_seconds(input.elapsed);
        let prediction = input.prediction(self.now);
        let signals = Signals {
            now: self.now,
            prediction: prediction.as_ref(),
            busy: input.busy,
            pressure: input.pressure,
        };
        let (decision, memory) = self.policy.decide(self.memory, signals);
        (self.memory, self.plan) = (memory, decision.plan);
        decision
    }

    fn settle(&mut self, load: f64) {
        for _ in 0..900 {
            self.step(&Input::steady(load));
        }
    }
}

fn topology(cores: u32, siblings: u32, fixed_cores: usize, cpufreq: bool) -> Topology {
    let core = |core| {
        (0..siblings)
            .map(|sibling| core + sibling * cores)
            .collect()
    };
    Topology {
        cores: (0..cores).map(core).collect(),
        fixed_cores: fixed_cores.min(cores as usize),
        frequency: cpufreq.then(|| super::FrequencyRange::stepless(0.25..=1.0)),
    }
}

fn topologies() -> impl Strategy<Value = Topology> {
    let shape = (
        1..40u32,
        1..=2u32,
        prop_oneof![Just(1), 1..50usize],
        any::<bool>(),
    );
    shape.prop_map(|(cores, siblings, fixed, cpufreq)| topology(cores, siblings, fixed, cpufreq))
}

prop_compose! {
    fn settings()(
        headroom in 0.15..1.0, spare_cpus in 0.0..2.0, min_cpus in 1..8u32,
        above_floor in prop::option::of(0..30u32), min_frequency in 0.3..0.8, max_frequency in 0.8..1.0,
        hold in 1..40u32, shrink_step in 0.05..1.0, objective in prop::option::of(0.5..1.0),
    ) -> PolicySettings {
        PolicySettings {
            headroom, spare_cpus, min_cpus, min_frequency, max_frequency, shrink_step,
            max_cpus: above_floor.map(|above| min_cpus + above),
            hold_seconds: hold.into(),
            latency_objective_seconds: objective,
            ..PolicySettings::default()
        }
    }
}

/// Mostly ordinary, so that runs reach low capacities, and now and then anything.
fn figure(usual: f64) -> impl Strategy<Value = Option<f64>> {
    let wild = prop::sample::select(vec![f64::NAN, f64::INFINITY, -1.0, f64::MAX, 0.0]);
    prop_oneof![
        300 => (0.0..usual).prop_map(Some),
        10 => Just(None),
        4 => (0.0..usual * 20.0).prop_map(Some),
        1 => wild.prop_map(Some),
    ]
}

prop_compose! {
    fn input()(
        elapsed in prop_oneof![30 => 0..20i64, 1 => -100_000..100_000i64],
        age in prop::option::weighted(0.99, prop_oneof![30 => 0..3i64, 1 => -20..20i64]),
        state in prop_oneof![
            50 => Just(State::Forecasting),
            1 => prop::sample::select(vec![State::NoLog, State::CatchingUp, State::WarmingUp, State::Stale]),
        ],
        used in figure(1.0), demand in figure(1.0),
        peaks in [figure(3.0), figure(3.0), figure(3.0), figure(3.0)],
        latency in figure(0.4), busy in figure(0.8), pressure in figure(0.2),
    ) -> Input {
        Input { elapsed, age, state, used, demand, peaks, latency, busy, pressure }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(6), failure_persistence: None, cases: 200, ..ProptestConfig::default()
    })]

    #[test]
    fn every_plan_is_safe(
        topology in topologies(), settings in settings(), inputs in prop::collection::vec(input(), 1..80),
    ) {
        let mut machine = Machine::new(settings.clone(), &topology);
        let full = machine.plan;
        let all_cpus = topology.cpus(usize::MAX).count();
        for input in &inputs {
            let before = machine.plan;
            let plan = machine.step(input).plan;

            prop_assert!(plan.cores >= topology.fixed_cores);
            prop_assert_eq!(plan.cpus, topology.cpus(plan.cores).count());
            prop_assert!(plan.cpus >= settings.min_cpus.min(all_cpus));
            let one_core_fewer = topology.cpus(plan.cores - 1).count();
            let is_least = plan.cores == topology.fixed_cores || one_core_fewer < settings.min_cpus;
            prop_assert!(is_least || plan.cpus <= settings.max_cpus.unwrap_or(all_cpus));
            let allowed = match topology.frequency {
                Some(_) => settings.min_frequency..=settings.max_frequency,
                None => 1.0..=1.0,
            };
            prop_assert!(allowed.contains(&plan.frequency));

            if input.is_doubtful(&settings, before.capacity()) {
                prop_assert_eq!(plan, full);
            }
            let reach = input.age.unwrap_or(0) as f64 + settings.frequency_delay_seconds;
            let mut peaks = HORIZONS.into_iter().zip(input.peaks);
            let peak = peaks.find_map(|(horizon, peak)| peak.filter(|_| f64::from(horizon) >= reach));
            for load in [peak, input.used, input.demand].into_iter().flatten() {
                let needed = load * (1.0 + settings.headroom) + settings.spare_cpus;
                prop_assert!(plan.capacity() >= needed.min(full.capacity()) - 1e-9);
            }
        }
    }

    /// Whatever came before, and although the policy sees only what it lets through.
    #[test]
    fn a_steady_load_is_served_and_then_nothing_moves(
        topology in topologies(), settings in settings(), share in 0.0..1.2,
        inputs in prop::collection::vec(input(), 0..20),
    ) {
        let mut machine = Machine::new(PolicySettings { hold_seconds: 1.0, ..settings }, &topology);
        let full = machine.plan.capacity();
        let load: f64 = full * share;
        for input in &inputs {
            machine.step(&Input { busy: None, pressure: None, latency: None, ..input.clone() });
        }
        let plans: Vec<Plan> = (0..400)
            .map(|_| machine.step(&Input::steady(load.min(machine.plan.capacity()))).plan)
            .collect();
        prop_assert!(plans.iter().all(|plan| plan.capacity() >= load.min(full)));
        prop_assert!(plans[200..].iter().all(|plan| *plan == plans[200]));
    }

    #[test]
    fn cores_are_parked_no_faster_than_the_settings_allow(settings in settings(), load in 0.0..10.0) {
        let settings = PolicySettings { max_cpus: None, ..settings };
        let mut machine = Machine::new(settings.clone(), &topology(64, 1, 1, false));
        for second in 0..300 {
            let holds = (f64::from(second) / settings.hold_seconds).floor();
            let least = 64.0 * (1.0 - settings.shrink_step).powf(holds);
            prop_assert!(machine.step(&Input::steady(load)).plan.capacity() >= least - 1e-9);
        }
    }
}

#[test]
fn an_idle_machine_reaches_the_floor_and_a_forecast_peak_wakes_cores_ahead() {
    let mut machine = Machine::of_32_cpus();
    machine.settle(0.1);
    assert_eq!((machine.plan.cpus, machine.plan.frequency), (2, 0.6));
    assert!(machine.plan.favour_efficiency);

    let peaks = [0.1, 12.0, 12.0, 12.0].map(Some);
    let decision = machine.step(&Input {
        peaks,
        ..Input::steady(0.1)
    });
    assert_eq!(decision.reason, Reason::Growing);
    assert!(decision.plan.capacity() > 13.0);
}

#[test]
fn a_late_prediction_is_read_at_a_longer_horizon() {
    let mut machine = Machine::of_32_cpus();
    machine.settle(1.0);
    let early = Input {
        peaks: [1.0, 1.0, 8.0, 30.0].map(Some),
        ..Input::steady(1.0)
    };
    assert_eq!(machine.step(&early).peak, Some(1.0));
    assert_eq!(
        machine
            .step(&Input {
                age: Some(4),
                ..early
            })
            .peak,
        Some(8.0)
    );
}

#[test]
fn the_window_lost_to_a_hotplug_changes_nothing_but_a_longer_gap_does() {
    let mut machine = Machine::of_32_cpus();
    machine.settle(1.0);
    let unmeasured = Input {
        used: None,
        ..Input::steady(1.0)
    };
    let reasons: Vec<_> = (0..6).map(|_| machine.step(&unmeasured).reason).collect();
    assert_eq!(reasons[..5], [Reason::Holding; 5]);
    assert_eq!(reasons[5], Reason::Unmeasured);
}

#[test]
fn a_capacity_that_hurts_is_tried_ever_more_rarely() {
    let mut machine = Machine::of_32_cpus();
    let mut harmed_at = Vec::new();
    for second in 0..24 * 3600 {
        // Work that the service's forecast knows nothing of.
        let pressure = Some(if machine.plan.capacity() < 10.0 {
            0.5
        } else {
            0.0
        });
        if machine
            .step(&Input {
                pressure,
                ..Input::steady(1.0)
            })
            .reason
            == Reason::Pressure
        {
            harmed_at.push(second);
        }
    }
    assert!((2..=12).contains(&harmed_at.len()), "{harmed_at:?}");
    assert!(machine.plan.capacity() < 16.0);
}

#[test]
fn settings_that_would_oscillate_are_refused() {
    let settings = PolicySettings {
        headroom: 0.05,
        ..PolicySettings::default()
    };
    let error = settings.validate().unwrap_err().to_string();
    assert!(error.contains("headroom must be above 0.111"), "{error}");
}
