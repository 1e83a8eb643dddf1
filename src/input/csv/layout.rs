//! Finds the table in a CSV file, and its columns of times and values.

use anyhow::{Context, Result, anyhow, bail, ensure};
use csv::{ReaderBuilder, StringRecord, Trim};

use super::number::{DecimalMark, is_gap, is_number};
use super::time::{TimeStyle, is_date, is_recent_unix_time};
use crate::types::Timestamp;

/// On a tie the first wins, since a comma may also be a decimal mark.
const SEPARATORS: [u8; 4] = [b';', b'\t', b'|', b','];
/// The rows that are examined to find the table.
const SAMPLE_ROWS: usize = 200;
const TIME_WORDS: [&str; 10] = [
    "timestamp",
    "time",
    "datetime",
    "date",
    "ts",
    "t",
    "epoch",
    "unixtime",
    "ds",
    "seconds",
];
const SUMMARY_WORDS: [&str; 9] = [
    "total", "totals", "sum", "average", "avg", "mean", "min", "max", "```",
];

/// How to read the rows of one file.
#[derive(Clone, Debug)]
pub struct Layout {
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

#[derive(Clone, Debug)]
struct TimeColumn {
    index: usize,
    name: String,
    /// The column that holds the time of day, if the date stands alone.
    clock: Option<usize>,
    style: TimeStyle,
}

/// A row of data. Either field is `None` if the file has no such column or the cell is a gap.
pub struct Row {
    pub time: Option<Timestamp>,
    pub value: Option<f64>,
}

/// The first rows of data, under one separator.
struct Table {
    separator: u8,
    names: Vec<String>,
    rows: Vec<StringRecord>,
}

impl Layout {
    /// `column` is by default `cpu`, or the only one that could be meant.
    pub fn detect(text: &str, column: Option<&str>) -> Result<Self> {
        ensure!(!text.trim().is_empty(), "the file is empty");
        ensure!(
            !text.bytes().take(16).any(|byte| byte == 0),
            "this is not UTF-8 text; save it as CSV UTF-8"
        );
        let tables = SEPARATORS
            .iter()
            .rev()
            .filter_map(|&separator| Table::find(text, separator));
        let table = tables
            .max_by_key(Table::plausibility)
            .context("it has no rows of numbers")?;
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
    pub fn rows<'a>(&'a self, text: &'a str) -> impl Iterator<Item = (usize, Result<Row>)> {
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
        self.decimal_mark = DecimalMark::of(values.iter().map(|cell| &**cell)).map_err(|cell| {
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
        let is_header = record.get(self.value) == Some(&self.column)
            || self.time.as_ref().is_some_and(|t| time == Some(&t.name));
        !has_time && (is_header || first.starts_with('#') || record.iter().any(is_summary))
    }

    fn row(&self, record: &StringRecord) -> Result<Row> {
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
        Ok(Row {
            time: time.transpose()?,
            value,
        })
    }
}

impl TimeColumn {
    fn cell(&self, record: &StringRecord) -> String {
        let cells = [Some(self.index), self.clock].into_iter().flatten();
        cells
            .filter_map(|index| record.get(index))
            .collect::<Vec<_>>()
            .join(" ")
    }
}

impl Table {
    fn find(text: &str, separator: u8) -> Option<Self> {
        let mut rows: Vec<_> = records(text, separator)
            .filter(|row| filled_width(row) > 0)
            .take(SAMPLE_ROWS)
            .collect();
        // A title or an export's details may hold a number or a date, but fewer than a row of data
        // does, and a row of column names comes after them.
        let counts: Vec<usize> = rows
            .iter()
            .map(|row| row.iter().filter(|cell| is_datum(cell)).count())
            .collect();
        let usual = *counts
            .iter()
            .rev()
            .take(counts.len().div_ceil(2))
            .max()
            .filter(|&&count| count > 0)?;
        let is_header =
            |&index: &usize| counts[index] < usual.min(2) && !rows[index].iter().any(is_date);
        let full = (0..rows.len())
            .find(|&index| counts[index] >= usual.min(2) && counts.get(index + 1) != Some(&0));
        let full = full.or_else(|| counts.iter().position(|&count| count > 0))?;
        // Rows whose value is a gap may come before the first full one.
        let is_gappy = |index: usize| {
            counts[index] > 0
                && rows[index]
                    .iter()
                    .all(|cell| is_datum(cell) || is_gap(cell))
        };
        let first = (0..full)
            .rev()
            .take_while(|&index| {
                is_gappy(index) || !is_header(&index) && rows[index].len() == rows[full].len()
            })
            .last()
            .unwrap_or(full);
        let data = rows.split_off(first);
        let header = choose_header(&rows, &data[0]);
        let width = header
            .map_or(0, StringRecord::len)
            .max(header.map_or(data[0].len(), |_| 0));
        let name = |index: usize| match header.and_then(|header| header.get(index)) {
            Some(name) if !name.is_empty() => name.trim_start_matches(['#', ' ']).to_owned(),
            _ => (index + 1).to_string(),
        };
        Some(Self {
            separator,
            names: (0..width).map(name).collect(),
            rows: data,
        })
    }

    /// The right separator leaves whole dates and numbers, in rows as wide as the header.
    fn plausibility(&self) -> (bool, usize) {
        let is_even = |row: &&StringRecord| filled_width(row) <= self.names.len();
        let clean = |row: &StringRecord| row.iter().all(|cell| !cell.contains([';', '\t', '|']));
        let rows = self.rows.iter().filter(is_even).filter(|row| clean(row));
        let data = rows.flatten().filter(|cell| is_datum(cell)).count();
        (data > 0 && self.names.len() > 1, data)
    }

    fn cells(&self, index: usize) -> impl Iterator<Item = &str> {
        self.rows
            .iter()
            .filter_map(move |row| row.get(index))
            .filter(|cell| !is_gap(cell))
    }

    fn is_mostly(&self, index: usize, test: fn(&str) -> bool) -> bool {
        let passed = self.cells(index).filter(|cell| test(cell)).count();
        passed > 0 && passed * 2 >= self.cells(index).count()
    }

    fn time_column(&self) -> Option<TimeColumn> {
        let columns = || 0..self.names.len();
        let is_named = |&index: &usize| {
            let name = simplified(
                self.names[index]
                    .split(['[', '('])
                    .next()
                    .unwrap_or_default(),
            );
            TIME_WORDS.contains(&name.as_str()) || name.starts_with("timestamp")
        };
        let index = (columns().find(|&index| self.is_mostly(index, is_date)))
            .or_else(|| columns().find(is_named))
            .or_else(|| {
                columns().find(|&index| {
                    self.names.len() > 1 && self.is_mostly(index, is_recent_unix_time)
                })
            })?;
        let is_clock = |cell: &str| cell.contains(':') && is_date(&format!("2000-01-01 {cell}"));
        let lacks_clock = self.is_mostly(index, |cell| is_date(cell) && !cell.contains(':'));
        Some(TimeColumn {
            index,
            name: self.names[index].clone(),
            clock: columns().find(|&other| lacks_clock && self.is_mostly(other, is_clock)),
            style: TimeStyle::DayFirst,
        })
    }

    fn value_column(&self, time: Option<&TimeColumn>, wanted: Option<&str>) -> Result<usize> {
        let others =
            (0..self.names.len()).filter(|&index| time.is_none_or(|time| time.index != index));
        let others: Vec<usize> = others.collect();
        let only = |test: &dyn Fn(usize, &str) -> bool| {
            let mut found = others
                .iter()
                .filter(|&&index| test(index, &self.names[index]));
            found.next().copied().filter(|_| found.next().is_none())
        };
        let named = |wanted: &str| {
            only(&|_, name| name == wanted)
                .or_else(|| only(&|_, name| name.eq_ignore_ascii_case(wanted.trim())))
                .or_else(|| only(&|_, name| simplified(name) == simplified(wanted)))
        };
        let is_numeric = |index| self.is_mostly(index, is_number);
        let is_cpu = |index, name: &str| is_numeric(index) && simplified(name).contains("cpu");
        let found = match wanted {
            Some(wanted) => named(wanted),
            None => named("cpu")
                .or_else(|| only(&|index, _| is_numeric(index)))
                .or_else(|| only(&|index, name| is_cpu(index, name) && is_percent(name)))
                .or_else(|| only(&is_cpu))
                .or_else(|| named("value")),
        };
        let names: Vec<_> = others
            .iter()
            .take(40)
            .map(|&index| quoted(&self.names[index]))
            .collect();
        let names = names.join(", ");
        match (found, wanted) {
            (Some(index), _) => Ok(index),
            _ if others.is_empty() => bail!("it has times but no column of values"),
            (None, Some(wanted)) => {
                bail!("it has no single column {wanted:?}; its columns are {names}")
            }
            (None, None) => bail!("choose one of its columns with --column: {names}"),
        }
    }
}

/// Among the rows above the data, the one with the columns' names rather than their groups or units.
fn choose_header<'a>(above: &'a [StringRecord], data: &StringRecord) -> Option<&'a StringRecord> {
    let is_title = |row: &&StringRecord| filled_width(row) < filled_width(data).min(2);
    let names_time = |row: &StringRecord| {
        row.iter().any(|name| {
            TIME_WORDS
                .iter()
                .take(4)
                .any(|word| simplified(name).starts_with(word))
        })
    };
    let filled = |row: &StringRecord| {
        row.iter()
            .filter(|name| !name.is_empty() && !name.starts_with(['(', '[']))
            .count()
    };
    let rows = above
        .iter()
        .rev()
        .take(3)
        .rev()
        .filter(|row| !is_title(row));
    rows.max_by_key(|row| (filled(row).min(filled_width(data)), names_time(row)))
}

fn records(text: &str, separator: u8) -> impl Iterator<Item = StringRecord> {
    let mut builder = ReaderBuilder::new();
    builder
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .trim(Trim::All);
    builder
        .from_reader(text.as_bytes())
        .into_records()
        .map_while(Result::ok)
}

fn is_datum(cell: &str) -> bool {
    is_number(cell) || is_date(cell)
}

fn is_percent(name: &str) -> bool {
    let name = name.to_lowercase();
    ["%", "percent", "pct"]
        .iter()
        .any(|word| name.contains(word))
}

/// The number of cells, without empty ones at the end.
fn filled_width(record: &StringRecord) -> usize {
    record.len()
        - record
            .iter()
            .rev()
            .take_while(|cell| cell.is_empty())
            .count()
}

fn simplified(name: &str) -> String {
    name.chars()
        .filter(|c| c.is_alphanumeric())
        .flat_map(char::to_lowercase)
        .collect()
}

fn quoted(cell: &str) -> String {
    format!("{:?}", cell.chars().take(60).collect::<String>())
}
