#!/usr/bin/env python3
"""Times `assay.Model` from Python: one call on a tiny model beside ONNX Runtime, and batches beside the program."""

import argparse
import json
import subprocess
import timeit
from collections.abc import Callable
from pathlib import Path

import assay
import numpy as np
import onnxruntime
from compare import ROOT, find_case
from peer import model_of, read_samples


def best_of(jobs: list[Callable[[], object]], number: int) -> list[float]:
    rounds = [[timeit.timeit(job, number=number) / number for job in jobs] for _ in range(5)]
    return [min(times) for times in zip(*rounds, strict=True)]


def time_call() -> None:
    path = find_case("small_mlp") / "model.onnx"
    model, session = assay.load(path), onnxruntime.InferenceSession(path)
    inputs = {"x": np.ones((1, 32), np.float32)}
    ours, theirs = best_of([lambda: model.run(inputs), lambda: session.run(None, inputs)], 10_000)
    print(f"one call on small_mlp: assay {ours * 1e6:.2f} us, ONNX Runtime {theirs * 1e6:.2f} us")


def time_batch(case: Path, program: Path) -> None:
    samples = [inputs for inputs, _ in read_samples(case, 1)]
    stacked = {name: np.stack([sample[name] for sample in samples]) for name in samples[0]}
    model = assay.load(model_of(case))
    (seconds,) = best_of([lambda: model.run_stacked(stacked)], 2)
    command = [str(program), "bench", str(case), "--data", str(case / "reference.h5"), "--json", "-"]
    report = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    print(f"{case.name}: {len(samples) / seconds:.1f} samples/s, the program {report['samples_per_second']:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="case folders whose samples share one shape")
    parser.add_argument("--assay", type=Path, default=ROOT / "build/assay")
    options = parser.parse_args()
    time_call()
    for name in options.cases:
        time_batch(find_case(name), options.assay)


if __name__ == "__main__":
    main()
