import os
import signal
import threading
from pathlib import Path

import assay
import numpy as np
import pytest


def leaky(x):
    return np.where(x < 0, 0.1 * x, x)


def load_text(text):
    Path("model.ir").write_text(text)
    return assay.load("model.ir")


X = np.random.default_rng(1).normal(size=(5, 4)).astype(np.float32)


@pytest.mark.parametrize("x", [X, np.asfortranarray(X), X.astype(np.float64), X.astype(">f4"), X[::-2], X.tolist()])
def test_runs_arrays_as_users_have_them(dense, weight, x):
    model = assay.load(dense())
    assert model.inputs == {"x": "f32[n,4]"}
    np.testing.assert_allclose(model.run({"x": x})["y"], leaky(np.asarray(x) @ weight), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_stacked_samples_keep_their_bits(dense, dtype):
    model = assay.load(dense())
    stacked = np.random.default_rng(2).normal(size=(300, 2, 4)).astype(dtype)
    expected = [model.run({"x": x})["y"] for x in stacked]
    np.testing.assert_array_equal(model.run_stacked({"x": stacked})["y"], expected)


def test_results_share_nothing_with_weights_or_inputs():
    model = load_text("graph(%x: f32[2]) { %w = Identity([1.0, 2.0]) \n return %w, %x }")
    x = np.zeros(2, np.float32)
    for result in model.run({"x": x}).values():
        result[:] = 9
    assert [result.tolist() for result in model.run({"x": x}).values()] == [[1, 2], [0, 0]]


def test_errors_carry_the_programs_message(dense):
    with pytest.raises(assay.Error, match=r"missing\.onnx"):
        assay.load("missing.onnx")
    with pytest.raises(assay.Error, match=r"must be f32\[n,4\], but is f32\[5,3\]"):
        assay.load(dense()).run({"x": X[:, :3]})
    with pytest.raises(assay.Error, match="array of numbers"):
        assay.load(dense()).run({"x": np.array(["text"])})
    with pytest.raises(TypeError, match="no option 'tolerance'"):
        assay.load(dense(), tolerance=1)


def test_ctrl_c_ends_a_run_while_other_threads_go_on():
    model = load_text("""graph(%n: i64[]) {
      %y = Loop(%n, true, 0:f32[256,256]; carried=1, sliced=0) (%i: i64[], %h: f32[256,256]) {
        return true, Tanh(MatMul(%h, %h))
      }
      return %y
    }""")
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        model.run({"n": np.array(50_000_000)})
    assert not model.run({"n": np.array(2)})["y"].any()
