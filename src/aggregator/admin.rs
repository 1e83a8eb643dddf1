//! What operators see and do: history, and the groups' models.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use futures_util::{StreamExt, stream};
use tonic::{Request, Response, Status};

use super::fleet::Fleet;
use super::groups::record::{Group, Stage, Version};
use super::groups::{self, first_seconds, live_error};
use super::refusals::unavailable;
use crate::daemon;
use crate::publish::Filter;
use crate::rpc::access::Peer;
use crate::rpc::history::choose_group;
use crate::rpc::proto::{self, history_server, models_server};
use crate::rpc::server::Replies;
use crate::rpc::turns::ReadTurns;
use crate::store::{Resolution, SeriesName};
use crate::types::{Prediction, State, Timestamp};

pub struct HistoryService {
    fleet: Arc<Fleet>,
    reads: ReadTurns,
}

pub fn history_service(fleet: Arc<Fleet>) -> history_server::HistoryServer<HistoryService> {
    let reads = ReadTurns::default();
    history_server::HistoryServer::new(HistoryService { fleet, reads })
}

#[tonic::async_trait]
impl history_server::History for HistoryService {
    type ListSeriesStream = Replies<proto::Series>;
    type ReadSeriesStream = Replies<proto::Block>;

    async fn list_series(
        &self,
        request: Request<proto::ListSeriesRequest>,
    ) -> tonic::Result<Response<Self::ListSeriesStream>> {
        let peer = Peer::calling(&request)?.clone();
        peer.may_list()?;
        let proto::ListSeriesRequest {
            nodes,
            services,
            groups,
        } = request.into_inner();
        groups
            .iter()
            .try_for_each(|group| peer.may_read_group(group))?;
        let listed = |names: &[String], name: &String| names.is_empty() || names.contains(name);
        let mut all = self.fleet.store.series(None).await.map_err(unavailable)?;
        all.retain(|series| {
            let SeriesName {
                group,
                node,
                service,
            } = &series.name;
            peer.covers(group)
                && listed(&groups, group)
                && listed(&nodes, node)
                && listed(&services, service)
        });
        all.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Response::new(Box::pin(
            stream::iter(all).map(|series| Ok(series.into())),
        )))
    }

    async fn read_series(
        &self,
        request: Request<proto::ReadSeriesRequest>,
    ) -> tonic::Result<Response<Self::ReadSeriesStream>> {
        Peer::calling(&request)?.may_read_group(&request.get_ref().group)?;
        let proto::ReadSeriesRequest {
            group,
            node,
            service,
            from,
            until,
            minutes,
        } = request.into_inner();
        let turn = self.reads.take().await?;
        let range =
            from.map_or(Timestamp::MIN, Into::into)..until.map_or(Timestamp::MAX, Into::into);
        let resolution = if minutes {
            Resolution::Minutes
        } else {
            Resolution::Windows
        };
        let blocks = self
            .fleet
            .store
            .read(
                &SeriesName {
                    group,
                    node,
                    service,
                },
                resolution,
                range,
            )
            .await;
        let blocks = blocks.map_err(unavailable)?.into_iter();
        Ok(Response::new(turn.stream(blocks.map(Into::into))))
    }
}

pub struct ModelsService(Arc<Fleet>);

pub fn models_service(fleet: Arc<Fleet>) -> models_server::ModelsServer<ModelsService> {
    models_server::ModelsServer::new(ModelsService(fleet))
}

type Reply = tonic::Result<Response<proto::GroupModels>>;

impl ModelsService {
    /// A call that names no group is for the only one that the caller's certificate covers.
    async fn operate(
        &self,
        peer: &Peer,
        group: &str,
        change: impl Fn(&mut Group) -> Result<()>,
    ) -> Reply {
        let refused = |error: anyhow::Error| Status::failed_precondition(format!("{error:#}"));
        let wanted = Some(group).filter(|group| !group.is_empty());
        wanted.map_or(Ok(()), |group| peer.may_operate_group(group))?;
        let mut all = describe(&self.0).await.map_err(unavailable)?;
        all.retain(|group| peer.covers(&group.group));
        let name = choose_group(all.iter().map(|group| &*group.group), wanted).map_err(refused)?;
        groups::amend(&self.0, name, change)
            .await
            .map_err(unavailable)?
            .map_err(refused)?;
        let after = describe(&self.0).await.map_err(unavailable)?;
        Ok(Response::new(
            after
                .into_iter()
                .find(|group| group.group == name)
                .unwrap_or_default(),
        ))
    }
}

#[tonic::async_trait]
impl models_server::Models for ModelsService {
    async fn list(
        &self,
        request: Request<proto::ListModelsRequest>,
    ) -> tonic::Result<Response<proto::ListModelsReply>> {
        let peer = Peer::calling(&request)?;
        peer.may_list()?;
        let mut groups = describe(&self.0).await.map_err(unavailable)?;
        groups.retain(|group| peer.covers(&group.group));
        // Problems name the nodes and groups of the whole fleet.
        let problems = peer.may_read().map(|()| self.0.problems.current());
        Ok(Response::new(proto::ListModelsReply {
            groups,
            problems: problems.unwrap_or_default(),
        }))
    }

