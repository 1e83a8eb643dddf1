//! Reading a file afresh for each connection, without paying for each.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

/// A reading is followed by a rest this many times as long, so that clients cannot keep a core busy.
const REST_RATIO: u32 = 4;
/// Well within the time that a client waits for its connection.
const LONGEST_REST: Duration = Duration::from_millis(500);

/// Reads off the runtime's thread. Those who ask while one reading runs share the next.
pub(super) struct Rereader<T>(Mutex<Option<LastReading<T>>>);

struct LastReading<T> {
    value: Arc<T>,
    started: Instant,
    rests_until: Instant,
}

impl<T: Send + 'static> Rereader<T> {
    pub fn new() -> Self {
        Self(Mutex::new(None))
    }

    /// The result of a reading that started after this call.
    pub async fn get(&self, read: impl FnOnce() -> T + Send + 'static) -> Arc<T> {
        let asked = Instant::now();
        let mut last = self.0.lock().await;
        match &*last {
            Some(last) if last.started > asked => return last.value.clone(),
            Some(last) if last.rests_until > asked => sleep_until(last.rests_until).await,
            _ => {}
        }
        let started = Instant::now();
        let value = Arc::new(off_thread(read).await);
        *last = Some(LastReading {
            value: value.clone(),
            started,
            rests_until: Instant::now() + (started.elapsed() * REST_RATIO).min(LONGEST_REST),
        });
        value
    }
}

/// A slow disk must not hold up the one thread that serves every connection.
pub(super) async fn off_thread<T: Send + 'static>(read: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(read).await {
        Ok(value) => value,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is stopping, and is about to drop the caller too.
        Err(_) => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use futures_util::future::join_all;

    use super::*;

    #[tokio::test]
    async fn a_crowd_shares_a_reading_and_none_gets_an_older_one() {
        let (reader, count) = (Rereader::new(), Arc::new(AtomicU32::new(0)));
        let get = || {
            let count = count.clone();
            reader.get(move || count.fetch_add(1, Ordering::Relaxed))
        };
        // Holding the lock makes all of them ask before any reads.
        let held = reader.0.lock().await;
        let (crowd, ()) =
            tokio::join!(biased; join_all((0..20).map(|_| get())), async { drop(held) });
        assert!(crowd.iter().all(|reading| **reading == 0));
        assert_eq!(*get().await, 1);
    }
}
