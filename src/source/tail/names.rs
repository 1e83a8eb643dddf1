//! What rotation does to a name.

use std::path::{Path, PathBuf};

/// The compressions that can be read.
pub const UNPACKED: [&str; 4] = ["gz", "zst", "xz", "bz2"];
/// These are known too, so that they are not taken for text.
const OTHER_COMPRESSIONS: [&str; 8] = ["lz4", "lz", "lzma", "lzo", "br", "zip", "7z", "Z"];
const SEPARATORS: [char; 3] = ['.', '-', '_'];

/// How sure a name makes it that a file was rotated from a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kinship {
    /// As with `access.log.1`.
    Sure,
    /// It may be another live log, as `access-8080.log` or `access.1.log` may.
    Doubtful,
}

/// The extension that shows the file to be compressed.
pub fn compression(path: &Path) -> Option<&'static str> {
    let extension = path.extension()?;
    let mut known = UNPACKED.into_iter().chain(OTHER_COMPRESSIONS);
    known.find(|&known| extension == known)
}

/// Whether this is where a rotated file is being compressed. The kubelet writes
/// `0.log.20260115-100000.tmp`, and renames that to `.gz`.
pub fn is_half_packed(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "tmp")
        && !originals(&path.with_extension("")).is_empty()
}

/// The logs of which this could be a rotated file, the likeliest first: `access.log` for
/// `access.log.2.gz`, `access.log-2026W03-1768471200` and `access.1.log`.
pub fn originals(path: &Path) -> Vec<(PathBuf, Kinship)> {
    let is_packed = compression(path).is_some();
    let name = if is_packed {
        path.file_stem()
    } else {
        path.file_name()
    };
    let name = name.and_then(|name| name.to_str());
    let Some(name) = name.filter(|_| !is_half_packed(path)) else {
        return Vec::new();
    };
    let named = |log: &str, kinship| (path.with_file_name(log), kinship);
    let after = splits(name).filter(|(_, mark)| is_number(mark) || is_date(mark));
    let mut logs: Vec<_> = after.map(|(log, _)| named(log, Kinship::Sure)).collect();
    // logrotate's `extension` puts the mark before the extension.
    let (stem, extension) = name.rsplit_once('.').unwrap_or_default();
    for (log, mark) in splits(stem).filter(|(_, mark)| is_number(mark) || is_date(mark)) {
        let is_generation = mark.starts_with('.') && digits(&mark[1..]) == mark.len() - 1;
        let kinship = match is_packed && (is_generation || is_date(mark)) {
            true => Kinship::Sure,
            false => Kinship::Doubtful,
        };
        logs.push(named(&format!("{log}.{extension}"), kinship));
    }
    // A `dateformat` may start with any text, but so may the name of another log.
    let worded = splits(name).filter(|(_, mark)| {
        let has_number = (mark.char_indices()).any(|(at, _)| digits(&mark[at..]) >= 2);
        mark.starts_with(SEPARATORS) && has_number && !is_number(mark) && !is_date(mark)
    });
    logs.extend(worded.map(|(log, _)| named(log, Kinship::Doubtful)));
    // It may also have been written under the name that it has, as a log with a date in it is.
    logs.extend(is_packed.then(|| named(name, Kinship::Sure)));
    logs
}

/// What the rotated files of one log have in common: their path, with its numbers blanked.
pub fn naming_scheme(path: &Path) -> PathBuf {
    let plain = compression(path).map_or(path.to_owned(), |_| path.with_extension(""));
    let name = plain.file_name().unwrap_or_default().to_string_lossy();
    let mut scheme = String::new();
    for run in (name.as_bytes()).chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
        scheme += &match run.len() {
            _ if !run[0].is_ascii_digit() => String::from_utf8_lossy(run).into_owned(),
            // Generations count on past 9, while a date keeps its length and a port has its own.
            ..=3 => "#".to_owned(),
            length => "#".repeat(length),
        };
    }
    plain.with_file_name(scheme)
}

/// Each way to cut a name into a log's and a mark, the shortest log first.
fn splits(name: &str) -> impl Iterator<Item = (&str, &str)> {
    let cuts = name.char_indices().skip(1).map(|(at, _)| name.split_at(at));
    cuts.filter(|(log, mark)| {
        let goes_on = |c: char| c.is_ascii_digit() || SEPARATORS.contains(&c);
        mark.starts_with(SEPARATORS) || (digits(mark) > 0 && !log.ends_with(goes_on))
    })
}

/// A separator, then only a number or a time, or a word for "old". Digits that no separator
/// precedes belong to the name, as in `web1`.
fn is_number(mark: &str) -> bool {
    let mut words = ["old", "bak", "backup"].into_iter();
    let rest = words.find_map(|word| mark.strip_suffix(word));
    let is_of_a_time = |c: char| c.is_ascii_digit() || SEPARATORS.contains(&c) || "TZ:".contains(c);
    mark.starts_with(SEPARATORS) && rest.unwrap_or(mark).chars().all(is_of_a_time)
}

/// A year, a date of six digits or more or a Unix time, and then anything.
fn is_date(mark: &str) -> bool {
    let mark = mark.trim_start_matches(SEPARATORS);
    digits(mark) >= 6 || (digits(mark) == 4 && mark.starts_with("20"))
}

/// How many digits the text starts with.
fn digits(text: &str) -> usize {
    text.bytes().take_while(u8::is_ascii_digit).count()
}

#[cfg(test)]
mod tests {
    use super::Kinship::{Doubtful, Sure};
    use super::*;

    #[test]
    fn rotated_names_lead_back_to_their_log() {
        for (name, log, kinship) in [
            ("access.log.1", "access.log", Some(Sure)),
            ("access.log.12.gz", "access.log", Some(Sure)),
            ("access.log.xz", "access.log", Some(Sure)),
            ("access.log-20260115.zst", "access.log", Some(Sure)),
            ("access.log20260115", "access.log", Some(Sure)),
            ("access.log-2026W03-1768471200", "access.log", Some(Sure)),
            ("access.log-260115-web1.bz2", "access.log", Some(Sure)),
            ("access.log-2026-01-15T10:00Z.gz", "access.log", Some(Sure)),
            ("0.log.20260115-100000", "0.log", Some(Sure)),
            ("slow.log-old", "slow.log", Some(Sure)),
            ("web1.2", "web1", Some(Sure)),
            ("access.2.log.gz", "access.log", Some(Sure)),
            ("access.1.log", "access.log", Some(Doubtful)),
            ("access-8080.log", "access.log", Some(Doubtful)),
            ("access-8080.1.log.gz", "access.log", Some(Doubtful)),
            ("access.log-week03", "access.log", Some(Doubtful)),
            ("access.log.errors-20260115", "access.log", Some(Doubtful)),
            ("0.log.20260115-100000.tmp", "0.log", None),
            ("access.log", "access", None),
            ("web1.log", "web.log", None),
            ("web10", "web1", None),
            ("threshold", "thresh", None),
            ("access.log.errors", "access.log", None),
        ] {
            let logs = originals(Path::new(name));
            let found = logs.iter().find(|(path, _)| path == Path::new(log));
            assert_eq!(found.map(|found| found.1), kinship, "{name}");
        }
    }

    #[test]
    fn generations_share_a_scheme_that_ports_and_other_directories_do_not() {
        let scheme = |name| naming_scheme(Path::new(name));
        assert_eq!(scheme("access.1.log"), scheme("access.12.log.gz"));
        assert_ne!(scheme("access-20260115.log"), scheme("access-8080.log"));
        assert_ne!(scheme("old/access.log.1"), scheme("access.log.1"));
    }
}
