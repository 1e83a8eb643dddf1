//! The sampled windows as the networks see them, each with what came after.

use super::sample::{NodeSample, TrainingSample};
use crate::model::features::{Basis, Encoder, FeatureLayout, Frame};
use crate::model::past::{ReplayedPasts, measured};
use crate::model::predictors::{Band, Label, LstmRole};
use crate::stats::{mean, quantile};
use crate::types::Target;

/// The length of the LSTMs' sequences, as published.
pub const SEQUENCE: usize = 15;
/// The most windows replayed, in all, to fill the targets' pasts before the stretches.
const MAX_LEAD_IN: usize = 300_000;
/// A window counts at most this many times as much as its node's usual one.
const MAX_WEIGHT: f32 = 30.0;

pub struct Dataset<'a> {
    pub layout: &'a FeatureLayout,
    /// Each example comes after the rest of its sequence.
    pub frames: Vec<Frame>,
    pub fitting: Vec<Example>,
    pub validation: Vec<Example>,
}

pub struct Example {
    /// Its place in `frames`.
    pub frame: usize,
    estimates: Vec<Option<Label>>,
    forecasts: Vec<Option<Label>>,
    /// What a sliding CGP network is to predict: the first target's next values, up to a gap.
    pub next_values: Vec<Label>,
}

impl Example {
    /// In the order of the role's bases.
    pub fn labels(&self, role: LstmRole) -> &[Option<Label>] {
        match role {
            LstmRole::Estimate => &self.estimates,
            _ => &self.forecasts,
        }
    }
}

impl<'a> Dataset<'a> {
    pub fn new(sample: &TrainingSample, layout: &'a FeatureLayout) -> Self {
        let stretches: usize = sample.nodes.iter().map(|node| node.stretches.len()).sum();
        let lead_in = (MAX_LEAD_IN / stretches).clamp(200, ReplayedPasts::MEMORY_STEPS);
        let mut dataset = Self {
            layout,
            frames: Vec::new(),
            fitting: Vec::new(),
            validation: Vec::new(),
        };
        for node in &sample.nodes {
            let mut examples = dataset.encode(node, lead_in);
            weigh(&mut examples, |example| &mut example.estimates);
            weigh(&mut examples, |example| &mut example.forecasts);
            let fitted = node
                .stretches
                .iter()
                .cloned()
                .flatten()
                .filter(|&index| index < node.validation_from);
            dataset
                .validation
                .extend(examples.split_off(fitted.count()));
            dataset.fitting.extend(examples);
        }
        dataset
    }

    fn encode(&mut self, node: &NodeSample, lead_in: usize) -> Vec<Example> {
        let mut encoder = Encoder::new(self.layout);
        let (mut pasts, mut next) = (ReplayedPasts::default(), 0);
        let mut examples = Vec::new();
        self.frames
            .resize(self.frames.len() + SEQUENCE - 1, Frame::default());
        for stretch in &node.stretches {
            if stretch.start - next > lead_in {
                (pasts, next) = (ReplayedPasts::default(), stretch.start - lead_in);
            }
            for index in next..stretch.end {
                let pasts = pasts.observe(node.windows[index]);
                if index + SEQUENCE > stretch.start {
                    let mut frame = Frame::default();
                    encoder.encode(self.layout, node.windows[index], &pasts, &mut frame);
                    self.frames.push(frame);
                }
                if index >= stretch.start {
                    examples.push(self.example(node, index));
                }
            }
            next = stretch.end;
        }
        examples
    }

    /// For the newest frame. The labels' weights are still plain units.
    fn example(&self, node: &NodeSample, index: usize) -> Example {
        let frame = self.frames.len() - 1;
        let label = |basis: &Option<Basis>, target: Target, horizon: u32| {
            let later = node.later(index, horizon)?;
            // Nothing that is held back may be an answer in fitting.
            if index < node.validation_from && later >= node.validation_from {
                return None;
            }
            let slowness = if (target, horizon) == (Target::Cpu, 0) {
                node.slowness
            } else {
                1.0
            };
            let (basis, value) = (
                basis.as_ref()?,
                measured(node.windows[later], target)? / slowness,
            );
            let most = self.layout.preset.settings().farthest_answer;
            Some(Label {
                offset: basis.offset_of(value).clamp(-most, most),
                weight: basis.unit,
            })
        };
        let estimates = self.frames[frame].estimates.iter().zip(&self.layout.scales);
        let forecasts = self.frames[frame]
            .forecasts
            .iter()
            .zip(self.layout.forecasts());
        let points = self
            .layout
            .preset
            .settings()
            .cgp
            .sliding_points
            .unwrap_or(0) as u32;
        let next = |horizon| {
            label(
                self.frames[frame].forecasts.first()?,
                self.layout.scales[0].target,
                horizon,
            )
        };
        Example {
            frame,
            next_values: (1..=points).map_while(next).collect(),
            estimates: estimates
                .map(|(basis, scale)| label(basis, scale.target, 0))
                .collect(),
            forecasts: forecasts
                .map(|(basis, (target, horizon))| label(basis, target, horizon))
                .collect(),
        }
    }

    /// The examples of one prediction that have an answer.
    pub fn labelled<'b>(
        &'b self,
        examples: &'b [Example],
        role: LstmRole,
        index: usize,
    ) -> impl Iterator<Item = (&'b Frame, &'b Basis, Label)> {
        examples.iter().filter_map(move |example| {
            let frame = &self.frames[example.frame];
            Some((
                frame,
                role.bases(frame)[index].as_ref()?,
                example.labels(role)[index]?,
            ))
        })
    }
}

/// Divides one node's weights by their mean, so that a large node counts as much as a small one.
fn weigh(examples: &mut [Example], labels: fn(&mut Example) -> &mut Vec<Option<Label>>) {
    for index in 0..examples
        .first_mut()
        .map_or(0, |example| labels(example).len())
    {
        let usual = mean(
            examples
                .iter_mut()
                .filter_map(|example| Some(labels(example)[index]?.weight)),
        );
        for label in examples
            .iter_mut()
            .filter_map(|example| labels(example)[index].as_mut())
        {
            label.weight = (label.weight / usual.unwrap_or(1.0)).min(MAX_WEIGHT);
        }
    }
}

/// From the answers less a network's predictions.
pub fn band(residuals: &[f32]) -> Band {
    let at = |share| quantile(residuals.iter().copied(), share).unwrap_or(0.0);
    Band(at(0.1), at(0.9))
}
