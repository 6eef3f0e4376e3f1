"""Times one peer on one case, in a process of its own, and prints JSON. Imports are not timed."""

import argparse
import json
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np

Arrays = dict[str, np.ndarray]
Run = Callable[[Arrays], Arrays]


def arrays_below(group: h5py.Group) -> Arrays:
    found: Arrays = {}

    def keep(path: str, item: h5py.HLObject) -> None:
        if isinstance(item, h5py.Dataset):
            found[item.attrs.get("name", path)] = item[()]

    group.visititems(keep)
    return found


def read_samples(case: Path, batch: int) -> Iterator[tuple[Arrays, Arrays]]:
    """Inputs and expected outputs. Stacked samples, whose own first axis has length 1, are merged `batch` at a time."""
    with h5py.File(case / "reference.h5") as file:
        if "samples" in file:
            for sample in file["samples"].values():
                yield arrays_below(sample["inputs"]), arrays_below(sample["outputs"])
            return
        roles = arrays_below(file["inputs"]), arrays_below(file["outputs"])
    for i in range(0, len(next(iter(roles[0].values()))), batch):
        inputs, outputs = ({k: v[i] if batch == 1 else v[i : i + batch, 0] for k, v in role.items()} for role in roles)
        yield inputs, outputs


def model_of(case: Path) -> Path:
    return next((case / name for name in ("model.onnx", "model.xml", "model.pb") if (case / name).exists()), case)


class OnnxRuntime:
    def __init__(self) -> None:
        import onnxruntime

        self.library = onnxruntime

    def load(self, case: Path, samples: list[Arrays], threads: int, streams: int) -> list[Run]:
        settings = self.library.SessionOptions()
        settings.intra_op_num_threads = threads // streams
        settings.log_severity_level = 3
        session = self.library.InferenceSession(model_of(case), settings)
        names = [output.name for output in session.get_outputs()]
        return [lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))] * streams


class OpenVino:
    def __init__(self) -> None:
        import openvino

        self.library = openvino

    def load(self, case: Path, samples: list[Arrays], threads: int, streams: int) -> list[Run]:
        core = self.library.Core()
        model = core.read_model(model_of(case))
        for port in model.inputs:  # A reference may leave off TensorFlow's suffix.
            port.get_tensor().set_names({name for name in samples[0] if {name, f"{name}:0"} & port.names})
        shapes = [{name: list(array.shape) for name, array in sample.items()} for sample in samples]
        if all(shape == shapes[0] for shape in shapes):
            model.reshape(shapes[0])  # Static shapes are its fastest.
        settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads, "NUM_STREAMS": streams}
        compiled = core.compile_model(model, "CPU", settings)

        def stream() -> Run:
            request = compiled.create_infer_request()

            def run(inputs: Arrays) -> Arrays:
                if streams == 1:
                    results = request.infer(inputs, share_inputs=True, share_outputs=True)
                else:
                    request.start_async(inputs, share_inputs=True)
                    request.wait()
                    results = request.results
                return {name: array for port, array in results.items() for name in port.names}

            return run

        return [stream() for _ in range(streams)]


PEERS: dict[str, type[OnnxRuntime] | type[OpenVino]] = {"onnxruntime": OnnxRuntime, "openvino": OpenVino}


def on_streams(runs: list[Run], work: Callable[[Run, int], int]) -> int:
    with ThreadPoolExecutor(len(runs)) as pool:
        return sum(pool.map(work, runs, range(len(runs))))


def time_to_verdict(
    peer: OnnxRuntime | OpenVino, case: Path, threads: int, streams: int, batch: int
) -> dict[str, float]:
    start = time.perf_counter()
    samples = list(read_samples(case, batch))
    read = time.perf_counter()
    runs = peer.load(case, [inputs for inputs, _ in samples], threads, streams)
    loaded = time.perf_counter()

    def count_failures(run: Run, stream: int) -> int:
        failures = 0
        for inputs, expected in samples[stream::streams]:
            got = run(inputs)
            failures += not all(np.allclose(got[name], want, 1e-3, 1e-3) for name, want in expected.items())
        return failures

    if on_streams(runs, count_failures):
        raise SystemExit(f"the peer's outputs differ from the reference of {case}")
    return {"verdict": time.perf_counter() - start, "load": loaded - read}


def steady_state(
    peer: OnnxRuntime | OpenVino, case: Path, threads: int, streams: int, seconds: float
) -> dict[str, float]:
    samples = [inputs for inputs, _ in read_samples(case, 1)]
    runs = peer.load(case, samples, threads, streams)
    on_streams(runs, lambda run, _: len([run(sample) for sample in samples]))
    times: list[float] = []
    start = time.perf_counter()

    def repeat(run: Run, stream: int) -> int:
        count = 0
        while count == 0 or time.perf_counter() - start < seconds:
            for sample in samples:
                before = time.perf_counter()
                run(sample)
                times.append(time.perf_counter() - before)
            count += len(samples)
        return count

    count = on_streams(runs, repeat)
    # Streams do not end together, so the time per sample is taken from their own runs, not from the clock.
    result = {"throughput": sum(times) / count / streams}
    return result | {"latency": statistics.median(times)} if streams == 1 else result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("case", type=Path)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--streams", type=int, default=1)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--seconds", type=float, help="time warm runs for this long, not a cold verdict")
    options = parser.parse_args()
    common = PEERS[options.peer](), options.case, options.threads, options.streams
    result = steady_state(*common, options.seconds) if options.seconds else time_to_verdict(*common, options.batch)
    print(json.dumps(result))


if __name__ == "__main__":
    main()
