//! SQL statements to fingerprints: redacted, screened for what may be private, and normalised.

mod fingerprint;
mod fold;
mod names;
mod quotes;
mod redact;
mod screen;
#[cfg(test)]
mod tests;
mod tokens;

pub use fingerprint::{is_statement, starts_with};
pub use redact::Redactor;
pub use screen::{Fingerprint, conceal};
