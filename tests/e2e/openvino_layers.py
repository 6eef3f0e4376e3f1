"""One-layer OpenVINO models: a type, an opset, the inputs and the attributes. Plain values become constants."""

from dataclasses import dataclass

import numpy as np
import openvino as ov
from openvino import opset13
from openvino.utils.node_factory import NodeFactory

rng = np.random.default_rng(1)


@dataclass
class Fed:
    """An input of the model, and its data."""

    data: np.ndarray


def weights(*shape, low=-1.0, high=1.0):
    return rng.uniform(low, high, shape).astype(np.float32)


def x(*shape, low=-2.0, high=2.0):
    return Fed(weights(*shape, low=low, high=high))


def ints(*shape, low=-9, high=9):
    return Fed(rng.integers(low, high, shape).astype(np.int32))


def flags(*shape):
    return Fed(rng.random(shape) < 0.5)


def fed(values, dtype=np.float32):
    return Fed(np.array(values, dtype))


def layer(kind, opset, *inputs, **attributes):
    return kind, opset, inputs, attributes


def build(kind, opset, inputs, attributes):
    """The model, and the data for its inputs by name."""
    parameters, operands, data = [], [], {}
    for value in inputs:
        if isinstance(value, Fed):
            name = f"in{len(data)}"
            data[name] = value.data
            node = opset13.parameter(value.data.shape, value.data.dtype.type, name=name)
            node.output(0).set_names({name})
            parameters.append(node)
        elif isinstance(value, ov.Node):
            node = value
        else:
            array = np.asarray(value)
            node = ov.op.Constant(array.astype(np.float32) if array.dtype == np.float64 else array)
        operands.append(node.output(0))
    outputs = NodeFactory(f"opset{opset}").create(kind, operands, attributes).outputs()
    if kind == "AdaptiveMaxPool":
        outputs = outputs[:1]
    for i, output in enumerate(outputs):
        output.set_names({f"out{i}"})
    return ov.Model(outputs, parameters), data


def packed(element_type, count=24):
    """A constant of a type narrower than a byte, converted to f32."""
    tensor = ov.Tensor(element_type, [count])
    tensor.data.view(np.uint8)[:] = rng.integers(0, 256, tensor.byte_size)
    return opset13.convert(ov.op.Constant(tensor), np.float32)


SPECIAL = fed([-np.inf, -1, 0, np.nan, np.inf])
WINDOW = {"strides": [2, 1], "dilations": [1, 2], "pads_begin": [1, 0], "pads_end": [0, 2], "auto_pad": "explicit"}
POOL = {"strides": [2, 2], "kernel": [3, 3], "pads_begin": [1, 0], "pads_end": [0, 1], "auto_pad": "explicit"}
NO_PADS = {"pads_begin": [0, 0, 0, 0], "pads_end": [0, 0, 0, 0]}
BOXES = Fed(np.concatenate([weights(2, 9, 2, low=0), weights(2, 9, 2, low=1, high=2)], axis=2))

