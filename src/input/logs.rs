//! Finished logs: plain, compressed or standard input, and rotated sets in any order.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::io::{self, Read, Seek};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::sequence::{check_length, filled, keep_latest};
use crate::logs::{Cursor, Format, Parser, Request, Visitor};
use crate::pipeline::{Clock, NOTHING_PARSED, Pipeline, PipelineSettings, Totals};
use crate::templates::{self, Templater};
use crate::types::{Flow, MAX_RECORD_BYTES, Template, Timestamp, Window};

/// Small enough to stay in the CPU's cache between the read and the parser.
const BLOCK_BYTES: usize = 64 * 1024;
/// How much of a file is searched for its first time, and for its kind of text.
const HEAD_BYTES: u64 = 16 * 1024;
/// The memory that unpacking xz may take: twice what `xz -9` needs.
const MAX_XZ_KIB: u32 = 128 << 10;

/// What finished logs held.
pub struct Recording {
    /// Those that had lines: sorted, each start once. `sequence` fills the silences between them.
    pub windows: Vec<Window>,
    pub totals: Totals,
    pub format: Format,
}

/// How much of each window is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// A count for each template, with routes merged as training would merge them.
    Templates,
    /// One count for all, which takes far less memory.
    Totals,
}

impl Recording {
    /// From the second of the first line to the end of that of the last, whatever range was kept.
    pub fn logged(&self) -> Range<Timestamp> {
        let second = |time: Option<Timestamp>| time.unwrap_or_default().floor(1);
        second(self.totals.first)..second(self.totals.last).plus_seconds(1)
    }

    /// From the first window's start to the last one's end.
    pub fn span(&self) -> Range<Timestamp> {
        let ends = self.windows.first().zip(self.windows.last());
        ends.map_or(self.logged(), |(first, last)| first.start..last.end())
    }

    /// Its latest windows, with the quiet ones. The logs begin and end inside the outermost, which
    /// would read as a dip, so those count only their logged seconds, or are unknown if these are few.
    pub fn into_whole_windows(mut self, latest_seconds: u32) -> Result<Vec<Window>> {
        let logged = self.logged();
        keep_latest(&mut self.windows, latest_seconds);
        let mut windows = filled(self.windows)?;
        for window in &mut windows {
            let (start, end) = (window.start.max(logged.start), window.end().min(logged.end));
            let seconds = end.seconds_since(start) as u32;
            window.logged_seconds = if seconds * 2 >= window.seconds {
                seconds
            } else {
                0
            };
        }
        Ok(windows)
    }
}

/// Reads logs into the windows that start in a range.
pub fn read_logs(
    paths: &[PathBuf],
    settings: &PipelineSettings,
    range: Range<Timestamp>,
    detail: Detail,
    progress: &dyn Fn(f64),
) -> Result<Recording> {
    let (mut windows, mut is_within_limit) = (BTreeMap::new(), Ok(()));
    let mut keep = |window: Window| {
        if range.contains(&window.start) && is_within_limit.is_ok() {
            match detail {
                Detail::Templates => window.roll_into(&mut windows, window.seconds),
                Detail::Totals => window.totals().roll_into(&mut windows, window.seconds),
            }
            is_within_limit = check_length(windows.len(), 0);
        }
    };
    let (totals, format) = count_logs(paths, settings, progress, &mut keep)?;
    is_within_limit?;
    let mut windows: Vec<_> = windows.into_values().collect();
    if detail == Detail::Templates {
        merge_routes(&mut windows);
    }
    Ok(Recording {
        windows,
        totals,
        format,
    })
}

fn merge_routes(windows: &mut [Window]) {
    let counts: Vec<_> = template_counts(windows).into_iter().collect();
    let merged = templates::generalise(&counts);
    for window in windows.iter_mut().filter(|_| !merged.is_empty()) {
        for count in &mut window.templates {
            if let Some(template) = merged.get(&count.template.id()) {
                count.template = template.clone();
            }
        }
        window.sort_templates();
    }
}

