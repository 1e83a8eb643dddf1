//! HTTP load that knows exactly how many requests it sent.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// Load ends by itself after this long, whatever becomes of the test.
const LONGEST: Duration = Duration::from_secs(1800);

/// Makes one request, and returns its status.
pub fn get(address: &str, path: &str) -> u16 {
    let mut stream = TcpStream::connect(address).unwrap();
    let request = format!("GET {path} HTTP/1.0\r\nHost: shop\r\nAccept-Encoding: gzip\r\n\r\n");
    stream.write_all(request.as_bytes()).unwrap();
    let mut response = Vec::new();
    stream.read_to_end(&mut response).unwrap();
    String::from_utf8_lossy(&response[9..12]).parse().unwrap()
}

/// The path of the nth request of a small shop: mostly items, some searches, one error in fifty.
pub fn path(number: u64) -> String {
    match number % 50 {
        49 => "/broken".to_owned(),
        0 | 20 | 35 => format!("/search?q=word{number}"),
        1..=12 => "/".to_owned(),
        _ => format!("/items/{number}"),
    }
}

/// Sends this many requests, one after another.
pub fn send(address: &str, count: u64) {
    (0..count).for_each(|number| _ = get(address, &path(number)));
}

/// Requests from a background thread, in waves of 20 s between half and one and a half times a rate.
pub struct Load {
    is_stopped: Arc<AtomicBool>,
    thread: Option<JoinHandle<u64>>,
}

impl Load {
    pub fn start(address: &str, per_second: f64) -> Self {
        let is_stopped = Arc::new(AtomicBool::new(false));
        let (address, stop) = (address.to_owned(), Arc::clone(&is_stopped));
        let thread = thread::spawn(move || {
            let (start, mut due, mut sent) = (Instant::now(), 0.0_f64, 0);
            while !stop.load(Ordering::Relaxed) && start.elapsed() < LONGEST {
                get(&address, &path(sent));
                sent += 1;
                due +=
                    1.0 / (per_second * (1.0 + 0.5 * (due / 20.0 * std::f64::consts::TAU).sin()));
                thread::sleep(Duration::from_secs_f64(due).saturating_sub(start.elapsed()));
            }
            sent
        });
        Self {
            is_stopped,
            thread: Some(thread),
        }
    }

    /// Returns how many requests were answered.
    pub fn stop(mut self) -> u64 {
        self.is_stopped.store(true, Ordering::Relaxed);
        self.thread.take().unwrap().join().unwrap()
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.is_stopped.store(true, Ordering::Relaxed);
    }
}
