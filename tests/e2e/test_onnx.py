"""The ONNX reader and writer against the standard's own cases and against ONNX Runtime."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

ROOT = Path(__file__).resolve().parents[2]
SHORT_TYPES = {"f": "float", "h": "float16", "i": "int32", "l": "int64", "u": "uint8", "s": "int8", "b": "bool"}

# Their stored outputs are rounded to four decimals, or (the 3-D pool) count an overhang that no runtime counts.
FAULTY_CONFORMANCE_CASES = {
    "averagepool_2d_ceil_last_window_starts_on_pad",
    "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    "gridsample_bicubic",
    "roialign_aligned_false",
    "roialign_aligned_true",
}


def run_in_onnxruntime(path, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    return dict(zip((port.name for port in session.get_outputs()), session.run(None, inputs), strict=True))


def random_inputs(model, seed=0):
    """Open lengths are 3. Wide integers are small and never 0, so that they can divide."""
    bits = np.random.default_rng(seed)
    inputs = {}
    for port in model.graph.input:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)
        shape = [dim.dim_value if dim.HasField("dim_value") else 3 for dim in port.type.tensor_type.shape.dim]
        if dtype.kind in "fb":
            values = bits.standard_normal(shape) if dtype.kind == "f" else bits.integers(0, 2, shape)
        else:
            values = bits.integers(-60, 60, shape) if dtype.itemsize == 1 else bits.choice([-7, -2, 1, 3, 9], shape)
        inputs[port.name] = np.asarray(values).astype(dtype)
    return inputs


def expect_agreement(assay, tmp_path, checked, oracle):
    """ONNX Runtime runs `oracle`, and assay must get the same from `checked`."""
    inputs = random_inputs(onnx.load(oracle))
    np.savez(tmp_path / "reference.npz", **inputs, **run_in_onnxruntime(oracle, inputs))
    assay("check", checked, "reference.npz", "--rtol", 1e-4, "--atol", 1e-5)


def test_conformance_cases(assay, tmp_path):
    subprocess.run([sys.executable, ROOT / "datasets" / "onnx_conformance.py", tmp_path / "cases"], check=True)
    models = assay.json("check", "cases", code=None)["models"]
    assert {model["name"] for model in models if model["verdict"] == "fail"} <= FAULTY_CONFORMANCE_CASES
    assert sum(model["verdict"] == "pass" for model in models) >= 0.98 * len(models)


def small_model(opset, inputs, body):
    """`inputs` reads "f[2,3] x; u[4] y". Every result of the last node is an output."""
    ports = ", ".join(SHORT_TYPES[port[0]] + port[1:] for port in inputs.split("; "))
    constants, _, nodes = body.replace("ms.", "com.microsoft.").rpartition("|")
    header = f'<ir_version: 9, opset_import: ["": {opset}, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(f"{header} g ({ports}) => () <{constants}> {{ {nodes} }}")
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in model.graph.node[-1].output if name)
    return model


SCALES = "float s = {0.0513}, float t = {0.1171}, uint8 z = {120}, uint8 o = {131}"
ATTENTION = "f[2,3,4] x; f[4,12] w; f[12] b"
RECURRENT = "f[4,3,2] x; f[2,{0},2] w; f[2,{0},2] r; f[2,{1}] b; f[2,3,2] h"

# What the conformance cases leave out: older opsets, corners, and ONNX Runtime's own ops.
READ_CASES = [
    (11, "f[2,3,4] x", "y = Softmax(x)"),
    (13, "f[9,9] x", "y = Shrink(x)"),
    (11, "f[n,3,m] x", "y = LogSoftmax<axis = -2>(x)"),
    (9, "f[3,4] x", "a = Clip<min = -0.5>(x) y = Pad<pads = [1, 0, 0, -1], value = 2.0>(a)"),
    (9, "f[3,4] x", "a = Slice<starts = [1], ends = [9], axes = [1]>(x) y, i = TopK<k = 2>(a)"),
    (11, "f[1,n,4] x", "a = Squeeze<axes = [0]>(x) y, z = Split<axis = 1, split = [1, 3]>(a)"),
    (18, "f[2,n] x", "y, z = Split<axis = 1, num_outputs = 2>(x)"),
    (13, "f[n] x", "int64[1] s = {-9}, int64[1] e = {-99}, int64[1] a = {0}, int64[1] d = {-1} | y = Slice(x,s,e,a,d)"),
    (7, "f[1,1,2,3] x", 'y = Upsample<mode = "linear", scales = [1.0, 1.0, 2.0, 2.0]>(x)'),
    (10, "f[1,1,5,5] x", "float[4] s = {1, 1, 0.6, 1.7} | y = Resize(x, s)"),
    (18, "f[1,2,n,m] x", "y = LpPool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1, p = 3>(x)"),
    (15, "f[2,3,n] x; f[3] s; f[3] b; f[3] m; f[3] v",
     "y, p, q = BatchNormalization<training_mode = 1, momentum = 0.7>(x, s, b, m, v)"),
    (18, "f[2,4,n] x; f[2] s; f[2] b", "y = GroupNormalization<num_groups = 2>(x, s, b)"),
    (14, RECURRENT.format(8, 16) + "; f[2,6] p",
     'int32[3] n = {4, 1, 2} |'
     ' y, k, c = LSTM<hidden_size = 2, direction = "bidirectional", clip = 1.5>(x,w,r,b,n,h,h,p)'),
    (14, RECURRENT.format(6, 12),
     'y, k = GRU<hidden_size = 2, direction = "bidirectional", linear_before_reset = 1, activation_alpha = [0.3, 0.1],'
     ' activation_beta = [0.4], activations = ["HardSigmoid", "Tanh", "Sigmoid", "LeakyRelu"]>(x, w, r, b, , h)'),
    (13, "f[2,3] x; f[3] s",
     "y, z = Scan<num_scan_inputs = 1, scan_input_axes = [0], scan_output_axes = [-1], scan_output_directions = [1],"
     " body = b (float[3] a, float[3] r) => (float[3] c, float[3] d) { c = Add(a, r) d = Neg(c) }>(s, x)"),
    (13, "f[2,3] x",
     "int64 n = {4} | e = SequenceEmpty()"
     " s = Loop<body = b (int64 i, bool c, seq(float[]) l) => (bool c, seq(float[]) m)"
     " { k = Cast<to = 1>(i) a = Add(x, k) m = SequenceInsert(l, a) }>(n, , e)"
     " t = ConcatFromSequence<axis = 1, new_axis = 1>(s) y = Transpose(t)"),
    (13, "l[4,30] x",
     'y = TfIdfVectorizer<mode = "TFIDF", min_gram_length = 1, max_gram_length = 2, max_skip_count = 2,'
     " ngram_counts = [0, 2], ngram_indexes = [3, 0, 1, 2], pool_int64s = [9, 1, 3, 3, -2, 9],"
     " weights = [0.5, 2.0, 3.0, 5.0]>(x)"),
    (13, "f[1,2,4,4] x; f[3,2,3,3] w; f[3] b; f[1,3,2,2] z",
     'y = ms.FusedConv<activation = "Clip", activation_params = [0.0, 2.0]>(x, w, b, z)'),
    (13, "f[2,3] x; f[4,3] w; f[4] b",
     'y = ms.FusedGemm<transB = 1, activation = "LeakyRelu", activation_alpha = 0.2>(x, w, b)'),
    (13, "f[4,2,3] x; f[2,5,3] w", "y = ms.FusedMatMul<alpha = 0.5, transB = 1, transBatchA = 1>(x, w)"),
    (13, "f[2,4] x; f[4] b", "a = ms.Gelu(x) c = ms.BiasGelu(a, b) d = ms.FastGelu(c, b) y = ms.QuickGelu(d)"),
    (13, "f[2,3,4] x; f[2,3,4] k; f[4] g; f[4] b", 'y, "", "", sum = ms.SkipLayerNormalization(x, k, g, b, g)'),
    (13, "f[2,3,4] x; f[2,3,4] k; f[4] g",
     "a = SimplifiedLayerNormalization(x, g) y = ms.SkipSimplifiedLayerNormalization(a, k, g)"),
    (13, "f[5,4] w; f[3,4] p; f[2,4] s; f[4] g",
     "int32[2,2] i = {4, 0, 2, 2}, int32[2,2] m = {1, 1, 1, 0} | y, n = ms.EmbedLayerNormalization(i,m,w,p,s,g,g,m)"),
    (13, ATTENTION, "int32[2,3] m = {1, 1, 0, 1, 0, 1} | y = ms.Attention<num_heads = 2>(x, w, b, m)"),
    (13, ATTENTION, "int32[4] m = {3, 2, 1, 0} | y = ms.Attention<num_heads = 2, scale = 0.3>(x, w, b, m)"),
    (13, ATTENTION + "; f[2,1,3,3] a",
     "int32[2] m = {3, 1} | y = ms.Attention<num_heads = 1, qkv_hidden_sizes = [3, 3, 6]>(x, w, b, m, , a)"),
    (13, ATTENTION + "; f[2,2,2,5,2] p", "y, now = ms.Attention<num_heads = 2, unidirectional = 1>(x, w, b, , p)"),
    (13, "f[2,3,4] q; f[2,5,4] k; f[2,5,6] v; f[14] b; f[1,2,3,5] a",
     "int32[2] m = {5, 2} | y = ms.MultiHeadAttention<num_heads = 2>(q, k, v, b, m, a)"),
    (13, "f[2,3,4] q; f[2,3,4] k; f[2,2,2,2] p",
     "y, keys, values = ms.MultiHeadAttention<num_heads = 2, unidirectional = 1>(q, k, k, , , , p, p)"),
    (13, "f[2,3,8] x; s[8,2] w; f[2] b", "float[2] s = {0.1, 0.2} | y = ms.DynamicQuantizeMatMul(x, w, s, , b)"),
    (13, "u[3,8] x; u[8,2] w; f[2] b", SCALES + " | y = ms.MatMulIntegerToFloat(x, w, s, t, z, o, b)"),
    (13, "u[2,3,4] x; u[4,12] w; f[12] b",
     "float s = {0.01}, uint8 z = {120} | y = ms.QAttention<num_heads = 2>(x, w, b, s, s, , z, z)"),
    (13, "u[3,2] x; u[4,2] w; i[4] b",
     SCALES + ", float u = {1.7} | y = ms.QGemm<transB = 1>(x, s, z, w, t, o, b, u, z)"),
    (13, "u[2,3] x; u[3] w", SCALES + " | a = ms.QLinearAdd(x,s,z,w,t,o,t,z) y = ms.QLinearMul(a,s,z,w,s,o,t,o)"),
    (13, "u[2,3] x", SCALES + " | a = ms.QLinearLeakyRelu(x,s,z,t,o) y = ms.QLinearSigmoid(a,s,z,s,o)"),
    (13, "u[2,3] x",
     "float s = {0.01}, float t = {0.00390625}, uint8 z = {0} | y = ms.QLinearSoftmax<opset = 13>(x, s, z, t, z)"),
    (13, "u[1,3,3,2] x", SCALES + " | y = ms.QLinearGlobalAveragePool<channels_last = 1>(x, s, z, t, o)"),
    (13, "u[1,2,4,4] x", SCALES + " | y = ms.QLinearAveragePool<kernel_shape = [3, 3]>(x, s, z, t, o)"),
    (13, "u[2,3] x; u[2,1] w", SCALES + " | y = ms.QLinearConcat<axis = 1>(t, z, x, s, z, w, t, o)"),
    (13, "b[3] c; u[2,3] x; u[2,1] w", SCALES + " | y = ms.QLinearWhere(c, x, s, z, w, t, o, t, z)"),
]  # fmt: skip


@pytest.mark.parametrize(("opset", "inputs", "body"), READ_CASES)
def test_reads_as_onnxruntime_does(assay, tmp_path, opset, inputs, body):
    onnx.save(small_model(opset, inputs, body), tmp_path / "model.onnx")
    expect_agreement(assay, tmp_path, "model.onnx", tmp_path / "model.onnx")


def test_celu_near_zero_raises_no_false_alarm(assay, tmp_path):
    onnx.save(small_model(18, "f[64] x", "y = Celu(x)"), tmp_path / "model.onnx")
    inputs = {"x": -np.geomspace(1e-5, 1, 64, dtype=np.float32)}
    np.savez(tmp_path / "reference.npz", **inputs, **run_in_onnxruntime(tmp_path / "model.onnx", inputs))
    assay("check", "model.onnx", "reference.npz")


POSITIVES = "Gather(%x, Squeeze(NonZero(Greater(%x, 0.0)), [0]))"


def of_unknown_rank(value):
    """Its elements and its shape, since ONNX's checker wants a rank for each output."""
    return f"Reshape({value}, [-1]), ShapeOf({value})"


