"""The seeded random graphs of tests/passes, through both writers and ONNX Runtime.

ASSAY_RANDOM_GRAPHS=20000 runs more of them.
"""

import os
import subprocess

import h5py
import numpy as np
import onnx
import onnxruntime as ort
import pytest
from conftest import PROGRAM, ROOT

COUNT = int(os.environ.get("ASSAY_RANDOM_GRAPHS", "60"))
SHARDS = max(COUNT // 500, 1)


@pytest.fixture(scope="module")
def graphs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graphs")
    settings = {"ASSAY_RANDOM_GRAPHS": str(COUNT), "ASSAY_RANDOM_FOLDER": str(folder)}
    command = [PROGRAM.parent / "tests/passes_tests", "--gtest_filter=RandomGraphs.TextRoundTrips"]
    subprocess.run(command, cwd=ROOT, env={**os.environ, **settings}, check=True, capture_output=True)
    return sorted(folder.iterdir())


def compare_with_onnxruntime(model, reference):
    onnx.checker.check_model(model)
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = ort.InferenceSession(model, options)
    with h5py.File(reference) as file:
        sample = file["samples/0"]
        inputs = {name: np.asarray(tensor) for name, tensor in sample.get("inputs", {}).items()}
        for name, want in sample["outputs"].items():
            (got,) = session.run([name], inputs)
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4, strict=True)


@pytest.mark.parametrize("shard", range(SHARDS))
def test_conversions_agree_with_the_graph_as_it_stands(assay, graphs, shard):
    disagreements = []
    for graph in graphs[shard::SHARDS]:
        try:
            assay("run", graph, "--passes", "none", "--samples", 1, "-o", "reference.h5")
            for name in ("model.onnx", "model.xml"):
                result = assay("convert", graph, "--data", "reference.h5", "-o", name)
                assert "unchecked" not in result.stdout + result.stderr
            compare_with_onnxruntime(assay.folder / "model.onnx", assay.folder / "reference.h5")
        except Exception as error:
            disagreements.append(f"{graph}: {error}")
    assert not disagreements, "\n".join(disagreements)