fn template_counts(windows: &[Window]) -> HashMap<Template, u64> {
    let mut counts = HashMap::new();
    for count in windows.iter().flat_map(|window| &window.templates) {
        *counts.entry(count.template.clone()).or_default() += count.total();
    }
    counts
}

/// Hands on each window and amendment that has lines, as it would leave the node. Memory stays flat.
pub fn count_logs(
    paths: &[PathBuf],
    settings: &PipelineSettings,
    progress: &dyn Fn(f64),
    each: &mut dyn FnMut(Window),
) -> Result<(Totals, Format)> {
    let paths = oldest_first(paths, settings)?;
    let (counter, format) = count(&paths, Pipeline::new(settings)?, progress, each)?;
    Ok((counter.totals().clone(), format))
}

/// As [`count_logs`], and returns the pipeline with its audit of all that could leave the node.
pub fn audit_logs(
    paths: &[PathBuf],
    settings: &PipelineSettings,
    progress: &dyn Fn(f64),
    each: &mut dyn FnMut(Window),
) -> Result<(Pipeline, Format)> {
    let mut counter = Pipeline::new(settings)?;
    counter.start_audit();
    count(&oldest_first(paths, settings)?, counter, progress, each)
}

fn count(
    paths: &[PathBuf],
    mut counter: Pipeline,
    progress: &dyn Fn(f64),
    each: &mut dyn FnMut(Window),
) -> Result<(Pipeline, Format)> {
    counter.skip_quiet_windows();
    let mut drain = |counter: &mut Pipeline, clock| {
        while let Some(counted) = counter.close_next(clock) {
            each(counted.window);
        }
    };
    let mut understood = (0, 0);
    for_each_block(paths, progress, |path, cursor, bytes, flow| {
        let consumed = counter.feed(cursor, bytes, flow, None);
        drain(&mut counter, Clock::Backlog);
        let totals = counter.totals();
        if flow == Flow::Ended {
            let so_far = (totals.events + totals.excluded, totals.unparsed);
            if so_far.0 == understood.0 && so_far.1 > understood.1 {
                bail!("{}: {NOTHING_PARSED}", path.display());
            }
            understood = so_far;
        }
        Ok(consumed)
    })?;
    drain(&mut counter, Clock::End);
    let names: Vec<_> = paths
        .iter()
        .map(|path| path.display().to_string())
        .collect();
    let format = counter.format();
    let format = format.with_context(|| format!("{}: the log is empty", names.join(", ")))?;
    for message in counter.unmatched_patterns() {
        tracing::warn!("{message}");
    }
    Ok((counter, format))
}

/// Calls back with each request and its template, in the order of the logs.
///
/// The logs are read twice, so that the first request gets the same template as the last of its kind.
pub fn read_requests(
    paths: &[PathBuf],
    settings: &PipelineSettings,
    progress: &dyn Fn(f64),
    each: &mut dyn FnMut(&Request<'_>, &Template),
) -> Result<(Totals, Format)> {
    let mut paths = paths.to_vec();
    let mut copy = None;
    if let Some(path) = paths.iter_mut().find(|path| is_standard_input(path)) {
        let file = copy.insert(tempfile::NamedTempFile::new()?);
        io::copy(&mut io::stdin(), file).context("cannot keep a copy of standard input")?;
        *path = file.path().into();
    }
    let paths = oldest_first(&paths, settings)?;
    let (counter, format) = count(
        &paths,
        Pipeline::new(settings)?,
        &|share| progress(share / 2.0),
        &mut drop,
    )?;
    let totals = counter.totals().clone();
    let (mut parser, mut templater) = counter.into_parts();
    templater.stop_learning();
    let mut visitor = WithTemplates { templater, each };
    let progress = |share| progress(0.5 + share / 2.0);
    for_each_block(&paths, &progress, |_, cursor, bytes, flow| {
        Ok(parser.feed(cursor, bytes, flow, &mut visitor))
    })?;
    Ok((totals, format))
}

struct WithTemplates<'a> {
    templater: Templater,
    each: &'a mut dyn FnMut(&Request<'_>, &Template),
}

