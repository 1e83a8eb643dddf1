//! Access logs. Every format, JSON included, becomes an nginx `log_format` string and then a [`Layout`].

mod apache;
mod directive;
mod head;
mod json;
mod layout;
mod line;
mod recognise;
mod standard;

use anyhow::{Context, Result, bail, ensure};

use self::layout::Layout;
use self::recognise::Guess;
use self::standard::{COMBINED, COMMON, INGRESS};
use super::block::Padded;
use super::time::TimeReader;
use super::{Format, Kind, Visitor};

/// So many lines in a row must agree on a layout before it is trusted, or replaces a trusted one.
const AGREEING_LINES: u32 = 8;
/// A trusted layout is checked this often, so that fields added to the format are noticed.
const LINES_BETWEEN_CHECKS: u32 = 512;
/// Layouts kept beside the usual one, for logs that mix a few.
const SPARE_LAYOUTS: usize = 8;

const NO_LATENCY_IN_FORMAT: &str =
    "the format has no latency, so none is reported: that needs $request_time (Apache: %D)";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Given,
    AnyJson,
    Any,
}

struct Known {
    guess: Guess,
    layout: Layout,
}

pub struct AccessReader {
    mode: Mode,
    split_by: Option<String>,
    /// The usual layout comes first, then others from the most recently seen.
    known: Vec<Known>,
    /// Lines for which the usual layout is used unchecked.
    credit: u32,
    /// How far the recent lines bear out the usual layout, up to `AGREEING_LINES`.
    trust: u32,
    guess: Guess,
    times: TimeReader,
}

impl AccessReader {
    pub fn new(format: Option<&str>, split_by: Option<&str>) -> Result<Self> {
        let mut reader = Self {
            mode: Mode::Any,
            split_by: split_by.map(|name| name.trim().trim_start_matches('$').to_owned()),
            known: Vec::new(),
            credit: 0,
            trust: 0,
            guess: Guess::default(),
            times: TimeReader::default(),
        };
        match format {
            None => {}
            Some(name) if name.eq_ignore_ascii_case("json") => reader.mode = Mode::AnyJson,
            Some(format) => reader.give(format)?,
        }
        Ok(reader)
    }

    fn give(&mut self, format: &str) -> Result<()> {
        let (name, text) = match format.to_ascii_lowercase().as_str() {
            "common" | "clf" => ("common", COMMON.to_owned()),
            "combined" => ("combined", COMBINED.to_owned()),
            "ingress-nginx" => ("ingress-nginx", format!("{COMBINED}{INGRESS}")),
            _ if format.contains('$') => ("nginx log_format", directive::unquote(format)),
            _ if format.contains('%') => {
                let text = apache::translate(&directive::unquote(format));
                ("Apache LogFormat", text.context("bad LogFormat")?)
            }
            _ => bail!(
                "unknown format `{format}`: use common, combined, ingress-nginx, json, mysql-slow, \
                 mysql-general, or the string from nginx's log_format or Apache's LogFormat \
                 (in single quotes, so that the shell leaves its `$` alone)"
            ),
        };
        let layout = Layout::compile(&text, self.split_by.as_deref())?;
        if let Some(name) = &self.split_by {
            ensure!(layout.splits, "split_by: the log format has no ${name}");
        }
        let guess = Guess {
            name,
            text,
            note: (!layout.has_latency()).then_some(NO_LATENCY_IN_FORMAT),
        };
        self.known.push(Known { guess, layout });
        self.mode = Mode::Given;
        Ok(())
    }

    pub fn format(&self) -> Option<Format> {
        let Known { guess, layout } = self.known.first()?;
        let mut notes: Vec<String> = guess.note.iter().map(|&note| note.into()).collect();
        if let Some(name) = self.split_by.as_ref().filter(|_| !layout.splits) {
            notes.push(format!(
                "split_by has no effect: no field was recognised as ${name}; set the format"
            ));
        }
        Some(Format {
            kind: Kind::Access,
            name: guess.name.into(),
            layout: Some(guess.text.clone()),
            notes,
        })
    }

    /// Whether the last time was written without a zone.
    pub fn lacks_zone(&self) -> bool {
        self.times.has_zone == Some(false)
    }

    /// Has the next lines checked afresh, as those of a new file should be.
    pub fn distrust(&mut self) {
        self.credit = 0;
        self.trust = self.trust.min(1);
    }

    /// Whether the line was a request.
    #[inline(always)]
    pub fn read(&mut self, line: Padded<'_>, visitor: &mut impl Visitor) -> bool {
        let is_trusted = self.credit > 0 || self.mode == Mode::Given;
        self.credit = self.credit.saturating_sub(1);
        // A loop, so that the layout's reader is inlined only once.
        let (mut place, mut may_recognise) = (is_trusted.then_some(0), self.mode != Mode::Given);
        loop {
            if let Some(at) = place
                && self.known[at].layout.read(line, &mut self.times, visitor)
            {
                return true;
            }
            if !std::mem::take(&mut may_recognise) {
                return false;
            }
            place = self.recognise(line.text());
        }
    }

    /// Finds this line's own layout, and weighs it against the usual one.
    #[inline(never)]
    fn recognise(&mut self, line: &[u8]) -> Option<usize> {
        self.guess.text.clear();
        let may_be_text = self.mode == Mode::Any && !line.trim_ascii_start().starts_with(b"{");
        if !may_be_text || recognise::text(line, &mut self.guess).is_none() {
            self.guess.text.clear();
            json::recognise(line, &mut self.guess)?;
        }
        let same = |known: &Known| known.guess.text == self.guess.text;
        let at = match self.known.iter().position(same) {
            Some(at) => at,
            None => {
                let layout = Layout::compile(&self.guess.text, self.split_by.as_deref()).ok()?;
                let guess = self.guess.clone();
                self.known.truncate(SPARE_LAYOUTS);
                self.known.push(Known { guess, layout });
                self.known.len() - 1
            }
        };
        Some(self.vote(at))
    }

    /// Counts a line for this layout, and returns the layout's new place.
    fn vote(&mut self, at: usize) -> usize {
        if at > 0 && self.trust > 1 {
            self.trust -= 1;
            self.credit = 0;
            self.known[1..=at].rotate_right(1);
            return 1;
        }
        if at > 0 {
            self.known[..=at].rotate_right(1);
            self.trust = 0;
        }
        self.trust = AGREEING_LINES.min(self.trust + 1);
        let is_trusted = self.trust == AGREEING_LINES;
        self.credit = if is_trusted { LINES_BETWEEN_CHECKS } else { 0 };
        0
    }
}