# Core ops, and forms of them, that ONNX has only by a detour.
WRITE_CASES = [
    ("%x: f32[9]", "Div(Expm1(Mul(%x, 1e-6)), 1e-6), Div(Log1p(Mul(%x, 1e-6)), 1e-6), Erfc(%x), Swish(%x)"),
    ("%x: f32[9], %y: f32[9,1]", "Atan2(%x, %y), FloorMod(%x, %y), FloorDiv(%x, %y), PRelu(%x, %y), Clip(%x, %y, 1.0)"),
    ("%x: i64[9], %y: i64[9,1]", "FloorDiv(%x, %y), FloorMod(%x, %y), Mod(Add(%x, 9007199254740993), %y), Relu(%x)"),
    ("%x: i16[9]", "ShiftRight(%x, 1:i16), ShiftLeft(%x, 13:i16), Max(%x, 2:i16), ReduceProd(%x, [0])"),
    ("%x: bool[2,4], %y: bool[4]", "Select(%y, %x, Not(%y)), ReduceMin(%x, [0]:i32), Pad(%y, [1, 1], true)"),
    ("%x: f32[n,2]", 'Pad(%x, [2, 0, 3, 1]:i32, 0.0; mode="symmetric"), ShapeOf(%x; out_type=i32)'),
    ("%x: f32[n]", "Slice(%x, [-9], [-99], [0], [-1]), Slice(%x, [2], [9223372036854775807], [0], [-1])"),
    ("%x: f32[2,3,4,2]", "Gather(%x, [[[3, 0]], [[1, -1]]]; axis=2, batch_dims=1), CumProd(%x, 2; exclusive=1)"),
    ("%x: f32[4], %u: f32[2]", 'ScatterNDUpdate(%x, [[1], [3]]:i32, %u; reduction="sub")'),
    ("%v: f32[]", "SparseToDense([1, 4], [6], %v, 2.0)"),
    ("%x: f32[2,3,4], %y: f32[4,2,5], %b: f32[5]",
     "MatMul(Transpose(%x; perm=[0, 2, 1]), Transpose(%y; perm=[1, 2, 0]), %b; transpose_a=1, transpose_b=1)"),
    ("%x: u8[1,2,4,4]", "Conv(Sub(Cast(%x; to=i32), 7:i32), [[[[-128]], [[127]]]]:i32, [5]:i32)"),
    ("%x: f32[2,n,4], %s: f32[4]",
     "LayerNorm(%x, %s; axis=1, epsilon=1e-3), BatchNorm(%x, %s, %s, %s, Abs(%s); axis=-1, epsilon=1e-3)"),
    ("%x: f32[1,2,7,6], %w: f32[2,2,3,2]",
     'Conv(%x, %w; dilations=[2, 2], auto_pad="same_upper"), MaxPool(%x; kernel=[1, 1], strides=[2, 2], ceil_mode=1),'
     ' ConvTranspose(%x, %w; strides=[2, 3], output_size=[14, 18], auto_pad="same_upper")'),
    ("%x: f32[1,2,n,m], %w: f32[2,2,2,2]",
     'Conv(%x, %w; dilations=[3, 2], strides=[1, 2], auto_pad="same_lower"), ReduceMean(%x, [2, 3]; keep_dims=1),'
     ' MaxPool(%x; kernel=[2, 1], dilations=[2, 1], strides=[1, 3], auto_pad="same_upper")'),
    ("%x: f32[1,1,3,5]", 'Resize(%x, [7, 3]:i32; axes=[-2, -1], coordinates="tf_half_pixel_for_nn", rounding="floor")'),
    ("%x: f32[n,2]", "ListStack(ListSet(ListReserve(3, [2]; dtype=f32), 4, ListGet(ListUnstack(%x), -1); grow=1))"),
    ("%x: f32[2,n]", "ListGather(ListScatter(ListReserve(4; dtype=f32), [3, 1], %x), [1, 0, 3])"),
    ("%x: f32[n]", "ListGet(ListSet(ListReserve(3; dtype=f32), 1, %x), 2)"),
    # The elements' length depends on the data, so these lists stay lists, with unset slots.
    ("%x: f32[9]", of_unknown_rank(f"ListStack(ListSet(ListReserve(3; dtype=f32), 1, {POSITIVES}))")),
    ("%x: f32[9]", f"ListGather(ListSet(ListReserve(3, [-1, 1]; dtype=f32), 2, Unsqueeze({POSITIVES}, [1])), [0, 2])"),
    ("%x: f32[9]", f"ListGet(ListSet(ListReserve(2; dtype=f32), 0, {POSITIVES}), 1, Sub(ShapeOf({POSITIVES}), -2))"),
    ("%x: f32[9]", f"ListGet(ListReserve(2, ShapeOf({POSITIVES}); dtype=i32), 1)"),
    ("%x: f32[9], %i: i64[]", of_unknown_rank(f"ListGet(ListSet(ListSet(ListReserve(20; dtype=f32), 0, {POSITIVES}),"
                                              " Abs(%i), Slice(%x, [0], [0], [0], [1])), Abs(%i))")),
]  # fmt: skip


