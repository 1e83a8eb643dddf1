//! Taking turns at reading history, so that a reader who stops holds up no other.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::server::Replies;

/// Each holds the compressed history of one series in memory.
const MAX_READS: usize = 8;
/// A reader that takes no message for this long loses its turn.
const STALL: Duration = Duration::from_secs(10);
/// A newcomer waits for longer than that, and so outlasts those that have stalled.
const LONGEST_WAIT: Duration = Duration::from_secs(20);
/// Enough for the 40 MB of a busy node's two days, at 70 kB/s.
const LONGEST_TURN: Duration = Duration::from_secs(600);

/// Bounds how many reads of history are held in memory at once.
pub struct ReadTurns(Arc<Semaphore>);

impl Default for ReadTurns {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MAX_READS)))
    }
}

impl ReadTurns {
    /// Waits for a turn. Take it before reading from the store.
    pub async fn take(&self) -> Result<ReadTurn, Status> {
        match timeout(LONGEST_WAIT, self.0.clone().acquire_owned()).await {
            Ok(Ok(permit)) => Ok(ReadTurn { _permit: permit }),
            _ => Err(Status::resource_exhausted(format!(
                "history is being read {MAX_READS} times already; try again"
            ))),
        }
    }
}

/// Lasts until it is dropped, or its stream has been sent.
pub struct ReadTurn {
    _permit: OwnedSemaphorePermit,
}

impl ReadTurn {
    /// Sends the messages. A reader that is too slow gets an error in place of the rest.
    pub fn stream<T: Send + 'static>(
        self,
        messages: impl Iterator<Item = T> + Send + 'static,
    ) -> Replies<T> {
        let (sender, receiver) = mpsc::channel(1);
        // The transport does not poll a stream whose reader has stalled, so a task keeps the time.
        tokio::spawn(async move {
            let sending = async {
                for message in messages {
                    sender.send_timeout(Ok(message), STALL).await.ok()?;
                }
                Some(())
            };
            let sent = timeout(LONGEST_TURN, sending).await;
            drop(self);
            if sent != Ok(Some(())) {
                let why = format!(
                    "history was read too slowly: a message may wait {STALL:?}, and all of them {LONGEST_TURN:?}"
                );
                sender.send(Err(Status::deadline_exceeded(why))).await.ok();
            }
        });
        Box::pin(ReceiverStream::new(receiver))
    }
}
