use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::json;

use super::output;
use crate::aggregator::ADMIN_SOCKET;
use crate::daemon::{self, StateDir};
use crate::rpc::client::{Remote, status_error};
use crate::rpc::history::choose_group;
use crate::rpc::proto::models_client::ModelsClient;
use crate::rpc::{Address, proto};
use crate::types::Timestamp;

/// Where the systemd unit keeps the aggregator's state.
const SYSTEM_STATE_DIR: &str = "/var/lib/tailcast/aggregator";
const NAMED_NODES: usize = 3;

/// List, retrain, pin or roll back the fleet's models
///
/// Without an address, it uses the socket in the state directory of an aggregator on this machine.
/// Over the network, anything but `list` needs an admin certificate.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tailcast models list
  tailcast models rollback fleet.example.org:7450 --tls tls/admin-alice")]
pub struct Args {
    #[command(subcommand)]
    action: ModelsCommand,
    /// The group; needed if there are several
    #[arg(long, global = true, value_name = "NAME")]
    group: Option<String>,
    /// The aggregator's state directory, if it is not the usual one
    #[arg(long, global = true, value_name = "DIR", env = "TAILCAST_STATE_DIR")]
    state_dir: Option<PathBuf>,
    /// A directory made by `tailcast certs`; needed for anything but loopback
    #[arg(long, global = true, value_name = "DIR", env = "TAILCAST_TLS")]
    tls: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum ModelsCommand {
    /// Show each version, why it was trained, its scores and where it runs
    #[command(after_help = "Example:\n  tailcast models list --json")]
    List(Url),
    /// Train a new model now; it still has to beat the current one
    #[command(after_help = "Example:\n  tailcast models retrain --group shop")]
    Retrain(Url),
    /// Send a version to the whole group, and stop retraining
    #[command(after_help = "Example:\n  tailcast models pin VERSION")]
    Pin {
        /// As `list` shows it
        #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
        version: String,
        #[command(flatten)]
        url: Url,
    },
    /// Let a pinned group be retrained again
    #[command(after_help = "Example:\n  tailcast models unpin")]
    Unpin(Url),
    /// Withdraw the model on trial, or else go back to the one before the current
    #[command(after_help = "Example:\n  tailcast models rollback --group shop")]
    Rollback(Url),
}

#[derive(clap::Args)]
struct Url {
    /// HOST:PORT or unix:PATH
    #[arg(value_name = "ADDR", value_delimiter = ',')]
    addresses: Vec<Address>,
}

pub fn run(args: Args) -> Result<()> {
    let reply = daemon::block_on(call(&args))?;
    if args.json {
        let groups: Vec<_> = reply.groups.iter().map(group_json).collect();
        return output::json(&json!({ "groups": groups, "problems": reply.problems }));
    }
    let header = [
        "group",
        "version",
        "stage",
        "trained",
        "score",
        "rival",
        "live error",
        "runs on",
        "trained because",
    ];
    let rows = reply.groups.iter().flat_map(|group| {
        group
            .versions
            .iter()
            .map(|version| row(&group.group, version))
    });
    output::table(&header, &Vec::from_iter(rows))?;
    for group in &reply.groups {
        output::note(format_args!("{}: {}", group.group, group.status));
    }
    for problem in &reply.problems {
        output::note(format_args!("problem: {problem}"));
    }
    Ok(())
}

async fn call(args: &Args) -> Result<proto::ListModelsReply> {
    use ModelsCommand::{List, Pin, Retrain, Rollback, Unpin};
    let (List(url) | Retrain(url) | Pin { url, .. } | Unpin(url) | Rollback(url)) = &args.action;
    let addresses = match &url.addresses[..] {
        [] => vec![local_socket(args.state_dir.as_deref())?],
        given => given.to_vec(),
    };
    let mut client = ModelsClient::new(
        Remote {
            addresses,
            tls: args.tls.clone(),
        }
        .connect()
        .await?,
    );
    let group = args.group.clone().unwrap_or_default();
    let changed = match &args.action {
        List(_) => {
            let mut reply = client
                .list(proto::ListModelsRequest {})
                .await
                .map_err(status_error)?
                .into_inner();
            if args.group.is_some() {
                choose_group(reply.groups.iter().map(|known| &*known.group), Some(&group))?;
                reply.groups.retain(|known| known.group == group);
            }
            return Ok(reply);
        }
        Retrain(_) => client.retrain(proto::RetrainRequest { group }).await,
        Pin { version, .. } => {
            client
                .pin(proto::PinRequest {
                    group,
                    version: version.clone(),
                })
                .await
        }
        Unpin(_) => {
            client
                .pin(proto::PinRequest {
                    group,
                    version: String::new(),
                })
                .await
        }
        Rollback(_) => client.rollback(proto::RollbackRequest { group }).await,
    };
    let groups = vec![changed.map_err(status_error)?.into_inner()];
    Ok(proto::ListModelsReply {
        groups,
        problems: Vec::new(),
    })
}

/// The admin socket of an aggregator on this machine.
pub(super) fn local_socket(state_dir: Option<&Path>) -> Result<Address> {
    let usual = [
        StateDir::default_path("aggregator"),
        StateDir::default_path("run"),
        SYSTEM_STATE_DIR.into(),
    ];
    let directories = state_dir.map_or(usual.to_vec(), |given| vec![given.to_owned()]);
    // `tailcast run` keeps the aggregator's state in a subdirectory.
    let sockets = directories.iter().flat_map(|at| {
        [
            at.join(ADMIN_SOCKET),
            at.join("aggregator").join(ADMIN_SOCKET),
        ]
    });
    let mut sockets = sockets.map(|socket| socket.read_link().unwrap_or(socket));
    let live = sockets.find(|socket| std::os::unix::net::UnixStream::connect(socket).is_ok());
    live.map(Address::Unix).with_context(|| {
        let searched: Vec<_> = directories
            .iter()
            .map(|at| at.display().to_string())
            .collect();
        format!(
            "no aggregator answers in {}; run this as its user, or pass its address or --state-dir",
            searched.join(" or ")
        )
    })
}

fn stage(version: &proto::ModelVersion) -> String {
    version
        .stage()
        .as_str_name()
        .trim_start_matches("STAGE_")
        .to_lowercase()
}

fn trained(version: &proto::ModelVersion) -> String {
    Timestamp::from(version.trained.unwrap_or_default())
        .floor(1)
        .to_string()
}

fn group_json(group: &proto::GroupModels) -> serde_json::Value {
    let versions = group.versions.iter().map(|version| {
        json!({
            "version": version.version,
            "stage": stage(version),
            "trained": trained(version),
            "reason": version.reason,
            "note": version.note,
            "score": version.score,
            "rival_score": version.rival_score,
            "live_error": version.live_error,
            "nodes": version.nodes,
        })
    });
    json!({ "group": group.group, "status": group.status, "versions": Vec::from_iter(versions) })
}

fn row(group: &str, version: &proto::ModelVersion) -> Vec<String> {
    let number = |value: Option<f64>| value.map_or("-".to_owned(), |value| format!("{value:.3}"));
    let nodes = match version.nodes.len() {
        0 => "no node".to_owned(),
        1..=NAMED_NODES => version.nodes.join(", "),
        count => format!("{count} nodes"),
    };
    let why = match version.note.as_str() {
        "" => version.reason.clone(),
        note => format!("{} (withdrawn: {note})", version.reason),
    };
    vec![
        group.to_owned(),
        version.version.clone(),
        stage(version),
        trained(version),
        number(version.score),
        number(version.rival_score),
        number(version.live_error),
        nodes,
        why,
    ]
}
