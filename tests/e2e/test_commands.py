"""Each command and shared option, the exit codes, and outputs that are whole or absent."""

import contextlib
import json
import os
import pty
import resource
import signal
import subprocess
import time

import h5py
import numpy as np
import pytest
from conftest import ROOT
from small_cases import save_affine, save_case, save_endless, save_h5, save_model, save_test_data, values

UNKNOWN_OPS = "g (float[1,3] x) => (float[1,3] y) { a = Frobnicate(x)  b = Relu(a)  y = Quux(b) }"


@pytest.fixture(autouse=True)
def cases(tmp_path):
    save_case(tmp_path / "good")
    save_case(tmp_path / "bad", scale=3)


def stored(path, name):
    with h5py.File(path) as file:
        return file[name][()]


def test_check_reports_what_the_contract_names(assay):
    assert assay("check", "good/model.onnx", "good/reference.h5").stdout.startswith("pass")
    report = assay.json("check", "bad/model.onnx", "--source", "good", code=1)
    (model,) = report["models"]
    assert (report["version"], report["verdict"], model["verdict"], model["error"]) == (1, "fail", "fail", None)
    assert [(t["name"], t["verdict"], t["max_abs_error"]) for t in model["tensors"]] == [
        ("y", "fail", abs(values(4, 1, 3)).max())
    ]
    assert [model["culprit"][key] for key in ("node", "op", "source_node", "iteration")] == ["n0", "Mul", "n0", None]


def test_a_failure_shows_sample_tensor_element_and_count(assay):
    result = assay("check", "bad", code=1)
    assert all(words in result.stdout for words in ("fail  y", "sample ", "expected", "of 12 elements"))
    assert result.stderr == "" and "\x1b" not in result.stdout


def test_four_kinds_of_bad_input_each_give_one_error(assay, tmp_path):
    (tmp_path / "cut.onnx").write_bytes((tmp_path / "good/model.onnx").read_bytes()[:60])
    save_model(tmp_path / "unknown.onnx", UNKNOWN_OPS)
    save_h5(tmp_path / "missing.h5", {"outputs/y": values(1, 3)})
    (tmp_path / "empty").mkdir()
    for args, words in [
        (["cut.onnx", "good/reference.h5"], ["cut.onnx", "truncated"]),
        (["unknown.onnx", "good/reference.h5"], ["Frobnicate", "Quux"]),
        (["good/model.onnx", "missing.h5"], ["missing.h5", "'x'"]),
        (["empty"], ["no cases"]),
    ]:
        (tmp_path / "r.json").write_text('{"verdict": "pass"}')
        result = assay("check", *args, "--json", "r.json", code=2)
        assert result.stdout == "" and result.stderr.count("error: ") == 1
        assert all(word in result.stderr for word in words)
        assert json.loads((tmp_path / "r.json").read_text())["verdict"] == "error"


@pytest.mark.parametrize(
    "args",
    [
        "--rtol nan", "--rtol inf", "--atol -1", "--atol 1,5", "--samples 0", "--threads -1", "--seed x",
        "--shape x", "--shape x=1,two", "--map y", "--passes nonsense", "--skip-pass nonsense", "--shard 0/2",
        "--memory 5", "--timeout 0", "--nonsense", "--output nonsense", "--filter nonsense", "--precision f8",
        "--map y=a --map y=b", "--freeze s=2 --freeze s=3", "--shape x=1,3 --shape x=2,3",
    ],
)  # fmt: skip
def test_a_bad_option_is_an_error(assay, args):
    assert assay("check", "good", *args.split(), code=2).stderr.startswith("error: ")


def test_tolerances(assay, tmp_path):
    x = np.float32([[1, 2, 4]])
    save_h5(tmp_path / "r.h5", {"inputs/x": x, "outputs/y": np.float32([[3, 5, 10]])})
    for option, value, code in [("--atol", 1, 0), ("--atol", 0.99, 1), ("--rtol", 0.101, 0), ("--rtol", 0.099, 1)]:
        assay("check", "good/model.onnx", "r.h5", option, value, code=code)


def test_precision(assay, tmp_path):
    x = np.random.default_rng(0).uniform(1, 2, (8, 1, 3)).astype("f4")
    save_h5(tmp_path / "r.h5", {"inputs/x": x, "outputs/y": (2 * x.astype("f2") + 1).astype("f4")})
    assay("check", "good/model.onnx", "r.h5", "--precision", "f32", code=1)
    assay("check", "good/model.onnx", "r.h5", "--precision", "f16")

    rounded = ((2 * x + 1).view("u4") + 0x8000 & 0xFFFF0000).view("f4")
    save_h5(tmp_path / "r.h5", {"inputs/x": x, "outputs/y": rounded})
    assay("check", "good/model.onnx", "r.h5", code=1)
    assay("check", "good/model.onnx", "r.h5", "--precision", "bf16")


