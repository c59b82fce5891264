"""python -m mtpool, and installing."""

import gzip
import json
import os
import pickle
import py_compile
import subprocess
import sys
import zipapp

import mtpool.torch
import pytest
import torch
from mtpool import _library
from tensors import MIB, empty

pytestmark = pytest.mark.only("mtpool")


def run(*arguments):
    command = [sys.executable, "-m", "mtpool", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


SCRIPT = """
import sys, torch

def say(_=None):
    tensor = torch.empty(10, device="cuda")
    print(torch.cuda.get_allocator_backend(), torch.cuda.get_per_process_memory_fraction() < 0.6)

if __name__ == "__main__":
    print(sys.argv[1:])
    say()
    torch.multiprocessing.spawn(say)
    alive_at_exit = torch.empty(10, device="cuda"), torch.empty(10, pin_memory=True)
    sys.exit(7)
"""


def test_a_script_and_its_children_run_unchanged(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    result = run("--options", "limit=50%", tmp_path / "script.py", "--convert", "-m", "x y")
    assert sorted(result.stdout.splitlines()) == [
        "['--convert', '-m', 'x y']",
        *["mtpool True"] * 2,
    ]
    assert result.returncode == 7


def test_a_module_gets_all_of_its_arguments(tmp_path, monkeypatch):
    (tmp_path / "echo.py").write_text("import sys; print(*sys.argv[1:])")
    monkeypatch.chdir(tmp_path)
    assert run("-m", "echo", "a", "-o", "--", "--x").stdout == "a -o -- --x\n"


PICKLING = """
import atexit, collections, multiprocessing, pickle

Batch = collections.namedtuple("Batch", "x")

def load(x):
    return Batch(x)

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply_async(load, [1]).get(60))
    atexit.register(lambda: print(pickle.loads(pickle.dumps(Batch(2)))))
"""


@pytest.mark.parametrize("arguments", [["job.py"], ["-m", "job"]])
def test_a_programs_own_classes_can_be_pickled(tmp_path, monkeypatch, arguments):
    (tmp_path / "job.py").write_text(PICKLING)
    monkeypatch.chdir(tmp_path)
    assert run(*arguments).stdout == "Batch(x=1)\nBatch(x=2)\n"


def test_folders_archives_and_compiled_scripts_run(tmp_path):
    source = tmp_path / "job" / "__main__.py"
    source.parent.mkdir()
    source.write_text("print(__name__)")
    zipapp.create_archive(source.parent)
    py_compile.compile(source, tmp_path / "job.pyc")
    for name in "job", "job.pyz", "job.pyc":
        assert run(tmp_path / name).stdout == "__main__\n"


def test_a_missing_script_is_named():
    result = run("absent.py")
    assert result.returncode == 1 and "absent.py: No such file" in result.stderr


@pytest.mark.only("pytorch")
def test_too_late_is_an_error():
    with pytest.raises(mtpool.Error, match="too late"):
        mtpool.torch.install()


def test_installing_again():
    mtpool.torch.install()
    with pytest.raises(mtpool.Error, match="other options"):
        mtpool.torch.install("limit=1G")


def test_bad_options_are_named(monkeypatch):
    with pytest.raises(ValueError, match="limmit"):
        mtpool.torch.install("limmit=1G")
    monkeypatch.setenv("MTPOOL_CUDA", "limit=lots")
    with pytest.raises(ValueError, match=r"MTPOOL_CUDA.*lots"):
        mtpool.torch.install()


@pytest.mark.parametrize("version", ["2.9.1+cu128", "3.0.0a0+git12"])
def test_an_unsupported_version_is_named(monkeypatch, version):
    monkeypatch.setattr(torch, "__version__", version)
    with pytest.raises(mtpool.Error, match=rf"supports PyTorch 2\.11 to .* is {version[:5]}"):
        mtpool.torch.install()


@pytest.mark.only("pytorch", "mtpool")
def test_a_converted_snapshot_replays_with_the_same_peak(tmp_path):
    kept, early = empty(5 * MIB), empty(7 * MIB)
    torch.cuda.memory._record_memory_history(stacks="python", clear_history=True)
    torch.cuda.reset_peak_memory_stats()
    with torch.cuda.stream(torch.cuda.Stream()):
        empty(40 * MIB + 1)
    del early
    torch.cuda.memory._dump_snapshot(str(tmp_path / "dump"))
    torch.cuda.memory._record_memory_history(enabled=None)

    result = run("--convert", tmp_path / "dump", "-o", tmp_path / "trace")
    assert f"{torch.cuda.max_memory_reserved() / MIB:,.1f} MiB" in result.stderr
    command = [_library.FOLDER / "bin/mtpool", "replay", "--json", tmp_path / "trace"]
    replayed = json.loads(subprocess.check_output(command))
    assert replayed["peak_live"] == torch.cuda.memory_stats()["requested_bytes.all.peak"]
    assert replayed["peak_live"] > kept.numel() + 47 * MIB


def entry(action, address, size=100):
    return {"action": action, "addr": address, "size": size, "stream": 0}


SNAPSHOT = {
    "segments": [],
    "device_traces": [[], [entry("alloc", 512), entry("free_completed", 512)]],
}
FORMS = {
    "pickle": pickle.dumps(SNAPSHOT),
    "old pickle": pickle.dumps(SNAPSHOT, 0),
    "gzip": gzip.compress(pickle.dumps(SNAPSHOT)),
    "json": json.dumps(SNAPSHOT, indent=1).replace("\n", "\r\n").encode("utf-8-sig"),
    "wide json": json.dumps(SNAPSHOT).encode("utf-16"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_trace(tmp_path, form):
    (tmp_path / "dump").write_bytes(FORMS[form])
    assert run("--convert", tmp_path / "dump").stdout.splitlines()[1:] == ["a 1 100 s=1", "f 1 s=1"]


def test_a_pickle_runs_no_code(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "dump").write_bytes(pickle.dumps({"device_traces": [MakesFolder()]}))
    result = run("--convert", tmp_path / "dump")
    assert result.returncode == 1 and "mkdir" in result.stderr
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty or cut off"),
        (FORMS["pickle"][:-9], "whole pickle"),
        (pickle.dumps([1]), "no device_traces"),
        (pickle.dumps({"device_traces": [[]]}), "_record_memory_history"),
        (pickle.dumps({"device_traces": [[entry("alloc", "x")]]}), "no number as its addr"),
    ],
    ids=range(5),
)
def test_a_bad_snapshot_is_explained_and_loses_nothing(tmp_path, content, cause):
    (tmp_path / "dump").write_bytes(content)
    (tmp_path / "trace").write_text("earlier")
    result = run("--convert", tmp_path / "dump", "-o", tmp_path / "trace")
    assert result.returncode == 1 and cause in result.stderr and "Traceback" not in result.stderr
    assert (tmp_path / "trace").read_text() == "earlier"
