//! Reads the rows of a table whose columns are known.

use std::fmt::Write;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, ensure};
use csv::StringRecord;

use super::column::{ALL_PROCESSORS, OtherColumns, ValueColumns, is_percent};
use super::number::{DecimalMark, is_gap, is_number};
use super::records::{filled_width, records};
use super::table::{CsvHead, TimeColumn, quoted, shell_word};
use super::time::TimeStyle;
use crate::types::Timestamp;

/// The rows that settle how dates and numbers are written. Even seconds then pass a midnight.
const STYLE_ROWS: usize = 200_000;
const SUMMARY_WORDS: [&str; 9] = [
    "total", "totals", "sum", "average", "avg", "mean", "min", "max", "```",
];

/// `COLUMN=VALUE`: only rows with that cell are read.
#[derive(Clone, Debug)]
pub struct RowFilter {
    column: String,
    value: String,
}

impl FromStr for RowFilter {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (column, value) = text
            .split_once('=')
            .ok_or("expected COLUMN=VALUE, as in host=web-1")?;
        Ok(Self {
            column: column.trim().into(),
            value: value.trim().into(),
        })
    }
}

/// How to read the rows of one file.
#[derive(Clone, Debug)]
pub struct CsvLayout {
    /// The header of the value column, or the sum that was asked for.
    pub column: String,
    pub is_percent: bool,
    /// Where the first row of data starts.
    pub data_start: usize,
    separator: u8,
    names: Vec<String>,
    time: Option<TimeColumn>,
    value: ValueColumns,
    /// The cell that a row must have in each of these columns.
    filters: Vec<(usize, String)>,
    labels: Vec<usize>,
    is_sysstat: bool,
    decimal_mark: DecimalMark,
}

/// A row of data. Its time or value is `None` if the file has no such column or the cell is a gap.
pub struct CsvRow {
    pub time: Option<Timestamp>,
    /// Whether the time names no zone, and was read as UTC.
    pub is_local: bool,
    pub value: Option<f64>,
}

impl CsvLayout {
    /// `column` is by default `cpu`, or the only one that could be meant.
    pub fn detect(text: &str, column: Option<&str>) -> Result<Self> {
        Self::of(text, column, &[])
    }

    pub(super) fn of(text: &str, column: Option<&str>, filters: &[RowFilter]) -> Result<Self> {
        ensure!(!text.trim().is_empty(), "the file is empty");
        ensure!(
            !text.bytes().take(16).any(|byte| byte == 0),
            "this is not UTF-8 text; save it as CSV UTF-8"
        );
        let table = CsvHead::find(text).context("it has no rows of numbers")?;
        let time = table.time_column();
        let others = OtherColumns::new(&table, time.as_ref());
        let value = others.value(column)?;
        let first = value.parts[0].0;
        let mut layout = Self {
            column: value.name.clone(),
            is_percent: value.base == 100.0
                || is_percent(&table.names[first])
                || table.cells(first).any(|cell| cell.ends_with('%')),
            data_start: table.rows[0].position().map_or(0, |at| at.byte() as usize),
            separator: table.separator,
            names: table.names.clone(),
            time,
            filters: wanted_cells(&table, &others, filters)?,
            labels: others.labels(&value),
            is_sysstat: others.processor().is_some(),
            value,
            decimal_mark: DecimalMark::Point,
        };
        layout.settle_styles(&text[layout.data_start..])?;
        Ok(layout)
    }

    pub fn has_times(&self) -> bool {
        self.time.is_some()
    }

    pub(super) fn separator(&self) -> u8 {
        self.separator
    }

    /// sysstat stamps each interval when it has passed.
    pub(super) fn is_stamped_at_end(&self) -> bool {
        self.is_sysstat && self.has_times()
    }

