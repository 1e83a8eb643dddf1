//! Requests to templates: routes and SQL fingerprints.
