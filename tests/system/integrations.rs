//! Prometheus, HAProxy, and the protocols of Envoy and KEDA.

mod backend;
mod haproxy;

use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use self::backend::{Backend, Traffic};
use crate::support::{
    Process, eventually, free_address, http_get, metric, repository, stdout, tailcast,
};

/// An aggregator, and an agent of the group `shop` whose service is half busy with 50 requests a second.
struct Fleet {
    agent: Process,
    _aggregator: Process,
    _traffic: Traffic,
    directory: TempDir,
    grpc: String,
    orca: String,
    /// The aggregator's and the agent's.
    pages: [String; 2],
}

impl Fleet {
    fn start() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let (grpc, orca, pages) = (
            free_address(),
            free_address(),
            [free_address(), free_address()],
        );
        let aggregator = Process::start(
            tailcast()
                .args([
                    "aggregator",
                    "--listen",
                    &grpc,
                    "--http",
                    &pages[0],
                    "--state-dir",
                ])
                .arg(directory.path().join("aggregator")),
        );
        let backend = Backend::start(&directory.path().join("web"), 1.0);
        let mut agent = backend.agent(&pages[1]);
        let agent = Process::start(agent.args(["--aggregator", &grpc, "--orca", &orca]));
        Self {
            agent,
            _aggregator: aggregator,
            _traffic: Traffic::start(vec![backend.address.clone()], 50.0),
            directory,
            grpc,
            orca,
            pages,
        }
    }

    fn check_with_python(&self, expectation: &str) {
        let mut client = Command::new("python3");
        client.arg(repository("tests/system/integrations/clients.py"));
        print!(
            "{}",
            stdout(client.args([expectation, &self.grpc, &self.orca]))
        );
    }
}

struct Prometheus {
    _process: Process,
    address: String,
}

impl Prometheus {
    /// With the config that is shipped, but for its ports and its pace.
    fn start(fleet: &Fleet) -> Self {
        let config = std::fs::read_to_string(repository("deploy/prometheus.yml")).unwrap();
        let config = config
            .replace("127.0.0.1:7451", &fleet.pages[0])
            .replace("127.0.0.1:7453", &fleet.pages[1])
            .replace(
                "alerts.yml",
                repository("deploy/alerts.yml").to_str().unwrap(),
            )
            .replace("15s", "1s");
        std::fs::write(fleet.directory.path().join("prometheus.yml"), config).unwrap();
        let address = free_address();
        let process = Process::start(
            Command::new("prometheus")
                .args([
                    "--config.file=prometheus.yml",
                    "--storage.tsdb.path=prometheus",
                ])
                .args(["--web.listen-address", &address])
                .current_dir(fleet.directory.path()),
        );
        Self {
            _process: process,
            address,
        }
    }

    /// How many series a query gives; `None` if it fails.
    fn series(&self, query: &str) -> Option<usize> {
        let query = String::from_iter(query.bytes().map(|byte| format!("%{byte:02x}")));
        let reply = http_get(&self.address, &format!("/api/v1/query?query={query}"))?;
        let reply: Value = serde_json::from_str(&reply).ok()?;
        Some(reply["data"]["result"].as_array()?.len())
    }

    #[track_caller]
    fn wait_for(&self, series: usize, query: &str) {
        let what = format!("{query} gives {series} series");
        eventually(&what, 90, || {
            (self.series(query) == Some(series)).then_some(())
        });
    }
}

/// One test, since they share the wait for an agent to warm up.
#[test]
#[ignore = "needs Prometheus and Python's grpcio"]
fn prometheus_keda_and_orca_get_fresh_figures_and_never_stale_ones() {
    let mut fleet = Fleet::start();
    let prometheus = Prometheus::start(&fleet);
    let forecast = r#"tailcast_forecast_cpu_cores{horizon_seconds="60", percentile="90"}"#;

    fleet.check_with_python("fresh");
    prometheus.wait_for(2, "up == 1");
    prometheus.wait_for(2, forecast);
    for page in &fleet.pages {
        let file = fleet.directory.path().join("metrics.txt");
        std::fs::write(&file, http_get(page, "/metrics").unwrap()).unwrap();
        let file = std::fs::File::open(file).unwrap();
        stdout(
            Command::new("promtool")
                .args(["check", "metrics"])
                .stdin(file),
        );
    }
    for query in shipped_queries() {
        assert!(prometheus.series(&query).is_some(), "{query}");
        let words = query.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        // Nothing is about to saturate here; a unit test has that name.
        let names =
            words.filter(|word| word.starts_with("tailcast_") && !word.contains("saturation"));
        names.for_each(|name| prometheus.wait_for(1, &format!("count({name})")));
    }

    fleet.agent.kill();
    prometheus.wait_for(1, r#"tailcast_state{state="stale"}"#);
    prometheus.wait_for(0, r#"{__name__=~"tailcast_(group_)?forecast_.*"}"#);
    assert_eq!(
        metric(&fleet.pages[0], "tailcast_observed_requests_per_second"),
        None
    );
    fleet.check_with_python("stale");
}

/// Those of the Grafana dashboard, and the names in the alert rules.
fn shipped_queries() -> Vec<String> {
    let read = |path| std::fs::read_to_string(repository(path)).unwrap();
    let grafana: Value = serde_json::from_str(&read("deploy/grafana.json")).unwrap();
    let panels = grafana["panels"].as_array().unwrap().iter();
    let targets = panels.flat_map(|panel| panel["targets"].as_array().unwrap());
    let queries = targets.map(|target| target["expr"].as_str().unwrap());
    let queries = queries.map(|query| query.replace("$group", "shop").replace("$node", ".+"));
    let rules = read("deploy/alerts.yml");
    let words = rules.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let names = words.filter(|word| word.starts_with("tailcast_"));
    queries.chain(names.map(str::to_owned)).collect()
}

#[test]
#[ignore = "needs promtool and HAProxy"]
fn the_shipped_rules_and_configs_are_valid() {
    let check = |program, arguments: &[&str]| {
        stdout(
            Command::new(program)
                .args(arguments)
                .current_dir(repository("deploy")),
        );
    };
    check("promtool", &["test", "rules", "alerts.test.yml"]);
    check("promtool", &["check", "config", "prometheus.yml"]);
    check("haproxy", &["-c", "-f", "haproxy.cfg"]);
}
