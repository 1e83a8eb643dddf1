//! CPU per template, learned while running, for the time before the group has prices.

use serde::{Deserialize, Serialize};

use super::unsaturated_cpu;
use crate::stats::NormalEquations;
use crate::types::{Template, TemplateCount, Window};

/// The busiest templates have a cost each, and the rest share one.
const NAMED: usize = 78;
const IDLE: usize = 0;
const OTHERS: usize = 1;
const FIRST_NAMED: usize = 2;
const INPUTS: usize = FIRST_NAMED + NAMED;

/// Long, so that load from elsewhere shows as unexplained before it passes for a cost.
const MEMORY_WINDOWS: f64 = 7_200.0;
/// Nothing is said from fewer windows.
const FEWEST_WINDOWS: u32 = 5;
/// The fit is refreshed this often once it has settled.
const REFIT_WINDOWS: u32 = 16;
/// Each refit starts from the last one's prices, so a few sweeps keep up.
const SWEEPS: usize = 20;
/// Each template is taken to have had this many requests at the mean cost, which keeps a rare one
/// from taking the blame for a noisy window.
const PRIOR_REQUESTS: f64 = 3.0;

#[derive(Clone, Serialize, Deserialize)]
pub struct PricedTemplate {
    template: Template,
    input: usize,
    /// Requests a second, over the last minute or so.
    rate: f64,
}

/// Non-negative least squares of CPU on each template's rate, from running sums.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "StoredPrices", into = "StoredPrices")]
pub struct OnlinePrices {
    /// Sorted by template.
    named: Vec<PricedTemplate>,
    windows: u32,
    fitted: u32,
    /// Empty until CPU has been measured.
    equations: NormalEquations,
    costs: Vec<f64>,
}

/// The saved form, which has the equations' two parts in line.
type StoredPrices = (Vec<PricedTemplate>, u32, u32, Vec<f64>, Vec<f64>, Vec<f64>);

impl From<StoredPrices> for OnlinePrices {
    fn from((named, windows, fitted, gram, moments, costs): StoredPrices) -> Self {
        Self {
            named,
            windows,
            fitted,
            equations: NormalEquations { gram, moments },
            costs,
        }
    }
}

impl From<OnlinePrices> for StoredPrices {
    fn from(all: OnlinePrices) -> Self {
        let NormalEquations { gram, moments } = all.equations;
        (all.named, all.windows, all.fitted, gram, moments, all.costs)
    }
}

impl OnlinePrices {
    /// The busiest templates, each with its requests a second and CPU-seconds a request.
    pub fn busiest(&self) -> impl Iterator<Item = (&Template, f64, Option<f64>)> {
        let cost = |named: &PricedTemplate| self.is_ready().then(|| self.costs[named.input]);
        self.named
            .iter()
            .map(move |named| (&named.template, named.rate, cost(named)))
    }

    pub fn learn(&mut self, window: &Window) {
        if window.logged_seconds == 0 {
            return;
        }
        self.windows = self.windows.wrapping_add(1);
        self.name_templates(window);
        let Some(used) = unsaturated_cpu(window) else {
            return;
        };
        if self.costs.is_empty() {
            (self.equations, self.costs) = (NormalEquations::new(INPUTS), vec![0.0; INPUTS]);
        }
        let rates = self.rates(window, |count| count.served.into());
        let row = rates.into_iter().enumerate().filter(|rate| rate.1 > 0.0);
        self.equations.add(&Vec::from_iter(row), used, 1.0);
        self.fitted = self.fitted.saturating_add(1);
        if self.fitted < 4 * REFIT_WINDOWS || self.windows.is_multiple_of(REFIT_WINDOWS) {
            self.refit(f64::from(window.logged_seconds));
        }
    }

    /// Gives the templates other texts. Of those that come to share one, the first keeps its cost.
    pub fn rename_templates(&mut self, rename: impl Fn(&Template) -> Template) {
        for mut named in std::mem::take(&mut self.named) {
            named.template = rename(&named.template);
            if self.find(&named.template).is_ok() {
                // Its input waits, under a text that no request has, for the next newcomer.
                self.merge_into_others(named.input);
                (named.template, named.rate) =
                    (Template::new(&format!("{{{}}}", named.input)), 0.0);
            }
            let (Ok(at) | Err(at)) = self.find(&named.template);
            self.named.insert(at, named);
        }
    }

    pub fn is_ready(&self) -> bool {
        self.fitted >= FEWEST_WINDOWS
    }

    /// The CPU for these requests of a window, with no ceiling.
    pub fn cpu(&self, window: &Window, requests: fn(&TemplateCount) -> u64) -> Option<f64> {
        (self.is_ready() && window.logged_seconds > 0).then(|| {
            let rates = self.rates(window, requests);
            rates
                .iter()
                .zip(&self.costs)
                .map(|(rate, cost)| rate * cost)
                .sum()
        })
    }

    fn rates(&self, window: &Window, requests: fn(&TemplateCount) -> u64) -> [f64; INPUTS] {
        let mut rates = [0.0; INPUTS];
        rates[IDLE] = 1.0;
        for count in &window.templates {
            let input = self
                .find(&count.template)
                .map_or(OTHERS, |at| self.named[at].input);
            rates[input] += requests(count) as f64 / f64::from(window.logged_seconds);
        }
        rates
    }

    fn find(&self, template: &Template) -> Result<usize, usize> {
        self.named
            .binary_search_by(|named| named.template.cmp(template))
    }

