//! The forecasting thread: turns closed windows into published predictions.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use crossbeam_channel::Receiver;
use jiff::tz::TimeZone;

use super::backlog::Lessons;
use crate::config::agent::ServiceConfig;
use crate::daemon::StateDir;
use crate::forecast::{Forecaster, RestoreError};
use crate::model::Model;
use crate::pipeline::Counted;
use crate::publish::Hub;
use crate::types::{Outlook, Prediction, ROLLUP_SECONDS, Source, State, Timestamp, Window};

const SAVE_SECONDS: f64 = 15.0 * 60.0;
/// How long after its successor was due a prediction still holds.
const GRACE_SECONDS: i64 = 4;
/// A backlog is learned this many steps at a time, so that other services wait a tenth of a second
/// or so. A restart's backlog fits in one turn.
const LESSONS_PER_TURN: usize = 512;
/// At a stop, a backlog is learned for at most this long. History has the rest.
const LAST_LESSONS_SECONDS: f64 = 3.0;
/// The state of a warm forecaster for which no model is on its way.
const UNTRAINED: State = State::Learning {
    history_seconds: 0,
    needed_seconds: 0,
};

/// What the other threads tell this one.
pub enum ForecastEvent {
    /// A window that has just closed.
    Live {
        service: usize,
        counted: Counted,
    },
    /// Windows that teach the forecaster, and are too old to publish.
    Backlog {
        service: usize,
        lessons: Lessons,
    },
    /// Sent each second while a backlog is being read.
    CatchingUp {
        service: usize,
    },
    Model {
        service: usize,
        model: Option<Arc<Model>>,
    },
    /// How near the aggregator is to training a first model.
    Progress {
        service: usize,
        history_seconds: u32,
        needed_seconds: u32,
    },
    Stop,
}

/// The work of the forecasting thread. It is told the time, and reads no clock.
pub struct Forecasting {
    services: Vec<ServiceForecast>,
    state: StateDir,
    hub: Hub,
}

struct ServiceForecast {
    /// The fields that all of the service's predictions share.
    blank: Prediction,
    forecaster: Forecaster,
    backends: BTreeMap<String, Forecaster>,
    untrained: State,
    /// What the forecaster has yet to see, oldest first.
    waiting: VecDeque<WaitingWindow>,
    /// `None` if a later release saved there, whose file must stay as it is.
    file: Option<String>,
}

enum WaitingWindow {
    Rollup(Window),
    Recent(Window),
    Live(Counted),
}

impl Forecasting {
    pub fn new(node: &str, services: &[ServiceConfig], state: &StateDir, hub: &Hub) -> Self {
        let services = services
            .iter()
            .map(|service| ServiceForecast::new(node, service, state));
        Self {
            services: services.collect(),
            state: state.clone(),
            hub: hub.clone(),
        }
    }

    /// Returns once it has been told to stop, and has saved what was learned.
    pub fn run(
        mut self,
        events: Receiver<ForecastEvent>,
        runtime: tokio::runtime::Handle,
        clock: impl Fn() -> Timestamp,
    ) {
        let mut saved = clock();
        loop {
            let is_studying = self.is_studying();
            let event = match is_studying {
                true => events.try_recv().ok(),
                false => events.recv().ok().or(Some(ForecastEvent::Stop)),
            };
            match event {
                Some(ForecastEvent::Stop) => break,
                Some(event) => self.handle(event, clock()),
                None => self.study(clock()),
            }
            // A long backlog will not be read again, so what it taught is saved at once.
            let has_studied = is_studying && !self.is_studying();
            if has_studied || clock().seconds_since(saved).abs() >= SAVE_SECONDS {
                // A slow disk must not delay the next window.
                runtime.spawn_blocking(self.saving());
                saved = clock();
            }
        }
        let stopped = clock();
        while self.is_studying() && clock().seconds_since(stopped).abs() < LAST_LESSONS_SECONDS {
            self.study(clock());
        }
        self.saving()();
    }

    /// Acts on any event but `Stop`.
    pub fn handle(&mut self, event: ForecastEvent, now: Timestamp) {
        match event {
            ForecastEvent::Live { service, counted } => {
                let service = &mut self.services[service];
                if service.waiting.is_empty() {
                    service.publish(&counted, &self.hub, now);
                } else {
                    service.waiting.push_back(WaitingWindow::Live(counted));
                }
            }
            ForecastEvent::Backlog { service, lessons } => {
                let service = &mut self.services[service];
                let rollups = lessons.rollups.into_iter().map(WaitingWindow::Rollup);
                let recent = lessons.recent.into_iter().map(WaitingWindow::Recent);
                service.waiting.extend(rollups.chain(recent));
                service.study(&self.hub, now);
            }
            ForecastEvent::CatchingUp { service } => {
                self.services[service].publish_catching_up(&self.hub, now);
            }
            ForecastEvent::Model { service, model } => {
                let service = &mut self.services[service];
                service.blank.model = model.as_ref().map(|model| model.version().to_owned());
                service.forecaster.set_model(model);
            }
            ForecastEvent::Progress {
                service,
                history_seconds,
                needed_seconds,
            } => {
                self.services[service].untrained = State::Learning {
                    history_seconds,
                    needed_seconds,
                };
            }
            ForecastEvent::Stop => {}
        }
    }

    /// Whether some backlog has yet to be learned.
    pub fn is_studying(&self) -> bool {
        self.services
            .iter()
            .any(|service| !service.waiting.is_empty())
    }

    /// Learns some more of each backlog.
    pub fn study(&mut self, now: Timestamp) {
        for service in &mut self.services {
            service.study(&self.hub, now);
        }
    }

