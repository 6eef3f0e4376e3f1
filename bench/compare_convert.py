"""Times `assay convert --no-check` beside other tools that read, optimize and write an ONNX model.

    python bench/compare_convert.py 20000 200000 path/to/model.onnx

A number stands for a generated graph of that many small nodes. Tools take turns, and each figure is a median.
assay is timed as a whole process. Each peer runs in a fresh process too, timed from after its imports.
Needs: onnx, onnxruntime, openvino, onnxsim, onnxslim and onnxscript.
"""

import argparse
import importlib
import multiprocessing
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

WIDTH = 8


def write_small_nodes(count: int, path: Path) -> None:
    """A chain of blocks of ten nodes, six of which are constant, redundant or duplicates."""
    random = np.random.default_rng(0)
    nodes: list[onnx.NodeProto] = []
    constants: list[onnx.TensorProto] = []

    def add(op: str, *inputs: str) -> str:
        nodes.append(helper.make_node(op, inputs, [f"t{len(nodes)}"], name=f"n{len(nodes)}"))
        return nodes[-1].output[0]

    def constant() -> str:
        constants.append(numpy_helper.from_array(random.normal(size=WIDTH).astype(np.float32), f"c{len(constants)}"))
        return constants[-1].name

    x = "x"
    while len(nodes) < count:
        y = add("Identity", add("Add", x, add("Mul", add("Add", constant(), constant()), constant())))
        z = add("Reshape", y, add("Shape", y))
        x = add("Relu", add("Add", add("Tanh", z), add("Tanh", z)))
    ports = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, WIDTH]) for name in ("x", x)]
    graph = helper.make_graph(nodes, "small_nodes", ports[:1], ports[1:], constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)


def with_onnxruntime(ort: Any, source: str, target: str) -> None:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = target
    options.log_severity_level = 3
    options.add_session_config_entry("session.disable_prepacking", "1")
    ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def with_openvino(ov: Any, source: str, target: str) -> None:
    ov.save_model(ov.convert_model(source), str(Path(target).with_suffix(".xml")), compress_to_fp16=False)


# Each peer's module, and how it converts.
PEERS: dict[str, Callable[[Any, str, str], object]] = {
    "onnxruntime": with_onnxruntime,
    "openvino": with_openvino,
    "onnxsim": lambda module, source, target: onnx.save(module.simplify(onnx.load(source))[0], target),
    "onnxslim": lambda module, source, target: onnx.save(module.slim(source), target),
    "onnxscript": lambda module, source, target: module.ir.save(
        module.optimizer.optimize(module.ir.load(source)), target
    ),
}


def run_peer(name: str, source: str, target: str, pipe: Connection) -> None:
    module = importlib.import_module(name)
    pipe.send(None)
    start = time.perf_counter()
    PEERS[name](module, source, target)
    pipe.send(time.perf_counter() - start)


def time_peer(name: str, source: Path, target: Path, cap: float) -> float | str:
    """Seconds, or why there are none."""
    context = multiprocessing.get_context("spawn")
    results, pipe = context.Pipe(duplex=False)
    process = context.Process(target=run_peer, args=(name, str(source), str(target), pipe))
    process.start()
    pipe.close()
    try:
        results.recv()
        return float(results.recv()) if results.poll(cap) else f"over {cap:g} s"
    except EOFError:
        return "failed"
    finally:
        process.kill()
        process.join()


def time_assay(assay: Path, source: Path, target: Path) -> float:
    start = time.perf_counter()
    subprocess.run([assay, "convert", source, "-o", target, "--no-check"], check=True, capture_output=True)
    return time.perf_counter() - start


def compare(source: Path, arguments: argparse.Namespace) -> None:
    times: dict[str, list[float]] = {name: [] for name in ["assay", *arguments.peers]}
    excuses: dict[str, str] = {}
    nodes_left: dict[str, int] = {}
    for _ in range(arguments.rounds):
        for name in [name for name in times if name not in excuses]:
            with tempfile.TemporaryDirectory() as folder:
                target = Path(folder) / "converted.onnx"
                if name == "assay":
                    outcome: float | str = time_assay(arguments.assay, source, target)
                else:
                    outcome = time_peer(name, source, target, arguments.cap)
                if isinstance(outcome, str):
                    excuses[name] = outcome
                    continue
                times[name].append(outcome)
                if name not in nodes_left and target.exists():
                    nodes_left[name] = len(onnx.load(target, load_external_data=False).graph.node)

    own = statistics.median(times["assay"])
    for name, seconds in times.items():
        if name in excuses:
            print(f"  {name:<12} {excuses[name]}")
        else:
            median = statistics.median(seconds)
            print(f"  {name:<12} {median:8.3f} s {median / own:7.1f}x   nodes left: {nodes_left.get(name, '-')}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=["20000", "200000"], help="node counts and ONNX files")
    parser.add_argument("--assay", type=Path, default=Path(__file__).parents[1] / "build" / "assay")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cap", type=float, default=30, help="seconds after which a peer is stopped")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for model in arguments.models:
            source = Path(folder) / f"{model}.onnx" if model.isdigit() else Path(model)
            if model.isdigit():
                write_small_nodes(int(model), source)
            print(f"{model} small nodes" if model.isdigit() else model, flush=True)
            compare(source, arguments)


if __name__ == "__main__":
    main()
