//! Growing logs.
