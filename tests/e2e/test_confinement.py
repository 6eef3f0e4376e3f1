"""Nothing in a model or a reference is executed, and assay opens no socket."""

import ctypes
import os
import pickle
import platform
import signal
import struct
import subprocess
import sys

import numpy as np
import pytest
from small_cases import save_case, values

SOCKET_CALLS = {"x86_64": 41, "aarch64": 198}


def die_at_a_socket():
    """A seccomp filter, which workers inherit: load the call's number, compare it, and kill or allow."""
    steps = [(0x20, 0, 0, 0), (0x15, 0, 1, SOCKET_CALLS[platform.machine()]), (6, 0, 0, 1 << 31), (6, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    prctl, set_no_new_privileges, set_seccomp, filter_mode = ctypes.CDLL(None).prctl, 38, 22, 2
    assert prctl(set_no_new_privileges, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
    assert prctl(set_seccomp, ctypes.c_ulong(filter_mode), struct.pack("HP", len(steps), ctypes.addressof(code))) == 0


@pytest.mark.skipif(platform.machine() not in SOCKET_CALLS, reason="the number of the call is not known here")
def test_no_command_opens_a_socket(assay, tmp_path):
    control = subprocess.run([sys.executable, "-c", "import socket; socket.socket()"], preexec_fn=die_at_a_socket)
    assert control.returncode == -signal.SIGSYS

    save_case(tmp_path / "zoo/good")
    np.savez(tmp_path / "x.npz", x=values(1, 3))
    for command in [
        "check zoo --html r.html --junit r.xml --json r.json",
        "report r.json",
        "convert zoo/good -o m.xml",
        "diff zoo/good m.xml",
        "run m.xml --data x.npz -o r.h5",
        "bench m.xml --seconds 0.01",
        "inspect r.h5",
    ]:
        assay(*command.split(), preexec_fn=die_at_a_socket)


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("executed",)


def test_code_in_a_file_is_not_run(assay, tmp_path):
    save_case(tmp_path / "good")
    (tmp_path / "m.pt").write_bytes(pickle.dumps(MakesAFolder(), protocol=2))
    np.savez(tmp_path / "r.npz", x=np.array([MakesAFolder()]))
    (tmp_path / "m.pbtxt").write_text('node { name: "y" op: "PyFunc" attr { key: "token" value { s: "pyfunc_0" } } }')
    for args, cause in [
        ("check m.pt good/reference.h5", "pickle"),
        ("check good r.npz", "pickled"),
        ("run m.pbtxt -o r.h5", "PyFunc"),
    ]:
        assert cause in assay(*args.split(), code=2).stderr
    assert not (tmp_path / "executed").exists()
