//! The workload model: learning it, drawing a workload from it, and judging it.

use anyhow::{Result, ensure};
use serde::Serialize;

use super::arrivals::{Arrivals, Rhythm};
use super::fidelity::{self, Likeness};
use super::fit;
use super::markov;
use super::network::SequenceNetwork;
use super::sampler::{self, Sampler, Visits};
use super::schedule::Schedule;
use super::tokens::{self, Tokens};
use super::trace::{self, Event, Trace};
use crate::model::Preset;
use crate::types::Timestamp;

/// With fewer, the parts to fit, validate and hold back would not each have a few.
const FEWEST_REQUESTS: usize = 20;

/// Requests drawn and dropped at first, so that calibration has settled and visits are under way.
const WARM_UP_REQUESTS: usize = 20_000;

/// The size of the samples that fidelity is measured on.
const FIDELITY_REQUESTS: usize = 50_000;

/// For both of those, a small log needs no more than this many times its own length.
const SMALL_LOG_MULTIPLE: usize = 5;

/// How to learn.
#[derive(Clone, Copy, Debug)]
pub struct Learning {
    pub preset: Preset,
    pub seed: u64,
    /// Multiplies the preset's most epochs.
    pub effort: f64,
}

/// How to draw a workload.
#[derive(Clone, Debug)]
pub struct Sampling {
    /// The rate, as a multiple of the log's.
    pub scale: f64,
    pub temperature: f32,
    /// The kinds that the workload starts with.
    pub opening: Vec<usize>,
    pub seed: u64,
}

impl Sampling {
    /// Like the log.
    pub fn plain(seed: u64) -> Self {
        Self {
            scale: 1.0,
            temperature: 1.0,
            opening: Vec::new(),
            seed,
        }
    }
}

/// The model and the simpler ways to make a workload, measured against the held-back requests.
#[derive(Clone, Debug, Serialize)]
pub struct Fidelity {
    pub held_back_requests: usize,
    pub held_back_burstiness: f64,
    pub model: Likeness,
    pub frequency: Likeness,
    /// The part of the log that was learned from. Traffic drifts, so even that is no perfect match.
    pub replay: Likeness,
    /// Of the next template in a visit, or its end.
    pub perplexity: f64,
    pub markov_perplexity: f64,
}

pub struct WorkloadModel<'a> {
    trace: &'a Trace,
    preset: Preset,
    vocabulary: Tokens,
    network: SequenceNetwork,
}

impl<'a> WorkloadModel<'a> {
    /// Learns from all but the held-back part of the trace.
    pub fn learn(trace: &'a Trace, learning: Learning, progress: &dyn Fn(f64)) -> Result<Self> {
        let requests = trace.events.len();
        ensure!(
            requests >= FEWEST_REQUESTS,
            "a workload is learned from at least {FEWEST_REQUESTS} requests, and there are {requests}"
        );
        let Learning {
            preset,
            seed,
            effort,
        } = learning;
        let vocabulary = Tokens::of(trace::split(&trace.events).0, trace.kinds.len());
        let [fit, validation, _] = parts(trace, preset, &vocabulary);
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut recipe = preset.settings().workload.clone();
        recipe.epochs = (recipe.epochs as f64 * effort).ceil() as usize;
        let untrained = SequenceNetwork::new(preset, &fit, vocabulary.size(), &mut rng);
        let network = fit::train(untrained, fit, validation, &recipe, &mut rng, progress);
        Ok(Self {
            trace,
            preset,
            vocabulary,
            network,
        })
    }