@pytest.mark.parametrize("passes", ["none", "default"])
@pytest.mark.parametrize(("inputs", "outputs"), WRITE_CASES)
def test_onnxruntime_runs_what_is_written(assay, tmp_path, inputs, outputs, passes):
    (tmp_path / "source.ir").write_text(f"graph({inputs}) {{ return {outputs} }}")
    assay("convert", "source.ir", "-o", "model.onnx", "--passes", passes, "--no-check")
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    expect_agreement(assay, tmp_path, "source.ir", tmp_path / "model.onnx")


def test_unset_slots_are_joined_as_zeros(assay, tmp_path):
    filled = f"ListSet(ListReserve(3; dtype=f32), 1, {POSITIVES})"
    (tmp_path / "source.ir").write_text(f"graph(%x: f32[3]) {{ %y, %n = ListConcat({filled}) return %y }}")
    assay("convert", "source.ir", "-o", "model.onnx")
    results = run_in_onnxruntime(tmp_path / "model.onnx", {"x": np.float32([1, -2, 3])})
    assert results["y"].tolist() == [0, 0, 1, 3, 0, 0]


def test_a_quantized_model_stays_quantized(assay, tmp_path):
    source = small_model(
        17,
        "f[1,80,4,4] x",
        SCALES
        + """ | q = QuantizeLinear(x, s, z)  a = DequantizeLinear(q, s, z)
                       b = DequantizeLinear<axis = 0>(w, scales, zeros)  c = Conv(a, b)
                       d, unit, zero = DynamicQuantizeLinear(c)  e = MatMulInteger(d, m, zero)
                       f = Cast<to = 1>(e)  y = Mul(f, unit)""",
    )
    bits = np.random.default_rng(0)
    weights = {
        "w": bits.integers(-60, 60, (80, 80, 1, 1), np.int8),
        "scales": bits.uniform(0.01, 0.02, 80).astype(np.float32),
        "zeros": bits.integers(-3, 3, 80, np.int8),
        "m": bits.integers(0, 60, (4, 20), np.uint8),
    }
    source.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    onnx.save(source, tmp_path / "source.onnx")

    assay("convert", "source.onnx", "-o", "model.onnx")
    written = onnx.load(tmp_path / "model.onnx")
    assert sorted(node.op_type for node in written.graph.node) == sorted(node.op_type for node in source.graph.node)
    inputs = random_inputs(source)
    results = [run_in_onnxruntime(tmp_path / name, inputs)["y"] for name in ("source.onnx", "model.onnx")]
    assert np.array_equal(*results)

    assay("convert", "source.onnx", "-o", "model.xml")
    assay("convert", "source.onnx", "-o", "wide.xml", "--passes", "default,dequantize-weights")
    assert (tmp_path / "model.bin").stat().st_size < 2 * weights["w"].size
    assert (tmp_path / "wide.bin").stat().st_size > 4 * weights["w"].size


