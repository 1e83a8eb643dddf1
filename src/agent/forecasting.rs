//! The model thread: turns closed windows into published predictions.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;

use super::service::LogState;
use crate::config::agent::ServiceConfig;
use crate::daemon::{self, StateDir};
use crate::forecast::Forecaster;
use crate::model::Model;
use crate::pipeline::Counted;
use crate::publish::Hub;
use crate::types::{Outlook, Prediction, Source, State, Timestamp, Window};

const SAVE_INTERVAL: Duration = Duration::from_secs(15 * 60);
/// How long after its successor was due a prediction still holds.
const GRACE_SECONDS: i64 = 4;

pub enum ForecastEvent {
    /// A window seen while catching up teaches the forecaster, and is not published.
    Window {
        service: usize,
        counted: Counted,
        sight: LogState,
    },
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

    pub fn run(mut self, events: Receiver<ForecastEvent>, runtime: tokio::runtime::Handle) {
        let mut saved = Instant::now();
        for event in events {
            match event {
                ForecastEvent::Window {
                    service,
                    counted,
                    sight,
                } => self.services[service].observe(&counted, sight, &self.hub),
                ForecastEvent::CatchingUp { service } => {
                    let service = &self.services[service];
                    let start = daemon::now().floor(service.blank.window_seconds);
                    self.hub.publish(service.prediction(
                        start,
                        State::CatchingUp,
                        Outlook::default(),
                    ));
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
                ForecastEvent::Stop => break,
            }
            if saved.elapsed() >= SAVE_INTERVAL {
                // A slow disk must not delay the next window.
                runtime.spawn_blocking(self.saving());
                saved = Instant::now();
            }
        }
        self.saving()();
    }

    fn saving(&self) -> impl FnOnce() + Send + use<> {
        let state = self.state.clone();
        let files = self.services.iter().map(|service| {
            (
                file_of(&service.blank.source.service),
                service.forecaster.save(),
            )
        });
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

fn file_of(service: &str) -> String {
    format!("{service}.forecaster")
}

impl ServiceForecast {
    fn new(node: &str, service: &ServiceConfig, state: &StateDir) -> Self {
        let mut forecaster = Forecaster::new(service.pipeline.window_seconds);
        let file = file_of(&service.name);
        if let Ok(saved) = std::fs::read(state.path().join(&file))
            && let Err(error) = forecaster.restore(&saved)
        {
            let kept = state
                .set_aside(&file)
                .unwrap_or_else(|_| state.path().join(&file));
            tracing::warn!(
                "{}: learning afresh, since {} cannot be used: {error}",
                service.name,
                kept.display()
            );
        }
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
            untrained: State::Learning {
                history_seconds: 0,
                needed_seconds: 0,
            },
        }
    }

    fn observe(&mut self, counted: &Counted, sight: LogState, hub: &Hub) {
        let outlook = self.forecaster.observe(&counted.window);
        if sight == LogState::CatchingUp {
            return;
        }
        let trained = if self.blank.model.is_some() {
            State::Forecasting
        } else {
            self.untrained
        };
        let state = state_of(&self.forecaster, sight, trained);
        hub.publish(self.prediction(counted.window.start, state, outlook));
        self.observe_backends(&counted.backends, sight, hub);
    }

    fn observe_backends(&mut self, windows: &[(String, Window)], sight: LogState, hub: &Hub) {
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
            let state = state_of(
                forecaster,
                sight,
                State::Learning {
                    history_seconds: 0,
                    needed_seconds: 0,
                },
            );
            let mut prediction = self.prediction(window.start, state, outlook);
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
    ) -> Prediction {
        let (now, width) = (daemon::now(), i64::from(self.blank.window_seconds));
        outlook
            .forecasts
            .retain(|forecast| forecast.at.plus_seconds(width) > now);
        Prediction {
            window_start,
            expires: now.plus_seconds(width + GRACE_SECONDS),
            state,
            outlook,
            ..self.blank.clone()
        }
    }
}

fn state_of(forecaster: &Forecaster, sight: LogState, once_warm: State) -> State {
    match sight {
        LogState::Blind => State::NoLog,
        _ if forecaster.is_warm() => once_warm,
        _ => State::WarmingUp,
    }
}
