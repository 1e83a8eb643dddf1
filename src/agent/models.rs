//! Which trained model each service runs: the aggregator's choice, or else the config's.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use crossbeam_channel::Sender;

use super::forecasting::ForecastEvent;
use super::reading::ReaderCommand;
use crate::config::agent::{AgentConfig, ServiceConfig};
use crate::daemon::StateDir;
use crate::model::{Model, NewerModel};
use crate::nn::Device;
use crate::rpc::proto;

/// Each service's model, and its file in the state directory.
pub struct ModelFiles {
    state: StateDir,
    slots: Vec<ModelSlot>,
    events: Sender<ForecastEvent>,
    orders: Sender<ReaderCommand>,
}

struct ModelSlot {
    service: ServiceConfig,
    device: Device,
    configured: Option<Arc<Model>>,
    /// The version that came from the aggregator and is in use; empty if none.
    installed: String,
    assigned: String,
}

impl ModelSlot {
    fn file(&self) -> String {
        format!("{}.model", self.service.name)
    }
}

fn verified(file: &[u8], service: &ServiceConfig, device: Device) -> Result<Arc<Model>> {
    let model = Model::from_bytes(file)?.on(device)?;
    let (theirs, ours) = (model.window_seconds(), service.pipeline.window_seconds);
    ensure!(
        theirs == ours,
        "it was trained on {theirs}-second windows, and the service has {ours}-second ones"
    );
    Ok(Arc::new(model))
}

/// Fails unless the service can run the model.
pub fn read_model(path: &Path, service: &ServiceConfig, device: Device) -> Result<Arc<Model>> {
    let read = || verified(&std::fs::read(path)?, service, device);
    read().with_context(|| format!("cannot use the model {}", path.display()))
}

impl ModelFiles {
    /// Starts each service on the model that it last had. Without an aggregator, the config's comes first.
    pub fn load(
        state: &StateDir,
        config: &AgentConfig,
        events: Sender<ForecastEvent>,
        orders: Sender<ReaderCommand>,
    ) -> Result<Self> {
        config.device.open()?;
        let has_aggregator = !config.aggregators.is_empty();
        let mut models = Self {
            state: state.clone(),
            slots: Vec::new(),
            events,
            orders,
        };
        for (index, service) in config.service.iter().enumerate() {
            let mut slot = ModelSlot {
                service: service.clone(),
                device: config.device,
                configured: None,
                installed: String::new(),
                assigned: String::new(),
            };
            slot.configured = service
                .model
                .as_deref()
                .map(|path| read_model(path, service, config.device))
                .transpose()?;
            let kept = if has_aggregator || slot.configured.is_none() {
                models.kept(&slot)
            } else {
                None
            };
            slot.installed = kept.as_ref().map_or("", |model| model.version()).to_owned();
            slot.assigned = slot.installed.clone();
            models.slots.push(slot);
            models.switch(index, kept);
        }
        Ok(models)
    }

    fn kept(&self, slot: &ModelSlot) -> Option<Arc<Model>> {
        let path = Some(self.state.path().join(slot.file())).filter(|path| path.exists())?;
        let report = |error: &anyhow::Error| match self.state.set_aside(&slot.file()) {
            Ok(kept) => tracing::error!(
                "{error:#}; it is kept as {}, and forecasting goes on without it",
                kept.display()
            ),
            Err(_) => tracing::error!("{error:#}; forecasting goes on without it"),
        };
        read_model(&path, &slot.service, slot.device)
            .inspect_err(|error| match error.is::<NewerModel>() {
                true => tracing::error!("{error:#}; forecasting goes on without it"),
                false => report(error),
            })
            .ok()
    }

    /// Takes note of the aggregator's choice. A withdrawn model goes at once.
    pub async fn assign(&mut self, assignment: proto::Assignment) {
        let proto::Assignment {
            service,
            model,
            history_seconds,
            needed_seconds,
        } = assignment;
        let Some(index) = self
            .slots
            .iter()
            .position(|slot| slot.service.name == service)
        else {
            return;
        };
        self.events
            .send(ForecastEvent::Progress {
                service: index,
                history_seconds,
                needed_seconds,
            })
            .ok();
        let slot = &mut self.slots[index];
        slot.assigned = model;
        if slot.assigned.is_empty() && !slot.installed.is_empty() {
            tracing::info!(
                "{service}: the aggregator has withdrawn model {}",
                slot.installed
            );
            slot.installed.clear();
            tokio::fs::remove_file(self.state.path().join(slot.file()))
                .await
                .ok();
            self.switch(index, None);
        }
    }

    /// A model that has been assigned and is not yet here.
    pub fn wanted(&self) -> Option<proto::FetchModelRequest> {
        let slot = self
            .slots
            .iter()
            .find(|slot| slot.assigned != slot.installed)?;
        Some(proto::FetchModelRequest {
            group: slot.service.group().to_owned(),
            version: slot.assigned.clone(),
        })
    }

    /// Checks a model that was fetched, saves it and puts it to use.
    pub async fn install(
        &mut self,
        wanted: &proto::FetchModelRequest,
        file: Vec<u8>,
    ) -> Result<()> {
        let waiting =
            |slot: &ModelSlot| slot.assigned == wanted.version && slot.installed != wanted.version;
        let index = self
            .slots
            .iter()
            .position(waiting)
            .context("no service waits for it")?;
        let slot = &mut self.slots[index];
        let (service, device) = (slot.service.clone(), slot.device);
        // Hashing and decoding megabytes would hold up every prediction on its way out.
        let verify = move || verified(&file, &service, device).map(|model| (model, file));
        let (model, file) = tokio::task::spawn_blocking(verify).await??;
        ensure!(
            model.version() == wanted.version,
            "the aggregator sent {} instead",
            model.version()
        );

        let (state, name) = (self.state.clone(), slot.file());
        if let Err(error) = tokio::task::spawn_blocking(move || state.replace(&name, &file)).await?
        {
            tracing::warn!("cannot save {} for the next start: {error}", slot.file());
        }
        slot.installed = wanted.version.clone();
        self.switch(index, Some(model));
        Ok(())
    }

    /// Sending fails only once the threads have stopped, and then there is nothing to switch.
    fn switch(&self, service: usize, model: Option<Arc<Model>>) {
        let slot = &self.slots[service];
        let model = model.or_else(|| slot.configured.clone());
        if let Some(model) = &model {
            tracing::info!(
                "{}: using trained model {}",
                slot.service.name,
                model.version()
            );
        }
        let vocabulary = model
            .as_ref()
            .map_or(&[][..], |model| model.vocabulary())
            .to_vec();
        self.orders
            .send(ReaderCommand::KeepRoutes {
                service,
                vocabulary,
            })
            .ok();
        self.events
            .send(ForecastEvent::Model { service, model })
            .ok();
    }
}
