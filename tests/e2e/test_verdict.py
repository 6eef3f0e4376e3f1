"""Verdicts on small networks, against references from ONNX Runtime."""

import resource
import sys

import h5py
import numpy as np
import onnx
import onnxruntime as ort
import openvino as ov
import pytest
from conftest import ROOT
from small_cases import save_h5, save_model

sys.path.insert(0, str(ROOT / "datasets"))

import mutations
from recipes import synthetic as net
from recipes.recording import noise, record_onnx
from recipes.synthetic import Block

FAULTY_DEMO = ROOT / "datasets/demo/faulty/transformer_gelu"


def test_mutations_are_caught_and_located(assay, tmp_path):
    rates = mutations.measure(assay.path, tmp_path, range(25))
    assert rates["with_source"]["false_alarms"] == []
    assert rates["with_source"]["missed"] == rates["without_source"]["missed"] == []
    assert rates["with_source"]["located"] == rates["with_source"]["caught"] > 20


def test_demo_zoo(assay):
    assert len(assay.json("check", ROOT / "datasets/demo/sound")["models"]) == 3
    model = assay.json("check", FAULTY_DEMO, code=1)["models"][0]
    assert "gelu" in model["culprit"]["source_node"]


@pytest.mark.parametrize("variant", ["", "one channel 1% off"])
def test_ir_with_folded_and_compressed_weights(assay, tmp_path, variant):
    def network(variant):
        return net.network(net.IMAGE, [Block(net.CONV_NORM), Block(net.SWISH), Block(net.CONV_NORM, variant)])[0]

    onnx.save(network(""), tmp_path / "model.onnx")
    record_onnx(tmp_path, [{"x": noise(*net.IMAGE, seed=seed)} for seed in range(2)])
    (tmp_path / "model.onnx").rename(tmp_path / "source.onnx")
    onnx.save(network(variant), tmp_path / "changed.onnx")
    ov.save_model(ov.convert_model(tmp_path / "changed.onnx"), tmp_path / "model.xml", compress_to_fp16=True)

    for command in (["check", "model.xml"], ["diff", "source.onnx", "model.xml"]):
        model = assay.json(*command, code=1 if variant else 0)["models"][0]
        assert any("replaced by the source's" in note for note in model["notes"])
        assert model["culprit"]["source_node"].startswith("2/conv_norm") if variant else model["culprit"] is None

    (tmp_path / "source.onnx").unlink()
    if not variant:
        assert "counts as noise" in assay("check", "model.xml").stdout


@pytest.fixture
def logits(tmp_path):
    """Two samples of four million outputs each, and what the formula gives in f64."""
    save_model(
        tmp_path / "m.onnx", "g (float[250, 16] x, float[16, 16001] w) => (float[250, 16001] y) { y = MatMul(x, w) }"
    )
    x, w = noise(2, 250, 16, seed=1), noise(2, 16, 16001, seed=2)
    return {"inputs/x": x, "inputs/w": w, "outputs/y": (np.float64(x) @ np.float64(w)).astype(np.float32)}


def test_large_outputs_are_measured_under_a_memory_cap(assay, tmp_path, logits):
    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (400 << 20, 400 << 20))

    said = assay("check", "m.onnx", save_h5(tmp_path / "r.h5", logits), "--threads", 2, preexec_fn=limit).stdout
    assert "within rounding noise" in said


@pytest.mark.parametrize("options", [[], ["--atol", 1e-3]])
def test_a_few_wrong_elements_among_millions_are_counted_and_placed(assay, tmp_path, logits, options):
    logits["outputs/y"][:, :, 777] += 0.02
    logits["outputs/y"][0, -1, -1] += 0.5
    save_h5(tmp_path / "r.h5", logits)
    results = [assay.json("check", "m.onnx", "r.h5", *options, "--threads", threads, code=1) for threads in (1, 3)]
    (tensor,), (again,) = (result["models"][0]["tensors"] for result in results)
    assert (tensor["differing_elements"], tensor["worst"]["index"]) == (2 * 250 + 1, [249, 16000])
    assert "precision" not in tensor["finding"]
    assert tensor == again


@pytest.mark.parametrize(("offset", "code"), [(0, 0), (1e-4, 1)])
def test_a_quiet_row_does_not_hide_in_the_noise_of_a_loud_sample(assay, tmp_path, offset, code):
    save_model(tmp_path / "m.onnx", "g (float[16, 64] x, float[64, 64] w) => (float[16, 64] y) { y = MatMul(x, w) }")
    x, w = 1000 * noise(4, 16, 64, seed=1), noise(64, 64, seed=2) / 8
    x[1:, 0] /= 1e5
    y = np.float32(np.float64(x) @ np.float64(w) + offset)
    assay("check", "m.onnx", save_h5(tmp_path / "r.h5", {"inputs/x": x, "inputs/w": w, "outputs/y": y}), code=code)


@pytest.mark.parametrize(("gain", "code"), [(1, 0), (1.02, 1)])
def test_declared_f16_rounds_copies_and_loses_tiny_values(assay, tmp_path, gain, code):
    """As a decoder passes its cache on, and as MiniLM's last LayerNorm has gains of 1e-30."""
    save_model(
        tmp_path / "m.onnx",
        """g (float[64] past, float[64] x, float[64] w) => (float[128] y) {
             new = Mul(x, w)
             y = Concat<axis = 0>(past, new)
           }""",
    )
    past, x, w = noise(3, 64, seed=1)
    w[:8] = 1e-30
    y = np.concatenate([np.float16(gain * past), np.float16(x) * np.float16(w)])
    np.savez(tmp_path / "r.npz", past=past, x=x, w=w, y=np.float32(y))
    assay("check", "m.onnx", "r.npz", code=1)
    assay("check", "m.onnx", "r.npz", "--precision", "f16", code=code)


def test_a_reduced_case_fails_in_the_original_runtime_too(assay, tmp_path):
    assay("reduce", FAULTY_DEMO / "source.onnx", FAULTY_DEMO / "model.onnx", "-o", "small")
    assay("check", "small", code=1)
    assert len(onnx.load(tmp_path / "small/model.onnx").graph.node) < 10
    with h5py.File(tmp_path / "small/reference.h5") as file:
        inputs, outputs = ([t[()] for t in file[f"samples/0/{role}"].values()] for role in ("inputs", "outputs"))
    for name, agrees in (("source", True), ("model", False)):
        session = ort.InferenceSession(tmp_path / f"small/{name}.onnx")
        got = session.run(None, {session.get_inputs()[0].name: inputs[0]})[0]
        assert np.allclose(got, outputs[0], rtol=0, atol=1e-5) == agrees


def test_kept_intermediates_locate_a_fault(assay, tmp_path):
    for name, variant in (("good", ""), ("bad", "slope")):
        model, members = net.network(net.IMAGE, [Block(net.CONV_NORM), Block(net.LEAKY, variant), Block(net.AVERAGE)])
        onnx.save(model, tmp_path / f"{name}.onnx")
    assay("run", "good.onnx", "--keep", "all", "-o", "kept.h5")
    assay("check", "good.onnx", "kept.h5")
    assert [assay.json("check", "bad.onnx", "kept.h5", code=1)["models"][0]["culprit"]["node"]] == members[1]
