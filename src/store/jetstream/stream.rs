//! The few things that the store asks of a stream, each waiting out an election.
//!
//! Every read goes to the stream's leader. Direct gets and consumers may be served by a follower,
//! which can lack what was just written.

use std::error::Error;
use std::fmt::Display;
use std::time::Duration;

use anyhow::{Result, anyhow};
use async_nats::connection::State as Connection;
use async_nats::jetstream::context::{PublishError, PublishErrorKind};
use async_nats::jetstream::message::{PublishMessage, StreamMessage};
use async_nats::jetstream::stream::{self, Info, RawMessageError, RawMessageErrorKind};
use async_nats::jetstream::{self, Context, ErrorCode};
use bytes::Bytes;
use futures_util::TryStreamExt;
use tokio::time::{Instant, sleep};

use super::refusal::is_permanent;

/// Half of a server's default `max_payload`, which leaves room for what goes with the value.
pub const MAX_VALUE_BYTES: usize = 512 << 10;
/// An election takes up to 9 s, and an agent waits for 20.
const PATIENCE: Duration = Duration::from_secs(12);
pub const RETRY_PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct Stream {
    context: Context,
    stream: stream::Stream,
    /// What all of its subjects start with.
    root: String,
}

impl Stream {
    pub fn new(context: Context, stream: stream::Stream, root: String) -> Self {
        Self {
            context,
            stream,
            root,
        }
    }

    pub fn name(&self) -> &str {
        &self.stream.cached_info().config.name
    }

    fn subject(&self, key: &str) -> String {
        format!("{}.{key}", self.root)
    }

