"""What the agent costs while it follows a log, beside mtail following the same file.

The agent runs as it does in a fleet: with a trained model, and connected to an aggregator.
"""

import contextlib
import functools
import http.client
import itertools
import os
import random
import re
import signal
import socket
import statistics
import string
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from . import harness

LINES_PER_SECOND = 10_000
LINES_PER_WRITE = 100
PERIOD_SECONDS = 10
# Two of a quiet agent's checkpoints.
IDLE_PERIOD_SECONDS = 26
PERIODS = 3
# Forecasters must have left their warm-up, and route learning must have filled its tables.
WARM_UP_SECONDS = 30
MEMORY_LIMIT_MIB = 32
WAKE_UP_LIMIT = 5
MANY_SERVICES = 50
# The limit in the agent's systemd unit.
MANY_SERVICES_LIMIT_MIB = 1024

# The parts of a line before its time and after it.
Line = tuple[bytes, bytes]


@dataclass(frozen=True)
class Cost:
    percent_of_core: float
    wake_ups: float


@dataclass(frozen=True)
class Daemon:
    pid: int
    port: int
    counter: str

    def counted(self) -> int | None:
        """The lines counted so far, or None while it does not listen."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, 10)) as server:
            try:
                server.request("GET", "/metrics")
            except ConnectionError:
                return None
            page = server.getresponse().read().decode()
        values = re.findall(rf"^{self.counter}\{{.*\}} (\S+)$", page, re.MULTILINE)
        return round(sum(map(float, values)))

    def counters(self) -> tuple[float, float, int]:
        """Wall seconds, CPU seconds of all threads past and present, and how often they slept."""
        process_clock = (~self.pid << 3) | 2  # as clock_getcpuclockid(3) makes it
        switches = 0
        for task in Path(f"/proc/{self.pid}/task").iterdir():
            with contextlib.suppress(OSError):
                status = (task / "status").read_text()
                switches += int(re.findall(r"\bvoluntary_ctxt_switches:\s+(\d+)", status)[0])
        return time.monotonic(), time.clock_gettime(process_clock), switches

    def peak_mib(self) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) / 1024


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def wait_until(what: str, condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"timed out waiting until {what}")
        time.sleep(0.2)


@functools.cache
def model() -> Path:
    path, demo = harness.WORK / "live.model", harness.ROOT / "demo"
    harness.WORK.mkdir(parents=True, exist_ok=True)
    recording: harness.Command = [
        "--log",
        demo / "access.log.zst",
        "--metrics",
        demo / "metrics.csv",
    ]
    harness.run([harness.tailcast(), "train", *recording, "--out", path])
    return path


class Bench(contextlib.ExitStack):
    """A log for each service, with the agent and mtail following them."""

    def start(self, services: int = 1) -> None:
        mtail = harness.program("mtail")
        folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        (folder / "logs").mkdir()
        paths = [folder / "logs" / f"site{number}.log" for number in range(services)]
        self.logs = [self.enter_context(path.open("ab", buffering=0)) for path in paths]
        self.written = 0
        config = folder / "tailcast.toml"
        table = "[[agent.service]]\nname = '{0.stem}'\nlogs = ['{0}']\nmodel = '{1}'\n"
        config.write_text("".join(table.format(path, model()) for path in paths))

        grpc = {name: f"127.0.0.1:{free_port()}" for name in ("agent", "fleet")}

        def places(name: str, port: int) -> harness.Command:
            state = ["--state-dir", f"{folder}/{name}"]
            return [*state, "--listen", grpc[name], "--http", f"127.0.0.1:{port}"]

        ours, theirs, tailcast = free_port(), free_port(), harness.tailcast()
        fleet: harness.Command = ["--config", config, "--aggregator", grpc["fleet"]]
        self.spawn([tailcast, "aggregator", *places("fleet", free_port())])
        agent = self.spawn([tailcast, "agent", *fleet, *places("agent", ours)])
        listen = ["-address", "127.0.0.1", "-port", str(theirs), "-log_dir", str(folder)]
        work: harness.Command = [
            "-progs",
            harness.PEERS / "nginx.mtail",
            "-logs",
            folder / "logs/*.log",
        ]
        peer = self.spawn([mtail, *listen, *work])
        self.daemons = [
            Daemon(agent, ours, "tailcast_requests_total"),
            Daemon(peer, theirs, "requests"),
        ]
        self.wait_for_counts()

    def spawn(self, command: harness.Command) -> int:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=sys.stderr)
        self.callback(child.wait)
        self.callback(child.terminate)
        return child.pid

    def dismiss_peer(self) -> None:
        os.kill(self.daemons.pop().pid, signal.SIGTERM)

    def wait_for_counts(self) -> None:
        wait_until(
            f"all {self.written} lines are counted",
            lambda: all(daemon.counted() == self.written for daemon in self.daemons),
        )

    def write(self, lines: Iterator[Line], seconds: int) -> None:
        start = time.monotonic()
        for index in range(1, seconds * LINES_PER_SECOND // LINES_PER_WRITE + 1):
            now = time.strftime("[%d/%b/%Y:%H:%M:%S +0000]", time.gmtime()).encode()
            log = self.logs[index % len(self.logs)]
            log.write(b"".join(map(now.join, itertools.islice(lines, LINES_PER_WRITE))))
            self.written += LINES_PER_WRITE
            due = start + index * LINES_PER_WRITE / LINES_PER_SECOND
            time.sleep(max(0, due - time.monotonic()))

    def costs(self, period: Callable[[], None]) -> list[Cost]:
        """Each daemon's median over a few periods."""
        periods = []
        for _ in range(PERIODS):
            before = [daemon.counters() for daemon in self.daemons]
            period()
            after = [daemon.counters() for daemon in self.daemons]
            periods.append([[b - a for a, b in zip(*pair)] for pair in zip(before, after)])
        self.wait_for_counts()
        return [
            Cost(
                statistics.median(100 * cpu / wall for wall, cpu, _ in own),
                statistics.median(switches / wall for wall, _, switches in own),
            )
            for own in zip(*periods)
        ]


