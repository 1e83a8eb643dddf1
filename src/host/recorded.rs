//! CPU from a CSV file that another tool appends to.

use anyhow::{Result, bail};

use crate::input::csv::CsvLayout;
use crate::input::series::{infer_capacity, typical_step};
use crate::source::tail::{Sink, Tailer};
use crate::stats::Measurements;
use crate::types::{Flow, MAX_RECORD_BYTES, Timestamp};

/// The step is judged by this many of the latest rows.
const RECENT_ROWS: usize = 16;
const POLLS_PER_SAMPLE: usize = 4;

pub struct RecordedCpu {
    path: String,
    tailer: Tailer<Option<CsvLayout>>,
    rows: RecordedRows,
}

#[derive(Default)]
struct RecordedRows {
    column: Option<String>,
    /// Rows that are not on the timeline yet.
    fresh: Vec<(Timestamp, f64)>,
    recent: Vec<Timestamp>,
    step_seconds: f64,
    highest: f64,
    is_percent: bool,
    /// Why the latest rows could not be read.
    fault: Option<String>,
}

impl RecordedCpu {
    pub fn open(path: &str, column: Option<String>) -> Result<Self> {
        Ok(Self {
            path: path.to_owned(),
            tailer: Tailer::open(&[path.to_owned()], None, true)?,
            rows: RecordedRows {
                column,
                ..RecordedRows::default()
            },
        })
    }

    /// The seconds from one row to the next.
    pub fn step_seconds(&self) -> f64 {
        self.rows.step_seconds
    }

    /// Adds the new rows, and returns the capacity.
    pub fn sample(&mut self, now: Timestamp, timeline: &mut Measurements) -> Result<f32> {
        for _ in 0..POLLS_PER_SAMPLE {
            let progress = self.tailer.poll(now, &mut self.rows);
            self.rows.drain_into(timeline);
            if progress.caught_up {
                break;
            }
        }
        if let Some(problem) = self.tailer.problems().next() {
            bail!("{problem}");
        }
        if let Some(fault) = &self.rows.fault {
            bail!("{}: {fault}", self.path);
        }
        Ok(infer_capacity(self.rows.highest, self.rows.is_percent))
    }
}

impl RecordedRows {
    /// A row covers the step that starts at its time.
    fn drain_into(&mut self, timeline: &mut Measurements) {
        self.recent.extend(self.fresh.iter().map(|row| row.0));
        self.recent
            .drain(..self.recent.len().saturating_sub(RECENT_ROWS));
        self.step_seconds = typical_step(&self.recent);
        let step_micros = (self.step_seconds * 1e6) as i64;
        for (time, value) in self.fresh.drain(..) {
            timeline.push(
                time,
                Timestamp::from_micros(time.micros().saturating_add(step_micros)),
                value,
            );
            self.highest = self.highest.max(value);
        }
    }

    fn read(&mut self, layout: &mut Option<CsvLayout>, mut text: &str) -> Result<()> {
        let layout = match layout {
            Some(layout) => layout,
            None => {
                let found = CsvLayout::detect(text, self.column.as_deref())?;
                anyhow::ensure!(found.has_times(), "it has no column of times");
                text = &text[found.data_start..];
                layout.insert(found)
            }
        };
        self.is_percent = layout.is_percent;
        let mut outcome = Ok(());
        for (_, row) in layout.rows(text) {
            outcome = row.map(|row| self.fresh.extend(row.time.zip(row.value)));
        }
        outcome
    }
}

impl Sink for RecordedRows {
    type Cursor = Option<CsvLayout>;

    fn feed(&mut self, layout: &mut Option<CsvLayout>, bytes: &[u8], _: Flow) -> usize {
        let whole = memchr::memrchr(b'\n', bytes).map_or(0, |newline| newline + 1);
        if whole > 0 {
            let outcome = self.read(layout, &String::from_utf8_lossy(&bytes[..whole]));
            self.fault = outcome.err().map(|error| format!("{error:#}"));
        }
        match (bytes.len() >= MAX_RECORD_BYTES, whole) {
            (true, 0) => bytes.len(),
            // The header is offered again until the rows below it show the layout.
            (false, _) if layout.is_none() => 0,
            _ => whole,
        }
    }
}