def test_passes_can_be_chosen(assay, tmp_path):
    save_model(tmp_path / "m.onnx", "g (float x) => (float y) <float a = {2}> { b = Sqrt(a)  y = Sub(x, b) }")

    def nodes(*options):
        return assay.json("convert", "m.onnx", "-o", "m.ir", *options)["nodes_after"]

    assert [nodes(), nodes("--passes", "default"), nodes("--passes", "none")] == [1, 1, 2]
    assert [nodes("--passes", "fold-constants"), nodes("--skip-pass", "fold-constants")] == [1, 2]


def test_cuts(assay, tmp_path):
    x = values(1, 3)
    np.save(tmp_path / "x.npy", x)
    assay("run", "good", "--data", "x.npy", "--output", "scaled", "--output", "y", "-o", "r.h5")
    np.testing.assert_array_equal(stored(tmp_path / "r.h5", "samples/0/outputs/scaled"), 2 * x)
    assay("run", "--input", "scaled", "good", "--data", "x.npy", "-o", "r.h5")
    np.testing.assert_array_equal(stored(tmp_path / "r.h5", "samples/0/outputs/y"), x + 1)
    assay("check", "bad", "--freeze", "s=2")


def test_generated_inputs_follow_shape_samples_and_seed(assay, tmp_path):
    save_affine(tmp_path / "m.onnx", shape="N,3")

    def inputs(seed):
        assay("run", "m.onnx", "--shape", "x=5,3", "--samples", 3, "--seed", seed, "-o", "r.h5")
        with h5py.File(tmp_path / "r.h5") as file:
            return np.stack([sample["inputs/x"] for sample in file["samples"].values()])

    assert inputs(1).shape == (3, 5, 3)
    assert np.array_equal(inputs(1), inputs(1)) and not np.array_equal(inputs(1), inputs(2))


def test_run_writes_the_same_reference_on_any_number_of_threads(assay, tmp_path):
    x = values(5000, 1, 3)
    np.savez(tmp_path / "x.npz", x=x)
    for threads in (1, 2, 8):
        assert assay.json("run", "good", "--data", "x.npz", "-o", "r.h5", "--threads", threads)["samples"] == 5000
        np.testing.assert_array_equal(stored(tmp_path / "r.h5", "outputs/y"), 2 * x + 1, strict=True)
    with h5py.File(tmp_path / "r.h5") as file:
        assert file.attrs["assay_format_version"] == 1 and file.attrs["producer"] == assay("--version").stdout.strip()


def test_run_stores_results_of_varying_shape_per_sample(assay, tmp_path):
    save_model(tmp_path / "m.onnx", "g (float[2] x) => (int64[1,N] y) { y = NonZero(x) }")
    np.save(tmp_path / "x.npy", np.float32([[1, 1], [0, 1]]))
    assay("run", "m.onnx", "--data", "x.npy", "-o", "r.h5")
    assert [stored(tmp_path / "r.h5", f"samples/{i}/outputs/y").tolist() for i in (0, 1)] == [[[0, 1]], [[1]]]


@pytest.mark.parametrize("pattern", ["all", "sca*", "scaled"])
def test_kept_intermediates_locate_a_fault(assay, tmp_path, pattern):
    assay("run", "good", "--data", "good/reference.h5", "--keep", pattern, "-o", "r.h5")
    np.testing.assert_array_equal(stored(tmp_path / "r.h5", "tensors/scaled"), 2 * values(4, 1, 3))
    assert assay.json("check", "bad", "r.h5", code=1)["models"][0]["culprit"]["node"] == "n0"
    assay("run", "good", "--keep", "nothing*", "-o", "r.h5", code=2)


def test_diff_of_models_and_of_tensor_files(assay):
    assay("diff", "good/model.onnx", "good/model.onnx")
    assert "culprit  Mul 'n0'" in assay("diff", "good/model.onnx", "bad/model.onnx", code=1).stdout
    assay("run", "bad", "--data", "good/reference.h5", "-o", "r.h5")
    assay("diff", "good/reference.h5", "bad/reference.h5")
    assay("diff", "good/reference.h5", "r.h5", code=1)


@pytest.mark.parametrize("name", ["m.onnx", "m.xml", "m.ir"])
def test_convert(assay, name):
    assert assay.json("convert", "good", "-o", name)["verdict"] == "pass"
    assay("check", name, "good/reference.h5")
    assert "unchecked" in assay("convert", "good", "-o", name, "--no-check").stdout


def test_reduce(assay):
    assay("reduce", "good/model.onnx", "bad/model.onnx", "-o", "small")
    assay("check", "small", code=1)
    assert "agree" in assay("reduce", "good/model.onnx", "good/model.onnx", "-o", "none", code=2).stderr


