//! Runs the real forecaster and policy against a trace, beside three simpler policies.

use anyhow::{Result, ensure};
use serde::Serialize;

use super::{CpuSet, FrequencyRange, Plan, Policy, PolicySettings, PowerModel, Signals, Topology};
use crate::forecast::Forecaster;
use crate::types::{Cpu, Outlook, Prediction, State, Target, Timestamp, Window};

const FEWEST_STEPS: usize = 20;
/// The search for the reactive policy's factor: its upper end, and how often the range is halved.
const LARGEST_FACTOR: f64 = 1e6;
const BISECTIONS: usize = 32;

#[derive(Clone, Debug, Serialize)]
pub struct Scenario {
    pub cpus: u32,
    pub parks_cores: bool,
    pub limits_frequency: bool,
    /// The share of the machine to which the first half's highest value is scaled.
    /// `None` takes the trace to be in CPUs already.
    pub peak_share: Option<f64>,
    pub policy: PolicySettings,
    pub power: PowerModel,
}

impl Default for Scenario {
    fn default() -> Self {
        Self {
            cpus: 32,
            parks_cores: true,
            limits_frequency: true,
            peak_share: Some(Self::PEAK_SHARE),
            policy: PolicySettings::default(),
            power: PowerModel::default(),
        }
    }
}

impl Scenario {
    pub const PEAK_SHARE: f64 = 0.8;

    fn topology(&self) -> Topology {
        Topology {
            cores: (0..self.cpus).map(|cpu| CpuSet::from_iter([cpu])).collect(),
            fixed_cores: if self.parks_cores {
                1
            } else {
                self.cpus as usize
            },
            frequency: self
                .limits_frequency
                .then(|| FrequencyRange::stepless(0.0..=1.0)),
        }
    }
}

/// The second half of a trace, and how each policy fared on it.
#[derive(Debug)]
pub struct Simulation {
    /// What the trace was multiplied by.
    pub scale: f64,
    /// What `reactive` multiplies the last value by.
    pub reactive_factor: f64,
    pub step_seconds: u32,
    pub times: Vec<Timestamp>,
    pub demand: Vec<f64>,
    pub always_on: PolicyResult,
    pub predictive: PolicyResult,
    pub reactive: PolicyResult,
    pub oracle: PolicyResult,
}

impl Simulation {
    pub fn outcomes(&self) -> [&PolicyResult; 4] {
        [
            &self.always_on,
            &self.predictive,
            &self.reactive,
            &self.oracle,
        ]
    }
}

#[derive(Debug, Serialize)]
pub struct PolicyResult {
    pub policy: &'static str,
    /// Relative to always-on.
    pub energy: f64,
    /// The share of steps with demand above capacity.
    pub short_share: f64,
    /// The share of all demand that lay above capacity.
    pub unserved_share: f64,
    /// The steps that changed the cores or the frequency limit.
    pub transitions: usize,
    #[serde(skip)]
    pub capacity: Vec<f64>,
}

/// The forecaster learns on the first half, at full capacity. Only the second half is scored.
/// Steps without a value are left out.
pub fn simulate(
    windows: &[Window],
    scenario: &Scenario,
    progress: impl Fn(f64),
) -> Result<Simulation> {
    let policy = Policy::new(scenario.policy.clone(), &scenario.topology())?;
    ensure!(
        scenario.power.watts(1.0, 1.0, 0.0) > 0.0,
        "the power model must give an idle machine more than 0 W"
    );
    let trace = PowerTrace::new(windows, scenario)?;
    let rig = Rig {
        scenario,
        policy,
        trace: &trace,
    };

    let always_on = rig.always_on();
    let predictive = rig.predictive(progress);
    let reactive_factor = rig.factor_for_energy(predictive.watt_steps);
    let outcome = |name, run: Run| run.outcome(name, trace.scored(), always_on.watt_steps);
    Ok(Simulation {
        scale: trace.scale,
        reactive_factor,
        step_seconds: trace.step_seconds,
        times: trace.times[trace.half..].to_vec(),
        demand: trace.scored().to_vec(),
        predictive: outcome("predictive", predictive),
        reactive: outcome("reactive", rig.reactive(reactive_factor)),
        oracle: outcome("oracle", rig.oracle()),
        always_on: outcome("always-on", always_on.clone()),
    })
}

struct PowerTrace {
    times: Vec<Timestamp>,
    demand: Vec<f64>,
    half: usize,
    step_seconds: u32,
    scale: f64,
}

