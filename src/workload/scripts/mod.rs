//! Requests from a log, in the forms that load tools take.

pub mod k6;
pub mod sql;
