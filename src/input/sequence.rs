//! From the windows that had lines to a run of windows without holes, of a size that fits in memory.

use anyhow::{Result, ensure};

use crate::types::{Timestamp, Window};
use crate::windows::{longest_quiet_seconds, quiet_window};

/// Five weeks of seconds, which take 400 MB before they hold a request.
pub const MAX_WINDOWS: usize = 3_024_000;

/// Past this many, there may be only so many empty windows for each that holds something.
const FREE_EMPTY_WINDOWS: usize = 1_000_000;
const EMPTY_PER_HELD: usize = 4;

const WIDER_SECONDS: [u32; 5] = [10, 60, 300, 900, 3600];
/// Fewer windows than this are too few to train on and to score.
const FEWEST_WINDOWS: usize = 200;

/// A few lines or rows can span years, so this is asked before the windows are made.
pub fn check_length(held: usize, empty: usize) -> Result<()> {
    const ADVICE: &str = "choose wider ones with --window, or less of it with --since and --until";
    ensure!(
        empty <= FREE_EMPTY_WINDOWS.max(held * EMPTY_PER_HELD),
        "the input spans more than {FREE_EMPTY_WINDOWS} windows that are nearly all empty: {ADVICE}"
    );
    ensure!(
        held + empty <= MAX_WINDOWS,
        "the input spans more than {MAX_WINDOWS} windows: {ADVICE}"
    );
    Ok(())
}

/// Keeps those of the sorted windows that lie in the last so many seconds of them.
pub fn keep_latest(windows: &mut Vec<Window>, seconds: u32) {
    let end = windows.last().map(Window::end).unwrap_or_default();
    let start = end.plus_seconds(-i64::from(seconds));
    windows.drain(..windows.partition_point(|window| window.end() <= start));
}

/// Fills the short gaps between a log's sorted windows with quiet ones. A long gap stays missing.
pub fn with_quiet(windows: impl IntoIterator<Item = Window>) -> impl Iterator<Item = Window> {
    let mut windows = windows.into_iter().peekable();
    let mut next: Option<Timestamp> = None;
    std::iter::from_fn(move || {
        let coming = windows.peek()?;
        let is_quiet = |next: &Timestamp| quiet_between(*next, coming.start, coming.seconds) > 0;
        let mut window = match next.filter(is_quiet) {
            Some(start) => quiet_window(start, coming),
            None => windows.next()?,
        };
        // Late lines alone also show that the log was being written.
        window.logged_seconds = window.seconds;
        next = Some(window.end());
        Some(window)
    })
}

/// As [`with_quiet`], unless the result would be too long.
pub fn filled(windows: Vec<Window>) -> Result<Vec<Window>> {
    let seconds = windows.first().map_or(1, |window| window.seconds);
    let (busy, quiet) = census(&windows, seconds);
    check_length(busy, quiet)?;
    let mut filled = Vec::with_capacity(busy + quiet);
    filled.extend(with_quiet(windows));
    Ok(filled)
}

/// Filled and wider windows for a log in which most would be quiet, where the best forecast would
/// always be zero. `None` if it is not that sparse, or is too short.
pub fn widened(windows: &[Window]) -> Option<Result<Vec<Window>>> {
    let (start, end) = (windows.first()?.start, windows.last()?.end());
    let mut seconds = windows[0].seconds;
    for wider in WIDER_SECONDS {
        let ((busy, quiet), then) = (census(windows, seconds), census(windows, wider));
        if quiet <= busy || then.0 + then.1 < FEWEST_WINDOWS {
            break;
        }
        seconds = wider;
    }
    let widen = || {
        let mut wide = filled(Window::roll_up(windows, seconds))?;
        // The log begins and ends inside its outermost windows.
        for window in &mut wide {
            let logged = window.end().min(end).seconds_since(window.start.max(start));
            window.logged_seconds = logged as u32;
        }
        Ok(wide)
    };
    (seconds > windows[0].seconds).then(widen)
}

/// How many windows of this width would have lines, and how many would be quiet.
fn census(windows: &[Window], seconds: u32) -> (usize, usize) {
    let (mut busy, mut quiet, mut next) = (0, 0, Timestamp::MIN);
    for start in windows.iter().map(|window| window.start.floor(seconds)) {
        if start >= next {
            busy += 1;
            quiet += quiet_between(next, start, seconds);
            next = start.plus_seconds(seconds.into());
        }
    }
    (busy, quiet)
}

fn quiet_between(end: Timestamp, start: Timestamp, seconds: u32) -> usize {
    let gap = start.seconds_since(end);
    match gap <= longest_quiet_seconds(seconds) as f64 {
        true => (gap / f64::from(seconds)) as usize,
        false => 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::{Target, Template, TemplateCount};

    fn lines_at(seconds: impl IntoIterator<Item = i64>) -> Vec<Window> {
        let line = |second| Window {
            templates: vec![TemplateCount {
                template: Template::new("GET /"),
                served: 1,
                rejected: 0,
            }],
            ..Window::unknown(Timestamp::from_seconds(second), 1)
        };
        seconds.into_iter().map(line).collect()
    }

    #[test]
    fn a_short_silence_is_quiet_and_a_long_one_is_missing() {
        let windows = filled(lines_at([0, 3, 10_000])).unwrap();
        let rates = windows
            .iter()
            .map(|window| (window.start.seconds(), window.value(Target::Requests)));
        let expected = [(0, 1.0), (1, 0.0), (2, 0.0), (3, 1.0), (10_000, 1.0)];
        assert_eq!(
            Vec::from_iter(rates),
            expected.map(|(at, rate)| (at, Some(rate)))
        );
    }

    #[test]
    fn years_of_hourly_lines_are_widened_or_refused_without_being_filled() {
        let windows = lines_at((0..20_000).map(|line| line * 3_599));
        let wide = widened(&windows).unwrap().unwrap();
        assert_eq!(wide[0].seconds, 3600);
        assert_eq!(wide.iter().map(Window::requests).sum::<u64>(), 20_000);
        let refusal = filled(windows).unwrap_err().to_string();
        assert!(refusal.contains("--window"), "{refusal}");
    }
}
