"""What the functions return. The fields are those of the JSON report."""

import dataclasses
import html
import json
from dataclasses import dataclass
from typing import Any, Literal

from assay import _core

Verdict = Literal["pass", "fail", "error"]


@dataclass(frozen=True)
class TensorResult:
    name: str
    verdict: Verdict
    finding: str
    type: str
    samples: int
    differing_samples: int
    elements: int
    differing_elements: int
    max_abs_error: float
    mean_abs_error: float
    max_ulps: float | None
    cosine_similarity: float | None
    top1_agreement: float | None
    max_noise_ratio: float | None
    rms_noise_ratio: float | None
    passing_tolerance: float | None


@dataclass(frozen=True)
class Culprit:
    """A node of the converted model at which error is made, not just inherited."""

    node: str
    op: str
    attributes: str
    source_node: str | None
    source_op: str | None
    source_attributes: str | None
    iteration: int | None
    finding: str
    suspects: list[str]


@dataclass(frozen=True)
class ModelResult:
    name: str
    verdict: Verdict
    error: str | None
    method: str
    samples: int
    tensors: list[TensorResult]
    culprits: list[Culprit]
    not_compared: list[str]
    notes: list[str]


def _build(kind: Any, fields: dict[str, Any]) -> Any:
    return kind(**{field.name: fields[field.name] for field in dataclasses.fields(kind)})


def _model_result(fields: dict[str, Any]) -> ModelResult:
    tensors = [_build(TensorResult, tensor) for tensor in fields["tensors"]]
    culprits = [_build(Culprit, culprit) for culprit in fields["culprits"]]
    result: ModelResult = _build(ModelResult, fields | {"tensors": tensors, "culprits": culprits})
    return result


class Report:
    """The outcome of a check or a diff. It is true only if everything was compared and agrees."""

    def __init__(self, native: _core.Report) -> None:
        self._native = native
        fields = json.loads(native.json())
        self.verdict: Verdict = fields["verdict"]
        self.models = [_model_result(model) for model in fields["models"]]

    @property
    def tensors(self) -> list[TensorResult]:
        return [tensor for model in self.models for tensor in model.tensors]

    @property
    def culprit(self) -> Culprit | None:
        """The first node at fault, if one was found."""
        return next((culprit for model in self.models for culprit in model.culprits), None)

    def to_json(self) -> str:
        return self._native.json()

    def to_junit(self) -> str:
        return self._native.junit()

    def to_markdown(self) -> str:
        return self._native.markdown()

    def to_html(self) -> str:
        return self._native.html()

    def __bool__(self) -> bool:
        return self.verdict == "pass"

    def __repr__(self) -> str:
        return self._native.text().rstrip()

    def _repr_html_(self) -> str:
        # The page has styles of its own, so a notebook gets it in a frame.
        page = html.escape(self.to_html())
        return f'<iframe sandbox="allow-scripts" srcdoc="{page}" style="width:100%;height:32em;border:0"></iframe>'


@dataclass(frozen=True)
class Conversion:
    """It is true if the file was written, which a failed check prevents."""

    is_written: bool
    nodes_before: int
    nodes_after: int
    notes: list[str]
    check: Report | None
    """None if the file is unchecked."""

    def __bool__(self) -> bool:
        return self.is_written
