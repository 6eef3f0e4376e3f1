"""Hostile sizes and shapes of graph, under a memory cap: a clear error or the right result, and never a signal."""

import os
import resource
from itertools import pairwise

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from small_cases import save_h5, save_model

CHAIN = 200_000
NESTING = 24
INT32_MIN, INT64_MIN, INT64_MAX = -(2**31), -(2**63), 2**63 - 1


def cap_memory():
    if "max_allocation_size_mb" not in os.environ.get("ASAN_OPTIONS", ""):
        resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))


@pytest.fixture
def capped(assay):
    return lambda *args, **options: assay(*args, "--threads", 2, preexec_fn=cap_memory, **options)


@pytest.fixture
def write(tmp_path):
    def write_file(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return write_file


@pytest.fixture
def expect(capped, tmp_path):
    """Checks that a model gives exactly y for x."""

    def expect_result(model, x, y, *options):
        capped(
            "check",
            model,
            save_h5(tmp_path / "r.h5", {"inputs/x": x, "outputs/y": y}),
            "--rtol",
            0,
            "--atol",
            0,
            *options,
        )

    return expect_result


def onnx_bytes(nodes, *initializers):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1]) for name in "xy")
    return helper.make_model(
        helper.make_graph(nodes, "g", [x], [y], initializers), opset_imports=[helper.make_opsetid("", 17)]
    ).SerializeToString()


def onnx_adding(weights):
    return onnx_bytes([helper.make_node("Add", ["x", "w"], ["y"])], weights)


TF_INPUT = """node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } }
                     attr { key: "shape" value { shape { dim { size: 1 } } } } }"""


def tf_constant(length):
    tensor = f"dtype: DT_FLOAT tensor_shape {{ dim {{ size: {length} }} }} float_val: 1"
    return f'node {{ name: "y" op: "Const" attr {{ key: "value" value {{ tensor {{ {tensor} }} }} }} }}'


def npy_header(shape):
    header = f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}\n"
    return b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header.encode()


@pytest.mark.parametrize("length", [2**38, 2**33, 2**62], ids=["terabyte", "below the limit", "overflow"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("m.onnx", lambda n: onnx_adding(TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[n]))),
        ("m.pbtxt", tf_constant),
        ("m.ir", lambda n: f"graph() {{ return 1:f32[{n}] }}"),
        ("m.ir", lambda n: f"graph(%x: f32[{n}]) {{ return Neg(%x) }}"),
        ("m.ir", lambda n: f"graph(%x: f32[1]) {{ return Tile(%x, [{n}]) }}"),
        ("m.ir", lambda n: f"graph(%x: f32[1]) {{ return Pad(%x, [{n}, {n}], 0.0) }}"),
        ("m.ir", lambda n: f"graph() {{ return Range(0, {n}, 1) }}"),
        ("m.ir", lambda n: f"graph() {{ return ListStack(ListReserve({n}, [1]; dtype=f32)) }}"),
    ],
)
def test_a_small_model_that_claims_a_huge_tensor(capped, write, name, content, length):
    error = capped("run", write(name, content(length)), "-o", "out.h5", code=2).stderr
    assert any(
        cause in error for cause in ("limit", "memory", "are stored", "too many", "elements", "at most", "cannot pad")
    ), error


@pytest.mark.parametrize("shape", [(2**38,), (2**33,), (2**32, 2**32)])
def test_a_small_array_that_claims_a_huge_tensor(capped, write, shape):
    model = write("m.ir", "graph(%x: f32[*]) { return Neg(%x) }")
    assert "x.npy" in capped("run", model, "--data", write("x.npy", npy_header(shape)), "-o", "out.h5", code=2).stderr


def test_too_many_axes(capped, write):
    model = write(
        "m.onnx", onnx_adding(TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[1] * 33, float_data=[1]))
    )
    assert "33 axes, above the limit of 32" in capped("run", model, "-o", "out.h5", code=2).stderr


def test_functions_that_unfold_into_too_many_nodes(capped, write):
    """Each of 20 functions calls the next one four times."""
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("own", 1)]
    model = onnx.load_from_string(onnx_bytes([helper.make_node("f0", ["x"], ["y"], domain="own")]))
    for level in range(20):
        op, domain = (f"f{level + 1}", "own") if level < 19 else ("Neg", "")
        calls = [helper.make_node(op, [a], [b], domain=domain) for a, b in pairwise("xabcy")]
        model.functions.append(helper.make_function("own", f"f{level}", ["x"], ["y"], calls, opsets))
    error = capped("run", write("m.onnx", model.SerializeToString()), "-o", "out.h5", code=2).stderr
    assert "more than 10000000 nodes" in error