ELEMENTWISE = [
    *(layer(kind, 13, x(2, 5)) for kind in "Abs Asinh Atan Ceiling Cos Cosh Erf Exp Floor HSigmoid HSwish".split()),
    *(layer(kind, 13, x(2, 5)) for kind in "Mish Negative Relu Sigmoid Sign Sin Sinh SoftPlus SoftSign Tanh".split()),
    *(layer(kind, 13, x(7, low=0.1, high=0.9)) for kind in "Acos Asin Atanh Log Sqrt Tan".split()),
    *(layer(kind, 13, x(2, 3), x(3)) for kind in "Add Subtract Multiply Divide Maximum Minimum Mod FloorMod".split()),
    *(layer(kind, 13, ints(4, 9), ints(9)) for kind in "Equal NotEqual Less LessEqual Greater GreaterEqual".split()),
    *(layer(kind, 13, ints(4, 9), ints(9)) for kind in "BitwiseAnd BitwiseOr BitwiseXor SquaredDifference".split()),
    *(layer(kind, 13, flags(4, 3), flags(3)) for kind in "LogicalAnd LogicalOr LogicalXor BitwiseXor".split()),
    *(layer(kind, 15, ints(9, low=0), ints(9, low=0)) for kind in ["BitwiseLeftShift", "BitwiseRightShift"]),
    *(layer(kind, 13, SPECIAL) for kind in ["IsNaN", "IsInf", "IsFinite"]),
    *(layer("Round", 5, fed([-2.5, -0.5, 0.4, 1.5, 2.5]), mode=m) for m in ["half_to_even", "half_away_from_zero"]),
    *(layer("Gelu", 7, x(9), approximation_mode=mode) for mode in ["ERF", "TANH"]),
    *(layer("Divide", 1, ints(20), ints(20, low=1), m_pythondiv=floors) for floors in [True, False]),
    *(layer("Add", 1, x(24), packed(t)) for t in [ov.Type.u1, ov.Type.u2, ov.Type.u4, ov.Type.i4, ov.Type.nf4]),
    layer("Add", 1, x(24), packed(ov.Type.f4e2m1)),
    layer("Add", 1, x(3, 3, 3), x(3), **{"auto_broadcast": "pdpd", "auto_broadcast.auto_broadcast_axis": 1}),
    layer("Acosh", 4, x(5, low=1.5)),
    layer("Power", 1, x(5, low=0.1), x(5)),
    layer("IsInf", 10, SPECIAL, detect_negative=False, detect_positive=True),
    layer("BitwiseNot", 13, ints(5)),
    layer("LogicalNot", 1, flags(5)),
    layer("Clamp", 1, x(9), min=-0.5, max=1.0),
    layer("Clamp", 1, ints(20), min=-2.5, max=3.5),
    layer("Convert", 1, x(9, high=9), destination_type="i32"),
    layer("ConvertLike", 1, ints(9), 1.0),
    layer("Elu", 1, x(9), alpha=0.3),
    layer("Selu", 1, x(9), [1.5], [0.7]),
    layer("Swish", 4, x(9)),
    layer("Swish", 4, x(9), 1.7),
    layer("HardSigmoid", 1, x(9), 0.4, 0.3),
    layer("PRelu", 1, x(2, 3, 3), weights(3)),
    layer("PRelu", 1, x(2, 3, 4), weights(1, 4)),
    layer("Select", 1, flags(2, 1), x(1, 3), x(2, 3)),
    layer("FakeQuantize", 1, x(2, 3, 9), weights(1, 3, 1, high=-0.5), [1.5], [-3.0], [4.0], levels=16),
]

REDUCTIONS = [
    *(layer(f"Reduce{k}", 4, x(2, 3, 4), [0, -1], keep_dims=k < "Mi") for k in "L1 L2 Max Mean Min Prod Sum".split()),
    *(layer(f"ReduceLogical{kind}", 1, flags(9, 2), 1, keep_dims=False) for kind in ["And", "Or"]),
    *(layer(kind, 8, x(2, 3, 4), axis=1) for kind in ["Softmax", "LogSoftmax"]),
    *(
        layer("MVN", 6, x(2, 3, 4), axes, eps=0.1, normalize_variance=divides, eps_mode=mode)
        for axes, divides, mode in [
            ([-1], True, "inside_sqrt"),
            ([1, 2], True, "outside_sqrt"),
            ([2], False, "inside_sqrt"),
        ]
    ),
    *(layer("NormalizeL2", 1, x(2, 3, 4), [1], eps=2.0, eps_mode=mode) for mode in ["add", "max"]),
    layer("MVN", 2, x(2, 3, 4, 2), eps=0.1, normalize_variance=True, across_channels=True),
    layer("CumSum", 3, x(3, 4), 1, exclusive=True, reverse=True),
    layer("GRN", 1, x(2, 3, 2, 2), bias=0.1),
    layer("LRN", 1, x(1, 6, 2, 2), [1], alpha=0.5, beta=0.75, bias=1.0, size=3),
    layer("BatchNormInference", 5, x(2, 3, 4), weights(3), weights(3), weights(3), weights(3, low=0), epsilon=0.01),
    layer("GroupNormalization", 12, x(2, 4, 3), weights(4), weights(4), num_groups=2, epsilon=0.01),
    layer("MatMul", 1, x(2, 4, 3), x(5, 4), transpose_a=True, transpose_b=True),
    layer("MatMul", 1, x(4), x(4, 2), transpose_a=True, transpose_b=False),
    layer("Einsum", 7, x(2, 3, 4), x(2, 4, 5), equation="Aab,Abc->Aca"),
    layer("Inverse", 14, Fed(weights(2, 3, 3) + 3 * np.eye(3, dtype=np.float32)), adjoint=True),
    layer("ScaledDotProductAttention", 13, x(2, 3, 4), x(2, 5, 4), x(2, 5, 6), x(3, 5), 0.3, causal=False),
    layer("ScaledDotProductAttention", 13, x(2, 4, 4), x(2, 4, 4), x(2, 4, 6), causal=True),
    layer("DFT", 7, x(2, 5, 4, 2), [1, 2], [6, 3]),
    layer("IDFT", 7, x(2, 5, 4, 2), [-1]),
    layer("STFT", 15, x(2, 20), weights(5), 8, 3, transpose_frames=True),
    layer("RDFT", 9, x(2, 5, 6), [1, 2]),
    layer("IRDFT", 9, x(2, 5, 4, 2), [2], [7]),
]

