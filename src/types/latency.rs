use serde::{Deserialize, Serialize};

/// The latencies of a window's requests: their sum and a sparse histogram.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Latency {
    pub sum_micros: u64,
    /// `(bucket, requests)`, sorted by bucket.
    pub buckets: Vec<(u8, u32)>,
}

impl Latency {
    /// The bucket of a latency. There are four to each doubling. Stored history depends on this rule.
    #[inline]
    pub fn bucket(micros: u64) -> u8 {
        let shift = (micros | 4).ilog2() - 2;
        (u64::from(shift) * 4 + (micros >> shift)) as u8
    }

    /// The least latency in a bucket, in seconds.
    fn lower_edge(bucket: u32) -> f64 {
        let shift = (bucket / 4).saturating_sub(1);
        f64::from(bucket - shift * 4) * f64::from(shift).exp2() / 1e6
    }

    pub fn count(&self) -> u64 {
        self.buckets.iter().map(|&(_, n)| u64::from(n)).sum()
    }

    pub fn sum_seconds(&self) -> f64 {
        self.sum_micros as f64 / 1e6
    }

    /// In seconds; `None` without requests.
    pub fn mean(&self) -> Option<f64> {
        let count = self.count();
        (count > 0).then(|| self.sum_seconds() / count as f64)
    }

    /// In seconds, interpolated within its bucket; `None` without requests.
    pub fn quantile(&self, share: f64) -> Option<f64> {
        let mut rank = share * self.count() as f64;
        for &(bucket, requests) in &self.buckets {
            let requests = f64::from(requests);
            if rank <= requests && requests > 0.0 {
                let low = Self::lower_edge(bucket.into());
                let high = Self::lower_edge(u32::from(bucket) + 1);
                return Some((low + (high - low) * rank / requests).min(self.sum_seconds()));
            }
            rank -= requests;
        }
        None
    }

    pub fn merge(&mut self, other: &Self) {
        self.sum_micros = self.sum_micros.saturating_add(other.sum_micros);
        for &(bucket, requests) in &other.buckets {
            match self.buckets.binary_search_by_key(&bucket, |entry| entry.0) {
                Ok(at) => self.buckets[at].1 = self.buckets[at].1.saturating_add(requests),
                Err(at) => self.buckets.insert(at, (bucket, requests)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_latency_lies_between_the_edges_of_its_bucket() {
        for micros in (0..5_000).chain([999_999, 86_400_000_000, 1 << 52]) {
            let bucket = u32::from(Latency::bucket(micros));
            let seconds = micros as f64 / 1e6;
            assert!(Latency::lower_edge(bucket) <= seconds, "{micros}");
            assert!(seconds < Latency::lower_edge(bucket + 1), "{micros}");
        }
        assert_eq!(Latency::bucket(u64::MAX), 251);
    }

    #[test]
    fn the_tail_quantile_finds_the_slow_requests() {
        let latency = Latency {
            sum_micros: 95 * 1_000 + 5 * 800_000,
            buckets: vec![(Latency::bucket(1_000), 95), (Latency::bucket(800_000), 5)],
        };
        assert!((0.78..0.92).contains(&latency.quantile(0.99).unwrap()));
        assert!(latency.quantile(0.5).unwrap() < 0.0011);
        assert_eq!(Latency::default().quantile(0.99), None);
    }
}
