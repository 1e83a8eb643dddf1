//! A fleet through crashes, partitions, full disks and drift, and the examples for subscribers.

mod deploy;
mod durability;
mod examples;
mod namespace;
mod retraining;
mod users;