    /// An endless workload with the mix and the rhythm of the whole log.
    pub fn generate(&self, sampling: &Sampling) -> impl Iterator<Item = Event> + use<'_> {
        self.imitate(&self.trace.events, sampling)
    }

    /// Nothing that is compared here has seen the held-back requests.
    pub fn fidelity(&self, temperature: f32, seed: u64) -> Fidelity {
        let (known, held_back) = trace::split(&self.trace.events);
        let likeness = |events: &[Event]| Likeness::of(events, held_back, self.trace);
        let count = FIDELITY_REQUESTS.min(SMALL_LOG_MULTIPLE * known.len());
        let sampling = Sampling {
            temperature,
            ..Sampling::plain(seed)
        };
        let generated: Vec<Event> = self.imitate(known, &sampling).take(count).collect();
        let independent = fidelity::by_frequency(known, count, &mut fastrand::Rng::with_seed(seed));
        let parts = parts(self.trace, self.preset, &self.vocabulary);
        let classes = self.vocabulary.classes(&self.trace.kinds);
        let class_count = classes.iter().max().map_or(0, |last| last + 1);
        let by_template = |visits| {
            tokens::joined(visits)
                .into_iter()
                .map(|token| classes[token])
                .collect()
        };
        let [fit, validation, unseen]: [Vec<usize>; 3] = parts.each_ref().map(by_template);
        Fidelity {
            held_back_requests: held_back.len(),
            held_back_burstiness: fidelity::burstiness(held_back),
            model: likeness(&generated),
            frequency: likeness(&independent),
            replay: likeness(known),
            perplexity: self.network.perplexity(&parts[2], &classes),
            markov_perplexity: markov::perplexity(&fit, &validation, &unseen, class_count),
        }
    }

    fn imitate(&self, log: &[Event], sampling: &Sampling) -> Box<dyn Iterator<Item = Event> + '_> {
        let mut rng = fastrand::Rng::with_seed(sampling.seed);
        let sampler = Sampler::new(
            &self.network,
            &self.vocabulary,
            log,
            sampling.temperature,
            rng.fork(),
        );
        let settings = &self.preset.settings().workload;
        match settings.has_visits {
            true => Box::new(self.in_visits(sampler, log, sampling, rng)),
            false => Box::new(in_one_sequence(sampler, settings.steps, log, sampling, rng)),
        }
    }

    fn in_visits<'s>(
        &self,
        sampler: Sampler<'s>,
        log: &[Event],
        sampling: &Sampling,
        mut rng: fastrand::Rng,
    ) -> impl Iterator<Item = Event> + use<'s> {
        let mut visits = Visits::new(sampler, &tokens::joined(&self.vocabulary.visits(log)));
        let mut schedule = Schedule::new(log, self.trace.kinds.len(), rng.fork());
        let rhythm = Rhythm::of(log);
        let gap_micros = 1e6 / (rhythm.requests_per_second() * sampling.scale);
        for before in (1..=WARM_UP_REQUESTS.min(SMALL_LOG_MULTIPLE * log.len())).rev() {
            let micros = rhythm
                .start()
                .micros()
                .saturating_sub((before as f64 * gap_micros) as i64);
            schedule.fill(Timestamp::from_micros(micros), || visits.draw());
        }
        if !sampling.opening.is_empty() {
            schedule.open(visits.continuing(&sampling.opening));
        }
        Arrivals::new(rhythm, sampling.scale, rng)
            .map(move |time| schedule.fill(time, || visits.draw()))
    }
}

/// The published method has no clients and no timing, so its requests are one client's, evenly spaced.
fn in_one_sequence<'s>(
    sampler: Sampler<'s>,
    context: usize,
    log: &[Event],
    sampling: &Sampling,
    rng: fastrand::Rng,
) -> impl Iterator<Item = Event> + use<'s> {
    let seed = match sampling.opening.is_empty() {
        true => log.iter().take(context).map(|event| event.kind).collect(),
        false => sampling.opening.clone(),
    };
    let kinds = sampler::sequence(sampler, seed);
    let times = Arrivals::new(Rhythm::of(log).evened(sampling.scale), 1.0, rng);
    times.zip(kinds).map(|(time, kind)| Event {
        time,
        client: 1,
        kind,
    })
}

/// The visits to fit, to validate on and to hold back, in order of time. The published method takes
/// each part as one visit.
fn parts(trace: &Trace, preset: Preset, vocabulary: &Tokens) -> [Vec<Vec<usize>>; 3] {
    let (known, held_back) = trace::split(&trace.events);
    let settings = &preset.settings().workload;
    let validated = (settings.validated)(known.len());
    let (fit, validation) = known.split_at(known.len() - validated);
    [fit, validation, held_back].map(|events| match settings.has_visits {
        true => vocabulary.visits(events),
        false => vec![vocabulary.in_order(events)],
    })
}
