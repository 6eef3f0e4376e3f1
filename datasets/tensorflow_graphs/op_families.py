"""The ops that the reader lowers to several of assay's, over images `x` of [2, 5, 4, 4] and the count `n` = 2."""

from typing import Any

import tensorflow as tf
from recipes.recording import noise

raw = tf.raw_ops


def weights(*shape: int) -> Any:
    return tf.constant(noise(*shape, seed=len(shape)))


def movement(x: Any, n: Any) -> dict[str, Any]:
    rows = x[0, :, :, 0]
    update = {"begin": [1, 0], "end": [5, 0], "strides": [2, 1], "end_mask": 2}
    return {
        "slices": [x[-1, ..., None, n], x[n - 1, 1::2, None, -1], rows[::-n, -3:], tf.slice(rows, [n, 1], [-1, 2])],
        "update_slice": raw.TensorStridedSliceUpdate(input=rows, value=rows[0], **update),
        "reorder": [tf.roll(rows, [n, -9], [0, -1]), tf.reverse_sequence(rows, [n, 0, 1, 4, 3], 1, 0)],
        "split": [tf.unstack(rows, axis=1), tf.split(rows, 2, -1), tf.split(rows, [n, -1])],
        "pad": [tf.pad(rows, [[n, 1], [2, 0]], "REFLECT"), tf.nn.depth_to_space(x[:1, :2], 2)],
        "select": [raw.Select(condition=rows[:4, 0] > 0, x=rows[:4], y=rows[1:]), tf.where(rows[0] > 0, rows, 1.0)],
        "shapes": [tf.size(x), tf.rank(x), tf.broadcast_dynamic_shape(tf.shape(rows), [n, 1, 1])],
        "linspace": raw.LinSpace(start=0.0, stop=rows[0, 0], num=n + 3),
    }