    /// The rows of data in a text, each with its byte position.
    pub fn rows<'a>(&'a self, text: &'a str) -> impl Iterator<Item = (usize, Result<CsvRow>)> {
        records(text, self.separator)
            .filter(|record| self.is_data(record))
            .map(|record| {
                let position = record.position().map_or(0, |at| at.byte() as usize);
                (position, self.row(&record))
            })
    }

    fn settle_styles(&mut self, data: &str) -> Result<()> {
        let (mut values, mut times) = (Vec::new(), Vec::new());
        for record in records(data, self.separator).take(STYLE_ROWS) {
            let cells = self
                .value
                .parts
                .iter()
                .filter_map(|part| record.get(part.0));
            let marked = cells.filter(|cell| cell.contains([',', '.']));
            values.extend(marked.map(Box::<str>::from));
            times.extend(self.time.as_ref().map(|time| time.cell(&record)));
        }
        // Spreadsheets separate with semicolons where the comma marks decimals.
        let mark = DecimalMark::of(values.iter().map(|cell| &**cell));
        let mark = mark.or_else(|cell| {
            (self.separator == b';')
                .then_some(DecimalMark::Comma)
                .ok_or(cell)
        });
        self.decimal_mark = mark.map_err(|cell| {
            anyhow!("the comma in {cell:?} could mark decimals or thousands; save the numbers with a decimal point and no thousands separator")
        })?;
        if let Some(time) = &mut self.time {
            let style = TimeStyle::of(&self.names[time.index], times.iter().map(String::as_str));
            time.style = style.map_err(anyhow::Error::msg)?;
        }
        Ok(())
    }

    /// Blank rows, repeated headers, totals and the rows of other series are not.
    pub(super) fn is_data(&self, record: &StringRecord) -> bool {
        let is_wanted = |(index, wanted): &(usize, String)| record.get(*index) == Some(wanted);
        self.filters.iter().all(is_wanted) && !self.is_furniture(record)
    }

    fn is_furniture(&self, record: &StringRecord) -> bool {
        let Some(first) = record.iter().find(|cell| !cell.is_empty()) else {
            return true;
        };
        let time = self.time.as_ref().and_then(|time| record.get(time.index));
        let is_summary = |cell: &str| {
            SUMMARY_WORDS
                .iter()
                .any(|word| cell.trim_end_matches(':').eq_ignore_ascii_case(word))
        };
        let has_time = time.is_some_and(|cell| cell.starts_with(|c: char| c.is_ascii_digit()));
        let is_header = || {
            let index = self.value.parts[0].0;
            record.get(index) == Some(&self.names[index]) && !is_number(&self.names[index])
        };
        // InfluxDB's `#default` may put a time in its column.
        first.starts_with("#default")
            || !has_time && (is_header() || first.starts_with('#') || record.iter().any(is_summary))
    }

    /// The flags that would choose this row's series.
    pub(super) fn label(&self, record: &StringRecord) -> String {
        let mut label = String::new();
        for &index in &self.labels {
            let cell = record.get(index).unwrap_or_default();
            let filter = shell_word(&format!("{}={cell}", self.names[index]));
            _ = write!(label, "--where {filter} ");
        }
        label.pop();
        label
    }

    pub(super) fn row(&self, record: &StringRecord) -> Result<CsvRow> {
        let width = filled_width(record);
        ensure!(
            width <= self.names.len(),
            "it has {width} fields where the table has {}; quote numbers that hold a comma",
            self.names.len()
        );
        let time = self.time.as_ref().map(|time| {
            let cell = time.cell(record);
            time.style.read(&cell).with_context(|| {
                format!(
                    "{} is not a time; use Unix time or YYYY-MM-DD HH:MM:SS",
                    quoted(&cell)
                )
            })
        });
        let mut sum = Some(self.value.base);
        for &(index, sign) in &self.value.parts {
            let cell = record.get(index).unwrap_or_default();
            let value = self.decimal_mark.quantity(cell);
            let value = value.filter(|value| value.abs() < f32::MAX.into());
            ensure!(
                value.is_some() || is_gap(cell),
                "{} in column {:?} is not a number",
                quoted(cell),
                self.names[index]
            );
            sum = sum.zip(value).map(|(sum, value)| sum + sign * value);
        }
        // Rounded shares may add up to a little over 100.
        let is_rounding = |sum: f64| self.value.base > 0.0 && (-1.0..0.0).contains(&sum);
        let time = time.transpose()?;
        Ok(CsvRow {
            time: time.map(|(time, _)| time),
            is_local: time.is_some_and(|(_, is_local)| is_local),
            value: sum.map(|sum| if is_rounding(sum) { 0.0 } else { sum }),
        })
    }
}

/// The user's filters. Of sysstat's rows, those for all processors are wanted unless one is named.
fn wanted_cells(
    table: &CsvHead,
    others: &OtherColumns<'_>,
    filters: &[RowFilter],
) -> Result<Vec<(usize, String)>> {
    let mut cells = Vec::new();
    for RowFilter { column, value } in filters {
        let index = others.named(column).with_context(|| {
            let names = others.names();
            format!("it has no column {column:?} for --where; its columns are {names}")
        })?;
        cells.push((index, value.clone()));
    }
    let is_open = |index: &usize| cells.iter().all(|cell| cell.0 != *index);
    if let Some(index) = others.processor().filter(is_open)
        && let Some(all) = table
            .cells(index)
            .find(|cell| ALL_PROCESSORS.contains(cell))
    {
        cells.push((index, all.into()));
    }
    Ok(cells)
}