    async fn retrain(&self, request: Request<proto::RetrainRequest>) -> Reply {
        let peer = Peer::calling(&request)?;
        peer.may_operate_some_group()?;
        if !self.0.trains() {
            return Err(Status::failed_precondition(
                "aggregator.training.enabled is false",
            ));
        }
        self.operate(peer, &request.get_ref().group, |group| {
            group.request_training("an operator asked for it")
        })
        .await
    }

    async fn pin(&self, request: Request<proto::PinRequest>) -> Reply {
        let peer = Peer::calling(&request)?;
        peer.may_operate_some_group()?;
        let proto::PinRequest { group, version } = request.get_ref();
        self.operate(peer, group, |group| {
            group.is_pinned = false;
            if version.is_empty() {
                Ok(())
            } else {
                group.pin(version)
            }
        })
        .await
    }

    async fn rollback(&self, request: Request<proto::RollbackRequest>) -> Reply {
        let peer = Peer::calling(&request)?;
        peer.may_operate_some_group()?;
        let roll_back = |group: &mut Group| {
            group.roll_back(
                "an operator asked for it",
                &self.0.config.training,
                daemon::now(),
            )
        };
        self.operate(peer, &request.get_ref().group, roll_back)
            .await
    }
}

/// Every group that has a record or a node, with its models.
pub async fn describe(fleet: &Fleet) -> Result<Vec<proto::GroupModels>> {
    let groups::Records { readable, refused } = groups::records(fleet).await?;
    let latest = fleet.hub.latest(&Filter::default());
    let mut members: BTreeMap<&str, Vec<_>> = readable
        .keys()
        .chain(refused.keys())
        .map(|name| (&**name, Vec::new()))
        .collect();
    for prediction in &latest {
        let members = members.entry(&prediction.source.group).or_default();
        let is_gone = matches!(prediction.state, State::Stale | State::Left);
        members.extend((!is_gone).then_some(&**prediction));
    }
    let none = Group::default();
    let describe = |(name, members): (&str, Vec<_>)| {
        let group = readable.get(name).map_or(&none, |(_, group)| group);
        let versions = group.versions.iter().rev();
        proto::GroupModels {
            group: name.to_owned(),
            status: match refused.get(name) {
                Some(why) => why.clone(),
                None => status(fleet, name, group, &members),
            },
            versions: versions
                .map(|version| describe_version(group, version, &members))
                .collect(),
        }
    };
    Ok(members.into_iter().map(describe).collect())
}

fn status(fleet: &Fleet, name: &str, group: &Group, members: &[&Prediction]) -> String {
    match group {
        Group {
            is_pinned: true, ..
        } => "pinned".to_owned(),
        Group { job: Some(job), .. } => format!("training, because {}", job.reason),
        Group {
            trial: Some(trial), ..
        } if group.at(Stage::Canary).is_some() => {
            format!(
                "trying {} on the canaries: {}",
                trial.version,
                trial.canaries.join(", ")
            )
        }
        Group {
            request: Some(reason),
            ..
        } => format!("about to train, because {reason}"),
        Group {
            failure: Some(why), ..
        } => format!("the last training failed: {why}"),
        Group {
            trial: Some(trial), ..
        } => format!("{} is on probation", trial.version),
        _ if group.at(Stage::Current).is_some() => "up to date".to_owned(),
        _ if !fleet.trains() => "training is disabled".to_owned(),
        _ if daemon::now() < group.rests_until => {
            format!("resting until {}", group.rests_until.floor(1))
        }
        _ => {
            let plans = fleet.plans.borrow();
            let plan = plans.as_ref().and_then(|plans| plans.groups.get(name));
            let window_seconds = members.first().map_or(1, |member| member.window_seconds);
            let state = State::Learning {
                history_seconds: plan.map_or(0, |plan| plan.history_seconds()),
                needed_seconds: first_seconds(&fleet.config.training, window_seconds),
            };
            state.to_string()
        }
    }
}

fn describe_version(
    group: &Group,
    version: &Version,
    members: &[&Prediction],
) -> proto::ModelVersion {
    let running = members
        .iter()
        .copied()
        .filter(|member| member.model.as_ref() == Some(&version.name));
    let running: Vec<_> = running.collect();
    let mut nodes: Vec<_> = running
        .iter()
        .map(|member| member.source.node.clone())
        .collect();
    nodes.dedup();
    let stage = match version.stage {
        Stage::Canary => proto::Stage::Canary,
        Stage::Current if group.is_pinned => proto::Stage::Pinned,
        Stage::Current => proto::Stage::Current,
        Stage::Retired => proto::Stage::Retired,
        Stage::Rejected => proto::Stage::Rejected,
        Stage::RolledBack => proto::Stage::RolledBack,
    };
    proto::ModelVersion {
        version: version.name.clone(),
        trained: Some(version.trained.into()),
        reason: version.reason.clone(),
        stage: stage.into(),
        note: version.note.clone(),
        score: version.facts.scores.map(|scores| scores.0),
        rival_score: version.facts.scores.map(|scores| scores.1),
        nodes,
        live_error: live_error(&running),
    }
}