impl PowerTrace {
    fn new(windows: &[Window], scenario: &Scenario) -> Result<Self> {
        let measured = |window: &Window| Some((window.start, window.value(Target::Cpu)?));
        let (times, values): (Vec<_>, Vec<_>) = windows.iter().filter_map(measured).unzip();
        ensure!(
            values.len() >= FEWEST_STEPS,
            "a simulation needs at least {FEWEST_STEPS} steps with a CPU value, and the input has {}",
            values.len()
        );
        if let Some(at) = values
            .iter()
            .position(|value| !(0.0..f64::INFINITY).contains(value))
        {
            anyhow::bail!(
                "the value at {} is {}, which is no load",
                times[at],
                values[at]
            );
        }
        let half = values.len() / 2;
        let peak = values[..half].iter().copied().fold(0.0, f64::max);
        let cpus = f64::from(scenario.cpus);
        let scale = scenario.peak_share.map_or(1.0, |share| share * cpus / peak);
        ensure!(
            scale.is_finite(),
            "the first half of the trace is all zero, so it cannot be scaled"
        );
        Ok(Self {
            times,
            demand: values.iter().map(|value| value * scale).collect(),
            half,
            step_seconds: windows[0].seconds,
            scale,
        })
    }

    fn scored(&self) -> &[f64] {
        &self.demand[self.half..]
    }
}

/// A machine that carries out one plan for each step, late by its levers' delays.
#[derive(Clone)]
struct Run {
    power: PowerModel,
    core_delay_steps: f64,
    frequency_delay_steps: f64,
    /// The plan before the first step, then one for each step.
    plans: Vec<Plan>,
    capacity: Vec<f64>,
    watt_steps: f64,
}

impl Run {
    /// Returns the demand that was served.
    fn step(&mut self, plan: Plan, demand: f64) -> f64 {
        self.plans.push(plan);
        let cpus = self.delayed(self.core_delay_steps, |plan| plan.cpus.into());
        let frequency = self.delayed(self.frequency_delay_steps, |plan| plan.frequency);
        let served = demand.min(cpus * frequency);
        self.capacity.push(cpus * frequency);
        self.watt_steps += self.power.watts(cpus, frequency, served);
        served
    }

    /// A lever's mean position over the latest step.
    fn delayed(&self, steps: f64, position: fn(&Plan) -> f64) -> f64 {
        let newer = (self.plans.len() - 1).saturating_sub(steps as usize);
        let [older, newer] = [newer.saturating_sub(1), newer].map(|at| position(&self.plans[at]));
        newer + (older - newer) * steps.fract()
    }

    fn outcome(
        self,
        policy: &'static str,
        demand: &[f64],
        always_on_watt_steps: f64,
    ) -> PolicyResult {
        let excess = demand
            .iter()
            .zip(&self.capacity)
            .map(|(demand, capacity)| demand - capacity);
        let excess: Vec<f64> = excess.filter(|&excess| excess > 1e-9).collect();
        let total = demand.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        let moved =
            |pair: &&[Plan]| pair[0].cpus != pair[1].cpus || pair[0].frequency != pair[1].frequency;
        PolicyResult {
            policy,
            energy: self.watt_steps / always_on_watt_steps,
            short_share: excess.len() as f64 / demand.len() as f64,
            unserved_share: excess.iter().fold(0.0, |sum, excess| sum + excess) / total,
            transitions: self.plans.windows(2).filter(moved).count(),
            capacity: self.capacity,
        }
    }
}

struct Rig<'a> {
    scenario: &'a Scenario,
    policy: Policy,
    trace: &'a PowerTrace,
}

impl Rig<'_> {
    /// The whole machine, whatever ceiling the policy has.
    fn whole_machine(&self) -> Plan {
        let cpus = self.scenario.cpus;
        Plan {
            cores: cpus as usize,
            cpus,
            frequency: 1.0,
            favour_efficiency: false,
        }
    }

    fn start(&self) -> Run {
        let (settings, step) = (&self.scenario.policy, f64::from(self.trace.step_seconds));
        Run {
            power: self.scenario.power,
            core_delay_steps: settings.core_delay_seconds / step,
            frequency_delay_steps: settings.frequency_delay_seconds / step,
            plans: vec![self.whole_machine()],
            capacity: Vec::new(),
            watt_steps: 0.0,
        }
    }

    fn open_loop(&self, mut run: Run, plan: impl Fn(usize) -> Plan) -> Run {
        for at in self.trace.half..self.trace.demand.len() {
            run.step(plan(at), self.trace.demand[at]);
        }
        run
    }

    fn fit(&self, capacity: f64) -> Plan {
        self.policy.envelope().fit(capacity, capacity)
    }

    fn always_on(&self) -> Run {
        self.open_loop(self.start(), |_| self.whole_machine())
    }

    /// Knowing the future, it can move each lever early enough to cancel the delay.
    fn oracle(&self) -> Run {
        let run = Run {
            core_delay_steps: 0.0,
            frequency_delay_steps: 0.0,
            ..self.start()
        };
        self.open_loop(run, |at| self.fit(self.trace.demand[at]))
    }

    /// It is told the last step's true demand, even the part that it failed to serve.
    fn reactive(&self, factor: f64) -> Run {
        self.open_loop(self.start(), |at| {
            self.fit(self.trace.demand[at - 1] * factor)
        })
    }

    /// The least factor with which `reactive` uses this much energy.
    fn factor_for_energy(&self, watt_steps: f64) -> f64 {
        let (mut low, mut high) = (1.0 / LARGEST_FACTOR, LARGEST_FACTOR);
        for _ in 0..BISECTIONS {
            let middle = (low * high).sqrt();
            if self.reactive(middle).watt_steps < watt_steps {
                low = middle;
            } else {
                high = middle;
            }
        }
        high
    }

    /// The loop is closed: the forecaster sees only the demand that the last plan let through.
    fn predictive(&self, progress: impl Fn(f64)) -> Run {
        let trace = self.trace;
        let mut forecaster = Forecaster::new(trace.step_seconds);
        let mut run = self.start();
        let mut memory = self.policy.start();
        let mut plan = self.policy.envelope().full();
        for (at, (&start, &demand)) in trace.times.iter().zip(&trace.demand).enumerate() {
            let cpus = f64::from(self.scenario.cpus);
            let served = if at < trace.half {
                demand.min(cpus)
            } else {
                run.step(plan, demand)
            };
            let window = Window {
                cpu: Some(Cpu::new(served as f32, cpus as f32, trace.step_seconds)),
                ..Window::unknown(start, trace.step_seconds)
            };
            let outlook = forecaster.observe(&window);
            let prediction = publish(&window, outlook, forecaster.is_warm());
            let signals = Signals {
                now: window.end(),
                prediction: Some(&prediction),
                busy: None,
                pressure: None,
            };
            let (decision, next) = self.policy.decide(memory, signals);
            (plan, memory) = (decision.plan, next);
            progress(at as f64 / trace.times.len() as f64);
        }
        run
    }
}