def test_weights_past_two_gigabytes_go_beside_the_model(assay, tmp_path):
    rows = 2**21 + 8
    with open(tmp_path / "table", "wb") as sparse:
        sparse.seek((rows - 1) * 1024)
        sparse.write(np.arange(256, dtype=np.float32).tobytes())
    source = small_model(17, "l[2] i", "y = Gather(table, i)")
    table = source.graph.initializer.add(name="table", data_type=1, dims=[rows, 256], data_location=1)
    table.external_data.add(key="location", value="table")
    (tmp_path / "source.onnx").write_bytes(source.SerializeToString())

    assay("convert", "source.onnx", "-o", "model.onnx", "--no-check")
    onnx.checker.check_model(tmp_path / "model.onnx")
    np.savez(tmp_path / "reference.npz", i=[-1, 0], y=np.float32([np.arange(256), np.zeros(256)]))
    assay("check", "model.onnx", "reference.npz", "--no-cache")
    (tmp_path / "model.onnx.data").unlink()


def test_an_op_without_a_required_input_is_an_error(assay, tmp_path):
    opset = 21
    names = {schema.name for schema in onnx.defs.get_all_schemas_with_history() if schema.since_version <= opset}
    schemas = [onnx.defs.get_schema(name, opset) for name in sorted(names) if onnx.defs.has(name, opset)]
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [2, 2]) for name in "xy")
    for schema in schemas:
        if schema.min_input < 2:
            continue
        node = onnx.helper.make_node(schema.name, ["x"] * (schema.min_input - 1), ["y"])
        graph = onnx.helper.make_graph([node], "g", [x], [y])
        onnx.save(
            onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", opset)]), tmp_path / "m.onnx"
        )
        assert schema.name in assay("run", "m.onnx", "-o", "r.h5", code=2).stderr
