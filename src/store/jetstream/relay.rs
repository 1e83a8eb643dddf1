//! Live predictions between replicas, on a plain subject. They need no quorum and touch no disk.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::Result;
use async_nats::connection::State;
use async_nats::{Client, Subject, Subscriber};
use bytes::Bytes;
use futures_util::StreamExt;
use prost::Message;
use tokio::sync::{Mutex, mpsc};

use super::stream::MAX_VALUE_BYTES;
use crate::store::Relay;

/// Enough for all of a replica's nodes at once, which a new replica asks for.
const MAX_QUEUED: usize = 1 << 16;
/// The pause after sending, in which predictions gather. A message costs NATS far more than a byte.
const GATHER: Duration = Duration::from_millis(10);

#[derive(Message)]
struct Bundle {
    #[prost(bytes = "bytes", repeated, tag = 1)]
    messages: Vec<Bytes>,
}

pub struct Subjects {
    outbox: mpsc::Sender<Bytes>,
    inbox: Mutex<(Subscriber, VecDeque<Bytes>)>,
}

impl Subjects {
    /// Starts a task, which ends with the relay.
    pub async fn open(client: &Client, prefix: &str) -> Result<Self> {
        let subject = Subject::from(format!("{prefix}.live"));
        let subscriber = client.subscribe(subject.clone()).await?;
        let (outbox, queue) = mpsc::channel(MAX_QUEUED);
        tokio::spawn(send_in_bundles(queue, client.clone(), subject));
        Ok(Self {
            outbox,
            inbox: Mutex::new((subscriber, VecDeque::new())),
        })
    }
}

async fn send_in_bundles(mut queue: mpsc::Receiver<Bytes>, client: Client, subject: Subject) {
    while let Some(first) = queue.recv().await {
        let (mut bytes, mut messages) = (first.len(), vec![first]);
        while bytes < MAX_VALUE_BYTES
            && let Ok(message) = queue.try_recv()
        {
            bytes += message.len();
            messages.push(message);
        }
        // The client would hold them until it is back, when they would hide newer ones.
        if client.connection_state() == State::Connected {
            let bundle = Bundle { messages }.encode_to_vec();
            client.publish(subject.clone(), bundle.into()).await.ok();
        }
        if queue.is_empty() {
            tokio::time::sleep(GATHER).await;
        }
    }
}

#[tonic::async_trait]
impl Relay for Subjects {
    fn send(&self, message: Bytes) {
        self.outbox.try_send(message).ok();
    }

    async fn receive(&self) -> Bytes {
        let (subscriber, unread) = &mut *self.inbox.lock().await;
        loop {
            if let Some(message) = unread.pop_front() {
                return message;
            }
            let Some(bundle) = subscriber.next().await else {
                return std::future::pending().await;
            };
            unread.extend(Bundle::decode(bundle.payload).unwrap_or_default().messages);
        }
    }
}
