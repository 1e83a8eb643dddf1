//! The days ahead, in words for the terminal and as a page.

use jiff::tz::TimeZone;
use maud::{Markup, html};

use super::page::{report, section, table, tile};
use crate::forecast::{DAY_TARGETS, DayForecast};
use crate::types::{Quantiles, Target, Timestamp, Total};
use crate::web::chart::{Axis, Chart, Tone, Unit};
use crate::workload::growth::{FEWEST_DAYS, FURTHEST_DAYS, RunsOut};
use crate::workload::sizing::{Peak, Sizing};

const DAY_SECONDS: i64 = 86_400;
const WEEK_SECONDS: i64 = 7 * DAY_SECONDS;

/// What the figures under `cpu` are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueKind {
    Cores,
    Percent,
    /// A bare series, in its own units.
    Series,
}

/// What `tailcast forecast` found.
pub struct ForecastReport<'a> {
    pub name: &'a str,
    pub kind: ValueKind,
    pub zone: &'a TimeZone,
    pub past: &'a [Total],
    pub forecasts: &'a [DayForecast],
    pub history_seconds: u32,
    pub hours: u32,
    pub sizing: &'a Sizing,
    /// How to give the capacity, if it is not known.
    pub capacity_advice: &'a str,
}

impl ForecastReport<'_> {
    /// As in JSON.
    pub fn target_name(&self, target: Target) -> &'static str {
        super::backtest::target_name(target, self.kind == ValueKind::Series)
    }

    pub fn zone_name(&self) -> String {
        let name = self.zone.iana_name().map(str::to_owned);
        name.unwrap_or_else(|| self.time(self.sizing.peak.step.at, "UTC%:z"))
    }

    /// What was forecast, and from what.
    pub fn scope(&self) -> String {
        let days = Unit::Plain.format(f64::from(self.history_seconds) / DAY_SECONDS as f64);
        let start = self
            .forecasts
            .first()
            .map(|step| step.at)
            .unwrap_or_default();
        format!(
            "{} hours from {} ({}), after {days} days of history",
            self.hours,
            self.time(start, "%a %-d %b %Y, %H:%M"),
            self.zone_name()
        )
    }

    /// A header, and a row for each day's peak.
    pub fn days(&self) -> (Vec<&'static str>, Vec<Vec<String>>) {
        let is_sized = self.sizing.peak.nodes_needed.is_some();
        let header = ["day", "peak at"].into_iter();
        let header = header.chain(self.targets().map(|target| self.label(target)));
        let row = |peak: &Peak| {
            let when = ["%a %-d %b", "%H:%M"].map(|pattern| self.time(peak.step.at, pattern));
            let figures = self.targets().map(|target| {
                let mut steps = self.forecasts.iter();
                let step = steps.find(|step| (step.target, step.at) == (target, peak.step.at));
                step.map_or_else(|| "-".into(), range)
            });
            let nodes = peak.nodes_needed.map(|nodes| nodes.to_string());
            when.into_iter().chain(figures).chain(nodes).collect()
        };
        (
            header.chain(is_sized.then_some("nodes needed")).collect(),
            self.sizing.days.iter().map(row).collect(),
        )
    }

    /// The peak and the growth, each in a sentence or two.
    pub fn findings(&self) -> [String; 2] {
        [self.peak_finding(), self.growth_finding()]
    }

    fn peak_finding(&self) -> String {
        let Sizing { supply, peak, .. } = self.sizing;
        let Quantiles { p10, p50, p90 } = peak.step.quantiles;
        let [low, high] = [p10, p90].map(|value| Unit::of(supply.target).format(value));
        let when = self.time(peak.step.at, "%a %-d %b at %H:%M");
        let found = format!(
            "The peak is on {when}: {}, and 8 times in 10 from {low} to {high}.",
            self.amount(p50)
        );
        match peak.nodes_needed.zip(supply.per_node) {
            Some((needed, per_node)) => format!(
                "{found} To stay under {} at the top of that range takes {needed} {} of {}, against {} now.",
                Unit::Share.format(supply.target_utilisation),
                if needed == 1 { "node" } else { "nodes" },
                self.amount(per_node),
                supply.nodes
            ),
            None => format!(
                "{found} For the nodes needed and the date on which capacity runs out, {}, and their number as --nodes.",
                self.capacity_advice
            ),
        }
    }

    fn growth_finding(&self) -> String {
        let (target, growth) = match self.sizing.growth {
            Ok(trend) => trend,
            Err(no_trend) => return format!("Growth: {no_trend}."),
        };
        let found = format!(
            "Growth: over the last {} days the daily peak{} has {} by {} a week.",
            growth.days,
            if target == Target::Requests {
                " of requests"
            } else {
                ""
            },
            if growth.per_week < 0.0 {
                "fallen"
            } else {
                "risen"
            },
            Unit::Share.format(growth.per_week.abs())
        );
        let Some(capacity) = self
            .sizing
            .supply
            .capacity()
            .filter(|_| growth.per_week > 0.0)
        else {
            return found;
        };
        if target != self.sizing.supply.target {
            return format!(
                "{found} The date on which capacity runs out needs {FEWEST_DAYS} days of CPU."
            );
        }
        let ceiling = self.amount(capacity);
        match growth.runs_out {
            Some(_) if growth.peak >= capacity => {
                format!("{found} It has already reached the capacity of {ceiling}.")
            }
            Some(when) => format!(
                "{found} At that pace the capacity of {ceiling} runs out about {}: {}.",
                self.date(when.at),
                self.between(when)
            ),
            None => format!(
                "{found} At that pace the capacity of {ceiling} lasts more than {FURTHEST_DAYS} days."
            ),
        }
    }

    fn between(&self, when: RunsOut) -> String {
        let earliest = self.date(when.earliest);
        match when.latest {
            Some(latest) => format!("between {earliest} and {}", self.date(latest)),
            None => format!("no sooner than {earliest}"),
        }
    }

    /// One self-contained page.
    pub fn page(&self) -> String {
        let (header, rows) = self.days();
        let cells = |row: Vec<String>| Vec::from_iter(row.iter().map(|cell| html! { (cell) }));
        let band =
            "The band holds 8 values in 10. Each step is a mean, so single seconds reach higher.";
        let body = html! {
            (self.headlines())
            @for finding in self.findings() { p { (finding) } }
            (section("The past week and the days ahead", band, html! {
                @for target in self.targets() { (self.chart(target)) }
            }))
            (section("Each day's peak", "", table(&header, 2, rows.into_iter().map(cells))))
            @if let Ok((target, _)) = self.sizing.growth { (section("Growth", "", html! { (self.daily_peaks(target)) })) }
        };
        report(
            &format!("The days ahead for {}", self.name),
            &self.scope(),
            body,
        )
    }

    fn headlines(&self) -> Markup {
        let Sizing {
            supply,
            peak,
            growth,
            ..
        } = self.sizing;
        let when = self.time(peak.step.at, "%a %-d %b at %H:%M");
        let target = Unit::Share.format(supply.target_utilisation);
        html! {
            div.tiles {
                (tile("Peak", &self.amount(peak.step.quantiles.p50), &when))
                @if let Some(needed) = peak.nodes_needed {
                    (tile("Nodes needed", &needed.to_string(), &format!("to stay under {target}; {} now", supply.nodes)))
                }
                @if let Ok((_, growth)) = growth {
                    (tile("Growth", &Unit::Share.format(growth.per_week), "a week"))
                    @if let Some(when) = growth.runs_out {
                        (tile("Capacity runs out", &self.date(when.at), &self.between(when)))
                    }
                }
            }
        }
    }

    fn chart(&self, target: Target) -> Chart {
        let steps = || self.forecasts.iter().filter(|step| step.target == target);
        let middle = |at: Timestamp, seconds: u32| at.seconds() as f64 + f64::from(seconds) / 2.0;
        let now = steps().next().map(|step| step.at).unwrap_or_default();
        let week = &self.past
            [(self.past).partition_point(|total| total.start < now.plus_seconds(-WEEK_SECONDS))..];
        let mut observed = Vec::new();
        for run in week.chunk_by(|a, b| a.end() == b.start) {
            observed.extend(run.iter().map(|total| {
                let value = total.values[target].filter(|_| total.is_complete);
                (
                    middle(total.start, total.seconds),
                    value.unwrap_or(f64::NAN),
                )
            }));
            // A gap is drawn as one.
            observed.push((run[run.len() - 1].end().seconds() as f64, f64::NAN));
        }
        let band = steps().map(|s| (middle(s.at, s.seconds), s.quantiles.p10, s.quantiles.p90));
        let median = steps().map(|step| (middle(step.at, step.seconds), step.quantiles.p50));
        let chart = Chart::new(self.label(target), Axis::Time, Unit::of(target))
            .line("observed", Tone::Ink, observed)
            .band("80% band", Tone::Blue, band)
            .line("forecast", Tone::Blue, median)
            .marker("now", now.seconds() as f64);
        self.with_capacity(chart, target)
    }

    fn daily_peaks(&self, target: Target) -> Chart {
        let day = |total: &Total| total.start.floor(DAY_SECONDS as u32);
        let highest = |totals: &[Total]| {
            let values = totals.iter().filter_map(|total| total.values[target]);
            (
                day(&totals[0]).seconds() as f64,
                values.fold(f64::NAN, f64::max),
            )
        };
        let days = self.past.chunk_by(|a, b| day(a) == day(b)).map(highest);
        let chart = Chart::new(self.label(target), Axis::Time, Unit::of(target));
        self.with_capacity(chart.line("each day's highest", Tone::Ink, days), target)
    }

    fn with_capacity(&self, chart: Chart, target: Target) -> Chart {
        let supply = &self.sizing.supply;
        match supply.capacity().filter(|_| target == supply.target) {
            Some(capacity) => chart.level("capacity", Tone::Red, capacity),
            None => chart,
        }
    }

    /// Those that have forecasts.
    fn targets(&self) -> impl Iterator<Item = Target> {
        let is_forecast = |target: &Target| self.forecasts.iter().any(|s| s.target == *target);
        DAY_TARGETS.into_iter().filter(is_forecast)
    }

    fn label(&self, target: Target) -> &'static str {
        match (target, self.kind) {
            (Target::Cpu, ValueKind::Series) => "value",
            (Target::Cpu, ValueKind::Percent) => "CPU, %",
            (Target::Cpu, ValueKind::Cores) => "CPU, cores",
            (Target::Requests, _) => "requests/s",
            _ => target.name(),
        }
    }

    /// So much of the target that the nodes are sized by.
    fn amount(&self, value: f64) -> String {
        let target = self.sizing.supply.target;
        let unit = match (target, self.kind) {
            (Target::Cpu, ValueKind::Cores) => " cores",
            (Target::Cpu, ValueKind::Percent) => "% CPU",
            (Target::Requests, _) => " requests/s",
            _ => "",
        };
        Unit::of(target).format(value) + unit
    }

    fn date(&self, time: Timestamp) -> String {
        self.time(time, "%-d %b %Y")
    }

    fn time(&self, time: Timestamp, pattern: &str) -> String {
        match jiff::Timestamp::from_second(time.seconds()) {
            Ok(time) => (time.to_zoned_datetime(self.zone.clone()).strftime(pattern)).to_string(),
            Err(_) => time.to_string(),
        }
    }
}

/// As in `412 (380–455)`.
fn range(step: &DayForecast) -> String {
    let Quantiles { p10, p50, p90 } = step.quantiles;
    let [low, middle, high] = [p10, p50, p90].map(|value| Unit::of(step.target).format(value));
    format!("{middle} ({low}–{high})")
}
