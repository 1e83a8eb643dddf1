use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::json;

use super::models::local_socket;
use super::output;
use crate::daemon;
use crate::rpc::client::{Remote, status_error};
use crate::rpc::proto::erasure_client::ErasureClient;
use crate::rpc::{Address, proto};

/// Erase templates or a node from the aggregator's history and models
///
/// It cannot be undone, so try it with --dry-run first. Without an address, it uses the socket in the
/// state directory of an aggregator on this machine. Over the network, it needs an admin certificate.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true).multiple(true))]
#[command(after_help = "Examples:
  tailcast erase --relabel --dry-run
  tailcast erase --containing ann.smith
  tailcast erase --node web-7 fleet.example.org:7450 --tls tls/admin-alice")]
pub struct Args {
    /// HOST:PORT or unix:PATH
    #[arg(value_name = "ADDR", value_delimiter = ',')]
    addresses: Vec<Address>,
    /// Replace this very template by {erased}; its requests still count (repeatable)
    #[arg(long = "template", value_name = "TEXT", group = "what")]
    templates: Vec<String>,
    /// Likewise every template and backend that holds this text, in any case (repeatable)
    #[arg(long, value_name = "TEXT", group = "what")]
    containing: Vec<String>,
    /// Delete this node's history, and from models the templates that it alone had (repeatable)
    #[arg(long = "node", value_name = "NAME", group = "what")]
    nodes: Vec<String>,
    /// Turn into labels the names that an older agent sent, and today's would not
    #[arg(long, group = "what")]
    relabel: bool,
    /// With --relabel: one of the agents' `routes`, whose names stay (repeatable)
    #[arg(long = "route", value_name = "PATTERN", requires = "relabel")]
    routes: Vec<String>,
    /// With --relabel: one of the agents' `reveal` names, which stays (repeatable)
    #[arg(long, value_name = "NAME", requires = "relabel")]
    reveal: Vec<String>,
    /// With --relabel: the agents' `split_by`, so that backends which they send as text stay
    #[arg(long, value_name = "VARIABLE", requires = "relabel")]
    split_by: Option<String>,
    /// Only in this group [default: all]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    group: Option<String>,
    /// Print what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// The aggregator's state directory, if it is not the usual one
    #[arg(long, value_name = "DIR", env = "TAILCAST_STATE_DIR")]
    state_dir: Option<PathBuf>,
    /// A directory made by `tailcast certs`; needed for anything but loopback
    #[arg(long, value_name = "DIR", env = "TAILCAST_TLS")]
    tls: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(mut args: Args) -> Result<()> {
    if args.addresses.is_empty() {
        args.addresses
            .push(local_socket(args.state_dir.as_deref())?);
    }
    let remote = Remote {
        addresses: args.addresses,
        tls: args.tls,
    };
    let request = proto::EraseRequest {
        group: args.group.unwrap_or_default(),
        templates: args.templates,
        containing: args.containing,
        nodes: args.nodes,
        relabel: args.relabel.then_some(proto::Relabelling {
            routes: args.routes,
            reveal: args.reveal,
            split_by: args.split_by,
        }),
        dry_run: args.dry_run,
    };
    let reply = daemon::block_on(async {
        let mut client = ErasureClient::new(remote.connect().await?);
        Ok(client
            .erase(request)
            .await
            .map_err(status_error)?
            .into_inner())
    })?;
    print(&reply, args.dry_run, args.json)?;
    ensure!(
        reply.unreadable == 0,
        "{} blocks or models cannot be read, and are as they were",
        reply.unreadable
    );
    Ok(())
}

fn print(reply: &proto::EraseReply, is_dry_run: bool, as_json: bool) -> Result<()> {
    let proto::EraseReply {
        replacements,
        replaced,
        blocks,
        models,
        series,
        unreadable,
    } = reply;
    if as_json {
        let rows = replacements
            .iter()
            .map(|it| json!({"old": it.old, "new": it.new}));
        return output::json(&json!({
            "replacements": Vec::from_iter(rows), "replaced": replaced, "blocks": blocks,
            "models": models, "series": series, "unreadable": unreadable, "dry_run": is_dry_run,
        }));
    }
    // These texts came from logs, and must not drive the terminal.
    let row = |it: &proto::Replacement| {
        Vec::from([&it.old, &it.new].map(|text| text.replace(char::is_control, "")))
    };
    if !replacements.is_empty() {
        output::table(
            &["was", "becomes"],
            &Vec::from_iter(replacements.iter().map(row)),
        )?;
    }
    let [replace, delete] = match is_dry_run {
        true => ["would replace", "delete"],
        false => ["replaced", "deleted"],
    };
    match replaced + models + series {
        0 => output::note("nothing that is stored matches"),
        _ => output::note(format_args!(
            "{replace} {replaced} names in {blocks} blocks and {models} models, and {delete} the history of {series} services"
        )),
    }
    Ok(())
}
