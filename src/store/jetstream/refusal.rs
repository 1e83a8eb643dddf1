//! Which of a server's errors will not pass by waiting.

use std::error::Error;

use async_nats::jetstream::context::{
    CreateStreamError, CreateStreamErrorKind, PublishError, PublishErrorKind,
};
use async_nats::jetstream::stream::{
    PurgeError, PurgeErrorKind, RawMessageError, RawMessageErrorKind,
};
use async_nats::jetstream::{self, ErrorCode};

/// No election brings room, a setting or a smaller message. A stream that is not found may be one
/// that a restarted server has yet to recover, so that is not among these.
const PERMANENT: [ErrorCode; 9] = [
    ErrorCode::ACCOUNT_RESOURCES_EXCEEDED,
    ErrorCode::INSUFFICIENT_RESOURCES,
    ErrorCode::STORAGE_RESOURCES_EXCEEDED,
    ErrorCode::JETSTREAM_NOT_ENABLED_FOR_ACCOUNT,
    ErrorCode::STREAM_INVALID_CONFIG,
    ErrorCode::STREAM_REPLICAS_NOT_SUPPORTED,
    ErrorCode::STREAM_SUBJECT_OVERLAP,
    ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM,
    ErrorCode::BAD_REQUEST,
];

/// Whether the same call would be refused again, whichever server leads by then.
pub fn is_permanent(error: &(dyn Error + 'static)) -> bool {
    let publish = error.downcast_ref().map(PublishError::kind);
    publish == Some(PublishErrorKind::MaxPayloadExceeded)
        || servers_answer(error).is_some_and(|answer| PERMANENT.contains(&answer.error_code()))
        || error.source().is_some_and(is_permanent)
}

/// The client gives it as a cause, or within the error's kind.
fn servers_answer(error: &(dyn Error + 'static)) -> Option<jetstream::Error> {
    let kinds = (
        error.downcast_ref().map(CreateStreamError::kind),
        error.downcast_ref().map(RawMessageError::kind),
        error.downcast_ref().map(PurgeError::kind),
    );
    match kinds {
        (Some(CreateStreamErrorKind::JetStream(answer)), _, _)
        | (_, Some(RawMessageErrorKind::JetStream(answer)), _)
        | (_, _, Some(PurgeErrorKind::JetStream(answer))) => Some(answer),
        _ => error.downcast_ref().cloned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_server_or_a_wrong_setting_is_permanent_and_an_election_is_not() {
        for (code, expected) in [(10023, true), (10074, true), (10008, false), (10059, false)] {
            let answer = format!(r#"{{"code": 503, "err_code": {code}}}"#);
            let answer: jetstream::Error = serde_json::from_str(&answer).unwrap();
            let publish = PublishError::with_source(PublishErrorKind::Other, answer.clone());
            assert_eq!(is_permanent(&publish), expected, "{code}");
            assert_eq!(
                is_permanent(&CreateStreamError::from(answer)),
                expected,
                "{code}"
            );
        }
        assert!(!is_permanent(&PublishError::new(
            PublishErrorKind::TimedOut
        )));
    }
}