MOVEMENT = [
    *(layer("Pad", 12, x(3, 4), [1, 2], [2, 0], pad_mode=mode) for mode in ["edge", "reflect", "symmetric"]),
    *(layer("DepthToSpace", 1, x(1, 8, 2, 3), mode=m, block_size=2) for m in ["blocks_first", "depth_first"]),
    *(layer("SpaceToDepth", 1, x(1, 2, 4, 6), mode=m, block_size=2) for m in ["blocks_first", "depth_first"]),
    layer("Pad", 12, x(3, 4), [-1, 2], [2, -1], 7.0, pad_mode="constant"),
    layer("ShapeOf", 3, x(2, 3), output_type="i32"),
    layer("Reshape", 1, x(2, 3, 4), [0, -1], special_zero=True),
    layer("Squeeze", 1, x(1, 3, 1), [-1]),
    layer("Unsqueeze", 1, x(2, 3), [0, -1]),
    layer("Transpose", 1, x(2, 3, 4), np.array([], np.int64)),
    layer("Broadcast", 3, x(3, 1), [2, 1, 4], mode="bidirectional"),
    layer("Broadcast", 3, x(3), [2, 3, 4], [1], mode="explicit"),
    layer("Concat", 1, x(2, 3), x(2, 1), axis=-1),
    layer("Split", 1, x(2, 6), 1, num_splits=3),
    layer("VariadicSplit", 1, x(2, 6), -1, [1, -1, 2]),
    layer("Slice", 8, x(5, 6), [4, 1], [-9, 5], [-2, 1]),
    layer("SliceScatter", 15, x(4, 6), x(4, 2), [1], [5], [2], [1]),
    layer(
        "StridedSlice",
        1,
        x(3, 4, 5),
        [1, 0, 0, 3],
        [2, 0, 0, 0],
        [1, 1, 1, -1],
        begin_mask=[0, 0, 0, 0],
        end_mask=[0, 0, 0, 1],
        shrink_axis_mask=[1, 0, 0, 0],
        new_axis_mask=[0, 1, 0, 0],
        ellipsis_mask=[0, 0, 1, 0],
    ),
    layer("Tile", 1, x(2, 3), [2, 1, 2]),
    layer("Tile", 1, x(2, 3), [2]),
    layer("Range", 4, fed(2, np.int32), 9, 3, output_type="f32"),
    layer("Reverse", 1, x(2, 3), [False, True], mode="mask"),
    layer("ReverseSequence", 1, x(2, 4, 2), [2, 4], batch_axis=0, seq_axis=1),
    layer("Roll", 7, x(3, 5), [1, -7], [0, -1]),
    layer("ShuffleChannels", 3, x(2, 6, 2), axis=1, group=2),
    layer("SpaceToBatch", 2, x(1, 2, 3, 4), [1, 1, 2, 2], [0, 0, 1, 0], [0, 0, 0, 2]),
    layer("BatchToSpace", 2, x(4, 2, 3, 4), [1, 1, 2, 2], [0, 0, 1, 0], [0, 0, 0, 2]),
    layer("Eye", 9, fed(3, np.int32), np.int32(4), np.int32(1), np.int32([2]), output_type="f32"),
]