impl Visitor for WithTemplates<'_> {
    fn request(&mut self, request: &Request<'_>) {
        if self.templater.is_crowded() {
            self.templater.compact();
        }
        if let Some(slot) = self.templater.slot(request) {
            (self.each)(request, &self.templater.template(slot));
        }
    }

    fn unparsed(&mut self) {}
}

struct FirstTime(Option<Timestamp>);

impl Visitor for FirstTime {
    fn request(&mut self, request: &Request<'_>) {
        self.0 = self.0.or(request.end);
    }

    fn unparsed(&mut self) {}
}

/// The files that paths and quoted globs name, each once. A name that matches nothing stays as it is.
pub fn expand(names: &[PathBuf]) -> Vec<PathBuf> {
    let matches = |name: &PathBuf| {
        let pattern = name.to_str().filter(|_| !name.exists());
        let found = pattern.and_then(|pattern| glob::glob(pattern).ok());
        let found: Vec<_> = found.into_iter().flatten().flatten().collect();
        if found.is_empty() {
            vec![name.clone()]
        } else {
            found
        }
    };
    let mut seen = HashSet::new();
    let is_new = |path: &PathBuf| match path.metadata() {
        Ok(file) => seen.insert((file.dev(), file.ino())),
        Err(_) => true,
    };
    names.iter().flat_map(matches).filter(is_new).collect()
}

/// Routes are learned as the agent would have learned them, whatever order the shell gave.
fn oldest_first(paths: &[PathBuf], settings: &PipelineSettings) -> Result<Vec<PathBuf>> {
    let (paths, mut dated) = (expand(paths), Vec::new());
    for path in &paths {
        ensure!(
            !path.is_dir(),
            "{} is a directory: name the logs in it, such as {}",
            path.display(),
            path.join("access.log*").display()
        );
        let (mut first, mut head) = (FirstTime(None), Vec::new());
        // A pipe can be read only once.
        if paths.len() > 1 && path.is_file() {
            let read = open(path)?.take(HEAD_BYTES).read_to_end(&mut head);
            read.with_context(|| format!("cannot read {}", path.display()))?;
            let mut parser = Parser::new(settings.format.as_deref(), None)?;
            parser.feed(&mut Cursor::default(), &head, Flow::Paused, &mut first);
        }
        dated.push((first.0, path.clone(), head));
    }
    dated.sort();
    let mut kept = Vec::new();
    for same_start in dated.chunk_by(|a, b| a.0 == b.0) {
        for (_, path, head) in same_start {
            // `gzip -k` leaves one, and so does a rotation that is still compressing.
            let is_original = |(_, other, longer): &&(_, PathBuf, Vec<u8>)| {
                other.parent() == path.parent()
                    && !head.is_empty()
                    && longer.starts_with(head)
                    && is_stored_as(other, longer)
                    && !is_stored_as(path, head)
            };
            match same_start.iter().find(is_original) {
                Some((_, original, _)) => tracing::warn!(
                    "{} is left out, as it is a compressed copy of {}",
                    path.display(),
                    original.display()
                ),
                None => kept.push(path.clone()),
            }
        }
    }
    Ok(kept)
}

/// Whether a file starts with these very bytes, and so was not compressed.
fn is_stored_as(path: &Path, head: &[u8]) -> bool {
    let mut stored = vec![0; head.len()];
    let read = File::open(path).and_then(|mut file| file.read_exact(&mut stored));
    read.is_ok() && stored == head
}

