//! Reads the rows of a table whose columns are known.

use anyhow::{Context, Result, anyhow, ensure};
use csv::StringRecord;

use super::number::{DecimalMark, is_gap, is_number};
use super::table::{CsvHead, TimeColumn, filled_width, is_percent, quoted, records};
use super::time::TimeStyle;
use crate::types::Timestamp;

const SUMMARY_WORDS: [&str; 9] = [
    "total", "totals", "sum", "average", "avg", "mean", "min", "max", "```",
];

/// How to read the rows of one file.
#[derive(Clone, Debug)]
pub struct CsvLayout {
    /// The header of the value column.
    pub column: String,
    pub is_percent: bool,
    /// Where the first row of data starts.
    pub data_start: usize,
    separator: u8,
    width: usize,
    time: Option<TimeColumn>,
    value: usize,
    decimal_mark: DecimalMark,
}

/// A row of data. Either field is `None` if the file has no such column or the cell is a gap.
pub struct CsvRow {
    pub time: Option<Timestamp>,
    pub value: Option<f64>,
}

impl CsvLayout {
    /// `column` is by default `cpu`, or the only one that could be meant.
    pub fn detect(text: &str, column: Option<&str>) -> Result<Self> {
        ensure!(!text.trim().is_empty(), "the file is empty");
        ensure!(
            !text.bytes().take(16).any(|byte| byte == 0),
            "this is not UTF-8 text; save it as CSV UTF-8"
        );
        let table = CsvHead::find(text).context("it has no rows of numbers")?;
        let time = table.time_column();
        let value = table.value_column(time.as_ref(), column)?;
        let mut layout = Self {
            column: table.names[value].clone(),
            is_percent: is_percent(&table.names[value])
                || table.cells(value).any(|cell| cell.ends_with('%')),
            data_start: table.rows[0].position().map_or(0, |at| at.byte() as usize),
            separator: table.separator,
            width: table.names.len(),
            time,
            value,
            decimal_mark: DecimalMark::Point,
        };
        layout.settle_styles(&text[layout.data_start..])?;
        Ok(layout)
    }

    pub fn has_times(&self) -> bool {
        self.time.is_some()
    }

    /// The rows of data in a text, each with its byte position. Blank rows, repeated headers and
    /// totals are left out.
    pub fn rows<'a>(&'a self, text: &'a str) -> impl Iterator<Item = (usize, Result<CsvRow>)> {
        records(text, self.separator)
            .filter(|record| !self.is_furniture(record))
            .map(|record| {
                let position = record.position().map_or(0, |at| at.byte() as usize);
                (position, self.row(&record))
            })
    }

    fn settle_styles(&mut self, data: &str) -> Result<()> {
        let (mut values, mut times) = (Vec::new(), Vec::new());
        for record in records(data, self.separator) {
            values.extend(record.get(self.value).map(Box::<str>::from));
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
            time.style = TimeStyle::of(times.iter().map(String::as_str)).map_err(|cell| {
                anyhow!("the date {cell:?} could put the day or the month first; save dates as YYYY-MM-DD")
            })?;
        }
        Ok(())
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
        let is_header = record.get(self.value) == Some(&self.column) && !is_number(&self.column);
        !has_time && (is_header || first.starts_with('#') || record.iter().any(is_summary))
    }

    fn row(&self, record: &StringRecord) -> Result<CsvRow> {
        let width = filled_width(record);
        ensure!(
            width <= self.width,
            "it has {width} fields where the table has {}; quote numbers that hold a comma",
            self.width
        );
        let time = self.time.as_ref().map(|time| {
            let cell = time.cell(record);
            let parsed = time.style.parse(&cell);
            parsed.with_context(|| {
                format!(
                    "{} is not a time; use Unix time or YYYY-MM-DD HH:MM:SS",
                    quoted(&cell)
                )
            })
        });
        let cell = record.get(self.value).unwrap_or_default();
        let value = self
            .decimal_mark
            .parse(cell)
            .filter(|value| value.abs() < f32::MAX.into());
        ensure!(
            value.is_some() || is_gap(cell),
            "{} in column {:?} is not a number",
            quoted(cell),
            self.column
        );
        Ok(CsvRow {
            time: time.transpose()?,
            value,
        })
    }
}
