//! Forecasts in the words of load balancers and autoscalers. See `docs/integrations.md`.

mod haproxy;
pub mod keda;
mod orca;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tokio::task::JoinSet;

use self::haproxy::AgentCheck;
use crate::publish::{Filter, Hub};
use crate::rpc::Address;
use crate::rpc::listener::{Audience, Listener};

/// The agent's listeners for HAProxy and Envoy. They stop when this is dropped.
pub struct Balancers {
    agent_check: Arc<AgentCheck>,
    _tasks: JoinSet<()>,
}

impl Balancers {
    /// Each listener is off without an address. Without a `service`, the most loaded one steers.
    pub async fn start(
        hub: &Hub,
        haproxy: Option<&Address>,
        orca: Option<&Address>,
        service: Option<&str>,
    ) -> Result<Self> {
        let filter = Filter {
            services: service.map(str::to_owned).into_iter().collect(),
            ..Filter::default()
        };
        let agent_check = Arc::new(AgentCheck::new(hub.clone(), filter.clone()));
        let mut tasks = JoinSet::new();
        if let Some(address) = haproxy {
            let listener = bind(address, "HAProxy's agent checks").await?;
            tasks.spawn(agent_check.clone().serve(listener));
        }
        if let Some(address) = orca {
            let listener = bind(address, "ORCA load reports").await?;
            tasks.spawn(orca::serve(listener, hub.clone(), filter));
        }
        Ok(Self {
            agent_check,
            _tasks: tasks,
        })
    }

    /// Call before exit. If HAProxy may hold a lowered weight, answers `100%` for a few seconds.
    pub async fn release(self) {
        self.agent_check.release().await;
    }
}

/// Plain TCP on any address, which is what these peers speak. Only load figures are sent.
async fn bind(address: &Address, purpose: &str) -> Result<Listener> {
    ensure!(
        matches!(address, Address::Tcp(_)),
        "{purpose} need HOST:PORT, not {address}"
    );
    let listener = Listener::bind(address, None, Audience::Balancers).await;
    let listener = listener.with_context(|| format!("cannot serve {purpose}"))?;
    tracing::info!("serving {purpose} on {}", listener.address());
    Ok(listener)
}
