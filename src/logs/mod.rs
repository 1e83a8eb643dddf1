//! Log bytes to requests.