def shop_lines() -> Iterator[Line]:
    with harness.generated_log("nginx", 1_000_000).open("rb") as log:
        lines = [
            (line[: line.index(b"[")], line[line.index(b"]") + 1 :])
            for line in itertools.islice(log, 200_000)
        ]
    return itertools.cycle(lines)


def with_new_paths(lines: Iterator[Line]) -> Iterator[Line]:
    """Each path is two random words, as in a scan, and no shape marks them as ids."""
    letters = random.Random(1)
    for before, after in lines:
        word = "".join(letters.choices(string.ascii_lowercase, k=12)).encode()
        yield before, b' "GET /%s/%s HTTP%s' % (word[:6], word[6:], after.split(b" HTTP", 1)[1])


def busy() -> Iterator[harness.Result]:
    """mtail sits out the new paths, as its program would keep a series for each."""
    lines = shop_lines()
    with Bench() as bench:
        bench.start()
        bench.write(lines, WARM_UP_SECONDS)
        ours, theirs = bench.costs(lambda: bench.write(lines, PERIOD_SECONDS))
        yield cpu_result("live", ours, theirs, 10)
        yield memory_result("live", bench.daemons[0].peak_mib(), MEMORY_LIMIT_MIB)

        bench.dismiss_peer()
        lines = with_new_paths(lines)
        bench.write(lines, WARM_UP_SECONDS)
        [ours] = bench.costs(lambda: bench.write(lines, PERIOD_SECONDS))
        yield cpu_result("live, new paths", ours, theirs, 10)
        yield memory_result("live, new paths", bench.daemons[0].peak_mib(), MEMORY_LIMIT_MIB)


def cpu_result(case: str, ours: Cost, theirs: Cost, target: int) -> harness.Result:
    cpu, peer_cpu = ours.percent_of_core, theirs.percent_of_core
    return harness.Result(case, peer_cpu / cpu, target, cpu, peer_cpu, "mtail", "% of a core")


def memory_result(case: str, mib: float, limit: int) -> harness.Result:
    return harness.Result(f"{case}, memory", limit / mib, 1, mib, limit, "the limit", "MiB at peak")


def idle() -> Iterator[harness.Result]:
    with Bench() as bench:
        bench.start()
        bench.write(shop_lines(), 2)
        time.sleep(5)
        ours, theirs = bench.costs(lambda: time.sleep(IDLE_PERIOD_SECONDS))
    for case, name, bound in [
        ("live, idle", "mtail", theirs.wake_ups),
        ("live, idle, limit", "the limit", WAKE_UP_LIMIT),
    ]:
        yield harness.Result(
            case, bound / ours.wake_ups, 1, ours.wake_ups, bound, name, "wake-ups/s"
        )


def many_services() -> Iterator[harness.Result]:
    """The same lines over many logs. mtail forecasts nothing, so matching it is the aim."""
    lines, case = shop_lines(), f"live, {MANY_SERVICES} services"
    with Bench() as bench:
        bench.start(MANY_SERVICES)
        bench.write(lines, WARM_UP_SECONDS)
        ours, theirs = bench.costs(lambda: bench.write(lines, PERIOD_SECONDS))
        mib = bench.daemons[0].peak_mib()
    yield cpu_result(case, ours, theirs, 1)
    yield memory_result(case, mib, MANY_SERVICES_LIMIT_MIB)


CASES: dict[str, harness.Case] = {
    "live-busy": busy,
    "live-idle": idle,
    "live-services": many_services,
}
