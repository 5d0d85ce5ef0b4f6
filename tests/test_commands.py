import runpy
import sys

import pytest

from fastml._commands.families import FAMILIES, estimators
from fastml_kernels.runtime.target import VECTOR_PATH


@pytest.fixture
def command(monkeypatch, capsys):
    def run(*words):
        monkeypatch.setattr(sys, "argv", ["fastml", *words])
        runpy.run_module("fastml", run_name="__main__")
        return capsys.readouterr().out

    return run


def test_info(command):
    output = command("info")
    assert "numba" in output and f"{VECTOR_PATH} vectors" in output


def test_demo_shows_every_family_and_its_answers_agree(command):
    output = command("demo", "--all")
    assert output.count("The answers agree.") == 2
    assert all(type(m).__name__ in output for family in FAMILIES for m in estimators(family))


def test_warmup_leaves_nothing_to_compile(command, run_python):
    assert "fastml.naive_bayes is compiled" in command("warmup", "--only", "naive_bayes")
    code = """
        import numpy as np
        from numba.core import event
        from fastml.naive_bayes import GaussianNB

        X = np.random.default_rng(0).normal(size=(100_000, 10))
        with event.install_recorder("numba:compile") as compiled:
            GaussianNB().fit(X, X[:, 0] > 0).predict_proba(X)
        print([e.data["dispatcher"] for _, e in compiled.buffer])
    """
    assert run_python(code) == "[]"
