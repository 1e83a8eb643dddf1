//! Whether a MariaDB slow log stamps a statement's start or its end. It has done both.

use memchr::memmem;
use serde::{Deserialize, Serialize};

use crate::types::Timestamp;

/// The first release of each series that stamps the start (MDEV-11628, February 2024). Other
/// series before the last of these never did, and all after it do.
const FIRST_TO_STAMP_START: [[u32; 3]; 8] = [
    [10, 5, 24],
    [10, 6, 17],
    [10, 11, 7],
    [11, 0, 5],
    [11, 1, 4],
    [11, 2, 3],
    [11, 3, 2],
    [11, 4, 1],
];
/// Stamps are whole seconds, and an entry may wait a moment to be written.
const DOUBT_SECONDS: f64 = 1.5;

/// What is known of one file. Its banner settles it; a reader that starts later must infer it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stamping {
    Start,
    End,
    #[default]
    LikelyStart,
    LikelyEnd,
}

/// An entry's stamp, and how long its statement took.
#[derive(Clone, Copy)]
pub struct Timing {
    pub stamp: Timestamp,
    pub seconds: f64,
}

impl Timing {
    /// Whether its start and its end can be told apart.
    #[inline(always)]
    pub fn is_long(self) -> bool {
        self.seconds > DOUBT_SECONDS
    }
}

impl Stamping {
    /// From a line such as `mariadbd, Version: 10.6.12-MariaDB-log (…). started with:`.
    pub fn of_banner(line: &[u8]) -> Self {
        let version = || {
            let at = memmem::find(line, b", Version: ")? + b", Version: ".len();
            let (numbers, rest) = str::from_utf8(&line[at..]).ok()?.split_once('-')?;
            let numbers = numbers.split('.').map(|number| number.parse().ok());
            let numbers: Vec<u32> = numbers.collect::<Option<_>>()?;
            <[u32; 3]>::try_from(numbers)
                .ok()
                .filter(|_| rest.contains("MariaDB"))
        };
        let Some(version) = version() else {
            return Self::default();
        };
        let [.., newest] = FIRST_TO_STAMP_START;
        let mut firsts = FIRST_TO_STAMP_START.into_iter();
        match version
            >= firsts
                .find(|first| first[..2] == version[..2])
                .unwrap_or(newest)
        {
            true => Self::Start,
            false => Self::End,
        }
    }

    /// Entries are written as they end. So a long one that is stamped before the entry above it
    /// has its start, and one that would end after the entry below it has its end already.
    pub fn infer(self, above: Option<Timestamp>, entry: Timing, below: Option<Timing>) -> Self {
        let lag = above.map_or(0.0, |above| above.seconds_since(entry.stamp));
        let is_outlasted = |below: Timing| {
            let gap = below.stamp.seconds_since(entry.stamp);
            gap >= 0.0 && gap + below.seconds + DOUBT_SECONDS < entry.seconds
        };
        if matches!(self, Self::Start | Self::End) {
            self
        } else if (DOUBT_SECONDS..entry.seconds + DOUBT_SECONDS).contains(&lag) {
            Self::LikelyStart
        } else if below.is_some_and(is_outlasted) {
            Self::LikelyEnd
        } else {
            self
        }
    }
}
