//! A file's rows, one at a time and none larger than memory allows.

use std::io::{self, Read, Take};

use anyhow::{Result, ensure};
use csv::{Reader, ReaderBuilder, StringRecord};

/// The csv crate keeps eight bytes for each cell of a row, however empty. This much is enough for
/// a spreadsheet's 16,384 columns.
pub const MAX_ROW_BYTES: u64 = 1 << 20;

pub struct Records<R>(Reader<Take<R>>);

impl<R: Read> Records<R> {
    pub fn new(text: R, separator: u8) -> Self {
        let mut builder = ReaderBuilder::new();
        builder
            .delimiter(separator)
            .has_headers(false)
            .flexible(true);
        Self(builder.from_reader(text.take(0)))
    }

    /// Fills `record` with the next row's trimmed cells, and says whether there was one.
    pub fn read(&mut self, record: &mut StringRecord) -> Result<bool> {
        self.0.get_mut().set_limit(MAX_ROW_BYTES);
        let is_read = self.0.read_record(record)?;
        ensure!(
            self.0.get_ref().limit() > 0,
            "a row may hold at most {} MiB; a quote may be left open",
            MAX_ROW_BYTES >> 20
        );
        // Trimming copies the row.
        if record.iter().any(|cell| cell.trim().len() < cell.len()) {
            let position = record.position().cloned();
            record.trim();
            record.set_position(position);
        }
        Ok(is_read)
    }

    /// How many whole lines, and how many bytes, have been read.
    pub fn progress(&self) -> (u64, u64) {
        (self.0.position().line() - 1, self.0.position().byte())
    }
}

/// The rows of a text, up to one that is too long.
pub fn records(text: &str, separator: u8) -> impl Iterator<Item = StringRecord> {
    let mut records = Records::new(text.as_bytes(), separator);
    std::iter::from_fn(move || {
        let mut record = StringRecord::new();
        records.read(&mut record).ok()?.then_some(record)
    })
}

/// The number of cells, without empty ones at the end.
pub fn filled_width(record: &StringRecord) -> usize {
    let empty = record.iter().rev().take_while(|cell| cell.is_empty());
    record.len() - empty.count()
}

/// Text whose lines all end in LF, since those are what the csv crate counts.
pub struct UnixLines<R> {
    text: R,
    is_after_cr: bool,
}

impl<R> UnixLines<R> {
    pub fn new(text: R) -> Self {
        Self {
            text,
            is_after_cr: false,
        }
    }
}

impl<R: Read> Read for UnixLines<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let (read, mut kept) = (self.text.read(buffer)?, 0);
            for index in 0..read {
                let byte = buffer[index];
                buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                kept += usize::from(!(self.is_after_cr && byte == b'\n'));
                self.is_after_cr = byte == b'\r';
            }
            if kept > 0 || read == 0 {
                return Ok(kept);
            }
        }
    }
}
