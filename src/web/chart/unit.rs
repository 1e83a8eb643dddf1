//! Numbers as people read them.

use crate::types::Target;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// `0.0123`, `45.6`, `7.89k`.
    Plain,
    /// `250 µs`, `12 ms`, `1.5 s`, `5 min`, `2 h`.
    Seconds,
    /// `1.2 MB/s`.
    BytesPerSecond,
    /// 0.25 is `25%`.
    Share,
    /// `3×`.
    Times,
}

impl Unit {
    pub fn of(target: Target) -> Self {
        match target {
            Target::Cpu | Target::Requests => Self::Plain,
            Target::Latency | Target::LatencyP99 => Self::Seconds,
            Target::Throughput => Self::BytesPerSecond,
            Target::ErrorRate => Self::Share,
        }
    }

    /// To three significant digits. A value that is not finite is a dash.
    pub fn format(self, value: f64) -> String {
        let sizes: &[(f64, &str)] = match self {
            _ if !value.is_finite() => return "–".into(),
            // Less than this is a forecaster's rounding, not a rate.
            Self::Share if value.abs() < 1e-8 => return "0%".into(),
            _ if value == 0.0 => return "0".into(),
            Self::Plain => &[(1.0, ""), (1e3, "k"), (1e6, "M"), (1e9, "G"), (1e12, "T")],
            Self::Seconds => &[
                (1e-6, " µs"),
                (1e-3, " ms"),
                (1.0, " s"),
                (60.0, " min"),
                (3600.0, " h"),
            ],
            Self::BytesPerSecond => &[
                (1.0, " B/s"),
                (1e3, " kB/s"),
                (1e6, " MB/s"),
                (1e9, " GB/s"),
            ],
            Self::Share => &[(0.01, "%")],
            Self::Times => &[(1.0, "×")],
        };
        let fitting = sizes.iter().rfind(|size| value.abs() >= size.0 * 0.9995);
        let (size, suffix) = fitting.unwrap_or(&sizes[0]);
        format!("{}{suffix}", three_digits(value / size))
    }
}

fn three_digits(value: f64) -> String {
    let scientific = format!("{value:.2e}");
    match scientific.parse::<f64>() {
        Ok(0.0) => "0".into(),
        Ok(rounded) if (1e-6..1e6).contains(&rounded.abs()) => rounded.to_string(),
        _ => scientific,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_short_and_carry_their_unit() {
        assert_eq!(Unit::Plain.format(0.012_345), "0.0123");
        assert_eq!(Unit::Plain.format(999.9), "1k");
        assert_eq!(Unit::Plain.format(-45_678.0), "-45.7k");
        assert_eq!(Unit::Seconds.format(0.0125), "12.5 ms");
        assert_eq!(Unit::Seconds.format(900.0), "15 min");
        assert_eq!(Unit::BytesPerSecond.format(1.2e6), "1.2 MB/s");
        assert_eq!(Unit::Share.format(0.8), "80%");
        assert_eq!(Unit::Share.format(7e-14), "0%");
        assert_eq!(Unit::Share.format(f64::NAN), "–");
    }
}
