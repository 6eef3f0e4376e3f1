"""OpenVINO's CPU plugin is the judge of what assay reads from IR, and of what it writes."""

import h5py
import numpy as np
import openvino as ov
import pytest
from openvino_layers import LAYERS, build, weights

CORE = ov.Core()


def run_in_openvino(path, data):
    compiled = CORE.compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1})
    return compiled(data)


def assert_both_forms_give(assay, source, data, expected):
    written = source.with_name("written.xml")
    assay("convert", source, "-o", written, "--passes", "none", "--no-check")
    results = run_in_openvino(written, data)
    for name, want in expected.items():
        assert results[name].shape == np.shape(want)
        np.testing.assert_allclose(results[name], want, rtol=1e-4, atol=1e-5)

    with h5py.File(source.with_name("reference.h5"), "w") as file:
        for role, tensors in [("inputs", data), ("outputs", expected)]:
            for name, tensor in tensors.items():
                file[f"samples/0/{role}/{name}"] = tensor
    for model in [source, written]:
        assay("check", model, source.with_name("reference.h5"), "--rtol", "1e-4", "--atol", "1e-5")


@pytest.mark.parametrize("name", LAYERS)
def test_layer_is_read_and_written_as_openvino_runs_it(assay, tmp_path, name):
    model, data = build(*LAYERS[name])
    source = tmp_path / "model.xml"
    ov.save_model(model, source, compress_to_fp16=False)
    expected = {port.any_name: tensor for port, tensor in run_in_openvino(source, data).items()}
    assert_both_forms_give(assay, source, data, expected)


def ceil_mode_average(x):
    """Windows of 3 with stride 2 over 4 positions and one zero on each side; the last one overhangs."""
    return np.stack([x[..., :2].sum(-1) / 3, x[..., 1:].sum(-1) / 3, x[..., 3] / 2], -1)


# Core ops for which IR has no layer, or one that means something else: text IR, and the same in NumPy.
LOWERINGS = {
    "Expm1(%x)": np.expm1,
    "Log1p(%x)": np.log1p,
    "Reciprocal(%x)": np.reciprocal,
    "Atan2(%x, [1.0, -1.0, 0.0, -2.0])": lambda x: np.arctan2(x, np.float32([1, -1, 0, -2])),
    "FloorDiv(%x, 0.25)": lambda x: x // np.float32(0.25),
    "LeakyRelu(%x; alpha=0.5)": lambda x: np.maximum(x, x / 2),
    "PRelu(%x, [1.0, 2.0, 3.0, 4.0])": lambda x: np.where(x < 0, x * np.float32([1, 2, 3, 4]), x),
    "Clip(%x, 0.5, -0.5)": lambda x: np.full_like(x, -0.5),
    "ArgMin(%x; axis=0)": lambda x: x.argmin(0),
    "ArgMax(Sign(%x); axis=-1, last=1)": lambda x: 3 - np.sign(x)[..., ::-1].argmax(-1),
    'Pad(%x, [0, 1, -1, 0, 6, 2], 0.0; mode="wrap")': lambda x: np.pad(x[..., 1:], [(0, 0), (1, 6), (0, 2)], "wrap"),
    "GatherElements(%x, [[[3, 0]]]; axis=2)": lambda x: x[:1, :1, [3, 0]],
    "SparseToDense([2, 0], [3], ReduceMax(%x, [0, 1, 2]), 7.0)": lambda x: np.float32([x.max(), 7, x.max()]),
    "AveragePool(%x; kernel=[3], strides=[2], pads=[1, 1], ceil_mode=1, count_pads=1)": ceil_mode_average,
    'ConvTranspose(%x, 1:f32[4,1,1]; strides=[2], auto_pad="same_upper")': lambda x: np.kron(
        x.sum(1, keepdims=True), np.float32([1, 0])
    ),
    "If(Less(%n, 2)) () { return Neg(%x) } () { return %x }": lambda x: x,
    "Loop(Sub(%n, 9), true, %x; carried=1, sliced=0) (%i: i64[], %a: f32[2,4,4]) { return true, Neg(%x) }": lambda x: x,
    "Loop(Sub(%n, 3), true, %x; carried=0, sliced=1) (%i: i64[], %r: f32[4,4]) { return true, Neg(%r) }": lambda x: x[
        :0
    ],
    "Loop(2, true, %x; carried=0, sliced=1) (%i: i64[], %row: f32[4,4]) { return true, Neg(%row) }": np.negative,
}


def write_text_model(folder, body):
    source = folder / "model.ir"
    source.write_text(f"graph(%x: f32[2,4,4], %n: i64[]) {{\n{body}\nreturn %y\n}}")
    return source, {"x": weights(2, 4, 4, low=-0.9), "n": np.array(3)}


@pytest.mark.parametrize("text", LOWERINGS)
def test_lowering(assay, tmp_path, text):
    source, data = write_text_model(tmp_path, f"%y = {text}")
    assert_both_forms_give(assay, source, data, {"y": LOWERINGS[text](data["x"])})


def test_loop_that_swaps_its_values(assay, tmp_path):
    loop = "Loop(%n, true, %x, Neg(%x); carried=2, sliced=0) (%i: i64[], %a: f32[2,4,4], %b: f32[2,4,4])"
    source, data = write_text_model(tmp_path, f"%z, %y = {loop} {{ return true, %b, Identity(%a) }}")
    assert_both_forms_give(assay, source, data, {"y": data["x"]})
