"""Runs a model in its own framework, with whatever would change its numbers switched off.

Each framework is imported only when it is used.
"""

import fnmatch
import inspect
import os
import pathlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from assay import _core
from assay.arguments import Arrays, Sample


@dataclass(frozen=True)
class Runtime:
    producer: str
    """The framework, its version and its settings."""
    run: Callable[[Arrays], Sample]


def select(names: Iterable[str], keep: Sequence[str]) -> list[str]:
    """The names that `keep` lists or matches; "all" matches every one."""
    names = list(names)
    matches = {
        pattern: [name for name in names if pattern in ("all", name) or fnmatch.fnmatchcase(name, pattern)]
        for pattern in keep
    }
    for pattern, found in matches.items():
        if not found:
            raise _core.Error(f"no intermediate tensor matches '{pattern}'")
    return list(dict.fromkeys(name for found in matches.values() for name in found))


def split(inputs: Arrays, results: Mapping[str, Any], outputs: Sequence[str]) -> Sample:
    intermediates = {
        name: value for name, value in results.items() if name not in outputs and not isinstance(value, list)
    }
    return Sample(inputs, {name: results[name] for name in outputs}, intermediates)


def onnxruntime(model: Any, keep: Sequence[str], names: Sequence[str]) -> Runtime:
    import onnxruntime as ort

    settings = ort.SessionOptions()
    settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.log_severity_level = 3
    kept: list[str] = []
    source = model.SerializeToString() if hasattr(model, "SerializeToString") else model
    if keep:
        import onnx

        proto = onnx.load_from_string(source) if isinstance(source, bytes) else onnx.load(source)
        outputs = {output.name for output in proto.graph.output}
        kept = select((name for node in proto.graph.node for name in node.output if name and name not in outputs), keep)
        proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in kept)
        source = proto.SerializeToString()
    session = ort.InferenceSession(source, settings, providers=["CPUExecutionProvider"])
    fetched = [output.name for output in session.get_outputs()]
    own = fetched[: len(fetched) - len(kept)]
    return Runtime(
        f"ONNX Runtime {ort.__version__}, CPU, optimizations off",
        lambda inputs: split(inputs, dict(zip(fetched, session.run(None, dict(inputs)), strict=True)), own),
    )


def openvino(model: Any, keep: Sequence[str], names: Sequence[str]) -> Runtime:
    import openvino as ov

    core = ov.Core()
    graph = model.clone() if isinstance(model, ov.Model) else core.read_model(model)
    own = [port.any_name if port.names else port.node.friendly_name for port in graph.outputs]
    inner = (port for op in graph.get_ordered_ops() if op.inputs() for port in op.outputs() if port.names)
    kept = select((port.any_name for port in inner if port.names.isdisjoint(own)), keep)
    graph.add_outputs(kept)
    request = core.compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}).create_infer_request()
    return Runtime(
        f"OpenVINO {ov.__version__}, CPU, f32",
        lambda inputs: split(inputs, dict(zip(own + kept, request.infer(dict(inputs)).to_tuple(), strict=True)), own),
    )


def frozen_graph(tf: Any, path: pathlib.Path, keep: Sequence[str], names: Sequence[str]) -> Callable[[Arrays], Sample]:
    definition = tf.compat.v1.GraphDef()
    if path.suffix.lower() == ".pbtxt":
        from google.protobuf import text_format  # type: ignore[import-untyped,unused-ignore]

        text_format.Parse(path.read_text(encoding="utf-8-sig"), definition)
    else:
        definition.ParseFromString(path.read_bytes())
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(definition, name="")
    computed = [op for op in graph.get_operations() if op.inputs and op.outputs]
    own = list(names) or [op.outputs[0].name for op in computed if not any(port.consumers() for port in op.outputs)]
    kept = select((port.name for op in computed for port in op.outputs if port.dtype.is_numpy_compatible), keep)
    settings = tf.compat.v1.ConfigProto()
    settings.graph_options.rewrite_options.disable_meta_optimizer = True
    session = tf.compat.v1.Session(graph=graph, config=settings)

    def tensor(name: str) -> str:
        return name if ":" in name else name + ":0"

    fetches = {name: tensor(name) for name in own + kept}
    return lambda inputs: split(inputs, session.run(fetches, {tensor(k): v for k, v in inputs.items()}), own)


