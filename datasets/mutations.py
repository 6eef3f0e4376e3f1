#!/usr/bin/env python3
"""Measures how often assay's verdict is wrong, on seeded random networks.

Each network gives a sound conversion (layers rewritten at random) and a faulty one (the same, and one layer with a
fault). The references come from ONNX Runtime, run on the source. Prints the rates as JSON.
"""

import argparse
import json
import shutil
import subprocess
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import onnx
from recipes.recording import noise, record_onnx
from recipes.synthetic import HEADS, LAYERS, Block, network

SAMPLES = 3
VISIBLE_ERROR = 1e-5
"""A fault is visible if it moves ONNX Runtime's outputs by this share of their RMS."""


@dataclass
class Mutant:
    fault: str
    nodes: list[str]
    error: float


def outputs_of(folder: Path) -> np.ndarray[Any, Any]:
    with h5py.File(folder / "reference.h5") as file:
        return np.array([sample["outputs/y"] for sample in file["samples"].values()], dtype="f8")


def make_pair(zoo: Path, seed: int) -> Mutant:
    random = np.random.default_rng(seed)

    def pick(choices: Any) -> Any:
        return list(choices)[random.integers(len(choices))]

    shape, head = pick(LAYERS), pick(HEADS)
    blocks = [Block(pick(LAYERS[shape]), is_residual=random.random() < 0.4) for _ in range(random.integers(3, 11))]
    sound = [replace(block, variant=pick(["", *block.layer.rewrites])) for block in blocks]
    place = int(random.integers(len(blocks)))
    faulty = [*sound[:place], replace(sound[place], variant=pick(sound[place].layer.faults)), *sound[place + 1 :]]
    feeds = [{"x": noise(*shape, seed=seed * SAMPLES + i)} for i in range(SAMPLES)]

    good, bad = zoo / f"{seed}_sound", zoo / f"{seed}_faulty"
    mutant, members = network(shape, faulty, head, seed, named=False)
    for folder, model in ((good, network(shape, blocks, head, seed)[0]), (bad, mutant)):
        folder.mkdir()
        onnx.save(model, folder / "model.onnx")
        record_onnx(folder, feeds)
    error = np.linalg.norm(outputs_of(bad) - outputs_of(good)) / np.linalg.norm(outputs_of(good))
    (good / "model.onnx").rename(good / "source.onnx")
    onnx.save(network(shape, sound, head, seed, named=False)[0], good / "model.onnx")
    for name in ("source.onnx", "reference.h5"):
        shutil.copyfile(good / name, bad / name)
    return Mutant(f"{faulty[place].layer.build.__name__}: {faulty[place].variant}", members[place], float(error))


def check_zoo(assay: Path, zoo: Path) -> dict[str, Any]:
    run = subprocess.run([assay, "check", zoo, "--no-cache", "--json", "-"], capture_output=True, check=False)
    return {model["name"]: model for model in json.loads(run.stdout)["models"]}


def score(results: dict[str, Any], mutants: dict[int, Mutant]) -> dict[str, Any]:
    def verdict(seed: int, kind: str) -> str:
        return str(results[f"{seed}_{kind}"]["verdict"])

    def described(seeds: list[int]) -> list[str]:
        return [f"seed {seed}, {mutants[seed].fault}, error {mutants[seed].error:.1e}" for seed in seeds]

    visible = [seed for seed, mutant in mutants.items() if mutant.error >= VISIBLE_ERROR]
    faint = [seed for seed, mutant in mutants.items() if 0 < mutant.error < VISIBLE_ERROR]
    caught = [seed for seed in mutants if verdict(seed, "faulty") == "fail"]
    culprits = {seed: (results[f"{seed}_faulty"].get("culprit") or {}).get("node") for seed in caught}
    return {
        "sound": len(mutants),
        "false_alarms": [seed for seed in mutants if verdict(seed, "sound") != "pass"],
        "visible_faults": len(visible),
        "missed": described([seed for seed in visible if seed not in caught]),
        "faint_faults": len(faint),
        "faint_faults_missed": sum(seed not in caught for seed in faint),
        "caught": len(caught),
        "located": sum(culprits[seed] in mutants[seed].nodes for seed in caught),
        "mislocated": described([seed for seed in caught if culprits[seed] not in (None, *mutants[seed].nodes)]),
    }


def measure(assay: Path, zoo: Path, seeds: range) -> dict[str, Any]:
    for folder in ("with_source", "without_source"):
        shutil.rmtree(zoo / folder, ignore_errors=True)
    (zoo / "with_source").mkdir(parents=True)
    mutants = {seed: make_pair(zoo / "with_source", seed) for seed in seeds}
    shutil.copytree(zoo / "with_source", zoo / "without_source", ignore=shutil.ignore_patterns("source.onnx"))
    return {folder: score(check_zoo(assay, zoo / folder), mutants) for folder in ("with_source", "without_source")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--assay", type=Path, default=Path(__file__).parent.parent / "build" / "assay")
    parser.add_argument("--networks", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="leave the cases in this folder")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.networks)
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(measure(options.assay, options.keep or Path(scratch), seeds), indent=1))


if __name__ == "__main__":
    main()
