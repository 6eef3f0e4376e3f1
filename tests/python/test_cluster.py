import os
import shutil
import signal
from pathlib import Path

import assay
import assay.cluster
import h5py
import numpy as np
import onnx
import pytest
from distributed import Client, LocalCluster, WorkerPlugin


@pytest.fixture(scope="module")
def client():
    settings = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    settings["scheduler_kwargs"]["dashboard"] = False
    with LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster, Client(cluster) as connected:
        yield connected


class DieOnce(WorkerPlugin):
    """Kills the first worker that starts its second shard."""

    def __init__(self, marker):
        self.marker = marker
        self.started = 0

    def transition(self, key, start, finish, **details):
        self.started += finish == "executing"
        if self.started == 2:
            try:
                self.marker.touch(exist_ok=False)
            except FileExistsError:
                return
            os.kill(os.getpid(), signal.SIGKILL)


def test_a_zoo_survives_a_killed_worker(client, demo, tmp_path):
    for copy in range(4):
        shutil.copytree(demo, f"zoo/{copy}")
    client.register_plugin(DieOnce(tmp_path / "killed"))
    report = assay.cluster.check(client, "zoo", cache=False)
    assert (tmp_path / "killed").exists()
    assert len(report.models) == 16
    assert report.models == assay.check("zoo", cache=False).models


def test_one_file_is_divided_by_samples(client, dense, weight):
    onnx.save(dense(0.0), "model.onnx")
    x = np.random.default_rng(0).normal(size=(1000, 1, 4)).astype(np.float32)
    y = np.maximum(x @ weight, 0)
    y[[400, 998], 0, 1] += 1
    with h5py.File("reference.h5", "w") as file:
        file["inputs/x"], file["outputs/y"] = x, y
    model = Path("model.onnx").resolve()
    (merged,), (local,) = assay.cluster.check(client, model, atol=1e-4).tensors, assay.check(model, atol=1e-4).tensors
    assert (merged.verdict, merged.samples, merged.differing_samples) == ("fail", 1000, 2)
    assert (merged.max_abs_error, merged.finding) == (local.max_abs_error, local.finding)
    assert merged.mean_abs_error == pytest.approx(local.mean_abs_error)
