"""Judges the outputs that another runtime stored; here, OpenVINO stands in for a device."""

import sys

import assay
import numpy as np
import openvino

model = openvino.compile_model(sys.argv[1], "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
x = np.random.default_rng(0).normal(size=[max(d.min_length, 1) for d in model.input().partial_shape]).astype(np.float32)
np.savez("device.npz", **{model.input().any_name: x, model.output().any_name: model(x)[0]})
print(report := assay.check(sys.argv[1], "device.npz"))
assert report
