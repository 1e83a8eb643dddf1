//! What is kept on disk: sealed batches, the agent's spool and the aggregator's history.

pub mod batch;
pub mod spool;
