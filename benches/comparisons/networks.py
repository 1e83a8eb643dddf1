"""The LSTM and CGP kernels against the fastest of PyTorch, ONNX Runtime and numpy, on one thread.

benches/networks.rs leaves its weights and inputs in a folder. The peers repeat that same problem,
and their results must equal ours.
"""

import functools
import json
import math
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from . import harness
from .harness import PEERS, ROOT, Case, Result

INFERENCE = {"ort-staggered": "ONNX Runtime, staggered", "ort-dense": "ONNX Runtime, dense"}
TRAINING = {"torch-dense": "PyTorch, dense", "torch-sparse": "PyTorch, sparse"}


@functools.cache
def bench() -> Path:
    if given := os.environ.get("TAILCAST_NETWORKS_BENCH"):
        return Path(given)
    command = [
        "cargo",
        "bench",
        "--locked",
        "--bench=networks",
        "--no-run",
        "--message-format=json",
    ]
    built = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True)
    messages = (json.loads(line) for line in built.stdout.splitlines())
    benches = (m for m in messages if m.get("executable") and m["target"]["name"] == "networks")
    return Path(next(benches)["executable"])


def against(
    case: str, peers: dict[str, str], packages: tuple[str, ...], target: float, tolerance: float
) -> Iterator[Result]:
    python = harness.python(*packages)
    rates = {}
    with tempfile.TemporaryDirectory() as folder:
        printed = harness.run([bench(), case, folder]).stdout
        Path(folder, "ours.json").write_text(printed)
        ours = json.loads(printed)
        for method, peer in peers.items():
            command = [str(python), str(PEERS / "networks.py"), method, folder]
            theirs = json.loads(harness.run(command).stdout)
            pairs = zip(ours["result"], theirs["result"], strict=True)
            if not all(math.isclose(a, b, abs_tol=tolerance) for a, b in pairs):
                raise SystemExit(f"{case}: we got {ours['result']}, and {peer} {theirs['result']}")
            rates[peer] = theirs["rate"]
    peer, rate = max(rates.items(), key=lambda entry: entry[1])
    size, prefix = (1e6, "million") if case == "cgp" else (1e3, "thousand")
    unit = f"{prefix} {ours['unit']} per CPU-second"
    name = "cgp-search" if case == "cgp" else f"lstm-{case}"
    yield Result(name, ours["rate"] / rate, target, ours["rate"] / size, rate / size, peer, unit)


def published_grid() -> Iterator[Result]:
    """The 90 searches are independent, so two cores take half of their CPU time."""
    series = harness.public_data() / "series" / "bitbrains-server" / "g120-0001.csv.zst"
    seconds = json.loads(harness.run([bench(), "cgp-grid", series]).stdout)["cpu_seconds"]
    yield Result("cgp-grid", 120 / seconds, 1, seconds, 120, "a two-core minute", "CPU-seconds")


ONNX = ("numpy", "onnx", "onnxruntime")
TORCH = ("numpy", "torch")
CASES: dict[str, Case] = {
    "lstm-inference-small": lambda: against("inference-small", INFERENCE, ONNX, 2.5, 1e-4),
    "lstm-inference-large": lambda: against("inference-large", INFERENCE, ONNX, 1.6, 1e-4),
    "lstm-training-small": lambda: against("training-small", TRAINING, TORCH, 2, 1e-3),
    "lstm-training-large": lambda: against("training-large", TRAINING, TORCH, 2, 1e-3),
    "cgp-search": lambda: against("cgp", {"numpy": "numpy"}, ("numpy",), 4, 1e-5),
    "cgp-grid": published_grid,
}
