use std::io::{Seek, Write};
use std::path::PathBuf;
use std::process::Command;

use crate::support::{Process, eventually, free_address, stdout};

/// A server with an empty database `shop`, which logs every statement to its slow log. It accepts
/// any user with no password.
pub struct MariaDb {
    /// `HOST:PORT`
    pub address: String,
    pub socket: PathBuf,
    pub slow_log: PathBuf,
    process: Process,
    _directory: tempfile::TempDir,
}

impl MariaDb {
    pub fn start() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let [data, socket, slow_log] =
            ["data", "socket", "slow.log"].map(|name| directory.path().join(name));
        std::fs::create_dir_all(data.join("shop")).unwrap();
        let address = free_address();
        let mut server = Command::new("mariadbd");
        server
            .args([
                "--no-defaults",
                "--skip-grant-tables",
                "--bind-address=127.0.0.1",
            ])
            .args([
                "--innodb-log-file-size=8M",
                "--innodb-buffer-pool-size=16M",
                "--innodb-flush-log-at-trx-commit=0",
            ])
            .args(["--slow-query-log", "--long-query-time=0"])
            .arg(format!("--slow-query-log-file={}", slow_log.display()))
            .arg(format!("--datadir={}", data.display()))
            .arg(format!("--socket={}", socket.display()))
            .arg(format!("--port={}", address.rsplit(':').next().unwrap()));
        if rustix::process::geteuid().is_root() {
            server.arg("--user=root");
        }
        let process = Process::start(&mut server);
        process.wait_for_output("ready for connections", 60);
        eventually("the slow log exists", 10, || {
            slow_log.exists().then_some(())
        });
        Self {
            address,
            socket,
            slow_log,
            process,
            _directory: directory,
        }
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// Runs statements in `shop` over one connection, and returns their rows, separated by tabs.
    /// The client sends nothing else that the slow log records.
    pub fn run(&self, statements: &str) -> String {
        let mut script = tempfile::tempfile().unwrap();
        script.write_all(statements.as_bytes()).unwrap();
        script.rewind().unwrap();
        let mut client = Command::new("mariadb");
        client
            .args([
                "--no-defaults",
                "--batch",
                "--skip-column-names",
                "--socket",
            ])
            .arg(&self.socket);
        stdout(client.arg("shop").stdin(script))
    }
}
