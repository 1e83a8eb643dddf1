//! NATS servers on loopback, started from the configs in `deploy/nats`.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tailcast::config::Config;
use tailcast::store::nats_config::NatsConfig;

use super::{Process, eventually, free_address, http_get, repository, stdout, tailcast};

pub struct Nats {
    pub servers: Vec<Server>,
    directory: tempfile::TempDir,
}

pub struct Server {
    pub address: String,
    monitor: String,
    config: PathBuf,
    pub process: Process,
}

impl Server {
    /// Moves the config's ports and directories to free ones.
    fn start(directory: PathBuf, config: &str) -> Self {
        let (address, monitor) = (free_address(), free_address());
        let config = config
            .replace("0.0.0.0:4222", &address)
            .replace("127.0.0.1:4222", &address)
            .replace("127.0.0.1:8222", &monitor)
            .replace("/var/lib/nats", directory.to_str().unwrap());
        let path = directory.with_extension("conf");
        std::fs::write(&path, config).unwrap();
        Self {
            process: Self::spawn(&path),
            address,
            monitor,
            config: path,
        }
    }

    fn spawn(config: &Path) -> Process {
        let process = Process::start(Command::new("nats-server").arg("-c").arg(config));
        process.wait_for_output("Server is ready", 60);
        process
    }

    pub fn kill(&mut self) {
        self.process.kill();
    }

    pub fn restart(&mut self) {
        self.process = Self::spawn(&self.config);
    }
}

fn shipped(name: &str) -> String {
    std::fs::read_to_string(repository("deploy/nats").join(name)).unwrap()
}

impl Nats {
    pub fn single() -> Self {
        Self::single_with(|config| config)
    }

    pub fn single_with(change: impl FnOnce(String) -> String) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let server = Server::start(
            directory.path().join("nats-1"),
            &change(shipped("single.conf")),
        );
        Self {
            servers: vec![server],
            directory,
        }
    }

    /// Three servers with mutual TLS. They may not have elected a leader yet.
    pub fn cluster() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let tls = directory.path().join("tls");
        for holders in ["agent nats-1 nats-2 nats-3", "subscriber replicas"] {
            stdout(
                tailcast()
                    .arg("certs")
                    .args(holders.split(' '))
                    .arg("--dir")
                    .arg(&tls),
            );
        }
        let routes = ["nats-1", "nats-2", "nats-3"].map(|name| (name, free_address()));
        let config = routes
            .iter()
            .fold(shipped("cluster.conf"), |config, (name, route)| {
                config.replace(&format!("{name}.example.org:6222"), route)
            });
        let start = |(name, route): &(&str, String)| {
            let config = config
                .replace("server_name: nats-1", &format!("server_name: {name}"))
                .replace("0.0.0.0:6222", route)
                .replace(
                    "/etc/nats/tls",
                    tls.join(format!("agent-{name}")).to_str().unwrap(),
                );
            Server::start(directory.path().join(name), &config)
        };
        Self {
            servers: routes.iter().map(start).collect(),
            directory,
        }
    }

    /// The lines of an `[aggregator]` table that lead here.
    pub fn table(&self) -> String {
        let urls: Vec<_> = self
            .servers
            .iter()
            .map(|server| format!("nats://{}", server.address))
            .collect();
        let mut table = format!("nats.urls = {urls:?}\n");
        let tls = self.directory.path().join("tls/subscriber-replicas");
        if tls.exists() {
            for (key, file) in [
                ("ca", "ca.pem"),
                ("certificate", "cert.pem"),
                ("key", "key.pem"),
            ] {
                table += &format!("nats.{key}_file = {:?}\n", tls.join(file));
            }
        }
        table
    }

    pub fn config(&self) -> NatsConfig {
        let config: Config = toml::from_str(&format!("[aggregator]\n{}", self.table())).unwrap();
        config.aggregator.nats
    }

    /// What the first server that answers knows of the streams whose names hold `part`.
    pub fn streams(&self, part: &str) -> Vec<Value> {
        let page = self
            .servers
            .iter()
            .find_map(|server| http_get(&server.monitor, "/jsz?streams=true&config=true"));
        let page: Value = serde_json::from_str(&page.unwrap()).unwrap();
        let streams = page["account_details"][0]["stream_detail"]
            .as_array()
            .unwrap()
            .iter();
        streams
            .filter(|stream| stream["name"].as_str().unwrap().contains(part))
            .cloned()
            .collect()
    }

    pub fn messages(&self, part: &str) -> u64 {
        self.streams(part).iter().map(messages).sum()
    }

    /// Which server leads the shard of the log that holds the most.
    pub fn log_leader(&self) -> usize {
        eventually("the log has a leader", 30, || {
            let busiest = self.streams("-log-").into_iter().max_by_key(messages)?;
            let number = busiest["cluster"]["leader"]
                .as_str()?
                .strip_prefix("nats-")?;
            Some(number.parse::<usize>().unwrap() - 1)
        })
    }
}

fn messages(stream: &Value) -> u64 {
    stream["state"]["messages"].as_u64().unwrap()
}