def test_reduce_does_not_mix_two_cases(assay, tmp_path):
    assay("convert", "bad", "-o", "bad.xml")
    for _ in range(2):
        assay("reduce", "good/model.onnx", "bad/model.onnx", "-o", "small")
    assert "another case" in assay("reduce", "good/model.onnx", "bad.xml", "-o", "small", code=2).stderr
    assert sorted(path.name for path in (tmp_path / "small").iterdir()) == ["model.onnx", "reference.h5", "source.onnx"]


@pytest.mark.parametrize(
    "command, code, verdict",
    [("diff good bad", 1, "fail"), ("convert good -o m.xml", 0, "pass"), ("reduce good bad -o small", 0, "fail")],
)
def test_each_judging_command_takes_the_shared_options(assay, tmp_path, command, code, verdict):
    options = "--samples 3 --seed 1 --output scaled --atol 0 --threads 1 --passes none --no-cache"
    reports = "--junit r.xml --html r.html --trace t.json"
    (model,) = assay.json(*f"{command} {options} {reports}".split(), code=code)["models"]
    assert (model["verdict"], model["samples"], [t["name"] for t in model["tensors"]]) == (verdict, 3, ["scaled"])
    assert "atol 0" in model["method"]
    assert f'failures="{int(verdict == "fail")}"' in (tmp_path / "r.xml").read_text()
    assert f"<title>assay: {verdict}" in (tmp_path / "r.html").read_text()
    assert json.loads((tmp_path / "t.json").read_text())["traceEvents"]


def test_a_report_can_go_to_standard_error_when_that_is_a_file(assay, tmp_path):
    with (tmp_path / "log").open("w") as log:
        assay("check", "good", "--json", "/dev/fd/2", stderr=log)
    assert json.loads((tmp_path / "log").read_text())["verdict"] == "pass"


def test_bench_and_trace(assay, tmp_path):
    assert assay.json("bench", "good", "--seconds", 0.01)["version"] == 1
    assay("check", "good", "--trace", "t.json")
    assert any(event["ph"] == "X" for event in json.loads((tmp_path / "t.json").read_text())["traceEvents"])


def test_inspect(assay, tmp_path):
    model = assay.json("inspect", "good/model.onnx")
    assert [(t["role"], t["name"], t["type"]) for t in model["tensors"]] == [
        ("input", "x", "f32[1,3]"),
        ("output", "y", "f32[1,3]"),
    ]
    assert ([op["op"] for op in model["ops"]], model["weights"]) == (["Add", "Mul"], 2)
    x = values(4, 1, 3)
    assert f"f32[4,1,3]  {x.min():g} to {x.max():g}" in assay("inspect", "good/reference.h5").stdout
    save_model(tmp_path / "unknown.onnx", UNKNOWN_OPS)
    assert "2 unsupported nodes\n  1 Frobnicate, 1 Quux" in assay("inspect", "unknown.onnx").stdout
    save_endless(tmp_path / "loop")
    assert "1 loop" in assay("inspect", "loop").stdout


def test_the_page_of_supported_ops_is_current(assay):
    page = (ROOT / "docs/ops.md").read_text()
    assert assay("inspect", "--ops").stdout == page, "run: build/assay inspect --ops > docs/ops.md"


@pytest.mark.parametrize("command", "check diff run convert reduce bench inspect report".split())
def test_help_has_examples_and_the_docs_have_its_options(assay, command):
    text = assay(command, "--help").stdout
    assert f"Examples:\n  assay {command} " in text
    docs = (ROOT / "docs/commands.md").read_text() + (ROOT / "docs/zoo.md").read_text()
    options = [line.split()[0].split(",")[-1] for line in text.splitlines() if line.startswith("  -")]
    assert [option for option in options if option not in docs] == []


def test_completion(assay):
    script = (
        assay("completion", "bash").stdout
        + 'COMP_WORDS=(assay check --ju) COMP_CWORD=2; _assay; echo "${COMPREPLY[@]}"'
    )
    assert subprocess.run(["bash", "-c", script], capture_output=True, text=True).stdout == "--junit\n"


def test_a_terminal_gets_colour_and_a_progress_bar(assay, tmp_path):
    save_endless(tmp_path / "endless")
    reader, terminal = pty.openpty()
    assay.env = {name: value for name, value in assay.env.items() if name not in ("NO_COLOR", "TERM")}
    assay("check", ".", "--timeout", 1, "--threads", 2, stdout=terminal, stderr=terminal, code=2)
    os.close(terminal)
    shown = os.read(reader, 4096)
    os.close(reader)
    assert b"\r\x1b[K[" in shown and b"/3, " in shown and b" left" in shown and b"\x1b[3" in shown


