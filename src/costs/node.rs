//! What one running service's requests cost.

use serde::{Deserialize, Serialize};

use super::calibration::NodeCalibration;
use super::online::OnlinePrices;
use super::prices::Prices;
use super::saturation::unsaturated_cpu;
use super::slope::Priced;
use super::vocabulary::Traffic;
use crate::types::{Template, TemplateCost, TemplateCount, Window};

/// How many templates [`NodeCosts::costliest`] names.
const COSTLIEST: usize = 10;
/// One with less of the load is not named, so that the masks of a warm-up fade within minutes.
const LEAST_SHARE: f64 = 0.001;

/// The group's prices, calibrated to this node. Until there are any, it finds prices of its own.
#[derive(Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct NodeCosts {
    own: OnlinePrices,
    /// Not saved: it is learned again within seconds.
    #[serde(skip)]
    group: Option<Box<GroupCosts>>,
}

struct GroupCosts {
    prices: Prices,
    calibration: NodeCalibration,
    traffic: Traffic,
}

/// The CPU that a window's requests account for, with no ceiling.
#[derive(Clone, Copy, Debug)]
pub struct Account {
    /// The closest figure for the requests that were served.
    pub estimate: f64,
    /// What serving every request would take, the rejected ones too.
    pub demand: f64,
}

impl NodeCosts {
    /// Takes a model's prices, in place of the last one's.
    pub fn set_prices(&mut self, prices: Option<Prices>) {
        let earlier = self.group.take();
        self.group = prices.map(|prices| {
            let earlier = earlier.as_ref().map(|group| &group.calibration);
            Box::new(GroupCosts {
                calibration: NodeCalibration::after(earlier, prices.costs.idle(), prices.usual_cpu),
                prices,
                traffic: Traffic::default(),
            })
        });
    }

    /// Accounts for a window without looking at its CPU, and then learns from that.
    pub fn observe(&mut self, window: &Window) -> Option<Account> {
        let own = self.prefers_own().then(|| {
            Some(Account {
                estimate: self.own.cpu(window, |count| count.served.into())?,
                demand: self.own.cpu(window, TemplateCount::total)?,
            })
        });
        self.own.learn(window);
        let group = self.group.as_mut().and_then(|group| group.observe(window));
        own.unwrap_or(group)
            .filter(|account| (account.estimate + account.demand).is_finite())
    }

    /// The CPU that this node needs for the same requests, over the group's prices.
    pub fn gain(&self) -> Option<f64> {
        let calibration = &self.group.as_ref()?.calibration;
        calibration.is_ready().then_some(calibration.gain)
    }

    /// The gain over what it was when the group's prices were new.
    pub fn drift(&self) -> Option<f64> {
        self.group.as_ref()?.calibration.drift()
    }

    /// The templates that cost most CPU lately, dearest first.
    pub fn costliest(&self) -> Vec<TemplateCost> {
        let group = self.group.as_ref().filter(|_| !self.prefers_own());
        let costs = self.own.busiest().filter_map(|(template, rate, own)| {
            Some(TemplateCost {
                cpu_seconds: group.map(|group| group.prices.of(template)).or(own)?,
                template: template.clone(),
                requests_per_second: rate,
            })
        });
        let load = |cost: &TemplateCost| cost.cpu_seconds * cost.requests_per_second;
        let mut costs: Vec<TemplateCost> = costs.collect();
        let least = LEAST_SHARE * costs.iter().map(load).sum::<f64>();
        costs.retain(|cost| load(cost) > least.max(1e-9));
        costs.sort_unstable_by(|a, b| load(b).total_cmp(&load(a)));
        costs.truncate(COSTLIEST);
        costs.shrink_to_fit();
        costs
    }

    /// Gives the templates that it has counted other texts.
    pub fn rename_templates(&mut self, rename: impl Fn(&Template) -> Template) {
        self.own.rename_templates(rename);
    }

    /// Its own prices are rougher than the group's, but are at this node's speed from the start.
    fn prefers_own(&self) -> bool {
        self.own.is_ready() && self.gain().is_none()
    }
}

impl GroupCosts {
    fn observe(&mut self, window: &Window) -> Option<Account> {
        let Self {
            prices,
            calibration,
            traffic,
        } = self;
        if !traffic.read(window, &prices.vocabulary) {
            return None;
        }
        let costs = &prices.costs;
        let estimate = f64::from(costs.estimate(traffic));
        let demand = f64::from(costs.by_template.apply(traffic.offered()));
        let account = Account {
            estimate: (calibration.estimate_gain * estimate + calibration.offset).max(0.0),
            demand: (calibration.gain * demand + calibration.offset).max(0.0),
        };
        if let Some(used) = unsaturated_cpu(window).filter(|_| (estimate + demand).is_finite()) {
            let priced = Priced {
                cost: costs.served(traffic).into(),
                estimate,
                used,
            };
            calibration.learn(priced);
            prices.idle = calibration.gain * costs.idle() + calibration.offset;
            prices.gain = calibration.gain;
        }
        Some(account)
    }
}
