//! Log files as a source: the tailer, with the pipeline as its sink.

use super::interface::{RequestSource, SourcePosition};
use super::progress::{PollProgress, SourceTotals, UnreadPast};
use super::tail::{Sink, Tailer};
use crate::logs::Cursor;
use crate::pipeline::Pipeline;
use crate::types::{Flow, Timestamp};

struct Feeder<'a> {
    pipeline: &'a mut Pipeline,
    written_at: Option<Timestamp>,
}

impl Sink for Feeder<'_> {
    type Cursor = Cursor;

    fn feed(&mut self, cursor: &mut Cursor, bytes: &[u8], flow: Flow) -> usize {
        self.pipeline.feed(cursor, bytes, flow, self.written_at)
    }

    fn preview(&mut self, last_lines: &[u8], written: Timestamp) {
        self.pipeline.preview(last_lines, written);
    }

    fn note_loss(&mut self) {
        self.pipeline.note_loss();
    }
}

impl RequestSource for Tailer<Cursor> {
    fn poll(&mut self, now: Timestamp, is_live: bool, pipeline: &mut Pipeline) -> PollProgress {
        let mut feeder = Feeder {
            pipeline,
            written_at: is_live.then_some(now),
        };
        Tailer::poll(self, now, &mut feeder)
    }

    fn totals(&self) -> SourceTotals {
        Tailer::totals(self)
    }

    fn position(&self) -> SourcePosition {
        SourcePosition {
            files: Some(self.offsets()),
        }
    }

    fn unread_past(&self) -> Option<UnreadPast> {
        Tailer::unread_past(self)
    }
}
