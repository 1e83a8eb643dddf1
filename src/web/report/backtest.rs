//! The page that `backtest --report` writes, and the table that it shares with the terminal.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};

use super::page::{self, section, tile};
use crate::forecast::Member;
use crate::model::Model;
use crate::training::backtest::{
    BacktestPlan, Candidate, Outcome, ScoreRow, mean_coverage, mean_ratio,
};
use crate::types::{ROLLUP_SECONDS, Target, Template, Window};
use crate::web::chart::{Axis, Chart, Tone, Unit, bar};

/// A chart shows single forecasts up to about this many; a longer test part also gets a close-up.
const CLOSE_UP: usize = 300;
const TEMPLATES: usize = 15;
const COMPARED: [(Candidate, Tone); 4] = [
    (Candidate::Member(Member::Cgp), Tone::Green),
    (Candidate::Member(Member::HistoryLstm), Tone::Purple),
    (Candidate::Member(Member::Lstm), Tone::Orange),
    (Candidate::Ensemble, Tone::Blue),
];

pub fn target_name(target: Target, is_series: bool) -> &'static str {
    if is_series { "value" } else { target.name() }
}

fn horizon_name(steps: u32, plan: &BacktestPlan) -> String {
    match steps {
        0 => "estimate".into(),
        _ => Unit::Seconds.format(f64::from(steps * plan.window_seconds)),
    }
}

/// A line for each target and horizon, with a column for each model.
pub struct ScoreTable {
    models: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

impl ScoreTable {
    pub fn new(rows: &[ScoreRow], plan: &BacktestPlan, is_series: bool) -> Self {
        let mut models: BTreeSet<Candidate> = rows.iter().map(|row| row.model).collect();
        models.remove(&Candidate::LAST_VALUE);
        let line = |lane: &[ScoreRow]| {
            let (ensemble, unit) = (lane[0], Unit::of(lane[0].target));
            let of = |model| lane.iter().find(|row| row.model == model);
            let ratio = |&model| {
                of(model)
                    .and_then(|row| row.relative_mae)
                    .map_or("–".into(), |ratio| format!("{ratio:.3}"))
            };
            let cells = [
                target_name(ensemble.target, is_series).into(),
                horizon_name(ensemble.horizon, plan),
                unit.format(ensemble.mae),
                unit.format(of(Candidate::LAST_VALUE).map_or(f64::NAN, |row| row.mae)),
                format!("{:.0}%", ensemble.coverage * 100.0),
            ];
            cells.into_iter().chain(models.iter().map(ratio)).collect()
        };
        let lanes = rows.chunk_by(|a, b| (a.target, a.horizon) == (b.target, b.horizon));
        Self {
            rows: lanes.map(line).collect(),
            models: models.iter().map(Candidate::to_string).collect(),
        }
    }

    pub fn header(&self) -> Vec<&str> {
        let fixed = ["target", "horizon", "MAE", "last-value MAE", "in band"];
        fixed
            .into_iter()
            .chain(self.models.iter().map(String::as_str))
            .collect()
    }
}

/// Collects the predictions that the page draws.
pub struct BacktestReport<'a> {
    name: &'a str,
    is_series: bool,
    tested: &'a [Window],
    plan: &'a BacktestPlan,
    traces: BTreeMap<(Target, u32), Vec<PlottedForecast>>,
}

struct PlottedForecast {
    at: f64,
    band: [f32; 3],
    actual: f32,
}

impl<'a> BacktestReport<'a> {
    pub fn new(
        name: &'a str,
        is_series: bool,
        windows: &'a [Window],
        plan: &'a BacktestPlan,
    ) -> Self {
        Self {
            name,
            is_series,
            tested: &windows[plan.split..],
            plan,
            traces: BTreeMap::new(),
        }
    }

    /// Keeps each target's nearest forecast, the farthest of CPU and requests, and the CPU estimate.
    pub fn add(&mut self, outcome: &Outcome) {
        let Outcome {
            target,
            horizon,
            quantiles,
            ..
        } = *outcome;
        let mut ahead = self.plan.horizons.iter().filter(|&&steps| steps > 0);
        let is_drawn = match horizon {
            0 => target == Target::Cpu,
            _ if ahead.next() == Some(&horizon) => true,
            _ => {
                ahead.next_back() == Some(&horizon)
                    && matches!(target, Target::Cpu | Target::Requests)
            }
        };
        if is_drawn && outcome.model == Candidate::Ensemble {
            self.traces
                .entry((target, horizon))
                .or_default()
                .push(PlottedForecast {
                    at: outcome.at.seconds() as f64,
                    band: [quantiles.p10, quantiles.p50, quantiles.p90].map(|value| value as f32),
                    actual: outcome.actual as f32,
                });
        }
    }