@pytest.mark.parametrize("passes", ["default", "none"])
@pytest.mark.parametrize("result", ["%last", "%all"])
def test_too_many_trips(capped, write, tmp_path, result, passes):
    loop = "Loop(%n, true, %x; carried=1, sliced=0) (%i: i64[], %h: f32[]) { return true, Cos(%h), Sin(%x) }"
    model = write("m.ir", f"graph(%n: i64[], %x: f32[]) {{ %last, %all = {loop} return {result} }}")
    data = save_h5(tmp_path / "x.h5", {"inputs/n": np.int64(2**40), "inputs/x": np.float32(1)})
    error = capped("run", model, "--data", data, "--passes", passes, "-o", "out.h5", code=2).stderr
    assert "limit of 100000000 iterations" in error


def onnx_chain(names):
    return onnx_bytes([helper.make_node("Neg", [a], [b]) for a, b in pairwise(names)][::-1])


def tf_text_chain(names):
    return TF_INPUT + "".join(f'node {{ name: "{b}" op: "Neg" input: "{a}" }}\n' for a, b in pairwise(names))


def tf_chain(names):
    def field(number, payload):
        return bytes([number << 3 | 2, len(payload)]) + payload

    is_float = field(5, field(1, b"dtype") + field(2, b"\x30\x01"))
    nodes = [field(1, b.encode()) + field(2, b"Neg") + field(3, a.encode()) for a, b in pairwise(names)]
    return b"".join(field(1, node) for node in [field(1, b"x") + field(2, b"Placeholder") + is_float, *nodes])


def openvino_chain(names):
    ids = {name: index for index, name in enumerate(dict.fromkeys(["x", *names, "result"]))}

    def layer(name, kind, inside):
        return f'<layer id="{ids[name]}" name="{name}" type="{kind}" version="opset1">{inside}</layer>'

    takes, gives = '<input><port id="0"/></input>', '<output><port id="1" names="{}"/></output>'
    layers = [layer("x", "Parameter", '<data shape="1" element_type="f32"/>' + gives.format("x"))]
    layers += [layer(name, "Negative", takes + gives.format(name)) for name in names[1:]]
    layers += [layer("result", "Result", takes)]
    pairs = pairwise([*names, "result"])
    edges = [f'<edge from-layer="{ids[a]}" from-port="1" to-layer="{ids[b]}" to-port="0"/>' for a, b in pairs]
    return f'<net version="11"><layers>{"".join(layers)}</layers><edges>{"".join(edges)}</edges></net>'


def text_ir_chain(names):
    return "graph(%x: f32[1]) {" + "".join(f"%{b} = Neg(%{a})\n" for a, b in pairwise(names)) + "return %y }"


CHAINS = {
    "m.onnx": onnx_chain,
    "m.pb": tf_chain,
    "m.pbtxt": tf_text_chain,
    "m.xml": openvino_chain,
    "m.ir": text_ir_chain,
}


@pytest.mark.parametrize("name", CHAINS)
def test_a_long_chain(expect, write, name):
    model = write(name, CHAINS[name](["x", *(f"v{i}" for i in range(CHAIN)), "y"]))
    expect(model, np.float32([3]), np.float32([-3]))


