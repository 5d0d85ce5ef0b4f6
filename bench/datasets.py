"""Real data. A workload whose data is absent is skipped."""

import gzip
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd


def rows(n: int, size: float, least: int = 300) -> int:
    """Scale a row count to the size of the run."""
    return max(min(n, least), int(n * size))


def table(name: str) -> pd.DataFrame:
    """Read diabetes, letter, spam or flights from the directory FASTML_DATA."""
    suffix = ".csv" if name == "diabetes" else ".csv.gz"
    return pd.read_csv(Path(os.environ.get("FASTML_DATA", "FASTML_DATA"), name + suffix))


def flights() -> tuple[pd.DataFrame, pd.Series]:
    """Return the flights with a known arrival delay, without `time_hour`, and that delay."""
    frame = table("flights").dropna(subset="arr_delay").drop(columns="time_hour")
    return frame.drop(columns="arr_delay"), frame["arr_delay"]


def fashion_mnist(part: str = "train") -> tuple[Any, Any]:
    """Return uint8 images (n, 784) and labels of "train" or "t10k", as Debian installs them."""
    folder = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
    images, labels = (
        np.frombuffer(gzip.decompress((folder / f"{part}-{kind}-ubyte.gz").read_bytes()), np.uint8)
        for kind in ("images-idx3", "labels-idx1")
    )
    return images[16:].reshape(-1, 784).copy(), labels[8:].copy()
