//! The time by which history expires. One wrong reading of the wall clock must delete nothing.

use crate::types::Timestamp;

/// A smaller step is time passing, or a clock being corrected.
pub const LEAP_SECONDS: i64 = 600;
/// A leap ahead is believed once it has lasted as long as itself, or this long. That leaves a day
/// to correct the clock.
const LONGEST_DOUBT_SECONDS: f64 = 86_400.0;

/// Follows the wall clock's small steps. Downtime looks like a leap, and so only delays expiry.
///
/// It never leaps back: what is stamped by it is then the right age, whichever clock was wrong.
#[derive(Clone, Copy, Debug)]
pub struct ExpiryClock {
    believed: Timestamp,
    reading: Option<Timestamp>,
    /// For how long the wall clock has run evenly, and ahead.
    doubted_seconds: f64,
}

impl ExpiryClock {
    /// `believed` is the time when history was last maintained.
    pub fn resume(believed: Timestamp) -> Self {
        Self {
            believed,
            reading: None,
            doubted_seconds: 0.0,
        }
    }

    /// Takes a reading of the wall clock, and returns the time to expire by.
    pub fn advance(&mut self, now: Timestamp) -> Timestamp {
        let small = LEAP_SECONDS as f64;
        let before = self.reading.replace(now);
        let step = before.map(|before| now.seconds_since(before));
        let step = step.filter(|step| step.abs() <= small);
        let micros = (step.unwrap_or(0.0) * 1e6) as i64;
        let expected = Timestamp::from_micros(self.believed.micros().saturating_add(micros));
        let leap = now.seconds_since(expected);
        self.doubted_seconds = match step {
            Some(step) if leap > small => self.doubted_seconds + step,
            _ => 0.0,
        };
        let has_lasted = leap > small && self.doubted_seconds >= leap.min(LONGEST_DOUBT_SECONDS);
        self.believed = if leap.abs() <= small || has_lasted {
            now
        } else {
            expected
        };
        self.believed
    }

    /// Words for the operator, while the wall clock is over a day ahead.
    pub fn warning(&self) -> Option<String> {
        let now = self.reading?;
        let leap = now.seconds_since(self.believed);
        (leap > LONGEST_DOUBT_SECONDS).then(|| {
            format!(
                "the clock reads {}, which is {:.0} hours after history was last maintained. If \
                 that is wrong, correct it within {:.0} hours; history then expires by it",
                now.floor(1),
                leap / 3600.0,
                ((LONGEST_DOUBT_SECONDS - self.doubted_seconds) / 3600.0).ceil(),
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const YEAR: i64 = 365 * 86_400;

    /// Reads the clock every 5 s of these true times, and returns how far off the last answer is.
    fn run(clock: &mut ExpiryClock, seconds: std::ops::Range<i64>, error: i64) -> i64 {
        let off = |at: i64| clock.advance(Timestamp::from_seconds(at + error)).seconds() - at;
        seconds.step_by(5).map(off).fold(0, |_, last| last)
    }

    #[test]
    fn a_passing_leap_either_way_moves_nothing() {
        for error in [YEAR, -YEAR, 7200, -7200] {
            let mut clock = ExpiryClock::resume(Timestamp::default());
            assert_eq!(run(&mut clock, 0..100, 0), 0);
            assert_eq!(run(&mut clock, 100..3600, error), -5);
            assert_eq!(clock.warning().is_some(), error == YEAR);
            assert_eq!(run(&mut clock, 3600..3605, 0), 0);
            assert_eq!(clock.warning(), None);
        }
    }

    #[test]
    fn downtime_is_believed_after_as_long_again_or_a_day() {
        for (down, doubt) in [(3600, 3600), (YEAR, 86_400)] {
            let mut clock = ExpiryClock::resume(Timestamp::default());
            assert_eq!(run(&mut clock, down..down + doubt, 0), -down);
            assert_eq!(run(&mut clock, down + doubt..down + doubt + 5, 0), 0);
        }
    }
}
