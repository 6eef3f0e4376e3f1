"""Small ONNX networks with seeded weights. Each layer can also be spelled in other sound ways, or with a fault."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

Array = np.ndarray[Any, Any]

CHANNELS, SIDE = 8, 10
TOKENS, WIDTH = 6, 24
IMAGE, SEQUENCE = (1, CHANNELS, SIDE, SIDE), (1, TOKENS, WIDTH)


@dataclass
class Net:
    """A graph in the making. Calling it adds a node, whose operands may be numbers or arrays."""

    prefix: str = ""
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    constants: list[TensorProto] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    random: np.random.Generator = field(default_factory=np.random.default_rng)

    def __call__(self, op: str, *operands: Any, outputs: int = 1, **attributes: Any) -> str:
        """Returns the last output."""
        name = f"{self.prefix}{op}_{len(self.names)}"
        self.names.append(name)
        inputs = [each if isinstance(each, str) else self.constant(each) for each in operands]
        results = [f"{name}:{i}" for i in range(outputs)]
        self.nodes.append(helper.make_node(op, inputs, results, name, **attributes))
        return results[-1]

    def constant(self, value: Any) -> str:
        array = np.asarray(value)
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array.astype("f4") if array.dtype.kind == "f" else array, name))
        return name

    def weights(self, *shape: int, scale: float, mean: float = 0) -> Array:
        return (mean + scale * self.random.standard_normal(shape)).astype("f4")


def conv_norm(net: Net, x: str, variant: str) -> str:
    kernel = net.weights(CHANNELS, CHANNELS, 3, 3, scale=0.12)
    gain, shift, mean = (net.weights(CHANNELS, scale=0.2, mean=centre) for centre in (1, 0, 0))
    variance = np.exp(net.weights(CHANNELS, scale=0.3))
    if variant == "folded":
        factor = gain / np.sqrt(variance + 1e-5)
        return net("Conv", x, kernel * factor[:, None, None, None], shift - mean * factor, pads=[1] * 4)
    if variant == "one channel 1% off":
        kernel[3] *= 1.01
    if variant == "kernel transposed":
        kernel = kernel.swapaxes(2, 3)
    y = net("Conv", x, kernel, pads=[2, 2, 0, 0] if variant == "pads on one side" else [1] * 4)
    return net("BatchNormalization", y, gain, shift, mean, variance, epsilon=1e-3 if variant == "epsilon" else 1e-5)


def leaky(net: Net, x: str, variant: str) -> str:
    if variant == "as a maximum":
        return net("Max", x, net("Mul", x, 0.1))
    return net("LeakyRelu", x, alpha=0.101 if variant == "slope" else 0.1)


def average(net: Net, x: str, variant: str) -> str:
    if variant == "as a convolution":
        return net("Conv", x, np.full((CHANNELS, 1, 3, 3), 1 / 9), group=CHANNELS, pads=[1] * 4)
    return net("AveragePool", x, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=variant != "padding not counted")


def padded_maximum(net: Net, x: str, variant: str) -> str:
    if variant == "zero pad fused":
        return net("MaxPool", x, kernel_shape=[2, 2], pads=[0, 0, 1, 1])
    if variant == "padded as NHWC":
        padded = net("Pad", net("Transpose", x, perm=[0, 2, 3, 1]), [0, 0, 0, 0, 0, 1, 1, 0])
        return net("MaxPool", net("Transpose", padded, perm=[0, 3, 1, 2]), kernel_shape=[2, 2])
    return net("MaxPool", net("Pad", x, [0, 0, 0, 0, 0, 0, 1, 1]), kernel_shape=[2, 2])


def swish(net: Net, x: str, variant: str) -> str:
    if variant == "as a quotient":
        return net("Div", x, net("Add", net("Exp", net("Neg", x)), 1.0))
    return net("Mul", x, net("HardSigmoid" if variant == "hard sigmoid" else "Sigmoid", x))


def dense(net: Net, x: str, variant: str) -> str:
    matrix, bias = net.weights(WIDTH, WIDTH, scale=WIDTH**-0.5), net.weights(WIDTH, scale=0.2)
    if variant == "as Gemm":
        return net("Reshape", net("Gemm", net("Reshape", x, [-1, WIDTH]), matrix.T, bias, transB=1), SEQUENCE)
    if variant == "in two halves":
        low, high = (
            net("MatMul", net("Slice", x, [k], [k + WIDTH // 2], [2]), matrix[k : k + WIDTH // 2])
            for k in (0, WIDTH // 2)
        )
        return net("Add", net("Add", low, bias), high)
    if variant == "weights in f16":
        matrix = matrix.astype("f2")
    if variant == "one bias off":
        bias[5] += 1e-3
    return net("Add", net("MatMul", x, matrix), bias)


def layer_norm(net: Net, x: str, variant: str) -> str:
    gain, shift = net.weights(WIDTH, scale=0.2, mean=1), net.weights(WIDTH, scale=0.2)
    if variant != "spelled out":
        return net("LayerNormalization", x, gain, shift, epsilon=1e-3 if variant == "epsilon" else 1e-5)
    centred = net("Sub", x, net("ReduceMean", x, axes=[-1]))
    deviation = net("Sqrt", net("Add", net("ReduceMean", net("Mul", centred, centred), axes=[-1]), 1e-5))
    return net("Add", net("Mul", net("Div", centred, deviation), gain), shift)


def gelu(net: Net, x: str, variant: str) -> str:
    if variant == "tanh approximation":
        cubic = net("Add", x, net("Mul", net("Mul", net("Mul", x, x), x), 0.044715))
        curve = net("Tanh", net("Mul", cubic, (2 / np.pi) ** 0.5))
    else:
        curve = net("Erf", net("Mul", x, 0.5**0.5) if variant == "regrouped" else net("Div", x, 2**0.5))
    if variant == "regrouped":
        half = net("Mul", x, 0.5)
        return net("Add", half, net("Mul", half, curve))
    return net("Mul", net("Mul", x, net("Add", curve, 1.0)), 0.5)


def attention(net: Net, x: str, variant: str) -> str:
    query, key, value = (net("MatMul", x, net.weights(WIDTH, WIDTH, scale=WIDTH**-0.5)) for _ in range(3))
    scale = (WIDTH + 1 if variant == "scale" else WIDTH) ** -0.5
    key = net("Transpose", key, perm=[0, 2, 1])
    if variant == "query scaled":
        scores = net("MatMul", net("Mul", query, scale), key)
    else:
        scores = net("Mul", net("MatMul", query, key), scale)
    if variant == "loses bits":
        scores = net("Sub", net("Add", scores, 1e4), 1e4)
    if variant == "softmax spelled out":
        powers = net("Exp", net("Sub", scores, net("ReduceMax", scores, axes=[-1])))
        return net("MatMul", net("Div", powers, net("ReduceSum", powers, [-1])), value)
    return net("MatMul", net("Softmax", scores, axis=1 if variant == "softmax axis" else -1), value)


def recurrence(net: Net, x: str, variant: str) -> str:
    matrix, start = net.weights(WIDTH, WIDTH, scale=0.5 * WIDTH**-0.5), net.weights(1, WIDTH, scale=0.5)

    def step(position: Any, state: Any) -> str:
        total = net("Add", net("Gather", x, position, axis=1), net("MatMul", state, matrix))
        return net("Softsign" if variant == "activation" else "Tanh", total)

    if variant == "unrolled":
        states: list[Any] = [start]
        for position in range(TOKENS):
            states.append(step(position, states[-1]))
        return net("Reshape", net("Concat", *states[1:], axis=0), SEQUENCE)
    first = len(net.nodes)
    counter, going, state = (f"{name}_{len(net.names)}" for name in ("position", "going", "state"))
    updated = step(counter, state)
    results = [net("Identity", going), updated, net("Identity", updated)]
    types = [(TensorProto.INT64, []), (TensorProto.BOOL, []), *[(TensorProto.FLOAT, [1, WIDTH])] * 2]
    inputs = [helper.make_tensor_value_info(name, *types[i]) for i, name in enumerate((counter, going, state))]
    outputs = [helper.make_tensor_value_info(name, *types[i + 1]) for i, name in enumerate(results)]
    body = helper.make_graph(net.nodes[first:], "body", inputs, outputs)
    del net.nodes[first:]
    return net("Reshape", net("Loop", TOKENS, True, start, outputs=2, body=body), SEQUENCE)


@dataclass(frozen=True)
class Layer:
    build: Callable[[Net, str, str], str]
    rewrites: tuple[str, ...]
    faults: tuple[str, ...]


CONV_NORM = Layer(conv_norm, ("folded",), ("one channel 1% off", "kernel transposed", "pads on one side", "epsilon"))
LEAKY = Layer(leaky, ("as a maximum",), ("slope",))
AVERAGE = Layer(average, ("as a convolution",), ("padding not counted",))
PADDED_MAXIMUM = Layer(padded_maximum, ("padded as NHWC",), ("zero pad fused",))
SWISH = Layer(swish, ("as a quotient",), ("hard sigmoid",))
DENSE = Layer(dense, ("as Gemm", "in two halves"), ("weights in f16", "one bias off"))
LAYER_NORM = Layer(layer_norm, ("spelled out",), ("epsilon",))
GELU = Layer(gelu, ("regrouped",), ("tanh approximation",))
ATTENTION = Layer(attention, ("query scaled", "softmax spelled out"), ("scale", "softmax axis", "loses bits"))
RECURRENCE = Layer(recurrence, ("unrolled",), ("activation",))

LAYERS: dict[tuple[int, ...], list[Layer]] = {
    IMAGE: [CONV_NORM, CONV_NORM, LEAKY, AVERAGE, PADDED_MAXIMUM, SWISH],
    SEQUENCE: [DENSE, DENSE, LAYER_NORM, GELU, ATTENTION, RECURRENCE],
}

HEADS: dict[str, Callable[[Net, str, int], str]] = {
    "plain": lambda net, x, _: x,
    "tiny": lambda net, x, _: net("Mul", x, 1e-5),
    "large": lambda net, x, _: net("Mul", x, 3e4),
    "mixed": lambda net, x, length: net("Mul", x, np.where(np.arange(length) < 4, 1e3, 1e-2)),
    "softmax": lambda net, x, _: net("Softmax", net("Mul", x, 3.0)),
}


@dataclass(frozen=True)
class Block:
    layer: Layer
    variant: str = ""
    is_residual: bool = False


def network(
    shape: tuple[int, ...], blocks: Sequence[Block], head: str = "plain", seed: int = 0, named: bool = True
) -> tuple[onnx.ModelProto, list[list[str]]]:
    """Returns the model, and the names of each block's nodes. Unless `named`, these do not tell the block."""
    net = Net()
    x, members = "x", []
    for index, block in enumerate(blocks):
        net.random = np.random.default_rng([seed, index])
        net.prefix = f"{index}/{block.layer.build.__name__}/" if named else ""
        first = len(net.names)
        y = block.layer.build(net, x, block.variant)
        members.append(net.names[first:])
        x = net("Add", x, y) if block.is_residual else y
    net.prefix = ""
    net.nodes.append(helper.make_node("Identity", [HEADS[head](net, x, shape[-1])], ["y"], "output"))
    ports = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)] for name in "xy")
    graph = helper.make_graph(net.nodes, "network", next(ports), next(ports), net.constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), members
