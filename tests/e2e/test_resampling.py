"""Every mode of Resize, GridSample and RoiAlign against ONNX Runtime."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

COORDINATES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


def floats(values):
    return np.array(values, np.float32)


def resize_nodes(rng):
    filters = [{"mode": "nearest", "nearest_mode": rounding} for rounding in ROUNDINGS]
    filters += [{"mode": "linear"}, {"mode": "cubic"}, {"mode": "cubic", "cubic_coeff_a": -0.5, "exclude_outside": 1}]
    for attributes, coordinates in itertools.product(filters, COORDINATES):
        attributes = {**attributes, "coordinate_transformation_mode": coordinates}
        yield [None, floats([1, 1, *rng.choice([0.5, 0.6, 0.7, 1.3, 2, 3], 2)])], attributes
        yield [None, None, np.array([2, 3, *rng.integers(1, 50, 2)])], attributes
        yield [None, None, np.array([2, 3, 1, 5])], attributes
    for mode in ["linear", "cubic"]:
        yield [None, floats([1, 1, 0.3, 0.6])], {"mode": mode, "antialias": 1}
        yield [None, None, np.array([2, 3, 21, 4])], {"mode": mode, "antialias": 1, "exclude_outside": 1}
    for mode, policy in itertools.product(["nearest", "linear"], ["not_larger", "not_smaller"]):
        yield [None, None, np.array([9, 9])], {"mode": mode, "axes": [2, 3], "keep_aspect_ratio_policy": policy}
    for mode in ["nearest", "linear", "cubic"]:
        crop = {"mode": mode, "coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.0}
        yield [floats([0, 0, 0.2, -0.3, 1, 1, 1.3, 0.8]), None, np.array([2, 3, 6, 9])], crop
    yield [None, floats([1, 2, 1.5, 1])], {"mode": "linear"}


def grid_sample_nodes(rng):
    modes = itertools.product(["linear", "nearest", "cubic"], ["zeros", "border", "reflection"], [0, 1])
    for mode, padding, corners in modes:
        grid = floats(rng.uniform(-3.5, 3.5, (2, 9, 11, 2)))
        yield [grid], {"mode": mode, "padding_mode": padding, "align_corners": corners}


def roi_align_nodes(rng):
    for mode, ratio, coordinates in itertools.product(["avg", "max"], [0, 1, 3], ["half_pixel", "output_half_pixel"]):
        corners = rng.uniform(-6, 20, (6, 2))
        boxes = floats(np.hstack([corners, corners + rng.uniform(0.1, 20, (6, 2))]))
        attributes = {"mode": mode, "sampling_ratio": ratio, "coordinate_transformation_mode": coordinates}
        yield (
            [boxes, rng.integers(0, 2, 6)],
            {**attributes, "output_height": 2, "output_width": 3, "spatial_scale": 0.5},
        )


def model_of(op, cases, shape):
    nodes, constants = [], []
    for index, (operands, attributes) in enumerate(cases):
        names = ["" if operand is None else f"c{index}_{i}" for i, operand in enumerate(operands)]
        constants += [numpy_helper.from_array(operands[i], name) for i, name in enumerate(names) if name]
        label = "_".join(map(str, [index, *attributes.values()]))
        nodes.append(helper.make_node(op, ["x", *names], [label], **attributes))
    inputs = [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)]
    outputs = [helper.make_tensor_value_info(node.output[0], onnx.TensorProto.FLOAT, None) for node in nodes]
    graph = helper.make_graph(nodes, op, inputs, outputs, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)


@pytest.mark.parametrize(
    ("op", "cases"), [("Resize", resize_nodes), ("GridSample", grid_sample_nodes), ("RoiAlign", roi_align_nodes)]
)
def test_agrees_with_onnx_runtime(assay, tmp_path, op, cases):
    rng = np.random.default_rng(1)
    x = floats(rng.uniform(-1, 1, (2, 3, 14, 10)))
    model = model_of(op, cases(rng), x.shape)
    onnx.save(model, tmp_path / "model.onnx")
    results = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    outputs = {output.name: result for output, result in zip(model.graph.output, results, strict=True)}
    np.savez(tmp_path / "reference.npz", x=x, **outputs)
    assay("check", "model.onnx", "reference.npz", "--atol", "2e-5")
    assay("check", "model.onnx", "reference.npz")
