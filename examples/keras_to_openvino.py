"""Keras -> OpenVINO IR -> verdict, with a planted fault."""

from pathlib import Path

import assay
import keras
import openvino

keras.Sequential([keras.Input((16, 16, 3)), keras.layers.Conv2D(8, 3), keras.layers.ELU()]).export("source")
openvino.save_model(openvino.convert_model("source"), "model.xml", compress_to_fp16=False)
assay.assert_equivalent("source", "model.xml")
Path("model.xml").write_text(Path("model.xml").read_text().replace('alpha="1"', 'alpha="1.01"'))
print(report := assay.diff("source", "model.xml"))
assert report.culprit and report.culprit.op == "Elu"
