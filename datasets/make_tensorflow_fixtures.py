#!/usr/bin/env python3
"""Writes datasets/fixtures/tensorflow: small graphs, with what TensorFlow computes for them. Needs TensorFlow."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from recipes.recording import Tensors, noise, write_reference
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from tensorflow_graphs import control_flow, op_families

ROOT = Path(__file__).parent / "fixtures" / "tensorflow"
v1 = tf.compat.v1

Graph = Callable[..., dict[str, Any]]
"""Maps a feed's tensors to named results, each one tensor or a nest of them."""


def new_case(name: str) -> Path:
    shutil.rmtree(ROOT / name, ignore_errors=True)
    (ROOT / name).mkdir(parents=True)
    return ROOT / name


def specs(feeds: Sequence[Tensors]) -> list[Any]:
    """The first axis of each input is left open."""
    return [tf.TensorSpec([None, *x.shape[1:]] if x.ndim else [], x.dtype, name) for name, x in feeds[0].items()]


def packed(results: Any, name: str) -> Any:
    """The shapes and elements of many tensors as one vector, which keeps the reference small."""
    parts = [part for x in tf.nest.flatten(results) for part in (tf.shape(x), tf.reshape(x, [-1]))]
    return tf.concat([tf.cast(part, tf.float32) for part in parts], 0, name=name)


def session() -> Any:
    config = v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return v1.Session(config=config)


def write_graph(folder: Path, graph_def: Any) -> None:
    """With its nodes in reverse, so that a reader cannot rely on their order."""
    nodes = [v1.NodeDef.FromString(node.SerializeToString()) for node in reversed(graph_def.node)]
    graph_def.ClearField("node")
    graph_def.node.extend(nodes)
    (folder / "model.pb").write_bytes(graph_def.SerializeToString(deterministic=True))


def frames(name: str, graph: Graph, feeds: Sequence[Tensors]) -> None:
    """As TF1 builds it: control flow is made of Enter, Switch and Merge."""
    folder = new_case(name)
    v1.disable_control_flow_v2()
    with tf.Graph().as_default(), session() as running:
        inputs = [v1.placeholder(spec.dtype, spec.shape, spec.name) for spec in specs(feeds)]
        outputs = {f"out_{key}": packed(value, f"out_{key}") for key, value in graph(*inputs).items()}
        write_graph(folder, running.graph.as_graph_def())
        write_reference(folder, feeds, lambda feed: running.run(outputs, dict(zip(inputs, feed.values(), strict=True))))
    v1.enable_control_flow_v2()


def functions(name: str, graph: Graph, feeds: Sequence[Tensors], *, lowered: bool) -> None:
    """As TF2 freezes it: While, If and Case call functions, or else are lowered to frames."""
    folder = new_case(name)
    traced = tf.function(lambda *xs: [packed(value, key) for key, value in graph(*xs).items()], autograph=False)
    function = traced.get_concrete_function(*specs(feeds))
    frozen = convert_variables_to_constants_v2(function, lower_control_flow=lowered)
    graph_def = frozen.graph.as_graph_def()
    graph_def.ClearField("debug_info")
    write_graph(folder, graph_def)

    def run(feed: Tensors) -> Tensors:
        results = function(*map(tf.constant, feed.values()))
        return {output.name: result.numpy() for output, result in zip(frozen.outputs, results, strict=True)}

    write_reference(folder, feeds, run)


def saved_model_v2(feeds: Sequence[Tensors]) -> None:
    """Two variables of one name, of which one is read inside a loop inside a call."""
    folder = new_case("saved_model_v2")
    module = tf.Module()
    module.weights = [tf.Variable(noise(4, 4, seed=seed), name="kernel") for seed in (1, 2)]
    step = tf.function(lambda row: tf.tanh(tf.linalg.matvec(module.weights[1], row)))
    serve = tf.function(lambda x: {"y": tf.map_fn(step, x @ module.weights[0])}, input_signature=specs(feeds))
    tf.saved_model.save(module, folder, signatures=serve)
    (folder / "fingerprint.pb").unlink()
    write_reference(folder, feeds, lambda feed: {"y": serve(feed["x"])["y"].numpy()})


def saved_model_v1(feeds: Sequence[Tensors]) -> None:
    """A reference variable and a resource variable."""
    folder = new_case("saved_model_v1")
    with tf.Graph().as_default(), session() as running:
        x = v1.placeholder(tf.float32, [None, 4])
        weights = v1.get_variable("weights", initializer=noise(4, 3, seed=1), use_resource=False)
        table = v1.get_variable("table", initializer=noise(3, 2, seed=2), use_resource=True)
        y = tf.gather(table, tf.argmax(x @ weights, 1))
        running.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(running, str(folder), {"x": x}, {"y": y})
        write_reference(folder, feeds, lambda feed: {"y": running.run(y, {x: feed["x"]})})


def main() -> None:
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    trips = [{"x": noise(rows, 4, seed=n), "n": np.array(n, np.int32)} for rows, n in ((5, 3), (2, 0), (3, 6))]
    frames("loops_v1", control_flow.loops, trips)
    frames("arrays_v1", control_flow.arrays, trips)
    functions("loops_v2", control_flow.loops, trips, lowered=False)
    functions("arrays_v2", control_flow.arrays, trips, lowered=False)
    functions("loops_lowered", control_flow.loops, trips, lowered=True)
    frames("ops", op_families.every_family, [{"x": noise(2, 5, 4, 4, seed=0), "n": np.array(2, np.int32)}])
    rows = [{"x": trips[0]["x"]}]
    saved_model_v1(rows)
    saved_model_v2(rows)


if __name__ == "__main__":
    main()
