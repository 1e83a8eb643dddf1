//! Bytes to requests: access logs as text or JSON, and MySQL's slow and general logs.
//!
//! A [`Parser`] belongs to a service and a [`Cursor`] to one of its files. Requests borrow from the
//! bytes they were read from, so nothing is allocated for a line.

mod access;
pub mod block;
mod lines;
mod mysql;
mod number;
mod parser;
mod request;
mod rewrite;
mod sampling;
mod time;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use mysql::lexer;
pub use number::span;
pub use parser::Parser;
pub use request::{Action, Request};
pub use sampling::Sampling;

use crate::types::Timestamp;
use mysql::stamps::Stamping;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Access,
    MysqlSlow,
    MysqlGeneral,
}

/// What a log was taken to be. It holds nothing of any request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Format {
    pub kind: Kind,
    /// Such as `combined`, `json` or `mysql-slow`.
    pub name: String,
    /// For an access log: the `log_format` string that its lines are read with.
    pub layout: Option<String>,
    /// What was assumed or left out, for the user to check.
    pub notes: Vec<String>,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.name)
    }
}

/// What a parser must remember of one file between reads. It is saved beside the file's offset.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    kind: Option<Kind>,
    /// The next bytes end a line that was too long, and has been counted.
    in_long_line: bool,
    /// The next lines may continue a statement that has been counted.
    in_statement: bool,
    /// The latest time written, for the MySQL records that carry none.
    time: Option<Timestamp>,
    #[serde(default)]
    stamping: Stamping,
}

/// Takes what a [`Parser`] finds.
pub trait Visitor {
    fn request(&mut self, request: &Request<'_>);
    /// A line that is neither blank nor part of a request.
    fn unparsed(&mut self);
}

#[cfg(test)]
mod tests;