/// Gives `feed` the bytes of each file in turn. It returns how many it has used.
fn for_each_block(
    paths: &[PathBuf],
    progress: &dyn Fn(f64),
    mut feed: impl FnMut(&Path, &mut Cursor, &[u8], Flow) -> Result<usize>,
) -> Result<()> {
    let size = |path: &PathBuf| path.metadata().map_or(0, |metadata| metadata.len());
    let total = paths.iter().map(size).sum::<u64>().max(1);
    let mut done = 0;
    let mut buffer = vec![0; MAX_RECORD_BYTES + BLOCK_BYTES];
    for path in paths {
        let failed = || format!("cannot read {}", path.display());
        let mut file = open_file(path)?;
        let mut reader = decompress(file.try_clone()?).with_context(failed)?;
        let mut head = (&mut reader).take(HEAD_BYTES);
        let mut held = io::copy(&mut head, &mut &mut buffer[..]).with_context(failed)? as usize;
        check_text(&buffer[..held]).with_context(failed)?;
        let mut cursor = Cursor::default();
        for block in 0u64.. {
            let read = reader
                .read(&mut buffer[held..held + BLOCK_BYTES])
                .with_context(failed)?;
            let flow = if read == 0 { Flow::Ended } else { Flow::Open };
            let consumed = feed(path, &mut cursor, &buffer[..held + read], flow)?;
            if read == 0 {
                break;
            }
            buffer.copy_within(consumed..held + read, 0);
            held = held + read - consumed;
            if block % 16 == 0 {
                progress((done + file.stream_position().unwrap_or(0)) as f64 / total as f64);
            }
        }
        done += size(path);
    }
    Ok(())
}

/// No server writes these, but an editor or a shell that saved the log may have.
fn check_text(head: &[u8]) -> Result<()> {
    ensure!(
        !matches!(head, [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..]),
        "it is UTF-16: convert it with `iconv -f UTF-16 -t UTF-8`"
    );
    ensure!(
        head.contains(&b'\n') || !head.trim_ascii_end().contains(&b'\r'),
        "its lines end in CR alone: convert them with `tr '\\r' '\\n'`"
    );
    Ok(())
}

fn is_standard_input(path: &Path) -> bool {
    path == Path::new("-")
}

/// Opens a file, or standard input for `-`, and unpacks it if it is compressed.
pub fn open(path: &Path) -> Result<Box<dyn Read + Send>> {
    decompress(open_file(path)?).with_context(|| format!("cannot read {}", path.display()))
}

fn open_file(path: &Path) -> Result<File> {
    use std::os::fd::AsFd;
    let file = match is_standard_input(path) {
        true => io::stdin().as_fd().try_clone_to_owned().map(File::from),
        false => File::open(path),
    };
    file.with_context(|| format!("cannot open {}", path.display()))
}

/// Goes by the first bytes, since standard input has no name.
pub fn decompress(mut file: File) -> io::Result<Box<dyn Read + Send>> {
    let mut magic = Vec::new();
    (&mut file).take(4).read_to_end(&mut magic)?;
    let bytes = io::Cursor::new(magic.clone()).chain(file);
    let refuse = |message| Err(io::Error::new(io::ErrorKind::InvalidData, message));
    Ok(match magic[..] {
        [0x1F, 0x8B, ..] => Box::new(flate2::read::MultiGzDecoder::new(bytes)),
        [0x28, 0xB5, 0x2F, 0xFD] => Box::new(zstd::Decoder::new(bytes)?),
        [0xFD, b'7', b'z', b'X'] => Box::new(lzma_rust2::XzReader::new_mem_limit(
            io::BufReader::new(bytes),
            true,
            MAX_XZ_KIB,
        )),
        [b'B', b'Z', b'h', b'1'..=b'9'] => Box::new(bzip2::read::MultiBzDecoder::new(bytes)),
        [b'P', b'K', 3, 4] => {
            return refuse("only gzip, zstd, xz and bzip2 are unpacked: unpack it into `-`");
        }
        _ => Box::new(bytes),
    })
}
