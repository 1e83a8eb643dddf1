//! A group's prices, as one node pays them.

use std::sync::Arc;

use super::fitted::Costs;
use super::saturation::{is_saturated, unsaturated_cpu};
use super::vocabulary::{SHARED_SLOT, Vocabulary};
use crate::stats::least_squares;
use crate::types::{Template, Window};

/// The cost of each template, and the CPU used with no requests.
#[derive(Clone)]
pub struct Prices {
    pub(super) vocabulary: Arc<Vocabulary>,
    pub(super) costs: Costs,
    /// The median node's mean CPU in training.
    pub(super) usual_cpu: f64,
    /// The CPU that this node needs for the same requests, over the group's median node's.
    pub gain: f64,
    pub idle: f64,
}

impl Prices {
    /// Those of the group's median node.
    pub fn new(vocabulary: Arc<Vocabulary>, costs: Costs, usual_cpu: f64) -> Self {
        Self {
            vocabulary,
            gain: 1.0,
            idle: costs.idle(),
            costs,
            usual_cpu,
        }
    }

    /// Sets the gain and the idle term so that these windows' mean CPU comes out right. Training
    /// follows the median window, while capacity is spent by the mean.
    pub fn fitted_to(mut self, windows: &[Window]) -> Self {
        let rows = self
            .observe(windows)
            .map(|(used, work)| (used, [1.0, work]));
        let [idle, correction] = least_squares(rows, [self.idle, 1.0]);
        (self.idle, self.gain) = (idle, self.gain * correction);
        self
    }

    /// CPU-seconds for one request. Rare and unknown templates share one figure.
    pub fn of(&self, template: &Template) -> f64 {
        let slot = self.vocabulary.slot(template.id()).unwrap_or(SHARED_SLOT);
        self.gain * f64::from(self.costs.by_template.weights[slot as usize])
    }

    /// The templates that have a price of their own, commonest first.
    pub fn list(&self) -> impl Iterator<Item = (&Template, f64)> {
        let own = &self.vocabulary.templates()[..self.vocabulary.slot_count() - 1];
        own.iter().map(|template| (template, self.of(template)))
    }

    /// The CPU that requests at these rates need, without the idle CPU.
    pub fn work<'a>(&self, rates: impl IntoIterator<Item = (&'a Template, &'a f64)>) -> f64 {
        let costs = rates.into_iter();
        costs.map(|(template, rate)| rate * self.of(template)).sum()
    }

    /// The same for the requests that a window served.
    pub fn served(&self, window: &Window) -> f64 {
        let counts = window.templates.iter();
        let costs = counts.map(|count| f64::from(count.served) * self.of(&count.template));
        costs.sum::<f64>() / f64::from(window.logged_seconds)
    }

    /// The CPU used less the CPU predicted, over their mean.
    pub fn relative_error(&self, windows: &[Window]) -> Option<f64> {
        let add =
            |sums: (f64, f64), (used, work): (f64, f64)| (sums.0 + used, sums.1 + self.idle + work);
        let (used, predicted) = self.observe(windows).fold((0.0, 0.0), add);
        (used + predicted > 0.0).then(|| 2.0 * (used - predicted) / (used + predicted))
    }

    /// The CPU used and the cost of the requests served, in each window that was below capacity.
    fn observe(&self, windows: &[Window]) -> impl Iterator<Item = (f64, f64)> {
        windows.iter().filter_map(|window| {
            let (used, work) = (unsaturated_cpu(window)?, self.served(window));
            // Among the windows expected to be near capacity, only the lucky ones stayed below it.
            (!is_saturated(self.idle + work, window.cpu?.capacity.into())).then_some((used, work))
        })
    }
}