INDICES = [
    *(
        layer("ScatterNDUpdate", 15, x(4, 3), [[1], [-1], [1 if how != "none" else 0]], x(3, 3), reduction=how)
        for how in "none sum sub prod min max".split()
    ),
    *(
        layer("ScatterElementsUpdate", 12, x(2, 4), [[1, 1], [0, -1]], x(2, 2), 1, reduction=how, use_init_val=start)
        for how in "sum prod min max mean".split()
        for start in [True, False]
    ),
    *(layer("TopK", 11, x(3, 7), 3, axis=1, mode=m, sort=s) for m, s in [("max", "value"), ("min", "index")]),
    *(layer("GatherND", opset, x(2, 3, 4), ints(2, 3, 1, low=0, high=4), batch_dims=2) for opset in [5, 8]),
    *(layer("Bucketize", 3, ints(20), [-3, 0, 4], with_right_bound=r, output_type="i32") for r in [True, False]),
    *(layer("SearchSorted", 15, fed([[-3, 0, 4]] * 2, np.int32), ints(2, 20), right_mode=r) for r in [True, False]),
    *(
        layer(
            "NonMaxSuppression",
            opset,
            BOXES,
            x(2, 2, 9, low=0),
            4,
            0.4,
            0.3,
            box_encoding=form,
            sort_result_descending=sort,
        )
        for opset, form, sort in [(9, "corner", True), (9, "center", False), (4, "corner", True)]
    ),
    layer("NonMaxSuppression", 9, fed([[[0, 0, 1, 1], [0, 0, 1, 0.5]]]), fed([[[0.9, 0.8]]]), 5, 0.5, 0.1),
    layer("Gather", 8, x(2, 3, 4), ints(2, 5, low=-4, high=4), 2, batch_dims=1),
    layer("GatherElements", 6, x(2, 3), ints(2, 5, low=0, high=3), axis=1),
    layer("ScatterUpdate", 3, x(2, 5, 3), [[4, 0]], x(2, 1, 2, 3), 1),
    layer("NonZero", 3, ints(3, 4, low=0, high=2), output_type="i32"),
    layer("OneHot", 1, ints(2, 3, low=0, high=5), 4, 2.0, -1.0, axis=1),
    layer("OneHot", 16, ints(9, low=-4, high=4), 4, 2.0, -1.0, axis=-1, negative_indices_mode="normalize"),
    layer("Unique", 10, ints(20), sorted=False, index_element_type="i32", count_element_type="i32"),
    layer("EmbeddingBagPacked", 15, x(5, 2), [[0, 2], [4, 4]], reduction="mean"),
    layer("EmbeddingBagOffsetsSum", 3, x(5, 2), [0, 2, 3, 4], [0, 2, 2], 1, x(4)),
    layer("EmbeddingSegmentsSum", 3, x(5, 2), [0, 2, 3, 4], [0, 0, 2, 2], 4),
]