    fn saving(&self) -> impl FnOnce() + Send + use<> {
        let state = self.state.clone();
        let files = self.services.iter();
        let files =
            files.filter_map(|service| Some((service.file.clone()?, service.forecaster.save())));
        let files: Vec<_> = files.collect();
        move || {
            for (name, bytes) in files {
                if let Err(error) = state.replace(&name, &bytes) {
                    tracing::warn!("cannot save {}: {error}", state.path().join(name).display());
                }
            }
        }
    }
}

/// When a prediction that is made now stops holding.
pub fn expiry(now: Timestamp, window_seconds: u32) -> Timestamp {
    now.plus_seconds(i64::from(window_seconds) + GRACE_SECONDS)
}

/// Takes up what an earlier run learned. Returns the file to save to, if any.
fn restore(forecaster: &mut Forecaster, service: &str, state: &StateDir) -> Option<String> {
    let file = format!("{service}.forecaster");
    let path = state.path().join(&file);
    if let Ok(saved) = std::fs::read(&path)
        && let Err(error) = forecaster.restore(&saved)
    {
        if matches!(error, RestoreError::Version(_)) {
            let path = path.display();
            tracing::warn!("{service}: learning afresh, and leaving {path} as it is: {error}");
            return None;
        }
        let kept = state.set_aside(&file).unwrap_or(path);
        let kept = kept.display();
        tracing::warn!("{service}: learning afresh, since {kept} cannot be used: {error}");
    }
    Some(file)
}

impl ServiceForecast {
    fn new(node: &str, service: &ServiceConfig, state: &StateDir) -> Self {
        let mut forecaster =
            Forecaster::new(service.pipeline.window_seconds).in_zone(TimeZone::system());
        let file = restore(&mut forecaster, &service.name, state);
        // What was saved may name templates in a form that may no longer leave the node.
        let disclosure = service.pipeline.disclosure().unwrap_or_default();
        forecaster.rename_templates(|template| disclosure.conceal(template));
        let source = Source {
            node: node.to_owned(),
            service: service.name.clone(),
            group: service.group().to_owned(),
            backend: String::new(),
        };
        Self {
            blank: Prediction {
                source,
                window_seconds: service.pipeline.window_seconds,
                cpu_scope: service.cpu.to_string(),
                ..Prediction::default()
            },
            forecaster,
            backends: BTreeMap::new(),
            untrained: UNTRAINED,
            waiting: VecDeque::new(),
            file,
        }
    }

    fn study(&mut self, hub: &Hub, now: Timestamp) {
        let has_minutes = self.blank.window_seconds < ROLLUP_SECONDS;
        for _ in 0..LESSONS_PER_TURN {
            match self.waiting.pop_front() {
                None => return,
                Some(WaitingWindow::Live(counted)) if self.waiting.is_empty() => {
                    return self.publish(&counted, hub, now);
                }
                Some(WaitingWindow::Rollup(minute))
                    if has_minutes && minute.seconds == ROLLUP_SECONDS =>
                {
                    self.forecaster.skim(&minute);
                }
                Some(
                    WaitingWindow::Rollup(window)
                    | WaitingWindow::Recent(window)
                    | WaitingWindow::Live(Counted { window, .. }),
                ) => drop(self.forecaster.observe(&window)),
            }
        }
        self.publish_catching_up(hub, now);
    }

    fn publish_catching_up(&self, hub: &Hub, now: Timestamp) {
        let start = now.floor(self.blank.window_seconds);
        hub.publish(self.prediction(start, State::CatchingUp, Outlook::default(), now));
    }

    fn publish(&mut self, counted: &Counted, hub: &Hub, now: Timestamp) {
        let window = &counted.window;
        let outlook = self.forecaster.observe(window);
        let trained = match self.blank.model {
            Some(_) => State::Forecasting,
            None => self.untrained,
        };
        let state = state_of(&self.forecaster, window, trained);
        hub.publish(self.prediction(window.start, state, outlook, now));
        self.publish_backends(&counted.backends, hub, now);
    }

    fn publish_backends(&mut self, windows: &[(String, Window)], hub: &Hub, now: Timestamp) {
        let known = self.backends.len();
        self.backends
            .retain(|name, _| windows.iter().any(|(backend, _)| backend == name));
        if self.backends.len() < known {
            let service = &self.blank.source.service;
            hub.retain(|source| {
                source.service != *service
                    || source.backend.is_empty()
                    || self.backends.contains_key(&source.backend)
            });
        }
        for (backend, window) in windows {
            let forecaster = self
                .backends
                .entry(backend.clone())
                .or_insert_with(|| Forecaster::light(window.seconds));
            let outlook = forecaster.observe(window);
            let state = state_of(forecaster, window, UNTRAINED);
            let mut prediction = self.prediction(window.start, state, outlook, now);
            prediction.source.backend = backend.clone();
            prediction.model = None;
            hub.publish(prediction);
        }
    }

    fn prediction(
        &self,
        window_start: Timestamp,
        state: State,
        mut outlook: Outlook,
        now: Timestamp,
    ) -> Prediction {
        let width = i64::from(self.blank.window_seconds);
        outlook
            .forecasts
            .retain(|forecast| forecast.at.plus_seconds(width) > now);
        Prediction {
            window_start,
            expires: expiry(now, self.blank.window_seconds),
            state,
            outlook,
            ..self.blank.clone()
        }
    }
}

fn state_of(forecaster: &Forecaster, window: &Window, once_warm: State) -> State {
    match window.logged_seconds {
        0 => State::NoLog,
        _ if forecaster.is_warm() => once_warm,
        _ => State::WarmingUp,
    }
}
