#!/usr/bin/env python3
"""Prints assay's times beside ONNX Runtime's and OpenVINO's, interleaved in one run, in f32 on the same threads.

Each figure is the best of the rounds, and for a peer also of its settings (one stream, or one per thread; for a large
stacked file, several batch sizes). Unless the peers are installed already, they go into a virtual environment.
"""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PEERS = ("onnxruntime", "openvino")
MEASURES = {"verdict": "time to a verdict", "load": "load", "latency": "latency", "throughput": "time per sample"}
LONGEST_RUN_SECONDS = 60  # A peer can hang.
Times = dict[str, float]


def enter_environment() -> None:
    if all(importlib.util.find_spec(name) for name in (*PEERS, "onnx", "h5py")):
        return
    python = ROOT / ".venv-bench/bin/python"
    subprocess.run([sys.executable, "-m", "venv", python.parent.parent], check=True)
    subprocess.run([python, "-m", "pip", "install", "-q", "-r", ROOT / "bench/requirements.txt"], check=True)
    os.execv(python, [str(python), *sys.argv])


def output_of(*command: object) -> str:
    return subprocess.check_output([str(word) for word in command], text=True, timeout=LONGEST_RUN_SECONDS)


def time_assay(case: Path, options: argparse.Namespace, cold: bool) -> Times:
    from peer import model_of

    threads = "--threads", options.threads
    if cold:
        start = time.perf_counter()
        output_of(options.assay, "check", model_of(case), "--rtol", 1e-3, "--atol", 1e-3, "--no-cache", *threads)
        return {"verdict": time.perf_counter() - start}
    data = "--data", case / "reference.h5"
    report = json.loads(
        output_of(options.assay, "bench", case, *data, "--seconds", 2 * options.seconds, "--json", "-", *threads)
    )
    return {
        "load": report["load_seconds"],
        "latency": report["latency_seconds"]["p50"],
        "throughput": 1 / report["samples_per_second"],
    }


def time_peer(peer: str, case: Path, options: argparse.Namespace, cold: bool) -> Iterator[Times]:
    if peer == "onnxruntime" and not (case / "model.onnx").exists():
        return
    mode = [] if cold else ["--seconds", options.seconds]
    for batch in (250, 2_000, 10_000) if case.name == "small_mlp" else (1,):
        for streams in sorted({1, options.threads}):
            settings = "--threads", options.threads, "--streams", streams, "--batch", batch
            try:
                yield json.loads(output_of(sys.executable, ROOT / "bench/peer.py", peer, case, *settings, *mode))
            except subprocess.SubprocessError:
                print(f"{peer} failed on {case.name}", file=sys.stderr)


def measure(case: Path, options: argparse.Namespace) -> dict[str, Times]:
    """By measure and then by tool, in seconds."""
    best: dict[str, Times] = defaultdict(dict)
    modes = [True] if case.name == "small_mlp" else [{"cold": True, "warm": False}[mode] for mode in options.only]
    for _ in range(options.rounds):
        for cold in modes:
            results = [("assay", time_assay(case, options, cold))]
            results += [(peer, times) for peer in PEERS for times in time_peer(peer, case, options, cold)]
            for tool, times in results:
                for name, seconds in times.items():
                    best[name][tool] = min(seconds, best[name].get(tool, seconds))
    return best


def find_case(name: str) -> Path:
    from workloads import WORKLOADS, make_case

    if name not in WORKLOADS:
        return Path(name)
    case = ROOT / "build/workloads" / name
    if not case.exists():
        make_case(name, case)
    return case


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", help="case folders, or names from workloads.py")
    parser.add_argument("--assay", type=Path, default=ROOT / "build/assay")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1, help="of warm runs, for each figure in each round")
    parser.add_argument("--only", nargs=1, choices=["cold", "warm"], default=["cold", "warm"])
    options = parser.parse_args()
    enter_environment()

    print("| Case | Measure | assay | ONNX Runtime | OpenVINO | Best peer / assay |\n|---|---|--:|--:|--:|--:|")
    for case in map(find_case, options.cases):
        best = measure(case, options)
        for name, title in MEASURES.items():
            times = best[name]
            if "assay" not in times or len(times) == 1:
                continue
            cells = [f"{times[tool] * 1e3:.4g} ms" if tool in times else "" for tool in ("assay", *PEERS)]
            ratio = min(times[peer] for peer in PEERS if peer in times) / times["assay"]
            print(f"| {case.name} | {title} | {' | '.join(cells)} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()
