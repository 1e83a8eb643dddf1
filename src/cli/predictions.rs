//! How `watch` and `demo` print predictions.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{output, values};
use crate::daemon;
use crate::forecast::{FAR_HOURS, HORIZONS_SECONDS};
use crate::types::{ByTarget, Prediction, Source, State, Target};
use crate::web::chart::Unit;

const USUAL_TARGETS: [Target; 3] = [Target::Cpu, Target::Requests, Target::Latency];
/// Long enough for the predictions of one second to be drawn together.
const REDRAW_DELAY: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct PrintArgs {
    /// Stop after this many predictions
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Show the forecast for this far ahead: 1s, 5s, 15s, 1m, 5m, 15m or 1h; for totals also 2h, 3h, 6h,
    /// 12h, 24h or 48h. JSON has them all
    #[arg(long, value_name = "SECONDS", default_value_t = 15, value_parser = horizon)]
    horizon: u32,
    /// Print each prediction as one line of JSON
    #[arg(long)]
    json: bool,
}

impl PrintArgs {
    /// Refuses a horizon that only a group's total has, unless totals are shown.
    pub fn check_horizon(&self, shows_totals: bool) -> Result<()> {
        anyhow::ensure!(
            shows_totals || HORIZONS_SECONDS.contains(&self.horizon),
            "only a group's total reaches beyond an hour: see `tailcast watch --totals`"
        );
        Ok(())
    }
}

fn horizon(text: &str) -> Result<u32, String> {
    let seconds = values::whole_seconds(text, u32::MAX)?;
    let far = FAR_HOURS[1..].iter().map(|hours| hours * 3600);
    let known = Vec::from_iter(HORIZONS_SECONDS.into_iter().chain(far));
    let name = |&seconds: &u32| Unit::Seconds.format(seconds.into());
    match known.contains(&seconds) {
        true => Ok(seconds),
        false => Err(format!(
            "there is no such horizon, only {}. `tailcast forecast` gives every hour of the days ahead",
            Vec::from_iter(known.iter().map(name)).join(", ")
        )),
    }
}

/// Writes predictions to stdout.
pub struct Printer {
    args: PrintArgs,
    targets: Vec<Target>,
    screen: Option<Screen>,
}

/// A table of every source's newest prediction, drawn over the one before.
#[derive(Default)]
struct Screen {
    latest: BTreeMap<Source, Prediction>,
    due: Option<Instant>,
}

impl Printer {
    /// Prints a line for each prediction.
    pub fn new(args: PrintArgs, targets: &[Target]) -> Self {
        let targets = if targets.is_empty() {
            &USUAL_TARGETS
        } else {
            targets
        }
        .to_vec();
        Self {
            args,
            targets,
            screen: None,
        }
    }

    /// Keeps a table up to date instead, where a person is watching.
    pub fn redrawing(self) -> Self {
        let is_watched = io::stdout().is_terminal() && !self.args.json && self.args.count.is_none();
        Self {
            screen: is_watched.then(Screen::default),
            ..self
        }
    }

    pub fn is_done(&self) -> bool {
        self.args.count == Some(0)
    }

    pub fn print(&mut self, prediction: &Prediction) -> Result<()> {
        self.args.count = self.args.count.map(|left| left - 1);
        if let Some(screen) = &mut self.screen {
            screen
                .latest
                .insert(prediction.source.clone(), prediction.clone());
            let soon = Instant::now() + REDRAW_DELAY;
            screen.due = Some(screen.due.map_or(soon, |due| due.min(soon)));
            return Ok(());
        }
        if self.args.json {
            return output::json(&as_json(prediction));
        }
        let mut line = format!(
            "{}  {}  {}",
            prediction.window_start,
            name(&prediction.source),
            status(prediction)
        );
        for &target in &self.targets {
            if let Some(outlook) = self.outlook(prediction, target) {
                line += &format!("  {target} {outlook}");
            }
        }
        Ok(writeln!(io::stdout(), "{line}")?)
    }

    pub async fn redraw_due(&self) {
        match self.screen.as_ref().and_then(|screen| screen.due) {
            Some(due) => tokio::time::sleep_until(due).await,
            None => std::future::pending().await,
        }
    }

