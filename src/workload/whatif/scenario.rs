//! The load that is asked about, made from the load that was seen.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use anyhow::{Result, bail};
use foldhash::HashMap;
use serde::Serialize;

use crate::types::{Template, TemplateCount, Window};
use crate::workload::arrivals::SHIFT_SECONDS;
use crate::workload::pattern;

/// Beyond this many shifted copies of a template's traffic, each copy counts for more than one.
const MOST_LAYERS: usize = 16;

const LARGEST_BOOST: f64 = 1e6;

/// `PATTERN=FACTOR`: multiplies the rate of the templates that match.
#[derive(Clone, Debug, Serialize)]
pub struct Boost {
    pub pattern: String,
    pub factor: f64,
}

impl FromStr for Boost {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = text.rsplit_once('=').and_then(|(pattern, factor)| {
            let factor = factor
                .trim()
                .parse()
                .ok()
                .filter(|f| (0.0..=LARGEST_BOOST).contains(f))?;
            Some(Self {
                pattern: pattern.trim().to_owned(),
                factor,
            })
        });
        parsed.ok_or_else(|| format!("expected PATTERN=FACTOR with a factor from 0 to {LARGEST_BOOST}, as in 'GET /checkout*=5'"))
    }
}

/// What each template's rate is multiplied by.
///
/// Like generated arrivals, a multiple of a template's traffic is shifted copies of it, laid over one
/// another. Requests that were turned away count as wanted.
#[derive(Clone, Debug)]
pub struct Factors {
    scale: f64,
    boosts: HashMap<Template, f64>,
}

impl Factors {
    /// Boosts multiply the scale, and one another where they overlap.
    pub fn new(templates: &[Template], scale: f64, boosts: &[Boost]) -> Result<Self> {
        let mut factors = vec![1.0; templates.len()];
        for boost in boosts {
            for index in pattern::find(&boost.pattern, templates)? {
                factors[index] *= boost.factor;
            }
        }
        if factors.iter().all(|&factor| factor == 0.0) {
            bail!("the boosts leave no traffic");
        }
        Ok(Self {
            scale,
            boosts: templates.iter().cloned().zip(factors).collect(),
        })
    }

    /// Today's traffic.
    pub fn unchanged() -> Self {
        Self {
            scale: 1.0,
            boosts: HashMap::default(),
        }
    }

    pub fn of(&self, template: &Template) -> f64 {
        self.scale * self.boosts.get(template).unwrap_or(&1.0)
    }

    pub fn times(&self, multiple: f64) -> Self {
        Self {
            scale: self.scale * multiple,
            boosts: self.boosts.clone(),
        }
    }

    /// For each window of the load, the sum of `value` over its requests, per second.
    pub fn per_second(&self, windows: &[Window], value: impl Fn(&Template) -> f64) -> Vec<f64> {
        let mut by_layers: BTreeMap<usize, Vec<f64>> = BTreeMap::new();
        for (index, window) in windows.iter().enumerate() {
            for count in &window.templates {
                let factor = self.of(&count.template);
                let series = by_layers
                    .entry(layers(factor))
                    .or_insert_with(|| vec![0.0; windows.len()]);
                series[index] += factor * value(&count.template) * count.total() as f64
                    / f64::from(window.logged_seconds);
            }
        }
        let laid_over = |index| {
            let mean = |(&layers, series): (&usize, &Vec<f64>)| {
                sources(index, layers, windows)
                    .map(|source| series[source])
                    .sum::<f64>()
                    / layers as f64
            };
            by_layers.iter().map(mean).sum()
        };
        (0..windows.len()).map(laid_over).collect()
    }

    /// The load, window by window.
    pub fn load<'a>(&'a self, windows: &'a [Window]) -> impl Iterator<Item = Window> + 'a {
        let factors = self
            .boosts
            .values()
            .chain([&1.0])
            .map(|boost| boost * self.scale);
        let layer_counts: BTreeSet<usize> = factors.map(layers).collect();
        // Fractions of a request are carried forward, so that rare templates keep their rate.
        let mut owed: HashMap<&Template, f64> = HashMap::default();
        windows.iter().enumerate().map(move |(index, window)| {
            let mut loaded = Window {
                logged_seconds: window.logged_seconds,
                ..Window::unknown(window.start, window.seconds)
            };
            for &layer_count in &layer_counts {
                for count in sources(index, layer_count, windows)
                    .flat_map(|source| &windows[source].templates)
                {
                    let factor = self.of(&count.template);
                    if layers(factor) == layer_count {
                        let owed = owed.entry(&count.template).or_default();
                        *owed += count.total() as f64 * factor / layer_count as f64;
                        let served = (*owed + 0.5) as u32;
                        *owed -= f64::from(served);
                        loaded.templates.push(TemplateCount {
                            template: count.template.clone(),
                            served,
                            rejected: 0,
                        });
                    }
                }
            }
            loaded.templates.retain(|count| count.served > 0);
            loaded.sort_templates();
            loaded
        })
    }
}

fn layers(factor: f64) -> usize {
    (factor.ceil() as usize).clamp(1, MOST_LAYERS)
}

/// The windows whose traffic is laid over one another at `index`, spread evenly around it.
fn sources(index: usize, layers: usize, windows: &[Window]) -> impl Iterator<Item = usize> {
    let span = ((SHIFT_SECONDS / windows[index].seconds) as usize).min(windows.len());
    let first = index + windows.len() - (layers - 1) * span / layers / 2;
    (0..layers).map(move |layer| (first + layer * span / layers) % windows.len())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::Timestamp;

    #[test]
    fn a_boost_splits_at_its_last_equals_sign() {
        let boost: Boost = "GET /?s=*=2.5".parse().unwrap();
        assert_eq!((boost.pattern.as_str(), boost.factor), ("GET /?s=*", 2.5));
        for bad in ["GET /a", "GET /a=", "GET /a=-1", "GET /a=nan", "GET /a=inf"] {
            assert!(bad.parse::<Boost>().is_err(), "{bad}");
        }
    }

    #[test]
    fn each_template_grows_by_its_factor_however_rare_it_is() {
        let templates = ["GET /", "GET /checkout/{id}"].map(Template::new);
        let window = |second: i64| {
            let counts = [(9, 1), (u32::from(second % 10 == 0), 0)]
                .into_iter()
                .zip(templates.clone());
            let counts = counts.map(|((served, rejected), template)| TemplateCount {
                template,
                served,
                rejected,
            });
            Window {
                templates: counts.collect(),
                ..Window::unknown(Timestamp::from_seconds(second), 1)
            }
        };
        let windows: Vec<Window> = (0..200).map(window).collect();
        let factors = Factors::new(&templates, 3.0, &["GET /check*=0.5".parse().unwrap()]).unwrap();
        let total = |multiple, template: &Template| -> u64 {
            let factors = factors.times(multiple);
            let counts = factors.load(&windows).flat_map(|window| window.templates);
            counts
                .filter(|count| count.template == *template)
                .map(|count| count.total())
                .sum()
        };
        assert_eq!(
            templates.each_ref().map(|template| total(1.0, template)),
            [6000, 30]
        );
        assert_eq!(
            templates
                .each_ref()
                .map(|template| total(1.0 / 6.0, template)),
            [1000, 5]
        );
    }
}
