//! Any text as a CSV series.
#![no_main]

use tailcast::input::csv::CsvSeries;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(series) = CsvSeries::parse(text, None, None) {
        let (first, last) = series.span();
        assert!(first <= last && series.highest().is_finite());
    }
});
