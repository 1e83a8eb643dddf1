//! The input of the commands that learn from the past: logs with metrics, or a bare series.

use std::io::Read;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::input::csv::{Series, infer_capacity};
use crate::types::Window;

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Input")]
pub struct InputArgs {
    /// A CSV file of times and values, to be used without a log
    #[arg(long, value_name = "CSV", required = true)]
    pub series: Option<PathBuf>,
    /// The CSV's column [default: cpu, or the only one]
    #[arg(long, value_name = "NAME")]
    pub column: Option<String>,
    /// The ceiling of that column, in its own units [default: inferred from the values]
    #[arg(long, value_name = "VALUE", value_parser = positive)]
    pub capacity: Option<f32>,
    /// Seconds in a window
    #[arg(long)]
    pub window: Option<u32>,
}

/// What a command learns from.
#[derive(Clone, Debug)]
pub struct Input {
    /// In order, and never empty. After a long gap the next one starts later than the last ended.
    pub windows: Vec<Window>,
    pub window_seconds: u32,
    /// Whether the windows hold nothing but a column's values, as `cpu`. That target is then called `value`.
    pub is_series: bool,
    /// For titles.
    pub name: String,
    /// The ceiling of `cpu`; `None` if the input has no CPU.
    pub capacity: Option<f64>,
    /// Whether `capacity` was taken from the values, the latest included.
    pub capacity_is_inferred: bool,
}

impl InputArgs {
    pub fn load(&self) -> Result<Input> {
        let path = self.series.as_ref().context("no series")?;
        let mut bytes = Vec::new();
        let mut file =
            std::fs::File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        match path.extension().is_some_and(|extension| extension == "zst") {
            true => bytes = zstd::decode_all(file)?,
            false => _ = file.read_to_end(&mut bytes)?,
        }
        let series = Series::parse(
            &String::from_utf8_lossy(&bytes),
            self.column.as_deref(),
            self.window,
        );
        let series = series.with_context(|| path.display().to_string())?;
        let capacity = self
            .capacity
            .unwrap_or_else(|| infer_capacity(series.highest(), series.is_percent));
        let window_seconds = self.window.unwrap_or(series.step_seconds);
        Ok(Input {
            windows: series.windows(series.span().0, window_seconds, capacity),
            window_seconds,
            is_series: true,
            name: path
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned(),
            capacity: Some(capacity.into()),
            capacity_is_inferred: self.capacity.is_none(),
        })
    }
}

fn positive(text: &str) -> Result<f32, &'static str> {
    let number = text
        .parse::<f32>()
        .ok()
        .filter(|number| number.is_finite() && *number > 0.0);
    number.ok_or("expected a number above 0")
}
