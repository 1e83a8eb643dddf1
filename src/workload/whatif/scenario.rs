//! The load that is asked about, made from the load that was seen.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::{Result, bail};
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
#[derive(Clone, Debug)]
pub struct Factors {
    scale: f64,
    boosts: BTreeMap<Template, f64>,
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

    pub fn of(&self, template: &Template) -> f64 {
        self.scale * self.boosts.get(template).unwrap_or(&1.0)
    }

    pub fn times(&self, multiple: f64) -> Self {
        Self {
            scale: self.scale * multiple,
            boosts: self.boosts.clone(),
        }
    }

    /// The load, window by window. Requests that were turned away count as
    /// wanted. Like generated arrivals, it lays shifted copies of the windows over one another.
    pub fn load<'a>(&'a self, windows: &'a [Window]) -> impl Iterator<Item = Window> + 'a {
        let layers_of = |factor: f64| (factor.ceil() as usize).min(MOST_LAYERS);
        let layers = layers_of(self.scale * self.boosts.values().copied().fold(1.0, f64::max));
        // Fractions of a request are carried forward, so that rare templates keep their rate.
        let mut owed: BTreeMap<&Template, f64> = BTreeMap::new();
        windows.iter().enumerate().map(move |(index, window)| {
            for layer in 0..layers {
                let shift = layer * SHIFT_SECONDS as usize / MOST_LAYERS / window.seconds as usize;
                for count in &windows[(index + shift) % windows.len()].templates {
                    let factor = self.of(&count.template);
                    if layer < layers_of(factor) {
                        let weight = factor / layers_of(factor) as f64;
                        *owed.entry(&count.template).or_default() += count.total() as f64 * weight;
                    }
                }
            }
            let templates =
                owed.iter_mut()
                    .filter(|(_, owed)| **owed >= 0.5)
                    .map(|(&template, owed)| {
                        let served = owed.round();
                        *owed -= served;
                        TemplateCount {
                            template: template.clone(),
                            served: served as u32,
                            rejected: 0,
                        }
                    });
            Window {
                logged_seconds: window.logged_seconds,
                templates: templates.collect(),
                ..Window::unknown(window.start, window.seconds)
            }
        })
    }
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
