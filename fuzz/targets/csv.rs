//! Any bytes as a CSV series.
#![no_main]

use tailcast::input::csv::{CsvOptions, read};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(series) = read(bytes, &CsvOptions::default()) {
        let (first, last) = series.span();
        assert!(first <= last && series.highest().is_finite());
    }
});
