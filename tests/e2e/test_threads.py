"""Models with enough work to be spread over threads in each way that the runtime has. `tests/fuzz/run races` runs these
under ThreadSanitizer.
"""

import h5py
import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import numpy_helper
from small_cases import save_h5, save_model

WIDTH = 96
WEIGHTS = {**{f"w{i}": (WIDTH, WIDTH) for i in range(6)}, "k0": (16, 16, 3, 3), "k1": (16, 1, 3, 3)}

# Each makes y from x, which has n rows.
BODIES = {
    "towers": "\n".join(
        f"a{i} = MatMul(x, w{i})  b{i} = Tanh(a{i})  c{i} = MatMul(b{i}, w{5 - i})  d{i} = Softmax(c{i})"
        for i in range(6)
    )
    + "\ny = Concat<axis = 1>(d0, d1, d2, d3, d4, d5)",
    "independent iterations with a branch": f"""
        y = Scan(x) <num_scan_inputs = 1, body = step (float[{WIDTH}] row) => (float[{WIDTH}] out) {{
          top = ReduceMax<keepdims = 0>(row)
          bottom = ReduceMin<keepdims = 0>(row)
          depth = Neg(bottom)
          is_high = Greater(top, depth)
          out = If(is_high) <then_branch = t () => (float[{WIDTH}] high) {{ high = MatMul(row, w0) }},
                             else_branch = e () => (float[{WIDTH}] low) {{ low = MatMul(row, w1) }}>
        }}>""",
    "recurrence": f"""
        start = ReduceMax<axes = [0], keepdims = 0>(x)
        last, y = Scan(start, x) <num_scan_inputs = 1, body = step (float[{WIDTH}] h, float[{WIDTH}] row)
                                                            => (float[{WIDTH}] next, float[{WIDTH}] out) {{
          a = MatMul(row, w0)
          b = MatMul(h, w1)
          c = Add(a, b)
          next = Sigmoid(c)
          out = MatMul(next, w2)
        }}>""",
    "shapes that depend on the data": """
        tops = ReduceMax<axes = [1], keepdims = 0>(x)
        limit = Constant<value = float {2.4}>()
        is_high = Greater(tops, limit)
        rows = Compress<axis = 0>(x, is_high)
        a = MatMul(rows, w0)
        b = MatMul(rows, w1)
        c = MatMul(x, w2)
        d = MatMul(x, w3)
        y = Concat<axis = 0>(a, b, c, d)""",
    "convolutions": """
        shape = Constant<value = int64[4] {1, 16, -1, 24}>()
        image = Reshape(x, shape)
        a = Conv<pads = [1, 1, 1, 1]>(image, k0)
        b = Relu(a)
        c = Conv<pads = [1, 1, 1, 1], group = 16>(b, k1)
        d = Add(c, image)
        y = MaxPool<kernel_shape = [2, 2]>(d)""",
}
ROWS = {"one sample": [128], "a batch": [16] * 21, "many plans": [16, 64, 32, 128, 64, 16, 96]}


def save_with_reference(folder, body, rows):
    random = np.random.default_rng(0)
    path = save_model(folder / "model.onnx", f"g (float[n,{WIDTH}] x) => (float[] y) {{ {body} }}")
    model = onnx.load(path)
    for name, shape in WEIGHTS.items():
        model.graph.initializer.append(numpy_helper.from_array(random.normal(0, 0.1, shape).astype("f4"), name))
    onnx.save(model, path)
    session, tensors = ort.InferenceSession(path), {}
    for index, count in enumerate(rows):
        x = tensors[f"samples/{index}/inputs/x"] = random.normal(size=(count, WIDTH)).astype("f4")
        (tensors[f"samples/{index}/outputs/y"],) = session.run(None, {"x": x})
    return path, save_h5(folder / "reference.h5", tensors)


@pytest.mark.parametrize("rows", ROWS.values(), ids=ROWS)
@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_threads_change_neither_the_verdict_nor_a_bit(assay, tmp_path, body, rows):
    model, reference = save_with_reference(tmp_path, body, rows)
    assay("check", model, reference, "--threads", 4, "--trace", "trace.json")
    assay("run", model, "--data", reference, "--threads", 1, "-o", "serial.h5")
    assay("check", model, "serial.h5", "--threads", 4, "--rtol", 0, "--atol", 0)
    with h5py.File(reference, "r+") as file:
        file[f"samples/{len(rows) - 1}/outputs/y"][...] *= 1.01
    assay("check", model, reference, "--threads", 4, code=1)
