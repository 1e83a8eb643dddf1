//! Running a model's networks over a service's windows.

use std::sync::Arc;

use super::features::{Basis, Encoder, FeatureLayout, Frame};
use super::past::{Pasts, ReplayedPasts};
use super::predictors::{LstmRole, QuantileOffsets};
use super::{Model, Network};
use crate::nn::lstm::{Engine, Inference};
use crate::types::{Quantiles, Target, Window};

/// Runs a model over one service's windows. All the work is done in [`Runner::observe`].
pub struct Runner {
    model: Arc<Model>,
    encoder: Encoder,
    frame: Frame,
    /// For each of the model's LSTMs: what runs it, and its last outputs.
    engines: Vec<(Inference, Vec<f32>)>,
}

/// A runner that has no forecaster beside it, and so keeps the targets' pasts itself.
pub struct Replay {
    runner: Runner,
    pasts: ReplayedPasts,
}

impl Replay {
    pub fn new(model: Arc<Model>) -> Self {
        Self {
            runner: Runner::new(model),
            pasts: ReplayedPasts::default(),
        }
    }

    /// Takes the next window, and gives the runner to ask about it.
    pub fn observe(&mut self, window: &Window) -> &Runner {
        self.runner.observe(window, &self.pasts.observe(window));
        &self.runner
    }
}

impl Runner {
    pub fn new(model: Arc<Model>) -> Self {
        let lstms = model.contents().lstms.iter();
        Self {
            encoder: Encoder::new(&model.contents().layout),
            frame: Frame::default(),
            engines: lstms
                .map(|lstm| (model.engine.inference(&lstm.net), Vec::new()))
                .collect(),
            model,
        }
    }

    pub fn model(&self) -> &Arc<Model> {
        &self.model
    }

    /// Takes the next window, with the pasts that include it. A window of another width than the
    /// model's is ignored.
    pub fn observe(&mut self, window: &Window, pasts: &Pasts) {
        let contents = self.model.contents();
        if window.seconds != contents.layout.window_seconds {
            return;
        }
        self.encoder
            .encode(&contents.layout, window, pasts, &mut self.frame);
        for (lstm, (engine, outputs)) in contents.lstms.iter().zip(&mut self.engines) {
            outputs.clear();
            match engine.advance(&lstm.net, lstm.role.inputs(&contents.layout, &self.frame)) {
                Ok(fresh) => outputs.extend_from_slice(fresh),
                Err(error) => {
                    tracing::warn!("the GPU failed, so an LSTM moves to the CPU: {error:#}");
                    *engine = Engine::Kernels.inference(&lstm.net);
                }
            }
        }
    }

    /// Ordered, finite and not negative. Horizon 0 is the LSTM's estimate from the requests alone.
    /// `None` if the model was not trained for this, or what it would read is missing.
    pub fn predict(
        &self,
        network: Network,
        target: Target,
        horizon_steps: u32,
    ) -> Option<Quantiles> {
        let index = || self.layout().forecast_index(target, horizon_steps);
        let (basis, offsets) = match (network, horizon_steps) {
            (Network::Lstm, 0) => {
                self.read_lstm(LstmRole::Estimate, self.layout().position(target)?)?
            }
            (Network::Lstm, _) if self.layout().has_log() => {
                self.read_lstm(LstmRole::Forecast, index()?)?
            }
            // A bare series has no requests, so the two LSTMs are one.
            (Network::Lstm | Network::HistoryLstm, _) => {
                self.read_lstm(LstmRole::History, index()?)?
            }
            (Network::Cgp, _) => self.read_cgp(target, horizon_steps, index()?)?,
        };
        let ceiling = match target {
            Target::Cpu => self.encoder.capacity().max(basis.base),
            Target::ErrorRate => 1.0,
            _ => f32::INFINITY,
        };
        let values = offsets.map(|offset| basis.base + basis.unit * offset);
        let [p10, p50, p90] = values.map(|value| value.clamp(0.0, ceiling).into());
        values
            .iter()
            .all(|value| value.is_finite())
            .then_some(Quantiles { p10, p50, p90 })
    }

    /// The share of the last window's requests whose template training never saw.
    pub fn unknown_share(&self) -> f64 {
        self.encoder
            .traffic()
            .map_or(0.0, |traffic| traffic.unknown_share.into())
    }

    fn layout(&self) -> &FeatureLayout {
        &self.model.contents().layout
    }

    fn read_lstm(&self, role: LstmRole, index: usize) -> Option<(&Basis, QuantileOffsets)> {
        let mut lstms = self.model.contents().lstms.iter().zip(&self.engines);
        let (lstm, (_, outputs)) =
            lstms.find(|(lstm, (_, outputs))| lstm.role == role && !outputs.is_empty())?;
        let basis = role.bases(&self.frame)[index].as_ref()?;
        Some((basis, lstm.offsets(self.layout(), outputs, index, basis)))
    }

    fn read_cgp(
        &self,
        target: Target,
        horizon: u32,
        index: usize,
    ) -> Option<(&Basis, QuantileOffsets)> {
        let mut cgps = self.model.contents().cgps.iter();
        let cgp = cgps.find(|cgp| (cgp.target, cgp.horizon) == (target, horizon))?;
        let basis = self.frame.forecasts.get(index)?.as_ref()?;
        Some((
            basis,
            cgp.band
                .around(self.layout().design().cgp_point(cgp, &self.frame, basis)),
        ))
    }
}