@pytest.mark.parametrize(
    "args",
    [
        "run good --data good/reference.h5 -o good/reference.h5",
        "run good -o good/../good/model.onnx",
        "convert good/model.onnx -o good/model.onnx",
        "check good/model.onnx good/reference.h5 --json good/reference.h5",
        "check . --junit good/model.onnx",
        "check good --json r --html r",
    ],
)
def test_an_output_that_is_an_input_is_refused(assay, tmp_path, args):
    before = {path: path.read_bytes() for path in (tmp_path / "good").iterdir()}
    assay(*args.split(), code=2)
    assert {path: path.read_bytes() for path in (tmp_path / "good").iterdir()} == before


def test_a_report_does_not_replace_a_model_of_the_zoo(assay, tmp_path):
    assay("convert", "good", "-o", "bad/net.xml")
    (tmp_path / "bad/model.onnx").unlink()
    assay("check", ".", "--junit", "bad/net.xml", code=2)
    for _ in range(2):
        assay("check", ".", "--junit", "bad/junit.xml")


def test_weights_are_not_replaced_if_their_model_cannot_be(assay, tmp_path):
    (tmp_path / "m.xml").mkdir()
    (tmp_path / "m.bin").write_text("old")
    assert "not a regular file" in assay("convert", "good", "-o", "m.xml", code=2).stderr
    assert (tmp_path / "m.bin").read_text() == "old"


@pytest.mark.parametrize(
    "args, target, room",
    [
        ("run good --data good/reference.h5 -o old.h5", "old.h5", 10),
        ("run good --data good/reference.h5 -o old.h5", "old.h5", 3000),
        ("run good --samples 50 -o old.h5", "old.h5", 30000),
        ("convert good -o old.onnx", "old.onnx", 10),
        ("convert good -o old.xml --no-check", "old.xml", 500),
        ("check good/model.onnx --html old.html", "old.html", 10),
        ("check bad --update", "bad/reference.h5", 3000),
    ],
)
def test_a_full_disk_leaves_the_old_file_whole(assay, tmp_path, args, target, room):
    if not (tmp_path / target).exists():
        (tmp_path / target).write_text("old")
    before = (tmp_path / target).read_bytes()
    result = assay(*args.split(), code=2, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)))
    assert "File too large" in result.stderr
    assert (tmp_path / target).read_bytes() == before and not list(tmp_path.rglob(".assay-*"))


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("command, target", [("run", "old.h5"), ("convert", "old.onnx"), ("convert", "old.xml")])
def test_a_killed_command_leaves_the_old_file_whole(assay, tmp_path, command, target, blow):
    save_endless(tmp_path / "endless")
    (tmp_path / target).write_text("old")
    with assay.start(command, "endless", "--data", "endless/reference.h5", "-o", target) as process:
        while process.poll() is None and not list(tmp_path.glob(f".assay-*/{target}")):
            time.sleep(0.01)
        process.send_signal(blow)
    assert process.returncode == -blow and (tmp_path / target).read_text() == "old"
    assert blow == signal.SIGKILL or not list(tmp_path.glob(".assay-*"))


def test_what_a_killed_conversion_leaves_is_no_case_and_goes_with_the_next(assay, tmp_path):
    save_endless(tmp_path / "endless")
    target = save_case(tmp_path / "zoo" / "case") / "model.onnx"
    with assay.start("convert", "endless", "--data", "endless/reference.h5", "-o", target) as process:
        while process.poll() is None and not list(target.parent.glob(".assay-*/model.onnx")):
            time.sleep(0.01)
        assay("convert", save_affine(tmp_path / "affine.onnx"), "-o", target)
        process.kill()
    assert list(target.parent.glob(".assay-*/model.onnx")), "the folder of a living process must stay"
    assert [model["name"] for model in assay.json("check", "zoo")["models"]] == ["case"]
    assay("convert", "affine.onnx", "-o", target)
    assert not list(target.parent.glob(".assay-*"))


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_update_of_many_files_leaves_no_mix_of_old_and_new(assay, tmp_path, blow):
    model, x = save_affine(tmp_path / "sets" / "model.onnx"), values(1, 3)
    for index in range(400):
        save_test_data(model.parent / f"test_data_set_{index}", [x], [x])
    outputs = [model.parent / f"test_data_set_{index}" / "output_0.pb" for index in range(400)]
    old = outputs[1].read_bytes()
    with assay.start("check", model, "--update", start_new_session=True) as process:
        while process.poll() is None and outputs[1].read_bytes() == old:
            pass
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, blow)
        process.communicate()  # Ends when nothing holds its output any more.
    assert not any(path.read_bytes() == old for path in outputs)
    assay("check", model)
