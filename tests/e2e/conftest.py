"""The `assay` fixture runs the program that $ASSAY names, or else build/assay."""

import json
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = Path(os.environ.get("ASSAY", ROOT / "build" / "assay")).resolve()


class Assay:
    """Runs the program in a test's own folder, with a cache of its own."""

    def __init__(self, folder):
        self.path = PROGRAM
        self.folder = folder
        self.env = {**os.environ, "XDG_CACHE_HOME": str(folder / ".cache")}

    def start(self, *args, **options):
        defaults = {"cwd": self.folder, "env": self.env, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([self.path, *map(str, args)], text=True, **{**defaults, **options})

    def __call__(self, *args, code=0, timeout=120, **options):
        """Returns the completed process. Its exit code must be `code`; None accepts 0, 1 and 2."""
        with self.start(*args, **options) as process:
            try:
                out, err = process.communicate(timeout=timeout)
            finally:
                process.kill()
        assert process.returncode in ((0, 1, 2) if code is None else (code,)), f"exit {process.returncode}\n{out}{err}"
        return subprocess.CompletedProcess(process.args, process.returncode, out, err)

    def json(self, *args, **options):
        """The same with `--json -`; returns the report."""
        return json.loads(self(*args, "--json", "-", **options).stdout)


@pytest.fixture
def assay(tmp_path):
    return Assay(tmp_path)
