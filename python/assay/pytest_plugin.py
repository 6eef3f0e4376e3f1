"""The `assay_reference` fixture: it records a reference under --assay-record, and checks against it otherwise."""

import re
import zlib
from pathlib import Path
from typing import Any

import pytest

import assay
from assay.arguments import ModelLike
from assay.recording import Samples


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--assay-record", action="store_true", help="record the references of assay_reference again")


class Reference:
    """One test's reference: references/<module>/<test>.h5, beside the test's file."""

    def __init__(self, path: Path, is_recording: bool) -> None:
        self.path = path
        self._is_recording = is_recording
        self._calls = 0

    def __call__(
        self, model: ModelLike, samples: Samples = 8, *, recorded_from: Any = None, **options: Any
    ) -> assay.Report:
        """Fails the test unless `model` gives the recorded results.

        `samples` and `recorded_from` (by default the model itself, in its own framework) are used only to record.
        """
        __tracebackhide__ = True
        self._calls += 1
        path = self.path if self._calls == 1 else self.path.with_suffix(f".{self._calls}.h5")
        if self._is_recording:
            path.parent.mkdir(parents=True, exist_ok=True)
            assay.record(model if recorded_from is None else recorded_from, samples, path)
        if not path.exists():
            pytest.fail(f"the reference {path} is missing: record it with pytest --assay-record")
        report = assay.check(model, path, **options)
        if not report:
            pytest.fail(f"the model differs from {path}\n{report}")
        return report


@pytest.fixture
def assay_reference(request: pytest.FixtureRequest) -> Reference:
    test = request.node.nodeid.partition("::")[2]
    name = re.sub(r"[^\w.-]+", "_", test)
    if name != test:
        name += f"-{zlib.crc32(test.encode()):08x}"  # Tests that differ only in punctuation keep apart.
    folder = request.path.parent / "references" / request.path.stem
    return Reference(folder / f"{name}.h5", request.config.getoption("--assay-record"))
