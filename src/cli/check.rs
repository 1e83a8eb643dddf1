use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use anyhow::{Result, ensure};
use serde_json::json;

use super::daemon_args::DaemonArgs;
use super::output;
use super::service_args::ServiceArgs;
use crate::check::{self, Finding, Severity};
use crate::rpc::Address;

/// Test the config, logs and machine that an agent would get, and print the fixes
///
/// It takes the agent's own flags, and changes nothing. Run it as the agent's user. The exit status
/// is 1 if there is an error.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tailcast check /var/log/nginx/access.log
  sudo -u tailcast tailcast check --config /etc/tailcast/tailcast.toml")]
pub struct Args {
    /// An aggregator to try; repeat it for replicas
    #[arg(
        long,
        value_name = "ADDR",
        value_delimiter = ',',
        env = "TAILCAST_AGGREGATOR"
    )]
    aggregator: Vec<Address>,
    /// How long to wait for an access log's next write, which shows whether it is buffered
    #[arg(long, value_name = "SECONDS", default_value_t = 6, value_parser = clap::value_parser!(u64).range(..=600))]
    wait: u64,
    /// Where sysfs is mounted
    #[arg(long, value_name = "DIR", default_value = "/sys")]
    sysfs_root: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    service: ServiceArgs,
    #[command(flatten)]
    daemon: DaemonArgs,
}

pub fn run(args: Args) -> Result<()> {
    let as_json = args.json;
    let findings =
        examine(args).unwrap_or_else(|error| vec![Finding::new(Severity::Error, "config", error)]);
    let errors = findings
        .iter()
        .filter(|finding| finding.level == Severity::Error)
        .count();
    let printed = match as_json {
        true => output::json(&json!({"ok": errors == 0, "findings": findings})),
        false => print(&findings).map_err(Into::into),
    };
    // The verdict stands even if nobody reads to the end.
    ensure!(errors == 0, "{errors} of the checks failed");
    printed
}

fn examine(args: Args) -> Result<Vec<Finding>> {
    let mut config = args.daemon.config()?;
    args.service.apply_to(&mut config.agent)?;
    if !args.aggregator.is_empty() {
        config.agent.aggregators = args.aggregator;
    }
    let places = args
        .daemon
        .endpoints
        .clone()
        .or(config.agent.endpoints.clone());
    Ok(check::examine(
        &config,
        &places,
        &args.sysfs_root,
        Duration::from_secs(args.wait),
    ))
}

fn print(findings: &[Finding]) -> io::Result<()> {
    let mut out = anstream::stdout().lock();
    for Finding {
        level,
        subject,
        message,
        fix,
    } in findings
    {
        let (label, colour) = match level {
            Severity::Ok => ("ok", AnsiColor::Green),
            Severity::Note => ("note", AnsiColor::Cyan),
            Severity::Warning => ("warning", AnsiColor::Yellow),
            Severity::Error => ("error", AnsiColor::Red),
        };
        let style = Style::new().bold().fg_color(Some(colour.into()));
        writeln!(
            out,
            "{style}{label:7}{style:#}  {subject}: {}",
            message.trim_end()
        )?;
        if !fix.is_empty() {
            writeln!(out, "\n    {}\n", fix.join("\n    "))?;
        }
    }
    Ok(())
}
