"""Synthetic cases for the benchmarks, with seeded weights and references from ONNX Runtime."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper


class Graph:
    """Collects ONNX nodes and seeded weights."""

    def __init__(self, prefix: str, seed: int = 0) -> None:
        self.prefix = prefix
        self.random = np.random.default_rng(seed)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []

    def constant(self, value: np.ndarray) -> str:
        self.weights.append(numpy_helper.from_array(value, f"{self.prefix}w{len(self.weights)}"))
        return self.weights[-1].name

    def add_many(self, op: str, inputs: list[str], count: int, **attributes: Any) -> list[str]:
        outputs = [f"{self.prefix}{len(self.nodes)}_{i}" for i in range(count)]
        self.nodes.append(helper.make_node(op, inputs, outputs, f"{self.prefix}{op}{len(self.nodes)}", **attributes))
        return outputs

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        return self.add_many(op, list(inputs), 1, **attributes)[0]

    def dense(self, x: str, rows: int, columns: int) -> str:
        weight = self.random.normal(0, rows**-0.5, (rows, columns)).astype(np.float32)
        bias = self.random.normal(0, 0.1, columns).astype(np.float32)
        return self.add("Add", self.add("MatMul", x, self.constant(weight)), self.constant(bias))

    def finish(self, inputs: list[onnx.ValueInfoProto], outputs: list[onnx.ValueInfoProto]) -> onnx.GraphProto:
        return helper.make_graph(self.nodes, self.prefix, inputs, outputs, self.weights)


def floats(name: str, *shape: int | str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


Step = Callable[[Graph, str], str]


def add_loop(main: Graph, rows: str, steps: int, width: int, recurrent: bool, step: Step) -> str:
    """A Loop whose `step` maps row i, and the state "h" if it is recurrent, to row i of the result."""
    body = Graph(f"body{len(main.nodes)}_", seed=len(main.nodes))
    result = step(body, body.add("Gather", rows, "i"))
    flag = [helper.make_tensor_value_info(name, TensorProto.BOOL, []) for name in ("go", body.add("Identity", "go"))]
    inputs = [helper.make_tensor_value_info("i", TensorProto.INT64, []), flag[0]]
    outputs = [flag[1], floats(result, 1, width)]
    operands = [main.constant(np.array(steps, np.int64)), main.constant(np.array(True))]
    if recurrent:
        inputs.append(floats("h", 1, width))
        outputs.append(floats(body.add("Identity", result), 1, width))
        operands.append(main.constant(np.zeros((1, width), np.float32)))
    return main.add_many("Loop", operands, 1 + recurrent, body=body.finish(inputs, outputs))[-1]


def loops_over_rows(steps: int, width: int, recurrent: bool, *layers: Step) -> onnx.GraphProto:
    main, rows = Graph("main_"), "x"
    for step in layers:
        rows = add_loop(main, rows, steps, width, recurrent, step)
    return main.finish([floats("x", steps, 1, width)], [floats(rows, steps, 1, width)])


def independent_loop(steps: int = 1000, width: int = 128) -> onnx.GraphProto:
    def step(g: Graph, x: str) -> str:
        return g.add("Tanh", g.dense(g.add("Relu", g.dense(x, width, 2 * width)), 2 * width, width))

    return loops_over_rows(steps, width, False, step)


def recurrent_loop(steps: int = 500, width: int = 128, layers: int = 1) -> onnx.GraphProto:
    def gru(g: Graph, x: str) -> str:
        xz, xr, xn = g.add_many("Split", [g.dense(x, width, 3 * width)], 3, axis=1)
        hz, hr, hn = g.add_many("Split", [g.dense("h", width, 3 * width)], 3, axis=1)
        z, r = g.add("Sigmoid", g.add("Add", xz, hz)), g.add("Sigmoid", g.add("Add", xr, hr))
        n = g.add("Tanh", g.add("Add", xn, g.add("Mul", r, hn)))
        return g.add("Add", n, g.add("Mul", z, g.add("Sub", "h", n)))

    return loops_over_rows(steps, width, True, *[gru] * layers)


def joined_loop(steps: int = 500, width: int = 128) -> onnx.GraphProto:
    """One product takes the input and the state together, as in TensorFlow's cells."""

    def cell(g: Graph, x: str) -> str:
        z, n = g.add_many("Split", [g.dense(g.add("Concat", x, "h", axis=1), 2 * width, 2 * width)], 2, axis=1)
        return g.add("Add", "h", g.add("Mul", g.add("Sigmoid", z), g.add("Sub", g.add("Tanh", n), "h")))

    return loops_over_rows(steps, width, True, cell)


def towers(count: int = 32, depth: int = 6, width: int = 128, rows: int = 1) -> onnx.GraphProto:
    g = Graph("t")
    tops = []
    for _ in range(count):
        x = "x"
        for _ in range(depth):
            x = g.add("Tanh", g.dense(x, width, width))
        tops.append(x)
    return g.finish([floats("x", rows, width)], [floats(g.add("Concat", *tops, axis=1), rows, count * width)])


def small_mlp() -> onnx.GraphProto:
    g = Graph("m")
    hidden = g.add("Relu", g.dense(g.add("Relu", g.dense("x", 32, 64)), 64, 64))
    return g.finish([floats("x", "batch", 32)], [floats(g.add("Softmax", g.dense(hidden, 64, 10)), "batch", 10)])


WORKLOADS: dict[str, tuple[Callable[[], onnx.GraphProto], int]] = {
    "independent_loop": (independent_loop, 8),
    "recurrent_loop": (recurrent_loop, 8),
    "stacked_loops": (lambda: recurrent_loop(layers=3), 8),
    "joined_loop": (joined_loop, 8),
    "towers": (towers, 8),
    "wide_towers": (lambda: towers(width=64, rows=16), 8),
    "small_mlp": (small_mlp, 100_000),
}


def make_case(name: str, case: Path) -> None:
    """Writes the model, and a stacked reference."""
    build, count = WORKLOADS[name]
    graph = build()
    case.mkdir(parents=True)
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), case / "model.onnx")
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(case / "model.onnx", settings)
    shape = [dim.dim_value or 1 for dim in graph.input[0].type.tensor_type.shape.dim]
    x = np.random.default_rng(1).normal(size=(count, *shape)).astype(np.float32)
    with h5py.File(case / "reference.h5", "w") as file:
        file["inputs/x"] = x
        file[f"outputs/{graph.output[0].name}"] = np.stack([session.run(None, {"x": sample})[0] for sample in x])
