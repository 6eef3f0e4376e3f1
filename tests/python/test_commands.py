import pickle
from pathlib import Path

import assay
import h5py
import numpy as np
import onnx
import onnxruntime
import pytest

SAMPLES = [{"x": np.random.default_rng(seed).normal(size=(6, 4)).astype(np.float32)} for seed in range(3)]


def test_checks_a_folder(demo):
    report = assay.check(demo)
    assert not report
    assert [model.verdict for model in report.models] == ["fail", "pass", "pass", "pass"]
    assert report.culprit.node in repr(report)
    assert pickle.loads(pickle.dumps(report)).models == report.models
    assert "<script" not in report._repr_html_()


def test_checks_arrays_in_memory(dense, weight):
    x = SAMPLES[0]["x"]
    y = np.maximum(x @ weight, np.float32(0.1) * (x @ weight))
    assert assay.check(dense(), {"x": x, "y": y})
    report = assay.check(assay.load(dense()), [assay.Sample({"x": x}, {"y": y + np.float32(0.5)})])
    assert report.verdict == "fail"
    assert report.tensors[0].max_abs_error == pytest.approx(0.5, abs=1e-5)
    with pytest.raises(assay.Error, match="nothing was compared"):
        assay.check(dense(), [assay.Sample({"x": x})])


def test_diff_names_the_node(dense):
    assay.assert_equivalent(dense(), dense())
    assert assay.diff(dense(), dense(0.11), SAMPLES).culprit.node == "activation"
    with pytest.raises(AssertionError, match="activation"):
        assay.assert_equivalent(dense(), dense(0.11))


def test_diff_compares_tensors():
    assert assay.diff({"y": np.ones(3)}, {"y": np.ones(3) + 1e-3}, atol=2e-3)
    assert not assay.diff({"y": np.ones(3)}, {"y": np.ones(3) + 1e-3}, atol=5e-4)


@pytest.mark.parametrize("bad", [np.inf, np.nan, -1.0])
def test_a_tolerance_must_be_a_finite_number(bad):
    for options in ({"atol": bad}, {"rtol": bad}, {"tolerances": {"y": (0.0, bad)}}):
        with pytest.raises(assay.Error, match="finite number"):
            assay.diff({"y": np.ones(3)}, {"y": np.zeros(3)}, **options)


def test_converts(dense):
    conversion = assay.convert(dense(), "out.onnx")
    assert conversion and conversion.check
    want, got = (
        onnxruntime.InferenceSession(m).run(None, SAMPLES[0]) for m in (dense().SerializeToString(), "out.onnx")
    )
    np.testing.assert_allclose(got, want, rtol=1e-6)


@pytest.mark.parametrize(("runtime", "setting"), [("onnxruntime", "optimizations off"), ("openvino", "f32")])
def test_records_with_intermediates(dense, weight, runtime, setting):
    onnx.save(dense(), "model.onnx")
    assay.record("model.onnx", SAMPLES, "reference.h5", runtime=runtime, keep="prod*")
    with h5py.File("reference.h5") as file:
        assert setting in str(file.attrs["producer"])
        np.testing.assert_allclose(file["samples/2/tensors/product"], SAMPLES[2]["x"] @ weight, atol=1e-5)
    assert [(tensor.name, tensor.verdict) for tensor in assay.check("model.onnx").tensors] == [
        ("y", "pass"),
        ("product", "pass"),
    ]


def test_records_generated_inputs_and_functions(dense, weight):
    assay.record(dense(), 4, "generated.h5")
    assert assay.check(dense(), "generated.h5").models[0].samples == 4
    assay.record(lambda x: np.maximum(x @ weight, 0), SAMPLES, "relu.h5")
    assert assay.check(dense(0.0), "relu.h5")
    assert not assay.check(dense(0.1), "relu.h5")


def test_named_results_keep_their_names_in_any_order():
    assay.record(lambda x: {"a": x, "b": -x}, SAMPLES, "reference.h5", output_names=["b", "a"])
    with h5py.File("reference.h5") as file:
        np.testing.assert_array_equal(file["samples/0/outputs/a"], SAMPLES[0]["x"])


def test_a_failed_recording_keeps_the_old_file():
    Path("reference.h5").write_text("old")
    with pytest.raises(assay.Error, match="output_names"):
        assay.record(lambda x: (x, x), SAMPLES, "reference.h5")
    assert [path.name for path in Path().iterdir()] == ["reference.h5"]
    assert Path("reference.h5").read_text() == "old"


def test_the_fixture_records_only_when_asked(pytester, dense):
    onnx.save(dense(), pytester.path / "model.onnx")
    pytester.makepyfile("def test_model(assay_reference): assay_reference('model.onnx')")
    plugin = "--disable-plugin-autoload", "-p", "assay.pytest_plugin"
    pytester.runpytest(*plugin).stdout.fnmatch_lines(["*is missing*", "*1 failed*"])
    pytester.runpytest(*plugin, "--assay-record").assert_outcomes(passed=1)
    pytester.runpytest(*plugin).assert_outcomes(passed=1)
    onnx.save(dense(0.11), pytester.path / "model.onnx")
    pytester.runpytest(*plugin).assert_outcomes(failed=1)
