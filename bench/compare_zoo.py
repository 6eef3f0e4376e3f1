"""Times `assay check` on a folder of ONNX cases beside an ONNX Runtime loop over the same cases, on the same cores.

datasets/onnx_conformance.py writes such a folder. The loop is timed without Python's start-up and imports, both in one
process and in one process per core. assay is timed as a whole cold process.
"""

import argparse
import multiprocessing
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

RTOL, ATOL = 1e-3, 1e-7


def arrays(folder: Path, role: str) -> list[np.ndarray]:
    count = len(list(folder.glob(f"{role}_*.pb")))
    return [onnx.numpy_helper.to_array(onnx.load_tensor(folder / f"{role}_{i}.pb")) for i in range(count)]


def passes_in_peer(case: Path, is_tuned: bool = True) -> bool:
    options = onnxruntime.SessionOptions()
    if is_tuned:  # For models this small, a thread pool and optimizations cost more than they gain.
        options.intra_op_num_threads = 1
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = onnxruntime.InferenceSession(case / "model.onnx", options, providers=["CPUExecutionProvider"])
        for data in case.glob("test_data_set_*"):
            feeds = dict(zip((port.name for port in session.get_inputs()), arrays(data, "input"), strict=True))
            pairs = zip(session.run(None, feeds), arrays(data, "output"), strict=True)
            if not all(np.allclose(got, want, RTOL, ATOL, equal_nan=True) for got, want in pairs):
                return False
    except Exception:  # ONNX Runtime's errors share no other base.
        return False
    return True


def run_assay(program: Path, folder: Path, *options: str) -> int:
    command = [str(program), "check", str(folder), f"--rtol={RTOL}", f"--atol={ATOL}", *options]
    summary = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()[-1]
    return int(summary.split()[2].replace(",", ""))  # "2,002 cases: 1,965 passed"


def run_assay_with_empty_cache(program: Path, folder: Path, scratch: str) -> int:
    return run_assay(program, folder, "--cache-dir", tempfile.mkdtemp(dir=scratch))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--assay", type=Path, default=Path("build/assay"))
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    cases = sorted(model.parent for model in args.folder.rglob("model.onnx"))
    cores = len(os.sched_getaffinity(0))
    onnxruntime.set_default_logger_severity(4)

    with multiprocessing.Pool(cores) as pool, tempfile.TemporaryDirectory() as scratch:
        runners: dict[str, Callable[[], int]] = {
            "assay, --no-cache": lambda: run_assay(args.assay, args.folder, "--no-cache"),
            "assay, filling its cache": lambda: run_assay_with_empty_cache(args.assay, args.folder, scratch),
            "ONNX Runtime, its defaults": lambda: sum(passes_in_peer(case, is_tuned=False) for case in cases),
            "ONNX Runtime, tuned": lambda: sum(map(passes_in_peer, cases)),
            f"ONNX Runtime, tuned, {cores} processes": lambda: sum(pool.imap_unordered(passes_in_peer, cases, 16)),
        }
        seconds: dict[str, list[float]] = {name: [] for name in runners}
        passed = {}
        for _ in range(args.rounds):
            for name, run in runners.items():
                start = time.perf_counter()
                passed[name] = run()
                seconds[name].append(time.perf_counter() - start)
    print(f"{len(cases)} cases, {cores} cores, median of {args.rounds} rounds")
    for name in runners:
        print(f"{name:<36}{statistics.median(seconds[name]):7.3f} s  {passed[name]} pass")


if __name__ == "__main__":
    main()
