"""Inputs that together cover each size, container and kind of data once or more."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import scipy.sparse


class Case(NamedTuple):
    rows: int
    features: int
    form: str
    kind: str = "clusters"
    classes: int = 2
    words: bool = False  # string labels
    threads: int = 2

    def __str__(self) -> str:
        extras = [
            *([self.kind] if self.kind != "clusters" else []),
            *([f"{self.classes} classes"] if self.classes > 2 else []),
            *(["string labels"] if self.words else []),
            *(["one thread"] if self.threads == 1 else []),
        ]
        return ", ".join([f"{self.rows:,} x {self.features:,} {self.form}", *extras])


CASES = [
    Case(100, 30, "float64"),
    Case(100, 3, "pandas", words=True),
    Case(10_000, 30, "float32", "heavy tails", classes=100),
    Case(10_000, 3, "int64", "duplicates", threads=1),
    Case(10_000, 30, "Polars", "sorted", words=True),
    Case(1_000_000, 3, "Fortran"),
    Case(2_000, 1_000, "float32"),
    Case(10_000, 1_000, "CSR", "one-hot"),
]
_FORMS = {
    "float64": np.ascontiguousarray,
    "float32": lambda X: X.astype(np.float32),
    "int64": lambda X: np.rint(X).astype(np.int64),
    "Fortran": np.asfortranarray,
    "pandas": lambda X: pd.DataFrame(X).add_prefix("x"),
    "Polars": pl.DataFrame,
    "CSR": scipy.sparse.csr_array,
}


def make(case: Case, positive: bool) -> tuple[Any, np.ndarray, np.ndarray]:
    """Return the table, class labels and a numeric target."""
    rng, (n, d) = np.random.default_rng(7), case[:2]
    if case.kind == "one-hot":
        X, levels = np.zeros((n, d)), d // 10
        for first in range(0, d, levels):
            X[np.arange(n), first + (levels ** rng.random(n)).astype(int) - 1] = 1
    else:
        noise = rng.standard_t(2, (n, d)) if case.kind == "heavy tails" else rng.normal(size=(n, d))
        X = 1.5 * rng.normal(size=(12, d))[rng.integers(0, 12, n)] + noise
    signal = np.tanh(X) @ rng.normal(size=d)
    signal = signal / signal.std() + 0.3 * rng.normal(size=n)
    if case.kind == "sorted":
        X, signal = X[np.argsort(signal)], np.sort(signal)
    labels = signal.argsort().argsort() * case.classes // n
    labels = np.char.add("class ", labels.astype(str)).astype(object) if case.words else labels
    return _FORMS[case.form](np.abs(X) if positive else X), labels, signal
