"""Public traces on a regular grid, and what `tailcast backtest` predicts of them."""

import csv
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from comparisons import harness

DAY_SECONDS = 86_400

Quantiles = tuple[float, float, float]


@dataclass(frozen=True)
class Trace:
    """A gap is None."""

    name: str
    start: int
    step: int
    values: Sequence[float | None]

    @classmethod
    def read(cls, path: Path) -> "Trace":
        text = harness.run([harness.program("zstdcat", "zstd"), path]).stdout
        rows = [(int(at), value) for at, value in csv.reader(text.splitlines()[1:])]
        name = f"{path.parent.name}/{path.name.removesuffix('.csv.zst')}"
        values = [float(value) if value else None for _, value in rows]
        return cls(name, rows[0][0], rows[1][0] - rows[0][0], values)

    @property
    def source(self) -> str:
        return self.name.split("/")[0]

    @property
    def day(self) -> int:
        return DAY_SECONDS // self.step

    def first_half(self) -> "Trace":
        return replace(self, values=self.values[: len(self.values) // 2])

    def in_quarters(self) -> "Trace":
        """Means of 15 minutes of the clock. A coarser trace keeps its step."""
        step = max(900, self.step)
        steps: dict[int, list[float]] = defaultdict(list)
        for index, value in enumerate(self.values):
            steps[(self.start + index * self.step) // step] += [] if value is None else [value]
        means = [statistics.fmean(values) if values else None for values in steps.values()]
        return Trace(self.name, min(steps) * step, step, means)

    def predictions(
        self, horizons: Sequence[int], flags: Sequence[str] = ()
    ) -> dict[tuple[int, int], Quantiles]:
        """Of the second half, by horizon and the index of the last step known."""
        with tempfile.TemporaryDirectory() as scratch:
            given, said = Path(scratch) / "trace.csv", Path(scratch) / "predictions.csv"
            with given.open("w", newline="") as file:
                times = range(self.start, self.start + len(self.values) * self.step, self.step)
                csv.writer(file).writerows([("timestamp", "value"), *zip(times, self.values)])
            steps = ",".join(map(str, horizons))
            # The split counts windows, and a long gap has none.
            split = 0.5 - self.values.count(None) / len(self.values)
            command = ["backtest", "--split", str(split), "--horizons", steps, *flags]
            harness.run([harness.tailcast(), *command, "--series", given, "--predictions", said])
            with said.open() as file:
                rows = [row for row in csv.DictReader(file) if row["model"] == "ensemble"]
        found = {}
        for row in rows:
            horizon, at = int(row["horizon"]), (int(row["timestamp"]) - self.start) // self.step
            found[horizon, at - horizon] = (float(row["p10"]), float(row["p50"]), float(row["p90"]))
        return found