@pytest.mark.parametrize("name", CHAINS)
def test_a_long_cycle(capped, write, name):
    model = write(name, CHAINS[name](["y", *(f"v{i}" for i in range(CHAIN // 10)), "y"]))
    error = capped("run", model, "--output", "y", "-o", "out.h5", code=2).stderr
    assert any(cause in error for cause in ("cycle", "depends on itself", "not defined")), error


def nested_loops(depth):
    """Each level's list of numbers starts short and grows, so that no carried shape is right at the first try."""
    if depth == 0:
        return "r0 = Identity(x)"
    return f"""all{depth} = Loop(trips, "", x) <body = b (int64 i{depth}, bool c{depth}, float[] v{depth})
                                                         => (bool d{depth}, float[] w{depth}) {{
                 {nested_loops(depth - 1)}
                 d{depth} = Identity(c{depth})
                 w{depth} = Concat<axis = 0>(v{depth}, r{depth - 1})
               }}>
               r{depth} = ReduceSum(all{depth})"""


def nested_ifs(depth):
    if depth == 0:
        return "r0 = Identity(x)"
    return f"""r{depth} = If(go) <then_branch = t () => (float[1] s{depth}) {{
                                    {nested_ifs(depth - 1)}
                                    s{depth} = Add(r{depth - 1}, x)
                                  }}, else_branch = e () => (float[1] n{depth}) {{ n{depth} = Neg(x) }}>"""


def save_nested(path, nest, depth):
    """For x = 1 this gives depth + 1."""
    return save_model(
        path,
        f"""g (float[1] x) => (float[1] y) {{
              trips = Cast<to = 7>(x)
              go = Cast<to = 9>(x)
              {nest(depth)}
              y = Identity(r{depth})
            }}""",
    )


@pytest.mark.parametrize("nest", [nested_loops, nested_ifs])
@pytest.mark.parametrize("form", ["onnx", "xml", "ir"])
def test_the_deepest_nesting_takes_no_exponential_time(capped, expect, tmp_path, nest, form):
    capped("convert", save_nested(tmp_path / "m.onnx", nest, NESTING), "-o", f"copy.{form}", "--no-check")
    expect(f"copy.{form}", np.float32([1]), np.float32([NESTING + 1]))


@pytest.mark.parametrize("nest", [nested_loops, nested_ifs])
def test_deeper_nesting_is_refused(capped, tmp_path, nest):
    model = save_nested(tmp_path / "m.onnx", nest, NESTING + 2)
    assert f"more than {NESTING} deep" in capped("run", model, "-o", "out.h5", code=2).stderr


@pytest.mark.parametrize(
    ("name", "start", "opening"),
    [
        ("m.ir", "graph(%x: f32[]) { return ", "Neg("),
        ("m.ir", "graph(%x: bool[]) { ", "%y = If(%x) () { "),
        ("m.ir", "graph() { return ", "["),
        ("m.xml", '<net version="11">', '<layers><layer id="0" type="Loop" version="opset5"><body>'),
        ("m.pbtxt", 'node { name: "y" op: "If" ', 'attr { key: "f" value { func { '),
        ("m.pbtxt", "", "unknown { "),
    ],
)
def test_endless_nesting_in_a_text(capped, write, name, start, opening):
    assert name in capped("run", write(name, start + opening * CHAIN), "-o", "out.h5", code=2).stderr


@pytest.mark.parametrize("passes", ["default", "none"])
@pytest.mark.parametrize(
    ("call", "x", "y"),
    [
        ("Div(%x, -1:i32)", np.int32([INT32_MIN]), np.int32([INT32_MIN])),
        ("FloorDiv(%x, -1)", np.int64([INT64_MIN]), np.int64([INT64_MIN])),
        ("Mod(%x, -1)", np.int64([INT64_MIN]), np.int64([0])),
        ("FloorMod(%x, -1:i32)", np.int32([INT32_MIN]), np.int32([0])),
        (f"Div({INT64_MIN}, Neg(ShapeOf(%x)))", np.int64([0]), np.int64([INT64_MIN])),
    ],
)
def test_the_lowest_integer_over_minus_one_wraps(expect, write, call, x, y, passes):
    model = write("m.ir", f"graph(%x: i{8 * x.itemsize}[1]) {{ %y = {call} return %y }}")
    expect(model, x, y, "--passes", passes)


@pytest.mark.parametrize("source", ["%x", "constant"])
@pytest.mark.parametrize(
    ("call", "x", "cause"),
    [
        ("Div(7, %x)", 0, "division by zero"),
        ("FloorMod(7, %x)", 0, "division by zero"),
        ("Gather([1, 2], %x)", 2, "out of range"),
        ("GatherElements([1, 2], %x)", -3, "out of range"),
        ("GatherND([1, 2], %x)", INT64_MIN, "out of range"),
        ("ScatterElements([1, 2], %x, [0])", INT64_MAX, "out of range"),
        ("Tile([1, 2], %x)", INT64_MAX, "Tile"),
        ("Reshape([1, 2], Concat(%x, %x, [2]; axis=0))", 2**32, "Reshape"),
        ("Broadcast(1, Concat(%x, %x; axis=0))", 2**32, "too many elements"),
    ],
)
def test_a_bad_number_is_an_error(capped, write, tmp_path, call, x, cause, source):
    call = call if source == "%x" else call.replace("%x", f"[{x}]")
    model = write("m.ir", f"graph(%x: i64[1]) {{ %y = {call} return %y }}")
    data = save_h5(tmp_path / "x.h5", {"inputs/x": np.int64([x])})
    assert cause in capped("run", model, "--data", data, "-o", "out.h5", code=2).stderr


@pytest.mark.parametrize("location", ["../secret", "sub/../../secret", "{root}/secret", "link", "up/secret"])
def test_external_data_stays_in_the_models_folder(capped, write, tmp_path, location):
    (tmp_path / "model" / "sub").mkdir(parents=True)
    (tmp_path / "model" / "link").symlink_to(tmp_path / write("secret", bytes(4)))
    (tmp_path / "model" / "up").symlink_to(tmp_path)
    weights = numpy_helper.from_array(np.float32([1]), "w")
    onnx.external_data_helper.set_external_data(weights, location.format(root=tmp_path))
    weights.ClearField("raw_data")
    model = write("model/m.onnx", onnx_adding(weights))
    assert "outside the model's folder" in capped("run", model, "-o", "out.h5", code=2).stderr


def test_openvino_weights_stay_in_the_models_folder(capped, write, tmp_path):
    (tmp_path / "model").mkdir()
    capped("convert", write("m.ir", "graph(%x: f32[1]) { return Add(%x, 2.0) }"), "-o", "model/m.xml")
    (tmp_path / "model" / "m.bin").rename(tmp_path / "secret")
    (tmp_path / "model" / "m.bin").symlink_to(tmp_path / "secret")
    assert "outside the model's folder" in capped("run", "model/m.xml", "-o", "out.h5", code=2).stderr
