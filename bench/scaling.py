#!/usr/bin/env python3
"""Prints how assay's time follows the number of threads, and its memory the model and the number of samples."""

import argparse
import json
import re
import subprocess
import tempfile
import time
from pathlib import Path

from compare import ROOT, enter_environment, find_case, output_of

FIXED_TOLERANCE = "--rtol", "1e-3", "--atol", "1e-3"


def speed_ups(case: Path, options: argparse.Namespace) -> list[float]:
    """Of latency and of throughput, from one thread to two; each time is the best of the rounds."""
    times: dict[int, list[tuple[float, float]]] = {1: [], 2: []}
    for threads in [1, 2] * options.rounds:
        settings = "--data", case / "reference.h5", "--seconds", options.seconds, "--threads", threads
        report = json.loads(output_of(options.assay, "bench", case, *settings, "--json", "-"))
        times[threads].append((report["latency_seconds"]["p50"], 1 / report["samples_per_second"]))
    return [min(run[i] for run in times[1]) / min(run[i] for run in times[2]) for i in range(2)]


def peak_megabytes(*command: Path | str) -> float:
    """Of anonymous memory, so without the mapped files. Linux keeps no peak of that, so it is polled."""
    peak = 0
    with subprocess.Popen([*command, "--no-cache"], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak = max(peak, int(found[1]) if found else 0)
            time.sleep(0.001)
    if process.returncode != 0:
        raise subprocess.CalledProcessError(process.returncode, command)
    return peak * 1024 / 1e6


def print_case(case: Path, options: argparse.Namespace) -> None:
    from peer import model_of

    latency, throughput = speed_ups(case, options)
    model = model_of(case)
    size = sum(file.stat().st_size for file in case.glob("model.*")) / 1e6
    peak = peak_megabytes(options.assay, "check", model, *FIXED_TOLERANCE)
    print(f"| {case.name} | {latency:.2f} | {throughput:.2f} | {size:.0f} MB | {peak:.0f} MB |", flush=True)


def print_memory_by_samples(assay: Path) -> None:
    model = find_case("towers") / "model.onnx"
    for samples in (1_000, 10_000):
        with tempfile.TemporaryDirectory() as folder:
            reference = Path(folder) / "reference.h5"
            output_of(assay, "run", model, "--samples", samples, "-o", reference)
            peak = peak_megabytes(assay, "check", model, reference)
            print(f"{samples} samples of towers, in a file of {reference.stat().st_size / 1e6:.0f} MB: {peak:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="case folders, or names from workloads.py")
    parser.add_argument("--assay", type=Path, default=ROOT / "build/assay")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1, help="of warm runs, for each setting in each round")
    options = parser.parse_args()
    enter_environment()

    print("| Case | Latency, 1 / 2 threads | Time per sample, 1 / 2 threads | Model files | Peak memory |")
    print("|---|--:|--:|--:|--:|")
    for case in map(find_case, options.cases):
        print_case(case, options)
    print_memory_by_samples(options.assay)


if __name__ == "__main__":
    main()
