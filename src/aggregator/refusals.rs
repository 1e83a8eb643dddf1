//! How the aggregator says no, to the caller and to the operator.

use tonic::{Code, Status};

use super::fleet::Fleet;
use super::roster::Refusal;
use crate::types::Source;

/// The operator hears of it too, who may never look at the agent's log.
pub fn note_refusal(fleet: &Fleet, status: &Status) {
    fleet.metrics.refusals.inc();
    if !matches!(
        status.code(),
        Code::Unknown | Code::Cancelled | Code::Internal
    ) {
        let message = format_args!("refused an agent: {}", status.message());
        fleet
            .problems
            .report_about(status.code().description(), status.message(), message);
    }
}

/// Refuses a name that could not be shown or stored.
pub fn check_names<'a>(names: impl IntoIterator<Item = &'a String>) -> tonic::Result<()> {
    let checked = names
        .into_iter()
        .try_for_each(|name| Source::check_name(name));
    checked.map_err(Status::invalid_argument)
}

/// Trouble with the store, after which the caller should try again.
pub fn unavailable(error: anyhow::Error) -> Status {
    Status::unavailable(format!("{error:#}"))
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Duplicate(_) => Self::already_exists(refusal.to_string()),
            Refusal::Full { .. } => Self::resource_exhausted(refusal.to_string()),
        }
    }
}
