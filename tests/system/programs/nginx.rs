use std::fs::{self, Permissions};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use crate::support::{Process, eventually, free_address, stdout};

/// `combined` with latency, which tailcast recognises unasked.
const TIMED: &str = r#"$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent "$http_referer" "$http_user_agent" $request_time $upstream_response_time"#;

/// Answers `/broken` with 500, `/search` with a large page that costs CPU to compress, and anything
/// else with a short 200.
pub struct Nginx {
    /// `HOST:PORT`
    pub address: String,
    pub access_log: PathBuf,
    process: Process,
    directory: tempfile::TempDir,
}

impl Nginx {
    pub fn start() -> Self {
        Self::with("", "")
    }

    /// `log_options` end the `access_log` directive, such as `buffer=32k flush=1s`.
    /// `directives` go into the `server` block.
    pub fn with(log_options: &str, directives: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        // Under root, the workers run as nobody, and must be able to reopen the log.
        fs::set_permissions(&directory, Permissions::from_mode(0o755)).unwrap();
        let (root, address) = (directory.path().display(), free_address());
        let config = format!(
            "daemon off; worker_processes 2; pid {root}/nginx.pid; error_log stderr;
            events {{}}
            http {{
                client_body_temp_path {root}/tmp; proxy_temp_path {root}/tmp; fastcgi_temp_path {root}/tmp;
                uwsgi_temp_path {root}/tmp; scgi_temp_path {root}/tmp;
                log_format timed '{TIMED}';
                access_log {root}/access.log timed {log_options};
                server {{
                    listen {address};
                    location / {{ return 200 'ok\\n'; }}
                    location /broken {{ return 500; }}
                    location /search {{
                        root {root}; try_files /results.txt =404;
                        gzip on; gzip_http_version 1.0; gzip_comp_level 9; gzip_types text/plain;
                    }}
                    {directives}
                }}
            }}"
        );
        let mut random = fastrand::Rng::with_seed(1);
        let results: String = (0..8_000).map(|_| format!("{} ", random.u16(..))).collect();
        fs::write(directory.path().join("results.txt"), results).unwrap();
        fs::write(directory.path().join("nginx.conf"), config).unwrap();
        let mut nginx = Command::new("nginx");
        nginx
            .args(["-e", "stderr", "-c", "nginx.conf", "-p"])
            .arg(directory.path());
        let process = Process::start(&mut nginx);
        // A connection that sends nothing is not logged.
        eventually("nginx listens", 30, || TcpStream::connect(&address).ok());
        Self {
            address,
            access_log: directory.path().join("access.log"),
            process,
            directory,
        }
    }

    /// Rotates the log once with the real logrotate. `options` are its directives, one a line.
    /// Unless they hold `copytruncate`, nginx is then told to reopen the log.
    pub fn logrotate(&self, options: &str) {
        let reopen = match options.contains("copytruncate") {
            true => String::new(),
            false => format!(
                "create\npostrotate\nkill -USR1 {}\nendscript",
                self.process.id()
            ),
        };
        let (config, state) = (
            self.directory.path().join("logrotate.conf"),
            self.directory.path().join("logrotate.state"),
        );
        let log = self.access_log.display();
        fs::write(
            &config,
            format!("{log} {{\nrotate 99\n{options}\n{reopen}\n}}\n"),
        )
        .unwrap();
        fs::set_permissions(&config, Permissions::from_mode(0o644)).unwrap();
        stdout(
            Command::new("logrotate")
                .args(["--force", "--state"])
                .arg(state)
                .arg(config),
        );
    }
}
