"""Reference files as people save them, and how their tensors meet a model's."""

import pickle
import resource
import zipfile

import h5py
import numpy as np
import pytest
from small_cases import save_affine, save_h5, save_identity, save_model, save_test_data, values

X = values(4, 1, 3)
Y = 2 * X + 1
SUBTRACT = "g (float[2] a, float[2] b) => (float[2] d, float[2] s) { d = Sub(a, b)  s = Add(a, b) }"
A, B = np.float32([5, 7]), np.float32([1, 2])


@pytest.fixture
def model(tmp_path):
    return save_affine(tmp_path / "affine.onnx")


def only(report):
    (model,) = report["models"]
    return model


def per_sample(path, x, y):
    roles = {"inputs/x": x, "outputs/y": y}
    return save_h5(path, {f"samples/{i}/{name}": array[i] for name, array in roles.items() for i in range(len(x))})


def stacked(change=lambda array: array, **options):
    return lambda path, x, y: save_h5(path, {"inputs/x": change(x), "outputs/y": change(y)}, **options)


def archive(save=np.savez, change=lambda array: array, names=("x", "y")):
    def write(path, x, y):
        with path.open("wb") as file:
            save(file, **dict(zip(names, (change(x), change(y)), strict=True)))

    return write


def npy_folder(change=lambda array: array):
    def write(path, x, y):
        path.mkdir()
        np.save(path / "x.npy", change(x))
        np.save(path / "y.npy", change(y))

    return write


def data_sets(path, x, y):
    for i in range(len(x)):
        save_test_data(path / f"test_data_set_{i}", [x[i]], [y[i]])


def with_extras(path, x, y):
    with h5py.File(path, "w", libver="latest", track_order=True) as file:
        file.update({"inputs/x": x, "kept/y": y, "notes/text": "hello", "outputs/y": h5py.SoftLink("/kept/y")})
        file.attrs.update({"producer": 7, "list": [1, 2]})
        file["inputs/x"].attrs["unit"] = "metres"


def after_a_user_block(path, x, y):
    with h5py.File(path, "w", userblock_size=512) as file:
        file.update({"inputs/x": x, "outputs/y": y})


def in_several_storages(path, x, y):
    with h5py.File(path, "w") as file:
        for i, options in enumerate([{}, {"compression": "gzip"}, {"dtype": ">f4"}, {}]):
            file.create_dataset(f"samples/{i}/inputs/x", data=x[i], **options)
            file.create_dataset(f"samples/{i}/outputs/y", data=y[i], **options)


WRITERS = {
    "a user block": after_a_user_block,
    "samples that are stored differently": in_several_storages,
    "per sample": per_sample,
    "stacked": stacked(),
    "rows of the batch axis": stacked(lambda array: array[:, 0]),
    "gzip and shuffle": stacked(chunks=(3, 1, 2), compression="gzip", shuffle=True, fletcher32=True),
    "big-endian": stacked(lambda array: array.astype(">f4")),
    "extra groups and attributes": with_extras,
    "plain datasets": lambda path, x, y: save_h5(path, {"x": x, "y": y}),
    "npz": archive(),
    "compressed npz": archive(np.savez_compressed),
    "npz in Fortran order": archive(change=np.asfortranarray),
    "big-endian npz": archive(change=lambda array: array.astype(">f4")),
    "npz with roles": archive(names=("inputs/first", "outputs/last")),
    "npy files": npy_folder(),
    "big-endian npy files in Fortran order": npy_folder(lambda array: np.asfortranarray(array.astype(">f4"))),
    "test data sets": data_sets,
}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_every_form_is_read_to_its_last_element_and_can_be_updated(assay, tmp_path, model, write):
    """The form is told by content. The extension only lets `diff` know that these are no models."""
    write(tmp_path / "good.h5", X, Y)
    assert only(assay.json("check", model, "good.h5"))["samples"] == 4

    wrong = Y.copy()
    wrong[3, 0, 1] += 0.5
    write(tmp_path / "bad.h5", X, wrong)
    (tensor,) = only(assay.json("check", model, "bad.h5", code=1))["tensors"]
    assert (tensor["max_abs_error"], tensor["worst"]["sample"], tensor["worst"]["index"]) == (0.5, "3", [0, 1])

    assert "updated" in assay("check", model, "bad.h5", "--update").stdout
    assay("diff", "good.h5", "bad.h5", "--atol", 0)


