use crate::types::Timestamp;

/// One request or statement. A field that the log lacks is empty, zero or `None`.
#[derive(Clone, Debug, Default)]
pub struct Request<'a> {
    /// When it ended, whichever end the server wrote.
    pub end: Option<Timestamp>,
    pub action: Action<'a>,
    /// The HTTP status.
    pub status: u16,
    /// A 5xx response, or a statement with an error number.
    pub failed: Option<bool>,
    pub bytes: Option<u64>,
    pub latency_micros: Option<u64>,
    /// How many requests it stands for in a sampled log; zero if the log does not say.
    pub weight: u32,
    /// The value of the `split_by` variable.
    pub backend: &'a [u8],
    /// The client's address, or the connection's id.
    pub client: &'a [u8],
    pub agent: &'a [u8],
    /// The database, where the entry names it.
    pub schema: &'a [u8],
    /// The whole line or entry, without its last newline.
    pub record: &'a [u8],
    /// The record and whatever follows it, as padding for reading its parts in blocks.
    pub buffer: &'a [u8],
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Action<'a> {
    Http {
        method: &'a [u8],
        /// The path, with the query unless the log keeps that apart.
        target: &'a [u8],
        /// The query, where the log keeps it apart.
        query: &'a [u8],
    },
    /// What the client sent was no HTTP request.
    #[default]
    Malformed,
    Sql(&'a [u8]),
}

impl Request<'_> {
    #[inline(always)]
    pub(super) fn set_status(&mut self, status: u16) {
        self.status = status;
        self.failed = Some((500..600).contains(&status));
    }

    /// Turned away by a limit or for lack of a backend, so that it cost next to nothing.
    #[inline]
    pub fn is_rejected(&self) -> bool {
        matches!(self.status, 429 | 444 | 503)
    }

    /// A WebSocket, whose logged duration is that of the whole conversation.
    #[inline]
    pub fn is_upgrade(&self) -> bool {
        self.status == 101
    }

    /// A number that is the same for the requests of one browser or connection.
    pub fn client_id(&self) -> Option<u64> {
        use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};
        (!self.client.is_empty()).then(|| xxh3_64_with_seed(self.agent, xxh3_64(self.client)))
    }
}
