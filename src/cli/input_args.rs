//! The input of the commands that learn from the past: a recording, or an aggregator's history.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::history_args::HistoryArgs;
pub use super::recording_args::Input;
use super::recording_args::RecordingArgs;
use crate::types::Window;

/// More nodes of one group teach a model little that is new.
const MAX_NODES: usize = 8;

#[derive(clap::Args, Clone, Debug)]
pub struct InputArgs {
    #[command(flatten)]
    pub recording: RecordingArgs,
    #[command(flatten)]
    pub history: HistoryArgs,
}

impl InputArgs {
    /// The files that are read, which no output may replace.
    pub fn files(&self) -> Vec<PathBuf> {
        self.recording.files()
    }

    /// Of a history, it takes one node. Says on stderr what it recognised or assumed.
    pub fn load(&self) -> Result<Input> {
        match self.history.is_given() {
            true => Ok(self.load_history(1)?.remove(0)),
            false => self.recording.load(),
        }
    }

    /// As [`Self::load`], but with several nodes of a group's history. Never empty.
    pub fn load_nodes(&self) -> Result<Vec<Input>> {
        match self.history.is_given() {
            true => self.load_history(MAX_NODES),
            false => Ok(vec![self.recording.load()?]),
        }
    }

    fn load_history(&self, most_nodes: usize) -> Result<Vec<Input>> {
        let mut inputs = Vec::new();
        for (name, windows) in self
            .history
            .read(most_nodes, self.recording.times.range()?)?
        {
            let input = self.stored(format!("{} on {}", name.service, name.node), windows)?;
            let (count, start) = (input.windows.len(), input.windows[0].start);
            tracing::info!("read {count} windows of {}, from {start}", input.name);
            inputs.push(input);
        }
        Ok(inputs)
    }

    /// An input of windows from history, at the width that was asked for.
    pub fn stored(&self, name: String, mut windows: Vec<Window>) -> Result<Input> {
        let stored = windows[0].seconds;
        if let Some(seconds) = self.recording.log_args.window {
            ensure!(
                seconds % stored == 0,
                "--window {seconds} is no multiple of the history's {stored} s"
            );
            windows = Window::roll_up(&windows, seconds);
        }
        let cpu = windows.iter().rev().find_map(|window| window.cpu);
        Ok(Input {
            name,
            capacity: cpu.map(|cpu| cpu.capacity.into()),
            ..self.recording.input(Path::new(""), windows)
        })
    }
}