    /// Follows each template's rate. Once all names are taken, a busy newcomer replaces the quietest.
    fn name_templates(&mut self, window: &Window) {
        let share = (f64::from(window.seconds) / 60.0)
            .max(1.0 / f64::from(self.windows.max(1)))
            .clamp(0.0, 1.0);
        let rate =
            |count: &TemplateCount| share * count.total() as f64 / f64::from(window.logged_seconds);
        self.named
            .iter_mut()
            .for_each(|named| named.rate = faded(named.rate, 1.0 - share));
        let mut newcomer: Option<&TemplateCount> = None;
        for count in &window.templates {
            match self.find(&count.template) {
                Ok(at) => self.named[at].rate += rate(count),
                Err(_) if self.named.len() < NAMED => {
                    self.name(count, FIRST_NAMED + self.named.len(), rate(count))
                }
                Err(_) if newcomer.is_none_or(|busiest| busiest.total() < count.total()) => {
                    newcomer = Some(count)
                }
                Err(_) => {}
            }
        }
        let quietest =
            || (0..NAMED).min_by(|&a, &b| self.named[a].rate.total_cmp(&self.named[b].rate));
        if let Some(count) = newcomer
            && let Some(at) = quietest().filter(|&at| self.named[at].rate < rate(count))
        {
            let input = self.named.remove(at).input;
            self.merge_into_others(input);
            self.name(count, input, rate(count));
        }
    }

    fn name(&mut self, count: &TemplateCount, input: usize, rate: f64) {
        let template = count.template.clone();
        let at = self
            .named
            .partition_point(|named| named.template < template);
        self.named.insert(
            at,
            PricedTemplate {
                template,
                input,
                rate,
            },
        );
    }

    fn merge_into_others(&mut self, input: usize) {
        if !self.costs.is_empty() {
            self.equations.merge_input(input, OTHERS);
            self.costs[input] = self.costs[OTHERS];
        }
    }

    fn refit(&mut self, seconds: f64) {
        let kept = 1.0 - f64::from(REFIT_WINDOWS) / MEMORY_WINDOWS;
        self.equations.fade(kept);

        // The idle input is always 1, so its row holds the plain sums of the others.
        let NormalEquations { gram, moments } = &self.equations;
        let requests: f64 = gram[OTHERS..INPUTS].iter().sum();
        let mean_cost = moments[IDLE] / requests.max(gram[IDLE] / seconds);
        let mut equations = self.equations.clone();
        for input in OTHERS..INPUTS {
            equations.add_prior(input, mean_cost, PRIOR_REQUESTS / (seconds * seconds));
        }
        equations.solve(&mut self.costs, SWEEPS);
    }
}

/// Stops short of subnormal numbers, which are slow.
fn faded(value: f64, kept: f64) -> f64 {
    if value < 1e-30 { 0.0 } else { value * kept }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::{Cpu, Timestamp};

    /// Four cores, 0.1 of one idle, and each `(template, requests, CPU-seconds)`.
    fn window(requests: &[(String, u32, f32)]) -> Window {
        let used: f32 = requests
            .iter()
            .map(|request| request.1 as f32 * request.2)
            .sum();
        let counts = requests.iter().map(|(text, served, _)| TemplateCount {
            template: Template::new(text),
            served: *served,
            rejected: 0,
        });
        let mut window = Window {
            logged_seconds: 1,
            templates: counts.collect(),
            cpu: Some(Cpu::new((0.1 + used).min(4.0), 4.0, 1)),
            ..Window::unknown(Timestamp::default(), 1)
        };
        window.sort_templates();
        window
    }

    #[test]
    fn renamed_templates_keep_their_costs_and_not_their_texts() {
        let (mut costs, mut rng) = (OnlinePrices::default(), fastrand::Rng::with_seed(1));
        for _ in 0..200 {
            let requests = [("ann", 0.02), ("bob", 0.02), ("cheap", 0.001)];
            costs.learn(&window(
                &requests.map(|(text, cost)| (text.into(), rng.u32(..50), cost)),
            ));
        }
        costs.rename_templates(|old| {
            Template::new(["user", "cheap"][usize::from(old.text() == "cheap")])
        });
        let mut busy = Vec::from_iter(costs.busiest().filter(|entry| entry.1 > 0.0));
        busy.sort_by_key(|entry| entry.0.text());
        assert_eq!(
            Vec::from_iter(busy.iter().map(|entry| entry.0.text())),
            ["cheap", "user"]
        );
        assert!((busy[1].2.unwrap() - 0.02).abs() < 0.001);
    }

    #[test]
    fn a_costly_latecomer_is_found_among_thousands_of_rare_templates_and_despite_saturation() {
        let (mut costs, mut rng) = (OnlinePrices::default(), fastrand::Rng::with_seed(1));
        let search = |requests| ("search".to_owned(), requests, 0.09);
        for second in 0..900 {
            let rare = (0..rng.u32(..20)).map(|_| (format!("rare {}", rng.u32(..5_000)), 1, 0.002));
            let mut requests: Vec<_> = rare.collect();
            requests.push(("page".into(), rng.u32(..50), 0.01));
            requests.extend((second > 300).then(|| search(rng.u32(..60))));
            costs.learn(&window(&requests));
        }
        let found = costs.busiest().find(|entry| entry.0.text() == "search");
        let cost = found.and_then(|entry| entry.2).unwrap();
        assert!((cost - 0.09).abs() < 0.002, "{cost}");
        assert!(
            (costs
                .cpu(&window(&[search(100)]), TemplateCount::total)
                .unwrap()
                - 9.1)
                .abs()
                < 0.2
        );
    }
}
