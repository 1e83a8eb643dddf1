use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;

use super::output;
use crate::daemon;
use crate::rpc::authority::{self, Authority};
use crate::rpc::holder::Role;
use crate::rpc::tls;

/// Make and revoke certificates for mutual TLS
///
/// Each holder gets a directory, to be copied to its machine and passed as `--tls DIR`. The first
/// use also makes the certificate authority, whose key stays here. To renew, run the same command
/// again: daemons take up replaced files without a restart.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  tailcast certs aggregator fleet.example.org\n  tailcast certs agent web-1 web-2\n  tailcast certs subscriber autoscaler\n  tailcast certs admin alice\n  tailcast certs revoke tls/agent-web-1"
)]
pub struct Args {
    #[command(subcommand)]
    command: CertsCommand,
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
enum CertsCommand {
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
    /// Agents, each of which can report only as its own node; `*` in a name stands for any text
    #[command(
        after_help = "Examples:\n  tailcast certs agent web-1 web-2\n  tailcast certs agent 'shop-*' --group shop"
    )]
    Agent(Names),
    /// Programs that read predictions and history
    #[command(after_help = "Example:\n  tailcast certs subscriber autoscaler")]
    Subscriber(Names),
    /// People who also retrain, pin and roll back
    #[command(after_help = "Example:\n  tailcast certs admin alice --days 90")]
    Admin(Names),
    /// Shut out a certificate, and every earlier one of its holder
    ///
    /// Writes `revoked.txt`. Copy it to the TLS directory of an aggregator, which closes the
    /// holder's connections and tells its replicas. A certificate made afterwards is accepted.
    #[command(
        after_help = "Examples:\n  tailcast certs revoke tls/agent-web-1\n  tailcast certs revoke --earlier tls/admin-alice"
    )]
    Revoke {
        /// A holder's directory, or a certificate's file
        #[arg(value_name = "PATH", required = true)]
        certificates: Vec<PathBuf>,
        /// Keep this certificate, and revoke only those that it has replaced
        #[arg(long)]
        earlier: bool,
    },
}

#[derive(clap::Args)]
struct Names {
    #[arg(value_name = "NAME", required = true)]
    names: Vec<String>,
    /// Bind the certificate to these groups, so that it can neither steer nor read another
    #[arg(long = "group", value_name = "NAME", value_delimiter = ',')]
    groups: Vec<String>,
}

pub fn run(args: Args) -> Result<()> {
    let now = daemon::now();
    let open = || Authority::open(&args.dir, now);
    let until = now.plus_seconds(i64::from(args.days) * 86_400);
    let each = |role, Names { names, groups }| {
        let authority = open()?;
        let issue = |name: &String| authority.issue(role, name, &[], &groups, now..until);
        names.iter().map(issue).collect::<Result<_>>()
    };
    let directories: Vec<_> = match args.command {
        CertsCommand::Ca => open().map(|_| vec![args.dir.clone()])?,
        CertsCommand::Aggregator { hosts } => {
            vec![open()?.issue(Role::Aggregator, &hosts[0], &hosts, &[], now..until)?]
        }
        CertsCommand::Agent(names) => each(Role::Agent, names)?,
        CertsCommand::Subscriber(names) => each(Role::Subscriber, names)?,
        CertsCommand::Admin(names) => each(Role::Admin, names)?,
        CertsCommand::Revoke {
            certificates,
            earlier,
        } => return revoke(&args.dir, &certificates, earlier, args.json),
    };
    if args.json {
        return output::json(&json!({ "directories": directories }));
    }
    Ok(directories
        .iter()
        .try_for_each(|directory| writeln!(io::stdout(), "{}", directory.display()))?)
}

fn revoke(directory: &Path, certificates: &[PathBuf], earlier: bool, json: bool) -> Result<()> {
    let holders = certificates.iter().map(|path| tls::holder_of(path));
    let list = authority::revoke(directory, &holders.collect::<Result<Vec<_>>>()?, earlier)?;
    if json {
        return output::json(&json!({ "list": list }));
    }
    writeln!(io::stdout(), "{}", list.display())?;
    output::note("it takes effect once it is in the TLS directory of a running aggregator");
    Ok(())
}
