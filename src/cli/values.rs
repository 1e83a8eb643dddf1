//! Parsers for the values that flags share, so that each is spelt the same way in every command.

use jiff::{Span, SpanTotal, Unit};

pub fn number(text: &str, least: f64, most: f64) -> Result<f64, String> {
    let number = text
        .parse()
        .ok()
        .filter(|number| (least..=most).contains(number));
    number.ok_or_else(|| format!("expected a number from {least} to {most}"))
}

pub fn scale(text: &str) -> Result<f64, String> {
    number(text, 0.001, 10_000.0)
}

pub fn effort(text: &str) -> Result<f64, String> {
    number(text, 0.001, 100.0)
}

/// `0.8` or `80%`.
pub fn share(text: &str, least: f64, most: f64) -> Result<f64, String> {
    let share = match text.strip_suffix('%') {
        Some(percent) => percent.parse().map(|percent: f64| percent / 100.0),
        None => text.parse(),
    };
    let share = share.ok().filter(|share| (least..=most).contains(share));
    share.ok_or_else(|| format!("expected a share from {least} to {most}, such as 0.8 or 80%"))
}

/// A bare number is seconds.
pub fn duration(text: &str) -> Result<f64, String> {
    let in_seconds = SpanTotal::from(Unit::Second).days_are_24_hours();
    let span = || text.parse::<Span>().ok()?.total(in_seconds).ok();
    let seconds = text.parse().ok().or_else(span);
    let seconds = seconds.filter(|seconds| *seconds > 0.0 && seconds.is_finite());
    seconds.ok_or_else(|| "expected a length of time, such as 90s, 90m, 1h30m or 2d".into())
}

pub fn whole_seconds(text: &str, most: u32) -> Result<u32, String> {
    let seconds = duration(text)?;
    match seconds.fract() == 0.0 && seconds <= most.into() {
        true => Ok(seconds as u32),
        false => Err(format!("expected whole seconds, from 1 to {most}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lengths_of_time_take_any_unit() {
        let parsed = ["90", "90s", "1h30m", "2d", "1w"].map(|text| whole_seconds(text, u32::MAX));
        assert_eq!(parsed, [90, 90, 5400, 172_800, 604_800].map(Ok));
        for text in ["0", "-5s", "0.5", "61", "inf", "NaN", "1mo", "soon", ""] {
            assert!(whole_seconds(text, 60).is_err(), "{text}");
        }
    }

    #[test]
    fn a_share_may_be_a_percentage() {
        assert_eq!(share("80%", 0.1, 1.0), share("0.8", 0.1, 1.0));
        assert!(share("80", 0.1, 1.0).unwrap_err().contains("80%"));
    }
}
