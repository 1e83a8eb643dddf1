#!/usr/bin/env python3
"""Repeat a problem that benches/networks.rs left in FOLDER, on one thread, and print as JSON the
work done per CPU-second and the result.

    networks.py METHOD FOLDER

ort-dense       ONNX Runtime runs the last 15 windows again for each new one
ort-staggered   ONNX Runtime advances the 15 overlapping sequences as one batch
torch-dense     PyTorch trains its stock LSTM, with batches of 64 and RMSProp
torch-sparse    the same, with the first layer's input through embedding_bag
numpy           a 1+9 CGP search on 50 sigmoid nodes, with 10% mutation
"""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

for variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ[variable] = "1"
import numpy as np

STEPS, BATCH, OUTPUTS, OUTPUT_WIDTH, LAGS = 15, 64, 3, 16, 10
F32 = np.float32

Measurement = tuple[float, list[float]]


def rate(call: Callable[[], int]) -> float:
    """The median of three periods' rates, where each call returns the work that it did."""
    rates = []
    for _ in range(3):
        start, work = time.process_time(), 0
        while time.process_time() - start < 0.3:
            work += call()
        rates.append(work / (time.process_time() - start))
    return statistics.median(rates)


class Problem:
    """Weights stored [input, output], with gates in the order i f g o, and windows of counts."""

    def __init__(self, folder: Path) -> None:
        inputs, hidden = (int(size) for size in np.fromfile(folder / "shape", F32))
        gates, half = 4 * hidden, hidden // 2
        shapes: dict[str, tuple[int, ...]] = {
            "w1": (inputs, gates), "b1": (gates,), "r1": (hidden, gates),
            "w2": (hidden, gates), "b2": (gates,), "r2": (hidden, gates),
            "w3": (hidden, half), "b3": (half,),
            "w4": (half, OUTPUT_WIDTH), "b4": (OUTPUT_WIDTH,),
        }  # fmt: skip
        ends = np.cumsum([np.prod(shape) for shape in shapes.values()])
        parts = np.split(np.fromfile(folder / "weights", F32), ends[:-1])
        self.w: dict[str, Any] = {k: v.reshape(s) for (k, s), v in zip(shapes.items(), parts)}
        for name in ("w4", "b4"):
            self.w[name] = self.w[name][..., :OUTPUTS].copy()
        self.hidden = hidden
        self.dense: Any = np.fromfile(folder / "windows", F32).reshape(-1, inputs)
        self.ids: Any = np.nonzero(self.dense)[1].reshape(len(self.dense), -1).copy()
        self.counts: Any = np.take_along_axis(self.dense, self.ids, 1)
        self.labels: Any = np.fromfile(folder / "labels", F32).reshape(BATCH, OUTPUTS)


