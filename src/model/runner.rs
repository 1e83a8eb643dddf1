use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::Result;

use super::features::{Basis, Encoder, FeatureLayout, Frame};
use super::predictors::{LstmRole, QuantileOffsets};
use super::{Model, Network};
use crate::nn::lstm::{Lstm, SparseRows, StreamingPass, TensorPass};
use crate::types::{Quantiles, Target, Timestamp, Window};

/// Runs a model over one service's windows. All the work is done in [`Runner::observe`].
///
/// It keeps running levels and earlier cycles, so it does better once it has seen some history.
pub struct Runner {
    model: Arc<Model>,
    encoder: Encoder,
    frame: Frame,
    /// For each of the model's LSTMs: what runs it, and its last outputs.
    engines: Vec<(Engine, Vec<f32>)>,
}

enum Engine {
    Kernels(StreamingPass),
    /// With the rows of the last sequence.
    Tensors(TensorPass, VecDeque<Vec<(u32, f32)>>),
}

impl Engine {
    fn new(net: &Lstm, gpu: Option<&candle_core::Device>) -> Self {
        match gpu {
            None => Self::Kernels(StreamingPass::new(net)),
            Some(gpu) => Self::Tensors(
                TensorPass::new(gpu.clone()),
                vec![Vec::new(); net.shape().steps].into(),
            ),
        }
    }

    fn advance(&mut self, net: &Lstm, row: &[(u32, f32)]) -> Result<&[f32]> {
        match self {
            Self::Kernels(stream) => Ok(stream.advance(net, row)),
            Self::Tensors(pass, sequence) => {
                sequence.pop_front();
                sequence.push_back(row.to_vec());
                let mut rows = SparseRows::new();
                sequence
                    .iter()
                    .for_each(|row| rows.push(row.iter().copied()));
                Ok(pass.forward(net, &rows, &[rows.len() - 1], None)?)
            }
        }
    }
}

impl Runner {
    pub fn new(model: Arc<Model>) -> Self {
        let lstms = model.contents().lstms.iter();
        Self {
            encoder: Encoder::new(&model.contents().layout),
            frame: Frame::default(),
            engines: lstms
                .map(|lstm| (Engine::new(&lstm.net, model.gpu.as_ref()), Vec::new()))
                .collect(),
            model,
        }
    }

    pub fn model(&self) -> &Arc<Model> {
        &self.model
    }

    /// Spares a new runner the wait for its levels and cycles: see [`Encoder::recall`].
    pub fn recall<'a>(&mut self, last_start: Timestamp, past: impl Fn(Target) -> &'a [f32]) {
        self.encoder
            .recall(&self.model.contents().layout, last_start, past);
    }

    /// Takes the next window; gaps are fine. A window of another width than the model's is ignored.
    pub fn observe(&mut self, window: &Window) {
        let contents = self.model.contents();
        if window.seconds != contents.layout.window_seconds {
            return;
        }
        self.encoder.observe(&contents.layout, window);
        self.encoder.encode(&contents.layout, &mut self.frame);
        for (lstm, (engine, outputs)) in contents.lstms.iter().zip(&mut self.engines) {
            outputs.clear();
            match engine.advance(
                &lstm.net,
                lstm.role.inputs(contents.layout.preset, &self.frame),
            ) {
                Ok(fresh) => outputs.extend_from_slice(fresh),
                Err(error) => {
                    tracing::warn!("the GPU failed, so an LSTM moves to the CPU: {error:#}");
                    *engine = Engine::new(&lstm.net, None);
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

    /// The cost model's closest figure for the last window's CPU, up to capacity. It reads the
    /// requests and their summed latency, and never the CPU itself.
    pub fn cpu_estimate(&self) -> Option<f64> {
        let estimate = self.model.costs()?.estimate(self.encoder.traffic()?);
        finite(estimate.min(self.encoder.capacity()))
    }

    /// The CPU for the last window's served requests, by their templates' costs, with no ceiling.
    pub fn served_cost(&self) -> Option<f64> {
        finite(self.model.costs()?.served(self.encoder.traffic()?))
    }

    /// The same with the rejected requests too.
    pub fn demand(&self) -> Option<f64> {
        finite(self.model.costs()?.demand(self.encoder.traffic()?))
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
        Some((
            basis,
            lstm.offsets(self.layout().preset, outputs, index, basis),
        ))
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
                .around(cgp.point(self.layout().preset, &self.frame, basis)),
        ))
    }
}

fn finite(value: f32) -> Option<f64> {
    value.is_finite().then_some(value.into())
}
