//! The members of the ensemble, and what they say.

use crate::forecast::online::OnlineForecasts;
use crate::model::Network;
use crate::types::Quantiles;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Member {
    LastValue,
    Regression,
    Analogues,
    Gate,
    Lstm,
    HistoryLstm,
    Cgp,
}

/// How many usual steps a network's vote may lie beyond all the online members'.
const PLAUSIBLE_UNITS: f32 = 20.0;

pub const MEMBERS: usize = Member::ALL.len();

impl Member {
    pub const ALL: [Self; 7] = [
        Self::LastValue,
        Self::Regression,
        Self::Analogues,
        Self::Gate,
        Self::Lstm,
        Self::HistoryLstm,
        Self::Cgp,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::LastValue => "last-value",
            Self::Regression => "regression",
            Self::Analogues => "analogues",
            Self::Gate => "gate",
            Self::Lstm => Network::Lstm.name(),
            Self::HistoryLstm => Network::HistoryLstm.name(),
            Self::Cgp => Network::Cgp.name(),
        }
    }

    /// The trained network behind this member; `None` for those that learn online.
    pub fn network(self) -> Option<Network> {
        match self {
            Self::Lstm => Some(Network::Lstm),
            Self::HistoryLstm => Some(Network::HistoryLstm),
            Self::Cgp => Some(Network::Cgp),
            _ => None,
        }
    }

    /// Whether it gives a median only, and borrows its interval from the ensemble's errors.
    pub fn is_point(self) -> bool {
        matches!(self, Self::LastValue | Self::Regression)
    }

    /// Its weight before anything is known. A trained network must earn its place, so that a bad
    /// one does little harm on arrival.
    pub(super) fn first_weight(self) -> f32 {
        match self {
            Self::Gate => 0.5,
            Self::Regression => 0.35,
            Self::Analogues | Self::Lstm => 0.08,
            Self::LastValue | Self::HistoryLstm | Self::Cgp => 0.04,
        }
    }
}

/// Every member's quantiles for one target and horizon.
#[derive(Clone, Copy)]
pub struct MemberForecasts {
    pub(super) votes: [Option<[f32; 3]>; MEMBERS],
    /// A network's vote counts as no further out than this. It may have been trained on a glitch,
    /// and no weight is small enough for a vote in the billions.
    pub(super) plausible: (f32, f32),
    pub(super) last: f32,
    pub(super) repeats: bool,
    /// How much worse than the last value the nearest forecast has just done.
    pub(super) regret: f32,
    pub(super) unit: f32,
    pub(super) headroom: Option<f32>,
    pub(super) burst: f32,
    pub(super) unfailing: Option<(f32, f32)>,
    pub(super) ceiling: f32,
}

impl MemberForecasts {
    /// A vote that is not finite is left out, and the others are brought into range.
    pub(super) fn new(
        online: &OnlineForecasts,
        trained: impl Fn(Network) -> Option<Quantiles>,
        ceiling: f32,
        regret: f32,
    ) -> Self {
        let vote = |member: Member| match member {
            Member::LastValue => Some([online.last; 3]),
            Member::Regression => Some([online.regression; 3]),
            Member::Analogues => online.analogues,
            Member::Gate => online.gate,
            _ => {
                trained(member.network()?).map(|q| [q.p10, q.p50, q.p90].map(|value| value as f32))
            }
        };
        let sound = |vote: [f32; 3]| {
            let finite = vote.iter().all(|value| value.is_finite());
            finite.then(|| vote.map(|value| value.clamp(0.0, ceiling)))
        };
        let votes = Member::ALL.map(|member| vote(member).and_then(sound));
        let own = Member::ALL
            .into_iter()
            .filter(|member| member.network().is_none());
        let own = own.filter_map(|member| votes[member as usize]).flatten();
        let margin = PLAUSIBLE_UNITS * online.unit;
        Self {
            votes,
            plausible: (
                own.clone().fold(f32::MAX, f32::min) - margin,
                own.fold(0.0, f32::max) + margin,
            ),
            last: online.last.min(ceiling),
            repeats: online.repeats,
            regret,
            unit: online.unit,
            headroom: online.headroom,
            burst: online.burst,
            unfailing: online.unfailing,
            ceiling,
        }
    }

    pub fn vote(&self, member: Member) -> Option<Quantiles> {
        self.votes[member as usize].map(quantiles)
    }

    pub fn without(mut self, member: Member) -> Self {
        self.votes[member as usize] = None;
        self
    }
}

pub(super) fn quantiles(values: [f32; 3]) -> Quantiles {
    let [p10, p50, p90] = values.map(f64::from);
    Quantiles { p10, p50, p90 }
}
