//! Appends the bundled recording to real files, with its times moved to the present.

use std::fmt::Write as _;
use std::fs::File;
use std::io::Write as _;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::daemon;
use crate::types::Timestamp;

const ACCESS_LOG: &[u8] = include_bytes!("../../../demo/access.log.zst");
const METRICS: &str = include_str!("../../../demo/metrics.csv");
pub const PRELOADED_SECONDS: i64 = 20 * 60;
const TICK: Duration = Duration::from_millis(100);

pub struct Replay {
    pub log: LoopedFile,
    pub cpu: LoopedFile,
}

/// One recorded file, which starts over when it ends.
pub struct LoopedFile {
    pub path: String,
    file: File,
    /// Each line's recorded time in milliseconds, and the rest of it.
    lines: Vec<(i64, String)>,
    render: fn(&mut String, i64, &str) -> Result<()>,
    next: usize,
    shift_millis: i64,
    lap_millis: i64,
}

impl Replay {
    pub fn start(directory: &Path, now: Timestamp) -> Result<Self> {
        let (header, rows) = METRICS
            .split_once('\n')
            .context("the recording has a header")?;
        let rows = rows.lines().map(|row| {
            let (seconds, rest) = row.split_once(',')?;
            Some((seconds.parse::<i64>().ok()? * 1000, rest.to_owned()))
        });
        let rows: Vec<_> = rows.collect::<Option<_>>().context("a row has no time")?;
        let requests = String::from_utf8(zstd::decode_all(ACCESS_LOG)?)?;
        let requests = requests.lines().map(|line| {
            let (rest, msec) = line.rsplit_once(' ')?;
            Some((msec.replace('.', "").parse().ok()?, rest.to_owned()))
        });
        let requests = requests
            .collect::<Option<_>>()
            .context("a line has no time")?;

        let lap_millis = rows.len() as i64 * 1000;
        let first = now.floor(1).plus_seconds(-PRELOADED_SECONDS);
        let shift_millis = first.micros() / 1000 - rows[0].0;
        let track = |name, lines, render| {
            let path = directory.join(name);
            anyhow::Ok(LoopedFile {
                file: File::create(&path)?,
                path: path.display().to_string(),
                lines,
                render,
                next: 0,
                shift_millis,
                lap_millis,
            })
        };
        let mut replay = Self {
            log: track("access.log", requests, render_request)?,
            cpu: track("metrics.csv", rows, render_row)?,
        };
        writeln!(replay.cpu.file, "{header}")?;
        replay.write_until(now)?;
        Ok(replay)
    }

    /// Ends only with an error.
    pub async fn run(mut self) -> Result<()> {
        loop {
            tokio::time::sleep(TICK).await;
            self.write_until(daemon::now())?;
        }
    }

    fn write_until(&mut self, now: Timestamp) -> Result<()> {
        self.cpu.write_until(now)?;
        self.log.write_until(now)
    }
}

impl LoopedFile {
    fn write_until(&mut self, now: Timestamp) -> Result<()> {
        let mut text = String::new();
        loop {
            let (recorded, rest) = &self.lines[self.next];
            let millis = recorded + self.shift_millis;
            if millis * 1000 > now.micros() {
                return Ok(self.file.write_all(text.as_bytes())?);
            }
            (self.render)(&mut text, millis, rest)?;
            self.next = (self.next + 1) % self.lines.len();
            if self.next == 0 {
                self.shift_millis += self.lap_millis;
            }
        }
    }
}

fn render_request(text: &mut String, millis: i64, rest: &str) -> Result<()> {
    let (client, rest) = rest.split_once('[').context("a line has no date")?;
    let (_, request) = rest.split_once(']').context("a line has no date")?;
    let date = jiff::Timestamp::from_millisecond(millis)?.strftime("%d/%b/%Y:%H:%M:%S +0000");
    let (seconds, fraction) = (millis / 1000, millis % 1000);
    Ok(writeln!(
        text,
        "{client}[{date}]{request} {seconds}.{fraction:03}"
    )?)
}

fn render_row(text: &mut String, millis: i64, rest: &str) -> Result<()> {
    Ok(writeln!(text, "{},{rest}", millis / 1000)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_recording_starts_over_without_a_gap() {
        let directory = tempfile::tempdir().unwrap();
        let now = Timestamp::from_micros(1_900_000_000_000_000);
        let mut replay = Replay::start(directory.path(), now).unwrap();
        let lap_ends = now.plus_seconds(2100 - PRELOADED_SECONDS);
        replay.write_until(lap_ends).unwrap();

        let log = std::fs::read_to_string(&replay.log.path).unwrap();
        assert_eq!(log.lines().count(), 91_314);
        assert!(log.lines().next().unwrap().ends_with(" 1899998800.205"));
        let cpu = std::fs::read_to_string(&replay.cpu.path).unwrap();
        let last: Vec<_> = cpu.lines().skip(2100).map(|row| &row[..18]).collect();
        assert_eq!(last, ["1900000899,0.37438", "1900000900,0.16942"]);
    }
}
