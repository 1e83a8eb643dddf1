//! The end of a log, and what its timing shows of buffering.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::daemon;
use crate::logs::{Cursor, Format, Kind, Parser, Request, Visitor};
use crate::types::{Flow, Timestamp};

const SAMPLE_BYTES: u64 = 2 << 20;
/// Only this much of the past counts, so that a fault that was mended stops being reported. It is
/// also less than any difference between time zones.
const RECENT_SECONDS: f64 = 600.0;

pub struct LogSample {
    pub format: Option<Format>,
    pub lines: Lines,
    /// Whether a database wrote the banner with which it opens a log.
    pub has_banner: bool,
    pub is_gzip: bool,
    /// How long after their own times lines were seen to reach the file.
    written_late: f64,
    /// While the next write is awaited: where it will be.
    awaited: Option<u64>,
    file: File,
    parser: Parser,
}

#[derive(Default)]
pub struct Lines {
    pub events: Vec<SampledRequest>,
    pub unparsed: usize,
    /// The last word of the last request's line.
    pub last_field: Vec<u8>,
    /// Whether lines before the first request may be the rest of an earlier one.
    starts_midway: bool,
}

pub struct SampledRequest {
    pub end: Option<Timestamp>,
    pub latency_micros: Option<u64>,
}

impl Visitor for Lines {
    fn request(&mut self, request: &Request<'_>) {
        if self.starts_midway && self.events.is_empty() {
            self.unparsed = 0;
        }
        self.events.push(SampledRequest {
            end: request.end,
            latency_micros: request.latency_micros,
        });
        let last_field = request.record.rsplit(|&byte| byte == b' ').next();
        last_field
            .unwrap_or_default()
            .clone_into(&mut self.last_field);
    }

    fn unparsed(&mut self) {
        self.unparsed += 1;
    }
}

impl LogSample {
    pub fn read(path: &Path, mut parser: Parser) -> io::Result<Self> {
        let mut file = File::open(path)?;
        let metadata = file.metadata()?;
        let start = metadata.len().saturating_sub(SAMPLE_BYTES);
        let bytes = read_from(&mut file, start, metadata.len() - start)?;
        let mut magic = [0; 2];
        file.read_at(&mut magic, 0)?;

        let mut lines = Lines {
            starts_midway: start > 0,
            ..Lines::default()
        };
        let cut = memchr::memchr(b'\n', &bytes)
            .filter(|_| start > 0)
            .map_or(0, |newline| newline + 1);
        parser.feed(
            &mut Cursor::default(),
            &bytes[cut..],
            Flow::Paused,
            &mut lines,
        );

        let format = parser.format();
        let modified = Timestamp::from(metadata.modified()?);
        let newest = lines.events.iter().rev().find_map(|event| event.end);
        // A copy is written long after its lines too, but did not exist at their time.
        let existed = |newest: &Timestamp| {
            metadata
                .created()
                .is_ok_and(|created| Timestamp::from(created).floor(1) <= *newest)
        };
        let is_in_use = daemon::now().seconds_since(modified) < RECENT_SECONDS
            && newest.is_none_or(|newest| modified.seconds_since(newest) < RECENT_SECONDS)
            && format
                .as_ref()
                .is_none_or(|format| format.kind == Kind::Access);
        Ok(Self {
            has_banner: memchr::memmem::find(&bytes, b"started with:").is_some(),
            is_gzip: magic == [0x1F, 0x8B],
            written_late: newest
                .filter(existed)
                .map_or(0.0, |newest| modified.seconds_since(newest)),
            awaited: (is_in_use && lines.events.len() >= lines.unparsed).then_some(metadata.len()),
            format,
            lines,
            file,
            parser,
        })
    }

    /// Times the next write if it has come, and says whether it is still awaited. A single nginx
    /// worker's buffer leaves no other trace.
    pub fn await_write(&mut self) -> bool {
        let Some(offset) = self.awaited else {
            return false;
        };
        let now = daemon::now();
        let mut fresh = Lines::default();
        let bytes = read_from(&mut self.file, offset, SAMPLE_BYTES).unwrap_or_default();
        self.parser
            .feed(&mut Cursor::default(), &bytes, Flow::Open, &mut fresh);
        if let Some(end) = fresh.events.first().and_then(|event| event.end) {
            self.written_late = self.written_late.max(now.seconds_since(end));
            self.awaited = None;
            if self.lines.events.is_empty() {
                (self.lines, self.format) = (fresh, self.parser.format());
            }
        }
        self.awaited.is_some()
    }

    /// The longest that a recent line took to reach the file.
    pub fn delay_seconds(&self) -> f64 {
        let times: Vec<_> = self
            .lines
            .events
            .iter()
            .filter_map(|event| event.end)
            .collect();
        let is_recent =
            |pair: &&[Timestamp]| times[times.len() - 1].seconds_since(pair[1]) < RECENT_SECONDS;
        let steps_back = times
            .windows(2)
            .filter(is_recent)
            .map(|pair| pair[0].seconds_since(pair[1]));
        let delays = steps_back.chain([self.written_late]);
        delays
            .filter(|&delay| delay < RECENT_SECONDS)
            .fold(0.0, f64::max)
    }
}

fn read_from(file: &mut File, offset: u64, most: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(offset))?;
    file.take(most).read_to_end(&mut bytes)?;
    Ok(bytes)
}
