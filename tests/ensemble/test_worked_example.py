"""The worked example of docs/ensembles.md reproduces a tutorial's published accuracies."""

import re
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[2] / "docs" / "ensembles.md"
PUBLISHED = {
    "SVM": 0.6510,
    "logistic": 0.78125,
    "liblinear": 0.7760,
    "vote": 0.78125,
    "bagging": 0.7448,
    "AdaBoost": 0.7578,
}


def test_the_published_accuracies_are_reached(table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table("diabetes").to_csv("diabetes.csv", index=False)
    text, names = PAGE.read_text(encoding="utf-8"), {}
    exec(re.search(r"```py\n(.*?)```", text, re.DOTALL)[1], names)
    for name, published in PUBLISHED.items():
        slack = 2.1 / 192 if name == "bagging" else 1e-4  # its draws may move two test rows
        assert names["accuracy"][name] == pytest.approx(published, abs=slack), name
        printed = float(re.search(rf"\| {name} \| ([\d.]+)", text)[1])
        assert printed == pytest.approx(names["accuracy"][name], abs=1e-4), name
