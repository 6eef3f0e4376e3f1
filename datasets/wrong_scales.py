#!/usr/bin/env python3
"""Multiplies one scale of a quantized ONNX model at a time, and counts how often `assay check` fails it."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper


def save_scaled(model: Path, name: str, factor: float, path: Path) -> None:
    changed = onnx.load(model)
    (tensor,) = (each for each in changed.graph.initializer if each.name == name)
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(numpy_helper.to_array(tensor) * np.float32(factor)), name))
    onnx.save(changed, path)


def fails(assay: Path, model: Path, reference: Path, samples: int | None) -> bool:
    limit = ["--samples", str(samples)] if samples else []
    run = subprocess.run(
        [str(assay), "check", str(model), str(reference), *limit], capture_output=True, text=True, check=False
    )
    if run.returncode not in (0, 1):
        raise SystemExit(run.stdout + run.stderr)
    return run.returncode == 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("reference", type=Path)
    parser.add_argument("factors", type=float, nargs="+")
    parser.add_argument("--assay", type=Path, default=Path(__file__).parent.parent / "build" / "assay")
    parser.add_argument("--every", type=int, default=1, help="try only every so many of the scales")
    parser.add_argument("--samples", type=int, help="use only the first samples of the reference")
    options = parser.parse_args()
    weights = onnx.load(options.model).graph.initializer
    names = [each.name for each in weights if each.name.endswith("_scale")][:: options.every]
    with tempfile.TemporaryDirectory() as scratch:
        wrong = Path(scratch) / "model.onnx"
        for factor in options.factors:
            missed = []
            for name in names:
                save_scaled(options.model, name, factor, wrong)
                if not fails(options.assay.resolve(), wrong, options.reference, options.samples):
                    missed.append(name)
            print(json.dumps({"factor": factor, "scales": len(names), "missed": missed}), flush=True)


if __name__ == "__main__":
    main()
