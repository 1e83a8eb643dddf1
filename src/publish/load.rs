//! The few figures that sum up a prediction, the same on pages, in metrics and for balancers.

use crate::costs::SATURATED;
use crate::stats::mean;
use crate::types::{Forecast, Outlook, Prediction, Score, State, Target, Timestamp};

/// The state to show: a prediction that has expired is stale, whatever it says of itself.
pub fn state(prediction: &Prediction, now: Timestamp) -> State {
    if prediction.has_expired(now) {
        prediction.state.once_expired()
    } else {
        prediction.state
    }
}

/// The prediction's figures, or none once it is stale.
pub fn outlook(prediction: &Prediction, now: Timestamp) -> Option<&Outlook> {
    let is_gone = matches!(state(prediction, now), State::Stale | State::Left);
    (!is_gone).then_some(&prediction.outlook)
}

/// CPU as a share of capacity.
pub fn utilisation(outlook: &Outlook, cpu: f64) -> Option<f64> {
    let capacity = outlook.capacity.filter(|capacity| capacity.is_finite())?;
    Some(cpu / capacity).filter(|share| share.is_finite())
}

/// What the last window asked for. For CPU, that may be more than it got.
pub fn present_demand(outlook: &Outlook, target: Target) -> Option<f64> {
    let demand = outlook.demand.filter(|_| target == Target::Cpu);
    let figures = outlook.observed[target].into_iter().chain(demand);
    figures.reduce(f64::max)
}

/// Those of horizons that have had an outcome. Until then a band is wide, and would raise false alarms.
pub fn tried_cpu_forecasts(
    prediction: &Prediction,
    now: Timestamp,
) -> impl Iterator<Item = &Forecast> {
    let Outlook {
        forecasts, scores, ..
    } = &prediction.outlook;
    forecasts.iter().filter(move |forecast| {
        let is_its_score = |score: &Score| {
            (score.target, score.horizon_seconds) == (Target::Cpu, forecast.horizon_seconds)
        };
        forecast.target == Target::Cpu
            && prediction.is_dependable(now)
            && scores.iter().any(is_its_score)
    })
}

/// Zero if saturated now, else the nearest horizon whose upper forecast is, if any.
pub fn seconds_to_saturation(prediction: &Prediction, now: Timestamp) -> Option<u32> {
    let outlook = outlook(prediction, now)?;
    let present = outlook.observed[Target::Cpu].map(|cpu| (0, cpu));
    let ahead = tried_cpu_forecasts(prediction, now);
    let mut course = present
        .into_iter()
        .chain(ahead.map(|f| (f.horizon_seconds, f.quantiles.p90)));
    let saturated = course.find(|&(_, cpu)| utilisation(outlook, cpu) >= Some(SATURATED));
    saturated.map(|(seconds, _)| seconds)
}

/// The forecast's error over that of repeating the last value; below 1 is better.
pub fn relative_error(score: &Score) -> Option<f64> {
    Some(score.mae / score.last_value_mae).filter(|ratio| ratio.is_finite())
}

/// The mean relative error of `cpu` and `requests` over all horizons: the targets that steer.
pub fn overall_relative_error(outlook: &Outlook) -> Option<f64> {
    let steers = |score: &&Score| matches!(score.target, Target::Cpu | Target::Requests);
    let scores = outlook.scores.iter().filter(steers);
    mean(scores.filter_map(relative_error))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::publish::samples::{NOW, prediction};

    #[test]
    fn saturation_is_the_first_horizon_whose_upper_forecast_nears_capacity() {
        let seconds = |share| seconds_to_saturation(&prediction("a", share), NOW);
        assert_eq!(seconds(0.95), Some(0));
        assert_eq!(seconds(0.72), Some(60));
        assert_eq!(seconds(0.2), None);
    }

    #[test]
    fn a_horizon_without_an_outcome_raises_no_alarm() {
        let mut new = prediction("a", 0.72);
        new.outlook
            .scores
            .retain(|score| score.horizon_seconds < 60);
        assert_eq!(seconds_to_saturation(&new, NOW), None);
    }

    #[test]
    fn nothing_is_foreseen_from_a_doubtful_prediction() {
        let mut busy = prediction("a", 0.72);
        assert_eq!(seconds_to_saturation(&busy, NOW.plus_seconds(60)), None);
        busy.state = State::WarmingUp;
        assert_eq!(seconds_to_saturation(&busy, NOW), None);
        busy.outlook.capacity = Some(0.0);
        assert_eq!(seconds_to_saturation(&busy, NOW), None);
    }
}
