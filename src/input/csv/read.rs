//! Reads a whole file as a stream, into one series.

use std::io::{Cursor, Read};
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use csv::StringRecord;
use encoding_rs_io::DecodeReaderBytesBuilder;
use jiff::tz::TimeZone;

use super::layout::{CsvLayout, RowFilter};
use super::records::{MAX_ROW_BYTES, Records, UnixLines};
use super::repeats::{self, Labels, TimedRow};
use crate::input::series::{MetricKind, MetricSeries, typical_step};
use crate::types::Timestamp;

/// The start of the file, which settles how its dates and numbers are written.
const HEAD_BYTES: u64 = 16 << 20;
/// Three months of seconds. With the next, it bounds the memory and time that a small archive takes.
const MAX_ROWS: usize = 8_000_000;
const MAX_BYTES: u64 = 512 << 20;

/// What the user says of a file. By default, nothing.
#[derive(Clone, Debug, Default)]
pub struct CsvOptions<'a> {
    pub column: Option<&'a str>,
    pub filters: &'a [RowFilter],
    pub kind: Option<MetricKind>,
    /// The zone of times that name none, if it is known.
    pub zone: Option<TimeZone>,
    /// The step of a file that has no times. With it, rows that share a time may be averaged.
    pub window_seconds: Option<u32>,
    pub range: Option<Range<Timestamp>>,
}

/// Reads UTF-8, or UTF-16 with a byte order mark.
pub fn read(file: impl Read, options: &CsvOptions<'_>) -> Result<MetricSeries> {
    let text = DecodeReaderBytesBuilder::new()
        .encoding(Some(encoding_rs::UTF_8))
        .bom_override(true)
        .build(file);
    let mut text = UnixLines::new(text.chain(&b"\n"[..]));
    let mut head = Vec::new();
    text.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
    let is_long = |line: &[u8]| line.len() as u64 >= MAX_ROW_BYTES;
    if let Some(index) = head.split(|&byte| byte == b'\n').position(is_long) {
        let (line, most) = (index + 1, MAX_ROW_BYTES >> 20);
        anyhow::bail!("line {line}: a row may hold at most {most} MiB");
    }
    let whole = memchr::memrchr(b'\n', &head).map_or(0, |end| end + 1);
    let layout = CsvLayout::of(
        str::from_utf8(&head[..whole])?,
        options.column,
        options.filters,
    )?;
    ensure!(
        layout.has_times() || options.window_seconds.is_some(),
        "it has no column of times; name one `timestamp`, or give the seconds between rows with --window"
    );

    let lines_above = memchr::memchr_iter(b'\n', &head[..layout.data_start]).count() as u64;
    let mut head = Cursor::new(head);
    head.set_position(layout.data_start as u64);
    let records = Records::new(head.chain(text), layout.separator());
    let (rows, labels) = read_rows(records, &layout, lines_above, options)?;
    to_series(rows, &labels, &layout, options)
}

fn read_rows(
    mut records: Records<impl Read>,
    layout: &CsvLayout,
    lines_above: u64,
    options: &CsvOptions<'_>,
) -> Result<(Vec<TimedRow>, Labels)> {
    let (mut rows, mut labels) = (Vec::new(), Labels::default());
    let mut record = StringRecord::new();
    for count in 0.. {
        let next_line = lines_above + records.progress().0 + 1;
        let is_read = records.read(&mut record);
        if !is_read.with_context(|| format!("line {next_line}"))? {
            break;
        }
        let (lines, bytes) = records.progress();
        ensure!(
            count < MAX_ROWS && bytes <= MAX_BYTES,
            "a CSV file may hold at most {MAX_ROWS} rows and {} MiB",
            MAX_BYTES >> 20
        );
        if layout.is_data(&record) {
            let row = layout.row(&record);
            let row = row.with_context(|| format!("line {}", lines_above + lines))?;
            let nominal = rows.len() as i64 * i64::from(options.window_seconds.unwrap_or(1));
            rows.push(TimedRow {
                time: row.time.unwrap_or(Timestamp::from_seconds(nominal)),
                value: row.value.unwrap_or(f64::NAN),
                label: labels.number(layout.label(&record)),
                is_local: row.is_local,
            });
        }
    }
    Ok((rows, labels))
}

fn to_series(
    mut rows: Vec<TimedRow>,
    labels: &Labels,
    layout: &CsvLayout,
    options: &CsvOptions<'_>,
) -> Result<MetricSeries> {
    ensure!(
        !rows.is_empty() || options.filters.is_empty(),
        "no row matches --where"
    );
    if let Some(zone) = &options.zone {
        repeats::place_in_zone(&mut rows, zone);
    }
    rows.sort_unstable_by_key(|row| row.time);
    let step = typical_step(&Vec::from_iter(rows.iter().map(|row| row.time)));
    if layout.is_stamped_at_end() {
        let step = step.round() as i64;
        rows.iter_mut()
            .for_each(|row| row.time = row.time.plus_seconds(-step));
    }
    if let (Some(range), Some(first), Some(last)) = (&options.range, rows.first(), rows.last()) {
        let (first, last) = (first.time, last.time);
        rows.retain(|row| range.contains(&row.time));
        ensure!(
            !rows.is_empty(),
            "it runs from {first} to {last}, so --since and --until leave nothing"
        );
    }
    let is_zone_assumed = options.zone.is_none() && rows.iter().any(|row| row.is_local);
    repeats::check_labels(&rows, labels)?;
    if is_zone_assumed {
        repeats::check_summer_time(&rows, step)?;
    }
    if options.window_seconds.is_none() {
        repeats::check_shared_times(&rows)?;
    }
    let readings = rows.into_iter();
    let readings = readings.map(|row| (row.time, Some(row.value).filter(|value| !value.is_nan())));
    let mut series = MetricSeries::new(layout.column.clone(), readings, step, options.kind)?;
    series.is_percent = layout.is_percent;
    series.is_zone_assumed = is_zone_assumed;
    Ok(series)
}
