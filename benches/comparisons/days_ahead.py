"""Forecasts of whole services 1 to 48 hours ahead, beside the same time a day before."""

import math
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from comparisons import harness
from comparisons.traces import Quantiles, Trace

HOURS = (1, 6, 24, 48)
SHARES = (0.1, 0.5, 0.9)


@dataclass(frozen=True)
class FarScore:
    """The ratios are to the errors of the same time a day before, or two for 48 hours."""

    source: str
    series: str
    hours: int
    mae: float
    pinball: float
    coverage: float


def filled(trace: Trace) -> list[float]:
    """A gap repeats the day before, or on the first day the step before."""
    values: list[float] = []
    for index, value in enumerate(trace.values):
        earlier = index - (trace.day if index >= trace.day else 1)
        values.append(values[earlier] if value is None else value)
    return values


def day_before(trace: Trace, past: Sequence[float], origin: int, horizon: int) -> Quantiles:
    """Its interval comes from its own errors over the last 14 days."""
    lag = math.ceil(horizon / trace.day) * trace.day
    tested = range(max(lag, origin + 1 - 14 * trace.day), origin + 1)
    errors = [value - past[at - lag] for at in tested if (value := trace.values[at]) is not None]
    low, *_, high = statistics.quantiles(errors, n=10, method="inclusive")
    median = past[origin + horizon - lag]
    return max(median + min(low, 0), 0), median, median + max(high, 0)


def losses(outcomes: Iterable[tuple[Quantiles, float]]) -> tuple[float, float, float]:
    """The mean absolute error, pinball loss and coverage."""
    rows = [
        (
            abs(actual - said[1]),
            sum((share - (actual < q)) * (actual - q) for share, q in zip(SHARES, said)) / 3,
            float(said[0] <= actual <= said[2]),
        )
        for said, actual in outcomes
    ]
    mae, pinball, coverage = map(statistics.fmean, zip(*rows))
    return mae, pinball, coverage


def score(trace: Trace, flags: Sequence[str]) -> Iterator[FarScore]:
    harness.say(f"scoring {trace.name}, days ahead")
    horizons = [hours * 3600 // trace.step for hours in HOURS]
    said, past, count = trace.predictions(horizons, flags), filled(trace), len(trace.values)
    for hours, horizon in zip(HOURS, horizons):
        origins = range(count // 2 - 1, count - horizon, trace.day // 4)
        actual = {at: value for at in origins if (value := trace.values[at + horizon]) is not None}
        if lacking := [at for at in actual if (horizon, at) not in said]:
            sys.exit(f"{trace.name} has no forecast {hours} hours on from the steps {lacking}")
        ours = losses((said[horizon, at], value) for at, value in actual.items())
        theirs = losses((day_before(trace, past, at, horizon), v) for at, v in actual.items())
        mae, pinball = ours[0] / theirs[0], ours[1] / theirs[1]
        yield FarScore(trace.source, trace.name, hours, mae, pinball, ours[2])


def overall(
    scores: Iterable[FarScore],
    figure: Callable[[FarScore], float],
    mean: Callable[[Iterable[float]], float] = statistics.geometric_mean,
) -> float:
    """Sources weigh equally."""
    sources = defaultdict(list)
    for one in scores:
        sources[one.source].append(figure(one))
    return mean(map(mean, sources.values()))


def print_table(scores: Sequence[FarScore]) -> None:
    print("| days ahead | MAE | pinball loss | coverage |\n| --- | --: | --: | --: |")
    series = {s.series: [other for other in scores if other.series == s.series] for s in scores}
    horizons = {f"{hours} h": [s for s in scores if s.hours == hours] for hours in HOURS}
    for label, own in (series | horizons | {"all": list(scores)}).items():
        mae, pinball = overall(own, lambda s: s.mae), overall(own, lambda s: s.pinball)
        coverage = overall(own, lambda s: s.coverage, statistics.fmean)
        print(f"| {label} | {mae:.3f} | {pinball:.3f} | {coverage:.3f} |")
    worst = max(overall(own, lambda s: s.mae) for own in series.values())
    print(f"| worst series | {worst:.3f} | | |\n")