def tensorflow(model: Any, keep: Sequence[str], names: Sequence[str]) -> Runtime:
    import tensorflow as tf

    producer = f"TensorFlow {tf.__version__}, Grappler off"
    if isinstance(model, str | os.PathLike):
        path = pathlib.Path(model)
        if path.is_file() and path.stem != "saved_model":
            return Runtime(producer, frozen_graph(tf, path, keep, names))
        loaded = tf.saved_model.load(str(path if path.is_dir() else path.parent))
        signature = loaded.signatures.get("serving_default") or next(iter(loaded.signatures.values()))

        def call(inputs: Arrays, _keeps_variables_alive: object = loaded) -> object:
            return signature(**{name: tf.constant(value) for name, value in inputs.items()})
    else:

        def call(inputs: Arrays, _keeps_variables_alive: object = None) -> object:
            values = [tf.constant(value) for value in inputs.values()]
            is_keras_with_many = len(values) > 1 and hasattr(model, "layers")
            return model(values) if is_keras_with_many else model(*values)

    def run(inputs: Arrays) -> Sample:
        before = tf.config.optimizer.get_experimental_options().get("disable_meta_optimizer", False)
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
        try:
            return Sample(inputs, named(call(inputs), names))
        finally:
            tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": before})

    refuse_keep(keep, "a SavedModel or a Keras model")
    return Runtime(producer, run)


def torch(model: Any, keep: Sequence[str], names: Sequence[str]) -> Runtime:
    import torch as pt

    refuse_keep(keep, "a PyTorch module")

    def run(inputs: Arrays) -> Sample:
        modes = [(module, module.training) for module in model.modules()]
        try:
            with pt.no_grad():
                tensors = {name: pt.from_numpy(np.array(value)) for name, value in inputs.items()}
                return Sample(inputs, named(call_with(model.eval(), model.forward, tensors), names))
        finally:
            for module, training in modes:
                module.training = training

    return Runtime(f"PyTorch {pt.__version__}, eval mode", run)


def function(model: Any, keep: Sequence[str], names: Sequence[str]) -> Runtime:
    refuse_keep(keep, "a function")

    def run(inputs: Arrays) -> Sample:
        copies = {name: np.array(value) for name, value in inputs.items()}  # It may write to its arguments.
        return Sample(inputs, named(call_with(model, model, copies), names))

    return Runtime(f"the Python function {getattr(model, '__qualname__', type(model).__name__)}", run)


def refuse_keep(keep: Sequence[str], what: str) -> None:
    if keep:
        raise _core.Error(f"the intermediates of {what} have no names that a converted model shares; use diff instead")


def call_with(callee: Any, declared: Any, inputs: Mapping[str, Any]) -> Any:
    """By name if it has parameters of those names, otherwise in order."""
    try:
        by_name = set(inputs) <= set(inspect.signature(declared).parameters)
    except ValueError:
        by_name = False
    return callee(**inputs) if by_name else callee(*inputs.values())


def named(result: Any, names: Sequence[str]) -> Arrays:
    if isinstance(result, Mapping) and set(names) == set(result):
        names = ()  # Its own order may be another.
    values = (
        list(result.values())
        if isinstance(result, Mapping)
        else list(result)
        if isinstance(result, tuple | list)
        else [result]
    )
    if not names:
        names = list(result) if isinstance(result, Mapping) else ["output"] if len(values) == 1 else []
    if len(names) != len(values):
        raise _core.Error(f"the model gives {len(values)} outputs, so output_names must have as many")
    return {name: np.asarray(value) for name, value in zip(names, values, strict=True)}


RUNTIMES = {runtime.__name__: runtime for runtime in (onnxruntime, openvino, tensorflow, torch, function)}


def runtime_for(model: Any) -> str:
    if isinstance(model, str | os.PathLike):
        return {".onnx": "onnxruntime", ".xml": "openvino"}.get(pathlib.Path(model).suffix.lower(), "tensorflow")
    packages = {base.__module__.partition(".")[0] for base in type(model).__mro__}
    if isinstance(model, bytes) or hasattr(model, "SerializeToString"):
        return "onnxruntime"
    known = {"torch": "torch", "openvino": "openvino", "keras": "tensorflow", "tensorflow": "tensorflow"}
    return next((runtime for package, runtime in known.items() if package in packages), "function")
