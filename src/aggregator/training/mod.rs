//! One training job: gathers history, has a child process train on it, and records the result.

mod child;

pub use child::run_child;

use std::collections::BTreeSet;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use tokio::io::AsyncWriteExt;

use super::Fleet;
use super::groups::record::{Group, Job};
use super::groups::{self, amend};
use crate::daemon;
use crate::store::choice::NodeChoice;
use crate::store::{Resolution, Series};
use child::{NodeInput, Task, TrainingResult};

/// Makes `tailcast aggregator` the child that trains.
pub const CHILD_FLAG: &str = "train-from-stdin";

pub struct TrainingJob {
    pub group: String,
    pub job: Job,
    /// The version to beat.
    pub current: Option<String>,
    pub live_nodes: BTreeSet<String>,
    pub window_seconds: Option<u32>,
}

pub async fn run(fleet: Arc<Fleet>, order: TrainingJob) {
    let ended = tokio::select! {
        ended = train_and_record(&fleet, &order) => ended,
        lost = hold_lease(&fleet, &order) => Err(lost),
    };
    if let Err(error) = ended {
        tracing::warn!("group {}: a training was abandoned: {error:#}", order.group);
    }
}

/// Returns only if the job is no longer ours.
async fn hold_lease(fleet: &Fleet, order: &TrainingJob) -> anyhow::Error {
    let seconds = fleet.config.training.lease_seconds;
    let renew = |group: &mut Group| {
        group.job_mut(order.job.id)?.leased_until = daemon::now().plus_seconds(seconds.into());
        Ok(())
    };
    loop {
        tokio::time::sleep(Duration::from_secs(seconds.into()) / 3).await;
        // While the store is away, no one else can take the job either.
        if let Ok(Err(lost)) = amend(fleet, &order.group, renew).await {
            return lost;
        }
    }
}

async fn train_and_record(fleet: &Fleet, order: &TrainingJob) -> Result<()> {
    let (name, id, config) = (&order.group, order.job.id, &fleet.config.training);
    let TrainingResult { version, facts, .. } = match train_and_store(fleet, order).await {
        Ok(trained) => trained,
        Err(error) => {
            let why = format!("{error:#}");
            return amend(fleet, name, |group| {
                group.fail_job(id, &why, config, daemon::now())
            })
            .await?;
        }
    };
    let finish =
        |group: &mut Group| group.finish_job(id, (&version, &facts), config, daemon::now());
    let finished = amend(fleet, name, finish).await?;
    for unused in finished
        .as_deref()
        .unwrap_or(std::slice::from_ref(&version))
    {
        fleet.store.remove_model(name, unused).await?;
    }
    finished.map(drop)
}

async fn train_and_store(fleet: &Fleet, order: &TrainingJob) -> Result<TrainingResult> {
    let config = &fleet.config.training;
    let current = match &order.current {
        Some(version) => groups::model_file(fleet, &order.group, version).await?,
        None => None,
    };
    let task = Task {
        nodes: gather(fleet, order).await?,
        current: current.map(|file| Vec::from(file).into()),
        // Each job has its own seed, so that no two models have the same version.
        seed: order.job.id,
        nice: config.nice,
        effort: config.effort,
        preset: config.preset,
        device: config.device,
    };
    let seconds = config.time_limit_seconds;
    let trained =
        tokio::time::timeout(Duration::from_secs(seconds.into()), train_in_child(task)).await;
    let late =
        |_| anyhow!("it took more than {seconds} s; raise aggregator.training.time_limit_seconds");
    let mut trained = trained.map_err(late)??;
    let file = std::mem::take(&mut trained.file);
    fleet
        .store
        .put_model(&order.group, &trained.version, file.into_vec().into())
        .await?;
    Ok(trained)
}

async fn gather(fleet: &Fleet, order: &TrainingJob) -> Result<Vec<NodeInput>> {
    let config = &fleet.config.training;
    let mut nodes = Vec::new();
    let choice = NodeChoice {
        enough_windows: config.windows,
        window_seconds: order.window_seconds,
        seed: Some(order.job.id),
    };
    let is_live = |series: &Series| order.live_nodes.contains(&series.name.node);
    let ranked = choice.rank(fleet.store.series(Some(&order.group)).await?, is_live);
    for series in ranked.into_iter().take(config.nodes.get() as usize) {
        let mut range = series.latest(config.windows.saturating_mul(series.window_seconds));
        range.start = order
            .job
            .since
            .map_or(range.start, |since| since.max(range.start));
        match fleet
            .store
            .read(&series.name, Resolution::Windows, range.clone())
            .await
        {
            Ok(blocks) => nodes.push(NodeInput::new(series.window_seconds, range, blocks)),
            Err(error) => tracing::warn!("training without node {}: {error:#}", series.name.node),
        }
    }
    ensure!(!nodes.is_empty(), "the group has no history");
    Ok(nodes)
}

async fn train_in_child(task: Task) -> Result<TrainingResult> {
    // This path still leads to our own program after an upgrade has replaced the file.
    let mut child = tokio::process::Command::new("/proc/self/exe")
        .arg0("tailcast")
        .args(["aggregator", &format!("--{CHILD_FLAG}")])
        .env("RAYON_NUM_THREADS", "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        // Ctrl-C is for us alone; in the child it would be recorded as a failed training.
        .process_group(0)
        .kill_on_drop(true)
        .spawn()
        .context("cannot start the training process")?;
    // The child ends when this closes, and so never outlives us.
    let mut stdin = child
        .stdin
        .take()
        .context("the training process has no input")?;
    let task = rmp_serde::to_vec(&task)?;
    // If the child dies before it has read everything, its exit status says why.
    let (_, output) = tokio::join!(stdin.write_all(&task), child.wait_with_output());
    let output = output?;
    let said = String::from_utf8_lossy(&output.stderr);
    let said = said
        .lines()
        .rfind(|line| !line.is_empty() && !line.starts_with("note:"))
        .unwrap_or("no message");
    match output.status.code() {
        Some(0) => Ok(rmp_serde::from_slice(&output.stdout)?),
        Some(1) => Err(anyhow!("{}", said.trim_start_matches("tailcast: "))),
        _ => Err(anyhow!("its process ended with {}: {said}", output.status)),
    }
}
