//! Keeps an eye on the aggregator's own TLS directory, and shares revocations with its replicas.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;

use super::fleet::{Fleet, every};
use crate::daemon;
use crate::rpc::acceptor::ServerTls;
use crate::rpc::holder::Role;
use crate::rpc::revocation::Revocations;
use crate::rpc::tls;

/// Every node would be cut off at the same moment, years after anyone thought about it.
const RENEWAL_NOTICE_SECONDS: i64 = 30 * 86_400;
/// How soon a revocation that one replica has read reaches the store, and from there the others.
const ROUND_SECONDS: u64 = 2;

/// `grpc` is `None` if the directory serves only the dashboard.
pub async fn watch(
    fleet: &Fleet,
    directory: Option<PathBuf>,
    grpc: Option<Arc<ServerTls>>,
) -> Infallible {
    let Some(directory) = directory else {
        return std::future::pending().await;
    };
    let mut ticks = every(ROUND_SECONDS);
    loop {
        ticks.tick().await;
        examine(fleet, directory.clone(), grpc.is_some()).await;
        share_revocations(fleet, grpc.as_deref()).await;
    }
}

/// Call it before serving too, so that a restart lets in no certificate that the store knows of.
pub async fn share_revocations(fleet: &Fleet, grpc: Option<&ServerTls>) {
    if let Some(tls) = grpc
        && let Err(error) = tls.revoked().share(&*fleet.store).await
    {
        let message = format_args!("cannot share revoked certificates with the store: {error:#}");
        fleet.problems.report("revocations", message);
    }
}

async fn examine(fleet: &Fleet, directory: PathBuf, serves_grpc: bool) {
    let read = move || (tls::holder_of(&directory), Revocations::read(&directory));
    let Ok((own, revoked)) = tokio::task::spawn_blocking(read).await else {
        return;
    };
    let report = |subject, message| fleet.problems.report_about("certificate", subject, message);
    if let Err(error) = revoked {
        report("revocations", format!("{error:#}"));
    }
    // Files that are half replaced are the listener's to report.
    let Ok(own) = own else {
        return;
    };
    let end = own.valid.end;
    if end < daemon::now().plus_seconds(RENEWAL_NOTICE_SECONDS) {
        let advice = "renew it, and those made with it, with `tailcast certs`";
        let message = format!("the aggregator's certificate ends at {end}; {advice}");
        report("end", message);
    }
    if serves_grpc && !own.is(Role::Aggregator) {
        let message = format!("agents will refuse this aggregator, since its certificate {own}");
        report("role", message);
    }
}
