"""Small models and references whose right answers follow from a formula."""

import h5py
import numpy as np
import onnx
from onnx import helper, numpy_helper, parser


def save_model(path, text):
    """Writes a graph given in ONNX's text syntax."""
    path.parent.mkdir(parents=True, exist_ok=True)
    model = parser.parse_model('<ir_version: 8, opset_import: ["" : 17]>\n' + text)
    for index, node in enumerate(model.graph.node):
        node.name = f"n{index}"
    onnx.save(model, path)
    return path


def save_affine(path, scale=2, shape="1,3"):
    """y = x * scale + 1, by way of `scaled`."""
    return save_model(
        path,
        f"""g (float[{shape}] x) => (float[{shape}] y) <float s = {{{scale}}}, float one = {{1}}> {{
              scaled = Mul(x, s)
              y = Add(scaled, one)
            }}""",
    )


def save_identity(path, array, input_name="x", output_name="y"):
    """Takes any names, which the text syntax does not."""
    path.parent.mkdir(parents=True, exist_ok=True)
    kind = helper.np_dtype_to_tensor_dtype(array.dtype)
    ports = [helper.make_tensor_value_info(name, kind, array.shape) for name in (input_name, output_name)]
    node = helper.make_node("Identity", [input_name], [output_name], name=output_name)
    graph = helper.make_graph([node], "g", ports[:1], ports[1:])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def save_endless(folder):
    """A case whose loop runs for far longer than any test."""
    save_model(
        folder / "model.onnx",
        """g (float[64,64] x) => (float[64,64] y) <bool go = {1}, float two = {2}> {
             y = Loop("", go, x) <body = b (int64 i, bool c, float[64,64] v) => (bool d, float[64,64] w) {
               p = MatMul(v, v)
               w = Tanh(p)
               top = ReduceMax<keepdims = 0>(w)
               d = Less(top, two)
             }>
           }""",
    )
    x = np.ones((64, 64), np.float32)
    save_h5(folder / "reference.h5", {"inputs/x": x, "outputs/y": x})


def save_h5(path, datasets, **options):
    with h5py.File(path, "w") as file:
        for name, array in datasets.items():
            file.create_dataset(name, data=array, **options)
    return path


def save_test_data(folder, inputs, outputs):
    folder.mkdir(parents=True)
    for role, arrays in (("input", inputs), ("output", outputs)):
        for index, array in enumerate(arrays):
            tensor = numpy_helper.from_array(array)
            (folder / f"{role}_{index}.pb").write_bytes(tensor.SerializeToString())


def values(*shape):
    """Multiples of 1/8, on which the affine model is exact."""
    return (np.random.default_rng(0).integers(-64, 64, shape) / 8).astype(np.float32)


def save_case(folder, scale=2):
    """Four stacked samples of y = 2x + 1: the case fails for any other scale."""
    save_affine(folder / "model.onnx", scale)
    x = values(4, 1, 3)
    save_h5(folder / "reference.h5", {"inputs/x": x, "outputs/y": 2 * x + 1})
    return folder


def verdicts(report):
    return {model["name"]: model["verdict"] for model in report["models"]}
