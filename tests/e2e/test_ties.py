"""Faults that are smaller than what ties do to the outputs."""

import shutil
import sys

import h5py
import numpy as np
import onnx
import onnxruntime as ort
import openvino as ov
import pytest
from conftest import ROOT
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization
from small_cases import save_h5, save_model

sys.path.insert(0, str(ROOT / "datasets"))

from wrong_scales import save_scaled

Feeds = list[dict[str, np.ndarray]]


class Network:
    """Builds a graph from 'x' to 'y' with seeded weights."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self.random = np.random.default_rng(1)

    def add(self, op: str, inputs: list[str], name: str, **attributes: object) -> str:
        self.nodes.append(helper.make_node(op, inputs, [name], name=name, **attributes))
        return name

    def weight(self, name: str, *shape: int, fan_in: int) -> str:
        values = self.random.standard_normal(shape) * (2 / fan_in) ** 0.5
        self.weights.append(numpy_helper.from_array(values.astype(np.float32), f"{name}_w"))
        return f"{name}_w"

    def dense(self, x: str, name: str, inputs: int, outputs: int) -> str:
        return self.add("MatMul", [x, self.weight(name, inputs, outputs, fan_in=inputs)], name)

    def conv(self, x: str, name: str, inputs: int, outputs: int) -> str:
        weight = self.weight(name, outputs, inputs, 3, 3, fan_in=9 * inputs)
        return self.add("Relu", [self.add("Conv", [x, weight], name, pads=[1] * 4)], f"{name}_relu")

    def model(self, shape: list[int]) -> onnx.ModelProto:
        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)
        y = helper.make_tensor_value_info("y", TensorProto.FLOAT, [None, None])
        graph = helper.make_graph(self.nodes, "g", [x], [y], self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def feeds(shape: list[int], samples: int, seed: int = 0) -> Feeds:
    random = np.random.default_rng(seed)
    return [{"x": random.standard_normal(shape).astype(np.float32)} for _ in range(samples)]


def record(model, path, inputs: Feeds) -> None:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(model, options)
    with h5py.File(path, "w") as file:
        for index, feed in enumerate(inputs):
            file[f"samples/{index}/inputs/x"] = feed["x"]
            file[f"samples/{index}/outputs/y"] = session.run(None, feed)[0]


def save_dynamic(folder, rows: int, width: int, mixes_rows: bool):
    """Residual layers that quantize their own inputs, on so many values that every sample has ties."""
    net, x = Network(), "x"
    for layer in range(6):
        if mixes_rows:
            x = net.add("Transpose", [x], f"turned{layer}")
        wide = net.add("Tanh", [net.dense(x, f"up{layer}", width, 256)], f"tanh{layer}")
        x = net.add("Add", [x, net.dense(wide, f"down{layer}", 256, width)], f"sum{layer}" if layer < 5 else "y")
    quantization.quantize_dynamic(
        net.model([rows, width]), folder / "int8.onnx", weight_type=quantization.QuantType.QUInt8
    )
    record(folder / "int8.onnx", folder / "reference.h5", feeds([rows, width], 3))
    return folder


@pytest.fixture(scope="module")
def dynamic(tmp_path_factory):
    return save_dynamic(tmp_path_factory.mktemp("dynamic"), 256, 256, mixes_rows=True)


@pytest.fixture(scope="module")
def rowwise(tmp_path_factory):
    return save_dynamic(tmp_path_factory.mktemp("rowwise"), 1024, 64, mixes_rows=False)


@pytest.fixture(scope="module")
def static(tmp_path_factory):
    """A classifier with QuantizeLinear and DequantizeLinear around each op, the last one too."""
    folder, net, shape = tmp_path_factory.mktemp("static"), Network(), [1, 3, 64, 64]
    x = net.conv("x", "stem", 3, 24)
    for layer in range(4):
        x = net.add("Add", [x, net.conv(net.conv(x, f"a{layer}", 24, 24), f"b{layer}", 24, 24)], f"sum{layer}")
        if layer < 2:
            x = net.add(("MaxPool", "AveragePool")[layer], [x], f"pool{layer}", kernel_shape=[2, 2], strides=[2, 2])
    net.dense(net.add("Flatten", [net.add("GlobalAveragePool", [x], "mean")], "flat"), "y", 24, 100)

    class Calibration(quantization.CalibrationDataReader):
        remaining = iter(feeds(shape, 4, seed=9))

        def get_next(self):
            return next(self.remaining, None)

    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(
        net.model(shape), folder / "int8.onnx", Calibration(), activation_type=unsigned, weight_type=unsigned
    )
    record(folder / "int8.onnx", folder / "reference.h5", feeds(shape, 8))
    return folder


@pytest.mark.parametrize("kind", ["dynamic", "rowwise", "static"])
def test_a_sound_quantized_model_passes(assay, request, kind):
    folder = request.getfixturevalue(kind)
    assert "is a tie" in assay("check", folder / "int8.onnx", folder / "reference.h5").stdout
    ov.save_model(ov.convert_model(folder / "int8.onnx"), assay.folder / "int8.xml", compress_to_fp16=False)
    assay("diff", folder / "int8.onnx", "int8.xml", "--data", folder / "reference.h5", "--samples", 2)


def test_a_tie_that_all_samples_share_counts_once(assay, rowwise):
    """A saturated Tanh has the zero point 127.5 in every sample, and OpenVINO rounds that the other way."""
    compiled = ov.Core().compile_model(rowwise / "int8.onnx", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    x = np.stack([feed["x"] for feed in feeds([1024, 64], 8)])
    save_h5(assay.folder / "reference.h5", {"inputs/x": x, "outputs/y": np.stack([compiled(each)[0] for each in x])})
    assay("check", rowwise / "int8.onnx", "reference.h5")


@pytest.mark.parametrize("layer", ["up3", "down4"])
def test_a_wrong_scale_stands_out_from_the_ties(assay, tmp_path, dynamic, layer):
    save_scaled(dynamic / "int8.onnx", f"{layer}_w_scale", 1.0015, tmp_path / "wrong.onnx")
    said = [
        assay("check", "wrong.onnx", dynamic / "reference.h5", "--threads", threads, code=1).stdout.splitlines()[1:]
        for threads in (1, 3)
    ]
    assert said[0] == said[1]
    assert f"as if the scale at Mul '{layer}_" in said[0][0]
    assert "% smaller" in said[0][0]


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        (lambda y: y * np.where(np.arange(256) == 5, 1.01, 1), "as if index 5 of axis 1 were"),
        (lambda y: y - 0.01 * y.std() * (np.arange(256) == 7), "is lower at index 7 of axis 1"),
        (lambda y: y + 0.002 * y.std() * np.random.default_rng(0).choice([-1, 1], 256), "as by a wrong bias"),
    ],
    ids=["gain", "offset", "bias"],
)
def test_a_wrong_channel_or_bias_stands_out_from_the_ties(assay, tmp_path, dynamic, fault, said):
    with h5py.File(shutil.copy(dynamic / "reference.h5", tmp_path), "r+") as file:
        for sample in file["samples"].values():
            sample["outputs/y"][...] = fault(sample["outputs/y"][...])
    assert said in assay("check", dynamic / "int8.onnx", "reference.h5", code=1).stdout


def test_a_wrong_scale_shows_through_a_quantized_output(assay, tmp_path, static):
    save_scaled(static / "int8.onnx", "a1_w_scale", 1.02, tmp_path / "wrong.onnx")
    assay("check", "wrong.onnx", static / "reference.h5", code=1)


@pytest.mark.parametrize(
    ("kind", "scale", "factor", "culprit"),
    [
        ("dynamic", "down2_w_scale", 1.0002, "down2"),
        ("static", "a1_w_scale", 1.0002, "a1"),
        ("static", "sum0_scale", 1.002, "sum0"),
    ],
)
def test_a_source_shows_a_far_smaller_fault_and_its_node(assay, request, tmp_path, kind, scale, factor, culprit):
    folder = request.getfixturevalue(kind)
    save_scaled(folder / "int8.onnx", scale, factor, tmp_path / "wrong.onnx")
    model = assay.json(
        "diff", folder / "int8.onnx", "wrong.onnx", "--data", folder / "reference.h5", "--samples", 3, code=1
    )["models"][0]
    assert model["culprit"]["node"].startswith(culprit)


@pytest.mark.parametrize(("factor", "code"), [(1, 0), (1.05, 1), (1.001, 1)])
def test_a_result_that_follows_from_ties_is_one_of_their_outcomes(assay, tmp_path, factor, code):
    save_model(
        tmp_path / "model.onnx",
        f"""g (float[20] x) => (float[20] y) <float three = {{3}}, float weight = {{{0.7 * factor}}}> {{
              scaled = Mul(x, three)
              whole = Round(scaled)
              y = Mul(whole, weight)
            }}""",
    )
    random = np.random.default_rng(0)
    below = np.arange(1, 21)
    halves = ((below + 0.5) / 3).astype(np.float32)
    # Inputs whose product is exact would be no ties: they must round to even.
    near = [np.nextafter(halves, np.float32(side)) for side in (0, 9)]
    x = np.where(near[0] * np.float32(3) != below + 0.5, near[0], near[1])
    y = (below + random.integers(0, 2, 20)) * np.float32(0.7)
    save_h5(tmp_path / "reference.h5", {"inputs/x": x, "outputs/y": y.astype(np.float32)})
    assay("check", "model.onnx", "reference.h5", code=code)


@pytest.mark.parametrize("lowered", [(0, 0, 0), (1, 0, 1), (1, 1, 1)])
@pytest.mark.parametrize(("factor", "code"), [(1, 0), (1.0001, 1)])
def test_a_few_large_ties_hide_no_small_fault(assay, tmp_path, lowered, factor, code):
    """As in T5, whose buckets of relative positions have their borders at whole distances."""
    save_model(
        tmp_path / "model.onnx",
        f"""g (float[3] distances, float[12, 512] table, float[512] x) => (float[512] y)
            <float ln2 = {{{np.log(2)}}}, float gain = {{{0.7 * factor}}}, int64[1] first = {{0}}> {{
              logs = Log(distances)
              octaves = Div(logs, ln2)
              buckets = Cast<to = 7>(octaves)
              biases = Gather(table, buckets)
              bias = ReduceSum<keepdims = 0>(biases, first)
              scaled = Mul(x, gain)
              sum = Add(scaled, bias)
              y = Tanh(sum)
            }}""",
    )
    random = np.random.default_rng(0)
    x, table = np.float32(random.standard_normal(512)), np.float32(0.02 * random.standard_normal((12, 512)))
    octaves = np.array([3, 6, 9])
    y = np.tanh(0.7 * np.float64(x) + table[octaves - lowered].sum(0))
    np.savez(tmp_path / "reference.npz", distances=np.float32(2**octaves), table=table, x=x, y=np.float32(y))
    assay("check", "model.onnx", "reference.npz", code=code)
