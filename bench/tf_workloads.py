#!/usr/bin/env python3
"""Writes the two loops of workloads.py as TensorFlow while loops, with TensorFlow's results as the reference."""

import argparse
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import tensorflow as tf

WIDTH = 128
random = np.random.default_rng(0)


def dense(x: Any, columns: int) -> Any:
    rows = x.shape[-1]
    weight, bias = random.normal(0, rows**-0.5, (rows, columns)), random.normal(0, 0.1, columns)
    return x @ weight.astype(np.float32) + bias.astype(np.float32)


def independent_loop(x: Any) -> Any:
    return tf.map_fn(lambda row: tf.tanh(dense(tf.nn.relu(dense(row, 2 * WIDTH)), WIDTH)), x)


def recurrent_loop(x: Any) -> Any:
    def gru(h: Any, row: Any) -> Any:
        (xz, xr, xn), (hz, hr, hn) = (tf.split(dense(part, 3 * WIDTH), 3, axis=1) for part in (row, h))
        n = tf.tanh(xn + tf.sigmoid(xr + hr) * hn)
        return n + tf.sigmoid(xz + hz) * (h - n)

    return tf.scan(gru, x, tf.zeros((1, WIDTH)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    for build, steps in (independent_loop, 1000), (recurrent_loop, 500):
        case = folder / f"tf_{build.__name__}"
        case.mkdir(parents=True, exist_ok=True)
        x = random.normal(size=(8, steps, 1, WIDTH)).astype(np.float32)
        with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
            tf.identity(build(tf.compat.v1.placeholder(tf.float32, x.shape[1:], "x")), "y")
            (case / "model.pb").write_bytes(graph.as_graph_def().SerializeToString())
            y = np.stack([session.run("y:0", {"x:0": sample}) for sample in x])
        with h5py.File(case / "reference.h5", "w") as file:
            file["inputs/x:0"], file["outputs/y:0"] = x, y


if __name__ == "__main__":
    main()