def test_a_large_compressed_archive(assay, tmp_path):
    save_affine(tmp_path / "m.onnx", shape=4096)
    x = np.arange(1500, dtype="f4")[:, None].repeat(4096, axis=1)
    np.savez_compressed(tmp_path / "r.npz", x=x, y=2 * x + 1)
    assert only(assay.json("check", "m.onnx", "r.npz", "--threads", 4))["samples"] == 1500


def test_more_arrays_than_may_be_open(assay, tmp_path):
    count = 100
    steps = " ".join(f"v{i + 1} = Neg(v{i})" for i in range(count))
    save_model(tmp_path / "m.onnx", f"g (float[2] v0) => (float[2] v{count}) {{ {steps} }}")
    (tmp_path / "dump").mkdir()
    for i in range(count + 1):
        np.save(tmp_path / f"dump/v{i}.npy", A * (-1) ** i)
    report = assay.json(
        "check", "m.onnx", "dump", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
    )
    assert len(only(report)["tensors"]) == count


@pytest.mark.parametrize("user_block", [None, 512])
def test_a_dataset_that_was_never_written_holds_its_fill_value(assay, tmp_path, model, user_block):
    with h5py.File(tmp_path / "r.h5", "w", userblock_size=user_block) as file:
        file.create_dataset("inputs/x", (1, 3), "f4", fillvalue=3)
        file["outputs/y"] = np.full((1, 3), 7, "f4")
    assay("check", model, "r.h5")


def test_a_written_file_holds_no_times(assay, tmp_path, model):
    """So recording the same results again leaves version control nothing to commit."""
    assay("run", model, "-o", "r.h5", "--samples", 2)
    with h5py.File(tmp_path / "r.h5") as file:
        paths = ["/"]
        file.visit(paths.append)
        assert [h5py.h5g.get_objinfo(file[path].id).mtime for path in paths] == [0] * 12


def test_lzf(assay, tmp_path, model):
    x = np.tile(X, (500, 1, 1))
    stacked(compression="lzf", shuffle=True)(tmp_path / "r.h5", x, 2 * x + 1)
    assert (tmp_path / "r.h5").stat().st_size < x.nbytes
    assert only(assay.json("check", model, "r.h5"))["samples"] == 2000


@pytest.mark.parametrize("dtype", "bool i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8".split())
@pytest.mark.parametrize("shape", [(), (2, 3), (2, 0)])
def test_types_and_shapes_survive_reading_and_writing(assay, tmp_path, dtype, shape):
    x = np.asarray(np.arange(1, 1 + int(np.prod(shape))).reshape(shape) % 5).astype(dtype)
    save_identity(tmp_path / "m.onnx", x)
    np.save(tmp_path / "x.npy", x)
    assay("run", "m.onnx", "--data", "x.npy", "-o", "r.h5")
    with h5py.File(tmp_path / "r.h5") as file:
        np.testing.assert_array_equal(file["samples/0/outputs/y"][()], x, strict=True)
    assay("check", "m.onnx", "r.h5")
    assay("check", "m.onnx", save_h5(tmp_path / "by_h5py.h5", {"inputs/x": x, "outputs/y": x}))
    other = np.logical_not(x).astype(dtype) if x.size else np.zeros((3, 0), dtype)
    assay("check", "m.onnx", save_h5(tmp_path / "other.h5", {"inputs/x": x, "outputs/y": other}), code=1)


