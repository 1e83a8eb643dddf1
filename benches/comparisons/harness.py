"""What the comparisons share: the binary, the peers, the inputs and a CPU stopwatch."""

import functools
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PEERS = ROOT / "benches" / "peers"
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
WORK = TARGET / "compare"
DATA = "TAILCAST_DATA"

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Result:
    """One comparison. A higher ratio is better for tailcast, and should reach the target."""

    case: str
    ratio: float
    target: float
    ours: float
    theirs: float
    peer: str
    unit: str


Case = Callable[[], Iterable[Result]]


class Unavailable(Exception):
    """A peer or an input is missing. The message says how to get it."""


@dataclass(frozen=True)
class Usage:
    cpu_seconds: float
    stdout: str


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@functools.cache
def tailcast() -> Path:
    if given := os.environ.get("TAILCAST_BIN"):
        return Path(given).resolve()
    subprocess.run(["cargo", "build", "--release", "--locked"], cwd=ROOT, check=True)
    return TARGET / "release" / "tailcast"


def program(name: str, package: str | None = None) -> str:
    """A program on the PATH, or else one unpacked from its Debian package, which needs no root."""
    package = package or name
    unpacked = WORK / "packages" / package
    path = f"{os.environ['PATH']}:/usr/sbin:{unpacked}/usr/bin"
    if not shutil.which(name, path=path) and shutil.which("apt-get"):
        say(f"unpacking {package} into {unpacked}")
        unpacked.mkdir(parents=True, exist_ok=True)
        fetch = ["apt-get", "download", "--quiet", package]
        subprocess.run(fetch, cwd=unpacked, stdout=sys.stderr, check=False)
        for archive in unpacked.glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", archive, unpacked], check=False)
    found = shutil.which(name, path=path)
    if not found:
        raise Unavailable(f"{name} is not installed (apt update && apt install {package})")
    return found


@functools.cache
def python(*packages: str) -> Path:
    """A Python that has these packages from PyPI."""
    if given := os.environ.get("TAILCAST_PYTHON"):
        return Path(given)
    interpreter = WORK / "venv" / "bin" / "python"
    steps: list[Command] = [[interpreter, "-m", "pip", "install", "--quiet", *packages]]
    if not interpreter.with_name("pip").exists():
        steps.insert(0, [sys.executable, "-m", "venv", WORK / "venv"])
    for step in steps:
        if subprocess.run(step, stdout=sys.stderr, check=False).returncode:
            raise Unavailable(f"cannot install {', '.join(packages)} (needs python3-venv and PyPI)")
    return interpreter


def public_data() -> Path:
    if DATA not in os.environ:
        raise Unavailable("it needs the folder of public data (--data)")
    return Path(os.environ[DATA])


def made_by(name: str, command: Command) -> Path:
    """A file that holds this command's output, and is kept for the next run."""
    path = WORK / name
    if not path.exists():
        say(f"writing {path}")
        WORK.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f"{name}.partial")
        with partial.open("wb") as out:
            subprocess.run(command, stdout=out, check=True)
        partial.rename(path)
    return path


def generated_log(kind: str, events: int) -> Path:
    """A seeded log of the kind nginx, nginx-json or mysql-slow."""
    command: Command = [sys.executable, PEERS / "make-logs", kind, str(events), "1"]
    return made_by(f"{kind}-{events}.log", command)


def run(command: Command) -> Usage:
    """Runs a command that must succeed. Its time is user and system CPU, over all its threads."""
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors:
        environment = dict(os.environ, LC_ALL="C")
        child = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=out, stderr=errors, env=environment
        )
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        errors.seek(0)
        if child.returncode:
            sys.exit(f"{command[0]} failed:\n{errors.read().decode(errors='replace')}")
        return Usage(usage.ru_utime + usage.ru_stime, out.read().decode(errors="replace"))


def side_by_side(commands: Sequence[Command], rounds: int = 5) -> list[Usage]:
    """The median run of each command. They take turns, so that other load weighs on all alike."""
    runs = [[run(command) for command in commands] for _ in range(rounds)]
    return [sorted(own, key=lambda usage: usage.cpu_seconds)[rounds // 2] for own in zip(*runs)]
