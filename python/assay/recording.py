"""Runs a model in its own framework, and stores inputs and results as a reference."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from assay import _core
from assay.arguments import Arrays, Path, Sample, native_model, native_record
from assay.runtimes import RUNTIMES, runtime_for

Samples = Path | Arrays | Iterable[Arrays] | int


def inputs_for(model: Any, samples: Samples, seed: int) -> Iterable[Arrays]:
    if isinstance(samples, Mapping):
        return [samples]
    if isinstance(samples, int):
        made = _core.Samples(native_model(model), None, _core.Options.of(samples=samples, seed=seed))
    elif isinstance(samples, str | os.PathLike):
        made = _core.Samples(native_model(model), samples, _core.Options.of())
    else:
        return samples
    return (made[i] for i in range(len(made)))


def record(
    model: Any,
    samples: Samples,
    output: Path,
    *,
    runtime: str | None = None,
    keep: str | Sequence[str] = (),
    output_names: Sequence[str] = (),
    seed: int = 0,
) -> None:
    """Writes an HDF5 reference, whole or not at all, with the framework's version and settings as its producer.

    model: a file (ONNX, OpenVINO IR, GraphDef, SavedModel), an ONNX, OpenVINO, Keras or PyTorch model, or a function.
    samples: mappings from input names to arrays. For a model that assay reads, also a tensor file, or how many to make.
    runtime: "onnxruntime", "openvino", "tensorflow", "torch" or "function"; by default the model's own.
    keep: intermediates to store too: "all", names or patterns.
    output_names: for a model that returns several outputs without names, and for a GraphDef.
    """
    name = runtime or runtime_for(model)
    if name not in RUNTIMES:
        raise _core.Error(f"there is no runtime '{name}'; there are {', '.join(RUNTIMES)}")
    started = RUNTIMES[name](model, [keep] if isinstance(keep, str) else keep, output_names)
    runs: Iterable[Sample] = map(started.run, inputs_for(model, samples, seed))
    files = [item for item in (model, samples) if isinstance(item, str | os.PathLike)]
    _core.write_reference(output, started.producer, map(native_record, runs), files)


def main() -> None:
    parser = argparse.ArgumentParser(prog="assay-record", description=__doc__)
    parser.add_argument("model", help="ONNX, OpenVINO IR, GraphDef or SavedModel")
    parser.add_argument("-o", "--out", required=True, help="the HDF5 file to write")
    inputs = parser.add_mutually_exclusive_group()
    inputs.add_argument("--data", help="a tensor file with the inputs")
    inputs.add_argument("--samples", type=int, default=8, help="how many inputs to generate (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runtime", choices=["onnxruntime", "openvino", "tensorflow"], help="default: the model's own")
    parser.add_argument("--keep", action="append", default=[], metavar="PATTERN", help="intermediates too, or 'all'")
    parser.add_argument("--output", action="append", default=[], metavar="NAME", help="an output of a GraphDef")
    given = parser.parse_args()
    try:
        record(
            given.model,
            given.data or given.samples,
            given.out,
            runtime=given.runtime,
            keep=given.keep,
            output_names=given.output,
            seed=given.seed,
        )
    except Exception as error:  # Each framework has exceptions of its own.
        print(f"error: {error}\n  while recording {given.model}", file=sys.stderr)
        sys.exit(2)
    print(f"wrote {given.out}")
