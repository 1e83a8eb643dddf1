//! How many connections a listener holds, and for how long.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tokio::sync::Notify;

/// For a new connection to shake hands and make a call.
const FIRST_CALL: Duration = Duration::from_secs(10);
/// Between calls, and for a peer that takes no bytes. It is no multiple of a usual polling interval,
/// so that a connection is not closed just as its next call is sent.
const IDLE: Duration = Duration::from_secs(40);

/// A listener's places for connections. Clones share them.
#[derive(Clone)]
pub(super) struct ConnectionSlots(Arc<Mutex<SlotTable>>);

impl ConnectionSlots {
    pub fn new(cap: usize) -> Self {
        Self(Arc::new(Mutex::new(SlotTable::new(cap))))
    }

    pub fn is_full(&self) -> bool {
        self.table().is_full()
    }

    /// At the cap, a connection with no call open gives up its place. `None` if all have one.
    pub fn take(&self) -> Option<Arc<ConnectionSlot>> {
        let evicted = Arc::new(Notify::new());
        let number = self.table().admit(evicted.clone(), Instant::now())?;
        Some(Arc::new(ConnectionSlot {
            slots: self.clone(),
            number,
            evicted,
        }))
    }

    fn table(&self) -> MutexGuard<'_, SlotTable> {
        self.0.lock().expect("counting connections does not panic")
    }
}

/// One connection's place.
pub(super) struct ConnectionSlot {
    slots: ConnectionSlots,
    number: u64,
    evicted: Arc<Notify>,
}

impl ConnectionSlot {
    /// Completes when the connection is to be closed.
    pub async fn ended(&self) {
        loop {
            let now = Instant::now();
            let deadline = self.slots.table().deadline(self.number, now);
            let Some(deadline) = deadline.filter(|&deadline| deadline > now) else {
                return;
            };
            // Nothing but eviction brings a deadline forward.
            tokio::select! {
                () = tokio::time::sleep_until(deadline.into()) => {}
                () = self.evicted.notified() => {}
            }
        }
    }

    /// The connection is in use for as long as the result lives.
    pub fn open_call(self: &Arc<Self>) -> OpenCall {
        self.update(|usage, _| usage.calls += 1);
        OpenCall(self.clone())
    }

    /// Whether bytes wait for the peer to take them.
    pub fn set_blocked(&self, is_blocked: bool) {
        self.update(|usage, now| usage.blocked_since = is_blocked.then_some(now));
    }

    fn update(&self, change: impl FnOnce(&mut SlotUsage, Instant)) {
        let mut table = self.slots.table();
        table.update(self.number, Instant::now(), change);
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        self.slots.table().remove(self.number);
    }
}

pub(super) struct OpenCall(Arc<ConnectionSlot>);

impl Drop for OpenCall {
    fn drop(&mut self) {
        self.0.update(|usage, _| usage.calls -= 1);
    }
}

struct SlotTable {
    cap: usize,
    admitted: u64,
    open: HashMap<u64, SlotUsage>,
    /// Those with no call open, by when they are to be closed.
    idle: BTreeSet<(Instant, u64)>,
}

struct SlotUsage {
    calls: usize,
    idle_until: Instant,
    blocked_since: Option<Instant>,
    evicted: Arc<Notify>,
}

impl SlotTable {
    fn new(cap: usize) -> Self {
        Self {
            cap,
            admitted: 0,
            open: HashMap::default(),
            idle: BTreeSet::new(),
        }
    }

    fn is_full(&self) -> bool {
        self.open.len() >= self.cap
    }

    fn admit(&mut self, evicted: Arc<Notify>, now: Instant) -> Option<u64> {
        if self.is_full() {
            let &(_, nearest_its_end) = self.idle.first()?;
            self.remove(nearest_its_end)?.evicted.notify_one();
        }
        self.admitted += 1;
        let usage = SlotUsage {
            calls: 0,
            idle_until: now + FIRST_CALL,
            blocked_since: None,
            evicted,
        };
        self.idle.insert((usage.idle_until, self.admitted));
        self.open.insert(self.admitted, usage);
        Some(self.admitted)
    }

    fn remove(&mut self, number: u64) -> Option<SlotUsage> {
        let usage = self.open.remove(&number)?;
        self.idle.remove(&(usage.idle_until, number));
        Some(usage)
    }

    /// Any change is a sign of use, and starts the idle time again.
    fn update(&mut self, number: u64, now: Instant, change: impl FnOnce(&mut SlotUsage, Instant)) {
        let Some(usage) = self.open.get_mut(&number) else {
            return;
        };
        self.idle.remove(&(usage.idle_until, number));
        change(usage, now);
        usage.idle_until = now + IDLE;
        if usage.calls == 0 {
            self.idle.insert((usage.idle_until, number));
        }
    }

    /// The earliest that the connection can be due to close. `None` once it has been evicted.
    fn deadline(&self, number: u64, now: Instant) -> Option<Instant> {
        let usage = self.open.get(&number)?;
        Some(match usage.blocked_since {
            Some(since) => since + IDLE,
            None if usage.calls == 0 => usage.idle_until,
            None => now + IDLE,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_lasts_while_a_call_is_open_and_its_bytes_are_taken() {
        let (mut table, start) = (SlotTable::new(1), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        let slot = table.admit(Arc::default(), at(0)).unwrap();
        assert_eq!(table.deadline(slot, at(5)), Some(at(10)));

        table.update(slot, at(5), |usage, _| usage.calls += 1);
        assert_eq!(table.deadline(slot, at(500)), Some(at(540)));
        table.update(slot, at(510), |usage, now| usage.blocked_since = Some(now));
        assert_eq!(table.deadline(slot, at(540)), Some(at(550)));
        table.update(slot, at(545), |usage, _| usage.blocked_since = None);
        table.update(slot, at(600), |usage, _| usage.calls -= 1);
        assert_eq!(table.deadline(slot, at(630)), Some(at(640)));
    }

    #[test]
    fn at_the_cap_the_silent_go_before_the_idle_and_the_busy_stay() {
        let (mut table, now) = (SlotTable::new(3), Instant::now());
        let [busy, idle, silent] = [(); 3].map(|()| table.admit(Arc::default(), now).unwrap());
        table.update(busy, now, |usage, _| usage.calls += 1);
        table.update(idle, now, |_, _| {});

        for (evicted, kept) in [(silent, idle), (idle, busy)] {
            let newcomer = table.admit(Arc::default(), now).unwrap();
            table.update(newcomer, now, |usage, _| usage.calls += 1);
            assert_eq!(table.deadline(evicted, now), None);
            assert!(table.deadline(kept, now).is_some());
        }
        assert_eq!(table.admit(Arc::default(), now), None);
        table.remove(busy);
        assert!(table.admit(Arc::default(), now).is_some());
    }
}
