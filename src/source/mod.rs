//! Where a running agent gets its requests.

pub mod tail;