    pub fn render(&self, rows: &[ScoreRow], model: Option<&Model>) -> String {
        let table = ScoreTable::new(rows, self.plan, self.is_series);
        let cells = table
            .rows
            .iter()
            .map(|row| row.iter().map(|cell| html! { (cell) }).collect());
        let has_cpu = rows.iter().any(|row| row.target == Target::Cpu);
        let body = html! {
            (self.headline(rows))
            @if !has_cpu {
                p.notice { "There is no CPU data. " code { "--metrics CSV" } " adds CPU forecasts and the cost of each template." }
            }
            @if model.is_none() {
                p.notice { "No networks were trained, so these are the forecasts of an agent with no model." }
            }
            (section("Forecasts", "Each forecast is drawn at the time that it predicts, and was made only from what came before. The band should hold 80% of the values.", self.forecasts()))
            (self.estimate())
            (section("Error by horizon", "Mean absolute error, over that of repeating the last value. Lower is better.", self.errors(rows)))
            (self.templates(model))
            (section("All scores", "MAE and the band are the ensemble's, which is what the agent publishes. A model's column is its MAE over the last value's. An estimate reads the log alone.", page::table(&table.header(), 2, cells)))
        };
        let subtitle = format!(
            "It learned from {} windows of {} s, and was scored on the next {}, from {}.",
            self.plan.split,
            self.plan.window_seconds,
            self.tested.len(),
            self.plan.test_start
        );
        page::report(&format!("Backtest of {}", self.name), &subtitle, body)
    }

    fn headline(&self, rows: &[ScoreRow]) -> Markup {
        let compared = |ratio: f64| format!("{:+.0}%", (ratio - 1.0) * 100.0).replace('-', "−");
        let percent = |share: f64| format!("{:.1}%", share * 100.0);
        let leading = by_target(rows).filter(|rows| {
            !self.is_series && matches!(rows[0].target, Target::Cpu | Target::Requests)
        });
        let misses: Vec<f64> = rows.iter().filter_map(|row| row.peak_misses).collect();
        html! {
            div.tiles {
                @if let Some(ratio) = mean_ratio(rows) {
                    (tile("Forecast error", &compared(ratio), "against repeating the last value"))
                }
                @for (target, ratio) in leading.filter_map(|rows| Some((rows[0].target, mean_ratio(rows)?))) {
                    (tile(&format!("Error of {target}"), &compared(ratio), "against repeating the last value"))
                }
                @if let Some(coverage) = mean_coverage(rows) {
                    (tile("Values inside the band", &percent(coverage), "the aim is 80%"))
                }
                @if !misses.is_empty() {
                    (tile("Peaks above the forecast", &percent(misses.iter().sum::<f64>() / misses.len() as f64), "the aim is 1%"))
                }
            }
        }
    }

    fn forecasts(&self) -> Markup {
        let traces = self.traces.iter().filter(|((_, horizon), _)| *horizon > 0);
        let (leading, others): (Vec<_>, Vec<_>) =
            traces.partition(|((target, _), _)| matches!(target, Target::Cpu | Target::Requests));
        let title = |&(target, horizon): &(Target, u32)| {
            let minutes = if self.plan.is_rolled_up(horizon) {
                ", by the minute"
            } else {
                ""
            };
            format!(
                "{}, {} ahead{minutes}",
                target_name(target, self.is_series),
                horizon_name(horizon, self.plan)
            )
        };
        html! {
            @for (key, points) in leading { (self.charts(&title(key), *key, points)) }
            div.grid {
                @for (key, points) in others { (self.chart(&title(key), *key, points)) }
            }
        }
    }

    fn estimate(&self) -> Markup {
        let key = (Target::Cpu, 0);
        html! {
            @if let Some(points) = self.traces.get(&key) {
                (section("CPU from the log alone", "What each window's requests should cost. A lasting gap is load that traffic does not explain.", self.charts("cpu, estimated", key, points)))
            }
        }
    }

    fn charts(&self, title: &str, key: (Target, u32), points: &[PlottedForecast]) -> Markup {
        let load = |points: &&[PlottedForecast]| {
            points
                .iter()
                .map(|point| f64::from(point.actual))
                .sum::<f64>()
        };
        let stretches = points.windows(CLOSE_UP).step_by(CLOSE_UP / 4);
        let busiest = stretches.max_by(|a, b| load(a).total_cmp(&load(b)));
        html! {
            @if let Some(busiest) = busiest.filter(|_| points.len() > 2 * CLOSE_UP) {
                div.grid {
                    (self.chart(title, key, points))
                    (self.chart("Its busiest stretch", key, busiest))
                }
            } @else {
                (self.chart(title, key, points))
            }
        }
    }

