//! The `--device` setting.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::lstm::Engine;

/// Where the LSTMs run. Everything else always runs on the CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Device {
    /// The fastest known, which for networks of this size is the CPU
    #[default]
    Auto,
    /// The CPU, with its widest vector instructions
    Cpu,
    /// The first NVIDIA GPU; needs a build with the `cuda` feature
    Cuda,
}

impl Device {
    /// Fails if it names a GPU that cannot be used.
    pub fn open(self) -> Result<Engine> {
        if self == Self::Auto && cfg!(feature = "cuda") {
            tracing::info!(
                "using the CPU; the GPU is not known to be faster, so it needs --device cuda"
            );
        }
        if self != Self::Cuda {
            return Ok(Engine::Kernels);
        }
        ensure!(
            cfg!(feature = "cuda"),
            "--device cuda needs a build with `--features cuda`; this one runs only on the CPU"
        );
        let gpu = candle_core::Device::new_cuda(0).context("cannot open CUDA device 0")?;
        Ok(Engine::Candle(gpu))
    }
}
