"""Loops, conditionals and TensorArrays over a matrix `x` of 4 columns and a count `n`."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf


def repeat(count: Any, step: Callable[[Any, Any], Any], state: Any) -> Any:
    return tf.while_loop(lambda i, _: i < count, lambda i, value: (i + 1, step(i, value)), (0, state))[1]


def loops(x: Any, n: Any) -> dict[str, Any]:
    def alternate(i: Any, h: Any) -> Any:
        with tf.control_dependencies([tf.Assert(i < 100, [h])]):
            return tf.cond(tf.equal(i % 2, 0), lambda: tf.sin(h), lambda: h + x)

    def is_small(i: Any, h: Any) -> Any:
        return tf.cond(i < n, lambda: tf.reduce_sum(h) < 50.0, lambda: tf.constant(False))

    is_many = n > 1
    first = tf.cond(is_many, lambda: x + 1, lambda: x)
    return {
        "cond_in_while_in_cond": tf.cond(n > 0, lambda: repeat(n, alternate, x), lambda: -x),
        "nested": repeat(n, lambda i, h: repeat(i, lambda _, g: tf.sin(g) + x, h), x),
        "cond_in_condition": tf.while_loop(is_small, lambda i, h: (i + 1, tf.abs(h) * 2), (0, x)),
        "same_predicate_twice": tf.cond(is_many, lambda: (first * x, 1), lambda: (first, 2)),
        "case": tf.switch_case(n - 2, [lambda: x + 1, lambda: x * x, lambda: -x]),
    }


def arrays(x: Any, n: Any) -> dict[str, Any]:
    def array(size: Any, **options: Any) -> Any:
        return tf.TensorArray(tf.float32, size, **options)

    def add_last_two(i: Any, rows: Any) -> Any:
        return rows.write(i + 2, rows.read(i) + rows.read(i + 1))

    def keep_if_positive(i: Any, rows: Any) -> Any:
        return tf.cond(x[i, 0] > 0, lambda: rows.write(i, x[i]), lambda: rows)

    height = tf.shape(x)[0]
    ragged = array(0, dynamic_size=True, infer_shape=False, element_shape=[None, 4])
    seeded = array(n + 2, clear_after_read=False).write(0, x[0]).write(1, x[1])
    return {
        "map": tf.map_fn(tf.tanh, x[:n]),
        "ragged_concat": repeat(n + 1, lambda i, rows: rows.write(i, x[: i + 1]), ragged).concat(),
        "earlier_writes": repeat(n, add_last_two, seeded).stack(),
        "unset_rows": repeat(height, keep_if_positive, array(height, element_shape=[4])).stack(),
        "scatter_gather": array(4, element_shape=[4]).scatter([3, 0], x[:2]).gather([0, 1, 3]),
        "split": array(2, infer_shape=False).split(x, tf.stack([1, height - 1])).read(1),
    }