@pytest.mark.parametrize("name", ["a/b/c:0", "größe/出力", "/leading/slash", "."])
def test_names(assay, tmp_path, name):
    save_identity(tmp_path / "m.onnx", A, output_name=name)
    with h5py.File(tmp_path / "r.h5", "w") as file:
        file["inputs/x:0"] = A
        file["outputs/" + (name if name[0].isalpha() else "0")] = A
        if not name[0].isalpha():
            file["outputs/0"].attrs["name"] = np.bytes_(name)
    result = only(assay.json("check", "m.onnx", "r.h5"))
    assert (result["tensors"][0]["name"], result["notes"]) == (name, [])
    assay("run", "m.onnx", "--data", "r.h5", "-o", "again.h5")
    assert only(assay.json("check", "m.onnx", "again.h5"))["tensors"][0]["name"] == name


def test_sample_ids_sort_as_numbers(assay, tmp_path, model):
    datasets = {f"samples/{i}/inputs/x": X[0] for i in (2, 10)}
    save_h5(tmp_path / "r.h5", datasets | {"samples/2/outputs/y": Y[0], "samples/10/outputs/y": Y[1]})
    assay("check", model, "r.h5", "--samples", 1)
    assay("check", model, "r.h5", code=1)


@pytest.mark.parametrize(
    "shape, x, y, samples",
    [
        ("N,3", (6, 3), (6, 3), 1),
        ("N,3", (0, 3), (0, 3), 1),
        ("N,3", (6, 2, 3), (6, 2, 3), 6),
        ("2,3", (6, 3), (6, 3), 3),
        ("1,3", (6, 3), (6, 1, 3), 6),
    ],
)
def test_stacked_data_is_split_by_the_models_shape(assay, tmp_path, shape, x, y, samples):
    save_affine(tmp_path / "m.onnx", shape=shape)
    save_h5(tmp_path / "r.h5", {"inputs/x": values(*x), "outputs/y": (2 * values(*x) + 1).reshape(y)})
    assert only(assay.json("check", "m.onnx", "r.h5"))["samples"] == samples
    assay("run", "m.onnx", "--data", "r.h5", "-o", "again.h5")
    with h5py.File(tmp_path / "again.h5") as file:
        np.testing.assert_array_equal(file["outputs/y"], 2 * values(*x) + 1, strict=True)


def test_samsung_one_layouts_match_by_position(assay, tmp_path):
    save_model(tmp_path / "m.onnx", SUBTRACT)
    for name, arrays in (("input.h5", (A, B)), ("expected.h5", (A - B, A + B))):
        with h5py.File(tmp_path / name, "w") as file:
            for i, array in enumerate(arrays):
                file[f"value/{i}"] = array.astype(">f4")
                file.require_group("name").attrs[str(i)] = np.bytes_(f"theirs{i}")
    assay("check", "m.onnx", "expected.h5", "--data", "input.h5")
    assert "theirs1" in assay("inspect", "input.h5").stdout

    save_h5(tmp_path / "many.h5", {"value/0/0": A, "value/0/1": B, "value/1/0": B, "value/1/1": A})
    assay("run", "m.onnx", "--data", "many.h5", "-o", "r.h5")
    with h5py.File(tmp_path / "r.h5") as file:
        np.testing.assert_array_equal(file["samples/1/outputs/d"], B - A)


def test_unmatched_names_list_both_sides_until_they_are_mapped(assay, tmp_path):
    save_model(tmp_path / "m.onnx", SUBTRACT)
    np.savez(tmp_path / "r.npz", a=A, b=B, difference=A - B)
    message = assay("check", "m.onnx", "r.npz", code=2).stderr
    assert all(part in message for part in ("'difference'", "'d', 's'", "--map"))
    assert only(assay.json("check", "m.onnx", "r.npz", "--map", "difference=d"))["not_compared"] == ["s"]


def test_a_lone_output_is_judged_even_if_an_inner_value_has_its_name(assay, tmp_path, model):
    save_h5(tmp_path / "r.h5", {"inputs/x": X, "outputs/scaled": 2 * X})
    assay("check", model, "r.h5", code=1)


