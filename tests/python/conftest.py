from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

pytest_plugins = ["pytester"]

WEIGHT = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def demo():
    return Path(__file__).resolve().parents[2] / "datasets/demo"


@pytest.fixture
def weight():
    return WEIGHT


@pytest.fixture
def dense():
    """Makes y = leaky_relu(x @ WEIGHT, slope) as an ONNX model."""

    def make(slope=0.1):
        nodes = [
            helper.make_node("MatMul", ["x", "w"], ["product"], "matmul"),
            helper.make_node("LeakyRelu", ["product"], ["y"], "activation", alpha=slope),
        ]
        x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", n]) for name, n in (("x", 4), ("y", 3)))
        graph = helper.make_graph(nodes, "dense", [x], [y], [numpy_helper.from_array(WEIGHT, "w")])
        return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])

    return make
