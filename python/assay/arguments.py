"""What the functions take: models, samples and options."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypedDict

from numpy.typing import ArrayLike, NDArray

from assay import _core

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Options(TypedDict, total=False):
    """The command line's options, as keyword arguments."""

    rtol: float
    atol: float
    tolerances: dict[str, tuple[float, float]]
    precision: Literal["f32", "f16", "bf16"]
    passes: str
    skip_passes: Sequence[str]
    samples: int
    seed: int
    max_trips: int
    map: dict[str, str]
    shapes: dict[str, Sequence[int]]
    inputs: Sequence[str]
    outputs: Sequence[str]
    freeze: dict[str, str]


class OnnxModel(Protocol):
    def SerializeToString(self) -> bytes: ...


Arrays = Mapping[str, ArrayLike]
Results = dict[str, NDArray[Any]]
Path = str | os.PathLike[str]


@dataclass(frozen=True)
class Sample:
    """One run: its inputs, and the outputs and intermediates that it should give."""

    inputs: Arrays = field(default_factory=dict)
    outputs: Arrays = field(default_factory=dict)
    tensors: Arrays = field(default_factory=dict)


class Model:
    """A model that is ready to run. Any number of threads may use it at once."""

    def __init__(self, native: _core.Model) -> None:
        self._native = native
        self.inputs = dict(native.inputs())
        """From each name to its type, such as "f32[batch,3]"."""
        self.outputs = dict(native.outputs())

    def run(self, inputs: Arrays) -> Results:
        """Runs one sample. Dense arrays of the inputs' own element types are read where they lie."""
        return self._native.run(inputs if type(inputs) is dict else dict(inputs))

    def run_stacked(self, inputs: Arrays) -> Results:
        """Runs many samples on all cores. Each input and output has one more, leading axis."""
        return self._native.run_stacked(dict(inputs))

    def __repr__(self) -> str:
        return f"<assay.Model {self.inputs} -> {self.outputs}>"


ModelLike = Path | bytes | OnnxModel | Model
Data = Path | Arrays | Sample | Iterable[Arrays | Sample]


def load(model: ModelLike, **options: Unpack[Options]) -> Model:
    """Reads a model's file or an ONNX model in memory, and runs the passes."""
    return Model(_core.Model.load(native_model(model), _core.Options.of(**options)))


def native_model(model: ModelLike) -> Path | bytes | _core.Model:
    if isinstance(model, Model):
        return model._native
    if isinstance(model, str | os.PathLike | bytes):
        return model
    if hasattr(model, "SerializeToString"):
        return model.SerializeToString()
    raise TypeError(f"expected a path, an ONNX model or an assay.Model, but found {type(model).__name__}")


def native_record(sample: Arrays | Sample, role: str = "") -> _core._Record:
    roles = vars(sample) if isinstance(sample, Sample) else {role: sample}
    return [(role, name, array) for role, arrays in roles.items() for name, array in arrays.items()]


def native_data(data: Data, role: str = "") -> _core._Data:
    """A lone mapping is like an .npz file: one sample, or many along the first axis."""
    if isinstance(data, str | os.PathLike):
        return data
    if isinstance(data, Mapping | Sample):
        return True, [native_record(data, role)]
    return False, [native_record(sample, role) for sample in data]


def name_of(model: object) -> str:
    return os.fspath(model) if isinstance(model, str | os.PathLike) else "model"
