//! What history's messages hold: a version byte, then MessagePack with named fields.

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::store::{CheckedBatch, Series, SeriesName};
use crate::types::Timestamp;

const VERSION: u8 = 1;
/// A node that starts with a new state directory each time would add a watermark each time.
const MAX_INSTANCES: usize = 8;

/// One token of a subject. No name can hold a dot, a wildcard or a space, nor be empty.
pub fn token(name: &str) -> String {
    format!("_{}", URL_SAFE_NO_PAD.encode(name))
}

pub fn name_of(token: &str) -> Option<String> {
    String::from_utf8(URL_SAFE_NO_PAD.decode(token.strip_prefix('_')?).ok()?).ok()
}

pub fn key(series: &SeriesName) -> String {
    [&series.group, &series.node, &series.service]
        .map(|name| token(name))
        .join(".")
}

pub fn encode(value: &impl Serialize) -> Bytes {
    let mut bytes = vec![VERSION];
    rmp_serde::encode::write_named(&mut bytes, value).expect("a message serialises");
    bytes.into()
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let (&version, packed) = bytes.split_first().context("a message in NATS is empty")?;
    ensure!(
        version == VERSION,
        "a message in NATS has format {version}, and this tailcast reads only {VERSION}; upgrade it"
    );
    rmp_serde::from_slice(packed).context("a message in NATS is damaged")
}

/// A message of the log.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// As it stands after this entry.
    pub ledger: Ledger,
    /// The sequence of the series' entry before, or zero.
    pub previous: u64,
    pub batches: Vec<Stored>,
}

/// All that has been kept of a series, in short.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    group: String,
    node: String,
    service: String,
    /// Tells it from an earlier ledger, in a log that has been lost and numbers from one again.
    pub opened: Timestamp,
    /// When the latest parcel came.
    pub arrived: Timestamp,
    /// The highest sequence from each state directory, the latest first.
    watermarks: Vec<(String, u64)>,
    window_seconds: u32,
    newest: Option<Timestamp>,
    logged_seconds: u64,
}

impl Ledger {
    pub fn new(name: SeriesName, now: Timestamp) -> Self {
        Self {
            group: name.group,
            node: name.node,
            service: name.service,
            opened: now,
            arrived: now,
            watermarks: Vec::new(),
            window_seconds: 0,
            newest: None,
            logged_seconds: 0,
        }
    }

    pub fn has(&self, instance: &str, parcel: &CheckedBatch) -> bool {
        let mut watermarks = self.watermarks.iter();
        watermarks.any(|(known, highest)| known == instance && parcel.sequence <= *highest)
    }

    pub fn add(&mut self, instance: &str, parcel: &CheckedBatch, arrived: Timestamp) {
        self.watermarks.retain(|(known, _)| known != instance);
        self.watermarks
            .insert(0, (instance.to_owned(), parcel.sequence));
        self.watermarks.truncate(MAX_INSTANCES);
        (self.arrived, self.window_seconds) = (arrived, parcel.window_seconds);
        self.logged_seconds += parcel.logged_seconds;
        if parcel.logged_seconds > 0 || self.newest.is_none() {
            self.newest = Some(parcel.block.last);
        }
    }
}

impl From<Ledger> for Series {
    fn from(ledger: Ledger) -> Self {
        Self {
            name: SeriesName {
                group: ledger.group,
                node: ledger.node,
                service: ledger.service,
            },
            window_seconds: ledger.window_seconds,
            newest: ledger.newest.unwrap_or_default(),
            logged_seconds: ledger.logged_seconds,
        }
    }
}

/// A block within a message. One that is too large lies in pieces, which are messages of their own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stored {
    pub first: Timestamp,
    pub last: Timestamp,
    #[serde(with = "serde_bytes")]
    pub sealed: Vec<u8>,
    pub pieces: Vec<u64>,
}

/// Where a series' compacted history is. Each sweep replaces it.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ChainHead {
    /// The last entry that has been compacted: its ledger's `opened`, and its sequence.
    pub through: (Timestamp, u64),
    pub windows: Option<Pointer>,
    pub minutes: Option<Pointer>,
    /// The rollups that do not fill a block yet.
    pub open_minutes: Option<Stored>,
}

impl ChainHead {
    pub fn covers(&self, sequence: u64, entry: &Entry) -> bool {
        entry.ledger.opened == self.through.0 && sequence <= self.through.1
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pointer {
    pub sequence: u64,
    /// The latest window in that link or any before it, which tells a reader when to stop.
    pub reach: Timestamp,
}

/// A message of the `windows` or `minutes` stream.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct ChainLink {
    pub earlier: Option<Pointer>,
    pub block: Stored,
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::store::batch::Batch;
    use crate::store::suite::{series, window};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_name_is_one_plain_token(name in "[.*> \\t\\PC]{0,40}") {
            let token = token(&name);
            prop_assert!(token.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)));
            prop_assert_eq!(name_of(&token), Some(name));
        }
    }

    #[test]
    fn messages_of_the_first_format_are_read() {
        let fixture = include_str!("../../../tests/fixtures/jetstream-v1.txt");
        let message = |name: &str| {
            let text = fixture.lines().find_map(|line| line.strip_prefix(name));
            URL_SAFE_NO_PAD.decode(text.unwrap().trim()).unwrap()
        };
        let entry: Entry = decode(&message("entry")).unwrap();
        let head: ChainHead = decode(&message("head")).unwrap();
        let link: ChainLink = decode(&message("link")).unwrap();

        assert!(head.covers(7, &entry) && !head.covers(8, &entry));
        assert_eq!(head.windows.unwrap().sequence, 3);
        assert_eq!(link.earlier.unwrap().sequence, 2);
        for block in [&entry.batches[0], &link.block] {
            assert_eq!(Batch::open(&block.sealed).unwrap().windows, [window(60, 5)]);
        }
        assert_eq!(Series::from(entry.ledger).name, series("web-1"));
    }

    #[test]
    fn a_newer_format_asks_for_an_upgrade() {
        let error = decode::<ChainHead>(&[VERSION + 1, 0]).unwrap_err();
        assert!(error.to_string().contains("upgrade"));
    }
}
