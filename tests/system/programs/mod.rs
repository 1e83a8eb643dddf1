//! Real servers, started on loopback in a temporary directory.
