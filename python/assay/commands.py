"""check, diff and convert. Numbers that differ give a false result; what cannot be judged raises `Error`."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from assay import _core
from assay.arguments import Data, ModelLike, Options, Path, Sample, name_of, native_data, native_model
from assay.results import Conversion, Report

if TYPE_CHECKING:
    from typing_extensions import Unpack


def worker_command() -> list[str]:
    """The cases of a folder run in processes of their own, so that a crash costs one case."""
    serve = "import importlib.util as u, sys; s = u.spec_from_file_location('_core', sys.argv[1]); "
    return [
        sys.executable,
        "-I",
        "-S",
        "-c",
        serve + "m = u.module_from_spec(s); s.loader.exec_module(m); sys.exit(m.serve_jobs())",
        _core.__file__,
    ]


def judged(native: _core.Report) -> Report:
    """One model that could not be judged is an exception; in a zoo, it is a row of the report."""
    report = Report(native)
    if len(report.models) == 1 and report.models[0].error and report.verdict == "error":
        raise _core.Error(report.models[0].error)
    return report


def check(
    model: ModelLike,
    reference: Data | None = None,
    *,
    source: ModelLike | None = None,
    cache: bool = True,
    timeout: float | None = None,
    filters: Sequence[str] = (),
    **options: Unpack[Options],
) -> Report:
    """Judges a model against stored tensors, or every case below a folder.

    Without `reference` and `source`, those beside the model's file are used. `cache`, `timeout` and `filters` are for
    files and folders.
    """
    native = _core.Options.of(**options)
    paths = [item or "" for item in (model, reference, source) if isinstance(item, str | os.PathLike | None)]
    if len(paths) == 3:
        return judged(
            _core.check_files(paths[0], paths[1], paths[2], native, worker_command(), cache, timeout, filters, None)
        )
    if reference is None:
        raise _core.Error("a model or a source in memory needs a reference")
    if timeout is not None or filters:
        raise _core.Error("timeout and filters need the model and its reference as files")
    origin = None if source is None else native_model(source)
    return judged(_core.check(name_of(model), native_model(model), native_data(reference), origin, native))


def holds_tensors(item: object) -> bool:
    return _core.is_tensor_file(item) if isinstance(item, str | os.PathLike) else isinstance(item, dict | list | Sample)


def diff(
    source: ModelLike | Data, converted: ModelLike | Data, data: Data | None = None, **options: Unpack[Options]
) -> Report:
    """Runs two models on `data` or on generated inputs, and names the node at fault; or compares tensors."""
    native, name = _core.Options.of(**options), name_of(converted)
    if holds_tensors(source) and holds_tensors(converted):
        if data is not None:
            raise _core.Error("data feeds models, but these are tensors")
        return judged(_core.diff_tensors(name, native_data(source), native_data(converted), native))  # type: ignore[arg-type]
    inputs = None if data is None else native_data(data)
    return judged(_core.diff(name, native_model(source), native_model(converted), inputs, native))  # type: ignore[arg-type]


def convert(
    model: ModelLike, output: Path, data: Data | None = None, *, check: bool = True, **options: Unpack[Options]
) -> Conversion:
    """Optimizes a model and writes .onnx, .xml or .ir. The file gets its name only after it passes a check."""
    inputs = None if data is None else native_data(data)
    written, before, after, notes, report = _core.convert(
        native_model(model), output, inputs, _core.Options.of(**options), check
    )
    return Conversion(written, before, after, notes, None if report is None else judged(report))


def assert_equivalent(
    source: ModelLike, converted: ModelLike, data: Data | None = None, **options: Unpack[Options]
) -> None:
    """Raises AssertionError, with the node at fault, unless `diff` passes."""
    __tracebackhide__ = True
    report = diff(source, converted, data, **options)
    if not report:
        raise AssertionError(f"the models differ\n{report}")
