//! What the tests share: running the binary, owning child processes and waiting for a condition.

pub mod fleet;
pub mod nats;

use std::fs::File;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

pub fn tailcast() -> Command {
    Command::new(env!("CARGO_BIN_EXE_tailcast"))
}

/// The binary, run by a user whom file modes bind, and who may write to this directory.
pub fn unprivileged_tailcast(directory: &Path) -> Command {
    use std::os::unix::{fs::PermissionsExt, process::CommandExt};
    std::fs::set_permissions(directory, PermissionsExt::from_mode(0o777)).unwrap();
    if !rustix::process::geteuid().is_root() {
        return tailcast();
    }
    // Another user may not be able to reach the binary where it was built.
    let binary = directory.join("tailcast");
    stdout(
        Command::new("cp")
            .arg(tailcast().get_program())
            .arg(&binary),
    );
    let mut command = Command::new(binary);
    command.uid(65_534).gid(65_534);
    command
}

/// A file in the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The stdout of a command that must succeed.
#[track_caller]
pub fn stdout(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed:\n{stderr}");
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
pub fn json(command: &mut Command) -> serde_json::Value {
    serde_json::from_str(&stdout(command)).unwrap()
}

/// The stderr of a command that must exit with this status.
#[track_caller]
pub fn failure(command: &mut Command, status: i32) -> String {
    let output = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!(output.status.code(), Some(status), "{command:?}:\n{stderr}");
    stderr
}

/// A free loopback `HOST:PORT` that no other test has been given. It lies below the ports that the
/// kernel hands out, which it could give again before this one is used.
pub fn free_address() -> String {
    static GIVEN: AtomicU32 = AtomicU32::new(0);
    loop {
        let turn = std::process::id() % 40 * 500 + GIVEN.fetch_add(1, Ordering::Relaxed);
        let address = format!("127.0.0.1:{}", 10_000 + turn % 20_000);
        if TcpListener::bind(&address).is_ok() {
            return address;
        }
    }
}

/// Polls until `probe` gives a value, and fails the test if that takes longer than `seconds`.
#[track_caller]
pub fn eventually<T>(what: &str, seconds: u64, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(seconds);
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// The body of a plain HTTP GET, or `None` while nothing listens.
pub fn http_get(address: &str, path: &str) -> Option<String> {
    use std::io::{Read, Write};
    let mut stream = std::net::TcpStream::connect(address).ok()?;
    write!(stream, "GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n").ok()?;
    let mut response = String::new();
    stream.read_to_string(&mut response).ok()?;
    Some(response.split_once("\r\n\r\n")?.1.to_owned())
}

/// The sum of a metric over its labels, from a daemon's `/metrics`.
pub fn metric(address: &str, name: &str) -> Option<f64> {
    let page = http_get(address, "/metrics")?;
    let samples = page
        .lines()
        .filter(|line| line.split(['{', ' ']).next() == Some(name));
    let values = samples.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok());
    values.reduce(|sum, value| sum + value)
}

/// A child process that ends with the test, and whose output is shown if the test fails.
pub struct Process {
    child: Child,
    output: tempfile::NamedTempFile,
}

impl Process {
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let output = tempfile::NamedTempFile::new().unwrap();
        let writer = || File::options().append(true).open(output.path()).unwrap();
        let child = command
            .stdin(Stdio::null())
            .stdout(writer())
            .stderr(writer())
            .spawn();
        let child = child.unwrap_or_else(|error| panic!("{command:?}: {error}"));
        Self { child, output }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Those that its main thread has started.
    pub fn children(&self) -> Vec<Pid> {
        let listed =
            std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.id())).unwrap();
        listed
            .split_whitespace()
            .filter_map(|id| Pid::from_raw(id.parse().ok()?))
            .collect()
    }

    /// Stdout and stderr so far.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.output.path()).unwrap()).into_owned()
    }

    #[track_caller]
    pub fn wait_for_output(&self, text: &str, seconds: u64) {
        let what = format!("the output holds {text:?}");
        eventually(&what, seconds, || {
            self.output().contains(text).then_some(())
        });
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    pub fn signal(&mut self, signal: Signal) {
        if self.is_running() {
            kill_process(Pid::from_child(&self.child), signal).unwrap();
        }
    }

    pub fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        eventually("the process exits", 30, || self.child.try_wait().unwrap())
    }

    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.child.wait().unwrap();
    }
}

impl Drop for Process {
    /// SIGTERM comes first, so that a server such as nginx takes its workers with it.
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- output of process {} ---\n{}", self.id(), self.output());
        }
        self.signal(Signal::TERM);
        let deadline = Instant::now() + Duration::from_secs(5);
        while self.is_running() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(20));
        }
        self.kill();
    }
}
