//! Tests through the binary, as a user runs it.
