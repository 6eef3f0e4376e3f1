"""Folder runs: isolation, assay.toml, shards, the cache, baselines and updates."""

import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import h5py
import numpy as np
import onnx
import pytest
from conftest import ROOT
from small_cases import save_affine, save_case, save_endless, save_h5, save_model, save_test_data, values, verdicts


@pytest.fixture
def zoo(tmp_path):
    for name, scale in {"a": 2, "nested/b": 2, "nested/bad": 3}.items():
        save_case(tmp_path / "zoo" / name, scale)
    return tmp_path / "zoo"


def settle():
    """A pass is cached only if its files are older than the check, by the coarse clock of time stamps."""
    time.sleep(0.03)


def cached(report):
    return [model["name"] for model in report["models"] if model["cached"]]


def children_of(process):
    return Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()


def worker_reading(process, folder):
    """The id of the worker that has a file of that folder open."""
    while process.poll() is None:
        for child in children_of(process):
            files = [os.path.realpath(link) for link in Path(f"/proc/{child}/fd").glob("*")]
            if any(Path(file).parent == folder for file in files):
                return int(child)
        time.sleep(0.01)
    raise AssertionError("the run ended first")


def test_cases_are_found_and_named_by_their_paths(assay, zoo):
    save_affine(zoo / "a/source/model.onnx")
    save_affine(zoo / "nested/b/source.onnx")
    (zoo / "nested/loop").symlink_to(zoo)
    (zoo / "junit.xml").write_text("<testsuites/>")
    assert verdicts(assay.json("check", zoo, code=1)) == {"a": "pass", "nested/b": "pass", "nested/bad": "fail"}


def test_half_a_case_is_an_error_which_outranks_a_failure(assay, zoo):
    (zoo / "a/reference.h5").unlink()
    (zoo / "nested/b/model.onnx").unlink()
    assert verdicts(assay.json("check", zoo, code=2)) == {"a": "error", "nested/b": "error", "nested/bad": "fail"}


def test_what_may_have_been_a_case_is_not_skipped(assay, zoo):
    save_affine(zoo / "never_converted/source.onnx")
    (zoo / "unmounted").symlink_to(zoo / "nowhere")
    found = verdicts(assay.json("check", zoo, code=2))
    assert (found["never_converted"], found["unmounted"], found["a"]) == ("error", "error", "pass")


def test_three_bad_cases_among_2000_are_the_only_errors(assay, tmp_path):
    zoo = tmp_path / "zoo"
    first = save_case(zoo / "0")
    for index in range(1, 1997):
        shutil.copytree(first, zoo / str(index), copy_function=os.link)
    (save_case(zoo / "corrupt") / "model.onnx").write_bytes(b"\x08\x08\x3a\xff\xff")
    save_endless(zoo / "endless")
    save_endless(zoo / "killed")
    (zoo / "assay.toml").write_text("[cases.endless]\ntimeout = 1\n")
    with assay.start("check", zoo, "--json", "r.json", "--threads", 2, "--no-cache") as process:
        os.kill(worker_reading(process, zoo / "killed"), signal.SIGKILL)
        out, _ = process.communicate()
    report = json.loads((tmp_path / "r.json").read_text())
    errors = {model["name"]: model["error"] for model in report["models"] if model["verdict"] != "pass"}
    assert (process.returncode, len(report["models"]), sorted(errors)) == (2, 2000, ["corrupt", "endless", "killed"])
    assert "timed out" in errors["endless"] and "killed" in errors["killed"]
    assert "1,997 passed" in out and len(out.splitlines()) < 10


def test_running_out_of_memory_costs_one_case(assay, zoo):
    save_model(
        zoo / "greedy/model.onnx",
        """g (float[1] x, int64[1] n) => (float[1] y) <int64 zero = {0}> {
             wide = Expand(x, n)
             sums = CumSum(wide, zero)
             y = ReduceMax(sums)
           }""",
    )
    np.savez(zoo / "greedy/reference.npz", x=np.float32([0]), n=np.int64([1 << 28]), y=np.float32([0]))
    report = assay.json("check", zoo, "--memory", "256M", "--threads", 2, code=2)
    assert verdicts(report) == {"a": "pass", "greedy": "error", "nested/b": "pass", "nested/bad": "fail"}
    assert "memory" in report["models"][1]["error"]


