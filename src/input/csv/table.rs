//! Finds the table in a CSV file, and its column of times.

use csv::StringRecord;

use super::number::{is_gap, is_number};
use super::records::{MAX_ROW_BYTES, filled_width, records};
use super::time::{TimeStyle, is_date, is_recent_unix_time};

/// On a tie the first wins, since a comma may also be a decimal mark.
const SEPARATORS: [u8; 4] = [b';', b'\t', b'|', b','];
/// The rows that are examined to find the table.
const SAMPLE_ROWS: usize = 200;
/// The rows of InfluxDB's export that describe its columns.
const ANNOTATIONS: [&str; 3] = ["#group", "#datatype", "#default"];
const TIME_WORDS: [&str; 11] = [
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
    "day",
];

#[derive(Clone, Debug)]
pub struct TimeColumn {
    pub index: usize,
    /// The column that holds the time of day, if the date stands alone.
    clock: Option<usize>,
    pub style: TimeStyle,
}

/// The first rows of data, under one separator.
pub struct CsvHead {
    pub separator: u8,
    pub names: Vec<String>,
    pub rows: Vec<StringRecord>,
}

impl TimeColumn {
    pub fn cell(&self, record: &StringRecord) -> String {
        let cells = [Some(self.index), self.clock].into_iter().flatten();
        cells
            .filter_map(|index| record.get(index))
            .collect::<Vec<_>>()
            .join(" ")
    }
}

impl CsvHead {
    pub fn find(text: &str) -> Option<Self> {
        let text = &text[..text.floor_char_boundary(2 * MAX_ROW_BYTES as usize)];
        let tables = SEPARATORS
            .iter()
            .rev()
            .filter_map(|&separator| Self::under(separator, text));
        tables.max_by_key(Self::plausibility)
    }

    fn under(separator: u8, text: &str) -> Option<Self> {
        let is_filled =
            |row: &StringRecord| filled_width(row) > 0 && !ANNOTATIONS.contains(&&row[0]);
        let filled = records(text, separator).filter(is_filled);
        let mut above: Vec<_> = filled.take(SAMPLE_ROWS).collect();
        let rows = above.split_off(first_data_row(&above)?);
        let header = choose_header(&above, &rows[0]);
        let name = |index: usize| match header.and_then(|header| header.get(index)) {
            Some(name) if !name.is_empty() => name.trim_start_matches(['#', ' ']).to_owned(),
            _ => (index + 1).to_string(),
        };
        let names = (0..header.unwrap_or(&rows[0]).len()).map(name).collect();
        Some(Self {
            separator,
            names,
            rows,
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

    pub fn cells(&self, index: usize) -> impl Iterator<Item = &str> {
        self.rows
            .iter()
            .filter_map(move |row| row.get(index))
            .filter(|cell| !is_gap(cell))
    }

    pub fn is_mostly(&self, index: usize, test: fn(&str) -> bool) -> bool {
        let passed = self.cells(index).filter(|cell| test(cell)).count();
        passed > 0 && passed * 2 >= self.cells(index).count()
    }

    pub fn time_column(&self) -> Option<TimeColumn> {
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
        let dated: Vec<usize> = columns()
            .filter(|&index| self.is_mostly(index, is_date))
            .collect();
        // An export may repeat the start and end of its range in every row.
        let varies = |&index: &usize| self.cells(index).min() != self.cells(index).max();
        let index = (dated.iter().copied().find(varies))
            .or(dated.first().copied())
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
            clock: columns().find(|&other| lacks_clock && self.is_mostly(other, is_clock)),
            style: TimeStyle::DayFirst,
        })
    }
}

/// Data follows the last row of mere words above the first full row. A title or an export's details
/// may hold a number or a date too, but they come before the names of the columns.
fn first_data_row(rows: &[StringRecord]) -> Option<usize> {
    let data_in = |row: &StringRecord| row.iter().filter(|cell| is_datum(cell)).count();
    let counts: Vec<usize> = rows.iter().map(data_in).collect();
    let usual = counts[counts.len() / 2..].iter().max()?.clamp(&1, &2);
    let is_full = |&index: &usize| counts[index] >= *usual;
    let is_followed = |&index: &usize| counts.get(index + 1).is_none_or(|&count| count > 0);
    let full = (0..rows.len())
        .filter(is_full)
        .find(is_followed)
        .or_else(|| (0..rows.len()).find(is_full))?;
    let is_words = |&index: &usize| counts[index] == 0 && filled_width(&rows[index]) >= *usual;
    Some((0..full).rfind(is_words).map_or(full, |header| header + 1))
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

fn is_datum(cell: &str) -> bool {
    is_number(cell) || is_date(cell)
}

/// A name in lower case, without its punctuation.
pub fn simplified(name: &str) -> String {
    name.chars()
        .filter(|c| c.is_alphanumeric())
        .flat_map(char::to_lowercase)
        .collect()
}

/// One word for a shell, since advice gets pasted into one.
pub fn shell_word(text: &str) -> String {
    let shown: String = text.chars().take(120).collect();
    let shown = shown.replace(char::is_control, "?").replace('\'', r"'\''");
    format!("'{shown}'")
}

pub fn quoted(cell: &str) -> String {
    format!("{:?}", cell.chars().take(60).collect::<String>())
}
