"""Running a model in its own framework and storing what it gave."""

import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import h5py
import numpy as np

Tensors = dict[str, np.ndarray[Any, Any]]
Recipe = Callable[[Path], None]
"""Fills an empty folder with a model and its reference."""

SAMPLES = 8
LARGE_MODEL_SAMPLES = 2


def write_reference(folder: Path, feeds: Iterable[Tensors], run: Callable[[Tensors], Tensors]) -> None:
    with h5py.File(folder / "reference.h5", "w") as file:
        for index, inputs in enumerate(feeds):
            for role, tensors in (("inputs", inputs), ("outputs", run(inputs))):
                for name, tensor in tensors.items():
                    file[f"samples/{index}/{role}/{name}"] = tensor


def record_onnx(folder: Path, feeds: Iterable[Tensors]) -> None:
    """Records `folder`/model.onnx with ONNX Runtime, which runs the graph as written."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    names = [output.name for output in session.get_outputs()]
    write_reference(folder, feeds, lambda inputs: dict(zip(names, session.run(names, inputs), strict=True)))


def copy_onnx(model: Path | str, folder: Path, feeds: Iterable[Tensors]) -> None:
    shutil.copyfile(model, folder / "model.onnx")
    record_onnx(folder, feeds)


def export_torch(
    module: Any, folder: Path, feeds: list[Tensors], outputs: list[str], free_axes: dict[str, dict[int, str]]
) -> None:
    """Traces `module`, whose positional arguments are the tensors of a feed, and records the export."""
    import torch

    with torch.no_grad():
        torch.onnx.export(
            module.eval(),
            tuple(torch.from_numpy(tensor) for tensor in feeds[0].values()),
            folder / "model.onnx",
            input_names=list(feeds[0]),
            output_names=outputs,
            dynamic_axes=free_axes,
            opset_version=17,
            dynamo=False,
        )
    record_onnx(folder, feeds)


def convert_to_ir(source: Path, folder: Path) -> None:
    """Makes a case of OpenVINO's IR for the case `source`. The reference stays the source framework's."""
    import openvino

    onnx_file = source / "model.onnx"
    model = openvino.convert_model(onnx_file if onnx_file.exists() else source)
    openvino.save_model(model, folder / "model.xml", compress_to_fp16=False)
    shutil.copyfile(source / "reference.h5", folder / "reference.h5")


def noise(*shape: int, seed: int) -> np.ndarray[Any, Any]:
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)


def token_ids(length: int, seed: int) -> np.ndarray[Any, Any]:
    """One row of ordinary word pieces, valid in every vocabulary used here."""
    return np.random.default_rng(seed).integers(1000, 30000, (1, length), dtype=np.int64)