@pytest.mark.parametrize("budget, workers", [("2G", 2), ("600M", 1)])
def test_cases_run_side_by_side_only_if_they_fit(assay, tmp_path, budget, workers):
    for name in "ab":
        save_endless(tmp_path / name)
        with (tmp_path / name / "weights").open("wb") as file:
            file.truncate(100 << 20)
    with assay.start("check", ".", "--threads", 2, "--memory", budget) as process:
        try:
            for name in "ab"[:workers]:
                worker_reading(process, tmp_path / name)
            assert len(children_of(process)) == workers
        finally:
            process.terminate()


def test_ctrl_c_leaves_a_report_of_what_finished(assay, tmp_path, zoo):
    save_endless(zoo / "endless")
    (zoo / "a/padding").write_bytes(bytes(1 << 20))  # The largest case goes first.
    with assay.start("check", zoo, "--json", "r.json", "--threads", 1, start_new_session=True) as process:
        worker = worker_reading(process, zoo / "endless")
        os.killpg(process.pid, signal.SIGINT)
    report = json.loads((tmp_path / "r.json").read_text())
    assert (process.returncode, report["verdict"], verdicts(report)) == (2, "error", {"a": "pass"})
    assert report["not_run"] == ["endless", "nested/b", "nested/bad"] and not Path(f"/proc/{worker}").exists()


def test_filter_and_fail_fast(assay, zoo):
    assert list(verdicts(assay.json("check", zoo, "--filter", "*/b"))) == ["nested/b"]
    assert list(verdicts(assay.json("check", zoo, "--filter", "nested", code=1))) == ["nested/b", "nested/bad"]
    (zoo / "nested/bad/padding").write_bytes(bytes(1 << 20))
    report = assay.json("check", zoo, "--fail-fast", "--threads", 1, code=1)
    assert (verdicts(report), report["not_run"]) == ({"nested/bad": "fail"}, ["a", "nested/b"])


@pytest.mark.parametrize(
    "text",
    [
        "atol = 8",
        '[cases."nested/*"]\natol = 8',
        '\ufeff# Saved on Windows.\r\n[cases."nested/bad".outputs.y]\r\natol = 8.0\r\n',
        '[cases."nested/bad"]\nexpected_failure = "the scale is wrong"',
    ],
)
def test_settings_that_let_a_zoo_pass(assay, zoo, text):
    (zoo / "assay.toml").write_bytes(text.encode())
    assay("check", zoo)


def test_later_and_nearer_settings_win(assay, zoo):
    (zoo / "assay.toml").write_text('[cases."nested/bad"]\natol = 0\n[cases."nested/*"]\natol = 8')
    assay("check", zoo)
    assay("check", zoo, "--atol", 0.1, code=1)
    (zoo / "nested/bad/assay.toml").write_text("atol = 0.1")
    assay("check", zoo, code=1)


def test_the_settings_of_every_folder_on_the_way_hold(assay, zoo):
    (zoo / "assay.toml").write_text("atol = 8")
    (zoo / "nested/assay.toml").write_text("[cases.bad]\natol = 0")
    for folder in (zoo, zoo / "nested"):
        assay("check", folder, code=1)
    (zoo / "nested/assay.toml").write_text("[cases.typo]\natol = 0")
    assert verdicts(assay.json("check", zoo, code=2)) == {"a": "pass", "nested/b": "error", "nested/bad": "error"}


