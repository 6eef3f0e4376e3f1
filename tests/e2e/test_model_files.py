"""Model files as people save them: each works, or gets a message that names the cause."""

import numpy as np
import onnx
import pytest
from small_cases import save_affine, save_case, save_h5, values

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\n"

# Each is y = 2x + 1, with a place for a comment.
PBTXT = """COMMENT
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } }
       attr { key: "shape" value { shape { dim { size: 1 } dim { size: 3 } } } } }
node { name: "one" op: "Const" attr { key: "value" value { tensor { dtype: DT_FLOAT float_val: 1 } } } }
COMMENT
node { name: "twice" op: "AddV2" input: "x" input: "x" }
node { name: "y" op: "AddV2" input: "twice" input: "one" }
"""
TEXT_IR = """COMMENT
graph(%x: f32[1,3]) {
  COMMENT
  %y = Add(Mul(%x, 2.0), 1.0)
  return %y
}
"""


def save_external(folder):
    model = onnx.load(save_affine(folder / "model.onnx"))
    for tensor in model.graph.initializer:
        tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name))
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="model.bin", size_threshold=0)


@pytest.fixture
def case(tmp_path):
    """A folder with a reference, and no model yet."""
    folder = save_case(tmp_path / "my zoo")
    (folder / "model.onnx").rename(tmp_path / "affine.onnx")
    return folder


@pytest.fixture(params=["onnx", "xml"])
def case_with_weights(request, assay, case):
    """Its model has its weights in model.bin."""
    if request.param == "onnx":
        save_external(case)
    else:
        assay("convert", "affine.onnx", "-o", case / "model.xml")
    return case


@pytest.mark.parametrize("extension", ["pbtxt", "xml", "ir"])
def test_a_text_as_windows_saves_it(assay, case, extension):
    model = case / f"my model.{extension}"
    if extension == "xml":
        assay("convert", "affine.onnx", "-o", model)
        text = model.read_text().replace("<net", "<!-- größe -->\n<net").replace("<edges>", "<edges><!-- <edge/> -->")
    else:
        text = (PBTXT if extension == "pbtxt" else TEXT_IR).replace("COMMENT", "# größe, as in meta_graphs { }")
    model.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assay("check", case, "--atol", 0)
    for file in list(case.iterdir()):
        file.rename(file.with_suffix(file.suffix.upper()))
    assay("check", case, "--atol", 0)


@pytest.mark.parametrize("name", ["MY MODEL.ONNX", "model.pb"])
def test_models_are_told_by_any_extension_or_by_content(assay, tmp_path, case, name):
    (tmp_path / "affine.onnx").rename(case / name)
    assay("check", case)


@pytest.mark.parametrize(
    "name, content, cause",
    [
        ("m.tflite", b"\x1c\0\0\0TFL3", "TensorFlow Lite"),
        ("m.pt", b"PK\3\4", "PyTorch"),
        ("m.pbtxt", "node {}".encode("utf-16"), "UTF-16"),
        ("m.h5", b"\x89HDF\r\n\x1a\n", "Keras"),
        ("m.onnx", LFS_POINTER, "Git LFS"),
        ("m.onnx", b"", "empty"),
        ("m.txt", b"hello", "not a model"),
    ],
)
def test_a_wrong_kind_of_model_is_named(assay, case, name, content, cause):
    (case / name).write_bytes(content)
    assert cause in assay("check", case / name, code=2).stderr


@pytest.mark.parametrize("content, cause", [(None, "No such file"), (LFS_POINTER, "Git LFS"), (b"\0", "truncated")])
def test_weights_that_are_not_there_are_named(assay, case_with_weights, content, cause):
    weights = case_with_weights / "model.bin"
    weights.unlink() if content is None else weights.write_bytes(content)
    message = assay("check", case_with_weights, code=2).stderr
    assert cause in message and "model.bin" in message


def test_links_as_in_a_hugging_face_cache(assay, tmp_path, case_with_weights):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots/abc"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    for index, file in enumerate(sorted(case_with_weights.iterdir())):
        file.rename(blobs / f"hash{index}")
        (snapshot / file.name).symlink_to(f"../../blobs/hash{index}")
    assay("check", "snapshots", "--atol", 0)


@pytest.mark.parametrize("is_external", [True, False], ids=["external data", "one file"])
def test_a_model_above_2_gb(assay, tmp_path, is_external):
    """The table is a hole in a sparse file, but for its last row."""
    rows, last_row = 600_000, values(1024)
    size = rows * last_row.nbytes
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17]> g (int64[2] i) => (float[2,1024] y) { y = Gather(table, i) }'
    )
    table = onnx.TensorProto(name="table", data_type=onnx.TensorProto.FLOAT, dims=[rows, 1024])
    if is_external:
        table.data_location = onnx.TensorProto.EXTERNAL
        table.external_data.add(key="location", value="table")
        model.graph.initializer.append(table)
        onnx.save(model, tmp_path / "m.onnx")
        lead, holder = b"", tmp_path / "table"
    else:
        # Protobuf cannot write this, so the fields that enclose the table's raw data are spelled out.
        lead, holder = b"", tmp_path / "m.onnx"
        for number, message in ((9, table), (5, model.graph), (7, model)):
            if message is model:
                model.ClearField("graph")
            length = len(lead) + size
            varint = bytes((length >> shift & 127) | (128 if shift < 28 else 0) for shift in range(0, 35, 7))
            lead = message.SerializeToString() + bytes([number << 3 | 2]) + varint + lead
    with holder.open("wb") as file:
        file.write(lead)
        file.seek(size - last_row.nbytes, 1)
        file.write(last_row.tobytes())
    reference = {"inputs/i": np.int64([0, rows - 1]), "outputs/y": np.stack([0 * last_row, last_row])}
    assay("check", "m.onnx", save_h5(tmp_path / "r.h5", reference))
    holder.unlink()


def test_a_comment_in_text_ir_ends_at_any_line_break(assay, case):
    (case / "model.ir").write_text(TEXT_IR.replace("COMMENT", "# a comment"), newline="\r")
    assay("check", case, "--atol", 0)
