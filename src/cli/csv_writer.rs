//! How every command writes CSV.

use std::io::{self, Write};

/// A spreadsheet runs a cell that starts with one of these.
const FORMULA_STARTS: [char; 6] = ['=', '+', '-', '@', '\t', '\r'];

/// One cell of a row.
#[derive(Clone, Copy)]
pub enum CsvCell<'a> {
    /// It stays text in a spreadsheet, whoever wrote it.
    Text(&'a str),
    Integer(i64),
    /// Empty if it was not measured.
    Number(Option<f64>),
    /// Written with only the digits that it has.
    Single(f32),
}

/// Rows under a header. They are buffered until [`Self::finish`].
pub struct CsvWriter<W: Write>(csv::Writer<W>);

impl<W: Write> CsvWriter<W> {
    pub fn start<'a>(out: W, header: impl IntoIterator<Item = &'a str>) -> io::Result<Self> {
        let mut writer = Self(csv::Writer::from_writer(out));
        writer.row(header.into_iter().map(CsvCell::Text))?;
        Ok(writer)
    }

    pub fn row<'a>(&mut self, cells: impl IntoIterator<Item = CsvCell<'a>>) -> io::Result<()> {
        let text = |cell| match cell {
            CsvCell::Text(text) if text.trim_start_matches(' ').starts_with(FORMULA_STARTS) => {
                format!("'{text}")
            }
            CsvCell::Text(text) => text.to_owned(),
            CsvCell::Integer(number) => number.to_string(),
            CsvCell::Number(number) => number.map_or_else(String::new, |n| n.to_string()),
            CsvCell::Single(number) => number.to_string(),
        };
        let written = self.0.write_record(cells.into_iter().map(text));
        // A closed pipe must keep its kind, as it is no failure.
        written.map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error,
            other => io::Error::other(format!("{other:?}")),
        })
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.0.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text_and_numbers_stay_numbers() {
        let mut out = Vec::new();
        let mut writer = CsvWriter::start(&mut out, ["name", "value"]).unwrap();
        for (name, value) in [
            ("=1+1", Some(-0.5)),
            (" @a", None),
            ("a,\"b\"\nc", Some(2.0)),
        ] {
            writer
                .row([CsvCell::Text(name), CsvCell::Number(value)])
                .unwrap();
        }
        writer.finish().unwrap();
        let expected = "name,value\n'=1+1,-0.5\n' @a,\n\"a,\"\"b\"\"\nc\",2\n";
        assert_eq!(String::from_utf8(out).unwrap(), expected);
    }
}