def test_a_model_on_its_own_gets_the_tables_of_its_case(assay, zoo):
    (zoo / "assay.toml").write_text('atol = 8\n[cases."nested/bad"]\natol = 0')
    assay("check", zoo / "nested/bad/model.onnx", "--config", zoo / "assay.toml", code=1)
    (zoo / "nested/bad/assay.toml").write_text("atol = 8\n[cases.bad]\natol = 0")
    for target in (zoo / "nested/bad/model.onnx", zoo / "nested/bad", zoo):
        assay("check", target, code=1)


def test_shapes_and_names_from_the_settings(assay, tmp_path):
    save_affine(tmp_path / "case/model.onnx", shape="N,3")
    x = values(6, 3)
    save_h5(tmp_path / "case/reference.h5", {"inputs/x": x, "outputs/y": 2 * x + 1, "tensors/theirs": 2 * x})
    (tmp_path / "other.toml").write_text('shapes = {x = [2, 3]}\nmap = {theirs = "scaled"}')
    assay("check", "case", code=2)
    assert assay.json("check", "case", "--config", "other.toml")["models"][0]["samples"] == 3


def test_an_expected_failure_is_reported_when_it_passes_and_does_not_excuse_an_error(assay, zoo):
    (zoo / "assay.toml").write_text('expected_failure = "known fault"')
    assert "now passes" in assay("check", zoo).stdout
    (zoo / "a/model.onnx").write_text("corrupt")
    assay("check", zoo, code=2)
    (zoo / "a/assay.toml").write_text('expected_error = "not exported yet"')
    assay("check", zoo)


@pytest.mark.parametrize(
    "text, cause",
    [
        ("\nrtoll = 1", "line 2: unknown key 'rtoll'"),
        ("[cases.a.outputs.y]\ntol = 1", "line 2: unknown key 'tol'"),
        ("[cases.typo]\natol = 1", "'typo' matches no case"),
        ('atol = "1"', "'atol' must be a number"),
        ("atol = inf", "'atol' must be a number"),
        ('precision = "f8"', "'f8' is not f32, f16 or bf16"),
        ("[cases.a", "line 1"),
    ],
)
def test_a_mistake_in_the_settings_is_an_error(assay, zoo, text, cause):
    (zoo / "assay.toml").write_text(text)
    message = assay("check", zoo, code=2).stderr
    assert cause in message and "assay.toml" in message


def test_shards_merge_into_the_whole_run(assay, zoo):
    for index in (1, 2, 3, 4):
        assay("check", zoo, "--shard", f"{index}/4", "--json", f"{index}.json", code=None)
    merged, whole = (
        assay.json("report", "4.json", "1.json", "2.json", "3.json", code=1),
        assay.json("check", zoo, code=1),
    )
    assert [model["tensors"] for model in merged["models"]] == [model["tensors"] for model in whole["models"]]
    assert "shard 3/4 is missing" in assay("report", "1.json", "2.json", "4.json", code=2).stderr
    assert "twice" in assay("report", "1.json", "1.json", code=2).stderr
    shutil.rmtree(zoo / "a")
    assay("check", zoo, "--shard", "1/4", "--json", "1.json")
    assert "not shards of one run" in assay("report", "1.json", "2.json", "3.json", "4.json", code=2).stderr


@pytest.mark.parametrize("count", [2, 7])
@pytest.mark.parametrize("is_stacked", [True, False])
def test_shards_of_one_models_samples_merge_into_one_case(assay, tmp_path, count, is_stacked):
    save_affine(tmp_path / "m.onnx")
    arrays = {"inputs/x": values(5, 1, 3), "outputs/y": 2 * values(5, 1, 3) + 1}
    arrays["outputs/y"][[1, 4], 0, 2] += [0.5, 16]
    per_sample = {f"samples/{i}/{name}": array[i] for name, array in arrays.items() for i in range(5)}
    save_h5(tmp_path / "r.h5", arrays if is_stacked else per_sample)
    check, parts = ["check", "m.onnx", "r.h5", "--atol", 0], [f"{index + 1}.json" for index in range(count)]
    for index, part in enumerate(parts):
        assay(*check, "--shard", f"{index + 1}/{count}", "--json", part, code=None)

    def figures(report):
        ((tensor,),) = [model["tensors"] for model in report["models"]]
        keys = ("samples", "differing_elements", "max_abs_error", "mean_abs_error")
        return [report["models"][0]["samples"], int(tensor["worst"]["sample"]), *(tensor[key] for key in keys)]

    expected = pytest.approx([5, 4, 5, 2, 16, 16.5 / 15])
    assert figures(assay.json("report", *parts[::-1], code=1)) == expected
    assert figures(assay.json(*check, code=1)) == expected
    assert "is missing" in assay("report", *parts[:-1], code=2).stderr