def indexing(x: Any, n: Any) -> dict[str, Any]:
    rows, math = x[0, :, 0], tf.math
    ids, mixed = tf.stack([0, 0, n, n, 4]), tf.stack([3, -1, 0, 3, n])
    sparse = tf.SparseTensor(tf.cast([[3, 1], [0, n], [3, 0]], tf.int64), rows[:3, 0], [4, 5])
    filled, is_empty = tf.sparse.fill_empty_rows(tf.sparse.reorder(sparse), 7.0)
    return {
        "sorted": [f(rows, ids) for f in (math.segment_prod, math.segment_min, math.segment_max, math.segment_mean)],
        "unsorted": [math.unsorted_segment_sum(rows, mixed, 5), math.unsorted_segment_max(rows, mixed, 5)],
        "sparse_segments": tf.sparse.segment_sqrt_n(rows, ids[::-1], ids, num_segments=6),
        "sparse": [tf.sparse.to_dense(tf.sparse.reshape(filled, [-1, 2])), is_empty],
        "sparse_product": tf.sparse.sparse_dense_matmul(sparse, rows),
        "counts": [math.bincount(ids, rows[:, 0], maxlength=3), tf.histogram_fixed_width(rows, [-1.0, 1.0], 4)],
        "row_counts": math.bincount(tf.stack([ids, ids[::-1] // 2]), maxlength=3, axis=-1),
        "unravel": [tf.unravel_index(ids * 5, [3, 4, n]), tf.unravel_index(n, [2, 2])],
        "partition": [tf.dynamic_partition(rows, ids, 5), tf.dynamic_stitch([ids[1:3], 1], [rows[:2], rows[3]])],
        "search": [tf.unique_with_counts(mixed), raw.ListDiff(x=ids, y=mixed), tf.searchsorted(ids, mixed, "right")],
        "top": [math.in_top_k(mixed, rows, 2), math.top_k(rows, n), raw.NthElement(input=rows, n=1)],
        "scatter": [tf.tensor_scatter_nd_max(rows, ids[:, None], -rows), tf.scatter_nd(ids[:, None], rows, [6, 4])],
    }


def matrices(x: Any) -> dict[str, Any]:
    square, wide, linalg = x[:, :4, 0] + 4 * tf.eye(4), x[0, :3, 1], tf.linalg
    return {
        "diag": [linalg.diag(wide, k=1, padding_value=3), linalg.diag_part(wide, k=-1), linalg.tensor_diag(wide[0])],
        "band": [linalg.set_diag(wide, wide[0, :3], k=1), linalg.band_part(wide, 1, -1)],
        "solve": [linalg.slogdet(square), linalg.triangular_solve(square, x[0, :4, 2], lower=False, adjoint=True)],
    }


def windows(x: Any, padding: str) -> list[Any]:
    image, strides = x[:1, :, :, :2], [1, 2, 2, 1]
    convolved = tf.nn.conv2d(image, weights(3, 2, 2, 3), 2, padding)
    return [
        tf.nn.conv2d_transpose(convolved, weights(3, 2, 2, 3), tf.shape(image), 2, padding),
        tf.nn.depthwise_conv2d(image, weights(3, 3, 2, 2), strides, padding),
        tf.nn.avg_pool2d(image, (3, 2), 2, padding),
        tf.nn.max_pool_with_argmax(x, 3, 2, padding, include_batch_in_index=padding == "SAME"),
        tf.image.extract_patches(image, [1, 2, 3, 1], strides, [1, 2, 1, 1], padding),
        tf.nn.dilation2d(image, weights(2, 3, 2), strides, padding, "NHWC", [1, 1, 1, 1]),
    ]


def images(x: Any) -> dict[str, Any]:
    plane, rgb, boxes = x[:1, :, :, :1], tf.sigmoid(x[0, :, :, :3]), tf.sigmoid(x[1, :, 0])
    samplings = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
    filters = ["lanczos1", "lanczos3", "lanczos5", "gaussian", "box", "triangle", "keyscubic", "mitchellcubic"]
    moved = {"images": plane, "size": [3, 7], "scale": [0.6, 1.9], "translation": [0.2, 1.0]}
    corners = tf.sort(x, -1)
    mirrored = {"input": x[:1], "paddings": [[0, 0], [1, 2], [2, 0], [0, 0]], "filter": weights(3, 3, 4, 1)}
    mirrored |= {"mode": "REFLECT", "strides": [1, 2, 1, 1], "padding": "VALID"}
    resizers = [raw.ResizeBilinear, raw.ResizeNearestNeighbor, raw.ResizeBicubic]
    return {
        "resize": [resize(images=plane, size=[3, 7], **sampling) for resize in resizers for sampling in samplings],
        "area": raw.ResizeArea(images=plane, size=[3, 7]),
        "smooth": [raw.ScaleAndTranslate(**moved, kernel_type=name) for name in filters],
        "smooth_resize": [tf.image.resize(plane, [3, 7], "lanczos3"), tf.image.resize(plane, [2, 3], antialias=True)],
        "mirrored": [raw.FusedPadConv2D(**mirrored), raw.FusedResizeAndPadConv2D(**mirrored, size=[4, 6])],
        "crop": tf.image.crop_and_resize(x[..., :1], boxes[:2] * 1.5, [1, 0], [3, 2], extrapolation_value=0.5),
        "colour": [tf.image.adjust_hue(rgb, -0.3), tf.image.adjust_saturation(rgb, 1.7), tf.image.rgb_to_hsv(rgb)],
        "suppress": tf.image.non_max_suppression(boxes, x[0, :, 0, 0], 4, 0.05),
        "suppress_classes": [
            tf.image.combined_non_max_suppression(corners, x[..., 0], 2, 12, 0.2, 0.0),
            tf.image.combined_non_max_suppression(corners[:, :, :1], x[..., 1], 1, 9, 0.3, -1.0, True, False),
        ],
    }


def layers(x: Any) -> dict[str, Any]:
    steps, state, scale = x[0, :3, :2], x[1, :2, 0, :3], weights(4)
    norm = {"x": x[:, :1], "scale": scale, "offset": -scale, "mean": scale, "variance": scale * scale}
    lstm = {"cs_prev": state, "h_prev": -state, "w": weights(7, 12), "b": weights(12), "use_peephole": True}
    lstm |= {name: weights(3) * factor for factor, name in enumerate(["wci", "wcf", "wco"], 1)}
    gru = {"w_ru": weights(7, 6), "w_c": weights(7, 3), "b_ru": weights(6), "b_c": weights(3)}
    return {
        "batch_norm": [raw.FusedBatchNormV3(**norm, is_training=False).y, raw.FusedBatchNormV3(**norm)[:3]],
        "lstm": [raw.BlockLSTM(seq_len_max=2, x=steps, **lstm).h, raw.BlockLSTMV2(seq_len_max=3, x=steps, **lstm)],
        "gru": raw.GRUBlockCell(x=steps[0], h_prev=state, **gru),
        "loss": raw.SparseSoftmaxCrossEntropyWithLogits(features=state, labels=[2, 0]),
        "fake_quant": tf.quantization.fake_quant_with_min_max_args(steps, -1.1, 0.7, 5, narrow_range=True),
        "requantized": [
            tf.quantization.quantize_and_dequantize_v2(steps, -1.1, 0.7, num_bits=4, range_given=True),
            raw.QuantizeAndDequantizeV3(input=steps, input_min=-0.4, input_max=1.3, num_bits=5, narrow_range=True),
            raw.QuantizeAndDequantizeV2(
                input=steps, input_min=[0, 0], input_max=[0, 0], signed_input=False, round_mode="HALF_UP", axis=1
            ),
        ],
    }


def signals(x: Any) -> dict[str, Any]:
    signal, plane = tf.signal, x[0, :, :, 0]
    spectrum = signal.fft2d(tf.complex(plane, x[1, 0, :, 0]))
    back = signal.ifft(spectrum)
    return {
        "complex": [tf.abs(spectrum), tf.math.angle(spectrum), tf.math.real(back), tf.math.imag(back)],
        "real": [signal.irfft(signal.rfft(plane, [6]), [5]), signal.irfft2d(signal.rfft2d(plane, [4, 4]), [4, 4])],
        "stft": tf.abs(signal.stft(tf.reshape(plane, [20]), 6, 4)),
    }


def every_family(x: Any, n: Any) -> dict[str, Any]:
    padded = {f"windows_{padding.lower()}": windows(x, padding) for padding in ("SAME", "VALID")}
    return movement(x, n) | indexing(x, n) | matrices(x) | padded | images(x) | layers(x) | signals(x)
