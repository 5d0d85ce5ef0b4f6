"""The disk cache, on a copy of the runtime with a small family whose sources can be edited."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import fastml_kernels.runtime

CALLEE = """
from fastml_kernels.runtime import helper

@helper
def change(x):
    return x + {}
"""
CALLER = """
from fastml_kernels.callee import change
from fastml_kernels.runtime import kernel

@kernel
def read(values, at):
    return change(values[at])
"""
PROGRAM = """
import numpy as np
from fastml_kernels.caller import read
try:
    print(*(read(np.array([1.5, 2.5], kind)[:1], {at}) for kind in {kinds!r}))
except IndexError:
    print("checked")
print("loaded" if read.stats.cache_hits and not read.stats.cache_misses else "compiled")
"""


@pytest.fixture
def package(tmp_path):
    package = tmp_path / "fastml_kernels"
    runtime = Path(fastml_kernels.runtime.__file__).parent
    shutil.copytree(runtime, package / "runtime", ignore=shutil.ignore_patterns("__pycache__"))
    (package / "__init__.py").touch()
    (package / "callee.py").write_text(CALLEE.format(1))
    (package / "caller.py").write_text(CALLER)
    return package


@pytest.fixture
def run(package, run_python):
    def run(at=0, kinds="d", **variables):
        defaults = {
            "PYTHONPATH": str(package.parent),
            "NUMBA_CACHE_DIR": str(package.parent / "cache"),
            "NUMBA_BOUNDSCHECK": "0",
        }
        return run_python(PROGRAM.format(at=at, kinds=kinds), **defaults | variables).split()

    return run


def test_code_is_reused_until_a_source_a_setting_or_the_file_changes(package, run):
    assert run() == ["2.5", "compiled"]
    assert run() == ["2.5", "loaded"]
    (package / "callee.py").write_text(CALLEE.format(100))
    assert run() == ["101.5", "compiled"]
    assert run(at=1, NUMBA_BOUNDSCHECK="1") == ["checked", "compiled"]
    for file in package.parent.rglob("*.nbc"):
        file.write_bytes(file.read_bytes()[:-200])
    assert run() == ["101.5", "compiled"]


def test_processes_that_write_together_keep_signatures_apart(run):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda kinds: run(kinds=kinds), ["di", "id", "?d"]))
    assert run(kinds="di?") == ["2.5", "2", "2", "loaded"]


def test_kernels_run_where_nothing_can_be_written(package, run):
    blocked = package / "__pycache__"
    blocked.touch()  # a file in a directory's place stops even the superuser
    places = dict.fromkeys(["NUMBA_CACHE_DIR", "HOME", "XDG_CACHE_HOME"], str(blocked / "x"))
    assert run(**places) == ["2.5", "compiled"]
    assert not list(package.parent.rglob("*.nbc"))
