"""How much a seeded outage, surge or glitch costs the forecasts after it."""

import random
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from comparisons import harness
from comparisons.traces import Trace

EVENTS = 2
RECOVERY_STEPS = 30
ALLOWED = 1.15


@dataclass(frozen=True)
class Disturbance:
    """`growth` is the worst horizon's error over the same without the event."""

    series: str
    start: int
    steps: int
    factor: float
    growth: float


def disturb(trace: Trace, horizons: Sequence[int], flags: Sequence[str]) -> Iterator[Disturbance]:
    """Scores from 30 steps after each event until a quarter of a day after its time the next day."""
    day = min(trace.day, 1440)
    longest, count = min(60, day // 4), len(trace.values)
    scored = day + day // 4 + longest + RECOVERY_STEPS
    starts = range(count // 2, count - scored - max(horizons))
    if not starts:
        harness.say(f"{trace.name} is too short to disturb")
        return
    harness.say(f"disturbing {trace.name}")
    calm, rng = trace.predictions(horizons, flags), random.Random(trace.name)
    for _ in range(EVENTS):
        start, steps = rng.choice(starts), round(longest ** rng.random())
        dip, surge = rng.uniform(0.05, 0.35), 2 * 50 ** rng.random()
        steps, factor = rng.choice([(steps, 0.0), (steps, dip), (steps, surge), (1, 1e7)])
        values = [
            value * factor if value is not None and start <= at < start + steps else value
            for at, value in enumerate(trace.values)
        ]
        disturbed, growths = replace(trace, values=values).predictions(horizons, flags), []
        for horizon in horizons:
            origins = range(start + steps + RECOVERY_STEPS, start + scored)
            pairs = [
                (abs(disturbed[horizon, at][1] - actual), abs(calm[horizon, at][1] - actual))
                for at in origins
                if (horizon, at) in calm and (actual := trace.values[at + horizon]) is not None
            ]
            if usual := sum(pair[1] for pair in pairs):
                growths.append(sum(pair[0] for pair in pairs) / usual)
        if growths:
            yield Disturbance(trace.name, start, steps, factor, max(growths))


def print_summary(title: str, events: Sequence[Disturbance]) -> None:
    growths = [event.growth for event in events]
    over = [event for event in events if event.growth > ALLOWED]
    print(
        f"{title}: after {len(events)} seeded events the worst horizon's error is"
        f" {statistics.median(growths):.3f} times as high at the median, and at most"
        f" {max(growths):.3f}; {len(over)} are over {ALLOWED}"
    )
    for event in over:
        what = f"{event.steps} steps of {event.factor:.3g} times from step {event.start}"
        print(f"- {event.series}, {what}: {event.growth:.3f}")
    print()
