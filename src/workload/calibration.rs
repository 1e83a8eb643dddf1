//! Keeps the generated mix equal to the log's.
//!
//! A network that runs on its own samples drifts from the frequencies that it learned, and whole
//! visits are a noisier sample than single requests. Each token's logit therefore gets a bias in
//! proportion to how far its count lags behind its share. The lag stays bounded, so the mix converges.

/// About how many tokens it takes to correct an error. Quicker would disturb the order.
const RESPONSE_TOKENS: f64 = 1500.0;

/// Softens the response for rare tokens, where being one ahead or behind is chance.
const SLACK: f64 = 4.0;

/// The bias never forces a token where the network is sure that it does not belong.
const LARGEST_BIAS: f64 = 6.0;

pub struct Calibration {
    shares: Vec<f64>,
    /// By token: how many were due, less how many were drawn.
    lags: Vec<f64>,
    biases: Vec<f32>,
}

impl Calibration {
    /// Aims for the proportions in `tokens`.
    pub fn new(tokens: &[usize], vocabulary: usize) -> Self {
        let mut shares = vec![0.0; vocabulary];
        for &token in tokens {
            shares[token] += 1.0 / tokens.len() as f64;
        }
        let mut calibration = Self {
            shares,
            lags: vec![0.0; vocabulary],
            biases: vec![0.0; vocabulary],
        };
        calibration.record(&[]);
        calibration
    }

    /// What to add to the logits. A token that the log lacks can never be drawn.
    pub fn biases(&self) -> &[f32] {
        &self.biases
    }

    pub fn record(&mut self, drawn: &[usize]) {
        for &token in drawn {
            self.lags[token] -= 1.0;
        }
        for ((lag, bias), share) in self.lags.iter_mut().zip(&mut self.biases).zip(&self.shares) {
            let stiffness = share * RESPONSE_TOKENS + SLACK;
            let limit = LARGEST_BIAS * stiffness;
            *lag = (*lag + share * drawn.len() as f64).clamp(-limit, limit);
            *bias = if *share > 0.0 {
                (*lag / stiffness) as f32
            } else {
                f32::NEG_INFINITY
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_with_the_wrong_frequencies_is_brought_to_the_right_ones() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut calibration = Calibration::new(&[0, 1, 1, 1, 1, 1, 1, 1, 1, 1], 3);
        let mut counts = [0.0f64; 3];
        for step in 0..60_000 {
            let weights: Vec<f32> = calibration.biases().iter().map(|bias| bias.exp()).collect();
            let point = rng.f32() * weights.iter().sum::<f32>();
            let token =
                usize::from(point >= weights[0]) + usize::from(point > weights[0] + weights[1]);
            calibration.record(&[token]);
            counts[token] += f64::from(step >= 10_000);
        }
        assert!((counts[0] / 50_000.0 - 0.1).abs() < 0.001, "{counts:?}");
        assert_eq!(counts[2], 0.0);
    }
}
