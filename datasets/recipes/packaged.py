"""ONNX models that ship inside Python packages. The packages must be installed, but are never imported."""

from importlib.metadata import distribution
from pathlib import Path

import numpy as np

from .recording import LARGE_MODEL_SAMPLES, Recipe, Tensors, copy_onnx, noise


def _packaged(package: str, file: str, feeds: list[Tensors]) -> Recipe:
    def make(folder: Path) -> None:
        copy_onnx(str(distribution(package).locate_file(f"{package}/{file}")), folder, feeds)

    return make


def _speech(length: int, rate: int) -> Tensors:
    return {"input": noise(1, length, seed=rate) / 4, "state": noise(2, 1, 128, seed=length) / 4, "sr": np.array(rate)}


def _images(*sizes: tuple[int, int]) -> list[Tensors]:
    """Dark bars on a light ground, so that a text detector has something to find."""
    feeds = []
    for height, width in sizes:
        image = 0.8 + noise(1, 3, height, width, seed=width) / 16
        for left in range(8, width - 16, 12):
            image[..., height // 2 - 8 : height // 2 + 8, left : left + 3 + left % 5] = -0.9
        feeds.append({"x": image})
    return feeds


_FILE_BYTES: list[Tensors] = [
    {"bytes": np.random.default_rng(seed).integers(32, 127, (1, 2048), dtype=np.int32)}
    for seed in range(LARGE_MODEL_SAMPLES)
]

RECIPES: dict[str, Recipe] = {
    "silero_vad": _packaged("silero_vad", "data/silero_vad.onnx", [_speech(576, 16000), _speech(288, 8000)]),
    "magika": _packaged("magika", "models/standard_v3_3/model.onnx", _FILE_BYTES),
    "rapidocr_det": _packaged("rapidocr", "models/PP-OCRv6_det_small.onnx", _images((96, 160), (128, 128))),
    "rapidocr_rec": _packaged("rapidocr", "models/PP-OCRv6_rec_small.onnx", _images((48, 320), (48, 160))),
    "rapidocr_cls": _packaged("rapidocr", "models/ch_ppocr_mobile_v2.0_cls_mobile.onnx", _images((48, 192), (48, 96))),
}
