//! A web server with one simulated core, and seeded traffic for it.
//!
//! Work is a sleep that waits its turn, and is reported in a made-up cgroup. So queues are real,
//! and capacity does not depend on what else the machine is doing.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use crate::support::tailcast;

/// What a request costs on average, on a core of speed 1.
pub const MEAN_WORK_SECONDS: f64 = 0.01;

pub struct Backend {
    pub address: String,
    directory: PathBuf,
}

struct Core {
    directory: PathBuf,
    log: File,
    free_at: Instant,
    used: Duration,
}

impl Backend {
    pub fn start(directory: &Path, speed: f64) -> Self {
        fs::create_dir_all(directory).unwrap();
        fs::write(directory.join("cgroup.procs"), "").unwrap();
        fs::write(directory.join("cpu.max"), "100000 100000").unwrap();
        let core = Core {
            directory: directory.to_owned(),
            log: File::create(directory.join("access.log")).unwrap(),
            free_at: Instant::now(),
            used: Duration::ZERO,
        };
        core.report().unwrap();
        let core = Arc::new(Mutex::new(core));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let core = core.clone();
                thread::spawn(move || serve(&stream, &core, speed));
            }
        });
        let directory = directory.to_owned();
        Self { address, directory }
    }

    /// The agent of this backend, with its metrics at `http`.
    pub fn agent(&self, http: &str) -> Command {
        let mut agent = tailcast();
        agent
            .current_dir(&self.directory)
            .args([
                "agent",
                "access.log",
                "--group",
                "shop",
                "--state-dir",
                "state",
            ])
            .args(["--listen", "127.0.0.1:0", "--http", http])
            .args(["--cpu", &format!("cgroup:{}", self.directory.display())]);
        agent
    }
}

/// `None` for a health check, which sends no request, and once the test is over.
fn serve(mut stream: &TcpStream, core: &Mutex<Core>, speed: f64) -> Option<()> {
    let lines = BufReader::new(stream).lines().map_while(Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let micros: f64 = head.first()?.split([' ', '/']).nth(3)?.parse().ok()?;
    let (arrived, work) = (
        Instant::now(),
        Duration::from_secs_f64(micros / 1e6 / speed),
    );
    let done = {
        let mut core = core.lock().unwrap();
        core.free_at = core.free_at.max(arrived) + work;
        core.free_at
    };
    thread::sleep(done.saturating_duration_since(Instant::now()));
    stream
        .write_all(b"HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n")
        .ok()?;

    let time = jiff::Timestamp::now().strftime("%d/%b/%Y:%H:%M:%S +0000");
    let seconds = arrived.elapsed().as_secs_f64();
    let line = format!(
        "127.0.0.1 - - [{time}] \"{}\" 200 0 \"-\" \"-\" {seconds:.3} {seconds:.3}\n",
        head[0]
    );
    let mut core = core.lock().unwrap();
    core.used += work;
    core.log.write_all(line.as_bytes()).ok()?;
    core.report().ok()
}

impl Core {
    /// Written in place and at one width, so that a reader never finds it empty.
    fn report(&self) -> std::io::Result<()> {
        let path = self.directory.join("cpu.stat");
        let mut file = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(path)?;
        file.write_all(format!("usage_usec {:012}\n", self.used.as_micros()).as_bytes())
    }
}

/// When a request was sent, and its latency in seconds; infinite if it failed.
type Sample = (Instant, f64);

/// Poisson arrivals of exponential work, which do not wait for replies. Every address gets the same.
pub struct Traffic {
    samples: Arc<Mutex<Vec<Vec<Sample>>>>,
    is_over: Arc<AtomicBool>,
}

impl Traffic {
    pub fn start(addresses: Vec<String>, per_second: f64) -> Self {
        let samples = Arc::new(Mutex::new(vec![Vec::new(); addresses.len()]));
        let is_over = Arc::new(AtomicBool::new(false));
        let traffic = Self {
            samples: samples.clone(),
            is_over: is_over.clone(),
        };
        thread::spawn(move || {
            let mut random = fastrand::Rng::with_seed(1);
            let mut exponential = move |mean: f64| -mean * (1.0 - random.f64()).ln();
            let mut due = Instant::now();
            while !is_over.load(Ordering::Relaxed) {
                due += Duration::from_secs_f64(exponential(1.0 / per_second));
                thread::sleep(due.saturating_duration_since(Instant::now()));
                let micros = exponential(MEAN_WORK_SECONDS * 1e6) as u64;
                for (index, address) in addresses.iter().cloned().enumerate() {
                    let samples = samples.clone();
                    thread::spawn(move || {
                        let sent = Instant::now();
                        let latency =
                            request(&address, micros).map(|()| sent.elapsed().as_secs_f64());
                        samples.lock().unwrap()[index]
                            .push((sent, latency.unwrap_or(f64::INFINITY)));
                    });
                }
            }
        });
        traffic
    }

    /// For each address, the 99th percentile of the requests sent since then, in seconds.
    pub fn p99(&self, since: Instant) -> Vec<f64> {
        let p99 = |samples: &Vec<Sample>| {
            let samples = samples.iter().filter(|(sent, _)| *sent >= since);
            let mut latencies = Vec::from_iter(samples.map(|(_, latency)| *latency));
            latencies.sort_by(f64::total_cmp);
            latencies[latencies.len() * 99 / 100]
        };
        self.samples.lock().unwrap().iter().map(p99).collect()
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.is_over.store(true, Ordering::Relaxed);
    }
}

fn request(address: &str, micros: u64) -> Option<()> {
    let mut stream = TcpStream::connect(address).ok()?;
    stream
        .write_all(format!("GET /work/{micros} HTTP/1.0\r\n\r\n").as_bytes())
        .ok()?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply).ok()?;
    reply.contains(" 200 ").then_some(())
}