class Graph:
    """An ONNX graph of the problem's network: arrays become initializers, strings name values."""

    def __init__(self, problem: Problem) -> None:
        import onnx

        self.onnx, self.hidden, self.w = onnx, problem.hidden, dict(problem.w)
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        for name in ("w1", "r1", "b1", "w2", "r2", "b2"):  # ONNX orders the gates i o f g
            i, f, g, o = np.split(self.w[name], 4, -1)
            self.w[name] = np.concatenate([i, o, f, g], -1)
        self.padding = np.zeros((1, 4 * self.hidden), F32)

    def op(self, kind: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
        names = []
        for value in inputs:
            if not isinstance(value, str):
                name = f"k{len(self.constants)}"
                self.constants.append(self.onnx.numpy_helper.from_array(np.asarray(value), name))
                value = name
            names.append(value)
        made = [f"v{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(self.onnx.helper.make_node(kind, names, made, **attributes))
        return made[0] if outputs == 1 else made

    def lstm(self, layer: str, x: Any, *state: str, weights: Any = None, bias: str = "") -> Any:
        weights = self.w["w" + layer].T[None] if weights is None else weights
        biases = bias or np.concatenate([self.w["b" + layer][None], self.padding], 1)
        inputs = (x, weights, self.w["r" + layer].T[None], biases, "", *state)
        return self.op("LSTM", *inputs, outputs=3, hidden_size=self.hidden)

    def head(self, x: str) -> Any:
        x = self.op("Gemm", self.op("Reshape", x, [1, self.hidden]), self.w["w3"], self.w["b3"])
        return self.op("Gemm", self.op("Relu", x), self.w["w4"], self.w["b4"])

    def compile(self, inputs: dict[str, Any], outputs: list[str]) -> Any:
        import onnxruntime as ort

        helper = self.onnx.helper
        info = helper.make_tensor_value_info
        given = [
            info(k, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape) for k, v in inputs.items()
        ]
        wanted = [info(name, self.onnx.TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "lstm", given, wanted, self.constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
        ort.disable_telemetry_events()
        options = ort.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        runtime = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        return partial(runtime.run, outputs)


def infer(predict: Callable[[int], Any], windows: range) -> Measurement:
    def sweep() -> int:
        for window in windows:
            predict(window)
        return len(windows)

    return rate(sweep), [predict(window) for window in windows][-1][0].tolist()


def ort_dense(folder: Path) -> Measurement:
    problem = Problem(folder)
    graph, dense = Graph(problem), problem.dense[:, None]
    first = graph.op("Squeeze", graph.lstm("1", "x")[0], [1])
    run = graph.compile({"x": dense[:STEPS]}, [graph.head(graph.lstm("2", first)[1])])
    return infer(lambda end: run({"x": dense[end - STEPS : end]})[0], range(STEPS, len(dense) + 1))


def ort_staggered(folder: Path) -> Measurement:
    problem = Problem(folder)
    graph, names = Graph(problem), ("h1", "c1", "h2", "c2")
    # All 15 sequences see the same new window, so its projection goes in as the bias.
    rows = graph.op("Gather", graph.w["w1"], "ids")
    bias = graph.op(
        "Concat", graph.op("Gemm", "counts", rows, graph.w["b1"]), graph.padding, axis=1
    )
    nothing = np.zeros((1, STEPS, 1), F32)
    _, h1, c1 = graph.lstm("1", nothing, "h1", "c1", weights=graph.padding[..., None], bias=bias)
    _, h2, c2 = graph.lstm("2", h1, "h2", "c2")
    output = graph.head(graph.op("Slice", h2, [STEPS - 1], [STEPS], [1]))
    shifted = [graph.op("Pad", value, [0, 1, 0, 0, -1, 0]) for value in (h1, c1, h2, c2)]
    state = {name: np.zeros((1, STEPS, problem.hidden), F32) for name in names}
    state.update(ids=problem.ids[0], counts=problem.counts[:1])
    run = graph.compile(state, [output, *shifted])

    def predict(window: int) -> Any:
        state["ids"], state["counts"] = problem.ids[window], problem.counts[window : window + 1]
        values = run(state)
        state.update(zip(names, values[1:]))
        return values[0]

    return infer(predict, range(len(problem.dense)))


def torch_training(is_sparse: bool, folder: Path) -> Measurement:
    import torch

    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    problem, layers = Problem(folder), "2" if is_sparse else "12"
    w: dict[str, Any] = {name: torch.from_numpy(value) for name, value in problem.w.items()}
    net: Any = torch.nn.LSTM(len(w["w" + layers[0]]), problem.hidden, len(layers))
    for index, layer in enumerate(layers):
        for name, ours in {"weight_ih": "w", "weight_hh": "r", "bias_ih": "b"}.items():
            getattr(net, f"{name}_l{index}").data[:] = w[ours + layer].t()
        getattr(net, f"bias_hh_l{index}").requires_grad_(False).zero_()
    own = ["w3", "b3", "w4", "b4"] + (["w1", "r1", "b1"] if is_sparse else [])
    optimiser = torch.optim.RMSprop(
        [*net.parameters(), *(w[k].requires_grad_() for k in own)], 1e-3
    )
    windows = (np.arange(STEPS)[:, None] + np.arange(BATCH)).ravel()
    dense = torch.from_numpy(problem.dense[windows]).view(STEPS, BATCH, -1)
    ids, counts = torch.from_numpy(problem.ids[windows]), torch.from_numpy(problem.counts[windows])
    labels, losses = torch.from_numpy(problem.labels), []

    def sparse_layer() -> Any:
        sums = torch.nn.functional.embedding_bag(
            ids, w["w1"], mode="sum", per_sample_weights=counts
        )
        h = c = torch.zeros(BATCH, problem.hidden)
        sequence = []
        for projection in (sums + w["b1"]).view(STEPS, BATCH, -1).unbind():
            i, f, g, o = torch.addmm(projection, h, w["r1"]).chunk(4, 1)
            c = torch.addcmul(f.sigmoid() * c, i.sigmoid(), g.tanh())
            h = o.sigmoid() * c.tanh()
            sequence.append(h)
        return torch.stack(sequence)

    def update() -> int:
        optimiser.zero_grad()
        top = net(sparse_layer() if is_sparse else dense)[0][-1]
        outputs = torch.addmm(w["b4"], torch.addmm(w["b3"], top, w["w3"]).relu_(), w["w4"])
        loss: Any = torch.nn.functional.mse_loss(outputs, labels)
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
        return BATCH

    return rate(update), losses[:3]


def cgp_error(program: dict[str, Any], series: Any) -> float:
    """The mean absolute error of the network that tailcast evolved."""
    count = len(series) - LAGS
    values = [np.ones(count), *(series[lag : lag + count] for lag in range(LAGS))]
    for terms in program["nodes"]:
        total = sum(weight * values[source] for source, weight in terms)
        values.append(1 / (1 + np.exp(-total)))
    return float(np.abs(total - series[LAGS:]).mean())


def cgp_search(series: Any, rng: Any) -> int:
    """The active nodes times samples that one search evaluates."""
    nodes, arity, count, one = 50, 3, len(series) - LAGS, F32(1)
    values = np.empty((LAGS + nodes, count), F32)
    values[:LAGS] = [series[lag : lag + count] for lag in range(LAGS)]
    rows, evaluated = list(values), 0

    def random_genome() -> list[Any]:
        links = rng.random((nodes, arity)) * (LAGS + np.arange(nodes))[:, None]
        weights = rng.uniform(-5, 5, (nodes, arity)).astype(F32)
        return [links.astype(int), weights, rng.integers(nodes)]

    def mutate(genome: list[Any]) -> list[Any]:
        pairs = zip(genome, random_genome())
        return [np.where(rng.random(np.shape(old)) < 0.1, new, old) for old, new in pairs]

    def error(genome: list[Any]) -> Any:
        nonlocal evaluated
        links, weights, output = genome
        active, waiting = set(), [int(output)]
        while waiting:
            node = waiting.pop()
            if node >= 0 and node not in active:
                active.add(node)
                waiting += (links[node] - LAGS).tolist()
        for node in sorted(active):
            out = rows[LAGS + node]
            np.dot(weights[node], values.take(links[node], 0), out=out)
            np.exp(out, out=out)  # the weights' sign is absorbed: 1 / (1 + e^x)
            out += one
            np.divide(one, out, out=out)
        evaluated += len(active)
        return np.abs(rows[LAGS + output] - series[LAGS:]).sum()

    parent = random_genome()
    best = error(parent)
    for _ in range(300):
        for child in [mutate(parent) for _ in range(9)]:
            if (found := error(child)) <= best:
                parent, best = child, found
    return evaluated * count


def numpy_cgp(folder: Path) -> Measurement:
    series = np.fromfile(folder / "series", F32)
    program = json.loads((folder / "ours.json").read_text())["program"]
    return rate(partial(cgp_search, series, np.random.default_rng(1))), [cgp_error(program, series)]


METHODS: dict[str, Callable[[Path], Measurement]] = {
    "ort-dense": ort_dense,
    "ort-staggered": ort_staggered,
    "torch-dense": partial(torch_training, False),
    "torch-sparse": partial(torch_training, True),
    "numpy": numpy_cgp,
}

if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[1] not in METHODS:
        sys.exit(__doc__)
    speed, result = METHODS[sys.argv[1]](Path(sys.argv[2]))
    print(json.dumps({"rate": speed, "result": result}))