def test_defaults_may_be_absent_from_some_samples(assay, tmp_path):
    save_model(tmp_path / "m.onnx", "g (float[2] a, float[2] b = {1, 2}) => (float[2] d) { d = Sub(a, b) }")
    first = {"samples/0/inputs/a": A, "samples/0/outputs/d": A - B}
    save_h5(tmp_path / "r.h5", first | {"samples/1/inputs/a": B, "samples/1/inputs/b": A, "samples/1/outputs/d": B - A})
    assay("check", "m.onnx", "r.h5")


@pytest.mark.parametrize(
    "model_type, stored, code, words",
    [
        ("f4", np.float64([1, 2]), 0, "converted to f32"),
        ("i4", np.int64([1, -2]), 0, "pass"),
        ("i4", np.int64([1, 2**31]), 2, "cannot hold"),
        ("u8", np.int64([1, -1]), 2, "cannot hold"),
        ("i4", np.float64([1, 2]), 2, "takes i32"),
    ],
)
def test_input_types_are_converted_only_where_that_is_safe(assay, tmp_path, model_type, stored, code, words):
    save_identity(tmp_path / "m.onnx", stored.astype(model_type))
    np.savez(tmp_path / "r.npz", x=stored, y=stored.astype(model_type))
    result = assay("check", "m.onnx", "r.npz", code=code)
    assert words in result.stdout + result.stderr


@pytest.mark.parametrize("shape", [(1, 8, 8, 3), (5, 8, 8, 3), (5, 1, 8, 8, 3), (8, 8, 3)])
def test_nhwc_data_for_an_nchw_model_is_named(assay, tmp_path, shape):
    save_affine(tmp_path / "m.onnx", shape="1,3,8,8")
    np.save(tmp_path / "x.npy", values(*shape))
    assert "looks like NHWC" in assay("run", "m.onnx", "--data", "x.npy", "-o", "r.h5", code=2).stderr


def editing(change):
    def write(path):
        save_h5(path.with_name("other.h5"), {"y": Y})
        with h5py.File(path, "w") as file:
            file["inputs/x"] = X
            change(file)

    return write


def virtual(file):
    layout = h5py.VirtualLayout(Y.shape, Y.dtype)
    layout[:] = h5py.VirtualSource("other.h5", "y", Y.shape)
    file.create_virtual_dataset("outputs/y", layout)


def external(file):
    file.create_dataset("outputs/y", Y.shape, Y.dtype, external=[("other.h5", 0, Y.nbytes)])


def cut_short(write):
    def cut(path):
        write(path, X, Y)
        path.write_bytes(path.read_bytes()[:-40])

    return cut


def with_flipped_bit(path):
    archive()(path, X, Y)
    path.write_bytes(path.read_bytes().replace(Y.tobytes(), (Y + 1).tobytes()))


def claiming_a_terabyte(path):
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (2**38,)})


def zip_of_text(path):
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("data.pkl", "")


def with_gap(path):
    save_test_data(path / "test_data_set_0", [X[0]], [Y[0], Y[0]])
    (path / "test_data_set_0/output_0.pb").unlink()


