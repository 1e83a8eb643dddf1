use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use super::output;
use crate::daemon;
use crate::rpc::access::Role;
use crate::rpc::authority::Authority;

/// Make certificates for mutual TLS
///
/// Each holder gets a directory, to be copied to its machine and passed as `--tls DIR`. The first
/// use also makes the certificate authority, whose key stays here. To renew, run the same command
/// again: daemons take up replaced files without a restart.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  tailcast certs aggregator fleet.example.org\n  tailcast certs agent web-1 web-2\n  tailcast certs subscriber autoscaler\n  tailcast certs admin alice"
)]
pub struct Args {
    #[command(subcommand)]
    holder: Holder,
    /// Where the authority and the holders' directories are kept
    #[arg(long, global = true, value_name = "DIR", default_value = "tls")]
    dir: PathBuf,
    /// How long a certificate is valid
    #[arg(long, global = true, default_value_t = 730, value_parser = clap::value_parser!(u32).range(1..=3650))]
    days: u32,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Holder {
    /// Only the authority
    #[command(after_help = "Example:\n  tailcast certs ca --dir new-tls")]
    Ca,
    /// An aggregator, or all of its replicas
    #[command(after_help = "Example:\n  tailcast certs aggregator fleet.example.org 192.0.2.10")]
    Aggregator {
        /// Each name or IP address by which it is reached; loopback is always included
        #[arg(value_name = "HOST", required = true)]
        hosts: Vec<String>,
    },
    /// Agents, each of which can report only as its own node
    #[command(after_help = "Example:\n  tailcast certs agent web-1 web-2")]
    Agent(Names),
    /// Programs that read predictions and history
    #[command(after_help = "Example:\n  tailcast certs subscriber autoscaler")]
    Subscriber(Names),
    /// People who also retrain, pin and roll back
    #[command(after_help = "Example:\n  tailcast certs admin alice --days 90")]
    Admin(Names),
}

#[derive(clap::Args)]
struct Names {
    #[arg(value_name = "NAME", required = true)]
    names: Vec<String>,
}

pub fn run(args: Args) -> Result<()> {
    let now = daemon::now();
    let authority = Authority::open(&args.dir, now)?;
    let until = now.plus_seconds(i64::from(args.days) * 86_400);
    let each = |role, Names { names }| {
        let issue = |name: &String| authority.issue(role, name, &[], now..until);
        names.iter().map(issue).collect::<Result<_>>()
    };
    let directories: Vec<_> = match args.holder {
        Holder::Ca => vec![args.dir],
        Holder::Aggregator { hosts } => {
            vec![authority.issue(Role::Aggregator, &hosts[0], &hosts, now..until)?]
        }
        Holder::Agent(names) => each(Role::Agent, names)?,
        Holder::Subscriber(names) => each(Role::Subscriber, names)?,
        Holder::Admin(names) => each(Role::Admin, names)?,
    };
    if args.json {
        return output::json(&json!({ "directories": directories }));
    }
    Ok(directories
        .iter()
        .try_for_each(|directory| writeln!(io::stdout(), "{}", directory.display()))?)
}
