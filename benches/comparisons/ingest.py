"""Reading finished logs: `tailcast inspect` against the fastest peer for each format.

The peers only total requests by a fixed route rule or a rough fingerprint; tailcast also reads the
times into windows and learns its templates. A peer's start-up is subtracted, and ours is not.
"""

import json
from collections.abc import Iterator
from pathlib import Path

from . import harness
from .harness import PEERS, Case, Command, Result, Usage

EVENTS = {"nginx": 1_000_000, "nginx-json": 1_000_000, "mysql-slow": 200_000}
START_UP_EVENTS = 100
# A small log is repeated so often that the run is long enough to time.
LEAST_BYTES = 100_000_000


def inspect(log: Path) -> Command:
    return [harness.tailcast(), "inspect", "--json", log]


def against(case: str, kind: str, peer: str, command: Command, target: float) -> Result:
    events = EVENTS[kind]
    log, tiny = harness.generated_log(kind, events), harness.generated_log(kind, START_UP_EVENTS)
    ours, theirs, start_up = harness.side_by_side([inspect(log), [*command, log], [*command, tiny]])
    counted = (json.loads(ours.stdout)["events"], peer_events(kind, theirs))
    if counted != (events, events):
        raise SystemExit(f"{case}: tailcast and {peer} counted {counted}, not {events} each")
    our_rate = events / ours.cpu_seconds
    their_rate = (events - START_UP_EVENTS) / (theirs.cpu_seconds - start_up.cpu_seconds)
    unit = "thousand events per CPU-second"
    return Result(case, our_rate / their_rate, target, our_rate / 1e3, their_rate / 1e3, peer, unit)


def peer_events(kind: str, usage: Usage) -> int:
    column = 0 if kind == "mysql-slow" else 2
    return sum(int(line.split()[column]) for line in usage.stdout.splitlines())


def nginx_text() -> Iterator[Result]:
    command: Command = [harness.python("polars"), PEERS / "polars-ingest.py", "nginx"]
    yield against("ingest-nginx-text", "nginx", "Polars", command, 3)


def nginx_json() -> Iterator[Result]:
    command: Command = [harness.python("duckdb"), PEERS / "duckdb-ingest.py", "nginx-json"]
    yield against("ingest-nginx-json", "nginx-json", "DuckDB", command, 2)


def slow_log() -> Iterator[Result]:
    command: Command = [harness.program("mawk"), "-f", PEERS / "mysql-slow.awk"]
    yield against("ingest-slow-log", "mysql-slow", "mawk", command, 3)


def real_log(name: str, packed: Path, kind: str) -> Result:
    """Our speed per byte on a real log, over that on the generated log of the same format."""
    log = harness.made_by(f"{name}.log", [harness.program("zstd"), "-dc", packed])
    copies = [log] * -(-LEAST_BYTES // log.stat().st_size)
    if len(copies) > 1:
        log = harness.made_by(f"{name}-repeated.log", ["cat", *copies])
    generated = harness.generated_log(kind, EVENTS[kind])
    real, usual = harness.side_by_side([inspect(log), inspect(generated)])
    real_rate = log.stat().st_size / real.cpu_seconds / 1e6
    usual_rate = generated.stat().st_size / usual.cpu_seconds / 1e6
    peer, unit = "the generated log", "MB per CPU-second"
    return Result(
        f"ingest-real-{name}", real_rate / usual_rate, 0.5, real_rate, usual_rate, peer, unit
    )


def wordpress() -> Iterator[Result]:
    yield real_log("wordpress", harness.ROOT / "demo" / "access.log.zst", "nginx")


def public_logs() -> Iterator[Result]:
    data = harness.public_data()
    yield real_log("wordpress-slow", data / "wordpress" / "slow.log.zst", "mysql-slow")
    for packed in sorted((data / "logs" / "access").glob("*.zst")):
        kind = "nginx-json" if ".json" in packed.suffixes else "nginx"
        yield real_log(packed.name.split("-")[0], packed, kind)


CASES: dict[str, Case] = {
    "ingest-nginx-text": nginx_text,
    "ingest-nginx-json": nginx_json,
    "ingest-slow-log": slow_log,
    "ingest-real-wordpress": wordpress,
    "ingest-real-public": public_logs,
}