BAD_REFERENCES = [
    ("external link", editing(lambda file: file.update({"outputs/y": h5py.ExternalLink("other.h5", "y")}))),
    ("external link", editing(lambda file: file.update({"outputs": h5py.ExternalLink("other.h5", "/")}))),
    ("external or virtual", editing(external)),
    ("external or virtual", editing(virtual)),
    ("bytes of it were written", editing(lambda file: file.create_dataset("outputs/y", (2**38,), "f4", chunks=True))),
    ("text, not numbers", editing(lambda file: file.update({"outputs/y": "text"}))),
    ("must be named 'outputs'", editing(lambda file: file.update({"tensors/y": Y, "output/z": Y}))),
    ("must be named 'tensors'", lambda path: save_h5(path, {"samples/0/inputs/x": X[0], "samples/1/Tensor/y": Y[0]})),
    ("4 samples", editing(lambda file: file.update({"outputs/y": Y[:3]}))),
    ("both /samples and", editing(lambda file: file.update({"samples/0/outputs/y": Y[0]}))),
    (
        "version is 2 (from 'assay 9')",
        editing(lambda file: file.attrs.update(assay_format_version=2, producer="assay 9")),
    ),
    ("no tensor is stored for the input 'x'", lambda path: save_h5(path, {"outputs/y": Y})),
    ("no sample", lambda path: stacked()(path, X[:0], Y[:0])),
    ("Keras model", lambda path: save_h5(path, {"model_weights/dense/kernel": X})),
    ("truncated", cut_short(stacked())),
    ("truncated", cut_short(archive())),
    ("truncated", claiming_a_terabyte),
    ("damaged", with_flipped_bit),
    ("pickled", lambda path: archive()(path, X, np.array([{}]))),
    ("pickle", lambda path: path.write_bytes(pickle.dumps(X))),
    ("'<c8' is not supported", lambda path: archive()(path, X, Y.astype("c8"))),
    ("not a NumPy archive", zip_of_text),
    ("no output_0.pb", with_gap),
    ("Git LFS", lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n")),
    ("empty", lambda path: path.touch()),
    ("No such file", lambda path: None),
]


@pytest.mark.parametrize("cause, write", BAD_REFERENCES, ids=[cause for cause, _ in BAD_REFERENCES])
def test_a_bad_reference_gives_one_error_with_its_cause(assay, tmp_path, model, cause, write):
    write(tmp_path / "stored")
    message = assay("check", model, "stored", code=2).stderr
    assert cause in message and "stored" in message and message.count("error: ") == 1


def test_what_is_stored_but_not_read_is_named(assay, tmp_path, model):
    sample = {"samples/0/inputs/x": X[0], "samples/0/outputs/y": Y[0]}
    save_h5(tmp_path / "reference.h5", sample | {"samples/0/label": 1, "expected/y": Y})
    assert "not read: '/expected', '/samples/0/label'" in assay("check", model).stdout
    np.savez(tmp_path / "reference.npz", x=X, y=Y)
    assert "more than one" in assay("check", model, code=2).stderr
    assay("check", model, "reference.npz")


def test_two_files_with_a_name_stored_twice_are_not_compared(assay, tmp_path):
    for name, first in [("a.h5", Y), ("b.h5", Y + 1)]:
        with h5py.File(save_h5(tmp_path / name, {"outputs/0": first, "outputs/1": Y}), "a") as file:
            file["outputs/0"].attrs["name"] = file["outputs/1"].attrs["name"] = "y"
    assert "a.h5 holds the output 'y' twice" in assay("diff", "a.h5", "b.h5", code=2).stderr


def test_a_reference_with_no_results_is_no_pass(assay, tmp_path, model):
    save_h5(tmp_path / "r.h5", {"inputs/x": X})
    assay("check", model, "r.h5", code=2)


def test_a_reference_larger_than_memory(assay, tmp_path):
    cap, width = 128 << 20, 1 << 16
    rows = cap // (4 * width)
    save_affine(tmp_path / "m.onnx", shape=width)
    with h5py.File(tmp_path / "r.h5", "w") as file:
        for name, row in (("inputs/x", values(width)), ("outputs/y", 2 * values(width) + 1)):
            dataset = file.create_dataset(name, (rows, width), "f4")
            for i in range(rows):
                dataset[i] = row

    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))

    assert only(assay.json("check", "m.onnx", "r.h5", "--threads", 2, preexec_fn=limit))["samples"] == rows
    (tmp_path / "r.h5").unlink()


@pytest.mark.parametrize("name", ["r.npz", "r.h5"])
def test_every_result_in_one_file_is_updated(assay, tmp_path, name):
    (tmp_path / "m.ir").write_text("graph(%x: f32[2]) { %a = Neg(%x) %b = Add(%x, %x) return %a, %b }")
    x = np.float32([1, 2])
    for file, arrays in {name: {"x": x, "a": x, "b": x}, f"good_{name}": {"x": x, "a": -x, "b": x + x}}.items():
        np.savez(tmp_path / file, **arrays) if name == "r.npz" else save_h5(tmp_path / file, arrays)
    assay("check", "m.ir", name, "--update")
    assay("diff", f"good_{name}", name, "--atol", 0)