    pub fn key<'a>(&self, subject: &'a str) -> &'a str {
        subject.get(self.root.len() + 1..).unwrap_or_default()
    }

    /// Repeats a call that may yet succeed. Without a connection it gives up at once, so that
    /// agents move to a replica that has one.
    pub async fn patiently<T, E: Error + 'static, F: IntoFuture<Output = Result<T, E>>>(
        &self,
        call: impl Fn() -> F,
    ) -> Result<T> {
        let started = Instant::now();
        loop {
            let error = match call().await {
                Ok(value) => return Ok(value),
                Err(error) if is_permanent(&error) => return Err(self.failure(error)),
                Err(error) => self.failure(error),
            };
            sleep(RETRY_PAUSE).await;
            if started.elapsed() > PATIENCE || !self.is_connected() {
                return Err(error);
            }
        }
    }

    fn is_connected(&self) -> bool {
        self.context.client().connection_state() == Connection::Connected
    }

    pub fn failure(&self, error: impl Display) -> anyhow::Error {
        if !self.is_connected() {
            return anyhow!("there is no connection to NATS");
        }
        let name = self.name();
        anyhow!(
            "NATS stream {name} failed: {error}; check its quorum and disk space, and restart a replica if it has been deleted"
        )
    }

    pub async fn info(&self) -> Result<Info> {
        self.patiently(|| self.stream.get_info()).await
    }

    /// The stream's state, and then each matching key with the number of its messages.
    pub async fn keys(&self, pattern: &str) -> Result<(stream::State, Vec<(String, usize)>)> {
        let list = || async {
            let listing = self
                .stream
                .info_with_subjects(self.subject(pattern))
                .await?;
            let state = listing.info.state.clone();
            let keys = listing.map_ok(|(subject, count)| (self.key(&subject).to_owned(), count));
            Ok::<_, stream::InfoError>((state, keys.try_collect().await?))
        };
        self.patiently(list).await
    }

    pub async fn last(&self, key: &str) -> Result<Option<StreamMessage>> {
        let subject = self.subject(key);
        let get = || async { found(self.stream.get_last_raw_message_by_subject(&subject).await) };
        self.patiently(get).await
    }

    async fn first_from(&self, pattern: &str, from: u64) -> Result<Option<StreamMessage>> {
        let subject = self.subject(pattern);
        let get = || async {
            found(
                self.stream
                    .get_first_raw_message_by_subject(&subject, from)
                    .await,
            )
        };
        self.patiently(get).await
    }

    /// `None` once the message has expired or been cut off.
    pub async fn at(&self, key: &str, sequence: u64) -> Result<Option<StreamMessage>> {
        let message = self.first_from(key, sequence).await?;
        Ok(message.filter(|message| message.sequence == sequence))
    }

    /// Oldest first.
    pub async fn all(&self, pattern: &str) -> Result<Vec<StreamMessage>> {
        let (mut messages, mut from) = (Vec::new(), 1);
        while let Some(message) = self.first_from(pattern, from).await? {
            from = message.sequence + 1;
            messages.push(message);
        }
        Ok(messages)
    }

    /// The sequences of a key's messages, oldest first.
    pub async fn sequences(&self, key: &str) -> Result<Vec<u64>> {
        let mut sequences = Vec::new();
        while let Some(message) = self
            .first_from(key, sequences.last().unwrap_or(&0) + 1)
            .await?
        {
            sequences.push(message.sequence);
        }
        Ok(sequences)
    }

    async fn send(
        &self,
        key: &str,
        message: PublishMessage,
    ) -> Result<jetstream::publish::PublishAck, PublishError> {
        self.context
            .send_publish(self.subject(key), message)
            .await?
            .await
    }

    /// Returns the message's sequence. A retry may leave a second copy.
    pub async fn add(&self, key: &str, value: Bytes) -> Result<u64> {
        let add = || self.send(key, PublishMessage::build().payload(value.clone()));
        Ok(self.patiently(add).await?.sequence)
    }

    /// Adds the message only if the key's last one is `expected`, or zero and there is none.
    pub async fn swap_once(
        &self,
        key: &str,
        expected: u64,
        value: Bytes,
    ) -> Result<Option<u64>, PublishError> {
        let message = PublishMessage::build().expected_last_subject_sequence(expected);
        match self.send(key, message.payload(value)).await {
            Ok(acknowledgement) => Ok(Some(acknowledgement.sequence)),
            Err(error) if is_conflict(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// A retry may lose to its own first attempt, so `None` does not prove that nothing was added.
    pub async fn swap(&self, key: &str, expected: u64, value: Bytes) -> Result<Option<u64>> {
        self.patiently(|| self.swap_once(key, expected, value.clone()))
            .await
    }

    /// True for only the first to ask with this `id`, until the stream's duplicate window is over.
    pub async fn claim(&self, key: &str, id: &str) -> Result<bool> {
        let claim = || self.send(key, PublishMessage::build().message_id(id));
        Ok(!self.patiently(claim).await?.duplicate)
    }

    /// Removes a key's messages.
    pub async fn remove(&self, key: &str) -> Result<()> {
        let purge = || self.stream.purge().filter(self.subject(key));
        self.patiently(purge).await.map(drop)
    }

    /// Removes a key's messages before one that it has.
    pub async fn remove_before(&self, key: &str, sequence: u64) -> Result<()> {
        let purge = || (self.stream.purge().filter(self.subject(key))).sequence(sequence);
        // Nothing is before the first, and a server may take 1 for no limit.
        if sequence > 1 {
            self.patiently(purge).await?;
        }
        Ok(())
    }

    /// Removes one message, and has the servers overwrite it.
    pub async fn delete(&self, sequence: u64) -> Result<()> {
        let delete = || self.stream.delete_message(sequence);
        self.patiently(delete).await.map(drop)
    }

    /// Removes the messages before `sequence`, and counts them.
    pub async fn cut_before(&self, sequence: u64) -> Result<u64> {
        let cut = || self.stream.purge().sequence(sequence);
        Ok(self.patiently(cut).await?.purged)
    }
}

fn found(
    got: Result<StreamMessage, RawMessageError>,
) -> Result<Option<StreamMessage>, RawMessageError> {
    match got {
        Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(None),
        got => got.map(Some),
    }
}

/// Newer servers have a second code, for a rival that is still being replicated.
fn is_conflict(error: &PublishError) -> bool {
    let cause = error.source().and_then(|cause| cause.downcast_ref());
    error.kind() == PublishErrorKind::WrongLastSequence
        || cause.map(jetstream::Error::kind) == Some(ErrorCode::STREAM_WRONG_LAST_SEQUENCE_CONSTANT)
}
