"""Writes the node conformance cases of the installed onnx package as a folder for `assay check`.

A case is written if its inputs and outputs are booleans, integers of 8 to 64 bits or floats of 16 to 64 bits (as
tensors, sequences or optionals), its ops are in the default domain, and none of them is random or trains.
"""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

ELEMENT_TYPES = {
    onnx.TensorProto.DataType.Value(name)
    for name in "BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 FLOAT16 BFLOAT16 FLOAT DOUBLE".split()
}
RANDOM_OPS = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}


def has_plain_elements(declared: onnx.TypeProto) -> bool:
    kind = declared.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        return has_plain_elements(getattr(declared, kind).elem_type)
    return kind == "tensor_type" and declared.tensor_type.elem_type in ELEMENT_TYPES


def all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g)


def is_in_scope(name: str, graph: onnx.GraphProto) -> bool:
    return (
        "training" not in name
        and all(has_plain_elements(port.type) for port in (*graph.input, *graph.output))
        and all(node.domain in ("", "ai.onnx") and node.op_type not in RANDOM_OPS for node in all_nodes(graph))
    )


def serialize(value: Any, port: onnx.ValueInfoProto) -> bytes:
    if isinstance(value, onnx.TensorProto):
        return value.SerializeToString()
    if port.type.HasField("sequence_type"):
        return numpy_helper.from_list(value, port.name).SerializeToString()
    if port.type.HasField("optional_type"):
        return numpy_helper.from_optional(value, port.name).SerializeToString()
    return numpy_helper.from_array(np.asarray(value), port.name).SerializeToString()


def write_case(folder: Path, model: onnx.ModelProto, data_sets: Any) -> None:
    for index, (inputs, outputs) in enumerate(data_sets):
        data = folder / f"test_data_set_{index}"
        data.mkdir(parents=True, exist_ok=True)
        for role, values, ports in (("input", inputs, model.graph.input), ("output", outputs, model.graph.output)):
            for position, (value, port) in enumerate(zip(values, ports, strict=True)):
                (data / f"{role}_{position}.pb").write_bytes(serialize(value, port))
    onnx.save(model, folder / "model.onnx")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder

    # The cases overflow and divide by zero on purpose while they compute their outputs.
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    written = 0
    for case in cases:
        if case.model is not None and is_in_scope(case.name, case.model.graph):
            write_case(folder / case.name.removeprefix("test_"), case.model, case.data_sets)
            written += 1
    if written == 0:
        raise SystemExit(f"onnx {onnx.__version__} gave no node cases")
    print(f"wrote {written} of the {len(cases)} node cases of onnx {onnx.__version__} to {folder}")


if __name__ == "__main__":
    main()
