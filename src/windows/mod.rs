//! Counting requests into windows.