@pytest.mark.parametrize(
    "text, cause", [('{"version": 2, "models": []}', "version 2"), ("{", "not a valid report"), ("[]", "not a report")]
)
def test_a_bad_report_is_refused(assay, tmp_path, text, cause):
    (tmp_path / "r.json").write_text(text)
    assert cause in assay("report", "r.json", code=2).stderr


def test_the_cache_keeps_passes_only_and_follows_a_moved_zoo(assay, tmp_path, zoo):
    settle()
    assert cached(assay.json("check", zoo, code=1)) == []
    moved = zoo.rename(tmp_path / "moved")
    assert cached(assay.json("check", moved, code=1)) == ["a", "nested/b"]
    for options in (["--no-cache"], ["--passes", "none"], ["--cache-dir", "elsewhere"], ["--cache-dir", "/dev/null/x"]):
        assert cached(assay.json("check", moved, *options, code=1)) == []
    for entry in (tmp_path / ".cache/assay").iterdir():
        entry.write_bytes(entry.read_bytes()[:-1])
    assert cached(assay.json("check", moved, code=1)) == []


def test_another_build_does_not_use_the_cache(assay, tmp_path, zoo):
    settle()
    assay("check", zoo, code=1)
    assay.path = shutil.copy(assay.path, tmp_path / "other-assay")
    with open(assay.path, "ab") as program:
        program.write(b"\0")
    assert cached(assay.json("check", zoo, code=1)) == []


def test_other_vector_instructions_do_not_use_the_cache(assay, zoo):
    if "avx2" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("this processor has only the portable kernels")
    settle()
    for instructions, recalled in (("avx2", []), ("avx2", ["a", "nested/b"]), ("portable", [])):
        assay.env["ASSAY_SIMD"] = instructions
        assert cached(assay.json("check", zoo, code=1)) == recalled


def test_the_cache_reads_large_files_to_their_end(assay, tmp_path):
    case, x = tmp_path / "case", values(1, 1 << 18)
    save_affine(case / "model.onnx", shape="1,n")
    save_test_data(case / "test_data_set_0", [x], [2 * x + 1])
    settle()
    assay("check", case)
    assert cached(assay.json("check", case)) == ["case"]
    output = case / "test_data_set_0/output_0.pb"
    output.write_bytes(output.read_bytes()[:-4] + np.float32(99).tobytes())
    assay("check", case, code=1)


def test_the_cache_follows_a_link_that_is_turned_to_other_weights(assay, tmp_path):
    for scale in (2, 3):
        path = save_affine(tmp_path / f"times {scale}/model.onnx")
        model = onnx.load(path)
        model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.array(scale, "f4"), "s"))
        onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    link = save_case(tmp_path / "case") / "model.onnx"
    for scale, code in ((2, 0), (3, 1)):
        link.unlink()
        link.symlink_to(tmp_path / f"times {scale}/model.onnx")
        settle()
        assay("check", "case", code=code)
        assert cached(assay.json("check", "case", code=code)) == ([] if code else ["case"])


