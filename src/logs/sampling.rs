//! How many requests an entry of a sampled log stands for.
//!
//! Percona Server writes every statement that takes `slow_query_log_always_write_time` or longer,
//! whatever its sampling, and does not record that time.

use super::request::Request;

/// What Percona advises beside a rate limit, and what its server has unless told.
const ADVISED_MICROS: u64 = 1_000_000;
const SERVERS_DEFAULT_MICROS: u64 = 10_000_000;
/// The entries that show whether counts jump at the advised time: this many, the nearest to it.
const NEAREST: usize = 32;
const NEAR_MICROS: u64 = 200_000;
/// With no jump, about half of those lie on each side. With one of ten times, three lie below.
const EVEN_SIDE: usize = 11;
const LEAST_VISIBLE_JUMP: u32 = 10;

/// Weighs the requests of one service.
pub struct Sampling {
    one_in: u32,
    always_logged_micros: Option<u64>,
    /// Latencies, the nearest to the advised time first.
    nearest: Vec<u64>,
    assumed_micros: u64,
}

impl Sampling {
    /// `one_in` is for entries that do not give their own rate.
    pub fn new(one_in: u32, always_logged_seconds: Option<f64>) -> Self {
        Self {
            one_in,
            always_logged_micros: always_logged_seconds.map(|time| (time * 1e6).round() as u64),
            nearest: Vec::new(),
            assumed_micros: ADVISED_MICROS,
        }
    }

    /// How many requests this one stands for.
    #[inline(always)]
    pub fn weight(&mut self, request: &Request<'_>) -> u32 {
        let micros = request.latency_micros.unwrap_or(0);
        let (rate, always_logged) = match (request.weight, self.always_logged_micros) {
            (0, given) => (self.one_in, given.unwrap_or(u64::MAX)),
            (rate, Some(given)) => (rate, given),
            (rate, None) => {
                if rate >= LEAST_VISIBLE_JUMP && micros.abs_diff(ADVISED_MICROS) < NEAR_MICROS {
                    self.look_for_jump(micros);
                }
                (rate, self.assumed_micros)
            }
        };
        if micros >= always_logged { 1 } else { rate }
    }

    #[cold]
    fn look_for_jump(&mut self, micros: u64) {
        let distance = |micros: u64| micros.abs_diff(ADVISED_MICROS);
        let place = (self.nearest).partition_point(|&other| distance(other) < distance(micros));
        self.nearest.insert(place, micros);
        self.nearest.truncate(NEAREST);
        let below = self.nearest.iter().filter(|&&near| near < ADVISED_MICROS);
        let below = below.count();
        let is_even = below.min(self.nearest.len() - below) >= EVEN_SIDE;
        self.assumed_micros = if is_even {
            SERVERS_DEFAULT_MICROS
        } else {
            ADVISED_MICROS
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Samples these latencies as Percona Server would. Returns their count and mean as read back.
    fn read_back(micros: &[u64], threshold: u64, setting: Option<f64>) -> (f64, f64) {
        let mut sampling = Sampling::new(1, setting);
        let (mut count, mut sum) = (0.0, 0.0);
        for (index, &micros) in micros.iter().enumerate() {
            if index % 100 == 0 || micros >= threshold {
                let weight = f64::from(sampling.weight(&Request {
                    latency_micros: Some(micros),
                    weight: 100,
                    ..Request::default()
                }));
                (count, sum) = (count + weight, sum + weight * micros as f64);
            }
        }
        (count, sum / count)
    }

    #[test]
    fn statements_that_are_always_written_count_once() {
        for (slow, threshold, setting) in [
            (12_000_000, SERVERS_DEFAULT_MICROS, None),
            (12_000_000, ADVISED_MICROS, None),
            (1_000_000, ADVISED_MICROS, None),
            (300_000, 250_000, Some(0.25)),
        ] {
            let micros = [vec![1000; 10_000], vec![slow; 2]].concat();
            let mean = (1e7 + 2.0 * slow as f64) / 10_002.0;
            assert_eq!(read_back(&micros, threshold, setting), (10_002.0, mean));
        }
    }

    #[test]
    fn the_servers_default_is_told_from_the_advice_by_the_jump_in_counts() {
        let mut random = fastrand::Rng::with_seed(1);
        let exponential = |_| (-0.7e6 * (1.0 - random.f64()).ln()) as u64;
        let micros: Vec<_> = (0..1_000_000).map(exponential).collect();
        for threshold in [ADVISED_MICROS, SERVERS_DEFAULT_MICROS] {
            let (count, mean) = read_back(&micros, threshold, None);
            assert!((count / 1e6 - 1.0).abs() < 0.05, "{threshold}: {count}");
            assert!((mean / 0.7e6 - 1.0).abs() < 0.1, "{threshold}: {mean}");
        }
    }
}