    pub fn redraw(&mut self) -> Result<()> {
        let Some(screen) = &mut self.screen else {
            return Ok(());
        };
        // Without news, the table is still drawn now and then, so that old rows turn stale.
        screen.due = Some(Instant::now() + Duration::from_secs(5));
        let now = daemon::now();
        let current = |last: &Prediction| {
            if last.has_expired(now) {
                last.stale()
            } else {
                last.clone()
            }
        };
        let predictions: Vec<_> = screen.latest.values().map(current).collect();

        let row = |prediction: &Prediction| {
            let cells = self
                .targets
                .iter()
                .map(|&target| self.outlook(prediction, target).unwrap_or_default());
            [name(&prediction.source), status(prediction)]
                .into_iter()
                .chain(cells)
                .collect()
        };
        let rows: Vec<_> = predictions.iter().map(row).collect();
        let header = ["source", "state"]
            .into_iter()
            .chain(self.targets.iter().map(|target| target.name()));
        let table = output::aligned(&header.collect::<Vec<_>>(), &rows);
        let legend = "now → forecast (80% interval) and how far ahead. Ctrl-C quits.";
        Ok(writeln!(io::stdout(), "\x1b[H\x1b[J{table}\n\n{legend}")?)
    }

    /// As in `0.42 → 0.45 (0.31–0.62) in 15 s`.
    fn outlook(&self, prediction: &Prediction, target: Target) -> Option<String> {
        let amount = |value| Unit::of(target).format(value);
        let observed = prediction.outlook.observed[target].map(amount);
        // A nearer forecast does not stand in for one that has not begun yet.
        let forecast = prediction.outlook.forecast(target, self.args.horizon);
        let Some(forecast) = forecast.filter(|f| f.horizon_seconds >= self.args.horizon) else {
            return observed;
        };
        let quantiles = forecast.quantiles;
        let [low, middle, high] = [quantiles.p10, quantiles.p50, quantiles.p90].map(amount);
        let observed = observed.as_deref().unwrap_or("none");
        Some(format!(
            "{observed} → {middle} ({low}–{high}) in {} s",
            forecast.horizon_seconds
        ))
    }
}

fn name(source: &Source) -> String {
    let name = match source {
        Source { node, group, .. } if node.is_empty() => format!("all of {group}"),
        Source {
            node,
            service,
            backend,
            ..
        } if backend.is_empty() => format!("{node}/{service}"),
        Source {
            node,
            service,
            backend,
            ..
        } => format!("{node}/{service}/{backend}"),
    };
    // A backend's name comes from a log line, and must not drive the terminal.
    name.replace(char::is_control, "?")
}

fn status(prediction: &Prediction) -> String {
    let state = match (&prediction.model, prediction.state) {
        (Some(version), State::Forecasting) => {
            format!("forecasting with LSTM {}", version.escape_debug())
        }
        (_, state) => state.to_string(),
    };
    match prediction.outlook.nodes {
        Some(nodes) => format!("{state}, {nodes} nodes"),
        None => state,
    }
}

fn as_json(prediction: &Prediction) -> Value {
    let Prediction {
        source, outlook, ..
    } = prediction;
    let by_target = |values: &ByTarget<Option<f64>>| values.present().collect::<BTreeMap<_, _>>();
    let forecasts = outlook.forecasts.iter().map(|forecast| {
        json!({
            "target": forecast.target,
            "horizon_seconds": forecast.horizon_seconds,
            "at": forecast.at.seconds(),
            "p10": forecast.quantiles.p10,
            "p50": forecast.quantiles.p50,
            "p90": forecast.quantiles.p90,
            "peak": forecast.peak,
        })
    });
    json!({
        "node": source.node,
        "service": source.service,
        "group": source.group,
        "backend": Some(&source.backend).filter(|backend| !backend.is_empty()),
        "window_start": prediction.window_start.seconds(),
        "window_seconds": prediction.window_seconds,
        "expires": prediction.expires.seconds(),
        "state": prediction.state.name(),
        "model": prediction.model,
        "observed": by_target(&outlook.observed),
        "estimate": by_target(&outlook.estimate),
        "forecasts": forecasts.collect::<Vec<_>>(),
        "nodes": outlook.nodes,
        "capacity": outlook.capacity,
        "demand": outlook.demand,
        "gain": outlook.gain,
        "unexplained_cpu": outlook.unexplained_cpu,
        "scores": outlook.scores,
        "drift": outlook.drift,
        "costliest": outlook.costliest,
    })
}