@pytest.mark.parametrize("change", ["weights", "output", "new sample", "settings"])
def test_the_cache_never_hides_a_failure(assay, tmp_path, change):
    case, x = tmp_path / "case", values(1, 3)
    model = onnx.load(save_affine(case / "model.onnx"))
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.array(2, "f4"), "s"))
    (case / "deep").mkdir()
    onnx.save(model, case / "model.onnx", save_as_external_data=True, location="deep/weights", size_threshold=0)
    y = 2 * x + 1.5
    save_test_data(case / "test_data_set_0", [x], [y])
    (case / "assay.toml").write_text("atol = 0.5")
    settle()
    assay("check", case)
    assert cached(assay.json("check", case)) == ["case"]

    def rewrite(path, old, new):
        times = path.stat()
        path.write_bytes(path.read_bytes().replace(old, new))
        os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))

    {
        "weights": lambda: rewrite(case / "deep/weights", np.float32(2).tobytes(), np.float32(3).tobytes()),
        "output": lambda: rewrite(case / "test_data_set_0/output_0.pb", y.tobytes(), (y + 1).tobytes()),
        "new sample": lambda: save_test_data(case / "test_data_set_1", [x], [y + 1]),
        "settings": lambda: rewrite(case / "assay.toml", b"0.5", b"0.4"),
    }[change]()
    assay("check", case, code=1)


def test_runs_share_a_cache(assay, zoo):
    settle()
    runs = [assay.start("check", zoo, "--json", "-") for _ in range(4)]
    for run in runs:
        assert verdicts(json.loads(run.communicate()[0])) == {"a": "pass", "nested/b": "pass", "nested/bad": "fail"}
    assert cached(assay.json("check", zoo, code=1)) == ["a", "nested/b"]


def test_a_baseline_shows_what_changed(assay, zoo):
    save_case(zoo / "drifts", 2.001)
    save_case(zoo / "old")
    assay("check", zoo, "--atol", 0.1, "--json", "old.json", code=1)
    assert "Nothing changed" in assay("check", zoo, "--atol", 0.1, "--baseline", "old.json", code=1).stdout
    (zoo / "old").rename(zoo / "young")
    for name, scale in {"a": 3, "nested/bad": 2, "drifts": 2.01}.items():
        save_case(zoo / name, scale)
    changes = assay.json("check", zoo, "--atol", 0.1, "--baseline", "old.json", code=1)["changes"]
    assert [(change["kind"], change["name"]) for change in changes] == [
        ("newly failing", "a"),
        ("error grew", "drifts"),
        ("fixed", "nested/bad"),
        ("new", "young"),
        ("removed", "old"),
    ]


def test_update_changes_only_the_results_of_chosen_failing_cases(assay, zoo):
    save_case(zoo / "unchosen", 3)
    with h5py.File(zoo / "nested/bad/reference.h5", "a") as file:
        file["labels"] = [1, 2]
        file["outputs/y"].attrs["unit"] = "metres"
    others = {name: (zoo / name / "reference.h5").read_bytes() for name in ("nested/b", "unchosen")}
    assert "updated 'y': it changed in 4 of 4 samples" in assay("check", zoo, "--filter", "nested", "--update").stdout
    with h5py.File(zoo / "nested/bad/reference.h5") as file:
        np.testing.assert_array_equal(file["outputs/y"], 3 * values(4, 1, 3) + 1, strict=True)
        assert (file["labels"][1], file["outputs/y"].attrs["unit"]) == (2, "metres")
    assert {name: (zoo / name / "reference.h5").read_bytes() for name in others} == others


def test_the_ctest_helper(assay, tmp_path, zoo):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.22)
        project(user NONE)
        enable_testing()
        include("{ROOT}/cmake/AssayTest.cmake")
        assay_add_test(one zoo/a/model.onnx REFERENCE zoo/nested/b/reference.h5)
        assay_add_test(loose zoo OPTIONS --atol 8)
        assay_add_test(strict zoo)
    """)
    subprocess.run(
        ["cmake", "-S", tmp_path, "-B", tmp_path / "b", "-GNinja", f"-DASSAY_PROGRAM={assay.path}"], check=True
    )
    out = subprocess.run(["ctest", "--test-dir", tmp_path / "b"], env=assay.env, capture_output=True, text=True).stdout
    assert "1 tests failed out of 3" in out and "strict (Failed)" in out
