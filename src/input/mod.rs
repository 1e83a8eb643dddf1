//! Finished logs and CSV files.
