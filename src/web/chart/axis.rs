//! The range of an axis, and its labels.

use super::Unit;

/// Values are held within this, so that no difference or tick overflows.
const LARGEST: f64 = 1e100;
const DAY: f64 = 86_400.0;

/// What a chart's x values mean.
pub enum Axis {
    /// Unix seconds, labelled in UTC.
    Time,
    /// Any number, with a caption under the axis.
    Number(String, Unit),
    /// 0, 1, 2 and so on, each with its label, and a caption under the axis.
    Labels(String, Vec<String>),
}

pub struct Tick {
    /// The position along the axis, from 0 to 1.
    pub share: f64,
    pub label: String,
}

/// A range that is never empty.
#[derive(Clone, Copy)]
pub struct Span {
    pub low: f64,
    pub high: f64,
}

impl Span {
    /// `None` if no value is finite.
    pub fn around(values: impl Iterator<Item = f64>) -> Option<Self> {
        let values = values.filter(|value| value.is_finite());
        let values = values.map(|value| value.clamp(-LARGEST, LARGEST));
        let (low, high) = values
            .map(|value| (value, value))
            .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))?;
        let least = (low.abs() * 1e-12).max(1.0 / LARGEST);
        let high = if high - low > least {
            high
        } else if low == 0.0 {
            1.0
        } else {
            low + least
        };
        Some(Self { low, high })
    }

    pub fn share(self, value: f64) -> f64 {
        ((value - self.low) / self.width()).clamp(0.0, 1.0)
    }

    fn width(self) -> f64 {
        self.high - self.low
    }

    fn ticks(self, step: f64, label: impl Fn(f64) -> String) -> Vec<Tick> {
        let first = (self.low / step - 1e-6).ceil();
        let values = (0..12).map(|index| (first + f64::from(index)) * step);
        let values = values.take_while(|&value| value <= self.high + step * 1e-6);
        values.map(|value| self.tick(value, label(value))).collect()
    }

    fn tick(self, value: f64, label: String) -> Tick {
        let share = self.share(value);
        Tick { share, label }
    }
}

impl Axis {
    pub(super) fn caption(&self) -> &str {
        match self {
            Self::Time => "UTC",
            Self::Number(caption, _) | Self::Labels(caption, _) => caption,
        }
    }

    pub(super) fn lay_out(&self, span: Span) -> (Span, Vec<Tick>) {
        match self {
            Self::Time => (span, time_ticks(span)),
            Self::Number(_, unit) => {
                let step = round_step(span.width() / 7.0);
                (span, span.ticks(step, |value| unit.format(value)))
            }
            Self::Labels(_, labels) => {
                let high = labels.len().max(1) as f64 - 0.7;
                let span = Span { low: -0.3, high };
                let labels = (0..).map(f64::from).zip(labels);
                let ticks = labels.map(|(at, label)| span.tick(at, label.clone()));
                (span, ticks.collect())
            }
        }
    }
}

/// Widens a range to round values, and labels them.
pub fn vertical(values: Span, unit: Unit) -> (Span, Vec<Tick>) {
    let step = round_step(values.width() / 5.5);
    let span = Span {
        low: (values.low / step).floor() * step,
        high: (values.high / step - 1e-6).ceil() * step,
    };
    (span, span.ticks(step, |value| unit.format(value)))
}

/// The least of 1, 2, 2.5 or 5 times a power of ten that is at least this.
fn round_step(least: f64) -> f64 {
    let power = 10f64.powf(least.log10().floor());
    let mut steps = [1.0, 2.0, 2.5, 5.0].into_iter().map(|step| step * power);
    steps.find(|&step| step >= least).unwrap_or(10.0 * power)
}

fn time_ticks(span: Span) -> Vec<Tick> {
    const STEPS: [u32; 17] = [
        1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200,
    ];
    let least = span.width() / 7.5;
    let step = STEPS.map(f64::from).into_iter().find(|&step| step >= least);
    let step = step.unwrap_or_else(|| (least / DAY).ceil() * DAY);
    span.ticks(step, |seconds| {
        let pattern = match seconds.rem_euclid(DAY) {
            _ if step < 60.0 => "%H:%M:%S",
            0.0 => "%b %-d",
            _ => "%H:%M",
        };
        let time = jiff::Timestamp::from_second(seconds as i64);
        time.map_or_else(|_| String::new(), |time| time.strftime(pattern).to_string())
    })
}