WINDOWS = [
    layer(
        "Col2Im", 15, x(2, 8, 9), [5, 4], [2, 2], strides=[2, 1], dilations=[1, 2], pads_begin=[1, 0], pads_end=[0, 1]
    ),
    layer("Col2Im", 15, x(4, 4), [3, 3], [2, 2], strides=[1, 1], dilations=[1, 1], pads_begin=[0, 0], pads_end=[0, 0]),
    layer(
        "DeformableConvolution",
        8,
        x(1, 4, 5, 4),
        x(1, 16, 3, 3),
        weights(6, 2, 2, 2),
        x(1, 8, 3, 3),
        strides=[2, 1],
        dilations=[1, 2],
        pads_begin=[1, 0],
        pads_end=[0, 1],
        group=2,
        deformable_group=2,
        bilinear_interpolation_pad=True,
    ),
    *(
        layer("Convolution", 1, x(1, 2, 6, 7), weights(3, 2, 3, 2), **WINDOW | {"auto_pad": padding})
        for padding in ["explicit", "valid", "same_upper", "same_lower"]
    ),
    *(
        layer("ConvolutionBackpropData", 1, x(1, 2, 4, 5), weights(2, 3, 3, 2), *size, **WINDOW | {"auto_pad": padding})
        for padding in ["explicit", "same_upper", "same_lower"]
        for size in [[], [[8, 5]]]
    ),
    *(
        layer("MaxPool", 14, x(2, 2, 7, 7), **POOL, dilations=[1, 1], rounding_type=rounding, axis=axis)
        for rounding, axis in [("floor", 0), ("ceil", 2), ("ceil_torch", 1)]
    ),
    *(
        layer("AvgPool", 14, x(1, 2, 7, 7), **POOL, rounding_type=rounding, **{"exclude-pad": excludes})
        for rounding in ["floor", "ceil", "ceil_torch"]
        for excludes in [True, False]
    ),
    *(
        layer(
            "Interpolate",
            11,
            x(1, 2, 5, 6),
            [8, 4],
            [2, 3],
            **NO_PADS,
            mode=mode,
            shape_calculation_mode="sizes",
            coordinate_transformation_mode=coordinates,
            nearest_mode="round_prefer_ceil",
        )
        for mode in ["nearest", "linear", "linear_onnx", "cubic"]
        for coordinates in ["half_pixel", "asymmetric", "align_corners"]
    ),
    *(
        layer(
            "Interpolate",
            11,
            x(1, 2, 9, 6),
            [0.4, 1.5],
            [2, 3],
            **NO_PADS,
            mode=mode,
            shape_calculation_mode="scales",
            antialias=True,
        )
        for mode in ["linear", "bilinear_pillow", "bicubic_pillow"]
    ),
    *(
        layer(
            "GridSample",
            9,
            x(1, 2, 4, 5),
            x(1, 3, 3, 2),
            mode=mode,
            padding_mode=padding,
            align_corners=mode == "nearest",
        )
        for mode, padding in [("bilinear", "zeros"), ("bicubic", "border"), ("nearest", "reflection")]
    ),
    *(
        layer(
            "ROIAlign",
            9,
            x(2, 2, 8, 8),
            [[1.0, 2, 9, 12]],
            [1],
            pooled_h=2,
            pooled_w=3,
            sampling_ratio=2,
            spatial_scale=0.5,
            mode="avg",
            aligned_mode=mode,
        )
        for mode in ["asymmetric", "half_pixel_for_nn", "half_pixel"]
    ),
    layer("ExtractImagePatches", 3, x(1, 2, 6, 7), sizes=[3, 2], strides=[2, 1], rates=[1, 3], auto_pad="same_upper"),
    layer("AdaptiveAvgPool", 8, x(1, 2, 7, 5), [3, 1]),
    layer("AdaptiveMaxPool", 8, x(1, 2, 7, 5), [3, 2], index_element_type="i32"),
    layer("GroupConvolution", 1, x(1, 4, 6, 7), weights(2, 3, 2, 3, 2), **WINDOW),
    layer("GroupConvolutionBackpropData", 1, x(1, 4, 4, 5), weights(2, 2, 3, 3, 2), **WINDOW, output_padding=[1, 0]),
    layer("MaxPool", 1, x(1, 2, 7), kernel=[2], strides=[3], pads_begin=[0], pads_end=[0], rounding_type="ceil"),
    layer("MaxPool", 1, x(1, 2, 6, 7), **POOL | {"auto_pad": "same_lower"}),
    layer(
        "Interpolate",
        4,
        x(1, 1, 9, 7),
        [4, 3],
        [0.5, 0.5],
        [2, 3],
        **NO_PADS,
        mode="nearest",
        nearest_mode="simple",
        shape_calculation_mode="scales",
    ),
    layer(
        "Interpolate",
        4,
        x(1, 1, 3, 4),
        [7, 9],
        [1.0, 1.0],
        [2, 3],
        pads_begin=[0, 0, 1, 0],
        pads_end=[0, 0, 0, 2],
        mode="linear_onnx",
        shape_calculation_mode="sizes",
    ),
    layer("Interpolate", 1, x(1, 1, 3, 4), [7, 9], **NO_PADS, axes=[2, 3], mode="linear", align_corners=False),
]


def recurrent(cell, gates, direction=None, **attributes):
    """A cell of width 3, or with a direction a sequence of up to 4 steps."""
    count = [] if direction is None else [1 + (direction == "bidirectional")]
    states = [x(2, *count, 3) for _ in range(1 + (cell == "LSTM"))]
    biases = gates + attributes.get("linear_before_reset", 0)
    parameters = [weights(*count, 3 * gates, 5), weights(*count, 3 * gates, 3), weights(*count, 3 * biases)]
    if direction is None:
        return layer(f"{cell}Cell", 5, x(2, 5), *states, *parameters, hidden_size=3, **attributes)
    inputs = [x(2, 4, 5), *states, fed([4, 2], np.int32), *parameters]
    return layer(f"{cell}Sequence", 5, *inputs, hidden_size=3, direction=direction, **attributes)


RECURRENT = [
    *(
        recurrent("LSTM", 4, direction, activations=["sigmoid", "tanh", "tanh"])
        for direction in [None, "forward", "bidirectional"]
    ),
    *(
        recurrent("GRU", 3, direction, activations=["sigmoid", "tanh"], linear_before_reset=linear)
        for direction in [None, "reverse"]
        for linear in [True, False]
    ),
    recurrent("LSTM", 4, activations=["sigmoid", "relu", "tanh"], clip=0.5),
    recurrent("RNN", 1, activations=["relu"]),
    recurrent("RNN", 1, "bidirectional", activations=["tanh"]),
]

LAYERS = {
    f"{case[0]}-{number}": case
    for number, case in enumerate(ELEMENTWISE + REDUCTIONS + MOVEMENT + INDICES + WINDOWS + RECURRENT)
}