    fn chart(
        &self,
        title: &str,
        (target, horizon): (Target, u32),
        points: &[PlottedForecast],
    ) -> Chart {
        let step = if self.plan.is_rolled_up(horizon) {
            ROLLUP_SECONDS
        } else {
            self.plan.window_seconds
        };
        // A line across an outage would show values that nobody saw.
        let runs = points.chunk_by(|a, b| b.at - a.at <= 10.0 * f64::from(step));
        let values = runs.flat_map(|run| {
            let known = run
                .iter()
                .map(|point| (point.at, point.band.map(f64::from), f64::from(point.actual)));
            known.chain([(run[run.len() - 1].at, [f64::NAN; 3], f64::NAN)])
        });
        let name = if horizon == 0 { "estimate" } else { "forecast" };
        Chart::new(title, Axis::Time, Unit::of(target))
            .band(
                "80% band",
                Tone::Blue,
                values
                    .clone()
                    .map(|(at, [low, _, high], _)| (at, low, high)),
            )
            .line(
                "observed",
                Tone::Ink,
                values.clone().map(|(at, _, actual)| (at, actual)),
            )
            .line(
                name,
                Tone::Blue,
                values.map(|(at, [_, median, _], _)| (at, median)),
            )
    }

    fn errors(&self, rows: &[ScoreRow]) -> Markup {
        let horizons: Vec<u32> = self
            .plan
            .horizons
            .iter()
            .copied()
            .filter(|&steps| steps > 0)
            .collect();
        let chart = |rows: &[ScoreRow]| {
            let labels = horizons.iter().map(|&steps| horizon_name(steps, self.plan));
            let axis = Axis::Labels("horizon".into(), labels.collect());
            let mut chart = Chart::new(
                target_name(rows[0].target, self.is_series),
                axis,
                Unit::Plain,
            );
            for (model, tone) in COMPARED {
                let point = |row: &ScoreRow| {
                    Some((
                        horizons.binary_search(&row.horizon).ok()? as f64,
                        row.relative_mae?,
                    ))
                };
                let points: Vec<_> = rows
                    .iter()
                    .filter(|row| row.model == model)
                    .filter_map(point)
                    .collect();
                if !points.is_empty() {
                    chart = chart.dotted(&model.to_string(), tone, points);
                }
            }
            chart.level("last-value", Tone::Grey, 1.0)
        };
        html! { div.grid { @for rows in by_target(rows).filter(|rows| mean_ratio(rows).is_some()) { (chart(rows)) } } }
    }

    /// By CPU where costs are known, and by requests otherwise.
    fn templates(&self, model: Option<&Model>) -> Markup {
        let prices = model.and_then(Model::prices);
        let cost = |template: &Template| Some(prices.as_ref()?.of(template));
        let mut served = foldhash::HashMap::<&Template, f64>::default();
        for count in self.tested.iter().flat_map(|window| &window.templates) {
            *served.entry(&count.template).or_default() += f64::from(count.served);
        }
        let loads = served.into_iter().map(|(template, requests)| {
            (template, requests, requests * cost(template).unwrap_or(1.0))
        });
        let mut loads: Vec<_> = loads.filter(|load| load.2 > 0.0).collect();
        loads.sort_unstable_by(|a, b| b.2.total_cmp(&a.2).then(a.0.cmp(b.0)));
        let total: f64 = loads.iter().map(|load| load.2).sum();
        let seconds: f64 = self
            .tested
            .iter()
            .map(|window| f64::from(window.logged_seconds))
            .sum();
        let rows = loads.iter().take(TEMPLATES).map(|&(template, requests, load)| {
            let mut cells = vec![html! { code { (template.text()) } }, html! { (Unit::Plain.format(requests / seconds)) }];
            cells.extend(cost(template).map(|cost| html! { (Unit::Plain.format(cost * 1e3)) }));
            cells.push(html! { (Unit::Share.format(load / total)) " " (bar(Tone::Blue, load / loads[0].2)) });
            cells
        });
        match model {
            _ if loads.is_empty() => html! {},
            Some(_) => section(
                "Costliest templates",
                "Costs were fitted on the training part, and rates are the test part's. A cost is in milliseconds if CPU was given in cores.",
                page::table(
                    &["template", "requests/s", "CPU ms each", "share of CPU"],
                    1,
                    rows,
                ),
            ),
            None => section(
                "Busiest templates",
                "",
                page::table(&["template", "requests/s", "share"], 1, rows),
            ),
        }
    }
}

fn by_target(rows: &[ScoreRow]) -> impl Iterator<Item = &[ScoreRow]> {
    rows.chunk_by(|a, b| a.target == b.target)
}