fn publish(window: &Window, outlook: Outlook, is_warm: bool) -> Prediction {
    Prediction {
        window_start: window.start,
        window_seconds: window.seconds,
        expires: window.end().plus_seconds(window.seconds.into()),
        state: if is_warm {
            State::Forecasting
        } else {
            State::WarmingUp
        },
        outlook,
        ..Prediction::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trace(step_seconds: u32, values: impl IntoIterator<Item = f32>) -> Vec<Window> {
        let window = |(at, value)| Window {
            cpu: Some(Cpu::new(value, 32.0, step_seconds)),
            ..Window::unknown(
                Timestamp::from_seconds(at as i64 * i64::from(step_seconds)),
                step_seconds,
            )
        };
        values.into_iter().enumerate().map(window).collect()
    }

    fn unscaled() -> Scenario {
        Scenario {
            peak_share: None,
            ..Scenario::default()
        }
    }

    #[test]
    fn the_oracles_energy_is_what_the_model_gives_by_hand() {
        let simulation = simulate(&trace(60, [6.0; 200]), &unscaled(), |_| ()).unwrap();
        // Ten CPUs at 0.6 serve 6.
        let expected = (60.0 + 10.0 * 2.0 + 6.0 * 5.0 * 0.36) / (60.0 + 32.0 * 2.0 + 6.0 * 5.0);
        assert!((simulation.oracle.energy - expected).abs() < 1e-9);
        assert_eq!(simulation.oracle.short_share, 0.0);
        assert_eq!(simulation.oracle.transitions, 1);
        assert_eq!(simulation.always_on.energy, 1.0);
    }

    #[test]
    fn a_step_up_that_capacity_hides_is_met_once_the_cores_wake() {
        let load = (0..1200).map(|at| if at < 1000 { 2.0 } else { 20.0 });
        let simulation = simulate(&trace(1, load), &unscaled(), |_| ()).unwrap();
        let capacity = &simulation.predictive.capacity;
        assert!(capacity[399] < 8.0, "{}", capacity[399]);
        // One step to see it, and five for the cores.
        assert!(capacity[405] < 20.0);
        assert!(capacity[406..].iter().all(|&capacity| capacity >= 20.0));
    }

    #[test]
    fn a_noisy_steady_load_neither_spirals_down_nor_oscillates() {
        let mut random = fastrand::Rng::with_seed(1);
        let load = (0..2400).map(|_| 8.0 + random.f32());
        let simulation = simulate(&trace(1, load), &unscaled(), |_| ()).unwrap();
        let predictive = simulation.predictive;
        assert_eq!(predictive.short_share, 0.0);
        assert!(predictive.energy < 0.8, "{}", predictive.energy);
        assert!(predictive.transitions <= 10, "{}", predictive.transitions);
    }

    #[test]
    fn no_plan_depends_on_the_future() {
        let wave = |at: usize| 8.0 + 4.0 * (at as f32 / 20.0).sin();
        let run = |last: f32| {
            let load = (0..399).map(wave).chain([last]);
            simulate(&trace(60, load), &Scenario::default(), |_| ()).unwrap()
        };
        assert_eq!(run(1.0).predictive.capacity, run(30.0).predictive.capacity);
    }
}
